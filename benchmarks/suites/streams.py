"""Streams, switching autoregressions and event times, against hmmlearn, statsmodels and R."""

import logging
import subprocess
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks.timing import (
    Row,
    assert_agreement,
    compare_speed,
    measure_seconds,
    measure_thread_speedup,
)
from hmmlearn.hmm import GaussianHMM
from statsmodels.tsa.regime_switching.markov_autoregression import MarkovAutoregression
from statsmodels.tsa.regime_switching.tests import test_markov_autoregression as published

import rootn as rn

TRUTH = {"mean": [0, 2], "sd": [1, 1], "P": [[0.9, 0.1], [0.2, 0.8]]}
POOR_START = {"mean": [-1, 3], "sd": [2, 2], "P": [[0.7, 0.3], [0.3, 0.7]]}

# Prints H, and the least CPU time of one evaluation.
R_SCRIPT = """
suppressMessages(library(HiddenMarkov))
arguments <- commandArgs(TRUE)
times <- readBin(arguments[1], "double", file.size(arguments[1]) / 8)
numbers <- as.numeric(arguments[-1])
n <- (sqrt(1 + 4 * length(numbers)) - 1) / 2
model <- mmpp(times, matrix(numbers[-(1:n)], n, byrow = TRUE), rep(1 / n, n), numbers[1:n])
spent <- replicate(5, sum(system.time(for (k in 1:10) logLik(model), gcFirst = FALSE)[1:2]))
cat(format(logLik(model), digits = 17), min(spent) / 10)
"""


def generate_rows():
    yield compare_stream()
    yield from compare_switching_fits()
    yield from compare_mmpp()


def compare_stream():
    model = rn.HMM(rn.dist.Normal(), 2)
    y = model.simulate(TRUTH, 10**6, 0)
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)

    def run_stream():
        return rn.RecursiveMLE(POOR_START).stream(model).update(y).params

    def run_em_step(implementation):
        peer = GaussianHMM(2, n_iter=1, init_params="", implementation=implementation)
        peer.startprob_, peer.transmat_ = np.array([2, 1]) / 3, np.array(TRUTH["P"])
        peer.means_, peer.covars_ = np.array([[0.0], [2]]), np.ones((2, 1))
        return peer.fit(y[:, None])

    assert_agreement("means", run_stream()[:2], run_em_step("scaling").means_[:, 0], 0, 0.01)
    peers = {f"hmmlearn, one EM step ({k})": partial(run_em_step, k) for k in ("scaling", "log")}
    return compare_speed("Stream of 1e6 normal values, 2 states", run_stream, peers, 0.5)


def compare_switching_fits():
    table = pd.read_csv(Path(published.__file__).parent / "results" / "mar_filardo.csv")
    production, leading = table["dlip"].to_numpy()[1:], table["dmdlleading"].to_numpy()[:-1]

    def fit_with_rootn(y, z):
        model = rn.SwitchingAR(4, 2, transition_covariates=None if z is None else ["z"])
        return model.fit(y, covariates={"z": z}).loglik

    def fit_with_statsmodels(y, z):
        design = None if z is None else np.column_stack([np.ones(len(z)), z])
        with warnings.catch_warnings(action="ignore"):
            return MarkovAutoregression(y, 2, 4, switching_ar=False, exog_tvtp=design).fit().llf

    for name, data, max_loglik in (
        ("Hamilton's", (np.array(published.rgnp), None), -181.26339426),
        ("Filardo's", (production, leading), -586.57183089),
    ):
        assert_agreement(name, fit_with_rootn(*data), max_loglik, 0, 1e-6)
        shortfall = max_loglik - fit_with_statsmodels(*data)
        peer = "statsmodels, one start" + (
            f" (ends {shortfall:.2g} lower)" if shortfall > 1e-3 else ""
        )
        yield compare_speed(
            f"{name} AR(4), whole fit",
            partial(fit_with_rootn, *data),
            {peer: partial(fit_with_statsmodels, *data)},
            10,
        )


def compare_mmpp():
    for rates in ([1, 8], [1, 5, 25]):
        n = len(rates)
        Q = 0.1 * (1 - n * np.eye(n))
        model, params = rn.MMPP(n, np.full(n, 1 / n)), {"rate": rates, "Q": Q}
        times = model.simulate(params, 10**5, 0)
        with tempfile.TemporaryDirectory() as directory:
            times.tofile(path := Path(directory) / "times")
            (script := Path(directory) / "likelihood.R").write_text(R_SCRIPT)
            command = ["Rscript", script, path, *map(str, [*rates, *Q.flat])]
            value, peer_seconds = map(float, subprocess.check_output(command).split())
        H = partial(model.contrast(times).value, model._space.read_values(params))
        assert_agreement("MMPP", H(), value, 1e-10)
        yield Row(
            f"MMPP, {n} states: H, 1e5 events",
            measure_seconds(H),
            "R HiddenMarkov",
            peer_seconds,
            15,
        )
    yield measure_thread_speedup("MMPP, 3 states: whole fit", partial(rn.MMPP(3).fit, times))
