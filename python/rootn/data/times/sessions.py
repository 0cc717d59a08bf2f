"""The hours in which a market is closed: overnight and at midday."""

import math
from collections.abc import Sequence

import numpy as np

from rootn.arrays import Bools, Floats, Ints
from rootn.data.times.timeline import SECONDS_PER_DAY, Timeline

# Each is (start, duration) in seconds: from the last time of day with a row to the next one.
type Breaks = Sequence[Sequence[float]]

LONG_INTERVAL = 1.5  # steps; a longer interval has an absent row or a break
MIN_BREAK_SECONDS = 15 * 60
OVERNIGHT_SECONDS = 12 * 3600  # hours this long without a row are a break, even if seen only once
CHANCE_LEVEL = 1e-6  # a run of absent rows that is less likely than this is a closure


def find_breaks(timeline: Timeline, step: float) -> Breaks:
    """Return the times of day that intervals pass, but that have no row on any day."""
    ticks, day, second = timeline.local_ticks, timeline.ticks_per_day, timeline.ticks_per_second
    starts = np.unique(ticks % day)
    lengths = np.diff(starts, append=starts[0] + day)
    is_long = lengths > max(LONG_INTERVAL * step, MIN_BREAK_SECONDS) * second
    starts, lengths = starts[is_long], lengths[is_long]
    crossing_counts = timeline.count_crossings(ticks, starts + lengths // 2, day)
    absent_counts = (lengths / second / step - 1) * crossing_counts
    max_run = _compute_max_chance_run(timeline.durations > LONG_INTERVAL * step)
    is_break = (crossing_counts >= 2) & (absent_counts > max_run)
    is_break |= (crossing_counts >= 1) & (lengths >= OVERNIGHT_SECONDS * second)
    return (np.column_stack([starts, lengths])[is_break] / second).tolist()


class Sessions:
    """Each row's session, and its position in it. A break counts as one step."""

    def __init__(self, timeline: Timeline, step: float, breaks: Breaks) -> None:
        self._timeline, self._step = timeline, step
        start, duration = max(breaks, key=lambda item: item[1], default=(0, 0))
        opening = (start + duration) % SECONDS_PER_DAY
        # A session that opens in the evening belongs to the next day.
        is_evening = opening + (SECONDS_PER_DAY - duration) / 2 >= SECONDS_PER_DAY
        origin = round((opening - is_evening * SECONDS_PER_DAY) * timeline.ticks_per_second)
        days, ticks = np.divmod(timeline.local_ticks - origin, timeline.ticks_per_day)
        self.days: Ints = days
        self._seconds: Floats = ticks / timeline.ticks_per_second
        # A piecewise linear map from the seconds since the opening to steps.
        self._knots, self._knot_steps = [0.0], [0.0]
        for start, duration in sorted(((s - opening) % SECONDS_PER_DAY, d) for s, d in breaks):
            steps = self._knot_steps[-1] + (start - self._knots[-1]) / step
            self._knots += [start, start + duration]
            self._knot_steps += [steps, steps + 1]
        if not breaks:
            self._knots, self._knot_steps = [0, SECONDS_PER_DAY], [0, SECONDS_PER_DAY / step]

    def measure_steps(self, day_counts: Ints | Floats) -> Floats:
        """Return each interval in steps, given how many sessions open during it."""
        timeline, steps_per_day = self._timeline, self._knot_steps[-1]
        steps = timeline.durations / self._step
        is_long = steps > LONG_INTERVAL
        long_intervals = np.flatnonzero(is_long)
        starts, ends = (
            np.interp(select(self._seconds)[long_intervals], self._knots, self._knot_steps)
            for select in (timeline.get_starts, timeline.get_ends)
        )
        open_steps = day_counts[long_intervals] * steps_per_day + ends - starts
        has_break = open_steps < steps[long_intervals] - 0.5
        breaks, open_steps = long_intervals[has_break], open_steps[has_break]
        # Rows next to a break are absent by chance, or because of an early close or a late opening.
        edge_steps = open_steps - 1 - np.maximum(day_counts[breaks] - 1, 0) * steps_per_day
        is_closure = edge_steps > _compute_max_chance_run(np.delete(is_long, breaks))
        steps[breaks] = np.maximum(np.rint(open_steps - edge_steps * is_closure), 1)
        return steps


def _compute_max_chance_run(is_long: Bools) -> float:
    """Return the longest run of absent rows that the fraction of long intervals explains."""
    rate = np.count_nonzero(is_long) / (len(is_long) + 1)
    return math.log(CHANCE_LEVEL) / math.log(rate) if rate else 0.0
