"""One model of each kind with data from it, for the properties that all of them must have."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pytest

import rootn as rn

d = rn.dist
PAIR = {"diffusion": [["s", 0], ["c", "r"]], "state": ["x", "y"]}
PATH = {"dt": 0.05, "x0": 1}
COVARIATES = {"covariates": {"z": np.linspace(-1, 1, 400)}}


@dataclass
class Case:
    model: object
    truth: list
    simulation: dict = field(default_factory=dict)
    is_continuous: bool = True  # one real number per row, in units that the parameters can absorb

    @cached_property
    def dataset_and_options(self):
        datasets, options = self.model._simulate_datasets(
            np.array(self.truth), 400, 1, 1, **self.simulation
        )
        return datasets[0], options

    @property
    def data(self):
        return self.dataset_and_options[0]

    @property
    def options(self):
        return self.dataset_and_options[1]

    @cached_property
    def fit(self):
        return self.refit(self.data)

    def refit(self, data, estimator=None):
        return self.model.fit(data, estimator, **self.options)


CASES = {
    "euler": Case(rn.Diffusion.ckls(scheme="euler"), [2, -2, 0.5, 0.7], PATH),
    "kessler": Case(rn.Diffusion.cir(scheme="kessler"), [2, 1, 0.5], PATH),
    "shoji": Case(rn.Diffusion("a*x - b*x**2", "s*x", scheme="shoji"), [2, 2, 0.3], PATH),
    "exact": Case(rn.Diffusion.cir(scheme="exact"), [2, 1, 0.5], PATH),
    "two_states": Case(
        rn.Diffusion(["k*(y - x)", "-m*y"], **PAIR),
        [2, 1, 0.3, 0.2, 0.4],
        {"dt": 0.05, "x0": [0, 0]},
        is_continuous=False,
    ),
    "jumps": Case(rn.JumpDiffusion("m", "s"), [1, 0.3, 8, 0.5, 1], {"dt": 0.01}),
    "volatility": Case(rn.Volatility("s*exp(g*t)"), [0.3, 0.5], {"dt": 0.0025}),
    "ticks": Case(rn.Nonsynchronous(**PAIR), [1, 0.6, 0.8], is_continuous=False),
    "levy": Case(rn.LevyOU(), [1, 2], {"dt": 0.1}),
    "kalman": Case(
        rn.StateSpace("k*(m - x)", "s", d.Normal("x", "tau")), [2, 1, 1, 0.3], {"dt": 0.1}
    ),
    "hmm": Case(rn.HMM(d.Normal(), 2), [0, 3, 1, 1, 0.1, 0.2]),
    "hmm_counts": Case(rn.HMM(d.Poisson(), 2), [2, 9, 0.1, 0.2], is_continuous=False),
    "events": Case(rn.MMPP(2), [1, 10, 0.1, 0.3], is_continuous=False),
    "panel": Case(
        rn.MultiState([(1, 2), (2, 3)], exact=[3]),
        [0.2, 0.3],
        {"times": [0, 1, 2.5]},
        is_continuous=False,
    ),
    "switching": Case(rn.SwitchingAR(order=1, n_states=2), [0, 4, 0.5, 1, 0.1, 0.2]),
    "gamma": Case(rn.IID(d.Gamma()), [2, 3]),
    "gev": Case(rn.IID(d.GEV()), [0.1, 5, 2]),
    "regression": Case(
        rn.IID(d.Poisson("exp(a + b*z)"), covariates=["z"]),
        [1, 0.5],
        COVARIATES,
        is_continuous=False,
    ),
    "random_effects": Case(
        rn.IID(d.Poisson("exp(a + u)"), random={"u": "id"}),
        [1, 0.5],
        {"covariates": {"id": np.arange(400) // 10}},
        is_continuous=False,
    ),
    "density": Case(
        rn.IID(d.Density("log(k) + (k - 1)*log(y)", support=(0, 1))), [2], is_continuous=False
    ),
}


@pytest.fixture(params=CASES)
def name(request):
    return request.param


@pytest.fixture
def case(name):
    return CASES[name]


@pytest.fixture(params=[name for name, case in CASES.items() if case.is_continuous])
def continuous_case(request):
    return CASES[request.param]


@pytest.fixture(scope="session")
def cases():
    return CASES
