"""Checkpoints that rootn 1.0.0 wrote still resume. Never rewrite `checkpoints_v1`.

A checkpoint's description names the classes, keywords and functions of its study. Between them,
these studies name every model, distribution, estimator and loss of that release.
"""

import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import stats

import rootn as rn

FIXTURE_DIRECTORY = Path(__file__).with_name("checkpoints_v1")
pytestmark = pytest.mark.filterwarnings("ignore:The checkpoint .* is from rootn 1.0")
dist, loss = rn.dist, rn.loss
OU = rn.Diffusion.ou(scheme="euler")
OU_STUDY = {"model": OU, "truth": [2, 1, 0.5], "dt": 0.05, "x0": 1}
PAIR = {"diffusion": [["s", 0], ["c", "r"]], "state": ["x", "y"]}
COVARIATE = np.arange(200) / 100 - 1
POSITIVE_COLUMNS = {
    "exponential": dist.Exponential("1/m"),
    "gamma": dist.Gamma(2, "m"),
    "weibull": dist.Weibull(2, "m"),
    "lognormal": dist.LogNormal("log(m)", 1),
    "inverse_gaussian": dist.InverseGaussian("m", 3),
    "loglogistic": dist.LogLogistic(3, "m"),
    "lomax": dist.Lomax(3, "m"),
    "pareto": dist.GeneralizedPareto(0.1, "m"),
}
REAL_COLUMNS = {
    "student": dist.StudentT(5, "m", 1),
    "logistic": dist.Logistic("m", 1),
    "gumbel": dist.Gumbel("m", 1),
    "gev": dist.GEV(0.1, "m", 1),
    "beta": dist.Beta("m", 2),
    "von_mises": dist.VonMises(0, "m"),
}
COUNT_COLUMNS = {
    "binomial": dist.Binomial(5, "expit(m)"),
    "geometric": dist.Geometric("expit(m)"),
    "negative_binomial": dist.NegativeBinomial("m", 3),
    "zero_inflated": dist.ZeroInflated(dist.Poisson("m"), zero=0.2),
}
LOSSES = {
    "quadratic": loss.Quadratic(),
    "absolute": loss.Absolute(),
    "power": loss.Power(1.5),
    "zero_one": loss.ZeroOne(0.5),
    "huber": loss.Huber(2),
    "quantile": loss.Quantile(0.2),
    "formula": loss.Formula("1 - exp(-r**2)"),
}


# A checkpoint holds these functions' qualified names, defaults and captured variables, and without
# `version` their bytecode. Do not edit them.
def estimate_mean(x, offset=0.0):
    return {"mu": x.mean() + offset}


def simulate_normal(truth, n, seed):
    return truth["mu"] + np.random.default_rng(seed).standard_normal(n)


def create_shrinkage_estimator(model, estimator):
    def estimate_by_shrinkage(x):
        return {"mu": model.fit(x, estimator).posterior_mean().mean()}

    return estimate_by_shrinkage


def create_simulator(fit):
    def simulate_from_fit(truth, n, seed):
        return fit.model.simulate(fit.params, n, seed)

    return simulate_from_fit


