from collections.abc import Callable, Sequence
from typing import TypedDict

from rootn._native.formula import Tape
from rootn._native.inference import Contrast, FeasibleSet
from rootn.arrays import Bools, Floats

class LogDensityTable:
    def __init__(self, parameter: int, edges: Floats, coefficients: Floats) -> None: ...

class Prior:
    def __init__(
        self, tables: Sequence[LogDensityTable], by_row: Tape | None, derivatives: Tape | None
    ) -> None: ...

class Jump:
    def __init__(self, level: Tape, sides: Tape, radius: float) -> None: ...

class Loss:
    def __init__(
        self,
        value: Tape,
        gradient: Tape | None,
        jumps: Sequence[Jump],
        quadratic: bool,
        convex: bool,
        half_height_radius: float,
    ) -> None: ...

class CircularContrast(Contrast):
    def __init__(
        self, base: Contrast, angles: Sequence[int], centres: Floats, rotation: float
    ) -> None: ...

class Problem:
    def __init__(
        self,
        contrast: Contrast,
        prior: Prior,
        feasible_set: FeasibleSet,
        window: FeasibleSet,
        start: Floats,
    ) -> None: ...

class Request:
    def __init__(
        self,
        loss: Loss,
        scale: Floats,
        inverse_scale: Floats,
        log_det_scale: float,
        tolerance: float,
        draws: int,
    ) -> None: ...

class Solution(TypedDict):
    status: str
    failed_parameter_mask: Bools
    estimate: Floats
    error: Floats
    mean: Floats
    sd: Floats
    unit: Floats
    marginals: list[Floats]  # (2, knots): values, and the distribution function there
    draws: Floats
    log_mass: float
    method: str
    evaluations: int
    folded: bool

def solve(
    problems: Sequence[Problem],
    requests: Sequence[Request],
    progress: Callable[[float], None] | None,
) -> list[Solution]: ...
def log_prior_mass(problem: Problem, tolerance: float) -> float: ...
