"""Decoding from the log-densities of an outside model."""

import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp, softmax

import rootn as rn

P = np.array([[0.7, 0.2, 0.1], [0.3, 0.5, 0.2], [0.1, 0.3, 0.6]])
INITIAL = [0.5, 0.3, 0.2]
MODEL = rn.HMM(rn.dist.Poisson(), 3, INITIAL, fixed={"rate[0]": 1})


@pytest.mark.parametrize("scale", [1, 3000])
def test_results_equal_the_enumeration_of_paths(scale):
    L = scale * np.random.default_rng(0).normal(size=(6, 3))
    L[1, 0], L[3] = -np.inf, np.nan
    paths = np.array([*itertools.product(range(3), repeat=6)])
    joint = np.log(INITIAL)[paths[:, 0]] + np.log(P)[paths[:, :-1], paths[:, 1:]].sum(axis=1)
    joint += np.nansum(L[np.arange(6), paths], axis=1)
    smoothed = np.einsum("k,ktj->tj", softmax(joint), np.eye(3)[paths])

    arguments = {"log_emissions": L, "params": {"P": P}}
    assert_allclose(MODEL.score(**arguments), [logsumexp(joint)], 1e-12)
    assert_allclose(MODEL.smooth(**arguments), smoothed, atol=1e-10)
    assert_allclose(MODEL.filter(**arguments)[-1], smoothed[-1], atol=1e-10)
    assert_array_equal(MODEL.viterbi(**arguments), paths[joint.argmax()])


def test_own_densities_give_the_same_results_with_labels_covariates_and_sequences():
    model = rn.HMM(rn.dist.Normal(sd=1), 2, transition_covariates=["z"])
    rng, index = np.random.default_rng(1), pd.date_range("2020", periods=3000)
    y, z = pd.Series(rng.normal(1, 2, 3000), index), rng.normal(size=3000)
    params, options = [0, 2, -1, 0.5, -2, 1], {"covariates": {"z": z}, "lengths": [1000, 2000]}
    L = pd.DataFrame(stats.norm.logpdf(y.to_numpy()[:, None], [0, 2]), index, ["calm", "storm"])
    pd.testing.assert_frame_equal(
        model.smooth(log_emissions=L, params=params, **options), model.smooth(y, params, **options)
    )
    assert_allclose(
        model.score(None, params, log_emissions=L, **options), model.score(y, params, **options)
    )


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"params": {"rate": [1, 2, 3]}}, rn.ModelError, r"no value for P\[0,1\]"),
        ({"y": [1, 2]}, rn.ModelError, "either the data y or log_emissions"),
        ({"log_emissions": np.zeros((4, 2))}, rn.DataError, "log_emissions"),
        ({"log_emissions": [[0, 0, 0], [0, np.nan, 0]]}, rn.DataError, "nan at row 1"),
        ({"log_emissions": [[0, np.inf, 0]]}, rn.DataError, "inf at row 0"),
        ({"log_emissions": [[0, 0, 0], [-np.inf] * 3]}, rn.DataError, "row 1.* impossible"),
    ],
)
def test_invalid_input_is_explained(changes, error, message):
    with pytest.raises(error, match=message):
        MODEL.viterbi(**{"log_emissions": np.zeros((4, 3)), "params": {"P": P}} | changes)


def test_switching_autoregression_refuses_them():
    with pytest.raises(rn.ModelError, match=r"Use rn\.HMM"):
        rn.SwitchingAR(1).filter(log_emissions=np.zeros((4, 2)), params={})
