"""The data options of `fit`, and of the other methods that take data.

A family declares its options once, as a `TypedDict` whose docstring describes them. Type checkers
read it through `Unpack`, and `expose_options` puts it into signatures and docstrings at run time.
Every option defaults to None, which is the same as omitting it.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from types import get_original_bases
from typing import Any, TypedDict, Unpack, get_origin, is_typeddict

from rootn.errors import format_list, suggest_name

_PARAMETERS_HEADING = "Parameters\n----------\n"
_PLACEHOLDER = "**options\n    The model's data options.\n"


class DataOptions(TypedDict, total=False):
    """No options. Every family's options derive from this."""


class CovariateOptions(DataOptions, total=False):
    """The options of a model that can have covariates.

    Parameters
    ----------
    covariates : DataFrame or mapping, optional
        A column for each covariate that the model declares, with one row per observation.
    """

    covariates: Any


class MissingOptions(DataOptions, total=False):
    """The option of a model that can omit rows.

    Parameters
    ----------
    missing : {"raise", "drop"}, optional
        Whether a row with a missing covariate is an error, which is the default, or is dropped.
    """

    missing: str


class SequenceOptions(CovariateOptions, total=False):
    """The options of a model whose rows are ordered in time.

    Parameters
    ----------
    lengths : sequence of int, optional
        The row counts of several independent series that are given end to end.
    sequences : array_like or str, optional
        The label of each row's series, or the name of a column of labels. It replaces `lengths`.
    times : array_like or str, optional
        The time of each row, or the name of a column of times. By default, the dates in the data's
        index or in one of its columns.
    freq : str, float or timedelta, optional
        The grid of the times, such as "D", "B" or "5min". Times of the grid that have no row are
        missing values. "rows" takes the rows as consecutive steps. By default it is inferred.
    """

    lengths: Sequence[int] | None
    sequences: Any
    times: Any
    freq: Any


def expose_options[ClassT: type](options_type: type) -> Callable[[ClassT], ClassT]:
    """Return a class decorator that applies `bind_options` to the methods that take data options.

    Those are the public methods, inherited ones included, with ``**options: Unpack[...]``.
    """

    def decorate(cls: ClassT) -> ClassT:
        for name in dir(cls):
            if not name.startswith("_") and inspect.isfunction(member := getattr(cls, name)):
                method = inspect.unwrap(member)
                if get_origin(method.__annotations__.get("options")) is Unpack:
                    setattr(cls, name, bind_options(method, options_type))
        return cls

    return decorate


def bind_options(method: Callable[..., Any], options_type: type) -> Callable[..., Any]:
    """Wrap a method that takes ``**options``, so that it has the keywords of `options_type`."""
    classes = _get_option_classes(options_type)
    annotations = {
        name: annotation
        for cls in classes
        for name, annotation in cls.__annotations__.items()
        if not any(name in base.__annotations__ for base in _get_option_classes(cls)[1:])
    }

    @wraps(method)
    def call(self: Any, *arguments: Any, **keywords: Any) -> Any:
        for name in keywords:
            if name not in parameters:
                raise TypeError(
                    f"{type(self).__name__}.{method.__name__}() got an unexpected keyword argument "
                    f"{name!r}.{suggest_name(name, parameters)} The data options are "
                    f"{format_list(annotations)}."
                )
        given = {k: v for k, v in keywords.items() if v is not None or k not in annotations}
        return method(self, *arguments, **given)

    signature = inspect.signature(method)
    parameters = {name: p for name, p in signature.parameters.items() if p.kind != p.VAR_KEYWORD}
    parameters |= {
        name: inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=hint)
        for name, hint in annotations.items()
    }
    call.__signature__ = signature.replace(parameters=list(parameters.values()))  # type: ignore[attr-defined]
    descriptions = "".join((cls.__doc__ or "").partition(_PARAMETERS_HEADING)[2] for cls in classes)
    call.__doc__ = method.__doc__ and method.__doc__.replace(_PLACEHOLDER, descriptions)
    return call


def _get_option_classes(cls: type) -> list[type]:
    """Return `cls` and its ancestors, which a TypedDict leaves out of its `__mro__`."""
    bases = [base for base in get_original_bases(cls) if is_typeddict(base)]
    return list(dict.fromkeys([cls, *(one for base in bases for one in _get_option_classes(base))]))
