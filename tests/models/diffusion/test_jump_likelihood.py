"""The likelihood of jumps of any size and intensity, against Fourier integrals and exact steps."""

import numpy as np
import pytest
from arch.data import sp500
from numpy.testing import assert_allclose
from scipy import signal, special, stats

import rootn as rn
from rootn.models.diffusion.jumps.contrast import JumpContrast

KOU = rn.dist.Density("where(y > 0, log(p*e1) - e1*y, log((1 - p)*e2) + e2*y)")
KOU_BOUNDS = {"p": (0, 1), "e1": (0, None), "e2": (0, None)}


def compute_student_transform(u, df):
    z = np.sqrt(df) * np.abs(u)
    return special.kv(df / 2, z) * z ** (df / 2) / (special.gamma(df / 2) * 2 ** (df / 2 - 1))


# Each has a distribution and its characteristic function.
SIZES = {
    "exponential": (rn.dist.Exponential(2), lambda u: 2 / (2 - 1j * u)),
    "pole": (rn.dist.Gamma(0.3, 1), lambda u: (1 - 1j * u) ** -0.3),
    "narrow": (rn.dist.Gamma(1e4, 1e-4), lambda u: (1 - 1e-4j * u) ** -1e4),
    "student": (rn.dist.StudentT(3, 0, 0.3), lambda u: compute_student_transform(0.3 * u, 3)),
    "cauchy": (rn.dist.StudentT(1, 0, 0.01), lambda u: np.exp(-0.01 * u)),
    "poisson": (rn.dist.Poisson(1), lambda u: np.exp(np.exp(1j * u) - 1)),
    "laplace": (
        rn.dist.Density("-abs(y - 0.37)/0.2 - log(0.4)"),
        lambda u: np.exp(0.37j * u) / (1 + (0.2 * u) ** 2),
    ),
    "uniform": (
        rn.dist.Density("0", support=(0.3, 1.3)),
        lambda u: np.exp(0.8j * u) * np.sinc(u / (2 * np.pi)),
    ),
}


def integrate_log_likelihood(errors, variances, compute_exponent):
    """Invert the characteristic function. `compute_exponent(u)` is the log of the jumps' part."""
    nodes, weights = np.polynomial.legendre.leggauss(20)
    panel_count = 100
    width = 9 / np.sqrt(np.min(variances)) / panel_count
    u = width * (np.arange(panel_count)[:, None] + (nodes + 1) / 2).reshape(-1, 1)
    integrand = np.exp(compute_exponent(u) - 1j * u * errors - variances * u**2 / 2).real
    return np.log(np.tile(weights, panel_count) @ integrand * width / (2 * np.pi)).sum()


def draw_increments(rng, expected_counts, draw_sizes):
    """Return the sum of the jumps of each row. `draw_sizes` takes the row of each jump."""
    rows = np.repeat(np.arange(len(expected_counts)), rng.poisson(expected_counts))
    return np.bincount(rows, draw_sizes(rows), len(expected_counts))


def create_path(increments):
    return np.cumsum(np.insert(increments, 0, 0, axis=0), axis=0)


def compute_value(model, theta, x, **options):
    """Return H without the fit that checks its accuracy."""
    contrast = JumpContrast.read_unchecked(model._specification, x, **options)
    return contrast.compute_value(np.array(theta, dtype=float))


@pytest.mark.parametrize("intensity", [0.05, 2, 40])
@pytest.mark.parametrize("name", SIZES)
def test_the_likelihood_is_the_fourier_integral(name, intensity):
    (size, transform), rng = SIZES[name], np.random.default_rng(0)
    jumps = draw_increments(rng, np.full(100, intensity), lambda i: size.sample(len(i), {}, rng))
    increments = np.minimum(jumps, 70).clip(-70) + rng.normal(0, 0.25, 100)
    model = rn.JumpDiffusion(0, "s", size=size)
    expected = integrate_log_likelihood(
        increments, 0.25**2, lambda u: intensity * (transform(u) - 1)
    )
    actual = compute_value(model, [0.25, intensity], create_path(increments), dt=1)
    assert_allclose(actual, expected, atol=2e-3 if name == "cauchy" else 1e-4)


