"""The likelihood of one state, from its transition kernel on a grid. C++ documents the method."""

import math
from functools import lru_cache

import numpy as np

from rootn._native import formula as tapes
from rootn._native import inference
from rootn._native import schemes as native
from rootn.arrays import Floats
from rootn.formula import Differentiator, Expr, call, compile_tape, evaluate, log_abs, symbol
from rootn.models.diffusion.coefficients import STEP, TIME, Coefficients, format_next_name
from rootn.models.diffusion.schemes.density import Table
from rootn.models.diffusion.schemes.numerical import (
    DISCONTINUOUS_OPERATIONS,
    NONSMOOTH_OPERATIONS,
    Reference,
    uses_operations,
)

MAX_NODE_COUNT = 3000
MAX_EVALUATION_COST = 1e8  # about 10 ms, and a fit takes about 100 evaluations
# The spacing over the standard deviation of half a substep. With few rows it is divided by
# 1 + UNCERTAINTY_MARGIN / √n, so that it also resolves the smaller diffusions that the data allow.
SPACING_RATIO, UNCERTAINTY_MARGIN = 0.8, 3
RANGE_MARGIN = 3  # standard deviations of the longest step; a bridge goes further with odds e⁻¹⁸
MAX_UNRESOLVED_BIAS = 0.2  # as a fraction of all the bias, times √n
MAX_EXACT_STEP_COUNT = 8  # with more distinct steps, the table is interpolated between some
STEP_TOLERANCE = 1e-7  # relative; steps that differ by less differ only by rounding
STEP_NODE_SPACING = 0.35  # in log(1 + step / typical step), at level 0


@lru_cache(maxsize=128)
def supports_grid(coefficients: Coefficients) -> bool:
    """Whether there is one state, which alone determines the drift and a continuous diffusion."""
    return (
        len(coefficients.states) == 1
        and coefficients.names.isdisjoint([TIME, *coefficients.covariates])
        and not uses_operations(
            [*coefficients.diffusion[0]], DISCONTINUOUS_OPERATIONS, coefficients.states
        )
    )


def build_grid_kernel(
    delegate: inference.Contrast,
    coefficients: Coefficients,
    table: Table,
    reference: Reference,
    level: int,
) -> native.GridContrast | None:
    """Create the contrast at a `level` of accuracy. See `KernelFactory`."""
    if not supports_grid(coefficients):
        return None
    (state,) = coefficients.states
    starts, ends, row_count = table[state], table[format_next_name(state)], len(table[state])
    typical_step = float(np.median(table[STEP])) if np.ndim(table[STEP]) else table[STEP]
    min_substep = _choose_substep(table[STEP], typical_step) / 2**level
    spacing_ratio = SPACING_RATIO / (1 + UNCERTAINTY_MARGIN / math.sqrt(row_count))
    grid = native.StateGrid(
        *compile_grid_tapes(coefficients, reference.names),
        reference.theta,
        min(starts.min(), ends.min()),
        max(starts.max(), ends.max()),
        spacing_ratio * math.sqrt(min_substep / 2),
        RANGE_MARGIN * math.sqrt(np.max(table[STEP])),
        MAX_NODE_COUNT,
    )
    if len(grid.nodes) < native.GridContrast.ORDER:
        return None
    values = {STEP: table[STEP], state: ends, **reference.to_dict()}
    offsets = evaluate([_build_offset(coefficients)], values)[0]
    tabulated_steps, positions = _tabulate_steps(table[STEP], typical_step, level)
    kernel = native.GridContrast(
        delegate,
        reference.create_stencil(row_count),
        grid,
        starts,
        ends,
        offsets if offsets.ndim else np.full(row_count, offsets),
        tabulated_steps,
        np.atleast_1d(table[STEP]),
        positions,
        min_substep,
        not uses_operations(coefficients.entries, NONSMOOTH_OPERATIONS, (state,)),
    )
    return kernel if kernel.estimate_evaluation_cost() <= MAX_EVALUATION_COST else None


@lru_cache(maxsize=128)
def compile_grid_tapes(
    coefficients: Coefficients, parameters: tuple[str, ...]
) -> tuple[tapes.Tape, tapes.Tape]:
    """Compile the tapes of a `GridProgram`."""
    d, (x,), (a,) = Differentiator(), coefficients.states, coefficients.drift
    b = _build_scale(coefficients)
    unit_noise_drift = a / b - d(b, x) / 2
    potential = (unit_noise_drift**2 + b * d(unit_noise_drift, x)) / 2
    return (
        compile_tape(parameters, (x,), (), (1 / call("abs", b), a / b**2)),
        compile_tape(parameters, (x,), (), (b, d(b, x), potential, (b * d(potential, x)) ** 2)),
    )


@lru_cache(maxsize=128)
def _build_offset(coefficients: Coefficients) -> Expr:
    """See `GridData` in C++."""
    return -log_abs((2 * math.pi * symbol(STEP)) ** 0.5 * _build_scale(coefficients))


def _build_scale(coefficients: Coefficients) -> Expr:
    """Return b, for the one noise that is equivalent to all the model's."""
    row = coefficients.diffusion[0]
    return row[0] if len(row) == 1 else coefficients.covariance[0][0] ** 0.5


def _choose_substep(steps: Floats | float, typical_step: float) -> float:
    """Return the substep of level 0, such that shorter steps have little of the bias.

    Those take no substeps, so a comparison of two levels would not show their error.
    """
    if isinstance(steps, float):
        return steps
    steps = np.sort(np.minimum(steps, typical_step), axis=None)
    biases = np.cumsum(steps**2)
    return float(
        steps[np.searchsorted(biases, MAX_UNRESOLVED_BIAS * biases[-1] / len(steps) ** 0.5)]
    )


def _tabulate_steps(
    steps: Floats | float, typical_step: float, level: int
) -> tuple[Floats, Floats]:
    """Return the steps to tabulate, and the fractional index of each of the `steps` among them."""
    if isinstance(steps, float):
        return np.array([steps]), np.zeros(1)
    keys = np.rint(np.log(steps / typical_step) / STEP_TOLERANCE)
    if len(distinct_keys := np.unique(keys)) <= MAX_EXACT_STEP_COUNT:
        positions = np.searchsorted(distinct_keys, keys)
        means = np.bincount(positions, steps) / np.bincount(positions)
        return means, positions.astype(float)
    coordinates = np.log1p(steps / typical_step)
    lower, width = coordinates.min(), np.ptp(coordinates)
    cell_count = math.ceil(
        max(width / STEP_NODE_SPACING, native.GridContrast.ORDER - 1) * 2 ** (level / 4)
    )
    nodes = lower + width * np.linspace(0, 1, cell_count + 1)
    return typical_step * np.expm1(nodes), (coordinates - lower) / width * cell_count
