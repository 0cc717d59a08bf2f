from collections.abc import Sequence

from numpy.typing import ArrayLike

from rootn._native.formula import Tape
from rootn._native.inference import Contrast
from rootn.arrays import Floats

class SizeProgram:
    def __init__(
        self, tape: Tape, is_discrete: bool, fractions: Floats, fraction_weights: Floats
    ) -> None: ...

class ConvolutionProgram:
    def __init__(self, rows: Tape, conditional: Tape, sizes: Sequence[SizeProgram]) -> None: ...

class ConvolutionData:
    def __init__(
        self,
        constants: ArrayLike,
        columns: Floats,
        block_starts: ArrayLike,
        block_variables: Floats,
        block_radii: Floats,
        term_indices: ArrayLike,
        weights: ArrayLike,
    ) -> None: ...

class ConvolutionContrast(Contrast):
    def __init__(
        self,
        delegate: Contrast,
        program: ConvolutionProgram,
        data: ConvolutionData,
        refinement: int,
        lower: Floats,
        upper: Floats,
    ) -> None: ...
    def terms(self, theta: Floats) -> Floats: ...

class CorrectedContrast(Contrast):
    def __init__(
        self, biased: Contrast, offset: Floats, jacobian: Floats, reference: Floats
    ) -> None: ...
