"""Does the default fit find the best optimum?

On simulated problems it is compared with the optimum reached from the true parameters, and with the
best regular fit of ten hmmlearn runs. `python -m benchmarks.accuracy.hmm [problems]`
"""

import logging
import sys
import warnings

import numpy as np
from benchmarks.peers.markov import KINDS, create_case, to_hmmlearn_data

import rootn as rn

LOGLIK_TOLERANCE = 1e-4  # two maxima that differ by less are the same


def create_problem(k):
    """2 to 6 states, which overlap much or little, and last from one step to fifty."""
    rng = np.random.default_rng(k)
    n, kind = 2 + k % 5, KINDS[(0, 1, 0, 2, 0, 1, 3)[k % 7]]
    model, params, create_peer, _ = create_case(kind, n, "estimate", seed=k)
    persistence = rng.choice([0, 0.6, 0.9, 0.98] if kind != "categorical" else [0.8, 0.95])
    params["P"] = persistence * np.eye(n) + (1 - persistence) * rng.dirichlet(np.ones(n), n)
    params["initial"] = np.full(n, 1 / n)
    if kind == "normal":
        params["mean"] = np.cumsum(rng.exponential(rng.choice([1, 3]), n))
        params["sd"] = np.exp(rng.normal(0, 0.5, n))
    y = model.simulate(params, rng.choice([300, 1000, 3000] if k % 7 < 6 else [1000, 3000]), rng)
    return kind, model, params, create_peer, y


def is_regular(kind, peer, X):
    """Whether no state has collapsed to almost no spread, or to almost no rows."""
    if kind in ("Poisson", "categorical"):
        return True
    spreads = np.sqrt(np.linalg.eigvalsh(peer.covars_).min(axis=1))
    return spreads.min() > 0.01 * X.std() and peer.predict_proba(X).sum(0).min() > X.shape[1] + 3


def find_best_hmmlearn_loglik(kind, create_peer, y):
    X, best = to_hmmlearn_data(kind, y), -np.inf
    for seed in range(10):
        try:
            with warnings.catch_warnings(action="ignore"):
                peer = create_peer(n_iter=300, random_state=seed).fit(X)
                best = max(best, peer.score(X) if is_regular(kind, peer, X) else -np.inf)
        except ValueError:  # a state has no rows
            continue
    return best


def maximize_loglik(model, y, start=None):
    try:
        return model.fit(y, rn.MLE(start=start)).loglik
    except rn.EstimationError:
        return -np.inf


def main(problem_count):
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    table = np.empty((problem_count, 3))
    for k in range(problem_count):
        kind, model, params, create_peer, y = create_problem(k)
        from_default = maximize_loglik(model, y)
        from_truth = maximize_loglik(model, y, params)
        from_hmmlearn = find_best_hmmlearn_loglik(kind, create_peer, y)
        if (
            not from_default >= max(from_truth, from_hmmlearn) - LOGLIK_TOLERANCE
            or from_default == -np.inf
        ):
            print(f"{k}: {kind}, {model.n_states} states, n = {len(y)}: {table[k]}", flush=True)
    print(f"{problem_count} problems, of which {np.isinf(table[:, 0]).sum()} have no fit")
    for name, column in (("from the truth", table[:, 1]), ("hmmlearn's best", table[:, 2])):
        below, above = table[:, 0] < column - LOGLIK_TOLERANCE, table[:, 0] > column + 0.5
        print(f"{name}: the default is below it in {below.sum()}, and 0.5 above in {above.sum()}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 70)
