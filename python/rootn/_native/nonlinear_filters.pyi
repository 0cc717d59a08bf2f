from typing import Any

from rootn._native.inference import Contrast, FeasibleSet
from rootn._native.schemes import Stencil
from rootn.arrays import Floats, Ints

class Filter:
    def terms(self, theta: Floats) -> Floats: ...

class PilotContrast(Contrast):
    def __init__(self, filter: Filter, start: Floats) -> None: ...
    def approach_maximum(
        self, feasible_set: FeasibleSet, pruning_threshold: float
    ) -> tuple[float, Floats, Floats]: ...

class FilterContrast(Contrast):
    def __init__(self, pilot: PilotContrast, stencil: Stencil, term_rows: Ints) -> None: ...

class GridProblem:
    def __init__(self, tapes: Any, rows: Any) -> None: ...

class GridFilter(Filter):
    @property
    def nodes(self) -> Floats: ...
    def estimate_states(
        self, theta: Floats, uniforms: Floats | None
    ) -> tuple[Floats, Floats, Floats, Floats]: ...
    def compute_matrix(self, theta: Floats, transition: int) -> Floats: ...

def adapt_grid(
    problem: GridProblem, typical_transition: int, theta: Floats, discretization: Floats
) -> tuple[GridFilter, tuple[float, ...], Floats, str, int]: ...

class SigmaPointProblem:
    def __init__(self, tapes: Any, rows: Any) -> None: ...
    def estimate_states(self, theta: Floats) -> tuple[Floats, Floats, Floats, Floats, Floats]: ...
    def run_particles(
        self, thetas: Floats, particle_count: int, substep_factor: int, seed: int
    ) -> Floats: ...

class SigmaPointFilter(Filter):
    def __init__(
        self,
        problem: SigmaPointProblem,
        center: Floats,
        slopes: Floats,
        curvatures: Floats,
        metric: Floats,
        offset: float,
    ) -> None: ...
