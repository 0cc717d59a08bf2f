"""The likelihood of a panel and its decoders, against enumerated paths and SciPy's exponential."""

from itertools import pairwise, product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm

import rootn as rn

OPTIONS = {"times": "time", "sequences": "subject"}
ILLNESS = [(1, 2), (2, 1), (1, 3), (2, 3)]
ERRORS = {"misclassification": [(1, 2), (2, 1)]}
CASES = {
    "plain": ({"transitions": ILLNESS}, [0.4, 0.3, 0.1, 0.5]),
    "exact": ({"transitions": ILLNESS, "exact": [3]}, [0.4, 0.3, 0.1, 0.5]),
    "stiff": ({"transitions": ILLNESS, "exact": [3]}, [40, 25, 0.1, 0.5]),
    "repeated_eigenvalues": ({"transitions": [(1, 2), (2, 3)]}, [0.5, 0.5]),
    "complex_eigenvalues": ({"transitions": [(1, 2), (2, 3), (3, 1)]}, [1, 1, 1]),
    "errors": ({"transitions": ILLNESS, "exact": [3], **ERRORS}, [0.4, 0.3, 0.1, 0.5, 0.1, 0.2]),
    "initial": (
        {"transitions": ILLNESS, "initial": "estimate", **ERRORS},
        [0.4, 0.3, 0.1, 0.5, 0.1, 0.2, 0.4],
    ),
    "whole_paths": ({"transitions": ILLNESS, "exact": [1, 2, 3]}, [0.2, 0.1, 0.1, 0.5]),
    "exact_onset": ({"transitions": [(1, 2), (1, 3), (2, 3)], "exact": [2]}, [0.4, 0.1, 0.5]),
    "covariate": (
        {"transitions": ILLNESS, "exact": [3], "rates": {(1, 2): "a*exp(b*z)"}, "covariates": "z"},
        [0.4, 5, 0.3, 0.1, 0.5],  # stiff in some rows only
    ),
}


def compute_path_weights(arguments, params, rows):
    """The joint density of one subject's rows with each path of true states."""
    exact = [state - 1 for state in arguments.get("exact", [])]
    errors = np.array([[params.get(f"E[{i},{j}]", 0) for j in (1, 2, 3)] for i in (1, 2, 3)], float)
    errors += np.diag(1 - errors.sum(axis=1))
    first_state, steps = int(rows[0].state) - 1, []
    for start, end in pairwise(rows):
        Q = np.array([[params.get(f"Q[{i},{j}]", 0) for j in (1, 2, 3)] for i in (1, 2, 3)], float)
        if "a" in params:
            Q[0, 1] = params["a"] * np.exp(params["b"] * start.z)
        without_entries = Q.copy()
        without_entries[:, exact] = 0
        P = expm((without_entries - np.diag(Q.sum(axis=1))) * (end.time - start.time))
        is_entry = end.state != start.state and end.state != 9 and end.state - 1 in exact
        emission = errors[:, :2].sum(axis=1) if end.state == 9 else errors[:, int(end.state) - 1]
        steps.append((P @ Q if is_entry else P) * emission)
    initial = np.eye(3)[first_state]
    if "initial[2]" in params:
        initial = [1 - params["initial[2]"], params["initial[2]"], 0] * errors[:, first_state]
    paths = np.array(list(product(range(3), repeat=len(rows))))
    factors = [step[paths[:, t], paths[:, t + 1]] for t, step in enumerate(steps)]
    return paths, initial[paths[:, 0]] * np.prod(factors, axis=0)


def simulate_case(name, subject_count=40, is_regular=False):
    arguments, theta = CASES[name]
    rng = np.random.default_rng(0)
    if arguments.get("exact", [3]) == [3]:
        arguments = arguments | {"censored": {9: [1, 2]}}
    model, row_count = rn.MultiState(**arguments), 4 * subject_count
    durations = np.ones((subject_count, 4)) if is_regular else rng.gamma(2, 0.5, (subject_count, 4))
    panel = model.simulate(
        theta,
        seed=1,
        times=durations.cumsum(axis=1).ravel(),
        sequences=np.repeat(np.arange(subject_count), 4),
        covariates={"z": rng.integers(-1, 2, row_count)},
    )
    if "censored" in arguments:
        is_censored = panel.duplicated("subject") & (panel["state"] < 3) & (panel.index % 7 == 0)
        panel.loc[is_censored, "state"] = 9
    return arguments, model, np.array(theta, float), panel


