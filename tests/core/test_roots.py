"""The shared bracketing routine."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rootn.core.roots import narrow_brackets

TARGETS = np.array([0.5, 2.0, 81.0])


@pytest.mark.parametrize("section_count", [2, 32])
def test_brackets_converge_to_the_roots_from_either_side(section_count):
    low, high = np.zeros(3), np.full(3, 10.0)
    increasing = narrow_brackets(lambda x: x**2 > TARGETS[:, None], low, high, 100, section_count)
    decreasing = narrow_brackets(lambda x: x**2 < TARGETS[:, None], high, low, 100, section_count)
    assert_allclose([*increasing, *decreasing], np.tile(np.sqrt(TARGETS), (4, 1)), rtol=1e-15)


def test_integer_brackets_end_at_adjacent_integers():
    low, high = np.zeros(3), np.full(3, 1000.0)
    brackets = narrow_brackets(lambda x: x**2 >= TARGETS[:, None], low, high, 100, is_integer=True)
    assert_array_equal(brackets, [[0, 1, 8], [1, 2, 9]])
