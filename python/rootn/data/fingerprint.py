"""Hashes observations, to test whether two fits have the same data."""

import hashlib
from typing import Any

import numpy as np


def compute_fingerprint(*arrays: Any) -> str:
    """Return a hash that is equal for equal numbers, in any container and dtype."""
    digest = hashlib.sha256()
    for array in arrays:
        values = np.asarray(array, dtype=float) + 0.0  # turns −0 into +0
        digest.update(np.where(np.isnan(values), np.nan, values).astype("<f8").tobytes())
    return digest.hexdigest()[:32]
