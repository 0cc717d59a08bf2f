"""The base class of forecasts."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from rootn.arrays import Floats, Seed
from rootn.data.times.next_dates import create_next_dates
from rootn.results.marginals import Marginals, SampledMarginals
from rootn.results.predictive import Predictive
from rootn.validation import MAX_OUTPUT_SIZE, create_generator, validate_integer

if TYPE_CHECKING:
    import pandas as pd

    from rootn.data.times.reading import TimeReading


class Forecast(Predictive, ABC):
    """The predictive distribution of the next steps of a series.

    Arrays have one row per step, and one column per variable if there are several. A quantity
    with no closed form comes from a fixed set of simulated paths, so it is repeatable.

    Attributes
    ----------
    names : list of str
        The variables.
    """

    def __init__(
        self,
        step_count: int,
        path_count: int,
        names: Sequence[str] = ("y",),
        time_reading: "TimeReading | None" = None,  # of the rows that the steps follow
    ) -> None:
        self._step_count, self._path_count = step_count, path_count
        self.names, self._time_reading = list(names), time_reading

    @property
    def dates(self) -> "pd.Index | None":
        """The date of each step, if the data had dates on a grid. Holidays are not foreseen."""
        reading = self._time_reading
        if reading is None or reading.grid is None or reading.last_date is None:
            return None
        return create_next_dates(reading.grid, reading.last_date, self._step_count)

    def to_frame(self, q: Any = (0.025, 0.975)) -> "pd.DataFrame":
        """Tabulate the forecast.

        Parameters
        ----------
        q : array_like
            The levels of the quantiles, between 0 and 1.

        Returns
        -------
        pandas.DataFrame
            The columns `mean`, `sd` and one per level, for each variable if there are several.
            The index is `dates`, or else the steps from 1.
        """
        import pandas as pd

        levels, index = np.ravel(q).tolist(), self.dates
        table = np.stack([self.mean, self.sd, *self.quantile(levels)], axis=-1)
        columns = pd.Index(["mean", "sd", *(f"{100 * level:g}%" for level in levels)])
        return pd.DataFrame(
            table.reshape(self._step_count, -1),
            pd.RangeIndex(1, self._step_count + 1, name="step") if index is None else index,
            pd.MultiIndex.from_product([self.names, columns]) if table.ndim > 2 else columns,
        )

    def sample(self, n: int, seed: Seed = None) -> Any:
        """Simulate independent future paths.

        Parameters
        ----------
        n : int
            The number of paths.
        seed : int or numpy.random.Generator, optional
            The source of randomness. By default, each call gives different paths.

        Returns
        -------
        ndarray
            One path along each entry of the first axis.
        """
        count = validate_integer("n", n, maximum=MAX_OUTPUT_SIZE // self._step_count)
        return self._decode_paths(self._draw_paths(count, create_generator(seed)))

    @abstractmethod
    def _draw_paths(self, count: int, rng: np.random.Generator) -> Floats:
        """Simulate `count` independent paths, as numbers."""

    def _decode_paths(self, paths: Floats) -> Any:
        """Convert simulated numbers to the form of the user's data."""
        return paths

    @cached_property
    def _marginals(self) -> Marginals:  # type: ignore[override]
        return SampledMarginals(self._paths)

    @cached_property
    def _paths(self) -> Floats:
        return self._draw_paths(self._path_count, create_generator(0))

    def __repr__(self) -> str:
        return f"<forecast of {self._step_count} step(s): .mean, .sd, .quantile(q), .sample(n)>"
