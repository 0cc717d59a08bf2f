"""What every estimator returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, cast

import numpy as np

from rootn._native import inference as native
from rootn.arrays import Bools, Floats, make_read_only
from rootn.core.deferred import DeferredCovariance, UnsavedCovariance, defer_fields
from rootn.core.parameters import ParameterSpace
from rootn.formula import Expr
from rootn.serialization import Serializable, register

if TYPE_CHECKING:
    from matplotlib.figure import Figure


# Code tests this, never the text of `Estimate.method`.
type EstimatorKind = Literal["mle", "adaptive", "bayes", "resampling", "other"]


NO_VALUE: Any = np.nan  # the default of a deferrable field


class EstimatorResult(Serializable):
    """What an estimator adds to any family's fit: a posterior, replicates or a correction.

    Attributes
    ----------
    attributes : tuple of str
        Methods ``f(space)`` whose values the fit offers as attributes.
    interval_methods : tuple of str
        The choices that `compute_interval` adds to `conf_int`.
    default_interval : str
        What the method "auto" means for this estimator: one of `interval_methods`, "profile",
        "transformed-wald" if there is no likelihood, or "auto" for the interval of the MLE.
    corrects_functions : bool
        Whether `derive` uses `derive_value` by default.
    """

    attributes: ClassVar[tuple[str, ...]] = ()
    interval_methods: ClassVar[tuple[str, ...]] = ()
    default_interval: ClassVar[str] = "auto"
    corrects_functions: bool = True

    def derive_value(
        self, estimate: Estimate, space: ParameterSpace, expr: Expr, plug_in_value: float
    ) -> float:
        """Estimate `expr`, which equals `plug_in_value` at the estimated parameters."""
        return plug_in_value

    def derive_standard_error(self, space: ParameterSpace, expr: Expr, delta_se: float) -> float:
        """Return the standard error of `expr`, for which the delta method gives `delta_se`."""
        return delta_se

    def compute_interval(
        self, space: ParameterSpace, expr: Expr, level: float, method: str
    ) -> tuple[float, float]:
        """Return an interval for `expr` by one of the `interval_methods`."""
        raise NotImplementedError

    def create_profile_kernel(self, contrast: Any) -> native.Contrast:
        """Return the function that "profile" inverts: H of the `ContrastFunction`, by default."""
        return cast(native.Contrast, contrast.kernel)

    def get_summary_columns(self) -> dict[str, Floats]:
        """Return additional columns for the summary's table."""
        return {}

    def plot(self, estimate: Estimate, space: ParameterSpace, **options: Any) -> "Figure | None":
        """Return a figure that replaces the family's, or None."""
        return None


