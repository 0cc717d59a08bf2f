from collections.abc import Callable, Sequence
from typing import TypedDict

from rootn._native.formula import Tape
from rootn.arrays import Bools, Floats

class FeasibleSet:
    def __init__(
        self,
        lower: Floats,
        upper: Floats,
        A: Floats,
        b: Floats,
        scales: Bools,
        has_limit: Bools = ...,
    ) -> None: ...

class Contrast:
    def value(self, theta: Floats) -> float: ...
    def estimate_evaluation_cost(self) -> float: ...
    def values(self, thetas: Floats) -> Floats: ...
    def gradient(self, theta: Floats) -> Floats: ...
    def derivatives(self, theta: Floats) -> tuple[float, Floats, Floats]: ...
    def scores(self, theta: Floats) -> Floats: ...
    def score_variance(self, theta: Floats) -> Floats: ...
    def canonical(self, theta: Floats, feasible_set: FeasibleSet) -> Floats: ...

class CallableContrast(Contrast):
    def __init__(
        self,
        terms: Callable[[Floats], Floats],
        gradient: Callable[[Floats], Floats] | None,
        hessian: Callable[[Floats], Floats] | None,
        validate: Callable[[Floats, Floats], None] | None,
        lower: Floats,
        upper: Floats,
    ) -> None: ...

class RowProgram:
    def __init__(self, tapes: Sequence[Tape], symmetries: Sequence[Sequence[int]]) -> None: ...

class RowSum(Contrast):
    def __init__(
        self, program: RowProgram, known: Sequence[float], columns: tuple[Floats, ...]
    ) -> None: ...
    def terms(self, theta: Floats) -> Floats: ...

class Batch: ...

class ContrastList(Batch):
    def __init__(self, contrasts: Sequence[Contrast]) -> None: ...

class RowSumBatch(Batch):
    def __init__(
        self,
        program: RowProgram,
        known: Sequence[float],
        columns: tuple[Floats, ...],
        begins: Sequence[int],
        lengths: Sequence[int],
    ) -> None: ...

class Results(TypedDict):
    status: list[str]
    theta: Floats  # (k, p)
    value: Floats  # (k,)
    hessian: Floats  # (k, p * p), as are the next two
    inverse: Floats
    robust: Floats
    flags: Floats  # (k, p): the parameters at a bound, or those that caused a failure
    counts: Floats  # (k, 3): starts tried, agreeing and collapsed

def estimate(
    batch: Batch,
    feasible_set: FeasibleSet,
    starts: Floats,
    sandwich: bool,
    progress: Callable[[float], None] | None,
) -> Results: ...
def maximize_newton(
    contrast: Contrast, feasible_set: FeasibleSet, start: Floats
) -> tuple[str, Floats]: ...
def covariance(
    contrast: Contrast, feasible_set: FeasibleSet, theta: Floats, hessian: Floats, sandwich: bool
) -> tuple[Floats, Floats, Bools]: ...
def compute_log_determinant(matrix: Floats) -> float: ...
