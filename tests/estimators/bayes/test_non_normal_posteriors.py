"""Bayes estimates for posteriors that are far from normal, against sums over a dense grid."""

import numpy as np
import pytest
from scipy import optimize, signal, stats

import rootn as rn

SHAPES = {
    "curved": (
        lambda t: -((t[0] - 0.3) ** 2) / 2 - 2 * (t[1] - t[0] ** 2) ** 2,
        [(-6, 6), (-4, 40)],
    ),
    "funnel": (
        lambda t: -((t[0] * t[1] - 1.2) ** 2) / 0.5 - (t[0] - 0.24) ** 2 / 0.02,
        [(0, 1), (0, 30)],
    ),
    "heavy-tailed": (
        lambda t: -2.5 * np.log1p(t[0] ** 2 + t[1] ** 2) + np.tanh(t[1]),
        [(-15, 15)] * 2,
    ),
    "on a bound": (lambda t: -((t[0] + 1) ** 2) / 2 - (t[1] - t[0]) ** 2, [(0, 6), (-5, 8)]),
    "ring": (lambda t: -8 * (np.hypot(t[0], t[1]) - 3) ** 2 + 0.2 * t[0], [(-6, 6)] * 2),
    "bimodal": (
        lambda t: np.logaddexp(
            -(t[0] ** 2 + t[1] ** 2) / 2, 1.8 - 4 * ((t[0] - 5) ** 2 + (t[1] - 4) ** 2)
        ),
        [(-7, 9)] * 2,
    ),
}


def create_contrast(f, box):
    names = list("abcdef"[: len(box)])
    return rn.Contrast.from_function(f, names, dict(zip(names, box, strict=True)))


class Grid:
    def __init__(self, f, box, cells):
        self.edges = [np.linspace(*limits, cells + 1) for limits in box]
        self.points = np.array(
            np.meshgrid(*[(e[1:] + e[:-1]) / 2 for e in self.edges], indexing="ij")
        )
        self.mass = np.exp(f(self.points))
        self.mass /= self.mass.sum()
        self.rows, self.weights = self.points.reshape(len(box), -1).T, self.mass.ravel()
        self.mean = self.weights @ self.rows
        self.sd = np.sqrt(self.weights @ (self.rows - self.mean) ** 2)

    def compute_medians(self):
        marginals = [
            np.moveaxis(self.mass, j, 0).reshape(len(self.mass), -1).sum(axis=1)
            for j in range(len(self.sd))
        ]
        return [
            np.interp(0.5, m.cumsum(), e[1:]) for m, e in zip(marginals, self.edges, strict=True)
        ]

    def minimize_risk(self, loss):
        """Find the best grid node by a convolution, and then minimise locally from it."""
        offsets = np.meshgrid(
            *[(e[1] - e[0]) * np.arange(2 - len(e), len(e) - 1) for e in self.edges], indexing="ij"
        )
        risks = signal.fftconvolve(loss(np.stack(offsets, -1) / self.sd), self.mass, "valid")
        start = self.rows[risks.argmin()] / self.sd
        has_mass = self.weights > 1e-13
        rows, weights = self.rows[has_mass] / self.sd, self.weights[has_mass]
        result = optimize.minimize(lambda z: loss(z - rows) @ weights, start, tol=1e-7)
        return result.x * self.sd


@pytest.mark.parametrize("shape", SHAPES)
def test_two_dimensions_are_within_the_tolerance(shape):
    f, box = SHAPES[shape]
    grid, H = Grid(f, box, 600), create_contrast(f, box)
    cases = [(rn.loss.Quadratic(), grid.mean), (rn.loss.Absolute(), grid.compute_medians())]
    if shape != "ring":
        bounded = rn.loss.Formula("1 - exp(-r**2)")
        cases.append((bounded, grid.minimize_risk(bounded)))
    for loss, expected in cases[: 1 if shape == "ring" else 3]:
        fit = rn.Bayes(loss).fit(H)
        np.testing.assert_allclose((fit.params - expected) / grid.sd, 0, atol=1e-3)
        np.testing.assert_allclose(fit.posterior.sd, grid.sd, rtol=1e-3)
        assert (fit.integration_error <= 1e-3 * fit.posterior.sd).all()


def test_three_curved_dimensions_are_within_the_tolerance():
    def f(t):
        return -((t[0] - 0.3) ** 2 + (t[1] - 0.4 * t[0] ** 2) ** 2 + (t[2] - 0.5 * t[1]) ** 2) / 2

    box = [(-5, 5), (-5, 12), (-6, 9)]
    grid = Grid(f, box, 140)
    for loss, expected in (
        (rn.loss.Quadratic(), grid.mean),
        (rn.loss.Absolute(), grid.compute_medians()),
    ):
        fit = rn.Bayes(loss).fit(create_contrast(f, box))
        np.testing.assert_allclose((fit.params - expected) / grid.sd, 0, atol=1e-3)


@pytest.mark.parametrize("d", [2, 3])
def test_zero_one_loss_centres_the_most_probable_ball(d):
    distribution = stats.gamma(4)
    H = create_contrast(lambda t: (3 * np.log(t) - t).sum(), [(0, 60)] * d)
    z = rn.Bayes(rn.loss.ZeroOne(1)).fit(H).params

    t, w = np.polynomial.legendre.leggauss(40)
    angles, weights = t * np.pi / 2, w * np.cos(t * np.pi / 2) * np.pi / 2

    def compute_ball_mass(c, radius, dims):
        if dims == 1:
            return distribution.cdf(c + radius) - distribution.cdf(c - radius)
        radius = np.asarray(radius)[..., None]
        return (
            radius
            * distribution.pdf(c + radius * np.sin(angles))
            * compute_ball_mass(c, radius * np.cos(angles), dims - 1)
        ) @ weights

    expected = optimize.minimize_scalar(
        lambda c: -compute_ball_mass(c, 2.0, d), bounds=(2.5, 4.5)
    ).x
    np.testing.assert_allclose(z, expected, atol=2e-3)


