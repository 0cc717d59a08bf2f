import numpy as np
import pytest
from scipy import stats

import rootn as rn
from rootn.models.markov.discrete.checks import check_primitivity, compute_contraction_coefficient

NORMAL = rn.HMM(rn.dist.Normal(), 2)
P = np.array([[0.9, 0.1], [0.2, 0.8]])
TRUTH = {"mean": [0, 3], "sd": [1, 1], "P": P}


@pytest.mark.parametrize("initial", ["stationary", "estimate", [0.5, 0.5]])
def test_correct_model_passes_under_each_initial_distribution(initial):
    y = NORMAL.simulate(TRUTH, 3000, 1)
    y[100:110] = np.nan
    report = rn.diagnose(NORMAL.replace(initial=initial).fit(y))
    assert report.warnings == []
    family_checks = {
        "primitivity",
        "forgetting",
        "initial_law",
        "visits",
        "normality",
        "dependence",
    }
    assert family_checks < set(report.checks.index)


@pytest.mark.parametrize(
    ("pattern", "steps"),
    [
        (P, 1),
        ([[0, 1, 0], [0, 0, 1], [1, 1, 0]], 5),  # Wielandt's slowest
        ([[0, 1], [1, 0]], np.inf),
        ([[1, 1], [0, 1]], np.inf),
    ],
)
def test_primitivity_is_the_first_positive_power(pattern, steps):
    assert check_primitivity(np.array(pattern, dtype=float))[1:3] == (steps, steps == np.inf)


def test_forgetting_bound_and_rate_are_the_published_ones():
    assert compute_contraction_coefficient(P) == pytest.approx(5 / 7)
    fit = NORMAL.fit(NORMAL.simulate(TRUTH | {"mean": [0, 2]}, 100_000, 1))
    assert rn.diagnose(fit).checks.loc["forgetting", "statistic"] == pytest.approx(0.149, abs=0.015)


def test_persistent_chain_of_similar_states_fails_the_forgetting_check():
    states = [rn.dist.Normal("m", 1), rn.dist.Normal("m + 0.1", 1)]
    model = rn.HMM(states, transition=0.998 * np.eye(2) + 0.001)
    assert {"forgetting", "visits"} <= set(
        rn.diagnose(model.fit(model.simulate([0], 1000, 1))).warnings
    )


def test_wrong_initial_distribution_of_many_sequences_is_detected():
    lengths = [10] * 200
    y = NORMAL.replace(initial=[0, 1]).simulate(TRUTH, None, 1, lengths=lengths)
    assert "initial_law" in rn.diagnose(NORMAL.fit(y, lengths=lengths)).warnings
    free = NORMAL.replace(initial="estimate").fit(y, lengths=lengths)
    assert "initial_law" not in rn.diagnose(free).warnings


def test_visits_to_distinct_states_are_counted():
    y = np.tile(np.repeat([0, 20], [90, 10]), 4) + stats.norm.rvs(size=400, random_state=1)
    row = rn.diagnose(NORMAL.fit(y)).checks.loc["visits"]
    assert (row["statistic"], row["verdict"]) == (pytest.approx(4, abs=0.7), "warn")


def test_counts_with_covariates_in_the_transitions_are_diagnosed():
    model = rn.HMM(rn.dist.Poisson(), 2, transition_covariates=["z"])
    z = {"z": np.sin(np.arange(4000) / 9)}
    y = model.simulate([2, 9, -2, 1, -2, -1], 4000, 0, covariates=z)
    assert rn.diagnose(model.fit(y, covariates=z)).warnings == []
    single = rn.HMM(rn.dist.Poisson(), 1).fit(y)
    assert {"normality", "dependence"} <= set(rn.diagnose(single).warnings)
    with pytest.raises(rn.ModelError, match="numbers of states"):
        rn.lr_test(single, model.fit(y, covariates=z))


@pytest.mark.parametrize("seed", range(3))
def test_degenerate_initial_distribution_does_not_reorder_three_states(seed):
    model = rn.HMM(rn.dist.Poisson(), 3)
    y = model.simulate({"rate": [3, 10, 20], "P": 0.1 + 0.7 * np.eye(3)}, 3000, seed)
    assert rn.diagnose(model.fit(y)).checks.statistic["initial_law"] < 0.2
