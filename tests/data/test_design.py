"""Design formulas: their columns, their errors, and that they are never executed."""

import builtins
import json
import pickle
import random

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import rootn as rn
from rootn.data.design import Design
from rootn.data.reader import read_covariate_table, read_covariates
from rootn.formula import evaluate
from rootn.serialization.files import compute_checksum

ROW_COUNT = 300


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "g": rng.choice(["b", "a", "c"], ROW_COUNT),
            "h": rng.choice(["no", "yes"], ROW_COUNT),
            "k": rng.integers(1, 4, ROW_COUNT),
            "x": rng.normal(size=ROW_COUNT),
            "t": rng.uniform(1, 24, ROW_COUNT),
        }
    )
    predictor = 0.3 + 0.5 * table.x + 0.4 * (table.g == "b")
    return table.assign(
        y=rng.normal(predictor),
        count=rng.poisson(np.exp(predictor)),
        success=(rng.logistic(predictor) > 0) * 1,
    )


def encode(formula, frame, latent_names=()):
    design = Design([formula], latent_names)
    design = design.resolve([read_covariate_table(frame, (), len(frame), design)])
    return design, read_covariates(frame, design.columns, len(frame), design)


def fit_normal(formula, frame, **options):
    return rn.IID(rn.dist.Normal(formula)).fit(frame["y"], covariates=frame, **options)


@pytest.mark.parametrize(
    "formula",
    [
        "~ g*h + x",
        "~ 0 + g + h",
        "~ g:h",
        "~ x:g + t",
        "~ (g + h + x)**2 - g:h",
        "~ g/x",
        "~ C(k) + C(g, Treatment('c')) + C(h, contr.sum)",
        "~ C(g, Helmert):x + C(k, levels=[3, 1, 2])",
        "~ bs(t, df=5):h + poly(x, 3)",
        "~ cr(t, df=4, constraints='center') + scale(x)",
        "~ 0 + cc(t, df=4)",
        "~ np.log(t) + I(center(x)**2) + {x*t} + I(x > 0)",
    ],
)
def test_columns_match_formulaic(frame, formula):
    design, columns = encode(formula, frame)
    expected = formulaic.model_matrix(formula[1:], frame, context={})
    assert list(design.get_columns(formula)) == list(expected)
    for label in expected.columns.drop("Intercept", errors="ignore"):
        assert_allclose(columns[f"~{label}"], expected[label].astype(float), atol=1e-12)


def test_arithmetic_and_periodic_terms(frame):
    _, columns = encode("~ I((x + 1)^2) + I(g != 'a') + fourier(t, 24, 2)", frame)
    assert_allclose(columns["~I((x + 1) ** 2)"], (frame.x + 1) ** 2)
    assert_allclose(columns["~I(g != 'a')"], frame.g != "a")
    assert_allclose(columns["~fourier(t, 24, 2)[cos2]"], np.cos(np.pi * frame.t / 6), atol=1e-12)


def test_spline_that_spans_the_intercept_omits_a_column(frame):
    with_intercept = fit_normal("~ cc(t, df=4)", frame)
    assert with_intercept.loglik == pytest.approx(fit_normal("~ 0 + cc(t, df=4)", frame).loglik)


def test_latent_names_are_offsets(frame):
    formula = "~ x + u + v:x"
    design, columns = encode(formula, frame, ["u", "v"])
    values = {"m.Intercept": 1, "m.x": 2, "u": 3, "v": 4} | columns
    assert_allclose(
        evaluate([design.build_predictor(formula, "m").expr], values)[0], 4 + 6 * frame.x
    )


@pytest.mark.parametrize("response", ["count", "success", "y"])
def test_fit_matches_statsmodels(frame, response):
    terms = "~ g*x + bs(t, df=4)"
    matrix, offset = formulaic.model_matrix(terms[1:], frame, context={}), np.log(frame.t)
    if response == "count":
        distribution = rn.dist.Poisson(f"{terms} + offset(log(t))")
        expected = sm.Poisson(frame[response], matrix, offset=offset).fit(disp=0)
    elif response == "success":
        distribution, expected = (
            rn.dist.Binomial(1, terms),
            sm.Logit(frame[response], matrix).fit(disp=0),
        )
    else:
        distribution, expected = rn.dist.Normal(terms), sm.OLS(frame[response], matrix).fit()
    fit = rn.IID(distribution).fit(frame[response], covariates=frame)
    count = matrix.shape[1]
    correction = np.sqrt(1 - count / ROW_COUNT) if response == "y" else 1  # OLS divides by n − p
    assert [name.partition(".")[2] for name in fit.params.index[:count]] == list(matrix)
    assert fit.loglik == pytest.approx(expected.llf, abs=1e-8)
    assert_allclose(fit.params[:count], expected.params, atol=1e-6)
    assert_allclose(fit.se[:count], expected.bse * correction, rtol=1e-6)


