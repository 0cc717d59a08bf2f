"""Compiles the formulas of the grid filter. `grid_problem.hpp` describes each tape."""

from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

from rootn._native import formula
from rootn.formula import ZERO, Differentiator, Expr, call, compile_tape, log, substitute, symbol
from rootn.formula.graph import combine_terms, get_factors, multiply, walk_graph
from rootn.models.diffusion.closed_forms import match_square_root
from rootn.models.diffusion.coefficients import format_next_name
from rootn.models.diffusion.schemes.density import SeriesDensity
from rootn.models.diffusion.schemes.exact import build_exact_density, has_exact_density
from rootn.models.diffusion.schemes.grid import compile_grid_tapes
from rootn.models.diffusion.schemes.numerical import NONSMOOTH_OPERATIONS, uses_operations
from rootn.models.state_space.nonlinear.observed_states import StatePartition
from rootn.models.state_space.specification import StateSpaceSpecification

LOG_WEIGHT = "$log_weight"  # a square-root process has nodes even in z + LOG_WEIGHT × log(x)
STATIONARY, DENSITY, POINT = range(3)  # the values of `InitialKind`


class GridTapes(NamedTuple):
    integrands: formula.Tape
    nodes: formula.Tape
    coefficients: formula.Tape
    transition_density: formula.Tape
    is_smooth: bool
    increment_preparation: formula.Tape
    increment: formula.Tape
    observation_preparation: formula.Tape
    observation: formula.Tape
    initial: formula.Tape
    initial_kind: int


@lru_cache(maxsize=128)
def compile_tapes(
    specification: StateSpaceSpecification,
    partition: StatePartition,
    input_names: tuple[str, ...],  # the columns of `transitions`
    value_names: tuple[str, ...],  # the columns of `values`
    has_missing: bool,
    bridge_point_count: int,
) -> GridTapes:
    hidden, state, parameters = partition.hidden, partition.state, tuple(specification.space.names)
    x, (drift,), scale = symbol(state), hidden.drift, partition.variance**0.5
    inputs, values = parameters + input_names, parameters + value_names
    pair = state, format_next_name(state)

    grid = compile_grid_tapes(hidden, inputs)
    if match_square_root(hidden):  # its density is a power of x near 0
        node_scale = 1 / (1 / scale + symbol(LOG_WEIGHT) / x)
        grid = (
            compile_tape(inputs, (state,), (), (1 / node_scale, drift / partition.variance)),
            compile_tape(
                inputs, (state,), (), (node_scale, Differentiator()(node_scale, state), ZERO, ZERO)
            ),
        )
    transition: tuple[Expr, ...] = ()
    if has_exact_density(hidden):
        density = build_exact_density(hidden)
        transition = (
            (density.closed_form, *density.arguments)
            if isinstance(density, SeriesDensity)
            else (density.log_density,)
        )
    conditional_scale = call("min", scale, partition.build_conditional_variance() ** 0.5)

    increment = (compile_tape(()),) * 2
    if partition.observed:
        names = [name for y in partition.observed for name in (y.increment_name, y.previous_name)]
        increment = _compile_hoisted(
            partition.build_increment_density(bridge_point_count),
            parameters,
            input_names,
            pair,
            value_names,
            names,
        )

    observation, y = (
        specification.observation,
        [symbol(f"$y{j}") for j in range(len(specification.columns))],
    )
    has_fixed_support = observation.build_support_test(y).names.isdisjoint([*parameters, state])
    log_density = (
        observation.build_log_density
        if has_fixed_support
        else observation.build_extended_log_density
    )(y, has_missing)
    log_density = substitute(log_density, {z.name: y[z.column] for z in partition.observed})

    initial = specification.initial[specification.states.index(state)]
    kind, initial_expr = (
        (STATIONARY if initial.kind == "stationary" else DENSITY),
        -log(scale),
    )  # diffuse in z
    if initial.kind == "given":
        kind = POINT if initial.sd is ZERO else DENSITY
        initial_expr = (
            initial.mean if kind == POINT else -(((x - initial.mean) / initial.sd) ** 2) / 2
        )
    return GridTapes(
        *grid,
        compile_tape(inputs, (state,), (), (drift, scale, conditional_scale)),
        compile_tape(inputs, pair, (), transition),
        not uses_operations(hidden.entries, NONSMOOTH_OPERATIONS, (state,)),
        *increment,
        *_compile_hoisted(log_density, parameters, (), (state,), value_names, value_names),
        compile_tape(values, (state,), (), (initial_expr,)),
        kind,
    )


def _compile_hoisted(
    expr: Expr,
    parameters: tuple[str, ...],
    input_names: tuple[str, ...],
    columns: tuple[str, ...],
    value_names: tuple[str, ...],
    row_names: Collection[str],
) -> tuple[formula.Tape, formula.Tape]:
    """Compile a `HoistedTape`. Its preparation has the largest parts that use no `row_names`."""
    hoisted: dict[Expr, Expr] = {}
    replacements: dict[Expr, Expr] = {}

    def is_invariant(node: Expr) -> bool:
        return node.names.isdisjoint(row_names)

    def replace(node: Expr) -> Expr:
        if not is_invariant(node):
            return replacements[node]
        if node.names <= set(parameters):
            return node
        return hoisted.setdefault(node, symbol(f"$column {len(hoisted)}"))

    for node in walk_graph([expr], skip=is_invariant):
        if node.op == "sum":
            terms = list(zip(node.data[1], node.args, strict=True))
            invariant = combine_terms(
                [pair for pair in terms if is_invariant(pair[1])], node.data[0]
            )
            others = [(weight, replace(arg)) for weight, arg in terms if not is_invariant(arg)]
            replacements[node] = combine_terms(others) + replace(invariant)
        elif node.op == "product":
            factors = get_factors(node)
            invariant = multiply(pair for pair in factors if is_invariant(pair[0]))
            varying = [(replace(arg), power) for arg, power in factors if not is_invariant(arg)]
            replacements[node] = multiply(varying) * replace(invariant)
        else:
            replacements[node] = call(node.op, *map(replace, node.args)) if node.args else node
    result = replace(expr)
    return (
        compile_tape(parameters + input_names, columns, (), tuple(hoisted)),
        compile_tape(
            parameters + value_names,
            tuple(column.data for column in hoisted.values()),
            (),
            (result,),
        ),
    )
