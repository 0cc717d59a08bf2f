from collections.abc import Sequence

from rootn._native.dist import Integrand
from rootn._native.formula import Tape
from rootn._native.inference import Batch, Contrast, FeasibleSet, RowProgram
from rootn.arrays import Floats, Ints

class RegressionProgram:
    def __init__(
        self,
        basis: Tape,
        jacobian: Tape,
        references: Tape,
        linear_indices: Sequence[int],
        rules: Sequence[tuple[int, str, float]],
        groups: Sequence[Sequence[int]],
        is_exact: bool,
    ) -> None: ...

class LinearVariable:
    def __init__(
        self, parameters: Sequence[int], columns: Sequence[int], has_constant_curvature: bool
    ) -> None: ...

class PredictorProgram:
    def __init__(
        self,
        variables: Sequence[LinearVariable],
        predictor_count: int,
        derive: Tape,
        weight_column: int,
    ) -> None: ...

class SampleProgram:
    def __init__(
        self,
        rows: RowProgram,
        canonical: Tape,
        collapsed: Tape,
        weighted: bool,
        is_unimodal: bool,
        integrands: Sequence[Integrand],
        regression: RegressionProgram | None,
        predictors: PredictorProgram | None,
    ) -> None: ...

class Sample(Contrast):
    def __init__(
        self, program: SampleProgram, columns: tuple[Floats, ...], starts: Floats
    ) -> None: ...
    def terms(self, theta: Floats) -> Floats: ...

class SampleBatch(Batch):
    def __init__(
        self, program: SampleProgram, columns: tuple[Floats, ...], offsets: Ints
    ) -> None: ...
    @staticmethod
    def reweighted(
        program: SampleProgram, columns: tuple[Floats, ...], weights: Floats
    ) -> SampleBatch: ...

class Factor:
    def __init__(
        self,
        indices: Tape,
        integrand: Integrand | None,
        cubature: Tape | None,
        nodes: Floats,
        is_linear: bool,
    ) -> None: ...

class Expansion:
    def __init__(
        self, factors: tuple[Factor, ...], design: Floats, row_weights: Floats, biases: bool
    ) -> None: ...
    def at(self, points: Floats, repeated_index: int) -> Floats: ...

class JeffreysPenaltyContrast(Contrast):
    def __init__(self, base: Contrast) -> None: ...

def estimate_jeffreys_distances(batch: Batch, points: Floats) -> Floats: ...
def firth(
    batch: Batch, feasible_set: FeasibleSet, starts: Floats, expansion: Expansion, counts: Floats
) -> Floats: ...
def integrated_mle(
    batch: Batch,
    feasible_set: FeasibleSet,
    starts: Floats,
    index: int,
    scale: bool,
    half_period: float,
) -> Floats: ...
