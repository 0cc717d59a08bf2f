from collections.abc import Sequence
from typing import ClassVar

from rootn._native.formula import Tape
from rootn._native.inference import Contrast
from rootn.arrays import Bools, Floats, Ints

class Stencil:
    def __init__(
        self, reference: Floats, is_logarithmic: Bools, steps: Floats, inverse_steps: Floats
    ) -> None: ...

class NumericalContrast(Contrast):
    def terms(self, theta: Floats) -> Floats: ...

class MomentRows:
    def __init__(
        self,
        rates: Tape,
        density: Tape,
        constants: Floats,
        columns: Floats,
        substep_counts: Ints,
        term_indices: Ints,
        weights: Floats,
    ) -> None: ...
    def estimate_evaluation_cost(self) -> float: ...
    def integrate(self, theta: Floats, output_count: int) -> Floats: ...

class MomentContrast(NumericalContrast):
    def __init__(
        self, delegate: Contrast, stencil: Stencil, groups: Sequence[MomentRows], term_count: int
    ) -> None: ...

class StateGrid:
    def __init__(
        self,
        integrands: Tape,
        nodes: Tape,
        theta: Floats,
        lower: float,
        upper: float,
        spacing: float,
        margin: float,
        max_node_count: int,
    ) -> None: ...
    @property
    def nodes(self) -> Floats: ...

class GridContrast(NumericalContrast):
    ORDER: ClassVar[int]
    def __init__(
        self,
        delegate: Contrast,
        stencil: Stencil,
        grid: StateGrid,
        starts: Floats,
        ends: Floats,
        offsets: Floats,
        tabulated_steps: Floats,
        steps: Floats,
        step_positions: Floats,
        min_substep: float,
        is_smooth: bool,
    ) -> None: ...
