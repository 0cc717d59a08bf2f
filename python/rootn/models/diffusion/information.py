"""The limit information of an ergodic diffusion."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from rootn.arrays import Bools, Floats, Seed
from rootn.core.roots import narrow_brackets
from rootn.errors import ModelError
from rootn.formula import Differentiator, Expr, evaluate, symbol
from rootn.models.diffusion.coefficients import Coefficients
from rootn.models.diffusion.likelihood import Likelihood
from rootn.models.diffusion.simulation.boundaries import find_boundaries
from rootn.models.diffusion.simulation.methods import build_change_rate
from rootn.models.diffusion.simulation.paths import simulate_paths
from rootn.validation import create_generator

# A simulated average spans 256 × 200 relaxation times, for a relative error under 1%.
PATH_COUNT = 256
RELAXATIONS_PER_PATH = 200
ROWS_PER_RELAXATION = 4  # closer rows are too correlated to add much
BURN_IN_RELAXATIONS, BURN_IN_ROWS = 10, 100  # after which e⁻¹⁰ of the start's effect remains
# A short pilot simulation finds the location and the time scale of the invariant distribution.
PILOT_PATH_COUNT, PILOT_ROUND_COUNT, PILOT_RELAXATIONS = 32, 4, 8
MIN_RATE_RATIO = 1e-4  # of the slowest rate to the fastest, which sets the simulation's step

GRID_SIZE = 20_001  # on each side of the centre; odd, for Simpson's rule
UNBOUNDED_GRID_RATE = 30  # x = sinh(30 u) reaches 5e12 times the scale, for heavy tails
# The grid ends at this fraction of the distance to a boundary, or of the boundary's magnitude.
MIN_BOUNDARY_FRACTION, MIN_RELATIVE_DISTANCE = 1e-39, 1e-10
# Beyond the grid an integrand is a power law. With a smaller exponent its integral diverges.
MIN_TAIL_EXPONENT = 1e-4
TAIL_POINT_COUNT = 1000  # over which that exponent is measured
NEGLIGIBLE_TAIL = 1e-12  # relative to the largest value; such a tail may be rounding error
PROBE_DISTANCES = 1e-6, 1e-9  # from a boundary of one of several states, relative to typical ones
# 20 rounds of 1024 sections locate a boundary to 1e-60 of its bracket, so also one at 0.
BOUNDARY_ITERATIONS, BOUNDARY_SECTION_COUNT = 20, 1024

CHUNK_SIZE = 10_000  # states evaluated at once, which bounds the memory
PROBE_FACTORS = (1.0, 1.37, 0.61)  # arbitrary multiples of x0, to test for dependence on the state
CONSTANCY_TOLERANCE = 1e-12  # relative; only rounding may differ

_NOT_ERGODIC_MESSAGE = (
    "The diffusion has no invariant distribution at these parameters, so no limit information."
)


def compute_limit_information(
    likelihood: Likelihood, theta: Floats, start: Floats, seed: Seed
) -> Floats:
    """Γ₁ = ½ E tr(B⁻¹∂B B⁻¹∂B) on the first block, and Γ₂ = E ∂a'B⁻¹∂a on the second."""
    coefficients, space = likelihood.coefficients, likelihood.space
    if coefficients.uses_time or coefficients.covariates:
        raise ModelError(
            "The limit information needs coefficients that depend on the state alone. With time or "
            "covariates, use -model.contrast(data).hessian(params) on simulated data."
        )
    values = space.to_dict(theta)
    probes = start * np.array(PROBE_FACTORS)[:, None]
    local = _compute_local_information(likelihood, values, probes)
    # A constant needs no invariant distribution, and geometric Brownian motion has none.
    if np.allclose(local, local[0], rtol=CONSTANCY_TOLERANCE, atol=0):
        return local[0]
    rng = create_generator(seed)
    states, rate = _run_pilot(likelihood, theta, start, rng)
    if len(coefficients.states) == 1:
        center, scale = float(states.mean()), float(np.ptp(states)) / 4
        return _integrate_information(likelihood, values, center, scale)
    sample = _sample_invariant_distribution(likelihood, theta, states, rate, rng)
    chunks = np.split(sample, range(CHUNK_SIZE, len(sample), CHUNK_SIZE))
    sums = [_compute_local_information(likelihood, values, chunk).sum(axis=0) for chunk in chunks]
    information = np.sum(sums, axis=0) / len(sample)
    is_divergent = _find_divergent_entries(likelihood, values, states)
    return np.where(is_divergent, np.copysign(np.inf, information), information)


