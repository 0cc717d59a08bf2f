"""The effect of a covariate on the hidden states."""

from typing import TYPE_CHECKING

from rootn.arrays import Floats
from rootn.models.markov.fit import ValueWithStandardError
from rootn.results.plotting import add_legend, create_figure, draw_curves, escape_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_stationary(name: str, grid: Floats, stationary: ValueWithStandardError) -> "Figure":
    """Plot each state's stationary probability against the covariate `name`."""
    figure, values = create_figure(6.5, 4.5), stationary.value
    axes = figure.add_subplot(xlabel=escape_text(name), ylabel="stationary probability")
    intervals = stationary.conf_int().to_numpy().reshape(*values.shape, 2)
    labels = [f"state {j}" for j in range(values.shape[1])]
    draw_curves(axes, grid, values.T, intervals.swapaxes(0, 1), labels)
    axes.set_ylim(0, 1)
    add_legend(figure)
    return figure
