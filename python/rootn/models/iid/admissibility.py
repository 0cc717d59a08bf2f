"""Second-order admissibility of an estimator of one parameter, after Ghosh and Sinha.

Let V be the parameter's asymptotic variance, I = 1/V, b + d the estimator's first-order bias, and π
= exp(−∫ (b + d) I). The estimator is admissible if and only if ∫ Iπ diverges at both bounds of the
range. In a coordinate t that turns powers into exponentials, the derivative of the log-integrand
far from the centre decides that, and extrapolates the rest of the integral.
"""

import math
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.polynomial import legendre

from rootn.arrays import Bools, Floats
from rootn.core.parameters import ParameterSpace, reject_unknown_names
from rootn.errors import ModelError, format_list
from rootn.formula import evaluate
from rootn.models.iid.correction import compute_shift
from rootn.models.iid.expansion import Expansion, ExpansionError

SIDE_PANEL_COUNT = 14  # panels of unit width in t on each side, a factor of 1e6 in a scale
# Sums over a discrete distribution are slow, and add no information, if its mean exceeds both
# MAX_MEAN_COUNT and this multiple of the mean at the centre.
MAX_MEAN_COUNT, MAX_MEAN_RATIO = 1e5, 100
NUISANCE_STEP = 0.2  # in standard deviations of one observation's estimate
NUISANCE_TOLERANCE = 1e-6  # a smaller relative change in bias and variance is quadrature error
MAX_SERIES_ERROR = 1e-7  # a panel with a larger last Legendre coefficient is not used
FLAT_TOLERANCE = 1e-4  # a log-integrand that changes by less over a panel is constant
# The log-derivative has converged if it changes by a smaller fraction between the last two panels.
# A steep one cannot plausibly change sign, so its tolerance is wider.
STEEP_DERIVATIVE, STEEP_TOLERANCE, SHALLOW_TOLERANCE = 0.5, 0.15, 0.03
NODES, WEIGHTS = legendre.leggauss(12)
VALUES_TO_SERIES = np.linalg.inv(legendre.legvander(NODES, len(NODES) - 1)).T

Tail = Literal["divergent", "finite", "undecided"]


class Admissibility(NamedTuple):
    """The result of `IID.admissibility`.

    Attributes
    ----------
    verdict : {"admissible", "inadmissible", "undecided"}
        It is "inadmissible" if either integral is finite, and "admissible" if both diverge.
    lower, upper : {"divergent", "finite", "undecided"}
        The behaviour of the Ghosh–Sinha integral towards each bound of the parameter's range.
    """

    verdict: str
    lower: Tail
    upper: Tail


def classify_tails(lower: Tail, upper: Tail) -> Admissibility:
    tails = {lower, upper}
    if "finite" in tails:
        return Admissibility("inadmissible", lower, upper)
    return Admissibility("undecided" if "undecided" in tails else "admissible", lower, upper)


def find_interior_point(space: ParameterSpace) -> Floats:
    """Return a point well inside the parameter space."""
    low, high = space.lower, space.upper
    theta = np.where(space.is_scale, 1.0, 0.0)
    with np.errstate(invalid="ignore"):
        interior = np.where(
            np.isinf(high), low + 1, np.where(np.isinf(low), high - 1, (low + high) / 2)
        )
    theta = np.where((low < theta) & (theta < high), theta, interior)
    for row in space.inequalities:
        if row[:-1] @ theta >= row[-1] > 0:
            theta = np.where(row[:-1], theta * row[-1] / (row[:-1] @ theta + row[-1]), theta)
    return theta


