"""Arranges the data for the grid filter. `grid_problem.hpp` describes each array."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from rootn.arrays import Bools, Floats, Ints
from rootn.models.diffusion.coefficients import STEP, TIME
from rootn.models.diffusion.schemes.exact import has_exact_density
from rootn.models.diffusion.schemes.grid import STEP_TOLERANCE
from rootn.models.state_space.data import StateSpaceData
from rootn.models.state_space.nonlinear.grid.tapes import LOG_WEIGHT
from rootn.models.state_space.nonlinear.observed_states import StatePartition
from rootn.models.state_space.specification import StateSpaceSpecification

# Uneven steps mix the matrices of two tabulated steps. At level 0 these differ by this much in
# their logarithm, which adds at most 0.008 to the kurtosis of a transition.
STEP_NODE_SPACING = 0.1
MAX_UNRESOLVED_FRACTION = 0.05  # of the time, or of the rows if there are observed states
LOG_WEIGHT_FACTOR = 1.3  # times √step; near 0, adjacent nodes then have a ratio of about 2


class GridRows(NamedTuple):
    """The rows of the filter, which can be fewer or more than those of the data."""

    transitions: Floats
    values: Floats
    positions: Floats
    is_first: Bools
    is_observed: Bools
    is_conditioned: Bools
    is_improper: Bools

    input_names: tuple[str, ...]
    value_names: tuple[str, ...]
    typical_transition: int
    filter_rows: Ints  # (data rows): the last filter row up to each, or its sequence's first
    is_skipped: Bools  # (data rows): the observed states are missing, so the filter omits it
    data_positions: Floats  # (data rows): the transition from the filter row before each

    @property
    def resolved_step(self) -> float:
        """The step whose transition the grid must resolve."""
        return float(self.transitions[self.typical_transition, 0])


def arrange_rows(
    specification: StateSpaceSpecification,
    partition: StatePartition,
    data: StateSpaceData,
    diffuse_rows: tuple[Bools, Bools],  # `is_conditioned` and `is_improper`, by row of the data
    level: int,
) -> GridRows:
    is_skipped = find_skipped_rows(specification, partition, data)
    kept = np.flatnonzero(~is_skipped)
    sequences = np.repeat(np.arange(data.sequence_count), np.diff(data.rows.offsets))
    # The last kept row before each row in its sequence, or the row itself.
    previous = np.append(-1, kept)[np.searchsorted(kept, np.arange(len(data)))]
    is_first = (previous < 0) | (sequences[previous] != sequences)
    previous[is_first] = np.flatnonzero(is_first)
    steps = np.where(
        is_first, 0, data.times - data.times[previous] if is_skipped.any() else data.steps
    )

    values = {f"$y{j}": column for j, column in enumerate(data.rows.values.T)}
    values |= data.get_inputs(specification.uses_time)
    for state in partition.observed:
        path = state.transform(data.rows.values)
        values |= {state.increment_name: path - path[previous], state.previous_name: path[previous]}

    names = specification.coefficients.names
    inputs = {name: z[previous] for name, z in data.rows.covariates.items() if name in names}
    # Without a closed form the time is constant in each step, so finer levels split the steps.
    counts, rows, times = np.ones(len(data), int), np.arange(len(data)), data.times[previous]
    if TIME in names:
        is_exact = TIME in partition.hidden.names and has_exact_density(partition.hidden)
        if not is_exact and not partition.observed:
            counts[~is_first] = 2**level
        rows = np.repeat(rows, counts)
        steps, inputs = (steps / counts)[rows], {name: z[rows] for name, z in inputs.items()}
        ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)
        inputs[TIME] = times[rows] + steps * (ranks + (0 if is_exact else 0.5))
    last_pieces = np.cumsum(counts) - 1
    is_last_piece = np.isin(np.arange(len(rows)), last_pieces) if len(rows) > len(data) else True

    resolved_step = _choose_resolved_step(steps[~is_skipped[rows]], bool(partition.observed))
    transitions, positions = _tabulate_transitions(steps, inputs, level)
    typical = [resolved_step, *map(np.median, inputs.values())]
    transitions = np.vstack([transitions, typical])
    log_weights = np.full(len(transitions), LOG_WEIGHT_FACTOR * resolved_step**0.5)

    noisy_columns = [
        j for j in range(data.rows.values.shape[1]) if j not in specification.exact_observations
    ]
    is_observed = ~np.isnan(data.rows.values[:, noisy_columns]).all(axis=1)[rows] & is_last_piece
    is_kept = ~is_skipped[rows]
    selected = rows[is_kept]
    filter_rows = np.cumsum(is_kept)[last_pieces] - 1 + (is_first & is_skipped)
    return GridRows(
        np.column_stack([transitions, log_weights]),
        np.column_stack([*values.values()])[selected],
        positions[is_kept],
        is_first[selected],
        is_observed[is_kept],
        diffuse_rows[0][selected],
        (diffuse_rows[1][rows] | (diffuse_rows[0][rows] & np.logical_not(is_last_piece)))[is_kept],
        (STEP, *inputs, LOG_WEIGHT),
        tuple(values),
        len(transitions) - 1,
        filter_rows,
        is_skipped,
        positions[last_pieces],
    )


def find_skipped_rows(
    specification: StateSpaceSpecification, partition: StatePartition, data: StateSpaceData
) -> Bools:
    """Return the rows without the observed states. The next increment spans them."""
    rows, is_skipped = data.rows, np.zeros(len(data), dtype=bool)
    for state in partition.observed:
        column = rows.values[:, state.column]
        if state.is_logarithmic:
            rule = "but its noise is proportional to it. Give positive levels, not returns."
            rows.reject_rows(column <= 0, column, state.name, rule)
        is_skipped |= np.isnan(column)
        rule = "but a state without noise may be missing only where all columns are."
        rows.reject_rows(np.isnan(column) & data.is_observed, column, state.name, rule)
    if is_skipped.any():
        firsts, is_first = rows.offsets[:-1], np.isinf(data.steps)
        is_invalid = np.repeat(np.logical_and.reduceat(is_skipped, firsts), np.diff(rows.offsets))
        is_invalid |= (
            specification.initial[specification.states.index(partition.state)].kind == "given"
        )
        rule = "but the sequence needs a value there. Remove the row."
        rows.reject_rows(is_first & is_skipped & is_invalid, column, state.name, rule)
    return is_skipped


def _choose_resolved_step(steps: Floats, has_observed_states: bool) -> float:
    """Return a step such that shorter ones matter little. The median is the longest allowed."""
    if not len(steps := np.sort(steps[steps > 0])):
        return 1.0
    totals = np.cumsum(np.ones(len(steps)) if has_observed_states else steps)
    return float(
        steps[min(np.searchsorted(totals, MAX_UNRESOLVED_FRACTION * totals[-1]), len(steps) // 2)]
    )


def _tabulate_transitions(
    steps: Floats, inputs: Mapping[str, Floats], level: int
) -> tuple[Floats, Floats]:
    """Return the transitions to tabulate, and the fractional index of each row among them."""
    with np.errstate(divide="ignore"):
        keys = np.rint(np.log(steps) / STEP_TOLERANCE)
    table = np.column_stack([keys, *inputs.values()]) if inputs else keys
    _, rows, positions = np.unique(
        table, return_index=True, return_inverse=True, axis=0 if inputs else None
    )
    distinct = steps[rows][steps[rows] > 0]
    if not inputs and len(distinct) > 2:
        count = (
            math.ceil(math.log(distinct[-1] / distinct[0]) / STEP_NODE_SPACING * 2 ** (level / 2))
            + 1
        )
        if count < len(distinct):
            nodes = np.append(0, np.geomspace(distinct[0], distinct[-1], count))
            return nodes[:, None], np.interp(
                np.where(steps > 0, steps.clip(distinct[0]), 0), nodes, np.arange(count + 1)
            )
    return np.column_stack([steps, *inputs.values()])[rows], positions.astype(float)
