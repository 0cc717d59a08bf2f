"""Chooses the cheapest scheme whose bias from the time step is under 0.1 standard errors."""

import math
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rootn._native import inference as native
from rootn.arrays import Bools, Floats
from rootn.errors import DataError, EstimationError, ModelError
from rootn.models.diffusion.boundary import validate_near_zero_increments
from rootn.models.diffusion.closed_forms import is_affine, match_square_root
from rootn.models.diffusion.coefficients import Coefficients
from rootn.models.diffusion.contrast import DiffusionContrast, Selection
from rootn.models.diffusion.increments import Increments
from rootn.models.diffusion.likelihood import Likelihood
from rootn.models.diffusion.memoryless import (
    MAX_RESOLVED_DECAY,
    NO_MEMORY_MESSAGE,
    compute_decays,
    find_memoryless_fits,
    get_rate_mask,
)
from rootn.models.diffusion.refinement import (
    MAX_ERROR,
    MAX_LEVEL,
    compute_shifts,
    get_max_error,
    read_reference,
    refine_scheme,
)
from rootn.models.diffusion.schemes.density import Table
from rootn.models.diffusion.schemes.euler_bias import compute_expected_scores
from rootn.models.diffusion.schemes.grid import build_grid_kernel, supports_grid
from rootn.models.diffusion.schemes.moments import build_moment_kernel, compute_moment_residuals
from rootn.models.diffusion.schemes.numerical import (
    DISCONTINUOUS_OPERATIONS,
    KernelFactory,
    Reference,
    crosses_kink,
    sample_rows,
    uses_operations,
)
from rootn.models.diffusion.simulated_score import (
    MAX_SIMULATED_ROWS,
    SIMULATION_ERROR,
    simulate_expected_score,
)
from rootn.models.diffusion.specification import DiffusionSpecification

# The most that Euler's scheme may lower H by. It bounds the bias that the first-order term misses.
MAX_EULER_DIVERGENCE = 0.125
MAX_FIRST_GRID_LEVEL = 4  # that for a step of 8 relaxation times
# A correction by d standard errors leaves the Hessian with a relative error of up to this × d / √n.
HESSIAN_SENSITIVITY = 3
MAX_HESSIAN_ERROR = 0.3
MAX_SIMULATION_COUNT = 3
MAX_TERM_CHANGE = 1e-4  # the mean change in a log-density at which a grid for new data is accepted

NUMERICAL_SCHEMES: dict[str, KernelFactory] = {
    "grid": build_grid_kernel,
    "moments": build_moment_kernel,
}


class Refinement(NamedTuple):
    """A numerical scheme at one level of accuracy."""

    scheme: str  # a key of `NUMERICAL_SCHEMES`
    level: int
    reference: Reference


class SelectedContrast(DiffusionContrast):
    """The contrast of a `Diffusion`, whose scheme can depend on the data."""

    @classmethod
    def from_increments(
        cls, specification: DiffusionSpecification, data: Increments
    ) -> DiffusionContrast:
        if not specification.selects_scheme:
            return super().from_increments(specification, data)
        contrast = SelectedContrast(specification, specification.likelihood, data)
        contrast.validate_data()
        if contrast.scheme == "exact":
            return _select_exact(contrast)
        return _select_approximation(contrast)

    def adapt_to_start(self, start: Floats) -> DiffusionContrast:
        """Choose the scheme again, since its error depends on the maximum that is found."""
        if self.scheme == "exact":
            return self
        return _select_approximation(self.create_euler_contrast(), start)

    def create_euler_contrast(self) -> SelectedContrast:
        euler = Likelihood(self.data.coefficients, "euler", self.space)
        return SelectedContrast(self.specification, euler, self.data)


class NumericalContrast(SelectedContrast):
    """The contrast of a `Refinement`. Euler's likelihood gives it the canonical form."""

    def __init__(
        self, specification: DiffusionSpecification, data: Increments, refinement: Refinement
    ) -> None:
        super().__init__(specification, specification.euler_likelihood, data)
        self.refinement = refinement

    @classmethod
    def create(
        cls, source: DiffusionContrast, scheme: str, level: int, reference: Reference
    ) -> NumericalContrast | None:
        """Return a contrast of the data of `source`, or None if there is no such level."""
        contrast = cls(source.specification, source.data, Refinement(scheme, level, reference))
        return contrast if contrast.kernel else None

    @property
    def scheme(self) -> str:
        return self.refinement.scheme

    def build_kernel(self) -> native.Contrast:
        scheme, level, reference = self.refinement
        table = self.data.build_table()
        delegate = self.likelihood.build_kernel(sample_rows(table, len(self.data)))
        return NUMERICAL_SCHEMES[scheme](  # type: ignore[return-value]
            delegate, self.data.coefficients, table, reference, level
        )

    def find_start(self) -> Floats | None:
        """Before its maximum is known, the kernel starts from the reference."""
        return super().find_start() if self.get_selection() else None

    def find_spurious_maxima(self, thetas: Floats, standard_errors: Floats) -> Bools:
        table = sample_rows(self.data.build_table(), len(self.data))
        return find_memoryless_fits(
            self.data.coefficients, self.space, table, thetas, standard_errors, MAX_RESOLVED_DECAY
        )

    def compute_residuals(self, theta: Floats) -> Floats:
        """Return the errors, standardised by their conditional mean and covariance."""
        table = self.data.build_table()
        return compute_moment_residuals(self.data.coefficients, table, self.space, theta)


