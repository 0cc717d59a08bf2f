"""A linear Gaussian system as graphs, and its compilation for the Kalman kernel."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rootn._native import kalman as native
from rootn.arrays import Floats
from rootn.core.parameters import ParameterSpace
from rootn.distributions.symbolic import is_present
from rootn.formula import (
    ONE,
    ZERO,
    Differentiator,
    Expr,
    add,
    compile_tape,
    substitute,
    symbol,
    where,
)
from rootn.formula.graph import get_factors, split_scale
from rootn.formula.structure import find_nonzero_names, find_sign_symmetries
from rootn.formula.symmetric import factorize_ldl
from rootn.immutable import Immutable
from rootn.models.diffusion.coefficients import Coefficients, Matrix
from rootn.models.diffusion.schemes.gaussian import build_domain_check

NO_DERIVATIVE = -1

type Term = tuple[int, int, int]  # an entry, and the parameters that it is differentiated by


class ColumnGroup(NamedTuple):
    """Consecutive columns with jointly normal noise, which is independent of the others'."""

    means: Sequence[Expr]  # affine in the states
    covariance: Matrix
    domain_check: Expr = ZERO  # NaN where the noise is undefined


class CompiledSystem(NamedTuple):
    program: native.Program
    input_names: tuple[str, ...]  # the columns that the tapes take


