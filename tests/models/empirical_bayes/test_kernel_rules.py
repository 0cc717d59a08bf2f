"""Kernel and Robbins rules, against direct sums and the Bayes rule that they estimate."""

import numpy as np
import pytest
from scipy import stats

import rootn as rn

D = rn.dist
UNIT_NORMAL = rn.EmpiricalBayes(D.Normal(sd=1))

# Distribution, prior and threshold, for each form of identity.
CASES = {
    "normal mean": (D.Normal(sd=1), stats.norm(), 0.5),
    "normal, negated": (D.Normal("3 - 2*m", 1), stats.norm(), 0.5),
    "exponential rate": (D.Exponential(), stats.gamma(6, scale=0.2), 1),
    "gamma rate": (D.Gamma(2.5, "1/rate"), stats.gamma(8, scale=0.2), 1.5),
    "continuous shift": (D.Normal("log(m)", 0.7), stats.lognorm(1), 1),
    "exponential mean": (D.Exponential("1/m"), stats.invgamma(3, scale=4), 2),
    "gamma scale": (D.Gamma(0.5), stats.invgamma(5, scale=8), 2),
    "Poisson": (D.Poisson("2*rate"), stats.gamma(2), 2.2),
    "geometric p": (D.Geometric(), stats.beta(3, 3), 0.42),
    "geometric 1 - p": (D.Geometric("1 - q"), stats.beta(3, 3), 0.58),
    "negative binomial mean": (D.NegativeBinomial(size=3), stats.gamma(3), 2.5),
    "custom density": (D.Density("-log(m) - y/m", (0, None)), stats.invgamma(3, scale=4), 2),
}


@pytest.mark.parametrize("name", CASES)
def test_rule_approaches_the_bayes_rule(name):
    dist, prior, threshold = CASES[name]
    model = rn.EmpiricalBayes(dist)
    x = model.simulate(prior, 5000 if name == "custom density" else 100_000, seed=1)
    quantiles = np.quantile(x, [0.2, 0.5, 0.8], method="lower")
    fit, bayes_fit = model.fit(x, rn.JohnsVanRyzin()), model.fit(quantiles, rn.KnownPrior(prior))
    assert fit.posterior_mean(quantiles) == pytest.approx(
        bayes_fit.posterior_mean(), rel=0.07, abs=0.03
    )
    assert fit.rule(threshold).side == bayes_fit.rule(threshold).side
    assert model.regret(fit.rule(threshold), prior) < 0.01 * model.bayes_risk(prior, threshold)


@pytest.mark.parametrize("order", [2, 4, 6])
def test_normal_means_match_leave_one_out_kernel_sums(order):
    x, h = UNIT_NORMAL.simulate(stats.norm(), 400, seed=2), 0.6
    kernel = np.polynomial.Polynomial(
        {2: [1], 4: [1.5, 0, -0.5], 6: np.array([15, 0, -10, 0, 1]) / 8}[order]
    )
    derivative = kernel.deriv() - kernel * np.polynomial.Polynomial([0, 1])
    t = (x[:, None] - x) / h
    fit, central = UNIT_NORMAL.fit(x, rn.JohnsVanRyzin(order, h)), np.abs(x) < 2
    for mask, means in ((1 - np.eye(400), fit.posterior_mean()), (1, fit.posterior_mean(x))):
        gaussian = mask * stats.norm.pdf(t)
        direct = x + (derivative(t) * gaussian).sum(axis=1) / (kernel(t) * gaussian).sum(axis=1) / h
        np.testing.assert_allclose(means[central], direct[central], atol=2e-3)


@pytest.mark.parametrize("shape", [0.5, 1, 3])
def test_estimates_are_accurate_near_the_boundary(shape):
    """The observations are exact quantiles, so that only the bias remains."""
    model = rn.EmpiricalBayes(D.Gamma(shape, "1/rate"))
    x = stats.betaprime.ppf((np.arange(400_000) + 0.5) / 400_000, shape, 5, scale=4)
    points = np.array([0.02, 0.1, 0.3]) * max(shape, 1)
    means = model.fit(x, rn.JohnsVanRyzin(bandwidth=0.08)).posterior_mean(points)
    assert means == pytest.approx((5 + shape) / (4 + points), rel=0.03)


