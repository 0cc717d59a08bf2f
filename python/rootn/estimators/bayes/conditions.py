"""Searches for counter-examples to the conditions that the asymptotic theory puts on a loss.

They are those of Ogihara, "On asymptotic properties of Bayes type estimators with general loss
functions": the class W, [A5] for equivalence with the MLE, and [C1] for convergence of moments.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from types import MappingProxyType

import numpy as np

from rootn.arrays import Floats
from rootn.estimators.bayes.probes import (
    ABSOLUTE_TOLERANCE,
    RADII,
    create_chords,
    create_ray_points,
    evaluate_loss,
    format_point,
    get_directions,
    is_greater,
)
from rootn.formula import Expr

LossFunction = Callable[[Floats], Floats]

# Probing these first gives counter-examples that are easy to read.
RADII_NEAREST_TO_ONE = RADII[np.argsort(np.abs(np.log(RADII)), kind="stable")]
MAX_RADIUS_WITHOUT_OVERFLOW = 30  # further from 0, NaN can be an overflow and not a violation
# A loss that is continuous at 0 is lower at the first radius than at the second, by this ratio.
CONTINUITY_RADII, CONTINUITY_RATIO = (1e-150, 1e-30), 0.9
MIDPOINT_SHRINKAGE = 1e-12  # so that rounding cannot move a chord's midpoint across a jump
DISTANT_RADIUS, MIN_DISTANT_LOSS = 1e13, 1e-9  # a lower loss beyond all RADII counts as 0
# Faster than any power: the local exponent exceeds this, and grows by that factor per doubling.
MIN_EXPONENT, MIN_EXPONENT_GROWTH = 20, 1.2


@dataclass(frozen=True)
class LossReport:
    """The result of `Loss.check`. It is true if no condition failed.

    A probe can refute a condition, but cannot prove it.

    Attributes
    ----------
    violations : mapping
        A counter-example for each condition that failed.
    """

    violations: Mapping[str, str]

    @property
    def ok(self) -> bool:
        """Whether no condition failed."""
        return not self.violations

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        lines = [f"{name}: {example}" for name, example in self.violations.items()]
        return "\n".join(lines) or "The loss passed every probe."


@lru_cache(maxsize=256)
def check_conditions(expr: Expr, dim: int) -> LossReport:
    """Probe each condition for the loss `expr` in `dim` dimensions."""
    with np.errstate(all="ignore"):
        examples = {
            name: probe(partial(evaluate_loss, expr), dim)
            for name, probe in _PROBE_BY_CONDITION.items()
        }
    return LossReport(MappingProxyType({name: text for name, text in examples.items() if text}))


def _format_value(w: LossFunction, u: Floats) -> str:
    return f"w({format_point(u).strip('()')}) = {float(w(u)):.4g}"


def _format_pair(w: LossFunction, first: Floats, second: Floats) -> str:
    return f"{_format_value(w, first)}, but {_format_value(w, second)}"


def _find_negative_value(w: LossFunction, dim: int) -> str | None:
    points = create_ray_points(dim, RADII_NEAREST_TO_ONE)
    values = w(points)
    is_near = np.linalg.norm(points, axis=-1) < MAX_RADIUS_WITHOUT_OVERFLOW
    violations = points[is_greater(0 * np.isnan(values), values) | (np.isnan(values) & is_near)]
    return _format_value(w, violations[0]) if len(violations) else None


def _find_nonzero_origin(w: LossFunction, dim: int) -> str | None:
    if not abs(w(np.zeros(dim))) < ABSOLUTE_TOLERANCE:
        return _format_value(w, np.zeros(dim))
    nearest, near = create_ray_points(dim, np.array(CONTINUITY_RADII))
    if len(violations := nearest[is_greater(w(nearest), CONTINUITY_RATIO * w(near))]):
        return f"it is not continuous at 0: {_format_value(w, violations[0])}"
    return None if np.any(w(create_ray_points(dim)) > 0) else "it is 0 everywhere"


def _find_asymmetry(w: LossFunction, dim: int) -> str | None:
    points = create_ray_points(dim, RADII_NEAREST_TO_ONE)
    violations = points[is_greater(w(points), w(-points))]
    return _format_pair(w, violations[0], -violations[0]) if len(violations) else None


def _find_nonconvex_sublevel_set(w: LossFunction, dim: int) -> str | None:
    a, b = create_chords(dim)
    midpoints = (a + b) / 2 * (1 - MIDPOINT_SHRINKAGE)
    violations = np.flatnonzero(is_greater(w(midpoints), np.maximum(w(a), w(b))))
    if not len(violations):
        return None
    i = violations[np.argmin(np.abs(np.log(np.linalg.norm(a[violations], axis=1))))]
    start, middle, end = (_format_value(w, u) for u in (a[i], (a[i] + b[i]) / 2, b[i]))
    return f"{middle} lies above both {start} and {end}"


def _find_unbounded_sublevel_set(w: LossFunction, dim: int) -> str | None:
    distant_points = DISTANT_RADIUS * get_directions(dim)
    violations = distant_points[w(distant_points) < MIN_DISTANT_LOSS]
    return _format_value(w, violations[0]) if len(violations) else None


def _find_superpolynomial_growth(w: LossFunction, dim: int) -> str | None:
    points = create_ray_points(dim, 2.0 ** np.arange(30))
    exponents = np.diff(np.log2(w(points)), axis=0)  # each is constant for a power of |u|
    is_growing = (exponents[1:] > MIN_EXPONENT_GROWTH * exponents[:-1]) & (exponents[1:] < np.inf)
    violations = points[2:][is_growing & (exponents[:-1] > MIN_EXPONENT)]
    if not len(violations):
        return None
    return f"it grows faster than any power: {_format_value(w, violations[0])}"


def _find_radial_decrease(
    w: LossFunction, dim: int, inner_radius: float, outer_radius: float
) -> str | None:
    """Find a loss at `outer_radius` that is below a loss within `inner_radius`."""
    inner = create_ray_points(dim, RADII[np.less_equal(RADII, inner_radius)]).reshape(-1, dim)
    outer = outer_radius * get_directions(dim)
    highest = inner[np.argmax(w(inner))]
    lowest = outer[np.argmin(np.nan_to_num(w(outer), nan=np.inf))]
    return _format_pair(w, highest, lowest) if is_greater(w(highest), w(lowest)) else None


_PROBE_BY_CONDITION: dict[str, Callable[[LossFunction, int], str | None]] = {
    "non-negative": _find_negative_value,
    "zero at the origin": _find_nonzero_origin,
    "symmetric": _find_asymmetry,
    "convex sublevel sets": _find_nonconvex_sublevel_set,
    "bounded sublevel sets": _find_unbounded_sublevel_set,
    "polynomial growth": _find_superpolynomial_growth,
    "A5": partial(_find_radial_decrease, inner_radius=100, outer_radius=1e100),
    "C1": partial(
        _find_radial_decrease, inner_radius=1e5, outer_radius=1e100
    ),  # |u| ≤ r^η and |z| ≥ r, with η = 1/20
}
