"""Mixtures of angular distributions use one branch cut, wherever each component's mode is."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import rootn as rn

D = rn.dist
GRID = np.linspace(-np.pi, np.pi, 400_001)


def integrate_mixture(weights, locs, concentrations):
    """Return the cdf on GRID and the mean direction of a von Mises mixture."""
    density = sum(
        weight * stats.vonmises.pdf(GRID, concentration, loc)
        for weight, loc, concentration in zip(weights, locs, concentrations, strict=True)
    )
    direction = np.angle(integrate.trapezoid(density * np.exp(1j * GRID), GRID))
    return integrate.cumulative_simpson(density, x=GRID, initial=0), direction


@pytest.mark.parametrize("concentration", [0.3, 5, 4000])
@pytest.mark.parametrize("locs", [(3.13, -2.5), (-3.135, 0), (1, 5)])
def test_mixture_cdf_matches_numerical_integration(locs, concentration):
    mixture = D.Mixture([D.VonMises(locs[0], concentration), D.VonMises(locs[1], 2)], [0.7, 0.3])
    cdf, direction = integrate_mixture([0.7, 0.3], locs, [concentration, 2])
    y, levels = GRID[500::20_000], cdf[500::20_000]
    assert_allclose(mixture.cdf(y), levels, atol=1e-8)
    assert_allclose(mixture.sf(y % (2 * np.pi)), 1 - levels, atol=1e-8)
    assert_allclose(mixture.quantile(levels), y, atol=1e-5)
    assert_allclose(mixture.mean(), direction, atol=1e-8)


def test_zero_inflated_cdf_is_periodic():
    inflated = D.ZeroInflated(D.VonMises(3, 2), zero=0.2)
    cdf, _ = integrate_mixture([0.8], [3], [2])
    y = np.array([-2, 1])
    assert_allclose(
        inflated.cdf(y % (2 * np.pi)), np.interp(y, GRID, cdf) + 0.2 * (y > 0), atol=1e-8
    )


def test_hidden_markov_residuals_are_normal():
    model = rn.HMM(D.VonMises(), 2)
    params = {"loc": [0, 2.8], "concentration": [2.5, 0.6], "P": [[0.8, 0.2], [0.1, 0.9]]}
    y = model.simulate(params, 3000, seed=1)
    residuals = model.residuals(y, params)
    assert stats.kstest(residuals, "norm").pvalue > 0.05
    assert_allclose(model.residuals(y % (2 * np.pi), params), residuals, atol=1e-8)


def test_forecast_spans_the_branch_cut():
    model = rn.HMM(D.VonMises(), 2)
    params = {"loc": [-3, 2.9], "concentration": [50, 50], "P": [[0.6, 0.4], [0.6, 0.4]]}
    forecast = model.forecast([3.0, -3.1], params, 1)
    cdf, direction = integrate_mixture([0.6, 0.4], [-3, 2.9], [50, 50])
    assert_allclose(forecast.mean, direction, atol=1e-8)
    assert_allclose(forecast.cdf(0), cdf[len(cdf) // 2], atol=1e-8)
    assert_allclose(forecast.quantile(0.3), np.interp(0.3, cdf, GRID), atol=1e-6)
    mode_distance = 2 * np.pi - 5.9
    assert_allclose(forecast.sd, np.sqrt(1 / 50 + 0.24 * mode_distance**2), rtol=0.03)


def test_fitted_mixture_passes_its_checks():
    truth = D.Mixture([D.VonMises(3, 4), D.VonMises(0.5, 8)], [0.6, 0.4])
    fit = rn.IID(D.Mixture([D.VonMises(), D.VonMises()])).fit(truth.sample(2000, seed=1))
    assert not rn.diagnose(fit).warnings
