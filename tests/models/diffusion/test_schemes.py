"""The schemes other than Euler's, against analytic moments and exact distributions."""

import itertools

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, stats

import rootn as rn

CIR_PARAMS = [3, 0.3, 0.2]


@pytest.fixture(scope="module")
def monthly_path():
    return rn.Diffusion.cir().simulate(CIR_PARAMS, 10_000, 1, dt=1 / 12, x0=0.3)


def test_kessler_has_the_second_order_moments(monthly_path):
    (kappa, mu, sigma), h, x = CIR_PARAMS, 1 / 12, monthly_path[:-1]
    a, B = kappa * (mu - x), sigma**2 * x
    C = (-2 * kappa * B + a * sigma**2) / 2
    distribution = stats.norm(
        x + h * a - h**2 * kappa * a / 2, np.sqrt(h * B) * (1 + h * C / B / 2)
    )
    H = rn.Diffusion.cir(scheme="kessler").contrast(monthly_path, dt=h)
    assert_allclose(H.value(CIR_PARAMS), distribution.logpdf(monthly_path[1:]).sum(), 1e-12)


@pytest.mark.parametrize("estimator", [rn.MLE(), rn.AdaptiveMLE()])
@pytest.mark.parametrize(
    ("scheme", "sigma"), [("euler", 0.178), ("kessler", 0.2), ("shoji", 0.2), ("exact", 0.2)]
)
def test_only_euler_is_biased_on_monthly_cir(monthly_path, scheme, sigma, estimator):
    fit = rn.Diffusion.cir(scheme=scheme).fit(monthly_path, estimator, dt=1 / 12)
    assert abs(fit.params["sigma"] - sigma) < 0.006


def test_kessler_error_in_two_states_is_of_second_order():
    A, b = np.array([[-1, 0.5], [0.3, -2]]), np.array([[0.4, 0], [0.2, 0.3]])
    model = rn.Diffusion(
        ["-k*x + y/2", "0.3*x - 2*y"], [["s", 0], [0.2, 0.3]], "kessler", state=["x", "y"]
    )

    def compute_error(h):
        x = np.array([0.3, -0.2]) + np.sqrt(h) * np.array([[0, 0], [0.5, 0.1], [0.2, -0.4]])
        E, stationary_covariance = linalg.expm(A * h), linalg.solve_continuous_lyapunov(A, -b @ b.T)
        distribution = stats.multivariate_normal(
            cov=stationary_covariance - E @ stationary_covariance @ E.T
        )
        return (
            model.contrast(x, dt=h).value([1, 0.4])
            - distribution.logpdf(x[1:] - x[:-1] @ E.T).sum()
        )

    assert_allclose(compute_error(2e-4) / compute_error(1e-4), 4, 0.1)


@pytest.mark.parametrize("m", [2, 3, 5])
def test_kessler_has_its_matrix_form_in_any_dimension(m, assert_derivatives):
    states, rng = [f"x{i}" for i in range(m)], np.random.default_rng(m)
    drift = [f"a*{states[i - 1]} - k*{x}" for i, x in enumerate(states)]
    rows = [
        [f"s*{x}" if i == j else f"c*{x}" if j == 0 else 0 for j in range(m)]
        for i, x in enumerate(states)
    ]
    a, k, s, c = theta = [0.5, 1.2, 0.3, 0.2]
    A, root = a * np.roll(np.eye(m), 1, axis=0) - k * np.eye(m), s * np.eye(m)
    root[1:, 0] = c
    path, steps = np.exp(0.1 * rng.normal(size=(30, m)).cumsum(axis=0)), rng.uniform(0.05, 0.2, 29)
    R, expected = root @ root.T, 0
    for x, y, h in zip(path, path[1:], steps, strict=False):
        B, drift_outer = R * np.outer(x, x), np.outer(A @ x, x)
        S = B + h / 4 * (R * (drift_outer + drift_outer.T + B) + A @ B + B @ A.T)
        mean = x + h * A @ x + h**2 / 2 * A @ A @ x
        expected += stats.multivariate_normal(mean, h * S @ np.linalg.solve(B, S)).logpdf(y)
    model = rn.Diffusion(drift, rows, "kessler", state=states)
    H = model.contrast(path, times=np.append(0, steps.cumsum()))
    assert_allclose(H.value(theta), expected, 1e-11)
    assert_derivatives(H, theta)


