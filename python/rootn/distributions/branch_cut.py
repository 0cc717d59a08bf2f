"""Angles on the branch cut of their distribution function, where it is both 0 and 1."""

import numpy as np

from rootn.arrays import Floats
from rootn.distributions.symbolic import SymbolicDistribution, Values, wrap_angle
from rootn.formula import evaluate

CUT_TOLERANCE = 1e-4  # π, rounded to four decimals or more


def jitter_angles_on_cut(
    distribution: SymbolicDistribution, y: Floats, values: Values, rng: np.random.Generator
) -> Floats:
    """Treat such an angle as rounded: draw it between the midpoints to its two neighbours."""
    if not distribution.is_angle:
        return y
    offsets = wrap_angle(y - evaluate(distribution.build_support_bounds(), values)[1])
    is_on_cut = np.abs(offsets) < CUT_TOLERANCE
    below = offsets[offsets <= -CUT_TOLERANCE].max(initial=-np.pi)
    above = offsets[offsets >= CUT_TOLERANCE].min(initial=np.pi)
    jittered = y.copy()
    jittered[is_on_cut] += rng.uniform(below / 2, above / 2, is_on_cut.sum())
    return jittered
