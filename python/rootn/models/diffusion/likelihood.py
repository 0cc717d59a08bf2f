"""A scheme applied to an equation: the part of a contrast that does not depend on the data."""

from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import compress
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from rootn._native import inference as native
from rootn._native import paths
from rootn.arrays import Bools, Floats
from rootn.core.parameters import ParameterSpace
from rootn.core.periodic_starts import find_periodic_terms
from rootn.core.progress import Progress
from rootn.core.row_sum import compile_row_sum
from rootn.errors import ModelError
from rootn.formula import ZERO, Expr, compile_tape, sum_rows, symbol
from rootn.formula.graph import get_factors, multiply
from rootn.formula.structure import Symmetry, build_centering_guesses, find_sign_symmetries
from rootn.immutable import Immutable
from rootn.models.diffusion.coefficients import TIME, Coefficients
from rootn.models.diffusion.least_squares import compile_least_squares
from rootn.models.diffusion.schemes import SCHEMES
from rootn.models.diffusion.schemes.density import Density, Table, split_table
from rootn.models.diffusion.schemes.system import SystemForm, match_system

TRIAL_POINT_COUNT = 256
MAX_TRIAL_EXPONENT = 15  # trial parameters range from 1e-15 to 1e15, to suit data in any units


class ParameterBlocks(NamedTuple):
    """The parameter names, grouped by their rate of convergence."""

    diffusion: tuple[str, ...]  # those in the diffusion
    drift: tuple[str, ...]  # all others


class Likelihood(Immutable):
    """Compiles the log-density of an increment under `scheme`, a key of `SCHEMES`."""

    def __init__(self, coefficients: Coefficients, scheme: str, space: ParameterSpace) -> None:
        self.coefficients, self.scheme, self.space = coefficients, scheme, space

    @cached_property
    def density(self) -> Density:
        return _build_density(self.coefficients, self.scheme)

    @property
    def blocks(self) -> ParameterBlocks:
        diffusion_names = {
            name for row in self.coefficients.diffusion for entry in row for name in entry.names
        }
        names = self.space.names
        return ParameterBlocks(
            tuple(n for n in names if n in diffusion_names),
            tuple(n for n in names if n not in diffusion_names),
        )

    @cached_property
    def has_periodic_terms(self) -> bool:
        """Whether some parameter is a frequency, so that each data set needs its own start."""
        columns = (*self.coefficients.states, *self.coefficients.covariates, TIME)
        return bool(
            find_periodic_terms(
                (self.pilot or self).density.log_density, tuple(self.space.names), columns
            )
        )

    @cached_property
    def trial_points(self) -> Floats:
        """Parameters of many magnitudes and signs. A row with no density at any is invalid."""
        space = self.space
        origin = np.clip(0.0, space.lower, space.upper)
        offsets = _generate_trial_offsets(len(space))
        lower = np.maximum(space.lower, origin - np.abs(offsets) * (offsets < 0))
        extends_up = (offsets > 0) | (lower == origin)
        upper = np.minimum(space.upper, origin + np.abs(offsets) * extends_up)
        return (lower + upper) / 2

    @cached_property
    def pilot(self) -> Likelihood | None:
        """Euler's likelihood, whose maximum is the start. Finer schemes have spurious maxima."""
        if self.scheme not in ("kessler", "shoji", "exact"):
            return None
        try:
            return None if self.is_euler else Likelihood(self.coefficients, "euler", self.space)
        except ModelError:  # some state has no noise of its own
            return None

    @property
    def is_euler(self) -> bool:
        """Whether the density is Euler's, as the exact one is for constant coefficients."""
        return _build_density(self.coefficients, "euler") == self.density

    @property
    def is_formula(self) -> bool:
        """Whether the log-density is one formula, with no series or recursion in C++."""
        return type(self.density) is Density

    @cached_property
    def system(self) -> SystemForm | None:
        """The density as a multivariate regression, if it is one and has many states."""
        _ = self.density  # raises if there is none
        return match_system(self.coefficients, self.scheme, tuple(self.space.names))

    def build_kernel(self, table: Table) -> native.Contrast:
        if self.system and self.system.accepts(table):
            delegate = native.RowSum(*self.bind_table(table, with_density=False))
            return self.system.build_kernel(delegate, table)
        return self.density.build_kernel(
            native.RowSum(*self.bind_table(table)), tuple(self.space.names), table
        )

    def compute_value(self, table: Table, theta: Floats) -> float:
        """Evaluate H once, without the derivatives that a kernel compiles. It must be a formula."""
        scalars, columns = split_table(table)
        tape = compile_tape((*self.space.names, *scalars), tuple(columns), (self._total,))
        arrays = list(columns.values())
        return tape.evaluate([*theta.tolist(), *scalars.values()], arrays, len(arrays[0]))[0].item()

    def get_regression(self, table: Table) -> paths.LeastSquaresProgram | None:
        """Return the program that maximises H by least squares, if there is one."""
        if self.density.normal_error is None:
            return None
        scalars, columns = split_table(table)
        return _compile_regression(*self._compiler_arguments, tuple(scalars), tuple(columns))

    def solve_directly(
        self, table: Table, begins: ArrayLike, lengths: ArrayLike
    ) -> tuple[Bools, "native.Results"] | None:
        """Return which segments of `table` least squares solves, and results valid for those."""
        if (program := self.get_regression(table)) is None:
            return None
        scalars, columns = split_table(table)
        arguments = [*scalars.values()], [*columns.values()], begins, lengths
        with Progress("Fitting") as progress:
            is_solved, results = program.solve(*arguments, self.space.feasible_set, progress)
        k = len(is_solved)
        results["flags"], results["counts"] = np.zeros((k, len(self.space))), np.ones((k, 3))
        results["status"], results["counts"][:, 2] = ["converged"] * k, 0
        return is_solved, cast("native.Results", results)

    def remove_drift(self) -> Likelihood:
        """Return Euler's likelihood with a drift of 0."""
        driftless = replace(self.coefficients, drift=(ZERO,) * len(self.coefficients.drift))
        return Likelihood(driftless, "euler", self.space)

    def bind_table(
        self, table: Table, with_density: bool = True
    ) -> tuple[native.RowProgram, list[float], tuple[Floats, ...]]:
        """Return the program for a table of increments, with its scalars and its columns.

        Without the density, it has only the initial values and the canonical form.
        """
        scalars, columns = split_table(table)
        program = _compile_program(
            *self._compiler_arguments, tuple(scalars), tuple(columns), with_density
        )
        return program, list(scalars.values()), tuple(columns.values())

    @cached_property
    def _total(self) -> Expr:
        return sum_rows(self.density.log_density)

    @cached_property
    def _compiler_arguments(self) -> tuple[Coefficients, str, tuple[str, ...], tuple[bool, ...]]:
        """The last has whether each parameter's bounds determine its sign."""
        has_fixed_sign = tuple(((self.space.lower >= 0) | (self.space.upper <= 0)).tolist())
        return self.coefficients, self.scheme, tuple(self.space.names), has_fixed_sign


