"""Runs one study in a process of its own: `python driver.py MODE DIRECTORY`."""

import os
import resource
import signal
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import rootn as rn

OU = rn.Diffusion.ou()
TRUTH = {"kappa": 2.0, "mu": 1.0, "sigma": 0.5}


def estimate_mean(x):
    """Kills its process at the 100th call, if the file $KILL_FILE still exists."""
    call_count = int(os.environ.get("CALLS", 0)) + 1  # Dask would reset a global with each batch.
    os.environ["CALLS"] = str(call_count)
    if call_count == 100 and "KILL_FILE" in os.environ:
        try:
            os.remove(os.environ["KILL_FILE"])
        except FileNotFoundError:
            pass
        else:
            os.kill(os.getpid(), signal.SIGKILL)
    return {"mu": x.mean()}


def run_study(directory, **options):
    estimators = {"mle": rn.MLE(), "average": estimate_mean}
    result = rn.study(
        OU, TRUTH, estimators, [50, 200], 300, 1, dt=lambda n: 4 / n, x0=1.0, **options
    )
    paths = OU.simulate([list(TRUTH.values())] * 70, 100, 1, dt=0.02, x0=1.0)
    fits = OU.fit_many(paths, dt=0.02, executor=options.get("executor"))
    (directory / "rows.csv").write_text(result.estimates.to_csv() + fits.params.to_csv())


def run_on_dask(run_study):
    from distributed import Client, LocalCluster

    loopback = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs=loopback,
    )
    with cluster, Client(cluster) as client:
        run_study(executor=client)


def run_on_mpi(run_study):
    from mpi4py.futures import MPIPoolExecutor

    with MPIPoolExecutor() as executor:
        run_study(executor=executor)


def run_on_processes(run_study):
    with ProcessPoolExecutor(2, get_context("spawn")) as executor:
        run_study(executor=executor)


if __name__ == "__main__":
    mode, directory = sys.argv[1], Path(sys.argv[2])
    if mode == "size_limited":
        resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))
    if mode in ("resumable", "size_limited"):
        run_study(directory, checkpoint=directory / "checkpoint")
    else:
        runners = {"serial": lambda run_study: run_study(), "dask": run_on_dask, "mpi": run_on_mpi}
        runners.get(mode, run_on_processes)(partial(run_study, directory))
    print(os.environ.get("CALLS", 0))
