"""The fraction of subjects in each state, by time since their first row: observed and expected."""

from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from rootn.arrays import Floats
from rootn.data.table import ObservationTable
from rootn.models.markov.panel.decoder import PanelDecoder
from rootn.models.markov.panel.observations import Panel
from rootn.results.plotting import add_legend, create_figure, escape_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

GRID_SIZE = 200  # cells in which the observed fractions are updated
DEFAULT_TIME_COUNT = 61
FOLLOW_UP_QUANTILE = 0.95  # later, too few subjects remain to estimate a fraction
MAX_SUBJECTS = 10_000  # evenly spaced ones give the expected fractions to about 0.005
MAX_PANEL_COLUMNS = 3


def choose_times(panel: Panel) -> Floats:
    """Return evenly spaced times, up to nearly the longest follow-up."""
    last_rows = panel.latest_rows[panel.rows.offsets[1:] - 1]
    end = np.quantile(panel.elapsed_times[last_rows], FOLLOW_UP_QUANTILE)
    return np.linspace(0, end or panel.elapsed_times.max(), DEFAULT_TIME_COUNT)


def estimate_observed_prevalence(decoder: PanelDecoder, times: Floats) -> Floats:
    """Return (times, N) fractions, by the Aalen–Johansen estimator, which allows for drop-out.

    A change between visits is put halfway, unless its time is exact. Censored rows only extend the
    follow-up.
    """
    panel, generator = decoder.data, decoder.specification.generator
    n, elapsed = generator.n_states, panel.elapsed_times
    rows = np.flatnonzero(panel.codes < n)
    is_first = np.diff(panel.subjects[rows], prepend=-1) > 0
    midpoints = (elapsed[rows] + elapsed[np.roll(rows, 1)]) / 2
    changes = np.where(is_first, 0, np.where(panel.is_entry[rows], elapsed[rows], midpoints))
    subjects, starts = panel.subjects[rows[is_first]], np.flatnonzero(is_first)
    ends = elapsed[panel.latest_rows[panel.rows.offsets[subjects + 1] - 1]]
    states, last_states = panel.codes[rows[starts]], panel.codes[rows[np.roll(is_first, -1)]]

    grid = np.union1d(np.linspace(0, min(times.max(), ends.max()), GRID_SIZE), times)
    fractions = [np.bincount(states, minlength=n) / len(states)]
    for previous_time, time in pairwise(grid):
        next_states = panel.codes[rows[starts + np.add.reduceat(changes <= time, starts) - 1]]
        is_followed = (ends >= time) | (
            generator.is_absorbing[last_states] & (ends > previous_time)
        )
        counts = np.bincount((states * n + next_states)[is_followed], minlength=n * n).reshape(n, n)
        counts += np.diag(counts.sum(axis=1) == 0)
        fractions.append(fractions[-1] @ (counts / counts.sum(axis=1, keepdims=True)))
        states = next_states
    observed = np.array(fractions)[np.searchsorted(grid, times)]
    return np.where(times[:, None] <= ends.max(), observed, np.nan)


def compute_expected_prevalence(decoder: PanelDecoder, times: Floats) -> Floats:
    """Return (times, N) fractions, given each subject's first state and covariates."""
    specification, panel = decoder.specification, decoder.data
    first_rows = panel.first_rows[:: -(-len(panel.first_rows) // MAX_SUBJECTS)]
    # The subjects keep their rows for the covariates, and get a row at each of the times.
    own_rows = np.flatnonzero(np.isin(panel.subjects, panel.subjects[first_rows]) & panel.has_begun)
    rows = np.append(own_rows, np.repeat(first_rows, len(times)))
    is_added = np.arange(len(rows)) >= len(own_rows)
    row_times = np.append(panel.elapsed_times[own_rows], np.tile(times, len(first_rows)))
    order = np.lexsort((row_times, panel.subjects[rows]))
    is_first = np.isin(rows, first_rows) & ~is_added
    table = ObservationTable(
        np.where(is_first, panel.codes[rows], np.nan)[order, None],
        {name: np.where(is_added, np.nan, z[rows])[order] for name, z in panel.covariates.items()},
        np.append(np.flatnonzero(is_first[order]), len(rows)),
        times=row_times[order],
    )
    unobserved = PanelDecoder(
        specification, specification.create_observations(table), decoder.theta
    )
    probabilities = unobserved.compute_state_probabilities("filtered")[np.argsort(order)][is_added]
    true_fractions = probabilities.reshape(len(first_rows), len(times), -1).mean(axis=0)
    with_errors = true_fractions @ specification.compute_error_matrix(decoder.theta)
    is_error_free = (times == 0) & (specification.initial is None)
    return np.where(is_error_free[:, None], true_fractions, with_errors)


def plot_prevalence(decoder: PanelDecoder, times: Floats) -> "Figure":
    """Plot one panel for each state."""
    labels, times = decoder.specification.states.labels, np.sort(times)
    observed = estimate_observed_prevalence(decoder, times)
    expected = compute_expected_prevalence(decoder, times)
    row_count = -(-len(labels) // MAX_PANEL_COLUMNS)
    column_count = -(-len(labels) // row_count)
    figure = create_figure(3.8 * column_count, 0.3 + 2.7 * row_count)
    reading = decoder.data.rows.time_reading
    unit = f" ({reading.time_unit})" if reading and reading.time_unit else ""
    for j, label in enumerate(labels):
        axes = figure.add_subplot(row_count, column_count, j + 1)
        axes.plot(times, observed[:, j], color="0.2", drawstyle="steps-mid", label="observed")
        axes.plot(times, expected[:, j], color="C3", label="expected")
        axes.set(title=f"State {escape_text(label)}", ylim=(0, None))
        axes.set(xlabel=f"time since the first row{unit}", ylabel="fraction of subjects")
    add_legend(figure)
    return figure
