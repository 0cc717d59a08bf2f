"""Default fits against optima and errors that were found independently."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rootn as rn


def assert_estimates(fit, expected):
    """`expected` has an estimate and its standard error by name."""
    values, errors = np.transpose(list(expected.values()))
    assert_allclose(fit.params[list(expected)], values, rtol=1e-6)
    assert_allclose(fit.se[list(expected)], errors, rtol=5e-5)


@pytest.mark.parametrize(
    ("data", "dist", "n", "stationary", "estimated"),
    [
        ("earthquakes", rn.dist.Poisson(), 2, -342.31826679, -341.87870101),
        ("earthquakes", rn.dist.Poisson(), 3, -329.46027626, -328.52748338),
        ("earthquakes", rn.dist.Poisson(), 4, -327.83158534, -326.28501624),
        ("waiting_times", rn.dist.Normal(), 2, -1092.79408328, -1092.39946808),
        ("sp500", rn.dist.Normal(), 2, -3493.73369307, -3492.98750216),
    ],
)
def test_default_fit_reaches_the_best_known_optimum(request, data, dist, n, stationary, estimated):
    y = request.getfixturevalue(data)
    assert rn.HMM(dist, n).fit(y).loglik == pytest.approx(stationary, abs=1e-7)
    assert rn.HMM(dist, n, "estimate").fit(y).loglik == pytest.approx(estimated, abs=1e-7)


def test_earthquakes_with_two_states_match_the_reference(earthquakes):
    expected = {
        "rate[0]": (15.472277, 0.702561),
        "rate[1]": (26.125439, 1.36012),
        "P[0,1]": (0.065959362, 0.0354223),
        "P[1,0]": (0.12850915, 0.0637731),
    }
    assert_estimates(rn.HMM(rn.dist.Poisson(), 2).fit(earthquakes), expected)


def test_earthquakes_with_three_states_have_a_transition_of_exactly_zero(earthquakes):
    fit = rn.HMM(rn.dist.Poisson(), 3).fit(earthquakes)
    expected = {
        "rate[0]": (13.145744, 0.660454),
        "rate[1]": (19.721054, 0.870192),
        "rate[2]": (29.714448, 1.67979),
    }
    assert_estimates(fit, expected)
    assert fit.params["P[2,0]"] == 0
    assert list(fit.at_bound) == ["P[2,0]"]
    assert np.isnan(fit.se["P[2,0]"])


def test_geyser_has_no_two_short_waits_in_a_row(waiting_times):
    fit = rn.HMM(rn.dist.Normal(), 2).fit(waiting_times)
    assert_estimates(fit, {"mean[0]": (59.212598, 0.972066), "mean[1]": (82.484, 0.49462)})
    assert_allclose(fit.params[["sd[0]", "sd[1]"]], [9.2378412, 6.2173572], rtol=1e-6)
    assert fit.params["P[0,1]"] == 1


def test_sp500_has_high_and_low_volatility_states(sp500):
    fit = rn.HMM(rn.dist.Normal(), 2).fit(sp500)
    assert_estimates(fit, {"sd[0]": (1.3285748, 0.0416779), "sd[1]": (0.61091835, 0.017267)})


def test_fed_funds_switching_mean_matches_the_reference(fed_funds):
    fit = rn.HMM(rn.dist.Normal(), 2, shared=["sd"]).fit(fed_funds)
    assert fit.loglik == pytest.approx(-508.63591764, abs=1e-7)
    assert_estimates(fit, {"mean[0]": (3.708770, 0.1767083), "mean[1]": (9.556793, 0.2999889)})
    # From statsmodels' filter, with its optimiser run to a gradient of 1e-11.
    assert_allclose(fit.forecast(4).mean[[0, 3]], [3.8135065, 4.0866783], atol=1e-6)


def test_fed_funds_switching_lag_matches_the_reference(fed_funds):
    model = rn.HMM(rn.dist.Normal("c + phi*lag"), 2, shared=["sd"], covariates=["lag"])
    fit = model.fit(fed_funds[1:], covariates={"lag": fed_funds[:-1]})
    assert fit.loglik == pytest.approx(-264.71068854, abs=1e-7)
    assert_estimates(fit, {"phi[0]": (0.763142, 0.0337234), "phi[1]": (1.061174, 0.0185032)})
    assert_allclose(fit.params[["c[0]", "c[1]"]], [0.724457, -0.098876], atol=2e-6)
