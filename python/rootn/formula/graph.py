"""Expressions as an immutable graph in which equal nodes are one object.

Sums and products are flat and sorted, with their signs and powers folded into numbers, so that a
formula and its derivatives share as many nodes as possible.
"""

import math
import os
import threading
import zlib
from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from typing import Any
from weakref import WeakValueDictionary

import numpy as np


class Expr:
    """A node. Build it with `symbol`, `call` and the arithmetic operators.

    | op         | args     | data                          |
    |------------|----------|-------------------------------|
    | "constant" |          | the number                    |
    | "symbol"   |          | the name                      |
    | "sum"      | terms    | (offset, their coefficients)  |
    | "product"  | factors  | their exponents               |
    | a function | operands |                               |
    """

    __slots__ = ("__weakref__", "args", "data", "key", "names", "op")
    __array_ufunc__ = None  # NumPy scalars defer to the operators below

    def __init__(self, op: str, args: tuple[Expr, ...], data: Any) -> None:
        self.op, self.args, self.data = op, args, data
        self.names: frozenset[str] = frozenset([data] if op == "symbol" else ()).union(
            *[arg.names for arg in args]
        )
        # A sort key that is the same in every process, so that rounding is too.
        label, numbers = (data, ()) if op == "symbol" else (op, _replace_nan(data))
        self.key: int = hash((zlib.crc32(label.encode()), numbers, *[arg.key for arg in args]))

    def __reduce__(self) -> tuple[Any, ...]:
        return _intern_node, (self.op, self.args, self.data)

    def __repr__(self) -> str:
        return f"<{self.op} of {sorted(self.names)}>" if self.args else f"<{self.data}>"

    def __add__(self, other: Operand) -> Expr:
        return add([self, other])

    def __sub__(self, other: Operand) -> Expr:
        return combine_terms([(1.0, self), (-1.0, as_expr(other))])

    def __rsub__(self, other: Operand) -> Expr:
        return as_expr(other) - self

    def __neg__(self) -> Expr:
        return _scale_expr(-1.0, self)

    def __mul__(self, other: Operand) -> Expr:
        return multiply([(self, 1.0), (as_expr(other), 1.0)])

    def __truediv__(self, other: Operand) -> Expr:
        return multiply([(self, 1.0), (as_expr(other), -1.0)])

    def __rtruediv__(self, other: Operand) -> Expr:
        return as_expr(other) / self

    def __pow__(self, other: Operand) -> Expr:
        exponent = as_expr(other)
        if exponent.op == "constant":
            return multiply([(self, exponent.data)])
        return call("exp", exponent * call("log", self))

    def __rpow__(self, other: Operand) -> Expr:
        return as_expr(other) ** self

    __radd__ = __add__
    __rmul__ = __mul__


type Operand = Expr | float

_nodes: WeakValueDictionary[tuple[Any, ...], Expr] = WeakValueDictionary()
_insertion_lock = threading.Lock()  # without it, two threads could each create the same node
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_insertion_lock.acquire,
        after_in_parent=_insertion_lock.release,
        after_in_child=_insertion_lock.release,
    )


def _replace_nan(data: Any) -> Any:
    """Replace each NaN by 0, since its hash is its address and so differs between processes."""
    if isinstance(data, tuple):
        return tuple(map(_replace_nan, data))
    return 0.0 if math.isnan(data) else data


def _intern_node(op: str, args: tuple[Expr, ...], data: Any = ()) -> Expr:
    """Return the unique node with these fields, creating it if necessary."""
    identity = (op, args, data)
    if node := _nodes.get(identity):
        return node
    with _insertion_lock:
        return _nodes.setdefault(identity, Expr(op, args, data))


def symbol(name: str) -> Expr:
    """Return the node for a name."""
    return _intern_node("symbol", (), name)


def as_expr(value: Operand) -> Expr:
    """Convert a number to a constant node. A node is returned unchanged."""
    if isinstance(value, Expr):
        return value
    return _intern_node("constant", (), math.nan if math.isnan(value) else float(value))


ZERO, ONE = as_expr(0), as_expr(1)


def add(terms: Iterable[Operand]) -> Expr:
    """Return the sum of the terms."""
    return combine_terms((1.0, as_expr(term)) for term in terms)


def combine_terms(terms: Iterable[tuple[float, Expr]], offset: float = 0.0) -> Expr:
    """Return offset + Σ coefficient × term, for (coefficient, term) pairs."""
    pending = [pair for pair in terms if pair[1] is not ZERO]
    if len(pending) == 1 and not offset:
        return _scale_expr(*pending[0])
    collected: dict[Expr, float] = {}
    while pending:
        coefficient, term = pending.pop()
        if term.op == "constant":
            offset += coefficient * term.data
        elif term.op == "sum":
            offset += coefficient * term.data[0] if term.data[0] else 0.0
            pending += zip([coefficient * c for c in term.data[1]], term.args, strict=True)
        else:
            collected[term] = collected.get(term, 0.0) + coefficient
    args, coefficients = _sort_operands(collected)
    if len(args) == 1 and not offset:
        return _scale_expr(coefficients[0], args[0])
    return _intern_node("sum", args, (offset, coefficients)) if args else as_expr(offset)


