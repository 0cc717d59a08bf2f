"""Many states whose increments are a multivariate regression, which C++ treats as matrices.

That is so if the drift is a sum of coefficients times regressors, and each row of the diffusion is
constant up to one factor without parameters. See `SystemContrast` in C++.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from rootn._native import formula as tapes
from rootn._native import inference
from rootn._native import paths as native
from rootn.arrays import Floats
from rootn.formula import (
    ONE,
    ZERO,
    Differentiator,
    Expr,
    add,
    call,
    compile_tape,
    evaluate,
    log_abs,
    symbol,
)
from rootn.formula.equations import separate_coefficients, solve_equations, split_factors
from rootn.models.diffusion.closed_forms import is_linear, match_geometric
from rootn.models.diffusion.coefficients import STEP, TIME, Coefficients, Matrix, format_next_name
from rootn.models.diffusion.schemes.density import Table

MIN_STATES = 3  # with fewer, the scalar formula is as fast
# Each distinct step costs a transition. With many, jets are faster up to this number of states.
MAX_STEP_COUNT, MAX_JET_STATES = 32, 5
# With fewer rows for each of a state's regressors, the regressions can have several maxima.
MIN_ROWS_PER_REGRESSOR = 10
SLOPES, JACOBIAN, ROOT = range(3)  # the matrices C, J and b


@dataclass(frozen=True, eq=False)
class SystemForm:
    """The columns of the regression, and the entries of its matrices that are not 0."""

    parameters: tuple[str, ...]
    responses: Sequence[Expr]
    regressors: Sequence[Expr]
    log_jacobian: Expr  # of the responses, in the states at the end of the increment
    entries: dict[tuple[int, int, int], Expr]  # by matrix, row and column
    noise_count: int
    is_exact: bool  # if not, there is no J, and the columns are scaled to a step of 1

    def accepts(self, table: Table) -> bool:
        """Whether this form is the fastest for the steps of `table`."""
        is_small = self.is_exact and len(self.responses) <= MAX_JET_STATES
        return not is_small or len(np.unique(table[STEP])) <= MAX_STEP_COUNT

    def build_kernel(self, delegate: inference.Contrast, table: Table) -> native.SystemContrast:
        rows, offset = self._evaluate_rows(table)
        groups = [(1.0 if not self.is_exact else table[STEP], np.arange(len(rows)))]
        if self.is_exact and np.ndim(table[STEP]):
            order = np.argsort(table[STEP], kind="stable")
            steps, begins = np.unique(table[STEP][order], return_index=True)
            groups = list(zip(steps, np.split(order, begins[1:]), strict=False))
        parts = [(step, indices, rows[indices]) for step, indices in groups]
        reduced_parts = [(*part, _reduce_rows(part[2])) for part in parts]
        return native.SystemContrast(delegate, self._program, reduced_parts, offset)

    def estimate_start(self, table: Table) -> Floats | None:
        """Regress each state on its own, if the results determine the parameters."""
        rows, m = self._evaluate_rows(table)[0], len(self.responses)
        if self._solution is None or not np.isfinite(rows).all():
            return None
        reduced = _reduce_rows(rows)
        errors, slopes = reduced[:, :m].copy(), np.zeros((m, len(self.regressors)))
        for i in range(m):
            used = [j for matrix, row, j in self.entries if (matrix, row) == (SLOPES, i)]
            free = [j for j in used if self.entries[SLOPES, i, j] is not ONE]
            if len(rows) < MIN_ROWS_PER_REGRESSOR * len(free) + m:
                return None
            errors[:, i] -= reduced[:, m:][:, [j for j in used if j not in free]].sum(axis=1)
            design = reduced[:, m:][:, free]
            norms = np.maximum(np.linalg.norm(design, axis=0), np.finfo(float).tiny)
            slopes[i, free] = np.linalg.lstsq(design / norms, errors[:, i])[0] / norms
            errors[:, i] -= design @ slopes[i, free]
        upper = np.linalg.qr(errors, mode="r")
        estimates = {SLOPES: slopes, ROOT: upper.T * np.sign(np.diag(upper)) / len(rows) ** 0.5}
        values = [estimates[matrix][i, j] for matrix, i, j in self._free_positions]
        return self._solution.evaluate(values, [], 0)[0]

    def _evaluate_rows(self, table: Table) -> tuple[Floats, float]:
        """Return the responses and regressors as (rows, columns), and the sum of `log_jacobian`."""
        columns = evaluate([*self.responses, *self.regressors, self.log_jacobian], table)
        return columns[:-1].T, float(columns[-1].sum())

    @cached_property
    def _program(self) -> native.SystemProgram:
        d, derivatives = Differentiator(), {}
        for k, entry in enumerate(self.entries.values()):
            used = [(i, name) for i, name in enumerate(self.parameters) if name in entry.names]
            for i, name in used:
                derivatives[k, i, -1] = d(entry, name)
                derivatives |= {(k, i, j): d(entry, name, other) for j, other in used if j <= i}
        derivatives = {indices: expr for indices, expr in derivatives.items() if expr is not ZERO}
        return native.SystemProgram(
            compile_tape(self.parameters, (), tuple(self.entries.values())),
            compile_tape(self.parameters, (), tuple(derivatives.values())),
            list(self.entries),
            list(derivatives),
            (len(self.regressors), len(self.responses) * self.is_exact, self.noise_count),
        )

    @cached_property
    def _free_positions(self) -> list[tuple[int, int, int]]:
        return [position for position, entry in self.entries.items() if entry.names]

    @cached_property
    def _solution(self) -> tapes.Tape | None:
        """The parameters, from the entries at `_free_positions`."""
        positions = self._free_positions
        is_triangular = all(j <= i for matrix, i, j in self.entries if matrix == ROOT)
        if self.is_exact or not is_triangular or len(positions) != len(self.parameters):
            return None
        names = tuple(f"$entry {position}" for position in positions)
        equations = [(self.entries[p], symbol(n)) for p, n in zip(positions, names, strict=True)]
        if (solutions := solve_equations(equations, self.parameters)) is None:
            return None
        return compile_tape(names, (), tuple(solutions[name] for name in self.parameters))


@lru_cache(maxsize=128)
def match_system(
    coefficients: Coefficients, scheme: str, parameters: tuple[str, ...]
) -> SystemForm | None:
    """Return the regression that is the density of `scheme`, if there is one."""
    states, responses = coefficients.states, coefficients.increments
    if len(states) < MIN_STATES or scheme not in ("euler", "exact", "shoji"):
        return None
    columns = (*states, *coefficients.covariates, TIME)
    drift: Sequence[Expr] = coefficients.drift
    root: Matrix = coefficients.diffusion
    jacobian: Matrix = []
    log_jacobian = ZERO
    if scheme == "exact" and (geometric := match_geometric(coefficients)):
        drift, root = geometric
        responses = [call("log1p", dx / symbol(x)) for dx, x in zip(responses, states, strict=True)]
        log_jacobian = -add(log_abs(symbol(format_next_name(state))) for state in states)
    elif scheme != "euler" and not coefficients.is_constant:
        if coefficients.uses_time or not is_linear(coefficients):
            return None
        jacobian = coefficients.jacobian

    entries = {(JACOBIAN, i, j): x for i, row in enumerate(jacobian) for j, x in enumerate(row)}
    if any(not entry.names.isdisjoint(columns) for entry in entries.values()):
        return None
    time_scale = ONE if jacobian else symbol(STEP) ** 0.5
    regressors: dict[Expr, int] = {}
    for i, row in enumerate(root):
        factors = {j: split_factors(b, columns) for j, b in enumerate(row) if b is not ZERO}
        row_scale, *others = {factor for factor, _ in factors.values()} or {ONE}
        terms = separate_coefficients(drift[i], parameters, columns)
        is_constant = row_scale is ONE or (not jacobian and row_scale.names.isdisjoint(parameters))
        if terms is None or others or not is_constant:
            return None
        entries |= {(ROOT, i, j): entry for j, (_, entry) in factors.items()}
        for coefficient, regressor in terms.items():
            j = regressors.setdefault(regressor * time_scale / row_scale, len(regressors))
            entries[SLOPES, i, j] = entries.get((SLOPES, i, j), ZERO) + coefficient
        responses[i] /= row_scale * time_scale
        log_jacobian -= log_abs(row_scale * time_scale)
    entries = {position: entry for position, entry in entries.items() if entry is not ZERO}
    return SystemForm(
        parameters, responses, [*regressors], log_jacobian, entries, len(root[0]), bool(jacobian)
    )


def _reduce_rows(rows: Floats) -> Floats:
    """Return the R of a QR factorisation, which cancels fewer digits than the Gram matrix."""
    return np.linalg.qr(rows, mode="r") if len(rows) > rows.shape[1] else rows
