import numpy as np
import pytest
from scipy import integrate, optimize, stats

import rootn as rn
from rootn.diagnostics.chi_squared import compute_mixture_probabilities, compute_weighted_sf

D = rn.Diffusion
CKLS_H, CIR_H = -237.87858783092, -281.85124712419
G, G_HESSIAN_SE, G_SANDWICH_SE = 1.451867625, 0.1035643852, 0.1357770957


@pytest.fixture
def fit_irates(irates):
    return lambda model, cov=None: model.fit(irates, rn.MLE(cov=cov), dt=1 / 12)


def test_compare_ranks_by_aic(fit_irates):
    table = rn.compare(
        {"cir": fit_irates(D.cir(scheme="euler")), "ckls": fit_irates(D.ckls(scheme="euler"))}
    )
    assert list(table.index) == ["ckls", "cir"]
    np.testing.assert_allclose(table["aic"], [8 - 2 * CKLS_H, 6 - 2 * CIR_H])
    np.testing.assert_allclose(table["bic"] - table["aic"], (np.log(297) - 2) * np.array([4, 3]))
    assert "qbic" not in table
    assert table["weight"].tolist() == pytest.approx([1, 0])


@pytest.mark.parametrize("change", [lambda x: x[1:], lambda x: x / 100])
def test_fits_of_different_data_are_refused(fit_irates, irates, change):
    other = D.ckls(scheme="euler").fit(change(irates), dt=1 / 12)
    with pytest.raises(rn.DataError, match="different data"):
        rn.compare([fit_irates(D.cir(scheme="euler")), other])
    with pytest.raises(rn.DataError, match="different data"):
        rn.lr_test(fit_irates(D.cir(scheme="euler")), other)


def test_saved_fits_are_compared_and_tested(fit_irates, tmp_path):
    fits = [
        fit_irates(model, "hessian") for model in (D.cir(scheme="euler"), D.ckls(scheme="euler"))
    ]
    fits[0].save(tmp_path / "cir.json")
    saved = rn.load(tmp_path / "cir.json")
    assert rn.compare([saved, fits[1]]).equals(rn.compare(fits))
    assert rn.lr_test(saved, fits[1]).statistic == pytest.approx(2 * (CKLS_H - CIR_H))


@pytest.mark.parametrize("estimator", [rn.Bootstrap(50), rn.Jackknife()])
def test_lr_test_never_uses_the_likelihood_at_a_bias_corrected_estimate(estimator, tmp_path):
    x = np.random.default_rng(0).gamma(2, size=20)
    models = rn.IID(rn.dist.Exponential()), rn.IID(rn.dist.Gamma())
    expected = 2 * (models[1].fit(x).loglik - models[0].fit(x).loglik)
    small, large = (model.fit(x, estimator) for model in models)
    assert rn.lr_test(small, large).statistic == pytest.approx(expected)
    large.save(tmp_path / "large.json")
    with pytest.raises(rn.ModelError, match="saved fit has no data"):
        rn.lr_test(small, rn.load(tmp_path / "large.json"))


@pytest.mark.parametrize(("cov", "se"), [(None, G_SANDWICH_SE), ("hessian", G_HESSIAN_SE)])
def test_wald_test_uses_the_errors_of_the_fit(fit_irates, cov, se):
    test = rn.wald_test(fit_irates(D.ckls(scheme="euler"), cov), {"g": 1.5})
    assert (test.statistic, test.df) == (pytest.approx(((G - 1.5) / se) ** 2), 1)
    assert test.pvalue == pytest.approx(2 * stats.norm.sf((1.5 - G) / se))


def test_joint_wald_test_is_the_same_for_any_linear_statement_of_it(fit_irates):
    ckls = fit_irates(D.ckls(scheme="euler"))
    deviation = ckls.params[["a", "b"]] - [1, 0]
    expected = deviation @ np.linalg.solve(ckls.cov.loc[["a", "b"], ["a", "b"]], deviation)
    assert rn.wald_test(ckls, {"a + b": 1, "2*b": 0}).statistic == pytest.approx(expected)


@pytest.mark.parametrize(
    ("model", "hypothesis", "message"),
    [
        (D.ckls(scheme="euler"), {"h": 1}, "not a parameter"),
        (D.ckls(scheme="euler"), {}, "empty"),
        (D.ckls(scheme="euler"), {"g": np.nan}, "finite"),
        (D.ckls(scheme="euler"), {"g": 1, "2*g": 2}, "follows from"),
        (D.ckls(scheme="euler", fixed={"g": 1}), {"g": 1}, "is fixed"),
        (D.ckls(scheme="euler", bounds={"g": (0, 1)}), {"g": 0.5}, "on a bound"),
    ],
)
def test_hypothesis_that_cannot_be_tested_is_refused(fit_irates, model, hypothesis, message):
    with pytest.raises(rn.ModelError, match=message):
        rn.wald_test(fit_irates(model), hypothesis)


@pytest.mark.parametrize("small", [D.ckls(scheme="euler", fixed={"g": 0.5}), D.cir(scheme="euler")])
def test_robust_ratio_is_scaled_however_the_smaller_model_is_written(fit_irates, small):
    test = rn.lr_test(fit_irates(small), fit_irates(D.ckls(scheme="euler")))
    expected = 2 * (CKLS_H - CIR_H) * (G_HESSIAN_SE / G_SANDWICH_SE) ** 2
    assert test.statistic == pytest.approx(expected, rel=1e-6)
    assert test.pvalue == pytest.approx(stats.chi2.sf(expected, 1), rel=1e-4, abs=0)


