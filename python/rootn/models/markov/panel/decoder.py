"""Infers the true states of a panel, under given parameters."""

from dataclasses import replace
from typing import Any

import numpy as np

from rootn._native import hmm as native
from rootn.arrays import Floats, Ints
from rootn.errors import DataError
from rootn.models.markov.panel.observations import Panel
from rootn.models.markov.panel.specification import MultiStateSpecification


class PanelDecoder:
    """The public results follow the user's rows, and are missing before a subject's first state."""

    def __init__(self, specification: MultiStateSpecification, data: Panel, theta: Floats) -> None:
        self.specification, self.data, self.theta = specification, data, theta
        self._chain = specification.create_chain(data)

    def score(self) -> Floats:
        logliks = self._chain.log_likelihoods(self.theta)
        if np.isnan(logliks).any():
            self._validate_parameters()
        return logliks

    def score_rows(self) -> Any:
        """Return each row's log-density given the subject's earlier rows, or NaN if it has none."""
        specification, data, theta = self.specification, self.data, self.theta
        generator, n = specification.generator, len(specification.states)
        steps = replace(data.create_steps(None, None), can_merge=False)
        entries = generator.create_step_term(specification.rate_terms, steps, False).values(theta)
        sources, targets = generator.entries.T
        flows = self.compute_state_probabilities("filtered")[:, sources] * entries
        predicted = np.roll(flows @ np.eye(n)[targets], 1, axis=0)
        is_scored = data.is_follow_up
        if specification.initial:
            predicted[data.first_rows] = specification.compute_initial_distribution(theta)
            is_scored = data.is_observed
        emissions = specification.states.members @ specification.compute_error_matrix(theta).T
        densities = (predicted * emissions[data.codes]).sum(axis=1)
        # A missing row has a term only if it rules out an exact entry. The next row gets that.
        totals = np.log(np.where(is_scored | (data.has_begun & ~data.is_observed), densities, 1))
        terms = np.full(len(totals), np.nan)
        terms[is_scored] = np.diff(totals.cumsum()[is_scored], prepend=0)
        return data.rows.label_output(terms)

    def filter(self) -> Any:
        return label_states(
            self.specification, self.data, self.compute_state_probabilities("filtered")
        )

    def smooth(self) -> Any:
        return label_states(
            self.specification, self.data, self.compute_state_probabilities("smoothed")
        )

    def viterbi(self) -> Any:
        return label_states(self.specification, self.data, self.find_viterbi_path())

    def find_viterbi_path(self) -> Ints:
        path, is_possible = self._chain.viterbi(self.theta)
        if not is_possible:
            self.require_possible_data()
        return path

    def compute_state_probabilities(self, kind: str) -> Floats:
        """Return the "filtered" or "smoothed" (T, N), in the order of `data.rows`."""
        probabilities, logliks = self._chain.compute_state_probabilities(
            self.theta, getattr(native.StateProbabilityKind, kind)
        )
        if not np.isfinite(logliks).all():
            self.require_possible_data()
        return probabilities

    def require_possible_data(self) -> None:
        """Raise DataError at the first row that has probability 0, given the earlier ones."""
        self._validate_parameters()
        data, values = self.data, self.specification.states.values.tolist()
        probabilities, _ = self._chain.compute_state_probabilities(
            self.theta, native.StateProbabilityKind.filtered
        )
        if (is_impossible := data.is_observed & ~(probabilities.sum(axis=1) > 0)).any():
            row = int(is_impossible.argmax())
            keys = data.rows.sequence_keys
            subject = f" of subject {keys[data.subjects[row]]!r}" if keys else ""
            history = (
                f"after {values[data.previous_codes[row]]!r} and the earlier rows"
                if data.is_follow_up[row]
                else "as the first state"
            )
            raise DataError(
                f"The state{subject} is {values[data.codes[row]]!r} at "
                f"{data.rows.format_row_label(row)}, which is impossible {history}. Correct the "
                "row, or allow it in transitions= or misclassification=."
            )

    def _validate_parameters(self) -> None:
        self.specification.compute_rates(self.theta, self.data.covariates)
        self.specification.compute_error_matrix(self.theta)


def label_states(specification: MultiStateSpecification, data: Panel, values: Any) -> Any:
    """Give a path, or a table of the states' probabilities, the user's labels."""
    if values.ndim == 1:
        return data.rows.label_output(specification.states.decode(values, data.has_begun))
    values[~data.has_begun] = np.nan
    return data.rows.label_output(values, list(specification.states.labels))
