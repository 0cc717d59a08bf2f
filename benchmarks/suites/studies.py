"""Monte Carlo studies: against pymle, against their own parts, on two processes, and in memory."""

import contextlib
import io
import subprocess
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import pandas as pd
from benchmarks.timing import Row, assert_agreement, compare_speed, measure_seconds, use_two_cpus
from pymle.core.TransitionDensity import EulerDensity
from pymle.fit.AnalyticalMLE import AnalyticalMLE
from pymle.models.CKLS import CKLS
from pymle.sim.Simulator1D import Simulator1D

import rootn as rn

MODEL, TRUTH = rn.Diffusion.ckls(scheme="euler"), np.array([1, -1, 0.3, 0.7])
BOUNDS = [(0, 10), (-10, 0), (0.01, 3), (0.1, 2)]
N, DT, PATHS = 1000, 0.01, 1000
PYMLE_PATHS = 20  # it takes one path at a time, so its cost is proportional
run_study = partial(rn.study, MODEL, TRUTH, n=N, dt=DT, x0=1, interval="wald")


def generate_rows():
    paths = simulate_paths()
    assert_agreement(
        "pymle", MODEL.fit(paths[0], dt=DT).loglik, fit_with_pymle(paths[0]).log_like, 0, 0.5
    )
    table, fits = run_study().summary(), MODEL.fit_many(paths, dt=DT)
    assert_agreement(
        "the means", (table["mean"] - fits.params.mean().values) / table["bias_se"], 0, 0, 6
    )

    task = f"{PATHS:,} CKLS paths of {N:,}"
    rootn_seconds = measure_seconds(lambda: run_study().summary(), 2)
    peer_seconds = measure_seconds(run_pymle_study) * PATHS / PYMLE_PATHS
    yield Row(task, rootn_seconds, f"pymle, scaled from {PYMLE_PATHS} paths", peer_seconds, 50)
    direct_seconds = measure_seconds(lambda: MODEL.fit_many(simulate_paths(), dt=DT).se, 2)
    yield Row(task, rootn_seconds, "`simulate` and `fit_many`", direct_seconds, 1 / 1.3)
    frame = pd.DataFrame(paths.T, index=pd.date_range("2020", periods=N))
    fit = partial(MODEL.fit_many, dt=DT)
    yield compare_speed(
        "`fit_many` on a data frame", partial(fit, frame), {"an array": partial(fit, paths)}, None
    )
    peak_megabytes = float(subprocess.check_output([sys.executable, "-c", MEMORY_SCRIPT]))
    yield Row(
        "A million normal samples of 20: peak memory", peak_megabytes, "the limit", 1000, 1, "MB"
    )
    yield measure_worker_utilization()
    yield measure_process_speedup(int(45 / rootn_seconds) * PATHS)


def simulate_paths():
    return MODEL.simulate(np.tile(TRUTH, (PATHS, 1)), N, 1, dt=DT, x0=1)


def fit_with_pymle(path):
    """Fit from the true values, without standard errors."""
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        return AnalyticalMLE(path, BOUNDS, DT, EulerDensity(CKLS())).estimate_params(TRUTH)


def run_pymle_study():
    model = CKLS()
    model.params = TRUTH
    paths = Simulator1D(1.0, N - 1, DT, model).set_seed(1).sim_path(PYMLE_PATHS)
    return [fit_with_pymle(path).params for path in paths.T]


def measure_worker_utilization(task_count=1000, task_seconds=0.3, worker_count=128):
    """Compare wall-clock times. The tasks sleep, so threads can stand in for a cluster."""

    def estimate_slowly(data):
        time.sleep(task_seconds)
        return {"mean": data.mean()}

    with ThreadPoolExecutor(worker_count) as executor:
        start_time = time.perf_counter()
        model = rn.IID(rn.dist.Normal())
        rn.study(model, [0, 1], estimate_slowly, 10, task_count, executor=executor)
        study_time = time.perf_counter()
        list(executor.map(time.sleep, [task_seconds] * task_count))
        map_seconds = time.perf_counter() - study_time
    task = f"{task_count:,} tasks of {task_seconds} s on {worker_count} workers"
    return Row(task, study_time - start_time, "`executor.map`", map_seconds, 1 / 1.3)


def measure_process_speedup(replications):
    """Compare wall-clock times, including the start of the workers."""

    def time_study(workers):
        start_time = time.perf_counter()
        with ProcessPoolExecutor(workers, get_context("spawn")) as executor:
            table = run_study(replications=replications, executor=executor).summary()
        return time.perf_counter() - start_time, table

    with use_two_cpus():
        (serial_seconds, first), (parallel_seconds, second) = time_study(1), time_study(2)
    assert_agreement("the summaries", first, second, 0)
    return Row(
        f"{replications:,} such paths, two processes",
        parallel_seconds,
        "one process",
        serial_seconds,
        1.8,
    )


MEMORY_SCRIPT = """
import re, rootn as rn
result = rn.study(rn.IID(rn.dist.Normal()), [0, 1], n=20, replications=10**6, interval="wald")
assert len(result.estimates) == 2 * 10**6 and len(result.summary()) == 2
print(int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024 / 1e6)
"""