def multiply(factors: Iterable[tuple[Expr, float]]) -> Expr:
    """Return Π factor ** exponent, for (factor, exponent) pairs."""
    pending, scale = list(factors), 1.0
    collected: dict[Expr, float] = {}
    while pending:
        factor, exponent = pending.pop()
        is_integer = exponent % 1 == 0
        coefficient, rest = split_scale(factor)
        if coefficient != 1 and (is_integer or coefficient > 0 or rest is ONE):
            scale *= _compute_power(coefficient, exponent)
            factor = rest
        # (ab)^½ is not a^½ b^½ when both are negative, nor is (a²)^½ a.
        if factor.op == "product" and (is_integer or all(e % 1 for e in factor.data)):
            pending += zip(factor.args, [exponent * e for e in factor.data], strict=True)
        elif factor is not ONE:
            collected[factor] = collected.get(factor, 0.0) + exponent
    args, exponents = _sort_operands(collected)
    if any(arg.op == "product" and collected[arg] % 1 == 0 for arg in args):  # from (ab)^½ (ab)^½
        return _scale_expr(scale, multiply(collected.items()))
    if exponents == (1.0,):
        return _scale_expr(scale, args[0])
    return _scale_expr(scale, _intern_node("product", args, exponents) if args else ONE)


def split_scale(expr: Expr) -> tuple[float, Expr]:
    """Return (c, rest) such that expr = c × rest, where c is a number."""
    if expr.op == "constant":
        return expr.data, ONE
    if expr.op == "sum" and len(expr.args) == 1 and not expr.data[0]:
        return expr.data[1][0], expr.args[0]
    return 1.0, expr


def get_factors(expr: Expr) -> list[tuple[Expr, float]]:
    """Return the (factor, exponent) pairs of a product. Any other node is its own factor."""
    if expr.op == "product":
        return list(zip(expr.args, expr.data, strict=True))
    return [] if expr is ONE else [(expr, 1.0)]


def call(function: str, *operands: Operand) -> Expr:
    """Apply a function of `functions.py` to the operands, with simplification."""
    args = tuple(map(as_expr, operands))
    first = args[0]
    if function == "log" and first.op == "exp":
        return first.args[0]
    if function == "exp" and (scaled := split_scale(first))[1].op == "log":
        return scaled[1].args[0] ** scaled[0]
    if (function, first) in (("log", ONE), ("exp", ZERO)):
        return ZERO if function == "log" else ONE
    if function == "where" and (first.op == "constant" or args[1] is args[2]):
        return args[2] if first is ZERO else args[1]
    if function == "total" and first is ZERO:
        return ZERO
    return _intern_node(function, args)


def walk_graph(
    roots: Iterable[Expr],
    skip: Callable[[Expr], bool] = lambda _: False,
    get_args: Callable[[Expr], Iterable[Expr]] = attrgetter("args"),
) -> list[Expr]:
    """List each node once, after its arguments. Nodes for which `skip` is true are not entered."""
    order: list[Expr] = []
    visited: set[Expr] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, has_visited_args = stack.pop()
        if has_visited_args:
            order.append(node)
        elif node not in visited and not skip(node):
            visited.add(node)
            stack.append((node, True))
            stack += [(arg, False) for arg in get_args(node)]
    return order


def rewrite_graph(expr: Expr, rule: Callable[[Expr, Expr], Expr]) -> Expr:
    """Rebuild the graph from its leaves up, replacing each node by ``rule(old, rebuilt)``."""
    replacements: dict[Expr, Expr] = {}
    for node in walk_graph([expr]):
        args = tuple(replacements[arg] for arg in node.args)
        if args == node.args:
            rebuilt = node
        elif node.op == "sum":
            rebuilt = combine_terms(zip(node.data[1], args, strict=True), node.data[0])
        elif node.op == "product":
            rebuilt = multiply(zip(args, node.data, strict=True))
        else:
            rebuilt = call(node.op, *args)
        replacements[node] = rule(node, rebuilt)
    return replacements[expr]


def substitute(expr: Expr, values: Mapping[str, Operand]) -> Expr:
    """Replace names by `values`, simultaneously."""
    if expr.names.isdisjoint(values):
        return expr
    leaves = {symbol(name): as_expr(values[name]) for name in expr.names if name in values}
    return rewrite_graph(expr, leaves.get)


def _scale_expr(scale: float, expr: Expr) -> Expr:
    """Multiply by a number. A sum is not expanded, so that `2*(x - m)` shares `x - m`."""
    coefficient, rest = split_scale(expr)
    scale *= coefficient
    if rest is ONE or scale == 0:
        return as_expr(scale)
    return rest if scale == 1 else _intern_node("sum", (rest,), (0.0, (scale,)))


def _sort_operands(numbers: dict[Expr, float]) -> tuple[tuple[Expr, ...], tuple[float, ...]]:
    args = sorted([node for node, number in numbers.items() if number], key=lambda node: node.key)
    return tuple(args), tuple(numbers[arg] for arg in args)


def _compute_power(base: float, exponent: float) -> float:
    if exponent == 1:
        return base
    with np.errstate(all="ignore"):
        return float(np.float64(base) ** exponent)
