"""The optimiser, on contrasts whose maxima are known."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import rootn as rn
from rootn._native import inference as native

SAMPLE = np.random.default_rng(0).normal(3, 2, 200)


def fit_function(f, names, bounds=None, estimator=None):
    return (estimator or rn.MLE()).fit(rn.Contrast.from_function(f, names, bounds))


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_normal_sample_is_fitted_in_any_units(scale):
    y = scale * SAMPLE
    fit = fit_function(lambda p: stats.norm.logpdf(y, *p), ["m", "s"])
    assert_allclose(fit.params, [y.mean(), y.std()], 1e-8)
    assert_allclose(fit.se, y.std() / np.sqrt([200, 400]), 1e-6)
    assert (fit.nobs, fit.cov_type) == (200, "hessian")


def test_sandwich_errors_need_the_terms():
    robust = rn.MLE(cov="sandwich")
    fit = fit_function(lambda p: -((SAMPLE - p[0]) ** 2), ["m"], estimator=robust)
    assert fit.se["m"] == pytest.approx(SAMPLE.std() / 200**0.5, rel=1e-7)
    with pytest.raises(rn.ModelError, match="score per observation"):
        fit_function(lambda p: -(p[0] ** 2), ["m"], estimator=robust)


def test_rosenbrock_function_is_maximised():
    assert_allclose(fit_function(lambda p: -optimize.rosen(p), list("abcd")).params, 1, 1e-6)


def test_function_may_raise_outside_its_domain():
    assert fit_function(lambda p: 5 * math.log(p[0] - 7) - p[0], ["a"]).params[
        "a"
    ] == pytest.approx(12)


def test_function_is_called_only_within_its_bounds():
    def f(p):
        assert 0 <= p[0] <= 1
        assert p[1] >= 2
        return -((p[0] - 3) ** 2) - (p[1] - p[0] - 5) ** 2

    fit = fit_function(f, ["a", "b"], {"a": (0, 1), "b": (2, None)})
    assert_allclose(fit.params, [1, 6], 1e-7)
    assert fit.at_bound == ["a"]
    assert_allclose(fit.se, [np.nan, 0.5**0.5], 1e-6)


def test_search_escapes_from_a_saddle_point():
    fit = fit_function(
        lambda p: p[0] ** 2 - p[0] ** 4 - p[1] ** 2, ["a", "b"], None, rn.MLE(start=[0, 0])
    )
    assert abs(fit.params["a"]) == pytest.approx(0.5**0.5)


@pytest.mark.parametrize(
    ("f", "cause"),
    [
        (lambda p: p[0] - p[1] ** 2, "unbounded"),
        (lambda p: -np.exp(-p[0]) - p[1] ** 2, "at infinity.*as a diverge"),
        (lambda p: -((p[0] + p[1]) ** 2), "cannot identify a and b"),
        (lambda p: -(p[0] ** 2), "cannot identify b"),
        (lambda p: -1 / abs(p[0]) - p[1] ** 2, "at infinity.*as a diverge"),
        (
            lambda p: -np.logaddexp(0, [-1, 1, 1] * (p[0] + p[1] * np.array([1, -1, -2]))),
            "at infinity",
        ),
        (lambda p: -(p[0] ** 4) - p[1] ** 2, "flat"),
        (lambda p: np.nan, "No start"),
    ],
)
def test_missing_maximum_is_explained(f, cause):
    with pytest.raises(rn.EstimationError, match=cause):
        fit_function(f, ["a", "b"])


@pytest.mark.parametrize("seed", range(40))
def test_quadratics_under_inequalities_match_slsqp(seed):
    rng = np.random.default_rng(seed)
    root, centre = rng.normal(size=(6, 4)), rng.normal(0.3, 0.6, 4)
    A, b = np.array([[1.0, 1, 0, 0], [0, 1, 1, 1]]), np.ones(2)

    def loss(p):
        return np.sum((root @ (p - centre)) ** 2)

    feasible_set = native.FeasibleSet(np.zeros(4), np.full(4, np.inf), A, b, np.zeros(4, bool))
    H = rn.Contrast.from_function(lambda p: -loss(p), list("abcd"))
    status, theta = native.maximize_newton(H._function.kernel, feasible_set, np.full(4, 0.2))
    constraints = optimize.LinearConstraint(A, ub=b)
    expected = optimize.minimize(
        loss, np.full(4, 0.2), bounds=[(0, None)] * 4, constraints=constraints, tol=1e-14
    )
    assert status == "converged"
    assert_allclose(theta, expected.x, atol=1e-5)


def test_blocks_are_maximised_in_turn():
    H = rn.Contrast.from_function(
        lambda p: stats.norm.logpdf(SAMPLE, *p), ["m", "s"], blocks=[["s"], ["m"]]
    )
    fit = rn.AdaptiveMLE(pilot={"m": 0}).fit(H)
    assert_allclose(fit.params, [SAMPLE.mean(), SAMPLE.std()], 1e-7)


def test_starts_with_undefined_likelihood_do_not_count_as_agreeing_failures():
    rng = np.random.default_rng(1)
    z = rng.uniform(0, 5, 300)
    y = 2 * np.exp(-((z - 2) ** 2) / 1.5) + 1 + 0.1 * rng.normal(size=300)
    model = rn.IID(rn.dist.Normal("a*exp(-(z - b)**2/c) + d"), covariates=["z"])
    fit = model.fit(y, covariates={"z": z})
    assert (abs(fit.params - [2, 2, 1.5, 1, 0.1]) < 4 * fit.se).all()
