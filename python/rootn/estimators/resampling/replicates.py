"""The refits and the bias correction that the bootstrap and the jackknife share."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from rootn.arrays import Floats
from rootn.core.contrast import Batch, ContrastFunction
from rootn.core.estimate import Estimate, Estimates, EstimatorResult
from rootn.core.limits import reject_limits
from rootn.core.optimize import create_estimate
from rootn.core.parameters import ParameterSpace
from rootn.errors import EstimationError
from rootn.estimators.mle import MLE
from rootn.estimators.resampling.range_restriction import restrict_to_range
from rootn.formula import Expr, evaluate

if TYPE_CHECKING:
    import pandas as pd


MAX_BATCH_ROWS = 2**21  # over all the refits of one batch, which bounds the memory

ParameterFunction = Callable[[Floats], Floats]  # maps each row of parameters to a value


@dataclass(frozen=True, eq=False)
class Replicates(EstimatorResult):
    """The MLE, and its values on resampled data."""

    attributes: ClassVar[tuple[str, ...]] = ("replicates",)

    mle_values: Floats
    values: Floats  # (refits, p)

    @abstractmethod
    def correct_bias(self, function: ParameterFunction) -> Any:
        """Return the estimate of `function`, with its first-order bias removed."""

    @abstractmethod
    def compute_covariance(self, table: Floats) -> Floats:
        """Return the covariance of k estimates, from their values in the refits, (refits, k)."""

    def compute_function_interval(
        self, function: ParameterFunction, gradient: Floats, level: float, method: str
    ) -> tuple[float, float]:
        """Return an interval for `function`, which has that `gradient` at the MLE."""
        raise NotImplementedError

    def replicates(self, space: ParameterSpace) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.values, columns=list(space.names), copy=True)

    def derive_value(
        self, estimate: Estimate, space: ParameterSpace, expr: Expr, plug_in_value: float
    ) -> float:
        if expr.op == "symbol":
            return plug_in_value
        return restrict_to_range(
            estimate,
            space,
            expr,
            float(self.correct_bias(partial(_evaluate_on_refits, space, expr))),
            plug_in_value,
        )

    def derive_standard_error(self, space: ParameterSpace, expr: Expr, delta_se: float) -> float:
        if expr.op == "symbol" or np.isnan(delta_se):
            return delta_se
        return self.compute_standard_error(partial(_evaluate_on_refits, space, expr))

    def compute_standard_error(self, function: ParameterFunction) -> float:
        """Return the standard error of `function`, from its values in the refits."""
        return float(np.sqrt(self.compute_covariance(function(self.values)[:, None])[0, 0]))

    def compute_interval(
        self, space: ParameterSpace, expr: Expr, level: float, method: str
    ) -> tuple[float, float]:
        return self.compute_function_interval(
            partial(_evaluate_on_refits, space, expr),
            space.evaluate_gradient(expr, self.mle_values),
            level,
            method,
        )

    def get_summary_columns(self) -> dict[str, Floats]:
        return {"MLE": self.mle_values}


def _evaluate_on_refits(space: ParameterSpace, expr: Expr, thetas: Floats) -> Floats:
    values = evaluate([expr], space.to_dict(thetas))[0]
    if (is_undefined := np.isnan(values)).any():
        raise EstimationError(
            f"The function is undefined in {is_undefined.sum()} of the refits, such as at "
            f"{space.format_point(thetas[is_undefined][0])}. Use rn.MLE() with profile intervals."
        )
    return values


def refit_batch(contrast: ContrastFunction, batch: Batch, theta: Floats) -> Estimates:
    """Fit each data set from the start `theta`, and align its state labels with `theta`."""
    estimates = MLE(start=theta).estimate_many(batch)
    estimates = contrast.specification.align_labels(estimates, theta)
    if not contrast.space.find_limits(estimates.values, estimates.at_bound).any():
        return estimates
    # A value that stands for a limit would dominate the mean and the variance of the refits.
    return reject_limits(estimates, contrast.space, create_estimate(contrast, theta).at_bound)


def create_corrected_estimate(
    contrast: ContrastFunction, mle: Estimate, replicates: Replicates, name: str, notes: list[str]
) -> Estimate:
    """Correct the MLE's bias, within the parameter space. Parameters on a bound do not move."""
    space, theta = contrast.space, replicates.mle_values
    unconstrained = np.where(mle.at_bound, theta, replicates.correct_bias(lambda thetas: thetas))
    changes_sign = space.is_scale & (unconstrained * theta <= 0)
    values = np.where(changes_sign, np.nan, unconstrained.clip(space.lower, space.upper))
    for row in space.inequalities:
        slack, increase = max(row[-1] - row[:-1] @ theta, 0), row[:-1] @ (values - theta)
        if increase > slack:
            values = np.where(row[:-1], theta + (values - theta) * slack / increase, values)
    loglik = contrast.kernel.value(values) if np.isfinite(values).all() else np.nan
    if not np.isfinite(loglik):
        raise EstimationError(
            f"The {name} correction leads to {space.format_point(unconstrained)}, which is outside "
            "the parameter space or makes these data impossible. The sample is too small for it: "
            "use rn.MLE() with profile intervals."
        )
    if (values != unconstrained).any():
        notes = [*notes, "The correction was stopped at the boundary of the parameter space."]
    cov = replicates.compute_covariance(replicates.values)
    method = f"{mle.method} less its {name} bias"
    notes = [*mle.notes, *notes]
    return replace(
        mle,
        method=method,
        values=values,
        cov=np.where(mle.at_bound | mle.at_bound[:, None], 0, cov),
        cov_type=name,
        loglik=loglik,
        notes=notes,
        estimator_result=replicates,
        kind="resampling",
    )
