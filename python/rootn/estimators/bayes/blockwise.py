"""The Bayes estimation of one data set, block by block."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from rootn._native import posterior as native
from rootn.arrays import Floats
from rootn.core.batch import call_or_return_error
from rootn.core.contrast import ContrastFunction
from rootn.core.estimate import Estimate
from rootn.core.limits import create_limit_error
from rootn.core.optimize import create_estimate
from rootn.core.parameters import ParameterSpace
from rootn.errors import EstimationError, ModelError, format_list
from rootn.estimators.bayes.angles import TURN, create_circular_kernel, wrap_angles
from rootn.estimators.bayes.compiled_loss import compile_loss
from rootn.estimators.bayes.failures import create_integration_error
from rootn.estimators.bayes.losses import Loss
from rootn.estimators.bayes.posterior import DRAW_COUNT, Posterior, compute_ranks
from rootn.estimators.bayes.prior import Prior
from rootn.estimators.bayes.probes import MAX_DIMENSION
from rootn.estimators.bayes.result import BayesResult
from rootn.estimators.bayes.scale import compute_block_scale
from rootn.estimators.mle import MLE

# Tolerances are in posterior standard deviations. The cost of accuracy grows with the dimension.
SMALL_BLOCK_SIZE, SMALL_BLOCK_TOLERANCE, LARGE_BLOCK_TOLERANCE = 4, 1e-3, 1e-2
MAX_TOLERANCE = 0.05  # a larger tolerance would save no time
MIN_PRIOR_MASS_TOLERANCE = 1e-8  # `tol` can be smaller than the prior's integral can attain
# An angle is integrated again around its mean direction if that is further than this from the
# centre, and some draws are this near to the opposite point.
MAX_CENTER_OFFSET, MIN_CUT_DISTANCE = 0.02, 0.5
MAX_SANDWICH_RATIO = 1.3  # of standard errors; a 95% interval then covers less than 87%


class BlockSchedule(NamedTuple):
    """The blocks of parameters, each block's loss, and the estimator's other options."""

    blocks: Sequence[Sequence[str]]
    losses: Sequence[Loss]
    prior: Prior
    prior_text: str
    pilot: Any
    scale: Any
    tol: float | None


class BlockwiseEstimation:
    """The state of one estimation, so that C++ can integrate for many data sets in one call.

    Solve the task from `create_next_task` and pass the solution to `advance`, until that returns
    the estimate.
    """

    def __init__(self, contrast: ContrastFunction, schedule: BlockSchedule) -> None:
        self._contrast, self._schedule, space = contrast, schedule, contrast.space
        self._blocks = [np.flatnonzero(space.get_mask(names)) for names in schedule.blocks]
        if (max_block_size := max(map(len, self._blocks))) > MAX_DIMENSION:
            raise ModelError(
                f"A block has {max_block_size} parameters; the limit is {MAX_DIMENSION}."
            )
        self._tolerances = [
            schedule.tol or _get_default_tolerance(len(block)) for block in self._blocks
        ]
        self._tolerance_divisor = 1.0  # grows if the blocks' combined error is too large
        self._losses = [
            compile_loss(loss.expr(len(block)), len(block), repr(loss))
            for loss, block in zip(schedule.losses, self._blocks, strict=True)
        ]
        self._scales = [
            compute_block_scale(schedule.scale, contrast, block) for block in self._blocks
        ]
        self._mle = call_or_return_error(_find_regular_mle, contrast)
        self._pilot = self._read_pilot()
        self._solutions: list[native.Solution] = []
        angles = schedule.prior.find_circular_indices(contrast.specification.find_angles())
        starts = self._mle.values if isinstance(self._mle, Estimate) else np.zeros(len(space))
        self._set_angle_centers({j: starts[j] for j in angles})
        self._has_recentered = False

    def create_next_task(self) -> tuple[native.Problem, native.Request]:
        """Return the integration task for the first block that has no solution."""
        k = len(self._solutions)
        A = self._scales[k]
        tolerance = min(self._tolerances[k], MAX_TOLERANCE) / self._tolerance_divisor
        inverse, log_det = (np.linalg.inv(A), np.linalg.slogdet(A)[1]) if A.size else (A, 0.0)
        return self._create_problem(k), native.Request(
            self._losses[k], A, inverse, log_det, tolerance, DRAW_COUNT
        )

    def advance(self, solution: "native.Solution") -> BlockwiseEstimation | Estimate:
        """Record a block's solution. Return the estimate if it is complete, and otherwise self."""
        if solution["status"] != "ok":
            k, schedule = len(self._solutions), self._schedule
            names = [self._contrast.space.names[j] for j in self._blocks[k].tolist()]
            raise create_integration_error(
                solution, names, schedule.losses[k], self._tolerances[k] / self._tolerance_divisor
            )
        self._solutions.append(solution)
        if len(self._solutions) < len(self._blocks):
            return self
        if not self._has_recentered and (centers := self._find_better_angle_centers()):
            self._set_angle_centers(self._angle_centers | centers)
            self._has_recentered, self._solutions = True, []
            return self
        errors = self._compute_errors()
        max_errors = self._join_blocks(
            [s["unit"] * t for s, t in zip(self._solutions, self._tolerances, strict=True)]
        )
        if (excess := np.max(errors / max_errors)) > 1:
            self._tolerance_divisor *= 2 * excess
            self._solutions = []
            return self
        return self._create_estimate(errors)

    def _set_angle_centers(self, center_by_index: dict[int, float]) -> None:
        support = self._schedule.prior.support
        self._angle_centers = {
            j: float(wrap_angles(center, _get_turn_start(support, j)))
            for j, center in center_by_index.items()
        }
        self._prior = self._schedule.prior.recenter_angles(self._angle_centers)
        self._kernel = create_circular_kernel(self._contrast.kernel, self._angle_centers)

    def _find_better_angle_centers(self) -> dict[int, float]:
        """Return the mean direction of each angle whose posterior the present turn would split."""
        centers = {}
        for j, center in self._angle_centers.items():
            offsets = self._join_blocks([s["draws"] for s in self._solutions])[:, j] - center
            shift = float(np.angle(np.exp(1j * offsets).mean()))
            if abs(shift) > MAX_CENTER_OFFSET and math.pi - abs(offsets).max() < MIN_CUT_DISTANCE:
                centers[j] = center + shift
        return centers

    def _read_pilot(self) -> Floats:
        option = self._schedule.pilot
        pilot = self._contrast.space.read_point(
            {} if option is None else option, "pilot", partial=True
        )
        if isinstance(self._mle, Estimate):
            return np.where(np.isnan(pilot), self._mle.values, pilot)
        if np.isnan(np.delete(pilot, self._blocks[0])).any():
            raise EstimationError(
                f"There is no MLE to serve as the pilot, so give pilot=. {self._mle}"
            )
        return pilot

    def _create_problem(self, k: int) -> native.Problem:
        prior, block = self._prior, self._blocks[k]
        is_fixed = ~prior.support.get_mask(self._schedule.blocks[k])
        feasible_set = prior.support.fix_parameters(is_fixed, self._get_current_theta())
        start: Floats = np.empty(0)
        if isinstance(self._mle, Estimate):
            start = self._mle.values.copy()
            for j, center in self._angle_centers.items():
                start[j] = wrap_angles(start[j], center - math.pi)
        return native.Problem(
            self._kernel,
            prior.create_kernel(block.tolist()),
            feasible_set,
            prior.window,
            start,
        )

    def _get_current_theta(self) -> Floats:
        """Return the estimates of the solved blocks, and the pilot for the others."""
        theta = self._pilot.copy()
        for block, solution in zip(self._blocks, self._solutions, strict=False):
            theta[block] = solution["estimate"]
        return theta

    def _join_blocks(self, parts: Sequence[Floats]) -> Floats:
        """Concatenate the blocks' arrays along the last axis, in the order of the parameters."""
        return np.concatenate(parts, axis=-1)[..., np.argsort(np.concatenate(self._blocks))]

    def _compute_errors(self) -> Floats:
        """Return each block's integration error, plus the shift due to earlier blocks' errors."""
        errors = self._join_blocks([solution["error"] for solution in self._solutions])
        if len(self._blocks) > 1:
            hessian = np.nan_to_num(self._contrast.kernel.derivatives(self._get_current_theta())[2])
        for k in range(1, len(self._blocks)):
            block, earlier = self._blocks[k], np.concatenate(self._blocks[:k])
            cov = _estimate_covariance(self._solutions[k]["draws"], self._solutions[k]["unit"])
            errors[block] += np.abs(cov @ hessian[np.ix_(block, earlier)]) @ errors[earlier]
        return errors

    def _create_estimate(self, errors: Floats) -> Estimate:
        contrast, solutions, theta = self._contrast, self._solutions, self._get_current_theta()
        rng = np.random.default_rng(0)  # blocks share their Sobol points, but are independent
        draws = self._join_blocks([s["draws"][rng.permutation(DRAW_COUNT)] for s in solutions])
        tables = [table for solution in solutions for table in solution["marginals"]]
        shifts = np.zeros(len(theta))
        for j in self._angle_centers:
            turn_start = _get_turn_start(self._schedule.prior.support, j)
            shifts[j] = -TURN * math.floor((theta[j] - turn_start) / TURN)
        theta, order = theta + shifts, np.argsort(np.concatenate(self._blocks))
        posterior = Posterior(
            contrast.space,
            self._join_blocks([solution["mean"] for solution in solutions]) + shifts,
            self._join_blocks([solution["sd"] for solution in solutions]),
            [tables[i] + [[shift], [0]] for i, shift in zip(order, shifts, strict=True)],
            compute_ranks(draws),
            self._compute_log_evidence(),
        )
        estimate = Estimate(
            "adaptive Bayes" if len(solutions) > 1 else "Bayes",
            theta,
            _estimate_covariance(draws, self._join_blocks([s["unit"] for s in solutions])),
            "posterior",
            np.zeros(len(theta), dtype=bool),
            contrast.kernel.value(theta),
            kind="bayes",
        )
        notes, mle, normal_limit = self._format_notes(posterior), self._mle, estimate
        if isinstance(mle, Estimate) and not mle.at_bound.any():
            estimate = replace(estimate, log_det_information=mle.log_det_information)
            normal_limit = replace(estimate, cov=mle.cov, cov_type=mle.cov_type)
            notes += self._format_sandwich_notes(mle)
        result = BayesResult(posterior, errors, normal_limit)
        return replace(estimate, notes=notes, estimator_result=result)

    def _format_sandwich_notes(self, mle: Estimate) -> list[str]:
        """Warn if the data vary more than the quasi-likelihood, and so the posterior, assumes."""
        if mle.cov_type != "sandwich":
            return []
        ratios = mle.standard_errors / create_estimate(self._contrast, mle.values).standard_errors
        names = list(compress(self._contrast.space.names, ratios > MAX_SANDWICH_RATIO))
        note = (
            f"The posterior assumes that the quasi-likelihood is exact, but the sandwich errors of "
            f"{format_list(names)} are up to {ratios.max():.2g} times as large as that implies. "
            'conf_int(method="wald") uses them.'
        )
        return [note] if names else []

    def _compute_log_evidence(self) -> float:
        if len(self._blocks) > 1:
            return math.nan
        solution, tolerance = self._solutions[0], max(self._tolerances[0], MIN_PRIOR_MASS_TOLERANCE)
        canonical = self._kernel.canonical if solution["folded"] else None
        log_mass = self._prior.compute_log_mass(canonical, tolerance)
        if log_mass is None:
            log_mass = native.log_prior_mass(self._create_problem(0), tolerance)
        return solution["log_mass"] - log_mass

    def _format_notes(self, posterior: Posterior) -> list[str]:
        schedule = self._schedule
        notes = [f"Prior: {schedule.prior_text}, within the bounds."]
        for names, loss, solution in zip(
            schedule.blocks, schedule.losses, self._solutions, strict=True
        ):
            notes.append(
                f"Loss for {format_list(names)}: {loss!r}, integrated by {solution['method']}."
            )
            for condition, example in list(loss.check(len(names)).violations.items())[:1]:
                notes.append(
                    "That loss is outside the class for which the estimator is known to behave as "
                    f"the MLE does. It fails the condition '{condition}': {example}."
                )
        if heavy_tailed := list(compress(posterior._space.names, np.isinf(posterior._sds))):
            notes.append(
                f"The posterior variance of {format_list(heavy_tailed)} is infinite, so the "
                "interquartile range divided by 1.349 replaces the standard deviation."
            )
        return notes


def _get_turn_start(support: ParameterSpace, j: int) -> float:
    """Return the start of the turn in which angle j is reported: −π, if the support allows."""
    return max(support.lower[j], min(-math.pi, support.upper[j] - TURN))


def _get_default_tolerance(block_size: int) -> float:
    return SMALL_BLOCK_TOLERANCE if block_size <= SMALL_BLOCK_SIZE else LARGE_BLOCK_TOLERANCE


def _estimate_covariance(draws: Floats, sd: Floats) -> Floats:
    """Return the covariance that has the correlations of `draws` and the given `sd`."""
    standardized = (draws - draws.mean(axis=0)) / sd
    products = standardized.T @ standardized
    scale = sd / np.sqrt(np.diag(products))
    return products * np.outer(scale, scale)


def _find_regular_mle(contrast: ContrastFunction) -> Estimate:
    """A value that stands for a limit is useless as a start or a pilot."""
    mle = MLE().estimate(contrast)
    if (is_at_limit := contrast.space.find_limits(mle.values, mle.at_bound)).any():
        raise create_limit_error(contrast.space, is_at_limit)
    return mle