def test_isolated_observation_is_not_shrunk():
    x = [*UNIT_NORMAL.simulate(stats.norm(), 300, seed=3), 40, -1e9]
    fit = UNIT_NORMAL.fit(x, rn.JohnsVanRyzin(monotone=False))
    assert fit.posterior_mean()[-2:] == pytest.approx([40, -1e9])
    assert fit.decide(0, [-25, 25]).exceeds.tolist() == [False, True]


@pytest.mark.parametrize("name", ["normal mean", "exponential rate", "Poisson", "geometric p"])
def test_monotone_rule_is_never_worse(name):
    dist, prior, threshold = CASES[name]
    model, gains = rn.EmpiricalBayes(dist), []
    for seed in range(8):
        x = model.simulate(prior, 150, seed)
        plug_in, monotone = (
            model.risk(model.fit(x, rn.JohnsVanRyzin(monotone=flag)).rule(threshold), prior)
            for flag in (False, True)
        )
        gains.append(plug_in - monotone)
    assert min(gains) > -1e-12 < 1e-4 < max(gains)


def test_monotone_count_rule_preserves_decision_probabilities_at_the_threshold():
    model, counts = rn.EmpiricalBayes(D.Poisson()), np.arange(60)
    weights = [7840, 1317, 239, 42, 14, 4, 4, 1]
    plug_in, monotone = (
        model.fit(range(8), rn.Robbins(f), weights=weights).rule(2) for f in (False, True)
    )
    probabilities = stats.poisson.pmf(counts, 2)
    assert monotone(counts) @ probabilities == pytest.approx(plug_in(counts) @ probabilities)
    assert (monotone.cutoff, monotone.side) == (5, "above")
    assert 0 < monotone.boundary_probability < 1


@pytest.mark.parametrize(
    "estimator",
    [rn.JohnsVanRyzin(), rn.JohnsVanRyzin(monotone=False), rn.NPMLE(), rn.SmoothNPMLE()],
)
def test_regret_decreases_with_n(estimator):
    def compute_mean_regret(n):
        fits = (
            UNIT_NORMAL.fit(UNIT_NORMAL.simulate(stats.t(4), n, k), estimator) for k in range(6)
        )
        return np.mean([UNIT_NORMAL.regret(fit.rule(0.5), prior) for fit in fits])

    prior = stats.t(4)
    assert compute_mean_regret(10_000) < compute_mean_regret(100) / 5


@pytest.mark.parametrize(
    "dist",
    [
        D.Binomial(9),
        D.Binomial(9, "odds/(1 + odds)"),
        D.StudentT(4, scale=1),
        D.Poisson("exp(b)"),
        D.Gamma(scale=1),
    ],
)
@pytest.mark.parametrize("estimator", [rn.JohnsVanRyzin(), rn.Robbins()])
def test_family_without_an_identity_raises_and_suggests_npmle(dist, estimator):
    with pytest.raises(rn.ModelError, match=r"no identity.*NPMLE"):
        rn.EmpiricalBayes(dist).fit([1, 2, 3, 5], estimator)


def test_unequal_precisions_raise_and_suggest_npmle():
    model = rn.EmpiricalBayes(D.Normal(sd="se"), ["se"])
    with pytest.raises(rn.ModelError, match=r"se is 2 at row 2.*NPMLE"):
        model.fit([1, 2, 3], rn.JohnsVanRyzin(), covariates={"se": [1, 1, 2]})
    with pytest.raises(rn.DataError, match="NPMLE"):
        model.fit([1, 2, 3], rn.JohnsVanRyzin(), covariates={"se": 1}).decide(0, [1], {"se": 2})


def test_kernel_rule_raises_for_an_interval():
    with pytest.raises(rn.ModelError, match="does not give an interval"):
        UNIT_NORMAL.fit([1, 2, 3], rn.JohnsVanRyzin()).interval()
