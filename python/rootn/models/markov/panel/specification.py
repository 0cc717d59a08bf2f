"""The specification of a multi-state model, and its validation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rootn._native import hmm as native
from rootn.arrays import Bools, Floats, Ints
from rootn.core.naming import find_parameters
from rootn.core.parameters import ParameterSpace, read_bounds, read_fixed
from rootn.core.specification import Specification
from rootn.data.design import Design, is_design_formula
from rootn.data.reader import read_table
from rootn.data.table import ObservationTable
from rootn.errors import DataError, ModelError, format_list
from rootn.formula import (
    ONE,
    ZERO,
    Expr,
    add,
    evaluate,
    log,
    parse,
    substitute,
    symbol,
)
from rootn.formula.structure import find_nonzero_names
from rootn.models.markov.generator import (
    Generator,
    build_rate,
    create_term_instance,
    find_reachable,
    format_rate,
    measure_times,
    round_mantissas,
)
from rootn.models.markov.linear_forms import constrain_nonnegative, find_linear_forms
from rootn.models.markov.panel.observations import Panel, order_ties
from rootn.models.markov.panel.states import States, read_pairs
from rootn.models.markov.terms import NEGATIVE_TOLERANCE, Terms
from rootn.validation import normalize_name, validate_choice, validate_names

DEFAULT_TIME_UNIT = "365.25D"  # clinical rates are quoted per year


@dataclass(frozen=True, eq=False)
class MultiStateSpecification(Specification):
    """A continuous-time chain whose states are observed, perhaps with errors."""

    states: States
    generator: Generator
    formulas: Mapping[str, str]  # by the name of a rate that has one
    errors: Sequence[tuple[int, int]]  # the (true, observed) states that misclassification allows
    initial: Sequence[Expr] | None  # the first state's distribution; None if it is observed
    reserved_names: tuple[str, ...]  # parameters that no column of the data may be named like
    design: Design  # it encodes some of the covariates

    def get_variables(self) -> Mapping[str, Sequence[str]]:
        return {"covariates": self.design.find_sources(self.generator.columns)}

    def describe_symbol_roles(self) -> str:
        return super().describe_symbol_roles() if self.reserved_names else ""

    def format_equations(self) -> list[str]:
        labels = self.states.labels
        lines = [f"states {format_list(labels)}; Q[i,j] = the rate of moving from i to j"]
        lines += [format_rate(name, text) for name, text in self.formulas.items()]
        if exact := [labels[j] for j in self.generator.exact_states]:
            lines.append(f"entry into {format_list(exact)} is observed at its exact time")
        if self.errors:
            first = "estimated" if self.initial else "taken as free of error"
            lines.append(f"E[i,j] = P(observed j | true i); the first state is {first}")
        return lines

    def read_data(
        self, data: Any, /, *, time_unit: Any = None, previous_reading: Any = None, **options: Any
    ) -> Panel:
        """Validate the user's data. New dates get the unit of `previous_reading`."""
        table = read_table(
            data,
            ["state"],
            self.generator.columns,
            reserved_names=self.reserved_names,
            convert=self.states.encode,
            previous_reading=previous_reading,
            design=self.design,
            allow_ties=True,
            **options,
        )
        unit = (previous_reading and previous_reading.time_unit) or DEFAULT_TIME_UNIT
        is_final = self.generator.is_exact & self.generator.is_absorbing
        table = order_ties(table, np.flatnonzero(is_final))
        return self.create_observations(measure_times(table, time_unit, unit))

    def create_observations(self, table: ObservationTable) -> Panel:
        """Convert a table whose times are numbers."""
        panel = Panel(table, self.states, self.generator)
        first_codes = panel.codes[panel.first_rows]
        if self.initial is None and (is_censored := first_codes >= len(self.states)).any():
            row = panel.first_rows[is_censored.argmax()]
            raise DataError(
                f"The state is censored at {table.format_row_label(row)}, a subject's first row, "
                "but the likelihood conditions on that state. Use initial='estimate', or drop it."
            )
        return panel

    def create_chain(
        self, panel: Panel, derivatives: bool = False, duration_bits: int | None = None
    ) -> native.Chain:
        """Create the C++ chain for `panel`. `duration_bits` rounds the times between rows."""
        codes = panel.codes.copy()
        if self.initial is None:
            # Every state starts with weight 1, and the first observed row selects one of them.
            first_true_code, last_rows = len(self.states.members), panel.rows.offsets[1:] - 1
            codes[panel.first_rows] += first_true_code
            codes[last_rows[~panel.has_begun[last_rows]]] = first_true_code
        steps = panel.create_steps(codes, self._source_sets)
        if duration_bits:
            steps = replace(steps, durations=round_mantissas(steps.durations, duration_bits))
        return native.Chain(
            len(self.space),
            self._emission_terms.bind(self._indicators, derivatives, codes.astype(float)),
            self.generator.create_step_term(self.rate_terms, steps, derivatives),
            self.generator.entries,
            self._start_terms.bind({}, derivatives),
            False,
            panel.rows.offsets,
        )

    def compute_rates(self, theta: Floats, covariates: Mapping[str, Floats]) -> Floats:
        """Return (rows, edges) rates, with one row if there are no covariates."""
        rates = self.rate_terms.bind(covariates).values(theta)
        for row, edge in np.argwhere(~np.isfinite(rates))[:1]:
            values = [f"{name} = {column[row]:g}" for name, column in covariates.items()]
            raise ModelError(
                f"{self.states.format_name('Q', *self.generator.edges[edge])} is negative or not "
                f"finite at {format_list([self.space.format_point(theta), *values])}."
            )
        return rates

    def compute_error_matrix(self, theta: Floats) -> Floats:
        """Return the (N, N) probabilities of each observed state, given the true one."""
        exprs = [entry for row in self.error_matrix for entry in row]
        return self._evaluate_probabilities(exprs, theta).reshape(len(self.states), -1)

    def compute_initial_distribution(self, theta: Floats) -> Floats:
        assert self.initial
        return self._evaluate_probabilities(self.initial, theta)

    @cached_property
    def error_matrix(self) -> list[list[Expr]]:
        matrix = build_error_matrix(self.states, self.errors)
        return [[substitute(entry, self.space.fixed) for entry in row] for row in matrix]

    @cached_property
    def rate_terms(self) -> Terms:
        return self.generator.compile_rates(self.space)

    def _evaluate_probabilities(self, exprs: Sequence[Expr], theta: Floats) -> Floats:
        values = evaluate(exprs, {**self.space.fixed, **self.space.to_dict(theta)})
        if (values < -NEGATIVE_TOLERANCE).any():
            names = sorted(exprs[int(values.argmin())].names)
            raise ModelError(f"{format_list(names)} add up to more than 1.")
        return np.maximum(values, 0)

    @cached_property
    def _indicators(self) -> dict[str, Floats]:
        """The rows are the codes of `states.members`, followed by one for each known true state."""
        members, n = self.states.members, len(self.states)
        observed = np.vstack([members, np.zeros((n, n))])
        true = np.vstack([np.zeros(members.shape), np.eye(n)])
        return {
            f"${kind}{j}": table[:, j].copy()
            for kind, table in (("observed", observed), ("true", true))
            for j in range(n)
        }

    @cached_property
    def _source_sets(self) -> Bools:
        """The true states that each row of `_indicators` allows."""
        can_emit = np.array([[entry is not ZERO for entry in row] for row in self.error_matrix])
        return np.vstack([self.states.members @ can_emit.T, np.eye(len(can_emit), dtype=bool)])

    @cached_property
    def _emission_terms(self) -> Terms:
        names = tuple(self._indicators)
        densities = [
            add(entry * symbol(f"$observed{j}") for j, entry in enumerate(row))
            + symbol(f"$true{i}")
            for i, row in enumerate(self.error_matrix)
        ]
        instances = [create_term_instance(log(x), names, is_density=True) for x in densities]
        return Terms(instances, names, self.space)

    @cached_property
    def _start_terms(self) -> Terms:
        outputs = self.initial or [ONE] * len(self.states)
        return Terms([create_term_instance(x, ()) for x in outputs], (), self.space)


