import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from rootn.formula import call, derivative, evaluate, symbol

X = symbol("x")
POSITIVE = [1e-6, 0.3, 1.2, 4.5, 9.99, 10, 37.2, 1e4]
AROUND_ZERO = [-0.9, -0.151, -0.149, -1e-7, 1e-3, 0.149, 0.151, 0.99, 1.01, 30]
CASES = {
    "lgamma": (call("lgamma", X), lambda x: mp.loggamma(x).real, [-2.5, *POSITIVE]),
    "stirling": (
        call("stirling", 0, X),
        lambda x: mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2,
        [*POSITIVE, 1e12],
    ),
    "log1p_ratio": (call("log1p_ratio", 0, X), lambda x: mp.log1p(x) / x, AROUND_ZERO),
    "expm1_ratio": (call("expm1_ratio", 0, X), lambda x: mp.expm1(x) / x, AROUND_ZERO),
    "log_ndtr": (call("log_ndtr", X), lambda x: mp.log(mp.ncdf(x)), [-4, 0.1, 3, 9]),
    "log_i0e": (call("log_i0e", X), lambda x: mp.log(mp.besseli(0, x)) - x, [0.1, 3, 49, 51]),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("order", range(4))
def test_special_functions_match_mpmath(name, order):
    expr, oracle, points = CASES[name]
    with mp.workdps(80):
        expected = [float(mp.diff(oracle, mp.mpf(x), order)) for x in points]
    graph = derivative(expr, *["x"] * order)
    by_row = evaluate([graph], {"x": points})[0]
    assert_allclose(by_row, expected, rtol=2e-12 * 10**order)
    assert_allclose([evaluate([graph], {"x": x})[0] for x in points], by_row, rtol=1e-10)


def test_special_functions_handle_poles_and_extreme_arguments():
    values = evaluate([call("lgamma", X)], {"x": [1, 2, 0, -1, np.inf, np.nan]})[0]
    assert values[:2].tolist() == [0, 0]
    assert not np.isfinite(values[2:]).any()
    tail_values = evaluate([call("log_ndtr", X)], {"x": [-31, -1e4]})[0]
    assert_allclose(tail_values, [float(mp.log(mp.ncdf(x))) for x in (-31, -1e4)], rtol=1e-15)
