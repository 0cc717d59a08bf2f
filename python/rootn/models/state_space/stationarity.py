"""Detects data that contradict a stationary initial state which was chosen automatically.

A stationary start restricts the drift to stable ones, so explosive data would get a wrong estimate.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import numpy as np

from rootn.arrays import Floats
from rootn.core.optimize import run_search
from rootn.formula import evaluate
from rootn.models.state_space.contrast import StateSpaceContrast
from rootn.models.state_space.initial import InitialState
from rootn.models.state_space.specification import StateSpaceSpecification

# The stationary fit of explosive data has about one relaxation time in a sequence.
MAX_RELAXATION_COUNT = 10
# A log-likelihood ratio of over 4 standard errors, which a random walk does not reach by chance.
MIN_EXPLOSIVE_GAIN = 10

EXPLOSIVE_MESSAGE = (
    "The data are explosive, but initial='auto' starts the states in a stationary distribution, "
    "which needs a stable drift. Use initial='diffuse', or give the initial state."
)


def is_explosive(
    contrast: StateSpaceContrast,
    theta: Floats,
    create_contrast: Callable[[StateSpaceSpecification], StateSpaceContrast],
) -> bool:
    """Whether, from a diffuse start, an unstable drift fits far better than `theta`."""
    initial, data = contrast.specification.initial, contrast.data
    indices = [i for i, x in enumerate(initial) if x.kind == "stationary" and x.is_automatic]
    if not indices or not np.isfinite(theta).all():
        return False
    duration = data.span / data.sequence_count
    if not _compute_slowest_rate(contrast, theta, indices) * duration < MAX_RELAXATION_COUNT:
        return False
    kernel = create_contrast(_make_diffuse(contrast.specification)).kernel
    results = run_search(kernel, contrast.space, theta)
    return bool(
        results["value"][0] > kernel.value(theta) + MIN_EXPLOSIVE_GAIN
        and _compute_slowest_rate(contrast, results["theta"][0], indices) < 0
    )


def _compute_slowest_rate(contrast: StateSpaceContrast, theta: Floats, indices: list[int]) -> float:
    """Return the least rate of reversion of these states, at the mean of the inputs."""
    specification = contrast.specification
    inputs = {k: z.mean() for k, z in contrast.data.get_inputs(specification.uses_time).items()}
    entries = [specification.drift_jacobian[i][j] for i in indices for j in indices]
    matrix = evaluate(entries, contrast.space.to_dict(theta) | inputs).reshape(len(indices), -1)
    return -float(np.linalg.eigvals(matrix).real.max()) if np.isfinite(matrix).all() else np.nan


@lru_cache(maxsize=128)
def _make_diffuse(specification: StateSpaceSpecification) -> StateSpaceSpecification:
    initial = [
        InitialState("diffuse") if x.kind == "stationary" else x for x in specification.initial
    ]
    return replace(specification, initial=tuple(initial))
