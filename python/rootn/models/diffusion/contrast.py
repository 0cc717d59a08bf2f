"""The quasi-likelihood of an observed diffusion."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from rootn._native import inference as native
from rootn._native import intervals
from rootn.arrays import Bools, Floats, Seed
from rootn.core.batch import EagerBatch
from rootn.core.contrast import Batch, Block, ContrastFunction
from rootn.core.optimize import (
    get_maximizers,
    reject_spurious_maxima,
    run_search,
)
from rootn.core.periodic_starts import find_periodic_start
from rootn.errors import DataError, format_list
from rootn.formula import evaluate
from rootn.models.diffusion.boundary import find_vanishing_states, validate_near_zero_increments
from rootn.models.diffusion.closed_forms import is_linear, match_geometric
from rootn.models.diffusion.coefficients import STEP
from rootn.models.diffusion.increments import Increments, read_increments
from rootn.models.diffusion.likelihood import Likelihood
from rootn.models.diffusion.linear_drift import create_linear_drifts
from rootn.models.diffusion.memoryless import (
    MAX_RESOLVED_DECAY,
    NO_MEMORY_MESSAGE,
    SCHEMES_WITH_PLATEAU,
    compute_decays,
    find_memoryless_fits,
)
from rootn.models.diffusion.schemes.density import SeriesDensity
from rootn.models.diffusion.schemes.numerical import sample_rows
from rootn.models.diffusion.schemes.scalar_linear import match_scalar_linear
from rootn.models.diffusion.simulation.methods import build_change_rate
from rootn.models.diffusion.simulation.paths import simulate_rows
from rootn.models.diffusion.specification import DiffusionSpecification

# Kessler's mean can revert by at most a half in one step, so a fit fails from about this change.
MAX_KESSLER_CHANGE = 0.45

# Near-zero outliers may lower H on the other increments by the larger of two amounts: what an
# error of 15% in the diffusion would, and what chance would.
MAX_DECREASE_PER_ROW = 0.02
MAX_DECREASE_PER_PARAMETER = 5

# A pilot fit omits increments that start closer to 0 than this fraction of the mean |increment|.
NEAR_ZERO_FRACTION = 0.1
MAX_INVALID_ROW_CANDIDATES = 1000  # bounds the work, since only the first is reported


class Selection(NamedTuple):
    """What the choice of a scheme found out about its contrast."""

    results: "native.Results | None"  # of the default search, with sandwich errors
    errors: Floats  # each parameter's bias from the time step, in standard errors


class IncrementContrast(ContrastFunction):
    """A contrast whose terms are the increments of paths. It can be created from users' data."""

    specification: DiffusionSpecification

    def __init__(
        self, specification: DiffusionSpecification, data: Increments, is_quasi: bool
    ) -> None:
        super().__init__(specification, len(data), is_quasi)
        self.data = data

    @classmethod
    def from_data(
        cls, specification: DiffusionSpecification, data: Any, **options: Any
    ) -> IncrementContrast:
        """Read and validate the user's data, with the keywords of `read_increments`."""
        coefficients, reserved_names = specification.coefficients, specification.reserved_names
        increments = read_increments(coefficients, data, reserved_names, **options)
        return cls.from_increments(specification, increments)

    @classmethod
    @abstractmethod
    def from_increments(
        cls, specification: DiffusionSpecification, data: Increments
    ) -> IncrementContrast:
        """Validate the increments, and create their contrast."""

    @abstractmethod
    def compute_residuals(self, theta: Floats) -> Floats:
        """Return the error of each increment, as (increments, states)."""

    @cached_property
    def fingerprint(self) -> str:
        return self.data.compute_fingerprint()


