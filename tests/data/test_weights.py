import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import rootn as rn

Y = 2 * np.random.default_rng(0).normal(size=80)
COUNTS = 1 + np.arange(80) % 7
IID, EMPIRICAL_BAYES = rn.IID(rn.dist.Normal()), rn.EmpiricalBayes(rn.dist.Normal(sd=1))
CALLS = {
    "iid": lambda weights: IID.fit(Y, weights=weights),
    "contrast": lambda weights: IID.contrast(Y, weights=weights),
    "jackknife": lambda weights: IID.fit(Y, rn.Jackknife(), weights=weights),
    "censored": lambda weights: IID.fit(rn.Censored(lower=Y, upper=Y + 1), weights=weights),
    "column": lambda weights: IID.fit(pd.DataFrame({"y": Y, "w": weights}), weights="w"),
    "empirical_bayes": lambda weights: EMPIRICAL_BAYES.fit(Y, weights=weights),
    "groups": lambda weights: EMPIRICAL_BAYES.fit(Y, weights=weights, groups=Y > 0),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize("weight", [1 / 80, 1e-12, 1.5, -1, np.nan, np.inf, 1e100])
def test_weight_that_cannot_be_a_count_is_rejected(call, weight):
    with pytest.raises(rn.DataError, match="at row 3, but weights are counts"):
        call(np.where(np.arange(80) < 3, 1, weight))


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_weights_that_are_all_zero_are_rejected(call):
    with pytest.raises(rn.DataError, match="Every weight is 0"):
        call(np.zeros(80))


def test_error_for_proportions_gives_their_sum():
    with pytest.raises(rn.DataError, match=r"These sum to 1\. If they are proportions"):
        EMPIRICAL_BAYES.fit(Y, weights=COUNTS / COUNTS.sum())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_counts_with_rounding_errors_give_the_fit_of_exact_counts(dtype):
    weights = (COUNTS / COUNTS.sum()).astype(dtype).astype(float) * COUNTS.sum()
    assert (weights != COUNTS).any()
    fit, expected = (IID.fit(Y, rn.Jackknife(), weights=w) for w in (weights, COUNTS))
    assert fit.nobs == COUNTS.sum()
    assert_array_equal(fit.params, expected.params)
