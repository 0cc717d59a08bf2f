from collections.abc import Mapping, Sequence

from rootn._native.formula import Tape
from rootn.arrays import Floats, Ints

def distinct_rows(columns: Sequence[Floats], rows: int) -> tuple[Ints, Ints] | None: ...
def find_modes(
    value: Tape, derivative: Tape, columns: Sequence[Floats], rows: int, lower: float, upper: float
) -> Floats: ...
def compress(modes: Sequence[Floats], weights: Floats) -> tuple[Ints, Floats]: ...

class Likelihood:
    def __init__(
        self,
        value: Tape,
        derivatives: Tape,
        columns: Sequence[Floats],
        weights: Floats,
        modes: Sequence[Floats],
        lower: float,
        upper: float,
        noise: float,
    ) -> None: ...
    def convolve_gaussian(self, tau: float) -> Likelihood: ...
    def add_point_mass(self, theta: float, values: Floats) -> Likelihood: ...
    def maximize(
        self, theta: Floats, weights: Floats, tolerance: float, target_loglik: float, polished: bool
    ) -> tuple[Floats, Floats, float, float, int]: ...

def normal_posterior(
    x: Floats,
    s: Floats,
    means: Floats,
    sds: Floats,
    weights: Floats,
    threshold: float,
    tail: float,
    out: Mapping[str, Floats],
) -> None: ...
def atom_posterior(
    tape: Tape,
    columns: Sequence[Floats],
    rows: int,
    atoms: Floats,
    weights: Floats,
    threshold: float,
    tail: float,
    out: Mapping[str, Floats],
) -> None: ...
def density_posterior(
    tape: Tape,
    columns: Sequence[Floats],
    centres: Floats,
    widths: Floats,
    edges: Floats,
    values: Floats,
    cut: float,
    threshold: float,
    tail: float,
    out: Mapping[str, Floats],
) -> None: ...
def bin_linearly(
    x: Floats, origin: float, step: float, weights: Floats | None
) -> tuple[Floats, Floats]: ...
def gaussian_moments(
    nodes: Floats, masses: Floats, points: Floats, bandwidths: Floats, terms: int
) -> Floats: ...
def interpolate_ratio(
    x: Floats, origin: float, step: float, nodes: Floats, table: Floats, min_denominator: float
) -> Floats: ...
