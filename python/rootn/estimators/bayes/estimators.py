"""The Bayes-type estimators: all parameters at once, or block by block."""

from abc import abstractmethod
from collections.abc import Sequence
from copy import deepcopy
from functools import partial
from typing import Any

from rootn._native import posterior as native
from rootn.core.batch import call_or_return_error
from rootn.core.contrast import Batch, ContrastFunction
from rootn.core.estimate import Estimate, Estimates
from rootn.core.progress import Progress
from rootn.errors import ModelError
from rootn.estimators.base import Estimator
from rootn.estimators.bayes.blockwise import BlockSchedule, BlockwiseEstimation
from rootn.estimators.bayes.losses import Loss, Quadratic
from rootn.estimators.bayes.prior import Prior, describe_prior, read_prior
from rootn.estimators.bayes.scale import read_scale
from rootn.serialization import register
from rootn.validation import validate_float

QUADRATIC = Quadratic()
DATASETS_PER_CALL = 64  # enough to occupy the threads, while each holds its draws in memory


class _BayesEstimator(Estimator):
    def __init__(self, loss: Any, prior: Any, scale: Any, tol: Any, pilot: Any = None) -> None:
        self._loss, self._pilot = loss, deepcopy(pilot)
        self._prior, self._scale = read_prior(prior), read_scale(scale)
        self._tol = None if tol is None else validate_float("tol", tol, above=0)
        super().__init__(
            loss=loss, prior=self._prior, pilot=self._pilot, scale=self._scale, tol=self._tol
        )

    @abstractmethod
    def _get_blocks(self, contrast: ContrastFunction) -> Sequence[Sequence[str]]:
        """Return the parameter names of each block, in the order of estimation."""

    def estimate(self, contrast: ContrastFunction) -> Estimate:
        estimation = self._start_estimation(contrast, Prior(self._prior, contrast.space))
        with Progress("Integrating (fraction of the budget)") as progress:
            (outcome,) = _run_estimations([estimation], progress)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def estimate_many(self, batch: Batch) -> Estimates:
        prior = Prior(self._prior, batch.space)
        outcomes: list[Estimate | Exception] = []
        with Progress("Fitting") as progress:
            for start in range(0, len(batch), DATASETS_PER_CALL):
                indices = range(start, min(start + DATASETS_PER_CALL, len(batch)))
                estimations = [
                    call_or_return_error(lambda k: self._start_estimation(batch[k], prior), i)
                    for i in indices
                ]
                outcomes += _run_estimations(
                    estimations, partial(_report_progress, progress, start / len(batch))
                )
        return Estimates.stack(outcomes, len(batch.space))

    def _start_estimation(self, contrast: ContrastFunction, prior: Prior) -> BlockwiseEstimation:
        blocks = self._get_blocks(contrast)
        losses = [self._loss] * len(blocks) if isinstance(self._loss, Loss) else self._loss
        if len(losses) != len(blocks):
            raise ModelError(
                f"loss has {len(losses)} entries, but there are {len(blocks)} block(s): "
                f"{'; '.join(', '.join(names) for names in blocks)}. Give one, or one for each."
            )
        schedule = BlockSchedule(
            blocks, losses, prior, describe_prior(self._prior), self._pilot, self._scale, self._tol
        )
        return BlockwiseEstimation(contrast, schedule)

    def __repr__(self) -> str:
        """Name the prior, since a frozen distribution's repr shows only its address."""
        if not isinstance(self._prior, dict):
            return super().__repr__()
        return super().__repr__().replace(repr(self._prior), f"<{describe_prior(self._prior)}>")


