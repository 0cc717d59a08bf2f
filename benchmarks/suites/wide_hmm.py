"""Whole fits of wide hidden Markov models against one run of hmmlearn, and their use of threads.

rootn's time includes building the model, and all of its starts. Both estimate the initial
distribution, so that their log-likelihoods are comparable.
"""

import logging
import time
from functools import partial

import numpy as np
from benchmarks.timing import Row, measure_thread_speedup
from hmmlearn import hmm

import rootn as rn

SEQUENCE_LENGTH = 100
CASES = [  # the emission, and the numbers of states, of columns or categories, and of rows
    ("diagonal", 10, 13, 10_000),
    ("diagonal", 20, 26, 10_000),
    ("diagonal", 30, 39, 10_000),
    ("diagonal", 60, 13, 10_000),
    ("full", 10, 13, 10_000),
    ("full", 5, 30, 10_000),
    ("mixture", 10, 13, 10_000),
    ("categorical", 10, 20, 20_000),
    ("categorical", 10, 1000, 20_000),
]
THREAD_CASES = [CASES[2], ("full", 10, 30, 200_000), CASES[7]]


def simulate_data(kind, state_count, size, row_count):
    rng = np.random.default_rng(0)
    P = 0.8 * np.eye(state_count) + 0.2 * rng.dirichlet(np.ones(state_count), state_count)
    cumulative, states, uniforms = P.cumsum(axis=1), np.zeros(row_count, int), rng.random(row_count)
    for t in range(1, row_count):
        states[t] = np.searchsorted(cumulative[states[t - 1]], uniforms[t])
    if kind == "categorical":
        table = rng.dirichlet(np.full(size, 0.2), state_count).cumsum(axis=1)
        return (table[states] < rng.random((row_count, 1))).sum(axis=1, keepdims=True)
    X = rng.normal(size=(state_count, size))[states] + rng.normal(size=(row_count, size))
    if kind == "mixture":
        X += rng.normal(size=(state_count, 2, size))[states, rng.integers(2, size=row_count)]
    return X


def fit_rootn(kind, state_count, size, X):
    if kind == "categorical":
        emission = rn.dist.Categorical(size)
    else:
        emission = rn.dist.MultivariateNormal(size, "full" if kind == "full" else "diagonal")
    if kind == "mixture":
        emission = rn.dist.Mixture([emission] * 2)
    model = rn.HMM(emission, state_count, initial="estimate")
    return model.fit(X, lengths=[SEQUENCE_LENGTH] * (len(X) // SEQUENCE_LENGTH))


def create_peer(kind, state_count):
    options = {"n_iter": 100, "random_state": 0, "implementation": "scaling"}
    if kind == "categorical":
        return hmm.CategoricalHMM(state_count, **options)
    if kind == "mixture":
        return hmm.GMMHMM(state_count, 2, **options)
    return hmm.GaussianHMM(state_count, "full" if kind == "full" else "diag", **options)


def describe_case(kind, state_count, size, row_count):
    unit = "symbols" if kind == "categorical" else f"columns, {kind}"
    return f"fit, {state_count} states, {size:,} {unit}, {row_count:,} rows"


def compare_fit(kind, state_count, size, row_count):
    X = simulate_data(kind, state_count, size, row_count)
    lengths = [SEQUENCE_LENGTH] * (row_count // SEQUENCE_LENGTH)
    start = time.process_time()
    fit = fit_rootn(kind, state_count, size, X)
    middle = time.process_time()
    peer = create_peer(kind, state_count).fit(X, lengths)
    peer_seconds = time.process_time() - middle
    lead = fit.loglik - peer.score(X, lengths)
    assert lead > -0.01, f"the log-likelihood is lower than hmmlearn's by {-lead}"
    task = f"{describe_case(kind, state_count, size, row_count)}; log-likelihood {lead:+.1f}"
    return Row(task, middle - start, "hmmlearn", peer_seconds, 2)


def measure_threads(kind, state_count, size, row_count):
    """By Amdahl's law, a speed-up s on two threads means a serial fraction of 2 / s - 1."""
    X = simulate_data(kind, state_count, size, row_count)
    task = describe_case(kind, state_count, size, row_count)
    row = measure_thread_speedup(task, partial(fit_rootn, kind, state_count, size, X))
    return row._replace(task=f"{row.task}; serial fraction {2 * row.cost / row.peer_cost - 1:.0%}")


def generate_rows():
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    fit_rootn("diagonal", 2, 30, simulate_data("diagonal", 2, 30, 200))  # loads the modules
    yield from (compare_fit(*case) for case in CASES)
    yield from (measure_threads(*case) for case in THREAD_CASES)
