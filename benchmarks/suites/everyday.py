"""Common calls on models that the other suites omit, at a small, a typical and a large size.

Each `prepare_` function checks that rootn and the peer agree, and returns rootn's call, the peer's
name and the peer's call.
"""

import warnings

import numpy as np
import pandas as pd
import statsmodels.api as sm
from benchmarks.timing import assert_agreement, compare_speed
from hmmlearn.hmm import GaussianHMM
from scipy import optimize, stats
from statsmodels.tools.numdiff import approx_fprime, approx_hess3

import rootn as rn

SIZES = 100, 5000, 50_000
DT = 0.05
NONLINEAR = rn.Diffusion("c - k*x - q*tanh(x)", "s*exp(g*tanh(x))", "euler")
THETA = np.array([0.5, 1, 0.5, 0.8, 0.3])
CHAIN = {"mean": [0, 2, 5], "sd": [1, 0.5, 2], "P": np.full((3, 3), 0.05) + 0.85 * np.eye(3)}
NORMAL_HMM = rn.HMM(rn.dist.Normal(), 3, initial=np.full(3, 1 / 3))


def generate_rows():
    tasks = {
        "a new formula, dated pandas input: fit": prepare_dated_fit,
        "its residuals": prepare_residuals,
        "100 paths of it: simulate": prepare_path_simulation,
        "OU: fit": prepare_linear_fit,
        "Volatility with a covariate: fit": prepare_volatility_fit,
        "Python function: MLE": prepare_function_fit,
        "the same, against BFGS alone": lambda n: prepare_function_fit(n, has_hessian=False),
        "with `gradient=`, against BFGS alone": lambda n: prepare_function_fit(
            n, True, has_hessian=False
        ),
        "with `gradient=`": lambda n: prepare_function_fit(n, True),
        "with `gradient=`, which the peer has too": lambda n: prepare_function_fit(n, True, True),
        "HMM, 3 states: score": lambda n: prepare_decoding(n, "score", "score"),
        "HMM, 3 states: smooth": lambda n: prepare_decoding(n, "smooth", "predict_proba"),
        "HMM, 3 states: viterbi": lambda n: prepare_decoding(n, "viterbi", "predict"),
        "HMM, 3 states: simulate": prepare_hmm_simulation,
        "SwitchingAR(2): smooth": prepare_switching_smoother,
        "Poisson regression, 11 parameters: fit": prepare_regression,
        "censored log-normal: fit": prepare_censored_fit,
        "gamma: profile intervals": prepare_profile_intervals,
    }
    for name, prepare in tasks.items():
        target = 1 if name.startswith(("Python function", "the same, against")) else 2
        for n in SIZES:
            with warnings.catch_warnings(action="ignore"):
                run_rootn, peer, run_peer = prepare(n)
                row = compare_speed(f"{name}, n = {n:,}", run_rootn, {peer: run_peer}, target)
            yield row


def compute_coefficients(theta, x):
    tanh_x = np.tanh(x)
    return theta[0] - theta[1] * x - theta[2] * tanh_x, theta[3] * np.exp(theta[4] * tanh_x)


def compute_normal_loss(errors, sd):
    return np.sum((errors / sd) ** 2 / 2 + np.log(sd)) + len(errors) * np.log(2 * np.pi) / 2


def prepare_dated_fit(n):
    path = NONLINEAR.simulate(THETA, n, 0, dt=DT, x0=0)
    series = pd.Series(path, pd.date_range("1900", periods=n))

    def run_rootn():
        return NONLINEAR.fit(series, time_unit="20D")

    def run_peer():
        x, dx = path[:-1], np.diff(path)

        def loss(theta):
            a, b = compute_coefficients(theta, x)
            return compute_normal_loss(dx - a * DT, np.abs(b) * DT**0.5)

        return optimize.minimize(loss, 1.3 * THETA)

    assert_agreement("dated", run_rootn().loglik, -run_peer().fun, 0, 1e-3)
    return run_rootn, "SciPy BFGS", run_peer


