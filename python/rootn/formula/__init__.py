"""Text -> graph -> derivatives -> tape."""

from rootn.formula.derivatives import Differentiator, derivative
from rootn.formula.functions import (
    difference,
    exp,
    less,
    log,
    log_abs,
    split_logs,
    sum_rows,
    where,
)
from rootn.formula.graph import ONE, ZERO, Expr, Operand, add, as_expr, call, substitute, symbol
from rootn.formula.parser import Formula, parse
from rootn.formula.tape import compile_tape, evaluate

__all__ = [
    "ONE",
    "ZERO",
    "Differentiator",
    "Expr",
    "Formula",
    "Operand",
    "add",
    "as_expr",
    "call",
    "compile_tape",
    "derivative",
    "difference",
    "evaluate",
    "exp",
    "less",
    "log",
    "log_abs",
    "parse",
    "split_logs",
    "substitute",
    "sum_rows",
    "symbol",
    "where",
]
