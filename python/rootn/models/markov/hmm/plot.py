"""The figure of a fitted hidden Markov model."""

from typing import TYPE_CHECKING, Any

import numpy as np

from rootn.arrays import Floats
from rootn.distributions.categories import Categorical
from rootn.models.markov.discrete.decoder import Decoder
from rootn.models.markov.discrete.emissions import get_parameter_values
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

# Beyond these, the figure would be too crowded to read.
MAX_PLOTTED_COLUMNS, MAX_PLOTTED_ROWS = 4, 5000
MAX_LEGEND_ENTRIES, MAX_SEQUENCE_SEPARATORS, MAX_CATEGORY_LABELS = 10, 50, 20
MAX_BIN_COUNT = 60
COVARIATE_SAMPLE_SIZE = 100  # rows, over which a density that depends on covariates is averaged


def plot_states(decoder: Decoder) -> "Figure":
    """Plot the data by state, the states' probabilities, the fitted densities and the residuals."""
    rows, distribution = decoder.data.rows, decoder.structure.emissions.distribution
    column_names = distribution.columns[:MAX_PLOTTED_COLUMNS]
    path, smoothed = decoder.find_viterbi_path(), decoder.compute_state_probabilities("smoothed")
    colors = _choose_colors(smoothed.shape[1])
    figure = create_figure(11, 2.3 * (len(column_names) + 1))
    panels = figure.subplots(len(column_names) + 1, 2, width_ratios=[3, 1.2])

    stride = -(-len(rows) // MAX_PLOTTED_ROWS)
    is_one_sequence = len(rows.offsets) == 2
    has_numeric_index = (
        rows.index is not None
        and rows.index.is_monotonic_increasing
        and rows.index.dtype.kind in "iuf"
    )
    times: Any = rows.index if has_numeric_index and rows.times is None else rows.times
    has_times = is_one_sequence and times is not None
    x, time_label = convert_plot_times((times if has_times else np.arange(len(rows)))[::stride])
    for c, name in enumerate(column_names):
        axes, y = panels[c, 0], rows.values[::stride, c]
        axes.plot(x, y, color="0.8", linewidth=0.5, zorder=1)
        axes.scatter(x, y, s=min(16, 3 + 2000 / len(x)), c=colors[path[::stride]], linewidths=0)
        axes.set_ylabel(escape_text(name))
        axes.sharex(panels[-1, 0])
        axes.tick_params(labelbottom=False)
        _draw_densities(panels[c, 1], decoder, c, smoothed, colors)
    starts = np.arange(0, len(rows), stride)
    mean_probabilities = (
        np.add.reduceat(smoothed, starts) / np.diff(starts, append=len(rows))[:, None]
    )
    labels = [f"state {j}" for j in range(len(colors))] if len(colors) <= MAX_LEGEND_ENTRIES else []
    panels[-1, 0].stackplot(
        x, mean_probabilities.T, colors=colors, labels=labels, step="mid", linewidth=0
    )
    panels[-1, 0].set(xlabel=time_label, ylabel="probability", ylim=(0, 1))
    panels[-1, 0].margins(x=0.005)
    panels[0, 0].set_title("The data by most likely state")
    panels[0, 1].set_title("Fitted densities")
    for axes in panels[:, 0]:
        for offset in rows.offsets[1:-1] if len(rows.offsets) <= MAX_SEQUENCE_SEPARATORS else ():
            axes.axvline(offset - 0.5, color="0.2", linewidth=0.8)

    residuals = decoder.compute_normal_scores(0)
    for c, name in enumerate(column_names):
        label = escape_text(name) if len(column_names) > 1 else None
        plot_normal_qq(panels[-1, 1], residuals[:, c], label)
    add_legend(figure)
    return figure


def _choose_colors(count: int) -> Floats:
    from matplotlib import colormaps

    if count <= 10:
        return colormaps["tab10"](np.arange(count))
    return colormaps["viridis"](np.linspace(0, 1, count))


def _draw_densities(
    axes: "Axes", decoder: Decoder, column_index: int, smoothed: Floats, colors: Floats
) -> None:
    """Draw a histogram, each state's density times its fraction of the rows, and their sum."""
    column, structure = decoder.data.rows.values[:, column_index], decoder.structure
    observed_rows = np.flatnonzero(~np.isnan(column))
    y = column[observed_rows]
    marginal = structure.emissions.distribution.get_marginals()[column_index]
    axes.set_xlabel(escape_text(structure.emissions.distribution.columns[column_index]))
    if not len(y):
        return
    low, high = np.quantile(y, [0.002, 0.998]) if len(y) > 1000 else (y.min(), y.max())
    if marginal.is_discrete:
        width = max(1, int(high - low) // MAX_BIN_COUNT)
        edges = np.arange(np.floor(low) - 0.5, high + width, width)
        grid = np.unique(np.linspace(low, high, 200).round())
    else:
        edges = np.histogram_bin_edges([low, high], min(MAX_BIN_COUNT, 2 * round(len(y) ** 0.45)))
        grid = np.linspace(edges[0], edges[-1], 301)[1:]
    counts = np.histogram(y[y != 0] if marginal.has_atom_at_zero else y, edges)[0]
    axes.stairs(counts / len(y) / np.diff(edges), edges, fill=True, color="0.85")

    mixture_density = np.zeros(len(grid))
    parameters = get_parameter_values(structure.space, decoder.theta)
    for j, probabilities in enumerate(smoothed[observed_rows].T):
        levels = (
            (np.arange(COVARIATE_SAMPLE_SIZE) + 0.5) / COVARIATE_SAMPLE_SIZE * probabilities.sum()
        )
        indices = np.searchsorted(np.cumsum(probabilities), levels)
        sampled_rows = observed_rows[indices.clip(max=len(observed_rows) - 1)]
        covariates = {
            name: z[sampled_rows, None] for name, z in decoder.get_emission_covariates().items()
        }
        distribution, values = structure.emissions.bind_states(parameters | covariates)[j]
        log_densities = np.atleast_2d(
            distribution.get_marginals()[column_index].logpdf(grid, values)
        )
        weighted_density = probabilities.mean() * np.exp(log_densities).mean(axis=0)
        mixture_density += weighted_density
        axes.plot(
            grid,
            weighted_density,
            ".-" if marginal.is_discrete else "-",
            color=colors[j],
            markersize=3,
        )
    axes.plot(grid, mixture_density, "--", color="0.2", linewidth=1)
    axes.set_ylim(
        0, 1.25 * max((counts / len(y) / np.diff(edges)).max(), np.median(mixture_density))
    )
    if marginal.public_type is Categorical and len(marginal.labels) <= MAX_CATEGORY_LABELS:
        axes.set_xticks(range(len(marginal.labels)), map(escape_text, marginal.labels))
