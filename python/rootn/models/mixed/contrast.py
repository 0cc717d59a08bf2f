"""The marginal likelihood: the family's, integrated over each group's effects."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from rootn._native import inference
from rootn._native import mixed as native
from rootn.arrays import Floats, Seed
from rootn.core.batch import EagerBatch
from rootn.core.contrast import Batch, Block, ContrastFunction
from rootn.core.estimate import Estimate
from rootn.errors import DataError
from rootn.models.mixed.groups import Grouping, assign_groups, prepare_input
from rootn.models.mixed.intervals import MAX_GROUP_COUNT, VarianceSlopes, compute_group_intervals
from rootn.models.mixed.predictors import create_row_groups
from rootn.models.mixed.sequences import SequenceLikelihood
from rootn.models.mixed.specification import MixedSpecification
from rootn.validation import create_generator


class RuleOptions(NamedTuple):
    """The quadrature of level 0 for some number of effects; see `QuadratureRules` in C++."""

    tolerance: float  # looser for more effects, since a digit then costs many more nodes
    scan_count: int
    max_hermite_order: int  # the lattice needs fewer nodes than a higher order would
    max_node_count: int


RULE_OPTIONS = {
    1: RuleOptions(1e-6, 15, 11, 400),
    2: RuleOptions(1e-5, 7, 13, 3000),
    3: RuleOptions(1e-4, 5, 11, 8000),
    4: RuleOptions(1e-3, 3, 9, 15_000),
}
LEVEL_TOLERANCE_RATIO = 0.01  # each level also has a finer scan, and 4 times the nodes
# A node of a recursion costs a call, which is not worth the digits beyond this multiple.
RECURSION_TOLERANCE_RATIO = 10


@cache
def get_rules(effect_count: int, is_vectorized: bool, level: int) -> native.QuadratureRules:
    """Return the quadrature of that level. With SIMD lanes, one effect uses only the lattice."""
    tolerance, scan_count, max_order, max_node_count = RULE_OPTIONS[effect_count]
    if not is_vectorized and effect_count < native.MAX_EFFECTS:
        tolerance *= RECURSION_TOLERANCE_RATIO
    orders = range(3 + 2 * level, max_order + 1 + 2 * level, 2)
    return native.QuadratureRules(
        effect_count,
        tolerance * LEVEL_TOLERANCE_RATIO**level,
        scan_count + level * 2 * (scan_count // 4 + 1),
        [] if is_vectorized and effect_count == 1 else list(orders),
        max_node_count * 4**level,
    )


@dataclass(frozen=True, eq=False)
class GroupedLikelihood:
    """The conditional likelihood of each group. Contrasts of the same data share it."""

    specification: MixedSpecification
    sequences: SequenceLikelihood
    grouping: Grouping

    @classmethod
    def from_data(
        cls, specification: MixedSpecification, data: Any, /, **options: Any
    ) -> GroupedLikelihood:
        """Read the user's data with its data options."""
        name, conditional = specification.effects.group_name, specification.conditional
        given = prepare_input(name, data, options, specification.covariate_names)
        sequences = specification.likelihood_type.from_data(
            conditional, given.data, **given.options
        )
        grouping = assign_groups(name, given, sequences.table, sequences.term_counts)
        return cls(specification, sequences, grouping)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.specification, self.sequences, self.grouping)

    @cached_property
    def contrasts(self) -> list[ContrastFunction]:
        return list(map(self.sequences.select_sequences, self.grouping.list_members()))

    @cached_property
    def kernel(self) -> native.Groups:
        specification, effects = self.specification, self.specification.effects.names
        if formula := self.sequences.build_row_formula():
            common = specification.space.names[: specification.common_count]
            return create_row_groups(formula, self.grouping.group_by_sequence, common, effects)
        kernels = [contrast.kernel for contrast in self.contrasts]
        return native.ContrastGroups(kernels, specification.conditional_indices, len(effects))

    def expand_effects(self, theta: Floats, effects: Floats) -> Floats:
        """Return the conditional parameters of each sequence, given each group's `effects`."""
        return self.specification.insert_effects(theta, effects[self.grouping.group_by_sequence])


class Accuracy(NamedTuple):
    """The default search's results, and each approximation's shift of them in standard errors."""

    results: "inference.Results"
    quadrature_errors: Floats
    scheme_errors: Floats


