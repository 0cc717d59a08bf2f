"""Compiles the convolution of normal noise with jumps of any sizes, and binds it to data."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from rootn._native import formula as tapes
from rootn._native import inference
from rootn._native import jumps as native
from rootn.arrays import Floats, Ints
from rootn.distributions.multivariate import SymbolicFullNormal
from rootn.distributions.real import Normal
from rootn.distributions.symbolic import SymbolicDistribution, Y
from rootn.errors import ModelError
from rootn.formula import ZERO, Differentiator, Expr, call, compile_tape, evaluate, exp, log
from rootn.formula.functions import xlogy
from rootn.formula.graph import substitute, symbol, walk_graph
from rootn.formula.symmetric import factorize_ldl
from rootn.models.diffusion.closed_forms import is_affine
from rootn.models.diffusion.coefficients import Matrix
from rootn.models.diffusion.likelihood import Likelihood
from rootn.models.diffusion.schemes.density import Table, split_table
from rootn.models.diffusion.schemes.jumps import ConvolutionDensity

LAST_SCALAR = "$last"  # a number of jumps, or the fraction of the step that remains after one
MAX_CORRELATED_TABLES = 2  # a third would multiply the work per row by about 100

# A grid's radius is the largest increment, unless that is this multiple of the one of this rank.
# The outliers beyond it get grids of their own.
MAX_OUTLIER_RATIO, OUTLIER_RANK = 4, 8

# Where the sizes depend on a column, the log-density is a cubic between this many of its values,
# times the refinement.
KNOT_COUNT, INTERPOLATION_ORDER = 8, 4
MAX_BLOCK_COUNT = 5000  # each needs its own tables at every evaluation

# Gauss-Legendre nodes for the time of a jump that decays. Each level of accuracy doubles them.
MIN_FRACTION_COUNT, FRACTIONS_PER_DECAY = 2, 6


class _Program(NamedTuple):
    rows: tapes.Tape
    conditional: tapes.Tape
    size_tapes: list[tapes.Tape]


def build_jump_kernel(
    likelihood: Likelihood, table: Table, level: int = 0, max_decay: float = 0
) -> inference.Contrast:
    """Create the C++ contrast. A convolution has a `level` of accuracy, from 0 up.

    `max_decay` is about the largest |log_decay| of the density, over the rows.
    """
    density, space = likelihood.density, likelihood.space
    if not isinstance(density, ConvolutionDensity):
        return likelihood.build_kernel(table)
    refinement, (scalars, columns) = 2**level, split_table(table)
    tabulated_sizes = _find_tabulated_sizes(density)
    size_names = density.log_decay.names.union(*(size.names for size in tabulated_sizes.values()))
    variables = tuple(name for name in columns if name in size_names)
    program = _compile_program(density, (*space.names, *scalars), tuple(columns), variables)

    fraction_count = refinement * (MIN_FRACTION_COUNT + int(FRACTIONS_PER_DECAY * max_decay))
    nodes, node_weights = np.polynomial.legendre.leggauss(
        1 if density.log_decay is ZERO else fraction_count
    )
    sizes = [
        native.SizeProgram(tape, size.is_discrete, (nodes + 1) / 2, node_weights / 2)
        for tape, size in zip(program.size_tapes, tabulated_sizes.values(), strict=True)
    ]
    matrix = np.array(list(columns.values())).T
    magnitudes = np.abs(
        evaluate(likelihood.coefficients.increments, table)[list(tabulated_sizes)].T
    )
    if variables:
        rows, weights, starts, knots = _split_into_blocks(
            [columns[name] for name in variables], refinement * KNOT_COUNT
        )
        matrix, magnitudes = matrix[rows], magnitudes[rows]
    else:
        rows, weights = np.empty(0, dtype=np.intp), np.empty(0)
        starts, knots = np.array([0, len(matrix)]), np.empty((1, 0))
    radii = np.array([_compute_radii(block) for block in np.split(magnitudes, starts[1:-1])])
    return native.ConvolutionContrast(
        likelihood.build_kernel(table),
        native.ConvolutionProgram(program.rows, program.conditional, sizes),
        native.ConvolutionData(list(scalars.values()), matrix, starts, knots, radii, rows, weights),
        refinement,
        space.lower,
        space.upper,
    )


def _compute_radii(magnitudes: Floats) -> Floats:
    rank = max(len(magnitudes) - OUTLIER_RANK, 0)
    largest = np.partition(magnitudes, rank, axis=0)[rank:]
    is_short = rank == 0
    return np.minimum(largest.max(axis=0), np.inf if is_short else MAX_OUTLIER_RATIO * largest[0])


def _split_into_blocks(
    columns: Sequence[Floats], knot_count: int
) -> tuple[Ints, Floats, Ints, Floats]:
    """Assign each row to the points of a grid of knots from which it is interpolated.

    Return the row indices and weights, sorted by point; where each point's rows start; and the
    points, as (points, columns).
    """
    knots, indices, weights = zip(*(_interpolate(c, knot_count) for c in columns), strict=True)
    shape = tuple(map(len, knots))
    if math.prod(shape) > MAX_BLOCK_COUNT:
        raise ModelError(
            f"The jump sizes depend on {len(columns)} columns, which needs {math.prod(shape):,} "
            f"tables; the limit is {MAX_BLOCK_COUNT:,}. Use normal sizes, or method='threshold'."
        )
    points = np.concatenate([np.ravel_multi_index(index, shape) for index in product(*indices)])
    products = np.concatenate([np.prod(factors, axis=0) for factors in product(*weights)])
    order = np.argsort(points, kind="stable")
    used_points, starts = np.unique(points[order], return_index=True)
    coordinates = [k[i] for k, i in zip(knots, np.unravel_index(used_points, shape), strict=True)]
    return (
        order % len(columns[0]),
        products[order],
        np.append(starts, len(order)),
        np.array(coordinates).T,
    )


def _interpolate(column: Floats, knot_count: int) -> tuple[Floats, Ints, Floats]:
    """Return knots, and each row's knot indices and Lagrange weights as (order, rows)."""
    values, indices = np.unique(column, return_inverse=True)
    if len(values) <= INTERPOLATION_ORDER * knot_count:
        return values, indices[None], np.ones((1, len(column)))
    is_positive = values[0] > 0  # it may be a scale, whose effect is smooth in the logarithm
    coordinates = np.log(column) if is_positive else column
    knots, spacing = np.linspace(coordinates.min(), coordinates.max(), knot_count, retstep=True)
    positions, offsets = (coordinates - knots[0]) / spacing, range(INTERPOLATION_ORDER)
    first = np.clip(positions.astype(np.intp) - 1, 0, knot_count - INTERPOLATION_ORDER)
    weights = [
        math.prod((positions - first - j) / (i - j) for j in offsets if j != i) for i in offsets
    ]
    indices = first + np.array(offsets)[:, None]
    return np.exp(knots) if is_positive else knots, indices, np.array(weights)


