"""Measures the bias of Euler's step in a jump model by simulation, and removes it.

From each observed state, one step of the process and one of Euler's approximation are drawn with
the same random numbers. Euler's has a mean score of 0. So the difference of their scores estimates
the bias, with far less noise than the score of the process alone.
"""

import math
from copy import deepcopy
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from rootn.arrays import Floats, Ints
from rootn.core.parameters import ParameterSpace
from rootn.distributions.symbolic import SymbolicDistribution
from rootn.errors import EstimationError, ModelError
from rootn.formula import Expr, call, evaluate, substitute, symbol
from rootn.models.diffusion.coefficients import STEP, TIME, Coefficients, Jumps, format_next_name
from rootn.models.diffusion.jumps.kernel import build_jump_kernel
from rootn.models.diffusion.likelihood import Likelihood
from rootn.models.diffusion.refinement import MAX_ERROR
from rootn.models.diffusion.schemes.density import Table, split_table
from rootn.models.diffusion.simulation.moment_step import AUXILIARY_PREFIX
from rootn.models.diffusion.simulation.paths import simulate_paths

# Distances are in standard errors of the estimate.
NOISE_MULTIPLE = 2  # the reported error includes this many Monte Carlo standard errors
SCORE_STEP = 1e-4  # of the differences that give the scores
TARGET_NOISE = 0.04
JACOBIAN_STEP = 3.0  # with the noise below, the Jacobian's error is about 3%
JACOBIAN_NOISE = 0.07
MAX_JACOBIAN_ERROR = 0.03  # relative; with less, the identity serves
MAX_RELATIVE_JACOBIAN_STEP = 0.3  # of the distance to a bound, or of a scale
MAX_JACOBIAN_DISTANCE = 5.0  # after the estimate has moved further, the Jacobian is renewed
MAX_FINAL_STEP = 0.7  # which the Jacobian's error then changes by 0.02
MAX_ITERATIONS = 8

# The first sample has at least this many steps and jumps, so that its variance is reliable.
MIN_SAMPLE_SIZE, MIN_SAMPLE_JUMPS = 4096, 100
CHUNK_SIZE = 100_000  # steps simulated at once, which bounds the memory
MAX_SAMPLE_SIZE = 4_000_000  # several seconds

_FAILURE_MESSAGE = (
    f"The bias from the time step cannot be brought under {MAX_ERROR} standard errors: {{}}. Use a "
    "shorter step, or accept the bias with scheme='euler'."
)


class Correction(NamedTuple):
    """Under the process at θ, Euler's contrast has its maximum at offset + jacobian θ."""

    offset: Floats
    jacobian: Floats
    reference: Floats  # the θ at which this is linearised


class _Shift(NamedTuple):
    """The mean change of Euler's estimate from Euler's steps to those of the process."""

    mean: Floats
    covariance: Floats  # of the Monte Carlo error, for a sample of one step


def correct_euler_bias(
    likelihood: Likelihood, table: Table, estimate: Floats, inverse_hessian: Floats, cov: Floats
) -> tuple[Correction | None, Floats]:
    """Return the correction of Euler's `estimate`, or None if it needs none, and the error left.

    The error is in standard errors. Raise EstimationError if it cannot be made small enough.
    """
    sampler = _ShiftSampler(likelihood, table, estimate, inverse_hessian)
    jacobian: Floats = np.eye(len(estimate))
    theta, jacobian_theta = estimate, None
    size = sampler.min_sample_size
    for _ in range(MAX_ITERATIONS):
        shift = sampler.measure_shift(theta, estimate, size)
        distances = _standardize(np.outer(shift.mean, shift.mean), jacobian, cov)
        unit_noise = _standardize(shift.covariance, jacobian, cov)
        errors = NOISE_MULTIPLE * unit_noise / math.sqrt(size)
        required_size = float(unit_noise.max() / TARGET_NOISE) ** 2
        if not required_size < MAX_SAMPLE_SIZE:
            raise EstimationError(_FAILURE_MESSAGE.format("its simulation is too noisy"))
        if theta is estimate:
            if (distances + errors).max() < MAX_ERROR:
                return None, distances + errors
            # The Jacobian differs from the identity by about the scores' relative difference.
            distortion = unit_noise.max() / math.sqrt(sampler.row_count)
            total_errors = errors + distortion * distances.max()
            if distortion < MAX_JACOBIAN_ERROR and total_errors.max() < MAX_ERROR:
                return Correction(shift.mean, jacobian, estimate - shift.mean), total_errors
        elif jacobian_theta is None or (
            _standardize(np.outer(*[jacobian @ (theta - jacobian_theta)] * 2), jacobian, cov).max()
            > MAX_JACOBIAN_DISTANCE
        ):
            jacobian_size = required_size * (TARGET_NOISE / JACOBIAN_NOISE) ** 2
            jacobian, jacobian_theta = sampler.measure_jacobian(theta, cov, jacobian_size), theta
        is_precise = errors.max() < MAX_ERROR
        if not is_precise and (distances - errors).max() < MAX_JACOBIAN_DISTANCE:
            size = math.ceil(required_size)
        if theta is estimate and not is_precise and (distances - errors).max() < MAX_ERROR:
            continue  # a larger sample may show that no correction is needed
        theta = sampler.limit_step(theta, -np.linalg.solve(jacobian, shift.mean))
        if jacobian_theta is not None and is_precise and distances.max() < MAX_FINAL_STEP:
            return Correction(estimate - jacobian @ theta, jacobian, theta), errors
    raise EstimationError(_FAILURE_MESSAGE.format("its correction by simulation does not converge"))


