"""One hidden state beside observed ones, against simulation and the Kalman filter."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import rootn as rn

HESTON = {"mu": 0.07, "kappa": 3, "theta": 0.04, "rho": -0.7, "xi": 0.4}
DAY = 1 / 252


def simulate_heston_density(log_returns, steps, path_count=100_000, substep_count=8):
    """Averages the normal density of the returns over exact paths of the variance."""
    mu, kappa, theta, rho, xi = HESTON.values()
    rng, shape = np.random.default_rng(0), 2 * kappa * theta / xi**2
    v, density = (
        stats.gamma.ppf((np.arange(path_count) + 0.5) / path_count, shape) * theta / shape,
        1,
    )
    for log_return, step in zip(log_returns, steps, strict=True):
        h, start, integral = step / substep_count, v, 0
        scale = xi**2 * -np.expm1(-kappa * h) / (4 * kappa)
        for _ in range(substep_count):
            end = scale * rng.noncentral_chisquare(2 * shape, v * np.exp(-kappa * h) / scale)
            v, integral = end, integral + h * (v + end) / 2
        mean = mu * step - integral / 2 + rho / xi * (v - start - kappa * (theta * step - integral))
        density = density * stats.norm.pdf(log_return, mean, np.sqrt((1 - rho**2) * integral))
    return density.mean(), density.std() / density.mean() / path_count**0.5


def test_heston_density_equals_simulation_across_a_missing_price(create_at_point):
    prices = np.array([100, 97.5, np.nan, np.nan, 99, 99.2])
    contrast, theta = create_at_point(rn.StateSpace.heston(), prices, HESTON, dt=DAY)
    observed = prices[~np.isnan(prices)]
    density, relative_error = simulate_heston_density(
        np.diff(np.log(observed)), [DAY, 3 * DAY, DAY]
    )
    expected = np.log(density) - np.log(observed[1:]).sum()
    assert relative_error < 0.01
    assert contrast.compute_value(theta) == pytest.approx(expected, abs=3 * relative_error)

    filtered = contrast.estimate_states(theta, False).compute_mean()
    assert_allclose(filtered[:, 0], prices)
    assert_allclose(filtered[0, 1], 0.04, rtol=1e-3)
    assert_allclose(filtered[3, 1], 0.04 + (filtered[1, 1] - 0.04) * np.exp(-6 * DAY), rtol=1e-3)
    forward_prices = contrast.predict_observations(theta).compute_mean()
    assert_allclose(
        forward_prices[1:],
        [100, 97.5, 97.5, 97.5, 99] * np.exp(0.07 * DAY * np.array([1, 1, 2, 3, 1])),
        rtol=1e-5,
    )


def test_linear_observed_state_equals_kalman_filter(create_at_point):
    arguments = {
        "drift": ["x - c*y", "-k*x"],
        "diffusion": [["r", "q"], [0, "s"]],
        "observation": "y",
        "initial": {"y": "diffuse", "x": "stationary"},
        "state": ["y", "x"],
    }
    values = {"c": 0.3, "k": 0.5, "r": 0.4, "q": 0.2, "s": 1}
    y = rn.StateSpace(**arguments).simulate(values, 200, 0, dt=0.1)
    results = []
    for method in "grid", "kalman":
        contrast, theta = create_at_point(
            rn.StateSpace(**arguments, method=method), y, values, dt=0.1
        )
        smoothed = contrast.estimate_states(theta, True)
        results.append(
            [
                contrast.compute_log_densities(theta),
                smoothed.compute_mean(),
                smoothed.compute_sd(),
                contrast.compute_residuals(theta),
            ]
        )
    for actual, expected in zip(*results, strict=True):
        assert_allclose(actual, expected, atol=0.01, rtol=0.01)


def test_heston_refuses_returns():
    with pytest.raises(rn.DataError, match=r"row 1\b.*Give positive levels, not returns"):
        rn.StateSpace.heston().fit(np.tile([0.01, -0.02, 0.005], 10), dt=DAY)


def test_column_without_noise_needs_the_grid():
    with pytest.raises(rn.ModelError, match="must not use an observed state"):
        rn.StateSpace(["v - v**3 - w", "v - w"], ["s", "r"], "v", state=["v", "w"])
