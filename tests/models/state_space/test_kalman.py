"""The Kalman filter and smoother equal dense Gaussian algebra, and their derivatives are exact."""

from collections.abc import Callable
from typing import NamedTuple

import mpmath
import numpy as np
import pytest
from scipy import linalg, stats

import rootn as rn
from rootn.dist import MultivariateNormal, Normal

ROW_COUNT = 14


class Case(NamedTuple):
    """A model, and the same as matrices. These are functions of the covariate z."""

    model: rn.StateSpace
    params: dict
    dynamics: Callable  # A, b and c
    observation: Callable  # loadings, offsets and the noise's covariance
    initial: Callable | None = None  # the mean, the covariance and the diffuse states


def create_cases():
    two = {"state": ["x", "v"]}
    return {
        "ou": Case(
            rn.StateSpace("k*(m - x)", "s", Normal("x", "tau")),
            {"k": 0.7, "m": 2, "s": 0.5, "tau": 0.3},
            lambda z: ([[-0.7]], [[0.5]], [1.4]),
            lambda z: ([[1]], [0], [[0.09]]),
        ),
        "factors": Case(
            rn.StateSpace(["g - k*x", "-c*v"], [["s", 0], ["r", 1]], Normal("x + v", "tau"), **two),
            {"g": 1, "k": 0.7, "c": 0.05, "s": 0.5, "r": 0.4, "tau": 0.3},
            lambda z: (np.diag([-0.7, -0.05]), [[0.5, 0], [0.4, 1]], [1, 0]),
            lambda z: ([[1, 1]], [0], [[0.09]]),
        ),
        "carma": Case(
            rn.StateSpace.carma(3, 1),
            {"a1": 2, "a2": 3, "a3": 1.5, "b0": 1, "b1": 0.4, "m": 5},
            lambda z: ([[0, 1, 0], [0, 0, 1], [-1.5, -3, -2]], [[0], [0], [1]], [0, 0, 0]),
            lambda z: ([[1, 0.4, 0]], [5], [[0]]),
        ),
        "trend": Case(
            rn.StateSpace(
                ["v", "g"], ["s", "w"], [Normal("x", "tau"), Normal("b*x + v", 1)], **two
            ),
            {"g": 0.1, "s": 0.4, "w": 0.2, "tau": 0.5, "b": 1.3},
            lambda z: ([[0, 1], [0, 0]], np.diag([0.4, 0.2]), [0, 0.1]),
            lambda z: ([[1, 0], [1.3, 1]], [0, 0], np.diag([0.25, 1])),
            lambda z: ([0, 0], np.zeros((2, 2)), [0, 1]),
        ),
        "partly diffuse": Case(
            rn.StateSpace(["c*v", "-k*v"], [["s", "r"], [0, 1]], Normal("x + b*v", "tau"), **two),
            {"c": 0.5, "k": 0.8, "s": 0.3, "r": 0.2, "b": 0.6, "tau": 0.4},
            lambda z: ([[0, 0.5], [0, -0.8]], [[0.3, 0.2], [0, 1]], [0, 0]),
            lambda z: ([[1, 0.6]], [0], [[0.16]]),
            lambda z: ([0, 0], np.diag([0, 1 / 1.6]), [0]),
        ),
        "inputs": Case(
            rn.StateSpace("b*z - k*x", "s", Normal("x + exp(c*z)", "tau"), covariates=["z"]),
            {"b": 0.8, "k": 1.1, "s": 0.5, "c": 0.3, "tau": 0.2},
            lambda z: ([[-1.1]], [[0.5]], [0.8 * z]),
            lambda z: ([[1]], [np.exp(0.3 * z)], [[0.04]]),
        ),
        "varying": Case(
            rn.StateSpace(
                ["-k*z*x", "k*z*x - c*v"],
                ["s*z", "s"],
                Normal("v*z**b", "tau*z"),
                {"x": "dose*z", "v": Normal(1, "w")},
                covariates=["z"],
                **two,
            ),
            {"k": 0.9, "c": 0.3, "s": 0.2, "b": 0.5, "tau": 0.1, "dose": 4, "w": 0.7},
            lambda z: ([[-0.9 * z, 0], [0.9 * z, -0.3]], np.diag([0.2 * z, 0.2]), [0, 0]),
            lambda z: ([[0, z**0.5]], [0], [[0.01 * z * z]]),
            lambda z: ([4 * z, 1], np.diag([0, 0.49]), []),
        ),
        "correlated noise": Case(
            rn.StateSpace(
                "-k*x",
                1,
                MultivariateNormal(
                    3, mean=["x", "b*x + m", "-x"], cov=[["u", "c", 0.1], ["c", 1, 0], [0.1, 0, 2]]
                ),
            ),
            {"k": 0.4, "b": 0.7, "m": 1, "u": 0.5, "c": 0.3},
            lambda z: ([[-0.4]], [[1]], [0]),
            lambda z: ([[1], [0.7], [-1]], [0, 1, 0], [[0.5, 0.3, 0.1], [0.3, 1, 0], [0.1, 0, 2]]),
        ),
        "five states": Case(
            rn.StateSpace(
                [f"c*x{(i + 1) % 5} - {i + 1}*k*x{i} + g" for i in range(5)],
                ["s"] * 5,
                [Normal("x0 + b*x3", "tau"), "x1"],
                state=[f"x{i}" for i in range(5)],
            ),
            {"c": 0.2, "k": 0.5, "g": 1, "s": 0.6, "b": -0.4, "tau": 0.3},
            lambda z: (
                0.2 * np.roll(np.eye(5), 1, axis=1) - 0.5 * np.diag(range(1, 6)),
                0.6 * np.eye(5),
                np.ones(5),
            ),
            lambda z: ([[1, 0, 0, -0.4, 0], [0, 1, 0, 0, 0]], [0, 0], np.diag([0.09, 0])),
        ),
    }


