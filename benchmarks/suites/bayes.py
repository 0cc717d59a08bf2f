"""Bayes-type estimates, against NumPyro's NUTS.

NUTS runs in full: a warm-up, and then the draws that bring the Monte Carlo error of each posterior
mean to 0.01 sd, which is ten times rootn's. Its compilation is not timed, and it starts in the
posterior. Other losses would need more draws.
"""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from benchmarks.peers.euler import CASES, DT
from benchmarks.timing import (
    Row,
    assert_agreement,
    get_cpu_seconds,
    measure_seconds,
    measure_thread_speedup,
)
from numpyro.diagnostics import effective_sample_size
from numpyro.infer.hmc import hmc

import rootn as rn

LOSSES = [rn.loss.Quadratic(), rn.loss.Absolute(), rn.loss.ZeroOne(1)]
BOX = [(-20, 20), (-20, 20), (0.01, 10), (0, 10)]
WARM_UP_COUNT, EFFECTIVE_DRAW_COUNT, PILOT_DRAW_COUNT = 500, 10_000, 2000


def measure_nuts_seconds(compute_loglik, fit):
    """Time NUTS, with a dense mass matrix, under the flat prior on the bounds of `fit`."""
    lower, width = fit._space.lower, fit._space.upper - fit._space.lower
    mean, sd = fit.posterior.mean.to_numpy(), fit.posterior.sd.to_numpy()

    def compute_potential(z):
        log_jacobian = (jax.nn.log_sigmoid(z) + jax.nn.log_sigmoid(-z)).sum()
        return -compute_loglik(lower + width * jax.nn.sigmoid(z)) - log_jacobian

    initialize, advance = hmc(compute_potential, algo="NUTS")
    start = jax.scipy.special.logit((mean - lower) / width)
    state = initialize(start, WARM_UP_COUNT, dense_mass=True, rng_key=jax.random.key(0))

    def run_chain(draw_count):
        def draw_samples(state):
            length = WARM_UP_COUNT + draw_count
            return jax.lax.scan(lambda s, _: (advance(s), s.z), state, length=length)[1]

        compiled, begin = jax.jit(draw_samples).lower(state).compile(), get_cpu_seconds()
        z = compiled(state).block_until_ready()
        return get_cpu_seconds() - begin, lower + width * jax.nn.sigmoid(z[WARM_UP_COUNT:])

    efficiency = (
        effective_sample_size(run_chain(PILOT_DRAW_COUNT)[1][None]).min() / PILOT_DRAW_COUNT
    )
    seconds, draws = run_chain(math.ceil(EFFECTIVE_DRAW_COUNT / efficiency))
    assert_agreement("the mean of NUTS", draws.mean(axis=0) / sd, mean / sd, 0, 0.05)
    return seconds


def generate_rows():
    for name, diffusion in (("CKLS", "s * x**g"), ("sqrt(t1 + t2 x²)", "sqrt(t1 + t2*x**2)")):
        case = CASES[name]
        bounds = dict(zip(case.model.parameters, BOX, strict=True))
        model = rn.Diffusion("a + b*x", diffusion, "euler", bounds=bounds)
        for n in 10**3, 10**4:
            path = model.simulate(case.truth, n + 1, 0, dt=DT, x0=case.x0)
            data = case.prepare(path)
            peer_seconds = measure_nuts_seconds(
                lambda theta, case=case, data=data: case.value(jnp, theta, *data),
                model.fit(path, rn.Bayes(), dt=DT),
            )
            for loss in LOSSES:
                seconds = measure_seconds(partial(model.fit, path, rn.Bayes(loss), dt=DT))
                yield Row(f"{name}, n = {n:,}: {loss!r}", seconds, "NUTS", peer_seconds, 100)
    yield from generate_regression_rows()


def generate_regression_rows(n=1000, p=10):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, p)) + 0.3
    y = rng.poisson(np.exp(X @ np.linspace(-0.3, 0.3, p))).astype(float)
    columns = {f"x{j}": X[:, j] for j in range(p)}
    rate = f"exp({' + '.join(f'b{j}*x{j}' for j in range(p))})"
    bounds = {f"b{j}": (-5, 5) for j in range(p)}
    model = rn.IID(rn.dist.Poisson(rate), covariates=list(columns), bounds=bounds)
    sums, XT = y @ X, X.T.copy()

    def compute_loglik(xp, theta):
        return theta @ sums - xp.exp(theta @ XT).sum(axis=-1)

    function = rn.Contrast.from_function(partial(compute_loglik, np), list(bounds), bounds)
    fit_formula = partial(model.fit, y, rn.Bayes(), covariates=columns)
    peer_seconds = measure_nuts_seconds(partial(compute_loglik, jnp), fit_formula())
    for task, call in (
        ("Poisson regression", fit_formula),
        ("the same as a Python function", partial(rn.Bayes().fit, function)),
    ):
        yield Row(f"10-parameter mean: {task}", measure_seconds(call), "NUTS", peer_seconds)
    yield measure_thread_speedup(
        "10-parameter mean, tol = 1e-3",
        partial(model.fit, y, rn.Bayes(tol=1e-3), covariates=columns),
    )
