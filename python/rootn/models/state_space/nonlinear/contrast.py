"""What the approximate filters share: the search for the maximum, at a verified accuracy."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from rootn._native import inference
from rootn._native import nonlinear_filters as native
from rootn.arrays import Floats, Ints
from rootn.core.optimize import run_search
from rootn.core.parameters import ParameterSpace
from rootn.core.row_sum import compile_row_sum
from rootn.errors import DataError, EstimationError
from rootn.formula import add, symbol
from rootn.models.diffusion.contrast import Selection
from rootn.models.diffusion.refinement import MAX_ERROR, TARGET_ERROR, get_max_error, refine_scheme
from rootn.models.diffusion.schemes.numerical import Reference
from rootn.models.state_space.contrast import StateSpaceContrast
from rootn.models.state_space.data import StateSpaceData
from rootn.models.state_space.nonlinear.predictions import Predictions
from rootn.models.state_space.nonlinear.starts import StartFinder
from rootn.models.state_space.specification import StateSpaceSpecification

# Costs are the operations of one pass; 1e7 take about a millisecond.
MAX_CHEAP_COST = 3e6  # up to this, a search runs from several starts
MAX_PRECISE_COST = 3e7  # up to this, refinement continues to `PRECISE_ERROR`
MAX_PASS_COST = 2e10
PRECISE_ERROR = 2e-4  # in standard errors: the printed digits are then those of the exact MLE
# A check with half the time step follows, and has a third of the difference between two levels.
MAX_STEP_ERROR = 0.2
MAX_SEARCH_COUNT = 3
# A hidden state makes H far from quadratic, so the difference steps are this fraction of the usual.
STEP_FRACTION = 0.2
# Of the log-likelihood: for data that are only evaluated, and for a fit whose passes are cheap.
MAX_VALUE_ERROR, PRECISE_VALUE_ERROR = 1e-3, 1e-6
MAX_VALUE_LEVEL = 4


@dataclass(eq=False)
class Level:
    """A filter at one level of accuracy, which was made for the parameters `theta`."""

    index: int
    filter: native.Filter
    space: ParameterSpace
    theta: Floats
    terms: Floats  # at `theta`, by row of the filter
    term_rows: Ints  # the filter's row for each observed row of the data
    error: DataError | EstimationError | None  # why the filter fails at `theta`

    def __post_init__(self) -> None:
        self.pilot = native.PilotContrast(self.filter, self.theta)
        self.selection = Selection(None, np.full(len(self.theta), np.nan))
        self.set_reference(Reference.from_point(self.space, self.theta))

    def set_reference(self, reference: Reference) -> Self:
        """Create the kernel, with difference steps that suit the reference's Hessian."""
        reference = reference._replace(hessian=reference.hessian / STEP_FRACTION**2)
        stencil = reference.create_stencil(max(1, len(self.term_rows)))
        self.kernel: inference.Contrast = native.FilterContrast(self.pilot, stencil, self.term_rows)
        return self

    @property
    def value(self) -> float:
        return -math.inf if self.error else float(self.terms.sum())

    @property
    def cost(self) -> float:
        return self.pilot.estimate_evaluation_cost()

    def find_start(self) -> None:
        return None

    def search_maximum(self, start: Floats | None) -> "inference.Results":
        return run_search(self.kernel, self.space, start, sandwich=True)


class Solution[LevelT: Level](NamedTuple):
    level: LevelT
    error: DataError | EstimationError | None = None  # why its maximum must not be reported


