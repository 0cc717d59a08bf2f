"""Distributions that the filters return."""

import math
from typing import NamedTuple

import numpy as np

from rootn.arrays import Floats
from rootn.results.marginals import Marginals


class NormalMarginals(Marginals):
    """Normal distributions, from (n, variables) arrays. An sd can be 0, or infinite if diffuse."""

    def __init__(self, means: Floats, sds: Floats) -> None:
        self._means, self._sds = (x[:, 0] if x.shape[1] == 1 else x for x in (means, sds))

    def select_rows(self, rows: slice) -> NormalMarginals:
        return NormalMarginals(*(x.reshape(len(x), -1)[rows] for x in (self._means, self._sds)))

    def compute_mean(self) -> Floats:
        return np.where(np.isinf(self._sds), np.nan, self._means)

    def compute_sd(self) -> Floats:
        return self._sds.copy()

    def compute_cdf(self, y: Floats) -> Floats:
        from scipy.special import ndtr

        return np.asarray(ndtr(self._standardize(y)))

    def compute_quantiles(self, levels: Floats) -> Floats:
        from scipy.special import ndtri

        with np.errstate(invalid="ignore"):
            return np.asarray(self._means + np.multiply.outer(ndtri(levels), self._sds))

    def compute_mean_excess(self, thresholds: Floats, is_upper: bool) -> Floats:
        from scipy.special import ndtr

        sign, z = 1 if is_upper else -1, self._standardize(thresholds)
        density = np.exp(-z * z / 2) / math.sqrt(2 * math.pi)
        return np.asarray(sign * self._sds * density + (self._means - thresholds) * ndtr(-sign * z))

    def _standardize(self, y: Floats) -> Floats:
        errors = y - self.compute_mean()
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where((errors == 0) & (self._sds == 0), np.inf, errors / self._sds)


class StateMixture(NamedTuple):
    """A joint distribution of the states: normal components that share a covariance matrix.

    A Gaussian filter gives one component. A grid or particles give many, with a covariance of 0.
    """

    weights: Floats  # (k), with sum 1
    means: Floats  # (k, m)
    covariance: Floats  # (m, m)

    def draw_samples(self, count: int, rng: np.random.Generator) -> Floats:
        """Return (count, m)."""
        sd = np.sqrt(np.diag(self.covariance).clip(min=0))
        divisor = np.where(sd > 0, sd, 1)
        correlation = self.covariance / np.outer(divisor, divisor)
        errors = sd * rng.multivariate_normal(0 * sd, correlation, count, check_valid="ignore")
        return np.asarray(self.means[rng.choice(len(self.weights), count, p=self.weights)] + errors)
