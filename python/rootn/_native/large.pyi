from collections.abc import Callable, Sequence

from rootn._native.hmm import Chain, Term
from rootn._native.inference import Contrast
from rootn.arrays import Bools, Floats, Ints

type Cells = tuple[Ints, Floats]  # (components, cells): indices in theta or -1, and constants

class RowTable:
    def __init__(self, values: Floats, /) -> None: ...

class ProbabilityTable:
    def __init__(self, indices: Ints, constants: Floats, offsets: Ints, /) -> None: ...

def create_probability_term(table: ProbabilityTable, /) -> Term: ...
def create_categorical_term(table: ProbabilityTable, data: RowTable, /) -> Term: ...
def create_elliptical_term(
    locations: Cells, scales: Cells, df: Cells, weights: ProbabilityTable, data: RowTable, /
) -> Term: ...
def adapt_formula_term(term: Term, observed_column_count: int, /) -> Term: ...

class LargeLikelihood(Contrast):
    def __init__(
        self,
        chain: Chain,
        data: RowTable,
        category_count: int,
        frequencies: Floats,
        lower: Floats,
        upper: Floats,
        is_logarithmic: Bools,
        simplex_indices: Ints,
        simplex_totals: Sequence[float],
        guess: Floats,
        /,
    ) -> None: ...
    def terms(self, theta: Floats, /) -> Floats: ...
    def compute_hessian_block(
        self, theta: Floats, indices: Sequence[int], progress: Callable[[float], None], /
    ) -> Floats: ...
    def find_maximum(
        self, start: Floats, progress: Callable[[float], None], /
    ) -> tuple[str, Floats, float, list[int]]: ...  # the status, theta, H and the start counts
