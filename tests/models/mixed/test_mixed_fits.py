"""What users do with a model that has random effects, and with its fit."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import rootn as rn

d = rn.dist
LINEAR = rn.IID(d.Normal("a + u", "s"), random={"u": "id"})
HMM = rn.HMM(d.Normal("mean + u"), 2, random={"u": "id"})
HMM_TRUTH = {"mean": [0, 4], "sd": [1, 1], "P": [[0.9, 0.1], [0.2, 0.8]], "u.sd": 1}
OU = rn.Diffusion("k*(m + u - x)", "s", random={"u": "id"})
IDS = np.repeat(list("abcdefghijkl"), 30)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.arange(100) % 20)
    y = 3 + 2 * rng.normal(size=20)[groups] + rng.normal(size=100)
    return pd.DataFrame({"y": y, "id": [f"g{g}" for g in groups]}, index=rng.permutation(100))


@pytest.fixture(scope="module")
def linear_fit(table):
    return LINEAR.fit(table)


@pytest.fixture(scope="module")
def chain():
    y, states = HMM.simulate(HMM_TRUTH, seed=1, covariates={"id": IDS}, return_states=True)
    return pd.DataFrame({"y": y, "id": IDS}), states


@pytest.fixture(scope="module")
def hmm_fit(chain):
    return HMM.fit(chain[0])


@pytest.fixture(scope="module")
def ou_fit():
    x = OU.simulate([1, 2, 0.5, 1], seed=0, covariates={"id": IDS}, dt=0.5, x0=2)
    return OU.fit(x, covariates={"id": IDS}, dt=0.5)


def test_effects_and_predictions_have_their_closed_forms(table, linear_fit):
    a, s, sd = linear_fit.params
    variance = 1 / (5 / s**2 + 1 / sd**2)
    means = (table.groupby("id", sort=False)["y"].mean() - a) * 5 / s**2 * variance
    assert_allclose(linear_fit.random_effects["mean"], means, atol=1e-6)
    assert_allclose(linear_fit.random_effects["sd"], variance**0.5, rtol=1e-6)
    residuals = (table["y"] - a - table["id"].map(means)) / s
    pd.testing.assert_series_equal(linear_fit.residuals(), residuals, atol=1e-6)

    prediction = linear_fit.predict({"id": ["g3", "unseen"]})
    expected = stats.norm([a + means["g3"], a], np.sqrt([variance, sd**2] + s**2 * np.ones(2)))
    assert_allclose(prediction.quantile(0.9), expected.ppf(0.9), atol=0.005)
    assert linear_fit.quantile(0.9).value == pytest.approx(expected.ppf(0.9)[1], abs=0.005)
    assert linear_fit.sf(5).value == pytest.approx(expected.sf(5)[1], abs=0.001)
    assert linear_fit.quantile(0.5).se == pytest.approx(linear_fit.se["a"], rel=0.01)
    # The errors of the intercept and of the effect cancel: five rows determine their sum.
    assert linear_fit.quantile(0.5, group="g3").se == pytest.approx(s / 5**0.5, rel=0.05)


def test_wald_intervals_allow_for_the_number_of_groups(table, linear_fit):
    """In a balanced design, the groups' means give exact t and χ² intervals."""
    means, within = table.groupby("id")["y"].mean(), linear_fit.params["s"] ** 2 / 5
    intervals = linear_fit.conf_int(method="transformed-wald")
    expected = stats.t.interval(0.95, 19, means.mean(), means.sem())
    assert_allclose(intervals.loc["a"], expected, atol=0.01 * means.sem())
    variances = 19 * means.var() / stats.chi2.ppf([0.975, 0.025], 19) - within
    assert_allclose(intervals.loc["u.sd"], np.sqrt(variances), rtol=0.005)


def test_row_order_and_source_of_the_labels_do_not_matter(table, linear_fit):
    for fit in [
        LINEAR.fit(table["y"], covariates=table[["id"]].sort_index()),
        LINEAR.fit(table.set_index("id")["y"]),
        LINEAR.fit({"y": [*table["y"], np.nan], "id": [*table["id"], "empty"]}),
    ]:
        assert_allclose(fit.params, linear_fit.params)
        assert len(fit.random_effects) == 20


