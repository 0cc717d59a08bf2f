"""Lowers a graph to straight-line code in the evaluator's operations, sharing equal steps.

Scalar factors are separated from those that differ by row. They become the `p` and `q` of a fused
operation, or move outside a sum over rows.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rootn.formula.functions import CUSTOM_DERIVATIVE, exp, log
from rootn.formula.graph import ONE, ZERO, Expr, add, as_expr, get_factors, multiply, walk_graph

REDUCTIONS = ("sum", "dot", "dot3", "sum_log")  # the first three sum 1, 2 and 3 factors


class Step(NamedTuple):
    """One operation. Operands are the indices of earlier steps."""

    op: str
    operands: tuple[int, ...] = ()  # a, b, c
    scalars: tuple[int, ...] = ()  # p, q
    value: float | str = 0.0  # of a "constant"; the name of an "input"


class Lowering:
    """Accumulates the steps of any number of expressions.

    `parameters` change between evaluations; other scalars and the columns are data.
    """

    def __init__(
        self, scalars: Sequence[str], columns: Sequence[str], parameters: Iterable[str] = ()
    ) -> None:
        self.steps: list[Step] = []
        self.is_by_row: list[bool] = []  # by step, as is the next list
        self.depends_on_parameters: list[bool] = []
        self._columns, self._parameters = frozenset(columns), frozenset(parameters)
        self._is_step_by_row = self.is_by_row.__getitem__
        self._index_by_step: dict[tuple[object, ...], int] = {}
        self._steps_by_power: dict[tuple[Expr, float], list[int]] = {}
        self._index_by_node: dict[Expr, int] = {}
        self._is_row_node: dict[Expr, bool] = {}
        self._linear_forms: dict[Expr, dict[Expr, Expr]] = {}
        self._inputs = {name: self._add_step("input", value=name) for name in (*scalars, *columns)}
        self.scalar_inputs = [self._inputs[name] for name in scalars]
        self.column_inputs = [self._inputs[name] for name in columns]
        self._one, self._zero = self.lower(ONE), self.lower(ZERO)

    def lower(self, expr: Expr) -> int:
        """Return the index of the step that computes `expr`. Assembly drops unused steps."""
        if expr not in self._index_by_node:
            for node in walk_graph([expr], skip=self._index_by_node.__contains__):
                # A product's consumer lowers its factors, and may never need the full product.
                if node not in self._index_by_node and (node is expr or node.op != "product"):
                    self._index_by_node[node] = self._lower_node(node)
        return self._index_by_node[expr]

    def lower_by_row(self, expr: Expr) -> int:
        """Call `lower`, and broadcast a scalar result to a column."""
        return self._broadcast(self.lower(expr))

    def _lower_node(self, node: Expr) -> int:
        if node.op == "constant":
            return self._add_step("constant", value=node.data)
        if node.op == "symbol":
            return self._inputs[node.data]
        if node.op == "total":
            return self._lower_row_sum(*node.args)
        if node.op == CUSTOM_DERIVATIVE:  # its other operands serve only its derivatives
            return self.lower(node.args[0])
        if node.op == "exp":
            form = self._get_linear_form(node.args[0])
            if len(row_parts := [part for part in form if part is not ONE]) == 1:
                scale, offset = self.lower(form[row_parts[0]]), self.lower(form.get(ONE, ZERO))
                return self._add_step("exp", [self.lower(row_parts[0])], [scale, offset])
            return self._add_step("exp", [self.lower(node.args[0])], [self._one, self._zero])
        if node.op not in ("sum", "product"):
            operands = [self.lower(arg) for arg in node.args]
            if self._is_by_row(node):
                operands = [self._broadcast(operand) for operand in operands]
            return self._add_step(node.op, operands)
        if self._is_by_row(node):
            return self._lower_linear_form(self._get_linear_form(node))
        if node.op == "product":
            return self._multiply_steps(self._lower_factors(node))
        terms = zip(node.data[1], node.args, strict=True)
        return self._lower_linear_form(
            {ONE: as_expr(node.data[0])} | {t: as_expr(c) for c, t in terms}
        )

    def _is_by_row(self, expr: Expr) -> bool:
        cache = self._is_row_node
        if expr not in cache:
            for node in walk_graph([expr], skip=cache.__contains__):
                inherited = node.op != "total" and any(cache[arg] for arg in node.args)
                cache[node] = inherited or (node.op == "symbol" and node.data in self._columns)
        return cache[expr]

    def _get_linear_form(self, expr: Expr) -> dict[Expr, Expr]:
        """Write `expr` as Σ scalar × row part, keyed by row part. The key ONE has the constant."""
        if expr not in self._linear_forms:
            self._linear_forms[expr] = self._find_linear_form(expr)
        return self._linear_forms[expr]

    def _find_linear_form(self, expr: Expr) -> dict[Expr, Expr]:
        if not self._is_by_row(expr):
            return {ONE: expr}
        if expr.op == "sum":
            parts = defaultdict(list, {ONE: [as_expr(expr.data[0])]})
            for coefficient, term in zip(expr.data[1], expr.args, strict=True):
                for part, scalar in self._get_linear_form(term).items():
                    parts[part].append(coefficient * scalar)
            return {part: s for part, terms in parts.items() if (s := add(terms)) is not ZERO}
        factors = get_factors(expr)
        scalar = multiply(pair for pair in factors if not self._is_by_row(pair[0]))
        part = multiply(pair for pair in factors if self._is_by_row(pair[0]))
        if part.op == "sum":
            return {inner: scalar * c for inner, c in self._get_linear_form(part).items()}
        return {part: scalar}

    def _lower_linear_form(self, form: dict[Expr, Expr]) -> int:
        """Lower Σ scalar × part, with one fused operation per term."""
        offset = self.lower(form.get(ONE, ZERO))
        terms = [
            (self.lower(c), self._lower_product(part, 2))
            for part, c in form.items()
            if part is not ONE
        ]
        if not terms:
            return self._broadcast(offset)
        terms.sort(key=lambda term: (len(term[1]), term[0] != self._one))
        scale, factors = terms.pop(0)
        needs_no_scaling = offset == self._zero or (terms and len(terms[0][1]) == 1)
        if scale == self._one and len(factors) == 1 and needs_no_scaling:
            result = factors[0]
        else:
            op = "affine" if len(factors) == 1 else "multiply"
            result, offset = self._add_step(op, factors, [scale, offset]), self._zero
        for scale, factors in terms:
            op = "axpy" if len(factors) == 1 else "multiply_add"
            result, offset = self._add_step(op, [*factors, result], [scale, offset]), self._zero
        return result

    def _lower_row_sum(self, expr: Expr, weight: Expr) -> int:
        result = self._zero
        for unweighted, scalar in self._get_linear_form(expr).items():
            part = unweighted if weight is ONE else unweighted * weight
            if part.op == "log":
                summed = self._add_step("sum_log", [self.lower(part.args[0])])
            else:
                factors = (
                    [self._broadcast(self._one)] if part is ONE else self._lower_product(part, 3)
                )
                summed = self._add_step(REDUCTIONS[len(factors) - 1], factors)
            operands = [self.lower(scalar), summed, result]
            result = self._add_step("multiply_add", operands, [self._one, self._zero])
        return result

    def _lower_product(self, part: Expr, max_step_count: int) -> list[int]:
        """Return at most `max_step_count` steps whose product is `part`."""
        steps = self._lower_factors(part)
        merged_count = max(1, len(steps) - max_step_count + 1)
        return [self._multiply_steps(steps[:merged_count]), *steps[merged_count:]]

    def _lower_factors(self, part: Expr) -> list[int]:
        """Return steps whose product is `part`, starting with those most likely to be shared."""
        steps = []
        ranked = sorted(
            get_factors(part), key=lambda f: (f[0].names.isdisjoint(self._parameters), f[1] > 0)
        )
        for factor in ranked:
            if factor not in self._steps_by_power:
                self._steps_by_power[factor] = self._lower_power(*factor)
            steps += self._steps_by_power[factor]
        return steps

    def _lower_power(self, base: Expr, exponent: float) -> list[int]:
        if base.op == "exp" and (exponent < 0 or exponent % 1):
            unit = exponent if exponent % 1 else -1.0
            return self._expand_power(self.lower(exp(unit * base.args[0])), round(exponent / unit))
        if exponent % 0.5:
            return [
                self._add_step(
                    "exp", [self.lower(log(base))], [self.lower(as_expr(exponent)), self._zero]
                )
            ]
        step = self.lower(base)
        if exponent < 0:
            step = self._add_step("reciprocal", [step])
        root = [self._add_step("sqrt", [step])] if exponent % 1 else []
        return self._expand_power(step, int(abs(exponent))) + root

    def _expand_power(self, step: int, count: int) -> list[int]:
        """Return steps whose product is `step` to the power `count`, by repeated squaring."""
        odd_factors = []
        while count > 3:
            odd_factors += [step] * (count % 2)
            step, count = self._multiply_steps([step, step]), count // 2
        return [step] * count + odd_factors

    def _multiply_steps(self, factors: list[int]) -> int:
        result = factors[0]
        for factor in factors[1:]:
            result = self._add_step("multiply", [result, factor], [self._one, self._zero])
        return result

    def _broadcast(self, step: int) -> int:
        return step if self.is_by_row[step] else self._add_step("fill", (), [self._one, step])

    def _add_step(
        self,
        op: str,
        operands: Sequence[int] = (),
        scalars: Sequence[int] = (),
        value: float | str = 0.0,
    ) -> int:
        fields = op, tuple(operands), tuple(scalars), value
        index = self._index_by_step.setdefault(fields, len(self.steps))
        if index == len(self.steps):
            self.steps.append(Step._make(fields))
            is_by_row = (
                op == "fill" or value in self._columns or any(map(self._is_step_by_row, operands))
            )
            self.is_by_row.append(is_by_row and op not in REDUCTIONS)
            inputs = map(self.depends_on_parameters.__getitem__, fields[1] + fields[2])
            self.depends_on_parameters.append(value in self._parameters or any(inputs))
        return index
