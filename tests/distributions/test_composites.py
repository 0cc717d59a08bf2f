import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import rootn as rn
from rootn.distributions.space import declare_space
from rootn.formula import Differentiator, evaluate, symbol
from rootn.serialization.codec import decode_value, encode_value

D = rn.dist
COV = np.array([[2, 0.6, -0.4], [0.6, 1, 0.3], [-0.4, 0.3, 1.5]])
MEAN = np.array([1, -2, 0.5])


def test_generated_names_include_column_and_component():
    inner = D.Mixture([D.Normal(), D.Normal(sd="s"), D.Normal(0, 1)])
    dist = D.Product(step=D.ZeroInflated(D.Gamma()), turn=inner)
    assert dist.names == [
        *("step.shape", "step.scale", "step.zero", "turn.mean[0]", "turn.sd[0]", "turn.mean[1]"),
        *("s", "turn.weight[0]", "turn.weight[1]"),
    ]
    assert list(dist._symbolic.implied_parameters) == ["turn.weight[2]"]
    assert decode_value(encode_value(dist)).names == dist.names


def test_missing_entries_of_a_vector_are_integrated_out():
    dist = D.MultivariateNormal(3, mean=MEAN, cov=COV)
    y = np.array([[0, 1, 2], [0, np.nan, 2], [np.nan, 1, np.nan], [np.nan] * 3])
    expected = [
        stats.multivariate_normal(MEAN[k], COV[np.ix_(k, k)]).logpdf(row[k]) if k.any() else 0
        for row, k in zip(y, ~np.isnan(y), strict=True)
    ]
    assert_allclose(dist.logpdf(y), expected, rtol=1e-13)
    assert_allclose(np.cov(dist.sample(40_000, seed=0).T), COV, atol=0.04)


@pytest.mark.parametrize(
    "dist",
    [
        D.MultivariateNormal(2),
        D.MultivariateNormal(2, "diagonal"),
        D.Multinomial(2),
        D.Multinomial(2, 7),
        D.Product(a=D.ZeroInflated(D.Gamma()), b=D.Mixture([D.Poisson(), D.NegativeBinomial()])),
    ],
    ids=repr,
)
def test_derivatives_are_finite_with_missing_entries(dist):
    term = dist._symbolic.build_log_density([symbol("u"), symbol("v")], has_missing=True)
    values = {name: 0.1 if name == "cov[0,1]" else 0.4 for name in dist.names}
    values |= {"u": [np.nan, 0, np.nan, 3], "v": [2, np.nan, np.nan, 4]}
    table = evaluate([term, *Differentiator().hessian(term, dist.names)], values)
    assert np.isfinite(table).all()
    assert_allclose(table[:, 2], 0, atol=1e-14)


def test_categorical_accepts_labels():
    dist = D.Categorical(["a", "b", "c"])
    params = {"p[0]": 0.2, "p[1]": 0.5}
    assert_allclose(np.exp(dist.logpdf(["c", "a", None], params)), [0.3, 0.2, 1])
    assert_allclose(dist.cdf(["a", "b", "c"], params), [0.2, 0.7, 1])
    assert_allclose((dist.sample(10_000, params, seed=0) == "b").mean(), 0.5, atol=0.02)
    with pytest.raises(rn.DataError, match="'d' at row 1"):
        dist.logpdf(["a", "d"], params)
    with pytest.raises(rn.ModelError, match=r"sum of p is 1\.1"):
        D.Categorical(2, [0.5, 0.6])


def test_multinomial_matches_scipy():
    dist = D.Multinomial(3, 9, [0.2, 0.5])
    y = dist.sample(5, seed=0)
    assert_allclose(dist.logpdf(y), stats.multinomial(9, [0.2, 0.5, 0.3]).logpmf(y))
    assert_allclose(dist.logpdf([np.nan, 4, np.nan]), stats.binom.logpmf(4, 9, 0.5))
    assert dist.logpdf([1, 1, 1]) == -np.inf


def test_mixture_resolves_distant_narrow_components():
    dist = D.Mixture([D.Normal(-5e6, 1e-2), D.Gamma(2, 1), D.Normal(1e4, 1)], [0.2, 0.5])
    expected = [-5e6, stats.gamma.ppf(0.5, 2), 1e4]
    assert_allclose(dist.quantile([0.1, 0.45, 0.85]), expected, rtol=1e-7)
    assert_allclose(dist.logpdf(-1e7), np.log(0.3) + stats.norm.logpdf(-1e7, 1e4))
    assert_allclose((dist.sample(10_000, seed=0) > 100).mean(), 0.3, atol=0.02)


def test_zero_inflation_adds_a_point_mass():
    counts, sizes = D.ZeroInflated(D.Poisson(2), 0.3), D.ZeroInflated(D.Gamma(2, 1), 0.3)
    assert_allclose(np.exp(counts.logpdf([0, 1])), [0.3 + 0.7 / np.e**2, 1.4 / np.e**2])
    assert_allclose(np.exp(sizes.logpdf([0, 1, -1])), [0.3, 0.7 / np.e, 0])
    assert_allclose(sizes.quantile([0.2, 0.65]), [0, stats.gamma.ppf(0.5, 2)])
    assert (sizes.cdf(0), sizes._symbolic.cdf_left_limit(0, {})) == (0.3, 0)


