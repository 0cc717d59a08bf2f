from collections.abc import Sequence

from rootn._native.formula import Tape
from rootn._native.inference import Contrast
from rootn.arrays import Floats

class Program:
    def __init__(
        self,
        state_count: int,
        column_count: int,
        values: Tape,
        derivatives: Tape,
        constant: Sequence[tuple[int, int, int]],
        varying: Sequence[tuple[int, int, int]],
        diffuse_states: Sequence[int],
        symmetries: Sequence[Sequence[int]],
        locations: Sequence[int],
    ) -> None: ...

class KalmanContrast(Contrast):
    def __init__(
        self, program: Program, values: Floats, steps: Floats, inputs: Floats, starts: Floats
    ) -> None: ...
    def filter(
        self, theta: Floats
    ) -> tuple[Floats, Floats, Floats, Floats, Floats, Floats, Floats]: ...
    def smooth(self, theta: Floats, has_variances: bool) -> tuple[Floats, Floats]: ...
