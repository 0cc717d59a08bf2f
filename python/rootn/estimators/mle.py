"""Maximum likelihood, and maximum quasi-likelihood."""

from copy import deepcopy
from typing import Any

import numpy as np

from rootn._native import inference as native
from rootn.arrays import Floats, Ints
from rootn.core.batch import call_or_return_error, stack_results
from rootn.core.contrast import Batch, ContrastFunction, PackedContrasts
from rootn.core.estimate import Estimate, Estimates
from rootn.core.failures import create_search_error
from rootn.core.large import estimate_large
from rootn.core.optimize import (
    compute_log_det_information,
    find_converged,
    reject_spurious_maxima,
    run_search,
)
from rootn.core.parameters import ParameterSpace
from rootn.core.progress import Progress
from rootn.estimators.base import Estimator
from rootn.serialization import register
from rootn.validation import validate_choice

COV_TYPES = (None, "hessian", "sandwich")


@register("inference.MLE", "start", "cov")
class MLE(Estimator):
    """Maximum likelihood or quasi-likelihood: the verified maximum of the contrast.

    Parameters
    ----------
    start : mapping or array_like, optional
        Start values for some or all parameters. Without them, or if the search from them fails,
        several starts are generated.
    cov : {"hessian", "sandwich"}, optional
        The covariance estimator. The default is "sandwich" for a quasi-likelihood.

    Raises
    ------
    ModelError
        If `cov` is invalid.

    Examples
    --------
    >>> fit = rn.IID(rn.dist.Poisson()).fit([2, 0, 3, 7], rn.MLE(cov="sandwich"))
    >>> print(fit.params["rate"], fit.se["rate"])
    3.000 1.275
    """

    def __init__(self, start: Any = None, cov: str | None = None) -> None:
        self._start = deepcopy(start)
        self._cov = validate_choice("cov", cov, COV_TYPES)
        super().__init__(start=self._start, cov=cov)

    def estimate(self, contrast: ContrastFunction) -> Estimate:
        sandwich, space = uses_sandwich(contrast, self._cov), contrast.space
        if contrast.is_large:
            start = None if self._start is None else self._read_start(space)
            return estimate_large(contrast, start, sandwich)
        if self._start is not None or not (results := contrast.get_search_results()):
            start = contrast.find_start() if self._start is None else self._read_start(space)
            results = run_search(contrast.kernel, space, start, sandwich=sandwich)
            reject_spurious_maxima(results, contrast.find_spurious_maxima)
        if results["status"][0] != "converged":
            raise create_search_error(contrast, results, 0)
        return _extract_estimate(results, 0, contrast.is_quasi, sandwich)

    def estimate_many(self, batch: Batch) -> Estimates:
        if batch.is_large:
            return super().estimate_many(batch)
        parts = list(batch.pack_parts())
        is_quasi = any(part.is_quasi for part in parts)
        sandwich = self._cov == "sandwich" if self._cov else is_quasi
        results = stack_results([self._search(part, batch.space, sandwich) for part in parts])
        assert results is not None
        members = np.concatenate([np.asarray(part.members, dtype=int) for part in parts])
        return _BatchResults(batch, members, results, is_quasi, sandwich).to_estimates()

    def _search(
        self, packed: PackedContrasts, space: ParameterSpace, sandwich: bool
    ) -> "native.Results":
        if self._start is None and packed.search_results:
            return packed.search_results
        starts = packed.starts if self._start is None else self._read_start(space)[None]
        with Progress("Fitting") as progress:
            results = native.estimate(packed.kernel, space.feasible_set, starts, sandwich, progress)
        return reject_spurious_maxima(results, packed.find_spurious_maxima)

    def _prepare_contrast(self, contrast: ContrastFunction) -> ContrastFunction:
        if self._start is None:
            return contrast
        return contrast.adapt_to_start(self._read_start(contrast.space))

    def _read_start(self, space: ParameterSpace) -> Floats:
        return space.read_point(self._start, "start", partial=True)


def uses_sandwich(contrast: ContrastFunction, cov: str | None) -> bool:
    """Resolve the option `cov`, whose default depends on the contrast."""
    sandwich = cov == "sandwich" if cov else contrast.is_quasi
    if sandwich:
        contrast.require_scores()
    return sandwich


def _extract_estimate(
    results: "native.Results", row: int, is_quasi: bool, sandwich: bool
) -> Estimate:
    theta, at_bound = results["theta"][row], results["flags"][row] > 0
    matrix_shape = len(theta), len(theta)
    return Estimate(
        "maximum quasi-likelihood" if is_quasi else "maximum likelihood",
        theta,
        (results["robust"] if sandwich else results["inverse"])[row].reshape(matrix_shape),
        "sandwich" if sandwich else "hessian",
        at_bound,
        float(results["value"][row]),
        compute_log_det_information(results["hessian"][row].reshape(matrix_shape), at_bound),
        results["counts"][row].astype(int).tolist(),
        kind="mle",
    )


class _BatchResults:
    """The results of one C++ call. Each `Estimate` is created on request."""

    def __init__(
        self,
        batch: Batch,
        members: Ints,
        results: "native.Results",
        is_quasi: bool,
        sandwich: bool,
    ) -> None:
        self._results, self._is_quasi, self._sandwich = results, is_quasi, sandwich
        self._rows = np.full(len(batch), -1)  # in `results`; -1 for an invalid data set
        self._rows[members] = np.arange(len(members))
        self._has_estimate = np.append(find_converged(results), False)[self._rows]
        self._failures = {
            i: call_or_return_error(
                lambda k: create_search_error(batch[k], results, self._rows[k]), i
            )
            for i in np.flatnonzero(~self._has_estimate).tolist()
        }

    def get_estimate(self, i: int) -> Estimate:
        return _extract_estimate(self._results, self._rows[i], self._is_quasi, self._sandwich)

    def to_estimates(self) -> Estimates:
        def expand_rows(table: Floats) -> Floats:
            if not self._failures:
                return table[self._rows]
            expanded = np.full((len(self._rows), *table.shape[1:]), np.nan)
            expanded[self._has_estimate] = table[self._rows[self._has_estimate]]
            return expanded

        results = self._results
        values = expand_rows(results["theta"])
        cov = expand_rows(results["robust"] if self._sandwich else results["inverse"])
        cov_matrices = cov.reshape(*values.shape, values.shape[1])
        at_bound = expand_rows(results["flags"]) > 0
        return Estimates(
            self.get_estimate,
            self._failures,
            values,
            cov_matrices,
            at_bound,
            expand_rows(results["value"]),
        )