@dataclass(frozen=True, eq=False)
class LinearSystem(Immutable):
    """An affine drift, a diffusion that is free of the states, and normal observations.

    Any name that is neither a state nor a parameter is an input, with a value for each row. In
    `coefficients`, that value applies during the step into the row.
    """

    space: ParameterSpace
    coefficients: Coefficients
    groups: Sequence[ColumnGroup]
    initial_means: Sequence[Expr | None]  # None for a stationary state
    initial_covariance: Matrix  # of the states that are not stationary
    diffuse_indices: Sequence[int]

    @cached_property
    def loadings(self) -> list[list[Expr]]:
        """(d, m): the derivative of each column's mean by each state."""
        d, states = Differentiator(), self.coefficients.states
        return [d.gradient(mean, states) for group in self.groups for mean in group.means]

    @cached_property
    def has_correlated_noise(self) -> bool:
        return any(len(group.means) > 1 for group in self.groups)

    @cached_property
    def compiled(self) -> CompiledSystem:
        return self._compile(has_missing=False)

    @cached_property
    def compiled_for_missing(self) -> CompiledSystem:
        """The form in which the decorrelation of the noise depends on the missing values."""
        return self._compile(has_missing=True)

    def create_kernel(
        self, values: Floats, steps: Floats, inputs: Mapping[str, Floats], starts: Floats
    ) -> native.KalmanContrast:
        """Bind (n, d) `values`. `steps` precede the rows, and are infinite at a first row."""
        program, names = self.compiled
        if self.has_correlated_noise:
            inputs = {**inputs, **{_format_column_name(j): y for j, y in enumerate(values.T)}}
            if np.isnan(values).any():
                program, names = self.compiled_for_missing
        table = np.array([inputs[name] for name in names]).reshape(len(names), len(steps))
        return native.KalmanContrast(program, values, steps, table.T, starts)

    def _compile(self, has_missing: bool) -> CompiledSystem:
        names, d = tuple(self.space.names), Differentiator()
        index_by_name = {name: i for i, name in enumerate(names)}
        dynamics, columns = self._build_dynamics(), self._build_columns(has_missing)
        entries = [*dynamics, *self._build_initial_dynamics(dynamics), *columns]
        values = {
            (k, NO_DERIVATIVE, NO_DERIVATIVE): e for k, e in enumerate(entries) if e is not ZERO
        }

        def find_indices(expr: Expr) -> list[int]:
            return sorted(index_by_name[name] for name in expr.names if name in index_by_name)

        first = {
            (k, i, NO_DERIVATIVE): d(entry, names[i])
            for (k, _, _), entry in values.items()
            for i in find_indices(entry)
        }
        second = {
            (k, i, j): d(derivative, names[j])
            for (k, i, _), derivative in first.items()
            for j in find_indices(derivative)
            if j <= i
        }
        input_names = tuple(sorted({n for entry in entries for n in entry.names} - {*names}))
        is_constant = [entry.names.isdisjoint(input_names) for entry in entries]

        def split_terms(terms: Mapping[Term, Expr]) -> list[dict[Term, Expr]]:
            return [
                {key: expr for key, expr in terms.items() if is_constant[key[0]] == flag}
                for flag in (True, False)
            ]

        value_terms, all_terms = split_terms(values), split_terms(values | first | second)
        value_tape, derivative_tape = (
            compile_tape(names, input_names, tuple(constant.values()), tuple(varying.values()))
            for constant, varying in (value_terms, all_terms)
        )
        program = native.Program(
            len(self.coefficients.states),
            len(self.loadings),
            value_tape,
            derivative_tape,
            list(all_terms[0]),
            list(all_terms[1]),
            self.diffuse_indices,
            self._find_symmetries(),
            [index_by_name[name] for name in self.location_names],
        )
        return CompiledSystem(program, input_names)

    def _remove_states(self, expr: Expr) -> Expr:
        return substitute(expr, dict.fromkeys(self.coefficients.states, 0))

    def _build_dynamics(self) -> list[Expr]:
        """Return the entries of A, B and c."""
        coefficients = self.coefficients
        covariance = [entry for row in coefficients.covariance for entry in row]
        covariance[0] += build_domain_check(coefficients.diffusion)
        jacobian = [entry for row in coefficients.jacobian for entry in row]
        return [*jacobian, *covariance, *map(self._remove_states, coefficients.drift)]

    def _build_initial_dynamics(self, dynamics: Sequence[Expr]) -> list[Expr]:
        """Return the system whose stationary distribution is the initial one."""
        entries, m = list(dynamics), len(self.initial_means)
        for i, mean in enumerate(self.initial_means):
            if mean is not None:
                entries[2 * m * m + i] = mean
                for k in range(m):
                    entries[i * m + k] = -ONE if i == k else ZERO
                    variance = 2 * self.initial_covariance[i][k]
                    entries[(m + i) * m + k] = entries[(m + k) * m + i] = variance
        return entries

    def _build_columns(self, has_missing: bool) -> list[Expr]:
        """Return the loadings, offsets and variances, each column given the others before it."""
        means: list[Expr] = []
        variances: list[Expr] = []
        for group in self.groups:
            values = [symbol(_format_column_name(len(means) + j)) for j in range(len(group.means))]
            presence = [is_present(y) if has_missing else ONE for y in values]
            lower, diagonal = factorize_ldl(
                [
                    [b if i == j else b * presence[i] * presence[j] for j, b in enumerate(row)]
                    for i, row in enumerate(group.covariance)
                ]
            )
            errors: list[Expr] = []
            for mean, weights, y, present in zip(group.means, lower, values, presence, strict=True):
                means.append(mean + add(w * e for w, e in zip(weights, errors, strict=True)))
                errors.append(where(present, y, 0) - means[-1])
            variances += [variance + group.domain_check for variance in diagonal]
        d, states = Differentiator(), self.coefficients.states
        loadings = [entry for mean in means for entry in d.gradient(mean, states)]
        return [*loadings, *map(self._remove_states, means), *variances]

    @cached_property
    def location_names(self) -> list[str]:
        """The parameters that shift the mean of the data linearly, and change nothing else."""
        coefficients, d = self.coefficients, Differentiator()
        matrices = [coefficients.jacobian, coefficients.diffusion, self.loadings]
        matrices += [self.initial_covariance, *(group.covariance for group in self.groups)]
        excluded = {name for rows in matrices for row in rows for e in row for name in e.names}
        candidates = set(self.space.names) - excluded
        for expr in [*coefficients.drift, *self._means, *filter(None, self.initial_means)]:
            for name in candidates & expr.names:
                excluded |= candidates & d(expr, name).names
        return [name for name in self.space.names if name not in excluded]

    @property
    def _means(self) -> list[Expr]:
        return [mean for group in self.groups for mean in group.means]

    def _find_symmetries(self) -> list[list[int]]:
        """Find the sign changes of parameters that equal those of states or of noises."""
        space, coefficients = self.space, self.coefficients
        states, m = list(map(symbol, coefficients.states)), len(coefficients.states)
        has_fixed_sign = (space.lower >= 0) | (space.upper <= 0)
        matrices = [self.initial_covariance, *(group.covariance for group in self.groups)]
        pairs = zip([*coefficients.drift, *self.initial_means], states * 2, strict=True)
        diagonal = [row[i] for i, row in enumerate(coefficients.diffusion) if i < len(row)]
        entries = [*diagonal, *(entry for row in self.loadings for entry in row)]
        factors = [base for entry in entries for base, _ in get_factors(split_scale(entry)[1])]
        symmetries = find_sign_symmetries(
            [*coefficients.states, *space.names],
            unchanged=[
                *self._means,
                *(group.domain_check for group in self.groups),
                *(entry for rows in matrices for row in rows for entry in row),
                *(expr * x for expr, x in pairs if expr is not None),
                *(symbol(space.names[j]) for j in np.flatnonzero(has_fixed_sign).tolist()),
            ],
            groups=[
                [b * x for b, x in zip(column, states, strict=True)]
                for column in zip(*coefficients.diffusion, strict=True)
            ],
            prefer_positive=[base for base in factors if base.op == "symbol"],
        )
        return [
            sorted((j - m for j in flips if j >= m), key=lambda j: space.names[j] != lead.data)
            for lead, flips in symmetries
            if lead.data in space.names
        ]


def allow_zero_noise(
    space: ParameterSpace, coefficients: Coefficients, other_exprs: Sequence[Expr]
) -> ParameterSpace:
    """Make 0 a valid estimate, on a bound, of each parameter that only scales one of the noises.

    `other_exprs` are the model's formulas other than `coefficients`.
    """
    lower, unchanged = space.lower.copy(), [*coefficients.drift, *other_exprs]
    is_scale = space.is_scale | space.get_mask(
        find_nonzero_names([*coefficients.entries, *other_exprs])
    )
    noises = list(zip(*coefficients.diffusion, strict=True))
    candidates = coefficients.names.difference(*(expr.names for expr in unchanged))
    is_candidate = space.get_mask(candidates) & (lower < 0) & (space.upper >= -lower)
    for j in np.flatnonzero(is_candidate).tolist():
        name = space.names[j]
        columns = [noise for noise in noises if any(name in b.names for b in noise)]
        if find_sign_symmetries([name], [], columns, []):
            lower[j] = 0
    return replace(space, lower=lower, is_scale=is_scale)


def _format_column_name(index: int) -> str:
    return f"$column {index}"
