"""The tail of the likelihood-ratio field Z(u) = exp{H(θ + Au) − H(θ)}.

AA′ is the inverse information. The moments of estimators converge if P(sup Z(u) ≥ e⁻ʳ over
|u| ≥ r) decreases fast in r.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rootn.arrays import Floats
from rootn.core.batch import call_or_return_error
from rootn.core.contrast import Batch, ContrastFunction
from rootn.errors import ModelError, format_list
from rootn.studies.sources import Source

# Checkpoints store one value for each of these radii.
RADII = np.array([1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 24, 32.0])
PILOT_REPLICATIONS = range(32)  # replications over which the information is averaged
# A random search on each sphere: every round perturbs the best direction by half as much.
PERTURBATION_SCALES, DIRECTIONS_PER_ROUND = (2, 1, 0.5, 0.25, 0.12, 0.06, 0.03, 0), 12


@dataclass(frozen=True, eq=False)
class LikelihoodRatioField:
    """The field around the true value `theta`."""

    theta: Floats
    scale: Floats  # A

    @classmethod
    def from_source(cls, source: Source) -> Self:
        """Create the field, with the information averaged over pilot replications."""
        batch = source.draw(PILOT_REPLICATIONS).create_batch()
        theta = batch.space.read_point(source.truth, "truth")
        contrasts = [call_or_return_error(batch.__getitem__, i) for i in PILOT_REPLICATIONS]
        information_matrices = [
            -contrast.kernel.derivatives(theta)[2]
            for contrast in contrasts
            if isinstance(contrast, ContrastFunction)
        ]
        try:
            cholesky_factor = np.linalg.cholesky(
                np.mean(information_matrices or [np.zeros((1, 1))], axis=0)
            )
        except np.linalg.LinAlgError:
            raise ModelError(
                f"At n = {source.n} the information about {format_list(batch.space.names)} is not "
                "positive definite at the truth, so the likelihood-ratio field has no scale."
            ) from None
        return cls(theta, np.linalg.inv(cholesky_factor).T)

    def find_maxima(self, batch: Batch) -> Floats:
        """For each data set and radius r, find the largest log Z on the spheres of radius ≥ r."""
        result = np.full((len(batch), len(RADII)), np.nan)
        for i in range(len(batch)):
            if isinstance(contrast := call_or_return_error(batch.__getitem__, i), ContrastFunction):
                tail_maxima = np.maximum.accumulate(self._search_spheres(contrast)[::-1])[::-1]
                result[i] = tail_maxima - contrast.compute_value(self.theta)
        return result

    def _search_spheres(self, contrast: ContrastFunction) -> Floats:
        """Maximise H on each sphere, from the directions of the score and of the axes."""
        p, rng, sphere_indices = len(self.theta), np.random.default_rng(0), np.arange(len(RADII))
        score = contrast.kernel.gradient(self.theta) @ self.scale
        initial_directions = np.vstack([score + (not score.any()), np.eye(p), -np.eye(p)])
        directions = np.tile(initial_directions, (len(RADII), 1, 1))
        for scale in PERTURBATION_SCALES:
            directions /= np.linalg.norm(directions, axis=-1, keepdims=True)
            points = self.theta + RADII[:, None, None] * (directions @ self.scale.T)
            is_feasible = contrast.space.contains(points, self.theta)
            values = np.full(is_feasible.shape, -np.inf)
            values[is_feasible] = np.fmax(contrast.kernel.values(points[is_feasible]), -np.inf)
            best = directions[sphere_indices, values.argmax(axis=1), None]
            perturbations = scale / p**0.5 * rng.normal(size=(DIRECTIONS_PER_ROUND, p))
            directions = np.concatenate([best, best + perturbations], axis=1)
        return values.max(axis=1)
