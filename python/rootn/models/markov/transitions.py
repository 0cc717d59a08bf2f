"""The transition matrix and the initial distribution: rows of free probabilities or formulas."""

import math
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np

from rootn.arrays import Floats, Ints
from rootn.data.design import Design, is_design_formula
from rootn.errors import ModelError, format_list
from rootn.formula import (
    ONE,
    ZERO,
    Expr,
    Formula,
    add,
    as_expr,
    call,
    evaluate,
    exp,
    parse,
    substitute,
    sum_rows,
    symbol,
)
from rootn.models.markov.generator import Generator
from rootn.models.markov.linear_forms import LinearForm, match_linear_form
from rootn.models.markov.terms import TermInstance, TermTemplate, get_weight_symbol
from rootn.validation import normalize_name

INTERCEPT = "intercept"
MAX_PRINTED_STATES = 12  # a larger matrix would fill the summary
PROBABILITY_TOLERANCE = 1e-8  # on an entry and on the sum of a row, for values typed with 9 digits

Entry = Formula | None  # None is a free entry


@dataclass(frozen=True)
class ProbabilityRow:
    """Probabilities that sum to 1: a row of the transition matrix, or the initial distribution."""

    term: TermInstance
    names: tuple[str, ...]  # of its parameters, including the fixed ones
    targets: tuple[int, ...]  # the states whose probability is not always 0
    exprs_by_target: Mapping[int, tuple[Expr, ...]]  # what a swap of states must permute
    nonnegative_exprs: tuple[Expr, ...] = ()
    # The name of the reference entry -> the names of the others. It is 1 minus their sum.
    complement: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    constants: Mapping[str, float] = field(default_factory=dict)  # entries that are numbers

    @property
    def limit_names(self) -> frozenset[str]:
        """The parameters that give a probability of 0 only in a limit, as those of a logit do."""
        nonlinear = [expr for expr in self.nonnegative_exprs if not match_linear_form(expr)]
        is_logit = bool(self.term.template.deferred_values)
        return frozenset(self.names if is_logit else (k for expr in nonlinear for k in expr.names))


class Logit(NamedTuple):
    """The linear predictor of the log odds of each free transition."""

    labels: tuple[str, ...]  # of the coefficients
    columns: tuple[Expr, ...]
    offset: Expr
    text: str  # for the summary

    @classmethod
    def from_regressors(cls, names: Sequence[str]) -> Logit:
        text = " + ".join([f"P[i,j].{INTERCEPT}", *(f"P[i,j].{z}*{z}" for z in names)])
        return cls((INTERCEPT, *names), (ONE, *map(symbol, names)), ZERO, f"= {text}")

    @classmethod
    def from_design(cls, design: Design, formula: str) -> Logit:
        columns = design.get_columns(formula)
        return cls((*columns,), (*columns.values(),), design.build_offset(formula), formula.strip())

    @property
    def names(self) -> frozenset[str]:
        """The covariates, and any parameters of the offset."""
        return self.offset.names.union(*(column.names for column in self.columns))

    def list_coefficients(self, entry_label: str) -> list[str]:
        return [normalize_name(f"{entry_label}.{label}") for label in self.labels]


def split_design_formula(transition: Any) -> tuple[Any, list[str]]:
    """Return the option `transition` with free entries for its design formula, and that formula."""
    if isinstance(transition, str) and is_design_formula(transition):
        return None, [transition]
    matrix = np.array(transition, dtype=object)
    is_formula = np.vectorize(is_design_formula, otypes=[bool])(matrix)
    if matrix.ndim != 2 or not is_formula.any():
        return transition, []
    is_other = ~is_formula & (np.eye(len(matrix), matrix.shape[1]) == 0)
    if len(set(matrix[is_formula])) > 1 or (matrix[is_other] != 0).any():
        raise ModelError(
            "Each entry of transition off the diagonal must be 0 or the same design formula. To "
            "omit a term from one transition, set its coefficient to 0 with fixed=."
        )
    formula, matrix[is_formula] = matrix[is_formula][0], None
    return matrix, [formula]


