from collections.abc import Callable, Sequence
from typing import ClassVar

from rootn._native.formula import Tape
from rootn._native.inference import Batch, FeasibleSet
from rootn.arrays import Bools, Floats

class IntervalMethod:
    transformed_wald: ClassVar[IntervalMethod]
    profile: ClassVar[IntervalMethod]
    modified_profile: ClassVar[IntervalMethod]
    unit_root: ClassVar[IntervalMethod]

class ParameterFunction:
    def __init__(
        self,
        evaluate: Tape | Callable[[Floats], Floats],
        indices: Sequence[int],
        lower: float,
        upper: float,
    ) -> None: ...

class LinearDrift:
    def __init__(self, tape: Tape, rows: Floats, span: float, path_count: float) -> None: ...

class ProblemList:
    def __init__(
        self,
        batch: Batch,
        members: Sequence[int],
        thetas: Floats,
        covariances: Floats,
        at_bound: Floats,
        values: Floats,
        term_counts: Floats,
        is_sandwich: Bools,
        drifts: Sequence[Sequence[LinearDrift]],
    ) -> None: ...

def compute_parameter_intervals(
    problems: ProblemList,
    feasible_set: FeasibleSet,
    method: IntervalMethod | None,
    indices: Sequence[int],
    z: float,
) -> tuple[Floats, list[IntervalMethod]]: ...
def compute_function_intervals(
    problems: ProblemList,
    feasible_set: FeasibleSet,
    method: IntervalMethod | None,
    function: ParameterFunction,
    z: float,
) -> Floats: ...
def compute_transformed_wald(
    feasible_set: FeasibleSet, theta: Floats, variances: Floats, z: float
) -> Floats: ...
def compute_surrogate_interval(
    feasible_set: FeasibleSet,
    theta: Floats,
    covariance: Floats,
    endpoints: Floats,
    function: ParameterFunction,
    z: float,
) -> tuple[float, float]: ...