@register("posterior.Bayes", "loss", "prior", "scale", "tol")
class Bayes(_BayesEstimator):
    """The minimiser of the posterior risk ∫ w(A⁻¹(z − θ)) exp(H(θ)) π(θ) dθ.

    The fit gains the attributes `posterior` and `integration_error`. Its standard errors and
    default intervals are the posterior's.

    Parameters
    ----------
    loss : Loss
        The loss w, from `rn.loss`. The default gives the posterior mean.
    prior : mapping or str, optional
        Frozen `scipy.stats` distributions by parameter name, or a formula for the log-density.
        A parameter that it omits has a flat prior within its bounds, which must be finite.
    scale : "rate", float, mapping or array_like, optional
        The matrix A: "rate" for the rates of convergence, the diagonal, or the full matrix. The
        default is the posterior standard deviations.
    tol : float, optional
        The limit on the integration error, in posterior standard deviations. The default is 1e-3
        for up to four parameters, and 1e-2 for more.

    Raises
    ------
    ModelError
        If an argument is invalid.

    Examples
    --------
    >>> from scipy import stats
    >>> estimator = rn.Bayes(prior={"rate": stats.gamma(2)})
    >>> rn.IID(rn.dist.Poisson()).fit([2, 0, 3, 7], estimator).params["rate"].item()
    2.80
    """

    def __init__(
        self, loss: Loss = QUADRATIC, prior: Any = None, scale: Any = None, tol: float | None = None
    ) -> None:
        super().__init__(_validate_loss(loss), prior, scale, tol)

    def _get_blocks(self, contrast: ContrastFunction) -> Sequence[Sequence[str]]:
        return [contrast.space.names]


@register("posterior.AdaptiveBayes", "loss", "prior", "pilot", "scale", "tol")
class AdaptiveBayes(_BayesEstimator):
    """The `Bayes` estimator for each block in turn, such as a diffusion's noise, then its drift.

    Earlier blocks are fixed at their estimates, and later ones at `pilot`.

    Parameters
    ----------
    loss : Loss or sequence of Loss
        One loss for all blocks, or one for each block.
    prior : mapping or str, optional
        As for `Bayes`.
    pilot : mapping or array_like, optional
        Initial values of the blocks after the first. The MLE supplies those that are omitted.
    scale : "rate", float, mapping or array_like, optional
        As for `Bayes`. A matrix must be 0 between parameters of different blocks.
    tol : float, optional
        As for `Bayes`. The default depends on the size of each block.

    Raises
    ------
    ModelError
        If an argument is invalid.
    """

    def __init__(
        self,
        loss: Loss | Sequence[Loss] = QUADRATIC,
        prior: Any = None,
        pilot: Any = None,
        scale: Any = None,
        tol: float | None = None,
    ) -> None:
        losses = (
            [_validate_loss(item) for item in loss]
            if isinstance(loss, list | tuple)
            else _validate_loss(loss)
        )
        super().__init__(losses, prior, scale, tol, pilot)

    def _get_blocks(self, contrast: ContrastFunction) -> Sequence[Sequence[str]]:
        return [block.names for block in contrast.blocks]


def _validate_loss(loss: Any) -> Loss:
    if not isinstance(loss, Loss):
        raise ModelError(
            f"loss is {loss!r:.60}, but must be a loss such as rn.loss.Quadratic() or "
            'rn.loss.Formula("1 - exp(-r**2)").'
        )
    return loss


def _report_progress(progress: Progress, fraction: float, _: float) -> None:
    """Report `fraction` of the data sets, and ignore the progress of the current integrals."""
    progress(fraction)


def _run_estimations(
    estimations: Sequence[BlockwiseEstimation | Exception], progress: Any
) -> list[Estimate | Exception]:
    """Complete all the estimations, with one C++ call for each step."""
    states: list[Any] = list(estimations)
    while active := [i for i, state in enumerate(states) if isinstance(state, BlockwiseEstimation)]:
        problems, requests = zip(*(states[i].create_next_task() for i in active), strict=True)
        for i, solution in zip(active, native.solve(problems, requests, progress), strict=True):
            states[i] = call_or_return_error(states[i].advance, solution)
    return states
