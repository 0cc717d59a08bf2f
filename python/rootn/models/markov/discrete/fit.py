"""The base class of the fits of `HMM` and `SwitchingAR`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from rootn._native import hmm as native
from rootn.arrays import Floats, Seed
from rootn.core.estimate import Estimate
from rootn.data.conversion import as_numbers
from rootn.data.options import SequenceOptions
from rootn.data.reader import count_covariate_rows, read_covariates
from rootn.errors import DataError, ModelError, format_list
from rootn.formula import Expr
from rootn.models.markov.chain_intervals import ChainQuantity
from rootn.models.markov.contrast import MarkovContrast
from rootn.models.markov.discrete.checks import MIN_SEQUENCES_PER_STATE
from rootn.models.markov.discrete.decoder import Decoder, validate_parameters
from rootn.models.markov.discrete.emissions import get_parameter_values
from rootn.models.markov.discrete.forecast import DiscreteForecast
from rootn.models.markov.discrete.plot import plot_stationary
from rootn.models.markov.discrete.specification import DiscreteSpecification
from rootn.models.markov.fit import DeferredValues, MarkovFit, ValueWithStandardError
from rootn.models.markov.space import INEQUALITY_TOLERANCE
from rootn.results.metadata import ContrastMetadata
from rootn.results.predictive import Prediction

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PARAMETER_DRAW_COUNT = 200  # for a forecast with parameter uncertainty
OVERSAMPLING_FACTOR = 10  # near a bound, most draws are rejected


class DiscreteFit[ModelT, DecoderT: Decoder, ForecastT: DiscreteForecast](
    MarkovFit[ModelT, DecoderT]
):
    """What the fits of `HMM` and `SwitchingAR` share."""

    _specification: DiscreteSpecification
    _forecast_type: type[ForecastT]
    _data_keyword = "y"

    def __init__(
        self,
        estimate: Estimate,
        source: MarkovContrast | ContrastMetadata,
        model: ModelT | None = None,
        forecast_origin: Any = None,  # what a fit without data forecasts from
    ) -> None:
        super().__init__(estimate, source, model)
        self._forecast_origin = forecast_origin

    @property
    def initial(self) -> Floats:
        """The distribution of the first state; if covariates set it, that of the first sequence."""
        first_covariates = {
            name: np.array([z]) for name, z in self._source.details["first"].items()
        }
        chain = self._specification.structure.create_unobserved_chain(
            first_covariates, np.arange(2)
        )
        return chain.compute_state_probabilities(
            self._estimate.values, native.StateProbabilityKind.predicted
        )[0][0]

    def transition(self, covariates: Any = None) -> ValueWithStandardError:
        """Estimate the transition matrix.

        Parameters
        ----------
        covariates : DataFrame or mapping, optional
            Values of the transition covariates. With k rows, the result has a first axis of k.

        Returns
        -------
        ValueWithStandardError
            `value` and `se`, of shape (N, N).

        Raises
        ------
        ModelError
            If the transitions depend on covariates, and those are not given.
        """
        return self._estimate_quantity("transition", covariates)

    def stationary(self, covariates: Any = None) -> ValueWithStandardError:
        """Estimate the long-run fraction of time in each state, under constant covariates.

        Parameters
        ----------
        covariates : DataFrame or mapping, optional
            Values of the transition covariates. With k rows, the result has a first axis of k.

        Returns
        -------
        ValueWithStandardError
            `value` and `se`, of shape (N,).

        Raises
        ------
        ModelError
            If the stationary distribution is not unique.
        """
        return self._estimate_quantity("stationary", covariates)

    def dwell_times(self, covariates: Any = None) -> ValueWithStandardError:
        """Estimate the mean number of steps for which each state lasts, 1 / (1 − P[i,i]).

        Parameters
        ----------
        covariates : DataFrame or mapping, optional
            Values of the transition covariates. With k rows, the result has a first axis of k.

        Returns
        -------
        ValueWithStandardError
            `value` and `se`, of shape (N,).
        """
        return self._estimate_quantity("dwell", covariates)

    def score(
        self, y: Any = None, *, pointwise: bool = False, **options: Unpack[SequenceOptions]
    ) -> Any:
        """Compute the log-likelihood of each sequence, or of each row given the rows before it.

        Parameters
        ----------
        y : array_like, Series or DataFrame, optional
            New data. By default, the fitted data.
        pointwise : bool
            Whether to return each row's log predictive density, which is 0 for a missing row.
        **options
            The model's data options.

        Returns
        -------
        ndarray or Series
            One value per sequence, or per row; −inf for one that is impossible.
        """
        decoder = self._create_decoder(y, **options)
        return decoder.score_rows() if pointwise else decoder.score()

    def predict(self, y: Any = None, **options: Unpack[SequenceOptions]) -> Prediction:
        """Compute the distribution of each row, given only the rows before it in its sequence.

        Parameters
        ----------
        y : array_like, Series or DataFrame, optional
            New data, which start from the initial distribution. By default, the fitted data.
        **options
            The model's data options.

        Returns
        -------
        Prediction
            With `mean`, `sd`, `quantile`, `cdf` and `expected_shortfall`, one row per row of `y`.

        Raises
        ------
        DataError
            If the data are impossible under these parameters.
        """
        decoder = self._create_decoder(y, **options)
        rows, names = decoder.data.rows, decoder.structure.emissions.distribution.columns
        label_rows = partial(rows.label_output, columns=names)
        return Prediction(decoder.create_predictive_marginals(), len(rows), label_rows)

    def filter(self, y: Any = None, **options: Unpack[SequenceOptions]) -> Any:
        """Compute the states' probabilities at each row, given the rows up to and including it.

        Parameters
        ----------
        y : array_like, Series or DataFrame, optional
            New data. By default, the fitted data.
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
        return self._create_decoder(y, **options).filter()

    def smooth(self, y: Any = None, **options: Unpack[SequenceOptions]) -> Any:
        """Compute the states' probabilities at each row, given all rows.

        Parameters
        ----------
        y : array_like, Series or DataFrame, optional
            New data. By default, the fitted data.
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
        return self._create_decoder(y, **options).smooth()

    def viterbi(self, y: Any = None, **options: Unpack[SequenceOptions]) -> Any:
        """Find the most likely path of states.

        Parameters
        ----------
        y : array_like, Series or DataFrame, optional
            New data. By default, the fitted data.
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
        return self._create_decoder(y, **options).viterbi()

    def sample_states(
        self, n: int = 1, seed: Seed = None, y: Any = None, **options: Unpack[SequenceOptions]
    ) -> Any:
        """Draw paths of states from their distribution given the data.

        Parameters
        ----------
        n : int
            The number of paths.
        seed : int or numpy.random.Generator, optional
        y : array_like, Series or DataFrame, optional
            New data. By default, the fitted data.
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
        return self._create_decoder(y, **options).sample_states(n, seed)

    def residuals(self, y: Any = None, seed: Seed = 0, **options: Unpack[SequenceOptions]) -> Any:
        """Compute the normal score of each value under its forecast from the earlier rows.

        Parameters
        ----------
        y : array_like, Series or DataFrame, optional
            New data. By default, the fitted data.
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
        return self._create_decoder(y, **options).residuals(seed)

    def forecast(
        self,
        steps: int,
        uncertainty: bool = False,
        *,
        y: Any = None,
        future: Any = None,
        **options: Unpack[SequenceOptions],
    ) -> ForecastT:
        """Forecast the rows that follow one sequence.

        Parameters
        ----------
        steps : int
            The number of rows to forecast.
        uncertainty : bool
            Whether to average over parameters drawn from the estimate's normal distribution.
        y : array_like, Series or DataFrame, optional
            New data. By default, the fitted data.
        future : DataFrame or mapping, optional
            The covariates of those rows. Without `y`, they can be given as `covariates`.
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
        if y is None and future is None:
            future = options.pop("covariates", None)
        specification = self._specification
        thetas = self._draw_parameters() if uncertainty else self._estimate.values[None]
        if y is None and self._forecast_origin is not None and not options:
            origins, reading = [self._forecast_origin] * len(thetas), self._time_reading
        else:
            data = self._create_decoder(y, **options).data
            decoders = (self._decoder_type(specification, data, theta) for theta in thetas)
            origins = [decoder.compute_forecast_origin() for decoder in decoders]
            reading = data.rows.time_reading
        return self._forecast_type(specification, thetas, origins, steps, future, reading)

    def plot_stationary(self, covariates: Mapping[str, Any]) -> "Figure":
        """Plot the effect of a covariate on the stationary probabilities, with 95% intervals.

        Parameters
        ----------
        covariates : mapping
            An array of numbers for that covariate, and one value for each of the others.

        Returns
        -------
        matplotlib.figure.Figure

        Raises
        ------
        ModelError
            Unless exactly one covariate of the transitions has an array.
        """
        stationary = self.stationary(covariates)
        names = [name for name in covariates if np.ndim(covariates[name])]
        if len(names) != 1 or stationary.value.ndim != 2:
            raise ModelError(
                f"covariates has arrays for {names}, but must have one for exactly one covariate "
                "of the transitions."
            )
        return plot_stationary(names[0], as_numbers(covariates[names[0]], names[0]), stationary)

    def _create_decoder(self, data: Any = None, /, **options: Any) -> DecoderT:
        """New dates are placed on the grid of the fitted ones."""
        if data is not None:
            options["previous_reading"] = self._time_reading
        return super()._create_decoder(data, **options)

    def _get_notes(self) -> list[str]:
        notes = super()._get_notes()
        if (count := self._source.details["sequences"]) > 1:
            notes.append(f"The data are {count:,} independent sequences.")
        return notes

    def _get_expected_boundary_parameters(self) -> list[str]:
        """From a few sequences, the estimated initial probabilities are always on a bound."""
        specification = self._specification
        has_few = (
            self._source.details["sequences"] < MIN_SEQUENCES_PER_STATE * specification.n_states
        )
        return specification.initial_parameters if has_few else []

    def _get_constructor_arguments(self) -> dict[str, Any]:
        origin = self._forecast_origin
        if isinstance(self._source, MarkovContrast) and self._source.details["sequences"] == 1:
            with suppress(DataError):  # an autoregression's last values can be missing
                origin = self._create_decoder().compute_forecast_origin()
        return super()._get_constructor_arguments() | {"forecast_origin": origin}

    def _estimate_quantity(
        self, quantity: ChainQuantity, covariates: Any
    ) -> ValueWithStandardError:
        """Return a function of the transition matrix. A large model defers its errors."""
        structure, theta = self._specification.structure, self._estimate.values
        names: Sequence[str] = structure.transitions.columns
        design = self._specification.design
        if names and covariates is None:
            sources = format_list(design.find_sources(names))
            raise ModelError(f"The transitions depend on {sources}: give covariates=.")
        row_count = count_covariate_rows(covariates, names, design)
        transition_covariates = read_covariates(covariates, names, row_count or 1, design)
        validate_parameters(structure, theta, None, transition_covariates, needs_initial=False)
        P = structure.transitions.to_dense(
            structure.bind_transitions(transition_covariates).values(theta)
        )
        rows = 0 if row_count is None else slice(None)  # numbers as covariates give no first axis
        add_errors = partial(self._add_errors, quantity, P, transition_covariates, rows)
        if not self._estimate.deferred_cov:
            return add_errors()
        values, _ = compute_chain_quantity(quantity, P, np.empty((*P.shape, 0)))
        return DeferredValues(values[rows], add_errors)

    def _add_errors(
        self,
        quantity: ChainQuantity,
        P: Floats,
        covariates: Mapping[str, Floats],
        rows: int | slice,
    ) -> ValueWithStandardError:
        structure = self._specification.structure
        _ = self._estimate.cov  # a refusal comes before the gradients, which can be huge
        jacobian = structure.compute_transition_jacobian(covariates, self._estimate.values)
        values, gradients = compute_chain_quantity(
            quantity, P, structure.transitions.to_dense(jacobian)
        )
        return self._create_result(quantity, values[rows], gradients[rows], covariates)

    def _build_rates(self, covariates: Any, row: int) -> list[list[Expr]]:
        known_values = {name: float(column[row]) for name, column in covariates.items()}
        transitions = self._specification.structure.transitions
        return transitions.build_matrix({**self._space.fixed, **known_values})

    def _draw_parameters(self) -> Floats:
        """Return antithetic normal draws, without those under which the model is undefined."""
        center, space = self._estimate.values, self._space
        errors = self._estimate.draw_errors(
            OVERSAMPLING_FACTOR * PARAMETER_DRAW_COUNT, np.random.default_rng(0)
        )
        draws = center + np.stack([errors, -errors], axis=1).reshape(-1, len(center))
        is_valid = ((space.lower <= draws) & (draws <= space.upper)).all(axis=1)
        is_valid &= (space.compute_slacks(draws) >= -INEQUALITY_TOLERANCE).all(axis=1)
        values = get_parameter_values(space, draws)
        emissions = self._specification.structure.emissions
        centers = emissions.bind_states(get_parameter_values(space, center))
        for (distribution, state_values), (_, estimates) in zip(
            emissions.bind_states(values), centers, strict=True
        ):
            if distribution.names <= state_values.keys():
                is_valid &= ~np.isnan(
                    distribution.logpdf(distribution.mean(estimates), state_values)
                )
        return np.vstack([center, draws[is_valid]])[:PARAMETER_DRAW_COUNT]


def compute_chain_quantity(
    quantity: ChainQuantity, P: Floats, gradients: Floats
) -> tuple[Floats, Floats]:
    """Return the values and gradients, from (k, N, N) matrices and their (k, N, N, p) gradients."""
    if quantity == "transition":
        return P, gradients
    if quantity == "dwell":
        exit_probabilities = (P * (1 - np.eye(P.shape[1]))).sum(axis=2)
        with np.errstate(divide="ignore", invalid="ignore"):
            dwell_gradients = np.einsum("kiip->kip", gradients) / exit_probabilities[..., None] ** 2
            return 1 / exit_probabilities, dwell_gradients
    probabilities, deviation_matrices = map(np.array, zip(*map(native.stationary, P), strict=True))
    if np.isnan(probabilities).any():
        raise ModelError("The fitted transitions have no unique stationary distribution.")
    flow_gradients = np.einsum("ki,kijp->kjp", probabilities, gradients)
    return probabilities, np.einsum("kjl,kjp->klp", deviation_matrices, flow_gradients)
