"""Maximum likelihood block by block."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np

from rootn.arrays import Floats
from rootn.core.contrast import Block, ContrastFunction
from rootn.core.estimate import Estimate
from rootn.core.optimize import create_estimate, maximize_contrast
from rootn.errors import EstimationError
from rootn.estimators.base import Estimator
from rootn.estimators.mle import COV_TYPES, MLE, uses_sandwich
from rootn.serialization import register
from rootn.validation import validate_choice

MAX_SWEEPS = 200  # blocks that need more are too dependent for a blockwise estimator
MAX_DISTANCE = 0.5  # from the joint maximum, in standard errors, at which the sweeps stop


@register("inference.AdaptiveMLE", "pilot", "cov")
class AdaptiveMLE(Estimator):
    """Maximum likelihood for each block of parameters in turn, and then for the first again.

    A diffusion's first stage ignores the drift. The sweeps continue while the joint maximum is
    more than half a standard error away.

    Parameters
    ----------
    pilot : mapping or array_like, optional
        Initial values of the blocks after the first. The MLE supplies those that are omitted.
    cov : {"hessian", "sandwich"}, optional
        The covariance estimator. The default is "sandwich" for a quasi-likelihood.

    Raises
    ------
    ModelError
        If `cov` is invalid.
    """

    def __init__(self, pilot: Any = None, cov: str | None = None) -> None:
        self._pilot = deepcopy(pilot)
        self._cov = validate_choice("cov", cov, COV_TYPES)
        super().__init__(pilot=self._pilot, cov=cov)

    def estimate(self, contrast: ContrastFunction) -> Estimate:
        first_block, *later_blocks = contrast.blocks
        sandwich = uses_sandwich(contrast, self._cov)
        needs_first_stage = self._pilot is None and later_blocks
        first_stage = contrast.create_first_stage() if needs_first_stage else None
        start = contrast.find_start()
        if first_stage is None:
            theta = _find_pilot_values(contrast, self._pilot)
        else:
            theta = np.clip(1.0, contrast.space.lower, contrast.space.upper)
        theta = _maximize_block(first_stage or contrast, first_block, theta, start)
        for sweep in range(MAX_SWEEPS):
            for block in later_blocks:
                theta = _maximize_block(contrast, block, theta, theta if sweep else start)
            theta = _maximize_block(contrast, first_block, theta, theta)
            current = create_estimate(contrast, theta)
            gradient = np.where(current.at_bound, 0, contrast.kernel.gradient(theta))
            if gradient @ current.cov @ gradient < MAX_DISTANCE**2:
                theta = contrast.kernel.canonical(theta, contrast.space.feasible_set)
                estimate = create_estimate(contrast, theta, "adaptive maximum likelihood", sandwich)
                return replace(estimate, kind="adaptive")
        MLE().estimate(contrast)  # names the cause, if there is no joint maximum either
        raise EstimationError(
            f"The blocks depend on each other too strongly to converge in {MAX_SWEEPS} sweeps. "
            "Use rn.MLE()."
        )


def _find_pilot_values(contrast: ContrastFunction, pilot: Any) -> Floats:
    """Return the values in `pilot`, completed by the MLE if a later block needs it."""
    space = contrast.space
    theta = space.read_point({} if pilot is None else pilot, "pilot", partial=True)
    if np.isnan(theta[~space.get_mask(contrast.blocks[0].names)]).any():
        theta = np.where(np.isnan(theta), maximize_contrast(contrast, contrast.find_start()), theta)
    return theta


def _maximize_block(
    contrast: ContrastFunction, block: Block, theta: Floats, start: Floats | None
) -> Floats:
    """Maximise over `block` from `start`, with the other parameters fixed at `theta`."""
    is_fixed = ~contrast.space.get_mask(block.names)
    block_start = None if start is None else np.where(is_fixed, theta, start)
    return maximize_contrast(contrast, block_start, contrast.space.fix_parameters(is_fixed, theta))
