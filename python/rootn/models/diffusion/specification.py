"""The specification of a model in this package."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rootn.arrays import Floats
from rootn.core.parameters import reject_unknown_names
from rootn.core.specification import Specification
from rootn.data.conversion import as_numbers
from rootn.errors import ModelError, format_list
from rootn.formula import Expr, substitute
from rootn.models.diffusion.coefficients import TIME, Coefficients, Equation
from rootn.models.diffusion.likelihood import Likelihood
from rootn.models.diffusion.schemes.exact import has_exact_density


@dataclass(frozen=True, eq=False)
class DiffusionSpecification(Specification):
    """A stochastic differential equation, with the scheme that gives its likelihood."""

    equation: Equation
    equation_lines: Sequence[str]  # for the summary
    coefficients: Coefficients
    scheme: str  # a key of `SCHEMES`, unless `selects_scheme`
    reserved_names: Sequence[str]  # parameters that no column of the data may be named like
    jump_threshold: float | None = None  # of the jump filter, in robust local standard deviations
    corrects_time_step: bool = False  # whether a jump model's scheme is "auto"

    @cached_property
    def likelihood(self) -> Likelihood:
        """The scheme's likelihood or, if the data choose the scheme, the first candidate."""
        scheme = self.scheme
        if self.selects_scheme:
            is_exact = scheme == "auto" and has_exact_density(self.coefficients)
            scheme = "exact" if is_exact else "euler"
        return Likelihood(self.coefficients, scheme, self.space)

    @cached_property
    def euler_likelihood(self) -> Likelihood:
        return Likelihood(self.coefficients, "euler", self.space)

    @property
    def selects_scheme(self) -> bool:
        """Whether the scheme, or its level of accuracy, depends on the data."""
        return self.scheme in ("auto", "grid", "moments")

    @property
    def has_jumps(self) -> bool:
        return self.coefficients.jumps is not None

    def format_equations(self) -> list[str]:
        return list(self.equation_lines)

    def get_variables(self) -> Mapping[str, Sequence[str]]:
        coefficients = self.coefficients
        return {
            "state": coefficients.states,
            "time": [TIME] * coefficients.uses_time,
            "covariates": coefficients.covariates,
        }

    def read_start(
        self, x0: Any, path_count: int = 1, coefficients: Coefficients | None = None
    ) -> Floats:
        """Validate `x0`: one state for all paths, or one per path.

        It may be None if no formula of `coefficients`, by default those of the specification,
        depends on the states.
        """
        states = self.coefficients.states
        if x0 is None and (coefficients or self.coefficients).names.isdisjoint(states):
            x0 = [0] * len(states)
        if hasattr(x0, "keys") and all(name in x0 for name in states):
            x0 = [x0[name] for name in states]
        start = np.asarray(np.nan) if x0 is None else as_numbers(x0, "x0")
        if len(states) == 1 and start.ndim < 2:
            start = start.reshape(-1, 1) if start.size > 1 else start.reshape(-1)
        if (
            start.shape not in ((len(states),), (path_count, len(states)))
            or not np.isfinite(start).all()
        ):
            raise ModelError(
                f"x0 is {x0!r:.60}, but must give a finite initial value for {format_list(states)}."
            )
        return start

    def add_drift(self, drift: Any) -> Coefficients:
        """Return the coefficients with `drift`, to simulate a model whose drift is unknown."""
        coefficients = self.coefficients
        if drift is None:
            return coefficients
        arguments = self.equation.get_arguments() | {"drift": drift}
        exprs: list[Expr] = [
            substitute(a.expr, self.space.fixed) for a in Equation.from_arguments(**arguments).drift
        ]
        used_names = {name for a in exprs for name in a.names} - {
            *coefficients.states,
            TIME,
            *coefficients.covariates,
        }
        reject_unknown_names("drift", sorted(used_names), self.space.names)
        return replace(coefficients, drift=tuple(exprs))