def _find_tabulated_sizes(density: ConvolutionDensity) -> dict[int, SymbolicDistribution]:
    """Return the size distribution of each state whose sum of jumps is not normal.

    The states that share noise with another come last.
    """
    sizes = {}
    for indices, size in density.size.get_factors():
        is_normal = size.public_type is Normal or isinstance(size, SymbolicFullNormal)
        if is_normal and len(density.errors) > 1:
            continue
        if len(indices) > 1:
            raise ModelError(
                f"size has the columns of {size.describe()}, which are neither independent nor "
                "normal. Use rn.dist.Product, or method='threshold' with scheme='euler'."
            )
        sizes[indices[0]] = size
    return dict(sorted(sizes.items(), key=lambda item: _shares_noise(density.covariance, item[0])))


def _shares_noise(V: Matrix, state: int) -> bool:
    return any(entry is not ZERO for j, entry in enumerate(V[state]) if j != state)


@lru_cache(maxsize=128)
def _compile_program(
    density: ConvolutionDensity,
    scalars: tuple[str, ...],
    columns: tuple[str, ...],
    variables: tuple[str, ...],
) -> _Program:
    """Compile the tapes of `ConvolutionProgram`, which documents their inputs and outputs."""
    sizes, V = _find_tabulated_sizes(density), density.covariance
    states, inputs = list(sizes), (*scalars, *map(_format_knot_name, variables), LAST_SCALAR)
    outputs = [
        density.expected_count,
        *(density.errors[i] for i in states),
        *(V[i][i] for i in states),
    ]
    conditional_outputs: list[Expr] = []
    if len(V) > 1:
        outputs += _build_variance_bounds(V, states)
        conditional_outputs = _build_conditional_outputs(density, states)
    knots = {name: symbol(_format_knot_name(name)) for name in variables}
    decay = exp(substitute(density.log_decay, knots) * symbol(LAST_SCALAR))
    size_tapes = [
        compile_tape(
            inputs,
            (Y.data,),
            (decay, *(substitute(point, knots) for point in _find_breakpoints(size))),
            (substitute(size.build_extended_log_density([Y]), knots),),
        )
        for size in sizes.values()
    ]
    return _Program(
        compile_tape(inputs, columns, row_outputs=tuple(outputs)),
        compile_tape(inputs, columns, row_outputs=tuple(conditional_outputs)),
        size_tapes,
    )


