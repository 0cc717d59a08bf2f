"""`fit_many` against hand-written solvers, and the serial fractions of it and of studies."""

import time
from functools import partial

import numpy as np
import pandas as pd
from benchmarks.peers.small_fits import fit_ckls_paths, fit_ou_paths
from benchmarks.timing import Row, assert_agreement, compare_speed, use_two_cpus

import rootn as rn

CKLS, OU = rn.Diffusion.ckls(scheme="euler"), rn.Diffusion.ou()
CKLS_TRUTH, OU_TRUTH = [1, -1, 0.3, 0.7], [2, 1, 0.3]
PATH_COUNT, DT = 5000, 0.01


def generate_rows():
    yield from compare_peers()
    yield from measure_serial_fractions()


def simulate_paths(model, truth, n):
    return model.simulate(np.tile(truth, (PATH_COUNT, 1)), n, 0, dt=DT, x0=1, substeps=1)


def compare_peers():
    """Only rootn computes standard errors, checks the data and keeps a copy of them."""
    for name, model, truth, n, peer_name, peer in [
        ("Euler CKLS", CKLS, CKLS_TRUTH, 250, "numba, one start", fit_ckls_paths),
        ("Euler CKLS", CKLS, CKLS_TRUTH, 1000, "numba, one start", fit_ckls_paths),
        ("OU", OU, OU_TRUTH, 1000, "NumPy least squares", fit_ou_paths),
    ]:
        paths, fit = simulate_paths(model, truth, n), partial(model.fit_many, dt=DT)
        differences = np.abs(fit(paths).params - peer(paths, DT)).max(axis=1)
        assert_agreement(name, differences.quantile(0.99), 0, 0, 1e-6)  # the peer can diverge
        task, peers = f"{PATH_COUNT:,} {name} fits of {n:,}", {peer_name: partial(peer, paths, DT)}
        yield compare_speed(task, partial(fit, paths), peers, 2)
    for container, datasets in ("list", list(paths)), ("data frame", pd.DataFrame(paths.T)):
        yield compare_speed(f"the same, from a {container}", partial(fit, datasets), peers, None)


def measure_serial_fractions():
    """By Amdahl's law, a speedup S on two threads means a serial fraction of 2/S − 1.

    That includes any contention for memory or for a core, so run this on an idle machine.
    """
    samples = np.random.default_rng(0).gamma(3, size=(100_000, 20))
    study = partial(rn.study, n=1000, dt=DT, x0=1)
    calls = {
        "`fit_many`, Euler CKLS": partial(
            CKLS.fit_many, simulate_paths(CKLS, CKLS_TRUTH, 1000), dt=DT
        ),
        "`fit_many`, OU": partial(OU.fit_many, simulate_paths(OU, OU_TRUTH, 2000), dt=DT),
        "`fit_many`, gamma samples of 20": partial(rn.IID(rn.dist.Gamma()).fit_many, samples),
        "study, Euler CKLS, Wald": partial(
            study, CKLS, CKLS_TRUTH, replications=10_000, interval="wald"
        ),
        "study, OU": partial(study, OU, OU_TRUTH, replications=2000),
        "study, CKLS": partial(study, rn.Diffusion.ckls(), CKLS_TRUTH, replications=200),
    }
    for task, call in calls.items():
        serial_seconds = measure_wall_seconds(call)
        with use_two_cpus():
            parallel_seconds = measure_wall_seconds(call)
        fraction = 2 * parallel_seconds / serial_seconds - 1
        label = f"{task}, two threads: serial fraction {fraction:.0%}"
        yield Row(label, parallel_seconds, "one thread", serial_seconds, 1.8)


def measure_wall_seconds(call, repeat_count=3):
    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        call()
        durations.append(time.perf_counter() - start_time)
    return min(durations)
