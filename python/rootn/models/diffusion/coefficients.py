"""The drift and diffusion of dX = a dt + b dW, read from the user's formulas."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rootn.core.naming import find_parameters, reject_similar_names
from rootn.core.parameters import read_fixed
from rootn.distributions.real import Normal
from rootn.distributions.symbolic import SymbolicDistribution
from rootn.errors import ModelError
from rootn.formula import Differentiator, Expr, Formula, add, difference, parse, substitute, symbol
from rootn.validation import validate_names

# The names of symbols in formulas. No user's name can contain "$".
TIME, STEP, MIN_STEP = "t", "$step", "$shortest step"

# These bound the time to differentiate and compile the formulas.
MAX_STATES = 20
MAX_NOISES = 100

Matrix = Sequence[Sequence[Expr]]


def format_next_name(state: str) -> str:
    """Return the name of the symbol for `state` at the end of an increment."""
    return f"$next {state}"


def dot(u: Sequence[Expr], v: Sequence[Expr]) -> Expr:
    return add(a * b for a, b in zip(u, v, strict=True))


def build_gram_matrix(rows: Matrix) -> list[list[Expr]]:
    return [[dot(u, v) for v in rows] for u in rows]


class Jumps(NamedTuple):
    """A compound Poisson process."""

    intensity: Expr
    size: SymbolicDistribution

    @property
    def exprs(self) -> list[Expr]:
        return [self.intensity, *(argument.expr for argument in self.size.arguments)]

    @property
    def are_normal(self) -> bool:

        return self.size.public_type is Normal


@dataclass(frozen=True)
class Coefficients:
    """The drift a and the diffusion b as graphs, with fixed parameters substituted."""

    states: tuple[str, ...]
    covariates: tuple[str, ...]
    drift: tuple[Expr, ...]  # (m)
    diffusion: tuple[tuple[Expr, ...], ...]  # (m, r), for m states and r noises
    jumps: Jumps | None = None

    def require_jumps(self) -> Jumps:
        assert self.jumps is not None
        return self.jumps

    @property
    def noise_count(self) -> int:
        return len(self.diffusion[0])

    @property
    def entries(self) -> list[Expr]:
        """The drift, then the diffusion by rows."""
        return [*self.drift, *(entry for row in self.diffusion for entry in row)]

    @cached_property
    def names(self) -> frozenset[str]:
        exprs = [*self.entries, *(self.jumps.exprs if self.jumps else ())]
        return frozenset().union(*(expr.names for expr in exprs))

    @property
    def uses_time(self) -> bool:
        return TIME in self.names

    @property
    def is_constant(self) -> bool:
        """Whether no formula can change during a step, so that Euler's scheme is exact."""
        return self.names.isdisjoint([*self.states, TIME])

    @property
    def increments(self) -> list[Expr]:
        return [difference(symbol(format_next_name(state)), symbol(state)) for state in self.states]

    @property
    def covariance(self) -> list[list[Expr]]:
        """B = b b'."""
        return build_gram_matrix(self.diffusion)

    @property
    def jacobian(self) -> list[list[Expr]]:
        """J = ∂a/∂x."""
        d = Differentiator()
        return [d.gradient(a, self.states) for a in self.drift]

    def apply_generator(self, f: Expr, d: Differentiator) -> Expr:
        """Return Lf, the infinitesimal generator applied to f."""
        return dot(self.drift, d.gradient(f, self.states)) + self.build_ito_term(f, d)

    def build_ito_term(self, f: Expr, d: Differentiator) -> Expr:
        """Return the part of Lf that is not due to the drift: ∂f/∂t + ½ tr(B ∂²f/∂x²)."""
        used_rows = [
            (x, row) for x, row in zip(self.states, self.diffusion, strict=True) if x in f.names
        ]
        return (
            d(f, TIME) + add(dot(u, v) * d(f, x, y) for x, u in used_rows for y, v in used_rows) / 2
        )


