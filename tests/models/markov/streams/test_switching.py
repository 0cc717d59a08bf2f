"""Switching autoregressions, against published fits and enumerated paths."""

import itertools
import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from scipy.special import logsumexp
from scipy.stats import kstest, norm

import rootn as rn

with warnings.catch_warnings(action="ignore"):  # about its own pytest marks
    from statsmodels.tsa.regime_switching.tests import test_markov_autoregression as published

GNP = pd.Series(published.rgnp, pd.date_range("1951-04-01", periods=135, freq="QS"))
ALL_SWITCHING = {"switching_variance": True, "switching_ar": True}
MODEL = rn.SwitchingAR(2, 2, **ALL_SWITCHING)
PARAMS = {
    "mean": [-1, 2],
    "phi1": [0.6, -0.2],
    "phi2": [-0.3, 0.4],
    "sd": [0.7, 1.3],
    "P": [[0.9, 0.1], [0.2, 0.8]],
}
Y = np.array([0.3, -1.2, 2.5, 1.9, -0.4, -2.0, 3.1, 0.8])


@pytest.fixture(scope="module")
def hamilton():
    return rn.SwitchingAR(order=4, n_states=2).fit(GNP)


def enumerate_paths(y):
    """Every path of regimes under PARAMS, with its log-density given the first two values."""
    mean, phi1, phi2, sd, P = (np.array(value) for value in PARAMS.values())
    paths = np.array(list(itertools.product(range(2), repeat=len(y))))
    d, s = y - mean[paths], paths[:, 2:]
    logs = norm.logpdf(d[:, 2:] - phi1[s] * d[:, 1:-1] - phi2[s] * d[:, :-2], scale=sd[s])
    log_transitions = np.log(P[paths[:, :-1], paths[:, 1:]]).sum(axis=1)
    return paths, np.log([2 / 3, 1 / 3])[paths[:, 0]] + log_transitions + np.nansum(logs, axis=1)


def test_hamiltons_fit_is_the_published_one(hamilton):
    assert hamilton.loglik == pytest.approx(-181.26339426, abs=1e-7)
    assert hamilton.nobs == 131
    means = ["mean[0]", "mean[1]"]
    np.testing.assert_allclose(hamilton.params[means], [-0.358813, 1.163517], atol=2e-6)
    np.testing.assert_allclose(hamilton.se[means], [0.264540, 0.0745187], rtol=2e-5)
    np.testing.assert_allclose(hamilton.smooth()[1][4:], published.hamilton_ar4_smoothed, atol=2e-5)


def test_filardos_fit_is_the_published_one():
    table = pd.read_csv(Path(published.__file__).parent / "results" / "mar_filardo.csv")
    y, z = table["dlip"].to_numpy()[1:], table["dmdlleading"].to_numpy()[:-1]
    fit = rn.SwitchingAR(4, 2, transition_covariates=["z"]).fit(y, covariates={"z": z})
    assert fit.loglik == pytest.approx(-586.57183089, abs=1e-7)


@pytest.mark.parametrize("missing_index", [None, 4])
def test_switching_variance_and_coefficients_match_enumerated_paths(missing_index):
    y = np.where(np.arange(8) == missing_index, np.nan, Y)
    paths, logs = enumerate_paths(y)
    assert MODEL.score(y, PARAMS)[0] == pytest.approx(logsumexp(logs), abs=1e-12)
    weights = np.exp(logs - logsumexp(logs))
    np.testing.assert_allclose(MODEL.smooth(y, PARAMS)[:, 1], weights @ paths, atol=1e-13)
    np.testing.assert_array_equal(MODEL.viterbi(y, PARAMS), paths[logs.argmax()])


def test_filter_uses_no_later_data():
    paths, logs = enumerate_paths(Y[:5])
    expected = np.exp(logs - logsumexp(logs)) @ paths[:, -1]
    assert MODEL.filter(Y, PARAMS)[4, 1] == pytest.approx(expected, abs=1e-13)


