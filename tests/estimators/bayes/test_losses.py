import pytest

import rootn as rn

L = rn.loss


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (L.Quadratic(), 25),
        (L.Absolute(), 7),
        (L.Power(0.5), 5**0.5),
        (L.ZeroOne(4.9), 1),
        (L.ZeroOne(5), 0),
        (L.Huber(2), 8),
        (L.Huber(6), 12.5),
        (L.Quantile(0.1), 0.9 * 3 + 0.1 * 4),
        (L.Formula("r + u1 * u2**2"), 53),
    ],
)
def test_loss_equals_its_formula(loss, expected):
    assert loss([3, -4]) == pytest.approx(expected)


ADMISSIBLE = [
    L.Quadratic(),
    L.Absolute(),
    L.Power(0.1),
    L.Power(30),
    L.ZeroOne(1),
    L.Huber(1),
    L.Quantile(0.5),
]


@pytest.mark.parametrize("dim", [1, 2, 7])
@pytest.mark.parametrize("loss", [*ADMISSIBLE, L.Formula("1 - exp(-r**2)")], ids=repr)
def test_admissible_losses_pass(loss, dim):
    assert loss.check(dim).violations == {}
    assert loss.check(dim)


@pytest.mark.parametrize(
    ("text", "condition"),
    [
        ("r**2 - r", "non-negative"),
        ("1 + r", "zero at the origin"),
        ("r > 0", "zero at the origin"),
        ("r + u1/2", "symmetric"),
        ("sqrt(abs(u1)) + sqrt(abs(u2))", "convex sublevel sets"),
        ("(u1 - u2)**2", "bounded sublevel sets"),
        ("cosh(r) - 1", "polynomial growth"),
        ("min(u1**2, 1) + 2*min(u2**2, 1)", "A5"),
        ("r**2 * exp(-r)", "C1"),
    ],
)
def test_each_condition_gets_a_counter_example(text, condition):
    report = L.Formula(text).check(2)
    assert not report
    assert "w(" in report.violations[condition]


@pytest.mark.parametrize(
    "create_loss",
    [lambda: L.Power(0), lambda: L.Quantile(1), lambda: L.ZeroOne(-1), lambda: L.Formula("x**2")],
)
def test_invalid_arguments_are_refused(create_loss):
    with pytest.raises(rn.ModelError):
        create_loss()
