"""The checks for any contrast, on models whose answers are known."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rootn as rn

OU = rn.Diffusion.ou(scheme="euler")


def create_contrast(terms, names, **options):
    return rn.Contrast.from_function(terms, names, **options)


def fit_normal_mean(x, **options):
    return rn.MLE().fit(create_contrast(lambda p: -0.5 * (x - p[0]) ** 2, ["m"], **options))


def get_statistic(fit, name):
    return rn.diagnose(fit).checks.loc[name, "statistic"]


@pytest.fixture
def x():
    return np.random.default_rng(0).normal(size=400)


def test_normal_mean_passes_every_check(x):
    report = rn.diagnose(fit_normal_mean(x))
    assert list(report.checks.columns) == ["statistic", "verdict", "advice"]
    assert set(report.checks.index) == {
        "bounds",
        "conditioning",
        "quadratic",
        "information",
        "stability",
    }
    assert set(report.checks["verdict"]) == {"ok"}
    assert report.checks.loc["quadratic", "statistic"] < 1e-6


def test_information_check_is_the_ratio_of_the_two_errors(x):
    report = rn.diagnose(fit_normal_mean(1.5 * x))
    assert report.checks.loc["information", "statistic"] == pytest.approx(1.5 * x.std(), rel=1e-6)
    assert "information" in report.warnings


@pytest.mark.parametrize(("distance", "verdict"), [(-1, "warn"), (1.5, "warn"), (2.5, "ok")])
def test_distance_to_a_bound_is_in_standard_errors(x, distance, verdict):
    fit = fit_normal_mean(x, bounds={"m": (x.mean() - distance / 20, None)})
    row = rn.diagnose(fit).checks.loc["bounds"]
    assert (row["statistic"], row["verdict"]) == (
        pytest.approx(max(distance, 0), rel=1e-5),
        verdict,
    )


def test_profile_deviation_of_an_exponential_rate_matches_its_formula():
    waiting_times = np.arange(1.0, 10)
    contrast = create_contrast(
        lambda p: np.log(p[0]) - p[0] * waiting_times, ["r"], bounds={"r": (0, None)}
    )
    fraction = 1 - 2 / 3  # of the estimate, two standard errors below it
    root = np.sqrt(2 * 9 * (fraction - 1 - np.log(fraction)))
    assert get_statistic(rn.MLE().fit(contrast), "quadratic") == pytest.approx(
        root / 2 - 1, rel=1e-5
    )


@pytest.mark.parametrize("unit", [1, 1e4])
def test_condition_index_names_collinear_parameters_in_any_units(x, unit):
    rng = np.random.default_rng(1)
    design = np.array([x, unit * (x + 0.03 * rng.normal(size=400)), rng.normal(size=400)]).T
    y = rng.normal(size=400)
    fit = rn.MLE().fit(create_contrast(lambda p: -0.5 * (y - design @ p) ** 2, ["a", "b", "c"]))
    row = rn.diagnose(fit).checks.loc["conditioning"]
    sd = np.sqrt(np.diag(cov := np.linalg.inv(design.T @ design)))
    assert row["statistic"] == pytest.approx(
        np.linalg.cond(cov / np.outer(sd, sd)) ** 0.5, rel=1e-3
    )
    assert "tell a and b apart" in row["advice"]


def test_change_is_found_and_named_by_its_date(x):
    dates = pd.date_range("2020-01-01", periods=400)
    path = pd.Series(np.cumsum(x * np.where(np.arange(400) < 250, 1, 4)), dates)
    report = rn.diagnose(rn.Diffusion("m", "s").fit(path[::-1], dt=1))
    assert abs(report.change_point - dates[250]) < pd.Timedelta("8D")
    assert str(report.change_point.date()) in report.checks.loc["stability", "advice"]


def test_contrast_without_terms_gets_the_checks_that_need_none():
    fit = rn.MLE().fit(create_contrast(lambda p: -((p[0] - 1) ** 2), ["m"]))
    assert set(rn.diagnose(fit).checks.index) == {"bounds", "conditioning", "quadratic"}


def test_report_pickles_plots_and_escapes_names(x):
    report = rn.diagnose(fit_normal_mean(x, bounds={"m": (1, 2)}))
    assert report.warnings == ["bounds"]
    report.plot().canvas.draw()
    escaped = rn.diagnose(
        rn.MLE().fit(create_contrast(lambda p: -((9 * x - p[0]) ** 2), ["<i>$_$"]))
    )
    assert "&lt;i&gt;" in escaped._repr_html_()
    escaped.plot().canvas.draw()
    report = rn.diagnose(OU.fit(x, dt=1))
    assert repr(pickle.loads(pickle.dumps(report))) == repr(report)


def test_what_cannot_be_diagnosed_is_refused(x, tmp_path):
    with pytest.raises(rn.ModelError, match="takes a fit"):
        rn.diagnose(OU)
    OU.fit(x, dt=1).save(tmp_path / "fit.json")
    with pytest.raises(rn.ModelError, match="saved fit has no data"):
        rn.diagnose(rn.load(tmp_path / "fit.json"))


def test_ljung_box_statistic_is_the_textbook_one(x):
    from statsmodels.stats.diagnostic import acorr_ljungbox

    fit = rn.Diffusion("m", "s").fit(np.cumsum(x[1:] + 0.5 * x[:-1]), dt=1)
    expected = acorr_ljungbox(fit.residuals(), [10])["lb_stat"].item()
    assert get_statistic(fit, "dependence") == pytest.approx(expected, rel=0.01)
    tests = stats.skewtest(fit.residuals()), stats.kurtosistest(fit.residuals())
    assert get_statistic(fit, "normality") == pytest.approx(max(abs(t.statistic) for t in tests))
