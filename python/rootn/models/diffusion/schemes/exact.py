"""The transition distributions that are known in closed form."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from rootn.arrays import Floats
from rootn.errors import ModelError
from rootn.formula import add, call, evaluate, exp, less, log, symbol, where
from rootn.models.diffusion.closed_forms import (
    Geometric,
    SquareRoot,
    is_linear,
    match_geometric,
    match_square_root,
)
from rootn.models.diffusion.coefficients import STEP, Coefficients, format_next_name
from rootn.models.diffusion.schemes.density import Density, SeriesDensity, Table
from rootn.models.diffusion.schemes.gaussian import CovarianceFactor, build_gaussian_density
from rootn.models.diffusion.schemes.linear import build_shoji_density, phi
from rootn.models.diffusion.schemes.scalar_linear import (
    build_scalar_form_density,
    match_scalar_linear,
)
from rootn.models.diffusion.schemes.taylor import build_euler_density


def build_exact_density(coefficients: Coefficients) -> Density:
    if coefficients.is_constant:
        return build_euler_density(coefficients)
    if is_linear(coefficients):
        return build_shoji_density(coefficients)
    if log_coefficients := match_geometric(coefficients):
        return _build_log_normal_density(coefficients, log_coefficients)
    if process := match_square_root(coefficients):
        return _build_square_root_density(coefficients, process)
    if form := match_scalar_linear(coefficients):
        return build_scalar_form_density(coefficients, form)
    raise ModelError(
        "scheme='exact' needs a linear drift with a diffusion that is free of the states and of t, "
        "one state whose logarithm has those, a geometric Brownian motion, or a square-root (CIR) "
        "process. Use scheme='auto'."
    )


@lru_cache(maxsize=128)
def has_exact_density(coefficients: Coefficients) -> bool:
    matchers = is_linear, match_geometric, match_square_root, match_scalar_linear
    return any(match(coefficients) for match in matchers)


def _build_log_normal_density(coefficients: Coefficients, log_coefficients: Geometric) -> Density:
    pairs = zip(coefficients.increments, coefficients.states, strict=True)
    returns = [call("log1p", dx / symbol(x)) for dx, x in pairs]
    errors = [r - symbol(STEP) * a for r, a in zip(returns, log_coefficients.drift, strict=True)]
    density = build_gaussian_density(
        errors, CovarianceFactor.from_root(log_coefficients.diffusion), log_coefficients.diffusion
    )
    log_end_values = [
        log(call("abs", symbol(format_next_name(state)))) for state in coefficients.states
    ]
    return density.add_term(-add(log_end_values))


@dataclass(frozen=True)
class _NoncentralChiSquareDensity(SeriesDensity):
    """Its `residuals` are a noncentral χ² value, the degrees of freedom and the noncentrality."""

    def compute_residuals(self, values: Table, kernel: Any, theta: Floats) -> Floats:
        from scipy import stats

        arguments = evaluate(self.residuals, values)
        is_upper_tail = arguments[0] > arguments[1] + arguments[2]
        residuals = np.empty(len(is_upper_tail))
        residuals[is_upper_tail] = stats.norm.isf(stats.ncx2.sf(*arguments[:, is_upper_tail]))
        residuals[~is_upper_tail] = stats.norm.ppf(stats.ncx2.cdf(*arguments[:, ~is_upper_tail]))
        return residuals[:, None]


def _build_square_root_density(coefficients: Coefficients, process: SquareRoot) -> Density:
    """c (v/u)^(ν/2) exp(−u − v) I_ν(2√(uv)), with u = c x exp(−κh) and v = c y.

    It is arranged so that nothing large cancels when the step or the noise is small.
    """
    x, y = symbol(coefficients.states[0]), symbol(format_next_name(coefficients.states[0]))
    h, dx = symbol(STEP), coefficients.increments[0]
    decay = process.reversion * h
    c = 2 / (process.variance * h * phi(1, -decay))
    order = 2 * process.intercept / process.variance - 1
    log_ratio = where(less(call("abs", dx), x / 2), call("log1p", dx / x), log(y) - log(x))
    root_difference = dx / (x**0.5 + y**0.5) - x**0.5 * call("expm1", -decay / 2)
    return _NoncentralChiSquareDensity(
        residuals=(2 * c * y, 2 * order + 2, 2 * c * x * exp(-decay)),
        closed_form=log(c) - c * root_difference**2 + order / 2 * (log_ratio + decay),
        series="log_bessel",
        arguments=(order, log(2 * c) - decay / 2 + log(x**0.5 * y**0.5)),
    )
