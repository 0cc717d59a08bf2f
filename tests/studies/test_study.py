import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rootn as rn

OU = rn.Diffusion.ou()
TRUTH = {"kappa": 2.0, "mu": 1.0, "sigma": 0.5}
COLUMNS = ["n", "replication", "estimator", "parameter", "estimate", "se", "lower", "upper"]


def run_ou_study(estimators=None, **options):
    defaults = {"n": 200, "replications": 40, "seed": 1, "dt": 0.02, "x0": 1.0}
    return rn.study(OU, TRUTH, estimators, **(defaults | options))


def simulate_normal(truth, n, seed):
    return np.random.default_rng(seed).normal(truth["mu"], 2.0, n)


def estimate_mean_with_known_sd(x):
    return {"mu": (x.mean(), 2 / len(x) ** 0.5)}


@pytest.fixture(scope="module")
def mean_study():
    estimators = {"mean": estimate_mean_with_known_sd, "half": lambda x: x[::2].mean()}
    return rn.study(simulate_normal, {"mu": 3}, estimators, n=[16, 256], replications=2000, seed=2)


def test_there_is_a_row_for_each_size_replication_estimator_and_parameter():
    rows = run_ou_study({"mle": rn.MLE(), "hessian": rn.MLE(cov="hessian")}, n=[100, 50]).estimates
    assert list(rows.columns) == [*COLUMNS, "status"]
    assert len(rows) == len(rows.drop_duplicates(COLUMNS[:4])) == 2 * 40 * 2 * 3
    assert rows["estimate"].nunique() == 2 * 40 * 3


@pytest.mark.parametrize("interval", ["wald", "profile"])
def test_every_estimator_receives_the_same_data(interval):
    datasets = []

    def sort_in_place(x):
        datasets.append(x.copy())
        x.sort()
        return {}

    estimators = {
        "sorting": sort_in_place,
        "function": lambda x: OU.fit(x, dt=0.02),
        "mle": rn.MLE(),
    }
    rows = run_ou_study(estimators, replications=3, level=0.9, interval=interval).estimates
    fit = OU.fit(datasets[2], dt=0.02)
    expected = np.column_stack([fit.params, fit.se, fit.conf_int(0.9, interval)])
    for name in ("function", "mle"):
        actual = rows[(rows["estimator"] == name) & (rows["replication"] == 2)]
        np.testing.assert_allclose(actual[COLUMNS[4:]], expected, rtol=1e-12)


def test_row_depends_only_on_the_seed_the_size_and_its_number():
    all_rows = run_ou_study(n=[100, 200], replications=400, interval="wald").estimates
    subset = run_ou_study(replications=range(150, 333), interval="wald").estimates
    expected = all_rows[(all_rows["n"] == 200) & all_rows["replication"].between(150, 332)]
    pd.testing.assert_frame_equal(subset, expected.reset_index(drop=True), check_exact=True)
    assert not np.isin(run_ou_study(seed=2).estimates["estimate"], all_rows["estimate"]).any()


def test_option_may_be_a_function_of_n():
    varying = run_ou_study(n=[100, 200], dt=lambda n: 4 / n).estimates
    assert varying["estimate"][120:].tolist() == run_ou_study().estimates["estimate"].tolist()


def test_summary_of_a_normal_mean_matches_theory(mean_study):
    row = mean_study.summary().loc[(16, "mean", "mu")]
    exact = {"bias": 0, "rmse": 0.5, "coverage": 0.95}
    errors = {"bias": 0.5, "rmse": 0.5 / 2**0.5, "coverage": (0.95 * 0.05) ** 0.5}
    for name in exact:
        assert row[f"{name}_se"] == pytest.approx(errors[name] / 2000**0.5, rel=0.12)
        assert abs(row[name] - exact[name]) < 3 * row[f"{name}_se"]
    assert (row["failed"], row["average_se"]) == (0, 0.5)
    assert np.isnan(mean_study.summary().loc[(16, "half", "mu"), "coverage"])


def test_mean_converges_at_the_square_root_rate(mean_study):
    rate, error = mean_study.rates().loc[("mean", "mu")]
    assert error == pytest.approx(2000**-0.5 / np.log(16), rel=0.1)
    assert abs(rate - 0.5) < 3 * error