def test_likelihood_ratio_of_an_effect_is_a_mixture(table, linear_fit):
    pooled = rn.IID(d.Normal()).fit(table["y"])
    test = rn.lr_test(pooled, linear_fit)
    assert test.pvalue == pytest.approx(stats.chi2.sf(test.statistic, 1) / 2, rel=1e-6, abs=0)
    assert rn.compare({"pooled": pooled, "mixed": linear_fit}).index[0] == "mixed"


@pytest.mark.parametrize("parametric", [True, False])
def test_bootstrap_resamples_whole_groups(table, linear_fit, parametric):
    fit = LINEAR.fit(table, rn.Bootstrap(100, parametric))
    assert fit.failed_refits == 0
    assert fit.se["a"] == pytest.approx(linear_fit.se["a"], rel=0.25)  # rows would give a half


def test_bootstrap_of_series_draws_new_effects(chain, hmm_fit, ou_fit):
    for fit, name in ((hmm_fit, "mean[0]"), (ou_fit, "m")):
        batch = fit._source.simulate_like(fit.params.to_numpy(), 6, 0)
        refits = rn.MLE(start=fit.params).estimate_many(batch).values
        assert 0.3 < refits[:, fit.params.index.get_loc(name)].std() / fit.se[name] < 2


def test_fit_many_and_study_agree_with_single_fits(table, linear_fit):
    fits = LINEAR.fit_many({"all": table, "one": table[table["id"] == "g1"]})
    assert_allclose(fits["all"].params, linear_fit.params)
    assert "at least two" in fits.status["one"]
    groups = {"id": np.arange(200) % 50}
    study = rn.study(LINEAR, [1, 1, 2], n=200, replications=20, covariates=groups)
    assert_allclose(study.summary()["bias"], 0, atol=0.2)


def test_decoding_allows_for_each_groups_effect(chain, hmm_fit):
    frame, states = chain
    assert (hmm_fit.viterbi() == states).mean() > 0.97
    smoothed = hmm_fit.smooth()
    assert_allclose(smoothed.sum(axis=1), 1)
    assert_allclose(hmm_fit.smooth(frame[IDS == "c"]), smoothed[IDS == "c"])
    assert_allclose(hmm_fit.smooth(group="c"), smoothed[IDS == "c"])
    assert hmm_fit.transition().value[0, 1] == hmm_fit.params["P[0,1]"]
    assert hmm_fit.score().sum() == pytest.approx(hmm_fit.loglik)


