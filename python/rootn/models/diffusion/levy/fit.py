"""The fit of an Ornstein–Uhlenbeck process with heavy-tailed noise."""

from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from rootn.errors import ModelError
from rootn.models.diffusion.coefficients import format_next_name
from rootn.models.diffusion.fit import IncrementFit
from rootn.models.diffusion.levy.checks import run_levy_checks
from rootn.models.diffusion.levy.contrast import DeviationContrast
from rootn.models.diffusion.plot import draw_path
from rootn.results.check import Check
from rootn.results.plotting import MAX_POINTS, add_legend, create_figure
from rootn.serialization import register

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@register("sde.LevyFit", "estimate", "source")
class LevyFit[ModelT = Any](IncrementFit[ModelT, DeviationContrast]):
    """The fit of a `LevyOU`. Its `loglik` is NaN."""

    _contrast_type = DeviationContrast

    def _count_parameters(self) -> NoReturn:
        raise ModelError("LevyOU has no likelihood, so it has no AIC or BIC.")

    def _get_statistics(self) -> dict[str, float]:
        return {"n": self.nobs or 0}

    def _get_notes(self) -> list[str]:
        note = "The noise is taken to be symmetric; its index and its scale are left unknown."
        return [*super()._get_notes(), note]

    def _run_checks(self) -> list[Check]:
        return run_levy_checks(self._require_contrast("the checks"), self._estimate.values)

    def plot_model(self) -> "Figure":
        """Plot the path, the median increment against the state, and the tails of the errors.

        Returns
        -------
        matplotlib.figure.Figure

        Raises
        ------
        ModelError
            If the fit was loaded from a file, and so has no data.
        """
        contrast, figure = self._require_contrast("the plot"), create_figure(11, 6)
        panels = figure.subplot_mosaic([["path", "path"], ["drift", "tails"]])
        draw_path(panels["path"], contrast.data, 0)
        panels["path"].set(title=self._specification.format_equations()[0], ylabel="x")

        x, errors = contrast.table["x"], contrast.compute_errors(self._estimate.values)[0]
        increments = contrast.table[format_next_name("x")] - x
        bins = np.array_split(np.argsort(x), max(1, min(20, len(x) // 10)))
        centers, observed, fitted = (
            [np.median(column[rows]) for rows in bins]
            for column in (x, increments, increments - errors)
        )
        panels["drift"].plot(centers, fitted, label="fitted")
        panels["drift"].plot(centers, observed, "k.", label="binned data")
        panels["drift"].set(title="Median increment", xlabel="x")

        for label, sizes in [("positive", errors[errors > 0]), ("negative", -errors[errors < 0])]:
            if len(sizes):
                ranks = np.unique(np.geomspace(1, 0.9 * len(sizes) + 0.5, MAX_POINTS).astype(int))
                largest = np.sort(sizes)[-ranks]
                panels["tails"].loglog(largest, ranks / len(errors), ".", ms=3, label=label)
        panels["tails"].set(title="Tails of the errors", xlabel="size", ylabel="fraction beyond it")
        add_legend(figure)
        return figure