CASES = create_cases()


def discretize(A, b, c, step):
    """Return the transition by Van Loan's block exponentials."""
    m = len(A)
    block = linalg.expm(np.block([[-A, b @ b.T], [np.zeros((m, m)), A.T]]) * step)
    shift = linalg.expm(np.block([[A, c[:, None]], [np.zeros((1, m + 1))]]) * step)[:m, m]
    return block[m:, m:].T, shift, block[m:, m:].T @ block[:m, m:]


def build_joint_distribution(case, times, z):
    """Return the mean, covariance and diffuse directions of all states and then all columns."""
    A, b, c = (np.array(x, dtype=float) for x in case.dynamics(z[0]))
    m, n = len(A), len(times)
    if case.initial:
        mean, covariance, diffuse = case.initial(z[0])
    else:
        mean, diffuse = -np.linalg.solve(A, c), []
        covariance = linalg.solve_continuous_lyapunov(A, -b @ b.T)
    shifts, noises, recursion = [mean], [covariance], np.eye(n * m)
    for i in range(1, n):
        matrices = (np.array(x, dtype=float) for x in case.dynamics(z[i - 1]))
        F, shift, noise = discretize(*matrices, times[i] - times[i - 1])
        recursion[i * m : (i + 1) * m, (i - 1) * m : i * m] = -F
        shifts.append(shift), noises.append(noise)
    loadings, offsets, errors = zip(*map(case.observation, z), strict=True)
    weights = np.vstack([np.eye(n * m), linalg.block_diag(*loadings)]) @ np.linalg.inv(recursion)
    return (
        weights @ np.concatenate(shifts) + np.append(np.zeros(n * m), offsets),
        weights @ linalg.block_diag(*noises) @ weights.T
        + linalg.block_diag(np.zeros((n * m, n * m)), *errors),
        weights[:, diffuse],
    )


def condition(joint, values):
    """Return the log-density of the finite `values`, and the conditional mean and sd of all."""
    mean, covariance, directions = joint
    observed = np.flatnonzero(np.isfinite(values))
    first = []  # the observations that determine the diffuse states
    for i in observed:
        first += [i] * bool(np.linalg.matrix_rank(directions[[*first, i]]) > len(first))
    elimination = np.eye(len(mean))
    elimination[:, first] -= directions @ np.linalg.inv(directions[first])
    mean = mean + (np.eye(len(mean)) - elimination) @ np.nan_to_num(values - mean)
    covariance, rest = elimination @ covariance @ elimination.T, np.setdiff1d(observed, first)
    block = covariance[np.ix_(rest, rest)]
    gain = np.linalg.solve(block, covariance[rest]).T
    variances = np.diag(covariance - gain @ covariance[rest]).clip(min=0)
    errors = (values - mean)[rest]
    return stats.multivariate_normal(cov=block).logpdf(errors), mean + gain @ errors, variances**0.5


def simulate_case(case, row_count, is_even, missing_fraction=0.2):
    rng = np.random.default_rng(1)
    times = np.cumsum(np.full(row_count, 0.5) if is_even else rng.uniform(0.2, 2, row_count))
    z = rng.uniform(0.5, 1.5, row_count)
    options = {"times": times, "covariates": {"z": z} if "covariates" in str(case.model) else None}
    y = np.array(case.model.simulate(case.params, seed=2, **options)).reshape(row_count, -1)
    y[rng.random(y.shape) < missing_fraction] = np.nan
    return y, z, options


