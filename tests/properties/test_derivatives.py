"""Each contrast's derivatives are those of its values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rootn as rn


def test_derivatives_match_differences(case):
    H = case.model.contrast(case.data, **case.options)
    theta, se = np.array(case.truth, float), case.fit.se.to_numpy()
    if isinstance(case.model, rn.LevyOU):
        with pytest.raises(rn.ModelError):
            H.hessian(theta)
        return
    steps = 1e-4 * np.diag(se)

    def differentiate(f):  # per standard error
        return np.array([f(theta + step) - f(theta - step) for step in steps]) / 2e-4

    assert_allclose(H.gradient(theta) * se, differentiate(H.value), 1e-6, 1e-6)
    assert_allclose(H.hessian(theta) * np.outer(se, se), differentiate(H.gradient) * se, 1e-6, 1e-6)
    assert_allclose(H.scores(theta).sum(axis=0) * se, H.gradient(theta) * se, 1e-8, 1e-8)