def test_steps_volatility_intensity_and_sizes_can_vary_by_row():
    rng, n = np.random.default_rng(0), 200
    steps, z = rng.uniform(0.2, 2, n), rng.uniform(0.5, 2, n + 1)
    sd, scale, counts = 0.2 * z[:-1] * steps**0.5, z[:-1] ** 0.5, 0.5 * z[:-1] * steps
    increments = rng.normal(0, sd) + draw_increments(rng, counts, lambda i: rng.gamma(2, scale[i]))
    model = rn.JumpDiffusion(0, "s*z", "lam*z", rn.dist.Gamma(2, "sqrt(z)"), covariates=["z"])
    options = {"times": create_path(steps), "covariates": {"z": z}}
    expected = integrate_log_likelihood(
        increments, sd**2, lambda u: counts * ((1 - 1j * u * scale) ** -2 - 1)
    )
    actual = compute_value(model, [0.2, 0.5], create_path(increments), **options)
    assert_allclose(actual, expected, atol=2e-3)


@pytest.mark.parametrize("outlier", [-3, 40, 2000])
def test_an_outlier_has_its_exact_log_density(outlier):
    increments = np.random.default_rng(0).normal(0, 0.1, 50)
    model, counts = rn.JumpDiffusion(0, "s", size=rn.dist.Exponential(1)), np.arange(1, 200)
    values = [
        compute_value(model, [0.1, 0.1], create_path(np.append(increments, extra)), dt=1)
        for extra in ([], [outlier])
    ]
    center = max(outlier, 0)
    nodes, weights = np.polynomial.legendre.leggauss(100)
    sizes = np.interp(nodes, [-1, 1], [max(center - 1.5, 0), center + 1.5])[:, None]
    log_jump_densities = stats.poisson.logpmf(counts, 0.1) + stats.gamma.logpdf(sizes, counts)
    logs = special.logsumexp(log_jump_densities, axis=1) + stats.norm.logpdf(outlier, sizes.T, 0.1)
    expected = np.logaddexp(
        special.logsumexp(logs, b=weights * (1.5 if outlier > 0 else 0.75)),
        stats.norm.logpdf(outlier, 0, 0.1) - 0.1,
    )
    assert_allclose(values[1] - values[0], expected, atol=1e-4)


@pytest.mark.parametrize("normal_count", [0, 1, 2])
def test_two_correlated_states_have_the_exact_mixture(normal_count):
    """A normal density that is written as a formula is tabulated like any other."""
    rng, means, sds = np.random.default_rng(0), np.array([0.3, -0.2]), np.array([0.4, 0.2])
    formula = "-((y - {0})/{1})**2/2 - log({1}) - log(2*pi)/2"
    x_size, y_size = (
        rn.dist.Normal(mean, sd)
        if i >= 2 - normal_count
        else rn.dist.Density(formula.format(mean, sd))
        for i, (mean, sd) in enumerate(zip(means, sds, strict=True))
    )
    root, size = np.array([[0.2, 0], [0.15, 0.1]]), rn.dist.Product(x=x_size, y=y_size)
    model = rn.JumpDiffusion([0, 0], root, size=size, state=["x", "y"])
    counts = rng.poisson(1.5, (40, 1))
    increments = rng.normal(size=(40, 2)) @ root.T + rng.normal(counts * means, counts**0.5 * sds)
    densities = sum(
        stats.poisson.pmf(k, 1.5)
        * stats.multivariate_normal.pdf(increments, k * means, root @ root.T + k * np.diag(sds**2))
        for k in range(25)
    )
    actual = compute_value(model, [1.5], create_path(increments), dt=1)
    assert_allclose(actual, np.log(densities).sum(), atol=1e-5)


