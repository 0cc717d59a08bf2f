"""Posteriors that are known exactly."""

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

import rootn as rn

LOSSES = [
    rn.loss.Quadratic(),
    rn.loss.Absolute(),
    rn.loss.Power(0.5),
    rn.loss.Power(3),
    rn.loss.ZeroOne(0.8),
    rn.loss.Huber(0.6),
    rn.loss.Quantile(0.1),
    rn.loss.Formula("1 - exp(-r**2)"),
    rn.loss.Formula("where(r < 0.6, r**2, 2)"),
]
WAITING_TIMES = np.array([0.3, 1.9, 0.7, 2.6])
RATE_POSTERIOR = stats.gamma(
    2 + len(WAITING_TIMES), scale=1 / (1 + WAITING_TIMES.sum())
)  # under a gamma(2) prior


def fit_rate(loss=LOSSES[0], **options):
    estimator = rn.Bayes(loss, prior={"rate": stats.gamma(2)}, **options)
    return rn.IID(rn.dist.Exponential()).fit(WAITING_TIMES, estimator)


def minimize_risk(loss, distribution, scale):
    def compute_risk(z):
        breakpoints = z + scale * np.array([-0.8, -0.6, 0, 0.6, 0.8])
        edges = np.sort([0, *np.maximum(breakpoints, 0), distribution.isf(1e-14)])
        t, w = special.roots_legendre(200)
        x = edges[:-1, None] + np.diff(edges)[:, None] * (1 + t) / 2
        return (loss((z - x[..., None]) / scale) * distribution.pdf(x)) @ w @ np.diff(edges) / 2

    return optimize.minimize_scalar(
        compute_risk, bounds=distribution.interval(0.95), options={"xatol": 1e-9}
    ).x


@pytest.mark.parametrize("loss", LOSSES, ids=repr)
def test_estimate_minimises_the_risk_under_a_gamma_posterior(loss):
    actual = fit_rate(loss, tol=1e-6).params["rate"]
    assert actual == pytest.approx(
        minimize_risk(loss, RATE_POSTERIOR, RATE_POSTERIOR.std()), abs=1e-6 * RATE_POSTERIOR.std()
    )


@pytest.mark.parametrize(("scale", "length"), [("rate", 0.5), ([0.1], 0.1), ({"rate": 0.2}, 0.2)])
def test_scale_sets_the_size_of_the_ball(scale, length):
    loss = rn.loss.ZeroOne(0.8)
    expected = minimize_risk(loss, RATE_POSTERIOR, length)
    assert fit_rate(loss, scale=scale).params["rate"] == pytest.approx(expected, abs=1e-4)


def test_moments_intervals_and_evidence_are_the_conjugate_ones():
    fit = fit_rate()
    posterior = fit.posterior
    assert posterior.mean["rate"] == pytest.approx(RATE_POSTERIOR.mean(), rel=1e-5)
    assert posterior.sd["rate"] == pytest.approx(RATE_POSTERIOR.std(), rel=1e-5)
    for level in 0.5, 0.95, 0.999:
        np.testing.assert_allclose(
            posterior.interval(level).iloc[0], RATE_POSTERIOR.interval(level), atol=3e-4
        )
    assert posterior.log_evidence == pytest.approx(
        np.log(120 / (1 + WAITING_TIMES.sum()) ** 6), abs=1e-5
    )
    assert stats.kstest(posterior.sample(50_000, seed=0)["rate"], RATE_POSTERIOR.cdf).pvalue > 0.01
    mean_wait = fit.derive("1/rate").conf_int(method="posterior")
    np.testing.assert_allclose(mean_wait, 1 / RATE_POSTERIOR.ppf([0.975, 0.025]), rtol=0.02)


