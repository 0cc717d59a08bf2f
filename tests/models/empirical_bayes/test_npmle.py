"""The solver, against the gradient function D evaluated with SciPy on a fine grid."""

import numpy as np
import pytest
from scipy import optimize, stats

import rootn as rn

D = rn.dist
REAL, POSITIVE, UNIT = (
    np.linspace(-12, 12, 2001),
    np.geomspace(1e-6, 80, 2001),
    np.linspace(0, 1, 2001),
)

# Distribution, prior, covariate range, SciPy's log-density of (y, λ, z), grid.
CASES = {
    "normal": (
        D.Normal(sd="z"),
        stats.t(4),
        (0.3, 2),
        lambda y, m, z: stats.norm.logpdf(y, m, z),
        REAL,
    ),
    "t": (
        D.StudentT(3, scale="z"),
        stats.norm(0, 2),
        (0.3, 1),
        lambda y, m, z: stats.t.logpdf(y, 3, m, z),
        REAL,
    ),
    "Poisson": (
        D.Poisson("r*z"),
        stats.gamma(0.5),
        (0.5, 9),
        lambda y, r, z: stats.poisson.logpmf(y, r * z),
        POSITIVE,
    ),
    "binomial": (
        D.Binomial("z"),
        stats.beta(0.3, 0.3),
        (1, 30),
        lambda y, p, z: stats.binom.logpmf(y, z, p),
        UNIT,
    ),
    "negative binomial": (
        D.NegativeBinomial(size="z"),
        stats.gamma(2),
        (1, 5),
        lambda y, m, z: stats.nbinom.logpmf(y, z, z / (z + m)),
        POSITIVE,
    ),
    "gamma by mean": (
        D.Gamma("z", "m/z"),
        stats.lognorm(1),
        (1, 9),
        lambda y, m, z: stats.gamma.logpdf(y, z, scale=m / z),
        POSITIVE,
    ),
    "gamma shape": (
        D.Gamma("k", "z"),
        stats.gamma(4),
        (1, 2),
        lambda y, k, z: stats.gamma.logpdf(y, k, scale=z),
        POSITIVE,
    ),
    "normal sd": (
        D.Normal("z", "s"),
        stats.lognorm(0.7),
        (0, 1),
        lambda y, s, z: stats.norm.logpdf(y, z, s),
        POSITIVE,
    ),
    "custom density": (
        D.Density("log(k*z) + (k*z - 1)*log(y)", (0, 1)),
        stats.gamma(3),
        (1, 2),
        lambda y, k, z: stats.beta.logpdf(y, k * z, 1),
        POSITIVE,
    ),
}


def simulate(name, n):
    dist, prior, bounds, log_density, grid = CASES[name]
    z = np.random.default_rng(1).uniform(*bounds, n)
    z = z.round() if name == "binomial" else z
    model = rn.EmpiricalBayes(dist, ["z"])
    y = model.simulate(prior, n, seed=2, covariates={"z": z})
    return model, y, z, lambda values: np.exp(log_density(y[:, None], values, z[:, None])), grid


@pytest.mark.parametrize("name", CASES)
def test_no_additional_atom_increases_the_likelihood(name):
    model, y, z, likelihood, grid = simulate(name, 700)
    fit = model.fit(y, rn.NPMLE(), covariates={"z": z})
    joint = likelihood(fit.prior.atoms) * fit.prior.weights
    marginal = joint.sum(axis=1)
    assert fit.loglik == pytest.approx(np.log(marginal).sum(), rel=1e-12)
    assert ((1 / marginal) @ likelihood(grid)).max() / len(y) - 1 <= fit.gap + 1e-11 < 1e-8
    np.testing.assert_allclose(
        fit.posterior_mean(), joint @ fit.prior.atoms / marginal, 1e-10, 1e-13
    )


def test_gap_of_a_compressed_fit_is_that_of_the_raw_data():
    model, y, z, likelihood, _ = simulate("normal", 40_000)
    fit = model.fit(y, rn.NPMLE(), covariates={"z": z})
    inverse = 1 / (likelihood(fit.prior.atoms) @ fit.prior.weights)

    def compute_negative_gradient(value):
        return 1 - (inverse @ likelihood(value)).item() / len(y)

    options = {"method": "bounded", "options": {"xatol": 1e-6}}
    maxima = [
        -optimize.minimize_scalar(
            compute_negative_gradient, bounds=(a - 0.05, a + 0.05), **options
        ).fun
        for a in fit.prior.atoms
    ]
    assert fit.gap == pytest.approx(max(maxima), abs=1e-10)
    assert fit.gap < 1e-5


