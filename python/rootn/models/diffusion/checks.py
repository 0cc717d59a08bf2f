"""Checks whether a diffusion's steps are short, its span long, and its noise Brownian."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import Any

import numpy as np

from rootn._native import inference as native
from rootn.arrays import Floats
from rootn.core.estimate import Estimate
from rootn.core.optimize import maximize_contrast
from rootn.diagnostics.residuals import MAX_CORRELATION, MIN_RESIDUAL_COUNT, check_residuals
from rootn.errors import EstimationError, ModelError
from rootn.formula import Differentiator, add, evaluate
from rootn.models.diffusion.coefficients import STEP, TIME, format_next_name
from rootn.models.diffusion.contrast import DiffusionContrast
from rootn.models.diffusion.increments import Increments
from rootn.models.diffusion.likelihood import Likelihood
from rootn.results.check import SIGNIFICANCE_LEVEL, Check

MAX_SHIFT = 1.0  # standard errors; a bias of this size leaves a 95% interval 83% coverage
MIN_RELAXATION_COUNT = 25  # a random walk shows fewer over 99% of the time
# The jump threshold is widened by a factor of 1.08 + 1.5/√n, for the slight skew of a finite step
# and for the error of the robust scale.
SKEW_MARGIN, SCALE_ERROR_MARGIN = 1.08, 1.5
PROBE_ROW_COUNT = 64  # enough to tell whether a formula depends on a state
CONSTANCY_TOLERANCE = 1e-9  # relative; only rounding may differ
RANK_TOLERANCE = 1e-12  # relative; drops a regressor that duplicates the intercept
DEPENDENCE_ADVICE = (
    "The state does not contain all that predicts the next step, so the standard errors may be too "
    "small. Add a state or a covariate, such as a volatility factor."
)
MEASUREMENT_NOISE_ADVICE = (
    "Measurement noise does that, and it inflates the diffusion and the rate of reversion. Model "
    "it: rn.StateSpace(drift, diffusion, observation=rn.dist.Normal('x', 'tau'))."
)
MAD_OF_NORMAL = NormalDist().inv_cdf(0.75)


def run_diffusion_checks(contrast: DiffusionContrast, estimate: Estimate) -> list[Check]:
    data, scheme = contrast.data, contrast.specification.scheme
    residuals = contrast.compute_residuals(estimate.values)
    # Shoji's scheme fixes the diffusion at the left point, so it is of first order if that varies.
    diffusion_names = {name for row in data.coefficients.diffusion for b in row for name in b.names}
    is_approximate = scheme in ("euler", "kessler") or (
        scheme == "shoji" and not diffusion_names.isdisjoint([*data.coefficients.states, TIME])
    )
    checks = [check_step(contrast, estimate)] if is_approximate else []
    if (selection := contrast.get_selection()) and contrast.scheme != "exact":
        error = float(selection.errors.max())
        finding = f"The {contrast.scheme} scheme's bias is {error:.3g} standard errors."
        checks.append(Check("step", error, False, finding))
    checks += [check_span(contrast, estimate.values), *check_noise(residuals)]
    checks += check_measurement_noise(_pair_residuals(residuals, data), MEASUREMENT_NOISE_ADVICE)
    return [*checks, check_jumps(residuals, data)] if len(data) >= MIN_RESIDUAL_COUNT else checks


def check_step(contrast: DiffusionContrast, estimate: Estimate) -> Check:
    """Measure how far the next order of approximation moves the estimate."""
    specification, space = contrast.specification, contrast.space
    is_first_order = specification.scheme != "kessler"
    scheme = "kessler" if is_first_order else "euler"
    other_contrast = DiffusionContrast(
        specification, Likelihood(specification.coefficients, scheme, space), contrast.data
    )
    remedy = (
        "The steps are too coarse. Use finer data" + ", or scheme='kessler'" * is_first_order + "."
    )
    failure_message = f"The fit cannot be compared with one by scheme={scheme!r}."
    try:
        maximizer = maximize_contrast(contrast, estimate.values)
    except EstimationError as error:
        return Check("step", math.nan, True, f"There is no maximum to compare. {error}")

    def to_standard_errors(shift: Floats) -> Floats:
        return np.nan_to_num(np.abs(shift) / estimate.standard_errors)

    try:
        shift = maximize_contrast(other_contrast, maximizer) - maximizer
    except ModelError as error:
        return Check("step", math.nan, True, f"{failure_message} {error}")
    except EstimationError as error:  # the statistic is the distance that the search moved
        last_iterate = native.maximize_newton(other_contrast.kernel, space.feasible_set, maximizer)[
            1
        ]
        distance = float(to_standard_errors(last_iterate - maximizer).max())
        return Check("step", distance or math.nan, True, f"{failure_message} {error}")
    subject = "Kessler's second-order contrast moves"
    if not is_first_order:  # each order shrinks the shift by about half the change in one step
        shift = shift * min(contrast.compute_change_per_step(estimate.values) / 2, 1)
        subject = "A third-order contrast would move, by extrapolation,"
    shifts = to_standard_errors(shift)
    max_shift, cdf = float(shifts.max()), NormalDist().cdf
    return Check.create(
        "step",
        max_shift,
        max_shift > MAX_SHIFT,
        f"{subject} {space.names[int(shifts.argmax())]} by {max_shift:.3g} standard errors. A "
        "bias of that size leaves a 95% interval "
        f"{cdf(1.96 - max_shift) - cdf(-1.96 - max_shift):.0%} coverage.",
        remedy,
    )


def check_span(contrast: DiffusionContrast, theta: Floats) -> Check:
    """Measure the time span in units of the slowest relaxation time that the path shows."""
    likelihood, data = contrast.likelihood, contrast.data
    values = data.build_table() | contrast.space.to_dict(theta)
    states = _find_informative_states(likelihood, values)
    if not states:
        finding = (
            "The information about the drift does not depend on the state, so the path need not "
            "revert to a mean."
        )
        return Check("span", math.inf, False, finding)
    return check_relaxation_count(
        data.span, _estimate_slowest_reversion(likelihood, states, values, len(data))
    )


def check_relaxation_count(duration: float, reversion_rate: float) -> Check:
    relaxation_count = duration * reversion_rate
    remedy = (
        "The path drifts away instead of reverting, so it may not be ergodic."
        if relaxation_count <= 0
        else "That is too short to tell it from a random walk, and overstates mean reversion."
    )
    return Check.create(
        "span",
        relaxation_count,
        not relaxation_count >= MIN_RELAXATION_COUNT,
        f"The span, {duration:.4g}, is {relaxation_count:.3g} times the path's relaxation time.",
        f"{remedy} Do not trust the drift's standard errors: use a longer span (finer steps do not "
        "help), or measure them with rn.study.",
    )


def check_jumps(residuals: Floats, data: Increments) -> Check:
    """Test the largest residual, on a robust scale that jumps do not inflate."""
    sizes = np.abs(residuals)
    # Unchanged prices are left out, or stale quotes would make every change a jump.
    has_changed = data.rows.values[data.end_rows] != data.rows.values[data.start_rows]
    scales = [np.median(size[mask]) for size, mask in zip(sizes.T, has_changed.T, strict=True)]
    sizes = (sizes * MAD_OF_NORMAL / scales).max(axis=1)
    margin = SKEW_MARGIN + SCALE_ERROR_MARGIN / math.sqrt(len(sizes))
    threshold = -margin * NormalDist().inv_cdf(SIGNIFICANCE_LEVEL / 2 / residuals.size)
    largest, outlier_count = float(sizes.max()), int((sizes > threshold).sum())
    row_label = data.rows.format_row_label(data.get_row_indices(data.end_rows)[sizes.argmax()])
    return Check.create(
        "jumps",
        largest,
        outlier_count > 0,
        f"The largest increment, to {row_label}, is {largest:.3g} robust standard deviations.",
        f"{outlier_count} exceed {threshold:.3g}, which Brownian noise would not, and they "
        "inflate the diffusion. Check those rows, or use rn.JumpDiffusion.",
    )


def check_noise(residuals: Any) -> list[Check]:
    nonnormality_advice = (
        "Jumps, changing volatility or coarse steps can do that. Sandwich errors allow for it; "
        "forecast quantiles do not."
    )
    return check_residuals(residuals, nonnormality_advice, DEPENDENCE_ADVICE)


def check_measurement_noise(pairs: Sequence[tuple[Floats, Floats]], remedy: str) -> list[Check]:
    """Test for a negative correlation between each series' residuals and the previous ones.

    This is the score test of a noise variance of 0, in a form that allows changing volatility.
    """
    outcomes = [
        (
            float(current @ previous / np.linalg.norm(current * previous)),
            float(current @ previous / math.sqrt((current @ current) * (previous @ previous))),
        )
        for current, previous in pairs
        if len(current) >= MIN_RESIDUAL_COUNT and np.abs(current * previous).max() > 0
    ]
    if not outcomes:
        return []
    z, correlation = min(outcomes)
    is_significant = z < NormalDist().inv_cdf(SIGNIFICANCE_LEVEL / len(outcomes))
    finding = f"Consecutive residuals have a correlation of {correlation:.2g}, with z = {z:.3g}."
    warns = is_significant and correlation < -MAX_CORRELATION
    return [Check.create("noise", z, warns, finding, remedy)]


def _pair_residuals(residuals: Floats, data: Increments) -> list[tuple[Floats, Floats]]:
    """Return each state's residuals, and the previous ones less their regression on the states."""
    start_rows, end_rows = map(data.get_row_indices, (data.start_rows, data.end_rows))
    later = 1 + np.flatnonzero(start_rows[1:] == end_rows[:-1])
    later = later[np.isfinite(residuals[later] + residuals[later - 1]).all(axis=1)]
    if len(later) < MIN_RESIDUAL_COUNT:
        return []
    levels, previous = data.rows.values[start_rows[later]], residuals[later - 1]
    levels, previous = levels - levels.mean(axis=0), previous - previous.mean(axis=0)
    previous -= levels @ np.linalg.lstsq(levels, previous)[0]
    return list(zip(residuals[later].T, previous.T, strict=True))


