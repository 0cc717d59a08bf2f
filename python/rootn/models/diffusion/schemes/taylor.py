"""Normal increments whose mean and covariance are expanded in powers of the step."""

import math

from rootn.formula import Differentiator, Expr, add, call, less, log_abs, symbol, where
from rootn.formula.graph import rewrite_graph
from rootn.models.diffusion.coefficients import MIN_STEP, STEP, TIME, Coefficients, dot
from rootn.models.diffusion.schemes.density import Density, LinearDensity
from rootn.models.diffusion.schemes.gaussian import (
    CovarianceFactor,
    build_domain_check,
    build_gaussian_density,
)

MAX_SYMBOLIC_STATES = 2  # with more, differentiating Kessler's formula takes longer than the fit
MAX_REVERSION_PER_STEP = 0.98  # just below hκ = 1; see `_build_reversion_check`
LOG_FLOOR = -1e100  # replaces log 0; its exponential is 0, and its square is still finite


def build_euler_density(coefficients: Coefficients) -> Density:
    """Mean h a and covariance h B."""
    return build_gaussian_density(
        build_euler_errors(coefficients),
        CovarianceFactor.from_root(coefficients.diffusion),
        coefficients.diffusion,
    )


def build_euler_errors(coefficients: Coefficients) -> list[Expr]:
    pairs = zip(coefficients.increments, coefficients.drift, strict=True)
    return [dx - symbol(STEP) * _allow_zero_base(a) for dx, a in pairs]


def build_kessler_density(coefficients: Coefficients) -> Density:
    """Mean h a + h² La/2 and covariance h B + h² C, where 2C = LB + JB + BJ' and J = ∂a/∂x.

    That covariance can be indefinite. It is taken as h S B⁻¹ S with S = B + hC/2, which agrees
    to second order and cannot.
    """
    h, d, m = symbol(STEP), Differentiator(), len(coefficients.states)
    B = coefficients.covariance
    J = coefficients.jacobian
    domain_check = _build_reversion_check(coefficients)
    La, C = build_second_order_terms(coefficients)
    euler_factor = CovarianceFactor.from_root(coefficients.diffusion)
    if m > MAX_SYMBOLIC_STATES:
        system = tuple(entry for row in (*C, *B) for entry in row)
        drift = [
            a + domain_check + build_domain_check(coefficients.diffusion)
            for a in coefficients.drift
        ]
        return LinearDensity(system, (*drift, *La), tuple(coefficients.increments), is_kessler=True)
    triples = zip(coefficients.increments, coefficients.drift, La, strict=True)
    errors = [dx - h * a - h**2 / 2 * la + domain_check for dx, a, la in triples]
    if m == 1:  # S/B on its own, so that the factors of B can be hoisted
        ratio = 1 + h * (J[0][0] / 2 + coefficients.apply_generator(B[0][0], d) / (4 * B[0][0]))
        log_det = euler_factor.log_det + 2 * log_abs(ratio)
        return build_gaussian_density(
            errors, CovarianceFactor([[]], [B[0][0] * ratio**2], log_det), coefficients.diffusion
        )
    S = [[B[i][j] + h / 2 * C[i][j] for j in range(m)] for i in range(m)]
    W = [euler_factor.build_innovations(row) for row in S]
    covariance = [
        [add(a * b / v for a, b, v in zip(u, w, euler_factor.variances, strict=True)) for w in W]
        for u in W
    ]
    return build_gaussian_density(
        errors, CovarianceFactor.from_covariance(covariance), coefficients.diffusion
    )


def build_second_order_terms(coefficients: Coefficients) -> tuple[list[Expr], list[list[Expr]]]:
    """Return La and C, which give the terms in h² of the mean and the covariance."""
    d, m = Differentiator(), len(coefficients.states)
    B, J = coefficients.covariance, coefficients.jacobian
    La = [coefficients.apply_generator(a, d) for a in coefficients.drift]
    C = [
        [
            (coefficients.apply_generator(B[i][j], d) + dot(J[i], B[j]) + dot(J[j], B[i])) / 2
            for j in range(m)
        ]
        for i in range(m)
    ]
    return La, C


def _build_reversion_check(coefficients: Coefficients) -> Expr:
    """Build a term that is NaN from just below hκ = 1, for a constant reversion rate κ.

    1 − hκ + (hκ)²/2 has its minimum there, so 2/h − κ would fit as well as κ. For any faster
    reversion, that minimum would be the estimate, with a standard error of 0.
    """
    variables = {*coefficients.states, *coefficients.covariates, TIME}
    diagonal = [row[i] for i, row in enumerate(coefficients.jacobian) if row[i].names]
    constant_rates = [
        symbol(MIN_STEP) * entry for entry in diagonal if entry.names.isdisjoint(variables)
    ]
    return add(where(less(z, -MAX_REVERSION_PER_STEP), math.nan, 0) for z in constant_rates)


def _allow_zero_base(expr: Expr) -> Expr:
    """Bound the logarithm in z**g = exp(g log z), so that its derivatives at z = 0 are 0."""

    def floor_log(_: Expr, node: Expr) -> Expr:
        return (
            call("max", node, LOG_FLOOR)
            if node.op == "log" and node.args[0].op == "symbol"
            else node
        )

    return rewrite_graph(
        expr, lambda _, node: rewrite_graph(node, floor_log) if node.op == "exp" else node
    )