@pytest.mark.parametrize(("loc", "scale"), [(0, 1), (3e7, 0.01), (-1e-6, 1e-9), (5, 1e9)])
def test_custom_density_is_integrated_in_any_units(loc, scale):
    laplace, reference = D.Density("-abs(y - m)/s - log(2*s)"), stats.laplace(loc, scale)
    params, y = {"m": loc, "s": scale}, loc + scale * np.array([-40, -0.3, 2])
    assert_allclose(laplace.cdf(y, params), reference.cdf(y), rtol=1e-6)
    assert stats.kstest(laplace.sample(2000, params, seed=0), reference.cdf).pvalue > 0.01


def test_quadrature_locates_a_kink_at_any_position():
    dist, m = D.Density("-abs(y - 3*m) - log(2)"), np.random.default_rng(0).normal(size=2000)
    assert_allclose(dist.cdf(1, {"m": m}), stats.laplace.cdf(1, 3 * m), rtol=2e-8)


def test_custom_density_tail_is_accurate_far_from_the_mode():
    y = np.array([1e10, 1e80, 1e120])
    assert_allclose(D.Density("-log(pi*(1 + y**2))").sf(y), 1 / (np.pi * y), rtol=1e-9)
    assert not D.Density("-y", (0, None)).sf(y).any()


def test_large_normal_vector_has_exact_derivatives():
    model = rn.IID(D.MultivariateNormal(6))
    y = np.random.default_rng(0).normal(size=(40, 6)) @ np.triu(np.ones((6, 6)))
    fit, cov = model.fit(y), np.cov(y.T, bias=True)
    i, j = np.triu_indices(6)
    assert_allclose(fit.params, [*y.mean(axis=0), *cov[i, j]], rtol=1e-9)
    variances = [*np.diag(cov), *(cov[i, i] * cov[j, j] + cov[i, j] ** 2)]
    assert_allclose(fit.se**2 * 40, variances, rtol=1e-8)


def test_unnormalized_density_cannot_be_sampled():
    with pytest.raises(rn.ModelError, match=r"integrates to 2\.50663"):
        D.Density("-y**2/2").sample(3)
    assert np.isnan(D.Density("-log(pi*(1 + y**2))").mean())


@pytest.mark.parametrize(
    ("dist", "truth"),
    [
        (D.Gamma(scale="1/rate"), {"shape": 3, "rate": 40}),
        (D.Gamma("mu**2/sd**2", "sd**2/mu"), {"mu": 500, "sd": 100}),
        (D.Weibull(scale="exp(b0 + b1*z)"), {"shape": 2, "b0": 7, "b1": 0}),
        (D.Poisson("rate*z"), {"rate": 30}),
        (D.Normal("a*exp(b*z)", "sqrt(v)"), {"a": -20, "b": 0, "v": 9}),
    ],
)
def test_initial_values_invert_the_formulas(dist, truth):
    z = {"z": np.linspace(1, 2, 5000)} if "z" in dist.names else {}
    start = dist._symbolic.compute_initial_values(
        dist.sample(5000, truth | z, seed=0), None, z, list(truth)
    )
    assert start == pytest.approx(truth, rel=0.06)


def test_ranges_become_bounds_and_inequalities():
    dist = D.Product(a=D.Gamma("k", "mu/k"), b=D.Binomial(3, "1 - q"), c=D.Categorical(3))
    space = declare_space([dist._symbolic], dist.names, {"k": (-1, 5)})
    assert space.lower.tolist() == [0] * 5
    assert space.upper.tolist() == [5, np.inf, 1, np.inf, np.inf]
    assert space.is_scale.tolist() == [True, True, False, False, False]
    assert space.inequalities.tolist() == [[0, 0, 0, 1, 1, 1]]
    with pytest.raises(rn.ModelError, match="trials must be known"):
        declare_space([D.Binomial()._symbolic], ["trials", "p"])


def test_to_scipy_adapts_distributions_without_a_counterpart():
    adapter, reference = (
        D.Density("log(k) + (k - 1)*log(y)", (0, 1)).to_scipy({"k": 3}),
        stats.beta(3, 1),
    )
    for method in ("pdf", "logpdf", "cdf", "sf", "ppf", "interval"):
        assert_allclose(
            getattr(adapter, method)([0.2, 0.7]), getattr(reference, method)([0.2, 0.7])
        )
    assert_allclose(
        [adapter.mean(), adapter.var(), *adapter.support()], [0.75, reference.var(), 0, 1]
    )
    counts = pickle.loads(pickle.dumps(D.ZeroInflated(D.Poisson(2), 0.3).to_scipy()))
    assert_allclose([counts.pmf(1), counts.mean(), counts.ppf(0.4)], [1.4 / np.e**2, 1.4, 1])
    assert_allclose(counts.rvs(5000, random_state=0).mean(), 1.4, atol=0.08)
    with pytest.raises(rn.ModelError, match="no counterpart"):
        D.ZeroInflated(D.Gamma(2, 1), 0.3).to_scipy()
