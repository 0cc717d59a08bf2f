"""What a Bayes estimator adds to a fit."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from rootn.arrays import Floats
from rootn.core.estimate import Estimate, EstimatorResult
from rootn.core.parameters import ParameterSpace
from rootn.estimators.bayes.plot import plot_posterior
from rootn.estimators.bayes.posterior import Posterior, compute_tail_levels
from rootn.formula import Expr, evaluate
from rootn.results.delta_method import apply_delta_method, compute_wald_intervals
from rootn.serialization import register

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@register("posterior.BayesExtra", "errors", "normal_limit", law="distribution")
@dataclass(frozen=True, eq=False)
class BayesResult(EstimatorResult):
    """Gives a fit `posterior`, `integration_error`, its plot, and the posterior's intervals."""

    attributes = ("posterior", "integration_error")
    default_interval = "posterior"

    distribution: Posterior
    errors: Floats
    # The estimate with the MLE's covariance. None if the fit has that covariance itself, as in
    # format version 1.
    normal_limit: Estimate | None

    @property
    def interval_methods(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("posterior", "wald") if self.normal_limit else ("posterior",)

    def posterior(self, space: ParameterSpace) -> Posterior:
        return self.distribution

    def integration_error(self, space: ParameterSpace) -> "pd.Series":
        return space.to_series(self.errors, "integration_error")

    def derive_standard_error(self, space: ParameterSpace, expr: Expr, delta_se: float) -> float:
        if expr.op == "symbol" or self.normal_limit is None:
            return delta_se
        return float(np.nanstd(self._evaluate_on_draws(space, expr)))

    def compute_interval(
        self, space: ParameterSpace, expr: Expr, level: float, method: str
    ) -> tuple[float, float]:
        if method == "wald" and self.normal_limit:
            values, se = apply_delta_method(expr, space, self.normal_limit)
            lower, upper = compute_wald_intervals(values, se, level)[0]
        elif expr.op == "symbol":
            levels = np.tile(compute_tail_levels(level)[:, None], len(space))
            lower, upper = self.distribution.quantiles(levels)[:, space.names.index(expr.data)]
        else:
            values = self._evaluate_on_draws(space, expr)
            lower, upper = np.nanquantile(values, compute_tail_levels(level))
        return float(lower), float(upper)

    def get_summary_columns(self) -> dict[str, Floats]:
        rounded = np.array([float(f"{error:.1e}") for error in self.errors])
        sds = {} if self.normal_limit else {"posterior sd": self.distribution._sds}
        return sds | {"integration error": rounded}

    def plot(self, estimate: Estimate, space: ParameterSpace, **options: Any) -> "Figure":
        return plot_posterior(self.normal_limit or estimate, self.distribution, **options)

    def _evaluate_on_draws(self, space: ParameterSpace, expr: Expr) -> Floats:
        return evaluate([expr], space.to_dict(self.distribution._get_fixed_draws()))[0]
