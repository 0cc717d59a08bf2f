"""Compiles emissions, transitions and initial distributions for the C++ recursions."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from rootn._native import formula as tapes
from rootn._native import hmm as native
from rootn.arrays import Floats
from rootn.core.parameters import ParameterSpace
from rootn.formula import (
    ZERO,
    Differentiator,
    Expr,
    add,
    as_expr,
    call,
    compile_tape,
    difference,
    evaluate,
    less,
    log,
    sum_rows,
    symbol,
    where,
)
from rootn.formula.graph import rewrite_graph, walk_graph

# Replaces a probability or a rate of 0 under a logarithm, so that the derivative is finite.
LOG_ARGUMENT_FLOOR = 1e-30
NEGATIVE_TOLERANCE = 1e-12  # a probability can be this far below 0 through rounding alone
CANCELLATION_TOLERANCE = 1e-14  # a sum this small, relative to its terms, is rounding error

# `difference(x, _FLOOR_MARKER)` is differentiated as x, and evaluated as x with a floor.
_FLOOR_MARKER = symbol("$mark")
_CHEAP_OPERATIONS = {
    "constant",
    "symbol",
    "sum",
    "product",
    "where",
    "abs",
    "min",
    "max",
    "difference",
}
_CHEAP_OPERATIONS |= {"equal", "less", "less_equal"}


def get_weight_symbol(k: int = 0) -> Expr:
    """Return the symbol for the column of weights of output k."""
    return symbol(f"$w{k}")


@dataclass(frozen=True)
class TermTemplate:
    """Formulas in local parameter names, so that many states can share their compiled form."""

    outputs: tuple[Expr, ...]  # one log-density, or a row of probabilities
    parameters: tuple[str, ...]
    constants: tuple[str, ...] = ()  # scalars that `Terms.bind` receives
    is_density: bool = False
    has_varying_support: bool = False  # whether the density can be 0 where another state's is not
    bounded_parameters: frozenset[str] = frozenset()  # those that can be on a bound
    deferred_values: tuple[tuple[str, Expr], ...] = ()  # substituted after differentiation
    em_updates: tuple[Expr, ...] = ()  # weighted estimates of the parameters
    are_updates_exact: bool = False  # whether they maximise the weighted likelihood
    sort_keys: tuple[Expr, ...] = ()  # by which exchangeable states are numbered
    spreads: tuple[Expr, ...] = ()  # scales that tend to 0 if the state collapses
    mask: Expr = ZERO  # added to a log-density's values, but not to its sums: 0 or -inf


class TermInstance(NamedTuple):
    """A template, with the model's names for its parameters."""

    template: TermTemplate
    names: tuple[str, ...]


class Terms:
    """Term instances that read the same columns. `bind` makes them into one C++ term."""

    def __init__(
        self, instances: Sequence[TermInstance], columns: Sequence[str], space: ParameterSpace
    ) -> None:
        self.columns, self._space = tuple(columns), space
        self._templates = tuple(dict.fromkeys(part.template for part in instances))
        self._hoisted_exprs = _find_hoistable_exprs(self._templates, self.columns)
        self._constants = tuple(dict.fromkeys(c for t in self._templates for c in t.constants))
        scalar_names = [*space.names, *space.fixed, *self._constants]
        index_by_name = {name: k for k, name in enumerate(scalar_names)}
        index_by_template = {template: k for k, template in enumerate(self._templates)}
        self._inputs_by_instance = [
            (
                index_by_template[template],
                [index_by_name[name] for name in (*names, *template.constants)],
            )
            for template, names in instances
        ]

    def bind(
        self,
        values: Mapping[str, Floats],
        derivatives: bool = False,
        codes: Floats | None = None,
        constants: Mapping[str, float] | None = None,
        first_order: bool = False,
    ) -> native.Term:
        """Create the C++ term. The columns in `values` have a row per data row, or per code.

        With `first_order`, its derivatives are only those that `adapt_formula_term` needs.
        """
        columns = [np.asarray(values[name], dtype=float) for name in self.columns]
        # Without derivatives, the columns of one table are read in place.
        layouts = {(c.strides, c.flags.aligned) for c in columns}
        if (
            derivatives
            or self._hoisted_exprs
            or len(layouts) > 1
            or not all(is_aligned for _, is_aligned in layouts)
        ):
            columns = [np.ascontiguousarray(column) for column in columns]
        if self._hoisted_exprs:
            columns += list(
                evaluate(self._hoisted_exprs, dict(zip(self.columns, columns, strict=True)))
            )
        constant_values = [
            *self._space.fixed.values(),
            *((constants or {})[c] for c in self._constants),
        ]
        formulas = self._get_formulas((1 if first_order else 2) if derivatives else 0)
        return native.FormulaTerm(
            formulas, len(self._space), np.array(constant_values), tuple(columns), codes
        )

    @cached_property
    def _formulas_by_order(self) -> dict[int, list[tuple[native.Formulas, list[int]]]]:
        return {}

    def _get_formulas(self, order: int) -> list[tuple[native.Formulas, list[int]]]:
        """Return each instance's tapes for derivatives up to `order`, compiled on first use."""
        if order not in self._formulas_by_order:
            formulas = [
                _compile_template(t, self.columns, self._hoisted_exprs, order)
                for t in self._templates
            ]
            self._formulas_by_order[order] = [
                (formulas[k], inputs) for k, inputs in self._inputs_by_instance
            ]
        return self._formulas_by_order[order]