class AdmissibilityAnalysis:
    """The Ghosh–Sinha integrals for one estimator of the parameter `name`.

    The other parameters are fixed at `reference`.
    """

    def __init__(self, expansion: Expansion, estimator: Any, name: str, reference: Floats) -> None:
        space = expansion.space
        reject_unknown_names("parameter", [name], space.names)
        self._expansion, self._estimator, self._reference = expansion, estimator, reference
        self.index = j = list(space.names).index(name)
        self._low, self._high = space.lower[j], space.upper[j]
        if space.is_scale[j]:
            is_positive = reference[j] > 0
            self._low, self._high = (
                (max(self._low, 0), self._high) if is_positive else (self._low, min(self._high, 0))
            )
        expectations = expansion.evaluate(reference[None])
        if expectations.status[0]:
            raise ExpansionError(
                f"{expansion.create_error(expectations.status[0], reference)} If that point is on "
                "or outside the boundary of the parameter space, pass bounds= with the range of "
                f"{name}."
            )
        self._sd = math.sqrt(expectations.inverse_information[0, j, j])
        self._reject_nuisance(name, np.diag(expectations.information[0]) ** -0.5)
        self._tables: dict[int, _IntegrandTable] = {}
        center_panel = math.floor(self._to_coordinate(reference[[j]])[0])
        self.tails = self._get_table(center_panel).classify_both_tails()

    def compute_improvement(self, values: Floats) -> Floats:
        """Compute the change in d at `values`: π/L − π/U, with L and U the tail integrals.

        A term is omitted if its integral diverges.
        """
        t = self._to_coordinate(values)
        result = np.where(np.isfinite(t), 0.0, np.nan)
        for panel in np.unique(np.floor(t[np.isfinite(t)])):
            in_panel = np.floor(t) == panel
            for side, tail in zip((-1, 1), self.tails, strict=True):
                if tail == "finite":
                    result[in_panel] -= side / self._get_table(int(panel)).integrate_tail(
                        t[in_panel] - panel, side
                    )
        return result

    def _get_table(self, center_panel: int) -> _IntegrandTable:
        """Return the table around `center_panel`, which is built on first use."""
        if center_panel not in self._tables:
            t = (
                center_panel
                + np.arange(-SIDE_PANEL_COUNT, SIDE_PANEL_COUNT + 1)[:, None]
                + (1 + NODES) / 2
            )
            values, derivatives = self._to_parameter(t.ravel())
            thetas = np.tile(self._reference, (len(values), 1))
            thetas[:, self.index] = values
            thetas[self._flag_costly_points(thetas)] = np.nan
            bias, variance = self._compute_moments(thetas)
            with np.errstate(all="ignore"):
                curves = bias * derivatives / variance, np.log(derivatives / variance)
            self._tables[center_panel] = _IntegrandTable(
                *(curve.reshape(t.shape) for curve in curves)
            )
        return self._tables[center_panel]

    def _flag_costly_points(self, thetas: Floats) -> Bools:
        """Flag the points at which summing over a discrete distribution would be too slow."""
        expansion = self._expansion
        is_costly = np.zeros(len(thetas), dtype=bool)
        for _, distribution in expansion.distribution.get_factors():
            if (
                distribution.column_count == 1
                and distribution.is_discrete
                and (mean := distribution.build_means()[0]) is not None
            ):
                values = expansion.space.to_dict(thetas) | expansion.typical_covariates
                means = evaluate([mean], values)[0]
                is_costly |= means > max(MAX_MEAN_COUNT, MAX_MEAN_RATIO * means[len(means) // 2])
        return is_costly

    def _compute_moments(self, thetas: Floats) -> tuple[Floats, Floats]:
        """Compute the first-order bias b + d and the variance V at each point."""
        expectations, j = self._expansion.evaluate(thetas), self.index
        shift = compute_shift(self._estimator, self._expansion, thetas)
        return expectations.bias[:, j] + shift[:, j], expectations.inverse_information[:, j, j]

    def _reject_nuisance(self, name: str, standard_errors: Floats) -> None:
        """Raise ModelError if the bias or the variance of `name` depends on another parameter."""
        space, center = self._expansion.space, self._reference
        thetas = np.vstack([center, center + np.diag(NUISANCE_STEP * standard_errors)])
        thetas = np.where(space.contains(thetas, center)[:, None], thetas, 2 * center - thetas)
        bias, variance = self._compute_moments(thetas)
        changes = np.abs(bias - bias[0]) / self._sd + np.abs(variance / variance[0] - 1)
        if nuisance_names := [
            other
            for other, change in zip(space.names, changes[1:], strict=True)
            if change > NUISANCE_TOLERANCE and other != name
        ]:
            raise ModelError(
                f"The bias or the variance of {name} depends on {format_list(nuisance_names)}, so "
                "the theory of admissibility does not apply. Compare estimators with "
                "second_order_risk, or fix the other parameters."
            )

    def _to_parameter(self, t: Floats) -> tuple[Floats, Floats]:
        """Convert t to values of the parameter. Also return their derivatives in t."""
        low, high = self._low, self._high
        if math.isinf(low) and math.isinf(high):
            return self._reference[self.index] + self._sd * np.sinh(t), self._sd * np.cosh(t)
        if math.isinf(low) or math.isinf(high):
            return (
                (high - np.exp(-t), np.exp(-t)) if math.isinf(low) else (low + np.exp(t), np.exp(t))
            )
        return low + (high - low) / (1 + np.exp(-t)), (high - low) / (2 * np.cosh(t / 2)) ** 2

    def _to_coordinate(self, values: Floats) -> Floats:
        low, high = self._low, self._high
        if math.isinf(low) and math.isinf(high):
            return np.arcsinh((values - self._reference[self.index]) / self._sd)
        with np.errstate(all="ignore"):
            log_distance = np.log(values - low) if math.isfinite(low) else 0 * values
            return log_distance - (np.log(high - values) if math.isfinite(high) else 0)


class _IntegrandTable:
    """log π and log I as Legendre series in t, on the accurate panels around the middle one."""

    def __init__(self, decay_rate: Floats, log_information: Floats) -> None:
        # `decay_rate` is −(log π)'. Both arrays have a row per panel and a column per node.
        with np.errstate(invalid="ignore"):
            series = decay_rate @ VALUES_TO_SERIES, log_information @ VALUES_TO_SERIES
            error = np.abs(series[0][:, -1]) / (1 + np.abs(series[0][:, 0])) + np.abs(
                series[1][:, -1]
            )
        inaccurate = np.flatnonzero(~(error < MAX_SERIES_ERROR))
        first = max(inaccurate[inaccurate <= SIDE_PANEL_COUNT], default=-1) + 1
        last = min(inaccurate[inaccurate >= SIDE_PANEL_COUNT], default=len(decay_rate))
        self._middle, self._panel_count = SIDE_PANEL_COUNT - first, max(last - first, 0)
        self._log_information = series[1][first:last]
        self._log_pi = -legendre.legint(series[0][first:last], lbnd=-1, scl=0.5, axis=1)
        self._log_pi[1:, 0] += np.cumsum(self._log_pi.sum(axis=1))[:-1]

    def classify_both_tails(self) -> tuple[Tail, Tail]:
        return self.classify_tail(-1), self.classify_tail(1)

    def integrate_tail(self, fractions: Floats, side: int) -> Floats:
        """Compute ∫ Iπ / π(θ) from points in the middle panel to the bound on `side` (−1 or 1)."""
        if self.classify_tail(side) != "finite":
            return np.full_like(fractions, np.nan)
        x, middle, last = 2 * fractions - 1, self._middle, self._get_last_panel(side)
        log_offset = legendre.legval(0.0, self._log_pi[middle])
        nodes = x[:, None] + (side - x[:, None]) * (1 + NODES) / 2
        middle_values = np.exp(self._evaluate_log_integrand(middle, nodes) - log_offset)
        middle_part = (middle_values * WEIGHTS).sum(axis=1)
        panels = range(middle + side, last + side, side)
        outer_part = sum(
            np.exp(self._evaluate_log_integrand(k, NODES) - log_offset) @ WEIGHTS / 2
            for k in panels
        )
        last_value = np.exp(self._evaluate_log_integrand(last, side) - log_offset)
        extrapolated_part = last_value / -self._compute_log_derivative(last, side)
        pi = np.exp(legendre.legval(x, self._log_pi[middle]) - log_offset)
        return (middle_part * np.abs(side - x) / 4 + outer_part + extrapolated_part) / pi

    def _get_last_panel(self, side: int) -> int:
        return int(self._panel_count - 1 if side > 0 else 0)

    def _evaluate_log_integrand(self, panel: int, x: Any) -> Any:
        return legendre.legval(x, self._log_pi[panel]) + legendre.legval(
            x, self._log_information[panel]
        )

    def _compute_log_derivative(self, panel: int, side: int) -> float:
        return float(
            self._evaluate_log_integrand(panel, side) - self._evaluate_log_integrand(panel, -side)
        )

    def classify_tail(self, side: int) -> Tail:
        last = self._get_last_panel(side)
        if not self._panel_count or abs(last - self._middle) < 2:
            return "undecided"
        derivative = self._compute_log_derivative(last, side)
        previous = self._compute_log_derivative(last - side, side)
        change = abs(derivative - previous)
        if abs(derivative) + change < FLAT_TOLERANCE:
            return "divergent"
        tolerance = STEEP_TOLERANCE if abs(derivative) > STEEP_DERIVATIVE else SHALLOW_TOLERANCE
        has_converged = change < abs(derivative) * tolerance
        if has_converged or 0 < previous / derivative < 1:
            return "divergent" if derivative > 0 else "finite"
        return "undecided"
