"""Refuses a path that comes so close to 0, where its diffusion vanishes, that a scheme fails.

An approximate scheme gives an increment that starts there almost no variance, so a few such
increments, the near-zero outliers, dominate the fit.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from rootn.arrays import Bools, Floats
from rootn.errors import DataError
from rootn.formula import evaluate
from rootn.models.diffusion.closed_forms import match_geometric, match_square_root
from rootn.models.diffusion.coefficients import Coefficients
from rootn.models.diffusion.increments import Increments
from rootn.models.diffusion.specification import DiffusionSpecification

# An increment is a near-zero outlier if it multiplies the state by more than this.
OUTLIER_RATIO = 100
# An arbitrary value for the other symbols, at which a formula is unlikely to vanish by accident.
GENERIC_VALUE = 0.7


def validate_near_zero_increments(
    specification: DiffusionSpecification,
    data: Increments,
    subset_changes_fit: Callable[[Bools], bool],
) -> None:
    """Raise DataError if increments that start near 0 would dominate the fit.

    `subset_changes_fit(mask)` tells whether those increments alone give a very different estimate.
    """
    coefficients, values = data.coefficients, data.rows.values
    for i in find_vanishing_states(coefficients):
        x = values[:, i]
        if not (
            _has_wide_range(x)
            and (is_outlier := _find_outliers(x[data.start_rows], x[data.end_rows])).any()
        ):
            continue
        magnitudes = np.abs(x[data.start_rows])
        is_far_from_zero = magnitudes > magnitudes[is_outlier].max()
        if is_far_from_zero.sum() > len(specification.space) and subset_changes_fit(
            is_far_from_zero
        ):
            nearest = np.where(is_outlier, magnitudes, np.inf).argmin()
            row = data.get_row_indices(data.start_rows)[nearest]
            has_exact_scheme = specification.equation.has_drift and (
                match_square_root(coefficients) or match_geometric(coefficients)
            )
            remedy = "Use scheme='exact', or fit" if has_exact_scheme else "Fit"
            raise DataError(
                f"{coefficients.states[i]} is {x[row]:.3g} at {data.rows.format_row_label(row)}, "
                f"where the diffusion is almost 0, and then grows over {OUTLIER_RATIO} times in "
                f"one step. The {specification.scheme} scheme cannot approximate that, and "
                f"{is_outlier.sum()} such step(s) would dominate the fit. {remedy} a diffusion "
                "that stays above 0 there."
            )


@lru_cache(maxsize=128)
def find_vanishing_states(coefficients: Coefficients) -> tuple[int, ...]:
    """Return the indices of the states whose diffusion is 0 where the state is 0."""
    point = dict.fromkeys(coefficients.names, GENERIC_VALUE)
    return tuple(
        i
        for i, (state, row) in enumerate(
            zip(coefficients.states, coefficients.diffusion, strict=True)
        )
        if any(state in b.names for b in row) and not evaluate(row, point | {state: 0.0}).any()
    )


def _has_wide_range(x: Floats) -> bool:
    return not x.max() < OUTLIER_RATIO * x.min()


def _find_outliers(start_values: Floats, end_values: Floats) -> np.ndarray:
    return np.abs(end_values) / OUTLIER_RATIO > np.abs(start_values)
