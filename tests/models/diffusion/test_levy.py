"""Self-weighted least absolute deviations, against a linear programme and by simulation."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, signal, stats

import rootn as rn

MODEL, TRUTH = rn.LevyOU(), [1, 2]


@pytest.mark.parametrize("decimals", [15, 1])
@pytest.mark.parametrize("seed", range(4))
def test_the_minimum_is_that_of_the_linear_programme(seed, decimals):
    x = MODEL.simulate(TRUTH, 200, seed, dt=0.1, index=1, scale=10).round(decimals)
    H, eye = MODEL.contrast(x, dt=0.1), np.eye(199)
    solution = optimize.linprog(
        np.r_[0, 0, H._function.weights, H._function.weights],
        A_eq=np.column_stack([np.ones(199), x[:-1], eye, -eye]),
        b_eq=x[1:],
        bounds=[(None, None)] * 2 + [(0, None)] * 398,
    )
    assert_allclose(-H.value(MODEL.fit(x, dt=0.1).params), solution.fun, 1e-10)


@pytest.mark.parametrize("index", [0.6, 1.5])
@pytest.mark.parametrize("decimals", [15, 2])
def test_a_long_series_reaches_the_minimum(index, decimals):
    x = MODEL.simulate(TRUTH, 30_000, 0, dt=0.1, index=index, scale=3).round(decimals)
    H, fit = MODEL.contrast(x, dt=0.1), MODEL.fit(x, dt=0.1)
    steps = np.random.default_rng(0).normal(0, 1e-3, (40, 2)) * fit.se.to_numpy()
    assert H.value(fit.params.to_numpy() + steps).max() <= H.value(fit.params) * (1 - 1e-14)


@pytest.mark.parametrize(("skew", "verdict"), [(0, "ok"), (1, "warn")])
def test_skewed_noise_is_diagnosed(skew, verdict):
    noise = stats.levy_stable(1.5, skew).rvs(3000, random_state=0)
    fit = MODEL.fit(signal.lfilter([1], [1, -0.9], noise), dt=1)
    assert rn.diagnose(fit).checks.verdict["symmetry"] == verdict


@pytest.mark.parametrize(
    "options", [{}, {"fixed": {"level": 0}}, {"fixed": {"rate": 1}}, {"bounds": {"rate": (0, 1)}}]
)
def test_uneven_steps_and_bounds_reach_the_minimum(options):
    times, model = np.random.default_rng(0).exponential(0.1, 500).cumsum(), rn.LevyOU(**options)
    x = MODEL.simulate(TRUTH, seed=0, times=times)
    H, fit = model.contrast(x, times=times), model.fit(x, times=times)
    nearby = fit.params.to_numpy() + np.random.default_rng(1).normal(
        0, 0.01, (100, len(fit.params))
    )
    assert H.value(nearby.clip(model._space.lower, model._space.upper)).max() <= H.value(fit.params)
    assert fit.at_bound == list(options.get("bounds", ()))


@pytest.mark.parametrize(("index", "distribution"), [(1, stats.cauchy), (2, stats.norm(0, 2**0.5))])
def test_a_step_has_the_stable_distribution(index, distribution):
    samples = MODEL.simulate(np.tile(TRUTH, (20_000, 1)), 2, 0, dt=1, x0=3, index=index)[:, 1]
    scale = (-np.expm1(-2 * index) / (2 * index)) ** (1 / index)
    assert stats.kstest((samples - 0.5 - 2.5 * np.exp(-2)) / scale, distribution.cdf).pvalue > 0.001


@pytest.mark.parametrize("index", [0.8, 1, 1.5, 2])
def test_standard_errors_are_right_for_any_index(index):
    paths = MODEL.simulate(np.tile(TRUTH, (300, 1)), 2000, 0, dt=0.05, index=index)
    fits = MODEL.fit_many(paths, dt=0.05)
    assert_allclose((((fits.params - TRUTH) / fits.se) ** 2).mean() ** 0.5, 1, 0.15)


def test_fit_is_equivariant_under_a_change_of_units():
    x = MODEL.simulate(TRUTH, 1000, 0, dt=0.05)
    fit, rescaled = MODEL.fit(x, dt=0.05), MODEL.fit(1e-6 * x + 3, dt=50)
    assert_allclose(
        [rescaled.params["rate"], rescaled.se["rate"]],
        [fit.params["rate"] / 1e3, fit.se["rate"] / 1e3],
        1e-6,
    )
    assert_allclose(rescaled.derive("level/rate").se, 1e-6 * fit.derive("level/rate").se, 0.05)


def test_methods_that_need_a_likelihood_are_refused():
    x = MODEL.simulate(TRUTH, 300, 0, dt=0.05)
    fit = MODEL.fit(x, dt=0.05)
    for action in (
        lambda: fit.aic,
        lambda: fit.conf_int(method="profile"),
        lambda: MODEL.fit(x, rn.MLE(), dt=1),
    ):
        with pytest.raises(rn.ModelError, match="likelihood"):
            action()
    assert fit.derive("1/rate").conf_int().is_monotonic_increasing


@pytest.mark.parametrize(
    ("x", "cause"),
    [
        ((-1) ** np.arange(100) * (2 + np.sin(np.arange(100))), "not positively related"),
        (np.repeat(np.sin(np.arange(20)), 10), "fitted exactly"),
        ([1] * 20 + [2], "begins at one value"),
    ],
)
def test_data_without_an_estimate_error_names_the_cause(x, cause):
    with pytest.raises(rn.EstimationError, match=cause):
        MODEL.fit(x, dt=1)


def test_covariates_are_refused():
    with pytest.raises(rn.ModelError, match=r"covariates is \['z'\]"):
        rn.LevyOU(covariates=["z"])
