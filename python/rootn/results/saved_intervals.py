"""The default intervals that a saved fit keeps, since it has no data to compute them from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rootn._native import intervals as native
from rootn.arrays import Floats
from rootn.core.estimate import Estimate
from rootn.core.parameters import ParameterSpace
from rootn.results.delta_method import compute_critical_value
from rootn.serialization import Serializable, register

SAVED_LEVELS = (0.5, 0.8, 0.9, 0.95, 0.99)


@register("inference.SavedIntervals", "method", "levels", "endpoints", "functions")
@dataclass(frozen=True, eq=False)
class SavedIntervals(Serializable):
    """The parameters' intervals at several levels, and those that `derive` had computed."""

    method: str
    levels: Sequence[float]  # ascending
    endpoints: Floats  # (levels, p, 2)
    functions: Mapping[str, Sequence[float]]  # by a digest of the function and the level

    def interpolate(self, estimate: Estimate, space: ParameterSpace, level: float) -> Floats:
        """Return the (p, 2) intervals at any level.

        Each endpoint is piecewise linear in the critical value, on a log scale if it is positive.
        """
        if level in self.levels:
            return np.array(self.endpoints[list(self.levels).index(level)])
        z, theta = compute_critical_value(level), estimate.values
        knots = np.array([0, *map(compute_critical_value, self.levels)])
        table = np.concatenate([np.column_stack([theta, theta])[None], self.endpoints])
        index = min(int(knots.searchsorted(z)), len(knots) - 1)
        inner, outer = table[index - 1], table[index]
        fraction = (z - knots[index - 1]) / (knots[index] - knots[index - 1])
        # With no variance, a transformed Wald interval is the parameter's range.
        ranges = native.compute_transformed_wald(space.feasible_set, theta, 0 * theta, z)
        is_positive = (ranges[:, :1] >= 0) & (inner > 0) & (outer > 0)
        with np.errstate(all="ignore"):
            geometric = inner * (outer / inner) ** fraction
            endpoints = np.where(is_positive, geometric, inner + fraction * (outer - inner))
        return np.where(np.isinf(outer), outer, endpoints).clip(ranges[:, :1], ranges[:, 1:])
