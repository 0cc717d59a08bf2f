from collections.abc import Sequence

from numpy.typing import ArrayLike

from rootn.arrays import Floats

Line = tuple[str, int, int, int, int, int, int]

class Tape:
    def __init__(
        self,
        scalar_inputs: int,
        column_inputs: int,
        column_slots: int,
        scalars: list[float],
        before: list[Line],
        rows: list[Line],
        after: list[Line],
        sums: list[int],
        scalar_outputs: list[int],
        row_outputs: list[int],
    ) -> None: ...
    def evaluate(
        self, scalars: ArrayLike, columns: Sequence[Floats], rows: int
    ) -> tuple[Floats, Floats]: ...

def copy_column(source: Floats, target: Floats, /) -> bool: ...
