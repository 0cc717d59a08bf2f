import numpy as np
import pytest

from rootn.models.state_space.data import read_data
from rootn.models.state_space.methods import create_contrast


@pytest.fixture(scope="session")
def create_at_point():
    """Returns the contrast of some data, accurate at `theta`, without fitting them."""

    def create(model, data, theta, **options):
        specification = model._specification
        theta = specification.space.read_point(theta)
        contrast = create_contrast(specification, read_data(specification, data, **options), theta)
        return contrast, np.asarray(theta)

    return create
