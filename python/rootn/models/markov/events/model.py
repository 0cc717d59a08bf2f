"""The Markov-modulated Poisson process."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from rootn.arrays import Floats, Seed
from rootn.core.parameters import read_bounds
from rootn.errors import ModelError
from rootn.estimators.base import Estimator
from rootn.estimators.contrast import Contrast
from rootn.models.markov.events.contrast import EventContrast
from rootn.models.markov.events.decoder import EventDecoder
from rootn.models.markov.events.fit import MMPPFit
from rootn.models.markov.events.simulation import draw_events
from rootn.models.markov.events.specification import MMPPSpecification, declare_rate_space
from rootn.models.markov.events.times import EventOptions, read_window
from rootn.models.markov.model import MarkovModel
from rootn.models.markov.space import expand_fixed
from rootn.models.markov.specification import validate_initial
from rootn.models.markov.transitions import build_initial_row
from rootn.results.fits import Fits
from rootn.serialization import register
from rootn.validation import (
    MAX_OUTPUT_SIZE,
    create_generator,
    validate_float,
    validate_integer,
)

if TYPE_CHECKING:
    from concurrent.futures import Executor

    import pandas as pd

MAX_STATES = 30  # the Hessian's cost grows with their fifth power


@register("hmm.MMPP", "n_states", "initial", "bounds", "fixed")
class MMPP(MarkovModel[MMPPFit["MMPP"], EventDecoder]):
    """A Markov-modulated Poisson process: events whose rate depends on a hidden chain.

    The chain runs in continuous time. Events occur at `rate[i]` in state i, and `Q[i,j]` is the
    rate of switching from i to j. Exchangeable states are numbered by their rate. The data are
    event times: numbers or dates, in any order, with or without ties.

    Parameters
    ----------
    n_states : int
        The number of states, at most 30.
    initial : {"stationary", "estimate"} or sequence of float
        The distribution of the first state.
    bounds : mapping, optional
        (lower, upper) by parameter name, with None for no limit. A name without its index applies
        to all of its entries.
    fixed : mapping, optional
        Known values by parameter name. A name without its index takes a number or an array.
        Fix `Q[i,j]` at 0 to forbid that switch.

    Raises
    ------
    ModelError
        If an option is invalid, or `initial` is "stationary" and that distribution is not unique.

    Examples
    --------
    >>> model = rn.MMPP(n_states=2)
    >>> params = {"rate": [1, 8], "Q": [[-0.1, 0.1], [0.3, -0.3]]}
    >>> fit = model.fit(model.simulate(params, 5000, seed=0))
    >>> print(fit.params["rate[0]"], fit.params["rate[1]"])
    1 8
    """

    _specification: MMPPSpecification
    _contrast_type = EventContrast
    _decoder_type = EventDecoder
    _fit_type = MMPPFit
    _options_type = EventOptions

    if TYPE_CHECKING:

        def contrast(
            self, data: Any, **options: Unpack[EventOptions]
        ) -> Contrast[MMPPFit[MMPP]]: ...
        def fit(
            self, data: Any, estimator: Estimator | None = None, **options: Unpack[EventOptions]
        ) -> MMPPFit[MMPP]: ...
        def fit_many(
            self,
            datasets: Any,
            estimator: Estimator | None = None,
            *,
            executor: "Executor | None" = None,
            **options: Unpack[EventOptions],
        ) -> Fits[MMPPFit[MMPP]]: ...

    def __init__(
        self,
        n_states: int = 2,
        initial: Any = "stationary",
        *,
        bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
        fixed: Mapping[str, Any] | None = None,
    ) -> None:
        n = validate_integer("n_states", n_states, maximum=MAX_STATES)
        initial = validate_initial(initial)
        rate_names = [
            [f"rate[{i}]" if i == j else f"Q[{i},{j}]" for j in range(n)] for i in range(n)
        ]
        names = sorted((name for row in rate_names for name in row), key=lambda s: s[0] == "Q")
        fixed_values = expand_fixed(fixed, [*names, *(f"initial[{j}]" for j in range(1, n))])
        initial_distribution = (
            None if initial == "stationary" else build_initial_row(initial, n, fixed_values)
        )
        space = declare_rate_space(names, rate_names, initial_distribution, bounds, fixed_values)
        self._specification = specification = MMPPSpecification(
            type(self).__name__, space, n, initial, rate_names, initial_distribution
        )
        stationary = specification.compute_stationary_distribution(np.ones(len(space)))
        if specification.is_stationary and np.isnan(stationary).any():
            raise ModelError(
                "With these zeros in Q, the chain has no unique stationary distribution to start "
                "from. Give initial=[...], or initial='estimate'."
            )
        super().__init__(
            n_states=n,
            initial=initial,
            bounds=read_bounds(bounds) or None,
            fixed=fixed_values or None,
        )

    def score(self, times: Any, params: Any, **options: Unpack[EventOptions]) -> Floats:
        """Compute the log-likelihood.

        Parameters
        ----------
        times : array_like
            The event times.
        params : mapping or array_like
            The parameters' values.
        **options
            The model's data options.

        Returns
        -------
        ndarray
            One value; −inf if the events are impossible.
        """
        return np.array([self.contrast(times, **options).value(self._space.read_point(params))])

    def filter(
        self, times: Any, params: Any, at: Any = None, **options: Unpack[EventOptions]
    ) -> Any:
        """Compute the states' probabilities at each time, given the events up to and at it.

        Parameters
        ----------
        times : array_like
            The event times.
        params : mapping or array_like
            The parameters' values.
        at : array_like, optional
            The times to evaluate at. By default, the events in order of time. After the window, the
            result is a forecast.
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
        return self._create_decoder(times, params, **options).decode_states("filtered", at)

    def smooth(
        self, times: Any, params: Any, at: Any = None, **options: Unpack[EventOptions]
    ) -> Any:
        """Compute the states' probabilities at each time, given all the events.

        Parameters
        ----------
        times : array_like
            The event times.
        params : mapping or array_like
            The parameters' values.
        at : array_like, optional
            The times to evaluate at. By default, the events in order of time. After the window, the
            result is a forecast.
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
        return self._create_decoder(times, params, **options).decode_states("smoothed", at)

    def intensity(
        self, times: Any, params: Any, at: Any = None, **options: Unpack[EventOptions]
    ) -> Any:
        """Compute the expected rate of events at each time, given all the events.

        Parameters
        ----------
        times : array_like
            The event times.
        params : mapping or array_like
            The parameters' values.
        at : array_like, optional
            The times to evaluate at. By default, the events in order of time. After the window, the
            result is a forecast.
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
        return self._create_decoder(times, params, **options).compute_intensity("smoothed", at)

    def residuals(self, times: Any, params: Any, **options: Unpack[EventOptions]) -> Any:
        """Compute the time-rescaled inter-arrival times.

        Parameters
        ----------
        times : array_like
            The event times.
        params : mapping or array_like
            The parameters' values.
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
        return self._create_decoder(times, params, **options).residuals()

    def simulate(
        self,
        params: Any,
        n: int | None = None,
        seed: Seed = None,
        *,
        window: Any = None,
        return_states: bool = False,
    ) -> Any:
        """Simulate event times: either `n` of them, or all those in a window.

        Parameters
        ----------
        params : mapping or array_like
            The parameters' values. A table of k rows gives k data sets.
        n : int, optional
            The number of events. Required unless `window` has an end.
        seed : int or numpy.random.Generator, optional
        window : tuple, optional
            ``(start, end)``, either of which may be None. Without a start, the first event is at 0.
        return_states : bool
            Whether to return the state at each event too.

        Returns
        -------
        ndarray or tuple of ndarray
            The times, or the pair of the times and their states. Several data sets add a first
            axis, or make a list if the window has an end.

        Raises
        ------
        ModelError
            If an argument is invalid, or the simulation would take over 10⁹ events and switches.
        """
        theta, rng = self._space.read_feasible_values(params), create_generator(seed)
        start, end = (
            None if bound is None else validate_float("window", bound)
            for bound in read_window(window)
        )
        thetas, origin = np.atleast_2d(theta), start or 0.0
        if (n is None) == (end is None):
            raise ModelError("Give either the number of events n, or a window=(start, end).")
        count = (
            None if n is None else validate_integer("n", n, maximum=MAX_OUTPUT_SIZE // len(thetas))
        )
        if end is not None:
            validate_float("The window's end", end, above=origin)
        datasets = [
            draw_events(self._specification, row, count, origin, end, start is None, rng)
            for row in thetas
        ]
        times, states = (
            arrays[0] if theta.ndim == 1 else list(arrays) if count is None else np.array(arrays)
            for arrays in zip(*datasets, strict=True)
        )
        return (times, states) if return_states else times

    def information(self, params: Any, *, n: int = 10**6, seed: Seed = 0) -> "pd.DataFrame":
        """Estimate the Fisher information per event from simulated data.

        Parameters
        ----------
        params : mapping or array_like
            The parameters' values.
        n : int
            The number of events to simulate.
        seed : int or numpy.random.Generator, optional

        Returns
        -------
        pandas.DataFrame
            −H″ per inter-arrival time, by parameter name.
        """
        theta = self._space.read_point(params)
        contrast = self.contrast(self.simulate(theta, n, seed))
        return self._space.to_frame(-contrast.hessian(theta) / (n - 1))
