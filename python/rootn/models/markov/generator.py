"""The generator Q of a continuous-time chain, and its transition matrices over irregular steps."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

from rootn._native import continuous, inference
from rootn._native import hmm as native
from rootn.arrays import Bools, Floats, Ints
from rootn.core.optimize import run_search
from rootn.core.parameters import ParameterSpace
from rootn.core.row_sum import compile_row_sum
from rootn.data.design import Design, is_design_formula
from rootn.data.table import ObservationTable
from rootn.data.times.time_unit import convert_table_times
from rootn.errors import DataError
from rootn.formula import ZERO, Expr, Formula, add, exp, log, parse, substitute, symbol
from rootn.models.markov.terms import TermInstance, Terms, TermTemplate

MAX_CONTINUOUS_STATES = 40  # the derivatives of a step take memory in proportion to N⁴
# Equal steps are evaluated once if there are this many rows, and this many for each distinct step.
MIN_TABULATED_ROWS, MIN_ROWS_PER_STEP = 64, 1.5
DURATION_BITS = 38  # durations that agree to 4e-12 differ only by the rounding of their times


class StepKind(IntEnum):
    """What is known about the entries into exact states during a step."""

    UNMONITORED = 0  # nothing
    MONITORED = 1  # there were none
    ENTRY = 2  # the only one ends the step


@dataclass(frozen=True, eq=False)
class Steps:
    """The step out of each row."""

    durations: Floats
    covariates: Mapping[str, Floats]
    kinds: Ints | None = None  # by default, unmonitored
    # By default a step can begin in any state. Otherwise `source_sets[source_codes]` marks them.
    source_codes: Ints | None = None
    source_sets: Bools | None = None
    can_merge: bool = False  # whether equal steps can share a row of the term


@dataclass(frozen=True, eq=False)
class Generator:
    """The rates of the allowed transitions, as formulas of parameters and covariates."""

    n_states: int
    edges: Sequence[tuple[int, int]]
    rates: Sequence[Expr]
    columns: tuple[str, ...]  # the covariates of the rates
    exact_states: Collection[int] = ()

    @cached_property
    def adjacency(self) -> Bools:
        adjacency = np.zeros((self.n_states,) * 2, dtype=bool)
        adjacency[*np.transpose(self.edges)] = True
        return adjacency

    @cached_property
    def is_absorbing(self) -> Bools:
        return np.asarray(~self.adjacency.any(axis=1))

    @cached_property
    def is_exact(self) -> Bools:
        return np.isin(np.arange(self.n_states), list(self.exact_states))

    @cached_property
    def entries(self) -> Ints:
        """The (from, to) states of the entries of exp(Q t) that are not always 0."""
        return np.argwhere(find_reachable(self.adjacency))

    def build_matrix(self, known_values: Mapping[str, float]) -> list[list[Expr]]:
        """Build each entry of Q as a function of the free parameters."""
        matrix = [[ZERO] * self.n_states for _ in range(self.n_states)]
        for (i, j), rate in zip(self.edges, self.rates, strict=True):
            matrix[i][j] = substitute(rate, known_values)
        for i, row in enumerate(matrix):
            row[i] = -add(row)
        return matrix

    def match_rates(
        self, space: ParameterSpace, covariates: Mapping[str, Floats], targets: Floats
    ) -> dict[str, Floats]:
        """Return the parameters that bring the rates nearest to each row of constant `targets`.

        Formulas are fitted by a Poisson likelihood.
        """
        rates = [substitute(rate, space.fixed) for rate in self.rates]
        names = tuple(name for name in space.names if any(name in rate.names for rate in rates))
        plain = {rate.data: k for k, rate in enumerate(rates) if rate.op == "symbol"}
        if all(rate.op in ("symbol", "constant") for rate in rates) or not names:
            return {name: targets[:, k] for name, k in plain.items()}
        symbols = [symbol(f"$target{k}") for k in range(len(rates))]
        term = add(
            log(rate) - rate / target
            for rate, target in zip(rates, symbols, strict=True)
            if not rate.names.isdisjoint(names)
        )
        columns = {name: covariates[name] for name in self.columns} or {"$row": np.zeros(1)}
        guesses = tuple(symbols[plain[name]] if name in plain else None for name in names)
        program = compile_row_sum(
            term, names, tuple(x.data for x in symbols), tuple(columns), guesses=guesses
        )
        subspace = ParameterSpace.declare(names)
        feasible_set = space.get_marginal_set([space.names.index(name) for name in names])
        points: list[Floats] = []
        for row in targets:
            kernel = inference.RowSum(program, row.tolist(), tuple(columns.values()))
            start = points[0] if points else None
            points.append(run_search(kernel, subspace, start, feasible_set)["theta"][0])
        return dict(zip(names, np.transpose(points), strict=True))

    def compile_rates(self, space: ParameterSpace) -> Terms:
        """Compile a term with an output for each edge."""
        instances = [create_term_instance(rate, self.columns) for rate in self.rates]
        return Terms(instances, self.columns, space)

    def create_step_term(self, rates: Terms, steps: Steps, derivatives: bool) -> native.Term:
        """Create the term of the `entries` of each step. `rates` comes from `compile_rates`."""
        zeros = np.zeros(len(steps.durations), dtype=int)
        kinds = zeros if steps.kinds is None else steps.kinds
        source_codes = zeros if steps.source_codes is None else steps.source_codes
        sets = np.ones((1, self.n_states), bool) if steps.source_sets is None else steps.source_sets
        columns = [steps.covariates[name] for name in self.columns]
        durations = round_mantissas(steps.durations, DURATION_BITS)
        keys = [durations, source_codes * len(StepKind) + kinds, *columns]
        rows, codes = _find_distinct_steps(keys) if steps.can_merge else (slice(None), None)
        sources = -np.sort(-np.where(sets, np.arange(self.n_states), -1), axis=1)
        sources = sources[source_codes[rows], : sets.sum(axis=1)[source_codes].max()]
        covariates = {name: z[rows] for name, z in zip(self.columns, columns, strict=True)}
        return continuous.create_step_term(
            self.n_states,
            self._edge_table,
            self.entries,
            rates.bind(covariates, derivatives),
            steps.durations[rows],
            kinds[rows],
            sources,
            codes,
        )

    @cached_property
    def _edge_table(self) -> Ints:
        targets = [j for _, j in self.edges]
        # A path through an absorbing state does not reach a later row, so it needs no exclusion.
        is_excluded = self.is_exact & ~self.is_absorbing
        return np.column_stack([self.edges, self.is_exact[targets], is_excluded[targets]])


def build_rate(name: str, text: str | None, design: Design) -> Formula:
    """Build a rate: the parameter `name`, an ordinary formula, or a design with a log link."""
    if text is None:
        return Formula(name, symbol(name), (name,))
    if not is_design_formula(text):
        return parse(text)
    predictor = design.build_predictor(text, name)
    return predictor._replace(expr=exp(predictor.expr))


def format_rate(name: str, text: str) -> str:
    """Return the summary's line for a rate that has a formula."""
    return f"log {name} {text.strip()}" if is_design_formula(text) else f"{name} = {text}"