class DiffusionContrast(IncrementContrast):
    """The contrast of one scheme, which can differ from that of the specification."""

    selection: Selection  # set if the scheme was chosen by its error

    def __init__(
        self, specification: DiffusionSpecification, likelihood: Likelihood, data: Increments
    ) -> None:
        super().__init__(specification, data, is_quasi=specification.scheme != "exact")
        self.likelihood = likelihood

    @classmethod
    def from_increments(
        cls, specification: DiffusionSpecification, data: Increments
    ) -> DiffusionContrast:
        contrast = DiffusionContrast(specification, specification.likelihood, data)
        contrast.validate_data()
        if contrast.is_quasi:
            validate_near_zero_increments(specification, data, contrast.subset_changes_fit)
        return contrast

    @property
    def scheme(self) -> str:
        return self.likelihood.scheme

    def get_selection(self) -> Selection | None:
        return vars(self).get("selection")

    def get_search_results(self) -> "native.Results | None":
        selection = self.get_selection()
        return (selection and selection.results) or self._direct_results

    @cached_property
    def _direct_results(self) -> "native.Results | None":
        """The results of least squares, if that finds the maximum of this contrast."""
        if self.scheme != self.likelihood.scheme:
            return None
        solution = self.likelihood.solve_directly(self.data.build_table(), [0], [len(self.data)])
        if solution is None or not solution[0][0]:
            return None
        results = reject_spurious_maxima(solution[1], self.find_spurious_maxima)
        return results if results["status"][0] == "converged" else None

    def build_kernel(self) -> native.Contrast:
        return self.likelihood.build_kernel(self.data.build_table())

    def compute_residuals(self, theta: Floats) -> Floats:
        """Return the standardised errors: independent standard normals under the model."""
        values = self.data.build_table() | self.space.to_dict(theta)
        return self.likelihood.density.compute_residuals(values, self.kernel, theta)

    def compute_terms(self, theta: Floats) -> Floats:
        """Return the log-density of each increment. A `LinearDensity` does not give them."""
        return self.kernel.terms(theta)  # type: ignore[attr-defined]

    def compute_jump_probabilities(self, theta: Floats) -> Floats:
        """Return the probability that each increment contains a jump."""
        return np.zeros(len(self.data))

    @property
    def details(self) -> Mapping[str, Any]:
        """The state and times from which a forecast starts, and counts for the summary."""
        data, rows = self.data, self.data.rows
        last_row = len(rows) - 1 if isinstance(data.end_rows, slice) else int(data.end_rows[-1])
        details = {
            "state": rows.values[last_row].copy(),
            "time": float(data.times[last_row]),
            "end": float(data.times[-1]),
            "dt": data.dt,
            "span": data.span,
            "paths": len(rows.offsets) - 1,
            "time_reading": rows.time_reading,
            "gaps": int(len(rows) - rows.is_complete.sum()),
        }
        if selection := self.get_selection():
            details |= {"scheme": self.scheme, "discretization_error": selection.errors}
        return details

    @property
    def blocks(self) -> tuple[Block, ...]:
        rates = math.sqrt(len(self.data)), math.sqrt(self.data.span)
        pairs = zip(self.likelihood.blocks, rates, strict=True)
        return tuple(Block(names, rate) for names, rate in pairs if names)

    @cached_property
    def pilot(self) -> DiffusionContrast | None:
        """The contrast of the same data whose maximum is the start, if there is one."""
        likelihood = self.likelihood.pilot
        return (
            None
            if likelihood is None
            else DiffusionContrast(self.specification, likelihood, self.data)
        )

    def create_linear_drifts(self) -> list[intervals.LinearDrift]:
        return create_linear_drifts(self.data, self.space)

    def find_start(self) -> Floats | None:
        if results := self.get_search_results():
            return get_maximizers(results)[0]
        if self.pilot:
            can_reach_zero = isinstance(self.likelihood.density, SeriesDensity)
            pilot = self.pilot.exclude_near_zero() if can_reach_zero else self.pilot
            return pilot.find_maximizer()
        if system := self.likelihood.system:
            start = system.estimate_start(self.data.build_table())
            return start if start is None else start.clip(self.space.lower, self.space.upper)
        if not self.likelihood.has_periodic_terms:
            return None
        return find_periodic_start(
            self, self.likelihood.density.log_density, self.data.build_table()
        )

    def exclude_near_zero(self) -> DiffusionContrast:
        """Return the contrast without the increments that start near 0."""
        data = self.data
        x = data.rows.values[:, find_vanishing_states(data.coefficients)]
        mean_changes = np.abs(x[data.end_rows] - x[data.start_rows]).mean(axis=0)
        is_far = np.abs(x[data.start_rows]) > NEAR_ZERO_FRACTION * mean_changes
        return self.select_increments(is_far.all(axis=1))

    def select_increments(self, mask: Bools) -> DiffusionContrast:
        """Return the contrast of the increments where `mask` is true."""
        if mask.all():
            return self
        data = self.data
        subset = replace(
            data,
            start_rows=data.get_row_indices(data.start_rows)[mask],
            end_rows=data.get_row_indices(data.end_rows)[mask],
        )
        return DiffusionContrast(self.specification, self.likelihood, subset)

    def find_maximizer(self) -> Floats:
        """Return the parameters at the maximum, or NaN if the search fails."""
        results = self.get_search_results() or run_search(
            self.kernel, self.space, self.find_start()
        )
        return get_maximizers(results)[0]

    def search_maximum(self, start: Floats | None) -> "native.Results":
        """Search for the maximum and its sandwich errors. The results may report a failure."""
        results = run_search(self.kernel, self.space, start, sandwich=True)
        return reject_spurious_maxima(results, self.find_spurious_maxima)

    def find_spurious_maxima(self, thetas: Floats, standard_errors: Floats) -> Bools:
        if self.scheme not in SCHEMES_WITH_PLATEAU:
            return super().find_spurious_maxima(thetas, standard_errors)
        table = sample_rows(self.data.build_table(), len(self.data))
        return find_memoryless_fits(
            self.data.coefficients, self.space, table, thetas, standard_errors
        )

    def explain_failure(self) -> str:
        if self.scheme in ("exact", "shoji") and self.pilot:
            start = self.pilot.find_maximizer()
            theta = native.maximize_newton(self.kernel, self.space.feasible_set, start)[1]
            table = self.data.build_table()
            decay = compute_decays(self.data.coefficients, self.space, table, theta[None])[0]
            return NO_MEMORY_MESSAGE if decay > MAX_RESOLVED_DECAY else ""
        if self.likelihood.scheme != "kessler" or not self.pilot:
            return ""
        if (
            not (change := self.compute_change_per_step(self.pilot.find_maximizer()))
            > MAX_KESSLER_CHANGE
        ):
            return ""
        return (
            "The steps are too coarse for Kessler's expansion, which has no maximum here: by "
            f"Euler's fit, the coefficients change by {change:.0%} in one step. Use finer data, or "
            "scheme='shoji' or 'exact'."
        )

    def compute_change_per_step(self, theta: Floats) -> float:
        """Return the median relative change of the coefficients in one step."""
        values = self.data.build_table() | self.space.to_dict(theta)
        return float(
            np.median(
                evaluate([build_change_rate(self.data.coefficients)], values)[0] * values[STEP]
            )
        )

    def create_first_stage(self) -> ContrastFunction | None:
        if not (self.pilot or (self.likelihood.is_formula and self.likelihood.is_euler)):
            return None
        return DiffusionContrast(self.specification, self.likelihood.remove_drift(), self.data)

    def simulate_like(self, theta: Floats, count: int, seed: Seed) -> Batch:
        tables = simulate_rows(self.data, self.space, theta, count, seed)
        return EagerBatch(self.space, partial(self.from_increments, self.specification), tables)

    def validate_data(self) -> None:
        """Raise DataError if these data cannot be fitted, whatever the parameters."""
        data, parameter_count = self.data, len(self.space)
        likelihood = self.likelihood.pilot or self.likelihood
        if len(data) and likelihood.is_formula:
            table, theta = data.build_table(), self.likelihood.trial_points[0]
            if likelihood.system or likelihood.get_regression(
                table
            ):  # a fit needs no formula's kernel
                value = likelihood.compute_value(table, theta)
            else:
                value = (self.pilot or self).kernel.value(theta)
            if not math.isfinite(value):
                (self.pilot or self)._reject_invalid_row()
        if self.likelihood.scheme == "exact":
            self._reject_unreachable_values()
        data.require_variation(parameter_count // len(data.coefficients.states) + 1)

    def subset_changes_fit(self, mask: Bools) -> bool:
        """Whether the increments in `mask` have an estimate that is far from that of all."""
        subset = self.select_increments(mask)
        if np.isnan(theta := subset.find_maximizer()).any():
            return False
        decrease = subset.kernel.value(theta) - subset.kernel.value(self.find_maximizer())
        return not decrease <= max(
            MAX_DECREASE_PER_ROW * len(subset.data), MAX_DECREASE_PER_PARAMETER * len(theta)
        )

    def _reject_unreachable_values(self) -> None:
        data, coefficients = self.data, self.data.coefficients
        form = match_scalar_linear(coefficients)
        if is_linear(coefficients) or (form and not form.is_logarithmic):
            return
        for state, column in zip(coefficients.states, data.rows.values.T, strict=True):
            signs, is_invalid = np.sign(column), column == 0
            if form or match_geometric(coefficients):
                is_invalid[data.end_rows] |= signs[data.end_rows] != signs[data.start_rows]
            else:
                is_invalid |= signs < 0
            rule = "which the exact process cannot reach. Mark such rows as missing (NaN)."
            data.rows.reject_rows(is_invalid, column, state, rule)

    def _reject_invalid_row(self) -> None:
        """Raise DataError for the first row whose term is not finite at any trial point."""
        data, log_density = self.data, self.likelihood.density.log_density
        table = {
            name: np.broadcast_to(column, len(data)) for name, column in data.build_table().items()
        }
        candidates = np.arange(len(data))
        for theta in self.likelihood.trial_points:
            columns = {name: column[candidates] for name, column in table.items()}
            terms = evaluate([log_density], columns | self.space.to_dict(theta))[0]
            candidates = candidates[~np.isfinite(terms)][:MAX_INVALID_ROW_CANDIDATES]
            if not len(candidates):
                return
        row = {name: column[candidates[0]] for name, column in table.items()}
        variables = (*data.coefficients.states, *data.coefficients.covariates)
        point = format_list(f"{name} is {row[name]}" for name in variables)
        row_label = data.rows.format_row_label(data.get_row_indices(data.start_rows)[candidates[0]])
        raise DataError(
            f"{point} at {row_label}, where {self._explain_invalid_row(row)}. Mark such rows as "
            "missing (NaN), or use a model that allows them."
        )

    def _explain_invalid_row(self, row: dict[str, Any]) -> str:
        """Return the reason that the log-density is not finite at `row`."""
        coefficients, formulas = self.data.coefficients, self.specification.equation.formulas
        values = evaluate(
            coefficients.entries, row | self.space.to_dict(self.likelihood.trial_points)
        )
        for k, (trial_values, formula) in enumerate(zip(values, formulas, strict=False)):
            role = "drift" if k < len(coefficients.drift) else "diffusion"
            finite_values = trial_values[np.isfinite(trial_values)]
            if not len(finite_values):
                return f"the {role} {formula.text} is undefined"
            if role == "diffusion" and formula.names and not finite_values.any():
                return f"the diffusion {formula.text} vanishes"
        return "the diffusion matrix is singular"


def validate_euler_increments(specification: DiffusionSpecification, data: Increments) -> None:
    """Raise DataError if the Euler contrast of `data` cannot be fitted, ignoring any jumps."""
    DiffusionContrast(specification, specification.euler_likelihood, data).validate_data()
