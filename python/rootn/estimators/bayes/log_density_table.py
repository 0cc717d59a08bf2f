"""A log density of one variable as a piecewise polynomial, which C++ evaluates without Python."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.polynomial import chebyshev, polynomial

from rootn.arrays import Bools, Floats
from rootn.core.quadrature import subdivide_panels

DEGREE = 12  # of each piece; higher degrees are ill-conditioned in the power basis
TOLERANCE = 1e-10  # of the log density, far below any integration tolerance
MAX_EXPONENT = 166  # the table covers magnitudes from 2**-166 to 2**166, about 1e±50
MAX_MAGNITUDE = 2.0**MAX_EXPONENT
MIN_RELATIVE_WIDTH = 1e-13  # a narrower piece has too few distinct floats for its nodes
MIN_RELATIVE_OFFSET = 1e-14  # an edge closer to an anchor differs from it only by rounding
NODE_ROUNDING_ERROR = 1e-15  # relative; times the slope, it limits the attainable accuracy
MAX_PIECES = 20_000  # ends the subdivision of a noisy density

_NODES = chebyshev.chebpts1(DEGREE + 1)
_TO_POWERS = np.linalg.inv(polynomial.polyvander(_NODES, DEGREE)).T
_TO_LAST_TERMS = np.linalg.inv(chebyshev.chebvander(_NODES, DEGREE)).T[:, -2:]


def tabulate_log_density(
    log_density: Callable[[Floats], Floats], lower: float, upper: float, anchors: Sequence[float]
) -> tuple[Floats, Floats]:
    """Return the edges of the pieces, and each one's power series in a variable on [−1, 1].

    Pieces shrink geometrically towards each anchor, and are halved until they are accurate.
    """
    offsets = 2.0 ** np.arange(-MAX_EXPONENT, MAX_EXPONENT + 1)
    geometric_edges = [
        anchor + side * offsets[offsets > MIN_RELATIVE_OFFSET * abs(anchor)]
        for anchor in anchors
        for side in (-1, 1)
    ]
    lower, upper = max(lower, -MAX_MAGNITUDE), min(upper, MAX_MAGNITUDE)
    edges = np.unique(
        np.clip(np.concatenate([*geometric_edges, anchors, [lower, upper]]), lower, upper)
    )
    piece_count = 0

    def approximate(left: Floats, right: Floats, _: int) -> tuple[Floats, Bools]:
        nonlocal piece_count
        with np.errstate(all="ignore"):
            coefficients, is_final = _interpolate_pieces(log_density, left, right)
        is_final |= piece_count + len(left) > MAX_PIECES
        piece_count += int(is_final.sum())
        return coefficients, is_final

    left, _, coefficients = subdivide_panels(edges, approximate)
    return np.append(left, upper), coefficients


def _interpolate_pieces(
    log_density: Callable[[Floats], Floats], left: Floats, right: Floats
) -> tuple[Floats, Bools]:
    """Return each piece's coefficients, and whether halving it would gain no accuracy."""
    width, magnitude = right - left, np.maximum(np.abs(left), np.abs(right))
    values = log_density(left[:, None] + width[:, None] * (1 + _NODES) / 2)
    is_finite = np.isfinite(values)
    maxima = np.where(is_finite, values, -np.inf).max(axis=1)
    centered_values = np.where(is_finite, values - maxima[:, None], 0)
    rounding_error = NODE_ROUNDING_ERROR * magnitude / width * -centered_values.min(axis=1)
    # A logpdf that is computed as log(pdf) loses its precision where the pdf is subnormal.
    underflow_error = 5e-323 * np.exp(-np.maximum(maxima, -745)) * (maxima > -746)
    max_error = TOLERANCE * (1 + np.abs(maxima)) + rounding_error + underflow_error
    is_accurate = is_finite.all(axis=1) & (
        np.abs(centered_values @ _TO_LAST_TERMS).sum(axis=1) <= max_error
    )
    coefficients = np.where(is_accurate[:, None], centered_values @ _TO_POWERS, 0)
    coefficients[:, 0] += maxima
    return coefficients, is_accurate | ~is_finite.any(axis=1) | (
        width < MIN_RELATIVE_WIDTH * magnitude + 1 / MAX_MAGNITUDE
    )
