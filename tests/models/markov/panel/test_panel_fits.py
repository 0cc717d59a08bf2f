"""Fits of multi-state models: published values, the data's forms, and what a fit reports."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import expm

import rootn as rn

TRANSITIONS = [(1, 2), (1, 4), (2, 1), (2, 3), (2, 4), (3, 2), (3, 4)]
ERRORS = [(1, 2), (2, 1), (2, 3), (3, 2)]
OPTIONS = {"times": "time", "sequences": "subject"}
ILLNESS = rn.MultiState([(1, 2), (2, 1), (1, 3), (2, 3)], exact=[3])
ILLNESS_RATES = [0.3, 0.2, 0.05, 0.3]


def fit_pbc(pbc, **arguments):
    model = rn.MultiState(TRANSITIONS, **arguments)
    return model.fit(pbc["state"], times=pbc["day"] / 365.25, sequences=pbc["id"], covariates=pbc)


@pytest.fixture(scope="module")
def exact_fit(pbc):
    return fit_pbc(pbc, exact=[4])


@pytest.fixture(scope="module")
def small_fit():
    return ILLNESS.fit(ILLNESS.simulate(ILLNESS_RATES, 150, 0, times=range(5)), **OPTIONS)


# From R's msm 1.8.2. The estimates and errors are those of the last parameters.
@pytest.mark.parametrize(
    ("arguments", "loglik", "estimates", "errors"),
    [
        (
            {},
            -1444.205362,
            [0.1600675, 0.03319513, 0.2654566, 0.3377805, 0.1229428, 0.3668030, 0.5187165],
            [0.01397, 0.006105, 0.03621, 0.04266, 0.02384, 0.07707, 0.07029],
        ),
        (
            {"exact": [4]},
            -1238.322954,
            [0.1629942, 0.02888692, 0.2583680, 0.3450278, 0.1111225, 0.3300520, 0.4863817],
            [0.01414, 0.005927, 0.03543, 0.04275, 0.02388, 0.06962, 0.06449],
        ),
        (
            {"exact": [4], "misclassification": ERRORS},
            -1225.538239,
            [0.01317122, 0.07000922, 0.02880745, 0.05378766],
            [0.006025, 0.03152, 0.02164, 0.05135],
        ),
    ],
)
def test_pbc_reference_values(pbc, arguments, loglik, estimates, errors):
    fit = fit_pbc(pbc, **arguments)
    assert_allclose(fit.loglik, loglik, rtol=0, atol=1e-5)
    assert_allclose((fit.params[-len(errors) :] - estimates) / errors, 0, atol=1e-3)
    assert_allclose(fit.se[-len(errors) :], errors, 1e-3)


def test_pbc_hazard_ratios_from_ordinary_formulas(pbc):
    rates = {(1, 2): "a*exp(b*male)", (1, 4): "exp(c + d*male)"}
    fit = fit_pbc(pbc.assign(male=pbc["sex"] == "m"), exact=[4], rates=rates, covariates=["male"])
    assert_allclose(fit.loglik, -1235.855731, rtol=0, atol=1e-5)
    assert_allclose(fit.params[["b", "d"]], [-0.2412274, 0.9913346], atol=2e-4)
    assert_allclose(fit.se[["b", "d"]], [0.2711, 0.4242], 1e-3)


def test_pbc_hazard_ratios_from_design_formulas(pbc):
    fit = fit_pbc(pbc, exact=[4], rates={(1, 2): "~ sex", (1, 4): "~ sex"})
    names = ["Q[1,2].sex[T.m]", "Q[1,4].sex[T.m]"]
    assert_allclose(fit.loglik, -1235.855731, rtol=0, atol=1e-5)
    assert_allclose(fit.params[names], [-0.2412274, 0.9913346], atol=2e-4)
    assert_allclose(fit.se[names], [0.2711, 0.4242], 1e-3)
    rates = fit.generator({"sex": ["f", "m"]}).value
    assert_allclose(rates.loc[(1, 1), 4] / rates.loc[(0, 1), 4], np.exp(0.9913346), 1e-4)
    panel = fit.model.simulate(fit.params, 2, times=[0, 1e-9], covariates={"sex": ["m", "f"]})
    assert panel["sex"].tolist() == ["m", "m", "f", "f"]


def test_death_at_the_time_of_a_visit_follows_it():
    expected = np.log(expm([[-0.35, 0.3], [0.2, -0.5]])[0, 1] * 0.3)
    for states in ([1, 2, 3], [1, 3, 2]):
        assert_allclose(ILLNESS.contrast(states, times=[0, 1, 1]).value(ILLNESS_RATES), expected)


def test_text_states_dates_and_row_order_give_the_same_fit(pbc, exact_fit):
    names = {1: "no edema", 2: "treated", 3: "resistant", 4: "dead"}
    enrolment = pd.Timestamp("1974-01-01") + pd.to_timedelta(pbc["id"], unit="D")
    frame = pd.DataFrame(
        {
            "patient": "P" + pbc["id"].astype(str),
            "visit": (enrolment + pd.to_timedelta(pbc["day"], unit="D")).astype(str),
            "edema": pbc["state"].map(names).astype("category"),
        }
    ).sample(frac=1, random_state=0)
    model = rn.MultiState([(names[i], names[j]) for i, j in TRANSITIONS], exact="dead")
    fit = model.fit(frame, sequences="patient")
    assert model.parameters[0] == "Q[no edema,treated]"
    assert_allclose(fit.params, exact_fit.params, 1e-7)
    assert fit.viterbi().equals(frame["edema"].astype(str).rename(None))
    daily = model.fit(frame, sequences="patient", time_unit="1D")
    assert_allclose(daily.params * 365.25, exact_fit.params, 1e-7)
    assert_allclose(daily.score(frame, sequences="patient"), daily.score())


def test_transition_probabilities_and_dwell_times(small_fit):
    def build_generator(rates):
        Q = np.array([[0, rates[0], rates[2]], [rates[1], 0, rates[3]], [0, 0, 0]])
        return Q - np.diag(Q.sum(axis=1))

    theta = small_fit.params.to_numpy()
    result = small_fit.transition(2)
    assert_allclose(small_fit.generator().value, build_generator(theta))
    assert_allclose(result.value, expm(2 * build_generator(theta)), atol=1e-13)
    differences = [
        expm(2 * build_generator(theta + h)) - expm(2 * build_generator(theta - h))
        for h in 1e-6 * np.eye(4)
    ]
    gradients = np.array(differences) / 2e-6
    variances = np.einsum("pij,pq,qij->ij", gradients, small_fit.cov, gradients)
    assert_allclose(result.se, variances**0.5, 1e-6, 1e-9)
    intervals = result.conf_int()
    assert intervals.loc[(3, 3)].tolist() == [1, 1]
    assert_allclose(intervals, result.conf_int(method="wald"), atol=0.02)
    assert_allclose(small_fit.transition([0, 2]).value.loc[1], result.value)
    dwell = small_fit.dwell_times()
    derived = small_fit.derive("1/(Q[2,1] + Q[2,3])")
    assert_allclose([dwell.value[2], dwell.se[2]], [derived.value, derived.se])
    assert_allclose(dwell.conf_int().loc[2], derived.conf_int())
    assert dwell.value[3] == np.inf


def test_transition_interval_maps_that_of_a_single_rate():
    fit = rn.MultiState([(1, 2)]).fit([1, 2, 1, 1, 1, 2], times=[0, 1, 0, 2, 0, 3], lengths=[2] * 3)
    expected = -np.expm1(-2 * fit.conf_int(method="profile").to_numpy()[0])
    assert_allclose(fit.transition(2).conf_int(method="profile").loc[(1, 2)], expected, 1e-3)


def test_saved_fit_keeps_its_results(small_fit, tmp_path):
    small_fit.save(tmp_path / "fit.json")
    for restored in (rn.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(small_fit))):
        assert str(restored) == str(small_fit)
        assert restored.transition(3).se.equals(small_fit.transition(3).se)
        assert_allclose(restored.transition(3).conf_int(), small_fit.transition(3).conf_int(), 0.03)
        assert_allclose(
            restored.score([1, 2], times=[0, 3]), np.log(restored.transition(3).value.loc[1, 2])
        )


def test_saved_fit_keeps_its_factor_levels(tmp_path):
    model, arms = rn.MultiState([(1, 2)], rates="~ arm"), {"arm": ["a", "b"] * 20}
    fit = model.fit(model.simulate([-1, 1], 40, 0, times=[0, 1], covariates=arms), **OPTIONS)
    fit.save(tmp_path / "fit.json")
    expected = fit.dwell_times({"arm": "b"}).value
    assert rn.load(tmp_path / "fit.json").dwell_times({"arm": "b"}).value.equals(expected)


def test_unused_transition_is_estimated_as_zero():
    model = rn.MultiState([(1, 2), (2, 1)])
    fit = model.fit(model.simulate([0.3, 0], 50, 0, times=range(4)), **OPTIONS)
    assert fit.at_bound == ["Q[2,1]"]
    lower, upper = fit.conf_int().loc["Q[2,1]"]
    assert lower == 0 < upper < 0.2


def test_observed_prevalence_follows_the_model_despite_drop_out():
    rng = np.random.default_rng(0)
    subjects = np.repeat(np.arange(4000), rng.integers(2, 14, 4000))
    times = pd.Series(rng.uniform(0.2, 0.8, len(subjects))).groupby(subjects).cumsum()
    fit = ILLNESS.fit(
        ILLNESS.simulate(ILLNESS_RATES, seed=0, times=times, sequences=subjects), **OPTIONS
    )
    table = fit.prevalence([0, 2, 4])
    assert_allclose(
        table["expected"], fit.transition([0, 2, 4]).value.xs(1, level="from"), 1e-9, 1e-12
    )
    assert_allclose(table["observed"], table["expected"], atol=0.025)


def test_plot_has_a_panel_for_each_state(small_fit):
    assert [axes.get_title() for axes in small_fit.plot().axes] == ["State 1", "State 2", "State 3"]


def test_diagnostics_detect_errors_and_changing_rates(small_fit):
    assert not {"markov", "homogeneity"} & set(rn.diagnose(small_fit).warnings)
    noisy = ILLNESS.replace(misclassification=[(1, 2), (2, 1)])
    panel = noisy.simulate([*ILLNESS_RATES, 0.2, 0.2], 600, 0, times=np.arange(8) / 2)
    assert "markov" in rn.diagnose(ILLNESS.fit(panel, **OPTIONS)).warnings
    panel = ILLNESS.simulate(ILLNESS_RATES, 300, 0, times=range(7))
    fit = ILLNESS.fit(panel.assign(time=panel["time"] ** 0.4), **OPTIONS)
    assert "homogeneity" in rn.diagnose(fit).warnings


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"transitions": []}, "is empty"),
        ({"transitions": [1, 2]}, "pairs of states"),
        ({"transitions": [(1, 1)]}, "must differ"),
        ({"transitions": [(1, 2), (1.0, 2)]}, "twice"),
        ({"transitions": [(1, "1")]}, "differ as text"),
        ({"transitions": [(k, k + 1) for k in range(99)]}, "limit is 40"),
        ({"exact": [7]}, "exact names the state 7"),
        ({"exact": [2]}, "ambiguous"),
        ({"misclassification": [(1, 3)]}, "cannot be in misclassification"),
        ({"rates": {(3, 1): "a"}}, "not among transitions"),
        ({"censored": {1: [1, 2]}}, "must not be one"),
        ({"fixed": {"Q[1,2]": -1}}, r"because of Q\[1,2\]"),
    ],
)
def test_invalid_model_is_refused(arguments, message):
    with pytest.raises(rn.ModelError, match=message):
        ILLNESS.replace(**arguments)


@pytest.mark.parametrize(
    ("states", "times", "message"),
    [
        ([1, 2, 1, 3, 2], range(5), "is 2 at row 4, which is impossible after 3"),
        ([1, 2, 1, 1, 5], range(5), "is 5 at row 4, but the model has 1, 2 and 3"),
        ([1, 2, 1, 1, 2], None, "Give times="),
        ([1, 2, 1, 1, 2], [0, 1, 1, 2, 3], "repeated"),
        ([1, 2], [0, 1], "too few data"),
    ],
)
def test_invalid_data_are_refused(states, times, message):
    with pytest.raises(rn.DataError, match=message):
        ILLNESS.fit(states, times=times)
