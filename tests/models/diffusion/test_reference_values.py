"""Euler fits of real series, against values from 40-digit arithmetic."""

import arch.data.nasdaq
import arch.data.sp500
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pymle.data.loader import load_10yr_CMrate

import rootn as rn

CKLS = rn.Diffusion("a + b*x", "s * x**g", "euler")


@pytest.mark.parametrize("model", [CKLS, rn.Diffusion.ckls(scheme="euler")])
def test_ckls_on_the_one_month_rate(model, irates):
    fit = model.fit(irates, dt=1 / 12)
    assert_allclose(fit.params, [2.076433812, -0.2631497517, 0.1300835827, 1.451867625], 1e-8)
    assert_allclose(fit.se, [1.050138641, 0.2026634956, 0.03441772165, 0.1357770957], 1e-8)
    assert fit.loglik == pytest.approx(-237.87858783092, abs=1e-9)
    assert (fit.nobs, fit.cov_type, fit.at_bound) == (297, "sandwich", [])
    assert fit.aic == pytest.approx(-2 * fit.loglik + 8)
    assert fit.bic == pytest.approx(-2 * fit.loglik + 4 * np.log(297))


def test_hessian_errors(irates):
    fit = CKLS.fit(irates, rn.MLE(cov="hessian"), dt=1 / 12)
    assert_allclose(fit.se, [0.988334041, 0.1954529662, 0.02528946143, 0.1035643852], 1e-8)


def test_fixed_exponent_gives_cir(irates):
    fit = rn.Diffusion.ckls(scheme="euler", fixed={"g": 0.5}).fit(irates, dt=1 / 12)
    assert_allclose(fit.params, [2.638761866, -0.3606088419, 0.8650735385], 1e-8)
    assert fit.loglik == pytest.approx(-281.85124712419, abs=1e-9)
    cir = rn.Diffusion.cir(scheme="euler").fit(irates, dt=1 / 12)
    assert cir.derive("kappa*mu").value == pytest.approx(2.638761866, rel=1e-8)


def test_ckls_on_the_ten_year_rate():
    fit = CKLS.fit(load_10yr_CMrate()["Rate"], dt=1 / 252)
    assert_allclose(fit.params, [0.2631055293, -0.05000369018, 0.5586456693, 0.3377723359], 1e-8)
    assert_allclose(fit.se, [0.3157603588, 0.05777522981, 0.02035740823, 0.02069043293], 1e-8)
    assert fit.loglik == pytest.approx(20275.712838017, abs=1e-8)


@pytest.mark.parametrize(
    ("second_row", "volatility", "correlation"),
    [
        (["c", "s2"], "sqrt(c**2 + s2**2)", "c / sqrt(c**2 + s2**2)"),
        (["rho*s2", "s2*sqrt(1 - rho**2)"], "s2", "rho"),
    ],
)
def test_two_stock_indexes(second_row, volatility, correlation):
    prices = {"x": arch.data.sp500.load()["Adj Close"], "y": arch.data.nasdaq.load()["Adj Close"]}
    model = rn.Diffusion(["m1", "m2"], [["s1", 0], second_row], state=["x", "y"])
    fit = model.fit(np.log(pd.DataFrame(prices)), dt=1 / 252)
    actual = [fit.derive(f).value for f in ("m1", "m2", "s1", volatility, correlation)]
    assert_allclose(
        actual, [0.03574886949, 0.05512392485, 0.1910845673, 0.2528805269, 0.887152012], 1e-8
    )
    assert fit.loglik == pytest.approx(32668.60119747, abs=1e-7)