@lru_cache(maxsize=128)
def _build_density(coefficients: Coefficients, scheme: str) -> Density:
    return SCHEMES[scheme](coefficients)


@lru_cache(maxsize=32)
def _generate_trial_offsets(parameter_count: int) -> Floats:
    """The first row is positive and near 1, and later rows have ever wider magnitudes."""
    rng, shape = np.random.default_rng(0), (TRIAL_POINT_COUNT, parameter_count)
    max_exponents = np.linspace(0.1, MAX_TRIAL_EXPONENT, TRIAL_POINT_COUNT)[:, None]
    offsets = 10 ** (max_exponents * rng.uniform(-1, 1, shape)) * rng.choice([-1, 1, 1], shape)
    offsets[0] = np.abs(offsets[0])
    return offsets


@lru_cache(maxsize=128)
def _compile_program(
    coefficients: Coefficients,
    scheme: str,
    parameters: tuple[str, ...],
    has_fixed_sign: tuple[bool, ...],
    scalars: tuple[str, ...],
    columns: tuple[str, ...],
    with_density: bool,
) -> native.RowProgram:
    guesses = build_centering_guesses(
        coefficients.entries, parameters, [*coefficients.states, *coefficients.covariates, TIME]
    )
    symmetries = _find_symmetries(coefficients, parameters, has_fixed_sign)
    log_density = _build_density(coefficients, scheme).log_density if with_density else ZERO
    starts = tuple(guesses.get(name) for name in parameters)
    return compile_row_sum(log_density, parameters, scalars, columns, None, starts, symmetries)


@lru_cache(maxsize=128)
def _compile_regression(
    coefficients: Coefficients,
    scheme: str,
    parameters: tuple[str, ...],
    has_fixed_sign: tuple[bool, ...],
    scalars: tuple[str, ...],
    columns: tuple[str, ...],
) -> paths.LeastSquaresProgram | None:
    normal_error = _build_density(coefficients, scheme).normal_error
    symmetries = _find_symmetries(coefficients, parameters, has_fixed_sign)
    return normal_error and compile_least_squares(
        normal_error, parameters, scalars, columns, symmetries
    )


def _find_symmetries(
    coefficients: Coefficients, parameters: tuple[str, ...], has_fixed_sign: tuple[bool, ...]
) -> tuple[Symmetry, ...]:
    """A column of b and its negative give the same distribution: prefer a positive diagonal."""
    return find_sign_symmetries(
        parameters,
        unchanged=[
            *coefficients.drift,
            *(coefficients.jumps.exprs if coefficients.jumps else ()),
            *map(symbol, compress(parameters, has_fixed_sign)),
        ],
        groups=list(zip(*coefficients.diffusion, strict=True)),
        prefer_positive=[
            _reduce_sign(row[i], parameters)
            for i, row in enumerate(coefficients.diffusion[: coefficients.noise_count])
        ],
    )


def _reduce_sign(entry: Expr, parameters: tuple[str, ...]) -> Expr:
    """Return the parameter of an `entry` such as s x**g, whose sign then needs no sum over rows."""
    signed = multiply(pair for pair in get_factors(entry) if pair[0].op != "exp")
    return signed if signed.op == "symbol" and signed.data in parameters else entry
