"""Chooses how a model's steps are drawn, and how fine they must be."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

from rootn._native import formula as tapes
from rootn._native import sde as native
from rootn.formula import ZERO, Differentiator, Expr, add, call, compile_tape, less, where
from rootn.formula.graph import get_factors, substitute, symbol, walk_graph
from rootn.models.diffusion.closed_forms import (
    is_affine,
    is_linear,
    match_geometric,
    match_square_root,
)
from rootn.models.diffusion.coefficients import TIME, Coefficients, Matrix, dot
from rootn.models.diffusion.schemes.linear import build_drift_trends
from rootn.models.diffusion.simulation.boundaries import find_boundaries, move_off_boundaries
from rootn.models.diffusion.simulation.moment_step import build_moment_step, get_step_columns

# The largest relative change of the coefficients in one substep. The bias is of the order of its
# square for a second-order step, which needs smooth coefficients, and of itself otherwise.
MAX_SECOND_ORDER_CHANGE, MAX_FIRST_ORDER_CHANGE = 0.04, 0.004
MAX_TAYLOR_TERMS = 2000  # beyond this, more Euler steps cost less than second-order ones
MIN_SUBSTEPS_IF_RATE_UNKNOWN = 4  # where the coefficients change in ways that the rate misses
# A diffusion changes at an unbounded rate near a boundary, but a step there keeps two moments. So
# it adds at most this many substeps per row, or per path if it is exactly a square root.
MAX_BOUNDARY_SUBSTEPS = 64
SPAN, MEAN_INTERVAL = "$span", "$mean interval"  # of the rows' times

# Itô–Taylor coefficients by (state, first noise, second noise). Noise 0 is dt, and -1 is none.
Terms = dict[tuple[int, int, int], Expr]


class SimulationProgram(NamedTuple):
    """The leading arguments of `native.simulate`."""

    tape: tapes.Tape
    method: native.Method
    min_substeps: int  # between two rows


@lru_cache(maxsize=128)
def compile_simulation(
    coefficients: Coefficients,
    constants: tuple[str, ...],
    parameters: tuple[str, ...],
    substeps: int | None,
) -> SimulationProgram:
    """Choose an exact method, or else moment steps if there is a boundary, or else Itô–Taylor's.

    `substeps` requests that many Euler steps between two rows instead. All paths share the values
    of `constants`, and each has its own `parameters`. They include `SPAN` and `MEAN_INTERVAL`.
    """
    variables, boundaries = (*coefficients.states, TIME), find_boundaries(coefficients)
    intensity = coefficients.jumps.intensity if coefficients.jumps else ZERO
    terms, values = _build_euler_terms(coefficients.drift, coefficients.diffusion), []
    next_states: list[Expr] = []
    method_name, is_exact, is_second_order = "taylor", True, False
    if not substeps and is_linear(coefficients):
        system = (
            entry for row in (*coefficients.jacobian, *coefficients.covariance) for entry in row
        )
        method_name = "linear"
        terms = {}
        values = [*coefficients.drift, *build_drift_trends(coefficients), *system]
    elif not substeps and (log_coefficients := match_geometric(coefficients)):
        method_name = "geometric"
        terms = _build_euler_terms(log_coefficients.drift, log_coefficients.diffusion)
    elif not substeps and (process := match_square_root(coefficients)):
        method_name, terms, values = "square_root", {}, list(process)
    elif boundaries:
        method_name, terms, is_exact = "formula", {}, False
        next_states, is_second_order = build_moment_step(coefficients, boundaries, bool(substeps))
    elif not substeps:
        second_order_terms = _build_second_order_terms(coefficients)
        terms = dict(sorted((terms | second_order_terms).items()))
        is_exact, is_second_order = False, bool(second_order_terms)

    has_constant_intensity = intensity.names.isdisjoint(variables)
    if substeps or (is_exact and has_constant_intensity):
        substep_rate, min_substeps = ZERO, substeps or 1
    elif is_second_order and has_constant_intensity and _is_smooth(coefficients.entries, variables):
        substep_rate = _build_substep_rate(coefficients, MAX_SECOND_ORDER_CHANGE)
        min_substeps = _get_min_substeps(coefficients)
    else:
        substep_rate = _build_substep_rate(coefficients, MAX_FIRST_ORDER_CHANGE)
        min_substeps = MIN_SUBSTEPS_IF_RATE_UNKNOWN

    domain_check = _build_domain_check([*coefficients.entries, intensity])
    domain_check += ZERO if intensity is ZERO else where(less(intensity, 0), math.nan, 0)
    states = next_states or list(map(symbol, coefficients.states))
    point = move_off_boundaries(dict(zip(coefficients.states, states, strict=True)), boundaries)
    controls = [substitute(expr, point) for expr in (substep_rate, intensity, domain_check)]
    columns = get_simulation_columns(coefficients, parameters)
    columns += get_step_columns(coefficients, boundaries) if next_states else ()
    return SimulationProgram(
        compile_tape(
            constants, columns, row_outputs=(*terms.values(), *values, *next_states, *controls)
        ),
        native.Method(
            method_name,
            len(coefficients.states),
            coefficients.noise_count,
            list(terms),
            len(boundaries),
        ),
        min_substeps,
    )


def get_simulation_columns(
    coefficients: Coefficients, parameters: Sequence[str]
) -> tuple[str, ...]:
    return (*coefficients.states, TIME, *coefficients.covariates, *parameters)


def _build_domain_check(exprs: Sequence[Expr]) -> Expr:
    """Build a number that is finite where all `exprs` are, if their inputs are."""

    def is_polynomial(node: Expr) -> bool:
        is_product = node.op == "product" and all(e > 0 and not e % 1 for e in node.data)
        return is_product or node.op in ("sum", "symbol", "constant")

    pending, parts = list(exprs), dict[Expr, None]()
    while pending:
        node = pending.pop()
        if is_polynomial(node):
            pending += node.args
        elif node.op == "product" and len(node.args) > 1:
            pending += [base**exponent for base, exponent in get_factors(node)]
        else:
            parts[node] = None
    return add(call("abs", part) for part in parts)


def build_change_rate(coefficients: Coefficients) -> Expr:
    """Build the relative change of the coefficients per unit of time, in any units of state."""
    pairs = zip(coefficients.diffusion, coefficients.states, strict=True)
    return _build_drift_rate(coefficients) + add(_build_slope_rate(row, x) for row, x in pairs)


def _build_drift_rate(coefficients: Coefficients) -> Expr:
    J = coefficients.jacobian
    diagonal_rates = [call("abs", row[i]) for i, row in enumerate(J) if row[i] is not ZERO]
    products = [J[i][j] * J[j][i] for i, j in combinations(range(len(J)), 2)]
    return add([*diagonal_rates, *(call("abs", p) ** 0.5 for p in products if p is not ZERO)])


def _build_slope_rate(row: Sequence[Expr], x: str) -> Expr:
    d = Differentiator()
    return add(d(b, x) ** 2 for b in row)


def _build_substep_rate(coefficients: Coefficients, max_change: float) -> Expr:
    """Build the substeps per unit of time that change the coefficients by `max_change` each."""
    d, rates = Differentiator(), [_build_drift_rate(coefficients) / max_change]
    for row, x in zip(coefficients.diffusion, coefficients.states, strict=True):
        curvature = dot(row, [d(b, x, x) for b in row])
        curvature_rate = ZERO if curvature is ZERO else call("abs", curvature)
        rate = (_build_slope_rate(row, x) + curvature_rate) / max_change
        if x in find_boundaries(coefficients):
            capped_rate = call("min", rate, MAX_BOUNDARY_SUBSTEPS / symbol(MEAN_INTERVAL))
            rate = where(less(curvature, 0), capped_rate, rate)
            if is_affine(dot(row, row), [x]):  # a rate that all paths share is faster to simulate
                rate = MAX_BOUNDARY_SUBSTEPS / symbol(SPAN)
        rates.append(rate)
    return add(rates)


def _get_min_substeps(coefficients: Coefficients) -> int:
    """Allow for changes that the rate misses: those due to time, other states and curvature."""
    unbounded_states = {*coefficients.states} - find_boundaries(coefficients).keys()
    for x, row in zip(coefficients.states, coefficients.diffusion, strict=True):
        if coefficients.uses_time or any(b.names & unbounded_states - {x} for b in row):
            return MIN_SUBSTEPS_IF_RATE_UNKNOWN
    return 1 if all(is_affine(a, coefficients.states) for a in coefficients.drift) else 2


def _build_euler_terms(drift: Sequence[Expr], diffusion: Matrix) -> Terms:
    return {
        (i, k, -1): entry
        for i, (a, row) in enumerate(zip(drift, diffusion, strict=True))
        for k, entry in enumerate((a, *row))
        if entry is not ZERO
    }


def _build_second_order_terms(coefficients: Coefficients) -> Terms:
    """Build the terms that raise Euler's weak order to 2, or none if they are too many."""
    d, terms = Differentiator(), Terms()
    noises = list(enumerate(zip(*coefficients.diffusion, strict=True), 1))
    for (i, k, _), entry in _build_euler_terms(coefficients.drift, coefficients.diffusion).items():
        gradient = d.gradient(entry, coefficients.states)
        new_terms = {(i, k, 0): coefficients.apply_generator(entry, d)}
        new_terms |= {(i, j, k): dot(column, gradient) for j, column in noises}
        for key, term in new_terms.items():
            if term is not ZERO:
                terms[key] = terms.get(key, ZERO) + term
        if len(terms) > MAX_TAYLOR_TERMS:
            return {}
    return terms


def _is_smooth(exprs: Sequence[Expr], names: Sequence[str]) -> bool:
    nodes = walk_graph(exprs, skip=lambda node: node.names.isdisjoint(names))
    return not any(
        node.op in ("abs", "min", "max", "where", "less", "less_equal") for node in nodes
    )
