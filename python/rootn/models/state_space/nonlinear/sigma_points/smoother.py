"""Smoothing and sampling from the moments of a Gaussian filter (Rauch, Tung and Striebel)."""

from typing import NamedTuple

import numpy as np

from rootn._native import nonlinear_filters as native
from rootn.arrays import Floats


class GaussianStates(NamedTuple):
    """Means are (n, m), and covariances (n, m, m). See `sigma_point_filter.hpp`."""

    predicted_means: Floats
    predicted_covariances: Floats
    filtered_means: Floats
    filtered_covariances: Floats
    cross_covariances: Floats

    @classmethod
    def from_problem(cls, problem: native.SigmaPointProblem, theta: Floats) -> GaussianStates:
        predicted_means, predicted, filtered_means, filtered, cross = problem.estimate_states(theta)
        shape = *filtered_means.shape, -1
        return cls(
            predicted_means,
            predicted.reshape(shape),
            filtered_means,
            filtered.reshape(shape),
            cross.reshape(shape),
        )

    def smooth(self) -> tuple[Floats, Floats]:
        means, covariances = self.filtered_means.copy(), self.filtered_covariances.copy()
        for t, gain in reversed([*enumerate(self._compute_gains())]):
            means[t] += gain @ (means[t + 1] - self.predicted_means[t + 1])
            covariances[t] += (
                gain @ (covariances[t + 1] - self.predicted_covariances[t + 1]) @ gain.T
            )
        return means, covariances

    def draw_paths(self, count: int, rng: np.random.Generator) -> Floats:
        """Return (count, n, m)."""
        gains, covariances = self._compute_gains(), self.filtered_covariances.copy()
        covariances[:-1] -= gains @ self.cross_covariances[1:]
        normals = rng.standard_normal((count, *self.filtered_means.shape))
        paths = self.filtered_means + np.matvec(_compute_roots(covariances), normals)
        for t, gain in reversed([*enumerate(gains)]):
            paths[:, t] += (paths[:, t + 1] - self.predicted_means[t + 1]) @ gain.T
        return np.asarray(paths)

    def create_predicted_points(self, count: int, spread: float) -> tuple[Floats, Floats]:
        """Return (m, n, count) Sobol points, `spread` times as wide as predicted, and weights."""
        from scipy.special import ndtri
        from scipy.stats import qmc

        row_count, m = self.predicted_means.shape
        spread = spread ** min(1, 2 / m)  # keeps the weights even in many dimensions
        units = spread * ndtri(qmc.Sobol(m, rng=0).random(count))
        weights = np.exp(-np.square(units).sum(axis=1) * (1 - spread**-2) / 2)
        units -= np.average(units, axis=0, weights=weights)
        units = np.linalg.solve(
            np.linalg.cholesky(units.T * weights @ units / weights.sum()), units.T
        )
        points = (
            self.predicted_means[..., None] + _compute_roots(self.predicted_covariances) @ units
        )
        return np.moveaxis(points, 1, 0), np.broadcast_to(
            weights / weights.sum(), (row_count, count)
        )

    def _compute_gains(self) -> Floats:
        """Return (n − 1, m, m): the regression of each state on the next."""
        scales, correlations = _split_scales(self.predicted_covariances[1:])
        inverses = np.linalg.pinv(correlations, 1e-12, hermitian=True) / (scales * scales.mT)
        return np.asarray(self.cross_covariances[1:].mT @ inverses)


def _split_scales(covariances: Floats) -> tuple[Floats, Floats]:
    scales = np.sqrt(np.diagonal(covariances, 0, 1, 2).clip(min=0))[..., None]
    scales[scales == 0] = 1
    return scales, covariances / (scales * scales.mT)


def _compute_roots(covariances: Floats) -> Floats:
    scales, correlations = _split_scales(covariances)
    values, vectors = np.linalg.eigh(correlations)
    return np.asarray(scales * vectors * np.sqrt(values.clip(min=0))[:, None])
