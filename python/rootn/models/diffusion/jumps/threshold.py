"""The extra columns of the threshold method."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from rootn.arrays import Floats
from rootn.errors import DataError, ModelError
from rootn.formula import Expr, evaluate, symbol
from rootn.models.diffusion.coefficients import STEP, Coefficients, dot
from rootn.models.diffusion.jumps.detection import JumpClassification, compute_truncation
from rootn.models.diffusion.schemes.gaussian import CovarianceFactor
from rootn.models.diffusion.schemes.jumps import WINDOW_VOLUME, format_size_name
from rootn.models.diffusion.specification import DiffusionSpecification


def build_threshold_columns(
    specification: DiffusionSpecification,
    classification: JumpClassification,
    values: Mapping[str, Any],
    sizes: Floats,
) -> dict[str, Any]:
    """Return the columns that the threshold density reads. `values` has the pilot's parameters."""
    jumps, is_jump = specification.coefficients.require_jumps(), classification.is_jump
    names = jumps.intensity.names | jumps.size.names
    parameter_count = len(names.intersection(specification.space.names))
    if is_jump.sum() < parameter_count:
        raise DataError(
            f"{is_jump.sum()} increment(s) exceed {classification.threshold:.2g} local standard "
            f"deviations, too few for the {parameter_count} parameters of the jumps. Use "
            "method='mixture', or rn.Diffusion."
        )
    is_discrete = [marginal.is_discrete for marginal in jumps.size.get_marginals()]
    if any(is_discrete) and not all(is_discrete):
        raise ModelError(
            "size has both discrete and continuous columns, which needs method='mixture'."
        )
    nodes, volume = (
        (0 * sizes, 1.0) if any(is_discrete) else _compute_window_nodes(classification, values)
    )
    nodes[:, is_jump] = sizes[:, is_jump]
    columns = classification.build_filter_columns() | {WINDOW_VOLUME: volume}
    columns |= zip(map(format_size_name, specification.coefficients.states), nodes, strict=True)
    return columns


def _compute_window_nodes(
    classification: JumpClassification, values: Mapping[str, Any]
) -> tuple[Floats, Floats]:
    """Return one quadrature node in each increment's window, and its weight."""
    m, n = classification.variances.shape
    points, weights = _generate_kronecker_points(m, n)
    columns = {"$weight": weights}
    for i in range(m):
        columns |= {f"$variance{i}": classification.variances[i], f"$point{i}": points[i]}
    table = evaluate(
        _build_window_formulas(classification.pilot, classification.threshold),
        {**values, **columns},
    )
    return table[:-1], table[-1]


@lru_cache(maxsize=128)
def _build_window_formulas(pilot: Coefficients, threshold: float) -> list[Expr]:
    """The window is the ball of residuals below the threshold, mapped back to increments."""
    factor = CovarianceFactor.from_root(pilot.diffusion)
    quantile = compute_truncation(threshold, len(pilot.states)).quantile
    radii = [
        (quantile * symbol(f"$variance{i}") * symbol(STEP) * variance) ** 0.5
        for i, variance in enumerate(factor.variances)
    ]
    innovations = [radius * symbol(f"$point{i}") for i, radius in enumerate(radii)]
    nodes = [innovations[i] + dot(row, innovations[:i]) for i, row in enumerate(factor.lower)]
    return [*nodes, math.prod(radii, start=symbol("$weight"))]


@lru_cache(maxsize=1)
def _generate_kronecker_points(m: int, n: int) -> tuple[Floats, Floats]:
    """Return n points of a Kronecker sequence in [−1, 1]ᵐ, and their weights.

    The weight is the cube's volume for a point in the unit ball, and otherwise 0.
    """
    multiples = np.arange(1, n + 1) * 2 ** (np.arange(1, m + 1)[:, None] / (m + 1))
    points = 2 * (multiples - np.floor(multiples)) - 1
    return points, 2.0**m * ((points**2).sum(axis=0) <= 1)