class MixedContrast(ContrastFunction):
    """The log-likelihood, whose terms are the groups.

    `start` is where the search begins, `level` the accuracy of the quadrature, and `counts` how
    often each group occurs.
    """

    specification: MixedSpecification
    accuracy: Accuracy  # set if the level was chosen by its error

    def __init__(
        self,
        likelihood: GroupedLikelihood,
        start: Floats,
        level: int = 0,
        counts: Floats | None = None,
    ) -> None:
        super().__init__(likelihood.specification, likelihood.sequences.contrast.nobs, False)
        self.likelihood, self.start, self.level = likelihood, start, level
        self.counts = np.ones(len(likelihood.grouping.keys)) if counts is None else counts

    def build_kernel(self) -> native.MarginalContrast:
        specification, groups = self.specification, self.likelihood.kernel
        is_vectorized = isinstance(groups, native.RowGroups)
        return native.MarginalContrast(
            groups,
            get_rules(len(specification.effects.names), is_vectorized, self.level),
            self.likelihood.sequences.pilot.kernel,
            specification.conditional.space.feasible_set,
            specification.conditional_indices,
            self.counts,
            specification.fixed_entries,
            self.start,
        )

    @property
    def marginal_kernel(self) -> native.MarginalContrast:
        """`kernel`, with the methods for the groups' posteriors."""
        assert isinstance(self.kernel, native.MarginalContrast)
        return self.kernel

    @cached_property
    def fingerprint(self) -> str | None:
        return self.likelihood.sequences.fingerprint

    @property
    def details(self) -> Mapping[str, Any]:
        sequences, accuracy = self.likelihood.sequences, vars(self).get("accuracy")
        conditional, unknown = sequences.contrast.details, np.full(len(self.space), np.nan)
        return {
            "conditional": conditional,
            "censored": conditional.get("censored", 0),
            "time_reading": conditional.get("time_reading"),
            "groups": len(self.counts),
            "has_group_column": self.likelihood.grouping.is_column,
            "scheme": sequences.scheme,
            "quadrature_error": accuracy.quadrature_errors if accuracy else unknown,
            "scheme_error": accuracy.scheme_errors if accuracy else unknown,
        }

    @property
    def term_count(self) -> float:
        return float(self.counts.sum())

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (Block(tuple(self.space.names), self.term_count**0.5),)

    def correct_wald_intervals(self, estimate: Estimate, level: float) -> Floats | None:
        if self.term_count > MAX_GROUP_COUNT:
            return None
        specification, key = self.specification, estimate.values.tobytes()
        if key not in self._slopes:
            self._slopes[key] = VarianceSlopes.compute(specification, self.kernel, estimate)
        return compute_group_intervals(
            specification, estimate, self._slopes[key], self.term_count, level
        )

    @cached_property
    def _slopes(self) -> dict[bytes, VarianceSlopes]:
        """A cache by estimate, since a fit needs intervals at several levels."""
        return {}

    def validate_for_fitting(self) -> None:
        self.likelihood.sequences.contrast.validate_for_fitting()
        if len(keys := self.likelihood.grouping.keys) < 2:
            raise DataError(
                f"{self.specification.effects.group_name} has only the group {keys[0]!r}, but a "
                "random effect needs at least two."
            )

    def find_start(self) -> Floats:
        return self.start

    def get_search_results(self) -> "inference.Results | None":
        accuracy = vars(self).get("accuracy")
        return accuracy.results if accuracy else None

    def get_identifiability_hint(self) -> str:
        hint = self.likelihood.sequences.contrast.get_identifiability_hint()
        if self.nobs == len(self.counts):
            return "Each group has one observation, which may not separate its effect from noise."
        return hint

    def get_frequencies(self) -> Floats:
        return self.counts

    def create_reweighted_batch(self, weights: Floats) -> Batch:
        return EagerBatch(self.space, self._replace_counts, np.asarray(weights, dtype=float))

    def simulate_like(self, theta: Floats, count: int, seed: Seed) -> Batch:
        """Each data set has new effects."""
        likelihood, rng = self.likelihood, create_generator(seed)

        def simulate(_: int) -> MixedContrast:
            effects = self.specification.draw_effects(theta, len(self.counts), rng)
            thetas = likelihood.expand_effects(theta, effects)
            sequences = likelihood.sequences.simulate_like(thetas, rng)
            return MixedContrast(replace(likelihood, sequences=sequences), self.start, self.level)

        return EagerBatch(self.space, simulate, range(count))

    def _replace_counts(self, counts: Floats) -> MixedContrast:
        return MixedContrast(self.likelihood, self.start, self.level, counts)