def test_linex_loss_shifts_a_normal_mean_by_half_its_sd():
    H = rn.Contrast.from_function(lambda t: -2 * (t[0] - 1) ** 2, ["m"])
    fit = rn.Bayes(rn.loss.Formula("exp(u1) - u1 - 1"), prior="-m**2/2").fit(H)
    assert fit.params["m"] == pytest.approx(0.8 - 0.5 * 0.2**0.5, abs=1e-5)
    assert fit.posterior.log_evidence == pytest.approx(-0.4 + np.log(0.2) / 2, abs=1e-5)
    assert "outside the class" in " ".join(fit.summary().split())


@pytest.mark.parametrize("d", [2, 4, 20])
@pytest.mark.parametrize("loss", [LOSSES[k] for k in (0, 2, 4, 6, 7)], ids=repr)
def test_linear_regression_with_normal_priors(d, loss):
    rng = np.random.default_rng(d)
    X = rng.standard_normal((60, d)) + 0.5
    y = X.sum(axis=1) + rng.standard_normal(60)
    columns = {f"x{j}": X[:, j] for j in range(d)}
    mean = " + ".join(f"b{j}*x{j}" for j in range(d))
    model = rn.IID(rn.dist.Normal(mean, 1), covariates=list(columns))
    prior = dict.fromkeys(model.parameters, stats.norm(0, 2))
    fit = model.fit(y, rn.Bayes(loss, prior), covariates=columns)

    cov = np.linalg.inv(X.T @ X + np.eye(d) / 4)
    sd, tol = np.sqrt(np.diag(cov)), 1e-3 if d <= 4 else 1e-2
    shift = stats.norm.ppf(0.1) if isinstance(loss, rn.loss.Quantile) else 0
    np.testing.assert_allclose((fit.params - cov @ X.T @ y) / sd, shift, atol=tol)
    np.testing.assert_allclose(fit.posterior.sd, sd, rtol=3 * tol)
    evidence = stats.multivariate_normal(cov=np.eye(60) + 4 * X @ X.T).logpdf(y)
    assert fit.posterior.log_evidence == pytest.approx(evidence, abs=3 * tol)
    draws = fit.posterior.sample(20_000, seed=1)
    np.testing.assert_allclose(draws.corr(), cov / np.outer(sd, sd), atol=0.07)


def test_matrix_scale_takes_medians_along_its_own_axes():
    A = np.array([[1.0, 0.0], [0.7, 2.0]])

    def f(t):
        g = np.linalg.solve(A, t)
        return (2 * np.log(g) - g).sum()

    H = rn.Contrast.from_function(f, ["a", "b"], {"a": (0, 50), "b": (0, 150)})
    fit = rn.Bayes(rn.loss.Absolute(), scale=A).fit(H)
    np.testing.assert_allclose(fit.params, A.sum(axis=1) * stats.gamma(3).median(), atol=1e-3)


PRIORS = [
    stats.beta(0.5, 0.5),
    stats.gamma(0.1),
    stats.lognorm(2),
    stats.t(3, 2),
    stats.laplace(1000, 1e-3),
    stats.rv_histogram(([1, 0, 2], [0, 1, 2, 3]), density=True).freeze(),
]


@pytest.mark.parametrize("prior", PRIORS)
def test_without_data_the_posterior_is_the_prior(prior):
    H = rn.Contrast.from_function(lambda t: 0.0, ["a"])
    fit = rn.Bayes(rn.loss.Quantile(0.7), {"a": prior}).fit(H)
    actual = fit.params["a"], fit.posterior.mean["a"], fit.posterior.sd["a"]
    expected = prior.ppf(0.7), prior.mean(), prior.std()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-3 * prior.std())
    assert fit.posterior.log_evidence == pytest.approx(0, abs=1e-3)


def test_likelihood_that_vanishes_inside_the_bounds():
    H = rn.Contrast.from_function(
        lambda t: -20 * np.log(t[0]) if t[0] > 2 else -np.inf, ["top"], {"top": (0, 100)}
    )
    assert rn.Bayes().fit(H).params["top"] == pytest.approx(2 * 19 / 18, abs=1e-5)


