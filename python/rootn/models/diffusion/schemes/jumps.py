"""An increment in the presence of jumps.

The filtered and threshold densities also read extra columns, which jump detection computes once,
before the fit.
"""

from dataclasses import dataclass, field

from rootn.distributions.symbolic import SymbolicDistribution
from rootn.formula import ZERO, Expr, exp, log, symbol, where
from rootn.models.diffusion.coefficients import STEP, TIME, Coefficients
from rootn.models.diffusion.schemes.density import Density, SeriesDensity
from rootn.models.diffusion.schemes.gaussian import (
    CovarianceFactor,
    build_domain_check,
    build_gaussian_density,
)
from rootn.models.diffusion.schemes.linear import phi
from rootn.models.diffusion.schemes.scalar_linear import (
    build_scalar_form_density,
    match_scalar_linear,
)
from rootn.models.diffusion.schemes.taylor import build_euler_density, build_euler_errors

# The names of the extra columns. An increment's window is the set of sizes below the threshold.
FILTER_WEIGHT = "$kept"  # 0 for a jump, else 1 / P(a Brownian increment is below the threshold)
INFLATION = "$inflation"  # the factor on the errors that corrects for their truncated tails
WINDOW_VOLUME = "$window"


@dataclass(frozen=True)
class ConvolutionDensity(Density):
    """The density of `errors` that are normal with `covariance`, plus the jumps.

    `jumps.kernel` creates its C++ contrast.
    """

    log_density: Expr = field(default=ZERO, init=False)
    errors: tuple[Expr, ...]
    covariance: tuple[tuple[Expr, ...], ...]
    expected_count: Expr  # NaN outside the model's domain
    size: SymbolicDistribution
    log_decay: Expr  # a jump is multiplied by its exponential over a whole step


def format_size_name(state: str) -> str:
    """Return the name of the column of increments less the pilot's drift.

    In the threshold scheme, an increment below the threshold has a point of its window instead.
    """
    return f"$size {state}"


def build_filtered_density(coefficients: Coefficients) -> Density:
    """Build the density of the increments without jumps, corrected for the truncation."""
    return Density(
        symbol(FILTER_WEIGHT) * _build_inflated_log_density(coefficients),
        build_euler_density(coefficients).residuals,
    )


def build_threshold_density(coefficients: Coefficients) -> Density:
    """Small increments are Brownian, and large ones are a Poisson process of jumps.

    That process misses the jumps within the window, so its rate is λ (1 − ∫ f over the window).
    Each small increment takes f at one point of its window, and together they give the integral.
    """
    expected_count = _build_expected_jump_count(coefficients)
    sizes = [symbol(format_size_name(state)) for state in coefficients.states]
    size_log_density = coefficients.require_jumps().size.build_extended_log_density(sizes)
    below_threshold = _build_inflated_log_density(coefficients) + expected_count * (
        symbol(WINDOW_VOLUME) * exp(size_log_density) - 1
    )
    above_threshold = (
        log(expected_count) - expected_count / 2 + size_log_density
    )  # the probability of a jump is 1 − exp(−count)
    return Density(
        where(symbol(FILTER_WEIGHT), below_threshold, above_threshold),
        build_euler_density(coefficients).residuals,
    )


def build_mixture_density(coefficients: Coefficients) -> Density:
    """The Poisson mixture of Euler's increment over the number of jumps in the step."""
    density = _build_convolution(
        coefficients, build_euler_density(coefficients), build_euler_errors(coefficients), ZERO
    )
    return _build_normal_series(density) if coefficients.require_jumps().are_normal else density


def has_linear_mixture(coefficients: Coefficients) -> bool:
    """Whether there is one linear state, whose jumps depend neither on it nor on time."""
    form, variables = match_scalar_linear(coefficients), (*coefficients.states, TIME)
    return (
        form is not None
        and not form.is_logarithmic
        and all(expr.names.isdisjoint(variables) for expr in coefficients.require_jumps().exprs)
    )


def build_linear_mixture_density(coefficients: Coefficients) -> ConvolutionDensity:
    """The exact transition of a linear state. Each jump decays over the rest of its step."""
    form = match_scalar_linear(coefficients)
    assert form is not None
    errors = [coefficients.increments[0] - form.mean]
    brownian = build_scalar_form_density(coefficients, form)
    return _build_convolution(coefficients, brownian, errors, symbol(STEP) * form.slope)


def build_matched_mixture_density(coefficients: Coefficients) -> Density:
    """As the linear mixture, but a decayed normal jump is taken as normal."""
    return _build_normal_series(build_linear_mixture_density(coefficients))


def build_matching_divergence(coefficients: Coefficients) -> Expr:
    """Build the χ² divergence of the matched mixture from the linear one, for one increment.

    It comes from the third and fourth cumulants of a decayed jump, to leading order in the decay.
    """
    density = build_linear_mixture_density(coefficients)
    mean, sd = (density.size.exprs_by_name[name] for name in ("mean", "sd"))
    spread = density.log_decay**2 / 12  # the relative variance of the decay factor
    variance = sd**2 + spread * mean**2 + density.covariance[0][0]
    skewness = spread * mean * (6 * sd**2 + 1.2 * spread * mean**2) / variance**1.5
    kurtosis = spread * (12 * sd**4 + 1.2 * spread * mean**4) / variance**2
    return density.expected_count * (skewness**2 / 6 + kurtosis**2 / 24)


def _build_normal_series(density: ConvolutionDensity) -> Density:
    """Sum over the number of jumps, which are normal with the moments that their decay leaves."""
    mean, sd = (density.size.exprs_by_name[name] for name in ("mean", "sd"))
    mean_decay, mean_squared_decay = (phi(1, k * density.log_decay) for k in (1, 2))
    return SeriesDensity(
        residuals=density.residuals,
        closed_form=-density.expected_count,
        series="poisson_normal",
        arguments=(
            density.errors[0],
            mean * mean_decay,
            density.covariance[0][0],
            sd**2 * mean_squared_decay + mean**2 * (mean_squared_decay - mean_decay**2),
            log(density.expected_count),
        ),
    )


def _build_convolution(
    coefficients: Coefficients, brownian: Density, errors: list[Expr], log_decay: Expr
) -> ConvolutionDensity:
    duration = symbol(STEP) * phi(1, 2 * log_decay)
    return ConvolutionDensity(
        residuals=brownian.residuals,
        errors=tuple(errors),
        covariance=tuple(tuple(duration * B for B in row) for row in coefficients.covariance),
        expected_count=_build_expected_jump_count(coefficients)
        + _build_jump_domain_check(coefficients),
        size=coefficients.require_jumps().size,
        log_decay=log_decay,
    )


def _build_jump_domain_check(coefficients: Coefficients) -> Expr:
    size = coefficients.require_jumps().size
    return size.build_domain_check() + build_domain_check(coefficients.diffusion)


def _build_inflated_log_density(coefficients: Coefficients) -> Expr:
    errors = [symbol(INFLATION) * error for error in build_euler_errors(coefficients)]
    factor = CovarianceFactor.from_root(coefficients.diffusion)
    return build_gaussian_density(errors, factor, coefficients.diffusion).log_density


def _build_expected_jump_count(coefficients: Coefficients) -> Expr:
    return symbol(STEP) * coefficients.require_jumps().intensity
