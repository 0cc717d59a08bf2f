"""Locates a smaller model within a larger one, whatever the names of their parameters."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np

from rootn.arrays import Floats
from rootn.core.parameters import ParameterSpace
from rootn.diagnostics.local_maximum import LocalMaximum
from rootn.errors import ModelError

# The models are nested if the distance between their terms of H falls to this fraction of its value
# at the larger model's estimate. It is not 0, since the smaller model may be a limit of the larger.
RELATIVE_TOLERANCE = 0.01
ABSOLUTE_TOLERANCE = 1e-6  # for two estimates that already coincide
MIN_STEP_SCALE = 1e-3  # for a parameter that is 0 and has no standard error
MAX_EVALUATIONS = 300  # a nested model's residuals vanish in far fewer
INVALID_RESIDUAL = 1e8  # replaces NaN, which least_squares rejects
SLACK_TOLERANCE = 1e-4  # relative; a point this near to a bound or an inequality is on it
LIMIT_FACTOR = 10  # a parameter is infinite if it can move this many times further with no effect


class Embedding(NamedTuple):
    """The smaller model's maximum, as a point of the larger model."""

    point: Floats
    bound_normals: Floats  # (k, p): the inward direction of each bound that only this point is on


def find_embedding(small: LocalMaximum, large: LocalMaximum) -> Embedding | None:
    """Find the larger model's point whose terms of H equal those at the smaller one's maximum.

    Return None if the contrasts do not expose their terms. Raise ModelError if no point matches.
    """
    large_terms, small_terms = (
        getattr(maximum.contrast.kernel, "terms", None) for maximum in (large, small)
    )
    if large_terms is None or small_terms is None:
        return None
    if len(target := small_terms(small.theta)) != len(large_terms(large.theta)):
        return None
    search = _EmbeddingSearch(large, lambda theta: large_terms(theta) - target)
    # The maxima can be far apart, so the search first tries the values that share a name.
    small_values = {**small.space.fixed, **small.space.to_dict(small.theta)}
    same_names = np.array([small_values.get(name, np.nan) for name in large.space.names])
    is_usable = (large.space.lower <= same_names) & (same_names <= large.space.upper)
    for start in (np.where(is_usable, same_names, large.theta), large.theta):
        if search.is_match(point := search.minimize_distance(start)):
            return Embedding(point, search.find_bound_normals(point, small.space.names))
    raise ModelError(
        "The models are not nested: no parameters of the larger one give the smaller one's fit. "
        "Use rn.compare."
    )


