"""One-step predictive distributions, pointwise scores, and the labels of forecasts."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg, stats

import rootn as rn

DT = 0.1


def simulate_fit(model, params, n=300, **options):
    data = model.simulate(params, n, seed=1, **options)
    return data, model.fit(data, **{name: options[name] for name in options.keys() & {"dt"}})


def assert_matches(prediction, distribution, first_distribution, y, tolerance):
    assert_allclose(prediction.mean, distribution.mean(), tolerance)
    assert_allclose(prediction.sd, distribution.std(), tolerance)
    assert_allclose(prediction.quantile(0.05), distribution.ppf(0.05), tolerance)
    assert_allclose(prediction.cdf(y), distribution.cdf(y), atol=tolerance)
    for level, limits in ((0.05, (0, 0.05)), (0.9, (0.9, 1))):
        total = integrate.quad(first_distribution.ppf, *limits, epsrel=1e-7)[0]
        assert_allclose(prediction.expected_shortfall(level)[0], total / np.ptp(limits), tolerance)


def create_exact_transition(name, params, x):
    if name == "gbm":
        mu, sigma = params
        return stats.lognorm(sigma * DT**0.5, scale=x * np.exp((mu - sigma**2 / 2) * DT))
    kappa, theta, sigma = params
    decay = np.exp(-kappa * DT)
    if name == "ou":
        sd = sigma * np.sqrt((1 - decay**2) / (2 * kappa))
        return stats.norm(theta + (x - theta) * decay, sd)
    scale = sigma**2 * (1 - decay) / (4 * kappa)
    return stats.ncx2(4 * kappa * theta / sigma**2, x * decay / scale, scale=scale)


@pytest.mark.parametrize(
    ("name", "params", "tolerance"),
    [("ou", [2, 3, 0.5], 1e-7), ("gbm", [0.1, 0.3], 1e-7), ("cir", [2, 1, 0.8], 1e-5)],
)
def test_diffusion_prediction_is_exact_transition(name, params, tolerance):
    x, fit = simulate_fit(getattr(rn.Diffusion, name)(), params, dt=DT, x0=2)
    transition = create_exact_transition(name, fit.params, x[:-1])
    first_transition = create_exact_transition(name, fit.params, x[0])
    assert_matches(fit.predict(x, dt=DT), transition, first_transition, x[1:], tolerance)
    assert_allclose(fit.score(x, pointwise=True), transition.logpdf(x[1:]), 1e-8)
    assert fit.score() == pytest.approx(fit.loglik)
    assert fit.score(x[:2]) == pytest.approx(transition.logpdf(x[1:])[0])


def test_linear_system_prediction_uses_matrix_exponential():
    model = rn.Diffusion(["k*(y - x)", "-m*y"], [["s", 0], ["c", "r"]], state=["x", "y"])
    data, fit = simulate_fit(model, [2, 1, 0.3, 0.2, 0.4], dt=DT, x0=[0, 0])
    A = np.array([[-fit.params["k"], fit.params["k"]], [0, -fit.params["m"]]])
    expected = np.asarray(data)[:-1] @ linalg.expm(A * DT).T
    assert_allclose(fit.predict().mean, expected, atol=1e-10)
    assert fit.score(pointwise=True).sum() == pytest.approx(fit.loglik)


@pytest.mark.parametrize("scheme", ["grid", "moments", "euler", "kessler"])
def test_nonlinear_prediction_agrees_with_forecast(scheme):
    model = rn.Diffusion("a*x - b*x**3", "s", scheme=scheme)
    x, fit = simulate_fit(model, [1, 1, 0.8], dt=DT, x0=1)
    assert fit.score() == pytest.approx(fit.loglik, abs=0.05)
    prediction, forecast = fit.predict(x[:3]), fit.forecast(1, x0=x[1])
    assert_allclose(prediction.quantile(0.05)[1], forecast.quantile(0.05)[0], atol=0.05)


def test_jump_prediction_is_poisson_mixture():
    x, fit = simulate_fit(rn.JumpDiffusion("m", "s"), [1, 0.3, 8, 0.5, 1], dt=0.01)
    m, s, rate, jump_mean, jump_sd = fit.params
    counts = np.arange(12)[:, None]
    sds = np.sqrt(0.01 * s**2 + counts * jump_sd**2)
    components = stats.norm(x[:-1] + 0.01 * m + counts * jump_mean, sds)
    weights = stats.poisson.pmf(counts[:, 0], 0.01 * rate)
    assert_allclose(weights @ components.cdf(fit.predict().quantile(0.01)), 0.01, 1e-4)
    assert_allclose(np.exp(fit.score(pointwise=True)), weights @ components.pdf(x[1:]), 1e-6)


@pytest.fixture(scope="module")
def dated_hmm():
    model = rn.HMM(rn.dist.Normal(), 2)
    y = model.simulate([0, 3, 1, 2, 0.1, 0.2], 300, seed=1)
    y = pd.Series(y, pd.bdate_range("2020-01-01", periods=300))
    return y, model.fit(y)


def test_hmm_prediction_equals_forecast_from_earlier_rows(dated_hmm):
    y, fit = dated_hmm
    prediction, forecast = fit.predict(y), fit.forecast(1, y=y[:100])
    assert forecast.dates[0] == y.index[100]
    assert prediction.mean.iloc[100] == pytest.approx(forecast.mean[0])
    assert prediction.sd.iloc[100] == pytest.approx(forecast.sd[0])
    assert prediction.quantile([0.01, 0.5])[0.01].iloc[100] == pytest.approx(
        forecast.quantile(0.01)
    )
    assert_allclose(stats.norm.ppf(prediction.cdf(y[::-1])), fit.residuals(y), 1e-7)
    terms = fit.score(y, pointwise=True)
    assert terms[y.index[100]] == pytest.approx((fit.score(y[:101]) - fit.score(y[:100]))[0])


def test_hmm_expected_shortfall_is_mean_of_tail(dated_hmm):
    forecast = dated_hmm[1].forecast(1)
    draws = np.sort(forecast.sample(400_000, seed=0)[:, 0])
    expected = draws[:20_000].mean(), draws[-20_000:].mean()
    assert_allclose(forecast.expected_shortfall([0.05, 0.95])[:, 0], expected, atol=0.03)


def test_switching_prediction_equals_forecast():
    y, fit = simulate_fit(rn.SwitchingAR(order=2, n_states=2), [0, 4, 0.5, 0.1, 1, 0.1, 0.2])
    prediction, forecast = fit.predict(), fit.forecast(1, y=y[:50])
    assert np.isnan(prediction.quantile(0.5)[:2]).all()
    assert_allclose([prediction.mean[50], prediction.sd[50]], [*forecast.mean, *forecast.sd])
    assert fit.score(pointwise=True).sum() == pytest.approx(fit.loglik)


@pytest.mark.parametrize("frequency", ["B", "D", "W-FRI", "MS", "ME", "QE", "h", "bh"])
def test_forecast_continues_dates(frequency, tmp_path):
    dates = pd.date_range("2021-01-04", periods=130, freq=frequency, tz="Europe/Paris")
    model = rn.Diffusion.ou()
    x = pd.Series(model.simulate([2, 1, 0.3], 100, seed=0, dt=DT, x0=1), list(dates[:100]))
    model.fit(x, dt=DT).save(tmp_path / "fit.json")
    table = rn.load(tmp_path / "fit.json").forecast(30).to_frame()
    assert list(table.index) == list(dates[100:])
    assert list(table) == ["mean", "sd", "2.5%", "97.5%"]


def test_forecast_dates_follow_time_unit(dated_hmm):
    fit = rn.Diffusion.ou().fit(dated_hmm[0], time_unit="252B")
    expected = pd.bdate_range(dated_hmm[0].index[-1], periods=11)
    assert list(fit.forecast(2, dt=5 / 252).dates) == list(expected[5::5])


def test_angle_on_branch_cut_has_ordinary_residual():
    angles = np.append(np.random.default_rng(0).vonmises(0, 0.5, 300), [np.pi, -np.pi, 3.1416])
    for model in (rn.HMM(rn.dist.VonMises(), 1), rn.IID(rn.dist.VonMises(loc=0))):
        assert np.abs(model.fit(angles).residuals()[-3:]).max() < 4


def test_stationary_plot_follows_covariate():
    model, z = rn.HMM(rn.dist.Normal(), 2, transition_covariates=["z"]), np.sin(np.arange(200))
    fit = model.fit(np.repeat([0, 5] * 10, 10) + np.cos(3 * np.arange(200)), covariates={"z": z})
    line = fit.plot_stationary({"z": [-1, 1]}).axes[0].lines[1]
    assert_allclose(line.get_ydata(), fit.stationary({"z": [-1, 1]}).value[:, 1])


def test_prediction_with_exponential_jumps_needs_no_simulation():
    model = rn.JumpDiffusion(0, "s", size=rn.dist.Exponential(), method="threshold")
    x, fit = simulate_fit(model, [0.3, 5, 1], n=1000, dt=0.005)
    _, rate, size_rate = fit.params
    assert_allclose(fit.predict(x[:3]).mean, x[:2] + 0.005 * rate / size_rate, atol=1e-4)
