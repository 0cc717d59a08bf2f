"""Hidden Markov recursions and whole fits, against hmmlearn, dynamax and statsmodels."""

import logging
import time
import warnings
from functools import partial

import jax
import numpy as np
from benchmarks.peers.markov import KINDS, compile_dynamax_calls, create_case, to_hmmlearn_data
from benchmarks.timing import (
    Row,
    assert_agreement,
    compare_speed,
    measure_seconds,
    measure_thread_speedup,
)
from statsmodels.tsa.regime_switching.markov_regression import MarkovRegression
from statsmodels.tsa.regime_switching.tests.test_markov_regression import fedfunds

import rootn as rn

# Speed ratios for one long sequence with up to 16 states and with 64, then for many short ones.
TARGETS = {"log-likelihood": (8, 4, 2.5, 1.5), "smoothing": (8, 4, 3, 3), "Viterbi": (3, 4, 2, 4)}
STATE_COUNTS = {"normal": (2, 4, 16, 64), "Poisson": (2,), "categorical": (2, 16), KINDS[3]: (4,)}


def generate_rows():
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    for kind, state_counts in STATE_COUNTS.items():
        for n in state_counts:
            yield from compare_recursions(kind, n, is_batched=False)
            yield from compare_recursions(kind, n, is_batched=True)
    for kind, n, length in [
        ("normal", 2, 200_000),
        ("normal", 4, 200_000),
        ("Poisson", 3, 200_000),
    ]:
        yield compare_fit(kind, n, length, run_count=1)
    for kind, n, length in [("Poisson", 2, 100), ("normal", 3, 500), ("normal", 4, 3000)]:
        yield compare_fit(kind, n, length, run_count=10)
    yield from compare_fed_funds_fits()
    model, params, *_ = create_case("normal", 4)
    y = model.simulate(params, 4 * 10**6, 0)
    yield measure_thread_speedup("log-likelihood, 4 states", partial(model.score, y, params))
    yield measure_thread_speedup("smoothing, 4 states", partial(model.smooth, y, params))


def call_and_time(call):
    """Return the result and the time. A slow call is timed only once."""
    start = time.process_time()
    result = call()
    seconds = time.process_time() - start
    return result, seconds if seconds > 0.5 else measure_seconds(call, 0.05)


def compare_recursions(kind, n, is_batched):
    model, params, *_ = case = create_case(kind, n)
    lengths = [100] * 1000 if is_batched else None
    y = model.simulate(params, 10**5 if is_batched else 10**6, 0, lengths=lengths)
    X, peer = to_hmmlearn_data(kind, y), case.create_parametrized_peer()
    on_device = jax.device_put((params, X.reshape(1000, 100, -1) if is_batched else X))
    jitted = compile_dynamax_calls(kind, is_batched)
    for task, rootn_call, peer_call in [
        ("log-likelihood", model.score, peer.score),
        ("smoothing", model.smooth, peer.predict_proba),
        ("Viterbi", model.viterbi, peer.predict),
    ]:
        rootn_call = partial(rootn_call, y, params, lengths=lengths)
        expected, peer_seconds = rootn_call(), {}
        compiled = jitted[task].lower(*on_device).compile()
        for name, call in [
            ("hmmlearn", partial(peer_call, X, lengths)),
            ("dynamax", lambda f=compiled: np.asarray(f(*on_device))),
        ]:
            actual, peer_seconds[name] = call_and_time(call)
            if task == "smoothing":
                assert_agreement(task, expected[::97], actual.reshape(-1, n)[::97], 0, 1e-6)
            elif task == "Viterbi":  # Discrete data allow ties.
                assert_agreement(task, np.mean(expected == actual.ravel()), 1, 1e-2)
            else:
                assert_agreement(task, expected.sum(), np.sum(actual), 1e-9)
        name = min(peer_seconds, key=peer_seconds.get)
        shape = "1,000 of 100" if is_batched else "one of 1e6"
        target = TARGETS[task][2 * is_batched + (n > 16)]
        yield Row(
            f"{task}, {kind}, {n} states, {shape}",
            measure_seconds(rootn_call, 0.1),
            name,
            peer_seconds[name],
            target,
        )


def compare_fit(kind, n, length, run_count):
    """The whole search with standard errors, against hmmlearn runs to its default tolerance."""
    model, params, create_peer, _ = create_case(kind, n, "estimate")
    y = create_case(kind, n).model.simulate(params, length, 1)
    X = to_hmmlearn_data(kind, y)

    def fit_with_hmmlearn():
        return [create_peer(n_iter=1000, random_state=seed).fit(X) for seed in range(run_count)]

    fitted, seconds = call_and_time(fit_with_hmmlearn)
    best = max(peer.score(X) for peer in fitted)
    assert_agreement("the optimum", max(model.fit(y).loglik, best), model.fit(y).loglik, 1e-9)
    task, peer = f"fit, {kind}, {n} states, n = {length:,}", f"hmmlearn, {run_count} run(s)"
    return Row(task, measure_seconds(lambda: model.fit(y).se), peer, seconds, 5)


def compare_fed_funds_fits():
    rate = np.array(fedfunds)
    y, lag = rate[1:], rate[:-1]
    switching_mean = rn.HMM(rn.dist.Normal(), 2, shared=["sd"])
    lagged = rn.HMM(rn.dist.Normal("c + phi*lag"), 2, shared=["sd"], covariates=["lag"])
    for task, rootn_call, peer in [
        ("switching mean", partial(switching_mean.fit, rate), MarkovRegression(rate, 2)),
        (
            "with a lag",
            partial(lagged.fit, y, covariates={"lag": lag}),
            MarkovRegression(y, 2, exog=lag),
        ),
    ]:
        with warnings.catch_warnings(action="ignore"):
            assert_agreement(task, rootn_call().loglik, peer.fit().llf, 1e-7)
            peers = {"statsmodels": lambda peer=peer: peer.fit().bse}
            row = compare_speed(
                f"fit, fed funds, {task}", lambda call=rootn_call: call().se, peers, 20
            )
        yield row