def _find_divergent_entries(
    likelihood: Likelihood, values: Mapping[str, float], states: Floats
) -> Bools:
    """Find the integrands that grow toward a boundary as fast as its probability falls.

    A simulated average is finite whether or not the integral is.
    """
    coefficients, p = likelihood.coefficients, len(likelihood.space)
    is_divergent, typical_state = np.zeros((p, p), dtype=bool), states.mean(axis=0)
    for x, boundaries in find_boundaries(coefficients).items():
        i = coefficients.states.index(x)
        a, B = coefficients.drift[i], coefficients.covariance[i][i]
        for location, _ in boundaries:
            probes, origin = np.tile(typical_state, (2, 1)), evaluate([location], values)[0]
            probes[:, i] = origin + (typical_state[i] - origin) * np.array(PROBE_DISTANCES)
            # The probability within a distance of the boundary has this power of the distance.
            power = 1 + (symbol(x) - location) * (2 * a - Differentiator()(B, x)) / B
            exponent = _evaluate_at([power], coefficients, values, probes)[1, 0]
            far, near = np.abs(_compute_local_information(likelihood, values, probes))
            with np.errstate(all="ignore"):
                growth = np.log(near / far) / math.log(PROBE_DISTANCES[0] / PROBE_DISTANCES[1])
                is_significant = near > NEGLIGIBLE_TAIL * np.sqrt(np.outer(*[np.diag(near)] * 2))
            is_divergent |= is_significant & (growth > exponent - MIN_TAIL_EXPONENT)
    return is_divergent


def _evaluate_at(
    exprs: list[Expr], coefficients: Coefficients, values: Mapping[str, float], states: Floats
) -> Floats:
    """Evaluate `exprs` at k states, as (k, len(exprs))."""
    return evaluate(exprs, {**values, **dict(zip(coefficients.states, states.T, strict=True))}).T


def _compute_local_information(
    likelihood: Likelihood, values: Mapping[str, float], states: Floats
) -> Floats:
    """Return the integrands of Γ₁ and Γ₂ at k states, as (k, p, p)."""
    coefficients, names = likelihood.coefficients, likelihood.space.names
    k, m, d = len(states), len(coefficients.states), Differentiator()
    B = [entry for row in coefficients.covariance for entry in row]
    derivatives = [d(entry, name) for name in names for entry in (*coefficients.drift, *B)]
    table = _evaluate_at(derivatives, coefficients, values, states).reshape(
        k, len(names), m + m * m
    )
    with np.errstate(all="ignore"):
        try:
            precision = np.linalg.inv(
                _evaluate_at(B, coefficients, values, states).reshape(k, m, m)
            )
        except np.linalg.LinAlgError:
            precision = np.full((k, m, m), np.nan)
        relative_derivatives = precision[:, None] @ table[:, :, m:].reshape(k, len(names), m, m)
        diffusion_information = 0.5 * np.einsum(
            "kaij,kbji->kab", relative_derivatives, relative_derivatives
        )
        drift_information = table[:, :, :m] @ precision @ table[:, :, :m].transpose(0, 2, 1)
    is_drift = likelihood.space.get_mask(likelihood.blocks.drift)
    return np.where(is_drift & is_drift[:, None], drift_information, diffusion_information)


def _simulate_from(
    likelihood: Likelihood,
    theta: Floats,
    starts: Floats,
    duration: float,
    row_count: int,
    rng: np.random.Generator,
) -> Floats:
    if not 0 < duration < math.inf:
        raise ModelError(_NOT_ERGODIC_MESSAGE)
    thetas, times = np.tile(theta, (len(starts), 1)), np.linspace(0, duration, row_count)
    return simulate_paths(likelihood.coefficients, likelihood.space, thetas, starts, times, {}, rng)


def _run_pilot(
    likelihood: Likelihood, theta: Floats, start: Floats, rng: np.random.Generator
) -> tuple[Floats, float]:
    """Return typical states, and the coefficients' rate of change there."""
    coefficients, values = likelihood.coefficients, likelihood.space.to_dict(theta)
    states, change_rate = np.tile(start, (PILOT_PATH_COUNT, 1)), build_change_rate(coefficients)
    for _ in range(PILOT_ROUND_COUNT):
        rate = float(np.nanmedian(_evaluate_at([change_rate], coefficients, values, states)))
        duration = PILOT_RELAXATIONS / rate if rate else 1
        paths = _simulate_from(likelihood, theta, states, duration, PILOT_RELAXATIONS + 1, rng)
        states = paths[:, -1]
    return states, rate


def _sample_invariant_distribution(
    likelihood: Likelihood, theta: Floats, states: Floats, rate: float, rng: np.random.Generator
) -> Floats:
    """Return the rows of long paths that begin at the pilot's `states`."""
    coefficients, values = likelihood.coefficients, likelihood.space.to_dict(theta)
    m, jacobian = states.shape[1], [entry for row in coefficients.jacobian for entry in row]
    mean_jacobian = _evaluate_at(jacobian, coefficients, values, states).mean(axis=0).reshape(m, m)
    slowest_rate = -np.linalg.eigvals(mean_jacobian).real.max()
    if not slowest_rate > MIN_RATE_RATIO * rate:
        raise ModelError(f"{_NOT_ERGODIC_MESSAGE} Or it mixes too slowly to simulate.")
    starts, duration = np.resize(states, (PATH_COUNT, m)), BURN_IN_RELAXATIONS / slowest_rate
    starts = _simulate_from(likelihood, theta, starts, duration, BURN_IN_ROWS, rng)[:, -1]
    duration = RELAXATIONS_PER_PATH / slowest_rate
    row_count = ROWS_PER_RELAXATION * RELAXATIONS_PER_PATH
    return _simulate_from(likelihood, theta, starts, duration, row_count, rng).reshape(-1, m)


