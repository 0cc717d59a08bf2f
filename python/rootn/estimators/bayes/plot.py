"""Plots the posterior's marginals and pairs, with the estimate and its normal limit."""

from typing import TYPE_CHECKING, Any

import numpy as np

from rootn.arrays import Floats
from rootn.core.estimate import Estimate
from rootn.core.parameters import reject_unknown_names
from rootn.errors import ModelError
from rootn.estimators.bayes.posterior import Posterior
from rootn.results.plotting import MAX_POINTS, create_figure, escape_text
from rootn.validation import validate_names

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

DEFAULT_PARAMETER_COUNT = 8  # with more, the panels of the grid are too small to read
POSTERIOR_COLOR, LIMIT_COLOR, ESTIMATE_COLOR = "C0", "C1", "0.1"


def plot_posterior(estimate: Estimate, posterior: Posterior, parameters: Any = None) -> "Figure":
    """Plot a triangular grid for the named `parameters`, by default the first eight."""
    names = list(posterior._space.names)
    selected_names = (
        names[:DEFAULT_PARAMETER_COUNT]
        if parameters is None
        else validate_names("parameters", parameters)
    )
    reject_unknown_names("parameters", selected_names, names)
    if not selected_names:
        raise ModelError("parameters is empty, so there is nothing to plot.")
    indices, count = [names.index(name) for name in selected_names], len(selected_names)
    center, cov = estimate.values, estimate.cov
    draws = posterior._draw(MAX_POINTS, np.random.default_rng(0))
    low, high = posterior.quantiles(np.tile([[0.002], [0.998]], len(names)))
    limits = np.column_stack([low - 0.1 * (high - low), high + 0.1 * (high - low)])

    figure = create_figure(max(5.5, 2.1 * count), max(3.5, 1.9 * count + 0.4))
    grid = figure.add_gridspec(count, count)
    for row, i in enumerate(indices):
        for column, j in enumerate(indices[: row + 1]):
            axes = figure.add_subplot(grid[row, column])
            if i == j:
                _plot_marginal(axes, posterior._marginals[j], limits[j], center[j], cov[j, j])
            else:
                _plot_pair(axes, draws[:, [j, i]], center[[j, i]], cov[np.ix_([j, i], [j, i])])
                axes.set(ylim=limits[i], ylabel=None if column else escape_text(names[i]))
            axes.set(xlim=limits[j], xlabel=escape_text(names[j]) if row == count - 1 else None)
            axes.locator_params(axis="x", nbins=3 if count > 1 else 6)
            axes.tick_params(labelbottom=row == count - 1, labelleft=column == 0)
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(),
        loc="outside upper center",
        ncols=3,
        frameon=False,
    )
    return figure


def _plot_marginal(
    axes: "Axes", table: Floats, limits: Floats, center: float, variance: float
) -> None:
    edges = np.linspace(max(limits[0], table[0, 0]), min(limits[1], table[0, -1]), 61)
    density = np.diff(np.interp(edges, *table)) / np.diff(edges)
    axes.fill_between(
        (edges[1:] + edges[:-1]) / 2, density, color=POSTERIOR_COLOR, alpha=0.4, label="posterior"
    )
    x = np.linspace(limits[0], limits[1], 300)
    normal = np.exp(-((x - center) ** 2) / (2 * variance)) / np.sqrt(2 * np.pi * variance)
    axes.plot(x, normal, "--", color=LIMIT_COLOR, label="normal limit")
    axes.axvline(center, color=ESTIMATE_COLOR, linewidth=1, label="estimate")
    axes.set(yticks=[], ylim=(0, None))


def _plot_pair(axes: "Axes", draws: Floats, center: Floats, cov: Floats) -> None:
    """Plot posterior draws, and the ellipse that contains 95% of the normal limit."""
    axes.plot(*draws.T, ".", color=POSTERIOR_COLOR, markersize=2, alpha=0.3, rasterized=True)
    sd, angle = np.sqrt(np.diag(cov)), np.linspace(0, 2 * np.pi, 200)
    phase = np.arccos(np.clip(cov[0, 1] / sd.prod(), -1, 1))
    half_widths = np.sqrt(-2 * np.log(0.05)) * sd
    axes.plot(
        center[0] + half_widths[0] * np.cos(angle),
        center[1] + half_widths[1] * np.cos(angle + phase),
        "--",
        color=LIMIT_COLOR,
    )
    axes.plot(*center, "+", color=ESTIMATE_COLOR, markersize=10)