def test_fit_many_matches_separate_fits():
    model = rn.Diffusion.ou(scheme="kessler")
    paths = model.simulate(np.tile([2, 1, 0.3], (20, 1)), 500, 0, dt=0.1, x0=1)
    separate_params = [model.fit(path, dt=0.1).params for path in paths]
    assert_allclose(model.fit_many(paths, dt=0.1).params, separate_params, 1e-9)
    assert max(params["kappa"] for params in separate_params) < 10  # 20 - kappa fits as well


def compute_linear_moments(J, a, M, B, h):
    """The mean and covariance of dY = (J Y + a + M s) ds + b dW, by Van Loan's block matrices."""
    m = len(a)
    augmented = np.zeros((m + 2, m + 2))
    augmented[:m], augmented[m, -1] = np.column_stack([J, M, a]), 1
    blocks = linalg.expm(np.block([[-J, B], [0 * J, J.T]]) * h)
    return linalg.expm(augmented * h)[:m, -1], blocks[m:, m:].T @ blocks[:m, m:]


def compute_linearised_loglik(path, times, get_local_system):
    steps = zip(path[:-1], np.diff(path, axis=0), times[:-1], np.diff(times), strict=True)
    return sum(
        stats.multivariate_normal(
            *compute_linear_moments(*map(np.array, get_local_system(*x, t)), h)
        ).logpdf(dx)
        for x, dx, t, h in steps
    )


@pytest.mark.parametrize("k", [0, 1e-9, 0.3, 4])
def test_shoji_linearises_one_state(k, assert_derivatives):
    model = rn.Diffusion("a*sin(t) - k*x**3", "s*sqrt(1 + x**2)", "shoji")
    times = np.cumsum(np.random.default_rng(0).uniform(0.01, 0.2, 40))
    x = model.simulate([1, 1, 0.3], seed=0, times=times, x0=0)

    def get_local_system(x, t):
        B = 0.09 * (1 + x**2)
        return [[-3 * k * x**2]], [np.sin(t) - k * x**3], [np.cos(t) - 3 * k * x * B], [[B]]

    H = model.contrast(x, times=times)
    assert_allclose(
        H.value([1, k, 0.3]), compute_linearised_loglik(x[:, None], times, get_local_system), 1e-11
    )
    assert_derivatives(H, [1, k + 1e-3, 0.3])


def test_shoji_linearises_two_states(assert_derivatives):
    model = rn.Diffusion(
        ["k*(y - x)", "-a*y**3 - d*x"],
        [["s", 0], ["c", "r*sqrt(1 + x**2)"]],
        "shoji",
        state=["x", "y"],
    )
    k, a, d, s, c, r = theta = [2, 1.5, 0.7, 0.4, 0.2, 0.3]
    times = np.cumsum(np.random.default_rng(0).uniform(0.01, 0.6, 300))
    path = model.simulate(theta, seed=0, times=times, x0=[0, 0])

    def get_local_system(x, y, _):
        b = np.array([[s, 0], [c, r * np.sqrt(1 + x**2)]])
        B, J = b @ b.T, [[-k, k], [-d, -3 * a * y**2]]
        return J, [k * (y - x), -a * y**3 - d * x], [0, -3 * a * y * B[1, 1]], B

    H = model.contrast(path, times=times)
    assert_allclose(H.value(theta), compute_linearised_loglik(path, times, get_local_system), 1e-11)
    assert_derivatives(H, theta)


