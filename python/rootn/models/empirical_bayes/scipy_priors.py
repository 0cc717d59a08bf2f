"""Priors from `scipy.stats`, and the table that stores one which SciPy cannot rebuild by name."""

from functools import lru_cache
from typing import Any

import numpy as np

from rootn.arrays import Floats, Seed
from rootn.core.quadrature import Panels
from rootn.core.roots import narrow_brackets
from rootn.errors import ModelError
from rootn.models.empirical_bayes.link_function import LinkFunction
from rootn.models.empirical_bayes.priors import (
    LOG_ZERO,
    Atoms,
    ContinuousPrior,
    NormalComponents,
    Prior,
)
from rootn.serialization import Serializable, register
from rootn.validation import create_generator

MAX_ATOMS = 100_000  # of a discrete scipy.stats prior; each posterior sums over all of them
DISCRETE_TAIL_MASS = 1e-16  # such a prior is truncated where its tails are below rounding error
MIN_OUTSIDE_MASS = 1e-13  # a smaller mass outside a continuous prior's table is ignored
BISECTION_COUNT = 40  # locates a quantile to 1e-12 of its panel's width


@register("empirical_bayes.ScipyPrior", "args", "keywords", law="distribution")
class ScipyPrior(ContinuousPrior):
    """Wraps a frozen `scipy.stats` distribution, or the name and arguments of one."""

    def __init__(self, distribution: Any, args: Any = (), keywords: Any = None) -> None:
        from scipy import stats

        if isinstance(distribution, str):
            if not isinstance(getattr(stats, distribution), stats.rv_continuous):
                raise TypeError(f"{distribution} is not a distribution")
            distribution = getattr(stats, distribution)(*args, **(keywords or {}))
        self._distribution, family = distribution, distribution.dist
        self._is_builtin = type(getattr(stats, str(family.name), None)) is type(family)
        self._link = LinkFunction(*map(float, distribution.support()))

    @property
    def _public_object(self) -> Any:
        return self._distribution

    def _compute_log_density(self, theta: Floats) -> Floats:
        with np.errstate(all="ignore"):
            log_density = self._distribution.logpdf(self._link.to_value(theta))
            return log_density + self._link.compute_log_jacobian(theta)

    def _get_breakpoints(self) -> Floats:
        theta = self._link.to_theta(self._distribution.ppf([0.001, 0.1, 0.5, 0.9, 0.999]))
        return np.clip(theta, *self._link.theta_limits)

    def _compute_cdf(self, theta: Floats) -> Floats:
        return self._distribution.cdf(self._link.to_value(theta))

    def _get_normal_components(self) -> NormalComponents | None:
        if self._is_builtin and self._distribution.dist.name == "norm":
            return np.array([self.mean()]), np.array([self.std()]), np.ones(1)
        return None

    def _compute_outside_masses(self, table_bounds: Floats) -> Floats:
        with np.errstate(all="ignore"):
            masses = np.array(
                [self._distribution.cdf(table_bounds[0]), self._distribution.sf(table_bounds[1])]
            )
        return np.where(np.isfinite(self.support()) & (masses > MIN_OUTSIDE_MASS), masses, 0)

    def mean(self) -> float:
        return float(self._distribution.mean())

    def var(self) -> float:
        return float(self._distribution.var())

    def rvs(self, size: Any = None, random_state: Seed = None) -> Floats:
        return self._distribution.rvs(size, random_state=create_generator(random_state))

    def _to_storable(self) -> Serializable:
        if self._is_builtin:
            return self
        table, moments = self._log_density_table, np.array([self.mean(), self.var()])
        return TabulatedPrior(
            repr(self), self._link, table.edges, table.values, self._get_breakpoints(), moments
        )

    def _get_constructor_arguments(self) -> dict[str, Any]:
        if not self._is_builtin:
            return {"distribution": self._distribution}
        return {
            "distribution": self._distribution.dist.name,
            "args": self._distribution.args,
            "keywords": self._distribution.kwds,
        }

    def __repr__(self) -> str:
        arguments = [f"{value:.6g}" for value in self._distribution.args]
        arguments += [f"{name}={value:.6g}" for name, value in self._distribution.kwds.items()]
        return self._distribution.dist.name + (f"({', '.join(arguments)})" if arguments else "")


