import json
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import rootn as rn

CKLS = rn.Diffusion.ckls(scheme="euler")


@pytest.fixture(scope="module")
def fit(irates):
    return CKLS.fit(irates, dt=1 / 12)


def test_wald_interval_is_the_estimate_plus_minus_z_errors(fit):
    half_width = stats.norm.ppf(0.95) * fit.se
    assert_allclose(
        fit.conf_int(0.9, "wald")[["lower", "upper"]].T,
        [fit.params - half_width, fit.params + half_width],
    )


@pytest.mark.parametrize("cov", ["hessian", "sandwich"])
def test_profile_endpoints_give_the_critical_likelihood_ratio(irates, cov):
    result = CKLS.fit(irates, rn.MLE(cov=cov), dt=1 / 12)
    inflation = (result.se / CKLS.fit(irates, rn.MLE(cov="hessian"), dt=1 / 12).se) ** 2
    for name, interval in result.conf_int(method="profile").iterrows():
        for endpoint in interval:
            restricted = rn.Diffusion.ckls(scheme="euler", fixed={name: endpoint}).fit(
                irates, dt=1 / 12
            )
            scaled_ratio = 2 * (result.loglik - restricted.loglik) / inflation[name]
            assert scaled_ratio == pytest.approx(stats.chi2.ppf(0.95, 1), rel=1e-6)


def test_profile_interval_follows_a_reparameterisation(fit):
    expected = np.log(fit.conf_int().loc["s"])
    assert_allclose(fit.derive("log(s)").conf_int(), expected, 1e-7)


def test_half_life_interval_can_be_unbounded(fit):
    half_life, b = fit.derive("-log(2)/b"), fit.params["b"]
    assert half_life.value == pytest.approx(-np.log(2) / b)
    assert half_life.se == pytest.approx(np.log(2) / b**2 * fit.se["b"])
    assert half_life.conf_int()["upper"] == np.inf


def test_profile_stops_at_a_bound(irates):
    result = rn.Diffusion.ckls(scheme="euler", bounds={"g": (0, 1.4)}).fit(irates, dt=1 / 12)
    lower, upper = result.conf_int(method="profile").loc["g"]
    assert 1.1 < lower < 1.3
    assert upper == 1.4


def test_summaries_show_the_model_and_escape_names():
    H = rn.Contrast.from_function(lambda p: -(p[0] ** 2), ["<b>$x$"])
    result = rn.MLE().fit(H)
    assert "&lt;b&gt;" in result._repr_html_()
    assert "<b>" not in result._repr_html_()
    assert result.plot().axes[0].get_yticklabels()[0].get_text() == r"<b>\$x\$"


def test_summary_and_plot_show_the_model(fit):
    assert "dx = (a + b*x) dt + (s*x**g) dW" in repr(fit)
    assert "1.45187" in fit.summary()
    assert [axes.get_title() for axes in fit.plot().axes[1:]] == ["Drift", "Diffusion", "Residuals"]
    assert (fit.residuals() ** 2).mean() == pytest.approx(1)


def test_fits_and_models_are_immutable(fit):
    for target in (fit, CKLS, rn.MLE()):
        with pytest.raises(AttributeError, match="immutable"):
            target.fit = target.params = None
    with pytest.raises(ValueError, match="read-only"):
        fit._estimate.values[0] = 0


def test_pickle_keeps_the_data(fit):
    copy = pickle.loads(pickle.dumps(fit))
    assert_array_equal(copy.conf_int(method="profile"), fit.conf_int(method="profile"))


def test_saved_fit_summarises_and_forecasts(fit, tmp_path):
    fit.save(tmp_path / "fit.json")
    loaded = rn.load(tmp_path / "fit.json")
    assert loaded.summary() == fit.summary()
    assert_array_equal(loaded.cov, fit.cov)
    assert_array_equal(loaded.forecast(3, paths=99).mean, fit.forecast(3, paths=99).mean)
    assert_allclose(loaded.derive("a/b").se, fit.derive("a/b").se)
    with pytest.raises(rn.ModelError, match="no data"):
        loaded.conf_int(method="profile")


def test_newer_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "fit.json").write_text(json.dumps({"format": "rootn.fit", "version": 99}))
    with pytest.raises(rn.DataError, match="Upgrade"):
        rn.load(tmp_path / "fit.json")


def test_fit_many_equals_single_fits_and_records_failures():
    paths = CKLS.simulate(np.tile([1, -1, 0.3, 0.7], (6, 1)), 300, 0, dt=0.05, x0=1)
    singles = [CKLS.fit(path, dt=0.05) for path in paths]
    for datasets in (paths, list(paths), paths.tolist(), pd.DataFrame(paths.T)):
        fits = CKLS.fit_many(datasets, dt=0.05)
        assert_array_equal(fits.params, [single.params for single in singles])
        assert_array_equal(fits.se, [single.se for single in singles])
    assert_allclose(fits.derive("-a/b").se, [single.derive("-a/b").se for single in singles])
    fits = CKLS.fit_many(
        {"valid": paths[0], "constant": np.ones(9), "negative": -paths[1]}, dt=0.05
    )
    assert [status[:9] for status in fits.status] == ["ok", "DataError", "DataError"]
    assert fits["valid"].loglik == singles[0].loglik
    assert fits.params.loc["constant"].isna().all()
