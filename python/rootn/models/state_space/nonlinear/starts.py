"""Initial values. Blocks of rows give a crude path of the states, and Euler's scheme fits it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from rootn._native import inference as native
from rootn.arrays import Bools, Floats, Ints
from rootn.core.optimize import run_search
from rootn.core.parameters import ParameterSpace
from rootn.core.row_sum import compile_row_sum
from rootn.distributions.real import Normal
from rootn.distributions.symbolic import SymbolicDistribution
from rootn.errors import ModelError
from rootn.formula import ZERO, Expr, evaluate, substitute, symbol
from rootn.models.diffusion.coefficients import STEP, TIME, dot, format_next_name
from rootn.models.diffusion.likelihood import Likelihood
from rootn.models.state_space.data import StateSpaceData
from rootn.models.state_space.initial import draw_trial_values
from rootn.models.state_space.nonlinear.observed_states import StatePartition, partition_states
from rootn.models.state_space.observation import ExactObservation
from rootn.models.state_space.specification import StateSpaceSpecification

BLOCK_SIZES = (2, 6, 24)  # rows; the best is about the memory of the filter
MIN_BLOCK_COUNT, MAX_ROW_COUNT = 6, 6000  # enough for a start
POOLED_WEIGHT = (
    0.02  # of the average row in each block, so that a block of zero counts has a maximum
)
OFFSETS = np.concatenate([-np.logspace(9, -8, 52), [0], np.logspace(-8, 9, 52)])  # for any units
ZOOM_COUNT, SAMPLED_ROW_COUNT, CANDIDATE_COUNT = 8, 48, 32
ZOOM_TOLERANCE = 0.1  # of the mean log-density: the center is then within the rows' spread
MIN_LOG_DENSITY = -1e100  # in place of −∞, so that sums can be compared
MAX_TRIAL_EXPONENT = 2  # random starts have magnitudes of up to 10 to the power of ± this


class Evidence(NamedTuple):
    """Data that have a known distribution, given the states."""

    distribution: SymbolicDistribution
    y: Floats  # (n) or (n, columns)
    inputs: Mapping[str, Floats]

    def compute_log_densities(
        self, parameters: Mapping[str, float], state: str, candidates: Floats, rows: Any
    ) -> Floats:
        """Return (rows, candidates), with `MIN_LOG_DENSITY` where there is no density."""
        columns = {name: column[rows, None] for name, column in self.table.items()}
        expr = _build_log_density(self.distribution)
        return np.fmax(
            evaluate([expr], {**parameters, **columns, state: candidates})[0], MIN_LOG_DENSITY
        )

    def compute_log_ratios(self, *arguments: Any) -> Floats:
        """Subtract each row's maximum, so that an impossible row does not swamp the others."""
        log_densities = self.compute_log_densities(*arguments)
        return np.asarray(log_densities - log_densities.max(axis=1, keepdims=True))

    @property
    def table(self) -> dict[str, Floats]:
        columns = self.y.reshape(len(self.y), -1).T
        return {**self.inputs, **{f"$y{j}": column for j, column in enumerate(columns)}}

    @property
    def is_present(self) -> Bools:
        return ~np.isnan(self.y.reshape(len(self.y), -1)).any(axis=1)


