"""Simulates a panel at given visits, jump by jump."""

from dataclasses import replace

import numpy as np

from rootn.arrays import Floats, Ints
from rootn.data.table import ObservationTable
from rootn.errors import ModelError
from rootn.models.markov.panel.observations import Panel
from rootn.models.markov.panel.specification import MultiStateSpecification

MAX_JUMPS = 100_000  # of one subject; each is a step of a Python loop


def simulate_panel(
    specification: MultiStateSpecification,
    theta: Floats,
    visits: ObservationTable,
    first_states: Ints | None,
    rng: np.random.Generator,
) -> tuple[ObservationTable, Ints, Ints]:
    """Return the observed rows, their true states, and the latest visit at each row.

    A subject is followed until the last of `visits`, or until seen in an absorbing state. Each
    entry into an exact state adds a row. `first_states` replaces the estimated distribution.
    """
    if first_states is None:
        initial = specification.compute_initial_distribution(theta)
        first_states = _draw_categories(np.tile(initial, (len(visits.offsets) - 1, 1)), rng)
    visit_rows, times, states = _simulate_paths(specification, theta, visits, first_states, rng)
    offsets = np.searchsorted(visit_rows, visits.offsets)
    observed = _draw_categories(specification.compute_error_matrix(theta)[states], rng)
    if specification.initial is None:
        observed[offsets[:-1]] = first_states
    covariates = {name: column[visit_rows] for name, column in visits.covariates.items()}
    table = ObservationTable(
        observed[:, None].astype(float),
        covariates,
        offsets,
        times=times,
        sequence_keys=visits.sequence_keys,
        time_reading=visits.time_reading,
    )
    return table, states, visit_rows


def simulate_like_panel(
    specification: MultiStateSpecification, theta: Floats, panel: Panel, rng: np.random.Generator
) -> ObservationTable:
    """Simulate the same subjects, from their first states and at their own visits."""
    visits = _complete_visits(specification, panel, rng)
    first_states = None if specification.initial else panel.codes[panel.first_rows]
    table, _, visit_rows = simulate_panel(specification, theta, visits, first_states, rng)
    # A visit that was missing or censored stays so, if that agrees with the simulated state.
    states, observed = specification.states, table.values[:, 0].astype(int)
    given = visits.values[visit_rows, 0].astype(int)
    is_kept = (table.times == visits.times[visit_rows]) & states.members[given, observed]
    codes = np.where(is_kept, given, observed)
    return replace(table, values=np.where(codes < len(states.values), codes, np.nan)[:, None])


def _simulate_paths(
    specification: MultiStateSpecification,
    theta: Floats,
    visits: ObservationTable,
    first_states: Ints,
    rng: np.random.Generator,
) -> tuple[Ints, Floats, Ints]:
    """Advance all subjects together, each to its next jump or visit. Return the sorted records."""
    generator = specification.generator
    rates = specification.compute_rates(theta, visits.covariates)
    sources, targets = np.transpose(generator.edges)
    ends_follow_up = generator.is_absorbing & ~np.isin(
        np.arange(generator.n_states), specification.errors
    )
    rows, last_rows, states = visits.offsets[:-1], visits.offsets[1:] - 1, first_states
    times = visits.times[rows]
    records = [(rows, times, states)]
    for _ in range(MAX_JUMPS + int(np.diff(visits.offsets).max())):
        is_recorded_end = ends_follow_up[states] & (
            generator.is_exact[states] | (times == visits.times[rows])
        )
        is_active = (rows < last_rows) & ~is_recorded_end
        if not is_active.any():
            all_rows, all_times, all_states = map(np.concatenate, zip(*records, strict=True))
            order = np.lexsort((all_times, all_rows))
            return all_rows[order], all_times[order], all_states[order]
        rows, last_rows, times, states = (x[is_active] for x in (rows, last_rows, times, states))
        exits = rates[rows % len(rates)] * (sources == states[:, None])
        with np.errstate(divide="ignore"):
            jump_times = times + rng.standard_exponential(len(rows)) / exits.sum(axis=1)
        has_jump = jump_times < visits.times[rows + 1]
        states = np.where(has_jump, targets[_draw_categories(exits, rng)], states)
        rows = rows + ~has_jump
        times = np.where(
            has_jump, np.maximum(jump_times, np.nextafter(times, np.inf)), visits.times[rows]
        )
        is_seen = ~has_jump | generator.is_exact[states]
        records.append((rows[is_seen], times[is_seen], states[is_seen]))
    raise ModelError(
        f"A subject makes more than {MAX_JUMPS:,} transitions. Check that the rates and the times "
        "have the same unit."
    )


def _draw_categories(weights: Floats, rng: np.random.Generator) -> Ints:
    """Draw one column of each row, in proportion to its weight."""
    totals = weights.cumsum(axis=1)
    return np.asarray((totals > rng.random((len(totals), 1)) * totals[:, -1:]).argmax(axis=1))


def _complete_visits(
    specification: MultiStateSpecification, panel: Panel, rng: np.random.Generator
) -> ObservationTable:
    """Return the visits that each subject would have had in any state, with codes as values.

    Exact entries are not visits. An absorbed subject continues with the later visits of a random
    subject who was never absorbed.
    """
    generator, elapsed, subjects = specification.generator, panel.elapsed_times, panel.subjects
    last_rows = panel.latest_rows[panel.rows.offsets[1:] - 1]
    is_followed = panel.has_begun & (np.arange(len(subjects)) <= last_rows[subjects])
    last_rows = last_rows[panel.is_observed[last_rows]]
    is_absorbed = np.isin(panel.codes[last_rows], np.flatnonzero(generator.is_absorbing))
    donors = last_rows[~is_absorbed][np.argsort(elapsed[last_rows[~is_absorbed]])]
    ends = last_rows[is_absorbed]
    lowest = np.searchsorted(elapsed[donors], elapsed[ends], side="right")
    ends, lowest = ends[lowest < len(donors)], lowest[lowest < len(donors)]
    donors = donors[rng.integers(lowest, len(donors))] if len(ends) else ends

    is_visit = is_followed & ~panel.is_entry
    is_visit[np.setdiff1d(last_rows, ends)] = True
    lengths = donors + 1 - panel.rows.offsets[subjects[donors]]
    recipients = np.repeat(ends, lengths)
    borrowed = np.repeat(donors + 1 - np.cumsum(lengths), lengths) + np.arange(lengths.sum())
    is_later = is_visit[borrowed] & (elapsed[borrowed] > elapsed[recipients])
    own_rows = np.flatnonzero(is_visit)
    covariate_rows = np.append(own_rows, recipients[is_later])
    time_rows = np.append(own_rows, borrowed[is_later])
    order = np.lexsort((elapsed[time_rows], subjects[covariate_rows]))
    covariate_rows, time_rows = covariate_rows[order], time_rows[order]
    starts = np.flatnonzero(np.diff(subjects[covariate_rows], prepend=-1))
    keys = panel.rows.sequence_keys
    return ObservationTable(
        panel.codes[time_rows, None].astype(float),
        {name: column[covariate_rows] for name, column in panel.covariates.items()},
        np.append(starts, len(order)),
        times=elapsed[time_rows],
        sequence_keys=keys and [keys[k] for k in subjects[covariate_rows[starts]]],
        time_reading=panel.rows.time_reading,
    )
