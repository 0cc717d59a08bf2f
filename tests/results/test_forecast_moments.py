"""Forecast moments that have a closed form are exact."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import rootn as rn

P = [[0.9, 0.1], [0.2, 0.8]]
TIMES = 0.1 * np.arange(1, 6)


@pytest.mark.parametrize(
    ("emission", "params", "states"),
    [
        (
            rn.dist.Normal(),
            {"mean": [1e6, 1e6 + 3], "sd": [1, 2]},
            stats.norm([1e6, 1e6 + 3], [1, 2]),
        ),
        (rn.dist.Poisson(), {"rate": [2, 9]}, stats.poisson([2, 9])),
        (rn.dist.StudentT(3), {"loc": [0, 1], "scale": [1, 2]}, stats.t(3, [0, 1], [1, 2])),
        (
            rn.dist.Density("log(k) - k*y", support=(0, np.inf)),
            {"k": [1, 4]},
            stats.expon(scale=[1, 0.25]),
        ),
    ],
)
def test_hmm_sd_is_that_of_the_mixture(emission, params, states):
    model, params = rn.HMM(emission, 2), params | {"P": P}
    forecast = model.forecast(model.simulate(params, 20, seed=0), params, 4)
    deviations = states.mean() - (forecast.states @ states.mean())[:, None]
    variances = (forecast.states * (states.var() + deviations**2)).sum(axis=1)
    assert_allclose(forecast.sd, np.sqrt(variances), 1e-7)


def test_hmm_sd_is_infinite_if_a_state_has_no_variance():
    model, params = rn.HMM(rn.dist.StudentT(1.5), 2), {"loc": [0, 1], "scale": [1, 2], "P": P}
    assert np.isinf(model.forecast([0.1, 2.0], params, 2).sd).all()


def test_sd_of_an_angle_wraps_around_the_mean_direction():
    model = rn.HMM(rn.dist.VonMises(), 2)
    params = {"loc": [-2.5, 2.5], "concentration": [1, 4], "P": P}
    forecast = model.forecast([3.0, -2.0], params, 1)
    states = stats.vonmises(params["concentration"], params["loc"])
    variance, _ = integrate.quad(
        lambda x: x**2 * forecast.states[0] @ states.pdf(forecast.mean[0] + x), -np.pi, np.pi
    )
    assert forecast.sd[0] == pytest.approx(np.sqrt(variance), rel=1e-5)


def fit_path(model, params, x0=1):
    x = np.asarray(model.simulate(params, 300, seed=0, dt=0.1, x0=x0))
    return model.fit(x, dt=0.1), x[-1]


def test_ou_moments():
    fit, x = fit_path(rn.Diffusion.ou(), [2, 1e6, 0.3], 1e6)
    (kappa, mu, sigma), forecast = fit.params, fit.forecast(5)
    decay = np.exp(-kappa * TIMES)
    assert_allclose(forecast.mean - mu, (x - mu) * decay, 1e-7)
    assert_allclose(forecast.sd, sigma * np.sqrt((1 - decay**2) / (2 * kappa)), 1e-8)


def test_cir_moments():
    fit, x = fit_path(rn.Diffusion.cir(), [2, 1, 0.3])
    (kappa, mu, sigma), forecast = fit.params, fit.forecast(5)
    decay = np.exp(-kappa * TIMES)
    variance = sigma**2 / kappa * (x * (decay - decay**2) + mu * (1 - decay) ** 2 / 2)
    assert_allclose([forecast.mean, forecast.sd**2], [mu + (x - mu) * decay, variance], 1e-10)


def test_geometric_brownian_moments():
    fit, x = fit_path(rn.Diffusion("m*x", "s*x"), [0.1, 0.3])
    (m, s), forecast = fit.params, fit.forecast(5)
    mean = x * np.exp(m * TIMES)
    assert_allclose([forecast.mean, forecast.sd], [mean, mean * np.sqrt(np.expm1(s**2 * TIMES))])


def test_moments_with_time_covariates_and_two_states_agree_with_simulation():
    model = rn.Diffusion(
        ["a*z - x + 0.02*t", "x - b*y"],
        [["s", 0], ["0.2*y", "r"]],
        state=["x", "y"],
        covariates=["z"],
    )
    z = {"z": np.sin(np.arange(300))}
    params = {"a": 1, "b": 1, "s": 0.5, "r": 0.3}
    fit = model.fit(
        model.simulate(params, 300, 0, dt=0.1, x0=[0, 1], covariates=z), dt=0.1, covariates=z
    )
    forecast = fit.forecast(3, covariates={"z": [5, 5, -8]})
    paths = forecast.sample(20_000, seed=0)
    assert_allclose((paths.mean(axis=0) - forecast.mean) / forecast.sd, 0, atol=0.04)
    assert_allclose(paths.std(axis=0), forecast.sd, 0.03)
