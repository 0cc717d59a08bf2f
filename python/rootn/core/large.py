"""Maximum likelihood for a large model: no dense Hessian, and a covariance on first use."""

from functools import cached_property
from typing import Any, cast

import numpy as np

from rootn._native import hmm
from rootn._native import large as native
from rootn.arrays import Bools, Floats, make_read_only
from rootn.core.contrast import ContrastFunction
from rootn.core.deferred import DeferredCovariance
from rootn.core.estimate import Estimate
from rootn.core.failures import create_search_error
from rootn.core.parameters import ParameterSpace
from rootn.core.progress import Progress
from rootn.errors import EstimationError, ModelError

MAX_LARGE_PARAMETERS = 120_000  # Python holds a name for each, and L-BFGS 32 vectors
MAX_COVARIANCE_PARAMETERS = 6000  # its matrix takes 290 MB
# The work of a covariance is the operations of one E-step for each parameter.
MAX_COVARIANCE_WORK = 1e12  # a few minutes
MAX_QUICK_WORK, MAX_QUICK_PARAMETERS = 4e9, 1000  # about a second, which a summary can spend
MAX_SCORE_ENTRIES = 10**8  # of the sandwich's matrix of scores, which takes 800 MB
# Rare categories can leave directions in which H is flat, to within the accuracy of the maximum.
MAX_FLAT_DIRECTIONS = 25
MIN_RELATIVE_PIVOT, FLAT_RELATIVE_PIVOT = -0.01, 1e-6
INFINITE_DF = 1e7  # where the solver stops a df that diverges
SLACK_TOLERANCE = 1e-13  # the rounding error of a sum of probabilities


def validate_parameter_count(count: int) -> None:
    """Raise ModelError if even a large model cannot have `count` parameters."""
    if count > MAX_LARGE_PARAMETERS:
        raise ModelError(
            f"The model has {count:,} parameters; the limit is {MAX_LARGE_PARAMETERS:,}. Use fewer "
            "states, columns or categories, or share parameters."
        )


def has_simple_constraints(space: ParameterSpace) -> bool:
    """Whether the large solver can keep to them: a box, and simplices with no upper bounds."""
    return not len(space.dense_inequalities) and all(
        (space.lower[members] >= 0).all()
        and space.lower[members].sum() < limit <= space.upper[members].min()
        for members, limit in space.simplices
    )


def create_large_kernel(
    chain: hmm.Chain,
    rows: native.RowTable,
    space: ParameterSpace,
    category_count: int,
    frequencies: Floats | None = None,
) -> native.LargeLikelihood:
    """Create the likelihood of a chain whose terms all come from the module `large`."""
    lower, upper = space.lower, space.upper
    guess = space.is_scale.astype(float)
    with np.errstate(invalid="ignore"):
        interior = np.select(
            [np.isinf(upper), np.isinf(lower)], [lower + 1, upper - 1], (lower + upper) / 2
        )
    return native.LargeLikelihood(
        chain,
        rows,
        category_count,
        np.empty(0) if frequencies is None else frequencies,
        lower,
        upper,
        space.is_scale & (lower >= 0),
        space.simplex_indices,
        [limit for _, limit in space.simplices],
        np.where((lower < guess) & (guess < upper), guess, interior),
    )


def estimate_large(contrast: ContrastFunction, start: Floats | None, sandwich: bool) -> Estimate:
    """Return the verified maximum of a contrast that `is_large`, or raise EstimationError."""
    kernel = cast(native.LargeLikelihood, contrast.kernel)
    with Progress("Fitting", has_fraction=False) as progress:
        status, theta, value, counts = kernel.find_maximum(
            np.empty(0) if start is None else start, progress
        )
    if status != "converged":
        row = {"status": status, "theta": theta, "value": value, "flags": ()}
        results: Any = {key: [item] for key, item in row.items()}
        raise create_search_error(contrast, results, 0)
    cov: Any = LargeCovariance(contrast, contrast.canonicalize(theta), sandwich)
    cov_type = "sandwich" if sandwich else "hessian"
    arguments = cov.theta, cov, cov_type, cov.at_bound, value, cov, counts
    return Estimate("maximum likelihood", *arguments, kind="mle")


def _factorize(information: Floats) -> tuple[Floats, int]:
    """Return the upper Cholesky factor, and the order of the minor at which it fails, or 0.

    A pivot near 0 is made slightly positive, which gives its direction a huge variance.
    """
    from scipy.linalg import lapack

    for _ in range(MAX_FLAT_DIRECTIONS):
        factor, failed_order = lapack.dpotrf(information)
        pivot, entry = (
            matrix[failed_order - 1, failed_order - 1] for matrix in (factor, information)
        )
        if not failed_order or not pivot > MIN_RELATIVE_PIVOT * entry:
            break
        information[failed_order - 1, failed_order - 1] += FLAT_RELATIVE_PIVOT * entry - 2 * pivot
    return factor, failed_order


