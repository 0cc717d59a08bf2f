"""States that are observed without noise, and the density of their increments.

Given the path of one hidden state x, whose noise is b dB, the increment of an observed state is
normal. With g = Cov(dy, dx) / b², its mean is ∫ g dx + ∫ (μ − g a) dt and its covariance is
∫ (Σ − g g' b²) dt. The integrals over time are averaged over a Brownian bridge between the two
nodes, which is accurate to second order in the step.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from rootn.arrays import Floats
from rootn.formula import ZERO, Differentiator, Expr, add, call, exp, log, substitute, symbol
from rootn.models.diffusion.closed_forms import is_affine
from rootn.models.diffusion.coefficients import STEP, Coefficients, dot, format_next_name
from rootn.models.diffusion.schemes.linear import phi
from rootn.models.diffusion.schemes.scalar_linear import multiply_terms
from rootn.models.state_space.specification import StateSpaceSpecification

MIN_LOG_DENSITY = -400  # a floor that keeps the filter's products out of the subnormal range
MIN_VARIANCE_FACTOR = 0.5  # limits the bridge's correction between distant nodes


class ObservedState(NamedTuple):
    """The equation dy = (slope y + drift) dt + diffusion dW of a state, or of its logarithm."""

    name: str
    column: int
    is_logarithmic: bool
    slope: Expr
    drift: Expr
    diffusion: tuple[Expr, ...]

    @property
    def increment_name(self) -> str:
        return f"$increment {self.name}"

    @property
    def previous_name(self) -> str:
        return f"$previous {self.name}"

    def transform(self, values: Floats) -> Floats:
        """Return the data's column for this state, on the scale of the equation."""
        return np.log(values[:, self.column]) if self.is_logarithmic else values[:, self.column]


@dataclass(frozen=True)
class StatePartition:
    """One hidden state, which the observed states do not affect."""

    hidden: Coefficients
    observed: tuple[ObservedState, ...]

    @property
    def state(self) -> str:
        return self.hidden.states[0]

    @property
    def variance(self) -> Expr:
        return self.hidden.covariance[0][0]

    def build_loadings(self) -> list[Expr]:
        """Return g for each observed state."""
        return [dot(y.diffusion, self.hidden.diffusion[0]) / self.variance for y in self.observed]

    def build_conditional_variance(self) -> Expr:
        """Return the variance rate of the hidden state, given the noise of the observed states."""
        rows = [*(y.diffusion for y in self.observed), self.hidden.diffusion[0]]
        return _factor_covariance([[dot(u, v) for v in rows] for u in rows])[-1][-1] ** 2

    def build_increment_moments(self, deviation: float = 0) -> tuple[list[Expr], list[list[Expr]]]:
        """Return the increments' mean and covariance, given the hidden state at both ends.

        The bridge's average is `deviation` standard deviations above its mean.
        """
        d, x, h, variance = Differentiator(), symbol(self.state), symbol(STEP), self.variance
        end, (a,) = symbol(format_next_name(self.state)), self.hidden.drift

        def average_ends(f: Expr) -> Expr:
            return (f + substitute(f, {self.state: end})) / 2

        def differentiate(f: Expr) -> Expr:  # in the coordinate whose noise is 1
            return variance**0.5 * d(f, self.state)

        def average_bridge(f: Expr) -> Expr:
            excess_time = h - ((end - x) / average_ends(variance**0.5)) ** 2
            return (
                average_ends(f) + average_ends(differentiate(differentiate(f))) * excess_time / 12
            )

        means, slopes, factors, loadings = [], [], [], self.build_loadings()
        rates = [
            [
                dot(y.diffusion, z.diffusion) - g * k * variance
                for z, k in zip(self.observed, loadings, strict=True)
            ]
            for y, g in zip(self.observed, loadings, strict=True)
        ]
        for j, (y, g) in enumerate(zip(self.observed, loadings, strict=True)):
            rate = y.drift - g * a - d(g, self.state) * variance / 2
            simpson_average = (average_ends(g) + 2 * substitute(g, {self.state: (x + end) / 2})) / 3
            mean = simpson_average * (end - x) + h * average_bridge(rate)
            means.append(phi(1, y.slope * h) * (mean + h * y.slope * symbol(y.previous_name)))
            slopes.append(average_ends(differentiate(rate)))
            factor = phi(1, 2 * y.slope * h)
            if self.state in (own := rates[j][j]).names:
                factor *= call("max", average_bridge(own) / average_ends(own), MIN_VARIANCE_FACTOR)
                if deviation:
                    spread = (
                        (h / 12) ** 0.5
                        * average_ends(differentiate(own))
                        / (factor * average_ends(own))
                    )
                    factor *= exp(deviation * spread - spread**2 / 2)
            factors.append(factor**0.5)
        return means, [
            [
                h * average_ends(rate) * factors[j] * factors[k] + h**3 / 12 * slopes[j] * slopes[k]
                for k, rate in enumerate(row)
            ]
            for j, row in enumerate(rates)
        ]

    def build_increment_density(self, point_count: int) -> Expr:
        """Return the states' density, with `point_count` Gauss-Hermite points for the bridge."""
        deviations, weights = np.polynomial.hermite_e.hermegauss(point_count)
        densities = []
        for deviation, weight in zip(deviations.tolist(), weights / weights.sum(), strict=True):
            means, covariance = self.build_increment_moments(deviation)
            errors, log_density = list[Expr](), ZERO + math.log(weight)
            for y, mean, row in zip(
                self.observed, means, _factor_covariance(covariance), strict=True
            ):
                *slopes, sd = row
                # In this form, each row multiplies and adds columns that were computed once.
                errors.append(symbol(y.increment_name) / sd - mean / sd - dot(slopes, errors) / sd)
                log_density -= errors[-1] ** 2 / 2 + log(sd) + math.log(2 * math.pi) / 2
                if y.is_logarithmic:
                    log_density -= symbol(y.previous_name) + symbol(y.increment_name)
            densities.append(exp(call("max", log_density, MIN_LOG_DENSITY)))
        return add(densities)


