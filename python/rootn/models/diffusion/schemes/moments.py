"""The Gaussian quasi-likelihood with the conditional mean and covariance of each increment.

Its score has mean 0 at any step, whatever the shape of the true transition density. The moments
solve the equations of `cumulants`, which C++ integrates over each step.

Each level of accuracy has more equations and more substeps than the last. H is that of level 0 plus
each level's correction to the one before. A small correction is summed over a weighted sample of
the rows, as in multilevel Monte Carlo, so the expensive levels run on few.
"""

from functools import lru_cache
from itertools import pairwise

import numpy as np

from rootn._native import formula as tapes
from rootn._native import inference
from rootn._native import schemes as native
from rootn.arrays import Bools, Floats, Ints
from rootn.core.parameters import ParameterSpace
from rootn.errors import ModelError
from rootn.formula import (
    Differentiator,
    Expr,
    add,
    call,
    compile_tape,
    difference,
    evaluate,
    symbol,
)
from rootn.formula.graph import rewrite_graph
from rootn.models.diffusion.coefficients import STEP, TIME, Coefficients
from rootn.models.diffusion.schemes.cumulants import build_cumulant_rates, format_cumulant_name
from rootn.models.diffusion.schemes.density import Table, split_table
from rootn.models.diffusion.schemes.gaussian import CovarianceFactor, build_gaussian_density
from rootn.models.diffusion.schemes.numerical import (
    DISCONTINUOUS_OPERATIONS,
    Reference,
    sample_rows,
)

# The orders of the cumulant equations at each level: the first that is small enough to compile.
ORDERS_BY_LEVEL = ((2,), (4, 3), (6, 5), (8, 7), (10, 9))
# Rate × substep at level 0. Each level divides it by the growth, and its error by 8.
MAX_SUBSTEP_CHANGE, SUBSTEP_GROWTH = 0.7, 1.7
MAX_SUBSTEP_COUNT = 4096  # for one row, whose step is then hundreds of relaxation times
TYPICAL_RATE_QUANTILE = 0.75
SAMPLING_ERROR = 0.0125  # of the sum of one correction, in standard errors
MIN_SAMPLE_SIZE = 256  # a smaller sample would save little
# A level may be undefined at this many rows times √n, such as the nearest to a boundary. They keep
# the level before, whose error there is under one standard deviation.
MAX_UNDEFINED_ROWS = 0.05
ELAPSED_FRACTION = "$fraction"


class MomentEquations:
    """The equations for one table of increments, with substeps that suit a reference."""

    def __init__(self, coefficients: Coefficients, table: Table, reference: Reference) -> None:
        self._coefficients, self._reference = coefficients, reference
        self._scalars, self._columns = split_table(table)
        self.row_count = len(table[coefficients.states[0]])
        score = (
            0 * reference.theta if reference.expected_score is None else reference.expected_score
        )
        for name, value, slope in zip(reference.names, reference.theta, score, strict=True):
            self._scalars |= {f"$center {name}": value, f"$slope {name}": slope / self.row_count}
        self._changes = _estimate_changes(coefficients, table, reference, self.row_count)
        self._sorted_rows = np.argsort(self._changes)

    def has_level(self, level: int) -> bool:
        return self._get_tapes(level) is not None

    def select_rows(self, level: int, weights: Floats) -> tuple[native.MomentRows, Ints]:
        """Return the equations of the rows whose weights are not 0, and the indices of those."""
        rows = self._sorted_rows[weights[self._sorted_rows] != 0]
        counts = np.ceil(self._changes[rows] * (SUBSTEP_GROWTH**level / MAX_SUBSTEP_CHANGE))
        tapes = self._get_tapes(level)
        assert tapes is not None
        group = native.MomentRows(
            *tapes,
            np.array(list(self._scalars.values())),
            np.array([column[rows] for column in self._columns.values()]).T,
            counts.clip(level + 1, MAX_SUBSTEP_COUNT).astype(np.int32),
            rows.astype(np.int32),
            weights[rows],
        )
        return group, rows

    def compute_outputs(self, level: int, mask: Bools | None = None) -> Floats:
        """Return each row's log-density and standardised errors, or NaN outside `mask`."""
        group, rows = self.select_rows(
            level, np.ones(self.row_count) if mask is None else 1.0 * mask
        )
        outputs = np.full((self.row_count, 1 + len(self._coefficients.states)), np.nan)
        outputs[rows] = group.integrate(self._reference.theta, outputs.shape[1])
        return outputs

    def _get_tapes(self, level: int) -> tuple[tapes.Tape, tapes.Tape] | None:
        orders = ORDERS_BY_LEVEL[level] if level < len(ORDERS_BY_LEVEL) else ()
        names = self._reference.names, tuple(self._scalars), tuple(self._columns)
        return next(
            filter(None, (_compile_tapes(self._coefficients, k, *names) for k in orders)), None
        )


def build_moment_kernel(
    delegate: inference.Contrast,
    coefficients: Coefficients,
    table: Table,
    reference: Reference,
    level: int,
) -> native.MomentContrast | None:
    """Create the contrast at a `level` of accuracy. See `KernelFactory`."""
    equations = MomentEquations(coefficients, table, reference)
    if not equations.has_level(level):
        return None
    row_count = equations.row_count
    weights: list[Floats] = [np.ones(row_count)]  # of each level's correction
    previous_outputs = equations.compute_outputs(0) if level else np.empty(0)
    for k in range(1, level + 1):
        outputs = equations.compute_outputs(k)
        sizes = np.linalg.norm(outputs - previous_outputs, axis=1)
        is_undefined = ~np.isfinite(sizes)
        if is_undefined.sum() > MAX_UNDEFINED_ROWS * row_count**0.5:
            return None
        weights.append(_sample_corrections(np.where(is_undefined, 0, sizes)) * ~is_undefined)
        previous_outputs = np.where(is_undefined[:, None], np.nan, outputs)
    pairs = enumerate(pairwise([*weights, np.zeros(row_count)]))
    groups = [equations.select_rows(k, own - finer)[0] for k, (own, finer) in pairs]
    return native.MomentContrast(delegate, reference.create_stencil(row_count), groups, row_count)


