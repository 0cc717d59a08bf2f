"""The maximum of the likelihood with a location or a scale integrated out."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from rootn._native import iid as native
from rootn.arrays import Floats
from rootn.core.parameters import ParameterSpace, reject_unknown_names
from rootn.distributions.symbolic import SymbolicDistribution
from rootn.errors import EstimationError, ModelError
from rootn.formula import Differentiator, evaluate, symbol
from rootn.models.iid.correction import CorrectedEstimates, Correction, CorrectionInput
from rootn.models.iid.expansion import Expansion
from rootn.serialization import register
from rootn.validation import validate_names

# Settings of `is_scale`.
PROBE_COUNT = 200  # simulated observations at which the score is evaluated
MIN_PROBES_PER_COLUMN = 4  # twice the regression's coefficients, so that an exact fit is evidence
PROBE_STEP = 0.05  # of the parameter, in standard deviations of one observation's estimate
RESIDUAL_TOLERANCE = 1e-6  # a smaller relative residual of the score is rounding error
VELOCITY_TOLERANCE = 1e-5  # velocities with a smaller relative difference are equal


@register("iid.IntegratedMLE", "nuisance")
class IntegratedMLE(Correction):
    """Maximise the likelihood of an `rn.IID` model after integrating out one parameter.

    The weight function is 1 for a location and 1/λ for a scale or a rate λ. The reported nuisance
    parameter maximises the likelihood given the others. Censored data are allowed.

    Parameters
    ----------
    nuisance : str
        The parameter to integrate out. Fitting raises `ModelError` unless it is a location or a
        scale.

    Raises
    ------
    ModelError
        If `nuisance` is not one name.

    Examples
    --------
    >>> model = rn.IID(rn.dist.Normal())
    >>> print(model.fit([1, 2, 3], rn.IntegratedMLE("mean")).params["sd"])  # divides by n − 1
    1.000
    """

    _method_name = "integrated likelihood"

    def __init__(self, nuisance: str) -> None:
        self.nuisance = validate_single_name("nuisance", nuisance)
        super().__init__(nuisance=self.nuisance)

    def _apply_correction(self, inputs: CorrectionInput) -> CorrectedEstimates:
        space, mle = inputs.space, inputs.mle
        distribution = inputs.template.specification.distribution
        j, failures = self._get_nuisance_index(space), dict(mle.failures)
        solved = mle.values[~np.isnan(mle.values[:, 0])]
        if not len(solved):
            return CorrectedEstimates(mle.values, failures)
        design = dict(inputs.template.data.covariates)
        distribution = distribution.condition_on(inputs.template.data.values, design)
        typical_covariates = {name: column[len(column) // 2] for name, column in design.items()}
        is_scale_parameter = is_scale(
            distribution, self.nuisance, space.to_dict(solved[0]) | typical_covariates
        )
        half_width = math.pi if distribution.find_angles([self.nuisance]) else math.inf
        values = native.integrated_mle(
            inputs.kernel, space.feasible_set, mle.values, j, is_scale_parameter, half_width
        )
        for i in np.flatnonzero(np.isnan(values[:, 0])).tolist():
            advice = "The sample may be too small: use rn.MLE() with profile intervals."
            message = f"The likelihood integrated over {self.nuisance} has no finite maximum."
            failures.setdefault(i, EstimationError(f"{message} {advice}"))
        return CorrectedEstimates(values, failures)

    def _compute_shift(self, expansion: Expansion, thetas: Floats) -> Floats:
        """By Laplace's method the integral adds log w − ½ log(−H_λλ) to the profile likelihood."""
        j = self._get_nuisance_index(expansion.space)
        expectations = expansion.evaluate(thetas, third_derivative_index=j)
        gradient = expectations.third_derivatives / (2 * expectations.information[:, j, [j]])
        regular = thetas[expectations.status == 0]
        if len(regular):
            values = (
                expansion.space.to_dict(regular[len(regular) // 2]) | expansion.typical_covariates
            )
            if is_scale(expansion.distribution, self.nuisance, values):
                gradient[:, j] -= 1 / thetas[:, j]
        shift = np.einsum("kij,kj->ki", expectations.inverse_information, gradient)
        shift[:, j] = 0
        shift[:, j] = (
            -np.einsum("kj,kj->k", expectations.information[:, j], shift)
            / expectations.information[:, j, j]
        )
        return shift

    def _get_nuisance_index(self, space: ParameterSpace) -> int:
        reject_unknown_names("nuisance", [self.nuisance], space.names)
        if len(space) == 1:
            raise ModelError(
                f"{self.nuisance} is the only parameter, so nothing is left once it is integrated "
                "out. Use rn.BiasCorrected()."
            )
        return list(space.names).index(self.nuisance)


def validate_single_name(option: str, value: object) -> str:
    if not isinstance(value, str):
        raise ModelError(f"{option} is {value!r:.60}, but must be the name of one parameter.")
    return validate_names(option, value)[0]


def is_scale(distribution: SymbolicDistribution, name: str, values: Mapping[str, float]) -> bool:
    """Return True for a scale parameter and False for a location; otherwise raise ModelError.

    Changing such a parameter λ moves y at a velocity v = α + βy, so that the score is −(v f)'/f.
    For a location, v does not depend on λ; for a scale, λv does not. This is tested at simulated y.
    """
    columns = [f"$y{j}" for j in range(distribution.column_count)]
    log_density = distribution.build_log_kernel([*map(symbol, columns)], False)
    differentiate = Differentiator()
    y = (
        distribution.sample(values, (PROBE_COUNT,), np.random.default_rng(0))
        .reshape(PROBE_COUNT, -1)
        .T
    )
    dependent_columns = [
        j for j, marginal in enumerate(distribution.get_marginals()) if name in marginal.names
    ]
    y = y[:, (y[dependent_columns] != 0).all(axis=0)]  # an atom at 0 does not move
    derivatives = differentiate.gradient(
        log_density, [name, *(columns[j] for j in dependent_columns)]
    )
    point: dict[str, Any] = {**values, **dict(zip(columns, y, strict=True))}

    def fit_velocity(value: float) -> tuple[Floats, float]:
        table = evaluate(derivatives, point | {name: value})
        offsets = y[dependent_columns] - np.median(y[dependent_columns], axis=1, keepdims=True)
        basis = np.vstack([table[1:], 1 + offsets * table[1:]])
        is_finite = np.isfinite(table).all(axis=0)
        score, basis = table[0, is_finite], basis[:, is_finite]
        norms = np.linalg.norm(basis, axis=1) + 1e-300
        coefficients = np.linalg.lstsq(basis.T / norms, score, rcond=None)[0] / norms
        residual = np.linalg.norm(coefficients @ basis - score)
        is_exact = residual < RESIDUAL_TOLERANCE * np.linalg.norm(score)
        return (coefficients if is_exact else np.nan * coefficients), float(
            np.sqrt(np.mean(score**2))
        )

    def is_close(a: Floats, b: Floats) -> bool:
        scaling = np.append(1 / y[dependent_columns].std(axis=1), np.ones(len(dependent_columns)))
        return bool(
            np.linalg.norm(scaling * (a - b)) < VELOCITY_TOLERANCE * np.linalg.norm(scaling * a)
        )

    if (
        not any(distribution.get_marginals()[j].is_discrete for j in dependent_columns)
        and y.shape[1] > MIN_PROBES_PER_COLUMN * distribution.column_count
    ):
        velocity, score_sd = fit_velocity(values[name])
        next_value = values[name] + PROBE_STEP / score_sd
        next_velocity = fit_velocity(next_value)[0]
        if is_close(velocity, next_velocity):
            return False
        if is_close(values[name] * velocity, next_value * next_velocity):
            return True
    raise ModelError(
        f"{name} is neither a location nor a scale of {distribution.describe()}, so no weight for "
        "integrating it out is known. Name one that is, or use rn.BiasCorrected()."
    )