def get_theta(case):
    return np.array([case.params[name] for name in case.model.parameters], dtype=float)


@pytest.mark.parametrize("name", CASES)
def test_filter_and_smoother_equal_dense_algebra(name):
    case = CASES[name]
    y, z, options = simulate_case(case, ROW_COUNT, is_even=False)
    contrast, theta = case.model._create_contrast(y, **options), get_theta(case)
    joint = build_joint_distribution(case, options["times"], z)
    state_size = len(joint[0]) - y.size

    def compute_expected(row_count):
        known = np.where(np.arange(ROW_COUNT)[:, None] < row_count, y, np.nan)
        density, *moments = condition(joint, np.append(np.full(state_size, np.nan), known))
        parts = [part.reshape(ROW_COUNT, -1) for x in moments for part in np.split(x, [state_size])]
        return density, parts[::2], parts[1::2]

    def assert_equal(marginals, expected, rows):
        for actual, table in zip(
            [marginals.compute_mean(), marginals.compute_sd()], expected, strict=True
        ):
            np.testing.assert_allclose(actual.reshape(table.shape)[rows], table[rows], atol=2e-6)

    density, smoothed, _ = compute_expected(ROW_COUNT)
    assert contrast.kernel.value(theta) == pytest.approx(density, rel=1e-10)
    assert contrast.compute_log_densities(theta).sum() == pytest.approx(density, rel=1e-10)
    assert_equal(contrast.estimate_states(theta, True), smoothed, slice(None))
    _, filtered, predicted = compute_expected(7)
    assert_equal(contrast.estimate_states(theta, False), filtered, 6)
    assert_equal(contrast.predict_observations(theta), predicted, 7)


