"""The base class of `HMM` and `SwitchingAR`."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from rootn.arrays import Floats, Ints, Seed
from rootn.data.options import SequenceOptions
from rootn.data.reader import count_covariate_rows, read_covariates
from rootn.errors import ModelError
from rootn.models.markov.discrete.decoder import Decoder
from rootn.models.markov.discrete.forecast import DiscreteForecast
from rootn.models.markov.discrete.specification import DiscreteSpecification
from rootn.models.markov.model import MarkovModel
from rootn.results.fit import Fit
from rootn.validation import MAX_OUTPUT_SIZE, create_generator, validate_integer

if TYPE_CHECKING:
    import pandas as pd

DEFAULT_INFORMATION_ROWS = 10**6  # for a Monte Carlo error under 1%


class DiscreteModel[FitT: Fit, ForecastT: DiscreteForecast](MarkovModel[FitT, Decoder]):
    """A model whose hidden chain takes one step per row. Its methods take given parameters."""

    _specification: DiscreteSpecification
    _forecast_type: type[ForecastT]

    @property
    def _covariate_names(self) -> Sequence[str]:
        return self._design.find_sources(self._specification.covariates)

    def score(
        self,
        y: Any = None,
        params: Any = None,
        *,
        log_emissions: Any = None,
        **options: Unpack[SequenceOptions],
    ) -> Floats:
        """Compute the log-likelihood of each sequence.

        Parameters
        ----------
        y : array_like, Series or DataFrame
            The observations.
        params : mapping or array_like
            The parameters' values.
        log_emissions : array_like or DataFrame, shape (T, N), optional
            For an `HMM`, instead of `y`: the log-density of each row in each state, from any model.
        **options
            The model's data options.

        Returns
        -------
        ndarray
            One value per sequence; −inf if it is impossible.
        """
        return self._select_decoder(y, log_emissions, params, **options).score()

    def filter(
        self,
        y: Any = None,
        params: Any = None,
        *,
        log_emissions: Any = None,
        **options: Unpack[SequenceOptions],
    ) -> Any:
        """Compute the states' probabilities at each row, given the rows up to and including it.

        Parameters
        ----------
        y : array_like, Series or DataFrame
            The observations.
        params : mapping or array_like
            The parameters' values.
        log_emissions : array_like or DataFrame, shape (T, N), optional
            For an `HMM`, instead of `y`: the log-density of each row in each state, from any model.
        **options
            The model's data options.

        Returns
        -------
        ndarray or DataFrame
            Of shape (T, N).

        Raises
        ------
        DataError
            If the data are impossible under these parameters.
        """
        return self._select_decoder(y, log_emissions, params, **options).filter()

    def smooth(
        self,
        y: Any = None,
        params: Any = None,
        *,
        log_emissions: Any = None,
        **options: Unpack[SequenceOptions],
    ) -> Any:
        """Compute the states' probabilities at each row, given all rows.

        Parameters
        ----------
        y : array_like, Series or DataFrame
            The observations.
        params : mapping or array_like
            The parameters' values.
        log_emissions : array_like or DataFrame, shape (T, N), optional
            For an `HMM`, instead of `y`: the log-density of each row in each state, from any model.
        **options
            The model's data options.

        Returns
        -------
        ndarray or DataFrame
            Of shape (T, N).

        Raises
        ------
        DataError
            If the data are impossible under these parameters.
        """
        return self._select_decoder(y, log_emissions, params, **options).smooth()

    def viterbi(
        self,
        y: Any = None,
        params: Any = None,
        *,
        log_emissions: Any = None,
        **options: Unpack[SequenceOptions],
    ) -> Any:
        """Find the most likely path of states.

        Parameters
        ----------
        y : array_like, Series or DataFrame
            The observations.
        params : mapping or array_like
            The parameters' values.
        log_emissions : array_like or DataFrame, shape (T, N), optional
            For an `HMM`, instead of `y`: the log-density of each row in each state, from any model.
        **options
            The model's data options.

        Returns
        -------
        ndarray or Series
            The state at each row.

        Raises
        ------
        DataError
            If the data are impossible under these parameters.
        """
        return self._select_decoder(y, log_emissions, params, **options).viterbi()

    def sample_states(
        self, y: Any, params: Any, n: int = 1, seed: Seed = None, **options: Unpack[SequenceOptions]
    ) -> Any:
        """Draw paths of states from their distribution given the data.

        Parameters
        ----------
        y : array_like, Series or DataFrame
            The observations.
        params : mapping or array_like
            The parameters' values.
        n : int
            The number of paths.
        seed : int or numpy.random.Generator, optional
        **options
            The model's data options.

        Returns
        -------
        ndarray or DataFrame
            Of shape (n, T).

        Raises
        ------
        DataError
            If the data are impossible under these parameters.
        """
        return self._create_decoder(y, params, **options).sample_states(n, seed)

    def residuals(
        self, y: Any, params: Any, seed: Seed = 0, **options: Unpack[SequenceOptions]
    ) -> Any:
        """Compute the normal score of each value under its forecast from the earlier rows.

        Parameters
        ----------
        y : array_like, Series or DataFrame
            The observations.
        params : mapping or array_like
            The parameters' values.
        seed : int or numpy.random.Generator, optional
            For the residuals of discrete values, which are randomised.
        **options
            The model's data options.

        Returns
        -------
        ndarray, Series or DataFrame
            Pseudo-residuals, which are independent standard normals if the model holds.

        Raises
        ------
        DataError
            If the data are impossible under these parameters.
        """
        return self._create_decoder(y, params, **options).residuals(seed)

    def forecast(
        self,
        y: Any,
        params: Any,
        steps: int,
        *,
        future: Any = None,
        **options: Unpack[SequenceOptions],
    ) -> ForecastT:
        """Forecast the rows that follow one sequence.

        Parameters
        ----------
        y : array_like, Series or DataFrame
            The observations.
        params : mapping or array_like
            The parameters' values.
        steps : int
            The number of rows to forecast.
        future : DataFrame or mapping, optional
            The covariates of those rows.
        **options
            The model's data options.

        Returns
        -------
        Forecast
            With the states' probabilities as `states`.

        Raises
        ------
        ModelError
            If the data have several sequences.
        """
        decoder = self._create_decoder(y, params, **options)
        origins = [decoder.compute_forecast_origin()]
        return self._forecast_type(self._specification, decoder.theta[None], origins, steps, future)

    def simulate(
        self,
        params: Any,
        n: int | None = None,
        seed: Seed = None,
        *,
        covariates: Any = None,
        lengths: Sequence[int] | None = None,
        return_states: bool = False,
    ) -> Any:
        """Simulate data.

        Parameters
        ----------
        params : mapping or array_like
            The parameters' values. A table of k rows gives k data sets.
        n : int, optional
            The number of rows. By default, the sum of `lengths`.
        seed : int or numpy.random.Generator, optional
        covariates : DataFrame or mapping, optional
            A column for each covariate, with n values or one.
        lengths : sequence of int, optional
            The row counts of independent sequences.
        return_states : bool
            Whether to return the hidden states too.

        Returns
        -------
        ndarray or tuple of ndarray
            The data, or the pair of the data and their states.

        Raises
        ------
        ModelError
            If a parameter is outside its range, or `lengths` do not add up to `n`.

        Examples
        --------
        >>> model = rn.HMM(rn.dist.Normal(sd=1), n_states=2)
        >>> params = {"mean": [0, 20], "P": [[0.9, 0.1], [0.2, 0.8]]}
        >>> y, states = model.simulate(params, 100, seed=0, return_states=True)
        >>> np.array_equal(model.viterbi(y, params), states)
        True
        """
        theta, rng = self._space.read_feasible_values(params), create_generator(seed)
        thetas = np.atleast_2d(theta)
        given_lengths = np.ravel(() if lengths is None else lengths).tolist()
        sizes = [validate_integer("lengths", size) for size in given_lengths]
        row_count = sum(sizes) if n is None and sizes else n
        row_count = validate_integer("n", row_count, maximum=MAX_OUTPUT_SIZE // len(thetas))
        if sizes and sum(sizes) != row_count:
            raise ModelError(f"lengths add up to {sum(sizes)}, but n is {row_count}.")
        offsets = np.cumsum([0, *(sizes or [row_count])])
        columns = read_covariates(
            covariates, self._specification.covariates, row_count, self._design
        )
        if (thetas == thetas[0]).all():
            data, states = self._draw_series(thetas[0], len(thetas), offsets, columns, rng)
        else:
            datasets = [self._draw_series(row, 1, offsets, columns, rng) for row in thetas]
            data, states = map(np.concatenate, zip(*datasets, strict=True))
        data, states = (data[0], states[0]) if theta.ndim == 1 else (data, states)
        data = self._specification.structure.emissions.distribution.decode(data)
        return (data, states) if return_states else data

    def information(
        self, params: Any, *, n: int | None = None, covariates: Any = None, seed: Seed = 0
    ) -> "pd.DataFrame":
        """Estimate the Fisher information per observation from simulated data.

        Parameters
        ----------
        params : mapping or array_like
            The parameters' values.
        n : int, optional
            The number of rows to simulate: by default that of `covariates`, or else a million.
        covariates : DataFrame or mapping, optional
            A column for each covariate, with n values or one.
        seed : int or numpy.random.Generator, optional

        Returns
        -------
        pandas.DataFrame
            −H''/n, by parameter name.
        """
        theta = self._space.read_point(params)
        if n is None:
            count = count_covariate_rows(covariates, self._covariate_names) or 1
            n = DEFAULT_INFORMATION_ROWS if count == 1 else count
        y = self.simulate(theta, n, seed, covariates=covariates)
        hessian = self._create_contrast(y, covariates=covariates).kernel.derivatives(theta)[2]
        return self._space.to_frame(-hessian / n)

    def _select_decoder(
        self, y: Any, log_emissions: Any, params: Any, /, **options: Any
    ) -> Decoder:
        if (y is None) == (log_emissions is None) or (params is None and y is not None):
            raise ModelError("Give params, and either the data y or log_emissions=.")
        if log_emissions is None:
            return self._create_decoder(y, params, **options)
        return self._create_log_emission_decoder(
            log_emissions, {} if params is None else params, **options
        )

    def _create_log_emission_decoder(
        self, log_emissions: Any, params: Any, /, **options: Any
    ) -> Decoder:
        raise ModelError(f"{type(self).__name__} does not take log_emissions=. Use rn.HMM.")

    @abstractmethod
    def _draw_series(
        self,
        theta: Floats,
        count: int,
        offsets: Ints,
        covariates: Mapping[str, Floats],
        rng: np.random.Generator,
    ) -> tuple[Floats, Ints]:
        """Simulate `count` data sets and their states. One column has no axis of its own."""
