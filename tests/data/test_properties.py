"""A series gives the same fit in any container, date spelling, order and time zone."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr

import rootn as rn

ROW_COUNT = 160
TEXT_FORMATS = [
    *("%Y-%m-%d", "%Y/%m/%d", "%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%m/%d/%y", "%Y%m%d"),
    *("%d-%b-%y", "%b %d, %Y", "%d %B %Y"),
]
CONTAINERS = [
    lambda t, y: pd.Series(y, index=t),
    lambda t, y: pd.DataFrame({"Date": t, "value": y}),
    lambda t, y: pd.DataFrame({"value": y, "Date": t}).convert_dtypes(dtype_backend="pyarrow"),
    lambda t, y: pd.Series(y, pd.MultiIndex.from_product([["A"], t])),
    lambda t, y: {"Date": t.tolist(), "value": y.tolist()},
    lambda t, y: pl.DataFrame(pa.table({"Date": t, "value": y})),
    lambda t, y: pl.LazyFrame(pa.table({"Date": t, "value": y})),
    lambda t, y: pa.table({"Date": t, "value": y}),
    lambda t, y: xr.DataArray(y, coords={"time": t}),
]
DAILY = {"dt": 1 / 252}
MODELS = {
    "diffusion": (rn.Diffusion.ou(), DAILY),
    "jumps": (
        rn.JumpDiffusion("0", "s", intensity="lam", size=rn.dist.Normal(mean=0, sd="js")),
        DAILY,
    ),
    "volatility": (rn.Volatility("s"), DAILY),
    "hmm": (rn.HMM(rn.dist.Normal(), 2), {}),
    "switching": (rn.SwitchingAR(2, 1), {}),
    "iid": (rn.IID(rn.dist.Normal()), {}),
}


def draw_item(rng, items):
    return items[rng.integers(len(items))]


def draw_dates(rng, count):
    """Return dates on a grid, and whether they have no time of day."""
    start = pd.Timestamp("1995-01-01") + pd.Timedelta(days=rng.integers(4000))
    freq = draw_item(rng, ["D", "B", "W-FRI", "MS", "BME", "h", "5min"])
    zone = draw_item(rng, [None, "UTC", "America/New_York", "Asia/Tokyo"])
    return pd.date_range(start, periods=count, freq=freq, tz=zone), freq not in ("h", "5min")


def draw_spelling(rng, dates, is_daily):
    match rng.integers(4):
        case 0 if is_daily:
            return dates.strftime(draw_item(rng, TEXT_FORMATS))
        case 1 if is_daily:
            return pd.Index(dates.date)
        case 2:
            return pd.Index([date.isoformat() for date in dates])
    return dates.as_unit(draw_item(rng, ["ms", "us", "ns"]))


def draw_order(rng, rows):
    return draw_item(rng, [rows, rows[::-1], rng.permutation(rows)])


def draw_container(rng, labels, values):
    return draw_item(rng, CONTAINERS)(labels, values)


def draw_series(rng):
    """Return a series with two regimes, and with NaN in none or in a fifth of its rows."""
    values = 5 * (np.cumsum(rng.random(ROW_COUNT) < 0.1) % 2) + rng.normal(size=ROW_COUNT)
    values[1:-1][rng.random(ROW_COUNT - 2) < rng.choice([0, 0.2])] = np.nan
    return values


def draw_presentation(rng, values):
    dates, is_daily = draw_dates(rng, len(values))
    rows = np.flatnonzero(~np.isnan(values) | (rng.random() < 0.25))
    rows = draw_order(rng, rows)
    return draw_container(rng, draw_spelling(rng, dates[rows], is_daily), values[rows])


@pytest.mark.parametrize("name", MODELS)
def test_fit_does_not_depend_on_the_presentation(name):
    (model, options), rng = MODELS[name], np.random.default_rng(list(name.encode()))
    for _ in range(2):
        values = draw_series(rng)
        expected = model.fit(values, **options)
        datasets = [draw_presentation(rng, values) for _ in range(4)]
        fits = model.fit_many(datasets, **options)
        assert set(fits.status) == {"ok"}
        for fit in (model.fit(datasets[0], **options), *(fits[i] for i in range(len(fits)))):
            assert fit.nobs == expected.nobs
            np.testing.assert_allclose(fit.params, expected.params, rtol=1e-6)


def test_score_and_stream_do_not_depend_on_the_presentation():
    rng, model = np.random.default_rng(1), MODELS["hmm"][0]
    fit = model.fit(draw_series(rng))
    for _ in range(60):
        values = draw_series(rng)
        data = draw_presentation(rng, values)
        assert fit.score(data) == pytest.approx(fit.score(values), rel=1e-12)
    for _ in range(4):
        values = draw_series(rng)
        actual, expected = (
            rn.RecursiveMLE().stream(model).update(data).params
            for data in (draw_presentation(rng, values), values)
        )
        np.testing.assert_allclose(actual, expected, rtol=1e-9)


def test_event_and_tick_fits_do_not_depend_on_the_presentation():
    rng = np.random.default_rng(2)
    ticks = rn.Nonsynchronous(state=["x", "y"], diffusion=[["s1", 0], ["c", "s2"]])
    dates = pd.date_range("2020-01-01", periods=2000, freq="h", tz="Europe/Berlin")
    hours = [np.sort(rng.choice(2000, count, replace=False)) for count in (80, 60)]
    path = rng.normal(size=2000).cumsum()
    values = [path[hours[0]], path[hours[1]] + rng.normal(size=60).cumsum()]
    expected_ticks = ticks.fit(values, times=[rows / 24 for rows in hours]).params
    expected_events = rn.MMPP(1).fit(hours[0] / 24).loglik
    for _ in range(12):
        orders = [draw_order(rng, np.arange(len(rows))) for rows in hours]
        labels = [
            draw_spelling(rng, dates[rows[order]], is_daily=False)
            for rows, order in zip(hours, orders, strict=True)
        ]
        series = [draw_container(rng, labels[j], values[j][orders[j]]) for j in range(2)]
        fit = ticks.fit(series, time_unit="1D")
        np.testing.assert_allclose(fit.params, expected_ticks, rtol=1e-6)
        events = draw_item(rng, [pd.Series, pa.array, list])(labels[0])
        assert rn.MMPP(1).fit(events).loglik == pytest.approx(expected_events, rel=1e-9)
