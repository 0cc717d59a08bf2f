"""Estimates at a limit, such as infinite degrees of freedom. See `cpp/optimize/limits.hpp`."""

from dataclasses import replace
from itertools import compress

import numpy as np

from rootn.arrays import Bools, Floats
from rootn.core.estimate import Estimate, Estimates
from rootn.core.parameters import ParameterSpace
from rootn.errors import EstimationError, format_list


def describe_limits(estimate: Estimate, space: ParameterSpace) -> list[str]:
    """Return the summary's notes on the parameters that are at a limit."""
    is_at_limit, notes = space.find_limits(estimate.values, estimate.at_bound), []
    if (is_scale := is_at_limit & space.is_scale).any():
        limits = (
            f"{name} = {'0' if abs(value) < 1 else 'infinity'}"
            for name, value in compress(space.to_dict(estimate.values).items(), is_scale)
        )
        notes.append(
            f"The likelihood is highest in the limit {format_list(limits)}. The finite value shown "
            "gives the same model."
        )
    if (is_coefficient := is_at_limit & ~space.is_scale).any():
        names = format_list(compress(space.names, is_coefficient))
        notes.append(
            f"The likelihood is highest in a limit of {names}, in which a probability or a rate "
            "can be 0. The values shown give that model, but are not unique."
        )
    return notes


def create_limit_error(space: ParameterSpace, is_at_limit: Bools) -> EstimationError:
    """Create the error of an estimator that needs a regular maximum."""
    names = format_list(compress(space.names, is_at_limit))
    return EstimationError(
        f"The optimum is at infinity or 0 in {names}, but this estimator needs a finite MLE. "
        "rn.MLE() returns that limit."
    )


def reject_limits(
    estimates: Estimates, space: ParameterSpace, is_allowed: Bools | bool = False
) -> Estimates:
    """Turn each estimate with a parameter at a limit into a failure, unless that `is_allowed`."""
    is_at_limit = space.find_limits(estimates.values, estimates.at_bound) & np.logical_not(
        is_allowed
    )
    is_rejected = is_at_limit.any(axis=1)
    if not is_rejected.any():
        return estimates

    def mask_rows(table: Floats) -> Floats:
        masked = table.copy()
        masked[is_rejected] = np.nan
        return masked

    errors = {
        i: create_limit_error(space, is_at_limit[i]) for i in np.flatnonzero(is_rejected).tolist()
    }
    return replace(
        estimates,
        failures=estimates.failures | errors,
        values=mask_rows(estimates.values),
        cov=mask_rows(estimates.cov),
        at_bound=estimates.at_bound & ~is_rejected[:, None],
        loglik=mask_rows(estimates.loglik),
    )