def _standardize(second_moments: Floats, jacobian: Floats, cov: Floats) -> Floats:
    """Map the second moments of a change of Euler's estimate to standard errors of θ."""
    inverse = np.linalg.inv(jacobian)
    squares, variances = (np.diag(inverse @ S @ inverse.T) for S in (second_moments, cov))
    return np.sqrt(np.abs(squares) / np.where(variances > 0, variances, np.inf))  # 0 on a bound


class _ShiftSampler:
    """Simulates steps from the observed rows, and scores them at Euler's estimate."""

    def __init__(
        self, likelihood: Likelihood, table: Table, estimate: Floats, inverse_hessian: Floats
    ) -> None:
        self._likelihood, self._estimate, self._inverse = likelihood, estimate, inverse_hessian
        self._scalars, self._columns = split_table(table)
        coefficients, space = likelihood.coefficients, likelihood.space
        self.row_count = len(self._columns[coefficients.states[0]])
        expected_count = symbol(STEP) * coefficients.require_jumps().intensity
        jump_rate = float(evaluate([expected_count], {**table, **space.to_dict(estimate)}).mean())
        size_for_jumps = MIN_SAMPLE_JUMPS / max(jump_rate, 1 / self.row_count)
        self.min_sample_size = math.ceil(min(max(MIN_SAMPLE_SIZE, size_for_jumps), CHUNK_SIZE))

    def limit_step(self, theta: Floats, step: Floats) -> Floats:
        """Take the step, but change no distance to a bound by over a half."""
        space = self._likelihood.space
        return np.clip(theta + step, (theta + space.lower) / 2, (theta + space.upper) / 2)

    def measure_shift(self, theta: Floats, euler_theta: Floats, size: int) -> _Shift:
        """Compare `size` steps of the process at `theta` with Euler's at `euler_theta`."""
        rng, p = np.random.default_rng(0), len(theta)
        total, products = np.zeros(p), np.zeros((p, p))
        all_rows = np.resize(rng.permutation(self.row_count), size)
        for rows in np.array_split(all_rows, math.ceil(size / CHUNK_SIZE)):
            differences = self._simulate_score_differences(theta, euler_theta, rows, rng)
            total += differences.sum(axis=0)
            products += differences.T @ differences
        mean, factor = total / size, self.row_count * self._inverse
        return _Shift(factor @ mean, factor @ (products / size - np.outer(mean, mean)) @ factor)

    def measure_jacobian(self, theta: Floats, cov: Floats, size: float) -> Floats:
        """Differentiate Euler's estimate by θ, along the principal axes of its covariance."""
        space, size = self._likelihood.space, max(math.ceil(size), self.min_sample_size)
        free = np.flatnonzero(np.diag(cov) > 0)
        steps = np.zeros((len(theta), len(free)))
        steps[free] = JACOBIAN_STEP * np.linalg.cholesky(cov[np.ix_(free, free)])
        room = np.min(
            [
                bound
                for point in (theta, self._estimate)
                for bound in (
                    point - space.lower,
                    space.upper - point,
                    np.where(space.is_scale, np.abs(point), np.inf),
                )
            ],
            axis=0,
        )
        excess = np.abs(steps[free]) / (MAX_RELATIVE_JACOBIAN_STEP * room[free, None])
        steps /= np.maximum(excess.max(axis=0), 1)
        center = self.measure_shift(theta, self._estimate, size).mean
        changes = [
            self.measure_shift(theta + step, self._estimate + step, size).mean - center
            for step in steps.T
        ]
        jacobian = np.eye(len(theta))
        jacobian[:, free] += np.array(changes).T @ np.linalg.inv(steps[free])
        return jacobian

    def _simulate_score_differences(
        self, theta: Floats, euler_theta: Floats, rows: Ints, rng: np.random.Generator
    ) -> Floats:
        coefficients, space = self._likelihood.coefficients, self._likelihood.space
        table = self._scalars | {name: column[rows] for name, column in self._columns.items()}
        try:
            ends = _simulate_coupled_steps(coefficients, space, table, theta, euler_theta, rng)
        except ModelError as error:
            raise EstimationError(_FAILURE_MESSAGE.format("the fitted model explodes")) from error
        both = self._scalars | {name: np.tile(table[name], 2) for name in self._columns}
        for i, x in enumerate(coefficients.states):
            both[format_next_name(x)] = ends[:, i :: len(coefficients.states)].T.ravel()
        kernel: Any = build_jump_kernel(self._likelihood, both)

        def compute_term_differences(point: Floats) -> Floats:
            terms = kernel.terms(point)
            return terms[: len(rows)] - terms[len(rows) :]

        # The error of a forward difference nearly cancels between the two steps.
        estimate, center = self._estimate, compute_term_differences(self._estimate)
        signs = np.where(space.upper - estimate < estimate - space.lower, -1, 1)
        steps = SCORE_STEP * signs * np.sqrt(np.diag(self._inverse))
        differences = np.zeros((len(rows), len(steps)))
        for j in np.flatnonzero(steps):
            point = estimate + np.diag(steps)[j]
            differences[:, j] = (compute_term_differences(point) - center) / steps[j]
        return differences


