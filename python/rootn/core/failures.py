"""Error messages for a search that found no estimate."""

import math
from itertools import compress

from rootn._native import inference as native
from rootn.core.contrast import ContrastFunction
from rootn.errors import EstimationError, format_list

MAX_SEPARATED_DEFICIT = 1e-6  # of the log-likelihood from 0, where the solver stops

_MESSAGE_BY_STATUS = {
    "no_start": (
        "No start was found at which the likelihood and its derivatives are finite. Check the "
        "formulas and the bounds, or give rn.MLE(start=...)."
    ),
    "unbounded": (
        "The likelihood is unbounded, so there is no finite MLE: it increases in {names} until "
        "precision is lost, near {point}. The model may fit some observations exactly."
    ),
    "at_infinity": (
        "The optimum is at infinity or on an open boundary, so there is no finite MLE: the "
        "likelihood approaches its supremum as {names} diverge(s), near {point}. A simpler model "
        "fits as well."
    ),
    "singular": (
        "The data cannot identify {names}: the likelihood is flat in that direction, near {point}. "
        "Fix or remove a redundant parameter; centring the data helps where it varies very little "
        "about its level."
    ),
    "degenerate": (
        "Every optimum found is degenerate: the fit collapses onto a few observations, where the "
        "likelihood is unbounded, near {point}."
    ),
    "stalled": (
        "The search failed. No maximum was reached, but one may exist. The best point is {point}, "
        "which this error has as best_params. The likelihood may not be smooth there, or its "
        "domain may end. Set bounds=, or give rn.MLE(start=...)."
    ),
}


def create_search_error(
    contrast: ContrastFunction, results: "native.Results", row: int
) -> EstimationError:
    """Explain why the search failed for `contrast`, whose outcome is that `row` of `results`."""
    error = EstimationError(contrast.explain_failure() or _describe_failure(contrast, results, row))
    theta, value = results["theta"][row], float(results["value"][row])
    if math.isfinite(value):
        error.best_params = dict(zip(contrast.space.names, theta.tolist(), strict=True))
        error.best_loglik = value
    return error


def _describe_failure(contrast: ContrastFunction, results: "native.Results", row: int) -> str:
    space, status = contrast.space, results["status"][row]
    # Discrete data with probability 1 are separated, however flat the likelihood is there.
    is_certain = results["value"][row] > -MAX_SEPARATED_DEFICIT and contrast.get_divergence_hint()
    if status == "singular" and is_certain:
        status = "at_infinity"
    names = format_list(compress(space.names, results["flags"][row]))
    sentences = [
        _MESSAGE_BY_STATUS[status].format(
            names=names, point=space.format_point(results["theta"][row])
        )
    ]
    if status in ("singular", "degenerate"):
        sentences.append(contrast.get_identifiability_hint())
    if status == "at_infinity":
        sentences.append(contrast.get_divergence_hint())
    if status in ("singular", "at_infinity", "no_start"):
        sentences.append(contrast.specification.describe_symbol_roles())
    return " ".join(filter(None, sentences))