def test_sign_symmetric_sigma_is_positive_and_keeps_its_evidence(irates):
    model = rn.Diffusion("0", "s")
    two_sided, one_sided = (
        model.fit(irates, rn.Bayes(prior={"s": distribution(0, 5)}), dt=1 / 12)
        for distribution in (stats.norm, stats.halfnorm)
    )
    H = model.contrast(irates, dt=1 / 12)
    mass = integrate.quad(
        lambda s: np.exp(H.value([s]) - one_sided.loglik) * stats.halfnorm.pdf(s, 0, 5), 1.5, 4.5
    )[0]
    assert two_sided.params["s"] == pytest.approx(one_sided.params["s"], rel=1e-5)
    for fit in two_sided, one_sided:
        assert fit.posterior.log_evidence == pytest.approx(
            one_sided.loglik + np.log(mass), abs=1e-3
        )


def test_observed_chain_has_dirichlet_rows_over_ordered_states():
    P = [[0.7, 0.3, 0], [0.2, 0.5, 0.3], [0.4, 0.1, 0.5]]
    model = rn.HMM(
        rn.dist.Normal(sd=1), n_states=3, initial=[1 / 3] * 3, bounds={"mean": (-50, 90)}
    )
    y = model.simulate({"mean": [0, 20, 40], "P": P}, 60, seed=0)
    fit = model.fit(y, rn.Bayes())

    states = np.rint(y / 20).astype(int)
    counts = np.ones((3, 3))
    np.add.at(counts, (states[:-1], states[1:]), 1)
    rows = counts / counts.sum(axis=1, keepdims=True)
    expected = {f"P[{i},{j}]": rows[i, j] for i in range(3) for j in range(3) if i != j}
    groups = [y[states == i] for i in range(3)]
    expected |= {f"mean[{i}]": group.mean() for i, group in enumerate(groups)}
    for name, value in expected.items():
        assert fit.params[name] == pytest.approx(value, abs=1e-2 * fit.posterior.sd[name])

    transition_evidence = (
        special.gammaln(counts).sum() - special.gammaln(counts.sum(axis=1)).sum() + np.log(8 / 3)
    )
    emission_evidence = sum(
        stats.norm.logpdf(g, g.mean()).sum() + np.log(2 * np.pi / len(g)) / 2 for g in groups
    )
    assert fit.posterior.log_evidence == pytest.approx(
        transition_evidence + emission_evidence + np.log(6 / 140**3), abs=0.05
    )
    draws = fit.posterior.sample(5000, seed=0)
    assert (draws["P[2,0]"] + draws["P[2,1]"] <= 1).all()


def test_one_prior_applies_to_every_state_and_gives_the_evidence():
    y, rate_prior = np.array([0, 1, 0, 0, 90, 80, 85, 1, 0, 95]), stats.gamma(2, scale=20)
    model = rn.HMM(rn.dist.Poisson(), n_states=2, initial=[0.5, 0.5])
    fit = model.fit(y, rn.Bayes(prior={"rate": rate_prior, "P": stats.beta(2, 3)}, tol=3e-3))

    groups, evidence = (y[y < 9], y[y > 9]), -special.gammaln(y + 1).sum()
    for i, (group, switch_count, stay_count) in enumerate(zip(groups, (2, 1), (4, 2), strict=True)):
        shape, rate = 2 + group.sum(), 0.05 + len(group)
        for name, distribution in {
            f"rate[{i}]": stats.gamma(shape, scale=1 / rate),
            f"P[{i},{1 - i}]": stats.beta(2 + switch_count, 3 + stay_count),
        }.items():
            assert fit.params[name] == pytest.approx(
                distribution.mean(), abs=3e-3 * distribution.std()
            )
        evidence += special.gammaln(shape) - shape * np.log(rate) + 2 * np.log(0.05)
        evidence += special.betaln(2 + switch_count, 3 + stay_count) - special.betaln(2, 3)
    assert fit.posterior.log_evidence == pytest.approx(evidence, abs=1e-2)
