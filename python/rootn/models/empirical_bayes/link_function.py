"""The link function, which maps the range of λ onto the real line of θ."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from rootn.arrays import Floats
from rootn.formula import Expr, evaluate, exp, log, symbol
from rootn.formula.functions import softplus
from rootn.serialization import Serializable, register

# Limits of θ, within which λ cannot overflow a formula or round to its bound.
MAX_IDENTITY_THETA = 1e100
MAX_LOG_THETA = 200.0
BOUND_RESOLUTION = 1e-15  # relative to a bound that is not 0

LAMBDA, THETA = "$lambda", "$theta"


@register("empirical_bayes.Scale", "lower", "upper")
@dataclass(frozen=True)
class LinkFunction(Serializable):
    """θ is λ itself, the logarithm of its distance from one bound, or its logit between two."""

    lower: float = -math.inf
    upper: float = math.inf

    @property
    def is_identity(self) -> bool:
        return math.isinf(self.lower) and math.isinf(self.upper)

    @property
    def allows_either_sign(self) -> bool:
        return self.lower < 0 < self.upper

    @property
    def name(self) -> str:
        return ("linear", "log", "logit")[math.isfinite(self.lower) + math.isfinite(self.upper)]

    @property
    def value_expr(self) -> Expr:
        """λ as a graph in θ."""
        theta = symbol(THETA)
        if self.name == "logit":
            return self.lower + (self.upper - self.lower) / (1 + exp(-theta))
        if self.is_identity:
            return theta
        return self.lower + exp(theta) if math.isinf(self.upper) else self.upper - exp(-theta)

    @property
    def theta_limits(self) -> tuple[float, float]:
        """The range of θ outside which λ overflows a formula or rounds to its bound."""
        if self.is_identity:
            return -MAX_IDENTITY_THETA, MAX_IDENTITY_THETA
        span = self.upper - self.lower if self.name == "logit" else 1.0

        def get_limit(bound: float) -> float:
            if 0 < abs(bound) < math.inf:
                return -math.log(BOUND_RESOLUTION * abs(bound) / span)
            return MAX_LOG_THETA

        return -get_limit(self.lower), get_limit(self.upper)

    def to_value(self, theta: Any) -> Floats:
        return evaluate([self.value_expr], {THETA: theta})[0]

    def to_theta(self, value: Any) -> Floats:
        """Convert λ to θ, which is infinite on a bound and beyond it."""
        clipped = np.clip(np.asarray(value, dtype=float), self.lower, self.upper)
        if self.is_identity:
            return clipped
        with np.errstate(divide="ignore"):
            log_from_lower = np.log(clipped - self.lower) if math.isfinite(self.lower) else 0
            log_to_upper = np.log(self.upper - clipped) if math.isfinite(self.upper) else 0
        return np.asarray(log_from_lower - log_to_upper)

    def clip(self, values: Floats) -> Floats:
        """Clip `values` to the range of λ, in place."""
        return values if self.is_identity else values.clip(self.lower, self.upper, out=values)

    def compute_log_jacobian(self, theta: Floats) -> Floats:
        """Compute log dλ/dθ."""
        t = symbol(THETA)
        if self.name == "logit":
            log_jacobian = log(self.upper - self.lower) - softplus(t) - softplus(-t)
            return evaluate([log_jacobian], {THETA: theta})[0]
        return theta * (math.isfinite(self.lower) - math.isfinite(self.upper))
