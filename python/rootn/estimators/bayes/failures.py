"""Error messages for a block that has no Bayes estimate."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from rootn._native import posterior as native
from rootn.errors import EstimationError, ModelError, format_list
from rootn.estimators.bayes.losses import Loss

_MESSAGE_BY_STATUS = {
    "no_prior_mass": (
        "The prior has no mass inside the bounds of {names}: its log-density is not finite at any "
        "point that was tried."
    ),
    "no_mass": (
        "The posterior of {names} has no mass: H or the log prior is not finite at any point that "
        "was tried. Check the bounds, the prior and any pilot."
    ),
    "improper": (
        "The posterior is improper: its mass in {names} is infinite, and so is the risk. Give "
        "finite bounds, or a proper prior."
    ),
    "infinite_risk": (
        "The posterior risk is infinite: {loss!r} grows faster than the posterior of {names} "
        "decays. Give finite bounds, a prior with lighter tails, or a loss that grows more slowly."
    ),
    "budget": (
        "tol = {tol:.3g} could not be met within the budget: the integration error reached in "
        "{names} is {reached:.2g} posterior standard deviations, after {evaluations:,} values of "
        "H. Raise tol, or narrow the bounds or the prior. The risk may also have no single minimum."
    ),
}


def create_integration_error(
    solution: "native.Solution", block: Sequence[str], loss: Loss, tol: float
) -> Exception:
    """Explain the status of `solution`, whose parameters have the names in `block`."""
    message = _MESSAGE_BY_STATUS[solution["status"]].format(
        names=format_list(compress(block, solution["failed_parameter_mask"])),
        loss=loss,
        tol=tol,
        reached=np.max(solution["error"] / solution["unit"], initial=0),
        evaluations=solution["evaluations"],
    )
    return (ModelError if solution["status"] == "no_prior_mass" else EstimationError)(message)
