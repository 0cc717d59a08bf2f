"""Probabilities, expectations and quantiles of a univariate distribution, by the C++ integrator."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from rootn._native import dist as native
from rootn.arrays import Floats
from rootn.distributions.symbolic import Shape, SymbolicDistribution, Values, Y
from rootn.errors import ModelError
from rootn.formula import Expr, compile_tape

MAX_RELATIVE_ERROR = 1e-5  # an integral with a larger error estimate is treated as unknown


class Integrals(NamedTuple):
    log_mass: Floats
    error: Floats  # relative; infinite if an integral diverges
    means: Floats  # of the functions, along the last axis


@lru_cache(maxsize=256)
def compile_integrand(
    distribution: SymbolicDistribution, functions: tuple[Expr, ...], scalars: tuple[str, ...]
) -> "native.Integrand":
    """Compile the density, and the `functions` of `Y` whose expectations are required."""
    return native.Integrand(
        compile_tape(
            scalars,
            (Y.data,),
            distribution.build_support_bounds(),
            tuple(distribution.build_component_log_densities(Y)),
        ),
        compile_tape(scalars, (Y.data,), (), (distribution.build_log_density([Y]), *functions)),
        distribution.is_discrete,
        distribution.has_kinks,
        distribution.has_atom_at_zero,
    )


def integrate(
    distribution: SymbolicDistribution,
    values: Values,
    functions: Sequence[Expr] = (),
    lower: Any = -np.inf,
    upper: Any = np.inf,
) -> Integrals:
    """Compute the log-probability of lower < Y ≤ upper, and the means of `functions` given that."""
    names = tuple(sorted(distribution.names.union(*(expr.names for expr in functions)) - Y.names))
    shape, scalars, (lows, highs) = _flatten_inputs(values, names, lower, upper)
    table = compile_integrand(distribution, tuple(functions), names).integrate(scalars, lows, highs)
    table = table.reshape(*shape, table.shape[1])
    return Integrals(table[..., 0], table[..., 1], table[..., 2:])


def require_normalized(distribution: SymbolicDistribution, values: Values) -> None:
    """Raise ModelError unless the density integrates to 1."""
    log_mass = integrate(distribution, values).log_mass
    if (is_unnormalized := ~(np.abs(log_mass) < MAX_RELATIVE_ERROR)).any():
        with np.errstate(over="ignore"):
            mass = np.exp(log_mass[is_unnormalized][0])
        raise ModelError(
            f"{distribution.describe()} integrates to {mass:.6g} over its support, not to 1. "
            "Include every constant in the log-density, and check `support` and the parameters."
        )


def compute_quantiles(distribution: SymbolicDistribution, q: Any, values: Values) -> Floats:
    require_normalized(distribution, values)
    names = tuple(sorted(distribution.names))
    shape, scalars, (levels,) = _flatten_inputs(values, names, q)
    is_valid = (levels >= 0) & (levels <= 1)
    quantiles = compile_integrand(distribution, (), names).quantiles(
        scalars, np.where(is_valid, levels, 0)
    )
    return np.where(is_valid, quantiles, np.nan).reshape(shape)


def _flatten_inputs(
    values: Values, names: Sequence[str], *arrays: Any
) -> tuple[Shape, Floats, list[Floats]]:
    """Broadcast the named values and `arrays` together.

    Return the shape, a matrix with a column per name (and one row if all are scalars), and the
    flattened `arrays`.
    """
    value_shape = np.broadcast_shapes(*(np.shape(values[name]) for name in names))
    shape = np.broadcast_shapes(value_shape, *map(np.shape, arrays))
    scalars = np.empty((*(shape if value_shape else (1,)), len(names)))
    for j, name in enumerate(names):
        scalars[..., j] = values[name]
    flat_arrays = [
        np.broadcast_to(np.asarray(array, dtype=float), shape).ravel() for array in arrays
    ]
    return shape, scalars.reshape(int(np.prod(scalars.shape[:-1])), len(names)), flat_arrays