def _format_knot_name(column: str) -> str:
    return f"$knot {column}"


def _build_conditional_outputs(density: ConvolutionDensity, states: Sequence[int]) -> list[Expr]:
    """Condition the tabulated `states` on a number of jumps, and on the other states."""
    count, m = symbol(LAST_SCALAR), len(density.errors)
    size_covariance, means = _build_normal_covariance(density.size), density.size.build_means()
    errors = [
        e - (ZERO if i in states else count * (means[i] or ZERO))
        for i, e in enumerate(density.errors)
    ]
    V = [
        [entry + count * size_covariance.get((i, j), ZERO) for j, entry in enumerate(row)]
        for i, row in enumerate(density.covariance)
    ]
    log_density = xlogy(count, density.expected_count) - density.expected_count
    log_density -= call("lgamma", count + 1)
    for c in (i for i in range(m) if i not in states):
        log_density -= (errors[c] ** 2 / V[c][c] + log(2 * math.pi * V[c][c])) / 2
        slopes = [row[c] / V[c][c] for row in V]
        errors = [error - slope * errors[c] for error, slope in zip(errors, slopes, strict=True)]
        V = [[V[i][j] - slopes[i] * V[c][j] for j in range(m)] for i in range(m)]
    return [
        log_density,
        *(errors[i] for i in states),
        *(V[i][j] for k, i in enumerate(states) for j in states[: k + 1]),
    ]


def _build_normal_covariance(size: SymbolicDistribution) -> dict[tuple[int, int], Expr]:
    entries = {}
    for indices, factor in size.get_factors():
        if isinstance(factor, SymbolicFullNormal):
            for (a, i), (b, j) in product(enumerate(indices), repeat=2):
                entries[i, j] = factor.matrix[a][b]
        elif factor.public_type is Normal:
            entries[indices[0], indices[0]] = factor.exprs_by_name["sd"] ** 2
    return entries


def _build_variance_bounds(V: Matrix, states: Sequence[int]) -> list[Expr]:
    """Build variances for `states` that leave V positive semidefinite when all are subtracted."""
    coupled = [i for i in states if _shares_noise(V, i)]
    if len(coupled) > MAX_CORRELATED_TABLES:
        raise ModelError(
            f"{len(coupled)} states have correlated noise and sizes that are not normal; the limit "
            f"is {MAX_CORRELATED_TABLES}. Use method='threshold' with scheme='euler'."
        )

    def build_conditional_variance(i: int) -> Expr:
        order = [*(j for j in range(len(V)) if j != i), i]
        return factorize_ldl([[V[a][b] for b in order] for a in order])[1][-1]

    return [
        build_conditional_variance(i) / len(coupled) if i in coupled else V[i][i] for i in states
    ]


def _find_breakpoints(size: SymbolicDistribution) -> list[Expr]:
    """Find the sizes at which the density may have a narrow peak, a kink or an end."""
    d, log_density = Differentiator(), size.build_extended_log_density([Y])
    points: list[Any] = [part.build_means()[0] for part in size.components or (size,)]
    for node in walk_graph([log_density], skip=lambda node: Y.data not in node.names):
        is_comparison = node.op in ("less", "less_equal", "min", "max", "difference")
        line = node.args[0] - node.args[1] if is_comparison else node
        if is_affine(line, [Y.data]) and (slope := d(line, Y.data)) is not ZERO:
            points.append(-substitute(line, {Y.data: 0}) / slope)
    return [point for point in dict.fromkeys(points) if point not in (None, ZERO)]