class _EmbeddingSearch:
    def __init__(self, large: LocalMaximum, compute_residuals: Callable[[Floats], Floats]) -> None:
        self.space, self.maximizer, self.at_bound = large.space, large.theta, large.mle.at_bound
        self._compute_raw_residuals = compute_residuals
        self.step_scale = np.where(
            large.se > 0, large.se, np.maximum(np.abs(large.theta), MIN_STEP_SCALE)
        )
        initial_distance = np.linalg.norm(self.compute_residuals(large.theta))
        self.tolerance = RELATIVE_TOLERANCE * initial_distance + ABSOLUTE_TOLERANCE

    def compute_residuals(self, theta: Floats) -> Floats:
        residuals = self._compute_raw_residuals(theta)
        return np.nan_to_num(residuals, nan=INVALID_RESIDUAL, neginf=-INVALID_RESIDUAL)

    def is_match(self, theta: Floats) -> bool:
        return bool(np.linalg.norm(self.compute_residuals(theta)) <= self.tolerance)

    def minimize_distance(self, start: Floats) -> Floats:
        from scipy.optimize import least_squares

        solution = least_squares(
            lambda steps: self.compute_residuals(start + self.step_scale * steps),
            np.zeros(len(start)),
            bounds=[(x - start) / self.step_scale for x in (self.space.lower, self.space.upper)],
            x_scale="jac",
            method="dogbox",
            max_nfev=MAX_EVALUATIONS,
        )
        return np.asarray(start + self.step_scale * solution.x)

    def find_bound_normals(self, point: Floats, unrestricted_names: Collection[str]) -> Floats:
        """Return the bounds and inequalities that are active at `point`, and are being tested."""
        is_restricted = ~self.space.get_mask(unrestricted_names)
        directions = [
            self._find_inward_direction(point, j) if is_restricted[j] else 0
            for j in range(len(point))
        ]
        normals = [row for row in np.diag(directions).astype(float) if row.any()]
        for *coefficients, limit in self.space.inequalities:
            row = np.array(coefficients)
            slack = limit - row @ point
            if (row != 0)[is_restricted].any() and slack < SLACK_TOLERANCE * (
                np.abs(row) @ self.step_scale
            ):
                normals.append(-row)
        return np.reshape(normals, (-1, len(point)))

    def _find_inward_direction(self, point: Floats, j: int) -> float:
        """Return ±1 if parameter j can change the model at `point` in only one way, and else 0."""

        def replace_value(value: float) -> Floats:
            return np.where(np.arange(len(point)) == j, value, point)

        # A bound can be open, so it is approached from within the range.
        for direction, bound in ((1, self.space.lower[j]), (-1, self.space.upper[j])):
            if np.isfinite(bound):
                inside = bound + SLACK_TOLERANCE * (point[j] - bound)
                if self.is_match(replace_value(inside)):
                    return direction
        # The parameter is infinite, as a Student t's degrees of freedom are for a normal.
        if self.at_bound[j] and self.is_match(replace_value(self.maximizer[j])):
            return -np.sign(self.maximizer[j])
        offset = point[j] - self.maximizer[j]
        if not self.is_match(replace_value(self.maximizer[j])) and self.is_match(
            replace_value(point[j] + LIMIT_FACTOR * offset)
        ):
            return -np.sign(offset)
        # The model depends only on the square of the parameter, which is 0.
        forward, backward = (
            self.compute_residuals(replace_value(sign * self.step_scale[j])) for sign in (1, -1)
        )
        is_even = np.allclose(forward, backward) and np.abs(forward).max() < INVALID_RESIDUAL
        return np.sign(point[j]) or 1 if is_even and self.is_match(replace_value(0)) else 0


def find_fixed_bounds(
    small: ParameterSpace, large: ParameterSpace, null_values: Mapping[str, float]
) -> Floats:
    """Return the inward direction of each bound of `large` at which `small` fixes a parameter.

    A parameter that `small` omits is fixed at its entry in `null_values`, if it has one.
    """
    fixed = {k: x for k, x in null_values.items() if k not in small.names} | dict(small.fixed)
    values = np.array([fixed.get(name, np.nan) for name in large.names])
    directions = (values == large.lower).astype(float) - (values == large.upper)
    return np.diag(directions)[directions != 0]


def compute_restrictions(small: LocalMaximum, large: LocalMaximum, point: Floats | None) -> Floats:
    """Return the (df, p) restrictions, in units of the larger model's Hessian standard errors."""
    from scipy.linalg import null_space

    se = np.sqrt(np.diag(large.mle.cov))
    names, fixed = large.space.names, small.space.fixed
    if all(name in fixed or name in small.space.names for name in names):
        return np.eye(len(names))[large.space.get_mask(fixed)]
    # By the chain rule, the smaller model's scores are the larger one's times its tangents.
    large_scores = large.contrast.kernel.scores(large.theta if point is None else point) * se
    small_scores = small.contrast.kernel.scores(small.theta)
    if len(large_scores) != len(small_scores) or not (
        np.isfinite(large_scores).all() and np.isfinite(small_scores).all()
    ):
        raise ModelError(
            "The robust test cannot determine how these models are nested. Write the smaller one "
            "as the larger with fixed={...}."
        )
    tangents = np.linalg.lstsq(
        large_scores, small_scores / np.linalg.norm(small_scores, axis=0), rcond=None
    )[0]
    return null_space(tangents.T).T
