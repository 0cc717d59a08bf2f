"""Each simulation method, against a known distribution."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg, stats

import rootn as rn


def simulate_one_step(model, theta, h, x0, count=40_000, **options):
    return model.simulate(np.tile(theta, (count, 1)), 2, 0, dt=h, x0=x0, **options)[:, 1]


@pytest.mark.parametrize("sigma", [0.2, 1, 3])
def test_cir_is_noncentral_chi_square(sigma):
    c = sigma**2 * -np.expm1(-1.5) / 12
    distribution = stats.ncx2(3.6 / sigma**2, 0.1 * np.exp(-1.5) / c, scale=c)
    samples = simulate_one_step(rn.Diffusion.cir(), [3, 0.3, sigma], 0.5, 0.1)
    assert stats.kstest(samples, distribution.cdf).pvalue > 0.001


def test_cir_with_a_drift_toward_zero_keeps_its_moments():
    samples = simulate_one_step(rn.Diffusion("c", "s*sqrt(x)"), [-1, 0.3], 1, 4)
    assert_allclose([samples.mean(), samples.var()], [3, 0.09 * 3.5], 0.02)


def test_gbm_is_log_normal():
    distribution = stats.lognorm(2, scale=3 * np.exp(0.4 - 2))
    assert (
        stats.kstest(simulate_one_step(rn.Diffusion.gbm(), [0.1, 1], 4, 3), distribution.cdf).pvalue
        > 0.001
    )


def test_a_stiff_linear_system_is_exact():
    A, b = np.array([[-1e6, 1e6], [0, -1]]), np.array([[100, 0], [0.5, 1]])
    model = rn.Diffusion(["k*(y - x)", "-y"], b, state=["x", "y"])
    E, stationary_covariance = linalg.expm(A), linalg.solve_continuous_lyapunov(A, -b @ b.T)
    root = np.linalg.cholesky(stationary_covariance - E @ stationary_covariance @ E.T)
    errors = np.linalg.solve(root, (simulate_one_step(model, [1e6], 1, [5, 2]) - E @ [5, 2]).T)
    assert_allclose(errors.mean(axis=1), 0, atol=0.02)
    assert_allclose(np.cov(errors), np.eye(2), atol=0.03)


def test_substeps_match_the_distribution_of_a_transformed_ou():
    model = rn.Diffusion("x*(s**2/2 - k*log(x))", "s*x")
    distribution = stats.norm(np.exp(-1), 0.8 * np.sqrt(-np.expm1(-2) / 4))
    logs = np.log(simulate_one_step(model, [0.8, 2], 0.5, np.e, 200_000))
    assert stats.kstest(logs, distribution.cdf).pvalue > 0.001


def test_one_fine_step_has_the_cross_moments_of_two_noises():
    model = rn.Diffusion([0, 0], [["s", 0], [0, "x"]], state=["x", "y"])
    x, y = simulate_one_step(model, [1], 1, [1, 0], 100_000).T
    assert_allclose([np.mean(y**2), np.mean((x - 1) * y**2)], [1.5, 1], atol=0.05)


def test_fine_steps_follow_a_drift_in_time():
    samples = simulate_one_step(rn.Diffusion("a*cos(t)", 1e-9), [1], 1, 0, 2)
    assert_allclose(samples, np.sin(1), 0.015)


def test_substeps_are_euler_steps():
    assert_allclose(simulate_one_step(rn.Diffusion.ou(), [1, 0, 0], 1, 1, 2, substeps=2), 0.25)


def test_jumps_that_depend_on_the_state_have_the_right_mean():
    model = rn.JumpDiffusion("-x", "s", "lam*abs(x)", rn.dist.Exponential(rate=4))
    assert_allclose(
        simulate_one_step(model, [0.01, 2], 1, 3, 10_000).mean(), 3 * np.exp(-0.5), 0.015
    )
    model = rn.JumpDiffusion(0, "s*x", 2, rn.dist.Normal(mean="x/4", sd=0.01))
    assert_allclose(simulate_one_step(model, [0.1], 1, 1).mean(), np.exp(0.5), 0.01)


def test_jumps_stay_in_the_domain_for_any_thread_count():
    def simulate_paths(thread_count):
        rn.set_threads(thread_count)
        model = rn.JumpDiffusion("1 - x", "s*sqrt(x)")
        return model.simulate(np.tile([0.3, 5, 0, 1], (300, 1)), 200, 0, dt=0.1, x0=1)

    assert_array_equal(simulate_paths(1), simulate_paths(3))
    assert simulate_paths(1).min() > 0


def test_excessive_intensity_is_refused():
    with pytest.raises(rn.ModelError, match="10,000 times"):
        rn.JumpDiffusion(0, "s").simulate([1, 1e12, 0, 1], 10, dt=1)
