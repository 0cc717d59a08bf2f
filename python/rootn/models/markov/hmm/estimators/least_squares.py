"""Conditional least squares."""

from functools import lru_cache
from itertools import compress
from typing import Any

import numpy as np

from rootn._native import inference
from rootn._native import streams as native
from rootn.arrays import Floats
from rootn.core.estimate import Estimate
from rootn.errors import EstimationError, ModelError, format_list
from rootn.estimators.base import Estimator
from rootn.estimators.mle import MLE
from rootn.models.markov.hmm.contrast import HMMContrast
from rootn.models.markov.hmm.estimators.common import (
    UntabulatedObservations,
    create_canonical_estimate,
    reject_estimated_initial,
    require_unlabelled_hmm,
)
from rootn.models.markov.hmm.specification import HMMSpecification
from rootn.models.markov.terms import TermInstance, Terms, TermTemplate
from rootn.serialization import register

# A parameter is not identified if its information is at rounding level relative to the
# likelihood's, or if it has a loading on a null eigenvector of the scaled information.
MIN_RELATIVE_INFORMATION = 1e-16
MIN_EIGENVALUE, MIN_LOADING = 1e-11, 1e-3
# If the search diverges, it names the parameters that moved this fraction of the largest distance.
MIN_DIVERGED_FRACTION = 0.25
MAX_LOGLIK_DECREASE_PER_ROW = 0.25  # sampling error gives O(1/n), so more means a wrong model

_REMEDY = "Fix or share parameters, or use rn.MLE()."


@register("hmm.LeastSquares", "start")
class LeastSquares(Estimator):
    """Conditional least squares: minimises the squared errors of an HMM's one-step forecasts.

    Standard errors are sandwich errors, and the fit's `loglik` is the full likelihood at the
    estimate. Fitting raises `EstimationError` for parameters that do not affect the forecast means.

    Parameters
    ----------
    start : mapping or array_like, optional
        The estimate is the minimum nearest to this point. By default, to the MLE.

    Examples
    --------
    >>> model = rn.HMM(rn.dist.Poisson(), n_states=2)
    >>> y = model.simulate({"rate": [2, 9], "P": [[0.9, 0.1], [0.2, 0.8]]}, 1000, seed=0)
    >>> model.fit(y, rn.LeastSquares()).cov_type
    'sandwich'
    """

    def __init__(self, start: Any = None) -> None:
        self._start = MLE(start)._get_constructor_arguments().get("start")
        super().__init__(start=self._start)

    def estimate(self, contrast: Any) -> Estimate:
        specification, space = require_unlabelled_hmm(contrast, "LeastSquares"), contrast.space
        reject_estimated_initial(
            specification, "LeastSquares", "it has almost no effect on the forecasts"
        )
        means = _build_mean_terms(specification)
        if self._start is None:
            pilot = MLE().estimate(contrast).values
        else:
            pilot = space.read_point(self._start, "start")
        squares = build_sum_of_squares(contrast, means, pilot)
        _require_identified(contrast, squares.gram(pilot), pilot)

        status, theta = inference.maximize_newton(squares, space.feasible_set, pilot)
        if status != "converged":
            _require_identified(contrast, squares.gram(theta), theta)
            distances = np.abs(theta - pilot) * np.sqrt(np.diag(squares.gram(pilot)))
            diverged_names = list(
                compress(space.names, distances > MIN_DIVERGED_FRACTION * max(distances))
            )
            raise EstimationError(
                f"LeastSquares cannot identify {format_list(diverged_names or space.names)} from "
                f"these data: the sum of squares has no minimum near {space.format_point(pilot)}. "
                f"{_REMEDY}"
            )
        _, cov, at_bound = inference.covariance(
            squares, space.feasible_set, theta, -squares.gram(theta), True
        )
        notes = []
        decrease = contrast.kernel.value(pilot) - contrast.kernel.value(theta)
        if decrease > MAX_LOGLIK_DECREASE_PER_ROW * contrast.nobs:
            notes.append(
                "The likelihood here is far below its maximum: these parameters shape the forecast "
                "means, but do not describe the data's distribution. Compare rn.MLE()."
            )
        method = "conditional least squares"
        return create_canonical_estimate(contrast, method, theta, cov, "sandwich", at_bound, *notes)


def build_sum_of_squares(
    contrast: HMMContrast, means: Terms, pilot: Floats
) -> native.LeastSquaresContrast:
    """Build −½ Σ e², with each column's errors scaled by their spread at `pilot`."""
    structure = contrast.specification.structure
    data = UntabulatedObservations(
        contrast.specification, contrast.data.rows, not structure.initial
    )
    return native.LeastSquaresContrast(
        structure.create_chain(data, derivatives=True),
        structure.bind_transitions(data.transition_covariates, derivatives=True),
        means.bind(data.columns, derivatives=True),
        data.rows.values,
        pilot,
        contrast.space.feasible_set,
    )


@lru_cache(maxsize=16)
def _build_mean_terms(specification: HMMSpecification) -> Terms:
    emissions, instances = specification.structure.emissions, []
    for distribution, name_map in zip(emissions.distributions, emissions.name_maps, strict=True):
        for mean in distribution._symbolic.build_means():
            if mean is None:
                raise ModelError(
                    "LeastSquares needs a formula for the mean, and "
                    f"{distribution._symbolic.describe()} has none. Use rn.MLE()."
                )
            template = TermTemplate(
                (mean,), tuple(name_map), is_density=True
            )  # no check for negatives
            instances.append(TermInstance(template, tuple(name_map.values())))
    return Terms(instances, emissions.covariates, specification.space)


def _require_identified(contrast: HMMContrast, gram: Floats, theta: Floats) -> None:
    """Raise EstimationError if the forecast means are constant in some direction from θ."""
    space = contrast.space
    if not np.isfinite(gram).all():
        raise EstimationError(
            "LeastSquares needs finite forecast means, and has none at "
            f"{space.format_point(theta)}."
        )
    information = np.diag(gram)
    is_unidentified = information <= MIN_RELATIVE_INFORMATION * np.abs(
        np.diag(contrast.kernel.derivatives(theta)[2])
    )
    informative = np.flatnonzero(~is_unidentified)
    sd = np.sqrt(information[informative])
    eigenvalues, eigenvectors = np.linalg.eigh(
        gram[np.ix_(informative, informative)] / np.outer(sd, sd)
    )
    is_unidentified[informative] = (
        np.linalg.norm(eigenvectors[:, eigenvalues < MIN_EIGENVALUE], axis=1) > MIN_LOADING
    )
    if is_unidentified.any():
        raise EstimationError(
            f"LeastSquares cannot identify {format_list(np.array(space.names)[is_unidentified])}: "
            "it uses only the forecast means, which are constant along a change in these. "
            f"{_REMEDY}"
        )
