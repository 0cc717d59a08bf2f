"""The three forms that the log-density of an increment takes, each with its C++ contrast."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from rootn._native import formula as tapes
from rootn._native import inference
from rootn._native import sde as native
from rootn.arrays import Floats
from rootn.formula import (
    ZERO,
    Differentiator,
    Expr,
    add,
    compile_tape,
    evaluate,
    substitute,
    sum_rows,
    symbol,
)
from rootn.models.diffusion.coefficients import STEP, dot

Table = Mapping[str, Any]  # columns, and numbers that hold for every row


def split_table(table: Table) -> tuple[dict[str, float], dict[str, Floats]]:
    """Return the scalars and the columns of `table`."""
    scalars = {name: value for name, value in table.items() if isinstance(value, float)}
    return scalars, {name: value for name, value in table.items() if name not in scalars}


class NormalError(NamedTuple):
    """A log-density as that of a normal `error` with mean 0, plus a `remainder`."""

    error: Expr
    variance: Expr
    remainder: Expr = ZERO  # has no derivative in the parameters


@dataclass(frozen=True)
class Density:
    """A log-density that is one formula.

    In the subclasses `log_density` is 0. Its sum over rows then only supplies the initial values
    and the canonical form to their C++ contrast.
    """

    log_density: Expr
    residuals: tuple[Expr, ...]  # independent standard normals, under the model
    normal_error: NormalError | None = field(default=None, kw_only=True)  # for one state

    def add_term(self, term: Expr) -> Self:
        """Return the density with `term` added to its logarithm."""
        normal = self.normal_error
        return replace(
            self,
            log_density=self.log_density + term,
            normal_error=normal and normal._replace(remainder=normal.remainder + term),
        )

    def build_kernel(
        self, row_sum: inference.RowSum, parameters: tuple[str, ...], table: Table
    ) -> inference.Contrast:
        return row_sum

    def compute_residuals(self, values: Table, kernel: Any, theta: Floats) -> Floats:
        """Return the residuals as (n, m). `values` has the table and the parameters."""
        return evaluate(self.residuals, values).T


@dataclass(frozen=True)
class SeriesDensity(Density):
    """`closed_form` + g(arguments), for an infinite series g that C++ sums."""

    log_density: Expr = field(default=ZERO, init=False)
    closed_form: Expr
    series: str
    arguments: tuple[Expr, ...]

    def build_kernel(
        self, row_sum: inference.RowSum, parameters: tuple[str, ...], table: Table
    ) -> inference.Contrast:
        scalars, columns = split_table(table)
        program = _compile_series_tapes(
            self.closed_form, self.arguments, parameters, tuple(scalars), tuple(columns)
        )
        return native.SeriesSum(
            row_sum, self.series, program, list(scalars.values()), tuple(columns.values())
        )


@dataclass(frozen=True)
class LinearDensity(Density):
    """A multivariate normal, whose matrix algebra C++ does; see `Transition` there."""

    log_density: Expr = field(default=ZERO, init=False)
    residuals: tuple[Expr, ...] = field(default=(), init=False)
    system: tuple[Expr, ...]  # J and B, by rows
    forcing: tuple[Expr, ...]  # a, and M unless it is 0
    increments: tuple[Expr, ...]
    is_kessler: bool = False  # if so, C replaces J, and La replaces M

    def build_kernel(
        self, row_sum: inference.RowSum, parameters: tuple[str, ...], table: Table
    ) -> inference.Contrast:
        rows = evaluate([symbol(STEP), *self.increments], table)
        system, forcing = (
            compile_with_jets(f, parameters, table) for f in (self.system, self.forcing)
        )
        return native.make_linearized_contrast(
            row_sum, system, forcing, rows[1:].T, rows[0], self.is_kessler
        )

    def compute_residuals(self, values: Table, kernel: Any, theta: Floats) -> Floats:
        return kernel.residuals(theta).reshape(-1, len(self.increments))


def compile_with_jets(
    exprs: Sequence[Expr], parameters: tuple[str, ...], table: Table
) -> native.Formulas:
    """Compile formulas for a C++ recursion, with their derivatives along any two directions."""
    used_names = tuple(name for name in table if any(name in expr.names for expr in exprs))
    shape = np.broadcast_shapes(*map(np.shape, table.values()))
    columns = (
        np.array([np.broadcast_to(table[name], shape) for name in used_names]).T
        if used_names
        else np.empty((0, 0))
    )
    value_tape = compile_tape(parameters, used_names, row_outputs=tuple(exprs))
    return native.Formulas(value_tape, _compile_jets(tuple(exprs), parameters, used_names), columns)


@lru_cache(maxsize=128)
def _compile_jets(
    exprs: tuple[Expr, ...], parameters: tuple[str, ...], columns: tuple[str, ...]
) -> tapes.Tape:
    u, v = ([f"${direction} {name}" for name in parameters] for direction in "uv")
    shifts = {
        name: symbol(name) + symbol("$u") * symbol(du) + symbol("$v") * symbol(dv)
        for name, du, dv in zip(parameters, u, v, strict=True)
    }
    d, derivative_orders = Differentiator(), ("", "u", "v", "uu", "uv", "vv")
    jets = tuple(
        substitute(d(shifted, *(f"${direction}" for direction in order)), {"$u": 0, "$v": 0})
        for shifted in (substitute(expr, shifts) for expr in exprs)
        for order in derivative_orders
    )
    return compile_tape((*parameters, *u, *v), columns, row_outputs=jets)


@lru_cache(maxsize=128)
def _compile_series_tapes(
    closed_form: Expr,
    arguments: tuple[Expr, ...],
    parameters: tuple[str, ...],
    scalars: tuple[str, ...],
    columns: tuple[str, ...],
) -> list[tapes.Tape]:
    """Compile the tapes of a `SeriesSum`, which get the series and its derivatives as columns."""
    d, indices, g = Differentiator(), range(len(arguments)), symbol("$g")
    series_gradient = [symbol(f"$g{a}") for a in indices]
    series_hessian = [[symbol(f"$g{max(a, b)},{min(a, b)}") for b in indices] for a in indices]
    series_symbols = [
        g,
        *series_gradient,
        *(entry for a in indices for entry in series_hessian[a][: a + 1]),
    ]

    def build_first_order_terms(*names: str) -> Expr:
        return d(closed_form, *names) + dot(series_gradient, [d(z, *names) for z in arguments])

    argument_derivatives = {name: [d(z, name) for z in arguments] for name in parameters}
    scores = tuple(map(build_first_order_terms, parameters))
    hessian = [
        build_first_order_terms(a, b)
        + add(
            dz * dot(row, argument_derivatives[b])
            for dz, row in zip(argument_derivatives[a], series_hessian, strict=True)
        )
        for i, a in enumerate(parameters)
        for b in parameters[: i + 1]
    ]
    all_scalars = (*parameters, *scalars)
    all_columns = (*columns, *(entry.data for entry in series_symbols))
    return [
        compile_tape(all_scalars, columns, row_outputs=arguments),
        compile_tape(all_scalars, (*columns, g.data), (sum_rows(closed_form + g),)),
        compile_tape(
            all_scalars, all_columns, tuple(map(sum_rows, [closed_form + g, *scores, *hessian]))
        ),
        compile_tape(all_scalars, (*columns, g.data), row_outputs=(closed_form + g,)),
        compile_tape(all_scalars, all_columns, row_outputs=scores),
    ]
