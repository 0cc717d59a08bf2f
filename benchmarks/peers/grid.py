"""Reference values for Bayes-type estimates, from dense grids or a large exact sample."""

from functools import cached_property

import numpy as np
from scipy import special, stats
from scipy.optimize import brentq

import rootn as rn


def compute_loss_gradient(loss, u):
    """The gradient of a built-in loss without jumps. Components are in rows."""
    r = np.sqrt((u * u).sum(axis=0))
    match loss:
        case rn.loss.Quadratic():
            return 2 * u
        case rn.loss.Absolute():
            return np.sign(u)
        case rn.loss.Quantile():
            return (u > 0) - loss.q
        case rn.loss.Power():
            return loss.p * u * r ** (loss.p - 2)
        case rn.loss.Huber():
            return u * np.minimum(1, loss.delta / r)
        case rn.loss.Formula(text="1 - exp(-r**2)"):
            return 2 * u * np.exp(-r * r)


def create_legendre_rule(edges, order):
    nodes, weights = np.polynomial.legendre.leggauss(order)
    widths = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + widths * (1 + nodes)).ravel(), (widths * weights).ravel()


class Oracle:
    """`log_density` takes one coordinate in each row. `box` is (2, d)."""

    def __init__(self, log_density, box):
        self.log_density, self.box, self.d = log_density, np.array(box, float), len(box[0])
        points, weights = self.create_rule(None)
        self.mean = points @ weights
        self.sd = np.sqrt((points - self.mean[:, None]) ** 2 @ weights)

    def compute_error(self, loss, z):
        """The Newton step from z to the stationary point of the risk, in standard deviations."""
        if isinstance(loss, rn.loss.Quadratic):
            return (self.mean - z) / self.sd
        if self.d == 1:  # the gradient jumps where a ball meets a bound
            return brentq(
                lambda t: self.compute_gradient(loss, z + t * self.sd)[0], -0.1, 0.1
            ) * np.ones(1)
        h = 2e-3 if self.d < 4 else 0.03
        gradient_at_z = self.compute_gradient(loss, z)
        hessian = [
            (self.compute_gradient(loss, z + h * step) - gradient_at_z) / h
            for step in np.diag(self.sd)
        ]
        return -np.linalg.solve(np.transpose(hessian), gradient_at_z)

    def compute_gradient(self, loss, z):
        if isinstance(loss, rn.loss.ZeroOne):
            normals, weights = self.create_sphere_rule()
            log_densities = self.compute_log_density(
                z[:, None] + loss.radius * self.sd[:, None] * normals
            )
            return -normals @ (weights * np.exp(log_densities - self.max_log_density))
        points, weights = self.create_rule(z)
        return compute_loss_gradient(loss, (z[:, None] - points) / self.sd[:, None]) @ weights

    def compute_regret(self, loss, z):
        """Return the risk at z minus the lowest risk of 40 draws, estimated on 100,000 others."""
        points, weights = self.create_rule(None)
        draws = points.T[np.searchsorted(np.cumsum(weights), (np.arange(10**5) + 0.5) / 10**5)]
        risks = [loss((c - draws) / self.sd).mean() for c in [z, *draws[1250::2500]]]
        return risks[0] - min(risks)

    def compute_log_density(self, points):
        is_feasible = ((points > self.box[0, :, None]) & (points < self.box[1, :, None])).all(
            axis=0
        )
        with np.errstate(all="ignore"):
            return np.where(is_feasible, self.log_density(points), -np.inf)

    def create_sphere_rule(self):
        if self.d == 1:
            return np.array([[-1.0, 1.0]]), 1
        if self.d == 2:
            angle = 2 * np.pi * (np.arange(2 * 10**5) + 0.5) / (2 * 10**5)
            return np.array([np.cos(angle), np.sin(angle)]), 1
        normals = special.ndtri(stats.qmc.Sobol(self.d, seed=0).random(2**18).T + 2.0**-32)
        normals /= np.linalg.norm(normals, axis=0)
        return np.hstack([normals, -normals]), 1


class Grid(Oracle):
    """Product Gauss–Legendre rules, whose panels widen in the tails and are refined around z."""

    def __init__(self, log_density, box, centre, width):
        self.centre, self.width = centre, width
        super().__init__(log_density, box)

    def create_rule(self, z):
        panels, order, refinement_count = {1: (2000, 8, 40), 2: (70, 6, 9), 3: (20, 5, 2)}[self.d]
        axes = []
        for j, (centre, width) in enumerate(zip(self.centre, self.width, strict=True)):
            limits = np.arcsinh((self.box[:, j] - centre) / width)
            edges = centre + width * np.sinh(np.linspace(*limits, panels + 1))
            if z is not None:
                offsets = (
                    0.1
                    * self.sd[j]
                    * 0.5 ** np.arange(refinement_count) ** (1 + 0.2 * (self.d > 1))
                )
                refined_edges = np.clip(z[j] + np.array([0, *offsets, *-offsets]), *self.box[:, j])
                edges = np.unique([*edges, *refined_edges])
            axes.append(create_legendre_rule(edges, order))
        points, cell_weights = (
            np.reshape(np.meshgrid(*part, indexing="ij"), (self.d, -1))
            for part in zip(*axes, strict=True)
        )
        log_densities = self.compute_log_density(points)
        self.max_log_density = getattr(self, "top", log_densities.max())
        weights = np.exp(log_densities - self.max_log_density) * cell_weights.prod(axis=0)
        return points, weights / weights.sum()


class Sampled(Oracle):
    """2^20 Sobol points, which `from_uniform` maps exactly onto the posterior."""

    def __init__(self, log_density, box, from_uniform):
        uniform = stats.qmc.Sobol(len(box[0]), seed=0).random(2**20).T + 2.0**-32
        self.points = from_uniform(uniform)
        self.max_log_density = log_density(self.points[:, :1000]).max()
        super().__init__(log_density, box)

    def create_rule(self, z):
        return self.points, np.full(2**20, 2.0**-20)

    def compute_gradient(self, loss, z):
        if not isinstance(loss, rn.loss.Formula):
            return super().compute_gradient(loss, z)
        # In many dimensions, few of the draws come near enough to z to contribute under exp(−r²).
        u, log_weights = self.importance_sample
        log_densities = self.compute_log_density(z[:, None] - self.sd[:, None] * u)
        return compute_loss_gradient(loss, u) @ np.exp(
            log_densities + log_weights - self.max_log_density
        )

    @cached_property
    def importance_sample(self):
        """Normal offsets as wide as the posterior times exp(−r²), and their log-weights."""
        precision = np.linalg.inv(np.corrcoef(self.points)) + 2 * np.eye(self.d)
        e = special.ndtri(stats.qmc.Sobol(self.d, seed=1).random(2**20).T + 2.0**-32)
        return np.linalg.cholesky(1.2 * np.linalg.inv(precision)) @ e, (e * e).sum(axis=0) / 2
