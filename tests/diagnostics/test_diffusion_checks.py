import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import rootn as rn

OU = rn.Diffusion.ou(scheme="euler")


def run_checks(model, truth, n, dt, x0=1, seed=1):
    return rn.diagnose(model.fit(model.simulate(truth, n, seed, dt=dt, x0=x0), dt=dt)).checks


def test_correct_model_seldom_warns():
    verdicts = [run_checks(OU, [1, 1, 0.5], 10_000, 0.005, seed=k)["verdict"] for k in range(30)]
    assert sum("warn" in set(verdict) for verdict in verdicts) <= 3


def test_step_check_is_the_shift_under_kessler_in_standard_errors():
    x = OU.simulate([1, 1, 0.5], 2000, 1, dt=0.1, x0=1)
    euler, kessler = OU.fit(x, dt=0.1), OU.replace(scheme="kessler").fit(x, dt=0.1)
    row = rn.diagnose(euler).checks.loc["step"]
    assert row["statistic"] == pytest.approx(abs((kessler.params - euler.params) / euler.se).max())
    assert row["verdict"] == "warn"
    assert rn.diagnose(kessler).checks.loc["step", "verdict"] == "ok"


def test_step_check_of_a_kessler_fit_is_near_its_true_bias():
    h, n = 0.4, 20_000
    x = lfilter(
        [np.sqrt((1 - np.exp(-2 * h)) / 2)],
        [1, -np.exp(-h)],
        np.random.default_rng(0).normal(size=n),
    )
    fit = OU.replace(scheme="kessler").fit(x, dt=h)
    coefficients = np.polyfit(x[:-1], x[1:], 1)
    kappa = -np.log(coefficients[0]) / h
    sigma = np.std(x[1:] - np.polyval(coefficients, x[:-1])) * np.sqrt(
        2 * kappa / (1 - coefficients[0] ** 2)
    )
    bias = abs(fit.params["sigma"] - sigma) / fit.se["sigma"]
    assert 0.5 < rn.diagnose(fit).checks.loc["step", "statistic"] / bias < 2


def test_span_of_an_ou_fit_is_its_rate_times_the_time():
    fit = OU.fit(OU.simulate([1, 1, 0.5], 501, 1, dt=0.01, x0=1), dt=0.01)
    row = rn.diagnose(fit).checks.loc["span"]
    assert (row["statistic"], row["verdict"]) == (pytest.approx(5 * fit.params["kappa"]), "warn")


def test_explosive_path_is_reported_as_not_ergodic():
    assert "not be ergodic" in run_checks(OU, [-0.5, 0, 0.5], 2000, 0.005).loc["span", "advice"]


@pytest.mark.parametrize(
    ("model", "truth", "x0"),
    [
        (rn.Diffusion.gbm(), [0.1, 0.3], 1),
        (rn.Diffusion("k*(b*t - x)", "s"), [2, 1, 0.5], 0),
        (rn.Diffusion(["m", "-k*y"], ["s*exp(y)", "v"], state=["x", "y"]), [1, 2, 1, 0.5], [0, 0]),
    ],
)
def test_state_need_not_revert_unless_the_information_depends_on_it(model, truth, x0):
    assert run_checks(model, truth, 5000, 0.01, x0).loc["span", "verdict"] == "ok"


def test_jump_is_named_by_its_date():
    x = OU.simulate([1, 1, 0.5], 1000, 1, dt=0.01, x0=1) + (np.arange(1000) >= 31) * 0.5
    fit = OU.fit(pd.Series(x, pd.date_range("2020-01-01", periods=1000)), dt=0.01)
    row = rn.diagnose(fit).checks.loc["jumps"]
    assert row["verdict"] == "warn"
    assert "2020-02-01" in row["advice"]


def test_checks_are_independent_of_units_and_skip_missing_values(irates):
    x = irates.mask(irates.index % 50 == 0)
    first, second = (rn.diagnose(OU.fit(x * c, dt=c / 12)).checks for c in (1, 1000))
    np.testing.assert_allclose(first["statistic"], second["statistic"], rtol=1e-4)
    assert {"span", "normality", "dependence"} <= set(first.index[first["verdict"] == "warn"])


def test_very_short_path_is_diagnosed():
    assert run_checks(OU, [1, 1, 0.5], 8, 0.01).loc["span", "verdict"] == "warn"


OSCILLATOR = rn.Diffusion(["v", "-k*x - c*v"], [0, "s"], "exact", state=["x", "v"])
PAIR = rn.Nonsynchronous(state=["x", "y"], diffusion=[["s1", 0], ["c", "s2"]])
JUMPS = rn.JumpDiffusion("-k*x", "s", intensity="lam", size=rn.dist.Normal(0, "js"))


@pytest.mark.parametrize(
    ("model", "truth", "options", "family_checks"),
    [
        (rn.Diffusion.cir(scheme="exact"), [1, 1, 0.5], {"dt": 0.5, "x0": 1}, {"span", "jumps"}),
        (rn.Diffusion.cir(scheme="shoji"), [1, 1, 0.5], {"dt": 0.02, "x0": 1}, {"step", "span"}),
        (OSCILLATOR, [2, 1, 0.5], {"dt": 0.1, "x0": [0, 0]}, {"span", "normality"}),
        (JUMPS, [2, 0.3, 5, 0.3], {"dt": 0.007, "x0": 0}, {"span", "normality"}),
        (rn.Volatility("s*x"), [0.5], {"dt": 1e-4, "x0": 1}, {"dependence"}),
        (PAIR, [1, 0.5, 0.8], {}, {"dependence"}),
        (rn.LevyOU(), [1, 2], {"dt": 0.02}, {"span", "symmetry", "dependence"}),
    ],
)
def test_every_path_model_passes_on_data_simulated_from_it(model, truth, options, family_checks):
    (data,), data_options = model._simulate_datasets(np.array(truth), 4000, 1, 1, **options)
    report = rn.diagnose(model.fit(data, **data_options))
    assert family_checks <= set(report.checks.index)
    assert report.warnings == []
    report.plot().canvas.draw()
