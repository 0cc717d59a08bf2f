"""The exact transition of one state that is linear, or whose logarithm is, with inputs in time.

For dy = (J y + f(t)) dt + b dW, an increment is normal with variance h φ₁(2Jh) b², and mean
h φ₁(Jh) a + ∫ exp(J (h − s)) (f(t + s) − f(t)) ds, where a is the drift at its start.
"""

from functools import lru_cache
from typing import NamedTuple

from rootn.formula import ONE, Differentiator, Expr, add, call, exp, log, substitute, symbol
from rootn.formula.equations import expand_terms
from rootn.models.diffusion.closed_forms import is_affine
from rootn.models.diffusion.coefficients import STEP, TIME, Coefficients, dot, format_next_name
from rootn.models.diffusion.schemes.density import Density
from rootn.models.diffusion.schemes.linear import build_scalar_linear_density, phi
from rootn.models.diffusion.schemes.numerical import NONSMOOTH_OPERATIONS, uses_operations


class ScalarLinearForm(NamedTuple):
    """A linear equation for the state or, if `is_logarithmic`, for its logarithm."""

    is_logarithmic: bool
    slope: Expr  # J
    mean: Expr  # of an increment
    diffusion: list[Expr]


@lru_cache(maxsize=128)
def match_scalar_linear(coefficients: Coefficients) -> ScalarLinearForm | None:
    """Return the linear form of the equation, if it has one whose inputs can be integrated."""
    if len(coefficients.states) > 1:
        return None
    d, (state,), (drift,) = Differentiator(), coefficients.states, coefficients.drift
    x, diffusion = symbol(state), list(coefficients.diffusion[0])
    if is_logarithmic := any(state in b.names for b in diffusion):
        diffusion = [multiply_terms(b, 1 / x, state) for b in diffusion]
        drift = multiply_terms(drift, 1 / x, state) - dot(diffusion, diffusion) / 2
    slope = multiply_terms(d(drift, state), x if is_logarithmic else ONE, state)
    is_constant = all(f.names.isdisjoint([state, TIME]) for f in (slope, *diffusion))
    if not is_constant or uses_operations([drift], NONSMOOTH_OPERATIONS, (state,)):
        return None
    h = symbol(STEP)
    mean = h * phi(1, slope * h) * drift
    for term, factor in expand_terms(drift, [TIME]).items():
        if (response := _build_response(term, slope)) is None:
            return None
        mean += factor * response
    return ScalarLinearForm(is_logarithmic, slope, mean, diffusion)


def build_scalar_form_density(coefficients: Coefficients, form: ScalarLinearForm) -> Density:
    (state,), (increment,) = coefficients.states, coefficients.increments
    if not form.is_logarithmic:
        return build_scalar_linear_density(increment - form.mean, form.slope, form.diffusion)
    error = call("log1p", increment / symbol(state)) - form.mean
    density = build_scalar_linear_density(error, form.slope, form.diffusion)
    log_end = log(call("abs", symbol(format_next_name(state))))
    return density.add_term(-log_end)


def _build_response(f: Expr, J: Expr) -> Expr | None:
    """Return ∫ exp(J (h − s)) (f(t + s) − f(t)) ds over a step, or None if it is not known."""
    d, h = Differentiator(), symbol(STEP)
    if is_affine(f, [TIME]):
        return h**2 * phi(2, J * h) * d(f, TIME)
    if f.op not in ("exp", "sin", "cos") or not is_affine(f.args[0], [TIME]):
        return None
    rate, constant_response = d(f.args[0], TIME), h * phi(1, J * h) * f
    if f.op == "exp":
        return h * phi(1, (J - rate) * h) * exp(rate * h) * f - constant_response
    particular_solution = -(J * f + d(f, TIME)) / (J**2 + rate**2)
    end_value = substitute(particular_solution, {TIME: symbol(TIME) + h})
    return end_value - exp(J * h) * particular_solution - constant_response


def multiply_terms(expr: Expr, multiplier: Expr, name: str) -> Expr:
    """Multiply term by term, so that the powers of `name` cancel."""
    return add(term * multiplier * factor for term, factor in expand_terms(expr, [name]).items())