def test_one_step_forecast_has_the_moments_of_the_likelihood():
    grid = np.linspace(-14, 16, 301)
    density = np.exp([MODEL.score([*Y, x], PARAMS)[0] for x in grid] - MODEL.score(Y, PARAMS))
    forecast, mean = MODEL.forecast(Y, PARAMS, 1), density @ grid / 10
    assert forecast.mean[0] == pytest.approx(mean, abs=1e-9)
    assert forecast.sd[0] ** 2 == pytest.approx(density @ (grid - mean) ** 2 / 10, abs=1e-9)


def test_sampled_forecasts_have_the_exact_moments():
    forecast = MODEL.forecast(Y, PARAMS, 6)
    paths = forecast.sample(200_000, 1)
    np.testing.assert_allclose(paths.mean(axis=0), forecast.mean, atol=0.02)
    np.testing.assert_allclose(paths.std(axis=0), forecast.sd, rtol=0.01)
    np.testing.assert_allclose((paths <= forecast.quantile(0.1)).mean(axis=0), 0.1, atol=0.005)


@pytest.mark.parametrize(
    "options",
    [
        {"order": 2, **ALL_SWITCHING},
        {"order": 1, "n_states": 3, "initial": "estimate", "fixed": {"mean[1]": 0.5}},
        {"order": 3, "transition_covariates": ["z"]},
        {"order": 2, "switching_mean": False, "switching_variance": True},
        {"order": 0},
        {"order": 6},
    ],
)
@pytest.mark.parametrize("lengths", [[100, 200], [300]])
def test_derivatives_match_finite_differences(options, lengths, differentiate):
    rng = np.random.default_rng(0)
    model, y = rn.SwitchingAR(**options), rng.normal(size=300)
    y[[40, 41, 200]] = np.nan
    H = model.contrast(y, covariates={"z": rng.normal(size=300)}, lengths=lengths)
    theta = rng.uniform(0.1, 0.4, len(model.parameters))
    theta += [name.startswith("sd") for name in model.parameters]
    np.testing.assert_allclose(
        H.gradient(theta), differentiate(H.value, theta), rtol=1e-6, atol=1e-6
    )
    np.testing.assert_allclose(
        H.hessian(theta), differentiate(H.gradient, theta), rtol=1e-6, atol=1e-5
    )
    np.testing.assert_allclose(H.scores(theta).sum(axis=0), H.gradient(theta), atol=1e-9)


@pytest.mark.parametrize("outlier", [0, 25, 1e3])
def test_a_short_series_has_the_same_gradient_with_or_without_the_hessian(outlier):
    H, theta = MODEL.contrast([*Y, outlier, *Y]), MODEL._space.read_values(PARAMS)
    np.testing.assert_allclose(
        H.gradient(theta), H._function.kernel.derivatives(theta)[1], rtol=1e-9
    )


def test_residuals_of_simulated_data_are_standard_normal():
    residuals = MODEL.residuals(MODEL.simulate(PARAMS, 20_000, 1), PARAMS)
    assert np.isnan(residuals[:2]).all()
    assert kstest(residuals[2:], "norm").pvalue > 0.01


def test_simulation_starts_from_the_stationary_autocovariances():
    model, (phi1, phi2) = rn.SwitchingAR(2, 1), (0.9, -0.3)
    params = model._space.read_values({"mean": 0, "sd": 1, "phi1": phi1, "phi2": phi2})
    first_rows = model.simulate(np.tile(params, (40_000, 1)), 2, 0)
    variance = (1 - phi2) / (1 + phi2) / ((1 - phi2) ** 2 - phi1**2)
    correlation = phi1 / (1 - phi2)
    expected = variance * np.array([[1, correlation], [correlation, 1]])
    np.testing.assert_allclose(np.cov(first_rows.T), expected, rtol=0.03)


