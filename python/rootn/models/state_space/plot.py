"""The figure of a fitted state-space model."""

from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from rootn.arrays import Floats
from rootn.models.state_space.contrast import StateSpaceContrast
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

MAX_PANELS = 4  # of columns, and of states
MAX_SEQUENCES = 12  # more would hide each other
MAX_LAG = 20
BAND_LEVELS = np.array([0.025, 0.5, 0.975])


def plot_state_space(contrast: StateSpaceContrast, theta: Floats) -> "Figure":
    """Plot the first columns, the first smoothed states, and the residuals."""
    specification, rows = contrast.specification, contrast.data.rows
    has_dates = rows.times is not None and rows.times.dtype.kind in "Mm"
    times, time_label = convert_plot_times(rows.times) if has_dates else (contrast.data.times, "t")
    sequences = [slice(*pair) for pair in pairwise(rows.offsets[: MAX_SEQUENCES + 1])]
    columns, states = specification.columns[:MAX_PANELS], specification.states[:MAX_PANELS]
    panel_count = 1 + len(states)
    figure = create_figure(10, 3 + 2 * panel_count)
    grid = figure.add_gridspec(panel_count + 1, 2, height_ratios=[1] * panel_count + [1.3])

    data_axes = figure.add_subplot(grid[0, :])
    for j, name in enumerate(columns):
        label, color = escape_text(name), f"C{j + 1}"
        for part in sequences:
            data_axes.plot(times[part], rows.values[part, j], ".", ms=3, color=color, label=label)
    data_axes.set(title="Observations")

    quantiles = contrast.estimate_states(theta, True).compute_quantiles(BAND_LEVELS)
    quantiles = quantiles.reshape(len(BAND_LEVELS), len(rows), -1)
    for i, state in enumerate(states):
        axes = figure.add_subplot(grid[1 + i, :], sharex=data_axes)
        for part in sequences:
            _draw_band(axes, times[part], quantiles[:, part, i])
        axes.set(title=f"Smoothed {escape_text(state)}")
    axes.set(xlabel=time_label)

    residuals = contrast.compute_residuals(theta)[:, :MAX_PANELS]
    plot_normal_qq(figure.add_subplot(grid[-1, 0]), residuals.ravel())
    _draw_autocorrelations(figure.add_subplot(grid[-1, 1]), residuals)
    add_legend(figure)
    return figure


def _draw_band(axes: "Axes", times: Any, quantiles: Floats) -> None:
    lower, median, upper = quantiles
    axes.plot(times, median, color="C0", linewidth=0.9, label="median")
    axes.fill_between(times, lower, upper, color="C0", alpha=0.25, linewidth=0, label="95% band")


def _draw_autocorrelations(axes: "Axes", residuals: Floats) -> None:
    lags, counts = (
        np.arange(1, min(MAX_LAG, len(residuals) // 2) + 1),
        np.isfinite(residuals).sum(0),
    )
    for j, z in enumerate(np.nan_to_num(residuals.T, posinf=0, neginf=0)):
        axes.plot(lags, [z[k:] @ z[:-k] / (z @ z or 1) for k in lags], ".", color=f"C{j + 1}")
    limit = 1.96 / np.sqrt(max(counts.max(), 1))
    axes.axhspan(-limit, limit, color="0.9", zorder=0)
    axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    axes.set(title="Autocorrelation of the residuals", xlabel="lag, in rows")