class PlainRow(ProbabilityRow):
    """A row of numbers and free probabilities. Its graphs are built on first use.

    Attributes
    ----------
    cells : list
        For each target: a number, the name of a parameter, or None for 1 minus the others.
    """

    cells: list[float | str | None]
    _arguments: tuple[Any, ...]

    def __init__(
        self,
        labels: Sequence[str],
        entries: Sequence[Entry],
        reference: int | None,
        fixed: Mapping[str, float],
        keep_zeros: bool,
    ) -> None:
        others = [j for j in range(len(entries)) if j != reference]
        constants = {j: entry.expr.data for j, entry in enumerate(entries) if entry}
        names = tuple(labels[j] for j in others if j not in constants)
        known = constants | {
            j: fixed[labels[j]] for j in others if j not in constants and labels[j] in fixed
        }
        if reference is not None and len(known) == len(others):
            known[reference] = 1 - sum(known.values())
        _validate_row(labels, {j: as_expr(x) for j, x in known.items()}, reference is not None)
        targets = others if reference is None else [*others, reference]
        targets = sorted(targets) if keep_zeros else [j for j in targets if known.get(j, 1) > 0]
        other_labels = tuple(labels[j] for j in others)
        vars(self).update(
            names=names,
            targets=tuple(targets),
            complement={} if reference is None else {labels[reference]: other_labels},
            constants={labels[j]: x for j, x in constants.items()},
            cells=[known.get(j, None if j == reference else labels[j]) for j in targets],
            _arguments=(labels, entries, reference, (), fixed, keep_zeros),
        )

    @property
    def linear_forms(self) -> list[LinearForm]:
        """The probabilities that depend on the parameters."""
        names = [cell for cell in self.cells if isinstance(cell, str)]
        remainder = 1 - sum(cell for cell in self.cells if isinstance(cell, int | float))
        forms: list[LinearForm] = [(0.0, {name: 1.0}) for name in names]
        return [*forms, (float(remainder), dict.fromkeys(names, -1.0))] if names else []

    @cached_property
    def _formula_row(self) -> ProbabilityRow:
        return _build_formula_row(*self._arguments)

    @property
    def term(self) -> TermInstance:
        return self._formula_row.term

    @property
    def exprs_by_target(self) -> Mapping[int, tuple[Expr, ...]]:
        return self._formula_row.exprs_by_target

    @property
    def nonnegative_exprs(self) -> tuple[Expr, ...]:
        return self._formula_row.nonnegative_exprs

    @property
    def limit_names(self) -> frozenset[str]:
        return frozenset()


def read_matrix(transition: Any, n: int | None) -> list[list[Entry]] | None:
    """Parse the option `transition`. None, NaN and True are free entries, and False is 0."""
    if transition is None:
        return None
    matrix = np.array(transition, dtype=object)
    if matrix.ndim != 2 or matrix.shape != (n or len(matrix),) * 2 or not matrix.size:
        size = f"{n} rows of {n}" if n else "as many rows as columns"
        raise ModelError(f"transition has shape {matrix.shape}, but must have {size}.")

    def read_entry(entry: Any) -> Entry:
        if isinstance(entry, bool | np.bool_):
            return None if entry else parse(0)
        return None if entry is None or entry != entry else parse(entry)

    return [[read_entry(entry) for entry in row] for row in matrix]


