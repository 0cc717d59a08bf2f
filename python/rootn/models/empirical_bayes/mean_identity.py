"""Posterior means from the marginal density alone, in exponential families.

If log f = η(λ) x + ..., then g = dλ/dη decides which identity holds. With f₀ the density at a
reference value λ₀, and h the part of the density that is independent of λ:

| g(λ)              | E(λ | x)                                      | for                      |
|-------------------|-----------------------------------------------|--------------------------|
| g                 | λ₀ + g (f′/f − f₀′/f₀)                        | normal mean, gamma rate  |
| δ(λ − p)          | p + (λ₀ − p) (f/f₀)(x + δ) / (f/f₀)(x)        | Poisson, geometric       |
| k(λ − p)²         | p + h(x) ∫ₓ^∞ f/h / (k f(x))                  | gamma scale              |
| (λ − p)(k(λ−p)+1) | the same, with the sum over t > x             | negative binomial mean   |
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from rootn.arrays import Floats
from rootn.errors import ModelError
from rootn.formula import derivative, evaluate
from rootn.models.empirical_bayes.family import ObservationFamily, Y
from rootn.models.empirical_bayes.link_function import LAMBDA
from rootn.serialization import Serializable, register

# The form of g is identified numerically. All of these are relative.
TOLERANCE = 1e-7  # for g being independent of y and quadratic in λ
ZERO_COEFFICIENT = 1e-11  # a smaller coefficient of that quadratic is rounding error
RELATION_TOLERANCE = 1e-6  # for the relations between its coefficients
INTEGER_TOLERANCE = 1e-9  # p is rounded if it is this close to an integer


@register(
    "empirical_bayes.Identity", "form", "covariates", "reference", "base", "factor", "step", "side"
)
@dataclass(frozen=True, eq=False)
class PosteriorMeanIdentity(Serializable):
    """One row of the table above, with its constants."""

    form: Literal["derivative", "shift", "tail"]
    covariates: Mapping[str, float]
    reference: float  # λ₀
    base: float  # p, or λ₀ for the derivative
    factor: float  # g, λ₀ − p or 1/k
    step: float  # δ for a shift, and η(λ₀) for a tail
    side: str  # "above" if larger observations indicate a larger λ, else "below"

    @property
    def reference_values(self) -> dict[str, float]:
        return {**self.covariates, LAMBDA: self.reference}

    def compute_log_carrier(self, family: ObservationFamily, x: Floats) -> Floats:
        """Compute log f₀ for the shift form, and log h for the tail form."""
        log_density = evaluate([family.log_density], {**self.reference_values, Y: x})[0]
        return log_density - self.step * x if self.form == "tail" else log_density

    def compute_carrier_log_derivative(self, family: ObservationFamily, x: Floats) -> Floats:
        """Compute f₀′/f₀."""
        return evaluate([derivative(family.log_density, Y)], {**self.reference_values, Y: x})[0]


def find_mean_identity(
    family: ObservationFamily, covariates: Mapping[str, float], typical_y: float
) -> PosteriorMeanIdentity:
    """Identify the family's identity at values of λ near the MLE for `typical_y`."""
    distribution, link = family.distribution, family.link
    shape = family.create_log_likelihoods_at(np.array([typical_y]), covariates).get_shapes(link)
    width = float(shape.width[0]) if link.is_identity else 0.5
    theta = np.clip(shape.center[0], *np.multiply(link.theta_limits, 0.5))
    probes = link.to_value(theta + width * np.linspace(-1, 1, 5))
    reference = float(probes[2])
    values = {**covariates, LAMBDA: reference}
    quantiles = distribution.quantile(np.array([0.2, 0.5, 0.8]), values)
    y = quantiles + distribution.is_discrete * np.arange(1, 4)
    mixed_expr = derivative(family.score, Y)
    mixed_derivatives = evaluate([mixed_expr], {**values, LAMBDA: probes, Y: y[:, None]})[0]
    low, high = family.get_support_bounds(values)

    classification = None
    has_fixed_support = not any(
        LAMBDA in bound.names for bound in distribution.build_support_bounds()
    )
    if (
        has_fixed_support
        and mixed_derivatives.all()
        and np.allclose(mixed_derivatives, mixed_derivatives[0], rtol=TOLERANCE, atol=0)
    ):
        classification = _classify_form(
            probes - reference, 1 / mixed_derivatives[0], distribution.is_discrete
        )
    if classification:
        form, offset, factor, step = classification
        if form == "derivative" or math.isinf(low if form == "shift" and step < 0 else high):
            side = "above" if mixed_derivatives[0, 2] > 0 else "below"
            base = reference + offset
            if offset and abs(base - round(base)) < INTEGER_TOLERANCE * abs(offset):
                base = float(round(base))
            return PosteriorMeanIdentity(form, covariates, reference, base, factor, step, side)
    raise ModelError(
        f"For {distribution.describe()}, no identity in y gives the posterior mean of "
        f"{family.name} from the marginal distribution alone, which kernel and Robbins rules need. "
        "Use rn.NPMLE() or the default, rn.SmoothNPMLE()."
    )


def _classify_form(
    u: Floats, g: Floats, is_discrete: bool
) -> tuple[Literal["derivative", "shift", "tail"], float, float, float] | None:
    """Given g at λ = λ₀ + u, return the form, p − λ₀, the factor and the step; or None."""
    unit, size = np.abs(u).max(), np.abs(g).max()
    coefficients = np.polynomial.polynomial.polyfit(u / unit, g / size, 2)
    if (
        np.abs(np.polynomial.polynomial.polyval(u / unit, coefficients) - g / size).max()
        > TOLERANCE
    ):
        return None
    coefficients[np.abs(coefficients) < ZERO_COEFFICIENT] = 0
    g0, g1, k = map(float, coefficients * size / unit ** np.arange(3))
    if not k and not g1:
        return None if is_discrete else ("derivative", 0, g0, 0)
    if not k:
        step = float(round(g1)) if is_discrete else g1
        is_valid = math.isclose(step, g1, rel_tol=RELATION_TOLERANCE)
        return ("shift", -g0 / step, g0 / step, step) if is_valid else None
    # The roots are 1/k apart for counts, and coincide otherwise. η(λ₀) must be negative.
    distance = (g1 - is_discrete) / (2 * k)
    if abs(g1 * g1 - 4 * g0 * k - is_discrete) > RELATION_TOLERANCE * g1 * g1 or k * distance <= 0:
        return None
    eta = -math.log1p(1 / (k * distance)) if is_discrete else -1 / (k * distance)
    return "tail", -distance, 1 / k, eta