@pytest.mark.parametrize("noise", ["r", 0])
def test_linear_system_is_exact_with_missing_rows_and_one_noise(noise, assert_derivatives):
    model = rn.Diffusion(["v", "-w*x - g*v + t/100"], [noise, "s"], "exact", state=["x", "v"])
    truth = {"w": 4, "g": 1, "s": 0.5} | ({"r": 0.2} if noise else {})
    path, times = model.simulate(truth, 400, 0, dt=0.5, x0=[0, 0]), 0.5 * np.arange(400)
    path[5::7] = np.nan
    is_observed, B = ~np.isnan(path[:, 0]), np.diag([0.04 * bool(noise), 0.25])
    expected = compute_linearised_loglik(
        path[is_observed],
        times[is_observed],
        lambda x, v, t: ([[0, 1], [-4, -1]], [v, t / 100 - 4 * x - v], [0, 0.01], B),
    )
    H = model.contrast(path, dt=0.5)
    assert_allclose(H.value(truth), expected, 1e-11)
    assert_derivatives(H, [truth[name] for name in model.parameters])
    fit = model.fit(path, dt=0.5)
    assert fit.cov_type == "hessian"
    assert all(abs(fit.params[name] - truth[name]) < 3.5 * fit.se[name] for name in truth)
    assert_allclose(np.cov(fit.residuals().T), np.eye(2), atol=0.15)


def test_two_states_may_share_a_single_noise():
    model = rn.Diffusion(["v", "-k*x - c*v"], [[0], ["s"]], "exact", state=["x", "v"])
    fit = model.fit(model.simulate([2, 1, 0.5], 2000, 1, dt=0.1, x0=[0, 0]), dt=0.1)
    assert_allclose((fit.params - [2, 1, 0.5]) / fit.se, 0, atol=3)
    assert rn.diagnose(fit).checks.verdict["normality"] == "ok"


def test_exact_ou_is_the_autoregression(irates):
    x = irates.to_numpy()
    slope, intercept = np.polyfit(x[:-1], x[1:], 1)
    kappa, variance = -12 * np.log(slope), np.var(x[1:] - slope * x[:-1])
    expected = [kappa, intercept / (1 - slope), np.sqrt(2 * kappa * variance / (1 - slope**2))]
    assert_allclose(rn.Diffusion.ou(scheme="exact").fit(x, dt=1 / 12).params, expected, 1e-8)


def test_exact_gbm_is_log_normal(irates):
    x = irates.to_numpy()
    distribution = stats.lognorm(0.3 * 0.5, scale=x[:-1] * np.exp((0.1 - 0.045) * 0.25))
    H = rn.Diffusion("r*x - x*q", "sqrt(v)*x", "exact", fixed={"q": 0.1}).contrast(x, dt=0.25)
    assert_allclose(H.value([0.2, 0.09]), distribution.logpdf(x[1:]).sum(), 1e-12)


def compute_cir_log_density(x, y, h, kappa, mu, sigma):
    with mpmath.workdps(40):
        x, y, h, kappa, mu, sigma = map(mpmath.mpf, (x, y, h, kappa, mu, sigma))
        c, order = 2 * kappa / sigma**2 / -mpmath.expm1(-kappa * h), 2 * kappa * mu / sigma**2 - 1
        u, v = c * x * mpmath.exp(-kappa * h), c * y
        bessel = mpmath.besseli(order, 2 * mpmath.sqrt(u * v), maxterms=10**5)
        return float(mpmath.log(c * bessel) - u - v + order / 2 * mpmath.log(v / u))


@pytest.mark.parametrize("h", [1e-9, 1e-4, 1 / 12, 1, 50])
@pytest.mark.parametrize("theta", [CIR_PARAMS, [0.3, 0.05, 0.4], [1, 0.5, 1], [-0.5, -1, 0.3]])
def test_exact_cir_is_right_in_the_tails_and_for_tiny_steps(theta, h, assert_derivatives):
    log_scale = theta[2] * np.sqrt(min(h, 1) / 0.3)
    x = 0.3 * np.exp(log_scale * np.array([0, 0.5, -1, 3, -40, -39, 0, 8, 0, 0.1, 0]))
    H = rn.Diffusion.cir(scheme="exact").contrast(x, dt=h)
    expected = [compute_cir_log_density(*pair, h, *theta) for pair in itertools.pairwise(x)]
    assert_allclose(H._function.kernel.terms(np.array(theta, dtype=float)), expected, 1e-11, 1e-11)
    assert_derivatives(H, theta, 1e-5)


