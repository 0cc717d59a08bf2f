"""Runs numbered items in batches, in this thread or on a `concurrent.futures.Executor`."""

import math
import os
import platform
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

from rootn._native import parallel
from rootn.core.progress import Progress
from rootn.errors import ModelError

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future

# The target duration of a batch: long against the dispatch cost, short for progress and balance.
BATCH_SECONDS = 0.25
SECONDS_PER_WORKER = 0.02  # with many workers, longer batches let one collector keep up
MIN_TAIL_FRACTION = 0.05  # of that duration: the last batches shrink to it, to end together
MIN_OVERHEAD_MULTIPLE = 3  # a batch lasts at least this many times its fixed cost
TIMER_RESOLUTION = 1e-6  # seconds; a measured duration can be 0
MAX_GROWTH_FACTOR = 8  # of the batch size, since one timing can be far too low
# The first batches are small, because the cost of an item is still unknown.
MAX_INITIAL_SIZE, MIN_INITIAL_BATCH_COUNT, INITIAL_BATCHES_PER_WORKER = 8, 64, 16
MIN_PENDING_BATCHES, PENDING_BATCHES_PER_WORKER = 4, 2  # so that no worker waits for a batch
# If an executor does not tell its size, the assumed size doubles at this interval until a batch
# ends. The limit bounds the number of small batches that a small executor receives.
PROBE_SECONDS, MAX_ASSUMED_WORKERS = 0.01, 512
IDLE_SECONDS = 1.0  # the longest wait before counting the workers again
# Without an executor, several batches run at once, so that one's Python overlaps the others' C++.
# Python is over a tenth of the time, so more would gain little. They share the threads.
MAX_CONCURRENT_BATCHES = 8
MIN_CONCURRENT_SECONDS = 0.1  # of remaining work, which then outweighs starting the threads
MAX_CONCURRENT_ITEM_SECONDS = 0.1  # Ctrl-C waits for the running batches, so they must be short