def compute_moment_residuals(
    coefficients: Coefficients, table: Table, space: ParameterSpace, theta: Floats
) -> Floats:
    """Return the errors, standardised by the conditional mean and covariance of a low level."""
    equations = MomentEquations(coefficients, table, Reference.from_point(space, theta))
    outputs = equations.compute_outputs(0)
    if equations.has_level(1):
        finer_outputs = equations.compute_outputs(1)
        outputs = np.where(np.isfinite(finer_outputs), finer_outputs, outputs)
    return outputs[:, 1:]


def _sample_corrections(sizes: Floats) -> Floats:
    """Return each row's weight: the inverse of its probability if it is sampled, and otherwise 0.

    The probability is proportional to the size of the row's correction, with a floor for the rows
    at which that is small by chance. The sample is systematic in the order of the sizes.
    """
    if not (mean_size := sizes.mean()):
        return np.zeros(len(sizes))
    order = np.argsort(sizes)
    factor = max(mean_size / SAMPLING_ERROR**2, MIN_SAMPLE_SIZE / sizes.sum())
    probabilities = np.minimum(factor * np.maximum(sizes[order], mean_size), 1)
    is_sampled = np.diff(np.floor(np.cumsum(probabilities) + 0.5), prepend=0) > 0
    weights = np.zeros(len(sizes))
    weights[order] = is_sampled / probabilities
    return weights


def _estimate_changes(
    coefficients: Coefficients, table: Table, reference: Reference, row_count: int
) -> Floats:
    """Return each step, in units of the shortest time over which the moments change."""
    drift_rates, diffusion_rates, time_derivatives = _build_rates(coefficients)
    parameters = reference.to_dict()
    sample = {**sample_rows(table, row_count), **parameters}
    # A long step can reach states where the rate is higher than at its start. A rate that is
    # singular at a boundary lasts only for an instant, so neither its mean nor its maximum serves.
    sample_rates = np.nan_to_num(evaluate([*drift_rates, *diffusion_rates], sample))
    min_rate = float(np.quantile(sample_rates.max(axis=0), TYPICAL_RATE_QUANTILE))
    for pair in time_derivatives:
        first, second = np.abs(np.nan_to_num(evaluate(pair, sample)).reshape(2, -1)).mean(axis=1)
        min_rate = max(min_rate, second / first / 2 if first > 0 else 0)
    rates = evaluate(drift_rates, {**table, **parameters}).max(axis=0)
    return np.broadcast_to(np.fmax(rates, min_rate) * table[STEP], row_count)


@lru_cache(maxsize=128)
def _build_rates(coefficients: Coefficients) -> tuple[list[Expr], list[Expr], list[list[Expr]]]:
    """Return each state's rates due to a and to B, and two time derivatives of each coefficient."""
    d, J, B = Differentiator(), coefficients.jacobian, coefficients.covariance
    indices = range(len(J))
    return (
        [add(call("abs", J[i][j] * J[j][i]) ** 0.5 for j in indices) for i in indices],
        [call("abs", d(B[i][i], x, x)) / 4 for i, x in enumerate(coefficients.states)],
        [[d(f, TIME), d(f, TIME, TIME)] for f in coefficients.entries if TIME in f.names],
    )


@lru_cache(maxsize=128)
def _compile_tapes(
    coefficients: Coefficients,
    order: int,
    parameters: tuple[str, ...],
    constants: tuple[str, ...],
    columns: tuple[str, ...],
) -> tuple[tapes.Tape, tapes.Tape] | None:
    """Compile the tapes of a `MomentProgram`, or return None if the equations are too large."""
    try:
        rates = build_cumulant_rates(coefficients, order)
    except ModelError:  # the derivatives are too long
        return None
    if rates is None:
        return None
    h, state_indices = symbol(STEP), range(len(coefficients.states))
    means = [symbol(format_cumulant_name((i,))) for i in state_indices]
    point = {x: symbol(x) + mean for x, mean in zip(coefficients.states, means, strict=True)}
    point[TIME] = symbol(TIME) + symbol(ELAPSED_FRACTION) * h

    def move_node(old: Expr, new: Expr) -> Expr:
        """A condition on the states keeps its value at the start, so that H is continuous."""
        if old.op in DISCONTINUOUS_OPERATIONS and not old.names.isdisjoint(coefficients.states):
            return old
        return point.get(old.data, new) if old.op == "symbol" else new

    covariance = [
        [symbol(format_cumulant_name((min(i, j), max(i, j)))) / h for j in state_indices]
        for i in state_indices
    ]
    errors = [dx - mean for dx, mean in zip(coefficients.increments, means, strict=True)]
    density = build_gaussian_density(
        errors, CovarianceFactor.from_covariance(covariance), coefficients.diffusion
    )
    log_density = density.log_density - add(
        symbol(f"$slope {name}") * difference(symbol(name), symbol(f"$center {name}"))
        for name in parameters
    )
    scalars = (*parameters, *constants)
    inputs = (*map(format_cumulant_name, rates), ELAPSED_FRACTION, *columns)
    return (
        compile_tape(
            scalars, inputs, (), tuple(h * rewrite_graph(f, move_node) for f in rates.values())
        ),
        compile_tape(scalars, inputs, (), (log_density, *density.residuals)),
    )