def build_error_matrix(states: States, errors: Sequence[tuple[int, int]]) -> list[list[Expr]]:
    """Build P(observed j | true i)."""
    matrix = [[ZERO] * len(states) for _ in states.labels]
    for i, j in errors:
        matrix[i][j] = symbol(states.format_name("E", i, j))
    for i, row in enumerate(matrix):
        row[i] = 1 - add(row)
    return matrix


def declare_multistate(
    transitions: Any,
    *,
    exact: Any,
    misclassification: Any,
    rates: Any,
    censored: Any,
    initial: Any,
    covariates: Any,
    bounds: Any,
    fixed: Any,
    design: Design,
) -> tuple[MultiStateSpecification, dict[str, Any]]:
    """Validate the arguments that `MultiState` documents. Also return their validated copies."""
    if not (pairs := read_pairs("transitions", transitions)):
        raise ModelError("transitions is empty, but must list pairs of states, such as [(1, 2)].")
    states = States(pairs, censored)
    error_pairs = read_pairs(
        "misclassification", [] if misclassification is None else misclassification
    )
    edges = _find_pairs(states, "transitions", pairs)
    errors = _find_pairs(states, "misclassification", error_pairs)
    exact_states = [] if exact is None else states.find_all("exact", exact)
    text_by_pair = read_rate_formulas(rates, pairs)
    declared_columns = validate_names("covariates", covariates)
    columns = declared_columns + design.columns
    ordinary_formulas = [parse(x) for x in text_by_pair.values() if not is_design_formula(x)]
    user_names = find_parameters(ordinary_formulas, (), declared_columns)

    formulas, rate_exprs, names, coefficients = {}, [], [], []
    for pair, edge in zip(pairs, edges, strict=True):
        name = states.format_name("Q", *edge)
        formula = build_rate(name, text_by_pair.get(pair), design)
        if pair in text_by_pair:
            formulas[name] = formula.text
        rate_exprs.append(formula.expr)
        own_names = [k for k in formula.names if k not in columns]
        names += own_names
        coefficients += own_names * is_design_formula(formula.text)
    generator = Generator(len(states), edges, rate_exprs, columns, exact_states)
    _validate_exact_states(states, generator, errors)

    names += [states.format_name("E", i, j) for i, j in errors]
    initial_exprs = None
    if validate_choice("initial", initial, ("observed", "estimate")) == "estimate":
        initial_exprs = _build_initial_distribution(states, generator)
        names += [expr.data for expr in initial_exprs if expr.op == "symbol"]
    probabilities = [x for row in build_error_matrix(states, errors) for x in row]
    space = _declare_space(
        list(dict.fromkeys(names)), rate_exprs, probabilities + (initial_exprs or []), bounds, fixed
    )
    # Under a design formula, a rate of 0 is a limit.
    space = replace(space, limit_names=[k for k in space.names if k in coefficients])
    reserved_names = tuple(name for name in user_names if name in space.names)
    specification = MultiStateSpecification(
        "MultiState",
        space,
        states,
        generator,
        formulas,
        errors,
        initial_exprs,
        reserved_names,
        design,
    )
    return specification, {
        "transitions": pairs,
        "exact": [states.labels[j] for j in exact_states] or None,
        "misclassification": error_pairs or None,
        "rates": text_by_pair or None,
        "censored": states.censored or None,
        "initial": initial if initial_exprs else None,
        "covariates": declared_columns or None,
        "bounds": read_bounds(bounds) or None,
        "fixed": read_fixed(fixed) or None,
        "design": design.argument,
    }