class BatchJob[T]:
    """Splits numbered items into batches, whose size adapts to the measured durations.

    Parameters
    ----------
    create_task : callable
        Takes the range of a batch, and returns a picklable function that runs it.
    item_ranges : sequence of range
        The numbers of the items to run.
    max_batch_size : int
        The limit on the items in one batch.
    alignment : int
        Where possible, a batch ends at a multiple of this.
    is_thread_safe : bool
        Whether batches can run on several threads, since they call none of the user's code.
    """

    def __init__(
        self,
        create_task: Callable[[range], Callable[[], T]],
        item_ranges: Sequence[range],
        max_batch_size: int,
        alignment: int = 1,
        is_thread_safe: bool = False,
    ) -> None:
        self._is_thread_safe = is_thread_safe
        self.create_task, self._item_ranges = create_task, item_ranges
        self._max_batch_size, self._alignment = max_batch_size, alignment
        self.item_count = sum(map(len, item_ranges))
        self._fastest: tuple[float, int] | None = None  # the seconds and size of that batch
        self._fixed_seconds: float | None = None
        self._item_seconds, self._size_limit = 0.0, 1

    def generate_batches(self, get_worker_count: Callable[[], int]) -> Iterator[range]:
        """Yield the range of each batch, at the batch size that is current then."""
        remaining_count = self.item_count
        for items in self._item_ranges:
            start = items.start
            while start < items.stop:
                size = self._choose_size(remaining_count, get_worker_count())
                stop = start + max(1, min(size, self._max_batch_size))
                aligned_stop = stop - stop % self._alignment
                stop = min(aligned_stop if aligned_stop > start else stop, items.stop)
                yield range(start, stop)
                start, remaining_count = stop, remaining_count - (stop - start)

    def record_duration(self, size: int, seconds: float) -> None:
        """Record that a batch of `size` items took `seconds`."""
        min_seconds, min_size = self._fastest or (seconds, size)
        self._fastest = min((min_seconds, min_size), (seconds, size))
        if not min_size / 2 < size < 2 * min_size:  # only distinct sizes reveal the fixed cost
            intercept = (min_seconds * size - seconds * min_size) / (size - min_size)
            self._fixed_seconds = min(max(intercept, 0), self._fastest[0])
        self._item_seconds = max(seconds, TIMER_RESOLUTION) / size
        self._size_limit = max(self._size_limit, MAX_GROWTH_FACTOR * size)

    def is_worth_threads(self, remaining_count: int) -> bool:
        """Whether the remaining batches should run concurrently, by the last one's duration."""
        min_item_seconds = MIN_CONCURRENT_SECONDS / max(remaining_count, 1)
        return (
            self._is_thread_safe
            and min_item_seconds < self._item_seconds < MAX_CONCURRENT_ITEM_SECONDS
        )

    def _choose_size(self, remaining_count: int, worker_count: int) -> int:
        if self._fastest is None:
            batch_count = max(MIN_INITIAL_BATCH_COUNT, INITIAL_BATCHES_PER_WORKER * worker_count)
            return min(self.item_count // batch_count, MAX_INITIAL_SIZE)
        target_seconds = max(BATCH_SECONDS, SECONDS_PER_WORKER * worker_count)
        min_seconds = MIN_OVERHEAD_MULTIPLE * (self._fixed_seconds or 0)
        size = max(target_seconds, min_seconds) / self._item_seconds
        if self._fixed_seconds is None and self._fastest[1] == 1:
            size = max(size, 2)  # a second size, to measure the fixed cost
        if worker_count > 1:  # guided self-scheduling
            balanced_size = remaining_count / ((PENDING_BATCHES_PER_WORKER + 1) * worker_count)
            min_size = MIN_TAIL_FRACTION * target_seconds / self._item_seconds
            size = min(size, max(balanced_size, min_size))
        return int(min(size, self._size_limit))


def run_batches[T](
    jobs: Sequence[BatchJob[T]],
    executor: "Executor | None",
    description: str,
    on_idle: Callable[[], None] | None = None,
) -> Iterator[T]:
    """Run the jobs with a progress bar, and yield each batch's result in order of completion.

    `on_idle` is called about once a second while no batch of an executor ends.
    """
    finished = _run_locally(jobs) if executor is None else _run_on_executor(jobs, executor, on_idle)
    done_count, item_count = 0, sum(job.item_count for job in jobs)
    with Progress(description) as progress:
        for job, batch, seconds, result in finished:
            job.record_duration(len(batch), seconds)
            done_count += len(batch)
            progress(done_count / item_count)
            yield result


type _Finished[T] = Iterator[tuple[BatchJob[T], range, float, T]]  # with the seconds and the result


def _run_locally[T](jobs: Sequence[BatchJob[T]]) -> _Finished[T]:
    for job in jobs:
        yield from _run_job_locally(job, parallel.count_threads())


def _run_job_locally[T](job: BatchJob[T], thread_count: int) -> _Finished[T]:
    worker_count, remaining_count = 1, job.item_count
    batches = job.generate_batches(lambda: worker_count)
    for batch in batches:
        yield job, batch, *_time_call(job.create_task(batch))
        remaining_count -= len(batch)
        if thread_count > 1 and job.is_worth_threads(remaining_count):
            from concurrent.futures import ThreadPoolExecutor  # slow to import

            threads_per_worker = math.ceil(thread_count / MAX_CONCURRENT_BATCHES)
            worker_count = thread_count // threads_per_worker
            with ThreadPoolExecutor(worker_count) as executor:
                yield from _Pool(executor, threads_per_worker).run(
                    ((job, x) for x in batches), None
                )


def _run_on_executor[T](
    jobs: Sequence[BatchJob[T]], executor: "Executor", on_idle: Callable[[], None] | None
) -> _Finished[T]:
    pool = _Pool(executor)
    queue = ((job, batch) for job in jobs for batch in job.generate_batches(pool.get_worker_count))
    return pool.run(queue, on_idle)


class _Pool:
    """Keeps every worker of an executor busy, with a bounded number of pending batches."""

    def __init__(self, executor: Any, threads_per_worker: int = 1) -> None:
        if hasattr(executor, "get_executor"):  # a Dask client, whose futures are of its own kind
            executor = executor.get_executor(pure=False)
        if not (hasattr(executor, "submit") and hasattr(executor, "shutdown")):
            raise ModelError(
                f"executor is {executor!r:.60}, but must be a concurrent.futures.Executor, such "
                "as ProcessPoolExecutor() or MPIPoolExecutor(), or a Dask Client."
            )
        self._executor, self._threads_per_worker = executor, threads_per_worker
        self._worker_ids: set[object] = set()
        self._reported_count, self._assumed_count = _count_workers(executor), 0

    def get_worker_count(self) -> int:
        return self._reported_count or max(self._assumed_count, len(self._worker_ids))

    def run[T](
        self, queue: Iterator[tuple[BatchJob[T], range]], on_idle: Callable[[], None] | None
    ) -> _Finished[T]:
        from concurrent.futures import FIRST_COMPLETED, wait  # slow to import

        pending: dict[Future[Any], tuple[BatchJob[T], range]] = {}
        count_time = time.monotonic()
        try:
            while True:
                capacity = (
                    MIN_PENDING_BATCHES + PENDING_BATCHES_PER_WORKER * self.get_worker_count()
                )
                for job, batch in islice(queue, max(capacity - len(pending), 0)):
                    task = _WorkerTask(job.create_task(batch), self._threads_per_worker)
                    pending[self._executor.submit(task)] = job, batch
                if not pending:
                    return
                is_probing = not (self._reported_count or self._worker_ids)
                is_probing &= self._assumed_count < MAX_ASSUMED_WORKERS
                timeout = PROBE_SECONDS if is_probing else IDLE_SECONDS
                ready = wait(pending, timeout, FIRST_COMPLETED).done
                if not ready and is_probing:
                    self._assumed_count = max(2 * self._assumed_count, 2)
                elif not ready and on_idle:
                    on_idle()
                if time.monotonic() - count_time >= IDLE_SECONDS:  # a cluster can change its size
                    self._reported_count = _count_workers(self._executor)
                    count_time = time.monotonic()
                for future in sorted(ready, key=lambda f: f.exception() is not None):
                    worker_id, seconds, result = future.result()
                    self._worker_ids.add(worker_id)
                    self._assumed_count = 0
                    yield *pending.pop(future), seconds, result
        except Exception as error:
            if "pickle" in str(error).lower():
                error.add_note(
                    "Workers are sent their functions by name: define yours with `def` at the top "
                    "level of a module, not as a lambda or inside another function."
                )
            raise
        finally:
            for future in pending:
                future.cancel()


def _count_workers(executor: Any) -> int:
    """Return the number of tasks that an executor runs at once, or 0 if it is unknown."""
    if hasattr(client := getattr(executor, "_client", None), "nthreads"):  # Dask
        return int(sum(client.nthreads().values()))  # type: ignore[union-attr]
    # mpi4py has the first attribute. The standard library's pools and loky have the second.
    count = getattr(executor, "num_workers", None) or getattr(executor, "_max_workers", None)
    return count if isinstance(count, int) else 0


def _time_call[T](call: Callable[[], T]) -> tuple[float, T]:
    start_time = time.perf_counter()
    result = call()
    return time.perf_counter() - start_time, result


class _WorkerTask[T]:
    """Runs a call on `thread_count` threads, and returns the worker's ID, duration and result."""

    __name__ = "rootn"  # the task's label in a scheduler

    def __init__(self, call: Callable[[], T], thread_count: int) -> None:
        self._call, self._thread_count = call, thread_count

    def __call__(self) -> tuple[object, float, T]:
        parallel.limit_threads(self._thread_count)
        try:
            return (platform.node(), os.getpid(), threading.get_ident()), *_time_call(self._call)
        finally:
            parallel.limit_threads(0)