def _simulate_coupled_steps(
    coefficients: Coefficients,
    space: ParameterSpace,
    table: Table,
    theta: Floats,
    euler_theta: Floats,
    rng: np.random.Generator,
) -> Floats:
    """Return the states after each row's step: those of the process, then Euler's."""
    states = coefficients.states
    variables = [name for name in table if name in (*states, TIME, *coefficients.covariates)]
    system = _build_coupled_system(coefficients, tuple(space.names))
    inputs = {_format_euler_name(STEP): table[STEP], **space.to_dict(theta)}
    inputs |= {name: table[name] for name in coefficients.covariates}
    inputs |= {_format_euler_name(name): table[name] for name in variables}
    inputs |= zip(map(_format_euler_name, space.names), euler_theta, strict=True)
    starts = np.column_stack([table[x] for x in states] * 2)

    def draw_sizes(values: dict[str, Floats]) -> Floats:
        """Thin the candidate jumps to each intensity, and draw both sizes from one stream."""
        count = len(values[TIME])
        intensities = evaluate(system.intensities, values)
        is_kept = rng.random((count, 1)) * intensities.max(axis=0) < intensities
        stream, sizes = rng.spawn(1)[0], []
        for size, mask in zip(system.sizes, is_kept, strict=True):
            size.validate_arguments(values)
            sizes.append(
                size.sample(values, (count, 1), deepcopy(stream)).reshape(count, -1) * mask
            )
        return np.hstack(sizes)

    parameters = np.column_stack([np.broadcast_to(v, len(starts)) for v in inputs.values()])
    paths = simulate_paths(
        system.coefficients,
        ParameterSpace.declare(tuple(inputs)),
        parameters,
        starts,
        np.array([0.0, 1.0]),
        {},
        rng,
        draw_sizes=draw_sizes,
    )
    return paths[:, 1]


class _CoupledSystem(NamedTuple):
    """The process and Euler's approximation, over a step that is scaled to a duration of 1."""

    coefficients: Coefficients  # with the larger of the two intensities
    intensities: list[Expr]
    sizes: list[SymbolicDistribution]


@lru_cache(maxsize=32)
def _build_coupled_system(
    coefficients: Coefficients, parameters: tuple[str, ...]
) -> _CoupledSystem:
    jumps, states = coefficients.require_jumps(), coefficients.states
    h = symbol(_format_euler_name(STEP))  # the simulator uses `STEP` for its substeps
    frozen = {
        name: symbol(_format_euler_name(name))
        for name in (*states, TIME, *coefficients.covariates, *parameters)
    }
    substitutions = {TIME: frozen[TIME] + h * symbol(TIME)}, frozen
    intensities = [h * substitute(jumps.intensity, values) for values in substitutions]
    system = Coefficients(
        (*states, *(AUXILIARY_PREFIX + x for x in states)),
        (),
        tuple(h * substitute(a, values) for values in substitutions for a in coefficients.drift),
        tuple(
            tuple(h**0.5 * substitute(b, values) for b in row)
            for values in substitutions
            for row in coefficients.diffusion
        ),
        Jumps(call("max", *intensities), jumps.size),
    )
    return _CoupledSystem(system, intensities, [jumps.size.substitute(v) for v in substitutions])


def _format_euler_name(name: str) -> str:
    """Return the name of Euler's value of a parameter, or of a variable at the step's start."""
    return f"$euler {name}"
