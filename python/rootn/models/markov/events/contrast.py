"""The likelihood of event times."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from rootn._native import inference
from rootn._native import streams as native
from rootn.arrays import Floats, Seed
from rootn.core.batch import EagerBatch
from rootn.core.contrast import Batch
from rootn.data.fingerprint import compute_fingerprint
from rootn.errors import DataError
from rootn.models.markov.contrast import MarkovContrast
from rootn.models.markov.events.simulation import draw_events
from rootn.models.markov.events.specification import MMPPSpecification
from rootn.models.markov.events.times import Events
from rootn.validation import create_generator

MAX_TIE_FRACTION = 0.02  # with more, ties are the likely cause of a failed search


class EventContrast(MarkovContrast):
    """Its terms are the log-densities of the inter-arrival times, each given the earlier ones."""

    specification: MMPPSpecification
    data: Events

    def build_kernel(self) -> inference.Contrast:
        specification = self.specification
        _, lengths, event_flags = self.data.build_intervals(specification.is_stationary)
        is_conditional = specification.is_stationary and self.data.start is None
        return native.EventLikelihood(
            specification.process, lengths, event_flags, is_conditional, specification.search_hints
        )

    @cached_property
    def fingerprint(self) -> str:
        return compute_fingerprint(self.data.times, self.data.window)

    @property
    def details(self) -> Mapping[str, Any]:
        events, (start, end) = self.data, self.data.window
        return {
            "span": end - start,
            "ties": int(np.count_nonzero(np.diff(events.times) == 0)),
            "unit": events.calendar.unit.text if events.calendar else None,
            "given_first": events.start is None,
        }

    def explain_failure(self) -> str:
        tie_count, event_count = self.details["ties"], len(self.data.times)
        if tie_count <= MAX_TIE_FRACTION * event_count:
            return ""
        return (
            f"{tie_count:,} of the {event_count:,} events have the time of the one before. Ties "
            "make the likelihood unbounded, and no regular maximum was found. If the times were "
            "rounded, spread each over its unit at random, or fit the counts per unit with "
            "rn.HMM(rn.dist.Poisson())."
        )

    def simulate_like(self, theta: Floats, count: int, seed: Seed) -> Batch:
        """The data sets have the same window if it has an end, and else as many events."""
        events, rng = self.data, create_generator(seed)
        n = len(events.times) if events.end is None else None
        origin = events.window[0]
        simulated_times = [
            draw_events(
                self.specification, theta, n, origin, events.end, events.start is None, rng
            )[0]
            for _ in range(count)
        ]
        datasets = (replace(events, times=times, labels=None) for times in simulated_times)
        return EagerBatch(self.space, self.replace_data, datasets)

    def validate_for_fitting(self) -> None:
        if (count := self.nobs or 0) < len(self.space):
            raise DataError(
                f"There are too few data: {count} inter-arrival time(s) for {len(self.space)} "
                "parameter(s)."
            )
