"""Plots a fitted distribution against the data."""

from typing import TYPE_CHECKING, Any

import numpy as np

from rootn.arrays import Floats
from rootn.distributions.categories import Categorical
from rootn.distributions.real import Normal
from rootn.distributions.symbolic import SymbolicDistribution, wrap_angle
from rootn.distributions.truncated import BOUND_NAMES
from rootn.formula import evaluate
from rootn.models.iid.contrast import IIDContrast
from rootn.models.iid.empirical_distribution import compute_empirical_masses, compute_normal_score
from rootn.models.iid.residuals import compute_normal_scores
from rootn.results.plotting import MAX_POINTS, add_legend, create_figure, escape_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


MAX_COLUMNS = 6  # each has a row of panels
MAX_BARS = 80  # counts with a wider range are drawn as a histogram
DENSITY_RANGE = [0.002, 0.998]  # the quantiles shown, so that outliers do not flatten the plot


def plot_sample(contrast: IIDContrast, theta: Floats) -> "Figure":
    """Draw a row of panels per column. With covariates, show the column's normal scores."""
    specification, data = contrast.specification, contrast.data
    joint = specification.distribution
    joint_values = {**contrast.space.to_dict(theta), **data.covariates}
    distributions = joint.get_conditional_marginals(data.values, joint_values)[:MAX_COLUMNS]
    figure = create_figure(11, 3.4 * len(distributions))
    panels = figure.subplots(len(distributions), 3, squeeze=False)
    for j, (distribution, row) in enumerate(zip(distributions, panels, strict=True)):
        name, y = escape_text(joint.columns[j]), data.y[:, j]
        low, high = data.intervals or (y, y)
        values = {key: joint_values[key] for key in distribution.names}
        values |= {k: x[0] for k, x in values.items() if k in BOUND_NAMES and (x == x[0]).all()}
        if any(map(np.ndim, values.values())):
            if data.intervals and not (distribution.is_discrete or distribution.has_atom_at_zero):
                low, high = (
                    compute_normal_score(distribution.cdf(y, values), distribution.sf(y, values))
                    for y in data.intervals
                )
            else:
                low = high = compute_normal_scores(specification, theta, data)[:, j]
            distribution, name, values = Normal(0, 1)._symbolic, f"normal score of {name}", {}
        elif distribution.is_angle:
            center = evaluate(distribution.build_support_bounds(), values).mean()
            low = high = center + wrap_angle(y - center)
        is_observed = ~np.isnan(low)
        points, masses = compute_empirical_masses(
            low[is_observed], high[is_observed], data.frequencies[is_observed]
        )
        if len(points):
            # The mass of a censoring interval is fully counted at its upper bound.
            is_exact = distribution.is_discrete | np.isin(points, low[low == high])
            if (low == high)[is_observed].all():
                _plot_density(row[0], distribution, values, points, masses, data.nobs)
            else:
                _plot_survival(row[0], distribution, values, points, masses)
            levels = np.minimum(np.cumsum(masses) - is_exact * masses / 2, 1 - masses[-1] / 2)
            _plot_qq_and_pp(row[1], row[2], distribution, values, points, levels)
        row[0].set(xlabel=name)
        row[1].set(xlabel="fitted quantile", ylabel=name, title="Quantiles")
        row[2].set(
            xlabel="fitted probability", ylabel="empirical probability", title="Probabilities"
        )
    add_legend(figure)
    return figure


def _plot_density(
    axes: "Axes",
    distribution: SymbolicDistribution,
    values: Any,
    points: Floats,
    masses: Floats,
    n: float,
) -> None:
    """Draw the fitted density over a histogram."""
    axes.set_title("Density")
    cumulative = np.cumsum(masses) / masses.sum()
    low, high = points[np.searchsorted(cumulative, DENSITY_RANGE)]
    if distribution.is_discrete and high - low < MAX_BARS:
        is_shown = (low <= points) & (points <= high)
        axes.bar(points[is_shown], masses[is_shown], color="0.8", label="data")
        grid = np.arange(low, high + 1)
        axes.plot(grid, np.exp(distribution.logpdf(grid, values)), "o", markersize=4, label="fit")
        if distribution.public_type is Categorical:
            axes.set_xticks(range(len(distribution.labels)), map(escape_text, distribution.labels))
    else:
        span = high - low or 1.0
        edges = np.linspace(low, low + span, int(np.clip(2 * n ** (1 / 3), 4, 60)) + 1)
        edges = np.unique(np.round(edges)) - 0.5 if distribution.is_discrete else edges
        continuous_masses = np.where(distribution.has_atom_at_zero & (points == 0), 0, masses)
        heights = np.histogram(points, edges, weights=continuous_masses)[0] / np.diff(edges)
        axes.stairs(heights, edges, fill=True, color="0.8", label="data")
        grid = np.linspace(max(low - span / 20, distribution.support.lower), high + span / 20, 400)[
            1:
        ]
        curve = np.exp(
            distribution.logpdf(np.round(grid) if distribution.is_discrete else grid, values)
        )
        axes.plot(grid, curve, label="fit")
        axes.set_ylim(
            0, 1.05 * max(heights.max(), min(np.nanmax(curve), 3 * heights.max()), 1e-300)
        )


def _plot_survival(
    axes: "Axes", distribution: SymbolicDistribution, values: Any, points: Floats, masses: Floats
) -> None:
    """Draw the fitted and the empirical survival function. Censored data have no histogram."""
    start = max(points[0] - np.ptp(points) / 20, distribution.support.lower)
    grid, survival = np.linspace(start, points[-1], 400), np.append(1, 1 - np.cumsum(masses))
    axes.step([start, *points], survival, "0.4", where="post", label="data")
    axes.plot(grid, distribution.sf(grid, values), label="fit")
    axes.set(title="Survival", ylim=(0, 1.02))


def _plot_qq_and_pp(
    qq_axes: "Axes",
    pp_axes: "Axes",
    distribution: SymbolicDistribution,
    values: Any,
    points: Floats,
    levels: Floats,
) -> None:
    """Draw the QQ and PP plots. Large samples are thinned, mostly in the centre."""
    if len(points) > MAX_POINTS:
        first, last = np.log(levels[[0, -1]] / (1 - levels[[0, -1]]))
        log_odds = np.linspace(first, last, MAX_POINTS)
        shown = np.unique(
            np.searchsorted(levels, 1 / (1 + np.exp(-log_odds))).clip(0, len(points) - 1)
        )
        points, levels = points[shown], levels[shown]
    qq_axes.plot(distribution.quantile(levels, values), points, ".")
    pp_axes.plot(
        (distribution.cdf_left_limit(points, values) + distribution.cdf(points, values)) / 2,
        levels,
        ".",
    )
    for axes, anchor in ((qq_axes, points[len(points) // 2]), (pp_axes, levels[0])):
        axes.axline((anchor, anchor), slope=1, color="0.3", linewidth=0.8)
