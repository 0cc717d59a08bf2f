"""Every parametric model runs in a study, and no row depends on its batch."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rootn as rn

d = rn.dist
CHAIN = {"mean": [0, 3], "sd": [1, 1], "P": [[0.9, 0.1], [0.2, 0.8]]}
PRIOR = {"shape": stats.gamma(2), "scale": stats.gamma(2)}
CASES = {
    "kessler": (rn.Diffusion.cir(scheme="kessler"), [2, 1, 0.5], None, {"dt": 0.05, "x0": 1}),
    "jumps": (
        rn.JumpDiffusion(0, "s", "lam", d.Normal(0, 1)),
        [0.3, 5],
        None,
        {"dt": 0.01, "x0": 0},
    ),
    "volatility": (rn.Volatility("s*x"), [0.3], None, {"dt": 0.001, "x0": 1, "drift": "-x"}),
    "ticks": (
        rn.Nonsynchronous(state=["x", "y"], diffusion=[["a", 0], ["c", "b"]]),
        [1, 1, 1],
        None,
        {},
    ),
    "levy": (rn.LevyOU(), [1, 2], None, {"dt": 0.1, "index": 1.2}),
    "hmm": (rn.HMM(d.Normal(), 2), CHAIN, None, {"lengths": lambda n: [n // 2] * 2}),
    "events": (rn.MMPP(2), [1, 10, 0.1, 0.2], None, {}),
    "switching": (rn.SwitchingAR(order=1, n_states=2), [0, 3, 0.5, 1, 0.1, 0.2], None, {}),
    "split": (rn.HMM(d.Normal(), 2), CHAIN, rn.SplitData(block=20), {}),
    "categories": (rn.IID(d.Categorical(["a", "b", "c"])), [0.2, 0.3], None, {}),
    "regression": (
        rn.IID(d.Poisson("exp(a + b*z)"), covariates=["z"]),
        [1, 0.5],
        None,
        {"covariates": lambda n: {"z": np.linspace(-1, 1, n)}},
    ),
    "firth": (rn.IID(d.Gamma()), [2, 3], rn.Firth(), {}),
    "bayes": (rn.IID(d.Gamma()), [2, 3], rn.Bayes(prior=PRIOR), {}),
    "bootstrap": (rn.IID(d.Gamma()), [2, 3], rn.Bootstrap(200), {"interval": "percentile"}),
}


@pytest.mark.parametrize("case", CASES)
def test_family_is_studied_and_resumed(case, tmp_path):
    model, truth, estimator, options = CASES[case]

    def run_study(replications, checkpoint=None):
        return rn.study(model, truth, estimator, 400, replications, 1, None, checkpoint, **options)

    uninterrupted = run_study(16)
    run_study(range(3, 8), tmp_path)
    pd.testing.assert_frame_equal(
        run_study(16, tmp_path).estimates, uninterrupted.estimates, check_exact=True
    )
    table = uninterrupted.summary()
    assert (table["failed"] == 0).all()
    assert table["coverage"].mean() > 0.75


@pytest.mark.parametrize("interval", ["wald", "profile"])
def test_states_are_numbered_as_in_the_truth(interval):
    model, truth = rn.HMM(d.Normal(), 2), CHAIN | {"mean": [3, 0]}
    estimators = {"built-in": rn.MLE(), "function": model.fit}
    rows = rn.study(model, truth, estimators, 400, 2, interval=interval).estimates
    assert (rows.query("parameter == 'mean[0]'")["lower"] > 2).all()
    assert rows["estimate"].between(rows["lower"], rows["upper"]).all()
