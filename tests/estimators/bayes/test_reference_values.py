import numpy as np
import pytest

import rootn as rn

BOUNDS = {"s": (0.01, 1), "g": (0, 3), "a": (-5, 8), "b": (-5, 8)}
CKLS = rn.Diffusion("a + b*x", "s * x**g", "euler", bounds=BOUNDS)
REFERENCE = [
    (rn.loss.Quadratic(), [2.072093315, -0.262347974, 0.150824219, 1.392183534]),
    (rn.loss.Absolute(), [2.072077637, -0.262345310, 0.147971886, 1.391753081]),
]


@pytest.mark.parametrize(("loss", "expected"), REFERENCE)
def test_adaptive_estimates_on_irates_match_to_nine_digits(irates, loss, expected):
    fit = CKLS.fit(irates, rn.AdaptiveBayes(loss, pilot={"a": 0, "b": 0}, tol=1e-9), dt=1 / 12)
    np.testing.assert_allclose(fit.params, expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize(("loss", "expected"), REFERENCE)
def test_default_error_is_within_the_reported_one(irates, loss, expected):
    fit = CKLS.fit(irates, rn.AdaptiveBayes(loss, pilot={"a": 0, "b": 0}), dt=1 / 12)
    assert (abs(fit.params - expected) <= fit.integration_error + 1e-9).all()
    assert (fit.integration_error <= 1e-3 * fit.posterior.sd).all()