def test_a_group_can_have_several_sequences(chain):
    frame = chain[0].assign(burst=np.arange(360) // 10)
    shuffled = frame.iloc[np.argsort(np.arange(360) % 10, kind="stable")]
    fit = HMM.fit(shuffled, sequences="burst")
    assert len(fit.random_effects) == 12
    assert_allclose(fit.params, HMM.fit(frame["y"], covariates=frame, lengths=[10] * 36).params)
    assert fit.viterbi().index.equals(shuffled.index)
    with pytest.raises(rn.DataError, match="A sequence must lie in one group"):
        HMM.fit(chain[0], lengths=[45] * 8)


def test_forecasts_average_over_the_effects(chain, hmm_fit, ou_fit):
    k, m, s, sd = ou_fit.params
    effect = ou_fit.random_effects.loc["b"]
    for forecast, mean, variance in [
        (ou_fit.forecast(1, dt=20, x0=0), m, sd**2),
        (ou_fit.forecast(1, dt=20, group="b"), m + effect["mean"], effect["sd"] ** 2),
    ]:
        assert forecast.mean[0] == pytest.approx(mean, abs=0.01)
        assert forecast.sd[0] == pytest.approx((variance + s**2 / 2 / k) ** 0.5, rel=0.02)
    own_rows = chain[0]["y"][IDS == "c"]
    assert_allclose(hmm_fit.forecast(3, y=own_rows).mean, hmm_fit.forecast(3, group="c").mean)


def test_hidden_states_match_the_joint_normal_distribution():
    model = rn.StateSpace("k*(m + u - x)", "s", d.Normal("x", 0.3), random={"u": "id"})
    y = model.simulate([1, 2, 1, 1], seed=0, dt=0.5, lengths=[10] * 8)
    fit = model.fit(y, dt=0.5, lengths=[10] * 8)
    k, m, s, sd = fit.params
    lags = np.abs(np.subtract.outer(np.arange(11), np.arange(11)))
    prior = sd**2 + s**2 / 2 / k * np.exp(-k * 0.5 * lags)
    gain = np.linalg.solve(prior[:10, :10] + 0.09 * np.eye(10), prior[:10]).T
    means, sds = m + gain @ (y[10:20] - m), np.sqrt(np.diag(prior - gain @ prior[:10]))
    states, forecast = fit.smooth(group=1), fit.forecast(1, group=1).states
    assert_allclose([states.mean["x"], states.sd["x"]], [means[:10], sds[:10]], rtol=1e-5)
    assert_allclose([forecast.mean[0], forecast.sd[0]], [means[10], sds[10]], rtol=0.005)
    assert fit.residuals().shape == (80,)


def test_fits_survive_a_file_and_a_pickle(linear_fit, hmm_fit, ou_fit, tmp_path):
    for fit in (hmm_fit, ou_fit, linear_fit):
        fit.save(tmp_path / "fit.json")
        for copy in (pickle.loads(pickle.dumps(fit)), rn.load(tmp_path / "fit.json")):
            assert str(copy) == str(fit)
            pd.testing.assert_frame_equal(copy.random_effects, fit.random_effects)
    assert copy.quantile(0.5, group="g3").se == linear_fit.quantile(0.5, group="g3").se
    assert_array_equal(copy.predict(group="g3").mean, linear_fit.predict(group="g3").mean)


def test_diagnostics_find_an_outlying_group_and_overdispersion(table, linear_fit):
    assert not {"effects", "dispersion", "groups"} & set(rn.diagnose(linear_fit).warnings)
    shifted = table.assign(y=table["y"] + 40 * (table["id"] == "g7"))
    assert "'g7'" in rn.diagnose(LINEAR.fit(shifted)).checks.loc["effects", "advice"]
    counts = table.assign(y=np.random.default_rng(0).negative_binomial(1, 0.1, 100))
    fit = rn.IID(d.Poisson("exp(a + u)"), random={"u": "id"}).fit(counts)
    assert "dispersion" in rn.diagnose(fit).warnings
    assert len(fit.plot().axes) == 2


def test_effect_in_the_transitions_by_a_design_formula():
    model = rn.HMM(d.Normal(sd=0.3), 2, transition="~ sex + u", random={"u": "id"})
    covariates = pd.DataFrame({"id": IDS, "sex": np.where(IDS < "g", "f", "m")})
    truth = [0, 3, -1, 0.5, -1, -0.5, 1]
    y = model.simulate(truth, seed=0, covariates=covariates)
    fit = model.fit(y, covariates=covariates)
    assert ((fit.params - truth).abs() / fit.se).max() < 3
    assert fit.transition({"sex": "f"}, group="a").value.shape == (2, 2)


@pytest.mark.parametrize(
    ("dist", "arguments", "message"),
    [
        (d.Poisson("exp(a)"), {"random": {"u": "id"}}, "no formula uses"),
        (d.Poisson("a + u"), {"random": {"u": "id"}}, "behind a link"),
        (d.Density("-abs(y - u)"), {"random": {"u": "id"}}, "not smooth"),
        (d.Normal("u + v"), {"random": {"u": "id", "v": "site"}}, "the same one"),
        (d.Normal(), {"random": dict.fromkeys("tuvwx", "id")}, "the limit is 4"),
        (d.Normal("u"), {"random": {"u": 3}}, "must map each effect"),
        (d.Normal("u"), {"random": {"u": "id"}, "fixed": {"u.sd": -1}}, "outside its bounds"),
    ],
)
def test_invalid_effects_are_refused(dist, arguments, message):
    with pytest.raises(rn.ModelError, match=message):
        rn.IID(dist, **arguments)


def test_invalid_groups_are_refused(table, linear_fit, hmm_fit):
    with pytest.raises(rn.DataError, match="not a column"):
        LINEAR.fit(table["y"])
    with pytest.raises(rn.DataError, match="no label at row 0"):
        LINEAR.fit(table.assign(id=[None, *table["id"][1:]]))
    with pytest.raises(rn.DataError, match="fitted groups are"):
        linear_fit.select_group("unseen")
    with pytest.raises(rn.ModelError, match="needs the groups"):
        LINEAR.simulate([1, 1, 1], 10)
    with pytest.raises(rn.ModelError, match="Give group="):
        hmm_fit.sample_states()
