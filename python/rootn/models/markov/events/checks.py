"""Checks the time-rescaled inter-arrival times, and how often each state is visited."""

import math

import numpy as np

from rootn.diagnostics.residuals import MIN_RESIDUAL_COUNT, check_dependence
from rootn.errors import format_list
from rootn.models.markov.discrete.checks import MIN_VISIT_COUNT
from rootn.models.markov.events.decoder import EventDecoder
from rootn.results.check import SIGNIFICANCE_LEVEL, Check

MIN_KOLMOGOROV_DISTANCE = 0.02  # a smaller misfit is harmless, even if it is significant
OCCUPANCY_GRID_SIZE = 2000  # times at which the states' probabilities are averaged


def run_event_checks(decoder: EventDecoder) -> list[Check]:
    from scipy.special import ndtri

    checks = [check_visits(decoder)] if len(decoder.rates) > 1 else []
    uniforms = -np.expm1(-decoder.compute_rescaled_intervals())
    if (n := len(uniforms)) < MIN_RESIDUAL_COUNT:
        return checks
    distance = np.abs(np.sort(uniforms) - (np.arange(n) + 0.5) / n).max() + 0.5 / n
    critical_distance = math.sqrt(math.log(2 / SIGNIFICANCE_LEVEL) / (2 * n))
    rescaling = Check.create(
        "rescaling",
        distance,
        distance > max(MIN_KOLMOGOROV_DISTANCE, critical_distance),
        f"The time-rescaled inter-arrival times are at a Kolmogorov distance of {distance:.3g} "
        "from Exp(1).",
        "Try more states. If the times were rounded, spread each over its unit at random.",
    )
    scores = ndtri(uniforms.clip(0.25 / n, 1 - 0.25 / n))[:, None]
    remedy = "The states do not explain all the clustering. Try more states."
    return [*checks, rescaling, check_dependence(scores, remedy)]


def check_visits(decoder: EventDecoder) -> Check:
    """A state's switching rates are estimated from its visits."""
    start, end = decoder.data.window
    grid = np.linspace(start, end, OCCUPANCY_GRID_SIZE)
    durations = (end - start) * decoder.compute_state_probabilities("smoothed", grid).mean(axis=0)
    switch_rates = decoder.specification.compute_rate_matrix(decoder.theta) * (
        1 - np.eye(len(durations))
    )
    visit_counts = np.maximum(durations * switch_rates.sum(axis=1), durations @ switch_rates)
    rare_states, j = np.flatnonzero(visit_counts < MIN_VISIT_COUNT), visit_counts.argmin()
    return Check.create(
        "visits",
        visit_counts[j],
        len(rare_states),
        f"The least visited state, {j}, has about {visit_counts[j]:.3g} visits.",
        f"There are too few visits in state(s) {format_list(rare_states)} for the usual standard "
        "errors of Q. Use conf_int(), or fewer states.",
    )
