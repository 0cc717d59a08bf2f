"""Matrices of parameters, in the form that the C++ kernels read."""

from collections.abc import Sequence

import numpy as np

from rootn._native import streams as native
from rootn.core.parameters import ParameterSpace


def build_parameter_matrix(
    names: Sequence[Sequence[str]], space: ParameterSpace
) -> native.ParameterIndexMatrix:
    """Build the matrix whose entries are the free or fixed parameters in `names`."""
    index_by_name = {name: k for k, name in enumerate(space.names)}
    indices = [[index_by_name.get(name, -1) for name in row] for row in names]
    fixed_values = [[space.fixed.get(name, np.nan) for name in row] for row in names]
    return native.ParameterIndexMatrix(np.array(indices, dtype=float), np.array(fixed_values))
