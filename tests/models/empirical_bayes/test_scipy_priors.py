"""SciPy's distributions of both generations as priors, before and after saving."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import rootn as rn

MODEL = rn.EmpiricalBayes(rn.dist.Normal(sd=1))
X = np.array([-2.0, 0.3, 1.5, 4.0])
GAMMA = stats.make_distribution(stats.gamma)
NORMAL_MIXTURE = rn.dist.Mixture([rn.dist.Normal(-1, 1), rn.dist.Normal(2, 0.5)], [0.3, 0.7])
# Each prior, and an equal distribution that SciPy or rootn implements separately.
PAIRS = {
    "normal": (stats.Normal(mu=1, sigma=2), stats.norm(1, 2)),
    "standard_normal": (stats.Normal(), stats.norm()),
    "uniform": (stats.Uniform(a=-1, b=3), stats.uniform(-1, 4)),
    "shifted": (2 * stats.Logistic() + 1, stats.logistic(1, 2)),
    "made": (GAMMA(a=0.5), stats.gamma(0.5)),
    "truncated": (stats.truncate(stats.Normal(), 0, np.inf), stats.halfnorm()),
    "folded": (stats.abs(stats.Normal()), stats.halfnorm()),
    "transformed": (stats.exp(stats.Normal()), stats.lognorm(1)),
    "mixture": (
        stats.Mixture([stats.Normal(mu=-1), stats.Normal(mu=2, sigma=0.5)], weights=[0.3, 0.7]),
        NORMAL_MIXTURE.to_scipy({}),
    ),
    "histogram": (stats.rv_histogram(([1, 1], [0, 1, 2])), stats.uniform(0, 2)),
    "binomial": (stats.Binomial(n=5, p=0.3), stats.binom(5, 0.3)),
    "made_discrete": (stats.make_distribution(stats.poisson)(mu=2), stats.poisson(2)),
}


@pytest.mark.parametrize(("prior", "reference"), PAIRS.values(), ids=PAIRS)
def test_prior_gives_the_results_of_an_equal_distribution(prior, reference, tmp_path):
    fit, expected = (MODEL.fit(X, rn.KnownPrior(value)) for value in (prior, reference))
    assert_allclose(fit.interval(), expected.interval(), atol=1e-7)
    assert_allclose(fit.loglik, expected.loglik, rtol=1e-8)
    fit.save(tmp_path / "fit.json")
    loaded = rn.load(tmp_path / "fit.json")
    assert_array_equal(loaded.posterior_mean(X), fit.posterior_mean())
    assert str(loaded) == str(fit)
    risk = MODEL.bayes_risk(reference, 1.2)
    for restored in fit.prior, loaded.prior:
        assert_allclose(restored.cdf(X), reference.cdf(X), atol=1e-8)
        assert_allclose(
            [restored.mean(), restored.std()], [reference.mean(), reference.std()], 1e-6
        )
        assert_allclose(MODEL.bayes_risk(restored, 1.2), risk, rtol=1e-7)
        _, latent = MODEL.simulate(restored, 2000, seed=1, latent=True)
        assert_allclose((latent[:, None] <= X).mean(axis=0), reference.cdf(X), atol=0.035)


@pytest.mark.parametrize("name", ["normal", "uniform", "made", "transformed", "mixture"])
def test_bayes_estimator_accepts_a_random_variable(name, tmp_path):
    model = rn.IID(rn.dist.Normal(sd=1))
    fit, expected = (model.fit(X, rn.Bayes(prior={"mean": prior})) for prior in PAIRS[name])
    fit.save(tmp_path / "fit.json")
    assert_allclose(rn.load(tmp_path / "fit.json").params, expected.params, rtol=1e-6)


@pytest.mark.parametrize("name", ["uniform", "mixture", "binomial"])
def test_random_variable_prior_can_be_sent_to_a_worker(name):
    estimator = rn.KnownPrior(PAIRS[name][0])
    fits = [MODEL.fit(X, value) for value in (estimator, pickle.loads(pickle.dumps(estimator)))]
    assert_array_equal(*(fit.posterior_mean() for fit in fits))


@pytest.mark.parametrize("loc", [0.1, -0.3, 1 / 3, 1e6 + 0.7])
@pytest.mark.parametrize(
    ("family", "shapes"),
    [
        (stats.poisson, [3]),
        (stats.binom, [12, 0.4]),
        (stats.skellam, [2, 3]),
        (stats.randint, [-4, 9]),
        (stats.rv_discrete(values=([0.5, 2, 7], [0.2, 0.5, 0.3])), []),
    ],
)
def test_discrete_prior_is_shifted_by_a_fractional_loc(family, shapes, loc):
    expected = rn.KnownPrior(family(*shapes)).prior
    assert_allclose([expected.mean(), expected.var()], family.stats(*shapes), rtol=1e-12)
    for distribution in family(*shapes, loc), family(*shapes, loc=loc):
        prior = rn.KnownPrior(distribution).prior
        assert_array_equal(prior.atoms, expected.atoms + loc)
        assert_array_equal(prior.weights, expected.weights)


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (stats.Normal, "must be"),
        (stats.gamma, "must be"),
        (stats.Normal(mu=[0, 1]), "single, valid arguments"),
        (stats.Uniform(a=1, b=0), "single, valid arguments"),
        (stats.zipf(1.5), "more than 100,000 values|is discrete"),
    ],
)
def test_invalid_prior_is_explained(prior, message):
    with pytest.raises(rn.ModelError, match=message):
        rn.KnownPrior(prior)
    with pytest.raises(rn.ModelError, match=message):
        rn.Bayes(prior={"mean": prior})


@pytest.mark.parametrize("prior", [stats.Binomial(n=5, p=0.3), stats.poisson(2, loc=0.1)])
def test_bayes_estimator_rejects_a_discrete_prior(prior):
    with pytest.raises(rn.ModelError, match="is discrete"):
        rn.Bayes(prior={"mean": prior})
