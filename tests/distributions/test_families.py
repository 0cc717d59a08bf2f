import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import rootn as rn
from rootn.distributions import quadrature
from rootn.formula import evaluate

D = rn.dist
CASES = [
    (D.Normal, (1e3, 0.2), stats.norm(1e3, 0.2)),
    (D.StudentT, (2.5, -1, 3), stats.t(2.5, -1, 3)),
    (D.StudentT, (300, 0, 1), stats.t(300)),
    (D.Logistic, (2, 0.5), stats.logistic(2, 0.5)),
    (D.Gumbel, (2, 3), stats.gumbel_r(2, 3)),
    (D.GEV, (0.3, 1, 2), stats.genextreme(-0.3, 1, 2)),
    (D.GEV, (-0.2, 1, 2), stats.genextreme(0.2, 1, 2)),
    (D.GEV, (0, 1, 2), stats.gumbel_r(1, 2)),
    (D.Exponential, (4e-7,), stats.expon(0, 2.5e6)),
    (D.Gamma, (0.3, 1e-6), stats.gamma(0.3, 0, 1e-6)),
    (D.Gamma, (40, 2), stats.gamma(40, 0, 2)),
    (D.Weibull, (0.7, 90), stats.weibull_min(0.7, 0, 90)),
    (D.LogNormal, (1, 0.8), stats.lognorm(0.8, 0, np.e)),
    (D.InverseGaussian, (2, 5), stats.invgauss(0.4, 0, 5)),
    (D.LogLogistic, (3, 2), stats.fisk(3, 0, 2)),
    (D.Lomax, (3, 2), stats.lomax(3, 0, 2)),
    (D.GeneralizedPareto, (0.25, 2), stats.genpareto(0.25, 0, 2)),
    (D.GeneralizedPareto, (-0.25, 2), stats.genpareto(-0.25, 0, 2)),
    (D.Beta, (0.7, 3), stats.beta(0.7, 3)),
    (D.Poisson, (17.5,), stats.poisson(17.5)),
    (D.Binomial, (40, 0.3), stats.binom(40, 0.3)),
    (D.Geometric, (0.13,), stats.geom(0.13, -1)),
    (D.NegativeBinomial, (6, 1.5), stats.nbinom(1.5, 0.2)),
]
parametrize_cases = pytest.mark.parametrize(
    ("family", "values", "reference"),
    CASES,
    ids=[f"{family.__name__}{v}" for family, v, _ in CASES],
)
LEVELS = np.array([1e-9, 1e-4, 0.1, 0.47, 0.9, 1 - 1e-4, 1 - 1e-7])


@parametrize_cases
def test_density_and_tails_match_scipy(family, values, reference):
    dist, y = family(*values), reference.ppf(LEVELS)
    logpdf = reference.logpmf if dist._symbolic.is_discrete else reference.logpdf
    assert_allclose(dist.logpdf(y), logpdf(y), rtol=1e-11, atol=1e-12)
    assert_allclose(dist.cdf(y), reference.cdf(y), rtol=1e-9)
    assert_allclose(dist.sf(y), reference.sf(y), rtol=1e-8)
    assert_allclose(dist.quantile(LEVELS), y, rtol=1e-9)
    assert_allclose(dist.mean(), reference.mean(), rtol=1e-10)
    assert_allclose(dist.to_scipy().cdf(y), reference.cdf(y), rtol=1e-9)
    assert list(dist.cdf([-np.inf, np.inf])) == [0, 1]
    if (formula := dist._symbolic.build_quantile(0.9)) is not None:
        assert_allclose(evaluate([formula], {}), reference.ppf(0.9), rtol=1e-12)


@parametrize_cases
def test_quadrature_reproduces_the_closed_forms(family, values, reference):
    distribution, y = family(*values)._symbolic, reference.ppf(LEVELS)
    integrals = quadrature.integrate(distribution, {}, [quadrature.Y])
    assert abs(integrals.log_mass) < 1e-11
    assert_allclose(integrals.means, reference.mean(), rtol=1e-9, atol=1e-12)
    below, above = (
        quadrature.integrate(distribution, {}, **{bound: y}) for bound in ("upper", "lower")
    )
    assert_allclose(np.exp(below.log_mass), distribution.cdf(y, {}), rtol=1e-9)
    assert_allclose(np.exp(above.log_mass), distribution.sf(y, {}), rtol=1e-9)
    assert_allclose(quadrature.compute_quantiles(distribution, LEVELS, {}), y, rtol=1e-7)


