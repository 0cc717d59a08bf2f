"""Series observed at different times, against the dense covariance of all their increments."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import rootn as rn

PAIR, TRUTH = rn.Nonsynchronous([["s1", 0], ["c", "s2"]]), [1, 0.6, 0.8]


def compute_overlaps(a, b):
    return (np.minimum.outer(a[1:], b[1:]) - np.maximum.outer(a[:-1], b[:-1])).clip(0)


def compute_dense_loglik(values, times, diffusion):
    def get_latest_values(t):
        pairs = zip(values, times, strict=True)
        return [x[max(0, np.sum(series_times <= t) - 1)] for x, series_times in pairs]

    rows = [
        np.array([diffusion(*get_latest_values(t), t)[j] for t in series_times[:-1]])
        for j, series_times in enumerate(times)
    ]
    series = list(zip(rows, times, strict=True))
    cov = np.block([[a @ b.T * compute_overlaps(s, t) for b, t in series] for a, s in series])
    return stats.multivariate_normal(cov=cov).logpdf(np.concatenate([*map(np.diff, values)]))


def generate_ticks(seed, m, tied):
    rng = np.random.default_rng(seed)
    times = [np.sort(rng.uniform(j / 5, 2 + j / 3, 150 - 40 * j)) for j in range(m)]
    times = [np.unique(series_times.round(1)) for series_times in times] if tied else times
    return [0.1 * rng.normal(size=len(series_times)).cumsum() for series_times in times], times


@pytest.mark.parametrize("tied", [False, True])
def test_two_series_have_the_dense_density(tied, assert_derivatives):
    values, times = generate_ticks(0, 2, tied)
    H = PAIR.contrast(values, times=times)
    assert_allclose(
        H.value(TRUTH), compute_dense_loglik(values, times, lambda *_: [[1, 0], [0.6, 0.8]]), 1e-11
    )
    assert_derivatives(H, TRUTH)


@pytest.mark.parametrize("tied", [False, True])
def test_three_coupled_series_have_the_dense_density(tied, assert_derivatives):
    model = rn.Nonsynchronous(
        [["a*exp(g*y)", 0, 0, 0.3], ["b*cos(x + z)", "c", 0, 0], ["d*t", "f", "h", "a"]],
        state=["x", "y", "z"],
    )
    a, g, b, c, d, f, h = theta = [1, 0.4, 0.7, 0.5, 0.3, -0.6, 0.9]
    values, times = generate_ticks(1, 3, tied)

    def diffusion(x, y, z, t):
        return [[a * np.exp(g * y), 0, 0, 0.3], [b * np.cos(x + z), c, 0, 0], [d * t, f, h, a]]

    H = model.contrast(values, times=times)
    assert_allclose(H.value(theta), compute_dense_loglik(values, times, diffusion), 1e-11)
    assert_derivatives(H, theta)


def test_shared_times_give_the_synchronous_fit():
    formula, z = "s*exp(g*z)", np.random.default_rng(0).normal(size=500)
    arguments = {"diffusion": [[formula, 0], ["c", "r"]], "state": ["x", "y"], "covariates": ["z"]}
    options = {"times": np.arange(500) / 100, "covariates": {"z": z}}
    path = rn.Volatility(**arguments).simulate([1, 0.5, 0.3, 1], seed=0, **options)
    synchronous, nonsynchronous = (
        model_type(**arguments).fit(path, **options)
        for model_type in (rn.Volatility, rn.Nonsynchronous)
    )
    assert_allclose(nonsynchronous.params, synchronous.params, 1e-7)
    assert_allclose(nonsynchronous.loglik, synchronous.loglik, 1e-12)


def test_hayashi_yoshida_sums_the_products_that_overlap():
    (x, y), (s, t) = generate_ticks(2, 2, tied=True)
    estimate = PAIR.fit([x, y], times=[s, t]).hayashi_yoshida().loc["x", "y"]
    assert_allclose(
        estimate * (s[-1] - t[0]), np.diff(x) @ (compute_overlaps(s, t) > 0) @ np.diff(y)
    )


def test_correlation_is_more_precise_than_hayashi_yoshida():
    fits = PAIR.fit_many(PAIR.simulate(np.tile([1, 0.9, 0.19**0.5], (60, 1)), [400, 250], 0))
    estimates = [
        [f.covariance(True).iloc[0, 1], f.hayashi_yoshida(True).iloc[0, 1]]
        for f in map(fits.__getitem__, fits)
    ]
    likelihood_rmse, hayashi_yoshida_rmse = np.sqrt(
        np.mean((np.array(estimates) - 0.9) ** 2, axis=0)
    )
    assert likelihood_rmse < 0.6 * hayashi_yoshida_rmse


def test_every_container_gives_the_same_fit():
    x, y = (
        series.set_axis(np.round(series.index * 1e9) / 1e9)
        for series in PAIR.simulate(TRUTH, 200, 0)
    )
    expected = PAIR.fit([x.to_numpy(), y.to_list()], times=[x.index, y.index]).params
    wide = pd.concat({"y": y, "x": x}, axis=1)

    def index_by_date(series, zone):
        offsets = pd.to_timedelta(np.round(series.index * 1e9).astype(int), "ns")
        return series.set_axis((pd.Timestamp("2024", tz="UTC") + offsets).tz_convert(zone))

    for data, options in [
        ([x, y], {}),
        ({"y": y[::-1], "x": x}, {}),
        (wide, {}),
        (wide[["x", "y"]].to_numpy(), {"times": wide.index.to_numpy()}),
        (wide.rename_axis("when").reset_index(), {"times": "when"}),
        ([index_by_date(x, "Asia/Tokyo"), index_by_date(y, "UTC")], {"time_unit": "1s"}),
    ]:
        assert_allclose(PAIR.fit(data, **options).params, expected, 1e-7)


@pytest.mark.parametrize(
    ("y", "times", "cause"),
    [
        ([1, 3, 2], [5, 6, 7], "x, from time 0 to 3, does not overlap"),
        ([1, 3, 2], [0, 1, 1], "series y: The time is 1.0 at row 2, and that time is repeated"),
        ([1, 1, 1], [0, 1, 2], "series y: none of its 3"),
        ([1, np.inf, 2], [0, 1, 2], "series y: y is inf at row 1"),
        ([1, 3, 2], None, "series y: its times are unknown"),
        ([1, 3, 2], [0, 1], "but there are 3 rows"),
        ([1, 3, 2], pd.date_range("2024", periods=3), "different kinds"),
    ],
)
def test_invalid_series_error_names_the_cause(y, times, cause):
    with pytest.raises(rn.DataError, match=cause):
        PAIR.fit([[0, 1, 3, 2], y], times=[[0, 1, 2, 3], times])


def test_a_vanishing_diffusion_is_named():
    with pytest.raises(rn.DataError, match=r"x is 0\.0 at time 2, where the diffusion of x"):
        rn.Nonsynchronous(["s*sqrt(x)", "r"]).fit([[1, 2, 0, 1], [1, 3, 2, 4]], times=range(4))