@pytest.mark.parametrize("is_regular", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_likelihood_and_derivatives_match_enumeration(name, is_regular):
    arguments, model, theta, panel = simulate_case(name, is_regular=is_regular)
    params, H = dict(zip(model.parameters, theta, strict=True)), model.contrast(panel, **OPTIONS)
    subjects = [list(rows.itertuples()) for _, rows in panel.groupby("subject")]
    expected = sum(np.log(compute_path_weights(arguments, params, x)[1].sum()) for x in subjects)
    assert_allclose(H.value(theta), expected, 1e-11)

    def differentiate(f):
        return np.array([f(theta + h) - f(theta - h) for h in 1e-5 * np.diag(theta)]) / 2e-5

    assert_allclose(H.gradient(theta) * theta, differentiate(H.value), 1e-6, 1e-6)
    hessian = H.hessian(theta) * np.outer(theta, theta)
    assert_allclose(hessian, differentiate(H.gradient) * theta, 1e-6, 1e-6)
    assert_allclose(H.scores(theta).sum(axis=0), H.gradient(theta), 1e-9, 1e-9)


def test_decoders_match_enumeration():
    arguments, model, _, panel = simulate_case("errors", 300)
    fit = model.fit(panel, **OPTIONS)
    smoothed, filtered, path, scores = fit.smooth(), fit.filter(), fit.viterbi(), fit.score()
    for subject, rows in panel[panel["subject"] < 30].groupby("subject"):
        paths, weights = compute_path_weights(arguments, fit.params, list(rows.itertuples()))
        marginals = [np.bincount(states, weights, 3) / weights.sum() for states in paths.T]
        assert_allclose(smoothed.loc[rows.index], marginals, atol=1e-12)
        assert_allclose(filtered.loc[rows.index[-1]], marginals[-1], atol=1e-12)
        assert path[rows.index].tolist() == (paths[weights.argmax()] + 1).tolist()
        assert_allclose(scores[subject], np.log(weights.sum()))


@pytest.mark.parametrize("name", ["errors", "initial", "whole_paths", "exact_onset", "covariate"])
def test_missing_rows_change_nothing(name):
    _, model, theta, panel = simulate_case(name)
    rng = np.random.default_rng(2)
    missing = pd.DataFrame({"subject": rng.integers(43, size=90), "time": rng.uniform(-1, 9, 90)})
    padded = pd.concat([panel, missing], ignore_index=True).sample(frac=1, random_state=0)
    H, expected = (model.contrast(data, **OPTIONS) for data in (padded, panel))
    assert H.nobs == expected.nobs
    assert_allclose(H.value(theta), expected.value(theta), 1e-11)
    assert_allclose(H.hessian(theta), expected.hessian(theta), 1e-8, 1e-8)


@pytest.mark.parametrize("name", ["initial", "whole_paths"])
def test_pointwise_scores_add_up_to_each_subjects(name):
    _, model, _, panel = simulate_case(name, 150)
    missing = pd.DataFrame({"subject": range(20), "time": 1.234})
    padded = pd.concat([panel, missing], ignore_index=True)
    fit = model.fit(padded, **OPTIONS)
    scores = fit.score(pointwise=True)
    assert scores.count() == fit.nobs
    assert_allclose(scores.groupby(padded["subject"]).sum(), fit.score(), atol=1e-10)


def test_one_long_sequence_equals_its_steps():
    model = rn.MultiState([(1, 2), (2, 1), (2, 3), (3, 1)])
    theta, times = [1, 0.5, 0.7, 0.9], np.random.default_rng(0).exponential(size=1500).cumsum()
    panel = model.simulate(theta, 1, seed=0, times=times)
    pairs = panel.iloc[np.repeat(np.arange(len(panel)), 2)[1:-1]].reset_index(drop=True)
    whole = model.contrast(panel, **OPTIONS)
    steps = model.contrast(pairs["state"], times=pairs["time"], lengths=[2] * (len(panel) - 1))
    assert_allclose(whole.value(theta), steps.value(theta), 1e-12)
    assert_allclose(whole.hessian(theta), steps.hessian(theta), 1e-9)


def test_tiny_probability_keeps_its_relative_accuracy():
    model = rn.MultiState([(1, 2), (2, 3), (3, 4), (4, 5)])
    value = model.contrast([1, 5], times=[0, 1e-9]).value([1, 1, 1, 1])
    assert_allclose(value, np.log(1e-36 / 24) - 0.8e-9, 1e-13)