def create_converged_contrast(
    specification: DiffusionSpecification, data: Increments, scheme: str, theta: Floats
) -> NumericalContrast:
    """Return a numerical contrast whose terms at `theta` are accurate, without a fit.

    The moment scheme computes residuals at an accuracy of its own. It replaces a grid that the
    range of the data does not allow.
    """
    reference = Reference.from_point(specification.space, theta)
    contrast = NumericalContrast(specification, data, Refinement("moments", 0, reference))
    terms: Floats = np.full(len(data), np.inf)
    for level in range(MAX_LEVEL if scheme == "grid" else 0):
        finer = NumericalContrast(specification, data, Refinement(scheme, level, reference))
        if not finer.kernel:
            break
        contrast, previous_terms, terms = finer, terms, finer.compute_terms(theta)
        if np.abs(terms - previous_terms).mean() < MAX_TERM_CHANGE:
            break
    return contrast


def measure_euler_errors(
    likelihood: Likelihood,
    table: Table,
    results: "native.Results",
    begins: ArrayLike,
    lengths: ArrayLike,
) -> tuple[Floats, Bools]:
    """Return the bias of each path's maximum in standard errors, and which paths have little.

    The arguments are those of `compute_expected_scores`, with the maxima in `results`.
    """
    scores, divergences = compute_expected_scores(
        likelihood.coefficients, likelihood.space.names, table, results["theta"], begins, lengths
    )
    _, errors = compute_shifts(results, scores)
    return errors, (errors.max(axis=1) < MAX_ERROR) & (divergences < MAX_EULER_DIVERGENCE)


def _measure_euler_error(
    euler: DiffusionContrast, results: "native.Results"
) -> tuple[Floats, bool]:
    table, lengths = euler.data.build_table(), [len(euler.data)]
    errors, is_small = measure_euler_errors(euler.likelihood, table, results, [0], lengths)
    return errors[0], bool(is_small[0])


def measure_fixed_scheme(contrast: DiffusionContrast, theta: Floats) -> Floats:
    """Return the bias of the maximum near `theta` in standard errors, or NaN if that fails."""
    results = contrast.search_maximum(theta)
    if results["status"][0] == "converged":
        if contrast.scheme == "euler":
            return _measure_euler_error(contrast, results)[0]
        reference = read_reference(contrast, results)
        if moments := refine_moments(contrast, reference):
            variances = np.diag(results["robust"][0].reshape(len(theta), -1))
            distances = np.abs(moments.find_maximizer() - reference.theta)
            return distances / np.sqrt(np.where(variances > 0, variances, np.inf))
    return np.full(len(theta), np.nan)


@lru_cache(maxsize=128)
def requires_grid(coefficients: Coefficients) -> bool:
    """Whether the drift has a discontinuity, whose effect only the grid can measure."""
    return supports_grid(coefficients) and uses_operations(
        [*coefficients.drift], DISCONTINUOUS_OPERATIONS, coefficients.states
    )


def _refine_grid(
    source: DiffusionContrast, reference: Reference, decay: float
) -> NumericalContrast | None:
    """Start from substeps of half a relaxation time, given Euler's `decay` in a step."""
    substep_count = math.inf if decay >= 1 else -2 * math.log1p(-max(0, decay))
    first_level = math.ceil(min(math.log2(max(1, substep_count)), MAX_FIRST_GRID_LEVEL))
    create_contrast = partial(NumericalContrast.create, source, "grid")
    contrast = refine_scheme(create_contrast, reference, first_level=first_level)
    return contrast if get_max_error(contrast) < MAX_ERROR else None


