"""Nonparametric maximum-likelihood priors: unrestricted, or smooth."""

import math
from dataclasses import replace

import numpy as np

from rootn.arrays import Floats
from rootn.errors import EstimationError
from rootn.models.empirical_bayes.estimator import PriorEstimate, PriorEstimator
from rootn.models.empirical_bayes.family import Units
from rootn.models.empirical_bayes.log_likelihoods import UnitLogLikelihoods
from rootn.models.empirical_bayes.priors import Atoms, NormalMixture, Prior, SpikeAndSlab
from rootn.models.empirical_bayes.training_sample import (
    MixingSolution,
    TrainingSample,
    maximize_likelihood,
)
from rootn.serialization import register
from rootn.validation import validate_float

# Target optimality gaps. Up to MAX_EXACT_ROWS unique rows, reaching rounding error is cheap.
MAX_EXACT_ROWS = 10_000
EXACT_GAP, COMPRESSED_GAP, LARGE_SAMPLE_GAP = 1e-9, 1e-8, 2e-6
MAX_GAP = 1e-5  # a larger final gap is a failure
MAX_COMPRESSION_RATIO = 0.7  # with more of the rows left, a compressed warm start saves no time
BOUND_SNAP_DISTANCE = 3  # in θ; the likelihood is flat this close to an open end of the search

# The search for the smooth prior's component width.
WIDTH_RESOLUTION = 1.05  # the ratio of the final bracket
WIDTH_SHRINKAGE = 0.85  # the largest width that the data do not reject is slightly too large
MIN_RELATIVE_WIDTH = 1e-3  # of the narrowest likelihood, which cannot resolve a smaller width
MAX_LOG_WIDTH = 1.5  # on a log or logit scale, a wider normal would distort the mean of λ

# The heavy tail is a sequence of normals, each wider and lighter than the last.
TAIL_UNITS = 5  # its total weight, in units
TAIL_COMPONENT_COUNT, TAIL_SD_RATIO, TAIL_WEIGHT_RATIO = 5, 4.0, 32.0

# The atom at 0, for effects that can take either sign.
NULL_BONUS = 2.0  # the log-likelihood that the fit may lose to move all the mass to the atom
MIN_NULL_UNITS = 0.5  # an atom that accounts for fewer units is omitted
NULL_RESOLUTION = 3.0  # see `_estimate_resolution`
# The solver identifies the atom by its position. This offset, in units of the narrowest likelihood,
# keeps that position distinct from the mean of a smooth component at 0.
NULL_OFFSET = 1e-7 * math.pi
MIN_LOG_RATIO = -200  # a smaller likelihood counts as 0, since products that underflow are slow

# Mass on a bound is partly moved to normals nearby. Most of it stays, since the bound can be true.
BOUND_COMPONENT_SD, MAX_MOVED_FRACTION = 0.5, 0.8


@register("empirical_bayes.NPMLE")
class NPMLE(PriorEstimator):
    """The nonparametric maximum-likelihood prior (Kiefer and Wolfowitz), for `rn.EmpiricalBayes`.

    The prior has finitely many atoms, and `fit.gap` certifies the maximum. Its posterior means are
    accurate, but its intervals are too narrow.

    Examples
    --------
    >>> fit = rn.EmpiricalBayes(rn.dist.Normal(sd=1)).fit([-10, 10, 10, 10], rn.NPMLE())
    >>> fit.prior.weights.tolist()
    [0.250, 0.750]
    """

    def __init__(self) -> None:
        super().__init__()

    def _estimate_prior(self, units: Units) -> PriorEstimate:
        sample = TrainingSample.from_units(units)
        compressed, start = sample.compress(), None
        if len(compressed.weights) < MAX_COMPRESSION_RATIO * len(sample.weights):
            start = maximize_likelihood(
                compressed.create_likelihood(), None, COMPRESSED_GAP, polish=True
            )
        is_exact = len(sample.weights) <= MAX_EXACT_ROWS
        tolerance = EXACT_GAP if is_exact else LARGE_SAMPLE_GAP
        solution = maximize_likelihood(
            sample.create_likelihood(), start, tolerance, polish=is_exact or start is None
        )
        if not solution.optimality_gap < MAX_GAP:
            raise EstimationError(
                f"The NPMLE stopped at a gap of {solution.optimality_gap:.2g}. The likelihood may "
                f"have a kink or a jump in {units.family.name}. Use rn.SmoothNPMLE(), which is "
                "less sensitive to that."
            )
        values, link = sample.link.to_value(solution.theta), sample.link
        sides = [(-1, sample.lower, link.lower), (1, sample.upper, link.upper)]
        for side, search_limit, bound in sides:
            if math.isfinite(bound) and (sample.shapes.flat_side == side).any():
                values[np.abs(solution.theta - search_limit) < BOUND_SNAP_DISTANCE] = bound
        return PriorEstimate(
            Atoms(values, solution.weights), optimality_gap=solution.optimality_gap
        )


