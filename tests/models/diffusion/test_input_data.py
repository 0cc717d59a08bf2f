"""Any form of the same data gives the same fit, and invalid data an error that names the cause."""

import arch.data.wti
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rootn as rn

OU = rn.Diffusion.ou()
X = np.round(OU.simulate([2, 100, 30], 200, 0, dt=0.05, x0=100))
DATES = pd.date_range("2020-01-01", periods=200)
X_WITH_MISSING = np.where(np.arange(200) == 50, np.nan, X)


@pytest.mark.parametrize(
    "convert",
    [
        list,
        tuple,
        iter,
        pd.Series,
        pl.Series,
        pd.DataFrame,
        lambda x: x.astype(np.float32),
        lambda x: x.astype(np.uint8),
        lambda x: x.astype(">f8"),
        lambda x: x.astype(object),
        lambda x: x.repeat(2)[::2],
        lambda x: x[:, None],
        lambda x: pd.Series(x, dtype="Int64"),
        lambda x: pd.Series(x, DATES)[::-1],
        lambda x: pd.Series(x, DATES.astype(str)).sample(frac=1, random_state=0),
        lambda x: pd.Series(x, DATES.to_period("D"))[::-1],
        lambda x: pl.DataFrame({"day": DATES.to_numpy(), "price": x}).reverse(),
        lambda x: pd.DataFrame({"other": 1, "x": x}),
    ],
)
def test_any_container_gives_the_same_fit(convert):
    assert_array_equal(OU.fit(convert(X), dt=0.05).params, OU.fit(X, dt=0.05).params)


@pytest.mark.parametrize(
    "data",
    [
        np.ma.array(X, mask=np.isnan(X_WITH_MISSING)),
        pd.Series(X_WITH_MISSING).astype("Int64"),
        pl.Series(X_WITH_MISSING).fill_nan(None),
        [None if np.isnan(v) else v for v in X_WITH_MISSING],
    ],
)
def test_any_missing_value_marker_gives_the_same_fit(data):
    assert_array_equal(OU.fit(data, dt=0.05).params, OU.fit(X_WITH_MISSING, dt=0.05).params)


def test_dates_give_the_steps():
    oil = np.log(arch.data.wti.load()["DCOILWTICO"])
    observed = oil.dropna()
    expected = OU.fit(
        observed.to_numpy(), times=(observed.index - observed.index[0]).days / 365.25
    ).params
    for data in (oil, oil[::-1], observed, oil.tz_localize("UTC").tz_convert("America/New_York")):
        assert_allclose(OU.fit(data, time_unit="365.25D").params, expected, 1e-8)
    assert OU.fit(oil[::-1], time_unit="365.25D").residuals().index.equals(observed.index[1:])


def test_covariates_are_sorted_with_the_data():
    model = rn.Diffusion("a + b*x + c*z", "s", covariates=["z"])
    x, z = pd.Series(X, DATES), pd.DataFrame({"z": np.sin(np.arange(200))}, DATES)
    expected = model.fit(x, dt=1, covariates=z).params
    assert_array_equal(model.fit(x[::-1], dt=1, covariates=z[::-1]).params, expected)
    with pytest.raises(rn.DataError, match="another index"):
        model.fit(x, dt=1, covariates=z.shift(freq="1D"))
    with pytest.raises(rn.DataError, match=r"z is nan at 2020-01-01"):
        model.fit(x, dt=1, covariates=z.shift())


def test_mutating_the_data_does_not_change_the_fit():
    x = X.copy()
    fit = OU.fit(x, dt=0.05)
    before = fit.residuals()
    x[:] = 0
    assert_array_equal(fit.residuals(), before)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ([], "empty"),
        (pd.Series([], dtype=float), "empty"),
        (np.ones(50), "constant"),
        ([1, 2, np.inf, 3, 4, 2], "inf at row 2"),
        (["1", "2", "3"], "text '1' at row 0"),
        ("prices.csv", "single value"),
        (None, "single value"),
        (np.ones((50, 2)), r"shape \(50, 2\)"),
        (np.ones((4, 5, 1)), "shape"),
        ([1.0, 2, 4], "too few rows"),
        ([np.nan] * 9, "too few rows"),
        (X * 1j, "complex"),
        ([[1, 2], [3]], "differ in length"),
        (pd.Series(X, DATES[:100].repeat(2)), "2020-01-01.*repeated"),
    ],
)
def test_invalid_data_error_names_the_cause(data, cause):
    with pytest.raises(rn.DataError, match=cause):
        OU.fit(data, dt=0.05)


