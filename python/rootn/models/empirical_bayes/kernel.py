"""The kernel rules of Johns and Van Ryzin, for continuous observations."""

import itertools
import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from rootn._native import empirical_bayes as native
from rootn.arrays import Floats
from rootn.errors import EstimationError
from rootn.models.empirical_bayes.estimator import PriorEstimate, PriorEstimator
from rootn.models.empirical_bayes.family import ObservationFamily, Units
from rootn.models.empirical_bayes.marginal import MarginalEstimate, get_training_data
from rootn.models.empirical_bayes.mean_identity import find_mean_identity
from rootn.models.empirical_bayes.robbins import Robbins
from rootn.models.empirical_bayes.training_sample import compute_weighted_quantiles
from rootn.serialization import register
from rootn.validation import validate_choice, validate_float, validate_integer

NODES_PER_BANDWIDTH = 32  # the binning grid; saved fits depend on this value
KERNEL_RADIUS = 8.0  # in bandwidths; beyond it, the Gaussian kernel is negligible
MIN_DENSITY = 2.0  # in units per bandwidth; where there are fewer, the estimate is only noise
NORMAL_IQR = 1.349  # in standard deviations
SKEW_INFLATION = 1.15  # data with a lower bound are skewed, and sparser than their IQR suggests
MIN_RELATIVE_BANDWIDTH = 1e-12  # a smaller one would put the nodes within rounding error
BOUNDARY_WIDENING = 1.6  # one-sided estimates are noisy, so the window grows by this at a bound
MAX_EXPONENT = 300  # keeps a ratio of densities finite
BOUND_OFFSET = 1e-9  # the relative distance from a bound at which the density's power is measured
MIN_POWER, MAX_POWER = -0.999, 20  # keep the Gauss–Jacobi weight integrable and in range
JACOBI_NODE_COUNT = 48  # enough for a Gaussian over 2 × KERNEL_RADIUS


@register("empirical_bayes.JohnsVanRyzin", "order", "bandwidth", "monotone")
class JohnsVanRyzin(PriorEstimator):
    """Kernel estimates of the marginal density and its derivative, inserted in the Bayes rule.

    It is for `rn.EmpiricalBayes` with an exponential family and equally precise units. It estimates
    no prior, so it gives no probabilities or intervals. For counts it is `rn.Robbins`.

    Parameters
    ----------
    order : int
        The order of the Gaussian kernel, from 2 to 10.
    bandwidth : float, optional
        By default (IQR / 1.349) n^(−1/(2 order + 3)), and 15% more if the data have a lower bound.
    monotone : bool
        Whether to decide by a single cut-off, whose risk is never higher than the plug-in rule's.

    Raises
    ------
    ModelError
        If an argument is out of range.
    """

    def __init__(
        self, order: int = 4, bandwidth: float | None = None, monotone: bool = True
    ) -> None:
        self.order = validate_integer("order", order, 2, 10)
        self.bandwidth = None if bandwidth is None else validate_float("bandwidth", bandwidth, 0)
        self.monotone = validate_choice("monotone", monotone, (True, False))
        super().__init__(order=self.order, bandwidth=self.bandwidth, monotone=monotone)

    def _estimate_prior(self, units: Units) -> PriorEstimate:
        family = units.family
        if family.distribution.is_discrete:
            return Robbins(self.monotone)._estimate_prior(units)
        x, weights, covariates = get_training_data(units)
        low, high = _compute_quartiles(x, weights)
        identity = find_mean_identity(family, covariates, (low + high) / 2)
        lower_bound = family.get_support_bounds(identity.reference_values)[0]
        spread = (high - low) / NORMAL_IQR or math.sqrt(np.cov(x, aweights=weights, ddof=0))
        if math.isfinite(lower_bound):
            spread *= SKEW_INFLATION
        bandwidth = self.bandwidth or spread * units.nobs ** (-1 / (2 * self.order + 3))
        if not bandwidth > MIN_RELATIVE_BANDWIDTH * abs(high):
            raise EstimationError(
                f"The bandwidth would be {bandwidth:g}, because the observations barely differ. "
                "Give a larger bandwidth=, or use rn.SmoothNPMLE()."
            )
        step, origin = bandwidth / NODES_PER_BANDWIDTH, (low + high) / 2
        if math.isfinite(lower_bound):
            origin = lower_bound + round((origin - lower_bound) / step) * step
        nodes, masses = native.bin_linearly(x, origin, step, weights)
        estimate = KernelDensity(identity, self.monotone, nodes, masses, origin, step, self.order)
        return PriorEstimate(estimate, smoothing=bandwidth)


