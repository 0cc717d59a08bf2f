"""HMMs with known states, and in continuous time, against a plain forward recursion."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.linalg import expm

import rootn as rn

d = rn.dist


def compute_loglik(densities, matrices, initial):
    total, distribution = 0, initial
    for row, P in zip(densities, matrices, strict=True):
        weights = (distribution @ P) * row
        total, distribution = total + np.log(weights.sum()), weights / weights.sum()
    return total


@pytest.fixture(scope="module")
def labelled():
    """The states are numbered against the order of their means, and 2% of the rows have labels."""
    model = rn.HMM(d.Normal(), 3)
    params = {"mean": [6, 0, 3], "sd": [1, 1, 1], "P": 0.05 + 0.85 * np.eye(3)}
    y, states = model.simulate(params, 500, seed=0, return_states=True)
    labels = np.where(np.arange(500) % 50 == 0, states, np.nan)
    return y, labels, model.fit(y, known_states=labels), states


def test_labels_fix_the_order_and_enter_the_likelihood(labelled):
    y, labels, fit, states = labelled
    means, sds = fit.params.to_numpy()[:6].reshape(2, 3)
    assert_allclose(means, np.bincount(states, y) / np.bincount(states), atol=0.3)
    is_possible = np.isnan(labels)[:, None] | (labels[:, None] == np.arange(3))
    densities = stats.norm.pdf(y[:, None], means, sds) * is_possible
    expected = compute_loglik(densities, [fit.transition().value] * 500, fit.stationary().value)
    assert_allclose(fit.loglik, expected, 1e-11)


def test_decoding_respects_a_label_that_contradicts_its_value(labelled):
    y, _, fit, _ = labelled
    row = int(y.argmax())
    labels = np.where(np.arange(500) == row, 1, -1)
    assert fit.viterbi(y)[row] == 0
    assert fit.viterbi(y, known_states=labels)[row] == 1
    assert_allclose(fit.smooth(y, known_states=labels)[row], [0, 1, 0], atol=1e-12)


def test_full_labels_give_the_supervised_estimates_in_any_row_order():
    model = rn.HMM(d.Gamma(), 2, initial=[0.5, 0.5])
    params = {"shape": [5, 2], "scale": [1, 2], "P": [[0.9, 0.1], [0.3, 0.7]]}
    y, states = model.simulate(params, 300, seed=1, return_states=True)
    frame = pd.DataFrame({"y": y, "mode": states}, pd.date_range("2020", periods=300))
    fit = model.fit(frame.sample(frac=1, random_state=0), known_states="mode")
    expected = rn.IID(d.Gamma()).fit(y[states == 1]).params
    assert_allclose(fit.params[["shape[1]", "scale[1]"]], expected, 1e-6)
    assert_allclose(fit.params["P[0,1]"], states[1:][states[:-1] == 0].mean(), 1e-6)
    refits = model.fit(y, rn.Bootstrap(10), known_states=states).replicates
    assert_allclose((refits.mean() - fit.params) / fit.se, 0, atol=1.5)


def test_invalid_labels_are_refused(labelled):
    y, labels, fit, _ = labelled
    with pytest.raises(rn.DataError, match="must be a state from 0 to 2"):
        fit.model.fit(y, known_states=labels + 1)
    with pytest.raises(rn.ModelError, match="does not use known_states"):
        fit.model.fit(y, rn.SplitData(), known_states=labels)
    one_way = rn.HMM(d.Normal(), 2, [1, 0], transition=[[None, None], [0, 1]])
    with pytest.raises(rn.DataError, match="is 0 at row 2, but the transitions"):
        one_way.fit(y, known_states=[0, 1, 0] + [None] * 497)


def test_continuous_time_matches_the_forward_recursion(tmp_path):
    model = rn.HMM(d.Poisson(), 2, transition="continuous")
    assert model.parameters == ["rate[0]", "rate[1]", "Q[0,1]", "Q[1,0]"]
    durations = np.random.default_rng(0).exponential(size=400)
    y = model.simulate([2, 9, 0.2, 0.4], 400, seed=0, covariates={"dt": durations})
    fit = model.fit(y, times=durations.cumsum())
    *rates, up, down = fit.params
    Q, stationary = np.array([[-up, up], [down, -down]]), np.array([down, up]) / (up + down)
    matrices = expm(Q * durations[:, None, None])
    expected = compute_loglik(stats.poisson.pmf(y[:, None], rates), matrices, stationary)
    assert_allclose(fit.loglik, expected, 1e-11)
    assert_allclose((fit.params - [2, 9, 0.2, 0.4]) / fit.se, 0, atol=3)
    dates = pd.Timestamp("2020") + pd.to_timedelta(durations.cumsum(), unit="D")
    assert_allclose(model.fit(pd.Series(y, dates)[::-1]).params, fit.params, 1e-6)
    assert_allclose(fit.stationary().value, stationary)
    assert_allclose(
        fit.stationary().conf_int().loc[0], fit.derive("Q[1,0]/(Q[0,1]+Q[1,0])").conf_int(), 0.02
    )
    assert_allclose(fit.dwell_times().value, [1 / up, 1 / down])
    assert_allclose(fit.forecast(1, future={"dt": 3}).states[0], fit.filter()[-1] @ expm(3 * Q))
    assert "normality" not in rn.diagnose(fit).warnings
    assert fit.plot().axes
    fit.save(tmp_path / "fit.json")
    assert_allclose(rn.load(tmp_path / "fit.json").transition(2).value, expm(2 * Q))


def test_multistate_gives_the_transitions_and_their_covariates():
    chain = rn.MultiState([(0, 1), (1, 0), (1, 2), (2, 1)], rates={(0, 1): "~ z"})
    model, rng = rn.HMM(d.Normal(sd=1), transition=chain), np.random.default_rng(0)
    covariates = {"z": rng.normal(size=500), "dt": rng.exponential(size=500)}
    truth = [4, 0, 8, -1, 0.5, 0.3, 0.2, 0.4]
    y = model.simulate(truth, 500, seed=0, covariates=covariates)
    fit = model.fit(y, covariates={"z": covariates["z"]}, times=covariates["dt"].cumsum())
    assert_allclose((fit.params - truth) / fit.se, 0, atol=3.5)
    assert fit.generator({"z": 0}).value[0, 2] == 0
