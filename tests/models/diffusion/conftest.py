import numpy as np
import pytest
from numpy.testing import assert_allclose


@pytest.fixture
def assert_derivatives():
    """Checks a contrast's gradient, Hessian and scores against differences of its values."""

    def assert_match(H, theta, tolerance=1e-6):
        theta = np.asarray(theta, dtype=float)
        gradient, hessian = H.gradient(theta), H.hessian(theta)
        scales = np.minimum(np.abs(np.diag(hessian)) ** -0.5, np.abs(theta))
        steps = 1e-4 * np.diag(scales)
        numeric_gradient = [(H.value(theta + s) - H.value(theta - s)) / 2e-4 for s in steps]
        numeric_hessian = [
            (H.gradient(theta + s) - H.gradient(theta - s)) * scales / 2e-4 for s in steps
        ]
        assert_allclose(gradient * scales, numeric_gradient, tolerance, tolerance)
        assert_allclose(hessian * np.outer(scales, scales), numeric_hessian, tolerance, tolerance)
        assert_allclose(H.scores(theta).sum(axis=0) * scales, gradient * scales, 1e-9, 1e-9)

    return assert_match
