"""Marginal distributions from a table of each row's density."""

from collections.abc import Callable

import numpy as np

from rootn.arrays import Floats
from rootn.core.roots import narrow_brackets
from rootn.results.marginals import Marginals

# Nodes are at center + scale × sinh(u). These (largest u, spacing of u, error of a mass) are
# tried in turn. The last error allows for a density that is itself computed numerically.
NODE_LAYOUTS = ((4.0, 0.05, 1e-6), (6.0, 0.04, 1e-6), (8.0, 0.02, 1e-4))
MAX_TABLE_SIZE = 2**25  # rows × nodes, which take about 3 GB while they are evaluated
BISECTION_COUNT = 44  # leaves 1e-12 in u


class TabulatedMarginals(Marginals):
    """The variable, or its logarithm, is center + scale × sinh(u), with a table at evenly spaced u.

    Integrals use the trapezoid rule with its end correction, and cubic Hermite interpolation.
    """

    def __init__(
        self,
        compute_log_densities: Callable[[Floats], Floats],  # of points, as (rows, nodes)
        centers: Floats,
        scales: Floats,
        is_logarithmic: bool,
        nodes: Floats,
    ) -> None:
        self._centers, self._scales, self._is_logarithmic = centers, scales, is_logarithmic
        self._nodes, self._spacing = nodes, nodes[1] - nodes[0]
        with np.errstate(all="ignore"):
            self._points = np.nan_to_num(self._to_points(nodes[:, None]).T)
            densities = np.exp(compute_log_densities(self._points))
            densities *= self._points if is_logarithmic else 1
        self._densities = np.nan_to_num(densities) * np.outer(scales, np.cosh(nodes))
        self._points = np.where(self._densities > 0, self._points, 0)
        self.masses = self._spacing * self._densities.sum(axis=1)

    def compute_mean(self) -> Floats:
        return self._spacing * np.vecdot(self._densities, self._points)

    def compute_sd(self) -> Floats:
        squares = (self._points - self.compute_mean()[:, None]) ** 2
        return np.sqrt(self._spacing * np.vecdot(self._densities, squares))

    def compute_cdf(self, y: Floats) -> Floats:
        return self._create_integral(self._densities)(self._to_nodes(y)).clip(0, 1)

    def compute_quantiles(self, levels: Floats) -> Floats:
        cdf, shape = self._create_integral(self._densities), (len(levels), len(self._centers))
        _, u = narrow_brackets(
            lambda u: (cdf(u[..., 0]) >= levels[:, None])[..., None],
            np.full(shape, self._nodes[0]),
            np.full(shape, self._nodes[-1]),
            BISECTION_COUNT,
        )
        return self._to_points(u)

    def compute_mean_excess(self, thresholds: Floats, is_upper: bool) -> Floats:
        integrands = self._densities * (self._points - thresholds[:, None])
        lower_part = self._create_integral(integrands)(self._to_nodes(thresholds))
        return self._spacing * integrands.sum(axis=1) - lower_part if is_upper else lower_part

    def _to_points(self, u: Floats) -> Floats:
        z = self._centers + self._scales * np.sinh(u)
        return np.exp(z) if self._is_logarithmic else z

    def _to_nodes(self, y: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            z = np.log(np.maximum(y, 0)) if self._is_logarithmic else y
        return np.arcsinh((z - self._centers) / self._scales).clip(*self._nodes[[0, -1]])

    def _create_integral(self, integrands: Floats) -> Callable[[Floats], Floats]:
        """Return the function that integrates each row's table up to that row's u."""
        slopes, rows = self._spacing * integrands, np.arange(len(integrands))
        totals = np.cumsum(slopes, axis=1) - slopes / 2 - np.gradient(slopes, axis=1) / 12

        def integrate(u: Floats) -> Floats:
            positions = (u - self._nodes[0]) / self._spacing
            k = np.nan_to_num(positions).astype(np.intp).clip(0, len(self._nodes) - 2)
            t, rise = positions - k, totals[rows, k + 1] - totals[rows, k]
            bend = (slopes[rows, k] - rise) * (1 - t) - (slopes[rows, k + 1] - rise) * t
            return totals[rows, k] + t * rise + t * (1 - t) * bend

        return integrate


def tabulate_marginals(
    compute_log_densities: Callable[[Floats], Floats],
    centers: Floats,
    scales: Floats,
    is_logarithmic: bool,
) -> TabulatedMarginals | None:
    """Return the first table in which each row has a mass of 1, or None if there is none."""
    for limit, spacing, max_mass_error in NODE_LAYOUTS:
        nodes = np.linspace(-limit, limit, round(2 * limit / spacing) + 1)
        if len(nodes) * len(centers) > MAX_TABLE_SIZE:
            break
        table = TabulatedMarginals(compute_log_densities, centers, scales, is_logarithmic, nodes)
        if (np.abs(table.masses - 1) < max_mass_error).all():
            return table
    return None