def _integrate_information(
    likelihood: Likelihood, values: Mapping[str, float], center: float, scale: float
) -> Floats:
    """Integrate the local information of one state over its invariant density."""
    u, p = np.linspace(0, 1, GRID_SIZE), len(likelihood.space)
    x, density, log_distances, slopes = _tabulate_invariant_density(
        likelihood.coefficients, values, center, scale, u
    )
    mass = _integrate_with_tails(density[..., None], u, log_distances, slopes)
    if not np.isfinite(mass):
        raise ModelError(_NOT_ERGODIC_MESSAGE)
    # Where the density underflows, the local information can be infinite.
    is_positive, integrand = density > 0, np.zeros((*x.shape, p * p))
    local = _compute_local_information(likelihood, values, x[is_positive, None])
    integrand[is_positive] = density[is_positive, None] / mass * local.reshape(-1, p * p)
    return _integrate_with_tails(integrand, u, log_distances, slopes).reshape(p, p)


def _integrate_with_tails(
    integrands: Floats, u: Floats, log_distances: Floats, slopes: Floats
) -> Floats:
    """Integrate (sides, points, k) values over u. An integral that diverges is infinite.

    `log_distances` grow toward the end of each side, and `slopes` are their derivatives by u.
    """
    from scipy.integrate import simpson

    with np.errstate(all="ignore"):
        inner, outer = (integrands[:, i] / slopes[:, i, None] for i in (-TAIL_POINT_COUNT, -1))
        lengths = log_distances[:, -1] - log_distances[:, -TAIL_POINT_COUNT]
        exponents = np.log(np.abs(inner / outer)) / lengths[:, None]
        tails = np.where(exponents > MIN_TAIL_EXPONENT, outer / exponents, outer * np.inf)
        is_negligible = np.abs(outer) <= NEGLIGIBLE_TAIL * np.abs(integrands).max(axis=(0, 1))
        return (simpson(integrands, x=u, axis=1) + np.where(is_negligible, 0, tails)).sum(axis=0)


def _tabulate_invariant_density(
    coefficients: Coefficients, values: Mapping[str, float], center: float, scale: float, u: Floats
) -> Floats:
    """Return x(u), exp(∫ 2a/B) / B × |dx/du|, s(u) and ds/du, with a row per side of `center`.

    Far out, s is log |x|, or −log of the distance to a boundary. The grid is finest near one.
    """
    from scipy.integrate import cumulative_simpson

    variance = coefficients.covariance[0][0]
    outputs = [coefficients.drift[0], variance, *coefficients.diffusion[0]]
    signs = np.sign(_evaluate_at(outputs, coefficients, values, np.array([[center]]))[0, 2:])

    def is_in_domain(x: Floats) -> Any:
        table = _evaluate_at(outputs, coefficients, values, x[:, None])
        return np.isfinite(table).all(axis=1) & (table[:, 2:] * signs > 0).any(axis=1)

    sides = []
    for direction in (-1, 1):
        x = center + direction * scale * np.sinh(UNBOUNDED_GRID_RATE * u)
        dx_du = UNBOUNDED_GRID_RATE * scale * np.cosh(UNBOUNDED_GRID_RATE * u)
        log_distances, slopes = UNBOUNDED_GRID_RATE * u, np.full_like(u, UNBOUNDED_GRID_RATE)
        if not (is_inside := is_in_domain(x)).all():
            last_inside, first_outside = x[np.argmin(is_inside) - 1], x[np.argmin(is_inside)]
            boundary, _ = narrow_brackets(
                lambda x: ~is_in_domain(x),
                last_inside,
                first_outside,
                max_iterations=BOUNDARY_ITERATIONS,
                section_count=BOUNDARY_SECTION_COUNT,
            )
            distance = center - float(boundary)
            min_fraction = max(
                MIN_BOUNDARY_FRACTION, MIN_RELATIVE_DISTANCE * abs(center / distance - 1)
            )
            rate = math.log1p(-math.log(min_fraction))
            log_distances, slopes = np.expm1(rate * u), rate * np.exp(rate * u)
            x = boundary + distance * np.exp(-log_distances)
            dx_du = abs(distance) * np.exp(-log_distances) * slopes
        a, B = _evaluate_at(outputs[:2], coefficients, values, x[:, None]).T
        exponent = direction * cumulative_simpson(2 * a / B * dx_du, x=u, initial=0)
        with np.errstate(over="ignore"):
            sides.append((x, np.exp(exponent) * dx_du / B, log_distances, slopes))
    return np.stack(sides, axis=1)