def test_studentised_mean_has_normal_moments(mean_study):
    row = mean_study.normality().loc[(256, "mean", "mu")]
    for j, moment in enumerate([0, 1, 0, 3], 1):
        assert abs(row[f"moment{j}"] - moment) < 3 * row[f"moment{j}_se"]
    assert row["ks_pvalue"] > 0.01


def test_half_the_data_gives_a_scaled_gap_of_one(mean_study):
    row = mean_study.gap("half", "mean").loc[(256, "mu")]
    assert row["scaled_se"] == pytest.approx(2000**-0.5, rel=0.1)
    assert abs(row["scaled"] - 1) < 3 * row["scaled_se"]


def test_field_of_a_gaussian_shift_has_its_limiting_tail():
    model = rn.Diffusion(["a", "b"], [1, 2], state=["x", "y"])
    result = rn.study(
        model, [1, 2], n=30, replications=1000, dt=0.1, x0=[0, 0], tail=True, interval="wald"
    )
    tail = result.tail().loc[30]
    np.testing.assert_allclose(tail["limit"][6.0], stats.chi2.sf(4, 2))
    np.testing.assert_allclose(tail["probability"], tail["limit"], atol=0.04)


def test_failure_is_recorded_in_its_rows_and_the_study_continues():
    def estimate_or_fail(x):
        if x[0] > 3:
            raise ZeroDivisionError("too high")
        return {"mu": x.mean() if x[1] < 5 else np.nan}

    result = rn.study(simulate_normal, {"mu": 3}, estimate_or_fail, n=5, replications=200)
    rows = result.estimates
    assert rows["estimate"].isna().equals(rows["status"] != "ok")
    assert 70 < (rows["status"] == "ZeroDivisionError: too high").sum() < 130
    assert result.summary()["failed"].item() == rows["estimate"].isna().mean()
    assert "too high" in repr(result)


def test_study_in_which_every_fit_fails_still_reports():
    result = run_ou_study(n=3)
    assert result.estimates["status"].str.startswith("DataError").all()
    assert (result.summary()["failed"] == 1).all()
    result.plot().canvas.draw()


def test_built_in_estimators_accept_a_function_that_returns_a_contrast():
    def simulate_contrast(truth, n, seed):
        return OU.contrast(rn.Diffusion.cir().simulate(truth, n, seed, dt=0.01, x0=1), dt=0.01)

    table = rn.study(simulate_contrast, TRUTH, rn.MLE(), n=2000, replications=20).summary()
    assert abs(table.loc[(2000, "mle", "sigma"), "bias"]) < 0.02


def test_summary_accepts_the_true_value_of_a_derived_quantity():
    result = run_ou_study(lambda x: {"variance": OU.fit(x, dt=0.02).derive("sigma**2")})
    assert np.isnan(result.summary()["bias"].item())
    assert result.summary({"variance": 0.25})["coverage"].item() > 0.75


def test_result_pickles_plots_and_escapes_names():
    result = pickle.loads(pickle.dumps(run_ou_study({"<b>$_$": rn.MLE()}, n=[50, 100])))
    assert "<b>" not in result._repr_html_()
    figure = result.plot(["mu"])
    figure.canvas.draw()
    assert len(figure.axes) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": None}, "n is None"),
        ({"n": [50, 50]}, "different"),
        ({"replications": 0}, "replications is 0"),
        ({"replications": range(0, 9, 2)}, r"range\(a, b\)"),
        ({"seed": -1}, "seed is -1"),
        ({"level": 95}, "level is 95"),
        ({"xo": 1}, "xo= is not an option"),
        ({"dt": None}, "Give dt="),
        ({"executor": 4}, "must be a concurrent"),
        ({"interval": "bca"}, "method is 'bca'"),
        ({"interval": {"other": "wald"}}, "interval names other"),
        ({"estimators": {"mle": rn.MLE}}, r"such as rn.MLE\(\)"),
        ({"estimators": [rn.MLE(), rn.MLE()]}, "distinct name"),
        ({"estimators": lambda x: "text"}, "must return a fit"),
    ],
)
def test_invalid_option_is_named(options, message):
    with pytest.raises(rn.ModelError, match=message):
        run_ou_study(**options)
