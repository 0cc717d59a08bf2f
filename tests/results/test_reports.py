"""Tables, comparisons and conversions for other libraries."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import rootn as rn

d = rn.dist
X = np.random.default_rng(0).gamma(2, 3, 80)


def test_frame_has_estimates_and_intervals():
    model = rn.IID(d.Gamma())
    fit, table = model.fit(X), model.fit_many({"a": X, "b": 2 * X}).to_frame(0.9)
    assert list(table) == list(fit.to_frame()) == ["estimate", "se", "lower", "upper"]
    assert_allclose(table.loc["a"], np.column_stack([fit.params, fit.se, fit.conf_int(0.9)]))


def test_latex_escapes_names():
    latex = rn.IID(d.Normal("mean_1", 1)).fit([1e6, 1e6 + 2]).to_latex()
    assert r"mean\_1 & $1.000 \times 10^{6}$ & $0.7071$" in latex
    assert r"95\% lower" in latex


def test_compare_fits_models_and_reports_failures():
    models = {
        "poisson": rn.IID(d.Poisson()),
        "normal": rn.IID(d.Normal()),
        "gamma": rn.IID(d.Gamma()),
    }
    table = rn.compare(models, X)
    assert list(table.index) == ["gamma", "normal", "poisson"]
    assert table.loc["gamma", "aic"] == models["gamma"].fit(X).aic
    assert table.loc["poisson", "status"].startswith("DataError")
    with pytest.raises(rn.ModelError, match="No model takes"):
        rn.compare(models, X, dt=1)


def test_diagnose_takes_batch():
    model = rn.IID(d.Normal())
    report = rn.diagnose(model.fit_many({"skewed": X**2, "constant": 0 * X}))
    assert report.warnings["skewed"] == rn.diagnose(model.fit(X**2)).warnings != []
    assert report.checks.loc[("constant", "fit"), "verdict"] == "warn"
    assert "2 of 2" in str(report)


def test_posterior_converts_to_arviz():
    posterior = rn.IID(d.Gamma(scale=3), bounds={"shape": (0.1, 10)}).fit(X, rn.Bayes()).posterior
    draws = posterior.to_arviz().posterior["shape"]
    assert draws.shape == (4, 1000)
    assert float(draws.mean()) == pytest.approx(posterior.mean["shape"], rel=0.02)


def test_sklearn_clones_models():
    model = rn.HMM(d.Normal(), 3)
    assert clone(model) is not model
    assert repr(clone(model)) == repr(model)
