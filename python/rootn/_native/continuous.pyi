from numpy.typing import ArrayLike

from rootn._native.hmm import Chain, ChainContrast, SearchHints, Term
from rootn._native.inference import Contrast, FeasibleSet
from rootn.arrays import Floats

def create_step_term(
    state_count: int,
    edges: ArrayLike,
    entries: ArrayLike,
    rates: Term,
    durations: ArrayLike,
    kinds: ArrayLike,
    sources: ArrayLike,
    codes: Floats | None,
) -> Term: ...
def differentiate_term(term: Term, theta: Floats, weights: Floats) -> tuple[Floats, Floats]: ...
def search_from_starts(
    contrast: Contrast, feasible_set: FeasibleSet, starts: Floats, min_starts: int
) -> Floats: ...
def create_likelihood(chain: Chain, hints: SearchHints) -> ChainContrast: ...
