"""The fit of a switching autoregression."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack

from rootn.arrays import Floats
from rootn.core.estimate import Estimate
from rootn.data.options import expose_options
from rootn.models.markov.autoregression.checks import run_switching_checks
from rootn.models.markov.autoregression.decoder import ForecastOrigin, RegimeDecoder
from rootn.models.markov.autoregression.forecast import SwitchingForecast
from rootn.models.markov.autoregression.observations import SwitchingOptions
from rootn.models.markov.autoregression.plot import plot_regimes
from rootn.models.markov.contrast import MarkovContrast
from rootn.models.markov.discrete.fit import DiscreteFit
from rootn.results.check import Check
from rootn.results.metadata import ContrastMetadata
from rootn.serialization import register

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@register("hmm.SwitchingARFit", "estimate", "source", ending="forecast_origin")
@expose_options(SwitchingOptions)
class SwitchingARFit[ModelT = Any](DiscreteFit[ModelT, RegimeDecoder, SwitchingForecast]):
    """The fit of a `SwitchingAR`. It has the methods of an `HMM`'s, with regimes as the states."""

    _decoder_type = RegimeDecoder
    _forecast_type = SwitchingForecast

    def __init__(
        self,
        estimate: Estimate,
        source: MarkovContrast | ContrastMetadata,
        model: ModelT | None = None,
        forecast_origin: Sequence[Floats] | None = None,  # a file stores it as a list
    ) -> None:
        origin = ForecastOrigin(*forecast_origin) if forecast_origin else None
        super().__init__(estimate, source, model, origin)

    def plot_model(self, y: Any = None, **options: Unpack[SwitchingOptions]) -> "Figure":
        """Plot the series with its smoothed mean, the regimes' probabilities, and the residuals.

        Parameters
        ----------
        y : array_like, Series or DataFrame, optional
            New data. By default, the fitted data.
        **options
            The model's data options.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return plot_regimes(self._create_decoder(y, **options))

    def _get_notes(self) -> list[str]:
        details, notes = self._source.details, super()._get_notes()
        if details["given"]:
            after = f" and after {details['gaps']:,} missing one(s)" if details["gaps"] else ""
            notes.append(f"{details['given']:,} value(s) at the start{after} serve only as lags.")
        return notes

    def _run_checks(self) -> list[Check]:
        return run_switching_checks(self._create_decoder())
