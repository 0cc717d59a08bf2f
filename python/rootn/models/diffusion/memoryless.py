"""Detects a series that has no memory at its step, so that no rate of reversion fits it best.

The correlation over a step is exp(−rate × step), which is positive. If the data's is not, H
increases with the rate for ever, and flattens until Newton's method seems to have converged.
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from rootn.arrays import Bools, Floats
from rootn.core.parameters import ParameterSpace
from rootn.formula import Expr, evaluate
from rootn.models.diffusion.coefficients import MIN_STEP, Coefficients
from rootn.models.diffusion.schemes.scalar_linear import match_scalar_linear

SCHEMES_WITH_PLATEAU = ("exact", "shoji")  # the closed forms with exp(−rate × step)
# Beyond this rate × step the correlation is under 1e-5, which no series can tell from 0.
MAX_DECAY = 12
# Beyond this it is under 1%. A search that fails there was heading for an infinite rate, and a
# numerical scheme's own error can create a maximum.
MAX_RESOLVED_DECAY = 5
# A larger relative error shows that nothing else, such as a known diffusion, determines the rate.
MAX_RELATIVE_ERROR = 0.25

NO_MEMORY_MESSAGE = (
    "The series has no memory at this step, so there is no finite MLE: consecutive rows are not "
    "positively correlated, and the likelihood approaches its supremum as the rate of reversion "
    "goes to infinity. Use a shorter step, or fit the rows as independent with rn.IID."
)


def compute_decays(
    coefficients: Coefficients, space: ParameterSpace, table: Mapping[str, Any], thetas: Floats
) -> Floats:
    """Return the fastest mean rate of reversion times the shortest step, for each of `thetas`."""
    parameters = {name: column[:, None] for name, column in zip(space.names, thetas.T, strict=True)}
    entries, m = _build_rate_matrix(coefficients), len(coefficients.states)
    used_names = {name for entry in entries for name in entry.names}
    columns = {name: table[name] for name in used_names if name in table}
    rates = evaluate(entries, columns | parameters)
    means = rates.sum(axis=2) / rates.shape[2]
    means = means if np.isfinite(means).all() else np.nan_to_num(means)
    if m == 1:
        return -means[0] * table[MIN_STEP]
    return -np.linalg.eigvals(means.T.reshape(-1, m, m)).real.min(axis=1) * table[MIN_STEP]


def find_memoryless_fits(
    coefficients: Coefficients,
    space: ParameterSpace,
    table: Mapping[str, Any],
    thetas: Floats,
    standard_errors: Floats,
    max_decay: float = MAX_DECAY,
) -> Bools:
    """Return which of the apparent maxima `thetas` lie on the plateau towards an infinite rate."""
    is_rate = get_rate_mask(coefficients, space)
    is_candidate = (is_rate & (standard_errors > MAX_RELATIVE_ERROR * np.abs(thetas))).any(axis=1)
    if is_candidate.any():
        decays = compute_decays(coefficients, space, table, thetas[is_candidate])
        is_candidate[is_candidate] = decays > max_decay
    return is_candidate


def get_rate_mask(coefficients: Coefficients, space: ParameterSpace) -> Bools:
    """Return which parameters the rates of reversion depend on."""
    return space.get_mask({n for entry in _build_rate_matrix(coefficients) for n in entry.names})


@lru_cache(maxsize=128)
def _build_rate_matrix(coefficients: Coefficients) -> list[Expr]:
    """Return ∂a/∂x by rows, for the logarithm of the state if its equation is linear."""
    form = match_scalar_linear(coefficients)
    return [form.slope] if form else [entry for row in coefficients.jacobian for entry in row]
