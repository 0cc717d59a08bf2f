"""The functions that a graph can contain, each with its partial derivatives.

Their values come from the C++ operation of the same name.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple

from rootn.formula.graph import (
    Expr,
    Operand,
    add,
    as_expr,
    call,
    get_factors,
    rewrite_graph,
    split_scale,
)

# An operation's name enters the sort key of its nodes, so renaming one changes the rounding.
STOP_GRADIENT = "hold"
CUSTOM_DERIVATIVE = "stated"  # see `symmetric.py`
# Above it the series needs thousands of terms, and a normal approximation errs by under 1e-7.
MAX_GAMMA_SERIES_SHAPE = 1e5


class Function(NamedTuple):
    partials: Callable[..., Sequence[Operand]]  # (value, *arguments) -> one per argument
    symmetry: Literal["odd", "even"] | None = None


def exp(x: Operand) -> Expr:
    return call("exp", x)


def log(x: Operand) -> Expr:
    return call("log", x)


def where(condition: Operand, then: Operand, otherwise: Operand) -> Expr:
    """Select `then` where `condition` is nonzero. The branch that is not selected may be NaN."""
    return call("where", condition, then, otherwise)


def less(a: Operand, b: Operand) -> Expr:
    """Return 1 where a < b, and 0 elsewhere."""
    return call("less", a, b)


def sign(x: Operand) -> Expr:
    return less(0, x) - less(x, 0)


def expit(x: Expr) -> Expr:
    """1 / (1 + exp(−x)), in a form whose derivatives never overflow."""
    is_negative = less(x, 0)
    exp_neg_abs = exp(where(is_negative, x, -x))
    return where(is_negative, exp_neg_abs, 1) / (1 + exp_neg_abs)


def match_expit(expr: Expr) -> Expr | None:
    """Return x if `expr` is ``expit(x)``, and otherwise None."""
    tests = [factor.args[0] for factor, _ in get_factors(expr) if factor.op == "where"]
    return next((t.args[0] for t in tests if t.op == "less" and expit(t.args[0]) is expr), None)


def softplus(x: Expr) -> Expr:
    """log(1 + exp(x)), without overflow."""
    is_negative = less(x, 0)
    return where(is_negative, 0, x) + call("log1p", exp(where(is_negative, x, -x)))


def log_complement(x: Expr) -> Expr:
    """log(1 − exp(x)), for x < 0."""
    return where(less(x, -1), call("log1p", -exp(x)), log(-call("expm1", x)))


def xlogy(x: Expr, y: Expr) -> Expr:
    """x log y, which is 0 where x is 0, even if y is 0 too."""
    return x * log(y) if y.op == "exp" else where(x, x * log(y), 0)


def log_sum_exp(logs: Sequence[Expr], weights: Sequence[Operand]) -> Expr:
    """log Σ weight × exp(term). Terms may be −inf, and weights 0."""
    pairs = list(zip(logs, weights, strict=True))
    shift = as_expr(-1e300)
    for term, weight in pairs:
        shift = call("max", shift, term + log(weight + 1e-300))
    shift = stop_gradient(shift)  # any shift gives the same value, so it needs no derivative
    return shift + log(add(weight * exp(difference(term, shift)) for term, weight in pairs))


def log_ndtr(x: Operand) -> Expr:
    """The logarithm of the standard normal cdf."""
    return call("log_ndtr", x)


def log_gamma_tails(shape: Operand, x: Operand) -> tuple[Expr, Expr]:
    """The logarithms of the regularised incomplete gamma functions P and Q."""
    shape, x = as_expr(shape), as_expr(x)
    is_large = less(MAX_GAMMA_SERIES_SHAPE, shape)
    z = 3 * shape**0.5 * (call("expm1", log(x / shape) / 3) + 1 / (9 * shape))  # Wilson–Hilferty
    arguments = 0, where(is_large, 1, shape), x
    return (
        where(is_large, log_ndtr(z), call("log_gamma_p", *arguments)),
        where(is_large, log_ndtr(-z), call("log_gamma_q", *arguments)),
    )


def floor(x: Operand) -> Expr:
    return call("floor", x)


def stop_gradient(x: Operand) -> Expr:
    """Return x, with all its derivatives treated as 0."""
    return call(STOP_GRADIENT, x)


def sum_rows(x: Operand, weight: Operand = 1) -> Expr:
    """Σ weight × x over all rows, which is a scalar. `weight` must not depend on parameters."""
    return call("total", x, weight)


def difference(a: Operand, b: Operand) -> Expr:
    """a − b as one operation. A flat sum could reorder it, and lose digits if a ≈ b is large."""
    return call("difference", a, b)


def log_abs(x: Expr) -> Expr:
    """log|x| as a sum over the factors of x, so that each can be hoisted on its own."""
    scale, rest = split_scale(x)
    terms = [log(abs(scale))]
    for factor, exponent in get_factors(rest):
        is_positive = factor.op in ("exp", "abs") or exponent % 1 != 0
        terms.append(exponent * log(factor if is_positive else call("abs", factor)))
    return add(terms)


def split_logs(expr: Expr, positive: Iterable[Expr]) -> Expr:
    """Move the factors in `positive`, and other positive ones, out of each log of a product."""
    positive_factors = set(positive)

    def split_log(_: Expr, node: Expr) -> Expr:
        if node.op != "log":
            return node
        scale, rest = split_scale(node.args[0])
        terms, remainder = [log(abs(scale))], as_expr(math.copysign(1, scale))
        for factor, exponent in get_factors(rest):
            if factor in positive_factors or factor.op == "exp" or exponent % 1:
                terms.append(exponent * log(factor))
            else:
                remainder *= factor**exponent
        if remainder.op == "product" and all(exponent < 0 for exponent in remainder.data):
            return add(terms) - log(1 / remainder)
        return add(terms) + log(remainder)

    return rewrite_graph(expr, split_log)


def _create_derivative_family(name: str) -> Function:
    """Describe a function whose first operand is a constant: the order of the derivative."""
    return Function(lambda _, order, x: (0, call(name, order + 1, x)))


def _create_gamma_tail(name: str, sign: int) -> Function:
    """Describe a derivative in the shape, of a constant order, of a log incomplete gamma."""

    def build_partials(_: Expr, order: Expr, shape: Expr, x: Expr) -> Sequence[Operand]:
        tails = [call(name, k, shape, x) for k in range(4)]
        # The tail's derivative in x is ±exp(h), and h1 to h3 are those of h in the shape.
        h = (shape - 1) * log(x) - x - call("lgamma", shape) - tails[0]
        h1, h2, h3 = (-call("polygamma", k, shape) - tails[k + 1] for k in range(3))
        h1 += log(x)
        factors: list[Expr | float] = [1, h1, h2 + h1**2, h3 + 3 * h1 * h2 + h1**3, math.nan]
        factor = factors[min(int(order.data), 4)]
        return 0, call(name, order + 1, shape, x), sign * exp(h) * factor

    return Function(build_partials)


_STEP = Function(lambda _, a, b: (0, 0))
_ERF_NORMALIZER = 2 / math.sqrt(math.pi)

# "where" and "total" (`sum_rows`) are linear in their operands; `derivatives.py` handles them.
FUNCTIONS: dict[str, Function] = {
    "exp": Function(lambda f, x: (f,)),
    "expm1": Function(lambda _, x: (exp(x),)),
    "log": Function(lambda _, x: (1 / x,)),
    "log1p": Function(lambda _, x: (1 / (1 + x),)),
    "abs": Function(lambda _, x: (sign(x),), "even"),
    "sin": Function(lambda _, x: (call("cos", x),), "odd"),
    "cos": Function(lambda _, x: (-call("sin", x),), "even"),
    "tan": Function(lambda f, x: (1 + f**2,), "odd"),
    "sinh": Function(lambda _, x: (call("cosh", x),), "odd"),
    "cosh": Function(lambda _, x: (call("sinh", x),), "even"),
    "tanh": Function(lambda f, x: (1 - f**2,), "odd"),
    "asin": Function(lambda _, x: ((1 - x**2) ** -0.5,), "odd"),
    "acos": Function(lambda _, x: (-((1 - x**2) ** -0.5),)),
    "atan": Function(lambda _, x: (1 / (1 + x**2),), "odd"),
    "asinh": Function(lambda _, x: ((1 + x**2) ** -0.5,), "odd"),
    "erf": Function(lambda _, x: (_ERF_NORMALIZER * exp(-(x**2)),), "odd"),
    "erfc": Function(lambda _, x: (-_ERF_NORMALIZER * exp(-(x**2)),)),
    "gamma": Function(lambda f, x: (f * call("polygamma", 0, x),)),
    "lgamma": Function(lambda _, x: (call("polygamma", 0, x),)),
    **{
        name: _create_derivative_family(name)
        for name in ("polygamma", "stirling", "log1p_ratio", "expm1_ratio")
    },
    "log_ndtr": Function(lambda f, x: (exp(-0.5 * x**2 - f) / math.sqrt(2 * math.pi),)),
    "log_gamma_p": _create_gamma_tail("log_gamma_p", 1),
    "log_gamma_q": _create_gamma_tail("log_gamma_q", -1),
    "log_i0e": Function(lambda _, x: (-call("bessel_gap", x),)),
    "bessel_gap": Function(lambda f, x: (f**2 - 2 * f + (1 - f) / x,)),
    "floor": Function(lambda _, x: (0,)),
    STOP_GRADIENT: Function(lambda _, x: (0,)),
    "min": Function(lambda _, a, b: (less(a, b), 1 - less(a, b))),
    "max": Function(lambda _, a, b: (less(b, a), 1 - less(b, a))),
    "difference": Function(lambda _, a, b: (1, -1)),
    "less": _STEP,
    "less_equal": _STEP,
    "equal": _STEP,
}


def _create_builder(name: str, arity: int = 1) -> tuple[int, Callable[..., Expr]]:
    return arity, lambda *args: call(name, *args)


# The functions that formulas may call: name -> (number of arguments, builder).
USER_FUNCTIONS: dict[str, tuple[int, Callable[..., Expr]]] = {
    **{
        name: _create_builder(name)
        for name in (
            *("exp", "expm1", "log", "log1p", "abs", "erf", "erfc", "gamma", "lgamma"),
            *("floor", "log_ndtr"),
            *("sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan", "asinh"),
        )
    },
    "min": _create_builder("min", 2),
    "max": _create_builder("max", 2),
    "where": (3, where),
    "sign": (1, sign),
    "sqrt": (1, lambda x: x**0.5),
    "pow": (2, lambda x, y: x**y),
    "log2": (1, lambda x: log(x) / math.log(2)),
    "log10": (1, lambda x: log(x) / math.log(10)),
    "expit": (1, expit),
    "softplus": (1, softplus),
    "logit": (1, lambda p: log(p) - call("log1p", -p)),
    "digamma": (1, lambda x: call("polygamma", 0, x)),
}
