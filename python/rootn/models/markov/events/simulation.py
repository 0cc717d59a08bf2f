"""Simulates event times."""

import math

import numpy as np

from rootn._native import streams as native
from rootn.arrays import Floats, Ints
from rootn.errors import ModelError
from rootn.models.markov.events.specification import MMPPSpecification

MAX_STEPS = 10**9  # events and switches in one simulation


def draw_events(
    specification: MMPPSpecification,
    theta: Floats,
    count: int | None,
    origin: float,
    end: float | None,
    starts_with_event: bool,
    rng: np.random.Generator,
) -> tuple[Floats, Ints]:
    """Simulate the times and states of `count` events, or of those up to `end`.

    If `starts_with_event`, the first is at `origin`.
    """
    intensities = specification.compute_rate_matrix(theta)
    stationary = specification.compute_stationary_distribution(theta)
    rates, span = np.diag(intensities), math.inf if end is None else end - origin
    if specification.is_stationary:
        initial = stationary * rates if starts_with_event else stationary
    else:
        initial = specification.initial_map @ np.append(theta, 1)
    initial = np.maximum(initial, 0)
    occupancy = np.where(np.isnan(stationary), 1 / specification.n_states, stationary)
    mean_rate, point = occupancy @ rates, specification.space.format_point(theta)
    if not initial.sum() > 0 or (count and not mean_rate):
        raise ModelError(
            f"At {point}, there is no unique stationary distribution with events in it."
        )
    expected_steps = (count / mean_rate if count else span) * occupancy @ intensities.sum(axis=1)
    if expected_steps > MAX_STEPS:
        raise ModelError(
            f"At {point}, that takes about {expected_steps:.2g} events and switches; the limit is "
            f"{MAX_STEPS:.0e}."
        )
    state = int(rng.choice(specification.n_states, p=initial / initial.sum()))
    max_count = count or MAX_STEPS
    seed = int(rng.integers(2**63))
    times, states = native.simulate_events(
        intensities, state, max_count - starts_with_event, span, seed
    )
    if starts_with_event:
        times, states = np.append(0, times), np.append(state, states)
    if count and len(times) < count:
        raise ModelError(f"At {point}, the events stop after {len(times)}. Give a window.")
    return origin + times, states