class Transitions:
    """The transition matrix. Free entries are `P[i,j]`, or a multinomial `logit`.

    In each row one free entry, the reference, is 1 minus the others. It is the diagonal if that is
    free.
    """

    generator: Generator | None = None  # for a chain in continuous time

    def __init__(
        self,
        matrix: list[list[Entry]] | None,
        n: int,
        logit: Logit | None,
        covariates: Sequence[str],
        fixed: Mapping[str, float],
    ) -> None:
        self.n_states, self.logit, self.matrix = n, logit, matrix
        self.formulas = [entry for row in matrix or () for entry in row if entry]
        used_names = {name for formula in self.formulas for name in formula.names}
        used_names |= logit.names if logit else set()
        self.columns = tuple(name for name in covariates if name in used_names)
        self.rows: list[ProbabilityRow] = []
        self.constant_names: set[str] = set()  # names in `fixed` that became constant entries
        for i in range(n):
            labels = [f"P[{i},{j}]" for j in range(n)]
            row: list[Entry] = list(matrix[i]) if matrix else [None] * n
            free_targets = [j for j in range(n) if row[j] is None]
            unfixed_targets = [j for j in free_targets if labels[j] not in fixed]
            reference = (
                i if i in unfixed_targets else unfixed_targets[-1] if unfixed_targets else None
            )
            for j in free_targets:
                if labels[j] in fixed and (logit or j == i):
                    row[j] = parse(fixed[labels[j]])
                    self.constant_names.add(labels[j])
            if logit:
                self.rows.append(_build_logit_row(labels, row, reference, logit, self.columns))
            else:
                self.rows.append(build_probability_row(labels, row, reference, self.columns, fixed))
        self.names = tuple(dict.fromkeys(name for row in self.rows for name in row.names))

    @cached_property
    def entries(self) -> Ints:
        """The (from, to) states of the entries that are not always 0, in output order."""
        return np.array([(i, j) for i, row in enumerate(self.rows) for j in row.targets])

    def is_irreducible(self) -> bool:
        reachability = np.eye(self.n_states)
        reachability[*self.entries.T] = 1
        for _ in range(self.n_states.bit_length()):
            reachability = np.minimum(reachability @ reachability, 1)
        return bool(reachability.all())

    def to_dense(self, by_entry: Floats) -> Floats:
        """Convert (rows, entries, ...) to (rows, N, N, ...)."""
        matrices = np.zeros((len(by_entry), self.n_states, self.n_states, *by_entry.shape[2:]))
        matrices[:, *self.entries.T] = by_entry
        return matrices

    def build_matrix(self, known_values: Mapping[str, float]) -> list[list[Expr]]:
        """Build each entry as a function of the free parameters."""
        matrix = [[ZERO] * self.n_states for _ in self.rows]
        for entries, row in zip(matrix, self.rows, strict=True):
            template, names = row.term
            symbols = dict(zip(template.parameters, map(symbol, names), strict=True))
            for target, output in zip(row.targets, template.outputs, strict=True):
                expr = substitute(substitute(output, dict(template.deferred_values)), symbols)
                entries[target] = substitute(expr, known_values)
        return matrix

    def get_argument(self) -> list[list[str | None]] | None:
        """Return the option `transition` that recreates this matrix."""
        if not self.matrix:
            return None
        return [[entry.text if entry else None for entry in row] for row in self.matrix]

    def format_lines(self) -> list[str]:
        lines = []
        if self.matrix and self.n_states > MAX_PRINTED_STATES:
            lines.append(f"P has {len(self.entries):,} entries that can be positive")
        elif self.matrix:
            rows = (
                ", ".join(entry.text if entry else "free" for entry in row) for row in self.matrix
            )
            lines.append(f"P = [{', '.join(f'[{row}]' for row in rows)}]")
        if self.logit:
            lines.append(f"log(P[i,j]/P[i,i]) {self.logit.text}")
        return lines or ["P[i,j] = P(next state j | state i)"]


def build_probability_row(
    labels: Sequence[str],
    entries: Sequence[Entry],
    reference: int | None,
    covariates: Sequence[str],
    fixed: Mapping[str, float],
    keep_zeros: bool = False,
) -> ProbabilityRow:
    """Build a row whose free entries are parameters.

    Its outputs omit the zeros and end with the `reference` entry. With `keep_zeros`, they are all
    the entries in order.
    """
    if all(entry is None or entry.expr.op == "constant" for entry in entries):
        return PlainRow(labels, entries, reference, fixed, keep_zeros)
    return _build_formula_row(labels, entries, reference, covariates, fixed, keep_zeros)


