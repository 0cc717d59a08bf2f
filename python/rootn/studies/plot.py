"""The figure of a study."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from rootn.arrays import Floats
from rootn.results.plotting import create_figure, escape_text, plot_normal_qq
from rootn.studies.statistics import studentize_errors

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


def plot_study(
    summary: "pd.DataFrame",
    cells: Mapping[tuple[int, str, str], tuple[Floats, float]],
    level: float,
    parameters: Sequence[str],
) -> "Figure":
    """Plot one row of panels per parameter. Error bars are ±2 Monte Carlo standard errors."""
    table = summary.reset_index()
    sizes, estimators = sorted(set(table["n"])), list(dict.fromkeys(table["estimator"]))
    figure = create_figure(11, 0.5 + 2.5 * len(parameters))
    grid = figure.subplots(len(parameters), 3, squeeze=False)
    handles = {}
    for parameter, (rmse_axes, coverage_axes, qq_axes) in zip(parameters, grid, strict=True):
        for k, name in enumerate(estimators):
            rows = table[(table["parameter"] == parameter) & (table["estimator"] == name)]
            rows = rows.sort_values("n")
            n = rows["n"] * (1 + 0.02 * (k - (len(estimators) - 1) / 2))  # side by side
            style = {"fmt": "o-", "markersize": 4, "capsize": 2, "color": f"C{k}"}
            handles[name] = rmse_axes.errorbar(n, rows["rmse"], 2 * rows["rmse_se"], **style)
            coverage_axes.errorbar(n, rows["coverage"], 2 * rows["coverage_se"], **style)
            cell = cells.get((sizes[-1], name, parameter))
            if cell and len(errors := studentize_errors(*cell)):
                plot_normal_qq(qq_axes, errors)
                qq_axes.lines[-2].set_color(f"C{k}")
        is_positive = np.any(table["rmse"][table["parameter"] == parameter] > 0)
        rmse_axes.set(
            ylabel="RMSE", yscale="log" if is_positive else "linear", title=escape_text(parameter)
        )
        coverage_axes.axhline(level, color="0.3", linewidth=0.8)
        coverage_axes.set(ylabel="coverage", title=escape_text(parameter))
        qq_axes.set(
            ylabel="(estimate − truth) / se", title=f"{escape_text(parameter)}, n = {sizes[-1]:,}"
        )
        for axes in (rmse_axes, coverage_axes):
            axes.set(xlim=(sizes[0] / 1.3, sizes[-1] * 1.3), xscale="log", xlabel="n")
            axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
            axes.set_xticks([], minor=True)
    labels = [escape_text(name) for name in handles]
    figure.legend(handles.values(), labels, loc="outside upper center", ncols=min(len(labels), 6))
    return figure
