"""Columns, covariates and groups are matched by their labels."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import rootn as rn

DATES = pd.date_range("2000", periods=120)
Z, NOISE = np.random.default_rng(0).normal(size=(2, 120))
Y = 2 * Z + 0.1 * NOISE
REGRESSION = rn.IID(rn.dist.Normal("b*z"), covariates=["z"])


@pytest.mark.parametrize("frame_type", [pd.DataFrame, pl.DataFrame, dict])
def test_dated_covariates_are_joined_by_date(frame_type):
    data = frame_type({"date": DATES[10:].to_numpy(), "y": Y[10:]})
    covariates = frame_type({"Date": DATES[::-1].strftime("%m/%d/%Y").tolist(), "Z": Z[::-1]})
    expected = REGRESSION.fit(Y[10:], covariates={"z": Z[10:]}).loglik
    assert REGRESSION.fit(data, covariates=covariates).loglik == expected


def test_covariates_are_joined_by_year_month_and_day():
    fields = pd.DataFrame({"year": DATES.year, "month": DATES.month, "day": DATES.day})
    model = rn.Diffusion("b*z", "s", covariates=["z"])
    fit = model.fit(fields.assign(y=Y), dt=1, covariates=fields.assign(z=Z)[::-1].to_dict("list"))
    assert fit.loglik == model.fit(Y, dt=1, covariates={"z": Z}).loglik


def test_covariates_without_a_date_of_the_data_raise():
    covariates = pd.DataFrame({"date": DATES.shift(1), "z": Z})
    with pytest.raises(rn.DataError, match="has no 2000-01-01"):
        REGRESSION.fit(pd.DataFrame({"date": DATES, "y": Y}), covariates=covariates)


def test_covariates_cover_absent_rows():
    model = rn.HMM(rn.dist.Normal(), 2, transition_covariates=["z"])
    params = dict.fromkeys(model.parameters, 1.0) | {"mean[0]": -1.0}
    y, z = pd.Series(Y, DATES).mask(np.arange(120) % 7 == 3), pd.DataFrame({"z": Z}, DATES)
    y.iloc[50:53] = np.nan
    expected = model.score(y, params, covariates=z)
    assert model.score(y.dropna(), params, covariates=z, freq="D") == pytest.approx(expected)
    with pytest.raises(rn.DataError, match=r"absent row.*freq='rows'"):
        model.score(y.dropna(), params, covariates=z[y.notna()], freq="D")


def test_covariates_without_data_take_any_frame():
    model = rn.HMM(rn.dist.Normal(), 2, transition_covariates=["z"])
    params = dict.fromkeys(model.parameters, 1.0) | {"mean[0]": -1.0}
    expected = model.information(params, covariates={"z": Z})
    assert model.information(params, covariates=pl.DataFrame({"Z": Z})).equals(expected)


def test_column_names_match_without_case_or_spaces():
    model = rn.IID(rn.dist.Product(step_length=rn.dist.Normal(), angle=rn.dist.Normal()))
    fit = model.fit(pd.DataFrame({" Angle": Z, "Step Length": Y + 100}))
    assert fit.params["step_length.mean"] == pytest.approx(Y.mean() + 100)
    with pytest.raises(rn.DataError, match="Select or rename"):
        model.fit(pd.DataFrame({"Angle": Z, "distance": Y}))


def test_duration_column_is_not_dropped():
    frame = pd.DataFrame({"unit": range(1, 121), "lifetime": pd.to_timedelta(Y**2, unit="h")})
    with pytest.raises(rn.DataError, match="unit and lifetime"):
        rn.IID(rn.dist.Weibull()).fit(frame)


@pytest.mark.parametrize("dtype", ["int64", "Int64", "int64[pyarrow]", "category"])
def test_large_integer_labels_stay_distinct(dtype):
    first = 1_700_000_000_000_000_001
    labels = pd.Series(first + np.repeat([0, 1], [30, 90]), dtype=dtype)
    model = rn.Diffusion.ou()
    expected = model.fit(Y, dt=1, lengths=[30, 90]).loglik
    assert model.fit(Y, dt=1, sequences=labels).loglik == expected
    fit = rn.IID(rn.dist.Categorical([first, first + 1])).fit(labels)
    assert fit.params.iloc[0] == pytest.approx(0.25)


def test_categorical_column_is_not_a_number():
    codes = pd.Series(np.arange(120) % 3, dtype="category")
    with pytest.raises(rn.DataError, match="covariate z is categorical"):
        REGRESSION.fit(Y, covariates={"z": codes})
    assert rn.IID(rn.dist.Categorical(3)).fit(codes).params.iloc[0] == pytest.approx(1 / 3)