def test_probabilities_are_a_multinomial_logit(frame):
    fit = rn.IID(rn.dist.Categorical(["b", "c", "a"], "~ x")).fit(frame.g, covariates=frame)
    expected = sm.MNLogit(frame.g.astype("category").cat.codes, sm.add_constant(frame.x)).fit(
        disp=0
    )
    assert_allclose(fit.params, expected.params.T.to_numpy().ravel(), atol=1e-6)


def test_new_rows_use_the_fitted_levels_and_knots(frame, tmp_path):
    lives = np.exp(frame.y)
    model = rn.IID(
        rn.dist.Weibull(scale="~ g + bs(t, df=4) + poly(x, 2) + cr(k, df=2, constraints='center')")
    )
    fit = model.fit(lives, covariates=frame)
    fit.save(tmp_path / "fit.json")
    is_first = frame.g == "c"
    row = frame.iloc[0].to_dict()
    for copy in (fit, rn.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        scores = [copy.score(lives[rows], covariates=frame[rows]) for rows in (is_first, ~is_first)]
        assert sum(scores) == pytest.approx(fit.loglik)
        assert copy.quantile(0.5, row).value == pytest.approx(copy.to_scipy(row).median())
        draws = copy.model.simulate(fit.params, 4000, 0, covariates=row)
        assert np.median(draws) == pytest.approx(fit.quantile(0.5, row).value, rel=0.1)
        with pytest.raises(rn.DataError, match="g has the level 'z' at row 0"):
            copy.quantile(0.5, row | {"g": "z"})
    with pytest.raises(rn.DataError, match="outside the spline's range"):
        fit.quantile(0.5, row | {"t": 30})
    with pytest.raises(rn.ModelError, match=r"fit\.model\.simulate"):
        model.simulate(fit.params, ROW_COUNT, covariates=frame)


def test_containers_and_dtypes_give_the_same_fit(frame):
    formula, columns = "~ g + C(k) + x", frame[["y", "g", "k", "x"]]
    expected = fit_normal(formula, columns).params
    for variant in (
        columns.astype({"g": "category", "k": float}),
        columns.astype({"g": object, "k": "Int64", "x": object}),
        columns.to_dict("list"),
        pl.DataFrame(columns.to_dict("list")),
    ):
        pd.testing.assert_series_equal(fit_normal(formula, variant).params, expected)
    model = rn.IID(rn.dist.Normal(formula))
    assert_allclose(model.fit(columns).params, expected)
    assert_allclose(model.fit(frame.y, covariates=frame[::-1]).params, expected)


def test_names_and_levels_stay_text(frame):
    levels = {"a": "5 µg", "b": "__import__('os') )", "c": "m² <b>"}
    table = pd.DataFrame(
        {"y": frame.y, "dose-level": frame.g.map(levels), "body mass": frame.t, "class": frame.k}
    )
    fit = fit_normal("~ `dose-level` + log(`body mass`) + C(class)", table)
    assert fit.loglik == pytest.approx(fit_normal("~ g + log(t) + C(k)", frame).loglik)
    name = "mean.dose-level[T.m² <b>]"
    assert fit.derive(f"2*`{name}`").value == pytest.approx(2 * fit.params[name])
    assert fit.model.simulate(fit.params, ROW_COUNT, covariates=table).shape == (ROW_COUNT,)
    fixed = fit.model.replace(fixed={name: 0}).fit(table.y, covariates=table)
    assert len(fixed.params) == len(fit.params) - 1
    assert "<b>" not in fit._repr_html_()


def test_dropped_rows_do_not_affect_levels_or_knots(frame):
    formula, table = "~ g + bs(t, df=5)", frame.copy()
    table.loc[:4, "g"], table.loc[3:9, "t"] = None, np.nan
    table.loc[9:10, "g"], table.loc[10, ["y", "t"]] = "rare", [np.nan, 99]
    with pytest.raises(rn.DataError, match=r"g is nan at row 0.*missing='drop'"):
        fit_normal(formula, table)
    fit = fit_normal(formula, table, missing="drop")
    pd.testing.assert_series_equal(fit.params, fit_normal(formula, frame[11:]).params)
    assert "10 row(s) with a missing covariate were dropped" in fit.summary()


def test_weights_equal_repeated_rows(frame):
    expected = fit_normal("~ bs(t, df=5)", frame.loc[frame.index.repeat(frame.k)])
    assert_allclose(fit_normal("~ bs(t, df=5)", frame, weights="k").params, expected.params)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("~ x + t + I(2*x - t)", r"I\(2 \* x - t\) is a linear combination of x and t"),
        ("~ g + I(g == 'a')", r"combination of Intercept, g\[T.b\] and g\[T.c\]"),
        ("~ C(k, levels=[1, 2, 3, 4])", r"\[T.4\] is 0 in every row"),
        ("~ log(x)", r"log\(x\) is nan at row"),
        ("~ log(g)", "g has the text 'a'"),
        ("~ weight", "'weight' is missing"),
        ("~ C(x):C(t)", "the limit is 2,000"),
    ],
)
def test_invalid_designs_name_the_cause(frame, formula, message):
    with pytest.raises(rn.DataError, match=message):
        fit_normal(formula, frame)


