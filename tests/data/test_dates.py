"""Which labels are the time, and how text is parsed as dates."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from arch.data import sp500

import rootn as rn
from rootn.data.reader import read_table

GBM, OU = rn.Diffusion.gbm(), rn.Diffusion.ou()
MONTHS = pd.date_range("1990-01-01", periods=60, freq="MS")
HOURS = pd.date_range("2021-03-01", periods=500, freq="h")


def read_series(data, **options):
    return read_table(data, ["x"], has_grid=True, **options)


def create_reversed_series(labels):
    return pd.Series(np.arange(len(labels), dtype=float), labels).iloc[::-1]


@pytest.mark.parametrize("date_format", ["%m/%d/%Y", "%d.%m.%Y", "%d-%b-%y"])
@pytest.mark.parametrize("read_csv", [pd.read_csv, pl.read_csv])
def test_newest_first_csv_forecasts_from_the_last_close(read_csv, date_format):
    price = sp500.load()["Adj Close"][-600:]
    fit = GBM.fit(read_csv(io.StringIO(price[::-1].to_csv(date_format=date_format))), dt=1 / 252)
    np.testing.assert_allclose(fit.params, GBM.fit(price.to_numpy(), dt=1 / 252).params)
    assert fit.forecast(1, paths=200).mean[0] == pytest.approx(2506.85, rel=0.002)


@pytest.mark.parametrize(
    "labels",
    [
        *map(
            MONTHS.strftime, ["%Y-%m", "%YM%m", "%b %Y", "%b-%y", "%m/%Y", "%m/%d/%Y", "%d/%m/%Y"]
        ),
        *map(HOURS.strftime, ["%m/%d/%Y %I:%M %p", "%d.%m.%Y %H:%M:%S", "%a, %d %b %Y %H:%M GMT"]),
        MONTHS.strftime("%Y%m").astype(int),
        *map(HOURS.strftime, ["%a %b %d %H:%M:%S %Y", "%Y%m%d %H%M%S", "%Y_%m_%d_%H"]),
        MONTHS.strftime("%d%m%Y"),
        pd.Index(MONTHS.strftime("%y%m%d").astype(int), name="date"),
        pd.Index(MONTHS.strftime("%Y%m%d").astype(float), name="date"),
        pd.Index(HOURS.as_unit("ms").asi8, name="timestamp"),
        pd.Index(HOURS.strftime("%Y%m%d%H").astype(int), name="time"),
        pd.MultiIndex.from_arrays([MONTHS.year, MONTHS.month], names=["Year", "Month"]),
        MONTHS.to_period("M"),
        MONTHS.to_period("M").astype(object),
        pd.CategoricalIndex(MONTHS),
        pd.period_range("1990", periods=60, freq="Q").astype(str),
        pd.period_range("1990", periods=60, freq="W").astype(str),
        pd.date_range("1950", periods=70, freq="YE").strftime("%m/%d/%y"),
        HOURS - HOURS[0],
        (HOURS - HOURS[0]).astype(str),
        HOURS.tz_localize("UTC").tz_convert("America/New_York").astype(str),
    ],
    ids=lambda labels: str(labels[1]),
)
def test_labels_order_the_rows(labels):
    assert read_series(create_reversed_series(labels)).values[:, 0].tolist() == [
        *range(len(labels))
    ]


def test_date_and_time_columns_combine():
    frame = pd.DataFrame(
        {"Date": HOURS.strftime("%m/%d/%Y"), "Time": HOURS.strftime("%H:%M"), "x": range(500)}
    )
    assert read_series(frame[::-1]).times.equals(HOURS)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["01/02/2020", "03/04/2020", "02/07/2020"], "month first.*day first.*dayfirst=True"),
        ([*MONTHS.strftime("%m/%d/%Y"), "Total"], "'Total' at row 0, which does not parse"),
        (["2020-01-01 00:00+01:00", "2020-01-02 00:00"], "mixes times with a time zone"),
        (pd.Index([HOURS[0], HOURS[1].tz_localize("UTC")], dtype=object), "mixes times"),
        (pd.Index(range(1950, 2000), name="year"), "'year' runs backwards.*sort_index"),
        (HOURS[::24].strftime("%b %d"), "'Mar 21' at row 0, which does not parse"),
        (pd.Index(["week 1", "week 2"], name="Date"), "'Date' has text such as 'week 2'"),
        (pd.Index(np.flatnonzero(np.arange(70) % 7 < 5)[::-1], name="day"), "periodically.*freq="),
        (MONTHS.repeat(2), "repeated.*sequences="),
    ],
)
def test_ambiguous_or_invalid_labels_raise(labels, message):
    with pytest.raises(rn.DataError, match=message):
        read_series(create_reversed_series(labels))


def test_unnamed_integer_index_keeps_the_row_order():
    assert read_series(pd.Series([1.0, 2, 3], [9, 4, 1])).values[:, 0].tolist() == [1, 2, 3]


def test_masked_date_is_missing():
    dates = np.ma.masked_array(MONTHS.to_numpy(), np.arange(60) == 7)
    with pytest.raises(rn.DataError, match="NaT at row 7"):
        read_series(np.arange(60.0), times=dates)


def test_two_date_columns_need_times():
    x = OU.simulate([2, 1, 0.5], 60, seed=1, dt=0.1, x0=1)
    frame = pd.DataFrame({"observed": MONTHS, "revised": MONTHS[::-1], "x": x})[::-1]
    with pytest.raises(rn.DataError, match="times='observed'"):
        OU.fit(frame, dt=0.1)
    assert OU.fit(frame, dt=0.1, times="observed").loglik == OU.fit(x, dt=0.1).loglik


@pytest.mark.parametrize("levels", [[0, 1], [1, 0]])
def test_panel_is_several_sequences(levels):
    paths = OU.simulate([[1, 5, 0.3]] * 3, 60, seed=1, dt=1 / 12, x0=5)
    panel = pd.DataFrame(paths.T, index=MONTHS).stack().reorder_levels(levels)[::-1]
    expected = OU.fit(paths.ravel(), dt=1 / 12, lengths=[60] * 3)
    np.testing.assert_allclose(OU.fit(panel, dt=1 / 12).params, expected.params, rtol=1e-6)


@pytest.mark.parametrize("container", [pd.Series, pl.Series])
def test_event_times_keep_their_zone(container):
    hours = np.random.default_rng(0).exponential(size=50).cumsum()
    start = pd.Timestamp("2024-01-02", tz="Asia/Tokyo")
    events = container(pd.Series(start + pd.to_timedelta(hours, unit="h")))
    expected = rn.MMPP(1).fit(hours, window=(0, None)).loglik
    for bound in (start, start.tz_convert("UTC").isoformat(), "2024-01-02"):
        fit = rn.MMPP(1).fit(events, window=(bound, None), time_unit="1h")
        assert fit.loglik == pytest.approx(expected)
    with pytest.raises(rn.DataError, match="without a time zone"):
        rn.MMPP(1).fit(events, window=(start.tz_localize(None), None))


def test_evenly_spaced_integer_tick_times():
    model = rn.Nonsynchronous(state=["x", "y"], diffusion=[["s1", 0], ["c", "s2"]])
    times = [np.arange(0, 300, 3), np.arange(300)]
    values = model.simulate([1, 0.8, 0.6], seed=1, times=times)
    indexed = [
        pd.DataFrame({"second": t, "price": v}).set_index("second")["price"]
        for t, v in zip(times, values, strict=True)
    ]
    expected = model.fit(values, times=times).loglik
    assert model.fit(indexed).loglik == expected
    assert model.fit([series.rename_axis(None) for series in indexed]).loglik == expected


@pytest.mark.parametrize(("start", "unit"), [("1500-01-01", "s"), ("1700-01-01", "ns")])
def test_events_over_five_centuries_plot(start, unit):
    days = np.random.default_rng(0).integers(500 * 365, size=100).astype("timedelta64[D]")
    dates = pd.DatetimeIndex(np.datetime64(start) + days).as_unit(unit)
    fit = rn.MMPP(1).fit(dates, time_unit="365.25D")
    assert fit.params.iloc[0] == pytest.approx(99 / np.ptp(days.astype(float)) * 365.25)
    x = fit.plot().axes[0].lines[0].get_xdata().astype("datetime64[s]")
    assert abs(x[-1] - dates.as_unit("s").max().to_numpy()) <= np.timedelta64(1, "s")


def test_durations_plot_in_a_named_unit():
    x = np.random.default_rng(0).normal(size=100) + np.repeat([0, 5, 0, 5], 25)
    series = pd.Series(x, pd.timedelta_range(0, periods=100, freq="5min"))
    models = rn.HMM(rn.dist.Normal(), 2), rn.SwitchingAR(2, 1)
    for fit in (OU.fit(series, dt=1), *(model.fit(series) for model in models)):
        figure = fit.plot()
        assert "hours" in [axes.get_xlabel() for axes in figure.axes]
        assert figure.axes[0].lines[0].get_xdata()[-1] == 99 / 12
