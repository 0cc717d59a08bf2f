"""The fit of series that are observed at different times."""

from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from rootn.arrays import Floats
from rootn.errors import format_list
from rootn.formula import evaluate
from rootn.models.diffusion.checks import check_measurement_noise, check_noise
from rootn.models.diffusion.nonsynchronous.contrast import NonsynchronousContrast
from rootn.models.diffusion.nonsynchronous.noise import has_noise
from rootn.models.diffusion.nonsynchronous.ticks import Ticks
from rootn.models.diffusion.specification import DiffusionSpecification
from rootn.results.check import Check
from rootn.results.fit import Fit
from rootn.results.plotting import add_legend, create_figure, escape_text, plot_normal_qq
from rootn.serialization import register

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@register("sde.NonsynchronousFit", "estimate", "source")
class NonsynchronousFit[ModelT = Any](Fit[ModelT, NonsynchronousContrast]):
    """The fit of a `Nonsynchronous`."""

    _specification: DiffusionSpecification

    def covariance(self, correlation: bool = False) -> "pd.DataFrame":
        """Compute the fitted b b' per unit of time, averaged over time if it varies.

        Parameters
        ----------
        correlation : bool
            Whether to convert it to a correlation matrix.

        Returns
        -------
        pandas.DataFrame
            With a row and a column per state.

        Raises
        ------
        ModelError
            If b varies, and the fit was loaded from a file.
        """
        coefficients = self._specification.coefficients
        entries = [entry for row in coefficients.covariance for entry in row]
        values = self._space.to_dict(self._estimate.values)
        if coefficients.names <= values.keys():
            return self._to_frame(evaluate(entries, values), correlation)
        ticks = self._require_ticks("an average over time")
        times = ticks.merge_columns(ticks.times)
        spot = evaluate(entries, values | ticks.get_latest_values(times[:-1], coefficients.names))
        weights = np.diff(times) * np.isfinite(spot).all(axis=0)
        return self._to_frame(np.average(np.nan_to_num(spot), axis=1, weights=weights), correlation)

    def hayashi_yoshida(self, correlation: bool = False) -> "pd.DataFrame":
        """Compute Hayashi and Yoshida's estimate of `covariance`, which assumes no model.

        Parameters
        ----------
        correlation : bool
            Whether to convert it to a correlation matrix.

        Returns
        -------
        pandas.DataFrame
            With a row and a column per state; NaN for two series that do not overlap.

        Raises
        ------
        ModelError
            If the fit was loaded from a file, and so has no data.
        """
        return self._to_frame(
            self._require_ticks("Hayashi–Yoshida").compute_hayashi_yoshida(), correlation
        )

    def residuals(self) -> "pd.Series":
        """Compute each increment's standardised error, given the increments that end earlier.

        Returns
        -------
        pandas.Series
            Independent standard normals if the model holds, indexed by end time and series.

        Raises
        ------
        ModelError
            If the fit was loaded from a file, and so has no data.
        """
        import pandas as pd

        ticks = self._require_ticks("residuals()")
        ends_increment = ticks.ends_increment
        names = pd.Categorical.from_codes(
            ticks.series_indices[ends_increment], pd.Index(ticks.coefficients.states)
        )
        index = pd.MultiIndex.from_arrays(
            [ticks.merge_columns(ticks.times)[ends_increment], names], names=["time", "series"]
        )
        errors = self._require_contrast("residuals()").compute_residuals(self._estimate.values)
        return pd.Series(errors, index=index, name="residual")

    def plot_model(self) -> "Figure":
        """Plot the series, their correlation on common grids, and the residuals.

        Returns
        -------
        matplotlib.figure.Figure

        Raises
        ------
        ModelError
            If the fit was loaded from a file, and so has no data.
        """
        ticks, figure = self._require_ticks("the plot"), create_figure(11, 6)
        panels = figure.subplot_mosaic([["paths", "paths"], ["grid", "errors"]])
        for state, times, values in zip(
            ticks.coefficients.states, ticks.times, ticks.values, strict=True
        ):
            label = escape_text(f"{state} ({len(times):,} ticks)")
            panels["paths"].step(times, values - values[0], where="post", lw=0.8, label=label)
        panels["paths"].set(xlabel="t", ylabel="change since the first tick")
        self._draw_grid_correlations(panels["grid"], ticks)
        plot_normal_qq(panels["errors"], self.residuals().to_numpy())
        add_legend(figure)
        return figure

    def _get_notes(self) -> list[str]:
        pairs = zip(
            self._source.details["ticks"], self._specification.coefficients.states, strict=True
        )
        return [
            *super()._get_notes(),
            f"The tick counts are {format_list(f'{count} for {state}' for count, state in pairs)}. "
            "The drift is ignored, which needs short steps"
            + ("." if has_noise(self._specification) else ", and so is any observation noise."),
        ]

    def _run_checks(self) -> list[Check]:
        residuals = self.residuals()
        checks = check_noise(residuals)
        if has_noise(self._specification):
            return checks
        series = [errors.to_numpy() for _, errors in residuals.groupby(level="series")]
        remedy = "A bid-ask bounce does that, and inflates the variances. Use noise=True."
        return checks + check_measurement_noise([(z[1:], z[:-1]) for z in series], remedy)

    def _draw_grid_correlations(self, axes: "Axes", ticks: Ticks) -> None:
        """Draw the Epps effect: the finer a common grid, the nearer its correlation is to 0."""
        states, tick_times = ticks.coefficients.states, ticks.merge_columns(ticks.times)
        grid_sizes = np.geomspace(min(20, len(tick_times)), min(len(tick_times), 10**5), 15).astype(
            int
        )
        grid_increments = [
            np.diff([ticks.values[j][ticks.find_latest_ticks(j, grid)] for j in range(len(states))])
            for grid in (
                np.linspace(tick_times[0], tick_times[-1], size + 1) for size in grid_sizes
            )
        ]
        grid_correlations = np.array([_compute_correlations(dx @ dx.T) for dx in grid_increments])
        fitted, model_free = self.covariance(True).to_numpy(), self.hayashi_yoshida(True).to_numpy()
        for pair_index, (j, k) in zip(range(6), combinations(range(len(states)), 2), strict=False):
            label, color = escape_text(f"{states[j]}, {states[k]}"), f"C{pair_index}"
            axes.semilogx(
                np.ptp(tick_times) / grid_sizes,
                grid_correlations[:, j, k],
                f"{color}.",
                label=label,
            )
            axes.axhline(fitted[j, k], color=color, label=None if pair_index else "fitted")
            axes.axhline(
                model_free[j, k],
                color=color,
                ls=":",
                label=None if pair_index else "Hayashi–Yoshida",
            )
        axes.set(title="Correlation on a common grid", xlabel="step of the grid")

    def _require_ticks(self, purpose: str) -> Ticks:
        return self._require_contrast(purpose).ticks

    def _to_frame(self, entries: Floats, correlation: bool) -> "pd.DataFrame":
        import pandas as pd

        states = list(self._specification.coefficients.states)
        matrix = entries.reshape(len(states), -1)
        return pd.DataFrame(
            _compute_correlations(matrix) if correlation else matrix, states, states
        )


def _compute_correlations(covariance: Floats) -> Floats:
    scales = np.sqrt(np.diag(covariance))
    return covariance / np.where(scales > 0, np.outer(scales, scales), np.nan).clip(min=1e-300)
