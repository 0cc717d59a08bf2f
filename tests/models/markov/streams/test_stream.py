"""Recursive maximum likelihood on a stream."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import rootn as rn

MODEL = rn.HMM(rn.dist.Normal(), 2)
PARAMS = {"mean": [0, 2], "sd": [1, 1], "P": [[0.9, 0.1], [0.2, 0.8]]}
POOR_START = {"mean": [-3, 7], "sd": [4, 0.3], "P": [[0.5, 0.5], [0.5, 0.5]]}
Y = MODEL.simulate(PARAMS, 6000, 1)
COVARIATE_MODEL = rn.HMM(rn.dist.Poisson(), 2, transition_covariates=["z"])
Z = np.random.default_rng(0).normal(size=6000)
COUNTS = COVARIATE_MODEL.simulate([2, 9, -2, 1, -1, 0.5], 6000, 1, covariates={"z": Z})


def get_snapshot(stream):
    return np.concatenate([stream.params, stream.se, stream.states, [stream.nobs]])


@pytest.mark.parametrize(
    ("model", "y", "estimator"),
    [
        (MODEL, Y, rn.RecursiveMLE(POOR_START)),
        (MODEL, Y[:700], rn.RecursiveMLE()),
        (MODEL, Y + 20 * (np.arange(6000) > 3000), rn.RecursiveMLE(forgetting=0.998)),
        (COVARIATE_MODEL, COUNTS, rn.RecursiveMLE()),
    ],
)
def test_result_does_not_depend_on_chunking_or_pickling(model, y, estimator):
    rng = np.random.default_rng(0)
    y, z = np.where(rng.random(len(y)) < 0.01, np.nan, y), Z[: len(y)]
    unchunked = estimator.stream(model).update(y, covariates={"z": z})
    stream = estimator.stream(model)
    for a, b in pairwise(sorted([0, 1, 2, 125, 126, *rng.integers(len(y), size=40), len(y)])):
        stream = pickle.loads(pickle.dumps(stream.update(y[a:b], covariates={"z": z[a:b]})))
    np.testing.assert_array_equal(get_snapshot(stream), get_snapshot(unchunked))
    assert stream.nobs == np.isfinite(y).sum()
    np.testing.assert_array_equal(
        model.fit(y, estimator, covariates={"z": z}).params, unchunked.params
    )


def test_stream_filters_with_the_start_until_the_first_estimate():
    stream = rn.RecursiveMLE(PARAMS).stream(MODEL)
    for value in Y[:50]:
        stream.update(value)
    np.testing.assert_allclose(stream.states, MODEL.filter(Y[:50], PARAMS)[-1], rtol=1e-12)
    np.testing.assert_allclose(stream.forecast(3).mean, MODEL.forecast(Y[:50], PARAMS, 3).mean)
    np.testing.assert_array_equal(stream.params, MODEL._space.read_values(PARAMS))
    assert stream.se.isna().all()


@pytest.mark.parametrize("rows", [50, 3000])
@pytest.mark.parametrize("invalid", [np.inf, 1e200, "x"])
def test_invalid_chunk_leaves_the_stream_unchanged(rows, invalid):
    stream = rn.RecursiveMLE(POOR_START).stream(MODEL).update(Y[:rows])
    before = pickle.dumps(stream)
    with pytest.raises(rn.DataError, match="row 500"):
        stream.update([*Y[:500], invalid])
    assert pickle.dumps(stream) == before


@pytest.mark.parametrize("missing", [None, np.ma.masked])
def test_none_and_masked_are_missing_values(missing):
    streams = [rn.RecursiveMLE(PARAMS).stream(MODEL).update(Y[:200]) for _ in range(2)]
    np.testing.assert_array_equal(
        *map(get_snapshot, [streams[0].update(missing), streams[1].update(np.nan)])
    )


def test_chunks_must_come_in_order_of_date():
    y = pd.Series(Y[:100], pd.date_range("2020-01-01", periods=100))
    with pytest.raises(rn.DataError, match="already reached 2020-02-19"):
        rn.RecursiveMLE().stream(MODEL).update(y[:50]).update(y[49:])


def test_long_stream_from_a_poor_start_matches_the_mle_in_constant_memory():
    y = MODEL.simulate(PARAMS, 10**6, 2)
    stream, mle = rn.RecursiveMLE(POOR_START).stream(MODEL).update(y[:10_000]), MODEL.fit(y)
    size = len(pickle.dumps(stream))
    assert len(pickle.dumps(stream.update(y[10_000:]))) < size + 10 < 13_000
    assert (abs(stream.params - mle.params) < 0.4 * mle.se).all()
    np.testing.assert_allclose(stream.se, mle.se, rtol=0.02)


def test_warm_up_lasts_until_a_late_state_appears():
    sticky_params = PARAMS | {"P": [[0.999, 0.001], [0.002, 0.998]]}
    y = np.append(
        np.random.default_rng(0).normal(size=3000), MODEL.simulate(sticky_params, 200_000, 3)
    )
    mle = MODEL.fit(y)
    assert (abs(MODEL.fit(y, rn.RecursiveMLE()).params - mle.params) < 0.5 * mle.se).all()


def test_estimate_converges_after_an_extreme_outlier():
    y = MODEL.simulate(PARAMS, 100_000, 4)
    y[5000] = 1e6
    fit = MODEL.fit(y, rn.RecursiveMLE())
    np.testing.assert_allclose(fit.params, MODEL._space.read_values(PARAMS), atol=0.03)


def test_a_transition_that_never_happens_stays_in_bounds():
    params = PARAMS | {"mean": [0, 5], "P": [[0, 1], [0.4, 0.6]]}
    fit = MODEL.fit(MODEL.simulate(params, 200_000, 1), rn.RecursiveMLE())
    np.testing.assert_allclose(fit.params, MODEL._space.read_values(params), atol=0.01)
    assert fit.params["P[0,1]"] <= 1


def test_filter_restarts_for_each_sequence():
    model, lengths = MODEL.replace(initial=[0, 1]), [10] * 5000
    y = model.simulate(PARAMS, seed=1, lengths=lengths)
    fit, mle = (model.fit(y, e, lengths=lengths) for e in (rn.RecursiveMLE(), rn.MLE()))
    assert (abs(fit.params - mle.params) < 0.5 * mle.se).all()


@pytest.mark.parametrize(
    ("shift", "scale"), [(np.linspace(0, 3, 30_000), 1), (4, 1), (0, 10), (0, 0.1)]
)
def test_forgetting_tracks_drifts_and_jumps(shift, scale):
    stream = rn.RecursiveMLE(PARAMS, forgetting=0.999).stream(MODEL).update(Y)
    changed_data = shift + scale * MODEL.simulate(PARAMS, 30_000, 5)
    stream.update(changed_data if np.ndim(shift) else changed_data[:6000])
    level = np.ravel(shift)[-1]
    truth = [level, level + 2 * scale, scale, scale, 0.1, 0.2]
    assert (abs(stream.params - truth) < 0.12 * np.ndim(shift) + 4 * stream.se).all()
    assert stream.se["mean[0]"] == pytest.approx(scale * 1.9 / 2000**0.5, rel=0.4)


def test_forgetting_retains_a_state_that_is_not_visited():
    params = PARAMS | {"mean": [0, 8]}
    stream = rn.RecursiveMLE(forgetting=0.998).stream(MODEL).update(MODEL.simulate(params, 3000, 1))
    stream.update(np.random.default_rng(0).normal(size=30_000))
    stream.update(MODEL.simulate(params, 3000, 2))
    np.testing.assert_allclose(stream.params, MODEL._space.read_values(params), atol=0.25)


def test_snapshot_is_a_fit_that_can_be_saved(tmp_path):
    stream = rn.RecursiveMLE().stream(MODEL)
    with pytest.raises(rn.EstimationError, match="no estimate"):
        stream.fit()
    stream.update(Y).fit().save(tmp_path / "fit.json")
    loaded = rn.load(tmp_path / "fit.json")
    np.testing.assert_array_equal(loaded.forecast(2).mean, stream.forecast(2).mean)
    assert loaded.se.equals(stream.se)


def test_concurrent_updates_equal_sequential_ones():
    """The chunks are equal, so their order does not matter."""
    shared, sequential = (rn.RecursiveMLE().stream(MODEL).update(Y) for _ in range(2))
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(lambda chunk: shared.update(chunk).params, [Y[:2000]] * 60))
    for _ in range(60):
        sequential.update(Y[:2000])
    np.testing.assert_array_equal(get_snapshot(shared), get_snapshot(sequential))
