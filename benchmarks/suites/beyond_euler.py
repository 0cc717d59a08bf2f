"""Finer schemes, jumps, nonsynchronous ticks and heavy tails, at n = 100,000."""

import contextlib
import io
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from benchmarks.peers.heston import simulate_heston
from benchmarks.timing import Row, assert_agreement, compare_speed
from scipy import optimize, sparse, special
from scipy.sparse.linalg import splu

import rootn as rn

N = 100_000


def generate_rows() -> Iterator[Row]:
    yield from compare_schemes()
    yield compare_heston_simulation()
    yield from compare_jump_fits()
    yield compare_kou_fit()
    yield compare_nonsynchronous_contrast()
    yield compare_levy_fit()


def compare_schemes() -> Iterator[Row]:
    from pymle.core import TransitionDensity as densities
    from pymle.fit.AnalyticalMLE import AnalyticalMLE
    from pymle.models import CIR

    dt, start, bounds = 1 / 12, np.array([2, 0.25, 0.25]), [(0.01, 10), (0.01, 4), (0.01, 1)]
    x = rn.Diffusion.cir().simulate([3, 0.3, 0.2], N, 1, dt=dt, x0=0.3)

    def fit_with_pymle(density: Any) -> Any:
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            return AnalyticalMLE(x, bounds, dt, density(CIR())).estimate_params(start).params

    for scheme, density, target in [
        ("kessler", densities.KesslerDensity, 25),
        ("shoji", densities.ShojiOzakiDensity, 25),
        ("exact", densities.ExactDensity, 30),
    ]:
        fit_with_rootn = partial(rn.Diffusion.cir(scheme=scheme).fit, x, dt=dt)
        if scheme != "kessler":  # pymle's Kessler density has a wrong variance
            assert_agreement(scheme, fit_with_rootn().params, fit_with_pymle(density), 2e-3)
        yield compare_speed(
            f"CIR fit, {scheme}",
            fit_with_rootn,
            {"pymle": partial(fit_with_pymle, density)},
            target,
        )


def compare_heston_simulation() -> Row:
    params, path_count = [0.5, 0.04, -0.9, 1], 10_000
    diffusion = [["sqrt(v)", 0], ["rho*xi*sqrt(v)", "sqrt(1 - rho**2)*xi*sqrt(v)"]]
    model = rn.Diffusion(["-v/2", "kappa*(theta - v)"], diffusion, state=["p", "v"])
    thetas = np.tile(params, (path_count, 1))
    simulate_with_rootn = partial(model.simulate, thetas, 253, 1, dt=1 / 252, x0=[0, 0.04])
    simulate_with_numpy = partial(simulate_heston, params, 0.04, 1 / 252, 253, path_count)
    for log_prices in (simulate_with_rootn()[:, -1, 0], simulate_with_numpy()[-1, 0]):
        assert_agreement("Heston call", np.expm1(log_prices).clip(0).mean(), 0.0440, 0, 0.002)
    peers = {"NumPy, Andersen's scheme": simulate_with_numpy}
    return compare_speed("Heston, 10,000 daily paths of a year", simulate_with_rootn, peers, 2)


def compare_jump_fits() -> Iterator[Row]:
    dt, model = 0.002, rn.JumpDiffusion("-k*x", "s", scheme="euler")
    x = model.simulate([1, 0.3, 5, 0.2, 0.5], N, 1, dt=dt, x0=0)
    start_values, dx, counts = x[:-1], np.diff(x), np.arange(4)[:, None]

    def normal_logpdf(error: Any, variance: Any) -> Any:
        return -0.5 * (error**2 / variance + np.log(2 * np.pi * variance))

    def compute_mixture_loss(theta: Any) -> float:
        k, s, lam, mean, sd = theta
        log_weights = counts * np.log(lam * dt) - lam * dt - special.gammaln(counts + 1)
        logs = normal_logpdf(dx + k * dt * start_values - counts * mean, s**2 * dt + counts * sd**2)
        return float(-np.log(np.exp(log_weights + logs).sum(axis=0) + 1e-300).mean())

    # The peer is given the jumps and a constant threshold; rootn's time includes finding them.
    threshold_model = model.replace(method="threshold")
    is_jump, threshold = np.zeros(N - 1, dtype=bool), -special.ndtri(0.05 / N) * 0.3 * np.sqrt(dt)
    is_jump[threshold_model.fit(x, dt=dt).jumps.index - 1] = True
    brownian_dx = dx[~is_jump]
    brownian_starts = start_values[~is_jump]
    sizes = (dx + dt * start_values)[is_jump]

    def compute_threshold_loss(theta: Any) -> float:
        k, s, lam, mean, sd = theta
        detection_probability = special.ndtr((mean - threshold) / sd) + special.ndtr(
            (-mean - threshold) / sd
        )
        brownian_loglik = normal_logpdf(brownian_dx + k * dt * brownian_starts, s**2 * dt).sum()
        jump_loglik = (np.log(lam * dt) + normal_logpdf(sizes - mean, sd**2)).sum()
        return float(
            -(
                brownian_loglik
                + jump_loglik
                - lam * dt * detection_probability * (N - len(sizes) / 2)
            )
            / N
        )

    def minimize_with_scipy(loss: Callable[[Any], float]) -> Any:
        positive, start = (1e-6, None), [0.5, 0.5, 2, 0, 1]
        bounds = [(None, None), positive, positive, (None, None), positive]
        return optimize.minimize(loss, start, method="L-BFGS-B", bounds=bounds).x

    for method_model, loss in [
        (model, compute_mixture_loss),
        (threshold_model, compute_threshold_loss),
    ]:
        fit = method_model.fit(x, dt=dt)
        assert_agreement(
            method_model.method, (fit.params - minimize_with_scipy(loss)) / fit.se, 0, 0, 0.5
        )
        peers = {"NumPy and L-BFGS-B": partial(minimize_with_scipy, loss)}
        yield compare_speed(
            f"Euler jump fit, {method_model.method}", partial(method_model.fit, x, dt=dt), peers, 5
        )