@lru_cache(maxsize=128)
def partition_states(specification: StateSpaceSpecification) -> StatePartition | str:
    """Return the hidden state and the observed ones, or why the grid filter does not apply."""
    coefficients, states = specification.coefficients, specification.states
    columns = {
        expr.data: j for j, expr in specification.exact_observations.items() if expr.op == "symbol"
    }
    if len(columns) < len(specification.exact_observations):
        return "each column without noise must be a different state, not a formula"
    if len(hidden := [i for i, name in enumerate(states) if name not in columns]) != 1:
        return f"it needs one hidden state, but there are {len(hidden)}"
    (i,) = hidden
    own = replace(
        coefficients,
        states=(states[i],),
        drift=(coefficients.drift[i],),
        diffusion=(coefficients.diffusion[i],),
    )
    if not own.names.isdisjoint(columns):
        return f"the equation of the hidden state {states[i]} must not use an observed state"
    if own.covariance[0][0] is ZERO:
        return f"the hidden state {states[i]} must have noise"
    observed = []
    for name, drift, row in zip(states, coefficients.drift, coefficients.diffusion, strict=True):
        if name in columns:
            observed.append(_read_observed_state(name, columns[name], drift, row))
            *_, slope, rest, noise = observed[-1]
            if states[i] in slope.names or not all(
                f.names.isdisjoint(columns) for f in (slope, rest, *noise)
            ):
                return (
                    f"the observed state {name} must have a drift that is linear in it and a "
                    "diffusion that is free of it, or both proportional to it, and must use no "
                    "other observed state"
                )
    return StatePartition(own, tuple(observed))


def _read_observed_state(
    name: str, column: int, drift: Expr, row: tuple[Expr, ...]
) -> ObservedState:
    if any(name in b.names for b in row):
        row = tuple(multiply_terms(b, 1 / symbol(name), name) for b in row)
        drift = multiply_terms(drift, 1 / symbol(name), name) - dot(row, row) / 2
        return ObservedState(name, column, True, ZERO, drift, row)
    if not is_affine(drift, [name]):
        return ObservedState(name, column, False, ZERO, drift, row)
    return ObservedState(
        name, column, False, Differentiator()(drift, name), substitute(drift, {name: 0}), row
    )


def _factor_covariance(covariance: list[list[Expr]]) -> list[list[Expr]]:
    """Return the rows of the Cholesky factor, up to the diagonal."""
    root: list[list[Expr]] = []
    for i, entries in enumerate(covariance):
        row: list[Expr] = []
        for j in range(i):
            remainder = entries[j] - dot(row, root[j][:j])
            row.append(ZERO if remainder is ZERO else remainder / root[j][j])
        root.append([*row, (entries[i] - dot(row, row)) ** 0.5])
    return root