def test_fit_many_uses_one_design(frame):
    model, columns = rn.IID(rn.dist.Normal("~ g + x")), frame[["y", "g", "x"]]
    fits = model.fit_many([columns[:150], columns[150:], columns[columns.g != "c"]])
    assert_allclose(fits.params.loc[1], model.fit(columns[150:]).params)
    assert "g[T.c] is 0 in every row" in fits.status[2]


def test_hidden_markov_model_equals_its_indicator_form(frame, tmp_path):
    table = frame.assign(yes=(frame.h == "yes") * 1.0)
    indicator_model = rn.HMM(
        rn.dist.Normal("a + b*yes"),
        2,
        shared=["sd"],
        covariates=["yes"],
        transition_covariates=["x"],
    )
    y = indicator_model.simulate(
        [0, 5, 1, -1, 1, -1.5, 0.5, -1.5, -0.5], ROW_COUNT, 0, covariates=table
    )
    expected = indicator_model.fit(y, covariates=table)
    fit = rn.HMM(rn.dist.Normal("~ h"), 2, shared=["sd"], transition="~ x").fit(y, covariates=frame)
    assert fit.params.index[[2, 5]].tolist() == ["mean[0].h[T.yes]", "P[0,1].Intercept"]
    assert_allclose(fit.params, expected.params, atol=1e-5)
    fit.save(tmp_path / "fit.json")
    for copy in (rn.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        assert (
            copy.viterbi(y[:9], covariates=frame[:9])
            == expected.viterbi(y[:9], covariates=table[:9])
        ).all()
        assert_allclose(
            copy.transition({"x": 1}).value, expected.transition({"x": 1}).value, atol=1e-5
        )
        forecast = copy.forecast(2, covariates={"h": "yes", "x": [0, 1]})
        assert_allclose(
            forecast.mean, expected.forecast(2, covariates={"yes": 1, "x": [0, 1]}).mean, atol=1e-4
        )
    with pytest.raises(rn.DataError, match="h has the level 'maybe'"):
        fit.forecast(1, covariates={"h": "maybe", "x": 0})


CODE = [
    "~ __import__('os').getcwd()",
    "~ I((x).__class__)",
    "~ {open('f', 'w')}",
    "~ np.load('f')",
    "~ bs(x, df=exec('1'))",
    "~ C(g, [c for c in g])",
    "~ I(lambda: 1)",
]


@pytest.mark.parametrize("formula", CODE)
def test_code_is_rejected_also_in_a_saved_fit(frame, formula, tmp_path):
    with pytest.raises(rn.ModelError, match="Cannot read the design formula"):
        fit_normal(formula, frame)
    fit_normal("~ x", frame).save(path := tmp_path / "fit.json")
    document = json.loads(path.read_text().replace('"~ x"', json.dumps(formula)))
    path.write_text(json.dumps(document | {"sha256": compute_checksum(document["fit"])}))
    with pytest.raises(rn.DataError, match="Cannot read the design formula"):
        rn.load(path)


def test_random_text_gives_columns_or_a_clear_error(frame, monkeypatch):
    encode("~ g + bs(x, df=4) + C(h, Sum) + cr(t, df=3)", frame)  # completes the lazy imports
    calls = []
    monkeypatch.setattr(builtins, "eval", lambda *arguments: calls.append(arguments))
    rng, table = random.Random(0), frame[:30]
    atoms = [
        "x",
        "t",
        "g",
        "`h`",
        "1",
        "0",
        "2",
        "99",
        "'a'",
        "df=4",
        "Sum",
        "[1, 2]",
        "-1",
        "1e999",
    ]
    functions = ["C", "bs", "cc", "poly", "I", "log", "offset", "scale", "fourier", "Q", "eval", ""]
    operators = [" + ", " + ", " + ", ":", "*", "-", "/", "**", ", ", ", ", "==", " %in% "]

    def draw(depth):
        if (choice := rng.random()) < 0.3 or not depth:
            return rng.choice(atoms[: rng.choice([4, len(atoms)])])
        if choice < 0.6:
            return f"{rng.choice(functions)}({draw(depth - 1)})"
        return draw(depth - 1) + rng.choice(operators) + draw(depth - 1)

    valid_count = 0
    for _ in range(600):
        text = draw(3)
        if rng.random() < 0.2:
            index = rng.randrange(len(text))
            text = (
                text[:index] + rng.choice("()[]{}`'\"~|.\\\0=%") + text[index + rng.randrange(2) :]
            )
        try:
            _, columns = encode(f"~ {text}", table)
        except rn.ModelError, rn.DataError:
            continue
        valid_count += 1
        assert all(np.isfinite(column).all() for column in columns.values()), text
    assert valid_count > 100
    assert not calls