def _build_formula_row(
    labels: Sequence[str],
    entries: Sequence[Entry],
    reference: int | None,
    covariates: Sequence[str],
    fixed: Mapping[str, float],
    keep_zeros: bool,
) -> ProbabilityRow:
    exprs = {
        j: symbol(labels[j]) if entry is None else entry.expr
        for j, entry in enumerate(entries)
        if j != reference
    }
    names_by_target = [
        entry.names if entry else [label] for entry, label in zip(entries, labels, strict=True)
    ]
    used_names = [name for j in exprs for name in names_by_target[j]]
    names = tuple(name for name in dict.fromkeys(used_names) if name not in covariates)
    fixed_values = {name: fixed[name] for name in names if name in fixed}
    exprs = {j: substitute(expr, fixed_values) for j, expr in exprs.items()}
    if reference is not None:
        exprs[reference] = 1 - add(exprs.values())
    _validate_row(labels, exprs, reference is not None)
    targets = sorted(exprs) if keep_zeros else [j for j in exprs if not _is_zero(exprs[j])]
    exprs = {j: exprs[j] for j in targets}

    local_symbols = {
        name: symbol(f"${a}") for a, name in enumerate(n for n in names if n not in fixed_values)
    }
    outputs = tuple(substitute(expr, local_symbols) for expr in exprs.values())
    local_names = tuple(s.data for s in local_symbols.values())
    # The relative frequencies maximise the likelihood if each parameter is one whole entry.
    is_exact = set(outputs) == {*local_symbols.values(), 1 - add(local_symbols.values())}
    is_exact &= len(outputs) == len(local_names) + 1
    frequencies = (
        dict(zip(outputs, _build_relative_frequencies(len(outputs)), strict=True))
        if is_exact
        else {}
    )
    updates = tuple(frequencies[s] for s in local_symbols.values() if is_exact)
    template = TermTemplate(outputs, local_names, em_updates=updates, are_updates_exact=is_exact)
    other_labels = tuple(label for j, label in enumerate(labels) if j != reference)
    constants = {
        labels[j]: entry.expr.data for j, entry in enumerate(entries) if entry and not entry.names
    }
    has_no_formulas = reference is not None and not any(entry and entry.names for entry in entries)
    return ProbabilityRow(
        TermInstance(template, tuple(local_symbols)),
        names,
        tuple(exprs),
        {j: (expr,) for j, expr in exprs.items()},
        tuple(expr for expr in exprs.values() if expr.names),
        {labels[reference]: other_labels} if has_no_formulas and reference is not None else {},
        constants,
    )


def build_initial_row(initial: Any, n: int, fixed: Mapping[str, float]) -> ProbabilityRow:
    """Build the initial distribution, for "estimate" or for probabilities or formulas."""
    labels = [f"initial[{j}]" for j in range(n)]
    if isinstance(initial, str):
        reference = next((j for j in range(n) if labels[j] not in fixed), None)
        return build_probability_row(labels, [None] * n, reference, (), fixed, keep_zeros=True)
    entries = np.array(initial, dtype=object)
    if entries.shape != (n,) or not all(isinstance(c, str | numbers.Real) for c in entries):
        raise ModelError(
            f"initial is {initial!r:.80}, but must be 'stationary', 'estimate' or "
            f"{n} probabilities."
        )
    return build_probability_row(
        labels, [parse(entry) for entry in entries], None, (), fixed, keep_zeros=True
    )


def list_transition_names(n: int, logit: Logit | None) -> list[str]:
    """Return every name that a base name in `fixed`, such as "P", can refer to."""
    pairs = [f"P[{i},{j}]" for i in range(n) for j in range(n) if i != j]
    coefficients = [name for pair in pairs if logit for name in logit.list_coefficients(pair)]
    return [*pairs, *coefficients, *(f"initial[{j}]" for j in range(1, n))]


@lru_cache
def _build_relative_frequencies(count: int) -> tuple[Expr, ...]:
    counts = [sum_rows(1, get_weight_symbol(k)) for k in range(count)]
    return tuple(c / add(counts) for c in counts)


