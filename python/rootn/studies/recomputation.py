"""Recomputes stored replications, to test whether the user's code still gives their rows."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rootn.arrays import Floats
from rootn.core.executor import BatchJob, run_batches
from rootn.studies.experiment import Experiment
from rootn.studies.outcomes import QUANTITIES, BatchResult, is_retried

if TYPE_CHECKING:
    from concurrent.futures import Executor

# Another processor or library version changes the last bits, and so where a search stops. Two
# values agree within this fraction of the parameter's magnitude, plus this many standard errors.
RELATIVE_TOLERANCE, STANDARD_ERROR_TOLERANCE = 1e-6, 1e-3


class RowKey(NamedTuple):
    n: int
    estimator: str
    replication: int


class RowDifference(NamedTuple):
    """A stored value that the recomputation did not reproduce."""

    key: RowKey
    description: str
    is_random: bool  # whether two recomputations differ too


def find_row_differences(
    batches: Sequence[BatchResult],
    estimator_names: Collection[str],
    experiments: Mapping[int, Experiment],
    executor: "Executor | None",
) -> Iterator[RowDifference]:
    """Recompute up to two replications of each estimator at each size, and compare them."""
    stored = {
        key: batch
        for n in experiments
        for name in estimator_names
        for key, batch in _select_rows([batch for batch in batches if batch.n == n], name)
    }
    first = _recompute(stored, experiments, executor)
    mismatches = {key: _compare_rows(key, stored[key], first[key]) for key in stored}
    second = _recompute([key for key in stored if mismatches[key]], experiments, executor)
    for key, batch in second.items():
        random_values = _compare_rows(key, first[key], batch)
        for name, description in mismatches[key].items():
            yield RowDifference(key, description, name in random_values)


def _select_rows(batches: Sequence[BatchResult], name: str) -> list[tuple[RowKey, BatchResult]]:
    """Select the smallest and the largest estimate, which a changed threshold affects first.

    If there is no estimate, select a failure that is not retried.
    """
    extremes, failures = [], []
    for batch in batches:
        table = batch.tables[name]
        estimates = table.values[:, :1, 0].ravel()
        if not np.isnan(estimates).all():
            for i in np.nanargmin(estimates), np.nanargmax(estimates):
                extremes.append((estimates[i], RowKey(batch.n, name, batch.replications[i]), batch))
        else:
            final = (r for r in batch.replications if not is_retried(table.failures.get(r)))
            if (replication := next(final, None)) is not None:
                failures.append((RowKey(batch.n, name, replication), batch))
    extremes.sort(key=lambda item: item[:2])
    return [item[1:] for item in extremes[:1] + extremes[-1:]] or failures[:1]


def _recompute(
    keys: Collection[RowKey], experiments: Mapping[int, Experiment], executor: "Executor | None"
) -> dict[RowKey, BatchResult]:
    jobs = []
    for n, name, replication in keys:
        estimators = {name: experiments[n].estimators[name]}
        experiment = dataclasses.replace(experiments[n], estimators=estimators)
        jobs.append(BatchJob(experiment.create_task, [range(replication, replication + 1)], 1))
    return {
        RowKey(batch.n, name, batch.replications.start): batch
        for batch in run_batches(jobs, executor, "Verifying the checkpoint")
        for name in batch.tables
    }


def _compare_rows(key: RowKey, stored: BatchResult, current: BatchResult) -> dict[str, str]:
    """Describe the values of one replication that differ, by their name."""
    causes = [
        batch.tables[key.estimator].failures.get(key.replication) for batch in (stored, current)
    ]
    if (causes[0] is None) != (causes[1] is None):
        old_status, new_status = (cause or "ok" for cause in causes)
        return {"status": f"the status is {old_status!r:.200} there, and {new_status!r:.200} here"}
    old_values, new_values = _get_values(key, stored), _get_values(key, current)
    table, missing = stored.tables[key.estimator], np.full(len(QUANTITIES), np.nan)
    finite_values = np.where(np.isfinite(table.values[..., 0]), table.values[..., 0], 0)
    magnitudes = dict(zip(table.parameters, np.abs(finite_values).mean(axis=0), strict=True))
    differences = {}
    for parameter in old_values | new_values:
        old, new = old_values.get(parameter, missing), new_values.get(parameter, missing)
        se = abs(old[1]) if np.isfinite(old[1]) else 0
        tolerance = (
            RELATIVE_TOLERANCE * magnitudes.get(parameter, 0) + STANDARD_ERROR_TOLERANCE * se
        )
        is_close = np.isclose(new, old, RELATIVE_TOLERANCE, tolerance, equal_nan=True)
        for i in np.flatnonzero(~is_close):
            name = f"{QUANTITIES[i]} of {parameter}"
            differences[name] = f"the {name} is {old[i]:.9g} there, and {new[i]:.9g} here"
    return differences


def _get_values(key: RowKey, batch: BatchResult) -> dict[str, Floats]:
    table = batch.tables[key.estimator]
    row = table.values[key.replication - batch.replications.start]
    return dict(zip(table.parameters, row, strict=True))
