"""Distributions of λ. Their public methods are named as in frozen `scipy.stats` distributions."""

import math
from abc import ABC, abstractmethod
from functools import cached_property, partial
from typing import Any

import numpy as np

from rootn._native import empirical_bayes as native
from rootn.arrays import Bools, Floats, Seed, make_read_only
from rootn.core.quadrature import Panels, fit_panels
from rootn.data.conversion import as_numbers
from rootn.errors import DataError, ModelError
from rootn.models.empirical_bayes.link_function import LinkFunction
from rootn.serialization import Serializable, register
from rootn.validation import create_generator

LOG_ZERO = -1e200  # a finite stand-in for the log-density where there is no mass
WEIGHT_SUM_TOLERANCE = 1e-14  # weights this close to a sum of 1 are kept, so saving is lossless

# The table of a continuous prior's log-density.
TABLE_TOLERANCE = 1e-9  # its interpolation error, which is a relative error in the density
ROUNDING_ERROR = 1e-14  # relative, in the log-density and its argument
NEGLIGIBLE_LOG_DENSITY = -600  # a panel that underflows below this needs no refinement

type NormalComponents = tuple[Floats, Floats, Floats]  # means, sds and weights


class Prior(Serializable, ABC):
    """A distribution of the latent parameter λ, as `fit.prior` returns it."""

    @property
    def _public_object(self) -> Any:
        """The object that `fit.prior` returns."""
        return self

    @abstractmethod
    def _discretize(self) -> tuple[Floats, Floats]:
        """Return ascending values of λ, and their masses."""

    def _get_normal_components(self) -> NormalComponents | None:
        """Return the components, if λ itself is a mixture of normals or atoms."""
        return None

    @abstractmethod
    def support(self) -> tuple[float, float]:
        """Return the bounds of the support.

        Returns
        -------
        tuple of float
            The smallest and the largest possible λ.
        """

    @abstractmethod
    def rvs(self, size: Any = None, random_state: Seed = None) -> Floats:
        """Draw random values of λ.

        Parameters
        ----------
        size : int or tuple of int, optional
            The shape of the result; by default a single value.
        random_state : int or numpy.random.Generator, optional
            The source of randomness.

        Returns
        -------
        ndarray or float
            The values.
        """

    def mean(self) -> float:
        """Compute the mean.

        Returns
        -------
        float
            E(λ).
        """
        values, masses = self._discretize()
        return float(masses @ values)

    def var(self) -> float:
        """Compute the variance.

        Returns
        -------
        float
            Var(λ).
        """
        values, masses = self._discretize()
        return float(masses @ (values - self.mean()) ** 2)

    def std(self) -> float:
        """Compute the standard deviation.

        Returns
        -------
        float
            The square root of `var`.
        """
        return math.sqrt(self.var())

    def _approximate_quantiles(self, q: Any) -> Floats:
        """Compute quantiles; exactly for atoms, and otherwise to the nearest quadrature node."""
        values, masses = self._discretize()
        return values[np.minimum(np.searchsorted(np.cumsum(masses), q), len(values) - 1)]


@register("empirical_bayes.Atoms", "atoms", "weights")
class Atoms(Prior):
    """A prior with finitely many values.

    Parameters
    ----------
    atoms : array_like
        The values of λ.
    weights : array_like, optional
        Their non-negative weights, in any scale; by default equal.

    Attributes
    ----------
    atoms : ndarray
        The distinct values with positive weight, in ascending order.
    weights : ndarray
        Their probabilities.

    Raises
    ------
    ModelError
        If the lengths differ, a value is not finite, or the weights are negative or all 0.

    Examples
    --------
    >>> print(rn.Atoms([0, 4], [3, 1]).mean())
    1.0
    """

    def __init__(self, atoms: Any, weights: Any = None) -> None:
        try:
            values = np.atleast_1d(as_numbers(atoms, "atoms"))
            masses = as_numbers(np.ones(len(values)) if weights is None else weights, "weights")
        except DataError as error:
            raise ModelError(str(error)) from None
        masses = np.atleast_1d(masses)
        if values.ndim != 1 or not len(values) or masses.shape != values.shape:
            raise ModelError(
                f"atoms has shape {values.shape} and weights {masses.shape}, but they must be two "
                "lists of one length."
            )
        if not (np.isfinite([values, masses]).all() and masses.min() >= 0 < masses.max()):
            raise ModelError("Atoms must be finite, with weights of 0 or more that are not all 0.")
        unique, inverse = np.unique(values[masses > 0], return_inverse=True)
        total = masses.sum()
        masses = np.bincount(inverse, masses[masses > 0]).astype(float)
        self.atoms: Floats = make_read_only(unique)
        self.weights: Floats = make_read_only(
            masses if abs(total - 1) < WEIGHT_SUM_TOLERANCE else masses / total
        )

    def _discretize(self) -> tuple[Floats, Floats]:
        return self.atoms, self.weights

    def _get_normal_components(self) -> NormalComponents:
        return self.atoms, np.zeros(len(self.atoms)), self.weights

    def support(self) -> tuple[float, float]:
        return float(self.atoms[0]), float(self.atoms[-1])

    def cdf(self, value: Any) -> Floats:
        """Compute P(λ ≤ value).

        Parameters
        ----------
        value : array_like
            The values of λ.

        Returns
        -------
        ndarray or float
            The probabilities.
        """
        return np.append(0, np.cumsum(self.weights))[np.searchsorted(self.atoms, value, "right")]

    def rvs(self, size: Any = None, random_state: Seed = None) -> Floats:
        return create_generator(random_state).choice(self.atoms, size, p=self.weights)

    def _get_constructor_arguments(self) -> dict[str, Any]:
        return {"atoms": self.atoms, "weights": self.weights}

    def __repr__(self) -> str:
        atoms, weights = (np.array2string(a, separator=", ") for a in (self.atoms, self.weights))
        return f"Atoms({atoms}, {weights})"


