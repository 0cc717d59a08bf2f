"""A series with its lags."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rootn.data.options import SequenceOptions
from rootn.data.table import ObservationTable
from rootn.models.markov.discrete.observations import Observations
from rootn.models.markov.discrete.structure import ChainStructure


class SwitchingOptions(SequenceOptions, total=False):
    """The data options of `SwitchingAR`.

    Parameters
    ----------
    hold_back : int, optional
        How many values, at the start of each sequence and after each missing one, serve only as
        lags. The default is `order`. To compare orders, fit each with the largest.
    """

    hold_back: int | None


class LaggedObservations(Observations):
    """`series` is the user's data. In `rows`, a value is missing unless it has a likelihood term.

    It has one if it is observed, and so are the `hold_back` values before it in its sequence.
    """

    def __init__(
        self,
        structure: ChainStructure,
        lag_names: Sequence[str],
        series: ObservationTable,
        hold_back: int,
    ) -> None:
        self.series, self.hold_back = series, hold_back
        y, row_indices = series.values[:, 0], np.arange(len(series))
        run_starts = np.where(np.isnan(y), row_indices + 1, 0)
        run_starts[series.offsets[:-1]] = np.maximum(
            run_starts[series.offsets[:-1]], series.offsets[:-1]
        )
        is_modelled = row_indices - np.maximum.accumulate(run_starts) >= hold_back
        lags = {name: np.roll(y, k) for k, name in enumerate(lag_names, 1)}
        values = np.where(is_modelled, y, np.nan)[:, None]
        rows = replace(
            series, values=values, covariates={**series.covariates, **lags}, is_finite=False
        )
        transition_names = structure.transitions.columns
        super().__init__(rows, structure.emissions, transition_names, not structure.initial)
