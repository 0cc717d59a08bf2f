"""What must not change an estimate, for every kind of model."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rootn as rn
from rootn._native import LEVEL, USABLE_LEVELS

d = rn.dist
OTHER_LEVELS = [level for level in USABLE_LEVELS if level != LEVEL]


def test_container_does_not_change_the_estimate(continuous_case):
    case, x = continuous_case, np.asarray(continuous_case.data)
    shuffled = pd.Series(x, pd.date_range("2001", periods=len(x))).sample(frac=1, random_state=0)
    containers = [
        x.tolist(),
        x.astype(object),
        x.astype(">f8"),
        np.repeat(x, 2)[::2],
        np.ma.array(x),
        x[:, None],
        pd.Series(x, dtype="Float64"),
        pl.Series(x),
        pl.DataFrame({"value": x}),
        shuffled,
    ]
    for container in containers:
        assert_allclose(case.refit(container).params, case.fit.params, 1e-13)


@pytest.mark.parametrize("unit", [1e-7, 1e7])
def test_unit_only_rescales_the_fit(continuous_case, unit):
    case = continuous_case
    rescaled = case.refit(unit * case.data)
    if isinstance(case.model, rn.LevyOU):  # it has no likelihood
        assert_allclose(rescaled.params, case.fit.params * [unit, 1], 1e-7)
    else:
        assert_allclose(rescaled.loglik + rescaled.nobs * np.log(unit), case.fit.loglik, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "other", "parameter", "formula"),
    [
        ("euler", rn.Diffusion("k*(m - x)", "exp(u)*x**g", "euler"), "m", "-a/b"),
        ("exact", rn.Diffusion("a - b*x", "sqrt(v*x)", scheme="exact"), "v", "sigma**2"),
        ("gamma", rn.IID(d.Gamma(scale="m/shape")), "m", "shape*scale"),
        ("hmm_counts", rn.HMM(d.Poisson("exp(u)"), 2), "u[1]", "log(rate[1])"),
    ],
)
def test_reparameterised_fit_equals_the_derived_quantity(case, other, parameter, formula):
    fit, derived = other.fit(case.data, **case.options), case.fit.derive(formula)
    assert_allclose(fit.loglik, case.fit.loglik, 1e-10)
    assert_allclose([fit.params[parameter], fit.se[parameter]], [derived.value, derived.se], 1e-5)


@pytest.mark.parametrize(
    ("name", "order"),
    [("hmm", [1, 0, 3, 2, 5, 4]), ("events", [1, 0, 3, 2]), ("switching", [1, 0, 2, 3, 5, 4])],
)
def test_state_labels_do_not_change_the_estimate(case, order):
    H, theta = case.model.contrast(case.data, **case.options), np.array(case.truth)
    assert_allclose(H.value(theta[order]), H.value(theta), 1e-12)
    restarted = case.refit(case.data, rn.MLE(start=theta[order]))
    assert_allclose(restarted.params, case.fit.params, 1e-5, 1e-8)


def test_thread_count_does_not_change_the_estimate(case):
    def fit_with_threads(threads):
        rn.set_threads(threads)
        fits = case.model.fit_many([case.data] * 3, **case.options)
        return np.vstack([case.refit(case.data).params, fits.params, fits.se])

    assert_array_equal(fit_with_threads(1), fit_with_threads(3))


def test_python_threads_share_a_model_and_a_contrast(case):
    model = pickle.loads(pickle.dumps(case.model))  # nothing is cached on it yet
    H, estimator = model.contrast(case.data, **case.options), model._get_default_estimator()

    def fit_params(i):
        return (estimator.fit(H) if i % 2 else model.fit(case.data, **case.options)).params

    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(fit_params, range(8))), [case.fit.params] * 8)


@pytest.mark.parametrize("level", OTHER_LEVELS)
def test_cpu_levels_agree_within_rounding(cases, level):
    script = """
import pickle, sys
fits = [m.fit(data, **options) for m, data, options in pickle.load(sys.stdin.buffer)]
pickle.dump([fit._estimate for fit in fits], sys.stdout.buffer)
"""
    jobs = pickle.dumps([(case.model, case.data, case.options) for case in cases.values()])
    output = subprocess.check_output(
        [sys.executable, "-c", script], input=jobs, env=os.environ | {"ROOTN_CPU": level}
    )
    for case, estimate in zip(cases.values(), pickle.loads(output), strict=True):
        assert_allclose((estimate.values - case.fit.params) / case.fit.se, 0, atol=1e-5)
        assert_allclose(np.diag(estimate.cov) ** 0.5, case.fit.se, 1e-5)
        assert_allclose(estimate.loglik, case.fit.loglik, 1e-11)
