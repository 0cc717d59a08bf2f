from collections.abc import Callable, Sequence

from numpy.typing import ArrayLike

from rootn._native.formula import Tape
from rootn._native.inference import Contrast
from rootn.arrays import Floats

class SeriesSum(Contrast):
    def __init__(
        self,
        delegate: Contrast,
        name: str,
        tapes: Sequence[Tape],
        known: Sequence[float],
        columns: tuple[Floats, ...],
    ) -> None: ...
    def terms(self, theta: Floats) -> Floats: ...

class Formulas:
    def __init__(self, values: Tape, jets: Tape, columns: Floats) -> None: ...

class PredictionErrorContrast(Contrast):
    def residuals(self, theta: Floats) -> Floats: ...

def make_linearized_contrast(
    delegate: Contrast,
    system: Formulas,
    forcing: Formulas,
    increments: Floats,
    steps: Floats,
    expanded: bool,
) -> PredictionErrorContrast: ...
def make_nonsynchronous_contrast(
    delegate: Contrast, diffusion: Formulas, series: ArrayLike, times: Floats, changes: Floats
) -> PredictionErrorContrast: ...

class Method:
    def __init__(
        self,
        name: str,
        states: int,
        noises: int,
        terms: Sequence[tuple[int, int, int]],
        uniforms: int,
    ) -> None: ...

def simulate(
    coefficients: Tape,
    method: Method,
    min_steps: int,
    times: Floats,
    covariates: Floats,
    constants: Floats,
    parameters: Floats,
    starts: Floats,
    seeds: Sequence[int],
    antithetic: bool,
    sizes: Callable[[Floats], Floats],
) -> Floats: ...
def least_deviations(
    x: Floats, dx: Floats, h: Floats, w: Floats, lower: ArrayLike, upper: ArrayLike
) -> Floats: ...
def autoregress(decays: Floats, values: Floats) -> None: ...
