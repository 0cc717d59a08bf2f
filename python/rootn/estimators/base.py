"""The base class of estimators."""

from abc import ABC, abstractmethod

from rootn.core.batch import call_or_return_error
from rootn.core.contrast import Batch, ContrastFunction
from rootn.core.estimate import Estimate, Estimates
from rootn.core.progress import Progress
from rootn.errors import ModelError
from rootn.estimators.contrast import Contrast
from rootn.results.fit import Fit
from rootn.serialization import Configurable


class Estimator(Configurable, ABC):
    """A rule that turns a contrast into an estimate. Pass one to `model.fit`."""

    def fit[FitT: Fit](self, contrast: Contrast[FitT]) -> FitT:
        """Estimate the parameters of a contrast.

        Parameters
        ----------
        contrast : Contrast
            From `model.contrast(data)` or `Contrast.from_function`.

        Returns
        -------
        Fit
            The fit of the contrast's model.

        Raises
        ------
        ModelError
            If the estimator does not apply to this contrast, or there is no free parameter.
        EstimationError
            If there is no estimate.
        """
        if not isinstance(contrast, Contrast):
            raise ModelError(
                f"An estimator fits a contrast, not a {type(contrast).__name__}. "
                "Call model.fit(data, estimator)."
            )
        contrast._function.space.require_free_parameters()
        function = self._prepare_contrast(contrast._function)
        return contrast._create_fit(self.estimate(function), function)

    def _prepare_contrast(self, contrast: ContrastFunction) -> ContrastFunction:
        contrast.space.require_dense_hessian()
        return contrast

    @abstractmethod
    def estimate(self, contrast: ContrastFunction) -> Estimate:
        """Compute the estimate for one data set. Subclasses implement this; users call `fit`.

        Parameters
        ----------
        contrast : ContrastFunction
            The function H of the data set.

        Returns
        -------
        Estimate
            The values and their covariance.
        """

    def estimate_many(self, batch: Batch) -> Estimates:
        """Compute the estimates for many data sets. Users call `model.fit_many`.

        A subclass can override this to use one C++ call.

        Parameters
        ----------
        batch : Batch
            The contrasts of the data sets.

        Returns
        -------
        Estimates
            The estimate or the error of each data set.
        """
        outcomes = []
        with Progress("Fitting") as progress:
            for index in range(len(batch)):
                outcomes.append(call_or_return_error(lambda i: self.estimate(batch[i]), index))
                progress(index / len(batch))
        return Estimates.stack(outcomes, len(batch.space))
