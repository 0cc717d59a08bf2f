"""Times calls, and formats the comparisons of the benchmarks."""

import os
import resource
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

import rootn as rn

CPUS = sorted(os.sched_getaffinity(0))


class Row(NamedTuple):
    """One comparison. The ratio is the peer's cost over rootn's, so higher is better."""

    task: str
    cost: float
    peer: str
    peer_cost: float
    target: float | None = None
    unit: str = "s"

    def __str__(self) -> str:
        ratio = self.peer_cost / self.cost
        missed = " missed" if self.target and ratio < self.target else ""
        target = f"{self.target:.3g}×{missed}" if self.target else ""
        ratio_text = f"{ratio:,.0f}×" if ratio >= 100 else f"{ratio:.3g}×"
        cells = (
            self.task,
            self._format_cost(self.cost),
            self.peer,
            self._format_cost(self.peer_cost),
            ratio_text,
            target,
        )
        return f"| {' | '.join(cells)} |"

    def _format_cost(self, cost: float) -> str:
        if self.unit == "s":
            for size, unit in ((1e-6, "µs"), (1e-3, "ms")):
                if cost < 999.5 * size:
                    return f"{cost / size:.3g} {unit}"
        return f"{cost:.3g} {self.unit}"


HEADER = "| task | rootn | peer | its cost | ratio | target |\n|---|---|---|---|---|---|"


def get_cpu_seconds() -> float:
    """Return the CPU time of this process, and of the children that it has waited for."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def measure_seconds(call: Callable[[], Any], budget_seconds: float = 0.25) -> float:
    """Return the shortest duration of the calls in the budget: at least three, unless slow.

    Time during which the process was not running does not count.
    """
    min_seconds, total_seconds, call_count = np.inf, 0.0, 0
    while total_seconds < budget_seconds or (call_count < 3 and total_seconds < 8 * budget_seconds):
        wall, cpu = time.perf_counter(), get_cpu_seconds()
        call()
        duration = min(time.perf_counter() - wall, get_cpu_seconds() - cpu)
        min_seconds = min(min_seconds, duration)
        total_seconds += duration
        call_count += 1
    return min_seconds


def compare_speed(
    task: str, call: Callable[[], Any], peers: Mapping[str, Callable[[], Any]], target: float | None
) -> Row:
    """Time `call` against the fastest peer. Run each once before, to check it and warm it up."""
    peer_cost, peer = min((measure_seconds(peer_call), name) for name, peer_call in peers.items())
    return Row(task, measure_seconds(call), peer, peer_cost, target)


def assert_agreement(label: str, actual: Any, expected: Any, rtol: float, atol: float = 0) -> None:
    """Stop the run unless rootn and the peer give the same result."""
    np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol, err_msg=label)


def use_one_cpu() -> None:
    """Restrict the process to one CPU. Threads that a peer starts later inherit this."""
    os.sched_setaffinity(0, [CPUS[os.getpid() % len(CPUS)]])
    rn.set_threads(1)


@contextmanager
def use_two_cpus() -> Iterator[None]:
    os.sched_setaffinity(0, CPUS[:2])
    rn.set_threads(2)
    try:
        yield
    finally:
        use_one_cpu()


def measure_thread_speedup(task: str, call: Callable[[], Any], target: float = 1.7) -> Row:
    serial_seconds = measure_seconds(call, 1)
    with use_two_cpus():
        return Row(
            f"{task}, two threads", measure_seconds(call, 1), "one thread", serial_seconds, target
        )
