"""A failed search states only what the profile confirms, and carries its best point."""

import pickle

import numpy as np
import pytest
from scipy import stats

import rootn as rn


def capture_error(contrast, start=None):
    with pytest.raises(rn.EstimationError) as caught:
        rn.MLE(start=start).fit(contrast)
    return caught.value


def test_gev_with_tied_minimum_is_unbounded_and_not_flat():
    maxima = np.r_[1.7, 1.7, 1.7, 1.71, 1.73, 1.8, 1.84, np.linspace(2, 4.8, 13)]
    error = capture_error(rn.IID(rn.dist.GEV()).contrast(maxima))
    assert "unbounded" in str(error)


def test_maximum_at_the_end_of_the_domain_is_a_failed_search():
    contrast = rn.Contrast.from_function(
        lambda p: p[0] - (p[1] - 1) ** 2 if p[0] < 2 else np.nan, ["a", "b"]
    )
    error = capture_error(contrast)
    assert str(error).startswith("The search failed")
    assert not any(claim in str(error) for claim in ("unbounded", "infinity", "identify"))
    assert error.best_params["a"] == pytest.approx(2, abs=0.01)


def test_best_point_is_a_start_and_survives_pickling():
    x = np.arange(1.0, 11)
    error = capture_error(rn.IID(rn.dist.Lomax()).contrast(x))
    assert error.best_loglik == pytest.approx(stats.expon(0, x.mean()).logpdf(x).sum(), abs=1e-3)
    restored = pickle.loads(pickle.dumps(error))
    assert (str(restored), restored.best_params) == (str(error), error.best_params)
    repeated = capture_error(rn.IID(rn.dist.Lomax()).contrast(x), error.best_params)
    assert repeated.best_loglik >= error.best_loglik - 1e-6


def test_error_has_no_best_point_if_the_likelihood_is_never_finite():
    error = capture_error(rn.Contrast.from_function(lambda p: np.nan, ["a"]))
    assert error.best_params is None and error.best_loglik is None
