"""Exact conditional moments of a polynomial diffusion, such as OU, CIR, GBM or Heston's model.

With z = (1, states, time), its drift is A z and its covariance is quadratic in z. Then
M = E[z z'] solves the linear equation dM/dt = A M + M A' + Q(M).
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rootn.arrays import Floats
from rootn.formula import Differentiator, Expr, as_expr, evaluate, symbol
from rootn.models.diffusion.closed_forms import is_polynomial
from rootn.models.diffusion.coefficients import TIME, Coefficients

JUMP_MEAN, JUMP_MEAN_SQUARE = "$jump_mean", "$jump_mean_square"


def compute_moments(
    coefficients: Coefficients,
    parameters: Mapping[str, Any],
    start: Floats,
    times: Floats,
    covariates: Mapping[str, Floats],
) -> tuple[Floats, Floats] | None:
    """Return the means and sds at `times[1:]`, as (steps, states); None if there is no closed form.

    The process is at `start` at `times[0]`. Row i of `covariates` applies during step i.
    """
    from scipy.linalg import expm

    if (exprs := _build_polynomial_coefficients(coefficients)) is None:
        return None
    # Expanding around the start avoids cancellation in the variance.
    origin = {**dict(zip(coefficients.states, start, strict=True)), TIME: times[0]}
    steps, m = np.diff(times), len(start)
    values = {**parameters, **origin, **covariates}
    if jumps := coefficients.jumps:
        values[JUMP_MEAN] = jumps.size.mean(values)
        values[JUMP_MEAN_SQUARE] = jumps.size.compute_mean_square(np.zeros(()), values)
    table = evaluate(exprs, values).reshape(len(exprs), -1).T
    table = np.broadcast_to(table, (len(steps), len(exprs)))
    if not np.isfinite(table).all():
        return None
    moments = np.eye(1, (m + 2) ** 2)[0]
    results, transition = np.empty((len(steps), 2, m)), np.empty(0)
    is_new = (table[1:] != table[:-1]).any(axis=1) | ~np.isclose(steps[1:], steps[:-1], 1e-9, 0)
    with np.errstate(over="ignore", invalid="ignore"):
        for i, has_changed in enumerate([True, *is_new]):
            if has_changed:
                transition = expm(steps[i] * _build_generator(table[i], m))
            moments = transition @ moments
            results[i] = moments[1 : m + 1], moments[m + 3 :: m + 3][:m]
        means, squares = results.swapaxes(0, 1)
        return start + means, np.sqrt(np.maximum(squares - means**2, 0))


def _build_polynomial_coefficients(coefficients: Coefficients) -> list[Expr] | None:
    """Return the Taylor coefficients in z of the drift, and then those of the covariance."""
    variables, d = (*coefficients.states, TIME), Differentiator()
    drift, entries = coefficients.drift, [entry for row in coefficients.covariance for entry in row]
    if jumps := coefficients.jumps:
        if len(drift) > 1 or not jumps.size.names.isdisjoint(variables):
            return None
        drift = (drift[0] + jumps.intensity * symbol(JUMP_MEAN),)
        entries = [entries[0] + jumps.intensity * symbol(JUMP_MEAN_SQUARE)]
    if not (
        all(is_polynomial(a, variables, 1) for a in drift)
        and all(is_polynomial(entry, variables, 2) for entry in entries)
    ):
        return None
    exprs = [term for a in drift for term in (a, *d.gradient(a, variables))]
    for entry in entries:
        exprs += [entry, *d.gradient(entry, variables)]
        for x in variables:
            exprs += [as_expr(0), *(d(entry, x, y) / 2 for y in variables)]
    return exprs


def _build_generator(taylor_coefficients: Floats, m: int) -> Floats:
    """Return the matrix of the linear equation for M, which is flattened by rows."""
    size = m + 2
    A, Q = np.zeros((size, size)), np.zeros((size, size, size**2))
    A[1:-1], A[-1, 0] = taylor_coefficients[: m * size].reshape(m, size), 1
    Q[1:-1, 1:-1] = taylor_coefficients[m * size :].reshape(m, m, size**2)
    return np.kron(A, np.eye(size)) + np.kron(np.eye(size), A) + Q.reshape(size**2, size**2)