class ContinuousPrior(Prior):
    """A prior with a density."""

    _link: LinkFunction  # its bounds are those of the support

    @abstractmethod
    def _compute_log_density(self, theta: Floats) -> Floats:
        """Compute the log-density of θ."""

    @abstractmethod
    def _get_breakpoints(self) -> Floats:
        """Return two or more values of θ, close enough that no mode between them is missed."""

    @abstractmethod
    def _compute_cdf(self, theta: Floats) -> Floats:
        """Compute the distribution function of θ."""

    def support(self) -> tuple[float, float]:
        return self._link.lower, self._link.upper

    def pdf(self, value: Any) -> Floats:
        """Compute the density of λ.

        Parameters
        ----------
        value : array_like
            The values of λ.

        Returns
        -------
        ndarray
            The density, with 0 outside the support.
        """
        theta = self._link.to_theta(value)
        finite_theta = np.where(np.isfinite(theta), theta, 0).ravel()
        density = np.exp(
            self._compute_log_density(finite_theta) - self._link.compute_log_jacobian(finite_theta)
        )
        return np.where(np.isfinite(theta), density.reshape(theta.shape), 0)

    def cdf(self, value: Any) -> Floats:
        """Compute P(λ ≤ value).

        Parameters
        ----------
        value : array_like
            The values of λ.

        Returns
        -------
        ndarray or float
            The probabilities.
        """
        return self._compute_cdf(self._link.to_theta(value))

    def _discretize(self) -> tuple[Floats, Floats]:
        masses = (np.exp(self._log_density_table.values) * self._log_density_table.weights).ravel()
        theta = self._log_density_table.nodes.ravel()[masses > 0]
        return self._link.to_value(theta), masses[masses > 0]

    @cached_property
    def _log_density_table(self) -> Panels:
        return self._tabulate_log_density()

    def _tabulate_log_density(self) -> Panels:
        """Return the log-density of θ on panels, over the range that any posterior can occupy."""
        breakpoints, limits = self._get_breakpoints(), self._link.theta_limits
        steps = (breakpoints[-1] - breakpoints[0]) * 4.0 ** np.arange(-1, 20)
        edges = np.concatenate([breakpoints[0] - steps, breakpoints, breakpoints[-1] + steps])
        if not self._link.is_identity:
            edges = np.append(edges, np.add(limits, [0.5, -0.5]))
        edges = np.unique(np.clip(edges, *limits))
        panels = fit_panels(
            self._compute_log_density,
            edges,
            partial(self._is_panel_accurate, expected_count=2 * len(edges)),
        )
        is_finite = np.isfinite(panels.values).all(axis=1, keepdims=True)
        values = np.where(is_finite, np.maximum(panels.values, LOG_ZERO), LOG_ZERO)
        for k, mass in zip(
            (0, -1),
            self._compute_outside_masses(self._link.to_value(panels.edges[[0, -1]])),
            strict=True,
        ):
            if mass:
                log_outside_density = math.log(mass / (panels.right[k] - panels.left[k]))
                values[k] = np.logaddexp(values[k], log_outside_density)
        return panels._replace(values=values)

    def _compute_outside_masses(self, table_bounds: Floats) -> Floats:
        """Return the masses below and above the table, where λ rounds to a bound."""
        return np.zeros(2)

    def _is_panel_accurate(self, panels: Panels, expected_count: int) -> Bools:
        is_finite = np.isfinite(panels.values)
        values = np.where(is_finite, panels.values, 0)
        maximum = np.where(is_finite, values, -np.inf).max(axis=1)
        # Rounding errors in θ, and in λ near a bound, add noise to the log-density.
        theta = panels.nodes
        sensitivity = np.abs(theta) + np.abs(self._link.to_value(theta)) / np.exp(
            self._link.compute_log_jacobian(theta)
        )
        gradient = np.ptp(values, axis=1) / (panels.right - panels.left)
        noise = ROUNDING_ERROR * (np.abs(values).max(axis=1) + sensitivity.max(axis=1) * gradient)
        # Subdivision does not remove noise, so the tolerance grows with the number of panels.
        tolerance = TABLE_TOLERANCE * max(1, len(values) / expected_count) ** 4 + 10 * noise
        return (panels.interpolation_error < tolerance) | (
            ~is_finite.all(axis=1) & (maximum < NEGLIGIBLE_LOG_DENSITY)
        )