@parametrize_cases
def test_draws_follow_the_cdf(family, values, reference):
    dist = family(*values)
    samples, y = dist.sample(20_000, seed=1), reference.ppf([0.001, 0.1, 0.5, 0.9, 0.999])
    p = reference.cdf(y)
    assert (np.abs((samples[:, None] <= y).mean(axis=0) - p) < 4 * np.sqrt(p * (1 - p) / 2e4)).all()


@parametrize_cases
def test_weighted_initial_values_are_near_the_truth(family, values, reference):
    dist = family(values[0]) if family is D.Binomial else family()
    y = np.append(family(*values).sample(4000, seed=2), [np.nan, reference.ppf(0.999)])
    start = dist._symbolic.compute_initial_values(y, np.append(np.ones(4001), 0), {}, dist.names)
    assert list(start) == dist.names
    loglik_loss = family(*values).logpdf(y) - dist.logpdf(y, start)
    assert loglik_loss.mean() < 0.4


def test_extreme_tails_are_accurate():
    assert_allclose(D.Normal(0, 1).sf(37), stats.norm.sf(37), rtol=1e-12)
    assert_allclose(D.Weibull(2, 1).cdf(1e-100), 1e-200, rtol=1e-12)
    assert_allclose(D.LogLogistic(2, 1).sf(1e100), 1e-200, rtol=1e-12)
    assert_allclose(D.Logistic(0, 1).logpdf([-2000, 2000]), -2000)
    assert_allclose(D.StudentT(1e13, 0, 1).logpdf(1.5), stats.norm.logpdf(1.5), rtol=1e-12)
    assert_allclose(D.NegativeBinomial(3, 1e13).logpdf(5), stats.poisson.logpmf(5, 3), rtol=1e-12)


@pytest.mark.parametrize("concentration", [0.01, 2, 49, 51, 4000])
def test_von_mises_wraps(concentration):
    dist, y = (
        D.VonMises(3, concentration),
        3 + np.array([-1.5, 0.01, 0.7]) / (1 + concentration**0.5),
    )
    assert_allclose(dist.logpdf(y), stats.vonmises.logpdf(y, concentration, 3), rtol=1e-11)
    assert_allclose(dist.cdf(y - 2 * np.pi), stats.vonmises.cdf(y, concentration, 3), atol=1e-5)
    assert_allclose(dist.quantile(dist.cdf(y)), y, rtol=1e-10)
    assert np.abs(dist.sample(100, seed=0)).max() <= np.pi


def test_impossible_values_have_no_density():
    assert D.Gamma(2, 1).logpdf([-1, 0]).tolist() == [-np.inf] * 2
    assert D.Poisson(0).logpdf([0, 1, 0.5, -1]).tolist() == [0, -np.inf, -np.inf, -np.inf]
    assert D.Binomial(3, 1).logpdf([3, 2, 4]).tolist() == [0, -np.inf, -np.inf]
    assert D.GEV(-0.5, 0, 1).logpdf(3) == -np.inf
    assert D.GEV(0.5, 0, 1).cdf(-3) == 0


def test_arguments_are_parameters_constants_or_formulas():
    assert D.Gamma().names == ["shape", "scale"]
    assert D.Gamma(2, "1/rate").names == ["rate"]
    dist = pickle.loads(pickle.dumps(D.Weibull(scale="exp(b0 + b1*z)")))
    assert repr(dist) == "Weibull(scale='exp(b0 + b1*z)')"
    params = {"shape": 2, "b0": 0, "b1": 1, "z": [0, 1]}
    assert_allclose(dist.sf(1, params), np.exp(-np.exp([0, -2])))


def test_argument_out_of_range_is_named():
    with pytest.raises(rn.ModelError, match="sd is -1, but must be positive"):
        D.Normal(0, -1)
    with pytest.raises(rn.DataError, match=r"sd = s\*z is -2 at row 1, but must be positive"):
        D.Normal(0, "s*z").logpdf(0, {"s": 2, "z": [1, -1]})
    assert np.isnan(D.Gamma("a - 1", 1)._symbolic.logpdf(1, {"a": 0.5}))
