"""The variables of a loss, and the points at which its shape is tested."""

from functools import lru_cache

import numpy as np

from rootn.arrays import Bools, Floats
from rootn.formula import Expr, evaluate, symbol

MAX_DIMENSION = 64  # parameters in one block; the cost of the integrals grows fast with it
RANDOM_DIRECTION_COUNT = 16  # in addition to the axes and the diagonals
# These allow for the rounding of a formula such as exp(u) − u − 1.
RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = 1e-9, 1e-13
RADIUS = symbol("r")
# From 1e-12 to 1e12, and densest near 1, where a loss usually has its kinks and jumps.
RADII = 2.0 ** np.concatenate([np.arange(-40, -8, 2), np.arange(-8, 8, 0.25), np.arange(8, 41, 2)])


def get_component_names(dim: int) -> tuple[str, ...]:
    """Return the names u1, u2, ..."""
    return tuple(f"u{j + 1}" for j in range(dim))


def get_components(dim: int) -> list[Expr]:
    """Return the symbols u1, u2, ..."""
    return [symbol(name) for name in get_component_names(dim)]


def evaluate_loss(expr: Expr, u: Floats) -> Floats:
    """Evaluate `expr` at points `u`, whose components lie along the last axis."""
    columns = dict(zip(get_component_names(u.shape[-1]), np.moveaxis(u, -1, 0), strict=True))
    return evaluate([expr], columns | {"r": np.sqrt(np.einsum("...j,...j", u, u))})[0]


@lru_cache(maxsize=16)
def get_directions(dim: int) -> Floats:
    """Return unit vectors: axes, diagonals and random ones. The second half negates the first."""
    axes = np.eye(dim)
    random_vectors = np.random.default_rng(0).standard_normal(
        (RANDOM_DIRECTION_COUNT * (dim > 1), dim)
    )
    half = np.vstack([axes, axes[1:] + axes[:-1], axes[1:] - axes[:-1], random_vectors])
    half /= np.linalg.norm(half, axis=1, keepdims=True)
    return np.vstack([half, -half])


def create_ray_points(dim: int, radii: Floats = RADII) -> Floats:
    """Return the point at each radius in each direction, as (radii, directions, dim)."""
    return np.multiply.outer(radii, get_directions(dim))


def create_chords(dim: int) -> tuple[Floats, Floats]:
    """Return the endpoints of segments of many lengths, along the rays and between them."""
    points = create_ray_points(dim)
    shuffled = points[:, np.random.default_rng(0).permutation(points.shape[1])]
    starts = [points[:-2], points[::4], points[::4], points[4::4]]
    ends = [points[2:], shuffled[::4], np.roll(points, 1, axis=1)[::4], shuffled[:-4:4]]
    return np.concatenate(starts).reshape(-1, dim), np.concatenate(ends).reshape(-1, dim)


def is_greater(a: Floats, b: Floats) -> Bools:
    """Test a > b, by more than rounding error."""
    return a > b + RELATIVE_TOLERANCE * np.abs(b) + ABSOLUTE_TOLERANCE


def format_point(u: Floats) -> str:
    return f"({', '.join(f'{x + 0.0:.4g}' for x in u)})" if len(u) > 1 else f"{u[0]:.4g}"
