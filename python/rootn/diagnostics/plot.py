"""The figure of a diagnostic report."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from rootn.diagnostics.local_maximum import LocalMaximum, ProfilePoint
from rootn.diagnostics.stability import Fluctuation
from rootn.results.check import Check
from rootn.results.plotting import add_legend, create_figure, escape_text, plot_normal_qq

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_LEGEND_ENTRIES = 10  # matplotlib's colour cycle repeats after 10 lines


def plot_report(
    fit: Any, checks: Sequence[Check], maximum: LocalMaximum | None, fluctuation: Fluctuation | None
) -> "Figure":
    """Plot the verdicts and, where they exist, the profiles, cumulative scores and residuals."""
    panels: list[Callable[[Axes], None]] = [partial(_plot_verdicts, checks)]
    if maximum and len(maximum.free_indices):
        panels.append(partial(_plot_profiles, maximum))
    if fluctuation:
        panels.append(partial(_plot_cumulative_scores, fluctuation))
    if any(check.name in ("normality", "goodness_of_fit") for check in checks):
        panels.append(lambda axes: plot_normal_qq(axes, np.asarray(fit.residuals(), float).ravel()))
    column_count = min(len(panels), 2)
    row_count = -(-len(panels) // column_count)
    figure = create_figure(5 * column_count, 3.6 * row_count)
    for k, plot_panel in enumerate(panels, 1):
        plot_panel(figure.add_subplot(row_count, column_count, k))
    add_legend(figure)
    return figure


def _plot_verdicts(checks: Sequence[Check], axes: "Axes") -> None:
    for row, check in enumerate(checks):
        style: Any = {"color": "C3", "weight": "bold"} if check.warns else {}
        axes.text(0.1, row, escape_text(check.name), va="center", **style)
        axes.text(0.7, row, f"{check.statistic:.3g}", ha="right", va="center", **style)
        axes.text(0.78, row, check.verdict, va="center", **style)
    axes.set(ylim=(max(len(checks), 8), -1), title="Checks")
    axes.set_axis_off()


def _plot_profiles(maximum: LocalMaximum, axes: "Axes") -> None:
    for j in maximum.free_indices:
        points = {maximum.compute_profile_point(j, z) for z in (-3, -2, -1, 1, 2, 3)} | {
            ProfilePoint(0, 0)
        }
        axes.plot(*np.transpose(sorted(point for point in points if point)), ".-")
    _label_lines(axes, [maximum.space.names[j] for j in maximum.free_indices])
    axes.axline((0, 0), slope=1, color="0.3", linewidth=0.8)
    axes.set(xlabel="standard errors from the estimate", ylim=(-4.5, 4.5))
    axes.set(ylabel="signed root of the likelihood ratio", title="Profiles")


def _plot_cumulative_scores(fluctuation: Fluctuation, axes: "Axes") -> None:
    axes.plot(fluctuation.grid, fluctuation.paths, linewidth=1)
    _label_lines(axes, fluctuation.names)
    limit = fluctuation.critical_value
    axes.axhspan(-limit, limit, color="0.93", zorder=0)
    if np.abs(fluctuation.paths).max() > limit:
        axes.axvline(fluctuation.change_index, color="0.3", linestyle=":")
    axes.set(xlabel="observation", ylabel="standard deviations", title="Cumulative scores")


def _label_lines(axes: "Axes", names: Sequence[str]) -> None:
    if len(names) <= MAX_LEGEND_ENTRIES:
        for line, name in zip(axes.lines, names, strict=True):
            line.set_label(escape_text(name))