@lru_cache(maxsize=256)
def _find_hoistable_exprs(
    templates: tuple[TermTemplate, ...], columns: tuple[str, ...]
) -> tuple[Expr, ...]:
    """Find the subexpressions of the data alone, such as log(y), that all states can share."""
    nodes: dict[Expr, None] = {}

    def record_if_costly(node: Expr) -> bool:
        should_hoist = (
            node.op not in _CHEAP_OPERATIONS and bool(node.names) and node.names.issubset(columns)
        )
        if should_hoist:
            nodes[node] = None
        return should_hoist

    walk_graph(
        [output for template in templates for output in template.outputs], skip=record_if_costly
    )
    return tuple(nodes)


@lru_cache(maxsize=256)
def _compile_template(
    template: TermTemplate,
    columns: tuple[str, ...],
    hoisted_exprs: tuple[Expr, ...],
    order: int,
) -> native.Formulas:
    compiler = _TemplateCompiler(template, columns, hoisted_exprs)
    if order == 1:
        return compiler.compile_first_order()
    return compiler.compile_all() if order else native.Formulas(compiler.compile_values(0))


class _TemplateCompiler:
    """Compiles one template's values, derivatives and weighted sums."""

    def __init__(
        self, template: TermTemplate, columns: tuple[str, ...], hoisted_exprs: tuple[Expr, ...]
    ) -> None:
        self.template = template
        self.hoisted_symbols = {node: symbol(f"$h{k}") for k, node in enumerate(hoisted_exprs)}
        self.scalars = template.parameters + template.constants
        self.columns = columns + tuple(name.data for name in self.hoisted_symbols.values())
        self.weights = [get_weight_symbol(k) for k in range(len(template.outputs))]
        self.outputs = [self.prepare_expr(output) for output in template.outputs]
        self.d = Differentiator()

    def prepare_expr(self, expr: Expr) -> Expr:
        """Substitute the hoisted columns, and mark each argument of a logarithm that can be 0."""

        def mark_node(original: Expr, node: Expr) -> Expr:
            can_be_zero = not self.template.bounded_parameters.isdisjoint(node.names) and not any(
                name.startswith(("$y", "$h")) for name in node.names
            )
            if node.op == "log" and can_be_zero:
                return log(difference(node.args[0], _FLOOR_MARKER))
            if node.op == "log1p" and can_be_zero:
                return log(difference(1 + node.args[0], _FLOOR_MARKER))
            return self.hoisted_symbols.get(original, node)

        return rewrite_graph(expr, mark_node)

    def finalize_exprs(
        self, exprs: Iterable[Expr], floor: float = LOG_ARGUMENT_FLOOR
    ) -> tuple[Expr, ...]:
        """Substitute the floors and the deferred values, once differentiation is done."""
        deferred = {symbol(name): expr for name, expr in self.template.deferred_values}

        def finalize_node(original: Expr, node: Expr) -> Expr:
            if node.op == "difference" and node.args[1] is _FLOOR_MARKER:
                return _clip_nonnegative(node.args[0], floor)
            return deferred.get(original, node)

        if not deferred and not self.template.bounded_parameters:
            return tuple(exprs)
        return tuple(rewrite_graph(expr, finalize_node) for expr in exprs)

    def compile_values(self, floor: float) -> tapes.Tape:
        outputs = self.finalize_exprs((x + self.template.mask for x in self.outputs), floor)
        if not self.template.is_density:
            outputs = tuple(_clip_nonnegative(p, 0) for p in outputs)
        return compile_tape(self.scalars, self.columns, row_outputs=outputs)

    def compile_all(self) -> native.Formulas:
        template, d = self.template, self.d
        names = list(enumerate(template.parameters))
        # A derivative is a pair of parameter indices, in which -1 stands for none.
        first_order = [(a, -1) for a, _ in names]
        second_order = [(a, b) for a, _ in names for b in range(a + 1)]
        jacobian = {
            (k, a): where(less(-math.inf, output), derivative, 0)
            if template.has_varying_support
            else derivative
            for k, output in enumerate(self.outputs)
            for a, name in names
            if (derivative := d(output, name)) is not ZERO
        }
        log_outputs = self.build_log_outputs()
        return native.Formulas(
            [
                self.compile_values(0),
                self.compile_values(LOG_ARGUMENT_FLOOR),
                compile_tape(
                    self.scalars, self.columns, (), self.finalize_exprs(jacobian.values())
                ),
                self.compile_updates(),
                self.compile_sums(map(self.prepare_expr, template.sort_keys)),
                compile_tape(self.scalars, self.columns, template.spreads),
            ],
            list(jacobian),
            [
                self.compile_derivative_sums(self.outputs, first_order, self.differentiate),
                self.compile_derivative_sums(
                    self.outputs, first_order + second_order, self.differentiate_relative
                ),
                self.compile_derivative_sums(log_outputs, [(-1, -1)], self.differentiate),
                self.compile_derivative_sums(
                    log_outputs, [(-1, -1), *first_order, *second_order], self.differentiate
                ),
            ],
            template.are_updates_exact,
        )

    def compile_first_order(self) -> native.Formulas:
        """Compile the gradient, with the sums of squared scores in place of the Hessian."""
        pairs = [(a, -1) for a in range(len(self.template.parameters))]
        no_tape = self.compile_sums(())
        return native.Formulas(
            [
                self.compile_values(0),
                self.compile_values(LOG_ARGUMENT_FLOOR),
                no_tape,
                self.compile_updates(),
                no_tape,
                compile_tape(self.scalars, self.columns, self.template.spreads),
            ],
            [],
            [
                self.compile_derivative_sums(self.outputs, pairs, self.differentiate),
                self.compile_derivative_sums(
                    self.build_log_outputs(), pairs, lambda *x: self.differentiate(*x) ** 2
                ),
                *[native.Totals(no_tape, [])] * 2,
            ],
            self.template.are_updates_exact,
        )

    def build_log_outputs(self) -> list[Expr]:
        if self.template.is_density:
            return self.outputs
        return [log(p) if p.names else ZERO for p in self.outputs]

    def compile_updates(self) -> tapes.Tape:
        no_updates = [as_expr(math.nan)] * len(self.template.parameters)
        return self.compile_sums(map(self.prepare_expr, self.template.em_updates or no_updates))

    def differentiate(self, expr: Expr, pair: tuple[int, int]) -> Expr:
        return self.d(expr, *[self.template.parameters[a] for a in pair if a >= 0])

    def differentiate_relative(self, expr: Expr, pair: tuple[int, int]) -> Expr:
        """For a log-density, return the density's derivative divided by the density."""
        derivative = self.differentiate(expr, pair)
        if not self.template.is_density or pair[1] < 0:
            return derivative
        product = self.differentiate(expr, (pair[0], -1)) * self.differentiate(expr, (pair[1], -1))
        names = {self.template.parameters[a] for a in pair}
        if product is ZERO or not names <= self.template.bounded_parameters:
            return derivative + product
        # For a probability p the terms are -1/p^2 and 1/p^2. Near p = 0 the rounding error of
        # their sum would exceed every other entry of the Hessian.
        total = difference(derivative, -product)
        is_rounding = less(call("abs", total), CANCELLATION_TOLERANCE * call("abs", product))
        return where(is_rounding, 0, total)

    def compile_derivative_sums(
        self,
        exprs: Sequence[Expr],
        pairs: Sequence[tuple[int, int]],
        differentiate: Callable[[Expr, tuple[int, int]], Expr],
    ) -> native.Totals:
        """Compile the weighted sum over rows and outputs of each derivative in `pairs`."""

        def build_sum(expr: Expr, w: Expr) -> Expr:
            return sum_rows(where(w, expr, 0) if self.template.has_varying_support else expr, w)

        sums = {
            pair: add(
                build_sum(differentiate(e, pair), w)
                for e, w in zip(exprs, self.weights, strict=True)
            )
            for pair in pairs
        }
        nonzero_sums = {pair: expr for pair, expr in sums.items() if expr is not ZERO}
        return native.Totals(self.compile_sums(nonzero_sums.values()), list(nonzero_sums))

    def compile_sums(self, exprs: Iterable[Expr]) -> tapes.Tape:
        """Compile sums over rows. The tape has the weight columns only if it uses them."""
        sums, weights = self.finalize_exprs(exprs), tuple(w.data for w in self.weights)
        uses_weights = any(not expr.names.isdisjoint(weights) for expr in sums)
        return compile_tape(self.scalars, self.columns + weights * uses_weights, sums)


def _clip_nonnegative(x: Expr, floor: float) -> Expr:
    """Clip x to at least `floor`. It is NaN if x is negative by more than rounding."""
    if x.op == "constant":
        return x
    return where(less(x, -NEGATIVE_TOLERANCE), math.nan, call("max", x, floor))
