"""Random effects for `HMM`."""

from collections.abc import Sequence
from itertools import combinations, islice
from typing import Any, Self

import numpy as np

from rootn.arrays import Floats, Ints
from rootn.data.table import ObservationTable
from rootn.distributions.symbolic import SymbolicDistribution
from rootn.models.markov.hmm.contrast import HMMContrast
from rootn.models.markov.hmm.decoder import HMMDecoder
from rootn.models.markov.hmm.fit import HMMFit
from rootn.models.markov.mixed_fit import MixedMarkovFit
from rootn.models.mixed.fit import FIT_FIELDS, MixedSeriesFit
from rootn.models.mixed.sequences import SequenceLikelihood
from rootn.serialization import register

# States may be sets of groups if over the second fraction of the sequences visit some state less
# than the first fraction as often as all do.
MIN_VISIT_RATIO, MAX_AVOIDING_FRACTION = 0.2, 0.2
MAX_SWAP_COUNT = 10  # all pairs of five states; each costs a fit without effects


class HMMLikelihood(SequenceLikelihood[HMMContrast]):
    fit_type = HMMFit

    @classmethod
    def from_data(cls, specification: Any, data: Any, /, **options: Any) -> Self:
        return cls(HMMContrast(specification, specification.read_data(data, **options)))

    @classmethod
    def list_distributions(cls, specification: Any) -> Sequence[SymbolicDistribution]:
        return list(specification.structure.emissions.symbolic_distributions)

    def create_contrast(self, table: ObservationTable, rows: Ints | slice) -> HMMContrast:
        specification = self.contrast.specification
        return HMMContrast(specification, specification.create_observations(table))

    def may_confuse_groups(self, theta: Floats, effect_names: Sequence[str]) -> bool:
        contrast, offsets = self.contrast, self.table.offsets
        if set(effect_names).isdisjoint(contrast.specification.structure.emissions.names):
            return False
        decoder = HMMDecoder(contrast.specification, contrast.data, theta)
        probabilities = decoder.compute_state_probabilities("smoothed")
        visits = np.add.reduceat(probabilities, offsets[:-1])
        expected_visits = np.outer(np.diff(offsets), probabilities.mean(axis=0))
        avoids_state = (visits < MIN_VISIT_RATIO * expected_visits).any(axis=1)
        return bool(avoids_state.mean() > MAX_AVOIDING_FRACTION)

    def relabel_states(self, theta: Floats, effect_names: Sequence[str]) -> list[Floats]:
        """Swap the emissions' parameters of two states. Newton's method adapts the transitions."""
        structure, space = self.contrast.specification.structure, self.contrast.space
        indices = [
            [space.names.index(k) for k in names.values() if k in {*space.names} - {*effect_names}]
            for names in structure.emissions.name_maps
        ]
        points = []
        for i, j in islice(combinations(range(len(indices)), 2), MAX_SWAP_COUNT):
            groups = structure.permutations.exchangeable_groups
            if len(indices[i]) == len(indices[j]) and not any({i, j} <= {*x} for x in groups):
                point = theta.copy()
                point[indices[i] + indices[j]] = theta[indices[j] + indices[i]]
                points += [point] * bool(space.contains(point, theta))
        return points

    def simulate_values(
        self, contrast: HMMContrast, theta: Floats, rng: np.random.Generator
    ) -> Floats:
        return contrast.simulate_tables(theta, 1, rng)[0]

    def compute_sequence_residuals(
        self, contrast: HMMContrast, theta: Floats, rng: np.random.Generator
    ) -> Floats:
        return HMMDecoder(contrast.specification, contrast.data, theta).compute_normal_scores(rng)

    @property
    def column_names(self) -> Sequence[str]:
        return self.contrast.specification.structure.emissions.distribution.columns


@register("hmm.MixedHMMFit", *FIT_FIELDS)
class MixedHMMFit(MixedMarkovFit, MixedSeriesFit):
    """The fit of an `HMM` with `random=`."""

    _decoder_type = HMMDecoder
    _data_keyword = "y"
    _typical_methods = ("transition", "stationary", "dwell_times")
