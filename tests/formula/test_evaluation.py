"""The tape against NumPy, SciPy and SymPy."""

import random

import numpy as np
import pytest
import sympy
from numpy.testing import assert_allclose
from scipy import special

from rootn.formula import compile_tape, derivative, evaluate, parse, sum_rows

ORACLES = {
    **{
        name: getattr(np, name)
        for name in [
            "exp",
            "expm1",
            "log",
            "log1p",
            "log2",
            "log10",
            "sqrt",
            "abs",
            "sign",
            "sin",
            "cos",
            "tan",
            "sinh",
            "cosh",
            "tanh",
        ]
    },
    **{name: getattr(special, name) for name in ["erf", "erfc", "expit"]},
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "asinh": np.arcsinh,
}
POSITIVE_ORACLES = {"gamma": special.gamma, "lgamma": special.gammaln, "digamma": special.digamma}
MAGNITUDES = np.concatenate(
    [np.geomspace(1e-300, 1e300, 301), np.linspace(0.01, 25, 333), [5e-324, 700, 800]]
)


@pytest.mark.parametrize("name", [*ORACLES, *POSITIVE_ORACLES])
def test_functions_match_numpy_over_the_float_range(name):
    x = (
        np.concatenate([MAGNITUDES, -MAGNITUDES, [0, np.inf, -np.inf]])
        if name in ORACLES
        else MAGNITUDES[:-3]
    )
    with np.errstate(all="ignore"):
        expected = (ORACLES | POSITIVE_ORACLES)[name](x)
    expr = parse(f"{name}(x)").expr
    assert_allclose(evaluate([expr], {"x": x})[0], expected, 2e-13, 1e-300)
    assert_allclose([evaluate([expr], {"x": v})[0] for v in x[::7]], expected[::7], 2e-13, 1e-300)


def generate_formula(rng, depth):
    if not depth:
        return rng.choice(["a", "b", "x", "x", "y", "2", "0.5"])
    u, v = generate_formula(rng, depth - 1), generate_formula(rng, rng.randrange(depth))
    return rng.choice(
        [
            f"({u} + {v})",
            f"({u} - {v})",
            f"({u})*({v})",
            f"({u})*({v})",
            f"({u})/(1 + ({v})**2)",
            f"({u})**3",
            f"exp(-({u})**2)",
            f"log(2 + ({u})**2)",
            f"sqrt(1 + ({u})**2)",
            f"sin({u})",
            f"tanh({u})",
            f"x**a*({u})",
            f"erf({u})",
            f"atan({u})",
        ]
    )


@pytest.mark.parametrize("seed", range(30))
def test_random_formulas_and_their_derivatives_match_sympy(seed):
    rng = random.Random(seed)
    text, names = generate_formula(rng, 3), rng.choices("abx", k=3)
    x, y = np.random.default_rng(seed).uniform(0.3, 2, (2, 37))
    values = {"a": 0.7, "b": -1.3, "x": x, "y": y}
    for order in range(4):
        exact = sympy.sympify(text)
        exact = exact.diff(*names[:order]) if order else exact
        expected = np.broadcast_to(
            sympy.lambdify(list(values), exact, "scipy")(*values.values()), 37
        )
        expr = derivative(parse(text).expr, *names[:order])
        assert_allclose(evaluate([expr], values)[0], expected, 1e-9, 1e-11)
        summed, _ = compile_tape(("a", "b"), ("x", "y"), (sum_rows(expr),)).evaluate(
            [0.7, -1.3], [x, y], 37
        )
        assert_allclose(summed, expected.sum(), 1e-9, 1e-10)


@pytest.mark.parametrize("name", [*ORACLES, *POSITIVE_ORACLES, "logit"])
def test_each_derivative_matches_differences(name):
    expr, x = parse(f"{name}(x)").expr, np.array([0.2, 0.45, 0.9])
    for _ in range(3):
        above, below = evaluate([expr], {"x": [x + 1e-6, x - 1e-6]})[0]
        expr = derivative(expr, "x")
        assert_allclose(evaluate([expr], {"x": x})[0], (above - below) / 2e-6, 1e-7, 1e-8)


@pytest.mark.parametrize("n", [1, 7, 8, 9, 255, 257, 16384, 40_001])
def test_row_sums_match_numpy_at_any_length(n):
    x = 10 ** np.random.default_rng(n).uniform(-300, 300, n)
    tape = compile_tape(
        (), ("x",), tuple(sum_rows(parse(f).expr) for f in ("log(x)", "1", "1/(1 + x)"))
    )
    assert_allclose(tape.evaluate([], [x], n)[0], [np.log(x).sum(), n, (1 / (1 + x)).sum()], 1e-12)


@pytest.mark.parametrize("special_value", [0, -1, np.nan, np.inf, 1e-310])
def test_sum_of_logarithms_keeps_special_values(special_value):
    x = np.append(np.full(99, 2.0), special_value)
    with np.errstate(all="ignore"):
        expected = np.log(x).sum()
    tape = compile_tape((), ("x",), (sum_rows(parse("log(x)").expr),))
    assert_allclose(tape.evaluate([], [x], 100)[0], expected, 1e-14)


def test_product_of_equal_roots_separates_its_scalar_from_its_column():
    x, expr = np.arange(1.0, 20), parse("sqrt(a*x) * (sqrt(a*x) * exp(x))").expr
    assert_allclose(evaluate([expr], {"a": 3.0, "x": x})[0], 3 * x * np.exp(x))