def test_exact_cir_fits_paths_that_touch_zero():
    model, truth = rn.Diffusion.cir(scheme="exact"), [0.5, 0.05, 0.4]
    paths = model.simulate(np.tile(truth, (100, 1)), 5000, 0, dt=1 / 12, x0=0.05)
    fits = model.fit_many(paths, dt=1 / 12)
    errors = ((fits.params - truth) / fits.se).to_numpy()
    assert paths.min() < 1e-15
    assert_allclose([errors.mean(axis=0), errors.std(axis=0) - 1], 0, atol=0.35)
    assert stats.kstest(fits[0].residuals(), "norm").pvalue > 0.01


@pytest.mark.parametrize(
    ("drift", "diffusion"),
    [
        ("a - b*x", "s*x"),
        ("-a*sign(x)", "s"),
        ("a*sin(t)**2 - x", "s"),
        ("-a*x", "s*t"),
        ("-a*t*x", "s"),
    ],
)
def test_exact_refuses_an_equation_without_a_closed_form(drift, diffusion):
    with pytest.raises(rn.ModelError, match="scheme='auto'"):
        rn.Diffusion(drift, diffusion, "exact")


@pytest.mark.parametrize("model", [rn.Diffusion.cir, rn.Diffusion.gbm])
@pytest.mark.parametrize("last", [0, -1])
def test_exact_names_a_value_that_cannot_be_reached(model, last):
    with pytest.raises(rn.DataError, match="at row 5, which the exact process cannot reach"):
        model(scheme="exact").fit([1, 2, 1.5, 1.2, 1.7, last], dt=1)


def test_kessler_posterior_has_no_spurious_mode():
    model = rn.Diffusion.ou(
        scheme="kessler", fixed={"mu": 0}, bounds={"kappa": (0, 50), "sigma": (0, 5)}
    )
    x = model.simulate([2, 0.3], 2000, 0, dt=0.1, x0=0)
    fit = model.fit(x, dt=0.1)
    assert_allclose((model.fit(x, rn.Bayes(), dt=0.1).params - fit.params) / fit.se, 0, atol=0.2)


def test_euler_summary_notes_a_failed_feller_condition():
    model = rn.Diffusion.cir(scheme="euler")
    x = model.simulate([1, 0.05, 0.33], 2000, 1, dt=0.01, x0=0.05)
    assert "scheme='exact'" in model.fit(x, dt=0.01).summary()


@pytest.mark.parametrize("dt", [0.8, 2])
def test_kessler_refuses_steps_that_are_too_coarse(dt):
    x = rn.Diffusion.ou().simulate([1, 1, 0.5], 2000, 0, dt=dt, x0=1)
    with pytest.raises(rn.EstimationError, match="too coarse for Kessler"):
        rn.Diffusion.ou(scheme="kessler").fit(x, dt=dt)
    step = rn.diagnose(rn.Diffusion.ou(scheme="euler").fit(x, dt=dt)).checks.loc["step"]
    assert step.verdict == "warn" and step.statistic > 5


@pytest.mark.parametrize(
    "model",
    [
        rn.Diffusion.cir(scheme="euler"),
        rn.Diffusion.cir(scheme="shoji"),
        rn.Diffusion.cir(scheme="kessler"),
        rn.Diffusion.ckls(),
        rn.Volatility("s*sqrt(x)"),
    ],
)
def test_near_zero_outlier_error_names_the_row(model):
    x = rn.Diffusion.cir().simulate([1, 0.05, 1], 2000, 0, dt=0.01, x0=0.05)
    with pytest.raises(rn.DataError, match=f"row {x.argmin()}, where the diffusion is almost 0"):
        model.fit(x, dt=0.01)
    assert "is almost 0" in model.fit_many(x[None], dt=0.01).status[0]


def test_near_zero_values_are_accepted_if_they_do_not_bias_the_fit():
    for scheme, sigma, seed in [("exact", 1, 0), ("kessler", 0.5, 0), ("euler", 0.33, 3)]:
        model = rn.Diffusion.cir(scheme=scheme)
        x = model.simulate([1, 0.05, sigma], 2000, seed, dt=0.01, x0=0.05)
        assert (x[1:] > 100 * x[:-1]).any()
        assert_allclose(model.fit(x, dt=0.01).params["sigma"], sigma, 0.07)
