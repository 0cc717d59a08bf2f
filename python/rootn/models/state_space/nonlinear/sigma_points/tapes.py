"""Compiles the formulas of the sigma-point filter. `sigma_point_filter.hpp` describes each tape."""

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from rootn._native import formula
from rootn.arrays import Floats
from rootn.formula import (
    ZERO,
    Differentiator,
    Expr,
    call,
    compile_tape,
    less,
    substitute,
    symbol,
    where,
)
from rootn.formula.graph import get_factors, multiply, rewrite_graph
from rootn.models.diffusion.closed_forms import is_affine
from rootn.models.diffusion.coefficients import TIME, dot
from rootn.models.state_space.initial import InitialState
from rootn.models.state_space.specification import StateSpaceSpecification

# The names of scalars. The states' equation has its own time and covariates, from the row before.
START_TIME, IS_STEP = "$start time", "$is step"  # the latter is 0 during a burn-in
ELAPSED, DURATION, NOISE_ROOT = "$elapsed", "$duration", "$noise root"
MAX_PRODUCT_RULE_DIMENSION = 4  # 81 points; more states have the rule of degree 3
MAX_STABLE_DECAY = 2  # in one Runge-Kutta step, whose limit of stability is 2.8
MAX_SUBSTEP_COUNT = 16  # in one design
MIN_DESIGN_SIZE, DESIGN_MULTIPLE = 64, 32  # pairs of points
DESIGN_TRIAL_COUNT = 256  # a leading column is the trial whose fourth moments are closest to normal
POINT_MULTIPLE = 8  # whole SIMD packets, on any processor


class SigmaPointTapes(NamedTuple):
    step: formula.Tape
    log_density: formula.Tape
    derivatives: formula.Tape
    initial: formula.Tape
    unit_points: Floats
    weights: Floats


def format_input_name(covariate: str) -> str:
    return f"$input {covariate}"


def format_prior_names(state: str) -> tuple[str, str]:
    """Return the names of the mean and standard deviation of a state that is not given."""
    return f"$prior mean {state}", f"$prior sd {state}"


@lru_cache(maxsize=128)
def resolve_stationary_states(specification: StateSpaceSpecification) -> tuple[InitialState, ...]:
    """Give each independent Ornstein–Uhlenbeck state its exact initial distribution."""
    coefficients, result = specification.coefficients, list(specification.initial)
    states, covariance = coefficients.states, coefficients.covariance
    for i, (state, drift) in enumerate(zip(states, coefficients.drift, strict=True)):
        others = [j for j in range(len(states)) if j != i]
        if (
            result[i].kind == "stationary"
            and is_affine(drift, [state])
            and covariance[i][i].names.isdisjoint(states)
            and all(covariance[i][j] is ZERO and states[j] not in drift.names for j in others)
            and all(
                state not in coefficients.drift[j].names or result[j].kind != "stationary"
                for j in others
            )
        ):
            rate = -Differentiator()(drift, state)
            result[i] = InitialState(
                "given",
                substitute(drift, {state: 0}) / rate,
                (covariance[i][i] / (2 * rate)) ** 0.5,
            )
    return tuple(result)


@lru_cache(maxsize=128)
def compile_tapes(
    specification: StateSpaceSpecification, value_names: tuple[str, ...]
) -> SigmaPointTapes:
    states, scalars = specification.states, (*specification.space.names, *value_names)
    ends, diffusion = _build_flow(specification)
    noises = tuple(f"$noise {k}" for k in range(specification.coefficients.noise_count))
    moved = [
        x + symbol(NOISE_ROOT) * dot(row, [*map(symbol, noises)])
        for x, row in zip(ends, diffusion, strict=True)
    ]

    y = [symbol(f"$y{j}") for j in range(len(specification.columns))]
    log_density, d = specification.observation.build_extended_log_density(y, True), Differentiator()
    derivatives = log_density, *d.gradient(log_density, states), *d.hessian(log_density, states)
    priors = [
        (initial.mean, initial.sd)
        if initial.kind == "given"
        else [*map(symbol, format_prior_names(state))]
        for state, initial in zip(states, resolve_stationary_states(specification), strict=True)
    ]
    return SigmaPointTapes(
        compile_tape((*scalars, ELAPSED, DURATION, NOISE_ROOT), states + noises, (), tuple(moved)),
        compile_tape(scalars, states, (), (log_density,)),
        compile_tape(scalars + states, (), derivatives),
        compile_tape(scalars, (), tuple(itertools.chain(*zip(*priors, strict=True)))),
        *_create_rule(len(states)),
    )


