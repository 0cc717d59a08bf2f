import random

import numpy as np
import pytest

import rootn as rn
from rootn.formula import evaluate, parse


def evaluate_text(text, **names):
    return evaluate([parse(text).expr], names)[0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("3*x^2+1", 13),
        ("-x**2", -4),
        ("x**3**2", 512),
        ("8/x/x", 2),
        ("x - -x", 4),
        ("x**-1", 0.5),
        ("1e-1*x + .5", 0.7),
        ("cos(pi*x)", 1),
        ("where(1 < x <= 2, 5, 6)", 5),
        ("max(x, 3) + min(x, 3)", 5),
        ("sqrt((-x)**2)", 2),
        ("(-x)**3", -8),
        ("x\n + 1", 3),
        ("007*x", 14),
    ],
)
def test_operators_have_mathematical_precedence(text, expected):
    assert evaluate_text(text, x=2) == pytest.approx(expected)


def test_name_is_a_function_only_when_called():
    formula = parse("gamma*gamma(beta) + lambda*E - I/S + σ + P[0, 1] + step.shape + None")
    assert formula.names == (
        "gamma",
        "beta",
        "lambda",
        "E",
        "I",
        "S",
        "σ",
        "P[0,1]",
        "step.shape",
        "None",
    )


def test_equivalent_unicode_names_are_the_same_parameter():
    model = rn.Diffusion("\N{MICRO SIGN} - x", "s", fixed={"\N{GREEK SMALL LETTER MU}": 1})
    assert model.parameters == ["s"]


@pytest.mark.parametrize(
    ("text", "column", "reason"),
    [
        ("a + * x", 5, "misplaced"),
        ("a*(x", 3, "never closed"),
        ("a*x)", 4, "never opened"),
        ("2x", 2, "operator"),
        ("a x", 3, "operator"),
        ("k(m - x)", 1, "not a function"),
        ("ln(x)", 1, "Write log"),
        ("exp(a, b)", 1, "takes 1"),
        ("a +", 4, "ends too early"),
        ("", 1, "empty"),
        ("a % b", 3, "no meaning"),
        ("x + 1/0", 5, "finite"),
        ("a, b", 1, "single value"),
        ("9**9**9**9", 4, "finite"),
        ("__import__('os').system('true')", 12, "no meaning"),
        ("a*e**x", 3, "exp"),
    ],
)
def test_error_points_at_its_column(text, column, reason):
    with pytest.raises(rn.ModelError, match=f"column {column}: .*{reason}"):
        parse(text)


@pytest.mark.parametrize(
    "text",
    [
        "x+" * 10**6 + "x",
        "x+" * 5000 + "x",
        "(" * 99 + "x" + ")" * 99,
        "-" * 999 + "x",
        "x**" * 900 + "x",
    ],
    ids=len,
)
def test_formula_past_the_limits_is_refused(text):
    with pytest.raises(rn.ModelError, match=r"limit|more than"):
        parse(text)


def test_long_sum_is_within_the_limits():
    assert evaluate_text("+".join(f"x**{k}" for k in range(400)), x=0.5) == pytest.approx(2)


def test_random_text_parses_or_is_a_model_error():
    tokens = [
        *"xy+-*/^(),<>=![].01e \0'µ",
        "**",
        "exp(",
        "where(",
        "max(",
        "1e308",
        "lambda",
        "pi",
        "x[0]",
    ]
    rng, parsed_count = random.Random(0), 0
    for _ in range(20_000):
        try:
            formula = parse("".join(rng.choices(tokens, k=rng.randint(1, 7))))
        except rn.ModelError:
            continue
        assert evaluate([formula.expr], dict.fromkeys(formula.names, np.ones(3))).shape[0] == 1
        parsed_count += 1
    assert parsed_count > 500
