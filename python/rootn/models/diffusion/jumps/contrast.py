"""The quasi-likelihoods of a diffusion with jumps."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from rootn._native import inference as native
from rootn._native import jumps as native_jumps
from rootn.arrays import Bools, Floats, Ints
from rootn.data.fingerprint import compute_fingerprint
from rootn.distributions.quadrature import require_normalized
from rootn.distributions.symbolic import SymbolicDistribution
from rootn.errors import EstimationError
from rootn.formula import evaluate, symbol
from rootn.models.diffusion.coefficients import STEP
from rootn.models.diffusion.contrast import DiffusionContrast, Selection, validate_euler_increments
from rootn.models.diffusion.increments import Increments, read_increments
from rootn.models.diffusion.jumps.correction import Correction, correct_euler_bias
from rootn.models.diffusion.jumps.detection import (
    DEFAULT_THRESHOLD,
    JumpClassification,
    compute_strict_threshold,
    detect_jumps,
)
from rootn.models.diffusion.jumps.kernel import build_jump_kernel
from rootn.models.diffusion.jumps.threshold import build_threshold_columns
from rootn.models.diffusion.likelihood import Likelihood
from rootn.models.diffusion.refinement import compute_shifts
from rootn.models.diffusion.schemes.jumps import (
    FILTER_WEIGHT,
    ConvolutionDensity,
    build_matching_divergence,
    has_linear_mixture,
)
from rootn.models.diffusion.schemes.taylor import build_euler_errors
from rootn.models.diffusion.specification import DiffusionSpecification

# If fewer jumps are detected, initial values come from the largest increments: this many, or one
# in every 200 if that is more.
MIN_JUMP_COUNT = 5
ROWS_PER_ASSUMED_JUMP = 200
COLLAPSED_VARIANCE_RATIO = 1e-8  # relative to the initial value; the search is then diverging

# A finer convolution may move an estimate by this many standard errors, and H by the second number.
MAX_CONVOLUTION_ERROR, MAX_VALUE_ERROR = 0.02, 0.02
MAX_CONVOLUTION_LEVEL = 3  # each level has 4 to 8 times the points of the last
EVALUATION_LEVEL = 1  # for new data; it is the level that confirms most fits
LINEAR_SCHEMES = ("linear mixture", "matched mixture")


class JumpPilot(NamedTuple):
    """What the detection of jumps tells a contrast."""

    theta: Floats  # of the diffusion; NaN for the other parameters
    is_jump: Bools
    rows: Ints  # the increments from which the sizes' initial values come
    sizes: Floats  # (m, rows)


class JumpContrast(DiffusionContrast):
    """The contrast of a `JumpDiffusion`. A convolution has a `level` of accuracy, from 0 up."""

    def __init__(
        self,
        specification: DiffusionSpecification,
        data: Increments,
        pilot: JumpPilot,
        scheme: str,  # a key of `SCHEMES`
        level: int = 0,
        correction: Correction | None = None,
    ) -> None:
        coefficients = specification.coefficients
        super().__init__(specification, Likelihood(coefficients, scheme, specification.space), data)
        self._jumps, self._jump_pilot = coefficients.require_jumps(), pilot
        self._level, self._correction = level, correction

    @classmethod
    def from_increments(cls, specification: DiffusionSpecification, data: Increments) -> Self:
        """Create the contrast whose numerical error, and bias from the time step, are small."""
        contrast = cls.create_unchecked(specification, data)
        if contrast.likelihood.scheme == "linear mixture" and contrast._jumps.are_normal:
            return contrast._select_normal_mixture()
        if isinstance(contrast.likelihood.density, ConvolutionDensity):
            contrast = contrast._refine_convolution(contrast.find_start())
        if specification.corrects_time_step and not contrast._has_exact_step:
            return contrast._correct_time_step()
        return contrast

    @classmethod
    def read_unchecked(
        cls,
        specification: DiffusionSpecification,
        data: Any,
        correction: Correction | None = None,
        **options: Any,
    ) -> Self:
        """As `from_data`, but without the fits that choose the scheme and check its accuracy."""
        coefficients, reserved_names = specification.coefficients, specification.reserved_names
        increments = read_increments(coefficients, data, reserved_names, **options)
        return cls.create_unchecked(specification, increments, correction)

    @classmethod
    def create_unchecked(
        cls,
        specification: DiffusionSpecification,
        data: Increments,
        correction: Correction | None = None,
    ) -> Self:
        """Detect the jumps, and create the contrast without fitting it."""
        validate_euler_increments(specification, data)
        is_threshold = specification.scheme == "threshold"
        threshold = compute_strict_threshold(len(data)) if is_threshold else DEFAULT_THRESHOLD
        classification = detect_jumps(data, specification.space, threshold)
        values = data.build_table() | specification.space.to_dict(classification.theta)
        distribution = specification.coefficients.require_jumps().size
        errors = evaluate(build_euler_errors(classification.pilot), values)
        is_discrete = np.array(
            [[marginal.is_discrete] for marginal in distribution.get_marginals()]
        )
        sizes = np.where(is_discrete, errors.round(), errors) if is_discrete.any() else errors
        # A large increment that no jump can explain stays with the diffusion.
        is_jump = classification.is_jump.copy()
        if is_jump.any():
            variables = _get_size_variables(data, distribution, is_jump)
            is_jump[classification.is_jump] = distribution.is_possible(
                _to_row_layout(sizes[:, is_jump]), variables
            )
        classification = replace(classification, is_jump=is_jump)
        rows = _select_jump_rows(classification, errors)
        if is_threshold:
            columns = build_threshold_columns(specification, classification, values, sizes)
            data = replace(data, extra_columns=columns)
        pilot = JumpPilot(classification.theta, is_jump, rows, sizes[:, rows])
        scheme = "threshold" if is_threshold else _choose_mixture(specification, correction)
        return cls(specification, data, pilot, scheme, correction=correction)

    @classmethod
    def create_mixture(
        cls,
        specification: DiffusionSpecification,
        data: Increments,
        theta: Floats,
        correction: Correction | None,
    ) -> Self:
        """Create a contrast that is only to be evaluated, at `theta`, so needs no detection."""
        pilot = JumpPilot(theta, np.zeros(len(data), bool), np.empty(0, np.intp), np.empty((1, 0)))
        scheme = _choose_mixture(specification, correction)
        return cls(specification, data, pilot, scheme, EVALUATION_LEVEL, correction)

    @property
    def scheme(self) -> str:
        if self._correction:
            return "simulation"
        is_exact = self._has_exact_step and self.specification.corrects_time_step
        return "exact" if is_exact and self.specification.scheme == "mixture" else "euler"

    @property
    def details(self) -> Mapping[str, Any]:
        details = {**super().details, "scheme": self.scheme}
        if self._has_exact_step:
            details.setdefault("discretization_error", np.zeros(len(self.space)))
        if self._correction:
            details["correction"] = np.vstack(self._correction)
        return details | {"jumps": int(self._jump_pilot.is_jump.sum())}

    def build_kernel(self) -> native.Contrast:
        kernel = self._uncorrected_kernel
        return (
            native_jumps.CorrectedContrast(kernel, *self._correction)
            if self._correction
            else kernel
        )

    def compute_residuals(self, theta: Floats) -> Floats:
        return super().compute_residuals(self._map_parameters(theta))

    def compute_terms(self, theta: Floats) -> Floats:
        kernel: Any = self._uncorrected_kernel
        return kernel.terms(self._map_parameters(theta))

    def find_start(self) -> Floats:
        if (results := self.get_search_results()) and results["status"][0] == "converged":
            return results["theta"][0]
        if self._correction:
            return self._correction.reference
        distribution, intensity, pilot = self._jumps.size, self._jumps.intensity, self._jump_pilot
        sizes = _to_row_layout(pilot.sizes)
        variables = _get_size_variables(self.data, distribution, pilot.rows)
        initial_values = distribution.compute_initial_values(
            sizes, 1.0 * distribution.is_possible(sizes, variables), variables, self.space.names
        )
        if intensity.op == "symbol":
            initial_values[intensity.data] = len(pilot.rows) / self.data.span
        pairs = zip(self.space.names, pilot.theta, strict=True)
        theta = np.array([initial_values.get(name, value) for name, value in pairs])
        return np.where((self.space.lower < theta) & (theta < self.space.upper), theta, np.nan)

    def explain_failure(self) -> str:
        """Under the mixture, the Brownian part can collapse onto the values that did not change."""
        data, start = self.data, self.find_start()
        unchanged_count = (
            (data.rows.values[data.start_rows] == data.rows.values[data.end_rows]).any(axis=1).sum()
        )
        if not unchanged_count or self.likelihood.scheme == "threshold":
            return ""
        if isinstance(self.likelihood.density, ConvolutionDensity):  # too slow to search again
            iterates = start, (self.get_search_results() or self.search_maximum(start))["theta"][0]
        else:
            iterates = start, native.maximize_newton(self.kernel, self.space.feasible_set, start)[1]
        variances = [row[i] for i, row in enumerate(data.coefficients.covariance)]
        initial_variances, final_variances = (
            evaluate(variances, data.build_table() | self.space.to_dict(theta))
            for theta in iterates
        )
        if not (final_variances < COLLAPSED_VARIANCE_RATIO * initial_variances).any():
            return ""
        return (
            f"The likelihood is unbounded: the diffusion collapses onto the {unchanged_count} "
            "increment(s) that are exactly 0, and all others become jumps. Mark repeated values, "
            "such as those of holidays, as missing (NaN), or use method='threshold'."
        )

    def compute_jump_probabilities(self, theta: Floats) -> Floats:
        if self.likelihood.scheme == "threshold":
            return 1.0 * self._jump_pilot.is_jump
        terms, theta = self.compute_terms(theta), self._map_parameters(theta)
        is_linear = self.likelihood.scheme in LINEAR_SCHEMES
        coefficients = replace(self.data.coefficients, jumps=None)
        brownian = Likelihood(coefficients, "exact" if is_linear else "euler", self.space).density
        no_jump_log_density = brownian.log_density - symbol(STEP) * self._jumps.intensity
        values = self.data.build_table() | self.space.to_dict(theta)
        return -np.expm1(np.minimum(evaluate([no_jump_log_density], values)[0] - terms, 0))

    @property
    def _has_exact_step(self) -> bool:
        return self.likelihood.scheme in LINEAR_SCHEMES or self.data.coefficients.is_constant

    @cached_property
    def _uncorrected_kernel(self) -> native.Contrast:
        table, density, max_decay = self.data.build_table(), self.likelihood.density, 0.0
        if isinstance(density, ConvolutionDensity):
            values = table | self.space.to_dict(self._jump_pilot.theta)
            max_decay = float(np.nan_to_num(np.abs(evaluate([density.log_decay], values)).max()))
        return build_jump_kernel(self.likelihood, table, self._level, max_decay)

    def _map_parameters(self, theta: Floats) -> Floats:
        """Return the parameters of the uncorrected contrast."""
        correction = self._correction
        return correction.offset + correction.jacobian @ theta if correction else theta

    def _create_variant(self, level: int, correction: Correction | None = None) -> Self:
        return type(self)(
            self.specification,
            self.data,
            self._jump_pilot,
            self.likelihood.scheme,
            level,
            correction,
        )

    def _select_normal_mixture(self) -> Self:
        """Use the closed form for normal sizes if their decay leaves them nearly normal."""
        matched = type(self)(self.specification, self.data, self._jump_pilot, "matched mixture")
        results = matched.search_maximum(matched.find_start())
        errors = np.full(len(self.space), np.nan)
        if results["status"][0] == "converged":
            theta, table = results["theta"][0], self.data.build_table()
            divergence = build_matching_divergence(self.data.coefficients)
            # By the Cauchy-Schwarz inequality, this bounds the bias of any estimate.
            divergences = evaluate([divergence], table | self.space.to_dict(theta))
            errors[:] = math.sqrt(len(self.data) * divergences.mean())
            if not errors.max() < MAX_CONVOLUTION_ERROR:
                return self._refine_convolution(theta)
        matched.selection = Selection(results, errors)
        return matched

    def _refine_convolution(self, start: Floats) -> Self:
        """Return the first level of accuracy whose maximum the next level confirms."""
        contrast = self
        for level in range(1, MAX_CONVOLUTION_LEVEL + 1):
            results = contrast.search_maximum(start)
            errors = np.full(len(self.space), np.nan)
            if results["status"][0] == "converged":
                start, finer = results["theta"][0], self._create_variant(level)
                self._require_normalized_sizes(start)
                errors = compute_shifts(results, finer.kernel.gradient(start)[None])[1][0]
                value_error = abs(finer.kernel.value(start) - results["value"][0])
                if not (errors.max() < MAX_CONVOLUTION_ERROR and value_error < MAX_VALUE_ERROR):
                    contrast = finer
                    continue
            # Without a maximum, an estimator that needs one reports why there is none.
            contrast.selection = Selection(
                results, errors + (0 if self._has_exact_step else np.nan)
            )
            return contrast
        raise EstimationError(
            "The density of the sum of the jumps cannot be computed accurately: on the finest "
            f"grid, the log-likelihood still changes by {value_error:.2g}. The sizes may have a "
            "peak or an edge that is far sharper than their range. Use method='threshold'."
        )

    def _require_normalized_sizes(self, theta: Floats) -> None:
        variables = _get_size_variables(self.data, self._jumps.size, self._jump_pilot.rows[:1])
        for _, size in self._jumps.size.get_factors():
            if size.column_count == 1:
                require_normalized(size, variables | self.space.to_dict(theta))

    def _correct_time_step(self) -> Self:
        results = self.get_search_results() or self.search_maximum(self.find_start())
        p, correction, errors = len(self.space), None, np.full(len(self.space), np.nan)
        if results["status"][0] == "converged":
            # The threshold method has the same bias from the time step as the mixture.
            correction, errors = correct_euler_bias(
                Likelihood(self.data.coefficients, "mixture", self.space),
                replace(self.data, extra_columns={}).build_table(),
                results["theta"][0],
                results["inverse"][0].reshape(p, p),
                results["robust"][0].reshape(p, p),
            )
        contrast = self._create_variant(self._level, correction)
        if correction:
            results = contrast.search_maximum(contrast.find_start())
        contrast.selection = Selection(results, errors)
        return contrast


def _select_jump_rows(classification: JumpClassification, errors: Floats) -> Any:
    """Return the indices of the detected jumps or, if there are few, of the largest increments."""
    if classification.is_jump.sum() >= MIN_JUMP_COUNT:
        return np.flatnonzero(classification.is_jump)
    scales = np.abs(errors).mean(axis=1, keepdims=True).clip(1e-300)
    squared_norms = ((errors / scales) ** 2).sum(axis=0)
    count = max(MIN_JUMP_COUNT, len(squared_norms) // ROWS_PER_ASSUMED_JUMP)
    return np.argsort(squared_norms)[-count:]


def _choose_mixture(specification: DiffusionSpecification, correction: Correction | None) -> str:
    coefficients = specification.coefficients
    is_linear = not coefficients.is_constant and has_linear_mixture(coefficients)
    is_exact = specification.corrects_time_step and is_linear and not correction
    return "linear mixture" if is_exact else "mixture"


def _get_size_variables(
    data: Increments, distribution: SymbolicDistribution, rows: Any
) -> dict[str, Floats]:
    """Return the variables on which the sizes depend, at the increments in `rows`."""
    return {
        name: column[rows]
        for name, column in data.build_table().items()
        if name in distribution.names
    }


def _to_row_layout(sizes: Floats) -> Floats:
    """Convert (m, n) sizes to the layout of a distribution: (n, m), or (n,) if m is 1."""
    return sizes[0] if len(sizes) == 1 else sizes.T


class FilteredContrast(DiffusionContrast):
    """The quasi-likelihood of the increments that pass a jump filter."""

    @classmethod
    def from_increments(
        cls, specification: DiffusionSpecification, data: Increments
    ) -> DiffusionContrast:
        if specification.jump_threshold is None:
            return super().from_increments(specification, data)
        validate_euler_increments(specification, data)
        classification = detect_jumps(data, specification.space, specification.jump_threshold)
        data = replace(data, extra_columns=classification.build_filter_columns())
        return cls(specification, specification.likelihood, data)

    @cached_property
    def fingerprint(self) -> str:
        """Fits that drop different increments cannot be compared by their H."""
        is_kept, values = self.data.extra_columns[FILTER_WEIGHT] > 0, self.data.rows.values
        return compute_fingerprint(
            values[self.data.start_rows][is_kept], values[self.data.end_rows][is_kept]
        )

    @property
    def details(self) -> Mapping[str, Any]:
        return {
            **super().details,
            "jumps": int((self.data.extra_columns[FILTER_WEIGHT] == 0).sum()),
        }

    def compute_jump_probabilities(self, theta: Floats) -> Floats:
        return 1.0 * (self.data.extra_columns[FILTER_WEIGHT] == 0)
