"""Parameters that are angles: their posterior is integrated over one turn around its centre."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from rootn._native import inference
from rootn._native import posterior as native
from rootn.arrays import Floats

TURN = 2 * math.pi
TURN_TOLERANCE = 0.01  # bounds such as (−3.14, 3.14) mean the whole circle
NEGLIGIBLE_TAIL = 1e-9  # a prior's mass beyond these quantiles is not wrapped
MAX_TURNS = 50  # on each side of the median; a prior that is wider is uniform on the circle
CDF_GRID_SIZE = 2049  # of the wrapped distribution function, which serves only the evidence


def wrap_angles(angles: Any, lower: Any) -> Floats:
    """Shift each angle by whole turns into [lower, lower + 2π)."""
    return np.asarray(lower + np.mod(angles - lower, TURN))


class WrappedDistribution:
    """A distribution, truncated to [lower, upper] and wrapped onto the turn around `center`."""

    def __init__(self, distribution: Any, lower: float, upper: float, center: float) -> None:
        self._distribution, self._limits = distribution, (lower, upper)
        self._grid = np.linspace(center - math.pi, center + math.pi, CDF_GRID_SIZE)
        if getattr(getattr(distribution, "dist", None), "name", "") == "vonmises":
            self._limits, self._shifts = (-math.inf, math.inf), np.zeros(1)  # already periodic
        else:
            if upper - lower < TURN:
                self._limits = lower, lower + TURN
            quantiles = distribution.ppf([NEGLIGIBLE_TAIL, 0.5, 1 - NEGLIGIBLE_TAIL])
            first, median, last = np.round((np.clip(quantiles, lower, upper) - center) / TURN)
            first, last = max(first - 1, median - MAX_TURNS), min(last + 1, median + MAX_TURNS)
            self._shifts = TURN * np.arange(first, last + 1)
        self._upper, self._log_mass = upper, 0.0
        densities = np.exp(self.logpdf((self._grid[1:] + self._grid[:-1]) / 2))
        cumulative = np.append(0, np.cumsum(densities * np.diff(self._grid)))
        self._cdf, self._log_mass = cumulative / cumulative[-1], math.log(cumulative[-1])

    def support(self) -> tuple[float, float]:
        return self._grid[0], self._grid[-1]

    def logpdf(self, angles: Floats) -> Floats:
        values, (lower, upper) = angles[..., None] + self._shifts, self._limits
        log_densities = self._distribution.logpdf(np.minimum(values, self._upper))
        log_densities = np.where((lower <= values) & (values < upper), log_densities, -np.inf)
        return np.asarray(np.logaddexp.reduce(log_densities, axis=-1) - self._log_mass)

    def cdf(self, angles: Floats) -> Floats:
        return np.interp(angles, self._grid, self._cdf)

    def sf(self, angles: Floats) -> Floats:
        return 1 - self.cdf(angles)

    def ppf(self, levels: Floats) -> Floats:
        return np.interp(levels, self._cdf, self._grid)


def create_circular_kernel(
    kernel: inference.Contrast, center_by_index: Mapping[int, float]
) -> inference.Contrast:
    """Return the kernel whose canonical angles lie within π of their centres."""
    if not center_by_index:
        return kernel
    centers = np.array(list(center_by_index.values()))
    # The order of the states is then ambiguous only halfway between the last and the first.
    wrapped = wrap_angles(centers, -math.pi)
    rotation = float(wrapped.min() + wrapped.max()) / 2
    return native.CircularContrast(kernel, list(center_by_index), centers, rotation)