def _find_pairs(states: States, option: str, pairs: Sequence[Any]) -> list[tuple[int, int]]:
    return [(states.find(option, i), states.find(option, j)) for i, j in pairs]


def read_rate_formulas(rates: Any, pairs: Sequence[Any]) -> dict[Any, str]:
    """Return the text of the formula of each pair that has one."""
    if rates is None:
        return {}
    if isinstance(rates, str):
        rates = dict.fromkeys(pairs, rates)
    if not isinstance(rates, Mapping):
        raise ModelError(f"rates is {rates!r:.60}, but must map pairs of states to formulas.")
    keys = read_pairs("rates", list(rates))
    if unknown := [key for key in keys if key not in pairs]:
        raise ModelError(f"rates has {unknown[0]}, which is not among transitions={list(pairs)}.")
    return {
        key: text if is_design_formula(text) else parse(text).text
        for key, text in zip(keys, rates.values(), strict=True)
    }


def _validate_exact_states(
    states: States, generator: Generator, errors: Sequence[tuple[int, int]]
) -> None:
    uncertain_states: Ints = np.union1d(
        np.ravel(errors), np.nonzero(states.members[len(states) : -1])[1]
    )
    is_reachable_unseen = find_reachable(generator.adjacency & ~generator.is_exact)
    for j in generator.exact_states:
        label = states.labels[j]
        if j in uncertain_states:
            raise ModelError(
                f"The state {label!r} is exact, so it cannot be in misclassification or censored."
            )
        if (is_reachable_unseen[j] & generator.adjacency[:, j]).any():
            raise ModelError(
                f"The state {label!r} is in exact, but can be left and entered again without "
                "passing another exact state. Two consecutive rows in it would be ambiguous. Add "
                "the states in between to exact, or remove it."
            )


def _build_initial_distribution(states: States, generator: Generator) -> list[Expr]:
    """A subject can begin in any state that is not absorbing. The first has the remainder."""
    reference, *others = np.flatnonzero(~generator.is_absorbing)
    exprs = [ZERO] * len(states)
    for j in others:
        exprs[j] = symbol(normalize_name(f"initial[{states.labels[j]}]"))
    exprs[reference] = 1 - add(exprs)
    return exprs


def _declare_space(
    names: Sequence[str],
    rates: Sequence[Expr],
    probabilities: Sequence[Expr],
    bounds: Any,
    fixed: Any,
) -> ParameterSpace:
    nonlinear_rates = [rate for rate in rates if rate.op != "symbol"]
    space = ParameterSpace.declare(names, bounds, fixed, find_nonzero_names(nonlinear_rates))
    exprs = [substitute(expr, space.fixed) for expr in (*rates, *probabilities)]
    for original, expr in zip((*rates, *probabilities), exprs, strict=True):
        if expr.op == "constant" and expr.data < -NEGATIVE_TOLERANCE:
            source = format_list(sorted(original.names)) if original.names else "rates"
            raise ModelError(f"A rate or a probability is {expr.data:g} < 0 because of {source}.")
    return constrain_nonnegative(space, find_linear_forms(exprs, space))