def create_term_instance(output: Expr, columns: Collection[str], **options: Any) -> TermInstance:
    """Give the parameters local names, so that equal forms are compiled once."""
    names = tuple(sorted(output.names.difference(columns)))
    local_names = tuple(f"${k}" for k in range(len(names)))
    expr = substitute(output, dict(zip(names, map(symbol, local_names), strict=True)))
    bounded_names = frozenset(local_names if options.get("is_density") else ())
    template = TermTemplate((expr,), local_names, bounded_parameters=bounded_names, **options)
    return TermInstance(template, names)


def find_reachable(adjacency: Bools) -> Bools:
    """Return which pairs of states a path of zero or more edges joins."""
    is_reachable = adjacency | np.eye(len(adjacency), dtype=bool)
    for _ in range(len(adjacency).bit_length()):
        is_reachable = is_reachable @ is_reachable
    return is_reachable


def measure_times(table: ObservationTable, time_unit: Any, default_unit: str) -> ObservationTable:
    """Return `table` with its times as numbers. Dates without a `time_unit` get `default_unit`."""
    if table.times is None:
        raise DataError(
            "A chain in continuous time needs the time of each row. Give times=, as numbers or "
            "dates, or the name of their column."
        )
    if time_unit is None and not isinstance(table.times, np.ndarray):
        time_unit = default_unit
    table, times = convert_table_times(table, time_unit, None)
    return replace(table, times=times)


def round_mantissas(values: Floats, bit_count: int) -> Floats:
    """Round to `bit_count` significant bits."""
    mantissas, exponents = np.frexp(values)
    return np.ldexp(np.rint(np.ldexp(mantissas, bit_count)), exponents - bit_count)


def _find_distinct_steps(columns: Sequence[Any]) -> tuple[Ints | slice, Floats | None]:
    """Return one row of each distinct step and each row's code, or else all rows and None."""
    row_count = len(columns[0])
    if row_count < MIN_TABULATED_ROWS:
        return slice(None), None
    codes = np.zeros(row_count, dtype=int)
    for column in columns:
        values, indices = np.unique(column, return_inverse=True)
        _, rows, codes = np.unique(
            codes * len(values) + indices, return_index=True, return_inverse=True
        )
        if MIN_ROWS_PER_STEP * len(rows) > row_count:
            return slice(None), None
    return rows, codes.astype(float)
