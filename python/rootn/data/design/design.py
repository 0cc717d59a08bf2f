"""The design formulas of one model, with the levels and knots that data give them."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from rootn.arrays import Floats, Ints, make_read_only
from rootn.data.design.encoding import (
    MAX_COLUMNS,
    Coding,
    FactorEvaluator,
    State,
    get_coding,
    spans_intercept,
)
from rootn.data.design.factors import Call, Column, Factor, is_call, walk_factor
from rootn.data.design.grammar import Term, parse_design
from rootn.data.design.levels import Level, take_levels
from rootn.data.design.rank import CodedTerm, code_terms, validate_full_rank
from rootn.data.fingerprint import compute_fingerprint
from rootn.data.table import ENCODED_PREFIX, ObservationTable
from rootn.errors import DataError, ModelError
from rootn.formula import ONE, Expr, Formula, add, symbol
from rootn.serialization import Serializable, register
from rootn.validation import normalize_name

INTERCEPT = "Intercept"
MAX_TRAINING_ROWS = 10**6  # a larger frequency table is scaled down to this to place knots

type ColumnParts = tuple[tuple[str, bool, int], ...]  # (factor, is reduced, column) to multiply


class Layout(NamedTuple):
    """The columns of one formula, by label."""

    columns: dict[str, ColumnParts]
    offsets: list[tuple[tuple[str, ...], str, ColumnParts]]  # latent names times a labelled column


@register("data.Design", "formulas", "latent_names", "states")
@dataclass(frozen=True, eq=False, repr=False)
class Design(Serializable):
    """Design formulas. They are resolved once data have given the `states` of their factors.

    A resolved design turns the user's `variables` into numeric `columns`, which a model reads as
    ordinary covariates. A term with one of the `latent_names`, such as a random effect, is an
    offset: it has no coefficient.
    """

    formulas: Sequence[str]
    latent_names: Sequence[str] = ()
    states: Mapping[str, State] | None = None  # by the text of the factor

    @classmethod
    def declare(cls, formulas: Iterable[str], supplied: Any) -> Design:
        """Return `supplied`, a model's option `design`, if it was resolved for these formulas.

        Otherwise the result is unresolved, and has the `latent_names` of `supplied`.
        """
        if not (formulas := list(dict.fromkeys(formulas))):
            return NO_DESIGN
        if not isinstance(supplied, Design | None):
            raise ModelError(f"design is {supplied!r:.60}, but only model.resolve() can set it.")
        design = cls(formulas, [] if supplied is None else list(supplied.latent_names))
        return supplied if supplied and supplied.formulas == formulas else design

    def __bool__(self) -> bool:
        return bool(self.formulas)

    def __repr__(self) -> str:
        return f"<{len(self.columns)} columns>" if self.is_resolved else "<unresolved design>"

    @property
    def is_resolved(self) -> bool:
        return self.states is not None

    @property
    def argument(self) -> Design | None:
        """The option `design` that a model stores."""
        return self if self and self.is_resolved else None

    @cached_property
    def variables(self) -> tuple[str, ...]:
        """The user's columns that the formulas read."""
        return self._find_variables(self._factors.values())

    @cached_property
    def label_variables(self) -> frozenset[str]:
        """The variables that are read as labels even if they are numbers."""
        operands = [
            factor.operand if isinstance(factor, Call) else factor
            for factor in self._factors.values()
            if is_call(factor, "C") or "levels" in self._get_state(factor.text)
        ]
        return frozenset(operand.text for operand in operands if isinstance(operand, Column))

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The covariate names of the encoded columns."""
        return tuple(self._parts_by_column)

    @property
    def trained_factors(self) -> list[str]:
        """The factors whose columns depend on the other rows, through knots or a centre."""
        factors = [f for factor in self._factors.values() for f in walk_factor(factor)]
        return [
            factor.text
            for factor in factors
            if isinstance(factor, Call)
            and self._get_state(factor.text).get("parameters")
            and not {"knots", "lower_bound", "upper_bound"} <= factor.keywords.keys()
        ]

    def get_columns(self, formula: str) -> dict[str, Expr]:
        """Return the columns of `formula` that have a coefficient, by label."""
        return {
            label: symbol(ENCODED_PREFIX + label) if parts else ONE
            for label, parts in self._layouts[formula].columns.items()
        }

    def build_offset(self, formula: str) -> Expr:
        """Build the sum of the terms of `formula` that have no coefficient."""
        return add(
            math.prod(map(symbol, names), start=symbol(ENCODED_PREFIX + label) if parts else ONE)
            for names, label, parts in self._layouts[formula].offsets
        )

    def build_predictor(self, formula: str, prefix: str) -> Formula:
        """Build the linear predictor, with a coefficient `prefix.label` for each column."""
        columns = self.get_columns(formula)
        names = [normalize_name(f"{prefix}.{label}") for label in columns]
        if len(set(names)) < len(names):
            raise DataError(f"Two levels in {formula!r} differ only in spelling. Rename one.")
        terms = [symbol(name) * x for name, x in zip(names, columns.values(), strict=True)]
        expr = add([*terms, self.build_offset(formula)])
        return Formula(formula, expr, (*names, *sorted(expr.names.difference(names))))

    def find_sources(self, covariate_names: Sequence[str]) -> tuple[str, ...]:
        """Return the user's columns from which these covariates are read or encoded."""
        if not self:
            return tuple(covariate_names)
        plain = [name for name in covariate_names if not name.startswith(ENCODED_PREFIX)]
        if not self.is_resolved:
            return tuple(dict.fromkeys([*plain, *self.variables]))
        all_parts = [self._parts_by_column.get(name, ()) for name in covariate_names]
        factors = {text: self._factors[text] for parts in all_parts for text, _, _ in parts}
        return tuple(dict.fromkeys([*plain, *self._find_variables(factors.values())]))

    def resolve(self, tables: Sequence[ObservationTable]) -> Design:
        """Return the design with the levels and knots of tables that this design has read."""
        table = tables[0] if len(tables) == 1 else self._pool_tables(tables)
        if not (is_used := table.is_design_row).any():
            raise DataError("There is no observation: every row is missing or has no weight.")
        states: dict[str, State] = {}
        evaluator = FactorEvaluator(table, is_used, states, _list_training_rows(table))
        for factor in self._factors.values():
            if not isinstance(factor, Column) or factor.text in table.levels:
                evaluator.evaluate(factor)
        return replace(self, states=states)

    def encode(self, table: ObservationTable, covariate_names: Sequence[str]) -> ObservationTable:
        """Replace the variables of `table` by `covariate_names`, if the design is resolved."""
        if not self or self.states is None:
            return table
        evaluator = FactorEvaluator(table, table.is_design_row, dict(self.states))
        cache: dict[tuple[str, bool], Sequence[Floats]] = {}

        def compute_column(name: str) -> Floats:
            if name not in self._parts_by_column:
                return evaluator.compute_numbers(Column(name))
            for key in {(text, is_reduced) for text, is_reduced, _ in self._parts_by_column[name]}:
                if key not in cache:
                    coding = self._get_coding(*key)
                    cache[key] = evaluator.compute_columns(self._factors[key[0]], coding)
            columns = [
                cache[text, is_reduced][j] for text, is_reduced, j in self._parts_by_column[name]
            ]
            return make_read_only(reduce(np.multiply, columns))

        covariates = {name: compute_column(name) for name in covariate_names}
        return replace(table, covariates=covariates, levels={})

    def validate_rank(self, covariates: Mapping[str, Floats], fixed_names: Collection[str]) -> None:
        """Raise DataError if the columns of a formula whose coefficients are free are collinear."""
        for formula in self.formulas:
            columns = {
                label: covariates[x.data] if x.names else None
                for label, x in self.get_columns(formula).items()
                if not any(name.endswith(f".{label}") for name in fixed_names)
            }
            if arrays := [column for column in columns.values() if column is not None]:
                ones = np.broadcast_to(1.0, len(arrays[0]))
                validate_full_rank(
                    {k: ones if x is None else x for k, x in columns.items()}, f"{formula!r:.200}"
                )

    @cached_property
    def _factors(self) -> dict[str, Factor]:
        return {
            text: factor
            for formula in self.formulas
            for text, factor in parse_design(formula).factors.items()
            if text not in self.latent_names
        }

    @cached_property
    def _layouts(self) -> dict[str, Layout]:
        return {formula: self._create_layout(formula) for formula in self.formulas}

    @cached_property
    def _parts_by_column(self) -> dict[str, ColumnParts]:
        return {
            ENCODED_PREFIX + label: parts
            for layout in self._layouts.values()
            for label, parts in (*layout.columns.items(), *(row[1:] for row in layout.offsets))
            if parts
        }

    @cached_property
    def _codings(self) -> dict[tuple[str, bool], Coding]:
        return {}

    def _get_state(self, text: str) -> State:
        return (self.states or {}).get(text, {})

    def _get_coding(self, text: str, is_reduced: bool) -> Coding:
        if (key := (text, is_reduced)) not in self._codings:
            self._codings[key] = get_coding(self._factors[text], self._get_state(text), is_reduced)
        return self._codings[key]

    def _find_variables(self, factors: Iterable[Factor]) -> tuple[str, ...]:
        names = {f.text: None for x in factors for f in walk_factor(x) if isinstance(f, Column)}
        for name in names.keys() & self.latent_names:
            raise ModelError(
                f"In a design formula, {name} must be a term such as {name} or {name}:x."
            )
        return tuple(names)

    def _create_layout(self, formula: str) -> Layout:
        terms = parse_design(formula).terms
        spanning = frozenset(f for t in terms for f in t if spans_intercept(self._get_state(f)))
        layout = Layout({}, [])
        for term in filter(self._is_offset, terms):
            names = tuple(text for text in term if text in self.latent_names)
            coded = tuple((text, text in spanning) for text in term if text not in names)
            if len(columns := self._expand_term(coded, formula)) != 1:
                raise ModelError(
                    f"{':'.join(term)} has no coefficient, so it must be one column, but it has "
                    f"{len(columns)}. Use a number or a factor with two levels."
                )
            layout.offsets.append((names, *columns[0]))
        for coded in code_terms(tuple(t for t in terms if not self._is_offset(t)), spanning):
            for label, parts in self._expand_term(coded, formula, len(layout.columns)):
                if layout.columns.setdefault(label, parts) is not parts:
                    raise DataError(f"{formula!r} has two columns named {label}. Rename one.")
        return layout

    def _is_offset(self, term: Term) -> bool:
        return any(f in self.latent_names or is_call(self._factors[f], "offset") for f in term)

    def _expand_term(
        self, term: CodedTerm, formula: str, previous_count: int = 0
    ) -> list[tuple[str, ColumnParts]]:
        """Return the term's columns. Those of the first factor vary fastest."""
        labels = [self._get_coding(*key).labels for key in term]
        if (count := previous_count + math.prod(map(len, labels))) > MAX_COLUMNS:
            raise DataError(
                f"{formula!r:.200} has {count:,} columns or more; the limit is {MAX_COLUMNS:,}."
            )
        return [
            (
                ":".join(names[j] for names, j in zip(labels, indices, strict=True)) or INTERCEPT,
                tuple((*key, j) for key, j in zip(term, indices, strict=True)),
            )
            for reversed_indices in product(*(range(len(names)) for names in labels[::-1]))
            for indices in [reversed_indices[::-1]]
        ]

    def _pool_tables(self, tables: Sequence[ObservationTable]) -> ObservationTable:
        """Concatenate the training rows of the tables. Equal tables count once."""
        distinct = {}
        for table in tables:
            rows = _list_training_rows(table)
            columns = {name: table.covariates[name][rows] for name in self.variables}
            key = compute_fingerprint(rows * 1.0, *columns.values()), str(table.levels)
            distinct[key] = columns, table.levels, len(rows)
        covariates, levels = {}, {}
        for name in self.variables:
            parts = [(columns[name], own.get(name)) for columns, own, _ in distinct.values()]
            if any(own is not None for _, own in parts):
                levels[name], recoded = _merge_levels(name, parts)
                covariates[name] = np.concatenate(recoded)
            else:
                covariates[name] = np.concatenate([column for column, _ in parts])
        row_count = sum(count for _, _, count in distinct.values())
        return ObservationTable(
            np.zeros((row_count, 1)),
            covariates,
            np.array([0, row_count]),
            levels=levels,
            is_design_row=np.ones(row_count, bool),
        )


