"""The linear approximation to each state's drift, by which intervals allow for a unit root."""

from functools import lru_cache

import numpy as np

from rootn._native import formula as tapes
from rootn._native import intervals as native
from rootn.core.parameters import ParameterSpace
from rootn.formula import Differentiator, Expr, compile_tape, symbol
from rootn.models.diffusion.closed_forms import match_geometric
from rootn.models.diffusion.coefficients import TIME
from rootn.models.diffusion.increments import Increments

ROW_COUNT = 16  # evenly spaced rows, over which a nonlinear drift's slope is averaged
OFFSET = "$offset"  # the initial state minus the state in the row


def create_linear_drifts(data: Increments, space: ParameterSpace) -> list[native.LinearDrift]:
    """Return one approximation for each state whose own reversion is estimated."""
    coefficients, rows, starts = data.coefficients, data.rows, data.start_rows
    if match_geometric(coefficients):  # the logarithms are Brownian motions, with no reversion
        return []
    indices = np.arange(1, 2 * ROW_COUNT, 2) * len(data) // (2 * ROW_COUNT)
    if isinstance(starts, slice):
        first_rows = np.zeros(1, dtype=int)
    else:
        indices = starts[indices]
        first_rows = np.unique(
            starts[starts.searchsorted(rows.offsets[:-1]).clip(max=len(data) - 1)]
        )
    columns = dict(zip(coefficients.states, rows.values[indices].T, strict=True))
    columns |= {name: column[indices] for name, column in rows.covariates.items()}
    if coefficients.uses_time:
        columns[TIME] = data.times[indices]

    drifts, path_count = [], len(first_rows)
    initial_states = rows.values[first_rows].sum(axis=0) / path_count
    for drift, state, start in zip(
        coefficients.drift, coefficients.states, initial_states, strict=False
    ):
        if tape := _compile_linear_drift(drift, state, tuple(space.names), tuple(columns)):
            table = np.column_stack([*columns.values(), start - columns[state]])
            drifts.append(native.LinearDrift(tape, table, data.span / path_count, path_count))
    return drifts


@lru_cache(maxsize=128)
def _compile_linear_drift(
    drift: Expr, state: str, parameters: tuple[str, ...], columns: tuple[str, ...]
) -> tapes.Tape | None:
    differentiator = Differentiator()
    slope = differentiator(drift, state)
    if slope.names.isdisjoint(parameters) or not drift.names <= {*parameters, *columns}:
        return None
    level = drift + slope * symbol(OFFSET)
    gradients = [x for expr in (level, slope) for x in differentiator.gradient(expr, parameters)]
    return compile_tape((*parameters, *columns, OFFSET), scalar_outputs=(level, slope, *gradients))
