"""Detects a scale or a level of the hidden states that the parameters can absorb."""

from functools import lru_cache
from itertools import compress

import numpy as np

from rootn.arrays import Floats
from rootn.errors import format_list
from rootn.formula import ZERO, evaluate
from rootn.models.diffusion.coefficients import TIME
from rootn.models.state_space.initial import draw_trial_values
from rootn.models.state_space.specification import StateSpaceSpecification

DIFFERENCE_STEP = 1e-5  # central differences then have relative errors of about 1e-10
RANK_TOLERANCE = 1e-6
EXTRA_POINT_COUNT = 24  # beyond the number of variables, which an affine formula needs


@lru_cache(maxsize=128)
def explain_unidentified_states(specification: StateSpaceSpecification) -> str:
    """Return the error message if rescaling or shifting the states only changes the parameters."""
    names, states = specification.space.names, specification.states
    derivatives = _differentiate_model(specification)
    if not np.isfinite(derivatives).all():
        return ""
    norms = np.linalg.norm(derivatives, axis=0)
    derivatives = np.where(norms > RANK_TOLERANCE, derivatives / norms.clip(min=RANK_TOLERANCE), 0)
    by_parameter, by_state = np.split(derivatives, [len(names)], axis=1)
    shifts = np.linalg.lstsq(by_parameter, by_state, rcond=RANK_TOLERANCE)[0]
    residuals = by_state - by_parameter @ shifts
    for kind, columns in ("scale", np.s_[: len(states)]), ("level", np.s_[len(states) :]):
        _, singular_values, directions = np.linalg.svd(residuals[:, columns], full_matrices=False)
        for direction in directions[singular_values < RANK_TOLERANCE]:
            is_shifted = np.abs(shifts[:, columns] @ direction) > RANK_TOLERANCE**0.5
            if is_shifted.any():
                subject = format_list(compress(states, np.abs(direction) > RANK_TOLERANCE**0.5))
                parameters = list(compress(names, is_shifted))
                return (
                    f"The {kind} of the hidden state {subject} is not identified: changing it is "
                    f"equivalent to changing {format_list(parameters)}, so no data can determine "
                    f"them. Fix one, as in fixed={{{parameters[-1]!r}: {int(kind == 'scale')}}}, "
                    "or remove it from the formulas."
                )
    return ""


def _differentiate_model(specification: StateSpaceSpecification) -> Floats:
    """Return the derivatives of all formulas at generic points, with one column for each parameter,
    then for each state's scale, and then for each state's level.
    """
    space, coefficients = specification.space, specification.coefficients
    p, m = len(space), len(coefficients.states)
    variables = [*coefficients.states, *coefficients.covariates, TIME]
    points = draw_trial_values(variables, space, len(variables) + EXTRA_POINT_COUNT, False)
    theta = draw_trial_values(space.names, space, 1, False)
    changes = DIFFERENCE_STEP * np.multiply.outer([1, -1], np.eye(p + 2 * m))[..., None]
    scales = np.moveaxis(np.exp(changes[:, :, p : p + m]), 2, 0)
    levels = np.moveaxis(changes[:, :, p + m :], 2, 0)
    values = points | {name: theta[name] + changes[:, :, j] for j, name in enumerate(space.names)}
    values |= {x: (points[x] - levels[i]) / scales[i] for i, x in enumerate(coefficients.states)}

    # Each formula, with the factor and the shift that the states' new units give its value.
    terms = [(argument.expr, 1, 0) for argument in specification.observation.arguments]
    for i, (row, initial) in enumerate(
        zip(coefficients.covariance, specification.initial, strict=True)
    ):
        terms += [(entry, scales[i] * scales[k], 0) for k, entry in enumerate(row[: i + 1])]
        terms += [(coefficients.drift[i], scales[i], 0), (initial.sd, scales[i], 0)]
        if initial.kind == "given":
            terms.append((initial.mean, scales[i], levels[i]))
    terms = [term for term in terms if term[0] is not ZERO or np.any(term[2])]
    outputs = evaluate([expr for expr, _, _ in terms], values)
    results = np.array(
        [y * scale + shift for y, (_, scale, shift) in zip(outputs, terms, strict=True)]
    )
    magnitudes = np.abs(results).max(axis=(1, 2, 3), keepdims=True)
    results /= np.where(magnitudes > 0, magnitudes, 1)
    differences = (results[:, 0] - results[:, 1]) / (2 * DIFFERENCE_STEP)
    return differences.transpose(0, 2, 1).reshape(-1, p + 2 * m)
