from collections.abc import Sequence
from enum import Enum
from typing import overload

from rootn._native.formula import Tape
from rootn._native.inference import Contrast
from rootn.arrays import Floats, Ints

Pairs = Sequence[tuple[int, int]]

class Totals:
    def __init__(self, tape: Tape, cells: Pairs) -> None: ...

class Formulas:
    @overload
    def __init__(self, values: Tape, /) -> None: ...
    @overload
    def __init__(
        self, tapes: Sequence[Tape], pattern: Pairs, totals: Sequence[Totals], exact: bool, /
    ) -> None: ...

class Term:
    def values(self, theta: Floats) -> Floats: ...  # (rows, outputs)
    def jacobian(self, theta: Floats) -> Floats: ...  # (rows, outputs, p)

class FormulaTerm(Term):
    def __init__(
        self,
        parts: Sequence[tuple[Formulas, Sequence[int]]],
        parameters: int,
        constants: Floats,
        columns: tuple[Floats, ...],
        codes: Floats | None,
    ) -> None: ...

class StateProbabilityKind(Enum):
    predicted = 0
    filtered = 1
    smoothed = 3

class Chain:
    def __init__(
        self,
        parameters: int,
        emission: Term,
        transition: Term,
        entries: Ints,
        start: Term,
        stationary: bool,
        offsets: Ints,
    ) -> None: ...
    def log_likelihoods(self, theta: Floats) -> Floats: ...
    def compute_state_probabilities(
        self, theta: Floats, kind: StateProbabilityKind
    ) -> tuple[Floats, Floats]: ...
    def viterbi(self, theta: Floats) -> tuple[Ints, bool]: ...
    def sample_paths(self, theta: Floats, given_data: bool, uniforms: Floats) -> Ints: ...

class SearchHints:
    def __init__(
        self,
        observed: int,
        guess: Floats,
        swaps: Sequence[tuple[int, int, Sequence[tuple[int, int, float]]]],
        angles: Sequence[int],
        keys_are_weighted: bool,
        components: Sequence[tuple[int, int, Sequence[int], Sequence[int]]],
    ) -> None: ...

class ChainContrast(Contrast):
    def __init__(self, chain: Chain) -> None: ...
    def terms(self, theta: Floats) -> Floats: ...

class Likelihood(ChainContrast):
    def __init__(self, chain: Chain, hints: SearchHints) -> None: ...

def stationary(P: Floats) -> tuple[Floats, Floats]: ...
def summarize_column(column: Floats) -> tuple[float, float, int, bool]: ...