def test_correlated_normal_sizes_have_the_exact_mixture():
    mean, cov = np.array([0.3, -0.2]), np.array([[0.2, 0.1], [0.1, 0.3]])
    size = rn.dist.MultivariateNormal(2, mean=mean, cov=cov)
    model = rn.JumpDiffusion([0, 0], [1, 1], size=size, state=["x", "y"])
    increments = np.random.default_rng(0).normal(0, 1.5, (40, 2))
    densities = sum(
        stats.poisson.pmf(k, 2)
        * stats.multivariate_normal.pdf(increments, k * mean, np.eye(2) + k * cov)
        for k in range(30)
    )
    actual = compute_value(model, [2], create_path(increments), dt=1)
    assert_allclose(actual, np.log(densities).sum(), atol=1e-6)


def simulate_ou_with_exponential_jumps(rng, n, h, k=1, s=0.3, intensity=0.5, rate=1):
    decay = np.exp(-k * h)
    shocks = rng.normal(0, s * np.sqrt((1 - decay**2) / (2 * k)), n) + draw_increments(
        rng,
        np.full(n, intensity * h),
        lambda i: rng.exponential(1 / rate, len(i)) * decay ** rng.random(len(i)),
    )
    return signal.lfilter([1], [1, -decay], shocks)


def test_a_linear_drift_has_the_exact_transition():
    x = simulate_ou_with_exponential_jumps(np.random.default_rng(0), 1000, 0.7)
    model = rn.JumpDiffusion("-k*x", "s", size=rn.dist.Exponential())
    fit = model.fit(x, dt=0.7)
    k, s, intensity, rate = fit.params
    decay = np.exp(-k * 0.7)
    expected = integrate_log_likelihood(
        x[1:] - decay * x[:-1],
        s**2 * (1 - decay**2) / (2 * k),
        lambda u: intensity / k * np.log((rate - 1j * u * decay) / (rate - 1j * u)),
    )
    assert_allclose(fit.loglik, expected, atol=1e-3)
    assert fit.scheme == "exact"
    assert fit.discretization_error.max() < 0.02


def test_the_correction_by_simulation_agrees_with_the_exact_transition(tmp_path):
    x = simulate_ou_with_exponential_jumps(np.random.default_rng(0), 800, 0.15)
    model = rn.JumpDiffusion("-k*x", "s", size=rn.dist.Exponential())
    exact, euler = (model.replace(scheme=scheme).fit(x, dt=0.15) for scheme in ("auto", "euler"))
    corrected = model.replace(intensity="lam + 1e-12*x").fit(x, dt=0.15)
    assert (corrected.scheme, euler.scheme) == ("simulation", "euler")
    assert corrected.discretization_error.max() < 0.1
    assert ((euler.params - exact.params) / exact.se).abs().max() > 2
    assert_allclose((corrected.params - exact.params) / exact.se, 0, atol=0.2)
    assert_allclose(corrected.se, exact.se, 0.1)
    corrected.save(tmp_path / "fit.json")
    assert_allclose(rn.load(tmp_path / "fit.json").residuals(x, dt=0.15), corrected.residuals())


def test_euler_is_kept_where_its_bias_is_small():
    x = simulate_ou_with_exponential_jumps(np.random.default_rng(0), 3000, 0.01, 0.05, 0.3, 3)
    fit = rn.JumpDiffusion("-k*tanh(x/50)*50", "s").fit(x, dt=0.01)
    assert fit.scheme == "euler"
    assert 0 < fit.discretization_error.max() < 0.1


def test_kou_fits_the_sp500():
    model = rn.JumpDiffusion("m", "s", size=KOU, bounds=KOU_BOUNDS)
    fit = model.fit(np.log(sp500.load()["Adj Close"]), dt=1 / 252)
    assert_allclose(fit.loglik, 15736.5, atol=0.05)
    assert_allclose(fit.params, [0.2713, 0.06517, 315.0, 0.4601, 148.51, 140.39], 2e-3)


def test_a_density_that_is_not_normalized_is_refused():
    x = simulate_ou_with_exponential_jumps(np.random.default_rng(0), 500, 0.1, 1e-6)
    with pytest.raises(rn.ModelError, match=r"integrates to 0\.5"):
        rn.JumpDiffusion(0, "s", size=rn.dist.Density("-abs(y) - log(4)")).fit(x, dt=0.1)
