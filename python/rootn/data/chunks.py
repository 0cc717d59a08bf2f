"""Places the chunks of a stream on one grid, so that the result does not depend on their sizes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rootn.arrays import Ints
from rootn.data.absent_rows import insert_absent_rows
from rootn.data.table import ObservationTable
from rootn.data.times.dates import concatenate_times, describe_time_type
from rootn.data.times.frequency import read_frequency
from rootn.data.times.reading import TimeReading, count_absent_rows
from rootn.data.times.timeline import SECONDS_PER_DAY, Timeline
from rootn.errors import DataError, format_list

# The grid is inferred from all rows so far, until they show the weekends and the daily breaks.
MIN_SETTLED_ROWS, MIN_SETTLED_DAYS = 125, 14
MAX_UNSETTLED_ROWS = 2**14  # bounds the memory, and the time of an update


@dataclass(frozen=True, eq=False)
class ChunkHistory:
    """What a stream keeps of its earlier chunks."""

    reading: TimeReading | None = None
    last_time: Any = None  # an index with the last date
    undated_count: int = 0  # rows that came after `last_time`, without a date
    is_settled: bool = False
    rows: ObservationTable | None = None  # until it is settled, all rows so far
    absent_counts: Ints | None = None  # before each of `rows`

    def append(
        self, chunk: ObservationTable, freq: Any
    ) -> tuple[ChunkHistory, ObservationTable, bool]:
        """Return the new history, the rows to process, and whether they replace all earlier rows.

        They do if the chunk changes the inferred grid of the earlier rows.
        """
        if len(chunk.offsets) > 2:
            raise DataError(
                f"The chunk has the sequences {format_list(chunk.sequence_keys or ())}, but a "
                "stream follows one. Select it, or use one stream for each."
            )
        declared_grid = None if freq is None else read_frequency(freq)
        if chunk.time_reading is None:
            undated_count = self.undated_count + len(chunk)
            return ChunkHistory(self.reading, self.last_time, undated_count, True), chunk, False
        self._validate_order(chunk)
        known = self.reading or chunk.time_reading
        is_known = known.grid is not None and (self.is_settled or known.grid.is_declared)
        reading = replace(
            chunk.time_reading,
            date_order=chunk.time_reading.date_order or known.date_order,
            grid=declared_grid or (known.grid if is_known else None),
        )
        if self.is_settled or reading.grid is not None:
            return *self._append_settled(chunk, reading, known), False

        rows = chunk if self.rows is None else _concatenate_rows(self.rows, chunk)
        timeline = Timeline(rows.times, rows.offsets)
        is_settled = len(rows) >= MAX_UNSETTLED_ROWS or bool(
            len(rows) >= MIN_SETTLED_ROWS
            and (
                timeline.is_numeric
                or timeline.durations.sum() >= MIN_SETTLED_DAYS * SECONDS_PER_DAY
            )
        )
        is_tentative = len(rows) < MIN_SETTLED_ROWS or timeline.is_numeric
        counts, reading = count_absent_rows(timeline, reading, rows.format_row_label, is_tentative)
        counts = np.zeros(len(rows), dtype=np.int64) if counts is None else counts
        if (
            is_tentative
            and not is_settled
            and reading.grid is not None
            and reading.grid.unit == "row"
        ):
            reading = replace(reading, grid=None)
        history = ChunkHistory(reading, rows.times[-1:], 0, is_settled)
        history = history if is_settled else replace(history, rows=rows, absent_counts=counts)
        earlier_counts, chunk_counts = np.split(counts, [len(rows) - len(chunk)])
        if self.absent_counts is not None and (earlier_counts != self.absent_counts).any():
            return history, _insert_rows(rows, counts), True
        return history, _insert_rows(chunk, chunk_counts), False

    def _validate_order(self, chunk: ObservationTable) -> None:
        if self.last_time is None:
            return
        actual, expected = map(describe_time_type, (chunk.times, self.last_time))
        if actual != expected:
            raise DataError(f"The chunk has {actual}, but the earlier chunks had {expected}.")
        if chunk.times[0] <= self.last_time[0]:
            raise DataError(
                f"The chunk begins at {chunk.format_row_label(0)}, but the stream has already "
                f"reached {self.last_time[0]}. Chunks must come in order, and not overlap."
            )

    def _append_settled(
        self, chunk: ObservationTable, reading: TimeReading, known: TimeReading
    ) -> tuple[ChunkHistory, ObservationTable]:
        shift = int(self.last_time is not None)
        times = concatenate_times([self.last_time, chunk.times]) if shift else chunk.times
        counts, reading = count_absent_rows(
            Timeline(times, np.array([0, len(times)])),
            reading,
            lambda row: chunk.format_row_label(row - shift),
        )
        if counts is not None:
            counts = counts[shift:]
            counts[0] = max(counts[0] - self.undated_count, 0)
            chunk = _insert_rows(chunk, counts)
        reading = replace(
            reading,
            absent_count=known.absent_count + (0 if counts is None else int(counts.sum())),
            holiday_count=known.holiday_count + reading.holiday_count,
        )
        return ChunkHistory(reading, times[-1:], is_settled=True), chunk


def _insert_rows(table: ObservationTable, absent_counts: Ints) -> ObservationTable:
    return insert_absent_rows(table, absent_counts, {}) if absent_counts.any() else table


def _concatenate_rows(first: ObservationTable, second: ObservationTable) -> ObservationTable:
    return ObservationTable(
        np.concatenate([first.values, second.values]),
        {name: np.append(z, second.covariates[name]) for name, z in first.covariates.items()},
        np.array([0, len(first) + len(second)]),
        times=concatenate_times([first.times, second.times]),
    )