@pytest.mark.parametrize("d", [1, 2, 5])
def test_radius_selects_the_highest_mode_or_the_most_probable_one(d):
    def f(t):
        return np.logaddexp(np.log(0.7) - t @ t / 2, np.log(0.3 * 2**d) - 2 * (t - 8) @ (t - 8))

    H = create_contrast(f, [(-20, 20)] * d)
    for radius, centre in (0.05, 8 * (d > 1)), (0.9, 0):
        fit = rn.Bayes(rn.loss.ZeroOne(radius)).fit(H)
        np.testing.assert_allclose(fit.params, centre, atol=4e-3 if d < 5 else 4e-2)


def test_zero_one_ball_touches_the_bound_at_which_the_mode_lies():
    fit = rn.Bayes(rn.loss.ZeroOne(0.5)).fit(create_contrast(lambda t: -t[0], [(0, 60)]))
    assert fit.params["a"] == pytest.approx(0.5, abs=1e-3)
    assert (fit.cov_type, fit.at_bound) == ("posterior", [])
    assert fit.se["a"] == pytest.approx(1, rel=1e-3)


def test_distant_modes_are_both_found_within_wide_bounds():
    H = create_contrast(
        lambda t: np.logaddexp(-((t[0] - 40) ** 2) / 2, -1 - (t[0] + 40) ** 2 / 2), [(-1e6, 1e6)]
    )
    assert rn.Bayes().fit(H).params["a"] == pytest.approx(40 * np.tanh(0.5), abs=1e-3)


@pytest.mark.parametrize("n", [20, 10**6])
def test_normal_sample_in_a_box_a_million_times_too_wide(n):
    x = np.random.default_rng(0).normal(3, 2, n)
    width = 2e6 / n**0.5
    model = rn.IID(rn.dist.Normal(), bounds={"mean": (-width, width), "sd": (0, width)})
    fit = model.fit(x, rn.Bayes(rn.loss.Quantile(0.3)))
    mean = stats.t(n - 2, x.mean(), x.std() / (n - 2) ** 0.5).ppf(0.3)
    sd = stats.invgamma(n / 2 - 1, scale=n * x.var() / 2).ppf(0.3) ** 0.5
    assert (abs(fit.params - [mean, sd]) <= fit.integration_error).all()
    assert (fit.integration_error <= 1e-3 * fit.posterior.sd).all()


@pytest.mark.parametrize(("n", "seed"), [(1000, 0), (700, 9)])
@pytest.mark.parametrize("estimator_type", [rn.Bayes, rn.AdaptiveBayes])
def test_weakly_identified_mean_is_integrated_up_to_its_bounds(estimator_type, n, seed):
    model = rn.Diffusion(
        "k*(m - x)", "s", "euler", bounds={"k": (0, 5), "m": (-30, 30), "s": (0, 50)}
    )
    path = model.simulate([1, 2, 0.5], n + 1, seed, dt=0.05, x0=2)
    fit = model.fit(path, estimator_type(), dt=0.05)

    t = (np.arange(1500) + 0.5) / 1500
    angles = np.arcsinh(-32 / 0.05) * (1 - t) + np.arcsinh(28 / 0.05) * t
    k, m = np.meshgrid(5 * t**3, 2 + 0.05 * np.sinh(angles))
    rows = np.array([np.diff(path), np.full(n, -0.05), 0.05 * path[:-1]])
    terms = np.array([np.ones_like(k), k * m, k])
    squares = (terms * np.tensordot(rows @ rows.T, terms, 1)).sum(axis=0)
    if estimator_type is rn.Bayes:
        log_densities = -(n - 1) / 2 * np.log(squares)
    else:
        log_densities = -squares / (2 * 0.05 * fit.params["s"] ** 2)
    mass = np.exp(log_densities - log_densities.max()) * np.outer(np.cosh(angles), t**2)
    for name, values in ("k", k), ("m", m):
        mean = np.average(values, weights=mass)
        sd = np.average((values - mean) ** 2, weights=mass) ** 0.5
        assert fit.params[name] == pytest.approx(mean, abs=1e-3 * sd)
        assert fit.posterior.sd[name] == pytest.approx(sd, rel=3e-3)


def test_skewed_posterior_beside_a_bound_needs_few_values_of_a_costly_function():
    calls = []

    def f(t):
        calls.append(t)
        return 40 * np.log(t[0] + 1) - 26 * t[0] - (t[1:] @ t[1:]) / 2

    fit = rn.Bayes().fit(create_contrast(f, [(0, 10)] + [(-20, 20)] * 3))
    distribution = stats.gamma(41, -1, 1 / 26)
    mean = distribution.expect(lb=0, conditional=True)
    np.testing.assert_allclose(fit.params, [mean, 0, 0, 0], atol=1e-3 * distribution.std())
    assert len(calls) < 15_000


def test_median_exists_under_an_infinite_variance():
    H = rn.Contrast.from_function(lambda t: 0.0, ["a"])
    fit = rn.Bayes(rn.loss.Absolute(), {"a": stats.invgamma(1.8)}).fit(H)
    assert fit.params["a"] == pytest.approx(stats.invgamma(1.8).median(), abs=1e-4)
    assert np.isinf(fit.posterior.sd["a"])