@pytest.mark.parametrize(("root", "order"), [(0.999, 3), (0.99, 5), (0.95, 8), (-0.97, 6)])
def test_simulation_is_stationary_with_many_roots_near_one(root, order):
    phi = -np.poly([root] * order)[1:]
    y = rn.SwitchingAR(order, 1).simulate(np.tile([0, *phi, 1], (2000, 1)), 300, 0)
    impulse_response = lfilter([1], [1, *-phi], np.arange(100_000) == 0)
    expected_sd = np.linalg.norm(impulse_response)
    np.testing.assert_allclose(y.std(axis=0), expected_sd, rtol=0.07)


def test_long_series_recovers_the_parameters():
    fit = MODEL.fit(MODEL.simulate(PARAMS, 30_000, 2))
    assert (abs(fit.params - MODEL._space.read_values(PARAMS)) < 4 * fit.se).all()


def test_one_regime_is_least_squares():
    y = GNP.to_numpy()
    slope, _ = np.polyfit(y[:-1], y[1:], 1)
    assert rn.SwitchingAR(1, 1).fit(y).params["phi1"] == pytest.approx(slope, abs=1e-8)


def test_fit_is_the_same_in_other_units_and_any_date_order(hamilton):
    fit = hamilton.model.fit(1e3 + GNP[::-1] / 1e4)
    assert fit.loglik - 131 * np.log(1e4) == pytest.approx(hamilton.loglik, abs=1e-5)
    assert fit.smooth().index.equals(GNP.index)


def test_orders_compare_on_the_same_rows(hamilton):
    lower = rn.SwitchingAR(2).fit(GNP, hold_back=4)
    assert rn.compare({4: hamilton, 2: lower}).loc[2, "loglik"] < hamilton.loglik
    with pytest.raises(rn.DataError, match="different data"):
        rn.compare({4: hamilton, 2: lower.model.fit(GNP)})


def test_saved_and_pickled_fits_give_the_same_forecast(hamilton, tmp_path):
    hamilton.save(tmp_path / "fit.json")
    for copy in (rn.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(hamilton))):
        np.testing.assert_array_equal(copy.forecast(4).mean, hamilton.forecast(4).mean)
        assert copy.summary() == hamilton.summary()
    assert (hamilton.forecast(4, uncertainty=True).sd > hamilton.forecast(4).sd).all()


def test_other_estimators_agree_and_checks_pass():
    model = rn.SwitchingAR(1, bounds={"mean": (-9, 9), "phi1": (-1, 1), "sd": (0, 9)})
    y = model.simulate({"mean": [0, 3], "phi1": 0.5, "sd": 1, "P": PARAMS["P"]}, 500, 3)
    fit = model.fit(y)
    for estimator in (rn.Bootstrap(100), rn.Bayes()):
        other = model.fit(y, estimator)
        assert (abs(other.params - fit.params) < fit.se).all()
        np.testing.assert_allclose(other.se, fit.se, rtol=0.3)
    assert rn.diagnose(fit).warnings == []
    assert model.fit_many([y, y[:3]]).params.iloc[0].equals(fit.params)
    assert len(fit.plot().axes) == 3


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: rn.SwitchingAR(20), rn.ModelError, "limit"),
        (lambda: rn.SwitchingAR(10).fit(np.arange(3e3)), rn.ModelError, "limit is 2,048"),
        (lambda: rn.SwitchingAR(switching_mean=False), rn.ModelError, "Nothing switches"),
        (lambda: MODEL.fit(Y), rn.DataError, "too few"),
        (lambda: MODEL.fit(np.ones(50)), rn.DataError, "constant"),
        (lambda: MODEL.forecast([*Y, np.nan], PARAMS, 1), rn.DataError, "last 2 values"),
        (lambda: MODEL.fit(GNP, rn.SplitData()), rn.ModelError, "for rn.HMM"),
        (lambda: MODEL.simulate(PARAMS | {"phi1": 9}, 1000), rn.ModelError, "explodes"),
    ],
)
def test_invalid_input_error_names_the_cause(action, error, message):
    with pytest.raises(error, match=message):
        action()
