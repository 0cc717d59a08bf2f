"""The specification of independent observations."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from rootn._native import hmm, inference, large
from rootn._native import iid as native
from rootn.arrays import Floats
from rootn.core.estimate import Estimate, Estimates
from rootn.core.large import create_large_kernel, has_simple_constraints
from rootn.core.periodic_starts import find_periodic_terms
from rootn.core.specification import Specification
from rootn.data.design import NO_DESIGN, Design
from rootn.data.reader import count_covariate_rows, read_covariates
from rootn.distributions.matrix_form import (
    MatrixEmission,
    create_probability_table,
    find_matrix_form,
    index_cells,
)
from rootn.distributions.symbolic import SymbolicDistribution, Y
from rootn.distributions.threshold import SymbolicShifted
from rootn.errors import ModelError
from rootn.formula import Expr
from rootn.formula.graph import get_factors, split_scale
from rootn.models.iid.observations import Observations, SampleLayout
from rootn.models.iid.program import compile_sample

MAX_GRAPH_PARAMETERS = 200  # of a matrix form, whose Hessian has a graph for each pair


@dataclass(frozen=True, eq=False)
class IIDSpecification(Specification):
    """One distribution, whose arguments can depend on covariates."""

    distribution: SymbolicDistribution  # with the fixed parameters substituted
    covariates: tuple[str, ...]
    observation_names: tuple[str, ...]  # formula symbols that denote the data
    reserved_names: Sequence[str]  # parameter names that no data column may have
    design: Design = NO_DESIGN  # it encodes some of the covariates
    has_derivatives: bool = field(default=True, kw_only=True)  # in its programs
    whole: IIDSpecification | None = None  # if this one is conditioned on truncation bounds

    @property
    def untruncated(self) -> IIDSpecification:
        return self.whole or self

    @cached_property
    def truncated_variants(self) -> dict[tuple[bool, ...], IIDSpecification]:
        """A cache, by the kind of bounds."""
        return {}

    @property
    def can_pack(self) -> bool:
        """Whether the kernel is one `native.Sample`, so that many samples can share a table."""
        return True

    @property
    def free_threshold(self) -> str | None:
        """The parameter that is the distribution's threshold, if there is one."""
        distribution = self.untruncated.distribution
        if not isinstance(distribution, SymbolicShifted) or distribution.threshold.op != "symbol":
            return None
        name: str = distribution.threshold.data
        return name if name in self.space.names else None

    def create_kernel(self, data: Observations, starts: Floats) -> inference.Contrast:
        return native.Sample(self.get_program(data.layout), data.get_columns(), starts)

    @cached_property
    def is_large(self) -> bool:
        """Whether the distribution is a matrix form that is too large for a graph."""
        form = None if self.covariates else find_matrix_form(self.distribution)
        if form is None or not (form.has_no_graph or len(self.space) > MAX_GRAPH_PARAMETERS):
            return False
        return has_simple_constraints(self.space)

    def create_large_kernel(self, data: Observations) -> large.LargeLikelihood:
        """Create the likelihood of a large model, as that of a chain with one state."""
        if data.intervals:
            raise ModelError("Censored data need at most 200 parameters, or 200 categories.")
        rows, emission = large.RowTable(data.y), self._matrix_emission
        table = create_probability_table([index_cells([1.0], self.space)])
        certain = large.create_probability_term(table)
        entries, offsets = np.zeros((1, 2), dtype=int), np.array([0, len(data)])
        chain = hmm.Chain(
            len(self.space), emission.bind(rows), certain, entries, certain, False, offsets
        )
        return create_large_kernel(chain, rows, self.space, emission.category_count, data.weights)

    @cached_property
    def _matrix_emission(self) -> MatrixEmission:
        form = find_matrix_form(self.distribution)
        assert form
        return MatrixEmission([form], [None], self.space)

    def find_angles(self) -> Sequence[str]:
        return self.distribution.find_angles(self.space.names)

    def align_labels(self, estimates: Estimates, reference: Floats) -> Estimates:
        """Shift each angle by a multiple of 2π, to lie nearest to `reference`."""
        is_angle = self.space.get_mask(self.find_angles())
        if not is_angle.any():
            return estimates
        turns = np.round((reference - estimates.values) / (2 * math.pi))
        values = estimates.values + 2 * math.pi * turns * is_angle
        return replace(
            estimates, values=values, get_estimate=partial(_get_aligned_estimate, estimates, values)
        )

    def format_equations(self) -> list[str]:
        return [f"y ~ {self.untruncated.distribution.describe()}"]

    def get_variables(self) -> Mapping[str, Sequence[str]]:
        return {
            "observation": self.observation_names,
            "covariates": self.design.find_sources(self.untruncated.covariates),
        }

    @cached_property
    def periodic_log_density(self) -> Expr | None:
        """The log-density of `Y` if it has a sinusoid of unknown frequency in a covariate."""
        if self.whole:
            return self.whole.periodic_log_density
        if not self.covariates or self.distribution.column_count > 1:
            return None
        term = self.distribution.build_log_density([Y], False)
        return term if find_periodic_terms(term, tuple(self.space.names), self.covariates) else None

    def get_program(self, layout: SampleLayout) -> native.SampleProgram:
        if layout not in self._programs:
            names = tuple(self.space.names)
            self._programs[layout] = compile_sample(
                self.distribution, names, self.covariates, layout, self.has_derivatives
            )
        return self._programs[layout]

    def get_value_specification(self) -> IIDSpecification:
        """Return one that gives the likelihood's value, and compiles no derivative for it."""
        return self if self._programs else self._without_derivatives

    @cached_property
    def _without_derivatives(self) -> IIDSpecification:
        return replace(self, has_derivatives=False)

    @cached_property
    def _programs(self) -> dict[SampleLayout, native.SampleProgram]:
        return {}

    def read_design(self, covariates: Any) -> dict[str, Floats]:
        """Read covariates without observations: columns of a common length, or scalars."""
        row_count = count_covariate_rows(covariates, self.covariates, self.design) or 1
        return read_covariates(covariates, self.covariates, row_count, self.design)

    def validate_covariates(self, data: Observations) -> None:
        """Raise DataError for a row at which an argument is out of range for all parameters."""
        positive = {
            name: 1.0
            for name, low in zip(self.space.names, self.space.lower, strict=True)
            if low >= 0
        }
        for argument in self.distribution.arguments:
            bases = [base for base, _ in get_factors(split_scale(argument.expr)[1])]
            has_known_sign = all(base.op == "symbol" for base in bases) and math.isinf(
                argument.range.upper
            )
            values = {**data.covariates, **(positive if has_known_sign else {})}
            argument.validate_values(values, data.format_row_label)


def _get_aligned_estimate(estimates: Estimates, values: Floats, i: int) -> Estimate:
    return replace(estimates.get_estimate(i), values=values[i])