def prepare_residuals(n):
    x = NONLINEAR.simulate(THETA, n, 0, dt=DT, x0=0)
    fit = NONLINEAR.fit(x, dt=DT)
    theta = fit.params.to_numpy()

    def run_peer():
        a, b = compute_coefficients(theta, x[:-1])
        return (np.diff(x) - a * DT) / (b * DT**0.5)

    assert_agreement("residuals", fit.residuals(), run_peer(), 1e-9, 1e-12)
    return fit.residuals, "NumPy", run_peer


def prepare_path_simulation(n):
    def run_rootn():
        return NONLINEAR.simulate(np.tile(THETA, (100, 1)), n, 0, dt=DT, x0=0, substeps=1)

    def run_peer():
        x = np.random.default_rng(0).normal(0, DT**0.5, (n, 100))
        x[0] = 0
        for t in range(1, n):
            a, b = compute_coefficients(THETA, x[t - 1])
            x[t] = x[t - 1] + a * DT + b * x[t]
        return x

    assert_agreement("paths", np.std(run_rootn()), run_peer().std(), 0.15)
    return run_rootn, "NumPy", run_peer


def prepare_linear_fit(n):
    model = rn.Diffusion.ou(scheme="euler")
    x = model.simulate([2, 1, 0.5], n, 0, dt=DT, x0=1)

    def run_peer():
        return sm.OLS(np.diff(x) / DT, sm.add_constant(x[:-1])).fit(cov_type="HC0")

    assert_agreement("OU", model.fit(x, dt=DT).se["kappa"], run_peer().bse[1], 1e-6)
    return lambda: model.fit(x, dt=DT), "statsmodels OLS", run_peer


def prepare_volatility_fit(n):
    model, z = rn.Volatility("exp(u + v*z)", covariates=["z"]), np.sin(np.arange(n) / 7)
    options = {"dt": 1 / n, "covariates": {"z": z}}
    x = model.simulate([-1, 0.5], n, 0, **options)

    def run_peer():
        dx = np.diff(x)
        return optimize.minimize(
            lambda p: compute_normal_loss(dx, np.exp(p[0] + p[1] * z[:-1]) / n**0.5), [-1.3, 0.65]
        )

    assert_agreement("volatility", model.fit(x, **options).loglik, -run_peer().fun, 0, 1e-3)
    return lambda: model.fit(x, **options), "SciPy BFGS", run_peer


def prepare_function_fit(n, has_gradient=False, peer_has_gradient=False, has_hessian=True):
    y = np.random.default_rng(0).logistic(3, 2, n)

    def loglik(p):
        return stats.logistic.logpdf(y, *p).sum()

    def gradient(p):
        z = (y - p[0]) / p[1]
        scores = np.tanh(z / 2)
        return np.array([scores.sum(), z @ scores - n]) / p[1]

    def run_rootn():
        options = {"gradient": gradient} if has_gradient else {}
        contrast = rn.Contrast.from_function(loglik, ["loc", "scale"], **options)
        return rn.MLE(start=[4, 3]).fit(contrast).se

    def run_peer():
        jacobian = (lambda p: -gradient(p)) if peer_has_gradient else None
        theta = optimize.minimize(lambda p: -loglik(p), [4, 3], jac=jacobian).x
        hessian = approx_fprime(theta, gradient) if jacobian else approx_hess3(theta, loglik)
        return np.sqrt(np.diag(np.linalg.inv(-hessian)))

    assert_agreement("function", run_rootn(), run_peer(), 1e-3)
    if not has_hessian:
        return run_rootn, "SciPy BFGS", lambda: optimize.minimize(lambda p: -loglik(p), [4, 3])
    peer = "SciPy BFGS and a numerical Hessian" + ", from the gradient" * peer_has_gradient
    return run_rootn, peer, run_peer