def _build_flow(specification: StateSpaceSpecification) -> tuple[list[Expr], list[list[Expr]]]:
    """Return the states after one Runge-Kutta step of the drift, and the diffusion there."""
    coefficients, h = specification.coefficients, symbol(DURATION)
    states, inputs = (
        coefficients.states,
        {name: symbol(format_input_name(name)) for name in coefficients.covariates},
    )

    kinds = [initial.kind for initial in resolve_stationary_states(specification)]

    def evaluate_at(expr: Expr, index: int, point: Sequence[Expr], fraction: float) -> Expr:
        time = symbol(START_TIME) + symbol(IS_STEP) * (symbol(ELAPSED) + fraction * h)
        values = {**inputs, TIME: time, **dict(zip(states, point, strict=True))}
        expr = substitute(_extend_roots(expr, states), values)
        is_frozen = kinds[index] != "stationary" and "stationary" in kinds
        return where(symbol(IS_STEP), expr, 0) if is_frozen else expr

    starts = [*map(symbol, states)]
    ends, slopes = starts, starts
    for fraction, weight in (0, 1 / 6), (0.5, 1 / 3), (0.5, 1 / 3), (1, 1 / 6):
        point = [x + fraction * h * slope for x, slope in zip(starts, slopes, strict=True)]
        slopes = [evaluate_at(a, i, point, fraction) for i, a in enumerate(coefficients.drift)]
        ends = [x + weight * h * slope for x, slope in zip(ends, slopes, strict=True)]
    for i, row in enumerate(coefficients.jacobian):  # an unstable step would attract the optimiser
        if row[i].names.issubset(specification.space.names):
            ends[i] += where(less(-row[i] * h, MAX_STABLE_DECAY), 0, math.nan)
    return ends, [
        [evaluate_at(b, i, ends, 1) for b in row] for i, row in enumerate(coefficients.diffusion)
    ]


def _extend_roots(expr: Expr, states: Sequence[str]) -> Expr:
    """Make a root of the states 0 where its argument is negative, as it can be at a sigma point."""

    def clip_bases(_: Expr, node: Expr) -> Expr:
        if node.op != "product":
            return node
        return multiply(
            (
                call("max", base, 0)
                if power > 0 and power % 1 and not base.names.isdisjoint(states)
                else base,
                power,
            )
            for base, power in get_factors(node)
        )

    return rewrite_graph(expr, clip_bases)


@lru_cache(maxsize=32)
def create_design(state_count: int, noise_count: int, substep_count: int) -> Floats:
    """Return antithetic points with orthonormal columns: the states, then each substep's noises.

    The noise's path is built by bisection, so that more substeps refine the same paths.
    """
    from scipy.special import ndtri

    count = DESIGN_MULTIPLE * math.ceil(
        max(MIN_DESIGN_SIZE, state_count + noise_count * MAX_SUBSTEP_COUNT) / DESIGN_MULTIPLE
    )
    rng, quantiles = np.random.default_rng(0), ndtri(0.5 + (np.arange(count) + 0.5) / (2 * count))
    columns = np.empty((count, 0))
    for index in range(state_count + noise_count * substep_count):
        trial_count = DESIGN_TRIAL_COUNT if index < state_count + 2 * noise_count else 1
        trials = rng.permuted(np.tile(quantiles, (trial_count, 1)), axis=1) * rng.choice(
            [-1, 1], (trial_count, count)
        )
        trials -= trials @ columns @ columns.T / count
        trials /= np.sqrt(np.mean(trials**2, axis=1, keepdims=True))
        errors = [
            np.mean(trials**4, axis=1, keepdims=True) - 3,
            trials**3 @ columns / count,
            3**0.5 * (trials**2 @ columns**2 / count - 1),
            trials @ columns**3 / count,
        ]
        columns = np.column_stack(
            [columns, trials[np.square(np.hstack(errors)).sum(axis=1).argmin()]]
        )
    details = columns[:, state_count:].reshape(count, substep_count, noise_count)
    noises = details[:, :1]
    while (size := noises.shape[1]) < substep_count:
        halves = [noises + sign * details[:, size : 2 * size] for sign in (1, -1)]
        noises = np.stack(halves, axis=2).reshape(count, 2 * size, noise_count) / math.sqrt(2)
    points = np.column_stack([columns[:, :state_count], noises.reshape(count, -1)])
    return np.vstack([points, -points])


def _create_rule(dimension: int) -> tuple[Floats, Floats]:
    """Return points and positive weights that integrate the standard normal distribution."""
    if dimension <= MAX_PRODUCT_RULE_DIMENSION:
        signs = np.array([*itertools.product([-1, 0, 1], repeat=dimension)])
        points, weights = math.sqrt(3) * signs, np.where(signs, 1 / 6, 2 / 3).prod(axis=1)
    else:
        points = math.sqrt(dimension) * np.vstack([np.eye(dimension), -np.eye(dimension)])
        weights = np.full(len(points), 1 / len(points))
    padding = -len(weights) % POINT_MULTIPLE
    return np.pad(points, ((0, padding), (0, 0))), np.pad(weights, (0, padding))
