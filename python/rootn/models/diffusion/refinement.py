"""Refines an approximation until its effect on the estimate is small, in standard errors."""

import math
from collections.abc import Callable
from typing import Protocol

import numpy as np

from rootn._native import inference as native
from rootn.arrays import Floats
from rootn.core.estimate import compute_standard_errors
from rootn.core.parameters import ParameterSpace
from rootn.models.diffusion.contrast import Selection
from rootn.models.diffusion.schemes.numerical import Reference

MAX_ERROR = 0.1  # in standard errors; a 95% interval then covers 94.9%
# The next level has an error too, so refinement continues to this where it can.
TARGET_ERROR = 0.05
MAX_LEVEL = 8
MAX_FAILED_LEVELS = 3  # a coarse level can lack a maximum that the next has
MAX_HESSIAN_COST = 1e11  # in operations, or about 20 s; a fit needs a few


class Refinable(Protocol):
    """A contrast at one level of accuracy."""

    space: ParameterSpace
    selection: Selection

    @property
    def kernel(self) -> native.Contrast: ...

    def find_start(self) -> Floats | None: ...

    def search_maximum(self, start: Floats | None) -> "native.Results": ...


def refine_scheme[ContrastT: Refinable](
    create_contrast: Callable[[int, Reference], ContrastT | None],
    reference: Reference,
    target_error: float = TARGET_ERROR,
    first_level: int = 0,
) -> ContrastT | None:
    """Return the first level whose maximum the next level moves by under `target_error`.

    `create_contrast(level, reference)` gets the latest estimate, and returns None for a level that
    does not exist. If no level meets the target, the result is the most accurate one, or
    None if none has a maximum. The result has its `selection`.
    """
    contrast, start = create_contrast(first_level, reference), None
    candidates, failure_count = [], 0
    for level in range(first_level + 1, MAX_LEVEL + 1):
        results = None
        if contrast and math.isfinite(contrast.kernel.value(reference.theta)):
            point_count = math.comb(len(reference.theta) + 2, 2)  # for one Hessian
            if contrast.kernel.estimate_evaluation_cost() * point_count > MAX_HESSIAN_COST:
                break
            results = contrast.search_maximum(contrast.find_start() if start is None else start)
            if results["status"][0] == "converged":
                reference = read_reference(contrast, results)
            elif (failure_count := failure_count + 1) == MAX_FAILED_LEVELS:
                break
            else:
                reference = _move_reference(contrast, results["theta"][0], reference)
        finer, start = create_contrast(level, reference), None
        if contrast and results and results["status"][0] == "converged":
            gradient = finer.kernel.gradient(reference.theta) if finer else np.nan * reference.theta
            (step,), (errors,) = compute_shifts(results, gradient[None])
            contrast.selection = Selection(results, errors)
            candidates.append(contrast)
            if errors.max() < target_error:
                break
            if np.isfinite(step).all():
                start = np.clip(reference.theta + step, contrast.space.lower, contrast.space.upper)
        contrast = finer
    if not candidates:
        return None
    best = int(np.argmin([get_max_error(candidate) for candidate in candidates]))
    if get_max_error(candidates[best]) >= MAX_ERROR:  # the next level includes that correction
        best = min(best + 1, len(candidates) - 1)
    return candidates[best]


def _move_reference(contrast: Refinable, theta: Floats, reference: Reference) -> Reference:
    """After a failed search, continue from its last point, whose discretisation may differ much."""
    if not np.isfinite(theta).all():
        return reference
    hessian = contrast.kernel.derivatives(theta)[2]
    return Reference(contrast.space, theta, hessian) if np.isfinite(hessian).all() else reference


def get_max_error(contrast: Refinable | None) -> float:
    """Return the largest measured error of a result of `refine_scheme`, or infinity."""
    error = contrast.selection.errors.max() if contrast else math.nan
    return math.inf if math.isnan(error) else float(error)


def read_reference(contrast: Refinable, results: "native.Results") -> Reference:
    """Return the maximum in the first row of `results`."""
    p = len(contrast.space)
    hessian = np.nan_to_num(results["hessian"][0].reshape(p, p), posinf=0, neginf=0)
    return Reference(contrast.space, results["theta"][0], hessian)


def compute_shifts(results: "native.Results", gradients: Floats) -> tuple[Floats, Floats]:
    """Return the Newton step that each of `gradients` gives, and its size in standard errors."""
    k, p = gradients.shape
    is_at_bound = results["flags"] > 0
    steps = np.matvec(results["inverse"].reshape(k, p, p), np.where(is_at_bound, 0, gradients))
    standard_errors = compute_standard_errors(results["robust"].reshape(k, p, p), is_at_bound)
    return steps, np.abs(steps) / np.where(is_at_bound, np.inf, standard_errors)
