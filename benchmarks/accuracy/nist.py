"""NIST's 27 nonlinear regressions (Statistical Reference Datasets): accuracy, and speed.

Usage: `python -m benchmarks.accuracy.nist DIRECTORY`, which has NIST's files such as Misra1a.dat.
"""

import re
import sys
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
from benchmarks.timing import measure_seconds, use_one_cpu
from scipy.optimize import least_squares

import rootn as rn

FORMULAS = {
    "Bennett5": "b1*(b2 + x)**(-1/b3)",
    "BoxBOD Misra1a": "b1*(1 - exp(-b2*x))",
    "Chwirut1 Chwirut2": "exp(-b1*x)/(b2 + b3*x)",
    "DanWood": "b1*x**b2",
    "ENSO": "b1 + b2*cos(2*pi*x/12) + b3*sin(2*pi*x/12) + b5*cos(2*pi*x/b4) + b6*sin(2*pi*x/b4)"
    " + b8*cos(2*pi*x/b7) + b9*sin(2*pi*x/b7)",
    "Eckerle4": "b1/b2*exp(-((x - b3)/b2)**2/2)",
    "Gauss1 Gauss2 Gauss3": "b1*exp(-b2*x) + b3*exp(-((x - b4)/b5)**2) + b6*exp(-((x - b7)/b8)**2)",
    "Hahn1 Thurber": "(b1 + b2*x + b3*x**2 + b4*x**3)/(1 + b5*x + b6*x**2 + b7*x**3)",
    "Kirby2": "(b1 + b2*x + b3*x**2)/(1 + b4*x + b5*x**2)",
    "Lanczos1 Lanczos2 Lanczos3": "b1*exp(-b2*x) + b3*exp(-b4*x) + b5*exp(-b6*x)",
    "MGH09": "b1*(x**2 + x*b2)/(x**2 + x*b3 + b4)",
    "MGH10": "b1*exp(b2/(x + b3))",
    "MGH17": "b1 + b2*exp(-x*b4) + b3*exp(-x*b5)",
    "Misra1b": "b1*(1 - (1 + b2*x/2)**-2)",
    "Misra1c": "b1*(1 - (1 + 2*b2*x)**-0.5)",
    "Misra1d": "b1*b2*x/(1 + b2*x)",
    "Nelson": "b1 - b2*x1*exp(-b3*x2)",
    "Rat42": "b1/(1 + exp(b2 - b3*x))",
    "Rat43": "b1/(1 + exp(b2 - b3*x))**(1/b4)",
    "Roszman1": "b1 - b2*x - atan(b3/(x - b4))/pi",
}
RESCALING_COUNT = 3


class Problem:
    """One data set. With a `seed`, the response and each parameter have random units."""

    def __init__(self, path, formula, seed=None):
        description, data = path.read_text().rsplit("Data:", 1)
        header, *rows = data.strip().splitlines()
        self.covariates = dict(zip(header.split(), np.loadtxt(rows).T, strict=True))
        self.y = self.covariates.pop("y")
        if path.stem == "Nelson":
            self.y = np.log(self.y)
        table = np.loadtxt(re.findall(r"^\s*b\d+\s*=(.*)$", description, re.MULTILINE))
        self.names = [f"b{j + 1}" for j in range(len(table))]
        self.units = np.ones(len(table))
        if seed is not None:
            y_unit, *self.units = 10 ** np.random.default_rng(seed).uniform(-6, 6, len(table) + 1)
            formula = re.sub(r"b(\d)", lambda b: f"({self.units[int(b[1]) - 1]}*{b[0]})", formula)
            formula, self.y = f"{y_unit}*({formula})", y_unit * self.y
        self.starts = [None, *(table[:, :2].T / self.units)]
        self.expected, self.formula = table[:, 2], formula
        self.model = rn.IID(rn.dist.Normal(formula), covariates=list(self.covariates))

    def fit_rootn(self, start):
        start = None if start is None else dict(zip(self.names, start, strict=True))
        fit = self.model.fit(self.y, rn.MLE(start=start), covariates=self.covariates)
        return fit.params, fit.se

    def fit_scipy(self, start):
        code = compile(self.formula, "formula", "eval")
        constants = {**vars(np), **self.covariates}

        def compute_residuals(b):
            return eval(code, constants, dict(zip(self.names, b, strict=True))) - self.y

        with np.errstate(all="ignore"):
            result = least_squares(compute_residuals, start)
            cov = np.linalg.pinv(result.jac.T @ result.jac) * 2 * result.cost / len(self.y)
            return result.x, np.sqrt(np.diag(cov))

    def classify_fit(self, start):
        """Require 4 digits, up to the signs and the order of exchangeable parameters."""
        try:
            values = self.fit_rootn(start)[0][self.names] * self.units
        except rn.EstimationError:
            return "raised"
        ratios = np.sort(np.abs(values)) / np.sort(np.abs(self.expected))
        return "right" if np.allclose(ratios, 1, rtol=1e-4, atol=0) else "wrong"


def run_problems(directory):
    outcomes, seconds = Counter(), []
    for names, formula in FORMULAS.items():
        for name in names.split():
            for seed in (None, *range(RESCALING_COUNT)):
                problem = Problem(directory / f"{name}.dat", formula, seed)
                for index, start in enumerate(problem.starts):
                    outcome = problem.classify_fit(start)
                    outcomes["as given" if seed is None else "rescaled", index, outcome] += 1
                    if outcome != "right":
                        print(f"{name}, units {seed}, start {index}: {outcome}")
                    if seed is None and index:
                        fits = problem.fit_rootn, problem.fit_scipy
                        seconds.append([measure_seconds(partial(f, start), 0.02) for f in fits])
    for (units, index, outcome), count in sorted(outcomes.items()):
        print(f"{units}, start {index or 'none'}: {count} {outcome}")
    rootn_median, scipy_median = 1e3 * np.median(seconds, axis=0)
    print(f"median from a start: {rootn_median:.2f} ms; least_squares {scipy_median:.2f} ms")


if __name__ == "__main__":
    use_one_cpu()
    run_problems(Path(sys.argv[1]))
