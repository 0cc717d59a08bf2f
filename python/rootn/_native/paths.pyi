from collections.abc import Callable, Sequence
from typing import Any

from numpy.typing import ArrayLike

from rootn._native.formula import Tape
from rootn._native.inference import Contrast, FeasibleSet
from rootn.arrays import Bools, Floats, Ints

class LeastSquaresProgram:
    def __init__(self, tapes: Sequence[Tape], linear_count: int, exponent_count: int) -> None: ...
    def solve(
        self,
        known: Sequence[float],
        columns: Sequence[Floats],
        begins: ArrayLike,
        lengths: ArrayLike,
        feasible_set: FeasibleSet,
        progress: Callable[[float], None] | None,
    ) -> tuple[Bools, dict[str, Any]]: ...

class SystemProgram:
    def __init__(
        self,
        entries: Tape,
        derivatives: Tape,
        positions: Sequence[tuple[int, int, int]],
        derivative_indices: Sequence[tuple[int, int, int]],
        column_counts: tuple[int, int, int],
    ) -> None: ...

class SystemContrast(Contrast):
    def __init__(
        self,
        delegate: Contrast,
        program: SystemProgram,
        groups: Sequence[tuple[float, Ints, Floats, Floats]],
        offset: float,
    ) -> None: ...
    def residuals(self, theta: Floats) -> Floats: ...

def copy_paths(
    arrays: Sequence[Any], is_stack: bool, max_growth: ArrayLike
) -> tuple[Floats, Ints, Bools]: ...
def sum_segments(
    tape: Tape,
    scalars: Floats,
    columns: Sequence[Floats],
    begins: ArrayLike,
    lengths: ArrayLike,
    fractions: Floats,
) -> Floats: ...