@register("empirical_bayes.NormalMixture", "means", "sds", "weights", scale="link")
class NormalMixture(ContinuousPrior):
    """The prior of `rn.SmoothNPMLE`: a normal mixture for λ, or for its logarithm or logit.

    Attributes
    ----------
    means, sds, weights : ndarray
        The components, on the scale that its `repr` names.
    """

    def __init__(self, means: Floats, sds: Floats, weights: Floats, link: LinkFunction) -> None:
        self.means, self.sds, self.weights = map(make_read_only, (means, sds, weights))
        self._link = link

    def _compute_log_density(self, theta: Floats) -> Floats:
        outputs = {"log_marginal": np.empty(len(theta))}
        components = self.means, self.sds, self.weights
        native.normal_posterior(theta, np.zeros(len(theta)), *components, 0, 0, outputs)
        return outputs["log_marginal"] - math.log(2 * math.pi) / 2

    def _get_breakpoints(self) -> Floats:
        step = 8 * self.sds.min()
        return np.unique(np.round(self.means / step)[:, None] + [-1, 0, 1]) * step

    def _compute_cdf(self, theta: Floats) -> Floats:
        from scipy.special import ndtr

        return ndtr((theta[..., None] - self.means) / self.sds) @ self.weights

    def _get_normal_components(self) -> NormalComponents | None:
        return (self.means, self.sds, self.weights) if self._link.is_identity else None

    def rvs(self, size: Any = None, random_state: Seed = None) -> Floats:
        rng = create_generator(random_state)
        component = rng.choice(len(self.weights), size, p=self.weights)
        return self._link.to_value(
            np.clip(
                rng.normal(self.means[component], self.sds[component]), *self._link.theta_limits
            )
        )

    def _get_constructor_arguments(self) -> dict[str, Any]:
        return {"means": self.means, "sds": self.sds, "weights": self.weights, "link": self._link}

    def __repr__(self) -> str:
        return f"<mixture of {len(self.means)} normal distributions on the {self._link.name} scale>"


@register("empirical_bayes.SpikeAndSlab", "null_probability", "slab", "resolution")
class SpikeAndSlab(Prior):
    """The prior of `rn.SmoothNPMLE` if some effects can be exactly 0: an atom and a smooth part.

    Attributes
    ----------
    null_probability : float
        The mass of the atom at 0. It is an upper estimate, since it includes the effects that are
        too small to detect.
    slab : NormalMixture
        The distribution of the other effects.
    resolution : float
        The standard deviation, on the slab's scale, of the effects that the data cannot
        distinguish from 0. Intervals allow for them.
    means, sds, weights : ndarray
        All the components, on the slab's scale. The last is the atom, whose sd is 0.
    """

    def __init__(self, null_probability: float, slab: NormalMixture, resolution: float) -> None:
        self.null_probability, self.slab, self.resolution = null_probability, slab, resolution
        self.means = make_read_only(np.append(slab.means, slab._link.to_theta(0)))
        self.sds = make_read_only(np.append(slab.sds, 0))
        self.weights = make_read_only(
            np.append((1 - null_probability) * slab.weights, null_probability)
        )

    @cached_property
    def _interval_prior(self) -> NormalMixture:
        """The prior whose atom is replaced by a normal distribution with sd `resolution`."""
        sds = np.append(self.slab.sds, self.resolution)
        return NormalMixture(self.means, sds, self.weights, self.slab._link)

    def _discretize(self) -> tuple[Floats, Floats]:
        values, masses = self.slab._discretize()
        index, null = values.searchsorted(0), self.null_probability
        return np.insert(values, index, 0), np.insert((1 - null) * masses, index, null)

    def support(self) -> tuple[float, float]:
        return self.slab.support()

    def pdf(self, value: Any) -> Floats:
        """Compute the density of the continuous part, whose integral is 1 − `null_probability`.

        Parameters
        ----------
        value : array_like
            The values of λ.

        Returns
        -------
        ndarray
            The density, with 0 outside the support.
        """
        return (1 - self.null_probability) * self.slab.pdf(value)

    def cdf(self, value: Any) -> Floats:
        """Compute P(λ ≤ value).

        Parameters
        ----------
        value : array_like
            The values of λ.

        Returns
        -------
        ndarray or float
            The probabilities.
        """
        null = self.null_probability
        return (1 - null) * self.slab.cdf(value) + null * np.greater_equal(value, 0)

    def rvs(self, size: Any = None, random_state: Seed = None) -> Floats:
        rng = create_generator(random_state)
        is_null = rng.random(size) < self.null_probability
        return np.where(is_null, 0.0, self.slab.rvs(size, rng))[()]

    def _get_constructor_arguments(self) -> dict[str, Any]:
        return {
            "null_probability": self.null_probability,
            "slab": self.slab,
            "resolution": self.resolution,
        }

    def __repr__(self) -> str:
        return f"<0 with probability {self.null_probability:.4g}, else a {repr(self.slab)[1:]}"
