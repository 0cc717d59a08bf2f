"""Applies a bias correction to any function of the parameters."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rootn._native import iid as native
from rootn._native import inference
from rootn.arrays import Floats
from rootn.core.estimate import Estimate, EstimatorResult
from rootn.core.parameters import ParameterSpace
from rootn.estimators.resampling.range_restriction import restrict_to_range
from rootn.formula import Expr
from rootn.formula.linear_variables import compile_second_derivatives
from rootn.serialization import register


@register("iid.Debiasing", "bias", "cov", "corrects_functions", "is_penalized", centre="center")
@dataclass(frozen=True, eq=False)
class BiasCorrectionResult(EstimatorResult):
    """The first-order bias and the covariance of the estimate `center`."""

    center: Floats
    bias: Floats
    cov: Floats
    corrects_functions: bool = True
    is_penalized: bool = False  # whether intervals invert the likelihood with Jeffreys' penalty

    @property
    def default_interval(self) -> str:  # type: ignore[override]
        return "profile" if self.is_penalized else "auto"

    def create_profile_kernel(self, contrast: Any) -> inference.Contrast:
        kernel = super().create_profile_kernel(contrast)
        return native.JeffreysPenaltyContrast(kernel) if self.is_penalized else kernel

    def derive_value(
        self, estimate: Estimate, space: ParameterSpace, expr: Expr, plug_in_value: float
    ) -> float:
        return restrict_to_range(
            estimate, space, expr, self.correct_bias(space, expr), plug_in_value
        )

    def correct_bias(self, space: ParameterSpace, expr: Expr) -> float:
        """Return g − ∇g' b − ½ tr(∇²g V) at `center`, for the function g = `expr`."""
        names = tuple(space.names)
        value, gradient, hessian = np.split(
            compile_second_derivatives(expr, names)(self.center), [1, 1 + len(names)]
        )
        cov_weights = (self.cov - np.diag(np.diag(self.cov)) / 2)[np.tril_indices(len(names))]
        return float(value[0] - gradient @ self.bias - hessian @ cov_weights)

    def get_summary_columns(self) -> dict[str, Floats]:
        return {"MLE": self.center} if self.bias.any() else {}