def _is_zero(expr: Expr) -> bool:
    return expr.op == "constant" and expr.data <= 0


def _validate_row(labels: Sequence[str], exprs: Mapping[int, Expr], has_reference: bool) -> None:
    for j, expr in exprs.items():
        if (
            expr.op == "constant"
            and not -PROBABILITY_TOLERANCE <= expr.data <= 1 + PROBABILITY_TOLERANCE
        ):
            raise ModelError(f"{labels[j]} is {expr.data:g}, but must be a probability.")
    if has_reference:
        return
    total = add(exprs.values())
    # A sum that is not identically 1 differs from 1 at these arbitrary, distinct values.
    test_point = {name: 0.2 / math.sqrt(k + 2) for k, name in enumerate(sorted(total.names))}
    total_value = (
        float(evaluate([total], test_point)[0]) if test_point or total.args else total.data
    )
    if abs(total_value - 1) > PROBABILITY_TOLERANCE:
        location = (
            f" at {format_list(f'{k} = {v:.3g}' for k, v in test_point.items())}"
            if test_point
            else ""
        )
        raise ModelError(
            f"{format_list(labels)} sum to {total_value:.10g}{location}, but must always sum to 1. "
            "A row of the transition matrix has the transitions out of one state."
        )


def _build_logit_row(
    labels: Sequence[str],
    entries: Sequence[Entry],
    reference: int | None,
    logit: Logit,
    covariates: Sequence[str],
) -> ProbabilityRow:
    nonzero_exprs = {
        j: entry.expr for j, entry in enumerate(entries) if entry and entry.expr is not ZERO
    }
    if reference is None and list(nonzero_exprs.values()) == [ONE]:
        reference = nonzero_exprs.popitem()[0]
    if nonzero_exprs or reference is None:
        raise ModelError(
            f"With a logit in covariates, each of {format_list(labels)} must be free or 0. For "
            "other forms, write the covariates into the formulas of transition=."
        )
    other_targets = [j for j, entry in enumerate(entries) if entry is None and j != reference]
    names = {j: logit.list_coefficients(labels[j]) for j in other_targets}
    exprs_by_target = {j: tuple(map(symbol, row)) for j, row in names.items()}
    zero_names = [
        name
        for j in range(len(entries))
        if j not in other_targets
        for name in logit.list_coefficients(labels[j])
    ]
    latent_names = tuple(sorted(logit.offset.names.difference(covariates))) * bool(other_targets)
    all_names = (*(name for j in other_targets for name in names[j]), *latent_names)
    return ProbabilityRow(
        TermInstance(_build_logit_template(len(other_targets), logit, latent_names), all_names),
        all_names,
        (*other_targets, reference),
        exprs_by_target | {reference: (ZERO,) * len(logit.labels)},
        constants=dict.fromkeys(zero_names, 0.0),
    )


@lru_cache
def _build_logit_template(
    free_count: int, logit: Logit, latent_names: tuple[str, ...]
) -> TermTemplate:
    columns = logit.columns
    names = [[f"${j}.{k}" for k in range(len(columns))] for j in range(free_count)]
    scores = [add(symbol(b) * z for b, z in zip(row, columns, strict=True)) for row in names]
    scores = [score + logit.offset for score in scores]
    # Any shift gives the same probabilities. The largest score prevents overflow.
    max_score = reduce(lambda a, b: call("max", a, b), scores, ZERO)
    odds = [exp(score - symbol("$top")) for score in (*scores, ZERO)]
    counts = [sum_rows(1, get_weight_symbol(j)) for j in range(free_count + 1)]
    updates = [
        call("log", counts[j] / counts[-1]) if column is ONE else as_expr(0)
        for j in range(free_count)
        for column in columns
    ]
    return TermTemplate(
        tuple(x / add(odds) for x in odds),
        (*(name for row in names for name in row), *latent_names),
        deferred_values=(("$top", max_score),),
        em_updates=(*updates, *[ZERO] * len(latent_names)),
    )
