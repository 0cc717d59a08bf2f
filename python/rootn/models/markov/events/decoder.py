"""Infers the hidden state from event times, under given parameters."""

from typing import Any

import numpy as np

from rootn._native import hmm as native
from rootn.arrays import Floats
from rootn.data.containers import unwrap_column
from rootn.errors import DataError
from rootn.models.markov.decoder import MarkovDecoder
from rootn.models.markov.events.specification import MMPPSpecification
from rootn.models.markov.events.times import Events, convert_event_times

MAX_CHUNK_SIZE = 2**20  # matrix entries computed at once, which bounds the memory


class EventDecoder(MarkovDecoder):
    """Results have a row for each event in order of time, or for each of the times `at`."""

    specification: MMPPSpecification
    data: Events

    def __init__(self, specification: MMPPSpecification, data: Events, theta: Floats) -> None:
        super().__init__(specification, data, theta)
        self.rates = np.diag(specification.compute_rate_matrix(theta))

    def compute_state_probabilities(self, kind: str, times: Floats | None = None) -> Floats:
        """Return the "filtered" or "smoothed" (times, N), just after any event at each time."""
        start, end = self.data.window
        if times is not None and len(times):
            if times.min() < start:
                raise DataError("at has a time before the window's start, where no state is known.")
            if times.max() > end:
                return self._extrapolate_probabilities(kind, times, end)
        interval_starts, lengths, event_flags = self.data.build_intervals(
            self.specification.is_stationary, times
        )
        query_times = self.data.times if times is None else times
        interval_indices = np.searchsorted(interval_starts, query_times, side="right") - 1
        return self._run_recursion(kind, lengths, event_flags)[interval_indices]

    def decode_states(self, kind: str, at: Any) -> Any:
        times, index = self._read_query_times(at)
        return self.data.label_output(self.compute_state_probabilities(kind, times), index)

    def compute_intensity(self, kind: str, at: Any) -> Any:
        times, index = self._read_query_times(at)
        return self.data.label_output(
            self.compute_state_probabilities(kind, times) @ self.rates, index, "intensity"
        )

    def residuals(self) -> Any:
        labels = self.data.labels
        index = None if labels is None else labels[self.data.modelled]
        return self.data.label_output(self.compute_rescaled_intervals(), index, "residual")

    def compute_rescaled_intervals(self) -> Floats:
        """Return −log P(a longer wait, given the earlier events), for each inter-arrival time."""
        _, lengths, event_flags = self.data.build_intervals(self.specification.is_stationary)
        probabilities, n = self._run_recursion("filtered", lengths, event_flags), len(self.rates)
        cumulative_hazards, chunk_rows = np.empty(len(lengths)), max(2, MAX_CHUNK_SIZE // n**2)
        for begin in range(0, len(lengths) - 1, chunk_rows):
            chunk = slice(begin, begin + chunk_rows + 1)
            survival_matrices, log_scales = self.specification.process.survival(
                lengths[chunk], self.theta
            )
            survival = np.einsum(
                "ki,kij->k", probabilities[chunk], survival_matrices.reshape(-1, n, n)
            )
            cumulative_hazards[chunk] = -log_scales[:, 0] - np.log(np.maximum(survival, 1e-300))
        event_count = len(self.data.times[self.data.modelled])
        event_intervals = np.flatnonzero(event_flags)[np.count_nonzero(event_flags) - event_count :]
        return np.where(lengths > 0, np.maximum(cumulative_hazards, 0), 0)[event_intervals]

    def _run_recursion(self, kind: str, lengths: Floats, event_flags: Floats) -> Floats:
        chain = self.specification.process.chain(lengths, event_flags)
        probabilities, logliks = chain.compute_state_probabilities(
            self.theta, getattr(native.StateProbabilityKind, kind)
        )
        if not np.isfinite(logliks).all():
            raise DataError(
                "The events are impossible at "
                f"{self.specification.space.format_point(self.theta)}, or their probability "
                "underflows. Make every state reachable from every other."
            )
        return probabilities

    def _extrapolate_probabilities(self, kind: str, times: Floats, end: float) -> Floats:
        """After the window nothing is observed, so the distribution evolves by Q alone."""
        probabilities = self.compute_state_probabilities(kind, np.minimum(times, end))
        is_after_end = times > end
        probabilities[is_after_end] = np.einsum(
            "ki,kij->kj",
            probabilities[is_after_end],
            self.specification.compute_transition_matrices(self.theta, times[is_after_end] - end),
        )
        return probabilities

    def _read_query_times(self, at: Any) -> tuple[Floats | None, Any]:
        if at is None:
            return None, self.data.labels
        values = at if getattr(at := unwrap_column(at), "ndim", None) == 1 else np.ravel(at)
        return convert_event_times(values, "at", self.data.calendar)
