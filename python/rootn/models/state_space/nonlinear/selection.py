"""Chooses between the grid filter and the sigma-point filter."""

from typing import Any

from rootn.errors import ModelError
from rootn.models.state_space.nonlinear.contrast import FilterContrast
from rootn.models.state_space.nonlinear.grid.contrast import GridContrast
from rootn.models.state_space.nonlinear.observed_states import partition_states
from rootn.models.state_space.nonlinear.sigma_points.contrast import SigmaPointContrast
from rootn.models.state_space.specification import StateSpaceSpecification


def choose_filter(specification: StateSpaceSpecification) -> type[FilterContrast[Any]]:
    """Return the contrast of the requested method, or raise ModelError if it does not apply."""
    partition, method = partition_states(specification), specification.method
    if method in ("auto", "grid") and not isinstance(partition, str):
        return GridContrast
    if method == "grid":
        raise ModelError(f"method='grid' does not apply: {partition}. Use method='auto'.")
    if specification.exact_observations:
        reason = f", which does not apply: {partition}" if isinstance(partition, str) else ""
        raise ModelError(
            f"In a nonlinear model, a column without noise needs the grid filter{reason}. Give the "
            "column a noise, as in rn.dist.Normal(formula, 'tau'), or use rn.Diffusion if all "
            "states are observed."
        )
    return SigmaPointContrast