def _compute_quartiles(x: Floats, weights: Floats | None) -> tuple[float, float]:
    """Return the smallest observations at which the empirical cdf reaches 1/4 and 3/4."""
    if weights is not None:
        low, high = compute_weighted_quantiles(x, weights, [0.25, 0.75])
        return float(low), float(high)
    first, third = math.ceil(len(x) / 4) - 1, math.ceil(3 * len(x) / 4) - 1
    ordered = np.partition(x, third)
    high = float(ordered[third])
    ordered[: third + 1].partition(first)
    return float(ordered[first]), high


@register(
    "empirical_bayes.KernelDensity",
    "identity",
    "monotone",
    "nodes",
    "masses",
    "origin",
    "step",
    "order",
)
@dataclass(frozen=True, eq=False)
class KernelDensity(MarginalEstimate):
    """A binned kernel density estimate. Node k lies at origin + k × step."""

    origin: float
    step: float
    order: int

    def estimate_means(self, family: ObservationFamily, x: Floats) -> Floats:
        numerator, density, unshrunk = self._tabulate_means(family, x, is_training=False).T
        means = np.where(
            density >= MIN_DENSITY, numerator / np.maximum(density, MIN_DENSITY), unshrunk
        )
        return family.link.clip(means)

    def estimate_many_means(
        self, family: ObservationFamily, x: Floats, is_training: bool
    ) -> Floats:
        nodes = native.bin_linearly(x, self.origin, self.step, None)[0]
        table = self._tabulate_means(family, self.origin + self.step * nodes, is_training)
        means = native.interpolate_ratio(x, self.origin, self.step, nodes, table, MIN_DENSITY)
        return family.link.clip(means)

    def get_node_values(self) -> Floats:
        return self.origin + self.step * self.nodes

    def get_search_points(self) -> Floats:
        coarse = np.unique(np.round(self.nodes / NODES_PER_BANDWIDTH))[:, None] + np.arange(-4, 4)
        fine = np.unique(coarse)[:, None] + np.arange(8) / 8
        return self.origin + self.step * NODES_PER_BANDWIDTH * fine.ravel()

    def _tabulate_means(self, family: ObservationFamily, x: Floats, is_training: bool) -> Floats:
        """Return the columns mean × density, density and unshrunk estimate, at each `x`."""
        identity, bandwidth = self.identity, self.step * NODES_PER_BANDWIDTH
        bounds = family.get_support_bounds(identity.reference_values)
        interior = bounds[0] + self.step / 8, bounds[1] - self.step / 8
        x = np.clip(x, *interior)
        density, derivative = self._estimate_density(family, x, x if is_training else None)
        numerator: Floats
        if identity.form == "derivative":
            numerator = derivative - density * identity.compute_carrier_log_derivative(family, x)
        elif identity.form == "shift":
            shifted = x + identity.step
            log_carrier = identity.compute_log_carrier(family, x)
            log_carrier_ratio = log_carrier - identity.compute_log_carrier(family, shifted)
            shifted_density = self._estimate_density(family, shifted, x if is_training else None)[0]
            numerator = shifted_density * np.exp(np.minimum(log_carrier_ratio, MAX_EXPONENT))
        else:
            # A node's mass is uniform over its step. Half of a unit's own mass lies above it.
            position = (x - self.origin) / self.step + 0.5
            values = np.clip(self.get_node_values(), *interior)
            with_node, without_node = (
                self.compute_tail_sums(
                    family, x, values, self.nodes.searchsorted(np.floor(position), side)
                )
                for side in ("left", "right")
            )
            numerator = bandwidth * (
                with_node + position % 1 * (without_node - with_node) - is_training / 2
            )
        unshrunk = self.compute_unshrunk(family, x)
        return np.column_stack(
            [identity.base * density + identity.factor * numerator, density, unshrunk]
        )

    def _estimate_density(
        self, family: ObservationFamily, x: Floats, omitted: Floats | None
    ) -> tuple[Floats, Floats]:
        """Estimate the density, in units per bandwidth, and its derivative at each `x`.

        The unit at `omitted` is excluded. The estimate is the local polynomial that matches the
        data's Gaussian-weighted moments, which in the interior is the usual kernel of this order.
        Near a bound, the polynomial is multiplied by the power and the exponential that the
        family's densities have there.
        """
        bandwidth = self.step * NODES_PER_BANDWIDTH
        (low, high) = family.get_support_bounds(self.identity.reference_values)
        bound_distance = np.minimum(x - low, high - x) / bandwidth
        widening = 1 + BOUNDARY_WIDENING * np.exp(-(bound_distance**2) / 4)
        widths = bandwidth * widening
        moments = native.gaussian_moments(
            self.nodes,
            self.masses,
            (x - self.origin) / self.step,
            NODES_PER_BANDWIDTH * widening,
            self.order,
        )
        if omitted is not None:
            t = np.clip((omitted - x) / widths, -30, 30)[:, None]
            moments -= np.exp(-t * t / 2) * t ** np.arange(self.order)

        bound_distances = np.array([x - low, high - x]) / widths
        is_truncated = bound_distances < KERNEL_RADIUS
        density, derivative = np.zeros((2, len(x)))
        for case in itertools.product((False, True), repeat=2):
            if not (rows := (case == is_truncated.T).all(axis=1)).any():
                continue
            a = self._estimate_boundary_power(family, low, 1) if case[0] else 0.0
            b = self._estimate_boundary_power(family, high, -1) if case[1] else 0.0
            left, right = np.minimum(bound_distances[:, rows], KERNEL_RADIUS)
            power_derivative = a / left - b / right
            if any(case):
                carrier_derivative = (
                    self.identity.compute_carrier_log_derivative(family, x[rows]) * widths[rows]
                )
                # The reference λ fits the median. The mixture decays faster before the median, and
                # slower after it.
                median = np.abs(self.compute_quantiles([0.5]) - [low, high]).min() / bandwidth
                tilt = np.clip(
                    (carrier_derivative - power_derivative)
                    * 4
                    / (3 + bound_distance[rows] / max(median, 0.1)),
                    -2,
                    2,
                )
                gram = _compute_gram_matrix(left, right, a, b, tilt, self.order)
            else:
                tilt = np.zeros(1)
                gram = _compute_gram_matrix(left[:1], right[:1], 0, 0, tilt, self.order)
            intercept, linear_term = (
                (np.linalg.inv(gram)[:, :2] * moments[rows, None]).sum(axis=2).T
            )
            weight = left**a * right**b / (left + right) ** (a + b)
            density[rows] = weight * intercept
            derivative[rows] = weight * (linear_term + intercept * (power_derivative + tilt))
        return density / widening, derivative / (widening * widths)

    def _estimate_boundary_power(
        self, family: ObservationFamily, bound: float, direction: int
    ) -> float:
        """Return κ such that the densities behave as |x − bound|^κ near `bound`."""
        distance = direction * max(BOUND_OFFSET * self.step, BOUND_OFFSET * abs(bound))
        x = np.array([bound + distance])
        log_derivative = self.identity.compute_carrier_log_derivative(family, x)[0]
        return float(np.clip(np.round(distance * log_derivative, 6), MIN_POWER, MAX_POWER))


def _compute_gram_matrix(
    left: Floats, right: Floats, a: float, b: float, tilt: Floats, order: int
) -> Floats:
    """Compute ∫ t^(j + k) exp(tilt t − t²/2) u^a (1 − u)^b dt for j, k < `order`.

    The integral is from −left to right, over which u goes linearly from 0 to 1.
    """
    u, weights = _get_jacobi_rule(a, b)
    t = np.outer(left + right, u) - left[:, None]
    term = (left + right)[:, None] * weights * np.exp(t * (tilt[:, None] - t / 2))
    moments = []
    for _ in range(2 * order - 1):
        moments.append(term.sum(axis=1))
        term *= t
    return np.transpose(moments)[:, np.add.outer(np.arange(order), np.arange(order))]


@lru_cache(maxsize=16)
def _get_jacobi_rule(left_power: float, right_power: float) -> tuple[Floats, Floats]:
    from scipy.special import roots_jacobi

    nodes, weights = roots_jacobi(JACOBI_NODE_COUNT, right_power, left_power)
    return (1 + nodes) / 2, weights / 2 ** (1 + left_power + right_power)
