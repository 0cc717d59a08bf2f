"""The fit of a Markov-modulated Poisson process."""

from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from rootn._native import hmm as native
from rootn.arrays import Floats
from rootn.data.options import expose_options
from rootn.data.times.dates import classify_times
from rootn.errors import ModelError
from rootn.formula import Expr, symbol
from rootn.formula.graph import combine_terms
from rootn.models.markov.events.checks import run_event_checks
from rootn.models.markov.events.contrast import EventContrast
from rootn.models.markov.events.decoder import EventDecoder
from rootn.models.markov.events.plot import plot_events
from rootn.models.markov.events.specification import MMPPSpecification
from rootn.models.markov.events.times import EventOptions, extract_column
from rootn.models.markov.fit import MarkovFit, ValueWithStandardError
from rootn.results.check import Check
from rootn.serialization import register

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@register("hmm.MMPPFit", "estimate", "source")
@expose_options(EventOptions)
class MMPPFit[ModelT = Any](MarkovFit[ModelT, EventDecoder]):
    """The fit of an `MMPP`. Its methods use the fitted events, or new event `times`.

    New dates are counted in the fitted `time_unit`, unless another is given.
    """

    _specification: MMPPSpecification
    _decoder_type = EventDecoder
    _data_keyword = "times"

    def generator(self) -> ValueWithStandardError:
        """Estimate the generator matrix Q, whose rows sum to 0.

        Returns
        -------
        ValueWithStandardError
            `value` and `se`, of shape (N, N).
        """
        return self._create_result("generator", *self._compute_generator())

    def stationary(self) -> ValueWithStandardError:
        """Estimate the long-run fraction of time in each state.

        Returns
        -------
        ValueWithStandardError
            `value` and `se`, of shape (N,).

        Raises
        ------
        ModelError
            If the stationary distribution is not unique.
        """
        Q, gradients = self._compute_generator()
        distribution, deviation_matrix = native.stationary(Q)
        if np.isnan(distribution).any():
            raise ModelError("The fitted Q has no unique stationary distribution.")
        return self._create_result(
            "stationary",
            distribution,
            np.einsum("i,ijp,jl->lp", distribution, gradients, deviation_matrix),
        )

    def dwell_times(self) -> ValueWithStandardError:
        """Estimate the mean time for which each state lasts, −1 / Q[i,i].

        Returns
        -------
        ValueWithStandardError
            `value` and `se`, of shape (N,).
        """
        Q, gradients = self._compute_generator()
        with np.errstate(divide="ignore", invalid="ignore"):
            dwell_times = 1 / np.abs(np.diag(Q))
            return self._create_result(
                "dwell", dwell_times, np.einsum("iip->ip", gradients) * dwell_times[:, None] ** 2
            )

    def score(self, times: Any = None, **options: Unpack[EventOptions]) -> Floats:
        """Compute the log-likelihood.

        Parameters
        ----------
        times : array_like, optional
            New event times. By default, the fitted ones.
        **options
            The model's data options.

        Returns
        -------
        ndarray
            One value; −inf if the events are impossible.
        """
        if times is None and not options:
            return np.array([self.loglik])
        decoder = self._create_decoder(times, **options)
        contrast = EventContrast(self._specification, decoder.data)
        return np.array([contrast.compute_value(decoder.theta)])

    def filter(self, at: Any = None, times: Any = None, **options: Unpack[EventOptions]) -> Any:
        """Compute the states' probabilities at each time, given the events up to and at it.

        Parameters
        ----------
        at : array_like, optional
            The times to evaluate at. By default, the events in order of time. After the window, the
            result is a forecast.
        times : array_like, optional
            New event times. By default, the fitted ones.
        **options
            The model's data options.

        Returns
        -------
        ndarray or DataFrame
            With a row per time and a column per state.

        Raises
        ------
        DataError
            If the events are impossible, or `at` has a time before the window.
        """
        return self._create_decoder(times, **options).decode_states("filtered", at)

    def smooth(self, at: Any = None, times: Any = None, **options: Unpack[EventOptions]) -> Any:
        """Compute the states' probabilities at each time, given all the events.

        Parameters
        ----------
        at : array_like, optional
            The times to evaluate at. By default, the events in order of time. After the window, the
            result is a forecast.
        times : array_like, optional
            New event times. By default, the fitted ones.
        **options
            The model's data options.

        Returns
        -------
        ndarray or DataFrame
            With a row per time and a column per state.

        Raises
        ------
        DataError
            If the events are impossible, or `at` has a time before the window.
        """
        return self._create_decoder(times, **options).decode_states("smoothed", at)

    def intensity(self, at: Any = None, times: Any = None, **options: Unpack[EventOptions]) -> Any:
        """Compute the expected rate of events at each time, given all the events.

        Parameters
        ----------
        at : array_like, optional
            The times to evaluate at. By default, the events in order of time. After the window, the
            result is a forecast.
        times : array_like, optional
            New event times. By default, the fitted ones.
        **options
            The model's data options.

        Returns
        -------
        ndarray or Series
            One value per time.

        Raises
        ------
        DataError
            If the events are impossible, or `at` has a time before the window.
        """
        return self._create_decoder(times, **options).compute_intensity("smoothed", at)

    def residuals(self, times: Any = None, **options: Unpack[EventOptions]) -> Any:
        """Compute the time-rescaled inter-arrival times.

        Parameters
        ----------
        times : array_like, optional
            New event times. By default, the fitted ones.
        **options
            The model's data options.

        Returns
        -------
        ndarray or Series
            Independent Exp(1) values if the model holds, each labelled by the event that ends it.

        Raises
        ------
        DataError
            If the events are impossible under these parameters.
        """
        return self._create_decoder(times, **options).residuals()

    def plot_model(self, times: Any = None, **options: Unpack[EventOptions]) -> "Figure":
        """Plot the cumulative count of events, the smoothed intensity, and the residuals.

        Parameters
        ----------
        times : array_like, optional
            New event times. By default, the fitted ones.
        **options
            The model's data options.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return plot_events(self._create_decoder(times, **options))

    def _run_checks(self) -> list[Check]:
        return run_event_checks(self._create_decoder())

    def _get_expected_boundary_parameters(self) -> list[str]:
        return self._specification.initial_parameters

    def _get_notes(self) -> list[str]:
        details = self._source.details
        note = f"The window is {details['span']:.6g} long"
        note += f", and rates are per {details['unit']}." if details["unit"] else "."
        if details["given_first"]:
            note += " It opens at the first event, which is taken as given."
        if details["ties"]:
            note += f" {details['ties']:,} event(s) have the time of the one before."
        return [*super()._get_notes(), note]

    def _create_decoder(self, data: Any = None, /, **options: Any) -> EventDecoder:
        """New dates are counted in the unit of the fitted ones."""
        if data is not None and classify_times(extract_column(data), allow_integers=False):
            options = {"time_unit": self._source.details["unit"]} | options
        return super()._create_decoder(data, **options)

    def _build_rates(self, covariates: Any, row: int) -> list[list[Expr]]:
        Q, gradients = self._compute_generator(np.zeros(len(self._space)))
        symbols = [*map(symbol, self._space.names)]
        return [
            [
                combine_terms(zip(gradients[i, j].tolist(), symbols, strict=True), float(Q[i, j]))
                for j in range(len(Q))
            ]
            for i in range(len(Q))
        ]

    def _compute_generator(self, theta: Floats | None = None) -> tuple[Floats, Floats]:
        """Return Q, by default at the estimate, and its (N, N, p) gradients."""
        specification = self._specification

        def build_q(theta: Floats) -> Floats:
            switch_rates = specification.compute_rate_matrix(theta) * (
                1 - np.eye(specification.n_states)
            )
            return switch_rates - np.diag(switch_rates.sum(axis=1))

        # Q is affine in θ with integer coefficients, so unit differences give them exactly.
        basis = np.eye(len(self._space))
        gradients = np.stack([build_q(e) - build_q(0 * e) for e in basis], axis=-1).round()
        return build_q(self._estimate.values if theta is None else theta), gradients