@register("empirical_bayes.SmoothNPMLE", "width")
class SmoothNPMLE(PriorEstimator):
    """The smoothest prior that fits nearly as well as the NPMLE; the default estimator.

    It is a mixture of normals with a common standard deviation, plus a heavy tail. If λ is bounded,
    the mixture is on the log or logit scale. If λ can take either sign, the prior also has an atom
    at 0 wherever the data allow one.

    Parameters
    ----------
    width : float, optional
        That standard deviation. By default, it is the largest that the data do not reject.

    Raises
    ------
    ModelError
        If `width` is not positive.
    """

    def __init__(self, width: float | None = None) -> None:
        self.width = None if width is None else validate_float("width", width, above=0)
        super().__init__(width=self.width)

    def _estimate_prior(self, units: Units) -> PriorEstimate:
        sample = TrainingSample.from_units(units).compress()
        solver = _SmoothPriorSolver(sample)
        width, start = (self.width, None) if self.width else solver.select_width()
        solution = solver.solve(width, start, null_bonus=NULL_BONUS)
        if not math.isfinite(solution.loglik):
            raise EstimationError(f"No mixture of width {width:g} can produce these observations.")
        return PriorEstimate(solver.create_prior(solution, width), smoothing=width)


class _SmoothPriorSolver:
    def __init__(self, sample: TrainingSample) -> None:
        self.sample, self.n = sample, float(sample.weights.sum())
        self.likelihood = sample.create_likelihood()
        self.null_theta = math.nan
        if sample.link.allows_either_sign:
            offset = NULL_OFFSET * float(sample.shapes.width.min())
            self.null_theta = float(sample.link.to_theta(0)) + offset
            log_ratios = sample.log_likelihoods.evaluate_at(0.0) - sample.shapes.maximum
            self.null_likelihoods = np.where(log_ratios > MIN_LOG_RATIO, np.exp(log_ratios), 0)

    def solve(
        self,
        width: float,
        start: MixingSolution | None,
        target_loglik: float = math.nan,
        null_bonus: float = 0.0,
    ) -> MixingSolution:
        """Fit a mixture of normals with sd `width`, stopping once `target_loglik` is decided.

        The objective includes about `null_bonus` times the mass of the atom at 0.
        """
        sample = self.sample
        if sample.log_likelihoods.is_normal(sample.link):
            x, s = sample.shapes[:2]
            total_sd = np.hypot(s, width)
            convolved = replace(sample, log_likelihoods=UnitLogLikelihoods.from_normal(x, total_sd))
            likelihood, row_scales = convolved.create_likelihood(), total_sd / s
        else:
            likelihood = self.likelihood.convolve_gaussian(width)
            row_scales = np.ones(len(sample.weights))
        if sample.link.allows_either_sign:
            null_likelihoods = (1 + null_bonus / self.n) * row_scales * self.null_likelihoods
            likelihood = likelihood.add_point_mass(self.null_theta, null_likelihoods)
        log_normalizer = float(np.average(np.log(row_scales), weights=sample.weights))
        solution = maximize_likelihood(likelihood, start, EXACT_GAP, target_loglik + log_normalizer)
        return solution._replace(loglik=solution.loglik - log_normalizer)

    def create_prior(self, solution: MixingSolution, width: float) -> Prior:
        """Regularise the smooth components of `solution`, and separate the atom at 0 from them."""
        is_null = solution.theta == self.null_theta
        null_mass = float(solution.weights[is_null].sum())
        is_kept = ~is_null
        smooth = solution._replace(theta=solution.theta[is_kept], weights=solution.weights[is_kept])
        slab = _create_regularized_prior(self.sample, smooth, width)
        if null_mass * self.n < MIN_NULL_UNITS:
            return slab
        null_probability = null_mass * (1 - _get_tail_weight(self.n))
        resolution = min(_estimate_resolution(self.sample, null_probability), width)
        return SpikeAndSlab(null_probability, slab, resolution)

    def select_width(self) -> tuple[float, MixingSolution]:
        """Find the largest width whose log-likelihood loss the NPMLE's overfitting explains.

        The NPMLE exceeds a smooth true prior by about one unit of log-likelihood per atom.
        """
        sample = self.sample
        best = maximize_likelihood(self.likelihood, None, COMPRESSED_GAP, polish=True)
        target_loglik = best.loglik - best.cluster_count / self.n

        is_unbounded = sample.link.is_identity and not sample.shapes.flat_side.any()
        # If the atom explains the data, they reject no width.
        data_radius = float(np.max(np.abs(sample.shapes.center) + sample.shapes.width))
        max_width = data_radius if is_unbounded else MAX_LOG_WIDTH
        min_width = MIN_RELATIVE_WIDTH * float(sample.shapes.width.min())
        low, high, width = 0.0, math.inf, min(sample.compute_typical_width() / 2, max_width)
        while high > WIDTH_RESOLUTION * low and low < max_width and high > min_width:
            solution = self.solve(width, best, target_loglik)
            if solution.loglik >= target_loglik:
                low, best = width, solution
            else:
                high = width
            # Expand until both sides are bracketed, then bisect on the log scale.
            if high == math.inf:
                width = min(2 * low, max_width)
            else:
                width = math.sqrt(low * high) or high / 3
        return WIDTH_SHRINKAGE * (low or high), best


