"""The specification of a state-space model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rootn.core.specification import Specification
from rootn.distributions.multivariate import SymbolicFullNormal
from rootn.distributions.real import SymbolicNormal
from rootn.distributions.space import declare_space
from rootn.distributions.symbolic import SymbolicDistribution
from rootn.formula import ZERO, Expr, substitute
from rootn.formula.structure import find_nonzero_names
from rootn.models.diffusion.closed_forms import is_affine
from rootn.models.diffusion.coefficients import TIME, Coefficients, Equation
from rootn.models.diffusion.linear_system.system import allow_zero_noise
from rootn.models.diffusion.schemes.gaussian import find_scale_names
from rootn.models.state_space.initial import InitialArgument, InitialState, resolve_initial
from rootn.models.state_space.observation import (
    ExactObservation,
    format_observation,
    validate_observation,
)


@dataclass(frozen=True, eq=False)
class StateSpaceSpecification(Specification):
    """The states' equation, their initial distribution, and the distribution of the columns.

    The fixed parameters are substituted in `coefficients`, `observation` and `initial`. In the
    states' equation, the covariates of a row apply until the next row. A stationary initial
    distribution takes the covariates and the time at the sequence's first row as constant.
    """

    equation: Equation
    coefficients: Coefficients
    observation: SymbolicDistribution  # its `get_factors()` can include `ExactObservation`s
    initial: tuple[InitialState, ...]  # by state
    method: str  # "auto", or the name of the method that the user requested
    reserved_names: Sequence[str]  # parameters that no column of the data may be named like

    @property
    def states(self) -> tuple[str, ...]:
        return self.coefficients.states

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return self.observation.columns

    @cached_property
    def exact_observations(self) -> dict[int, Expr]:
        """The formula of each column that is observed without noise, by the column's index."""
        return {
            indices[0]: factor.expr
            for indices, factor in self.observation.get_factors()
            if isinstance(factor, ExactObservation)
        }

    @cached_property
    def diffuse_states(self) -> tuple[str, ...]:
        pairs = zip(self.states, self.initial, strict=True)
        return tuple(name for name, initial in pairs if initial.kind == "diffuse")

    @cached_property
    def drift_jacobian(self) -> list[list[Expr]]:
        return self.coefficients.jacobian

    @cached_property
    def has_linear_states(self) -> bool:
        """Whether the drift is affine in the states, and the diffusion is free of them."""
        coefficients = self.coefficients
        return all(is_affine(a, self.states) for a in coefficients.drift) and all(
            b.names.isdisjoint(self.states) for row in coefficients.diffusion for b in row
        )

    @cached_property
    def is_linear_gaussian(self) -> bool:
        """Whether the Kalman filter is exact."""
        for indices, factor in self.observation.get_factors():
            if not isinstance(factor, ExactObservation | SymbolicNormal | SymbolicFullNormal):
                return False
            means, spreads = factor.exprs[: len(indices)], factor.exprs[len(indices) :]
            if not all(is_affine(mean, self.states) for mean in means) or not all(
                spread.names.isdisjoint(self.states) for spread in spreads
            ):
                return False
        return self.has_linear_states

    @property
    def uses_kalman_filter(self) -> bool:
        return self.is_linear_gaussian and self.method in ("auto", "kalman")

    @cached_property
    def initially_known_columns(self) -> dict[int, Expr]:
        """The first value of each exact column that the given initial states determine."""
        pairs = zip(self.states, self.initial, strict=True)
        known = {x: state.mean for x, state in pairs if state.kind == "given" and state.sd is ZERO}
        first_values = {j: substitute(y, known) for j, y in self.exact_observations.items()}
        return {j: y for j, y in first_values.items() if y.names.isdisjoint(self.states)}

    @property
    def conditioned_count(self) -> int:
        """The number of each sequence's first values on which the likelihood is conditional."""
        return len(self.diffuse_states) + len(self.initially_known_columns)

    @cached_property
    def uses_time(self) -> bool:
        exprs = [expr for state in self.initial for expr in (state.mean, state.sd)]
        return TIME in self.coefficients.names.union(
            self.observation.names, *(expr.names for expr in exprs)
        )

    def format_equations(self) -> list[str]:
        return [*self.equation.format_lines(), *format_observation(self.observation)]

    def get_variables(self) -> Mapping[str, Sequence[str]]:
        return {
            "state": self.states,
            "time": [TIME] * self.uses_time,
            "covariates": self.coefficients.covariates,
        }


def create_specification(
    equation: Equation,
    observation: SymbolicDistribution,
    initial: InitialArgument,
    method: str,
    *,
    bounds: Any,
    fixed: Any,
    covariates: tuple[str, ...],
    declared_names: Sequence[str] | None,
) -> StateSpaceSpecification:
    """Find the parameters and their bounds, and validate the model."""
    validate_observation(observation, equation.states)
    formulas = [*(argument.formula for argument in observation.arguments), *initial.formulas]
    names = equation.find_parameter_names(covariates, declared_names, formulas)
    coefficients = equation.create_coefficients(covariates, fixed)
    space = declare_space([observation, *initial.distributions], names, bounds, fixed)
    scales = find_nonzero_names(coefficients.entries) | find_scale_names(coefficients.diffusion)
    specification = StateSpaceSpecification(
        "StateSpace",
        replace(space, is_scale=space.is_scale | space.get_mask(scales)),
        equation,
        coefficients,
        observation.substitute(space.fixed),
        resolve_initial(initial.states, coefficients, space),
        method,
        reserved_names=space.names if declared_names is None else (),
    )
    if not specification.uses_kalman_filter:
        return specification
    groups = [factor for _, factor in specification.observation.get_factors()]
    if not any(isinstance(factor, SymbolicFullNormal) for factor in groups):
        space = replace(space, is_scale=np.zeros(len(space), dtype=bool))
    other_exprs = [argument.expr for argument in specification.observation.arguments]
    other_exprs += [expr for state in specification.initial for expr in (state.mean, state.sd)]
    return replace(specification, space=allow_zero_noise(space, coefficients, other_exprs))