def compare_kou_fit() -> Row:
    from arch.data import sp500

    log_prices, point_count = np.log(sp500.load()["Adj Close"]), 2**13
    returns, points = np.diff(log_prices), np.arange(point_count) / point_count - 0.5
    u, start = 2 * np.pi * np.arange(point_count // 2 + 1), np.array([0.1, 0.15, 50, 0.5, 80, 80])

    def compute_loss(factors: Any) -> float:
        m, s, lam, p, e1, e2 = start * factors
        jump_transform = p * e1 / (e1 + 1j * u) + (1 - p) * e2 / (e2 - 1j * u)
        exponent = lam * (jump_transform - 1) - 1j * u * m - (s * u) ** 2 / 2
        density = point_count * np.fft.fftshift(np.fft.irfft(np.exp(exponent / 252)))
        return float(-np.log(np.interp(returns, points, density).clip(1e-300)).sum())

    bounds = [(None, None), (0.01, None), (0.01, None), (0, 2), (0.01, None), (0.01, None)]
    fit_with_scipy = partial(optimize.minimize, compute_loss, np.ones(6), bounds=bounds)
    size = rn.dist.Density("where(y > 0, log(p*e1) - e1*y, log((1 - p)*e2) + e2*y)")
    model = rn.JumpDiffusion("m", "s", size=size, bounds={"p": (0, 1)})
    fit_with_rootn = partial(model.fit, log_prices, dt=1 / 252)
    assert_agreement("Kou", fit_with_rootn().loglik, -fit_with_scipy().fun, 0, 0.05)
    peers = {"closed-form transform, FFT and L-BFGS-B": fit_with_scipy}
    return compare_speed("Kou fit, n = 5,030", fit_with_rootn, peers, None)


def compare_nonsynchronous_contrast() -> Row:
    model, theta = rn.Nonsynchronous([["s1", 0], ["c", "s2"]]), np.array([1, 0.6, 0.8])
    x, y = model.simulate(theta, N // 2, 1)
    s, t = x.index.to_numpy(), y.index.to_numpy()
    all_times = np.union1d(s, t)
    all_times = all_times[all_times <= min(s[-1], t[-1])]
    indices = np.searchsorted(s, all_times[1:]) - 1, np.searchsorted(t, all_times[1:]) - 1
    cross = sparse.coo_array((0.6 * np.diff(all_times), indices), (len(s) - 1, len(t) - 1))
    blocks = [[sparse.diags(np.diff(s)), cross], [cross.T, sparse.diags(np.diff(t))]]
    order = np.argsort(np.append(s[1:], t[1:]), kind="stable")
    matrix = sparse.bmat(blocks, format="csc")[order][:, order].tocsc()
    increments = np.append(np.diff(x), np.diff(y))[order]

    def evaluate_with_scipy() -> float:
        lu = splu(matrix, permc_spec="NATURAL", diag_pivot_thresh=0)
        return float(
            -(np.log(2 * np.pi * lu.U.diagonal()).sum() + increments @ lu.solve(increments)) / 2
        )

    evaluate_with_rootn = partial(model.contrast([x, y]).value, theta)
    assert_agreement("nonsynchronous H", evaluate_with_rootn(), evaluate_with_scipy(), 1e-10)
    return compare_speed("nonsynchronous H", evaluate_with_rootn, {"splu": evaluate_with_scipy}, 10)


def compare_levy_fit() -> Row:
    from statsmodels.regression.quantile_regression import QuantReg

    dt, model = 0.01, rn.LevyOU()
    x = model.simulate([1, 2], N, 1, dt=dt)
    weights = model.contrast(x, dt=dt)._function.weights
    design = np.column_stack([weights, weights * x[:-1]])

    def fit_with_statsmodels() -> Any:
        intercept, slope = QuantReg(weights * np.diff(x), design).fit().params
        rate = -np.log1p(slope) / dt
        return -intercept * rate / slope, rate

    fit = model.fit(x, dt=dt)
    assert_agreement("LevyOU", (fit.params - fit_with_statsmodels()) / fit.se, 0, 0, 0.1)
    return compare_speed(
        "LevyOU fit", partial(model.fit, x, dt=dt), {"QuantReg": fit_with_statsmodels}, 10
    )
