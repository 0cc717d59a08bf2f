"""The grid, the moment equations and the exact forms with inputs, against slow oracles."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg, stats

import rootn as rn
from rootn._native import inference
from rootn.models.diffusion.schemes.numerical import Reference
from rootn.models.diffusion.selection import NumericalContrast

CIR_PARAMS = np.array([1, 1, 0.4])


def draw_cir_path(steps, seed=0):
    (kappa, mu, sigma), rng, path = CIR_PARAMS, np.random.default_rng(seed), [1.0]
    for step in steps:
        scale = sigma**2 * -np.expm1(-kappa * step) / (4 * kappa)
        noncentrality = path[-1] * np.exp(-kappa * step) / scale
        path.append(scale * rng.noncentral_chisquare(4 * kappa * mu / sigma**2, noncentrality))
    return np.array(path)


def compute_terms(model, scheme, level, theta, data, reference=None, **options):
    source = model.replace(scheme="euler").contrast(data, **options)._function
    point = Reference.from_point(source.space, np.array(reference or theta, dtype=float))
    return NumericalContrast.create(source, scheme, level, point).kernel.terms(theta)


@pytest.mark.parametrize(
    ("steps", "level"),
    [
        (np.full(300, 0.01), 2),
        (np.full(300, 1.0), 3),
        (np.random.default_rng(1).choice([0.5, 1, 10], 300), 4),
        (np.random.default_rng(1).exponential(0.5, 300), 2),
    ],
    ids=["short", "long", "gaps", "irregular"],
)
def test_grid_matches_the_noncentral_chi_squared_density(steps, level):
    (kappa, mu, sigma), x, times = CIR_PARAMS, draw_cir_path(steps), np.append(0, steps.cumsum())
    scale = sigma**2 * -np.expm1(-kappa * steps) / (4 * kappa)
    noncentrality = x[:-1] * np.exp(-kappa * steps) / scale
    expected = stats.ncx2.logpdf(x[1:], 4 * kappa * mu / sigma**2, noncentrality, scale=scale)
    actual = compute_terms(
        rn.Diffusion.cir(), "grid", level, CIR_PARAMS, x, [0.7, 1, 0.35], times=times
    )
    assert_allclose(actual, expected, atol=2e-4)


def test_grid_keeps_its_accuracy_17_standard_deviations_out():
    x, sd = np.array([0, 0.1, -0.1, 0, 5.1, 4.7]), np.sqrt(-np.expm1(-0.2) / 2)
    expected = stats.norm.logpdf(x[1:], x[:-1] * np.exp(-0.1), sd)
    assert expected.min() < -140
    actual = compute_terms(rn.Diffusion.ou(), "grid", 2, [1, 0, 1], x, dt=0.1)
    assert_allclose(actual, expected, atol=1e-5)


def test_grid_allows_for_a_discontinuous_drift():
    """Brownian motion with dry friction has a known density (Karatzas and Shreve)."""
    x, h = np.random.default_rng(0).laplace(0, 0.5, 100), 0.5
    start, end = x[:-1], x[1:]
    expected = np.log(
        np.exp(np.abs(start) - np.abs(end) - h / 2) * stats.norm.pdf(end, start, h**0.5)
        + np.exp(-2 * np.abs(end)) * stats.norm.sf(np.abs(start) + np.abs(end), h, h**0.5)
    )
    model = rn.Diffusion("-k*where(x > 0, 1, -1)", "s")
    coarse, fine = (compute_terms(model, "grid", level, [1, 1], x, dt=h) for level in (2, 6))
    assert np.abs(fine - expected).mean() < np.abs(coarse - expected).mean() / 4  # first order


def test_moments_match_the_solution_of_the_backward_equation():
    x, h = np.random.default_rng(0).uniform(-1.3, 1.3, 30), 0.3
    nodes = np.linspace(-3, 3, 401)
    dx, identity = nodes[1] - nodes[0], np.eye(len(nodes))
    up, down = np.roll(identity, 1, axis=1), np.roll(identity, -1, axis=1)
    generator = (nodes - nodes**3)[:, None] * (up - down) / (2 * dx)
    generator += 0.6**2 / 2 * (up - 2 * identity + down) / dx**2
    generator[[0, -1]] = 0
    P = linalg.expm(h * generator)
    mean, variance = (
        np.interp(x[:-1], nodes, f) for f in (P @ nodes, P @ nodes**2 - (P @ nodes) ** 2)
    )
    x_pairs = np.column_stack([x[:-1], mean + variance**0.5]).ravel()
    model, expected = rn.Diffusion("a*x - b*x**3", "s"), stats.norm.logpdf(1) - np.log(variance) / 2
    errors = [
        compute_terms(model, "moments", level, [1, 1, 0.6], x_pairs, dt=h, lengths=[2] * 29)
        - expected
        for level in (0, 2)
    ]
    assert np.abs(errors[1]).max() < 2e-4 < 1e-3 < np.abs(errors[0]).max()


def test_moments_match_the_exact_scheme_of_a_linear_system():
    model = rn.Diffusion(
        ["k*(y - x) + c*z", "-m*y + t"], [["s", 0], ["c", 1]], state=["x", "y"], covariates=["z"]
    )
    rng, theta = np.random.default_rng(0), [2, 0.3, 0.5, 0.7]
    options = {"times": rng.exponential(0.5, 40).cumsum(), "covariates": {"z": rng.normal(size=40)}}
    data = model.simulate(theta, seed=0, x0=[0, 0], **options)
    actual = compute_terms(model, "moments", 4, theta, data, **options).sum()
    assert_allclose(actual, model.contrast(data, **options).value(theta), atol=1e-3)


@pytest.mark.parametrize("k", [1.5, 0.4, 0])  # 0.4 is also the rate of the exponential input
def test_exact_scheme_integrates_inputs(k):
    def compute_input(t):
        return 2 + 0.1 * t + np.sin(3 * t + 1) - 0.5 * np.cos(t) + 4 * np.exp(-0.4 * t)

    drift = "2 + 0.1*t + sin(w*t + 1) - 0.5*(cos(t) - 8*exp(-a*t)) - k*x"
    rng = np.random.default_rng(0)
    times, x = rng.exponential(1, 12).cumsum(), rng.normal(size=12)
    expected = 0
    for start, end, x0, x1 in zip(times, times[1:], x, x[1:], strict=False):
        forced = integrate.quad(
            lambda t, T: np.exp(k * (t - T)) * compute_input(t), start, end, end
        )
        variance = integrate.quad(lambda t: 0.7**2 * np.exp(-2 * k * t), 0, end - start)[0]
        expected += stats.norm.logpdf(x1, x0 * np.exp(k * (start - end)) + forced[0], variance**0.5)
    H = rn.Diffusion(drift, "s", "exact").contrast(x, times=times)
    assert_allclose(H.value({"w": 3, "a": 0.4, "k": k, "s": 0.7}), expected, 1e-10)


@pytest.mark.parametrize(
    "drift", ["r*x*log(K/x)", "r*log(K)*x - r*x*log(x)", "-r*x*(log(x) - log(K))"]
)
def test_gompertz_is_linear_in_its_logarithm(drift):
    x, params = np.random.default_rng(0).lognormal(1, 0.3, 20), {"r": 0.5, "K": 3, "s": 0.4}
    logarithmic = rn.Diffusion("r*(log(K) - x) - s**2/2", "s").contrast(np.log(x), dt=2)
    actual = rn.Diffusion(drift, "s*x", "exact").contrast(x, dt=2).value(params)
    assert_allclose(actual, logarithmic.value(params) - np.log(x[1:]).sum(), 1e-12)


@pytest.mark.parametrize(
    ("drift", "diffusion"),
    [
        ("a*t**2 - k*x", "s"),
        ("-k*sin(t)*x", "s"),
        ("-k*x", "s*exp(t)"),
        ("r*x*log(K/x)", "s"),
        ("r*x*log(K/x)**2", "s*x"),
        ("r*x*log(1 + x)", "s*x"),
        ("-k*abs(x)", "s"),
    ],
)
def test_other_forms_are_not_taken_as_exact(drift, diffusion):
    with pytest.raises(rn.ModelError, match="scheme='auto'"):
        rn.Diffusion(drift, diffusion, "exact")


@pytest.mark.parametrize("step", [0.02, 0.3])
def test_profile_endpoints_lie_on_the_grid_likelihood(step):
    path = draw_cir_path([step] * 300)
    fit = rn.Diffusion.ckls(scheme="grid").fit(path, rn.MLE(cov="hessian"), dt=step)
    kernel, space = fit._source.kernel, fit._source.space
    for index, endpoints in enumerate(fit.conf_int(method="profile").to_numpy()):
        for endpoint in endpoints:
            is_fixed = np.arange(4) == index
            slopes = fit.cov.to_numpy()[index] / fit.se.iloc[index] ** 2
            start = fit.params.to_numpy() + slopes * (endpoint - fit.params.iloc[index])
            _, theta = inference.maximize_newton(
                kernel, space.fix_parameters(is_fixed, start), start
            )
            root = np.sqrt(2 * (fit.loglik - kernel.value(theta)))
            assert root == pytest.approx(stats.norm.isf(0.025), abs=1e-3)