@pytest.mark.parametrize("error", [1e-2, 1e-7])
def test_precise_observations_need_hundreds_of_atoms(error):
    x = np.random.default_rng(3).normal(size=1500)
    fit = rn.EmpiricalBayes(D.Normal(sd=error)).fit(x, rn.NPMLE())
    assert fit.gap < 1e-8
    assert len(fit.prior.atoms) > 150
    assert np.abs(fit.posterior_mean() - x).max() < 4 * error


@pytest.mark.parametrize("estimator", [rn.NPMLE(), rn.SmoothNPMLE()])
def test_shift_or_outlier_leaves_other_posterior_means_unchanged(estimator):
    model = rn.EmpiricalBayes(D.Normal(sd=1))
    x = model.simulate(stats.norm(), 600, seed=4)
    x = x + 20  # far from 0, where the default prior can have an atom
    near = model.fit([*x, 300], estimator).posterior_mean()
    shifted = model.fit(1e9 + np.append(x, 300), estimator).posterior_mean()
    far = model.fit([*x, 1e11], estimator).posterior_mean()
    np.testing.assert_allclose(shifted - 1e9, near, atol=2e-3)
    np.testing.assert_allclose(far[:-1], near[:-1], atol=2e-3)
    assert far[-1] == pytest.approx(1e11, abs=1)


@pytest.mark.parametrize("estimator", [rn.NPMLE(), rn.SmoothNPMLE()])
def test_all_zero_counts_put_the_prior_near_zero(estimator):
    fit = rn.EmpiricalBayes(D.Poisson()).fit(np.zeros(500), estimator)
    assert fit.posterior_mean().max() < 0.01


def test_smoothing_by_quadrature_matches_the_normal_closed_form():
    """A t distribution with a million degrees of freedom takes the general path."""
    model, y, z, *_ = simulate("normal", 400)
    general = rn.EmpiricalBayes(D.StudentT(1e6, scale="z"), ["z"])
    fits = [m.fit(y, rn.SmoothNPMLE(width=0.4), covariates={"z": z}) for m in (model, general)]
    assert fits[1].loglik == pytest.approx(fits[0].loglik, abs=0.01)
    np.testing.assert_allclose(fits[1].interval(), fits[0].interval(), atol=0.01)


@pytest.mark.parametrize(
    ("dist", "prior", "training_range", "new_range"),
    [
        (D.Normal(sd="z"), stats.t(4), (0.5, 1.5), (0.1, 0.3)),
        (D.Normal(sd="z"), stats.norm(), (0.02, 0.06), (0.004, 0.012)),
        (D.Normal(sd="z"), rn.Atoms([0, -2, 1, 3], [17, 1, 1, 1]), (0.5, 1.5), (0.1, 0.3)),
        (D.Poisson("r*z"), stats.gamma(0.3), (0.5, 3), (12, 75)),
        (D.Poisson("r*z"), rn.Atoms([0, 2, 5], [8, 1, 1]), (0.5, 3), (12, 75)),
        (D.Binomial("z"), stats.beta(0.5, 1.5), (10, 60), (250, 1500)),
    ],
)
def test_default_intervals_cover_more_precise_new_units(dist, prior, training_range, new_range):
    model, rng, covered = rn.EmpiricalBayes(dist, ["z"]), np.random.default_rng(5), []
    for _ in range(4):
        z, new_z = (
            {"z": rng.uniform(*bounds, 1500).round(3 if bounds[0] < 10 else 0)}
            for bounds in (training_range, new_range)
        )
        fit = model.fit(model.simulate(prior, 1500, rng, covariates=z), covariates=z)
        x, truth = model.simulate(prior, 1500, rng, covariates=new_z, latent=True)
        interval = fit.interval(x, new_z)
        covered.append((interval.lower <= truth) & (truth <= interval.upper))
    assert np.mean(covered) > 0.92


@pytest.mark.parametrize(
    ("dist", "prior", "z", "x", "new_z", "value"),
    [
        (D.Normal(sd="z"), stats.norm(), 1, 15, 0.5, 15),
        (D.Normal(sd="z"), stats.norm(), 1, -1e7, 0.5, -1e7),
        (D.Poisson("r*z"), stats.gamma(20, scale=0.05), 5, 3000, 10, 300),
        (D.Binomial("z"), stats.beta(20, 200), 50, 900, 1000, 0.9),
    ],
)
def test_default_barely_shrinks_a_precise_outlier(dist, prior, z, x, new_z, value):
    model = rn.EmpiricalBayes(dist, ["z"])
    fit = model.fit(model.simulate(prior, 3000, 6, covariates={"z": z}), covariates={"z": z})
    assert fit.posterior_mean(x, {"z": new_z}) == pytest.approx([value], rel=0.01)
