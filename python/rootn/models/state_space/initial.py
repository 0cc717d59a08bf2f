"""The distribution of the states at the first row of each sequence."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from rootn.arrays import Bools, Floats
from rootn.core.parameters import ParameterSpace
from rootn.distributions.base import Distribution
from rootn.distributions.real import Normal
from rootn.distributions.symbolic import SymbolicDistribution
from rootn.errors import ModelError, format_list, suggest_name
from rootn.formula import ZERO, Expr, Formula, evaluate, parse, substitute, symbol
from rootn.models.diffusion.coefficients import Coefficients
from rootn.validation import validate_float, validate_mapping

KEYWORDS = ("auto", "stationary", "diffuse")
TRIAL_POINT_COUNT = 64
ZERO_TOLERANCE = 1e-7  # of an eigenvalue's real part, relative to the largest entry of the matrix


class InitialState(NamedTuple):
    """How one state starts. Given states are independent of each other and of the rest."""

    kind: Literal["auto", "stationary", "diffuse", "given"]  # "auto" only before `resolve_initial`
    mean: Expr = ZERO  # of a given state, in the parameters and the covariates
    sd: Expr = ZERO  # 0 for a known value
    is_automatic: bool = False  # whether `kind` was "auto"


class InitialArgument(NamedTuple):
    """The parsed argument `initial`."""

    states: tuple[InitialState, ...]
    formulas: list[Formula]
    distributions: list[SymbolicDistribution]  # they bound their parameters
    argument: Any  # a copy that can be serialised


def read_initial(initial: Any, states: Sequence[str]) -> InitialArgument:
    """Validate the argument `initial`."""
    if isinstance(initial, Mapping):
        entries = validate_mapping("initial", initial)
        if entries.keys() != set(states):
            raise ModelError(
                f"initial has entries for {format_list(entries) or 'no state'}, but needs one for "
                f"each of the states {format_list(states)}."
            )
    elif isinstance(initial, str) and initial not in KEYWORDS:
        raise ModelError(
            f"initial is {initial!r}, but must be 'auto', 'stationary' or 'diffuse'."
            f"{suggest_name(initial, KEYWORDS)} For a formula, write {{{states[0]!r}: formula}}."
        )
    else:
        entries = dict.fromkeys(states, initial)
    initial_states, formulas, distributions = [], [], []
    for state in states:
        entry = entries[state]
        if isinstance(entry, Normal):
            distribution = entry._build_symbolic(lambda name, x=state: f"{x}.{name}")  # type: ignore[misc]
            distributions.append(distribution)
            formulas += [argument.formula for argument in distribution.arguments]
            mean, sd = distribution.exprs
            initial_states.append(InitialState("given", mean, sd))
        elif isinstance(entry, Distribution):
            raise ModelError(f"The initial distribution of {state} must be a rn.dist.Normal.")
        elif isinstance(entry, str) and entry in KEYWORDS:
            initial_states.append(InitialState(entry))  # type: ignore[arg-type]
        else:
            if not isinstance(entry, str):
                entries[state] = validate_float(f"initial[{state!r}]", entry)
            formulas.append(parse(entries[state]))
            initial_states.append(InitialState("given", formulas[-1].expr))
    for formula in formulas:
        if not set(states).isdisjoint(formula.names):
            raise ModelError(f"The initial value {formula.text} cannot depend on a state.")
    argument = entries if isinstance(initial, Mapping) else entries[states[0]]
    return InitialArgument(tuple(initial_states), formulas, distributions, argument)


def resolve_initial(
    initial: Sequence[InitialState], coefficients: Coefficients, space: ParameterSpace
) -> tuple[InitialState, ...]:
    """Substitute the fixed parameters, and replace "auto" by "stationary" or "diffuse".

    The stationary states' equations use no other state.
    """
    kinds = [state.kind for state in initial]
    if not {"auto", "stationary"}.isdisjoint(kinds):
        depends_on = _find_dependencies(coefficients)
        is_transient = np.array([kind in ("diffuse", "given") for kind in kinds])
        is_transient |= ~_find_reverting_states(coefficients, space, depends_on)
        for i in np.flatnonzero((depends_on & is_transient).any(axis=1)).tolist():
            if kinds[i] == "stationary":
                raise ModelError(
                    f"initial is 'stationary' for {coefficients.states[i]}, but it does not revert "
                    "to a mean, or it depends on a state that is not stationary. Use 'diffuse', or "
                    "give its initial value."
                )
            kinds[i] = "diffuse" if kinds[i] == "auto" else kinds[i]
    return tuple(
        InitialState(
            "stationary" if kind == "auto" else kind,
            substitute(state.mean, space.fixed),
            substitute(state.sd, space.fixed),
            state.kind == "auto",
        )
        for kind, state in zip(kinds, initial, strict=True)
    )


def draw_trial_values(
    names: Sequence[str], space: ParameterSpace, count: int, has_negative: bool = True
) -> dict[str, Floats]:
    """Return repeatable generic values of order 1 for each name, within any bounds that it has."""
    rng, values = np.random.default_rng(0), {}
    bounds = dict(zip(space.names, zip(space.lower, space.upper, strict=True), strict=True))
    for name in names:
        lower, upper = bounds.get(name, (-np.inf, np.inf))
        fractions = rng.uniform(0.2, 0.9, count)
        if np.isfinite(lower) and np.isfinite(upper):
            values[name] = lower + fractions * (upper - lower)
        elif np.isfinite(lower) or np.isfinite(upper):
            values[name] = lower + fractions if np.isfinite(lower) else upper - fractions
        else:
            is_negative = has_negative & (rng.random(count) < np.linspace(0, 1, count))
            values[name] = np.where(is_negative, -fractions, fractions)
    return values


def _find_dependencies(coefficients: Coefficients) -> Bools:
    """Return (m, m): whether state i is state j, or depends on it through any chain of formulas."""
    states = coefficients.states
    depends_on = np.eye(len(states), dtype=bool)
    for i, (drift, row) in enumerate(zip(coefficients.drift, coefficients.diffusion, strict=True)):
        names = drift.names.union(*(entry.names for entry in row))
        depends_on[i] |= [state in names for state in states]
    return np.linalg.matrix_power(depends_on, len(states)).astype(bool)


def _find_reverting_states(
    coefficients: Coefficients, space: ParameterSpace, depends_on: Bools
) -> Bools:
    """Return the states whose group of mutually dependent states can have a stable drift."""
    states, jacobian = coefficients.states, coefficients.jacobian
    values = draw_trial_values(sorted(coefficients.names), space, TRIAL_POINT_COUNT)
    is_reverting = np.zeros(len(states), dtype=bool)
    for group in {tuple(np.flatnonzero(row).tolist()) for row in depends_on & depends_on.T}:
        entries = [jacobian[i][j] for i in group for j in group]
        matrices = evaluate(entries, values).T.reshape(-1, len(group), len(group))
        matrices = matrices[np.isfinite(matrices).all(axis=(1, 2))]
        rates = -np.linalg.eigvals(matrices).real
        tolerance = ZERO_TOLERANCE * np.abs(matrices).max(axis=(1, 2))[:, None]
        is_stable = (rates > tolerance).all(axis=1)
        if any(entry.names for entry in entries):
            # A large random matrix is seldom stable, so necessary conditions stand in for that.
            has_valid_signs = (rates.sum(axis=1) > tolerance[:, 0]) & (np.linalg.det(-matrices) > 0)
            is_stable |= has_valid_signs & (np.abs(rates) > tolerance).all(axis=1)
        is_reverting[list(group)] = is_stable.any() and not is_geometric(coefficients, group[0])
    return is_reverting


def is_geometric(coefficients: Coefficients, index: int) -> bool:
    """Whether the state's drift and diffusion are proportional to it, so its logarithm drifts."""
    state = coefficients.states[index]
    entries = [coefficients.drift[index], *coefficients.diffusion[index]]
    return any(entry is not ZERO for entry in entries[1:]) and all(
        state not in (entry / symbol(state)).names for entry in entries
    )
