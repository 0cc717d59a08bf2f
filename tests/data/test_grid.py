"""Absent rows, trading calendars, `freq=` and `time_unit=`."""

import numpy as np
import pandas as pd
import pytest
from arch.data import sp500

import rootn as rn
from rootn.data.reader import read_table

GBM, OU, HMM = rn.Diffusion.gbm(), rn.Diffusion.ou(), rn.HMM(rn.dist.Normal(), 2)
PARAMS = {"mean": [0, 4], "sd": [1, 1], "P": [[0.95, 0.05], [0.05, 0.95]]}
DAYS = pd.date_range("2020-01-01", periods=400)
IRREGULAR = DAYS[0] + pd.to_timedelta(np.random.default_rng(0).exponential(size=400).cumsum(), "h")


def count_absent_rows(dates, **options):
    table = read_table(pd.Series(0.0, dates), ["x"], has_grid=True, **options)
    return len(table) - len(dates)


def create_sessions(day_count, *periods):
    days = pd.bdate_range("2021-03-01", periods=day_count)
    times = [pd.timedelta_range(start, end, freq="5min").to_numpy() for start, end in periods]
    return pd.DatetimeIndex(np.add.outer(days.to_numpy(), np.concatenate(times)).ravel())


@pytest.fixture(scope="module")
def price():
    return sp500.load()["Adj Close"]


@pytest.fixture(scope="module")
def series():
    """A daily series in which 30% of the rows are NaN."""
    values = HMM.simulate(PARAMS, len(DAYS), seed=1)
    values[1:-1][np.random.default_rng(0).random(len(DAYS) - 2) < 0.3] = np.nan
    return pd.Series(values, DAYS)


def test_absent_rows_are_missing_values(series):
    fit, expected = HMM.fit(series.dropna()), HMM.fit(series.to_numpy())
    np.testing.assert_allclose(fit.params, expected.params, rtol=1e-9)
    assert f"steps of 1 day. {series.isna().sum()} absent" in " ".join(fit.summary().split())
    assert fit.smooth().index.equals(series.dropna().index)
    np.testing.assert_allclose(fit.smooth(), expected.smooth()[series.notna()], atol=1e-9)


def test_freq_rows_takes_the_rows_as_consecutive(series):
    expected = OU.fit(series.dropna().to_numpy(), dt=1).loglik
    assert OU.fit(series.dropna(), dt=1, freq="rows").loglik == expected


def test_new_data_use_the_fitted_grid_after_loading(series, tmp_path):
    fit = HMM.fit(series)
    fit.save(tmp_path / "fit.json")
    loaded = rn.load(tmp_path / "fit.json")
    assert loaded.summary() == fit.summary()
    alternate_days = series.where(np.arange(len(series)) % 2 == 0)
    assert loaded.score(alternate_days[::2]) == pytest.approx(fit.score(alternate_days.to_numpy()))


def test_trading_calendars_are_consecutive_rows(price):
    sessions = create_sessions(30, ("9:30:00", "16:00:00"))
    is_holiday = sessions.normalize() == "2021-04-02"
    is_early_close = (sessions.normalize() == "2021-04-01") & (sessions.hour >= 13)
    for dates in (
        price.index,
        price.index[:30],
        price.resample("W").apply(lambda week: week.index[-1]).to_numpy(),
        price.resample("ME").apply(lambda month: month.index[-1]).to_numpy(),
        sessions[~is_holiday & ~is_early_close].tz_localize("America/New_York"),
        create_sessions(10, ("9:00:00", "11:30:00"), ("12:30:00", "15:00:00")),
        pd.date_range("2021", periods=300, freq=pd.offsets.CDay(weekmask="Sun Mon Tue Wed Thu")),
    ):
        assert count_absent_rows(pd.DatetimeIndex(list(dates))) == 0


def test_rows_absent_from_a_trading_calendar_are_missing(price):
    assert (
        count_absent_rows(create_sessions(10, ("9:30:00", "16:00:00")).delete([5, 200, 201])) == 3
    )
    assert count_absent_rows(pd.bdate_range("2020", periods=300).delete(range(100, 130))) == 30


def test_freq_declares_the_grid(price):
    dates = price.index[:300]
    assert count_absent_rows(dates, freq="B") == len(pd.bdate_range(dates[0], dates[-1])) - 300
    assert count_absent_rows(dates, freq="D") == (dates[-1] - dates[0]).days - 299
    with pytest.raises(rn.DataError, match="not a whole number of steps"):
        count_absent_rows(dates, freq="MS")
    with pytest.raises(rn.ModelError, match="freq is 'daily'"):
        count_absent_rows(dates, freq="daily")
    with pytest.raises(rn.DataError, match="freq= needs times"):
        OU.fit(price.to_numpy(), dt=1, freq="B")


def test_irregular_dates_raise(series):
    with pytest.raises(rn.DataError, match=r"neither a regular grid.*freq="):
        HMM.fit(series.set_axis(IRREGULAR))


def test_time_unit_counts_trading_days(price):
    fit = GBM.fit(price[::-1], time_unit="252B")
    np.testing.assert_allclose(fit.params, GBM.fit(price.to_numpy(), dt=1 / 252).params, rtol=1e-7)
    assert fit.params["sigma"] == pytest.approx(np.log(price).diff().std() * 252**0.5, rel=0.005)
    assert fit.forecast(2, paths=10).times == pytest.approx(np.array([5031, 5032]) / 252)
    assert "252B" in GBM.fit(price, time_unit="365.25D").summary()


def test_trading_days_refuse_weekend_rows(series):
    with pytest.raises(rn.DataError, match="counts trading days"):
        OU.fit(series, time_unit="252B")


@pytest.mark.parametrize(("time_unit", "dt"), [("MS", 1), ("ME", 1), ("QS", 1 / 3), ("YS", 1 / 12)])
def test_time_unit_counts_months(series, time_unit, dt):
    monthly = series.set_axis(pd.date_range("1980", periods=len(series), freq="MS")).dropna()
    expected = OU.fit(series.to_numpy(), dt=dt).params
    np.testing.assert_allclose(OU.fit(monthly, time_unit=time_unit).params, expected, rtol=1e-6)


@pytest.mark.parametrize("chunk_size", [3, 150])
def test_stream_does_not_depend_on_the_chunks(series, chunk_size):
    stream, observed = rn.RecursiveMLE().stream(HMM), series[:260].dropna()
    for begin in range(0, len(observed), chunk_size):
        stream.update(observed[begin : begin + chunk_size])
    expected = rn.RecursiveMLE().stream(HMM).update(series[: observed.index[-1]].to_numpy())
    np.testing.assert_allclose(stream.params, expected.params, rtol=1e-9)
    assert stream.nobs == len(observed)


def test_stream_refuses_a_panel_and_another_kind_of_time(series):
    stream = rn.RecursiveMLE().stream(HMM).update(series[:10])
    with pytest.raises(rn.DataError, match="with a time zone"):
        stream.update(series[10:20].tz_localize("UTC"))
    with pytest.raises(rn.DataError, match="sequences A and B"):
        stream.update(pd.concat({"A": series[10:20], "B": series[10:20]}))
