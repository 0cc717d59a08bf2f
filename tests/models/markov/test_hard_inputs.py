"""Inputs that break other libraries."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rootn as rn

MODEL = rn.HMM(rn.dist.Normal(), 2)
PARAMS = {"mean": [0, 3], "sd": [1, 1], "P": [[0.9, 0.1], [0.2, 0.8]]}


@pytest.mark.parametrize(
    ("y", "lengths", "expected"),
    [
        ([0.1, np.nan, 2.9, 3.2], None, -5.1478131988),
        ([0.1, 2.9, 3.2, 3, 0], [3, 2], -10.0525066083),
        ([0, 50, 0], None, -1111.4873496861),
    ],
    ids=["missing value", "unequal lengths", "outlier"],
)
def test_likelihood_is_exact(y, lengths, expected):
    assert MODEL.score(y, PARAMS, lengths=lengths).sum() == pytest.approx(expected, abs=1e-9)
    assert MODEL.contrast(y, lengths=lengths).value(PARAMS) == pytest.approx(expected, abs=1e-9)


def test_state_that_underflowed_can_return():
    model = rn.HMM(rn.dist.Normal(sd=1), initial=[0.5, 0.5], transition=np.eye(2))
    y = np.repeat([0, 3], [200, 400])
    assert model.score(y, {"mean": [0, 3]})[0] == pytest.approx(-1452.06, abs=0.005)


def test_filter_uses_no_later_data():
    expected = [0.0055238162, 0.1038666714, 0.9494747287]
    assert_allclose(MODEL.filter([0, 1.5, 3], PARAMS)[:, 1], expected, atol=1e-10)


def test_forecast_starts_from_the_filter():
    assert_allclose(MODEL.forecast([0, 1.5, 3], PARAMS, 2).mean, [2.2938969303, 1.9057278512])


@pytest.mark.parametrize(("scale", "shift"), [(1e-2, 0), (1e-4, 0), (1, 1e8), (1e60, 0)])
def test_fit_is_the_same_in_any_units(sp500, scale, shift):
    fit, rescaled = MODEL.fit(sp500), MODEL.fit(sp500 * scale + shift)
    factors = np.array([scale] * 4 + [1, 1])
    assert rescaled.loglik + len(sp500) * np.log(scale) == pytest.approx(fit.loglik, abs=1e-5)
    assert_allclose((rescaled.params - ([shift] * 2 + [0] * 4)) / factors, fit.params, atol=1e-6)
    assert_allclose(rescaled.se / factors, fit.se, rtol=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_single_outlier_gives_a_regular_optimum_or_an_error(seed):
    y = np.append(np.random.default_rng(seed).standard_normal(50), 100)
    try:
        fit = MODEL.fit(y)
    except rn.EstimationError as error:
        assert "collapse" in str(error)
    else:
        assert_allclose(fit.transition().value.sum(axis=1), 1)
        assert fit.params[["sd[0]", "sd[1]"]].min() > 0.1


def test_collapsed_runs_are_discarded_and_counted(geyser):
    fit = rn.HMM(rn.dist.Normal(), 4).fit(geyser["duration"])
    assert fit.loglik == pytest.approx(-178.7729996)  # a longer search finds no higher maximum
    assert fit.params.filter(like="sd").min() > 0.01
    assert re.search(r"[1-9]\d* collapsed", str(fit.summary()))


def test_state_with_one_tied_value_and_a_neighbour_is_a_collapse(geyser):
    P = [
        [0, 0.22, 0.22, 0.56],
        [0.26, 0, 0.16, 0.58],
        [0.37, 0.21, 0.38, 0.04],
        [0.57, 0.39, 0.04, 0],
    ]
    start = {"mean": [1.92, 3.6, 4, 4.5], "sd": [0.13, 0.83, 0.002, 0.33], "P": P}
    fit = rn.HMM(rn.dist.Normal(), 4).fit(geyser["duration"], rn.MLE(start=start))
    assert fit.params.filter(like="sd").min() > 0.01


def test_structural_zeros_do_not_count_in_the_aic():
    free = np.eye(3, dtype=bool) | np.eye(3, k=1, dtype=bool)
    model = rn.HMM(rn.dist.Normal(), initial=[1, 0, 0], transition=free)
    y = np.repeat([4, 0, 2], 60) + np.random.default_rng(0).standard_normal(180)
    fit = model.fit(y)
    assert fit.aic == pytest.approx(-2 * fit.loglik + 2 * 8)
    assert_allclose(fit.params.filter(like="mean"), [4, 0, 2], atol=0.4)


@pytest.mark.parametrize("invalid", [2.5, -1, np.inf])
def test_impossible_count_is_named(earthquakes, invalid):
    y = earthquakes.astype(float)
    y[40] = invalid
    with pytest.raises(rn.DataError, match=rf"{invalid}.* row 40"):
        rn.HMM(rn.dist.Poisson(), 2).fit(y)


def test_fit_is_repeatable_on_any_number_of_threads(sp500):
    model, estimates = rn.HMM(rn.dist.Normal(), 3), []
    try:
        for threads in (1, 2, 3):
            rn.set_threads(threads)
            estimates.append(model.fit(sp500).params)
    finally:
        rn.set_threads(None)
    assert all(params.equals(estimates[0]) for params in estimates)
    assert estimates[0].filter(like="mean").is_monotonic_increasing


@pytest.mark.parametrize("seed", [3, 25, 27, 34, 87])
def test_transient_first_state_is_found(seed):
    rng, n = np.random.default_rng(seed), 2 + seed % 4
    means = rng.permutation(np.cumsum(rng.uniform(0.7, 2.5, n)))
    y = np.concatenate([rng.normal(mean, 1, rng.integers(30, 150)) for mean in means])
    cycle = 0.98 * np.eye(n) + 0.02 * np.roll(np.eye(n), 1, axis=1)
    model = rn.HMM(rn.dist.Normal(), n)
    from_truth = model.fit(y, rn.MLE(start={"mean": means, "sd": [1] * n, "P": cycle}))
    assert model.fit(y).loglik > from_truth.loglik - 1e-6


def test_decoding_follows_params_that_change_in_place():
    model, y = rn.HMM(rn.dist.Normal(), 2), np.array([0.0, 1.0, 3.0])
    params = {"mean": np.array([0.0, 3.0]), "sd": [1, 1], "P": [[0.9, 0.1], [0.2, 0.8]]}
    first_score = model.score(y, params)
    params["mean"][1] = 2
    assert model.score(y, params) == rn.HMM(rn.dist.Normal(), 2).score(y, params) != first_score
    params["P"][0][0] = 0.5
    with pytest.raises(rn.ModelError, match="must sum to 1"):
        model.score(y, params)
