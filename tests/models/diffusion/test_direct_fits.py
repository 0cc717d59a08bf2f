"""Least-squares fits against Newton's method, and batches against single fits."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rootn as rn

DT = 0.02
create_euler = partial(rn.Diffusion, scheme="euler")


def simulate_path(seed, row_count=400):
    rng, x = np.random.default_rng(seed), [1.0]
    for noise in rng.normal(size=row_count - 1):
        x.append(x[-1] + 2 * (1 - x[-1]) * DT + 0.4 * x[-1] ** 0.7 * DT**0.5 * noise)
    return np.array(x)


def get_start_count(fit):
    return fit._estimate.start_counts[0]


@pytest.mark.parametrize(
    ("model", "sign"),
    [
        (rn.Diffusion.ou(), 1),
        (rn.Diffusion.ou(scheme="exact", fixed={"mu": 1}), 1),
        (rn.Diffusion.gbm(), -1),
        (rn.Diffusion.cir(scheme="euler"), 1),
        (rn.Diffusion.ckls(scheme="euler"), 1),
        (rn.Diffusion("r*x*log(K/x)", "s*x"), 1),
        (rn.Diffusion("a + b*x + c*t", "sqrt(v)"), 1),
        (create_euler("(m - x)/tau", "0.4"), 1),
        (create_euler("exp(r)*(1 - x) + c*x**3 + d/x", "sqrt(v*x)"), 1),
        (create_euler("1 - x", "exp(a + b*x + c*t)"), 1),
        (create_euler("r*x*(1 - x/K)", "-s*abs(x)**g"), -1),
    ],
)
def test_least_squares_gives_the_maximum_and_both_covariances(model, sign):
    x = sign * simulate_path(0)
    contrast = model.contrast(x, dt=DT)
    fit = rn.MLE(cov="sandwich").fit(contrast)
    expected = rn.MLE(start=1.05 * fit.params, cov="sandwich").fit(contrast)
    assert_allclose(fit.params, expected.params, rtol=1e-7)
    assert_allclose(fit.cov, expected.cov, rtol=1e-5, atol=1e-6 * fit.se.min() ** 2)
    assert fit.loglik == pytest.approx(contrast.value(fit.params), abs=1e-8)
    inverse_hessian = rn.MLE(cov="hessian").fit(contrast).cov
    identity = -inverse_hessian.to_numpy() @ contrast.hessian(fit.params)
    assert_allclose(identity, np.eye(len(identity)), atol=1e-4)
    assert get_start_count(fit) == 1


def test_least_squares_sums_long_uneven_paths_in_chunks():
    model, times = rn.Diffusion.ckls(scheme="euler"), np.cumsum(np.tile([0.01, 0.03], 20_000))
    contrast = model.contrast(simulate_path(1, len(times)), times=times)
    fit = rn.MLE().fit(contrast)
    expected = rn.MLE(start=1.05 * fit.params).fit(contrast)
    assert get_start_count(fit) == 1
    assert_allclose([fit.params, fit.se], [expected.params, expected.se], rtol=1e-6)


def test_an_active_bound_is_left_to_the_search():
    fit = rn.Diffusion.ou(bounds={"kappa": (0, 0.1)}).fit(simulate_path(0), dt=DT)
    assert fit.at_bound == ["kappa"]


def test_a_path_without_noise_has_no_estimate():
    with pytest.raises(rn.EstimationError):
        rn.Diffusion.ou(scheme="euler").fit(1 + 0.9 ** np.arange(50), dt=DT)


@pytest.mark.parametrize(
    "model",
    [
        rn.Diffusion.ou(bounds={"kappa": (0, 3)}),
        rn.Diffusion.ckls(),
        create_euler("a + b*x + c*t", "s*x**g"),
    ],
)
def test_ragged_and_irregular_paths_equal_single_fits(model):
    paths = [simulate_path(seed, 60 + 50 * seed) for seed in range(8)]
    paths[1][5], paths[2][:], paths[3], paths[4] = np.nan, 1, paths[3][:2], paths[4][::-1]
    paths += [np.random.default_rng(0).permutation(paths[0]), np.empty(0)]
    fits = pickle.loads(pickle.dumps(model.fit_many(paths, dt=DT)))
    for index, path in enumerate(paths):
        try:
            fit = model.fit(path, dt=DT)
        except (rn.DataError, rn.EstimationError) as error:
            assert fits.status[index] == f"{type(error).__name__}: {error}"
        else:
            assert_array_equal([fits.params.loc[index], fits.se.loc[index]], [fit.params, fit.se])
            assert fits[index].scheme == fit.scheme


def test_every_container_gives_the_same_private_batch():
    model, paths = rn.Diffusion.ou(), np.array([simulate_path(seed) for seed in range(4)])
    expected = model.fit(paths[2], dt=DT)
    containers = [paths, np.asfortranarray(paths), list(paths), pd.DataFrame(paths.T, copy=False)]
    batches = [model.fit_many(datasets, dt=DT) for datasets in containers]
    paths[:] = 0
    for fits in batches:
        assert_array_equal(fits.params.iloc[2], expected.params)
        assert_array_equal(fits[2].residuals(), expected.residuals())


def test_filtered_jumps_do_not_enter_the_volatility():
    increments = np.random.default_rng(0).normal(0, 0.3 * DT**0.5, 2000)
    increments[::100] += 2
    fit = rn.Volatility("s", jump_filter=True).fit(np.cumsum(increments), dt=DT)
    assert fit.params["s"] == pytest.approx(0.3, rel=0.05)