@pytest.mark.parametrize(("row_count", "is_even"), [(60, False), (400, True), (40_000, True)])
@pytest.mark.parametrize("name", CASES)
def test_derivatives_equal_finite_differences(name, row_count, is_even):
    """Even steps reach the steady state, and many rows need checkpoints."""
    case = CASES[name]
    if row_count > 1000 and name in ("varying", "five states", "trend"):
        row_count //= 8  # these are slow, or grow too large for finite differences
    y, _, options = simulate_case(case, row_count, is_even, 3 / row_count)
    options["lengths"] = [row_count // 3, row_count - row_count // 3]
    kernel, theta = case.model._create_contrast(y, **options).kernel, get_theta(case)
    value, gradient, hessian = kernel.derivatives(theta)
    scales = np.sqrt(np.abs(np.diag(hessian)))
    steps = np.diag(np.minimum(1e-5, 0.02 / scales))
    expected_gradient = (
        (kernel.values(theta + steps) - kernel.values(theta - steps)) / steps.sum(0) / 2
    )
    expected_hessian = [
        (kernel.gradient(theta + h) - kernel.gradient(theta - h)) / h.sum() / 2 for h in steps
    ]
    assert value == pytest.approx(kernel.value(theta), rel=1e-12)
    np.testing.assert_allclose((gradient - expected_gradient) / scales, 0, atol=1e-4)
    np.testing.assert_allclose(
        (hessian - expected_hessian) / np.outer(scales, scales), 0, atol=1e-6
    )
    np.testing.assert_allclose((gradient - kernel.scores(theta).sum(axis=0)) / scales, 0, atol=1e-8)


@pytest.mark.parametrize("missing_fraction", [0, 0.001, 0.2])
@pytest.mark.parametrize("is_even", [True, False])
@pytest.mark.parametrize("name", ["ou", "factors", "carma", "trend", "partly diffuse"])
def test_steady_gains_and_segments_equal_the_plain_recursion(name, is_even, missing_fraction):
    case = CASES[name]
    y, _, options = simulate_case(case, 9001, is_even, missing_fraction)
    contrast, theta = case.model._create_contrast(y, **options), get_theta(case)
    for point in theta, theta * np.geomspace(1e-3, 1, len(theta)):  # which forgets slowly
        expected = contrast.compute_log_densities(point).sum()
        assert contrast.kernel.value(point) == pytest.approx(expected, rel=1e-11, nan_ok=True)


@pytest.mark.parametrize("step", [1e-6, 1e-3, 1, 30, 1e3])
@pytest.mark.parametrize(("order", "noise_sd"), [(1, 0), (1, 1e-4), (2, 0), (2, 0.3)])
def test_extreme_steps_equal_a_precise_dense_density(order, noise_sd, step):
    """The covariance at the lag h is exp(−h) / 2 for one state, and of two decays for two."""
    model = rn.StateSpace.carma(order, order - 1, noise=True)
    params = {"a1": 1, "b0": 1} if order == 1 else {"a1": 3, "a2": 2, "b0": 3, "b1": 1}
    params |= {"m": 0, "tau": noise_sd}
    times = step * np.cumsum(np.random.default_rng(0).uniform(0.5, 1.5, 10))
    y = model.simulate(params, times=times, seed=1)
    with mpmath.workdps(50):
        weights = [mpmath.mpf(1) / 2, 0] if order == 1 else [mpmath.mpf(4) / 3, mpmath.mpf(-5) / 12]
        lags = [[abs(mpmath.mpf(s) - t) for s in times] for t in times]
        covariance = mpmath.matrix(lags).apply(
            lambda h: weights[0] * mpmath.exp(-h) + weights[1] * mpmath.exp(-2 * h)
        ) + mpmath.mpf(noise_sd) ** 2 * mpmath.eye(len(y))
        squares = mpmath.fdot(y.tolist(), mpmath.lu_solve(covariance, y.tolist()))
        expected = -float(squares + mpmath.log(mpmath.det(2 * mpmath.pi * covariance))) / 2
    assert model.contrast(y, times=times).value(params) == pytest.approx(expected, rel=1e-10)


def test_tied_times_are_repeated_measurements():
    case = CASES["ou"]
    times = np.array([0, 0, 1, 1, 1, 2.5])
    y = case.model.simulate(case.params, times=times, seed=0)
    covariance = 0.25 / 1.4 * np.exp(-0.7 * abs(times - times[:, None])) + 0.09 * np.eye(6)
    expected = stats.multivariate_normal(np.full(6, 2), covariance).logpdf(y)
    assert case.model.contrast(y, times=times).value(case.params) == pytest.approx(expected, 1e-12)


def test_sequences_are_independent():
    case = CASES["partly diffuse"]
    y = case.model.simulate(case.params, dt=1, lengths=[1, 20, 30], seed=0)
    contrast, theta = case.model._create_contrast(y, dt=1, lengths=[1, 20, 30]), get_theta(case)
    parts = [contrast.replace_data(contrast.data.select_sequence(k)) for k in range(3)]
    assert contrast.kernel.value(theta) == pytest.approx(sum(x.kernel.value(theta) for x in parts))
    expected = np.concatenate([x.estimate_states(theta, True).compute_sd() for x in parts])
    np.testing.assert_allclose(contrast.estimate_states(theta, True).compute_sd(), expected)


def test_forcing_in_time_is_refined_until_it_is_accurate():
    model = rn.StateSpace("a*sin(2*t) - k*x", "s", Normal("x", "tau"), 0)
    times = np.arange(300.0)
    y = model.simulate({"a": 3, "k": 0.5, "s": 0.3, "tau": 0.2}, times=times, seed=0)
    fit = model.fit(y, times=times)
    # The exact response to the forcing is a covariate of the same model without it.
    response = "a*(k*sin(2*t) - 2*cos(2*t) + 2*exp(-k*t))/(k**2 + 4)"
    exact = rn.StateSpace("-k*x", "s", Normal(f"x + {response}", "tau"), 0).fit(y, times=times)
    errors = ((fit.params - exact.params) / exact.se).abs()
    assert 0 < errors.max() < 0.011
    assert fit.approximation_error["a"] == pytest.approx(errors["a"], rel=0.1)


def test_twenty_states_and_fifty_columns_equal_dense_algebra():
    rng, states = np.random.default_rng(0), [f"x{i}" for i in range(20)]
    rates, loadings = np.geomspace(0.1, 5, 20).round(3), rng.normal(size=(50, 20)).round(2)
    means = [" + ".join(f"{z}*{x}" for z, x in zip(row, states, strict=True)) for row in loadings]
    model = rn.StateSpace(
        [f"-{rate}*k*{x}" for rate, x in zip(rates, states, strict=True)],
        ["s"] * 20,
        [Normal(mean, "tau") for mean in means],
        state=states,
    )
    case = Case(
        model,
        {"k": 1, "s": 0.5, "tau": 2},
        lambda z: (-np.diag(rates), 0.5 * np.eye(20), np.zeros(20)),
        lambda z: (loadings, np.zeros(50), 4 * np.eye(50)),
    )
    y, z, options = simulate_case(case, 5, is_even=False)
    joint = build_joint_distribution(case, options["times"], z)
    expected = condition(joint, np.append(np.full(100, np.nan), y))[0]
    assert model.contrast(y, **options).value(case.params) == pytest.approx(expected, rel=1e-10)