class FilterContrast[LevelT: Level](StateSpaceContrast):
    """The likelihood by an approximate filter.

    `start`, which may be partly NaN, replaces the initial values. If `is_fitted` is False, the
    filter is made accurate at `start`, and not at the maximum.
    """

    # If no start from the data is valid, this many random ones are tried.
    RANDOM_START_COUNT = 24
    # Whether finer levels remove all the error. If not, `_verify_solution` measures the rest.
    IS_EXACT_IN_LIMIT = True

    def __init__(
        self,
        specification: StateSpaceSpecification,
        data: StateSpaceData,
        start: Floats | None = None,
        is_fitted: bool = True,
    ) -> None:
        super().__init__(specification, data)
        self._start, self._is_fitted = start, is_fitted
        self._start_finder = StartFinder(specification, data)

    @abstractmethod
    def _create_level(self, index: int, theta: Floats, previous: LevelT | None) -> LevelT:
        """Return a filter for `theta`. `previous` has this index or the one before it."""

    @abstractmethod
    def predict_observations(self, theta: Floats) -> Predictions: ...

    def _validate_estimate(self, level: LevelT, reference: Reference) -> None:
        """Raise EstimationError if the method cannot serve the preliminary estimate."""

    def _verify_solution(self, level: LevelT) -> LevelT:
        """Measure and remove the errors that finer levels do not show, or raise EstimationError."""
        return level

    @property
    def has_costly_profile(self) -> bool:
        return True

    def build_kernel(self) -> inference.Contrast:
        """If the filter cannot be trusted, H is NaN, so that every estimator fails."""
        if self._solution.error:
            term = symbol("$undefined") * add(map(symbol, self.space.names))
            program = compile_row_sum(term, tuple(self.space.names), (), ("$undefined",))
            return inference.RowSum(program, [], (np.full(1, np.nan),))
        return self._solution.level.kernel

    def replace_data(self, data: StateSpaceData) -> Self:
        return type(self)(self.specification, data, self._solution.level.theta, self._is_fitted)

    def adapt_to_start(self, start: Floats) -> Self:
        return type(self)(self.specification, self.data, start)

    def find_start(self) -> Floats:
        results = self._solution.level.selection.results
        return results["theta"][0] if results else self._solution.level.theta

    def get_search_results(self) -> "inference.Results | None":
        return None if self._solution.error else self._solution.level.selection.results

    def explain_failure(self) -> str:
        return str(self._solution.error or "")

    def measure_error(self, theta: Floats) -> Floats:
        return self._solution.level.selection.errors

    def compute_residuals(self, theta: Floats) -> Floats:
        return self.predict_observations(theta).compute_residuals(self.data.rows.values)

    def compute_log_densities(self, theta: Floats) -> Floats:
        level, terms = self._get_level(theta), np.zeros(len(self.data))
        terms[self.data.is_observed] = level.filter.terms(theta)[level.term_rows]
        return terms

    def _get_level(self, theta: Floats) -> LevelT:
        """Return an accurate filter at `theta`, or raise the cause of its failure."""
        if "_solution" not in self.__dict__:  # nothing needs the maximum of these data
            level = self._refine_at_point(theta)
        elif not np.array_equal(theta, self.find_start()):
            level = self._create_level(self._solution.level.index, theta, self._solution.level)
        else:
            level = self._solution.level
        if level.error:
            raise level.error
        return level

    @cached_property
    def _solution(self) -> Solution[LevelT]:
        if not self._is_fitted and self._start is not None:
            level = self._refine_at_point(self._start)
            return Solution(level, level.error)
        level, reference = self._approach_maximum()
        if reference is None:
            return Solution(level, level.error)
        try:
            self._validate_estimate(level, reference)
            level = self._refine(level, reference)
            results = level.selection.results or level.search_maximum(None)
            level.selection = level.selection._replace(results=results)
            if results["status"][0] != "converged":
                return Solution(level)
            self._require_convergence(level)
            return Solution(self._verify_solution(level))
        except (DataError, EstimationError) as failure:
            return Solution(level, failure)

    def _require_convergence(self, level: LevelT) -> None:
        error = get_max_error(level)
        if error >= (MAX_ERROR if self.IS_EXACT_IN_LIMIT else 2 * MAX_STEP_ERROR):
            size = f"still move by {error:.2g} standard errors"
            raise EstimationError(
                f"The {self.method} filter does not converge: at its finest affordable level, the "
                f"estimates {size if error < math.inf else 'cannot be checked'}, near "
                f"{self.space.format_point(level.theta)}. The observation's density may be "
                "discontinuous, or the states may move too far between rows."
            )

    def _refine_at_point(self, theta: Floats, first: LevelT | None = None) -> LevelT:
        return self._refine_value(
            first or self._create_level(0, theta, None), MAX_VALUE_ERROR, MAX_PASS_COST
        )

    def _refine_value(self, level: LevelT, tolerance: float, max_cost: float) -> LevelT:
        """Return the first level whose log-likelihood the next changes by under `tolerance`."""
        while not level.error and level.cost < max_cost and level.index < MAX_VALUE_LEVEL:
            finer = self._create_level(level.index + 1, level.theta, level)
            if finer.error or abs(finer.value - level.value) < tolerance:
                break
            level = finer
        return level

    def _generate_starts(self, given: Mapping[str, float]) -> Iterable[Floats]:
        return self._start_finder.generate_starts(given)

    def _approach_maximum(self) -> tuple[LevelT, Reference | None]:
        """Return the filter of the best start, and a point near the maximum if there is one."""
        space, levels = self.space, list[LevelT]()
        start = np.full(len(space), np.nan) if self._start is None else self._start
        given = {
            name: value for name, value in space.to_dict(start).items() if not math.isnan(value)
        }
        random_starts = self._start_finder.draw_starts(self.RANDOM_START_COUNT, given)
        groups = (
            [[start]] if len(given) == len(space) else [self._generate_starts(given), random_starts]
        )
        for starts in groups:
            for theta in starts:
                valid = next((level for level in reversed(levels) if not level.error), None)
                levels.append(self._create_level(0, theta, valid))
            if not all(level.error for level in levels):
                break
        levels.sort(key=lambda level: -level.value)

        best_value = -math.inf
        best: tuple[LevelT, Reference | None] = levels[0], None
        for level in levels[:MAX_SEARCH_COUNT]:
            if level.error or (best[1] and not self._needs_more_searches(best[0])):
                break
            feasible_set = _keep_signs(space, level.theta)
            value, theta, hessian = level.pilot.approach_maximum(feasible_set, best_value)
            if value > best_value and np.isfinite(hessian).all():
                best_value, best = value, (level, Reference(space, theta, hessian))
        return best

    def _choose_target_error(self, level: LevelT) -> float:
        if not self.IS_EXACT_IN_LIMIT:
            return MAX_STEP_ERROR
        return PRECISE_ERROR if level.cost < MAX_PRECISE_COST / 2 else TARGET_ERROR

    def _needs_more_searches(self, level: LevelT) -> bool:
        return level.cost < MAX_CHEAP_COST

    def _refine(self, pilot: LevelT, reference: Reference) -> LevelT:
        """Return the level that `refine_scheme` chooses, or one whose search failed."""
        first = self._create_level(0, reference.theta, pilot)
        if first.error:
            raise first.error
        if self.IS_EXACT_IN_LIMIT:
            first = self._refine_value(first, PRECISE_VALUE_ERROR, MAX_CHEAP_COST)
        levels = {first.index: first.set_reference(reference)}

        def create_level(index: int, latest: Reference) -> LevelT | None:
            if index in levels or not (previous := levels.get(index - 1)):
                return levels.get(index)
            is_accurate = any(get_max_error(level) < TARGET_ERROR for level in levels.values())
            if previous.cost > (MAX_PRECISE_COST if is_accurate else MAX_PASS_COST):
                return None
            if (level := self._create_level(index, latest.theta, previous)).error:
                return None
            return levels.setdefault(index, level.set_reference(latest))

        target = self._choose_target_error(first)
        return refine_scheme(create_level, reference, target, first.index) or first


def _keep_signs(space: ParameterSpace, theta: Floats) -> inference.FeasibleSet:
    """Bound each scale at 0, so that BFGS works on its logarithm."""
    lower = np.where(space.is_scale & (theta > 0), np.maximum(space.lower, 0), space.lower)
    upper = np.where(space.is_scale & (theta < 0), np.minimum(space.upper, 0), space.upper)
    return ParameterSpace(
        space.names, lower, upper, space.is_scale, space.inequalities
    ).feasible_set
