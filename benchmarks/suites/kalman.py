"""The Kalman likelihood and whole linear fits, against numba, statsmodels and celerite2.

The model is a sum of independent Ornstein–Uhlenbeck states, with a mean and normal noise. The
peers' parameters are the logarithms of the rates, the diffusions and the noise sd, then the mean.
"""

import math
from functools import partial

import celerite2
import numba
import numpy as np
from benchmarks.timing import assert_agreement, compare_speed
from scipy.optimize import minimize
from statsmodels.tools.numdiff import approx_hess
from statsmodels.tsa.statespace.mlemodel import MLEModel

import rootn as rn

RATES, DIFFUSIONS, NOISE_SD, MEAN = [0.3, 0.02, 2, 0.08], [1, 0.3, 1, 0.5], 0.5, 3


def create_case(m, n, is_even):
    """Return the model, its parameters, data with their times, and rootn's time option."""
    states = [f"x{i}" for i in range(m)]
    model = rn.StateSpace(
        [f"-k{i}*x{i}" for i in range(m)],
        [f"s{i}" for i in range(m)],
        rn.dist.Normal(f"{' + '.join(states)} + mean", "tau"),
        state=states,
    )
    theta = np.array([*RATES[:m], *DIFFUSIONS[:m], MEAN, NOISE_SD])
    times = (
        np.arange(n, dtype=float)
        if is_even
        else np.random.default_rng(0).exponential(1, n).cumsum()
    )
    options = {"dt": 1} if is_even else {"times": times}
    return model, theta, model.simulate(theta, n, seed=1, **options), times, options


def compile_numba_filter(m, is_even):
    """It knows that the states are independent, and has their number as a constant."""

    @numba.njit(fastmath=True)
    def compute_likelihood(theta, y, times):
        k, s, mean, r = theta[:m], theta[m : 2 * m], theta[-2], theta[-1] ** 2
        variances = s * s / (2 * k)
        a, P, M, decay = np.zeros(m), np.diag(variances), np.zeros(m), np.exp(-k)
        total, f, row = 0.0, 0.0, 0
        while row < len(y):
            if row and not is_even:
                for i in range(m):
                    decay[i] = math.exp(-k[i] * (times[row] - times[row - 1]))
            v, previous_f, f = y[row] - mean, f, r
            for i in range(m):
                a[i] *= decay[i]
                v -= a[i]
                M[i] = 0
                for j in range(m):
                    P[i, j] *= decay[i] * decay[j]
                P[i, i] += variances[i] * (1 - decay[i] ** 2)
                for j in range(m):
                    M[i] += P[i, j]
                f += M[i]
            precision = 1 / f
            for i in range(m):
                a[i] += M[i] * precision * v
                for j in range(m):
                    P[i, j] -= M[i] * M[j] * precision
            total += math.log(f) + v * v * precision
            row += 1
            if is_even and abs(f - previous_f) < 1e-15 * f:
                break
        gain, squares = M / f, 0.0
        for t in range(row, len(y)):
            v = y[t] - mean
            for i in range(m):
                v -= decay[i] * a[i]
            for i in range(m):
                a[i] = decay[i] * a[i] + gain[i] * v
            squares += v * v
        total += squares / f + (len(y) - row) * math.log(f)
        return -(total + len(y) * math.log(2 * math.pi)) / 2

    return compute_likelihood


def guess_start(m, y):
    return np.append(np.log([*[0.5, 0.05][:m], *[y.std() / 3] * m, y.std() / 3]), y.mean())


class StatsmodelsFactors(MLEModel):
    def __init__(self, y, m):
        super().__init__(y, k_states=m, initialization="stationary")
        self["design"], self["selection"] = np.ones((1, m)), np.eye(m)

    def update(self, params, **options):
        params = super().update(params, **options)
        k, s = np.exp(params[:-2]).reshape(2, -1)
        self["transition"] = np.diag(np.exp(-k))
        self["state_cov"] = np.diag(s * s / (2 * k) * (1 - np.exp(-2 * k)))
        self["obs_cov", 0, 0], self["obs_intercept", 0, 0] = np.exp(2 * params[-2]), params[-1]


def fit_statsmodels(m, y):
    model = StatsmodelsFactors(y, m)
    result = model.fit(guess_start(m, y), disp=False, cov_type="approx", low_memory=True)
    return result.llf, result.bse


def fit_celerite(m, y, times):
    def compute_loss(params):
        k, s = np.exp(params[:-2]).reshape(2, -1)
        terms = [
            celerite2.terms.RealTerm(a=b * b / (2 * c), c=c) for b, c in zip(s, k, strict=True)
        ]
        process = celerite2.GaussianProcess(sum(terms[1:], terms[0]), mean=params[-1])
        process.compute(times, diag=np.exp(2 * params[-2]), check_sorted=False, quiet=True)
        return -process.log_likelihood(y)

    result = minimize(compute_loss, guess_start(m, y), method="L-BFGS-B")
    return -result.fun, np.linalg.inv(approx_hess(result.x, compute_loss))


def compare_likelihood(m, is_even):
    model, theta, y, times, options = create_case(m, 10**5, is_even)
    call = partial(model.contrast(y, **options).value, theta)
    peer = partial(compile_numba_filter(m, is_even), theta, y, times)
    task = f"likelihood, {m} state(s), n = 1e5, {'even' if is_even else 'uneven'} steps"
    assert_agreement(task, call(), peer(), 1e-10)
    return compare_speed(task, call, {"numba": peer}, 2)


def compare_fit(m, n, is_even, peer_name):
    model, _, y, times, options = create_case(m, n, is_even)
    task = f"fit with errors, {m} state(s), n = {n:,}, {'even' if is_even else 'uneven'} steps"
    peer_values = []

    def run_peer():
        is_celerite = peer_name == "celerite2"
        peer_values.append((fit_celerite(m, y, times) if is_celerite else fit_statsmodels(m, y))[0])

    loglik = model.fit(y, **options).loglik
    target = 5 if peer_name == "celerite2" else 50
    row = compare_speed(task, lambda: model.fit(y, **options).se, {peer_name: run_peer}, target)
    assert loglik > peer_values[0] - 1e-6, task
    return row


def generate_rows():
    for is_even in True, False:
        yield from (compare_likelihood(m, is_even) for m in (1, 2, 4))
    for m in 1, 2:
        yield compare_fit(m, 10**5, True, "statsmodels")
        for n in 300, 10**5:
            yield from (compare_fit(m, n, is_even, "celerite2") for is_even in (True, False))
