"""The results of a batch of replications, and the merging of batches."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rootn.arrays import Floats

QUANTITIES = ("estimate", "se", "lower", "upper")


class EstimatorTable(NamedTuple):
    """One estimator's results."""

    parameters: Sequence[str]
    values: Floats  # (replications, parameters, QUANTITIES); NaN where there is none
    failures: Mapping[int, str]  # causes, by replication


class BatchResult(NamedTuple):
    """Every estimator's results for a range of replications at one sample size."""

    n: int
    replications: range
    tables: Mapping[str, EstimatorTable]  # by estimator
    log_ratio_maxima: Floats  # (replications, radii); no columns without `tail=True`


def is_retried(cause: str | None) -> bool:
    """Return whether a replication failed in the user's code, and not because of its data."""
    return cause is not None and not cause.startswith(("EstimationError: ", "DataError: "))


def find_missing_ranges(requested: range, batches: Iterable[BatchResult]) -> list[range]:
    """Return the ranges of `requested` replications that are in no batch, or must be retried."""
    missing, start = [], requested.start
    finished = [item for batch in batches for item in find_finished_ranges(batch)]
    for available in sorted(finished, key=lambda r: r.start):
        missing.append(range(start, min(available.start, requested.stop)))
        start = max(start, available.stop)
    return [item for item in [*missing, range(start, requested.stop)] if item]


def find_finished_ranges(batch: BatchResult) -> list[range]:
    """Return the ranges of the batch's replications in which no estimator must be retried."""
    failures = (item for table in batch.tables.values() for item in table.failures.items())
    retried = sorted({replication for replication, cause in failures if is_retried(cause)})
    limits = [batch.replications.start - 1, *retried, batch.replications.stop]
    return [range(start + 1, stop) for start, stop in pairwise(limits) if start + 1 < stop]


def merge_batches(
    requested: range, batches: Sequence[BatchResult], default_parameters: Sequence[str]
) -> BatchResult:
    """Merge the `requested` replications from `batches`, which cover them and may overlap.

    Where they overlap, the earlier batch has priority, unless its row is a failure to be retried.
    An estimator that never gave a result is assigned the `default_parameters`.
    """
    overlaps = [_get_overlap_slices(batch.replications, requested) for batch in batches]
    log_ratio_maxima = np.empty((len(requested), batches[0].log_ratio_maxima.shape[1]))
    for batch, (source, target) in zip(batches, overlaps, strict=True):
        log_ratio_maxima[target] = batch.log_ratio_maxima[source]
    tables, in_order = {}, sorted(batches, key=lambda batch: batch.replications.start)
    for name in batches[0].tables:
        parameters = dict.fromkeys(p for batch in in_order for p in batch.tables[name].parameters)
        names = list(parameters or default_parameters)
        values = np.full((len(requested), len(names), len(QUANTITIES)), np.nan)
        is_final, failures = np.zeros(len(requested), bool), dict[int, str]()
        for batch, (source, target) in zip(batches, overlaps, strict=True):
            table, rows = batch.tables[name], np.flatnonzero(~is_final[target])
            columns = [names.index(p) for p in table.parameters]
            values[target][np.ix_(rows, columns)] = table.values[source][rows]
            for row in rows.tolist() if failures else ():
                failures.pop(requested[target.start + row], None)
            new_failures = {
                r: cause
                for r, cause in table.failures.items()
                if r in requested and not is_final[r - requested.start]
            }
            failures |= new_failures
            is_final[target] = True
            is_final[[r - requested.start for r in new_failures if is_retried(failures[r])]] = False
        tables[name] = EstimatorTable(names, values, failures)
    return BatchResult(batches[0].n, requested, tables, log_ratio_maxima)


def _get_overlap_slices(available: range, requested: range) -> tuple[slice, slice]:
    """Return the intersection of two ranges, as a slice of each."""
    start, stop = max(available.start, requested.start), min(available.stop, requested.stop)
    source = slice(start - available.start, stop - available.start)
    return source, slice(start - requested.start, stop - requested.start)
