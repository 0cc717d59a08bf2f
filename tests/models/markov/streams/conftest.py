import numpy as np
import pytest


@pytest.fixture(scope="session")
def differentiate():
    """Central differences, with a row for each parameter."""

    def compute_differences(f, theta, step=1e-5):
        steps = step * np.eye(len(theta))
        return np.array([f(theta + h) - f(theta - h) for h in steps]) / (2 * step)

    return compute_differences
