"""Aliases for the array types that the package uses."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.floating[Any]]  # always float64; NumPy's stubs lose the width
type Ints = NDArray[np.int64]
type Bools = NDArray[np.bool_]
type Seed = int | np.random.Generator | None


def make_read_only(array: Any) -> Any:
    """Clear the array's `writeable` flag, and return the array."""
    array = np.asarray(array)
    array.flags.writeable = False
    return array