def create_hmmlearn_model():
    peer = GaussianHMM(3, implementation="scaling")
    peer.n_features, peer.startprob_, peer.transmat_ = 1, np.full(3, 1 / 3), CHAIN["P"]
    peer.means_, peer.covars_ = np.c_[CHAIN["mean"]], np.c_[CHAIN["sd"]] ** 2
    return peer


def prepare_decoding(n, method, peer_method):
    y = NORMAL_HMM.simulate(CHAIN, n, 0)
    run_rootn, run_peer = getattr(NORMAL_HMM, method), getattr(create_hmmlearn_model(), peer_method)
    assert_agreement(method, run_rootn(y, CHAIN), run_peer(y[:, None]), 1e-8, 1e-10)
    return lambda: run_rootn(y, CHAIN), "hmmlearn", lambda: run_peer(y[:, None])


def prepare_hmm_simulation(n):
    peer = create_hmmlearn_model()
    return lambda: NORMAL_HMM.simulate(CHAIN, n, 0), "hmmlearn", lambda: peer.sample(n)


def prepare_switching_smoother(n):
    model, theta = rn.SwitchingAR(order=2, n_states=2), [0, 2, 0.4, 0.2, 1, 0.1, 0.2]
    y = model.simulate(theta, n, 0)
    peer = sm.tsa.MarkovAutoregression(y, 2, order=2, switching_ar=False)

    def run_peer():
        return peer.smooth([0.9, 0.2, 0, 2, 1, 0.4, 0.2], return_raw=True)

    assert_agreement(
        "regimes", model.smooth(y, theta)[2:], run_peer().smoothed_marginal_probabilities.T, 1e-7
    )
    return lambda: model.smooth(y, theta), "statsmodels", run_peer


def prepare_regression(n):
    rng = np.random.default_rng(0)
    z = pd.DataFrame(rng.normal(0, 0.3, (n, 10))).add_prefix("z")
    y = rng.poisson(np.exp(1 + z.sum(axis=1)))
    rate = "exp(a + " + " + ".join(f"b{name}*{name}" for name in z) + ")"
    model = rn.IID(rn.dist.Poisson(rate), covariates=list(z))

    def run_peer():
        return sm.Poisson(y, sm.add_constant(z.to_numpy())).fit(disp=False)

    assert_agreement("regression", model.fit(y, covariates=z).se, run_peer().bse, 1e-6)
    return lambda: model.fit(y, covariates=z), "statsmodels", run_peer


def prepare_censored_fit(n):
    lifetimes, model = np.random.default_rng(0).lognormal(1, 0.7, n), rn.IID(rn.dist.LogNormal())
    hours, failed = np.minimum(lifetimes, 3), lifetimes < 3

    def run_rootn():
        return model.fit(rn.Censored.right(hours, failed=failed))

    def run_peer():
        return stats.lognorm.fit(stats.CensoredData.right_censored(hours, ~failed), floc=0)

    assert_agreement("censored", run_rootn().params["sdlog"], run_peer()[0], 1e-3)
    return run_rootn, "SciPy", run_peer


def prepare_profile_intervals(n):
    y = np.random.default_rng(0).gamma(2, 3, n)
    fit = rn.IID(rn.dist.Gamma()).fit(y)
    mle, critical_loglik = fit.params.to_numpy(), fit.loglik - stats.chi2.ppf(0.95, 1) / 2

    def compute_excess(value, j):
        def loss(log_other):
            shape, scale = np.insert([np.exp(log_other)], j, value)
            return -stats.gamma.logpdf(y, shape, scale=scale).sum()

        return (
            -optimize.minimize_scalar(loss, np.log(mle[1 - j] * np.array([1, 1.1]))).fun
            - critical_loglik
        )

    def run_peer():
        return [
            [
                optimize.brentq(compute_excess, mle[j], mle[j] * factor, (j,), rtol=1e-6)
                for factor in (0.5, 2)
            ]
            for j in range(2)
        ]

    assert_agreement("profile", fit.conf_int(method="profile"), run_peer(), 1e-5)
    return lambda: fit.conf_int(method="profile"), "SciPy", run_peer
