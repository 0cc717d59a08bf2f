"""Likelihoods that are given as Python functions, with or without their derivatives."""

from collections import Counter

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.special import expit

import rootn as rn

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 4)) * [1, 1e3, 1e-3, 1]
Y = (RNG.random(300) < expit(X @ [0.5, 1e-3, 0, -1])).astype(float)
NAMES = ["a", "b", "c", "d"]
REFERENCE = sm.Logit(Y, X).fit(disp=False, tol=1e-12)


def compute_terms(beta):
    return Y * (X @ beta) - np.logaddexp(0, X @ beta)


def compute_scores(beta):
    return X * (Y - expit(X @ beta))[:, None]


def compute_gradient(beta):
    return compute_scores(beta).sum(axis=0)


def compute_hessian(beta):
    return -(X.T * expit(X @ beta) * expit(-X @ beta)) @ X


@pytest.mark.parametrize("start", [None, np.zeros(4), {"a": 1}])
@pytest.mark.parametrize(
    "derivatives",
    [
        {},
        {"gradient": compute_gradient},
        {"gradient": compute_scores},
        {"gradient": compute_gradient, "hessian": compute_hessian},
    ],
)
def test_logistic_regression_equals_statsmodels(start, derivatives):
    fit = rn.MLE(start).fit(rn.Contrast.from_function(compute_terms, NAMES, **derivatives))
    assert_allclose((fit.params - REFERENCE.params) / REFERENCE.bse, 0, atol=1e-6)
    assert_allclose(fit.se, REFERENCE.bse, rtol=1e-5)
    assert fit.loglik == pytest.approx(REFERENCE.llf, abs=1e-9)


def test_gradient_replaces_most_calls():
    counts = Counter()

    def count_calls(function, name):
        return lambda beta: counts.update([name]) or function(beta)

    rn.MLE(np.zeros(4)).fit(rn.Contrast.from_function(count_calls(compute_terms, "alone"), NAMES))
    terms, gradient = count_calls(compute_terms, "f"), count_calls(compute_gradient, "gradient")
    rn.MLE(np.zeros(4)).fit(rn.Contrast.from_function(terms, NAMES, gradient=gradient))
    assert counts["f"] + counts["gradient"] < counts["alone"] < 200


@pytest.mark.parametrize("start", [None, [1, 0, 0, -1]])
def test_gradient_is_called_only_within_the_bounds(start):
    def compute_bounded_gradient(beta):
        assert beta[0] >= 1
        return compute_gradient(beta)

    fits = [
        rn.MLE(start).fit(rn.Contrast.from_function(compute_terms, NAMES, {"a": (1, 2)}, **options))
        for options in ({}, {"gradient": compute_bounded_gradient})
    ]
    assert fits[1].params["a"] == 1
    assert_allclose(fits[1].params, fits[0].params, rtol=1e-5)
    assert_allclose(fits[1].se[1:], fits[0].se[1:], rtol=1e-5)


@pytest.mark.parametrize("start", [None, np.zeros(4)])
@pytest.mark.parametrize(
    "derivatives",
    [
        {"gradient": lambda beta: -compute_gradient(beta)},
        {"gradient": lambda beta: compute_gradient(beta) / 300},
        {"gradient": lambda beta: compute_gradient(beta) * [1, 1, 2, 1]},
        {"gradient": lambda beta: compute_gradient(beta) + np.array([0, 0, 0, 1])},
        {"gradient": compute_gradient, "hessian": lambda beta: 2 * compute_hessian(beta)},
        {"gradient": compute_gradient, "hessian": lambda beta: -compute_hessian(beta)},
    ],
)
def test_wrong_derivative_is_reported(start, derivatives):
    with pytest.raises(rn.ModelError, match="by differences of f"):
        rn.MLE(start).fit(rn.Contrast.from_function(compute_terms, NAMES, **derivatives))


@pytest.mark.parametrize(
    ("derivatives", "message"),
    [
        ({"gradient": True}, "must be a function"),
        ({"hessian": compute_hessian}, "needs gradient="),
        ({"gradient": lambda beta: beta[:3]}, r"shape \(3,\), but must .* \(4,\)"),
        ({"gradient": lambda beta: None}, "returned None"),
    ],
)
def test_invalid_derivative_is_explained(derivatives, message):
    with pytest.raises(rn.ModelError, match=message):
        rn.MLE().fit(rn.Contrast.from_function(compute_terms, NAMES, **derivatives))


@pytest.mark.parametrize(
    "gradient", [None, lambda b: np.sum(expit(-b * np.arange(1, 6)) * np.arange(1, 6))]
)
@pytest.mark.parametrize("start", [None, [0]])
def test_separated_data_have_no_estimate(start, gradient):
    contrast = rn.Contrast.from_function(
        lambda b: -np.logaddexp(0, -b * np.arange(1, 6)), ["b"], gradient=gradient
    )
    with pytest.raises(rn.EstimationError):
        rn.MLE(start).fit(contrast)
