"""Finds where a predicate changes, in many brackets at once.

For one smooth function, use `scipy.optimize.brentq`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from rootn.arrays import Floats


def narrow_brackets(
    is_beyond: Callable[[Floats], Any],
    start: Floats,
    end: Floats,
    max_iterations: int,
    section_count: int = 2,
    get_tolerance: Callable[[Floats, Floats], Any] | None = None,
    is_integer: bool = False,
) -> tuple[Floats, Floats]:
    """Shrink each bracket to the first section in which `is_beyond` becomes true.

    Parameters
    ----------
    is_beyond : callable
        Tests points that lie along an added last axis: the midpoint when bisecting, and otherwise
        all section boundaries in order. It is taken to be false at `start` and true at `end`.
    start, end : ndarray
        The brackets, in either order.
    max_iterations : int
        The limit on calls of `is_beyond`.
    section_count : int
        Into how many sections each iteration cuts a bracket. Use more than 2 if the cost of a call
        hardly depends on the number of points.
    get_tolerance : callable, optional
        Returns the width at which the current brackets are narrow enough.
    is_integer : bool
        Whether to test only integers.

    Returns
    -------
    tuple of ndarray
        The last points at which `is_beyond` is false, and the first at which it is true.
    """
    for _ in range(max_iterations):
        width = np.abs(end - start)
        if (width <= (get_tolerance(start, end) if get_tolerance else 0)).all():
            break
        if section_count == 2:
            points, tested = np.stack([start, (start + end) / 2, end], axis=-1), slice(1, 2)
        else:
            steps = np.multiply.outer(end - start, np.linspace(0, 1, section_count + 1))
            points, tested = start[..., None] + steps, slice(None)
        points = np.floor(points) if is_integer else points
        flags = np.empty(points.shape, dtype=bool)
        flags[..., tested] = is_beyond(points[..., tested])
        flags[..., 0], flags[..., -1] = False, True
        section = flags.argmax(axis=-1, keepdims=True) + np.array([-1, 0])
        start, end = np.moveaxis(np.take_along_axis(points, section, axis=-1), -1, 0)
        if (np.abs(end - start) >= width).all():  # the limit of floating-point precision
            break
    return start, end
