from collections.abc import Sequence

from rootn._native.formula import Tape
from rootn._native.inference import Contrast, FeasibleSet
from rootn.arrays import Floats

MAX_EFFECTS: int

class Groups:
    def estimate_effect_scales(self, beta: Floats) -> Floats: ...

class ContrastGroups(Groups):
    def __init__(
        self, contrasts: Sequence[Contrast], indices: Sequence[int], effect_count: int
    ) -> None: ...

class PredictorProgram:
    def __init__(
        self,
        value: Tape,
        derivatives: Tape,
        column_predictor_count: int,
        term_offsets: Sequence[int],
        term_parameters: Sequence[int],
    ) -> None: ...

class RowGroups(Groups):
    def __init__(
        self, program: PredictorProgram, rows: Floats, offsets: Sequence[int], effect_count: int
    ) -> None: ...

class QuadratureRules:
    def __init__(
        self,
        effect_count: int,
        tolerance: float,
        scan_count: int,
        hermite_orders: Sequence[int],
        max_node_count: int,
    ) -> None: ...

class MarginalContrast(Contrast):
    def __init__(
        self,
        groups: Groups,
        rules: QuadratureRules,
        pooled: Contrast,
        pooled_set: FeasibleSet,
        indices: Sequence[int],
        counts: Floats,
        fixed_entries: Floats,
        start: Floats,
    ) -> None: ...
    def compute_group_terms(self, theta: Floats) -> Floats: ...
    def summarize_posteriors(self, theta: Floats) -> Floats: ...
    def compute_posterior_rule(self, theta: Floats, group: int) -> Floats: ...

def search_separately(contrasts: Sequence[Contrast], feasible_set: FeasibleSet) -> Floats: ...
def list_local_maxima(contrast: Contrast, feasible_set: FeasibleSet) -> Floats: ...