def test_only_the_robust_test_keeps_its_level_under_heavy_tails():
    small, large = D("m", "s", fixed={"s": (8 / 6) ** 0.5}), D("m", "s")
    paths = np.random.default_rng(0).standard_t(8, (150, 2000)).cumsum(axis=1)
    rejected = [
        [
            rn.lr_test(small.fit(x, dt=1), large.fit(x, rn.MLE(cov=cov), dt=1)).pvalue < 0.2
            for x in paths
        ]
        for cov in ("sandwich", "hessian")
    ]
    robust_rate, naive_rate = np.mean(rejected, axis=1)
    assert 0.13 < robust_rate < 0.27 < naive_rate


@pytest.mark.parametrize("x", [0.1, 5, 200])
def test_tail_of_a_weighted_sum_of_squares_agrees_with_quadrature(x):
    def integrand(z):
        return 2 * stats.norm.pdf(z) * stats.chi2.sf((x - 0.4 * z * z) / 3, 1)

    expected = integrate.quad(integrand, 0, 30, epsabs=0, points=[(x / 0.4) ** 0.5])[0]
    assert compute_weighted_sf(x, np.array([0.4, 3])) == pytest.approx(expected, rel=1e-6, abs=0)


def test_models_that_are_not_nested_are_refused(fit_irates):
    with pytest.raises(rn.ModelError, match="smaller model first"):
        rn.lr_test(fit_irates(D.ckls(scheme="euler")), fit_irates(D.cir(scheme="euler")))
    with pytest.raises(rn.ModelError, match="not nested"):
        rn.lr_test(fit_irates(D.ou()), fit_irates(D("a + b*x + c*x**2", "s*x")))


def test_absence_of_jumps_is_not_tested_as_if_it_were_regular():
    model = rn.JumpDiffusion("m", "s")
    x = model.simulate([0, 0.2, 10, 0, 0.1], 2000, 0, dt=0.004)
    with pytest.raises(rn.ModelError, match="Without jumps"):
        rn.lr_test(D("m", "s").fit(x, dt=0.004), model.fit(x, dt=0.004))


HMM_PARAMS = {"mean": [0, 3], "sd": [1, 1.1], "P": [[0.95, 0.05], [0.1, 0.9]]}


def test_hidden_markov_models_are_tested_only_if_nested():
    y = rn.HMM(rn.dist.Normal(), 2).simulate(HMM_PARAMS, 400, seed=1)
    small = rn.HMM(rn.dist.Normal(), 2, shared=["sd"]).fit(y)
    large = rn.HMM(rn.dist.Normal(), 2).fit(y)
    expected = stats.chi2.sf(2 * (large.loglik - small.loglik), 1)
    assert rn.lr_test(small, large).pvalue == pytest.approx(expected)
    heavy_tailed = y + np.random.default_rng(0).laplace(size=len(y))
    small = small.model.fit(heavy_tailed)
    with pytest.raises(rn.ModelError, match="not nested"):
        rn.lr_test(small, rn.HMM(rn.dist.Logistic(), 2).fit(heavy_tailed))


def create_bound_cases():
    rng, dist = np.random.default_rng(3), rn.dist
    counts, errors = rng.negative_binomial(12, 0.7, 150), {"s": rng.uniform(1, 2, 60)}
    random_effects = rn.IID(dist.Normal("mu", "sqrt(tau**2 + s**2)"), covariates=["s"])
    return {
        "probability of 0": (dist.Poisson(), dist.ZeroInflated(dist.Poisson()), counts, None),
        "infinite size": (dist.Poisson(), dist.NegativeBinomial(), counts, None),
        "infinite df": (dist.Normal(), dist.StudentT(), rng.standard_t(6, 200), None),
        "sd of 0": (
            rn.IID(dist.Normal("mu", "s"), covariates=["s"]),
            random_effects,
            rng.normal(0, 1.25 * errors["s"]),
            errors,
        ),
    }


@pytest.mark.parametrize("name", create_bound_cases())
def test_one_parameter_on_a_bound_halves_the_pvalue(name):
    *models, data, covariates = create_bound_cases()[name]
    models = [m if isinstance(m, rn.IID) else rn.IID(m) for m in models]
    test = rn.lr_test(*(model.fit(data, covariates=covariates) for model in models))
    assert test.statistic > 0
    assert test.pvalue == pytest.approx(stats.chi2.sf(test.statistic, 1) / 2)
    assert "mixture" in test.method


@pytest.mark.parametrize("k", [2, 3, 4])
def test_mixture_probabilities_agree_with_simulated_projections(k):
    rng = np.random.default_rng(k)
    root = np.eye(k) + 0.6 * rng.normal(size=(k, k))
    counts = [np.count_nonzero(optimize.nnls(root, z)[0]) for z in rng.normal(size=(8000, k))]
    probabilities = compute_mixture_probabilities(np.linalg.inv(root.T @ root))
    assert probabilities == pytest.approx(np.bincount(counts, minlength=k + 1) / 8000, abs=0.02)


def test_two_bounds_use_the_correlation_of_their_estimates():
    rng = np.random.default_rng(1)
    u = rng.normal(size=300)
    covariates = {"u": u, "v": 0.8 * u + 0.6 * rng.normal(size=300)}
    y, bounds = 0.25 * u + rng.normal(size=300), {"a": (0, None), "b": (0, None)}
    fits = (
        rn.IID(rn.dist.Normal("c", 1)),
        rn.IID(rn.dist.Normal("c + a*u + b*v", 1), covariates=["u", "v"], bounds=bounds),
    )
    test = rn.lr_test(fits[0].fit(y), fits[1].fit(y, covariates=covariates))
    both_positive = np.arccos(np.corrcoef(u, covariates["v"])[0, 1]) / (2 * np.pi)
    expected = stats.chi2.sf(test.statistic, [1, 2]) @ [0.5, both_positive]
    assert test.pvalue == pytest.approx(expected, rel=0.05)