def refine_moments(
    source: DiffusionContrast, reference: Reference, may_simulate: bool = True
) -> NumericalContrast | None:
    """Return an accurate contrast of the moment scheme, or None. Simulation is the last resort."""
    contrast = refine_scheme(partial(NumericalContrast.create, source, "moments"), reference)
    data = source.data
    has_kink = crosses_kink(data.coefficients, data.build_table() | reference.to_dict())
    if get_max_error(contrast) < MAX_ERROR and not has_kink:
        return contrast
    can_simulate = may_simulate and len(data) <= MAX_SIMULATED_ROWS
    return _correct_by_simulation(contrast) if contrast and can_simulate else None


def _correct_by_simulation(base: NumericalContrast) -> NumericalContrast | None:
    """Subtract the expected score, which depends on the estimate, until that has settled."""
    data, level, results = base.data, base.refinement.level, base.selection.results
    table = data.build_table()
    previous_score: Floats = np.zeros(len(base.space))
    delegate = base.likelihood.build_kernel(sample_rows(table, len(data)))
    for _ in range(MAX_SIMULATION_COUNT):
        assert results is not None
        reference = read_reference(base, results)
        try:
            score = simulate_expected_score(delegate, data.coefficients, table, reference, level)
        except ModelError, np.linalg.LinAlgError:  # a path explodes, or all are absorbed
            return None
        _, (total_shifts,) = compute_shifts(results, score[None])
        _, (shifts,) = compute_shifts(results, (score - previous_score)[None])
        hessian_error = HESSIAN_SENSITIVITY * total_shifts.max() / math.sqrt(len(data))
        contrast = NumericalContrast.create(
            base, "moments", level, reference._replace(expected_score=score)
        )
        if not (contrast and hessian_error < MAX_HESSIAN_ERROR):
            return None
        results, previous_score = contrast.search_maximum(None), score
        if results["status"][0] != "converged":
            return None
        if (errors := np.hypot(hessian_error * shifts, SIMULATION_ERROR)).max() < MAX_ERROR:
            contrast.selection = Selection(results, errors)
            return contrast
    return None


def _select_exact(exact: SelectedContrast) -> DiffusionContrast:
    results = None
    if match_square_root(exact.data.coefficients):
        # Its density needs a positive drift at 0, which the fit of a falling series may lack.
        results = exact.search_maximum(exact.find_start())
        if results["status"][0] != "converged" and exact.pilot and not exact.explain_failure():
            return _select_approximation(exact.create_euler_contrast())
    exact.selection = Selection(results, np.zeros(len(exact.space)))
    return exact


def _select_approximation(
    euler: SelectedContrast, start: Floats | None = None
) -> DiffusionContrast:
    specification, data, coefficients = euler.specification, euler.data, euler.data.coefficients
    pilot: DiffusionContrast = euler
    failure: Exception | None = None
    try:
        validate_near_zero_increments(specification, data, euler.subset_changes_fit)
    except DataError as error:
        pilot, failure = euler.exclude_near_zero(), error
    results = pilot.get_search_results() if start is None else None
    results = results or pilot.search_maximum(pilot.find_start() if start is None else start)
    if results["status"][0] != "converged":
        if failure:
            raise failure
        euler.selection = Selection(results, np.full(len(euler.space), np.nan))
        return euler  # An estimator that needs a maximum reports why there is none.

    is_euler_enough = False
    if specification.scheme == "auto" and not failure:
        errors, is_euler_enough = _measure_euler_error(euler, results)
        euler.selection = Selection(results, errors)
        if is_euler_enough and not requires_grid(coefficients):
            return euler
    reference = read_reference(euler, results)
    decay = compute_decays(coefficients, euler.space, data.build_table(), reference.theta[None])[0]
    # Euler's correlation over a step is 1 − decay, which is the data's if the drift is linear.
    has_memory = not (decay >= 1 and get_rate_mask(coefficients, euler.space).any())
    states = coefficients.states
    if not has_memory and len(states) == 1 and is_affine(coefficients.drift[0], states):
        raise EstimationError(NO_MEMORY_MESSAGE)
    uses_grid = specification.scheme != "moments" and not failure and supports_grid(coefficients)
    if uses_grid and (contrast := _refine_grid(euler, reference, decay)):
        return contrast
    if is_euler_enough:
        return euler
    uses_moments = specification.scheme != "grid" and (has_memory or not uses_grid)
    if uses_moments and (contrast := refine_moments(euler, reference, may_simulate=not failure)):
        return contrast
    if not has_memory:
        raise EstimationError(NO_MEMORY_MESSAGE)
    raise failure or EstimationError(
        f"No scheme brings the bias from the time step under {MAX_ERROR} standard errors within "
        f"its limit on work. By Euler's fit, the state reverts by {max(decay, 0):.0%} in the "
        "shortest step. Use a shorter step, split the path at long gaps with sequences=, or accept "
        "the bias with scheme='euler'."
    )
