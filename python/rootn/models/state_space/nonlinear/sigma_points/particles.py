"""The score of the exact likelihood, by the particle filter of `particle_filter.hpp`."""

from typing import NamedTuple

import numpy as np

from rootn._native import nonlinear_filters as native
from rootn.arrays import Bools, Floats

MIN_PARTICLE_COUNT = 1024  # in each of two independent runs
MAX_COST = 3e8  # particles times substeps times copies, in one run; about 5 s
MAX_SHIFT, TARGET_SIMULATION_ERROR = 0.3, 0.08  # in standard errors
SUBSTEP_FACTOR = 2  # so that the sigma-point filter's time step is checked too
DIFFERENCE_STEP = 1e-4  # in conditional standard errors
BLOCK_SIZE = 16  # rows; the errors of different blocks are nearly independent


class ParticleScore(NamedTuple):
    """Standard errors come from `information`, as an approximate Hessian can hide a shift."""

    value: float
    gradient: Floats  # (p)
    information: Floats  # (p, p): the outer product of the rows' scores
    shifts: Floats  # (p): the size of a Newton step, in standard errors
    simulation_errors: Floats  # (p): the standard deviation of that
    particle_count: int

    @property
    def is_small(self) -> bool:
        """Whether each shift is under `MAX_SHIFT`, with a margin for the simulation's error."""
        return bool((self.shifts + 1.5 * self.simulation_errors < MAX_SHIFT).all())


def estimate_score(
    problem: native.SigmaPointProblem,
    theta: Floats,
    hessian: Floats,
    is_free: Bools,
    substep_count: int,
    particle_count: int,
) -> ParticleScore:
    """Increase the particles until the shift or its error is small, or the budget is spent."""
    steps = DIFFERENCE_STEP / np.sqrt(np.abs(np.diag(hessian)))
    thetas = np.vstack([theta, theta + np.diag(steps)])
    max_count = MAX_COST / (SUBSTEP_FACTOR * max(1, substep_count) * len(thetas))
    while True:
        terms = np.array(
            [problem.run_particles(thetas, particle_count, SUBSTEP_FACTOR, seed) for seed in (1, 2)]
        )
        first, second = terms[..., 1:] - terms[..., :1]
        if not np.isfinite(first + second).all():
            undefined = np.nan * theta
            return ParticleScore(
                np.nan, undefined, np.nan * hessian, undefined, undefined, particle_count
            )
        differences = (first + second) / 2
        noise = np.add.reduceat(first - second, np.arange(0, len(first), BLOCK_SIZE)) / 2
        covariance = np.linalg.pinv(
            (differences * is_free).T @ (differences * is_free), hermitian=True
        )
        influences = covariance / np.where(is_free, np.sqrt(np.abs(np.diag(covariance))), np.inf)
        scores = differences / steps
        score = ParticleScore(
            terms[..., 0].sum() / 2,
            scores.sum(axis=0),
            scores.T @ scores,
            np.abs(differences.sum(axis=0) @ influences),
            np.linalg.norm(noise @ influences, axis=0),
            particle_count,
        )
        ratio = score.simulation_errors.max() / TARGET_SIMULATION_ERROR
        if score.is_small or not ratio > 1 or 2 * particle_count > max_count:
            return score
        particle_count *= max(2, int(min(float(ratio) ** 2, max_count / particle_count)))
