"""The coverage of default 95% intervals with random effects, on data simulated without rootn.

`python -m benchmarks.accuracy.random_effects [word] [replications] [seed]` runs the cases whose
names contain the word.
"""

import sys

import numpy as np
from scipy.special import expit

import rootn as rn

d, RANDOM = rn.dist, {"u": "id"}


def simulate_chains(rng, leave_probabilities, length):
    """Return (groups, length) states of stationary chains, from (groups, 2) probabilities."""
    rows = np.arange(len(leave_probabilities))
    states = [rng.random(len(rows)) < leave_probabilities[:, 0] / leave_probabilities.sum(axis=1)]
    for uniforms in rng.random((length - 1, len(rows))):
        states.append(states[-1] ^ (uniforms < leave_probabilities[rows, states[-1] * 1]))
    return np.transpose(states)


def simulate_hmm_with_random_level(rng):
    states = simulate_chains(rng, np.tile([0.1, 0.2], (20, 1)), 50)
    y = 3 * states + 0.7 * rng.normal(size=(20, 1)) + rng.normal(size=states.shape)
    return y, {}


def simulate_hmm_with_random_transition(rng):
    entries = np.column_stack([expit(-2 + 0.8 * rng.normal(size=20)), np.full(20, 0.2)])
    return rng.poisson(np.where(simulate_chains(rng, entries, 100), 8, 2)), {}


def simulate_ornstein_uhlenbeck(rng):
    means, decay, x = 2 + 0.5 * rng.normal(size=20), np.exp(-0.25), [np.full(20, 2.0)]
    for noise in rng.normal(size=(39, 20)) * 0.5 * np.sqrt((1 - decay**2) / 2):
        x.append(means + decay * (x[-1] - means) + noise)
    return np.transpose(x), {"dt": 0.25}


def simulate_logistic_growth(rng):
    """The logarithm has a constant diffusion, and takes 200 Euler steps between rows."""
    capacities, step = np.exp(1 + 0.3 * rng.normal(size=20)), 0.25 / 200
    log_x, rows = np.zeros(20), []
    for noises in rng.normal(size=(30, 200, 20)) * 0.2 * step**0.5:
        rows.append(np.exp(log_x))
        for noise in noises:
            log_x = log_x + (1 - np.exp(log_x) / capacities - 0.2**2 / 2) * step + noise
    return np.transpose(rows), {"dt": 0.25}


def simulate_binary_rows(rng):
    return rng.random((50, 4)) < expit(-0.5 + 1.5 * rng.normal(size=(50, 1))), {}


def generate_cases():
    model = rn.HMM(d.Normal("mean + u"), 2, random=RANDOM)
    yield "HMM, random level", model, [0, 3, 1, 1, 0.1, 0.2, 0.7], simulate_hmm_with_random_level
    transition = [[None, "expit(a + u)"], [None, None]]
    model = rn.HMM(d.Poisson(), transition=transition, random=RANDOM)
    yield "HMM, random transition", model, [2, 8, -2, 0.2, 0.8], simulate_hmm_with_random_transition
    model = rn.Diffusion("k*(m + u - x)", "s", random=RANDOM)
    yield "Diffusion, OU", model, [1, 2, 0.5, 0.5], simulate_ornstein_uhlenbeck
    model = rn.Diffusion("r*x*(1 - x/exp(c + u))", "s*x", random=RANDOM)
    yield "Diffusion, logistic", model, [1, 1, 0.2, 0.3], simulate_logistic_growth
    model = rn.IID(d.Binomial(1, "expit(a + u)"), random=RANDOM)
    yield "IID, binary", model, [-0.5, 1.5], simulate_binary_rows


def main(word="", replications=1000, seed=0):
    print("| model | coverage, % | failed | intervals |\n|---|---|---|---|")
    for name, model, truth, simulate in generate_cases():
        if word not in name:
            continue
        rng, hits, methods = np.random.default_rng(int(seed)), [], set()
        for _ in range(int(replications)):
            table, options = simulate(rng)
            labels = np.repeat(np.arange(len(table)), table.shape[1])
            try:
                fit = model.fit(table.ravel(), covariates={"id": labels}, **options)
            except rn.EstimationError:
                continue
            lower, upper = fit.conf_int().to_numpy().T
            hits.append((lower <= truth) & (truth <= upper))
            methods.add(fit.interval_method)
        pairs = zip(model.parameters, 100 * np.mean(hits, axis=0), strict=True)
        coverage = ", ".join(f"{parameter} {percent:.1f}" for parameter, percent in pairs)
        failure_count = int(replications) - len(hits)
        print(f"| {name} | {coverage} | {failure_count} | {', '.join(sorted(methods))} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
