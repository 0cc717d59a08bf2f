import threading
from concurrent.futures import Executor, ThreadPoolExecutor
from itertools import chain

import pytest

from rootn.core.executor import BatchJob, run_batches


class OpaqueExecutor(Executor):
    """Does not tell the number of its workers."""

    def __init__(self, pool):
        self.submit = pool.submit


def generate_sizes(item_count, worker_count, compute_seconds):
    job, batches = BatchJob(None, [range(item_count)], 2**14), []
    for batch in job.generate_batches(lambda: worker_count):
        job.record_duration(len(batch), compute_seconds(len(batch)))
        batches.append(batch)
    assert list(chain(*batches)) == list(range(item_count))
    return [len(batch) for batch in batches]


@pytest.mark.parametrize("wrap", [lambda pool: pool, OpaqueExecutor])
def test_every_worker_starts_before_any_batch_ends(wrap):
    barrier = threading.Barrier(48, timeout=30)
    job = BatchJob(lambda batch: barrier.wait, [range(48)], 100)
    with ThreadPoolExecutor(48) as pool:
        assert sorted(run_batches([job], wrap(pool), "")) == list(range(48))


def test_slow_item_is_not_taken_for_a_fixed_cost():
    assert generate_sizes(60, 1, lambda size: 60.0 * size) == [1, 2] + [1] * 57


@pytest.mark.parametrize("item_count", [100, 130, 200, 100_000])
def test_fixed_cost_is_amortized(item_count):
    sizes = generate_sizes(item_count, 1, lambda size: 2 + 0.001 * size)
    assert len(sizes) < 10 + item_count / 2000


def test_last_batches_shrink_so_that_workers_end_together():
    sizes = generate_sizes(100_000, 128, lambda size: 0.3 * size)
    assert max(sizes) == 8
    assert set(sizes[-256:]) == {1}


def test_idle_callback_runs_while_a_batch_is_unfinished(monkeypatch):
    monkeypatch.setattr("rootn.core.executor.IDLE_SECONDS", 0.01)
    event = threading.Event()
    job = BatchJob(lambda batch: lambda: event.wait(30), [range(1)], 1)
    with ThreadPoolExecutor(1) as pool:
        assert list(run_batches([job], pool, "", event.set)) == [True]