class StartFinder:
    """Proposes initial parameters, and locates the states, for one data set."""

    def __init__(self, specification: StateSpaceSpecification, data: StateSpaceData) -> None:
        self._specification, self._data, self._space = specification, data, specification.space
        trial_values = draw_trial_values(self._space.names, self._space, 1, has_negative=False)
        self._rows = np.flatnonzero(data.is_observed)[:MAX_ROW_COUNT]
        self._profiles: dict[tuple[Any, ...], tuple[Floats, Floats]] = {}
        self._defaults = {name: float(value[0]) for name, value in trial_values.items()}

    @cached_property
    def evidence(self) -> dict[str, list[Evidence]]:
        """For each state, the data that depend on no other state, with the simplest first."""
        states = self._specification.states
        return {
            state: [
                item
                for item in self._items
                if item.distribution.names.intersection(states) == {state}
            ]
            for state in states
        }

    @cached_property
    def _items(self) -> list[Evidence]:
        specification, data = self._specification, self._data
        inputs, values = data.get_inputs(specification.uses_time), data.rows.values
        items = [
            Evidence(factor, values[:, indices[0] if len(indices) == 1 else list(indices)], inputs)
            for indices, factor in specification.observation.get_factors()
            if not isinstance(factor, ExactObservation)
        ]
        if isinstance(partition := partition_states(specification), StatePartition):
            items += _describe_increments(partition, data, inputs)
        items.sort(key=lambda item: len(item.distribution.names))
        return [item for item in items if item.is_present.any()]

    def generate_starts(self, given: Mapping[str, float]) -> Iterator[Floats]:
        """Yield a start for each block size. The `given` values replace any others."""
        values = self._solve_moments() | dict(given)
        for block_size in BLOCK_SIZES:
            starts, paths = self.estimate_paths(values, block_size)
            if len(starts) < MIN_BLOCK_COUNT and block_size > BLOCK_SIZES[0]:
                break
            for variant in self._rescale_paths(starts, paths):
                yield self._convert_to_point(
                    values | self._fit_paths(starts, variant, values) | dict(given)
                )

    def draw_starts(self, count: int, given: Mapping[str, float]) -> Iterator[Floats]:
        """Yield starts whose parameters in the states' equation are random."""
        values, rng = self._solve_moments(), np.random.default_rng(0)
        names = sorted(self._specification.coefficients.names.intersection(self._space.names))
        trial_values = draw_trial_values(names, self._space, count, has_negative=False)
        is_unbounded = dict(zip(self._space.names, np.isinf(self._space.upper), strict=True))
        steps = self._data.steps
        rate = 0.2 / np.median(np.append(steps[np.isfinite(steps) & (steps > 0)], 1))
        for k in range(count):
            exponents = rng.uniform(-1, 1, len(names)) * MAX_TRIAL_EXPONENT * (k + 1) / count
            factors = 10**exponents * rate ** rng.choice([0, 0.5, 1], len(names))
            draws = {
                name: trial_values[name][k] * (factor if is_unbounded[name] else 1)
                for name, factor in zip(names, factors, strict=True)
            }
            yield self._convert_to_point(values | draws | dict(given))

    def estimate_paths(
        self, parameters: Mapping[str, float], block_size: int = BLOCK_SIZES[1]
    ) -> tuple[Ints, dict[str, Floats]]:
        """Return the first row of each block, and there each state that has its own evidence."""
        rows = self._rows
        sequences = np.searchsorted(self._data.rows.offsets, rows, side="right")
        ranks = np.arange(len(rows)) - np.searchsorted(sequences, sequences)
        firsts = np.flatnonzero(ranks % block_size == 0)
        paths = {}
        for state, items in self.evidence.items():
            if items and len(rows):
                candidates, log_densities = self._get_profile(parameters, state)
                sums = np.add.reduceat(log_densities, firsts)
                sums += POOLED_WEIGHT * sums.mean(axis=0)
                paths[state] = candidates[sums.argmax(axis=1)]
        for column, expr in self._specification.exact_observations.items():
            if expr.op == "symbol":
                paths[expr.data] = self._data.rows.values[rows[firsts], column]
        return rows[firsts], paths

    def _get_profile(self, parameters: Mapping[str, float], state: str) -> tuple[Floats, Floats]:
        """Return candidate values of the state, and each row's log-density at them."""
        evidence = self.evidence[state][0]
        key = state, *(parameters.get(name) for name in sorted(evidence.distribution.names))
        if key not in self._profiles:
            candidates = self._find_candidates(evidence, parameters, state)
            log_densities = evidence.compute_log_ratios(parameters, state, candidates, self._rows)
            self._profiles[key] = candidates, log_densities
        return self._profiles[key]

    def _find_candidates(
        self, evidence: Evidence, parameters: Mapping[str, float], state: str
    ) -> Floats:
        """Return values of the state that span the rows' maxima, in whatever units it has."""
        coefficients = self._specification.coefficients
        row = coefficients.diffusion[coefficients.states.index(state)]
        noise = next((b for b in row if state in b.names), ZERO + 1)
        values = dict.fromkeys(noise.names, 1.0) | dict(parameters)
        rows = np.flatnonzero(evidence.is_present)
        rows = rows[np.unique(np.linspace(0, len(rows) - 1, SAMPLED_ROW_COUNT).astype(int))]
        center, sign = 0.0, 0.0
        for _ in range(ZOOM_COUNT):
            candidates = center + OFFSETS
            scales = np.broadcast_to(
                evaluate([noise], values | {state: candidates})[0], len(OFFSETS)
            )
            is_in_domain = (
                scales * (sign or scales) > 0
            )  # the state cannot cross a zero of its noise
            if not is_in_domain.any():
                return np.ones(1)
            candidates, scales = candidates[is_in_domain], scales[is_in_domain]
            log_densities = evidence.compute_log_ratios(parameters, state, candidates, rows)
            means = log_densities.mean(axis=0)
            best = len(means) - 1 - means[::-1].argmax()  # positive in a tie
            if (
                means[best] - means[np.abs(candidates - center).argmin()] < ZOOM_TOLERANCE
                and center in candidates
            ):
                break
            center, sign = candidates[best], np.sign(scales[best])
        maxima = (log_densities + POOLED_WEIGHT * means).argmax(axis=1)
        maxima = candidates[
            np.unique(np.concatenate([maxima - 1, maxima + 1]).clip(0, len(candidates) - 1))
        ]
        return np.interp(
            np.linspace(0, len(maxima) - 1, CANDIDATE_COUNT), np.arange(len(maxima)), maxima
        )

    def _solve_moments(self) -> dict[str, float]:
        """Return a value for each parameter, from the columns' moments where they determine it."""
        coefficients, values = self._specification.coefficients, dict(self._defaults)
        origin = dict.fromkeys(coefficients.states, 0)
        centered_states = [
            state
            for state, drift, row in zip(
                coefficients.states, coefficients.drift, coefficients.diffusion, strict=True
            )
            if substitute(drift, origin) is ZERO
            and any(substitute(b, origin) is not ZERO for b in row)
        ]
        for distribution, y, inputs in reversed(self._items):
            names = [name for name in self._space.names if name in distribution.names]
            states = distribution.names.intersection(coefficients.states)
            columns = {**inputs, **dict.fromkeys(centered_states, np.zeros(len(y)))}
            unknowns = [*names, *sorted(states.difference(centered_states))]
            solutions = distribution.compute_initial_values(y, None, columns, unknowns)
            for name in solutions.keys() & names:
                exprs = [
                    substitute(a.expr, {name: solutions[name]}) for a in distribution.arguments
                ]
                if states <= frozenset().union(*(expr.names for expr in exprs)):  # no loading is 0
                    values[name] = solutions[name]
        return self._space.to_dict(self._convert_to_point(values))

    def _rescale_paths(self, starts: Ints, paths: dict[str, Floats]) -> Iterator[dict[str, Floats]]:
        """Yield the paths, and then in the scale that diffusions without parameters impose."""
        yield paths
        coefficients, steps = self._specification.coefficients, np.diff(self._data.times[starts])
        rescaled = {}
        for state, row in zip(coefficients.states, coefficients.diffusion, strict=True):
            variance = dot(row, row)
            if not self.evidence[state] or variance.op != "constant" or variance is ZERO:
                continue
            if square_sum := np.square(np.diff(paths[state])[steps > 0]).sum():
                scale = (variance.data * steps[steps > 0].sum() / square_sum) ** 0.5
                rescaled[state] = scale * (paths[state] - paths[state].mean())
        if rescaled:
            yield paths | rescaled

    def _fit_paths(
        self, starts: Ints, paths: dict[str, Floats], initial_values: Mapping[str, float]
    ) -> dict[str, float]:
        """Return the parameters that the paths determine, as if they were observed."""
        specification, values = self._specification, dict[str, float]()
        rows = self._rows
        blocks = np.searchsorted(starts, rows, side="right") - 1
        for state, items in self.evidence.items():
            for item in items:
                if not (space := _select_space(self._space, item.distribution.names)):
                    continue
                table = {name: column[rows] for name, column in item.table.items()}
                term = _build_log_density(item.distribution)
                table[state] = paths[state][blocks]
                program = compile_row_sum(term, tuple(space.names), (), tuple(table))
                start = np.array([initial_values[name] for name in space.names])
                kernel = native.RowSum(program, [], tuple(table.values()))
                values |= _read_point(
                    space, native.maximize_newton(kernel, space.feasible_set, start)[1]
                )
        for state, initial in zip(specification.states, specification.initial, strict=True):
            if state in paths:
                targets = (initial.mean, paths[state][0]), (initial.sd, paths[state].std())
                values |= {expr.data: value for expr, value in targets if expr.op == "symbol"}
        return values | self._fit_equation(starts, paths)

    def _fit_equation(self, starts: Ints, paths: dict[str, Floats]) -> dict[str, float]:
        coefficients, data = self._specification.coefficients, self._data
        space = _select_space(self._space, coefficients.names)
        if len(paths) < len(coefficients.states) or not space:
            return {}
        table = {name: column[starts[:-1]] for name, column in data.rows.covariates.items()}
        table |= {TIME: data.times[starts[:-1]], STEP: np.diff(data.times[starts])}
        for state, path in paths.items():
            table |= {state: path[:-1], format_next_name(state): path[1:]}
        is_valid = (table[STEP] > 0) & np.isfinite(data.steps[starts[1:]] + sum(table.values()))
        with suppress(ModelError):  # some state has no noise of its own
            if is_valid.sum() > 1:
                table = {name: column[is_valid] for name, column in table.items()}
                kernel = Likelihood(coefficients, "euler", space).build_kernel(table)
                return _read_point(space, run_search(kernel, space, None)["theta"][0])
        return {}

    def _convert_to_point(self, values: Mapping[str, float]) -> Floats:
        """Return the values as an array, with the default in place of any on or beyond a bound."""
        space = self._space
        theta, defaults = (
            np.array([source[name] for name in space.names]) for source in (values, self._defaults)
        )
        return np.where(
            (space.lower < theta) & (theta < space.upper) & ~(space.is_scale & (theta == 0)),
            theta,
            defaults,
        )


