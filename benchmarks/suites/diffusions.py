"""The Euler contrast and whole fits, against NumPy, numba, JAX, SciPy and pymle."""

import contextlib
import io
import itertools
import subprocess
import sys
import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from benchmarks.peers.euler import CASES, DT
from benchmarks.timing import Row, assert_agreement, compare_speed, measure_thread_speedup
from pymle.core.Model import Model1D
from pymle.core.TransitionDensity import EulerDensity
from pymle.fit.AnalyticalMLE import AnalyticalMLE
from pymle.models.CKLS import CKLS
from scipy.optimize import minimize

LIVES = [3, 5, 7, 18, 43, 85, 91, 98, 100, 130, 230, 487]


class SquareRootModel(Model1D):
    def drift(self, x, t):
        return self._params[0] + self._params[1] * x

    def diffusion(self, x, t):
        return np.sqrt(self._params[2] + self._params[3] * x**2)


def generate_rows():
    for name, case in CASES.items():
        path = case.model.simulate(case.truth, 10**6 + 1, 0, dt=DT, x0=case.x0)
        yield from compare_evaluations(name, case, path)
        yield compare_fit(name, case, path)
        if peer := {"CKLS": CKLS, "sqrt(t1 + t2 x²)": SquareRootModel}.get(name):
            yield from (compare_pymle_fit(name, case, peer, path[:n]) for n in (300, 10**5))
    yield from measure_scaling(CASES["CKLS"])
    yield compare_speed(
        "from a cold start to a printed Weibull fit",
        partial(run_script, f"import rootn as rn; print(rn.IID(rn.dist.Weibull()).fit({LIVES}))"),
        {
            "SciPy": partial(
                run_script,
                f"from scipy import stats; print(stats.weibull_min.fit({LIVES}, floc=0))",
            )
        },
        None,
    )


def compare_evaluations(name, case, path):
    H, data = case.model.contrast(path, dt=DT), case.prepare(path)
    on_device = [jnp.asarray(column) for column in data]
    theta, counter = 1.05 * np.array(case.truth), itertools.count()

    def bind_perturbed_theta(f, *arguments):
        return lambda: np.asarray(f(theta + 1e-9 * next(counter), *arguments))

    traced = partial(case.value, jnp)
    peers = {
        "NumPy": bind_perturbed_theta(partial(case.value, np), *data),
        "numba": bind_perturbed_theta(case.loop, *data),
        "JAX": bind_perturbed_theta(jax.jit(traced), *on_device),
    }
    for peer, call in peers.items():
        assert_agreement(peer, H.value(theta), call() + compute_omitted_constant(path), 1e-7)
    yield compare_speed(f"{name}: H, n = 1e6", bind_perturbed_theta(H.value), peers, 2)
    for task, rootn_call, transforms, target in [
        ("gradient", H.gradient, [jax.grad, jax.jacfwd], 3),
        ("Hessian", H.hessian, [jax.hessian, lambda f: jax.jacfwd(jax.jacfwd(f))], 20),
    ]:
        jitted = {
            f"JAX, {mode}": jax.jit(transform(traced))
            for mode, transform in zip(("reverse", "forward"), transforms, strict=True)
        }
        for peer, f in jitted.items():
            assert_agreement(peer, rootn_call(theta), f(theta, *on_device), 1e-8, 1e-6)
        peers = {peer: bind_perturbed_theta(f, *on_device) for peer, f in jitted.items()}
        yield compare_speed(
            f"{name}: {task}, n = 1e6", bind_perturbed_theta(rootn_call), peers, target
        )


def compute_omitted_constant(path):
    return -path[1:].size / 2 * np.log(2 * np.pi * DT)


def compare_fit(name, case, path):
    """The peer starts within 30% of the truth, has bounds, and gives no standard errors."""

    def fit_with_scipy():
        data = case.prepare(path)

        def compute_loss(theta):
            value, gradient = case.value_and_gradient(theta, *data)
            return -value, -gradient

        start = 1.3 * np.array(case.truth)
        return minimize(
            compute_loss, start, jac=True, method="L-BFGS-B", bounds=case.bounds, tol=1e-12
        )

    assert_agreement(
        name,
        case.model.fit(path, dt=DT).loglik,
        compute_omitted_constant(path) - fit_with_scipy().fun,
        0,
        0.01,
    )
    fit_with_rootn = partial(case.model.fit, path, dt=DT)
    return compare_speed(
        f"{name}: fit, n = 1e6", lambda: fit_with_rootn().se, {"L-BFGS-B": fit_with_scipy}, 5
    )


def fit_with_pymle(case, peer, path, dt):
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        estimator = AnalyticalMLE(path, case.bounds, dt, EulerDensity(peer()))
        return estimator.estimate_params(1.3 * np.array(case.truth))


def compare_pymle_fit(name, case, peer, path):
    run_peer = partial(fit_with_pymle, case, peer, path, DT)
    fit_with_rootn = partial(case.model.fit, path, dt=DT)
    assert_agreement(name, fit_with_rootn().loglik, run_peer().log_like, 0, 0.5)
    return compare_speed(
        f"{name}: fit, n = {len(path):,}",
        lambda: fit_with_rootn().se,
        {"pymle": run_peer},
        50,
    )


def measure_scaling(case):
    paths = case.model.simulate(np.tile(case.truth, (10_000, 1)), 1000, 0, dt=DT, x0=1, substeps=1)
    long_path = case.model.simulate(case.truth, 10**7, 0, dt=DT, x0=1, substeps=1)
    H = case.model.contrast(long_path, dt=DT)
    yield measure_thread_speedup("CKLS: H, n = 1e7", partial(H.value, case.truth))
    yield measure_thread_speedup("CKLS: fit, n = 1e7", partial(case.model.fit, long_path, dt=DT))
    yield measure_thread_speedup(
        "CKLS: 10,000 fits of 1,000", partial(case.model.fit_many, paths, dt=DT)
    )
    added_megabytes = float(run_script(MEMORY_SCRIPT))
    yield Row(
        "CKLS: added memory of a fit, n = 1e7",
        added_megabytes,
        "the data",
        long_path.nbytes / 1e6,
        1 / 5,
        "MB",
    )


MEMORY_SCRIPT = """
import re, rootn as rn
def read_kilobytes(field):
    return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
model = rn.Diffusion.ckls(scheme="euler")
x = model.simulate([1, -1, 0.3, 0.7], 10**7, 0, dt=0.01, x0=1, substeps=1)
model.fit(x[:300], dt=0.01).se
open("/proc/self/clear_refs", "w").write("5")
before = read_kilobytes("VmRSS")
model.fit(x, dt=0.01).se
print((read_kilobytes("VmHWM") - before) * 1024 / 1e6)
"""


def run_script(code):
    return subprocess.check_output([sys.executable, "-c", code])
