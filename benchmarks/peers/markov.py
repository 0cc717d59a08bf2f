"""The same hidden Markov models for rootn, hmmlearn and dynamax."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from hmmlearn import hmm

import rootn as rn

KINDS = ("normal", "Poisson", "categorical", "5-variate normal")
CATEGORY_COUNT, DIM = 12, 5


class Case(NamedTuple):
    model: rn.HMM
    params: dict
    create_peer: Callable  # returns an unfitted hmmlearn model
    peer_attributes: dict

    def create_parametrized_peer(self):
        peer = self.create_peer()
        n = len(self.params["P"])
        peer.startprob_, peer.transmat_ = np.full(n, 1 / n), self.params["P"]
        for name, value in self.peer_attributes.items():
            setattr(peer, name, value)
        return peer


def create_case(kind, state_count, initial=None, seed=0):
    """Random parameters for states that last about ten steps; by default a uniform start."""
    rng = np.random.default_rng(seed)
    P = 0.9 * np.eye(state_count) + 0.1 * rng.dirichlet(np.full(state_count, 2), state_count)
    levels = np.arange(state_count) + rng.uniform(-0.2, 0.2, state_count)
    if kind == "normal":
        dist = rn.dist.Normal()
        emission_params = {"mean": 2 * levels, "sd": rng.uniform(0.7, 1.3, state_count)}
        peer_type = hmm.GaussianHMM
        attributes = {
            "means_": emission_params["mean"][:, None],
            "covars_": emission_params["sd"][:, None] ** 2,
        }
    elif kind == "Poisson":
        dist, emission_params = rn.dist.Poisson(), {"rate": (1.5 + levels) ** 2}
        peer_type, attributes = hmm.PoissonHMM, {"lambdas_": emission_params["rate"][:, None]}
    elif kind == "categorical":
        dist = rn.dist.Categorical(CATEGORY_COUNT)
        emission_params = {"p": rng.dirichlet(np.ones(CATEGORY_COUNT), state_count)}
        peer_type = partial(hmm.CategoricalHMM, n_features=CATEGORY_COUNT)
        attributes = {"emissionprob_": emission_params["p"]}
    else:
        roots = np.eye(DIM) + 0.2 * rng.standard_normal((state_count, DIM, DIM))
        emission_params = {
            "mean": rng.standard_normal((state_count, DIM)),
            "cov": roots @ roots.transpose(0, 2, 1),
        }
        dist = rn.dist.MultivariateNormal(DIM)
        peer_type = partial(hmm.GaussianHMM, covariance_type="full")
        attributes = {"means_": emission_params["mean"], "covars_": emission_params["cov"]}
    model = rn.HMM(
        dist, state_count, np.full(state_count, 1 / state_count) if initial is None else initial
    )
    return Case(
        model,
        emission_params | {"P": P},
        partial(peer_type, state_count, implementation="scaling"),
        attributes,
    )


def to_hmmlearn_data(kind, y):
    """Convert the data to hmmlearn's shape and dtype."""
    return y.reshape(len(y), -1).astype(int if kind in ("Poisson", "categorical") else float)


def compile_dynamax_calls(kind, is_batched):
    """Jitted functions of (params, y), with the densities written out."""
    import jax
    import jax.numpy as jnp
    from dynamax.hidden_markov_model import hmm_filter, hmm_posterior_mode, hmm_smoother

    def compute_log_densities(params, y):
        if kind == "normal":
            return jax.scipy.stats.norm.logpdf(y, params["mean"], params["sd"])
        if kind == "Poisson":
            return y * jnp.log(params["rate"]) - params["rate"] - jax.scipy.special.gammaln(y + 1)
        if kind == "categorical":
            return jnp.log(params["p"]).T[y[:, 0]]
        whiten = jnp.linalg.inv(jnp.linalg.cholesky(params["cov"]))
        z = jnp.einsum("jab,tb->tja", whiten, y) - jnp.einsum("jab,jb->ja", whiten, params["mean"])
        constant = jnp.log(jnp.einsum("jaa->ja", whiten)).sum(1) - DIM / 2 * np.log(2 * np.pi)
        return constant - (z**2).sum(2) / 2

    def compile_recursion(recursion):
        def call(params, y):
            n = len(params["P"])
            return recursion(jnp.full(n, 1 / n), params["P"], compute_log_densities(params, y))

        return jax.jit(jax.vmap(call, (None, 0)) if is_batched else call)

    return {
        "log-likelihood": compile_recursion(lambda *terms: hmm_filter(*terms).marginal_loglik),
        "smoothing": compile_recursion(lambda *terms: hmm_smoother(*terms).smoothed_probs),
        "Viterbi": compile_recursion(hmm_posterior_mode),
    }