def _estimate_resolution(sample: TrainingSample, null_probability: float) -> float:
    """Return the sd of effects around 0 that the data cannot distinguish from the atom.

    Their variance is NULL_RESOLUTION standard errors of its estimate, with the slab known.
    """
    widths = sample.shapes.width
    information = null_probability**2 * (sample.weights @ (widths.min() / widths) ** 4) / 2
    return float(widths.min() * math.sqrt(NULL_RESOLUTION / math.sqrt(information)))


def _create_regularized_prior(
    sample: TrainingSample, solution: MixingSolution, width: float
) -> NormalMixture:
    """Add a little mass wherever the data cannot rule it out: near bounds, and in the tails."""
    n = float(sample.weights.sum())
    weights = solution.weights.copy()
    components = [
        _spread_boundary_mass(sample, solution.theta, weights, side, n) for side in (-1, 1)
    ]
    components.insert(0, (solution.theta, np.full(len(weights), width), weights))
    means, sds, weights = map(np.concatenate, zip(*components, strict=True))
    tail_weight, tail = _get_tail_weight(n), _create_tail(sample, width)
    weights = np.append((1 - tail_weight) * weights, tail_weight * tail[2])
    return NormalMixture(
        np.append(means, tail[0]), np.append(sds, tail[1]), weights / weights.sum(), sample.link
    )


def _get_tail_weight(n: float) -> float:
    return TAIL_UNITS / (n + 10 * TAIL_UNITS)


def _create_tail(sample: TrainingSample, width: float) -> tuple[Floats, Floats, Floats]:
    """Return (means, sds, weights) of a heavy tail, so that outlying units are barely shrunk."""
    location, scale = sample.estimate_location_scale()
    spread = 2 * math.hypot(scale, width)
    powers = np.arange(TAIL_COMPONENT_COUNT)
    sds, weights = spread * TAIL_SD_RATIO**powers, TAIL_WEIGHT_RATIO**-powers
    if not sample.link.is_identity:
        sds = np.minimum(sds, max(MAX_LOG_WIDTH, min(spread / 2, 2 * MAX_LOG_WIDTH)))
    return np.full(len(sds), location), sds, weights / weights.sum()


def _spread_boundary_mass(
    sample: TrainingSample, theta: Floats, weights: Floats, side: int, n: float
) -> tuple[Floats, Floats, Floats]:
    """Move some mass on a bound out of `weights`, and return it as (means, sds, weights) nearby.

    A rate of 0 fits counts no better than a small rate, but would make precise zeros overconfident.
    Each new component reduces the log-likelihood by only a fraction of a unit.
    """
    centers, _, flat_sides, *_ = sample.shapes
    if sample.link.is_identity or side not in flat_sides:
        return np.empty(0), np.empty(0), np.empty(0)
    flat_start = np.average(centers[flat_sides == side], weights=sample.weights[flat_sides == side])
    # The standard error of the fraction of units that are not on this side.
    noise = math.sqrt(1 + sample.weights[flat_sides != side].sum()) / (1 + n)
    distances = np.arange(1, 2 - math.log(noise))
    is_on_bound = side * (theta - flat_start) > distances[-1]
    mass = weights[is_on_bound].sum()
    moved = np.minimum(noise / 2 * np.exp(distances), mass / 5)
    is_kept = (moved > 0) & (np.cumsum(moved) < MAX_MOVED_FRACTION * mass)
    weights[is_on_bound] *= 1 - moved[is_kept].sum() / (mass or 1)
    return (
        flat_start + side * distances[is_kept],
        np.full(is_kept.sum(), BOUND_COMPONENT_SD),
        moved[is_kept],
    )
