"""The rows from which a prior is estimated, and their mixture likelihood in C++."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rootn._native import empirical_bayes as native
from rootn.arrays import Floats
from rootn.errors import EstimationError, ModelError
from rootn.formula import compile_tape, derivative, evaluate, exp, symbol
from rootn.models.empirical_bayes.family import IMPOSSIBLE, Units
from rootn.models.empirical_bayes.link_function import THETA, LinkFunction
from rootn.models.empirical_bayes.log_likelihoods import LikelihoodShapes, UnitLogLikelihoods

MIN_COMPRESSED_ROWS = 500  # compressing fewer saves no time
FLAT_DISTANCE = 32  # in θ; this far towards a bound, a likelihood is constant to rounding error
ROUNDING_ERROR = 2e-15  # of a log-likelihood, relative to its largest terms
NOISE_SAMPLE_SIZE = 1000  # rows from which the typical size of those terms is estimated
MAX_SCALE_ITERATIONS, SCALE_TOLERANCE = 200, 1e-9  # the iteration converges linearly
# Unimodality is tested on a few rows, from 1/20 to over 500 widths from each one's centre.
UNIMODALITY_SAMPLE_SIZE = 20
UNIMODALITY_OFFSETS = np.sinh(np.linspace(-7, 7, 281))
MAX_DIP = 1e-3  # between two modes, relative to the maximum; a smaller one does not matter


class MixingSolution(NamedTuple):
    """A discrete mixing distribution for θ, from the NPMLE solver."""

    theta: Floats
    weights: Floats
    loglik: float  # the mean over rows, with each row's likelihood scaled to a maximum of 1
    optimality_gap: float
    cluster_count: int  # atoms, counting near-duplicates as one


@dataclass(frozen=True, eq=False)
class TrainingSample:
    """The unique rows that have positive weight and are informative about λ."""

    log_likelihoods: UnitLogLikelihoods
    weights: Floats
    link: LinkFunction
    lower: float  # the range of θ that contains the atoms of every maximum
    upper: float

    @classmethod
    def from_units(cls, units: Units) -> TrainingSample:
        log_likelihoods = units.log_likelihoods
        weights = units.unique_weights
        link = units.family.link
        shapes, limits = log_likelihoods.get_shapes(link), link.theta_limits
        is_informative = (weights > 0) & (shapes.width != np.inf)
        if not log_likelihoods.is_normal(link):
            units.reject_rows(
                is_informative & ~((np.abs(shapes.maximum) < -IMPOSSIBLE) & (shapes.width > 0)),
                f"where the likelihood of {units.family.name} has no smooth, finite maximum.",
            )
            limit_distance = np.minimum(shapes.center - limits[0], limits[1] - shapes.center)
            units.reject_rows(
                is_informative & (shapes.flat_side != 0) & (limit_distance < 2 * shapes.width),
                f"where the likelihood of {units.family.name} has no maximum. If the observation "
                "was rounded, move it inside its interval.",
            )
        if not is_informative.any():
            raise EstimationError(
                "No unit has an observation with a finite, positive error, so no prior can be "
                "estimated. Supply one with rn.KnownPrior."
            )
        if not is_informative.all():
            log_likelihoods, weights = log_likelihoods.take(is_informative), weights[is_informative]
        center, width, flat_side, *_ = log_likelihoods.get_shapes(link)
        search_limits = [center.min() - width.min(), center.max() + width.min()]
        for k, direction in enumerate((-1, 1)):
            if (is_flat := flat_side == direction).any():
                distance = FLAT_DISTANCE * np.maximum(width[is_flat], not link.is_identity)
                furthest = (direction * center[is_flat] + distance).max()
                search_limits[k] = direction * max(direction * search_limits[k], furthest)
        sample = cls(log_likelihoods, weights, link, *np.clip(search_limits, *limits))
        if not log_likelihoods.is_normal(link):
            sample._require_unimodal(units.family.name)
        return sample

    @property
    def shapes(self) -> LikelihoodShapes:
        return self.log_likelihoods.get_shapes(self.link)

    def compress(self) -> TrainingSample:
        """Return fewer rows that have nearly the same likelihood for every prior."""
        if len(self.weights) < MIN_COMPRESSED_ROWS:
            return self
        rows, weights = native.compress(self.shapes[:3], self.weights)
        return replace(self, log_likelihoods=self.log_likelihoods.take(rows), weights=weights)

    def create_likelihood(self) -> native.Likelihood:
        kernel, names, columns = self.log_likelihoods.reparameterize(self.link)
        shapes = self.shapes
        if not self.log_likelihoods.is_normal(self.link):
            kernel = kernel - symbol("$top")
            names = (*names, "$top")
            columns = [*columns, shapes.maximum]
        value = exp(kernel)
        first_derivative = derivative(value, THETA)
        tapes = [
            compile_tape((THETA,), names, row_outputs=outputs)
            for outputs in (
                (value,),
                (value, first_derivative, derivative(first_derivative, THETA)),
            )
        ]
        subsample = slice(None, None, 1 + len(self.weights) // NOISE_SAMPLE_SIZE)
        magnitude = (
            np.abs(shapes.maximum[subsample])
            + np.abs(shapes.center[subsample]) / shapes.width[subsample]
        )
        noise = ROUNDING_ERROR * float(np.median(magnitude))
        return native.Likelihood(
            tapes[0], tapes[1], columns, self.weights, shapes[:3], self.lower, self.upper, noise
        )

    def compute_typical_width(self) -> float:
        return math.exp(np.average(np.log(self.shapes.width), weights=self.weights))

    def estimate_location_scale(self) -> tuple[float, float]:
        """Estimate the rows' location and scale in θ, under a t with 2 degrees of freedom.

        Unlike quantiles, these are smooth in the data, so compression does not change them.
        """
        center, width, *_ = self.shapes
        error = self.compute_typical_width()
        weights = self.weights / (1 + (width / error) ** 2)
        location, scale = compute_weighted_quantiles(center, weights, [0.5])[0], error
        for _ in range(MAX_SCALE_ITERATIONS):
            robust_weights = weights / (2 + ((center - location) / scale) ** 2)
            previous_scale = scale
            location = location + robust_weights @ (center - location) / robust_weights.sum()
            scale = math.sqrt(
                robust_weights @ (center - location) ** 2 / robust_weights.sum() + error**2 / 2
            )
            if abs(scale - previous_scale) < SCALE_TOLERANCE * scale:
                break
        return float(location), scale

    def _require_unimodal(self, name: str) -> None:
        """Raise ModelError if a row's likelihood has several modes. The solver assumes one."""
        subsample = self.log_likelihoods.take(
            slice(None, None, 1 + len(self.weights) // UNIMODALITY_SAMPLE_SIZE)
        )
        shapes = subsample.get_shapes(self.link)
        kernel, names, columns = subsample.reparameterize(self.link)
        theta = shapes.center + UNIMODALITY_OFFSETS[:, None] * shapes.width
        values = dict(zip(names, columns, strict=True)) | {
            THETA: np.clip(theta, *self.link.theta_limits)
        }
        with np.errstate(all="ignore"):
            likelihoods = np.nan_to_num(np.exp(evaluate([kernel], values)[0] - shapes.maximum))
        envelope = np.minimum(
            np.maximum.accumulate(likelihoods), np.maximum.accumulate(likelihoods[::-1])[::-1]
        )
        if (envelope - likelihoods).max() > MAX_DIP:
            raise ModelError(
                f"One unit's likelihood has several modes in {name}, but must have one. Limit "
                f"{name} with bounds=, or rewrite the distribution so that each value gives "
                "a different distribution."
            )


def compute_weighted_quantiles(values: Floats, weights: Floats, q: list[float]) -> Floats:
    order = np.argsort(values)
    cumulative = np.cumsum(weights[order])
    return values[order[cumulative.searchsorted(np.multiply(q, cumulative[-1]))]]


def maximize_likelihood(
    likelihood: native.Likelihood,
    start: MixingSolution | None,
    tolerance: float,
    target_loglik: float = math.nan,
    polish: bool = False,
) -> MixingSolution:
    """Run the NPMLE solver until the gap is below `tolerance` or `target_loglik` is decided."""
    theta, weights = (np.empty(0), np.empty(0)) if start is None else start[:2]
    try:
        return MixingSolution(
            *likelihood.maximize(theta, weights, tolerance, target_loglik, polish)
        )
    except ValueError as error:
        raise EstimationError(
            "The prior would need several thousand overlapping atoms, because the observations' "
            "errors are far smaller than their spread. They need almost no shrinkage: use them as "
            "they are, or use rn.Conjugate()."
        ) from error
