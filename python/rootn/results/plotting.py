"""Helpers that all plots share. matplotlib is imported only here."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rootn.arrays import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_POINTS = 2000  # in one scatter or QQ panel; more only slow the drawing
AXIS_LABEL_HEIGHT, LEGEND_MARKER_WIDTH, LEGEND_CHARACTER_WIDTH = 0.42, 0.45, 0.06  # inches

_SECONDS_BY_UNIT = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}


def create_figure(width: float, height: float) -> "Figure":
    """Create a figure of this size in inches, or raise ImportError without matplotlib."""
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("Plots need matplotlib: pip install matplotlib") from error
    return pyplot.figure(figsize=(width, height), layout="constrained")


def add_legend(figure: "Figure") -> None:
    """Put each panel's legend below it, where it covers no data. Equal legends appear once."""
    from matplotlib.transforms import offset_copy

    legends = {tuple(axes.get_legend_handles_labels()[1]): axes for axes in figure.axes}
    legends.pop((), None)
    for labels, axes in legends.items():
        width = figure.get_figwidth() * axes.get_position().width
        entry_width = LEGEND_MARKER_WIDTH + LEGEND_CHARACTER_WIDTH * max(map(len, labels))
        offset = -AXIS_LABEL_HEIGHT if axes.get_xlabel() else -AXIS_LABEL_HEIGHT / 2
        axes.legend(
            loc="upper center",
            bbox_to_anchor=(0.5, 0),
            bbox_transform=offset_copy(axes.transAxes, figure, y=offset),
            ncols=max(1, int(width / entry_width)),
            frameon=False,
            fontsize="small",
        )


def draw_curves(
    axes: "Axes", grid: Floats, curves: Floats, intervals: Floats, labels: Sequence[str]
) -> None:
    """Draw (k, points) `curves`, with the bands of their (k, points, 2) `intervals`."""
    for k, label in enumerate(labels):
        axes.plot(grid, curves[k], color=f"C{k}", label=label)
        axes.fill_between(grid, *intervals[k].T, color=f"C{k}", alpha=0.2, linewidth=0)


def escape_text(text: Any) -> str:
    """Escape a user's text, so that matplotlib does not parse it as mathtext."""
    return str(text).replace("$", r"\$")


def convert_plot_times(times: Any) -> tuple[np.ndarray, str]:
    """Return numbers, dates or durations as coordinates, and the axis label that they need."""
    if times.dtype.kind != "m":
        has_zone = getattr(times, "tz", None) is not None
        return np.asarray(times.tz_localize(None) if has_zone else times), ""
    seconds = np.asarray(times.total_seconds())
    units = (name for name, size in _SECONDS_BY_UNIT.items() if np.ptp(seconds) >= 2 * size)
    unit = next(units, "seconds")
    return seconds / _SECONDS_BY_UNIT[unit], unit


def plot_normal_qq(axes: "Axes", residuals: Floats, label: str | None = None) -> None:
    """Plot residuals against normal quantiles. A large sample is thinned, except in its tails."""
    from scipy.special import ndtr, ndtri

    ordered = np.sort(residuals[~np.isnan(residuals)])
    n = len(ordered)
    ranks = np.arange(n)
    if n > MAX_POINTS:
        max_z = ndtri(1 - 0.5 / n)
        ranks = np.unique((n * ndtr(np.linspace(-max_z, max_z, MAX_POINTS))).astype(int))
    axes.plot(ndtri((ranks + 0.5) / n), ordered[ranks], ".", markersize=4, label=label)
    axes.axline((0, 0), slope=1, color="0.3", linewidth=0.8)
    axes.set(xlabel="normal quantile", ylabel="residual", title="Residuals")


def draw_interval(axes: "Axes", estimate: float, interval: Sequence[float] | Floats) -> None:
    """Draw a horizontal interval at height 0. An infinite endpoint becomes an arrowhead."""
    lengths = [abs(endpoint - estimate) for endpoint in interval if math.isfinite(endpoint)]
    arrow_length = 2 * max(lengths, default=0) or abs(estimate) or 1
    for endpoint, side, arrowhead in zip(interval, (-1, 1), "<>", strict=True):
        is_infinite = math.isinf(endpoint)
        end = estimate + side * arrow_length if is_infinite else endpoint
        marker = arrowhead if is_infinite else "|"
        axes.plot([estimate, end], [0, 0], color="C0", marker=marker, markevery=[1])
    axes.plot(estimate, 0, "o", color="C0")
