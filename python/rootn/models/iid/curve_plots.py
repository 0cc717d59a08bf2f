"""The plots of reliability and extreme-value work: survival, Weibull paper and return levels."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from rootn.arrays import Floats
from rootn.distributions.truncated import BOUND_NAMES
from rootn.models.iid.curves import Curve
from rootn.models.iid.empirical_distribution import compute_empirical_masses
from rootn.models.iid.observations import Observations
from rootn.models.iid.truncation import get_bounds
from rootn.results.plotting import MAX_POINTS, add_legend, create_figure, draw_curves, escape_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

POINT_COUNT = 40  # of a curve; each has its own interval
PAPER_PERCENTAGES = np.array([0.01, 0.1, 1, 2, 5, 10, 20, 30, 50, 70, 90, 99, 99.99])
MAX_PERIOD_RATIO = 10  # return levels are shown up to this many times the length of the record

type CurveEstimator = Callable[[Floats], Curve]
# The fitted survival at the lowest and at the highest truncation bound. The data cannot estimate
# it, so their curve is scaled to lie between the two.
type Coverage = tuple[float, float]
FULL_COVERAGE = 1.0, 0.0


def plot_survival(
    estimate_sf: CurveEstimator, data: Observations, name: str, coverage: Coverage = FULL_COVERAGE
) -> "Figure":
    """Plot the fitted survival function over the Kaplan–Meier or Turnbull estimate."""
    figure, axes = _create_axes(escape_text(name), "survival probability")
    points, masses = _compute_masses(data, coverage)
    start, end = data.y.min() if data.y.min() < 0 else 0, data.y.max()
    survival = coverage[0] - np.append(0, np.cumsum(masses))
    label = "Turnbull" if data.layout.has_interval_censoring else "Kaplan–Meier"
    axes.step(
        np.r_[max(start, get_bounds(data)[0].min()), points, end],
        np.r_[survival, survival[-1]],
        "0.3",
        where="post",
        label=label,
    )
    grid = np.linspace(start, end, POINT_COUNT)
    _draw_curves(axes, grid, estimate_sf(grid))
    axes.set_ylim(0, 1.02)
    add_legend(figure)
    return figure


def plot_weibull_paper(
    estimate_sf: CurveEstimator, data: Observations, name: str, coverage: Coverage = FULL_COVERAGE
) -> "Figure":
    """Plot the fraction failed on axes on which a Weibull distribution is a straight line."""
    figure, axes = _create_axes(escape_text(name), "percentage failed")
    points, survival = _compute_plotting_positions(data, coverage)
    points, survival = points[points > 0], survival[points > 0]

    def to_height(survival: Floats) -> Floats:
        return np.log(-np.log(np.clip(survival, 1e-300, 1 - 1e-16)))

    heights = to_height(survival)
    if data.covariates.keys() <= {*BOUND_NAMES}:
        axes.plot(points, heights, ".", color="0.3", label="data")
    grid = np.geomspace(points[0] / 1.5, points[-1] * 1.5, POINT_COUNT)
    _draw_curves(axes, grid, estimate_sf(grid), to_height)
    axes.set_yticks(to_height(1 - PAPER_PERCENTAGES / 100), map("{:g}".format, PAPER_PERCENTAGES))
    axes.set(xscale="log", ylim=(heights[0] - 0.7, heights[-1] + 0.7))
    axes.grid(which="both", alpha=0.3)
    add_legend(figure)
    return figure


def plot_return_levels(
    estimate_levels: CurveEstimator,
    data: Observations,
    unit: str,
    rows_per_unit: float = 1,
    threshold: float | None = None,  # if given, the data are the excesses over it, or 0
    coverage: Coverage = FULL_COVERAGE,
) -> "Figure":
    """Plot the level against its return period, with each value at its empirical period."""
    figure, axes = _create_axes(f"return period ({unit})", "return level")
    points, survival = _compute_plotting_positions(data, coverage)
    if threshold is not None:
        points, survival = threshold + points[points > 0], survival[points > 0]
    periods = 1 / (survival * rows_per_unit)
    if data.covariates.keys() <= {*BOUND_NAMES}:
        axes.plot(periods, points, ".", color="0.3", label="data")
    shortest = 1.1 * periods[0] * (2 if threshold is not None and data.covariates else 1)
    grid = np.geomspace(shortest, MAX_PERIOD_RATIO * data.nobs / rows_per_unit, POINT_COUNT)
    curve = estimate_levels(grid)
    _draw_curves(axes, grid, curve)
    low, high = min(points[0], curve.value.min()), max(points[-1], curve.value.max())
    axes.set(xscale="log", ylim=(low - 0.05 * (high - low), high + 0.5 * (high - low)))
    add_legend(figure)
    return figure


def _create_axes(x_label: str, y_label: str) -> tuple["Figure", "Axes"]:
    figure = create_figure(6.5, 4.5)
    return figure, figure.add_subplot(xlabel=x_label, ylabel=y_label)


def _compute_masses(data: Observations, coverage: Coverage) -> tuple[Floats, Floats]:
    low, high = data.intervals or (data.values, data.values)
    points, masses = compute_empirical_masses(low, high, data.frequencies, get_bounds(data))
    return points, masses * (coverage[0] - coverage[1])


def _compute_plotting_positions(data: Observations, coverage: Coverage) -> tuple[Floats, Floats]:
    """Return values, and the empirical survival in the middle of each one's step.

    A large sample is thinned, except in its tails.
    """
    points, masses = _compute_masses(data, coverage)
    survival, count = coverage[0] - np.cumsum(masses) + masses / 2, len(points)
    ranks = np.geomspace(1, count, MAX_POINTS // 2).astype(int)
    shown = np.union1d(ranks - 1, count - ranks) if count > MAX_POINTS else slice(None)
    return points[shown], survival[shown]


def _draw_curves(
    axes: "Axes", grid: Floats, curve: Curve, transform: Callable[[Any], Any] = np.asarray
) -> None:
    """Draw the curve of each row of covariates, with its pointwise 95% band."""
    values = np.atleast_2d(curve.value)
    intervals = curve.conf_int().to_numpy().reshape(*values.shape, 2)
    labels = [
        f"row {row}" if len(values) > 1 else "fit, with 95% intervals" for row in range(len(values))
    ]
    draw_curves(axes, grid, transform(values), transform(intervals), labels)
