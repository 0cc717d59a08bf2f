"""Decodes a chain whose emission densities come from an outside model, as `log_emissions=`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from rootn.data.table import ObservationTable
from rootn.distributions.arguments import REAL, ParameterNamer, Range
from rootn.distributions.base import Distribution
from rootn.distributions.symbolic import Shape, SymbolicDistribution, Values, is_present
from rootn.errors import ModelError, format_list
from rootn.formula import ONE, Expr, where
from rootn.models.markov.discrete.emissions import Emissions
from rootn.models.markov.hmm.decoder import HMMDecoder
from rootn.models.markov.hmm.specification import HMMSpecification


class SymbolicSuppliedDensity(SymbolicDistribution):
    """The data have a log-density for each state. `labels` is (this state, the state count)."""

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(f"log_emissions[:, {j}]" for j in range(self.labels[1]))

    @property
    def column_count(self) -> int:
        return int(self.labels[1])

    @property
    def support(self) -> Range:
        return REAL

    def build_log_kernel(self, y: Sequence[Expr], has_missing: bool) -> Expr:
        log_density = y[self.labels[0]]
        return where(is_present(log_density), log_density, 0) if has_missing else log_density

    def build_support_test(self, y: Sequence[Expr]) -> Expr:
        return ONE

    def build_means(self) -> list[Expr | None]:
        return [ONE] * self.column_count  # they only order the states of a fit

    def sample(self, values: Values, shape: Shape, rng: np.random.Generator) -> NoReturn:
        self._raise_unsupported("sampler")

    def validate_data(self, rows: ObservationTable, first_column: int = 0) -> None:
        if rows.is_finite:
            return
        is_observed = ~np.isnan(rows.values).all(axis=1)
        rule = "but must be finite, or -inf for an impossible state. A missing row is all NaN."
        for name, column in zip(self.columns, rows.values.T, strict=True):
            rows.reject_rows(is_observed & ~(column < np.inf), column, name, rule)


class SuppliedDensity(Distribution):
    def _build_symbolic(self, name_parameter: ParameterNamer) -> SymbolicDistribution:
        labels = self._arguments["state"], self._arguments["state_count"]
        return SymbolicSuppliedDensity(type(self), (), (), labels)


def remove_emissions(specification: HMMSpecification) -> HMMSpecification:
    """Return the specification of the same chain, whose data are the log-densities."""
    original, count = specification.structure, specification.n_states
    densities = [SuppliedDensity(state=j, state_count=count) for j in range(count)]
    structure = original.replace_emissions(Emissions(densities, count, (), ()))
    return replace(
        specification,
        space=structure.space,
        structure=structure,
        covariates=original.transitions.columns,
        reserved_names=(),
    )


def create_decoder(
    specification: HMMSpecification,
    chain: HMMSpecification,
    log_emissions: Any,
    params: Any,
    **options: Any,
) -> HMMDecoder:
    """`chain` is ``remove_emissions(specification)``. `params` may omit those of the emissions."""
    values = specification.space.to_dict(specification.space.read_point(params, partial=True))
    if missing := [name for name in chain.space.names if np.isnan(values[name])]:
        raise ModelError(f"params has no value for {format_list(missing)}.")
    theta = np.array([values[name] for name in chain.space.names], dtype=float)
    return HMMDecoder.from_data(chain, log_emissions, theta, allow_infinite=True, **options)
