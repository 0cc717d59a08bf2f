"""Parses formula text into a graph. Python's parser gives the syntax; nothing is executed."""

import ast
import math
import numbers
import operator
import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple, NoReturn

from rootn.errors import ModelError, suggest_name
from rootn.formula.functions import USER_FUNCTIONS, less
from rootn.formula.graph import Expr, as_expr, call, combine_terms, multiply, symbol
from rootn.validation import normalize_name

# These limits keep Python's parser within its recursion limit, and parsing fast.
MAX_LENGTH = 100_000
MAX_TOKENS = 10_000
MAX_NESTING = 50
TOKEN_WIDTH = 3  # columns per token in the placeholder text: the longest operator, and a space

_TOKEN = re.compile(
    r"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)
      | (?P<name>[^\W\d]\w*(?:\.[^\W\d]\w*|\[\s*(?:T\.)?\w+\s*(?:,\s*\w+\s*)*\])*|`[^`$~][^`]*`)
      | (?P<operator>\*\*|[<>=!]=|[-+*/^(),<>])
      | (?P<invalid>\S)""",
    re.VERBOSE,
)

# A chain such as a - b + c becomes one node at once, which takes time linear in its length.
_SUM_SIGNS: dict[type, float] = {ast.Add: 1.0, ast.Sub: -1.0}
_PRODUCT_EXPONENTS: dict[type, float] = {ast.Mult: 1.0, ast.Div: -1.0}
_BINARY_OPERATORS: dict[type, Callable[[Expr, Expr], Expr]] = {
    ast.Pow: operator.pow,
    ast.Lt: less,
    ast.Gt: lambda a, b: less(b, a),
    ast.LtE: lambda a, b: call("less_equal", a, b),
    ast.GtE: lambda a, b: call("less_equal", b, a),
    ast.Eq: lambda a, b: call("equal", a, b),
    ast.NotEq: lambda a, b: 1 - call("equal", a, b),
}


class Formula(NamedTuple):
    text: str  # normalised: single spaces, and ** for ^
    expr: Expr
    names: tuple[str, ...]  # in order of first appearance


def parse(source: object) -> Formula:
    """Parse text, or a finite number, as a formula."""
    if isinstance(source, str):
        return _parse_text(source)
    if isinstance(source, numbers.Real) and math.isfinite(source):
        return Formula(repr(float(source)).removesuffix(".0"), as_expr(float(source)), ())
    raise ModelError(f"A formula is text such as 'a + b*x', or a finite number, not {source!r}.")


@lru_cache(maxsize=1024)
def _parse_text(text: str) -> Formula:
    if len(text) > MAX_LENGTH:
        raise ModelError(f"A formula has {len(text):,} characters; the limit is {MAX_LENGTH:,}.")
    parser = _Parser(text)
    expr = parser.build_graph(parser.parse_syntax_tree())
    return Formula(" ".join(text.replace("^", "**").split()), expr, tuple(parser.names))


def _flatten_chain(root: ast.BinOp) -> list[tuple[float, ast.expr]]:
    """Return the operands of a sum or a product, each with its sign or exponent; else []."""
    number_by_operator = _SUM_SIGNS if type(root.op) in _SUM_SIGNS else _PRODUCT_EXPONENTS
    chain: list[tuple[float, ast.expr]] = []
    node: ast.expr = root
    while isinstance(node, ast.BinOp) and type(node.op) in number_by_operator:
        chain.append((number_by_operator[type(node.op)], node.right))
        node = node.left
    return [(1.0, node), *reversed(chain)] if chain else []


class _Parser:
    """Parses one formula.

    Python's parser receives only placeholders and operators, each `TOKEN_WIDTH` columns wide.
    Keywords such as `lambda` are therefore ordinary names, and each column identifies a token.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = list(_TOKEN.finditer(text))
        self.names: dict[str, None] = {}

    def parse_syntax_tree(self) -> ast.expr:
        self._check_tokens()
        words = [t[0].replace("^", "**") if t["operator"] else "_" for t in self.tokens]
        try:
            return ast.parse("".join(word.ljust(TOKEN_WIDTH) for word in words), mode="eval").body
        except SyntaxError as error:
            position = (error.offset - 1) // TOKEN_WIDTH if error.offset else len(words)
            is_past_end = position >= len(words)
            self._raise_error(
                position, "it ends too early" if is_past_end else "this operator is misplaced"
            )
        except RecursionError, MemoryError:
            self._raise_error(0, f"it is nested more than {MAX_NESTING} deep")

    def build_graph(self, root: ast.expr) -> Expr:
        values: list[Expr] = []
        stack: list[tuple[ast.expr, int, int | None]] = [(root, 0, None)]
        while stack:
            node, depth, arity = stack.pop()
            if arity is not None:
                args = [values.pop() for _ in range(arity)][::-1]
                values.append(self._require_finite(node, self._build_node(node, args)))
                continue
            if depth > MAX_NESTING:
                self._raise_error(node, f"it is nested more than {MAX_NESTING} deep")
            operands = self._get_operands(node)
            stack.append((node, depth, len(operands)))
            first_operand = operands[0] if isinstance(node, ast.BinOp) else None
            stack += [(arg, depth + (arg is not first_operand), None) for arg in reversed(operands)]
        return values[0]

    def _check_tokens(self) -> None:
        if not self.tokens:
            self._raise_error(0, "it is empty")
        if len(self.tokens) > MAX_TOKENS:
            self._raise_error(MAX_TOKENS, f"it has more than {MAX_TOKENS:,} tokens")
        open_positions: list[int] = []
        follows_value = False
        for position, token in enumerate(self.tokens):
            if token["invalid"]:
                self._raise_error(position, f"{token[0]!r} has no meaning in a formula")
            if follows_value and not token["operator"]:
                self._raise_error(position, "an operator such as * is missing")
            follows_value = not token["operator"] or token[0] == ")"
            if token[0] == "(":
                open_positions.append(position)
                if len(open_positions) > MAX_NESTING:
                    self._raise_error(position, f"it is nested more than {MAX_NESTING} deep")
            elif token[0] == ")":
                if not open_positions:
                    self._raise_error(position, "this bracket was never opened")
                open_positions.pop()
        if open_positions:
            self._raise_error(open_positions[-1], "this bracket is never closed")

    def _get_operands(self, node: ast.expr) -> list[ast.expr]:
        match node:
            case ast.Name():
                return []
            case ast.BinOp() if chain := _flatten_chain(node):
                return [operand for _, operand in chain]
            case ast.BinOp(left, op, right):
                if (
                    isinstance(op, ast.Pow)
                    and isinstance(left, ast.Name)
                    and self._get_token_text(left) == "e"
                ):
                    self._raise_error(left, "e would be read as a parameter; write exp(...)")
                return [left, right]
            case ast.UnaryOp(_, operand):
                return [operand]
            case ast.Compare(left, _, others):
                return [left, *others]
            case ast.Call(ast.Name() as function, args, []):
                name = self._get_token_text(function)
                if name not in USER_FUNCTIONS:
                    hint = " Write log." if name == "ln" else suggest_name(name, USER_FUNCTIONS)
                    self._raise_error(
                        node, f"{name} is not a function", f"{hint} To multiply, write *."
                    )
                if len(args) != USER_FUNCTIONS[name][0]:
                    self._raise_error(node, f"{name} takes {USER_FUNCTIONS[name][0]} argument(s)")
                return args
            case ast.Call(function):
                self._raise_error(
                    (function.end_col_offset or 0) // TOKEN_WIDTH + 1, "an operator is missing"
                )
        self._raise_error(node, "this is not a single value")

    def _build_node(self, node: ast.expr, args: list[Expr]) -> Expr:
        match node:
            case ast.BinOp(op=op) if chain := _flatten_chain(node):
                # Both functions take their operands from the end.
                pairs = [(number, arg) for (number, _), arg in zip(chain, args, strict=True)][::-1]
                if type(op) in _SUM_SIGNS:
                    return combine_terms(pairs)
                return multiply((arg, exponent) for exponent, arg in pairs)
            case ast.BinOp(op=op):
                return _BINARY_OPERATORS[type(op)](*args)
            case ast.UnaryOp(op=unary):
                return -args[0] if isinstance(unary, ast.USub) else args[0]
            case ast.Compare(ops=ops):
                comparisons = [
                    _BINARY_OPERATORS[type(op)](*args[i : i + 2]) for i, op in enumerate(ops)
                ]
                return math.prod(comparisons, start=as_expr(1))
            case ast.Call(func=function):
                return USER_FUNCTIONS[self._get_token_text(function)][1](*args)
        word = self._get_token_text(node)
        if self.tokens[node.col_offset // TOKEN_WIDTH]["number"]:
            return as_expr(float(word))
        if word in ("pi", "π"):
            return as_expr(math.pi)
        word = normalize_name(word.strip("`"))
        self.names[word] = None
        return symbol(word)

    def _require_finite(self, node: ast.expr, expr: Expr) -> Expr:
        constants = [expr.data] if expr.op == "constant" else []
        if expr.op == "sum":
            constants = [expr.data[0], *expr.data[1]]
        if not all(map(math.isfinite, constants)):
            self._raise_error(node, "this is not a finite number")
        return expr

    def _get_token_text(self, node: ast.expr) -> str:
        return normalize_name(self.tokens[node.col_offset // TOKEN_WIDTH][0])

    def _raise_error(self, location: ast.expr | int, reason: str, advice: str = "") -> NoReturn:
        position = location if isinstance(location, int) else location.col_offset // TOKEN_WIDTH
        column = self.tokens[position].start() if position < len(self.tokens) else len(self.text)
        excerpt_start = max(0, column - 60)
        excerpt = "".join(
            c if c.isprintable() else " " for c in self.text[excerpt_start : column + 30]
        )
        raise ModelError(
            f"Cannot read the formula at column {column + 1}: {reason}.{advice}\n"
            f"    {excerpt}\n    {' ' * (column - excerpt_start)}^"
        ) from None
