"""The Euler contrast against dense algebra, on the inputs that break other libraries."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import rootn as rn

create_euler_model = partial(rn.Diffusion, scheme="euler")
OU = rn.Diffusion.ou(scheme="euler")


def compute_dense_loglik(x, steps, drift, diffusion):
    steps = np.broadcast_to(steps, len(x) - 1)
    times = np.append(0, np.cumsum(steps))
    total = 0
    for start, end, h, t in zip(x[:-1], x[1:], steps, times, strict=False):
        b, mean = np.atleast_2d(diffusion(start, t)), start + h * np.array(drift(start, t))
        total += stats.multivariate_normal.logpdf(end, mean, h * b @ b.T)
    return total


def simulate_ou(n=500, dt=0.05, seed=0):
    return OU.simulate({"kappa": 2, "mu": 1, "sigma": 0.3}, n, seed, dt=dt, x0=1)


def test_two_states_and_three_noises_match_the_dense_density():
    model = create_euler_model(
        ["k*(y - x)", "m - y"],
        [["s1*sqrt(1 + y**2)", 0, 0.2], ["c", 0.3, "s2*exp(x/4)"]],
        state=["x", "y"],
    )
    truth = {"k": 1.5, "m": 0.5, "s1": 0.4, "c": 0.2, "s2": 0.6}
    x = model.simulate(truth, 20_000, 1, dt=0.01, x0=[0, 0])
    expected = compute_dense_loglik(
        x[:100],
        0.01,
        lambda v, t: [1.5 * (v[1] - v[0]), 0.5 - v[1]],
        lambda v, t: [[0.4 * np.hypot(1, v[1]), 0, 0.2], [0.2, 0.3, 0.6 * np.exp(v[0] / 4)]],
    )
    assert model.contrast(x[:100], dt=0.01).value(truth) == pytest.approx(expected, rel=1e-12)
    fit = model.fit(x, dt=0.01)
    assert (abs(fit.params - list(truth.values())) < 4 * fit.se).all()


def test_derivatives_match_differences():
    model = create_euler_model(
        ["a*y", "-b*tanh(x)"], [["s", "c*x"], [0.1, "exp(g*y)"]], state=["x", "y"]
    )
    H = model.contrast(np.random.default_rng(0).normal(size=(77, 2)) / 3, dt=0.1)
    theta, steps = np.array([0.3, 0.8, 0.9, 0.2, 0.1]), 1e-5 * np.eye(5)
    assert_allclose(
        H.gradient(theta), (H.value(theta + steps) - H.value(theta - steps)) / 2e-5, 1e-7
    )
    numeric_hessian = [(H.gradient(theta + e) - H.gradient(theta - e)) / 2e-5 for e in steps]
    assert_allclose(H.hessian(theta), numeric_hessian, 1e-6, 1e-6)
    assert_allclose(H.scores(theta).sum(axis=0), H.gradient(theta), 1e-11)


def test_missing_value_increases_time_step():
    x = simulate_ou()
    kept = np.delete(np.arange(500), [0, 7, 100, 101, 499])
    with_missing = np.where(np.isin(np.arange(500), kept), x, np.nan)
    fit = OU.fit(with_missing, dt=0.05)
    assert fit.nobs == 494
    assert_allclose(fit.params, OU.fit(x[kept], times=0.05 * kept).params, 1e-9)
    k, mu, sigma = fit.params
    expected = compute_dense_loglik(
        x[kept], 0.05 * np.diff(kept), lambda v, t: k * (mu - v), lambda v, t: sigma
    )
    assert fit.loglik == pytest.approx(expected, rel=1e-12)


def test_uneven_times_give_the_right_sigma():
    times = np.cumsum(np.random.default_rng(0).choice([0.01, 0.03], 20_000))
    x = OU.simulate({"kappa": 1, "mu": 0, "sigma": 1}, seed=1, times=times, x0=0)
    assert OU.fit(x, times=times).params["sigma"] == pytest.approx(1, abs=0.025)


@pytest.mark.parametrize("estimator", [rn.MLE(), rn.AdaptiveMLE()])
def test_initial_value_far_from_the_mean_does_not_inflate_sigma(estimator):
    x = OU.simulate({"kappa": 2, "mu": 0, "sigma": 0.1}, 1000, 0, dt=0.01, x0=10)
    assert OU.fit(x, estimator, dt=0.01).params["sigma"] == pytest.approx(0.1, rel=0.07)


@pytest.mark.parametrize("size", [17, 40, 1e4])
def test_large_increment_has_its_exact_density(size):
    x = simulate_ou(50)
    x[20:] += size * 0.3 * 0.05**0.5
    expected = compute_dense_loglik(x, 0.05, lambda v, t: 2 * (1 - v), lambda v, t: 0.3)
    assert OU.contrast(x, dt=0.05).value([2, 1, 0.3]) == pytest.approx(expected, rel=1e-13)


@pytest.mark.parametrize("scale", [1e-9, 0.002, 1, 1e9])
@pytest.mark.parametrize("shift", [0, 100, -1e5])
@pytest.mark.parametrize("time_scale", [1e-6, 1, 3.15e7])
def test_units_do_not_change_the_fit(scale, shift, time_scale):
    x = simulate_ou()
    base, fit = OU.fit(x, dt=0.05), OU.fit(scale * (x + shift), dt=0.05 * time_scale)
    factors = np.array([1 / time_scale, scale, scale / time_scale**0.5])
    assert_allclose(fit.params / factors - [0, shift, 0], base.params, 1e-7)
    assert_allclose(fit.se / factors, base.se, 1e-6)


@pytest.mark.parametrize("scale", [1e-8, 0.01, 1e4, 1e9])
@pytest.mark.parametrize("time_scale", [1e-4, 365.25, 3.15e7])
def test_units_do_not_change_ckls(irates, scale, time_scale):
    fit = rn.Diffusion.ckls(scheme="euler").fit(scale * irates, dt=time_scale / 12)
    assert fit.params["g"] == pytest.approx(1.451867625, rel=1e-8)
    assert fit.se["g"] == pytest.approx(0.1357770957, rel=1e-6)
    assert fit.params["s"] > 0


def test_time_dependent_drift_matches_the_dense_density():
    model = create_euler_model("a*sin(t) - x", "s")
    x = model.simulate({"a": 2, "s": 0.3}, 5000, 0, dt=0.02, x0=0)
    expected = compute_dense_loglik(x[:99], 0.02, lambda v, t: 2 * np.sin(t) - v, lambda v, t: 0.3)
    assert model.contrast(x[:99], dt=0.02).value([2, 0.3]) == pytest.approx(expected, rel=1e-12)
    assert_allclose(model.fit(x, dt=0.02).params, [2, 0.3], 0.06)


def test_a_parameter_may_be_in_both_coefficients():
    model = create_euler_model("m - s**2/2", "s")
    x = np.cumsum(np.random.default_rng(0).normal(0.01, 0.1, 400))
    fit, dx = model.fit(x, dt=0.25), np.diff(x)
    assert model.parameters == ["m", "s"]
    assert_allclose(fit.params, [(dx.mean() + dx.var() / 2) / 0.25, dx.std() / 0.5], 1e-9)


def test_covariates_apply_at_the_left_point():
    model = create_euler_model("b*z - x", "exp(v*z)", covariates=["z"])
    z = np.random.default_rng(0).normal(size=4000)
    x = model.simulate({"b": 3, "v": 0.5}, 4000, 1, dt=0.01, x0=0, covariates={"z": z})
    H = model.contrast(x, dt=0.01, covariates={"z": z, "unused": z * np.nan})
    terms = stats.norm.logpdf(np.diff(x), 0.01 * (3 * z - x)[:-1], 0.1 * np.exp(0.5 * z[:-1]))
    assert H.value([3, 0.5]) == pytest.approx(terms.sum(), rel=1e-12)
    fit = rn.MLE().fit(H)
    assert (abs(fit.params - [3, 0.5]) < 3 * fit.se).all()


def test_logliks_of_several_paths_add_up():
    a, b = simulate_ou(60), simulate_ou(40, seed=1) + 1
    expected = sum(OU.contrast(x, dt=0.05).value([2, 1, 0.3]) for x in (a, b))
    concatenated, labels = np.append(a, b), np.repeat(["a", "b"], [60, 40])
    interleaving = np.argsort(np.append(np.arange(60), np.arange(40)), kind="stable")
    for H in (
        OU.contrast(concatenated, dt=0.05, lengths=[60, 40]),
        OU.contrast(concatenated[interleaving], dt=0.05, sequences=labels[interleaving]),
    ):
        assert H.value([2, 1, 0.3]) == pytest.approx(expected, rel=1e-13)
        assert H.nobs == 98


def test_an_optimum_on_a_bound_is_the_fit_with_that_value_fixed(irates):
    fit = rn.Diffusion.ckls(scheme="euler", bounds={"g": (0, 1), "s": (0, None)}).fit(
        irates, dt=1 / 12
    )
    fixed = rn.Diffusion.ckls(scheme="euler", fixed={"g": 1}).fit(irates, dt=1 / 12)
    assert (fit.at_bound, fit.params["g"]) == (["g"], 1)
    assert_allclose(fit.params[:3], fixed.params, 1e-8)
    assert_allclose(fit.se, [*fixed.se, np.nan], 1e-7)


def test_the_diffusion_is_reported_positive(irates):
    fit = rn.Diffusion.ckls(scheme="euler").fit(irates, rn.MLE(start=[1, -1, -0.2, 1]), dt=1 / 12)
    assert fit.params["s"] == pytest.approx(0.1300835827)
    assert create_euler_model("a", "-s").fit(irates, dt=1).params["s"] < 0


def test_adaptive_estimate_is_close_to_the_joint_one(irates):
    joint = rn.Diffusion.ckls(scheme="euler").fit(irates, dt=1 / 12)
    adaptive = rn.Diffusion.ckls(scheme="euler").fit(irates, rn.AdaptiveMLE(), dt=1 / 12)
    assert (abs(adaptive.params - joint.params) < 0.05 * joint.se).all()
    H = rn.Diffusion.ckls(scheme="euler").contrast(irates, dt=1 / 12)
    assert_allclose(H.gradient(adaptive.params)[2:], 0, atol=1e-6)


def test_intervals_cover_the_truth():
    model, truth = create_euler_model("a - b*x", "sqrt(t1 + t2*x**2)"), np.array([0.5, 2, 1, 0.5])
    fits = model.fit_many(
        model.simulate(np.tile(truth, (500, 1)), 6000, 0, dt=0.004, x0=0), dt=0.004
    )
    covered = (abs(fits.params - truth) < 1.96 * fits.se).mean()
    assert covered.between(0.915, 0.98).all()


@pytest.mark.parametrize(
    ("drift", "diffusion", "truth"),
    [
        ("a*sin(w*t) - x", "s", [2, 0.37, 0.5]),
        ("a*cos(2*pi*t/period + phase) - k*x", "s", [2, 3, 1, 1, 0.5]),
        ("-k*x", "s*exp(b*sin(w*t))", [1, 0.5, 0.4, 7]),
        ("a*sin(u*t) + b*sin(w*t) - x", "s", [2, 0.9, 1, 4, 0.5]),
    ],
)
def test_a_frequency_is_found_among_its_many_maxima(drift, diffusion, truth):
    model = create_euler_model(drift, diffusion)
    paths = model.simulate(np.tile(truth, (3, 1)), 3000, 0, dt=0.05, x0=0)
    from_truth = model.fit_many(paths, rn.MLE(start=truth), dt=0.05).loglik
    assert_allclose(model.fit_many(paths, dt=0.05).loglik, from_truth, atol=1e-6)


def test_six_states_with_a_common_factor_match_the_dense_density(assert_derivatives):
    states, truth = list("uvwxyz"), np.r_[1, np.linspace(0.2, 1.3, 12)]
    rows = [[f"b{i}", *(f"s{i}" if j == i else 0 for j in range(6))] for i in range(6)]
    model = create_euler_model([f"-k*{x}" for x in states], rows, state=states)
    x = model.simulate(truth, 3000, 0, dt=0.01, x0=np.zeros(6))
    b, s = truth[1::2], truth[2::2]
    distribution = stats.multivariate_normal(cov=0.01 * (np.outer(b, b) + np.diag(s**2)))
    H = model.contrast(x, dt=0.01)
    assert_allclose(H.value(truth), distribution.logpdf(x[1:] - 0.99 * x[:-1]).sum(), 1e-12)
    assert_derivatives(H, truth)
    fit = rn.MLE().fit(H)
    assert_allclose((fit.params - truth) / fit.se, 0, atol=3.5)


def test_states_with_the_same_noise_have_no_likelihood():
    model = create_euler_model([0, 0], [["a", "b"], ["a", "b"]], state=["x", "y"])
    with pytest.raises(rn.ModelError, match="singular"):
        model.fit(np.random.default_rng(0).normal(size=(50, 2)), dt=1)
