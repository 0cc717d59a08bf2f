"""The figure of a fitted diffusion."""

from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from rootn.arrays import Bools, Floats
from rootn.core.estimate import Estimate
from rootn.core.parameters import ParameterSpace
from rootn.formula import Expr, evaluate
from rootn.models.diffusion.coefficients import STEP, TIME, format_next_name
from rootn.models.diffusion.contrast import DiffusionContrast
from rootn.models.diffusion.increments import Increments
from rootn.results.delta_method import apply_delta_method, compute_critical_value
from rootn.results.plotting import (
    add_legend,
    convert_plot_times,
    create_figure,
    escape_text,
    plot_normal_qq,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


STATE_BIN_COUNT, TIME_BIN_COUNT = 12, 60
MIN_ROWS_PER_BIN = 10
MAX_MARKED_JUMPS = 100  # more would hide the path


def plot_diffusion(
    contrast: DiffusionContrast, estimate: Estimate, residuals: Floats, normal_scores: Floats | None
) -> "Figure":
    """Plot the path, the drift, the diffusion and the residuals of each state.

    The residuals are NaN at jumps. If there are `normal_scores` of all rows, the QQ plot has those.
    """
    specification, space, data = contrast.specification, contrast.space, contrast.data
    coefficients = data.coefficients
    table = data.build_table() | {TIME: data.times[data.start_rows]}
    figure = create_figure(11, 5.6 * len(coefficients.states))
    grid = figure.add_gridspec(2 * len(coefficients.states), 3)
    is_dropped, has_drift = np.isnan(residuals[:, 0]), specification.equation.has_drift
    is_jump = contrast.compute_jump_probabilities(estimate.values) > 0.5
    brownian_table = {k: v[~is_dropped] if np.ndim(v) else v for k, v in table.items()}
    for i, state in enumerate(coefficients.states):
        path_axes = figure.add_subplot(grid[2 * i, :])
        draw_path(path_axes, data, i, is_jump)
        path_axes.set(
            title=escape_text(specification.format_equations()[i])[:120], ylabel=escape_text(state)
        )

        drift_axes, diffusion_axes, residual_axes = (
            figure.add_subplot(grid[2 * i + 1, k]) for k in range(3)
        )
        volatility = coefficients.covariance[i][i] ** 0.5
        variable = _choose_axis_variable(
            volatility, state, [*coefficients.states, *coefficients.covariates, TIME]
        )
        _draw_band(diffusion_axes, space, estimate, volatility, variable, table)
        diffusion_axes.plot(
            *_compute_binned_estimates(brownian_table, state, variable, has_drift)[::2],
            "k.",
            label="binned data",
        )
        diffusion_axes.set(title="Diffusion", xlabel=escape_text(variable))
        if has_drift:
            _draw_band(drift_axes, space, estimate, coefficients.drift[i], state, table)
            drift_axes.plot(
                *_compute_binned_estimates(brownian_table, state, state, True)[:2],
                "k.",
                label="binned data",
            )
            drift_axes.set(title="Drift", xlabel=escape_text(state))
        else:
            _draw_volatility_over_time(
                drift_axes, space, estimate, volatility, brownian_table, state
            )
        plot_normal_qq(residual_axes, residuals[:, i] if normal_scores is None else normal_scores)
        if is_dropped.any() and normal_scores is None:
            residual_axes.set_title(f"Residuals, without {is_dropped.sum():,} jumps")
    add_legend(figure)
    return figure


def draw_path(
    axes: "Axes", data: Increments, state_index: int, is_jump: Bools | None = None
) -> None:
    """Draw the paths of one state, and mark the increments where `is_jump` is true."""
    rows, x = data.rows, data.rows.values[:, state_index]
    has_dates = rows.times is not None and rows.times.dtype.kind in "Mm"
    times, time_label = convert_plot_times(rows.times) if has_dates else (data.times, "t")
    for begin, end in pairwise(rows.offsets):
        observed_rows = begin + np.flatnonzero(~np.isnan(x[begin:end]))
        axes.plot(times[observed_rows], x[observed_rows], linewidth=0.8)
    if is_jump is not None and is_jump.any():
        sizes = np.abs(x[data.end_rows] - x[data.start_rows])[is_jump]
        jump_rows = data.get_row_indices(data.end_rows)[is_jump]
        marked_rows = jump_rows[np.argsort(-sizes)[:MAX_MARKED_JUMPS]]
        label = (
            "jump"
            if len(sizes) <= MAX_MARKED_JUMPS
            else f"the {MAX_MARKED_JUMPS} largest of {len(sizes):,} jumps"
        )
        axes.plot(
            times[marked_rows],
            x[marked_rows],
            "C3.",
            markersize=4,
            label=label,
        )
    axes.set(xlabel=time_label)


def _choose_axis_variable(expr: Expr, state: str, variables: list[str]) -> str:
    """Return the variable to plot `expr` against: `state`, unless it depends only on others."""
    return next((name for name in (state, *variables) if name in expr.names), state)


def _draw_volatility_over_time(
    axes: "Axes",
    space: ParameterSpace,
    estimate: Estimate,
    volatility: Expr,
    table: dict[str, Any],
    state: str,
) -> None:
    """Draw the fitted and the realised volatility, in segments with equal row counts."""
    variance = evaluate([volatility**2], table | space.to_dict(estimate.values))[0]
    segments = _split_into_bins(table[TIME], TIME_BIN_COUNT)
    times, _, realised = _compute_binned_estimates(table, state, TIME, False, TIME_BIN_COUNT)
    axes.plot(times, [np.sqrt(variance[rows].mean()) for rows in segments], label="fitted")
    axes.plot(times, realised, "k.", label="realised")
    axes.set(title="Volatility over time", xlabel="t")


def _draw_band(
    axes: "Axes",
    space: ParameterSpace,
    estimate: Estimate,
    expr: Expr,
    variable: str,
    table: dict[str, Any],
) -> None:
    """Draw `expr` and its 95% band against `variable`, with the others at their medians."""
    grid = np.linspace(table[variable].min(), table[variable].max(), 200)
    other_variables = sorted(expr.names.intersection(table) - {variable})
    point = {name: np.median(table[name]) for name in other_variables} | {variable: grid}
    value, se = apply_delta_method(expr, space, estimate, point)
    half_width = compute_critical_value(0.95) * se
    condition = f" at median {escape_text(', '.join(other_variables))}" if other_variables else ""
    axes.plot(grid, value, label=f"fitted{condition}")
    axes.fill_between(
        grid, value - half_width, value + half_width, alpha=0.25, linewidth=0, label="95% band"
    )


def _split_into_bins(values: Floats, max_bin_count: int) -> list[Any]:
    """Return the row indices of bins with equal counts, in ascending order of `values`."""
    return np.array_split(
        np.argsort(values), max(1, min(max_bin_count, len(values) // MIN_ROWS_PER_BIN))
    )


def _compute_binned_estimates(
    table: dict[str, Any],
    state: str,
    variable: str,
    has_drift: bool,
    max_bin_count: int = STATE_BIN_COUNT,
) -> Floats:
    """Return the rows (centres, drifts, volatilities), estimated in bins of `variable`."""
    dx = table[format_next_name(state)] - table[state]
    h, estimates = np.broadcast_to(table[STEP], dx.shape), []
    for rows in _split_into_bins(table[variable], max_bin_count):
        drift = has_drift * dx[rows].sum() / h[rows].sum()
        variance = np.mean((dx[rows] - drift * h[rows]) ** 2 / h[rows])
        estimates.append((table[variable][rows].mean(), drift, np.sqrt(variance)))
    return np.array(estimates).T