@pytest.mark.parametrize(
    ("model", "value", "cause"),
    [
        (rn.Diffusion.cir(), 0.0, "vanishes"),
        (rn.Diffusion.cir(), -0.01, "is undefined"),
        (rn.Diffusion.ckls(), 0.0, "vanishes"),
        (rn.Diffusion.ckls(), -0.01, "is undefined"),
        (rn.Diffusion.gbm(), 0.0, "vanishes"),
        (rn.Diffusion("a*log(x)", "s"), -1.0, "drift"),
    ],
)
def test_a_row_outside_the_domain_is_named(model, value, cause):
    with pytest.raises(rn.DataError, match=f"x is {value} at row 2, where .*{cause}"):
        model.fit([0.05, 0.02, value, 0.01, 0.03, 0.04, 0.02, 0.05], dt=1)


def test_invalid_row_is_reported_before_too_few_rows():
    with pytest.raises(rn.DataError, match="row 2"):
        rn.Diffusion("a + b*x", "s*sqrt(x)").fit([0.05, 0.02, 0, 0.01], dt=1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "Give dt="),
        ({"dt": 0}, "dt is 0"),
        ({"dt": np.nan}, "dt is nan"),
        ({"dt": "1D"}, "dt is '1D'"),
        ({"dt": 1, "times": np.arange(200)}, "not both"),
        ({"time_unit": "1D"}, "needs dates"),
        ({"times": np.arange(200) // 2}, "repeated"),
        ({"times": np.arange(7)}, "200 rows"),
        ({"times": DATES, "time_unit": "1 month"}, "fixed duration"),
        ({"dt": 1, "lengths": [100, 99]}, "add up"),
    ],
)
def test_invalid_time_option_error_names_the_cause(options, cause):
    with pytest.raises(ValueError, match=cause):
        OU.fit(X, **options)


@pytest.mark.parametrize(
    ("drift", "diffusion", "names"),
    [("a*b*x", "s", "a and b"), ("a + b - k*x", "s", "a and b"), ("m - x", "s1*s2", "s1 and s2")],
)
def test_a_redundant_parameter_is_named(drift, diffusion, names):
    with pytest.raises(rn.EstimationError, match=f"cannot identify {names}:.*Names were read as"):
        rn.Diffusion(drift, diffusion).fit(X, dt=0.05)


def test_data_without_noise_has_no_estimate():
    with pytest.raises(rn.EstimationError, match="unbounded"):
        rn.Diffusion("a", "s").fit(np.arange(50.0), dt=1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"covariates": ["z"]}, "'z' is declared, but no formula"),
        ({"drift": "a*X"}, "only in case"),
        ({"drift": "e**x"}, "write exp"),
        ({"bounds": {"sigma": (0, 1)}}, "bounds names 'sigma'"),
        ({"fixed": {"q": 1}}, "fixed names 'q'"),
        ({"parameters": ["a"]}, "use 's'"),
        ({"bounds": {"s": (1, 0)}}, "lower < upper"),
        ({"drift": ["a", "b"]}, "2 drift"),
        ({"scheme": "milstein"}, "choices"),
        ({"state": "t"}, "cannot name a state"),
    ],
)
def test_invalid_model_error_names_the_cause(arguments, cause):
    with pytest.raises(rn.ModelError, match=cause):
        rn.Diffusion(**{"drift": "a*x", "diffusion": "s"} | arguments)


def test_a_parameter_named_like_a_column_is_refused():
    with pytest.raises(rn.ModelError, match="'z' would be a parameter"):
        rn.Diffusion("z - x", "s").fit(X, dt=1, covariates={"z": X})