@dataclass(frozen=True)
class Equation:
    """The formulas as the user wrote them."""

    states: tuple[str, ...]
    drift: list[Formula]
    diffusion: list[list[Formula]]
    has_drift: bool  # if False, the drift is unknown and is stored as 0

    @classmethod
    def from_arguments(cls, state: Any, diffusion: Any, **optional: Any) -> Equation:
        """Parse the constructor arguments. `optional` has `drift`, unless the drift is unknown."""
        states = validate_names("state", state)
        m = len(states)
        if not 1 <= m <= MAX_STATES:
            raise ModelError(f"There are {m} states, but there must be 1 to {MAX_STATES}.")
        for name in states:
            if name == TIME or parse(name).names != (name,):
                raise ModelError(
                    f"{name!r} cannot name a state: use an identifier other than t and pi."
                )
        drifts, rows = _as_list(optional.get("drift", [0] * m)), _as_list(diffusion)
        if not any(map(_is_list, rows)):  # the noises of a single state, or a diagonal
            rows = (
                [rows]
                if m == 1
                else [[b if i == j else 0 for j in range(len(rows))] for i, b in enumerate(rows)]
            )
        matrix = [_as_list(row) for row in rows]
        if len(drifts) != m or len(matrix) != m or len({len(row) for row in matrix}) > 1:
            raise ModelError(
                f"There are {m} state(s), named by state=, but {len(drifts)} drift(s) and "
                f"diffusion rows of lengths {[len(row) for row in matrix]}. Give one drift and one "
                "row per state, with an entry per noise."
            )
        if not 1 <= len(matrix[0]) <= MAX_NOISES:
            raise ModelError(f"There must be 1 to {MAX_NOISES} noises, not {len(matrix[0])}.")
        parsed_matrix = [[parse(b) for b in row] for row in matrix]
        return cls(states, [parse(a) for a in drifts], parsed_matrix, "drift" in optional)

    @property
    def formulas(self) -> list[Formula]:
        return [*self.drift, *(entry for row in self.diffusion for entry in row)]

    def find_parameter_names(
        self,
        covariates: Sequence[str],
        declared_names: Sequence[str] | None,
        other_formulas: Sequence[Formula] = (),
    ) -> tuple[str, ...]:
        """Return the parameter names of these formulas and of the model's `other_formulas`."""
        names = find_parameters(
            [*self.formulas, *other_formulas], [*self.states, TIME], covariates, declared_names
        )
        if declared_names is None:
            reject_similar_names(names, [*self.states, *covariates])
            for name in {"dt", "dW"}.intersection(names):
                raise ModelError(f"{name} would be a parameter. Write the coefficients without it.")
        return names

    def create_coefficients(self, covariates: tuple[str, ...], fixed: Any) -> Coefficients:
        values = read_fixed(fixed)
        drift = tuple(substitute(a.expr, values) for a in self.drift)
        diffusion = tuple(tuple(substitute(b.expr, values) for b in row) for row in self.diffusion)
        return Coefficients(self.states, covariates, drift, diffusion)

    def get_arguments(self) -> dict[str, Any]:
        """Return the keywords from which `from_arguments` recreates this equation."""
        drift: Any = [a.text for a in self.drift]
        diffusion: Any = [[b.text for b in row] for row in self.diffusion]
        state: Any = list(self.states)
        if len(self.formulas) == 2:
            drift, diffusion, state = drift[0], diffusion[0][0], state[0]
        optional = {"drift": drift} if self.has_drift else {}
        return optional | {"diffusion": diffusion, "state": state}

    def format_lines(self) -> list[str]:
        """Return one line per state, for the summary."""
        lines = []
        for state, a, row in zip(self.states, self.drift, self.diffusion, strict=True):
            noises = ["dW"] if len(row) == 1 else [f"dW{k + 1}" for k in range(len(row))]
            pairs = zip([a, *row], ["dt", *noises], strict=True)
            terms = [
                f"({formula.text}) {differential}"
                for formula, differential in pairs
                if formula.text != "0"
            ]
            terms = terms if self.has_drift else ["(unknown) dt", *terms]
            lines.append(f"d{state} = {' + '.join(terms) or 0}")
        return lines


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _as_list(value: Any) -> list[Any]:
    return list(value) if _is_list(value) else [value]
