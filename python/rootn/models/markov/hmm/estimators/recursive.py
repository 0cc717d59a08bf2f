"""Recursive maximum likelihood."""

from copy import deepcopy
from typing import Any

from rootn.core.estimate import Estimate
from rootn.core.specification import Specification
from rootn.errors import ModelError
from rootn.estimators.base import Estimator
from rootn.models.base import Model
from rootn.models.markov.hmm.estimators.common import (
    create_canonical_estimate,
    reject_estimated_initial,
    require_hmm,
    require_unlabelled_hmm,
)
from rootn.models.markov.hmm.estimators.stream import METHOD, Stream
from rootn.serialization import register
from rootn.validation import validate_float

MIN_FORGETTING = 0.9  # a memory of 10 rows, below which no parameter can be estimated


@register("hmm.RecursiveMLE", "start", "forgetting")
class RecursiveMLE(Estimator):
    """Recursive maximum likelihood: estimates an HMM in one pass and constant memory.

    In large samples it is as precise as the MLE. There is no step size to choose.

    Parameters
    ----------
    start : mapping or array_like, optional
        The parameters to filter with until the first rows give an estimate. They need not be
        accurate.
    forgetting : float, optional
        A factor from 0.9 to 1, by which each row's weight shrinks at every step, so that the
        estimate tracks parameters that drift. 1 − 1/m gives a memory of about m rows.

    Raises
    ------
    ModelError
        If `forgetting` is outside its range.
    """

    def __init__(self, start: Any = None, forgetting: float | None = None) -> None:
        self._start = deepcopy(start)
        self._forgetting = 1.0 if forgetting is None else validate_float("forgetting", forgetting)
        if not MIN_FORGETTING <= self._forgetting <= 1:
            raise ModelError(
                f"forgetting is {forgetting!r}, but must be from {MIN_FORGETTING} to 1. For a "
                "memory of about m rows, give 1 - 1/m."
            )
        super().__init__(start=self._start, forgetting=forgetting)

    def stream(self, model: Any) -> Stream:
        """Start an estimate that is updated chunk by chunk.

        Parameters
        ----------
        model : HMM

        Returns
        -------
        Stream
            With no rows yet.

        Raises
        ------
        ModelError
            If `model` is not an `HMM`.
        EstimationError
            If the model's initial distribution is estimated.

        Examples
        --------
        >>> model = rn.HMM(rn.dist.Poisson(), n_states=2)
        >>> y = model.simulate({"rate": [2, 9], "P": [[0.9, 0.1], [0.2, 0.8]]}, 1000, seed=0)
        >>> stream = rn.RecursiveMLE().stream(model)
        >>> stream.update(y[:600]).update(y[600:]).nobs
        1000
        """
        if not isinstance(model, Model):
            raise ModelError(
                f"RecursiveMLE is an estimator for rn.HMM, not for {type(model).__name__}. Use "
                "rn.MLE()."
            )
        return self._create_stream(model._specification, model)

    def estimate(self, contrast: Any) -> Estimate:
        specification = require_unlabelled_hmm(contrast, "RecursiveMLE")
        result = self._create_stream(specification)._estimate_from(contrast.data.rows)
        fields = result.values, result.cov, result.cov_type, result.at_bound
        return create_canonical_estimate(contrast, METHOD, *fields, *result.notes)

    def _create_stream(self, specification: Specification, model: Model | None = None) -> Stream:
        hmm = require_hmm(specification, "RecursiveMLE")
        hmm.space.require_free_parameters()
        reject_estimated_initial(hmm, "RecursiveMLE", "a stream starts only once")
        start = None if self._start is None else hmm.space.read_point(self._start, "start")
        return Stream(hmm, start, self._forgetting, model)
