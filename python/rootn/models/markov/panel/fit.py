"""The fit of a multi-state model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from rootn.arrays import Floats
from rootn.data.options import CovariateOptions, expose_options
from rootn.errors import ModelError, format_list
from rootn.models.markov.fit import ValueWithStandardError
from rootn.models.markov.generator_estimates import GeneratorEstimates, read_durations
from rootn.models.markov.panel.checks import run_panel_checks
from rootn.models.markov.panel.contrast import PanelContrast
from rootn.models.markov.panel.decoder import PanelDecoder
from rootn.models.markov.panel.prevalence import (
    choose_times,
    compute_expected_prevalence,
    estimate_observed_prevalence,
    plot_prevalence,
)
from rootn.models.markov.panel.specification import MultiStateSpecification
from rootn.results.check import Check
from rootn.results.fit import Fit
from rootn.results.intervals import FitRecord
from rootn.serialization import register

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class PanelOptions(CovariateOptions, total=False):
    """The data options of `MultiState`.

    Parameters
    ----------
    times : array_like or str, optional
        The time of each row, as numbers or dates, or the name of their column. By default, the
        dates in the data's index or in one of its columns.
    time_unit : str or timedelta, optional
        The time that counts as 1, if the times are dates. The default is a year, "365.25D".
    sequences : array_like or str, optional
        The label of each row's subject, or the name of a column of labels.
    lengths : sequence of int, optional
        The row counts of subjects that are given end to end. It replaces `sequences`.
    """

    times: Any
    time_unit: Any
    sequences: Any
    lengths: Sequence[int] | None


@register("hmm.MultiStateFit", "estimate", "source")
@expose_options(PanelOptions)
class MultiStateFit[ModelT = Any](Fit[ModelT, PanelContrast]):
    """The fit of a `MultiState`. Its results are labelled with the states."""

    _specification: MultiStateSpecification

    def generator(self, covariates: Any = None) -> ValueWithStandardError:
        """Estimate the matrix Q of transition rates.

        Parameters
        ----------
        covariates : DataFrame or mapping, optional
            Values of the covariates. With several rows, the result has an outer level `row`.

        Returns
        -------
        ValueWithStandardError
            `value` and `se` are data frames, whose rows are the states that are left.

        Raises
        ------
        ModelError
            If the rates depend on covariates, and those are not given.
        """
        return self._bind_covariates(covariates).estimate_generator()

    def transition(self, duration: Any = 1.0, covariates: Any = None) -> ValueWithStandardError:
        """Estimate the probability of each true state after a time, exp(Q × duration).

        Parameters
        ----------
        duration : float or array_like
            In the unit of the times. With several, the result has an outer level `row`.
        covariates : DataFrame or mapping, optional
            Values of the covariates. With several rows, the result has an outer level `row`.

        Returns
        -------
        ValueWithStandardError
            `value` and `se` are data frames, whose rows are the states at the beginning.

        Raises
        ------
        ModelError
            If the rates depend on covariates, and those are not given.
        """
        return self._bind_covariates(covariates).estimate_transition(duration)

    def dwell_times(self, covariates: Any = None) -> ValueWithStandardError:
        """Estimate the mean sojourn time in each state, −1/Q[i,i].

        Parameters
        ----------
        covariates : DataFrame or mapping, optional
            Values of the covariates. With several rows, the result has an outer level `row`.

        Returns
        -------
        ValueWithStandardError
            `value` and `se` are series. An absorbing state lasts for an infinite time.

        Raises
        ------
        ModelError
            If the rates depend on covariates, and those are not given.
        """
        return self._bind_covariates(covariates).estimate_dwell_times()

    def prevalence(
        self, at: Any = None, data: Any = None, **options: Unpack[PanelOptions]
    ) -> "pd.DataFrame":
        """Compare the observed and the expected fraction of subjects in each state.

        Parameters
        ----------
        at : float or array_like, optional
            Times since each subject's first row. By default, a grid over the follow-up.
        data : array_like, Series or DataFrame, optional
            New observed states. By default, the fitted data.
        **options
            The model's data options.

        Returns
        -------
        pandas.DataFrame
            One row per time, with the columns ("observed", state) and ("expected", state).
        """
        import pandas as pd

        decoder = self._create_decoder(data, **options)
        times = self._read_times(at, decoder)
        tables = [
            f(decoder, times) for f in (estimate_observed_prevalence, compute_expected_prevalence)
        ]
        labels = [["observed", "expected"], self._specification.states.labels]
        columns = pd.MultiIndex.from_product(labels, names=[None, "state"])
        return pd.DataFrame(np.hstack(tables), pd.Index(times, name="time"), columns)

    def plot_model(
        self, at: Any = None, data: Any = None, **options: Unpack[PanelOptions]
    ) -> "Figure":
        """Plot the observed against the expected prevalence of each state.

        Parameters
        ----------
        at : array_like, optional
            Times since each subject's first row. By default, a grid over the follow-up.
        data : array_like, Series or DataFrame, optional
            New observed states. By default, the fitted data.
        **options
            The model's data options.

        Returns
        -------
        matplotlib.figure.Figure
        """
        decoder = self._create_decoder(data, **options)
        return plot_prevalence(decoder, self._read_times(at, decoder))

    def score(
        self, data: Any = None, *, pointwise: bool = False, **options: Unpack[PanelOptions]
    ) -> Any:
        """Compute the log-likelihood of each subject.

        Parameters
        ----------
        data : array_like, Series or DataFrame, optional
            New observed states. By default, the fitted data.
        pointwise : bool
            Whether to return the log-density of each row instead, given the subject's earlier rows.
        **options
            The model's data options.

        Returns
        -------
        ndarray or Series
            In order of first appearance; −inf for an impossible sequence of states. With
            `pointwise`, it is NaN in the rows that are missing or conditioned on.
        """
        decoder = self._create_decoder(data, **options)
        return decoder.score_rows() if pointwise else decoder.score()

    def filter(self, data: Any = None, **options: Unpack[PanelOptions]) -> Any:
        """Compute the probabilities of the true states at each row, given the rows up to it.

        Parameters
        ----------
        data : array_like, Series or DataFrame, optional
            New observed states. By default, the fitted data.
        **options
            The model's data options.

        Returns
        -------
        ndarray or DataFrame
            Of shape (T, N), with a column for each of `model.states`.

        Raises
        ------
        DataError
            If the data are impossible under these parameters.
        """
        return self._create_decoder(data, **options).filter()

    def smooth(self, data: Any = None, **options: Unpack[PanelOptions]) -> Any:
        """Compute the probabilities of the true states at each row, given all rows.

        Parameters
        ----------
        data : array_like, Series or DataFrame, optional
            New observed states. By default, the fitted data.
        **options
            The model's data options.

        Returns
        -------
        ndarray or DataFrame
            Of shape (T, N), with a column for each of `model.states`.

        Raises
        ------
        DataError
            If the data are impossible under these parameters.
        """
        return self._create_decoder(data, **options).smooth()

    def viterbi(self, data: Any = None, **options: Unpack[PanelOptions]) -> Any:
        """Find each subject's most likely sequence of true states.

        Parameters
        ----------
        data : array_like, Series or DataFrame, optional
            New observed states. By default, the fitted data.
        **options
            The model's data options.

        Returns
        -------
        ndarray or Series
            The state's label at each row.

        Raises
        ------
        DataError
            If the data are impossible under these parameters.
        """
        return self._create_decoder(data, **options).viterbi()

    def _create_decoder(self, data: Any, /, **options: Any) -> PanelDecoder:
        specification = self._specification
        if data is not None:
            panel = specification.read_data(data, previous_reading=self._time_reading, **options)
        elif options:
            raise ModelError(f"{format_list(options)} must come with new data, as data=.")
        else:
            panel = self._require_contrast("this", "Pass it as data=.").data
        return PanelDecoder(specification, panel, self._estimate.values)

    def _read_times(self, at: Any, decoder: PanelDecoder) -> Floats:
        return choose_times(decoder.data) if at is None else read_durations("at", at).reshape(-1)

    def _bind_covariates(self, covariates: Any) -> GeneratorEstimates:
        specification, fit = self._specification, FitRecord(self._estimate, self._source)
        generator, labels = specification.generator, specification.states.labels
        return GeneratorEstimates.read(fit, generator, labels, covariates, specification.design)

    def _get_notes(self) -> list[str]:
        count = self._source.details["sequences"]
        return [*super()._get_notes(), f"The data are {count:,} independent subject(s)."]

    def _run_checks(self) -> list[Check]:
        return run_panel_checks(self._require_contrast("the checks"), self._estimate)
