"""Arrays of estimates that unpack as ``value, se``, and compute their intervals on request."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Self

if TYPE_CHECKING:
    import pandas as pd

type IntervalFunction = Callable[[float, str], "pd.DataFrame"]


class _ValueAndError(NamedTuple):
    value: Any
    se: Any


class EstimatedValues(_ValueAndError):
    """The base of such results. `compute_intervals(level, method)` must be picklable."""

    _compute_intervals: IntervalFunction

    def __new__(cls, value: Any, se: Any, compute_intervals: IntervalFunction) -> Self:
        instance = super().__new__(cls, value, se)
        instance._compute_intervals = compute_intervals
        return instance

    def __getnewargs__(self) -> tuple[Any, ...]:
        return *self, self._compute_intervals

    def conf_int(self, level: float = 0.95, method: str = "auto") -> "pd.DataFrame":
        """Compute a confidence interval for each entry of `value`.

        Parameters
        ----------
        level : float
            The coverage, between 0 and 1.
        method : str
            As for `Fit.conf_int`.

        Returns
        -------
        pandas.DataFrame
            Columns `lower` and `upper`, with one row per entry.

        Raises
        ------
        ModelError
            If the method is unknown, or needs the data and the fit was loaded from a file.
        """
        return self._compute_intervals(level, method)
