"""Checks whether a fitted chain mixes, and visits every state often enough."""

import math

import numpy as np

from rootn.arrays import Floats
from rootn.errors import format_list
from rootn.models.markov.discrete.decoder import Decoder
from rootn.results.check import Check

# The usual minimum sample sizes for a normal approximation: for a state's transitions, for its
# distribution, and for its initial probability. A visit is an unbroken run of one state.
MIN_VISIT_COUNT = 10
MIN_ROWS_PER_STATE = 30
MIN_SEQUENCES_PER_STATE = 10


def check_primitivity(P: Floats) -> Check:
    """Find the least k for which Pᵏ has no zero. Wielandt's bound on it is below N²."""
    pattern = high_power = np.sign(P)
    for _ in range(2 * len(P).bit_length()):
        high_power = np.sign(high_power @ high_power)
    if not high_power.all():
        return Check(
            "primitivity",
            math.inf,
            True,
            "No power of P is positive: the chain is periodic, or has states to which it cannot "
            "return. One long sequence then does not make the estimates normal; many sequences do.",
        )
    power, steps = pattern, 1
    while not power.all():
        power, steps = np.sign(power @ pattern), steps + 1
    return Check("primitivity", steps, False, f"Any state leads to any other in {steps} step(s).")


def compute_contraction_coefficient(P: Floats) -> float:
    """Return Birkhoff's bound on the factor by which a step shrinks Hilbert's distance."""
    if not P.all():
        return 1.0
    logs = np.log(P)
    return math.tanh(max(np.ptp(logs - row, axis=1).max() for row in logs) / 4)


def check_visits(decoder: Decoder, P: Floats) -> Check:
    """A state's transitions are estimated from its visits, and its distribution from its rows."""
    smoothed = decoder.compute_state_probabilities("smoothed")
    row_counts = smoothed.sum(axis=0)
    final_counts = smoothed[decoder.data.rows.offsets[1:] - 1].sum(axis=0)
    visit_counts = (row_counts - final_counts) * (1 - np.diag(P)) + final_counts
    is_rare = (visit_counts < MIN_VISIT_COUNT) | (row_counts < MIN_ROWS_PER_STATE)
    j = visit_counts.argmin()
    return Check.create(
        "visits",
        visit_counts[j],
        is_rare.any(),
        f"The least visited state, {j}, has about {visit_counts[j]:.3g} visits and "
        f"{row_counts[j]:.0f} rows.",
        f"There are too few data in state(s) {format_list(np.flatnonzero(is_rare))} for the usual "
        "standard errors. Use fewer states, share parameters between them, or use more data.",
    )
