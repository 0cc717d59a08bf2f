"""Data as users hold it, groups, storage, errors, checks and plots."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import rootn as rn

D = rn.dist
MODEL = rn.EmpiricalBayes(D.Normal(sd="se"), covariates=["se"])
POISSON = rn.EmpiricalBayes(D.Poisson())
ESTIMATORS = [
    rn.SmoothNPMLE(),
    rn.NPMLE(),
    rn.Conjugate(),
    rn.KnownPrior(stats.gamma(2, scale=1.5)),
    rn.KnownPrior(rn.Atoms([0.5, 3])),
    rn.JohnsVanRyzin(),
    rn.JohnsVanRyzin(monotone=False),
]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    se, team = rng.uniform(0.5, 1.5, 300), rng.choice(["a", "$b$"], 300)
    x = rng.normal(3 * (team == "a"), np.hypot(1, se))
    return pd.DataFrame({"x": x, "se": se, "team": team}, index=rng.permutation(300) + 1000)


def test_containers_give_equal_results_and_pandas_keeps_its_index(table):
    expected = MODEL.fit(list(table.x), covariates={"se": list(table.se)}).posterior_mean()
    frame = pl.DataFrame({"x": table.x.to_numpy(), "se": table.se.to_numpy()})
    assert (MODEL.fit(frame["x"], covariates=frame).posterior_mean() == expected).all()
    for fit in (MODEL.fit(table.x, covariates=table[::-1]), MODEL.fit(table[["x", "se"]])):
        assert fit.posterior_mean().equals(pd.Series(expected, table.index))
        assert fit.interval().index.equals(table.index)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("dist", [D.Exponential("1/m"), D.Poisson()])
def test_weights_are_repeats_and_missing_rows_are_ignored(dist, estimator):
    model = rn.EmpiricalBayes(dist)
    x, counts = model.simulate(stats.invgamma(3, scale=6), 120, seed=1), np.arange(120) % 4
    weighted = model.fit([*x, np.nan], estimator, weights=[*counts, 5])
    repeated = model.fit(np.repeat(x, counts), estimator)
    assert weighted.nobs == repeated.nobs
    assert weighted.loglik == pytest.approx(repeated.loglik, nan_ok=True)
    np.testing.assert_allclose(weighted.posterior_mean(x), repeated.posterior_mean(x), 1e-6, 1e-12)
    assert len(weighted.decide(2)) == 121


def test_missing_observation_gets_the_prior_or_no_decision():
    x = [0, 1, 1, 2, 5, None]
    fit = POISSON.fit(x)
    assert fit.posterior_mean()[-1] == fit.prior.mean()
    assert fit.decide(2).prob_below.iloc[-1] == pytest.approx(fit.prior.cdf(2))
    assert POISSON.fit(x, rn.Robbins()).decide(2).exceeds.iloc[-1] is pd.NA


def test_zero_exposure_gives_the_prior_mean():
    model = rn.EmpiricalBayes(D.Poisson("rate*years"), ["years"])
    fit = model.fit([0, 3, 1, 9, 0], covariates={"years": [0, 1, 2, 2, 1]})
    assert fit.posterior_mean()[0] == pytest.approx(fit.prior.mean())


def test_groups_are_separate_fits(table):
    fit = MODEL.fit(table.x, covariates=table, groups="team")
    group_fits = {key: MODEL.fit(rows.x, covariates=rows) for key, rows in table.groupby("team")}
    joined = pd.concat([group_fit.decide(1) for group_fit in group_fits.values()]).loc[table.index]
    pd.testing.assert_frame_equal(fit.decide(1), joined)
    pd.testing.assert_frame_equal(fit.decide(1, table.x, table, groups=table.team), joined)
    assert fit.loglik == pytest.approx(sum(group_fit.loglik for group_fit in group_fits.values()))
    assert fit.prior["a"].mean() == group_fits["a"].prior.mean()
    assert fit.rule(1, {"se": 1}, group="a").cutoff == group_fits["a"].rule(1, {"se": 1}).cutoff
    assert fit.posterior_mean(0, {"se": 1}, "a") == group_fits["a"].posterior_mean(0, {"se": 1})
    with pytest.raises(rn.DataError, match="'c' is new"):
        fit.decide(1, [0], {"se": 1}, groups=["c"])
    with pytest.raises(rn.ModelError, match="Specify one"):
        fit.decide(1, [0], {"se": 1})


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("dist", [D.Normal(sd=1), D.Poisson()])
def test_saved_and_pickled_fits_give_equal_decisions(dist, estimator, tmp_path):
    model = rn.EmpiricalBayes(dist)
    x = model.simulate(stats.gamma(2, scale=1.5), 200, seed=2)
    fit, new = (
        model.fit(x, estimator, groups=np.arange(200) % 2),
        {"x": [0, 2, 9], "groups": [1, 0, 1]},
    )
    fit.save(tmp_path / "fit.json")
    loaded = rn.load(tmp_path / "fit.json")
    for copy in (loaded, pickle.loads(pickle.dumps(fit))):
        assert copy.decide(2, **new).equals(fit.decide(2, **new))
        assert str(copy.summary()) == str(fit.summary())
    with pytest.raises(rn.ModelError, match="no data"):
        loaded.decide(2)
    assert len(loaded.plot(2).axes) == len(fit.plot(2).axes) - 2


@pytest.mark.parametrize("dist", [D.Normal(sd="z"), D.Poisson("rate*z")])
@pytest.mark.parametrize("estimator", [rn.NPMLE(), rn.SmoothNPMLE()])
def test_decisions_are_independent_of_thread_count(dist, estimator):
    model, z = rn.EmpiricalBayes(dist, ["z"]), {"z": np.linspace(0.5, 2, 15_000)}
    x, decisions = model.simulate(stats.gamma(2), 15_000, 3, covariates=z), []
    for threads in (1, 3):
        rn.set_threads(threads)
        decisions.append(model.fit(x, estimator, covariates=z).decide(1))
    assert decisions[0].equals(decisions[1])


@pytest.mark.parametrize(
    ("dist", "support"),
    [
        (D.Density("log(k) - k*y", (0, None)), (0, np.inf)),
        (D.Density("y*log(q) + log(1 - q)", (0, None), discrete=True), (0, 1)),
        (D.Binomial(5, "p**3"), (0, 1)),
        (D.Poisson("exp(b)"), (-np.inf, np.inf)),
    ],
)
def test_range_of_the_parameter_follows_from_the_formula(dist, support):
    assert rn.EmpiricalBayes(dist).fit([0.0 + 1, 2, 2, 4]).prior.support() == support


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: rn.EmpiricalBayes(D.Normal()),
            rn.ModelError,
            "mean and sd. It must have just one",
        ),
        (lambda: MODEL.fit([1, 2], covariates={"se": [1, -1]}), rn.DataError, "-1 at row 1"),
        (lambda: MODEL.fit([1, 2], covariates={"se": [1, None]}), rn.DataError, "nan at row 1"),
        (
            lambda: MODEL.fit([1, 2], covariates={"se": 0}),
            rn.EstimationError,
            "no prior can be estimated",
        ),
        (lambda: POISSON.fit([1, 2.5]), rn.DataError, "2.5 at row 1"),
        (lambda: POISSON.fit([1], rn.MLE()), rn.ModelError, "such as rn.SmoothNPMLE"),
        (lambda: POISSON.fit([1], rn.KnownPrior(stats.norm())), rn.ModelError, "must lie within"),
        (lambda: POISSON.fit([0, 0], rn.NPMLE()).decide(1, [0, 3]), rn.DataError, "3.0 at row 1"),
        (lambda: POISSON.fit([0, 0], rn.Conjugate()), rn.EstimationError, "no maximum"),
        (lambda: POISSON.fit([1, 2], groups=["a", None]), rn.DataError, "groups has no label"),
        (lambda: POISSON.fit([1, 2]).decide(np.nan), rn.ModelError, "threshold is nan"),
        (lambda: rn.KnownPrior([0, 1]), rn.ModelError, "frozen scipy.stats"),
        (lambda: rn.Atoms([0, 1], [1, -1]), rn.ModelError, "weights of 0 or more"),
        (lambda: rn.EmpiricalBayes(D.Exponential()).fit([1, 0]), rn.DataError, "0.0 at row 1"),
        (
            lambda: rn.EmpiricalBayes(D.Normal("m**2", 1)).fit([9, 4]),
            rn.ModelError,
            "several modes",
        ),
        (
            lambda: rn.EmpiricalBayes(D.StudentT(3, scale=1)).fit([1], rn.Conjugate()),
            rn.ModelError,
            "no conjugate",
        ),
    ],
)
def test_errors_name_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


def get_warning_names(fit):
    return [check.name for check in fit._run_checks() if check.warns]


def test_precision_dependence_is_detected_and_removed_by_groups():
    rng = np.random.default_rng(4)
    se = rng.choice([0.5, 1.5], 2000)
    x = rng.normal(se, np.hypot(1, se))
    fit = MODEL.fit(x, covariates={"se": se})
    assert "precision_dependence" in get_warning_names(fit)
    assert rn.diagnose(fit).checks.verdict["precision_dependence"] == "warn"
    assert get_warning_names(MODEL.fit(x, covariates={"se": se}, groups=se)) == []


def test_marginal_check_finds_a_wrong_prior_in_a_table_of_counts():
    counts = np.bincount(POISSON.simulate(rn.Atoms([1, 8]), 3000, seed=5).astype(int))
    fits = [POISSON.fit(range(len(counts)), e, weights=counts) for e in (rn.Conjugate(), None)]
    assert [*map(get_warning_names, fits)] == [["marginal_fit"], []]


def test_plot_has_a_row_for_each_group(table):
    figure = MODEL.fit(table.x, covariates=table, groups="team").plot(threshold=1)
    figure.canvas.draw()
    assert [axes.get_title().split(",")[0] for axes in figure.axes[1:3]] == [
        "Marginal distribution",
        "Decision",
    ]
    assert len(figure.axes) == 6
