"""The likelihood of one hidden state, by the filter that `grid_filter.hpp` documents."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rootn._native import nonlinear_filters as native
from rootn.arrays import Bools, Floats
from rootn.errors import DataError, EstimationError
from rootn.formula import evaluate
from rootn.models.diffusion.coefficients import TIME
from rootn.models.diffusion.schemes.exact import has_exact_density
from rootn.models.diffusion.schemes.numerical import Reference
from rootn.models.state_space.marginals import StateMixture
from rootn.models.state_space.nonlinear.contrast import FilterContrast, Level
from rootn.models.state_space.nonlinear.grid.rows import GridRows, arrange_rows, find_skipped_rows
from rootn.models.state_space.nonlinear.grid.states import GridStates
from rootn.models.state_space.nonlinear.grid.tapes import compile_tapes
from rootn.models.state_space.nonlinear.observed_states import StatePartition, partition_states
from rootn.models.state_space.nonlinear.predictions import Predictions
from rootn.models.state_space.nonlinear.starts import MIN_LOG_DENSITY
from rootn.results.marginals import Marginals

# The spacing over the standard deviation of a transition. Observed states make each row costly, and
# their ratio still has an error of only 1e-9 in each.
SPACING_RATIO, OBSERVED_SPACING_RATIO = 0.8, 0.95
END_PROBABILITY = 1e-8
LOG_CUTOFF, OBSERVED_LOG_CUTOFF = 32, 26  # the truncation must be far below a second difference
# Each level multiplies the spacing and the end probability by these, and increases the cutoff.
SPACING_FACTOR, END_PROBABILITY_FACTOR, LOG_CUTOFF_INCREASE = 0.7, 0.05, 3
DISPLAY_SPACING_FACTOR = 0.5  # gives quantiles to about 0.001 standard deviations
# A row bounds the state if its log-density is that much lower at this relative distance.
FAR_DISTANCE, MIN_LOG_DENSITY_DROP = 1e9, 10
MAX_BRIDGE_DECAY = 0.5  # relaxation times in a step; the bridge's averages then err by 2%
MIN_NOISE_RESOLUTION = 0.2  # a spacing that is this much finer is due to a small noise


class Discretization(NamedTuple):
    """See `grid_filter.hpp`."""

    lower: float
    upper: float
    max_spacing: float
    spacing: float
    max_end_probability: float
    min_log_cutoff: float
    log_cutoff: float

    def refine(self, factor: float = SPACING_FACTOR) -> Discretization:
        return self._replace(
            max_spacing=self.spacing * factor,
            spacing=self.spacing * factor,
            max_end_probability=self.max_end_probability * END_PROBABILITY_FACTOR,
            min_log_cutoff=self.min_log_cutoff + LOG_CUTOFF_INCREASE,
            log_cutoff=self.log_cutoff + LOG_CUTOFF_INCREASE,
        )


@dataclass(eq=False)
class GridLevel(Level):
    filter: native.GridFilter
    rows: GridRows
    problem: native.GridProblem
    discretization: Discretization


class GridContrast(FilterContrast[GridLevel]):
    @property
    def method(self) -> str:
        return "grid"

    def validate_for_fitting(self) -> None:
        super().validate_for_fitting()
        find_skipped_rows(self.specification, self._partition, self.data)

    @cached_property
    def _partition(self) -> StatePartition:
        partition = partition_states(self.specification)
        assert isinstance(partition, StatePartition)
        return partition

    def estimate_states(self, theta: Floats, is_smoothed: bool) -> Marginals:
        return self._get_states(theta).compute_marginals(is_smoothed)

    def sample_states(self, theta: Floats, count: int, rng: np.random.Generator) -> Floats:
        return self._get_states(theta).draw_paths(count, rng)

    def predict_observations(self, theta: Floats) -> Predictions:
        return self._get_states(theta, is_refined=False).predict_observations()

    def compute_final_state(self, theta: Floats) -> StateMixture:
        return self._get_states(theta, is_refined=False).compute_final_state()

    def _get_states(self, theta: Floats, is_refined: bool = True) -> GridStates:
        level = self._get_level(theta)
        grid_filter = level.filter
        if is_refined:
            finer = np.array(level.discretization.refine(DISPLAY_SPACING_FACTOR))
            candidate, *_, failure, _ = native.adapt_grid(
                level.problem, level.rows.typical_transition, theta, finer
            )
            grid_filter = grid_filter if failure else candidate
        return GridStates(
            self.specification, self._partition, self.data, level.rows, grid_filter, theta
        )

    def _create_level(self, index: int, theta: Floats, previous: GridLevel | None) -> GridLevel:
        partition = self._partition
        if previous and previous.index == index:
            rows, problem, discretization = previous.rows, previous.problem, previous.discretization
            if not index:  # the coarsest grid may suffice for these parameters
                discretization = discretization._replace(
                    spacing=discretization.max_spacing, log_cutoff=discretization.min_log_cutoff
                )
        else:
            rows = arrange_rows(
                self.specification, partition, self.data, self._find_diffuse_rows(theta), index
            )
            tapes = compile_tapes(
                self.specification,
                partition,
                rows.input_names,
                rows.value_names,
                has_missing=len(self.specification.columns) > 1 and not self.data.rows.is_finite,
                bridge_point_count=min(index + 1, 3) if partition.observed else 1,
            )
            problem = native.GridProblem(tapes, rows)
            discretization = (
                previous.discretization.refine()
                if previous
                else self._choose_discretization(theta, rows)
            )
        grid_filter, result, terms, failure, row = native.adapt_grid(
            problem, rows.typical_transition, theta, np.array(discretization)
        )
        error = self._describe_failure(failure, theta, rows, row) if failure else None
        term_rows = rows.filter_rows[self.data.is_observed]
        return GridLevel(
            index,
            grid_filter,
            self.space,
            theta,
            terms,
            term_rows,
            error,
            rows,
            problem,
            Discretization(*result),
        )

    def _choose_discretization(self, theta: Floats, rows: GridRows) -> Discretization:
        partition = self._partition
        _, paths = self._start_finder.estimate_paths(self.space.to_dict(theta))
        path = paths.get(partition.state, np.ones(1))
        ratio = OBSERVED_SPACING_RATIO if partition.observed else SPACING_RATIO
        if not has_exact_density(partition.hidden):
            ratio = SPACING_RATIO * math.sqrt(0.5)  # a substep has two halves
        spacing = ratio * math.sqrt(rows.resolved_step)
        cutoff = OBSERVED_LOG_CUTOFF if partition.observed else LOG_CUTOFF
        return Discretization(
            float(path.min()), float(path.max()), spacing, spacing, END_PROBABILITY, cutoff, cutoff
        )

    def _find_diffuse_rows(self, theta: Floats) -> tuple[Bools, Bools]:
        """Return the rows up to, and those before, the one that determines a diffuse state.

        That needs a bound on both sides. A count of 0 leaves its log-rate unbounded below.
        """
        state, data = self._partition.state, self.data
        if state not in self.specification.diffuse_states:
            return (np.zeros(len(data), dtype=bool),) * 2
        values, evidence = self.space.to_dict(theta), self._start_finder.evidence[state]
        center = np.median(self._start_finder.estimate_paths(values)[1].get(state, 0))
        is_bounded = np.zeros((len(data), 2), dtype=bool)
        for item in evidence:
            points = center + max(1, abs(center)) * np.array([0, -FAR_DISTANCE, FAR_DISTANCE])
            densities = item.compute_log_densities(values, state, points, slice(None))
            is_bounded |= (densities[:, 1:] < densities[:, :1] - MIN_LOG_DENSITY_DROP) | (
                densities[:, 1:] == MIN_LOG_DENSITY
            )
        totals = np.vstack([[0, 0], np.cumsum(is_bounded, axis=0)])
        before_sequence = np.repeat(
            totals[data.rows.offsets[:-1]], np.diff(data.rows.offsets), axis=0
        )
        return (totals[:-1] == before_sequence).any(axis=1), (totals[1:] == before_sequence).any(
            axis=1
        )

    def _describe_failure(
        self, failure: str, theta: Floats, rows: GridRows, row: int
    ) -> DataError | EstimationError:
        state, point = self._partition.state, self.space.format_point(theta)
        if failure == "row":
            index = int(np.argmax((rows.filter_rows >= row) & ~rows.is_skipped))
            values: Any = self.data.rows.values[index]
            return DataError(
                f"The observation {values.tolist() if len(values) > 1 else values[0]} at "
                f"{self.data.rows.format_row_label(index)} is impossible under {point}: no value "
                f"that {state} can reach from the rows before it gives it a positive density. "
                "Correct it, set it to NaN, or use an observation with heavier tails."
            )
        cause = {
            "domain": "its drift or diffusion is undefined or 0 at the values that the data imply",
            "range": "its distribution has no limited range. If it "
            "does not revert to a mean, use initial='diffuse'",
            "spacing": "it would need too many nodes. If the noise of the observations "
            "is negligible, use rn.Diffusion",
        }[failure]
        return EstimationError(
            f"No grid for {state} suits {point}: {cause}. Otherwise, give rn.MLE(start=...)."
        )

    def _validate_estimate(self, level: GridLevel, reference: Reference) -> None:
        partition, space, theta = self._partition, self.space, reference.theta
        if partition.observed:
            inputs = dict(zip(level.rows.input_names, level.rows.transitions[-1], strict=True))
            path = self._start_finder.estimate_paths(space.to_dict(theta))[1].get(
                partition.state, 1
            )
            values = {TIME: 0, **space.to_dict(theta), **inputs, partition.state: np.median(path)}
            decay = -evaluate(partition.hidden.jacobian[0], values)[0] * level.rows.resolved_step
            if decay > MAX_BRIDGE_DECAY:
                raise EstimationError(
                    f"A step is {decay:.2g} relaxation times of {partition.state} near "
                    f"{space.format_point(theta)}, but beside observed states it can be at most "
                    f"{MAX_BRIDGE_DECAY}. The data show no persistent hidden state, or need "
                    "shorter steps."
                )
            return
        discretization = self._create_level(0, theta, level).discretization
        if discretization.spacing < MIN_NOISE_RESOLUTION * discretization.max_spacing:
            errors = np.sqrt(np.abs(np.diag(np.linalg.pinv(reference.hessian))))
            is_noise = (
                space.get_mask(self.specification.observation.names.intersection(space.names))
                & space.is_scale
            )
            for j in np.flatnonzero(is_noise & (errors > np.abs(theta))).tolist():
                raise EstimationError(
                    f"The data cannot distinguish {space.names[j]} from 0, near "
                    f"{space.format_point(theta)}, and no grid resolves a noise of 0. The "
                    "observations are the state itself: use rn.Diffusion."
                )
