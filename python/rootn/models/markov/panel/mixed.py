"""Random effects for `MultiState`: a frailty on the rates."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from rootn._native import inference
from rootn.arrays import Bools, Floats, Ints
from rootn.data.table import ObservationTable
from rootn.models.markov.mixed_fit import MixedMarkovFit
from rootn.models.markov.panel.contrast import PanelContrast
from rootn.models.markov.panel.decoder import PanelDecoder, label_states
from rootn.models.markov.panel.fit import MultiStateFit
from rootn.models.markov.panel.simulation import simulate_like_panel
from rootn.models.mixed.fit import FIT_FIELDS
from rootn.models.mixed.sequences import SequenceLikelihood
from rootn.serialization import register


class PanelLikelihood(SequenceLikelihood[PanelContrast]):
    fit_type, has_residuals = MultiStateFit, False

    @classmethod
    def from_data(cls, specification: Any, data: Any, /, **options: Any) -> Self:
        return cls(PanelContrast(specification, specification.read_data(data, **options)))

    def find_pilot_start(
        self, feasible_set: inference.FeasibleSet, is_effect: Bools
    ) -> Floats | None:
        return self.contrast.search_pilot(feasible_set, self.contrast.starts * ~is_effect)

    def create_contrast(self, table: ObservationTable, rows: Ints | slice) -> PanelContrast:
        specification = self.contrast.specification
        return PanelContrast(specification, specification.create_observations(table))

    def simulate_like(self, thetas: Floats, rng: np.random.Generator) -> Self:
        """A death adds a row and ends the visits, so the subjects' tables change their lengths."""
        tables = []
        for index, theta in enumerate(thetas):
            own = self.select_sequences(np.array([index]))
            is_seen = own.data.is_observed.any()
            tables.append(
                simulate_like_panel(own.specification, theta, own.data, rng)
                if is_seen
                else own.data.rows
            )
        table = replace(
            self.table,
            values=np.concatenate([own.values for own in tables]),
            covariates={
                name: np.concatenate([own.covariates[name] for own in tables])
                for name in self.table.covariates
            },
            offsets=np.cumsum([0, *map(len, tables)]),
            times=np.concatenate([own.times for own in tables]),
            index=None,
            original_positions=None,
        )
        return type(self)(self.create_contrast(table, slice(None)))


@register("hmm.MixedMultiStateFit", *FIT_FIELDS)
class MixedMultiStateFit(MixedMarkovFit):
    """The fit of a `MultiState` with `random=`."""

    _decoder_type = PanelDecoder
    _typical_methods = ("generator", "transition", "dwell_times")

    def _label_states(self, contrast: PanelContrast, values: Any) -> Any:
        return label_states(contrast.specification, contrast.data, values)
