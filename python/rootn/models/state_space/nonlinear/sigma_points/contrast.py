"""The likelihood of several nonlinear states, by sigma points that a particle filter checks."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rootn._native import nonlinear_filters as native
from rootn.arrays import Bools, Floats, Ints
from rootn.errors import DataError, EstimationError
from rootn.formula import evaluate
from rootn.models.diffusion.coefficients import TIME
from rootn.models.diffusion.contrast import Selection
from rootn.models.diffusion.refinement import read_reference
from rootn.models.diffusion.schemes.numerical import Reference
from rootn.models.state_space.marginals import NormalMarginals, StateMixture
from rootn.models.state_space.nonlinear.contrast import FilterContrast, Level
from rootn.models.state_space.nonlinear.predictions import ColumnMixture, Predictions
from rootn.models.state_space.nonlinear.sigma_points import tapes as names
from rootn.models.state_space.nonlinear.sigma_points.particles import (
    MAX_SHIFT,
    MIN_PARTICLE_COUNT,
    ParticleScore,
    estimate_score,
)
from rootn.models.state_space.nonlinear.sigma_points.smoother import GaussianStates
from rootn.results.marginals import Marginals

SUBSTEP_COUNT = 2  # in a typical step, at level 0
MAX_PART_LENGTH = 1.5  # in typical steps; a longer step is divided
DIFFUSE_SD_FACTOR = 10  # a diffuse state's prior over its spread, if the observations use it
BURN_IN_DURATION, MAX_BURN_IN_STEP_COUNT = 6, 300  # in relaxation times; in typical steps
MAX_CORRECTION_COUNT = 5
CORRECTION_RADIUS = 10  # in standard errors; far beyond it, the correction is constant
PREDICTION_POINT_COUNT, PREDICTION_SPREAD = 256, 1.6  # the points then reach 4.6 sd


class SigmaPointRows(NamedTuple):
    design: Floats
    values: Floats
    steps: Floats
    part_counts: Ints
    is_first: Bools
    is_observed: Bools
    is_conditioned: Bools


class StatePrior(NamedTuple):
    """Where the states that are not given start. A burn-in then makes them stationary."""

    means: Floats
    sds: Floats
    burn_in: float = 0.0


@dataclass(eq=False)
class SigmaPointLevel(Level):
    problem: native.SigmaPointProblem
    rows: SigmaPointRows
    prior: StatePrior
    is_corrected: bool = False


class SigmaPointContrast(FilterContrast[SigmaPointLevel]):
    IS_EXACT_IN_LIMIT = False

    @property
    def method(self) -> str:
        is_corrected = "_solution" in self.__dict__ and self._solution.level.is_corrected
        return "particle" if is_corrected else "sigma-point"

    def measure_error(self, theta: Floats) -> Floats:
        return self._errors

    @cached_property
    def _errors(self) -> Floats:
        level = self._solution.level
        if self.specification.method == "sigma-point" and level.selection.results:
            return self._check_maximum(level, MIN_PARTICLE_COUNT).shifts
        return level.selection.errors

    def estimate_states(self, theta: Floats, is_smoothed: bool) -> Marginals:
        states = self._get_states(theta)
        means, covariances = states.smooth() if is_smoothed else states[2:4]
        return NormalMarginals(means, np.sqrt(np.diagonal(covariances, 0, 1, 2).clip(min=0)))

    def sample_states(self, theta: Floats, count: int, rng: np.random.Generator) -> Floats:
        return self._get_states(theta).draw_paths(count, rng)

    def compute_final_state(self, theta: Floats) -> StateMixture:
        states = self._get_states(theta)
        return StateMixture(np.ones(1), states.filtered_means[-1:], states.filtered_covariances[-1])

    def predict_observations(self, theta: Floats) -> Predictions:
        specification, level = self.specification, self._get_level(theta)
        points, weights = self._get_states(theta).create_predicted_points(
            PREDICTION_POINT_COUNT, PREDICTION_SPREAD
        )
        inputs = self.data.get_inputs(specification.uses_time)
        values = self.space.to_dict(theta) | {name: z[:, None] for name, z in inputs.items()}
        values |= dict(zip(specification.states, points, strict=True))
        marginals = specification.observation.get_marginals()
        columns = [ColumnMixture(marginal, weights, values) for marginal in marginals]
        return Predictions(columns, level.rows.is_conditioned)

    def _get_states(self, theta: Floats) -> GaussianStates:
        return GaussianStates.from_problem(self._get_level(theta).problem, theta)

    def _generate_starts(self, given: Mapping[str, float]) -> Iterable[Floats]:
        """A state that has no column of its own has no path, so random starts are needed too."""
        random_starts = self._start_finder.draw_starts(2 * self.RANDOM_START_COUNT, given)
        is_complete = all(self._start_finder.evidence.values())
        return itertools.chain(
            super()._generate_starts(given), [] if is_complete else random_starts
        )

    def _needs_more_searches(self, level: SigmaPointLevel) -> bool:
        return not all(self._start_finder.evidence.values())

    @cached_property
    def _typical_step(self) -> float:
        steps = self.data.steps[np.isfinite(self.data.steps) & (self.data.steps > 0)]
        return float(np.median(steps)) if len(steps) else 1.0

    def _create_level(
        self, index: int, theta: Floats, previous: SigmaPointLevel | None
    ) -> SigmaPointLevel:
        return self._create_with_prior(
            index, theta, previous.prior if previous else self._guess_prior(theta)
        )

    def _refine(self, pilot: SigmaPointLevel, reference: Reference) -> SigmaPointLevel:
        return super()._refine(self._revise_prior(pilot, reference.theta), reference)

    def _refine_at_point(
        self, theta: Floats, first: SigmaPointLevel | None = None
    ) -> SigmaPointLevel:
        return super()._refine_at_point(
            theta, self._revise_prior(self._create_level(0, theta, None), theta)
        )

    def _create_with_prior(self, index: int, theta: Floats, prior: StatePrior) -> SigmaPointLevel:
        specification, data = self.specification, self.data
        is_first = np.isinf(data.steps)
        previous = np.arange(len(data)) - ~is_first
        values = {f"$y{j}": column for j, column in enumerate(data.rows.values.T)}
        values |= data.get_inputs(specification.uses_time)
        values |= {
            names.format_input_name(name): z[previous] for name, z in data.rows.covariates.items()
        }
        values |= {names.START_TIME: data.times[previous], names.IS_STEP: 1.0 - is_first}
        for state, mean, sd in zip(specification.states, prior.means, prior.sds, strict=True):
            is_wide = (
                state in specification.diffuse_states and state in specification.observation.names
            )
            moments = (
                np.full(len(data), mean),
                np.full(len(data), sd * (DIFFUSE_SD_FACTOR if is_wide else 1)),
            )
            values |= dict(zip(names.format_prior_names(state), moments, strict=True))

        steps = np.where(is_first, prior.burn_in, data.steps)
        substep_count = min(SUBSTEP_COUNT * 2**index, names.MAX_SUBSTEP_COUNT)
        counts = np.ceil(steps / (MAX_PART_LENGTH * self._typical_step)).astype(int) * (
            SUBSTEP_COUNT * 2**index // substep_count
        )
        design = names.create_design(
            len(specification.states), specification.coefficients.noise_count, substep_count
        )
        totals = np.append(0, np.cumsum(np.count_nonzero(~np.isnan(data.rows.values), axis=1)))
        earlier_counts = totals[:-1] - np.repeat(
            totals[data.rows.offsets[:-1]], np.diff(data.rows.offsets)
        )
        is_conditioned = earlier_counts < len(specification.diffuse_states)
        rows = SigmaPointRows(
            design,
            np.column_stack([*values.values()]),
            steps,
            counts,
            is_first,
            data.is_observed,
            is_conditioned,
        )
        tapes = names.compile_tapes(specification, tuple(values))
        problem = native.SigmaPointProblem(tapes, rows)
        empty = np.empty(0), np.empty(0), np.empty((0, 0)), np.empty((0, 0))
        sigma_filter = native.SigmaPointFilter(problem, *empty, 0.0)
        terms, error = sigma_filter.terms(theta), None
        if np.isnan(terms[row := int(np.isnan(terms).argmax())]):
            error = DataError(
                f"The observation at {data.rows.format_row_label(row)} is "
                f"impossible under {self.space.format_point(theta)}: it has no density at the "
                "predicted states, or these diverge. Correct it, or give rn.MLE(start=...)."
            )
        term_rows = np.flatnonzero(data.is_observed)
        return SigmaPointLevel(
            index, sigma_filter, self.space, theta, terms, term_rows, error, problem, rows, prior
        )

    def _guess_prior(self, theta: Floats) -> StatePrior:
        """A state without a path has the others' spread, and their level if they are positive."""
        paths = self._start_finder.estimate_paths(self.space.to_dict(theta))[1]
        pooled = np.concatenate([*paths.values()] or [np.array([0.0, 2.0])])
        default = pooled if pooled.min() > 0 else pooled - pooled.mean()
        columns = [paths.get(state, default) for state in self.specification.states]
        return StatePrior(
            np.array([x.mean() for x in columns]), np.array([x.std() or 1 for x in columns])
        )

    def _revise_prior(self, level: SigmaPointLevel, theta: Floats) -> SigmaPointLevel:
        """Start from the moments of the filtered states, with a burn-in if they are stable."""
        specification = self.specification
        states = GaussianStates.from_problem(level.problem, theta)
        means, variances = states.filtered_means, np.diagonal(states.filtered_covariances, 0, 1, 2)
        if np.isnan(means).any():
            return level
        prior = StatePrior(
            means.mean(axis=0), np.sqrt(means.var(axis=0) + np.median(variances, axis=0))
        )
        if indices := [
            i
            for i, x in enumerate(names.resolve_stationary_states(specification))
            if x.kind == "stationary"
        ]:
            values = {
                **self.space.to_dict(theta),
                **self.data.rows.covariates,
                TIME: self.data.times,
            }
            values |= dict(zip(specification.states, means.T, strict=True))
            jacobian = specification.coefficients.jacobian
            entries = evaluate([jacobian[i][j] for i in indices for j in indices], values)
            matrix = np.nan_to_num(entries.mean(axis=1)).reshape(len(indices), -1)
            rate = -np.linalg.eigvals(matrix).real.max()
            if rate * MAX_BURN_IN_STEP_COUNT * self._typical_step > BURN_IN_DURATION:
                revised = self._create_with_prior(
                    0, theta, prior._replace(burn_in=BURN_IN_DURATION / rate)
                )
                if not revised.error:
                    return revised
        revised = self._create_with_prior(0, theta, prior)
        return level if revised.error else revised

    def _check_maximum(self, level: SigmaPointLevel, particle_count: int) -> ParticleScore:
        """Return the particle filter's score at the level's maximum."""
        results = level.selection.results
        assert results is not None
        _, theta, hessian, _ = read_reference(level, results)
        part_count = int(level.rows.part_counts[~level.rows.is_first].sum())
        substep_count = part_count * min(SUBSTEP_COUNT * 2**level.index, names.MAX_SUBSTEP_COUNT)
        return estimate_score(
            level.problem, theta, hessian, results["flags"][0] == 0, substep_count, particle_count
        )

    def _verify_solution(self, level: SigmaPointLevel) -> SigmaPointLevel:
        """Add a quadratic to H that gives it the particle filter's value, score and information."""
        if (method := self.specification.method) == "sigma-point":
            return level
        current, particle_count = level, MIN_PARTICLE_COUNT
        for count in range(MAX_CORRECTION_COUNT + 1):
            score = self._check_maximum(current, particle_count)
            results, particle_count = current.selection.results, score.particle_count
            assert results is not None
            if score.is_small and (count or method != "particle"):
                current.selection = Selection(results, score.shifts)
                return current
            if not (error := score.simulation_errors.max()) < MAX_SHIFT / 2:
                cause = (
                    f"has an error of {error:.2g} standard errors" if error < np.inf else "fails"
                )
                cause += f" with {particle_count:,} particles"
                break
            cause = f"still moves the estimates by {score.shifts.max():.2g} standard errors"
            theta, information = results["theta"][0], score.information
            value, gradient, hessian = level.kernel.derivatives(theta)
            quadratic = (
                score.gradient - gradient,
                -information - hessian,
                information / CORRECTION_RADIUS**2,
            )
            corrected = native.SigmaPointFilter(
                level.problem, theta, *quadratic, score.value - value
            )
            current = replace(level, filter=corrected, theta=theta, is_corrected=True)
            results = current.set_reference(
                Reference(self.space, theta, -information)
            ).search_maximum(theta)
            if results["status"][0] != "converged":
                break
            current.selection = Selection(results, score.shifts)
        raise EstimationError(
            "The sigma-point filter cannot be verified near "
            f"{self.space.format_point(level.theta)}: the particle filter {cause}. To accept the "
            "approximation, use method='sigma-point'."
        )