@register(
    "empirical_bayes.TabulatedPrior",
    "name",
    "link",
    "edges",
    "log_densities",
    "breakpoints",
    "moments",
)
class TabulatedPrior(ContinuousPrior):
    """The prior of a loaded fit, if SciPy has no name for it: a table of its log-density."""

    def __init__(
        self,
        name: str,
        link: LinkFunction,
        edges: Floats,
        log_densities: Floats,
        breakpoints: Floats,
        moments: Floats,
    ) -> None:
        self._name, self._link, self._breakpoints, self._moments = name, link, breakpoints, moments
        self._table = Panels(edges[:-1], edges[1:], log_densities)

    def _tabulate_log_density(self) -> Panels:
        return self._table

    def _compute_log_density(self, theta: Floats) -> Floats:
        is_inside = (self._table.left[0] <= theta) & (theta <= self._table.right[-1])
        return np.where(is_inside, self._table.interpolate(theta), LOG_ZERO)

    def _get_breakpoints(self) -> Floats:
        return self._breakpoints

    def _compute_cdf(self, theta: Floats) -> Floats:
        density_table = self._table._replace(values=np.exp(self._table.values))
        return density_table.integrate_up_to(theta).clip(0, 1)

    def mean(self) -> float:
        return float(self._moments[0])

    def var(self) -> float:
        return float(self._moments[1])

    def rvs(self, size: Any = None, random_state: Seed = None) -> Floats:
        levels, table = np.asarray(create_generator(random_state).random(size)), self._table
        indices = np.searchsorted(self._compute_cdf(table.right[:-1]), levels)
        _, theta = narrow_brackets(
            lambda points: self._compute_cdf(points) >= levels[..., None],
            table.left[indices],
            table.right[indices],
            BISECTION_COUNT,
        )
        return self._link.to_value(theta)

    def _get_constructor_arguments(self) -> dict[str, Any]:
        return {
            "name": self._name,
            "link": self._link,
            "edges": self._table.edges,
            "log_densities": self._table.values,
            "breakpoints": self._breakpoints,
            "moments": self._moments,
        }

    def __repr__(self) -> str:
        return self._name


def as_prior(value: Any) -> Prior:
    """Convert a user's prior, or raise ModelError."""
    if isinstance(value, Prior):
        return value
    if not hasattr(value, "support") or isinstance(value, type):
        raise _create_type_error(value)
    return _convert_scipy_prior(value)


@lru_cache(maxsize=16)  # keyed by identity, since a study passes one prior many times
def _convert_scipy_prior(value: Any) -> Prior:
    from scipy import stats

    from rootn.distributions.scipy_adapter import freeze_distribution

    distribution = freeze_distribution(value)
    if not isinstance(getattr(distribution, "dist", None), stats.rv_continuous | stats.rv_discrete):
        raise _create_type_error(value)
    bounds = np.asarray(distribution.support(), dtype=float)
    if bounds.shape != (2,) or np.isnan(bounds).any():
        raise ModelError(f"The prior {distribution.dist.name} must have single, valid arguments.")
    if isinstance(distribution.dist, stats.rv_continuous):
        return ScipyPrior(distribution)
    return _convert_discrete_prior(distribution)


def _convert_discrete_prior(distribution: Any) -> Atoms:
    """The masses are computed without `loc`: SciPy's pmf is 0 if value − loc rounds off a point."""
    family, keywords = distribution.dist, dict(distribution.kwds)
    shapes, positional_loc = (
        distribution.args[: family.numargs],
        distribution.args[family.numargs :],
    )
    loc = keywords.pop("loc", sum(positional_loc))
    if hasattr(family, "xk"):
        return Atoms(family.xk + loc, family.pk)
    unshifted = family(*shapes, **keywords)
    # The quantile search does not end in a heavy tail, so test the mass of a distant value first.
    if unshifted.pmf(unshifted.median() + MAX_ATOMS) < DISCRETE_TAIL_MASS:
        low, high = unshifted.ppf(DISCRETE_TAIL_MASS), unshifted.isf(DISCRETE_TAIL_MASS)
        if high - low < MAX_ATOMS:
            values = np.arange(low, high + 1)
            return Atoms(values + loc, unshifted.pmf(values))
    raise ModelError(f"The prior {family.name} has more than {MAX_ATOMS:,} values.")


def _create_type_error(value: Any) -> ModelError:
    return ModelError(
        f"The prior is {value!r:.60}, but must be a frozen scipy.stats distribution such as "
        "gamma(2), a random variable such as scipy.stats.Normal(), rn.Atoms(atoms, weights), or a "
        "fit's prior."
    )