def _find_informative_states(likelihood: Likelihood, values: dict[str, Any]) -> list[int]:
    """Return the states on which the information about the drift depends. They must be ergodic."""
    coefficients, d = likelihood.coefficients, Differentiator()
    try:
        residuals = Likelihood(coefficients, "euler", likelihood.space).density.residuals
    except ModelError:  # some state has no noise of its own
        return list(range(len(coefficients.states)))
    derivatives = [d(residual, name) for residual in residuals for name in likelihood.blocks.drift]
    if not derivatives:
        return []
    probes = {
        k: v[:: len(v) // PROBE_ROW_COUNT + 1] if np.ndim(v) else v for k, v in values.items()
    }
    baseline = evaluate(derivatives, probes)

    def depends_on(state: str) -> bool:
        permuted = evaluate(derivatives, probes | {state: probes[state][::-1]})
        return not np.allclose(permuted, baseline, CONSTANCY_TOLERANCE, 0)

    return [i for i, state in enumerate(coefficients.states) if depends_on(state)]


def _estimate_slowest_reversion(
    likelihood: Likelihood, state_indices: list[int], values: dict[str, Any], increment_count: int
) -> float:
    """Regress the increments on the states, so that the rate does not depend on the drift."""
    coefficients = likelihood.coefficients
    names = [coefficients.states[i] for i in state_indices]
    medians = {name: float(np.median(values[name])) for name in coefficients.states}
    levels = np.array([values[name] - medians[name] for name in names])
    scales = levels.std(axis=1, keepdims=True)
    slopes = []
    for i, name in zip(state_indices, names, strict=True):
        variance = evaluate([add(b**2 for b in coefficients.diffusion[i])], values)[0]
        forcing = evaluate([coefficients.drift[i]], values | medians)[0]  # by time and covariates
        forcing = np.broadcast_to(forcing / (np.abs(forcing).max() or 1), increment_count)
        weight = np.sqrt(values[STEP] / (variance if variance.all() else 1))
        velocity = (values[format_next_name(name)] - values[name]) / values[STEP]
        design = np.vstack([levels / scales, forcing, np.ones(increment_count)]) * weight
        moments = design @ (velocity * weight)
        solution = np.linalg.lstsq(design @ design.T, moments, rcond=RANK_TOLERANCE)[0]
        slopes.append(solution[: len(names)])
    return float(-np.linalg.eigvals(np.array(slopes) / scales).real.max())