STUDIES = {
    "diffusion_estimators": OU_STUDY
    | {
        "model": rn.Diffusion.cir(scheme="kessler", bounds={"kappa": (0, None)}),
        "estimators": {
            "mle": rn.MLE(start={"kappa": 1, "mu": 1, "sigma": 1}, cov="hessian"),
            "adaptive": rn.AdaptiveMLE(pilot={"kappa": 1, "mu": 1}),
            "bootstrap": rn.Bootstrap(20, parametric=True, seed=3),
        },
        "interval": {"mle": "profile", "bootstrap": "percentile"},
        "level": 0.9,
        "tail": True,
    },
    "two_states": {
        "model": rn.Diffusion(["k*(y - x)", "-y"], scheme="exact", fixed={"c": 0.2}, **PAIR),
        "truth": {"k": 2, "s": 0.3, "r": 0.4},
        "dt": lambda n: 10 / n,
        "x0": [0, 0],
    },
    "jumps": {
        "model": rn.JumpDiffusion("m", "s", size=dist.Exponential(), method="threshold"),
        "truth": [1, 0.3, 8, 1],
        "dt": 0.01,
    },
    "volatility": {"model": rn.Volatility("s", jump_filter=True), "truth": [0.3], "dt": 0.01},
    "nonsynchronous": {"model": rn.Nonsynchronous(**PAIR), "truth": [1, 0.6, 0.8]},
    "levy": {"model": rn.LevyOU(), "truth": [1, 2], "dt": 0.1, "index": 1.5},
    "hmm": {
        "model": rn.HMM(dist.Normal(sd=1), 2, order_by="mean"),
        "truth": {"mean": [0, 4], "P": [[0.9, 0.1], [0.2, 0.8]]},
        "estimators": [rn.SplitData(10), rn.LeastSquares(), rn.RecursiveMLE(forgetting=0.999)],
    },
    "hmm_options": {
        "model": rn.HMM(dist.Normal(), 2, [1, 0], shared=["sd"], transition_covariates=["z"]),
        "truth": [0, 4, 1, -2, 0.5, -1.5, 0],
        "covariates": pd.DataFrame({"z": COVARIATE}),
    },
    "mmpp": {"model": rn.MMPP(2), "truth": [1, 10, 0.2, 0.5]},
    "switching": {
        "model": rn.SwitchingAR(1, 2, switching_variance=True),
        "truth": [0, 4, 0.5, 1, 1.5, 0.1, 0.2],
    },
    "corrections": {
        "model": rn.IID(dist.Gamma()),
        "truth": [2, 1],
        "estimators": [
            rn.Jackknife(),
            rn.BiasCorrected(),
            rn.Firth(),
            rn.IntegratedMLE("scale"),
            rn.Admissible(rn.BiasCorrected(), "shape"),
        ],
    },
    "bayes": {
        "model": rn.IID(dist.Exponential(), bounds={"rate": (0.1, 10)}),
        "truth": [2],
        "estimators": {name: rn.Bayes(value) for name, value in LOSSES.items()}
        | {
            "scipy_prior": rn.Bayes(prior={"rate": stats.gamma(2, scale=1)}, scale="rate"),
            "formula_prior": rn.Bayes(prior="-log(rate)", scale={"rate": 0.5}, tol=0.01),
            "adaptive": rn.AdaptiveBayes([loss.Absolute()], pilot={"rate": 1}, scale=[2.0]),
        },
    },
    "scalar_distributions": {
        "model": rn.IID(dist.Product(**POSITIVE_COLUMNS, **REAL_COLUMNS, **COUNT_COLUMNS)),
        "truth": [2],
    },
    "regression": {
        "model": rn.IID(dist.Poisson("exp(a + b*z)"), covariates=["z"]),
        "truth": [1, 0.5],
        "covariates": {"z": COVARIATE},
    },
    "density": {
        "model": rn.IID(dist.Density("log(k) + (k - 1)*log(y)", support=(0, 1))),
        "truth": [2],
    },
    "mixture": {
        "model": rn.IID(dist.Mixture([dist.Normal(sd=1)] * 2, weights=[0.3, 0.7])),
        "truth": [0, 4],
    },
    "categorical": {"model": rn.IID(dist.Categorical(["a", "b", "c"])), "truth": [0.2, 0.3]},
    "multinomial": {"model": rn.IID(dist.Multinomial(3, trials=5)), "truth": [0.2, 0.3]},
    "multivariate": {"model": rn.IID(dist.MultivariateNormal(2, "identity")), "truth": [0, 1]},
    "functions": {
        "model": simulate_normal,
        "truth": {"mu": 1},
        "version": "1",
        "estimators": {"mean": estimate_mean, "shifted": partial(estimate_mean, offset=0.1)}
        | {
            name: create_shrinkage_estimator(rn.EmpiricalBayes(dist.Normal(sd=1)), estimator)
            for name, estimator in {
                "npmle": rn.NPMLE(),
                "smooth": rn.SmoothNPMLE(width=0.5),
                "conjugate": rn.Conjugate(),
                "kernel": rn.JohnsVanRyzin(order=2),
                "atoms": rn.KnownPrior(rn.Atoms([0, 2], [0.5, 0.5])),
                "scipy": rn.KnownPrior(stats.norm(1, scale=2)),
            }.items()
        },
    },
    "counts_function": {
        "model": rn.IID(dist.Poisson("mu")),
        "truth": [2],
        "version": 2,
        "estimators": create_shrinkage_estimator(rn.EmpiricalBayes(dist.Poisson()), rn.Robbins()),
    },
    "captured_fit": {
        "model": create_simulator(rn.load(Path(__file__).with_name("captured_fit_v1.json"))),
        "truth": {"mu": 1},
        "version": 1,
        "estimators": estimate_mean,
    },
    "function_bytecode": OU_STUDY | {"estimators": estimate_mean},
    # The stored descriptions hold the name and defaults of 1.0.0's own `fit`, and without `version`
    # the digest of its bytecode. docs/checkpoints.md promises that rootn's version is not compared.
    "bound_method": OU_STUDY | {"estimators": {"fit": partial(OU.fit, dt=0.05)}, "version": 1},
    "bound_method_bytecode": OU_STUDY | {"estimators": {"fit": partial(OU.fit, dt=0.05)}},
}


def run_study(name, replications, checkpoint):
    return rn.study(n=200, replications=replications, checkpoint=checkpoint, **STUDIES[name])


def get_modification_times(directory):
    return {path.name: path.stat().st_mtime_ns for path in directory.iterdir()}


@pytest.mark.parametrize("name", sorted(path.name for path in FIXTURE_DIRECTORY.glob("*")))
def test_version_1_checkpoint_resumes(name, tmp_path):
    if name.endswith("_bytecode") and sys.version_info[:2] != (3, 14):
        pytest.skip("The checkpoint holds a digest of Python 3.14 bytecode.")
    checkpoint = shutil.copytree(FIXTURE_DIRECTORY / name, tmp_path / name)
    (batch_path,) = checkpoint.glob("*.npz")
    with np.load(batch_path) as batch:
        expected = np.vstack([batch[key][0] for key in batch if key.startswith("values")])
    modification_times = get_modification_times(checkpoint)

    stored = run_study(name, 1, checkpoint).estimates
    assert get_modification_times(checkpoint) == modification_times
    assert_array_equal(stored[["estimate", "se", "lower", "upper"]], expected)

    extended = run_study(name, 2, checkpoint).estimates
    assert get_modification_times(checkpoint).items() > modification_times.items()
    assert len(extended) == 2 * len(stored)
    assert extended["estimate"].notna().all()
    assert_array_equal(extended.query("replication == 0")["estimate"], stored["estimate"])