@register(
    "inference.Estimate",
    "method",
    "values",
    "cov",
    "cov_type",
    "loglik",
    "log_det_information",
    "notes",
    "kind",
    pinned="at_bound",
    starts="start_counts",
    extra="estimator_result",
)
@defer_fields("cov", "log_det_information")
@dataclass(frozen=True, eq=False)
class Estimate(Serializable):
    """The outcome of one estimator for one data set."""

    method: str  # display text
    values: Floats
    # With zeros for the parameters that a bound or a limit fixes. A file without it has None.
    cov: Floats
    cov_type: str
    at_bound: Bools
    loglik: float
    log_det_information: float = NO_VALUE  # of −H'', for QBIC
    start_counts: Sequence[int] = ()  # starts: tried, at this optimum, and degenerate
    notes: Sequence[str] = ()
    estimator_result: EstimatorResult | None = None
    kind: EstimatorKind = "other"

    def __post_init__(self) -> None:
        if vars(self)["cov"] is None:
            vars(self)["cov"] = UnsavedCovariance()
        for array in (self.values, vars(self)["cov"], self.at_bound):
            if isinstance(array, np.ndarray):
                make_read_only(array)

    @property
    def deferred_cov(self) -> DeferredCovariance | None:
        """What computes `cov` on first use, for a large model."""
        cov = vars(self)["cov"]
        return cov if isinstance(cov, DeferredCovariance) else None

    def explain_absent_cov(self) -> str:
        """Return why a summary or a file omits `cov`, or "" if it is quickly available."""
        return self.deferred_cov.explain_absence() if self.deferred_cov else ""

    def _get_constructor_arguments(self) -> dict[str, Any]:
        omitted = {"cov": None, "log_det_information": np.nan} if self.explain_absent_cov() else {}
        names = (field.name for field in fields(self))
        return {name: omitted[name] if name in omitted else getattr(self, name) for name in names}

    @property
    def standard_errors(self) -> Floats:
        """NaN for a parameter on a bound."""
        return compute_standard_errors(self.cov, self.at_bound)

    @cached_property
    def parameter_intervals(self) -> dict[tuple[float, str], tuple[Floats, str]]:
        """The cache of the parameters' intervals and their method, by level and method."""
        return {}

    @cached_property
    def function_intervals(self) -> dict[str, tuple[float, float]]:
        """The cache of the default intervals of functions of the parameters."""
        return {}

    @property
    def masked_cov(self) -> Floats:
        """`cov`, with NaN in the rows and columns of the parameters on a bound."""
        return np.where(self.at_bound | self.at_bound[:, None], np.nan, self.cov)

    def draw_errors(self, count: int, rng: np.random.Generator) -> Floats:
        """Draw `count` rows from the normal distribution with mean 0 and covariance `cov`."""
        sd = np.sqrt(np.diag(self.cov))
        divisor = np.where(sd > 0, sd, 1)
        correlation = self.cov / np.outer(divisor, divisor)
        return sd * rng.multivariate_normal(0 * sd, correlation, count, check_valid="ignore")


@defer_fields("cov")
@dataclass(frozen=True, eq=False)
class Estimates:
    """The outcomes for a batch of data sets. The arrays are NaN where there is no estimate."""

    get_estimate: Callable[[int], Estimate]  # for a data set that did not fail
    failures: dict[int, Exception]
    values: Floats  # (k, p)
    cov: Floats  # (k, p, p)
    at_bound: Bools  # (k, p)
    loglik: Floats  # (k,)

    @classmethod
    def stack(cls, outcomes: Sequence[Estimate | Exception], p: int) -> Estimates:
        """Combine the outcomes of single data sets, each with `p` parameters."""
        k = len(outcomes)
        values, loglik = np.full((k, p), np.nan), np.full(k, np.nan)
        at_bound = np.zeros((k, p), dtype=bool)
        failures = {i: item for i, item in enumerate(outcomes) if isinstance(item, Exception)}
        estimates = {i: item for i, item in enumerate(outcomes) if isinstance(item, Estimate)}
        for i, estimate in estimates.items():
            values[i] = estimate.values
            at_bound[i], loglik[i] = estimate.at_bound, estimate.loglik
        stacked = _StackedCovariance(estimates, (k, p, p))
        is_deferred = any(item.deferred_cov for item in estimates.values())
        cov: Any = stacked if is_deferred else stacked.cov
        return cls(estimates.__getitem__, failures, values, cov, at_bound, loglik)

    @property
    def standard_errors(self) -> Floats:
        """(k, p); NaN for a parameter on a bound."""
        return compute_standard_errors(self.cov, self.at_bound)


class _StackedCovariance(DeferredCovariance):
    """The covariances of a batch, with NaN for the data sets that are not in `estimates`."""

    def __init__(self, estimates: dict[int, Estimate], shape: tuple[int, ...]) -> None:
        self._estimates, self._shape = estimates, shape

    @cached_property
    def cov(self) -> Floats:
        matrices = {index: estimate.cov for index, estimate in self._estimates.items()}
        cov = np.full(self._shape, np.nan)
        for index, matrix in matrices.items():
            cov[index] = matrix
        return cov


def compute_standard_errors(cov: Floats, at_bound: Bools) -> Floats:
    """Return the square roots of the diagonal of `cov`, with NaN where `at_bound` is true."""
    return np.where(at_bound, np.nan, np.sqrt(np.abs(np.diagonal(cov, axis1=-2, axis2=-1))))
