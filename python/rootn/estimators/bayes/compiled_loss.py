"""Compiles a loss into tapes for its value, its gradient and its jumps."""

import math
from functools import lru_cache

import numpy as np

from rootn._native import formula
from rootn._native import posterior as native
from rootn.arrays import Bools, Floats
from rootn.core.roots import narrow_brackets
from rootn.errors import ModelError, format_list
from rootn.estimators.bayes.conditions import check_conditions
from rootn.estimators.bayes.probes import (
    RADII,
    RADIUS,
    create_chords,
    create_ray_points,
    evaluate_loss,
    get_component_names,
    get_components,
    get_directions,
    is_greater,
)
from rootn.formula import ONE, ZERO, Differentiator, Expr, add, compile_tape, substitute, symbol
from rootn.formula.graph import rewrite_graph, walk_graph

MAX_BISECTIONS = 55  # enough to narrow a bracket to the precision of a float
JUMP_OFFSET = 1e-13  # relative distance from a surface at which its two sides are compared
# A loss whose two sides agree within these tolerances has a kink there, not a jump.
JUMP_RELATIVE_TOLERANCE, JUMP_ABSOLUTE_TOLERANCE = 1e-9, 1e-12
BOUNDED_GROWTH = 1.001  # a loss is bounded if it grows by less between the two largest radii


@lru_cache(maxsize=256)
def compile_loss(w: Expr, dim: int, label: str) -> native.Loss:
    """Validate and compile the loss `w` for `dim` parameters. `label` names it in messages."""
    if example := check_conditions(w, dim).violations.get("non-negative"):
        raise ModelError(f"A loss must be a number and never negative, but {label} has {example}.")
    if not np.isfinite(value_at_zero := evaluate_loss(w, np.zeros(dim))):
        raise ModelError(f"{label} is {value_at_zero} at u = 0, where a loss should be 0.")
    ignored = [name for name in get_component_names(dim) if w.names.isdisjoint({name, "r"})]
    gradient = _build_gradient(w, dim)
    with np.errstate(all="ignore"):
        comparisons = [node for node in walk_graph([w]) if node.op in ("less", "less_equal")]
        jumps = [jump for node in comparisons if (jump := _compile_jump(w, node, dim, label))]
        is_convex = not jumps and _is_convex(w, dim)
        half_maximum_radius = _find_half_maximum_radius(w, dim)
    has_gradient = any(partial_derivative is not ZERO for partial_derivative in gradient)
    if ignored or not (has_gradient or jumps):
        raise ModelError(
            f"{label} does not change with {format_list(ignored or ['u'])}, so it has no single "
            f"minimum in a block of {dim} parameter(s). Use r, or every component."
        )
    gradient_tape = _compile_loss_tape(gradient, dim) if has_gradient else None
    return native.Loss(
        _compile_loss_tape([w], dim),
        gradient_tape,
        jumps,
        w is RADIUS**2,
        is_convex,
        half_maximum_radius,
    )


def _substitute_radius(expr: Expr, dim: int) -> Expr:
    """Write r in terms of the components. The input "softening" keeps its gradient finite at 0."""
    squares = add(u**2 for u in [*get_components(dim), symbol("softening")])
    return substitute(expr, {"r": squares**0.5})


def _build_gradient(expr: Expr, dim: int) -> list[Expr]:
    return Differentiator().gradient(_substitute_radius(expr, dim), get_component_names(dim))


def _compile_loss_tape(outputs: list[Expr], dim: int) -> formula.Tape:
    rows = tuple(_substitute_radius(expr, dim) for expr in outputs)
    return compile_tape(("softening",), get_component_names(dim), (), rows)


def _compile_jump(w: Expr, comparison: Expr, dim: int, label: str) -> native.Jump | None:
    """Compile the surface on which `comparison` changes value; None if `w` is continuous there."""
    level = comparison.args[1] - comparison.args[0]
    loss_if_true, loss_if_false = (
        rewrite_graph(w, lambda old, new, outcome=outcome: outcome if old is comparison else new)  # type: ignore[misc]
        for outcome in (ONE, ZERO)
    )
    is_positive = evaluate_loss(level, create_ray_points(dim)) > 0
    radius_indices, direction_indices = np.nonzero(is_positive[1:] != is_positive[:-1])
    inner, outer = RADII[radius_indices], RADII[radius_indices + 1]
    unit_vectors = get_directions(dim)[direction_indices]

    def is_beyond(radii: Floats) -> Bools:
        levels = evaluate_loss(level, radii[..., None] * unit_vectors[:, None])
        return (levels > 0) != is_positive[radius_indices, direction_indices, None]

    _, outer = narrow_brackets(is_beyond, inner, outer, MAX_BISECTIONS)
    below, above = (
        evaluate_loss(w, (1 + e) * outer[:, None] * unit_vectors)
        for e in (-JUMP_OFFSET, JUMP_OFFSET)
    )
    if np.allclose(below, above, rtol=JUMP_RELATIVE_TOLERANCE, atol=JUMP_ABSOLUTE_TOLERANCE):
        return None
    if len(set(direction_indices.tolist())) < len(direction_indices):
        raise ModelError(
            f"A comparison in {label} changes value more than once along a ray from u = 0. "
            "Write each of its jumps as a separate comparison."
        )
    radius = outer[0] if level.names == {"r"} else math.nan
    return native.Jump(
        _compile_loss_tape([level], dim),
        _compile_loss_tape([loss_if_true - loss_if_false, *_build_gradient(level, dim)], dim),
        radius,
    )


def _is_convex(w: Expr, dim: int) -> bool:
    a, b = create_chords(dim)
    return not is_greater(
        evaluate_loss(w, (a + b) / 2), (evaluate_loss(w, a) + evaluate_loss(w, b)) / 2
    ).any()


def _find_half_maximum_radius(w: Expr, dim: int) -> float:
    """Return the median radius at which a bounded loss reaches half its maximum; else infinity."""
    values = evaluate_loss(w, create_ray_points(dim))
    if not np.all(values[-1] < BOUNDED_GROWTH * values[-2]):
        return math.inf
    return float(np.median(RADII[np.argmax(values > values[-1] / 2, axis=0)]))
