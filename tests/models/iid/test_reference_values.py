import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import digamma, polygamma

import rootn as rn

D = rn.dist
GAMMA, WEIBULL = rn.IID(D.Gamma()), rn.IID(D.Weibull())
NAKAGAMI = D.Density(
    "log(2) + nu*log(nu) - lgamma(nu) + (2*nu - 1)*log(y/scale) - nu*(y/scale)**2 - log(scale)",
    support=(0, None),
)
INTEGRATED = rn.IntegratedMLE(nuisance="scale")
IMPROVED = rn.Admissible(rn.BiasCorrected(), parameter="shape")


@pytest.mark.parametrize(
    ("dist", "theta", "bias"),
    [
        (D.Gamma(), [2, 3], [5.39327082406, -2.91513941756]),
        (D.Weibull(), [1, 1], [1.37953069143, 0.184517910936]),
        (D.Normal(), [1, 2], [0, -1.5]),
        (D.Normal(), [1e3, 2e-2], [0, -1.5e-2]),
        (D.Beta(), [2, 3], [5.46461436709, 8.67254106262]),
        (D.Gumbel(), [0, 1], [0.369814538494, -0.771603589578]),
        (D.Logistic(), [0, 1], [0, -0.577059311968]),
        (D.Lomax(), [3, 2], [68, 58.4444444444]),
        (D.GeneralizedPareto(), [0.25, 2], [-2.32142857143, 5.14285714286]),
        (D.GeneralizedPareto(), [0, 2], [-3, 6]),
        (D.GeneralizedPareto(), [-0.2, 1], [-5.6, 5.4]),
        (NAKAGAMI, [1.5, 2], [3.91610115762, -0.166666666667]),
        (D.GEV(), [0.1, 0, 1], [-0.191528832751, 0.50607434637, -1.12178116784]),
        (D.Geometric(), [0.3], [0.21]),
        (D.Poisson("exp(a)"), [np.log(400)], [-1 / 800]),
        (D.MultivariateNormal(2), [1, 2, 3, -1, 2], [0, 0, -3, 1, -2]),
        (D.Multinomial(2, 5, ["expit(a)"]), [np.log(3)], [0.25 / (5 * 0.1875)]),
        (D.Product(a=D.Exponential(), b=D.Normal()), [4, 1, 2], [4, 0, -1.5]),
    ],
    ids=repr,
)
def test_first_order_bias(dist, theta, bias):
    assert_allclose(rn.IID(dist).bias(theta), bias, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize(
    ("dist", "theta", "nuisance", "shift"),
    [
        (D.Gamma(), [0.5, 3], "scale", -0.340738466059),
        (D.Gamma(), [2, 3], "scale", -1.72492227284),
        (D.Gamma(scale="1/rate"), [2, 3], "rate", -1.72492227284),
        (D.Gamma(scale="exp(a)"), [2, 3], "a", -1.72492227284),
        (D.Weibull(), [1, 1], "scale", -6 / np.pi**2),
        (D.Normal(), [1, 2], "mean", 1),
        (D.Gumbel(), [0, 1], "loc", 6 / np.pi**2),
        (D.Logistic(), [0, 1], "loc", 0.524491646334),
        (D.Lomax(), [3, 2], "scale", -8),
        (D.GeneralizedPareto(), [0.25, 2], "scale", 0.892857142857),
        (NAKAGAMI, [1.5, 2], "scale", -1.24315240324),
    ],
    ids=repr,
)
def test_shift_of_the_integrated_likelihood(dist, theta, nuisance, shift):
    model = rn.IID(dist)
    bias_difference = model.bias(theta, rn.IntegratedMLE(nuisance)) - model.bias(theta)
    assert_allclose(bias_difference.drop(nuisance), shift, rtol=1e-8)


@pytest.mark.parametrize(
    ("shape", "integrated", "corrected", "improvement"),
    [
        (0.5, -1.17423875187, 2.94523291462, -1.88954447774),
        (2, -29.0396261812, 70.0251990694, -9.13453069387),
    ],
)
def test_second_order_risks_of_the_gamma_shape(shape, integrated, corrected, improvement):
    theta = {"shape": shape, "scale": 1}

    def compute_risk(first, second):
        return GAMMA.second_order_risk(first, second, theta, parameter="shape")

    assert_allclose(compute_risk(INTEGRATED, rn.MLE()), integrated, rtol=1e-8)
    for unbiased in (rn.BiasCorrected(), rn.Firth(), rn.Jackknife(), rn.Bootstrap()):
        assert_allclose(compute_risk(rn.MLE(), unbiased), corrected, rtol=1e-8)
    better = rn.Admissible(rn.MLE(), "shape")
    assert_allclose(
        (GAMMA.bias(theta, better) - GAMMA.bias(theta))["shape"], improvement, rtol=1e-8
    )
    assert_allclose(compute_risk(better, rn.MLE()), -(improvement**2), rtol=1e-7)


def test_removing_bias_raises_the_risk_of_the_gamma_scale():
    pair = rn.BiasCorrected(), rn.MLE(), [2, 1]
    assert_allclose(GAMMA.second_order_risk(*pair, parameter="scale"), 3.20206659, rtol=1e-8)
    assert_allclose(GAMMA.second_order_risk(*pair, weight=np.eye(2)), -66.823132, rtol=1e-8)


@pytest.mark.parametrize(
    ("estimator", "gamma", "weibull"),
    [
        (rn.MLE(), [0.7064931748, 152.9856723], [0.793943807, 94.96489508]),
        (rn.BiasCorrected(), [0.5699697077, 164.0047039], [0.7026713196, 91.69165791]),
        (rn.Firth(), [0.5692370028, 170.0817051], [0.6973853577, 90.48705343]),
        (rn.Jackknife(), [0.5562129862, 163.7987518], [0.6738141378, 91.66382474]),
        (INTEGRATED, [0.6630429934], [0.7523529471]),
        (IMPROVED, [0.4724255942], []),
    ],
    ids=repr,
)
@pytest.mark.parametrize("unit", [1, 1e4, 1e-9])
def test_air_conditioning_estimates_match_reference(hours, estimator, gamma, weibull, unit):
    for model, expected in ((GAMMA, gamma), (WEIBULL, weibull)):
        actual = model.fit(hours * unit, estimator).params / [1, unit]
        assert_allclose(actual[: len(expected)], expected, rtol=1e-8)


def test_air_conditioning_likelihoods(hours):
    assert_allclose(
        [m.fit(hours).loglik for m in (GAMMA, WEIBULL)], [-67.64542456, -67.61850987], 1e-9
    )


def test_gamma_information():
    expected = [[polygamma(1, 0.2), 1e-5], [1e-5, 0.2e-10]]
    assert_allclose(GAMMA.information([0.2, 1e5]), expected, rtol=1e-10)


@pytest.mark.parametrize(
    ("dist", "estimator", "name", "verdict"),
    [
        (D.Gamma(), rn.MLE(), "shape", "inadmissible"),
        (D.Gamma(), INTEGRATED, "shape", "inadmissible"),
        (D.Gamma(), rn.BiasCorrected(), "shape", "inadmissible"),
        (D.Gamma(), IMPROVED, "shape", "admissible"),
        (D.Normal(sd=2), rn.MLE(), "mean", "admissible"),
        (D.Poisson(), rn.MLE(), "rate", "admissible"),
        (D.Binomial(5), rn.MLE(), "p", "admissible"),
        (D.Geometric(), rn.MLE(), "p", "admissible"),
        (D.Exponential(), rn.Firth(), "rate", "inadmissible"),
    ],
    ids=repr,
)
def test_admissibility_verdict_matches_theory(dist, estimator, name, verdict):
    assert rn.IID(dist).admissibility(estimator, parameter=name).verdict == verdict


@pytest.mark.parametrize(
    ("dist", "name", "factor"),
    [
        (D.Normal(sd="sqrt(v)"), "v", -1),
        (D.Normal(0, "sqrt(v)"), "v", -2),
        (D.Exponential(), "rate", -2),
        (D.Exponential("1/m"), "m", -1),
    ],
    ids=repr,
)
def test_admissible_reproduces_classical_improvements(hours, dist, name, factor):
    model = rn.IID(dist)
    improved = model.fit(hours, rn.Admissible(rn.MLE(), name)).params[name]
    assert_allclose(improved, model.fit(hours).params[name] * (1 + factor / 12), rtol=1e-8)


def test_integrated_gamma_shape_solves_its_equation():
    x = np.array([0.3, 2.0, 1.1])
    shape = GAMMA.fit(x, INTEGRATED).params["shape"]
    left_side = digamma(3 * shape) - digamma(shape) - np.log(3)
    assert_allclose(left_side, np.log(x.mean()) - np.log(x).mean(), rtol=1e-8)
