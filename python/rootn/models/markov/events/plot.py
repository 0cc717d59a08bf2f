"""The figure of a fitted Markov-modulated Poisson process."""

from typing import TYPE_CHECKING

import numpy as np

from rootn.models.markov.events.decoder import EventDecoder
from rootn.results.plotting import MAX_POINTS, convert_plot_times, create_figure, escape_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_events(decoder: EventDecoder) -> "Figure":
    events, calendar = decoder.data, decoder.data.calendar
    figure = create_figure(11, 4.8)
    panels = figure.subplot_mosaic(
        [["count", "residuals"], ["rate", "residuals"]], width_ratios=[3, 1.4]
    )
    count_axes, rate_axes, residual_axes = panels["count"], panels["rate"], panels["residuals"]

    plotted_times = events.times[:: 1 + len(events.times) // MAX_POINTS]
    grid = np.union1d(np.linspace(*events.window, MAX_POINTS), plotted_times)
    x, time_label = convert_plot_times(grid if calendar is None else calendar.to_dates(grid))
    count_axes.step(x, np.searchsorted(events.times, grid, side="right"), where="post", color="0.2")
    count_axes.set(ylabel="events so far", title="Events and smoothed intensity")
    count_axes.sharex(rate_axes)
    count_axes.tick_params(labelbottom=False)
    rate_axes.plot(
        x, decoder.compute_state_probabilities("smoothed", grid) @ decoder.rates, linewidth=1.2
    )
    for state_rate in decoder.rates:
        rate_axes.axhline(state_rate, color="0.5", linewidth=0.8, linestyle="--")
    if decoder.rates.max() > 100 * decoder.rates.min() > 0:
        rate_axes.set_yscale("log")
    rate_axes.set_ylabel(
        "intensity" if calendar is None else escape_text(f"events per {calendar.unit.text}")
    )
    rate_axes.set_xlabel(time_label)
    rate_axes.margins(x=0.005)

    residuals = np.sort(decoder.compute_rescaled_intervals())
    n = len(residuals)
    ranks = n - np.unique(np.geomspace(1, max(n, 1), MAX_POINTS).round().astype(int))[:n]
    residual_axes.plot(-np.log1p(-(ranks + 0.5) / n), residuals[ranks], ".", markersize=4)
    residual_axes.axline((0, 0), slope=1, color="0.3", linewidth=0.8)
    residual_axes.set(
        xlabel="exponential quantile", ylabel="rescaled inter-arrival time", title="Residuals"
    )
    return figure
