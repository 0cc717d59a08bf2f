"""The Ghosh–Sinha improvement of an estimator."""

import numpy as np

from rootn.arrays import Floats
from rootn.errors import EstimationError, ModelError
from rootn.estimators.base import Estimator
from rootn.models.iid.admissibility import (
    Admissibility,
    AdmissibilityAnalysis,
    classify_tails,
    find_interior_point,
)
from rootn.models.iid.correction import (
    CorrectedEstimates,
    Correction,
    CorrectionInput,
    compute_shift,
)
from rootn.models.iid.expansion import Expansion
from rootn.models.iid.integrated import validate_single_name
from rootn.serialization import register

MAX_REFERENCE_CANDIDATES = 8  # estimates to try if the default reference point is irregular


@register("iid.Admissible", "estimator", "parameter")
class Admissible(Correction):
    """The Ghosh–Sinha improvement of an estimator, for one parameter of an `rn.IID` model.

    Its second-order risk is lower at every value of the parameter, and cannot be lowered further.
    An estimator that is already admissible is unchanged. The data must not be censored.

    Parameters
    ----------
    estimator : Estimator
        `MLE`, `BiasCorrected`, `Firth`, `Jackknife`, `Bootstrap` or `IntegratedMLE`.
    parameter : str
        The parameter to improve. Its bias and variance must not depend on the others.

    Raises
    ------
    ModelError
        If `estimator` is not an estimator, or `parameter` is not one name.

    Examples
    --------
    >>> model = rn.IID(rn.dist.Exponential())
    >>> fit = model.fit([1, 2, 3, 6], rn.Admissible(rn.MLE(), "rate"))
    >>> print(fit.params["rate"])  # (n − 2) / Σy
    0.1667
    """

    _method_name = "an admissible improvement"

    def __init__(self, estimator: Estimator, parameter: str) -> None:
        if not isinstance(estimator, Estimator):
            raise ModelError(f"estimator is {estimator!r:.60}, but must be one such as rn.MLE().")
        self.estimator, self.parameter = estimator, validate_single_name("parameter", parameter)
        super().__init__(estimator=estimator, parameter=self.parameter)

    def _apply_correction(self, inputs: CorrectionInput) -> CorrectedEstimates:
        expansion, mle = inputs.create_expansion(), inputs.mle
        analysis = self._create_analysis(expansion, mle.values)
        base = self.estimator.estimate_many(inputs.batch)
        values = base.values.copy()
        values[:, analysis.index] += (
            analysis.compute_improvement(mle.values[:, analysis.index]) / inputs.sample_sizes
        )
        failures = mle.failures | base.failures
        for i in np.flatnonzero(np.isnan(values[:, analysis.index])).tolist():
            point = inputs.space.format_point(mle.values[i])
            message = f"The improvement cannot be computed at {point}, which is too extreme."
            failures.setdefault(i, EstimationError(message))
        cov = expansion.evaluate(values).inverse_information / inputs.sample_sizes[:, None, None]
        return CorrectedEstimates(values, failures, np.where(np.isnan(cov), base.cov, cov))

    def _compute_shift(self, expansion: Expansion, thetas: Floats) -> Floats:
        analysis = self._create_analysis(expansion, thetas)
        shift = compute_shift(self.estimator, expansion, thetas)
        shift[:, analysis.index] += analysis.compute_improvement(thetas[:, analysis.index])
        return shift

    def _assess_admissibility(self, expansion: Expansion, theta: Floats) -> Admissibility:
        """Finite integrals diverge after the improvement, but too slowly to detect numerically."""
        tails = self._create_analysis(expansion, theta[None]).tails
        return classify_tails(*("divergent" if tail == "finite" else tail for tail in tails))

    def _create_analysis(self, expansion: Expansion, thetas: Floats) -> AdmissibilityAnalysis:
        """Use a default interior point, or one of `thetas` if the model is irregular there."""
        points = np.vstack(
            [find_interior_point(expansion.space), thetas[:MAX_REFERENCE_CANDIDATES]]
        )
        reference = points[np.argmax(expansion.evaluate(points).status == 0)]
        analysis = AdmissibilityAnalysis(expansion, self.estimator, self.parameter, reference)
        if classify_tails(*analysis.tails).verdict == "undecided":
            raise ModelError(
                f"Whether {self.estimator!r} is admissible for {self.parameter} is undecided, so "
                "no improvement is known. Compare estimators with second_order_risk."
            )
        return analysis
