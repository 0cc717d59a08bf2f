from typing import Any, Literal

from rootn._native.hmm import Chain, ChainContrast, Likelihood, SearchHints, Term
from rootn._native.inference import Contrast, FeasibleSet
from rootn.arrays import Bools, Floats, Ints

RecursiveState = dict[str, Any]

class ParameterIndexMatrix:
    def __init__(self, indices: Floats, known: Floats) -> None: ...
    def at(self, theta: Floats) -> Floats: ...

class Autoregression(ChainContrast):
    def __init__(self, regimes: Likelihood, coefficients: ParameterIndexMatrix) -> None: ...

class Process:
    def __init__(
        self, intensities: ParameterIndexMatrix, initial: Floats, parameters: int
    ) -> None: ...
    def chain(self, lengths: Floats, events: Floats) -> Chain: ...
    def survival(self, lengths: Floats, theta: Floats) -> tuple[Floats, Floats]: ...

class EventLikelihood(ChainContrast):
    def __init__(
        self,
        process: Process,
        lengths: Floats,
        events: Floats,
        conditional: bool,
        hints: SearchHints,
    ) -> None: ...

class LeastSquaresContrast(Contrast):
    def __init__(
        self,
        chain: Chain,
        arrivals: Term,
        means: Term,
        y: Floats,
        pilot: Floats,
        feasible_set: FeasibleSet,
    ) -> None: ...
    def gram(self, theta: Floats) -> Floats: ...

class RecursiveEstimator:
    def __init__(
        self, chain: Chain, arrivals: Term, feasible_set: FeasibleSet, forgetting: float
    ) -> None: ...
    def run(
        self, state: RecursiveState
    ) -> tuple[RecursiveState, int, Literal["done", "impossible", "change_detected"]]: ...
    def release(self, state: RecursiveState) -> RecursiveState: ...
    def estimate(self, state: RecursiveState) -> tuple[Floats, Floats, Bools, bool]: ...

def expand(regimes: Chain, coefficients: ParameterIndexMatrix) -> Chain: ...
def autoregress(coefficients: Floats, regimes: Ints, given: Bools, y: Floats) -> Floats: ...
def simulate_events(
    intensities: Floats, state: int, count: int, end: float, seed: int
) -> tuple[Floats, Ints]: ...
def create_initial_state(theta: Floats, states: int) -> RecursiveState: ...
