"""Empirical Bayes against R's mixsqp, a NumPy likelihood matrix and numpy.sort."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from benchmarks.timing import (
    Row,
    assert_agreement,
    compare_speed,
    measure_seconds,
    measure_thread_speedup,
)
from scipy import stats

import rootn as rn

MODEL = rn.EmpiricalBayes(rn.dist.Normal(sd="se"), covariates=["se"])
GRID = 300

MEMORY = """
import resource, numpy as np, pandas, rootn as rn
model = rn.EmpiricalBayes(rn.dist.Normal(sd="se"), covariates=["se"])
x, se = np.fromfile({path!r}).reshape(2, -1)
model.fit(x[:1000], rn.{name}(), covariates={{"se": se[:1000]}}).decide(0.5)
before = int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()
model.fit(x, rn.{name}(), covariates={{"se": se}}).decide(0.5)
peak = [line for line in open("/proc/self/status") if line.startswith("VmHWM")][0]
print(int(peak.split()[1]) * 1024 - before)
"""


def simulate_units(n, has_equal_errors=False):
    """Effects from Student's t with 4 degrees of freedom."""
    rng = np.random.default_rng(1)
    se = np.ones(n) if has_equal_errors else rng.uniform(0.5, 1.5, n)
    return rng.standard_t(4, n) + se * rng.normal(size=n), se


def run_on_data(command, x, se):
    """Run `command(path)` on a file of the data, and return the numbers on its last line."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "data")
        np.array([x, se]).tofile(path)
        process = subprocess.run(command(str(path)), capture_output=True, text=True, check=True)
    return [float(word) for word in process.stdout.splitlines()[-1].split()]


def compute_likelihood_matrix(x, se, visit=None):
    """In place, in blocks that stay in the cache, and without the normal's constant."""
    grid, block = np.linspace(x.min(), x.max(), GRID), np.empty((GRID, 1000))
    for start in range(0, len(x), 1000):
        rows = slice(start, start + 1000)
        np.subtract(x[rows], grid[:, None], out=block)
        block *= block
        block *= -0.5 / se[rows] ** 2
        np.exp(block, out=block)
        if visit:
            visit(block, rows)


def check_gap(fit, x, se):
    """The gradient function must not exceed the reported gap at any grid point."""
    marginal = sum(
        weight * np.exp(-0.5 * ((x - atom) / se) ** 2)
        for atom, weight in zip(fit.prior.atoms, fit.prior.weights, strict=True)
    )
    gradient_function = np.zeros(GRID)
    compute_likelihood_matrix(
        x,
        se,
        lambda block, rows: np.add(
            gradient_function, block @ (1 / marginal[rows]), gradient_function
        ),
    )
    assert gradient_function.max() / len(x) - 1 <= fit.gap + 1e-12 < 1e-5
    assert_agreement(
        "log-likelihood", fit.loglik, np.log(marginal / se / np.sqrt(2 * np.pi)).sum(), 1e-11
    )


def compare_with_mixsqp(has_equal_errors):
    x, se = simulate_units(100_000, has_equal_errors)
    script = Path(__file__).parents[1] / "peers" / "mixsqp.R"
    peer_seconds, loglik = run_on_data(lambda path: ["Rscript", script, path], x, se)

    def run_rootn():
        return MODEL.fit(x, rn.NPMLE(), covariates={"se": se}).loglik

    loglik_gain = run_rootn() - loglik
    assert loglik_gain > 0
    task = f"NPMLE, 1e5 units, {'equal' if has_equal_errors else 'unequal'} errors"
    return Row(
        task,
        measure_seconds(run_rootn),
        f"mixsqp (log-likelihood {loglik_gain:.2g} lower)",
        peer_seconds,
        100,
    )


def measure_million_units():
    x, se = simulate_units(1_000_000)
    check_gap(MODEL.fit(x, rn.NPMLE(), covariates={"se": se}), x, se)
    matrix_seconds = measure_seconds(lambda: compute_likelihood_matrix(x, se))
    for name, target in (("NPMLE", 1), ("SmoothNPMLE", 0.5)):

        def run_rootn(name=name):
            return MODEL.fit(x, getattr(rn, name)(), covariates={"se": se}).decide(0.5)

        task = f"{name}, fit and decide, 1e6 units"
        yield Row(
            task,
            measure_seconds(run_rootn),
            "NumPy, the likelihood matrix alone",
            matrix_seconds,
            target,
        )
        (peak_bytes,) = run_on_data(
            lambda path, name=name: [sys.executable, "-c", MEMORY.format(path=path, name=name)],
            x,
            se,
        )
        yield Row(
            f"{task}, memory", peak_bytes / 1e6, "the data", 2 * x.nbytes / 1e6, target / 10, "MB"
        )
    yield measure_thread_speedup(task, run_rootn, None)


def measure_kernel_rules():
    cases = [
        ("normal", rn.dist.Normal(sd=1), stats.norm(), 0.5),
        ("exponential", rn.dist.Exponential(), stats.gamma(3, scale=0.5), 1),
    ]
    for name, dist, prior, threshold in cases:
        model = rn.EmpiricalBayes(dist)
        x = model.simulate(prior, 1_000_000, seed=1)
        for monotone in (True, False):

            def run_rootn(model=model, x=x, threshold=threshold, monotone=monotone):
                return model.fit(x, rn.JohnsVanRyzin(monotone=monotone)).decide(threshold)

            rule = model.fit(x, rn.JohnsVanRyzin(monotone=monotone)).rule(threshold)
            assert_agreement(
                "risk", model.risk(rule, prior), model.bayes_risk(prior, threshold), 0.01
            )
            assert_agreement("decisions", np.mean(run_rootn().exceeds == rule(x)), 1, 1e-3)
            task = f"{'Monotone' if monotone else 'Plug-in'} kernel rule, 1e6 {name} units"
            yield compare_speed(task, run_rootn, {"numpy.sort": lambda x=x: np.sort(x)}, 0.2)


def generate_rows():
    yield from measure_kernel_rules()
    yield from measure_million_units()
    yield from map(compare_with_mixsqp, (True, False))
