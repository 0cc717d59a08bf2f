"""The exception classes, and helpers that format their messages."""

from collections.abc import Iterable

MAX_LISTED_ITEMS = 10  # keeps a message about a large model readable


class ModelError(ValueError):
    """A formula or an option is invalid."""


class DataError(ValueError):
    """The data cannot be used as given."""


class EstimationError(RuntimeError):
    """The model and the data are valid, but no estimate exists or none was found.

    Attributes
    ----------
    best_params : dict or None
        The best point that a failed search reached, by parameter name. It can serve as
        ``rn.MLE(start=error.best_params)``. None if no search reached a finite likelihood.
    best_loglik : float or None
        The log-likelihood at that point.
    """

    best_params: dict[str, float] | None = None
    best_loglik: float | None = None


def format_list(items: Iterable[object]) -> str:
    """Join the items as "a, b and c". A long list is truncated."""
    words = [str(item) for item in items]
    if len(words) > MAX_LISTED_ITEMS + 2:  # a count is no shorter than one or two items
        words[MAX_LISTED_ITEMS:] = [f"{len(words) - MAX_LISTED_ITEMS} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]])) or "none"


def suggest_name(name: str, known_names: Iterable[str]) -> str:
    """Return a sentence that suggests the closest of `known_names`, or ""."""
    from difflib import get_close_matches

    matches = get_close_matches(name, list(known_names), n=1)
    return f" Did you mean {matches[0]!r}?" if matches else ""
