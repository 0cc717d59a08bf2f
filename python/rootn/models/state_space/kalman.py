"""The exact likelihood of a linear Gaussian model, by the Kalman filter."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from rootn._native import intervals
from rootn._native import kalman as native
from rootn.arrays import Bools, Floats, Ints
from rootn.core.optimize import create_estimate, get_maximizers, maximize_contrast, run_search
from rootn.data.times.time_unit import find_common_step
from rootn.distributions.multivariate import SymbolicFullNormal
from rootn.distributions.symbolic import SymbolicDistribution
from rootn.errors import EstimationError, ModelError
from rootn.formula import ZERO, as_expr, less, substitute, symbol, where
from rootn.models.diffusion.coefficients import TIME
from rootn.models.diffusion.increments import Increments
from rootn.models.diffusion.linear_drift import create_linear_drifts
from rootn.models.diffusion.linear_system.starts import compute_starts
from rootn.models.diffusion.linear_system.system import ColumnGroup, LinearSystem
from rootn.models.state_space.contrast import StateSpaceContrast, validate_data_size
from rootn.models.state_space.data import StateSpaceData
from rootn.models.state_space.marginals import NormalMarginals, StateMixture
from rootn.models.state_space.observation import ExactObservation
from rootn.models.state_space.simulation import simulate_observations
from rootn.models.state_space.specification import StateSpaceSpecification
from rootn.models.state_space.stationarity import EXPLOSIVE_MESSAGE, is_explosive

# Coefficients that depend on t are held at the midpoints of substeps, which are halved until that
# shifts the estimate by less than this many standard errors, or there are that many rows.
TARGET_ERROR, MAX_SUBSTEP_ROWS = 0.01, 2**24
FORECAST_SUBSTEP_COUNT = 64  # a sinusoid of any period that the rows resolve has errors of 1e-4
MAX_SIMULATED_VALUES = 2**22  # at a time, for `sample_states`


class FilterResult(NamedTuple):
    state_means: Floats
    state_variances: Floats
    predicted_means: Floats
    predicted_variances: Floats
    residuals: Floats
    log_densities: Floats
    final_covariance: Floats


class KalmanContrast(StateSpaceContrast):
    """Its constructor does no work, so a contrast of one sequence is cheap."""

    kernel: native.KalmanContrast

    def __init__(
        self,
        specification: StateSpaceSpecification,
        data: StateSpaceData,
        substep_count: int = 1,
        starts: Floats | None = None,  # of the search; by default from the data
        first_state: StateMixture | None = None,  # one component, instead of the initial state
    ) -> None:
        super().__init__(specification, data)
        self.substep_count, self._given_starts, self._first_state = (
            substep_count,
            starts,
            first_state,
        )

    @property
    def method(self) -> str:
        return "kalman"

    def build_kernel(self) -> native.KalmanContrast:
        return self._bind_values(self.data.rows.values)

    def replace_data(self, data: StateSpaceData) -> KalmanContrast:
        return KalmanContrast(self.specification, data, self.substep_count, self._starts)

    def halve_substeps(self) -> KalmanContrast:
        return KalmanContrast(self.specification, self.data, 2 * self.substep_count, self._starts)

    def measure_error(self, theta: Floats) -> Floats:
        if not self.specification.coefficients.uses_time:
            return np.zeros(len(theta))
        estimate = create_estimate(self, theta)
        change = self.halve_substeps().kernel.gradient(theta) - self.kernel.gradient(theta)
        # Halving the substeps removes 3/4 of the error.
        return np.nan_to_num(np.abs(estimate.cov @ change) / estimate.standard_errors) * 4 / 3

    def estimate_states(self, theta: Floats, is_smoothed: bool) -> NormalMarginals:
        if not is_smoothed:
            return _create_marginals(*self._run_filter(theta)[:2])
        means, variances = self.kernel.smooth(theta, True)
        return _create_marginals(means[self._data_rows], variances[self._data_rows])

    def sample_states(self, theta: Floats, count: int, rng: np.random.Generator) -> Floats:
        """Add the smoother's errors on simulated data to its mean (Durbin and Koopman, 2002)."""
        data, specification, paths = self.data, self.specification, []
        mean = self.kernel.smooth(theta, False)[0][self._data_rows]
        batch_size = max(1, MAX_SIMULATED_VALUES // (data.rows.values.size + mean.size))
        for begin in range(0, count, batch_size):
            thetas = np.tile(theta, (min(batch_size, count - begin), 1))
            tables, states = simulate_observations(specification, thetas, data, rng)
            for table, path in zip(tables, states, strict=True):
                kernel = self._bind_values(data.replace_values(table).rows.values)
                paths.append(mean + path - kernel.smooth(theta, False)[0][self._data_rows])
        return np.array(paths)

    def predict_observations(self, theta: Floats) -> NormalMarginals:
        if not self._system.has_correlated_noise:
            return _create_marginals(*self._run_filter(theta)[2:4])
        # The kernel conditions each column on those before it, so unobserved copies are appended.
        values, groups = self.data.rows.values, self._system.groups
        copies = [
            ColumnGroup([mean], [[group.covariance[j][j]]])
            for group in groups
            for j, mean in enumerate(group.means)
        ]
        system = replace(self._system, groups=[*groups, *copies])
        tables = self._bind_values(np.hstack([values, np.nan * values]), system).filter(theta)[2:4]
        return _create_marginals(*(table[self._data_rows, len(copies) :] for table in tables))

    def compute_residuals(self, theta: Floats) -> Floats:
        """Each column's error is also conditional on the columns before it."""
        return self._run_filter(theta).residuals

    def compute_log_densities(self, theta: Floats) -> Floats:
        return self._run_filter(theta).log_densities

    def compute_final_state(self, theta: Floats) -> StateMixture:
        result = self._run_filter(theta)
        covariance = result.final_covariance + np.diag(
            np.where(np.isinf(result.state_variances[-1]), np.inf, 0)
        )
        return StateMixture(np.ones(1), result.state_means[-1:].copy(), covariance)

    def create_linear_drifts(self) -> list[intervals.LinearDrift]:
        """Describe a single state's reversion, unless the observations share its parameters."""
        specification, data = self.specification, self.data
        coefficients = specification.coefficients
        shared_names = coefficients.drift[0].names & specification.observation.names
        if len(specification.states) > 1 or not shared_names.isdisjoint(self.space.names):
            return []
        if (path := self._fitted_path) is None:
            return []
        rows, end_rows = replace(data.rows, values=path), np.flatnonzero(np.isfinite(data.steps))
        increments = Increments(
            coefficients, rows, data.dt, data.uneven_times, end_rows - 1, end_rows
        )
        return create_linear_drifts(increments, self.space)

    def find_spurious_maxima(self, thetas: Floats, standard_errors: Floats) -> Bools:
        return np.array(
            [is_explosive(self, theta, self._replace_specification) for theta in thetas]
        )

    def explain_failure(self) -> str:
        theta = run_search(self.kernel, self.space, None)["theta"][0]
        return EXPLOSIVE_MESSAGE if is_explosive(self, theta, self._replace_specification) else ""

    def get_identifiability_hint(self) -> str:
        return (
            "A hidden state has no identifiable rate or mean if its diffusion is 0, and it cannot "
            "be told from noise if it has no memory over one step."
        )

    def _replace_specification(self, specification: StateSpaceSpecification) -> KalmanContrast:
        return KalmanContrast(specification, self.data, self.substep_count, self._starts)

    def _run_filter(self, theta: Floats) -> FilterResult:
        *tables, covariance = self.kernel.filter(theta)
        return FilterResult._make([*(table[self._data_rows] for table in tables), covariance])

    @cached_property
    def _fitted_path(self) -> Floats | None:
        """The smoothed states at the maximum, or None if there is no maximum or no step."""
        theta = get_maximizers(run_search(self.kernel, self.space, None))[0]
        if np.isnan(theta).any() or len(self.data) == self.data.sequence_count:
            return None
        return self.kernel.smooth(theta, False)[0][self._data_rows]

    @cached_property
    def _system(self) -> LinearSystem:
        system = build_linear_system(self.specification)
        if self._first_state is None:
            return system
        _, (means,), covariance = self._first_state
        return replace(
            system,
            initial_means=list(map(as_expr, means)),
            initial_covariance=[list(map(as_expr, row)) for row in covariance],
            diffuse_indices=(),
        )

    @cached_property
    def _starts(self) -> Floats:
        if self._given_starts is not None:
            return self._given_starts
        data = self.data
        return compute_starts(self._system, data.rows.values, data.span, self._kernel_rows[1])

    @cached_property
    def _data_rows(self) -> Ints | slice:
        """The positions of the data's rows among the kernel's, which include the substeps."""
        if self.substep_count == 1:
            return slice(None)
        return np.cumsum(np.where(np.isinf(self.data.steps), 1, self.substep_count)) - 1

    @cached_property
    def _kernel_rows(self) -> tuple[Floats, Mapping[str, Floats]]:
        """The step into each of the kernel's rows, and the inputs."""
        data, steps = self.data, self.data.steps
        if data.dt is None and (step := find_common_step(data.times, data.rows.offsets)):
            steps = np.where(np.isinf(steps), np.inf, step)
        if not (inputs := dict(data.get_inputs(self.specification.uses_time))):
            return steps, inputs
        previous_rows = np.arange(len(steps)) - np.isfinite(steps)
        inputs |= {_format_step_name(name): z[previous_rows] for name, z in inputs.items()}
        if TIME in inputs:
            counts = np.where(np.isinf(steps), 1, self.substep_count)
            steps = (steps / counts).repeat(counts)
            inputs = {name: column.repeat(counts) for name, column in inputs.items()}
            indices = np.arange(len(steps)) - (np.cumsum(counts) - counts).repeat(counts)
            inputs[_format_step_name(TIME)] += (indices + 0.5) * np.where(np.isinf(steps), 0, steps)
        return steps, inputs

    def _bind_values(
        self, values: Floats, system: LinearSystem | None = None
    ) -> native.KalmanContrast:
        steps, inputs = self._kernel_rows
        if self._first_state is None and (columns := self.specification.initially_known_columns):
            values = values.copy()
            values[np.ix_(self.data.rows.offsets[:-1], list(columns))] = np.nan
        if self.substep_count > 1:
            values, data_values = np.full((len(steps), values.shape[1]), np.nan), values
            values[self._data_rows] = data_values
        return (system or self._system).create_kernel(values, steps, inputs, self._starts)


def create_kalman_contrast(
    specification: StateSpaceSpecification, data: StateSpaceData, theta: Floats | None
) -> KalmanContrast:
    """Return the contrast, with enough substeps at `theta` or else at the estimate."""
    contrast = KalmanContrast(specification, data)
    if not specification.coefficients.uses_time:
        return contrast
    if theta is None:
        validate_data_size(specification, data)
        try:
            theta = maximize_contrast(contrast, None)
        except EstimationError as error:
            if not error.best_params:
                return contrast
            theta = specification.space.read_point(error.best_params)
    while _measure_substep_error(contrast, theta) > TARGET_ERROR:
        if 4 * contrast.substep_count * len(data) > MAX_SUBSTEP_ROWS:
            raise ModelError(
                f"The drift or the diffusion changes too quickly with t: {contrast.substep_count} "
                "substeps between rows do not resolve it."
            )
        contrast = contrast.halve_substeps()
    return contrast


def forecast_exactly(
    specification: StateSpaceSpecification,
    data: StateSpaceData,
    theta: Floats,
    start: StateMixture,
    is_of_states: bool,
) -> NormalMarginals:
    """Return the distributions at the later rows of `data`, given `start` at its first row."""
    substep_count = FORECAST_SUBSTEP_COUNT if specification.coefficients.uses_time else 1
    contrast = KalmanContrast(specification, data, substep_count, np.empty((0, len(theta))), start)
    marginals = (
        contrast.estimate_states(theta, False)
        if is_of_states
        else contrast.predict_observations(theta)
    )
    return marginals.select_rows(slice(1, None))


def _measure_substep_error(contrast: KalmanContrast, theta: Floats) -> float:
    """Return the norm of the gradient's error in the metric of its variance, at any `theta`."""
    scores = contrast.kernel.scores(theta)
    change = contrast.halve_substeps().kernel.gradient(theta) - scores.sum(axis=0)
    sds = np.linalg.norm(scores, axis=0)
    if not np.isfinite(change + sds).all():
        return 0
    weights = np.linalg.lstsq(
        (scores[:, sds > 0] / sds[sds > 0]).T, change[sds > 0] / sds[sds > 0]
    )[0]
    return float(np.linalg.norm(weights)) * 4 / 3


@lru_cache(maxsize=128)
def build_linear_system(specification: StateSpaceSpecification) -> LinearSystem:
    coefficients, initial = specification.coefficients, specification.initial
    inputs = {name: symbol(_format_step_name(name)) for name in (*coefficients.covariates, TIME)}
    return LinearSystem(
        specification.space,
        replace(
            coefficients,
            drift=tuple(substitute(a, inputs) for a in coefficients.drift),
            diffusion=tuple(
                tuple(substitute(b, inputs) for b in row) for row in coefficients.diffusion
            ),
        ),
        [_build_column_group(factor) for _, factor in specification.observation.get_factors()],
        [None if state.kind == "stationary" else state.mean for state in initial],
        [[x.sd**2 if i == k else ZERO for k in range(len(initial))] for i, x in enumerate(initial)],
        [i for i, state in enumerate(initial) if state.kind == "diffuse"],
    )


def _build_column_group(factor: SymbolicDistribution) -> ColumnGroup:
    if isinstance(factor, ExactObservation):
        return ColumnGroup([factor.expr], [[ZERO]])
    if isinstance(factor, SymbolicFullNormal):
        return ColumnGroup(factor.locations, factor.matrix)
    mean, sd = factor.exprs
    return ColumnGroup([mean], [[sd**2]], where(less(sd, 0), np.nan, 0))


def _format_step_name(name: str) -> str:
    """Return the name of an input's value during the step into a row."""
    return f"$step {name}"


def _create_marginals(means: Floats, variances: Floats) -> NormalMarginals:
    return NormalMarginals(means, np.sqrt(variances.clip(min=0)))
