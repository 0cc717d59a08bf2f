"""Chooses the filtering method from the formulas."""

from rootn.arrays import Floats
from rootn.errors import ModelError
from rootn.models.state_space.contrast import StateSpaceContrast
from rootn.models.state_space.data import StateSpaceData
from rootn.models.state_space.kalman import create_kalman_contrast
from rootn.models.state_space.nonlinear.selection import choose_filter
from rootn.models.state_space.specification import StateSpaceSpecification

METHOD_CHOICES = ("auto", "kalman", "grid", "sigma-point", "particle")


def validate_method(specification: StateSpaceSpecification) -> None:
    """Raise ModelError if the requested method does not apply to the formulas."""
    if specification.method == "kalman" and not specification.is_linear_gaussian:
        raise ModelError(
            "method='kalman' needs a drift and observed means that are linear in the states, "
            "normal or no noise, and a diffusion and noise sd that use no state. Use method='auto'."
        )
    if not specification.uses_kalman_filter:
        choose_filter(specification)


def create_contrast(
    specification: StateSpaceSpecification, data: StateSpaceData, theta: Floats | None = None
) -> StateSpaceContrast:
    """Return the contrast of `data`.

    An approximation is refined until it is accurate at `theta`, if that is given, and otherwise
    at the estimate.
    """
    if specification.uses_kalman_filter:
        return create_kalman_contrast(specification, data, theta)
    return choose_filter(specification)(specification, data, theta, is_fitted=theta is None)
