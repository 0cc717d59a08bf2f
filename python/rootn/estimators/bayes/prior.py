"""Validates a user's prior, and binds it to a model's parameters."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from rootn._native import inference
from rootn._native import posterior as native
from rootn.arrays import Floats
from rootn.core.parameters import ParameterSpace, reject_unknown_names
from rootn.errors import ModelError, format_list
from rootn.estimators.bayes.angles import TURN, TURN_TOLERANCE, WrappedDistribution
from rootn.estimators.bayes.log_density_table import tabulate_log_density
from rootn.formula import Differentiator, Expr, compile_tape, less, parse, substitute, symbol, where
from rootn.validation import validate_mapping

Canonicalizer = Callable[[Floats, "inference.FeasibleSet"], Floats]
# The quasi-Monte Carlo integral of the prior doubles its draws between these limits.
MIN_DRAWS, MAX_DRAWS = 2**11, 2**17
GROUP_COUNT = 8  # the standard deviation of 8 group means is about 3 standard errors of their mean
MAX_MASS_ERROR = 0.3  # with a larger relative error, the integral is reported as NaN
CANONICAL_TOLERANCES = 1e-9, 1e-14  # relative and absolute: the rounding of a relabelling
BULK_TAIL_PROBABILITY = 1e-3  # outside the range in which an unbounded prior's modes are sought
_REQUIRED_METHODS = ("logpdf", "cdf", "sf", "ppf", "support")


def read_prior(prior: Any) -> str | dict[str, Any] | None:
    """Validate the option `prior`. Return its formula, or a copy of its mapping."""
    if prior is None or isinstance(prior, str):
        return prior if prior is None else parse(prior).text
    if not hasattr(prior, "keys"):
        raise ModelError(
            f"prior is {prior!r:.60}, but must map names to scipy.stats distributions, "
            "or be a formula for the log-density."
        )
    from rootn.distributions.scipy_adapter import freeze_distribution

    distributions = {
        name: freeze_distribution(value) for name, value in validate_mapping("prior", prior).items()
    }
    for name, distribution in distributions.items():
        if hasattr(getattr(distribution, "dist", None), "pmf"):
            raise ModelError(
                f"The prior of {name}, {_describe_distribution(distribution)}, is discrete, but "
                "a Bayes estimator needs a frozen continuous distribution or a continuous random "
                "variable."
            )
        has_methods = all(hasattr(distribution, method) for method in _REQUIRED_METHODS)
        if not has_methods or callable(distribution) or np.shape(distribution.support()) != (2,):
            raise ModelError(
                f"The prior of {name} is {distribution!r:.60}, but must be one frozen continuous "
                "distribution, such as scipy.stats.norm(0, 1)."
            )
        if np.isnan(distribution.support()).any():
            raise ModelError(
                f"The prior of {name}, {_describe_distribution(distribution)}, has an invalid "
                "argument."
            )
    return distributions or None


def describe_prior(prior: str | dict[str, Any] | None) -> str:
    """Format the result of `read_prior` for a summary."""
    if not isinstance(prior, dict):
        return "flat" if prior is None else f"log-density {prior}"
    return format_list(
        f"{name} ~ {_describe_distribution(distribution)}" for name, distribution in prior.items()
    )


def _describe_distribution(distribution: Any) -> str:
    if not hasattr(distribution, "dist"):
        return type(distribution).__name__
    arguments = [
        *map(str, distribution.args),
        *(f"{name}={value}" for name, value in distribution.kwds.items()),
    ]
    return distribution.dist.name + (f"({', '.join(arguments)})" if arguments else "")


class Prior:
    """A prior that is bound to a parameter space.

    Attributes
    ----------
    support : ParameterSpace
        That space, restricted to where the prior has mass.
    window : FeasibleSet
        The part of the support in which to search for posterior modes.
    """

    def __init__(self, prior: str | dict[str, Any] | None, space: ParameterSpace) -> None:
        self._formula: Expr | None = space.parse_formula(prior) if isinstance(prior, str) else None
        distributions = _expand_indexed_names(prior, space.names) if isinstance(prior, dict) else {}
        reject_unknown_names("prior", distributions, space.names)
        self._distributions = {
            j: _get_truncated_distribution(
                distributions[name], name, space.lower[j], space.upper[j]
            )
            for j, name in enumerate(space.names)
            if name in distributions
        }
        self._set_support(space)

    def find_circular_indices(self, angle_names: Sequence[str]) -> list[int]:
        """Return the indices of the angles whose support is a whole turn, or more.

        A formula on a longer range is not wrapped, so its parameters do not count.
        """
        widths = self.support.upper - self.support.lower
        has_formula = self.support.get_mask(self._formula.names if self._formula else ())
        is_circular = (widths > TURN - TURN_TOLERANCE) & ~(
            has_formula & (widths > TURN + TURN_TOLERANCE)
        )
        return np.flatnonzero(is_circular & self.support.get_mask(angle_names)).tolist()

    def recenter_angles(self, center_by_index: Mapping[int, float]) -> Prior:
        """Return the same prior on the circle, with each angle within π of its centre."""
        if not center_by_index:
            return self
        prior, space = copy.copy(self), self.support
        prior._distributions = dict(self._distributions)
        lower, upper = space.lower.copy(), space.upper.copy()
        for j, center in center_by_index.items():
            name, limits = space.names[j], (space.lower[j], space.upper[j])
            lower[j], upper[j] = center - math.pi, center + math.pi
            if j in self._distributions:
                wrapped = WrappedDistribution(self._distributions[j].untruncated, *limits, center)
                prior._distributions[j] = _TruncatedDistribution(wrapped, name, lower[j], upper[j])
            elif prior._formula is not None and name in prior._formula.names:
                angle = symbol(name)
                turns = where(less(angle, limits[0]), 1, where(less(limits[1], angle), -1, 0))
                prior._formula = substitute(prior._formula, {name: angle + TURN * turns})
        prior._set_support(replace(space, lower=lower, upper=upper))
        return prior

    def _set_support(self, space: ParameterSpace) -> None:
        box = np.array([space.lower, space.upper])
        for j, distribution in self._distributions.items():
            box[:, j] = distribution.lower, distribution.upper
        lower, upper = _compute_implied_bounds(box, space.inequalities)
        self._box = lower.copy(), upper.copy()
        self.support = replace(space.without_limits, lower=box[0], upper=box[1])
        names_with_prior = {space.names[j] for j in self._distributions}
        self._require_proper(
            lower, upper, names_with_prior.union(self._formula.names if self._formula else ())
        )
        for j, distribution in self._distributions.items():
            lower[j], upper[j] = distribution.bulk
        rows = space.inequalities
        self.window = inference.FeasibleSet(lower, upper, rows[:, :-1], rows[:, -1], space.is_scale)

    def create_kernel(self, block: Sequence[int]) -> native.Prior:
        """Create the C++ prior from the factors that depend on the parameter indices in `block`."""
        tables = [
            native.LogDensityTable(j, *self._distributions[j].table)
            for j in block
            if j in self._distributions
        ]
        return native.Prior(tables, *self._compile_tapes())

    def compute_log_mass(self, canonical: Canonicalizer | None, tolerance: float) -> float | None:
        """Return the log of the prior's integral over the support, or over its canonical points.

        The result is None for a formula, which cannot be sampled.
        """
        if self._formula is not None:
            return None
        if canonical is None and not len(self.support.inequalities):
            widths = self.support.upper - self.support.lower
            return sum(
                math.log(self._distributions[j].mass if j in self._distributions else w)
                for j, w in enumerate(widths)
            )
        from scipy.stats import qmc

        sobol, feasible_set = qmc.Sobol(len(self.support), seed=0), self.support.feasible_set
        log_weights = np.empty(0)
        while len(log_weights) < MAX_DRAWS:
            uniform = sobol.random(len(log_weights) or MIN_DRAWS) + 2.0**-32  # never exactly 0
            points, new_log_weights = self._draw(uniform)
            if canonical is not None:
                images = np.array([canonical(point, feasible_set) for point in points])
                is_canonical = np.isclose(images, points, *CANONICAL_TOLERANCES).all(axis=1)
                new_log_weights[~is_canonical] = -np.inf
            log_weights = np.append(log_weights, new_log_weights)
            if not np.isfinite(max_log_weight := log_weights.max()):
                continue
            group_means = np.exp(log_weights - max_log_weight).reshape(GROUP_COUNT, -1).mean(axis=1)
            if (error := group_means.std() / group_means.mean()) < tolerance:
                break
        is_accurate = np.isfinite(max_log_weight) and error < MAX_MASS_ERROR
        return max_log_weight + math.log(group_means.mean()) if is_accurate else math.nan

    def _draw(self, uniform: Floats) -> tuple[Floats, Floats]:
        """Return points and log weights. Each coordinate is drawn given the earlier ones."""
        rows, (lower, upper) = self.support.inequalities, self._box
        points, log_weights = np.empty_like(uniform), np.zeros(len(uniform))
        for j, u in enumerate(uniform.T):
            limits = np.tile([[lower[j]], [upper[j]]], len(u))
            for row in rows[rows[:, j] != 0]:
                later_indices = [k for k in np.flatnonzero(row[:-1]) if k > j]
                min_later_terms = sum(
                    row[k] * (lower[k] if row[k] > 0 else upper[k]) for k in later_indices
                )
                bound = (row[-1] - min_later_terms - points[:, :j] @ row[:j]) / row[j]
                limits[int(row[j] > 0)] = np.clip(bound, *limits)
            if j in self._distributions:
                points[:, j], mass = self._distributions[j].compute_truncated_quantiles(limits, u)
            else:
                mass = limits[1] - limits[0]
                points[:, j] = limits[0] + u * mass
            with np.errstate(divide="ignore"):
                log_weights += np.log(mass)
        return points, log_weights

    def _compile_tapes(self) -> tuple[Any, Any]:
        if self._formula is None:
            return None, None
        return _compile_log_density(self._formula, tuple(self.support.names))

    def _require_proper(self, lower: Floats, upper: Floats, names_with_prior: set[str]) -> None:
        widths = zip(self.support.names, upper - lower, strict=True)
        unbounded = [name for name, width in widths if np.isinf(width)]
        if names := [name for name in unbounded if name not in names_with_prior]:
            raise ModelError(
                f"{format_list(names)} {'is' if len(names) == 1 else 'are'} unbounded with no "
                "prior, so the posterior may have infinite mass. Give the model finite bounds, "
                f"such as bounds={{{names[0]!r}: (lower, upper)}}, or give the estimator a prior."
            )


def _expand_indexed_names(distributions: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """Apply a prior for `rate` to `rate[0]`, `rate[1]`, ..., except those that are named too."""
    base_names = {name: name.partition("[")[0] for name in names}
    shared = {
        name: distributions[base_name]
        for name, base_name in base_names.items()
        if base_name in distributions and base_name not in names
    }
    return shared | {
        key: distribution
        for key, distribution in distributions.items()
        if key in names or key not in base_names.values()
    }


class _TruncatedDistribution:
    """A distribution, restricted to one parameter's bounds."""

    def __init__(self, distribution: Any, name: str, lower: float, upper: float) -> None:
        support = [float(end) for end in distribution.support()]
        self.lower, self.upper = max(lower, support[0]), min(upper, support[1])
        box = np.array([self.lower, self.upper])
        self.untruncated = distribution
        levels = np.array([BULK_TAIL_PROBABILITY, 0.5, 1 - BULK_TAIL_PROBABILITY])
        (low, median, high), mass = self.compute_truncated_quantiles(box, levels)
        if not mass > 0:
            raise ModelError(
                f"The prior of {name}, {_describe_distribution(distribution)}, has no mass inside "
                f"its bounds [{lower:g}, {upper:g}]. Change the prior or the bounds."
            )
        self.mass = float(mass)
        self.bulk = np.where(np.isfinite(box), box, np.clip([low, high], *box))
        anchors = [x for x in (0.0, median, *support) if math.isfinite(x)]
        self.table = tabulate_log_density(distribution.logpdf, self.lower, self.upper, anchors)

    def compute_truncated_quantiles(self, limits: Floats, levels: Floats) -> tuple[Floats, Floats]:
        """Return the quantiles of the part between the two `limits`, and that part's mass."""
        with np.errstate(all="ignore"):
            cdf, sf = self.untruncated.cdf(limits), self.untruncated.sf(limits)
            mass = np.where(cdf[0] < 0.5, cdf[1] - cdf[0], sf[0] - sf[1])
            return self.untruncated.ppf(cdf[0] + mass * levels), mass


_get_truncated_distribution = lru_cache(maxsize=128)(_TruncatedDistribution)


@lru_cache(maxsize=64)
def _compile_log_density(expr: Expr, names: tuple[str, ...]) -> tuple[Any, Any]:
    differentiator = Differentiator()
    outputs = (expr, *differentiator.gradient(expr, names), *differentiator.hessian(expr, names))
    return compile_tape((), names, (), (expr,)), compile_tape(names, (), outputs)


def _compute_implied_bounds(box: Floats, inequalities: Floats) -> Floats:
    """Tighten `box` by each inequality a·θ ≤ b, given the bounds of the other parameters."""
    box = box.copy()
    for *row, limit in inequalities:
        indices = np.flatnonzero(row)
        min_terms = {j: row[j] * box[int(row[j] < 0), j] for j in indices}
        for j in indices:
            bound = (limit - sum(min_terms[k] for k in indices if k != j)) / row[j]
            box[int(row[j] > 0), j] = min(bound, box[1, j]) if row[j] > 0 else max(bound, box[0, j])
    return box