NO_DESIGN = Design((), (), {})


def _list_training_rows(table: ObservationTable) -> Ints:
    """List the rows that determine levels and knots, each as often as its weight says."""
    rows = np.flatnonzero(table.is_design_row)
    if table.weights is None or not len(rows):
        return rows
    weights = table.weights[rows]
    scale = min(1.0, MAX_TRAINING_ROWS / float(weights.sum()))
    return np.repeat(rows, np.ceil(weights * scale).astype(int))


def _merge_levels(
    name: str, parts: Sequence[tuple[Floats, Sequence[Level] | None]]
) -> tuple[list[Level], list[Floats]]:
    """Return the union of the levels, and each column of codes in terms of it."""
    own_levels = [list(own) for _, own in parts if own is not None]
    if len(own_levels) < len(parts):
        raise DataError(
            f"The covariate {name} has labels in some data sets, and numbers in others."
        )
    levels = own_levels[0]
    if any(own != levels for own in own_levels):
        levels = sorted(set().union(*own_levels), key=lambda x: (isinstance(x, str), x))
    index_by_level = {level: float(index) for index, level in enumerate(levels)}
    return levels, [
        take_levels(np.array([index_by_level[level] for level in own]), codes, np.nan)
        for (codes, _), own in zip(parts, own_levels, strict=True)
    ]
