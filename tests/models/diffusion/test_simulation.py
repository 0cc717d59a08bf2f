"""Simulation, forecasts and information against closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import rootn as rn

OU, CIR = rn.Diffusion.ou(), rn.Diffusion.cir()


def test_a_coarse_step_has_the_exact_cir_distribution():
    kappa, mu, sigma, h = 3, 0.3, 0.2, 0.5
    samples = CIR.simulate(np.tile([kappa, mu, sigma], (20_000, 1)), 2, 0, dt=h, x0=0.1)[:, 1]
    c = sigma**2 * -np.expm1(-kappa * h) / (4 * kappa)
    exact = stats.ncx2(4 * kappa * mu / sigma**2, 0.1 * np.exp(-kappa * h) / c, scale=c)
    assert stats.kstest(samples, exact.cdf).pvalue > 0.001


def test_paths_stay_in_the_domain():
    paths = CIR.simulate(np.tile([0.3, 0.05, 0.4], (100, 1)), 300, 0, dt=1 / 12, x0=0.05)
    assert paths.shape == (100, 300)
    assert (paths[:, 0] == 0.05).all()
    assert (paths > 0).all()


def test_a_seed_fixes_the_paths_on_any_number_of_threads():
    def simulate_paths(thread_count, seed):
        rn.set_threads(thread_count)
        return CIR.simulate(np.tile([1, 1, 0.3], (200, 1)), 300, seed, dt=0.1, x0=1)

    assert_array_equal(simulate_paths(1, 5), simulate_paths(3, np.random.default_rng(5)))
    assert not np.array_equal(simulate_paths(1, 5), simulate_paths(1, 6))


@pytest.mark.parametrize(
    ("model", "params", "x0", "cause"),
    [
        (OU, {"kappa": 1, "mu": 0}, 0, "no value for sigma"),
        (OU, {"kappa": 1, "mu": 0, "sigma": 1, "s": 1}, 0, "names 's'"),
        (OU, [1, 0, np.nan], 0, "sigma is nan"),
        (CIR, [1, 1, 1], -1, "not finite at x0"),
        (rn.Diffusion("a*x**2", "s"), [5, 0.1], 1, "explodes"),
    ],
)
def test_invalid_simulation_error_names_the_cause(model, params, x0, cause):
    with pytest.raises(rn.ModelError, match=cause):
        model.simulate(params, 100, 0, dt=0.1, x0=x0)


def test_forecast_has_the_ou_distribution():
    x = OU.simulate([2, 1, 0.3], 300, 0, dt=0.1, x0=1)
    fit = OU.fit(x, dt=0.1)
    kappa, mu, sigma = fit.params
    decay = np.exp(-kappa * 0.1 * np.arange(1, 11))
    mean, sd = mu + (x[-1] - mu) * decay, sigma * np.sqrt((1 - decay**2) / (2 * kappa))
    forecast = fit.forecast(10)
    assert_allclose((forecast.mean - mean) / sd, 0, atol=0.01)
    assert_allclose((forecast.quantile(0.95) - mean) / sd, 1.645, atol=0.05)
    assert forecast.sample(7, seed=0).shape == (7, 10)
    assert fit.forecast(10, uncertainty=True).sd[-1] > forecast.sd[-1]


def test_information_of_ou_and_cir():
    assert_allclose(OU.information([2, 1, 0.3]), np.diag([1 / 4, 4 / 0.09, 2 / 0.09]), 1e-6, 1e-6)
    kappa, mu, sigma = 3, 0.3, 0.2
    inverse_mean = 2 * kappa / (2 * kappa * mu - sigma**2)
    drift = np.array(
        [[mu**2 * inverse_mean - mu, kappa * (mu * inverse_mean - 1)], [0, kappa**2 * inverse_mean]]
    )
    actual = CIR.information([kappa, mu, sigma], dt=0.1).to_numpy()
    assert_allclose(np.triu(actual[:2, :2]), 0.1 * drift / sigma**2, 1e-6)


def test_information_of_two_states():
    model = rn.Diffusion(["-a*x", "-b*y"], ["s", "r"], state=["x", "y"])
    assert_allclose(np.diag(model.information([1, 3, 0.5, 2])), [1 / 2, 1 / 6, 8, 0.5], 0.03)


def test_information_needs_an_invariant_distribution():
    with pytest.raises(rn.ModelError, match="invariant"):
        OU.information([-1, 0, 0.2])


def test_a_long_forecast_takes_fewer_paths_and_a_longer_one_is_refused():
    model = rn.Diffusion.ou()
    fit = model.fit(model.simulate([1, 2, 0.5], 2000, 0, dt=0.1, x0=2), dt=0.1)
    kappa, mu, sigma = fit.params
    forecast = fit.forecast(100_000)
    assert_allclose(forecast.mean[-1], mu, 0.01)
    assert_allclose(forecast.sd[1000:].mean(), sigma / np.sqrt(2 * kappa), 0.02)
    with pytest.raises(rn.ModelError, match="100,000"):
        fit.forecast(100_001)
