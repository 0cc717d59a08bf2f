"""Simulation and information where the diffusion vanishes at an end of the domain."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import rootn as rn

HESTON = rn.Diffusion(
    ["-v/2", "kappa*(theta - v)"],
    [["sqrt(v)", 0], ["rho*xi*sqrt(v)", "sqrt(1 - rho**2)*xi*sqrt(v)"]],
    state=["p", "v"],
)
HESTON_PARAMS = [0.5, 0.04, -0.9, 1]  # case I of Andersen (2008)
HESTON_CALL = 0.04403  # at the money after one year, by Fourier inversion


def simulate_ends(model, theta, x0, horizon=1, row_count=2, path_count=20_000, **options):
    thetas, dt = np.tile(theta, (path_count, 1)), horizon / (row_count - 1)
    return model.simulate(thetas, row_count, 0, dt=dt, x0=x0, **options)[:, -1]


def assert_mean(samples, expected):
    assert abs(samples.mean() - expected) < 3.5 * stats.sem(samples)


@pytest.mark.parametrize(("row_count", "substeps"), [(2, None), (13, None), (101, 1)])
def test_heston_has_the_right_variance_and_call_price(row_count, substeps):
    log_price, variance = simulate_ends(
        HESTON, HESTON_PARAMS, [0, 0.04], 1, row_count, substeps=substeps
    ).T
    assert variance.min() > 0
    assert_mean(variance, 0.04)
    assert_mean(np.exp(log_price), 1)
    assert_mean(np.maximum(np.exp(log_price) - 1, 0), HESTON_CALL)


def test_heston_is_recognized_in_price_levels_and_with_jumps():
    model = rn.JumpDiffusion(
        [0, "0.5*(0.04 - v)"],
        [["rho*S*sqrt(v)", "S*sqrt(v*(1 - rho**2))"], ["sqrt(v)", 0]],
        1,
        rn.dist.Product(S=rn.dist.Normal(0, 1e-9), v=rn.dist.Exponential(1e9)),
        state=["S", "v"],
    )
    price, variance = simulate_ends(model, [-0.9], [1, 0.04]).T
    assert_mean(variance, 0.04)
    assert_mean(np.maximum(price - 1, 0), HESTON_CALL)


def test_a_square_root_state_follows_a_random_mean_and_a_covariate():
    model = rn.Diffusion(
        ["2*(z*m - v)", "0.1 - m"], ["s*sqrt(v)", "sqrt(m)"], state=["v", "m"], covariates=["z"]
    )
    thetas, covariates = np.ones((10_000, 1)), {"z": [0, 1, 5]}
    paths = model.simulate(thetas, 3, 0, dt=0.5, x0=[0.3, 0.1], covariates=covariates)
    assert_mean(paths[:, 1, 0], 0.3 / np.e)
    assert_mean(paths[:, 2, 0], 0.1 + (0.3 / np.e - 0.1) / np.e)


@pytest.mark.parametrize("diffusion", ["s*sqrt(x*(1 - x))", "s*sqrt(x - x**2)"])
def test_wright_fisher_is_absorbed_at_both_ends(diffusion):
    model = rn.Diffusion(0, diffusion)
    frequencies = simulate_ends(model, [1], 0.2, path_count=10_000)
    assert_mean(frequencies * (1 - frequencies), 0.16 / np.e)
    frequencies = simulate_ends(model, [1], 0.2, 20, 5, 2000)
    assert_array_equal(np.unique(frequencies), [0, 1])
    assert_mean(frequencies, 0.2)


@pytest.mark.parametrize("power", [0.3, 0.5, 0.7])
def test_cev_is_a_martingale_with_the_right_absorption_probability(power):
    samples = simulate_ends(rn.Diffusion(0, "x**g"), [power], 0.3, 2, 5, 4000)
    assert_mean(samples, 0.3)
    shape, argument = 0.5 / (1 - power), 0.3 ** (2 - 2 * power) / (4 * (1 - power) ** 2)
    assert_mean(samples < 1e-9, stats.gamma.sf(argument, shape))


@pytest.mark.parametrize(("diffusion", "side"), [("s*sqrt(x - 2)", 1), ("sqrt(s*(2 - x))", -1)])
def test_a_shifted_boundary_keeps_the_moments_of_cir(diffusion, side):
    model = rn.Diffusion(f"2 + {side}*0.05 - x", diffusion)
    distances = side * (simulate_ends(model, [1], 2 + side * 0.1) - 2)
    scale = -np.expm1(-1) / 4
    expected = stats.ncx2(0.2, 0.1 / np.e / scale, scale=scale)
    assert_mean(distances, expected.mean())
    assert_mean(distances**2, expected.moment(2))


def test_correlated_square_roots_keep_their_means():
    model = rn.Diffusion(
        ["-b*S*I", "b*S*I - I"], [["-sqrt(b*S*I)", 0], ["sqrt(b*S*I)", "sqrt(I)"]], state=["S", "I"]
    )
    paths = model.simulate(np.full((2000, 1), 1e-3), 21, 0, dt=0.05, x0=[1000, 1])
    assert paths.min() == 0
    assert_mean(paths[:, -1].sum(axis=1) + np.trapezoid(paths[..., 1], dx=0.05), 1001)


def test_a_start_outside_the_domain_is_refused():
    with pytest.raises(rn.ModelError, match="not finite at x0"):
        HESTON.simulate(HESTON_PARAMS, 3, dt=1, x0=[0, -0.01])


@pytest.mark.parametrize("feller_ratio", [0.04, 0.9, 1, 1.02, 2])
def test_cir_information_is_infinite_unless_the_feller_condition_holds(feller_ratio):
    mu = feller_ratio / 2
    information = rn.Diffusion.cir().information([1, mu, 1]).to_numpy()
    inverse_mean = 2 / (feller_ratio - 1) if feller_ratio > 1 else np.inf
    assert_allclose(np.diag(information), [mu**2 * inverse_mean - mu, inverse_mean, 2], 1e-5)


@pytest.mark.parametrize("s", [0.5, 2])
def test_information_of_several_states_is_infinite_where_it_diverges(s):
    model = rn.Diffusion(["-k*x", "m - v"], [1, f"{s}*sqrt(v)"], state=["x", "v"])
    expected = [0.5, 1 / (s**2 * (1 - s**2 / 2)) if s < 1 else np.inf]
    assert_allclose(np.diag(model.information([1, 1])), expected, 0.03)