def _describe_increments(
    partition: StatePartition, data: StateSpaceData, inputs: Mapping[str, Floats]
) -> list[Evidence]:
    """Return Euler's distribution of each observed state's increments, scaled by their steps."""
    items = []
    for state in partition.observed:
        path = state.transform(data.rows.values)
        rows = np.flatnonzero(~np.isnan(path))
        sequences = np.searchsorted(data.rows.offsets, rows, side="right")
        is_valid = (np.diff(sequences) == 0) & (np.diff(data.times[rows]) > 0)
        previous, rows = rows[:-1][is_valid], rows[1:][is_valid]
        y, roots, levels = np.full(len(path), np.nan), np.ones(len(path)), np.zeros(len(path))
        roots[rows], levels[rows] = (data.times[rows] - data.times[previous]) ** 0.5, path[previous]
        y[rows] = (path[rows] - path[previous]) / roots[rows]
        mean = symbol("$root step") * (state.drift + state.slope * symbol(state.previous_name))
        distribution = create_distribution(
            Normal, mean, dot(state.diffusion, state.diffusion) ** 0.5
        )
        items.append(
            Evidence(distribution, y, {**inputs, "$root step": roots, state.previous_name: levels})
        )
    return items


@lru_cache(maxsize=128)
def create_distribution(family: Any, *exprs: Expr) -> SymbolicDistribution:
    """Return the distribution of a class in `rn.dist`, with graphs as its arguments."""
    template: SymbolicDistribution = family()._build_symbolic(str)
    expr_by_name = dict(zip(template.exprs_by_name, exprs, strict=True))
    return template.map_arguments(lambda argument: expr_by_name[argument.name])


@lru_cache(maxsize=128)
def _build_log_density(distribution: SymbolicDistribution) -> Expr:
    y = [symbol(f"$y{j}") for j in range(distribution.column_count)]
    return distribution.build_extended_log_density(y, has_missing=True)


def _select_space(space: ParameterSpace, names: frozenset[str]) -> ParameterSpace:
    mask = np.array([name in names for name in space.names], dtype=bool)
    selected: Sequence[str] = tuple(name for name in space.names if name in names)
    inequalities = np.empty((0, len(selected) + 1))
    return ParameterSpace(
        selected, space.lower[mask], space.upper[mask], space.is_scale[mask], inequalities
    )


def _read_point(space: ParameterSpace, theta: Floats) -> dict[str, float]:
    return space.to_dict(theta) if np.isfinite(theta).all() else {}
