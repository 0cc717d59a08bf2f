"""The fit of a hidden Markov model."""

from typing import TYPE_CHECKING, Any, Unpack, cast

from rootn.data.options import expose_options
from rootn.models.markov.discrete.fit import DiscreteFit
from rootn.models.markov.hmm.checks import run_hmm_checks
from rootn.models.markov.hmm.contrast import HMMContrast
from rootn.models.markov.hmm.decoder import HMMDecoder
from rootn.models.markov.hmm.forecast import HMMForecast
from rootn.models.markov.hmm.plot import plot_states
from rootn.models.markov.hmm.specification import HMMOptions
from rootn.results.check import Check
from rootn.serialization import register

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@register("hmm.HMMFit", "estimate", "source", last="forecast_origin")
@expose_options(HMMOptions)
class HMMFit[ModelT = Any](DiscreteFit[ModelT, HMMDecoder, HMMForecast]):
    """The fit of an `HMM`. Its methods use the fitted data, or new data `y`."""

    _decoder_type = HMMDecoder
    _forecast_type = HMMForecast

    def plot_model(self, y: Any = None, **options: Unpack[HMMOptions]) -> "Figure":
        """Plot the series coloured by state, the states' probabilities, and the fitted densities.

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
        return plot_states(self._create_decoder(y, **options))

    def _get_notes(self) -> list[str]:
        notes = super()._get_notes()
        if count := self._source.details["gaps"]:
            notes.append(f"{count:,} row(s) have missing values, which are integrated out.")
        return notes

    def _run_checks(self) -> list[Check]:
        contrast = cast(HMMContrast, self._require_contrast("the checks"))
        return run_hmm_checks(contrast, self._estimate)