class LargeCovariance(DeferredCovariance):
    """The covariance at a maximum `theta`, from finite differences of the exact gradient."""

    def __init__(self, contrast: ContrastFunction, theta: Floats, sandwich: bool) -> None:
        self.contrast, self.theta, self.sandwich = contrast, theta, sandwich

    @cached_property
    def at_bound(self) -> Bools:
        """The parameters that the active bounds and simplices determine."""
        space = self.contrast.space
        at_bound = (self.theta == space.lower) | (self.theta == space.upper)
        at_bound |= space.has_limit & space.is_scale & (self.theta >= INFINITE_DF)
        for members in self._full_simplices:
            at_bound[members] |= np.count_nonzero(~at_bound[members]) == 1
        return at_bound

    @property
    def cov(self) -> Floats:
        return self._get_result()[0]

    @property
    def log_det_information(self) -> float:
        return self._get_result()[1]

    def explain_absence(self) -> str:
        is_quick = len(self.theta) <= MAX_QUICK_PARAMETERS and self._work <= MAX_QUICK_WORK
        if refusal := self._explain_refusal():
            return refusal
        if not is_quick and "_result" not in vars(self):
            return "Standard errors are computed on first use, as by fit.se or fit.conf_int()."
        return self._result if isinstance(self._result, str) else ""

    @cached_property
    def _full_simplices(self) -> list[Any]:
        """The members of each simplex whose reference probability is 0."""
        space = self.contrast.space
        pairs = zip(space.simplices, space.compute_slacks(self.theta), strict=True)
        return [members for (members, _), slack in pairs if slack < SLACK_TOLERANCE]

    @property
    def _work(self) -> float:
        return int(np.sum(~self.at_bound)) * self.contrast.kernel.estimate_evaluation_cost()

    def _explain_refusal(self) -> str:
        count, advice = len(self.theta), "Fit fewer parameters, or refit resampled data."
        if count > MAX_COVARIANCE_PARAMETERS:
            return (
                f"There are no standard errors for {count:,} parameters; the limit is "
                f"{MAX_COVARIANCE_PARAMETERS:,}. {advice}"
            )
        has_many_scores = self.sandwich and count * self.contrast.row_count > MAX_SCORE_ENTRIES
        if has_many_scores or self._work > MAX_COVARIANCE_WORK:
            return (
                f"Standard errors for {count:,} parameters and {self.contrast.row_count:,} rows "
                f"exceed the limit on their work or memory. {advice}"
            )
        return ""

    def _get_result(self) -> tuple[Floats, float]:
        if refusal := self._explain_refusal():
            raise ModelError(refusal)
        if isinstance(self._result, str):
            raise EstimationError(self._result)
        return self._result

    @cached_property
    def _result(self) -> tuple[Floats, float] | str:
        """The covariance and log det(−H''), or why they do not exist."""
        from scipy.linalg import lapack

        kernel, theta = cast(native.LargeLikelihood, self.contrast.kernel), self.theta
        free = np.flatnonzero(~self.at_bound)
        with Progress("Standard errors") as progress:
            information = kernel.compute_hessian_block(theta, free.tolist(), progress)
        information *= -1

        # In a full simplex, the largest probability is eliminated as the negated sum of the others.
        eliminations, is_kept = [], np.ones(len(free), dtype=bool)
        for members in self._full_simplices:
            if len(indices := free.searchsorted(members[~self.at_bound[members]])):
                pivot = indices[theta[free[indices]].argmax()]
                others, is_kept[pivot] = indices[indices != pivot], False
                information[others] -= information[pivot]
                information[:, others] -= information[:, [pivot]]
                eliminations.append((free[pivot], free[others]))
        kept, cov = free[is_kept], np.zeros((len(theta), len(theta)))
        if not len(kept):
            return cov, 0.0
        factor, failed_order = _factorize(information[np.ix_(is_kept, is_kept)])
        if failed_order or not np.isfinite(diagonal := np.diag(factor).copy()).all():
            name = self.contrast.space.names[kept[max(failed_order - 1, 0)]]
            return (
                "There are no standard errors, since the likelihood is flat in a direction that "
                f"involves {name}. {self.contrast.get_identifiability_hint()}"
            ).strip()
        inverse = lapack.dpotri(factor, overwrite_c=True)[0]
        cov[np.ix_(kept, kept)] = inverse + np.triu(inverse, 1).T
        for pivot, others in eliminations:
            cov[pivot] = -cov[others].sum(axis=0)
            cov[:, pivot] = -cov[:, others].sum(axis=1)
        if self.sandwich:
            columns = cov[free]
            cov = columns.T @ kernel.score_variance(theta)[np.ix_(free, free)] @ columns
        return make_read_only(cov), float(2 * np.log(diagonal).sum())
