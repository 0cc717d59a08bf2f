"""The figure of a fitted switching autoregression."""

from typing import TYPE_CHECKING, Any

import numpy as np

from rootn.models.markov.autoregression.decoder import RegimeDecoder
from rootn.models.markov.hmm.plot import MAX_PLOTTED_ROWS
from rootn.results.plotting import convert_plot_times, create_figure, plot_normal_qq

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_regimes(decoder: RegimeDecoder) -> "Figure":
    rows, smoothed = decoder.data.series, decoder.compute_state_probabilities("smoothed")
    figure = create_figure(11, 4.8)
    panels = figure.subplot_mosaic([["y", "qq"], ["regimes", "qq"]], width_ratios=[3, 1.4])
    series_axes, regime_axes = panels["y"], panels["regimes"]

    stride = -(-len(rows) // MAX_PLOTTED_ROWS)
    times: Any = rows.times if len(rows.offsets) == 2 else None
    x, time_label = convert_plot_times((np.arange(len(rows)) if times is None else times)[::stride])
    series_axes.plot(x, rows.values[::stride, 0], color="0.55", linewidth=0.8)
    series_axes.plot(x, smoothed[::stride] @ decoder.coefficients[:, 0], color="0.1", linewidth=1.3)
    series_axes.set_title("The series and its smoothed mean")
    series_axes.sharex(regime_axes)
    series_axes.tick_params(labelbottom=False)
    labels = [f"regime {j}" for j in range(smoothed.shape[1])]
    regime_axes.stackplot(x, smoothed[::stride].T, labels=labels, step="mid", linewidth=0)
    regime_axes.set(xlabel=time_label, ylabel="probability", ylim=(0, 1))
    regime_axes.margins(x=0.005)
    figure.legend(loc="outside lower center", ncols=min(len(labels), 8), frameon=False)
    plot_normal_qq(panels["qq"], decoder.compute_normal_scores(0)[:, 0])
    return figure
