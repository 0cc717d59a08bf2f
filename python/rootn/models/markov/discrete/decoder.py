"""Infers the hidden states from data, under given parameters."""

from typing import Any, NoReturn

import numpy as np

from rootn._native import hmm as native
from rootn.arrays import Floats, Ints, Seed
from rootn.distributions.branch_cut import jitter_angles_on_cut
from rootn.errors import DataError, ModelError
from rootn.models.markov.decoder import MarkovDecoder
from rootn.models.markov.discrete.emissions import get_parameter_values
from rootn.models.markov.discrete.observations import Observations
from rootn.models.markov.discrete.specification import DiscreteSpecification
from rootn.models.markov.discrete.structure import ChainStructure
from rootn.results.marginals import Marginals, MixtureMarginals
from rootn.validation import MAX_OUTPUT_SIZE, create_generator, validate_integer


class Decoder(MarkovDecoder):
    """`score` to `residuals` implement the public methods, and follow the user's row labels."""

    specification: DiscreteSpecification
    data: Observations

    def __init__(
        self, specification: DiscreteSpecification, data: Observations, theta: Floats
    ) -> None:
        super().__init__(specification, data, theta)
        self.structure = specification.structure
        self._chain = self.structure.create_chain(data)

    def score(self) -> Floats:
        logliks = self._chain.log_likelihoods(self.theta)
        if np.isnan(logliks).any():
            self._raise_nonfinite_likelihood()
        return logliks

    def score_rows(self) -> Any:
        terms = native.ChainContrast(self._chain).terms(self.theta)
        if np.isnan(terms).any():
            self._raise_nonfinite_likelihood()
        return self.data.rows.label_output(terms)

    def create_predictive_marginals(self) -> Marginals:
        """Return the distribution of each row, given the rows before it."""
        emissions, covariates = self.structure.emissions, self.data.rows.covariates
        values = get_parameter_values(self.structure.space, self.theta) | dict(covariates)
        weights = self.compute_state_probabilities("predicted")
        return MixtureMarginals.from_joint(weights[None], emissions.bind_states(values))

    def compute_state_probabilities(self, kind: str) -> Floats:
        """Return the "predicted", "filtered" or "smoothed" (T, N), in the order of `data.rows`."""
        probabilities, logliks = self._chain.compute_state_probabilities(
            self.theta, getattr(native.StateProbabilityKind, kind)
        )
        if not np.isfinite(logliks).all():
            self._raise_nonfinite_likelihood()
        return probabilities

    def filter(self) -> Any:
        return self.data.rows.label_output(self.compute_state_probabilities("filtered"))

    def smooth(self) -> Any:
        return self.data.rows.label_output(self.compute_state_probabilities("smoothed"))

    def compute_forecast_origin(self) -> Any:
        """Return what a forecast needs: here, the filtered probabilities of the last state."""
        self._require_one_sequence()
        return self.compute_state_probabilities("filtered")[-1].copy()

    def compute_mean_transitions(self) -> Floats:
        """Return the (N, N) transition matrix, averaged over the rows of covariates."""
        entries = self.structure.bind_transitions(self.data.transition_covariates).values(
            self.theta
        )
        return self.structure.transitions.to_dense(entries.mean(axis=0, keepdims=True))[0]

    def viterbi(self) -> Any:
        return self.data.rows.label_output(self.find_viterbi_path())

    def find_viterbi_path(self) -> Ints:
        path, is_possible = self._chain.viterbi(self.theta)
        if not is_possible:
            self._raise_nonfinite_likelihood()
        return path

    def sample_states(self, n: int, seed: Seed) -> Any:
        row_count = len(self.data.rows)
        count = validate_integer("n", n, maximum=MAX_OUTPUT_SIZE // row_count)
        if not np.isfinite(self.score()).all():
            self._raise_nonfinite_likelihood()
        uniforms = create_generator(seed).random((count, row_count))
        return self.data.rows.label_output(self._chain.sample_paths(self.theta, True, uniforms).T).T

    def residuals(self, seed: Seed) -> Any:
        scores = self.compute_normal_scores(seed)
        columns = self.structure.emissions.distribution.columns
        return self.data.rows.label_output(scores[:, 0] if len(columns) == 1 else scores, columns)

    def compute_normal_scores(self, seed: Seed) -> Floats:
        """Return the normal score of each value under its one-step forecast, as (T, columns)."""
        from scipy.special import ndtri

        predicted, observed = self.compute_state_probabilities("predicted"), self.data.rows.values
        values = (
            get_parameter_values(self.structure.space, self.theta) | self.get_emission_covariates()
        )
        lower_tail, upper_tail, point_mass = np.zeros((3, *observed.shape))
        states, rng = self.structure.emissions.bind_states(values), create_generator(seed)
        columns = [
            jitter_angles_on_cut(marginal, y, states[0][1], rng)
            for marginal, y in zip(states[0][0].get_marginals(), observed.T, strict=True)
        ]
        for j, (distribution, state_values) in enumerate(states):
            for c, marginal in enumerate(distribution.get_marginals()):
                y, weights = columns[c], predicted[:, j]
                # Tail probabilities are expensive, so each distinct count is evaluated once.
                has_repeats = marginal.is_discrete and not self.structure.emissions.covariates
                y, inverse = np.unique(y, return_inverse=True) if has_repeats else (y, slice(None))
                lower = marginal.cdf_left_limit(y, state_values)
                lower_tail[:, c] += weights * lower[inverse]
                upper_tail[:, c] += weights * (upper := marginal.sf(y, state_values))[inverse]
                if marginal.is_discrete or marginal.has_atom_at_zero:
                    mass = (
                        np.exp(marginal.logpdf(y, state_values))
                        if marginal.is_discrete
                        else (y == 0) * (1 - lower - upper)
                    )
                    point_mass[:, c] += weights * mass[inverse]
        uniforms = rng.random(point_mass.shape) if point_mass.any() else 0
        lower_tail = lower_tail + uniforms * point_mass
        upper_tail = upper_tail + (1 - uniforms) * point_mass
        tiny = np.finfo(float).tiny
        scores = np.where(
            lower_tail < upper_tail,
            ndtri(lower_tail.clip(tiny, 1)),
            -ndtri(upper_tail.clip(tiny, 1)),
        )
        return np.where(np.isnan(observed), np.nan, scores)

    def get_emission_covariates(self) -> dict[str, Floats]:
        return {name: self.data.columns[name] for name in self.structure.emissions.covariates}

    def _require_one_sequence(self) -> None:
        if (count := len(self.data.rows.offsets) - 1) > 1:
            raise ModelError(
                f"A forecast continues one sequence, but there are {count}. Give one as y."
            )

    def _raise_nonfinite_likelihood(self) -> NoReturn:
        """Raise the error that explains why the likelihood is not finite."""
        structure, rows = self.structure, self.data.rows
        validate_parameters(
            structure,
            self.theta,
            self.get_emission_covariates(),
            self.data.transition_covariates,
            rows.format_row_label,
        )
        probabilities, _ = self._chain.compute_state_probabilities(
            self.theta, native.StateProbabilityKind.filtered
        )
        sums = probabilities.sum(axis=1)
        row = int(np.argmin(sums > 0))
        value = rows.values[row, 0] if rows.values.shape[1] == 1 else rows.values[row]
        if sums[row] == 0:
            raise DataError(
                f"The data is {value} at {rows.format_row_label(row)}, which these parameters make "
                "impossible after the rows before it. Mark it as missing, or change the parameters."
            )
        raise DataError(
            f"The data is {value} at {rows.format_row_label(row)}, where the density is undefined."
        )


def validate_parameters(
    structure: ChainStructure,
    theta: Floats,
    emission_covariates: dict[str, Floats] | None,
    transition_covariates: dict[str, Floats],
    format_row_label: Any = "row {}".format,
    needs_initial: bool = True,
) -> None:
    """Raise if a formula is outside its range, or if there is no initial distribution."""
    space, transitions = structure.space, structure.transitions
    for j, (distribution, state_values) in enumerate(
        structure.emissions.bind_states(
            get_parameter_values(space, theta) | (emission_covariates or {})
        )
    ):
        try:
            distribution.validate_arguments(state_values, format_row_label)
        except (ModelError, DataError) as error:
            raise type(error)(f"In state {j}, {error}") from None
    probabilities = structure.bind_transitions(transition_covariates).values(theta)
    for row, entry in np.argwhere(np.isnan(probabilities))[:1]:
        i, j = transitions.entries[entry]
        rule = f"P[{i},{j}] is negative or undefined"
        if transition_covariates:
            raise DataError(
                f"{rule} at {format_row_label(row)}. Use a formula that stays within 0 and 1."
            )
        raise ModelError(f"{rule} at {space.format_point(theta)}.")
    if not needs_initial:
        return
    first_covariates = {name: z[:1] for name, z in transition_covariates.items()}
    chain = structure.create_unobserved_chain(first_covariates, np.arange(2))
    initial, _ = chain.compute_state_probabilities(theta, native.StateProbabilityKind.predicted)
    if np.isnan(initial).any():
        raise ModelError(
            f"The initial distribution is negative or undefined at {space.format_point(theta)}."
            if structure.initial
            else "These transitions have no unique stationary distribution to start from. "
            "Give initial=."
        )
