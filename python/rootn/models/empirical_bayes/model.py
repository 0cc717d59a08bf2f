"""The empirical Bayes model: a distribution whose one free parameter varies between units."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Self

import numpy as np

from rootn.arrays import Floats, Seed
from rootn.core.naming import find_parameters
from rootn.core.parameters import read_bounds
from rootn.core.specification import BaseModel
from rootn.data.reader import read_covariates
from rootn.distributions.base import as_distribution
from rootn.distributions.space import declare_space
from rootn.errors import EstimationError, ModelError, format_list
from rootn.models.empirical_bayes.estimator import PriorEstimator, validate_prior
from rootn.models.empirical_bayes.family import ObservationFamily
from rootn.models.empirical_bayes.fit import EmpiricalBayesFit
from rootn.models.empirical_bayes.link_function import LAMBDA, LinkFunction
from rootn.models.empirical_bayes.npmle import SmoothNPMLE
from rootn.models.empirical_bayes.priors import Prior
from rootn.models.empirical_bayes.rule import (
    Rule,
    compute_risk,
    create_bayes_rule,
    create_cutoff_rule,
)
from rootn.serialization import register
from rootn.validation import (
    create_generator,
    validate_choice,
    validate_float,
    validate_integer,
    validate_names,
)


@register("empirical_bayes.EmpiricalBayes", "dist", "covariates", "bounds", "fixed", "parameters")
class EmpiricalBayes(BaseModel[ObservationFamily]):
    """Many units, each with its own latent value λ of the one free parameter of `dist`.

    The values of λ come from a common prior, which `fit` estimates from all the observations.

    Parameters
    ----------
    dist : Distribution
        The distribution of one unit's observation. It has one column and one free parameter.
    covariates : sequence of str, optional
        The names in the formulas that are known for each unit, such as its standard error.
    bounds : mapping, optional
        (lower, upper) for λ, with None for no bound. By default, all values at which `dist` is
        defined.
    fixed : mapping, optional
        The values of any other parameters.
    parameters : sequence of str, optional
        All parameter names. If it is given, any other name in a formula is an error.

    Raises
    ------
    ModelError
        If `dist` has several columns, or does not have exactly one free parameter.

    Examples
    --------
    >>> model = rn.EmpiricalBayes(rn.dist.Normal(sd="se"), covariates=["se"])
    >>> fit = model.fit([-2, 0, 2], rn.Conjugate(), covariates={"se": 1})
    >>> fit.posterior_mean().round(3).tolist()[2]
    1.25
    """

    def __init__(
        self,
        dist: Any,
        covariates: Sequence[str] | None = None,
        *,
        bounds: Any = None,
        fixed: Any = None,
        parameters: Sequence[str] | None = None,
    ) -> None:
        self.dist = as_distribution(dist)
        self.covariates = validate_names("covariates", covariates)
        declared = None if parameters is None else validate_names("parameters", parameters)
        distribution = self.dist._symbolic
        if distribution.column_count != 1:
            raise ModelError(
                f"{distribution.describe()} has {distribution.column_count} columns, but each "
                "unit needs one."
            )
        names = find_parameters(self.dist._formulas, (), self.covariates, declared)
        space = declare_space([distribution], names, bounds, fixed)
        if len(space) != 1:
            raise ModelError(
                f"{distribution.describe()} has the free parameters: {format_list(space.names)}. "
                "It must have just one, the value that differs between units. Give the others as "
                "numbers, or "
                'as covariates: rn.EmpiricalBayes(rn.dist.Normal(sd="se"), covariates=["se"]).'
            )
        link = LinkFunction(float(space.lower[0]), float(space.upper[0]))
        self._specification = ObservationFamily(
            distribution.substitute(space.fixed), space.names[0], link, self.covariates
        )
        super().__init__(
            dist=self.dist,
            covariates=self.covariates or None,
            bounds=read_bounds(bounds) or None,
            fixed=dict(space.fixed) or None,
            parameters=declared,
        )

    @property
    def parameters(self) -> list[str]:
        """The name of the latent parameter, as a list of one."""
        return [self._specification.name]

    def fit(
        self,
        data: Any,
        estimator: PriorEstimator | None = None,
        *,
        covariates: Any = None,
        weights: Any = None,
        groups: Any = None,
    ) -> EmpiricalBayesFit[Self]:
        """Estimate the prior from one observation per unit.

        Parameters
        ----------
        data : array_like, Series or DataFrame
            The observations, with NaN for a missing one. A data frame can hold the covariates too.
        estimator : PriorEstimator, optional
            `SmoothNPMLE` (the default), `NPMLE`, `Conjugate`, `KnownPrior`, `JohnsVanRyzin` or
            `Robbins`.
        covariates : mapping or DataFrame, optional
            For each covariate, a number or one value per unit.
        weights : array_like or str, optional
            How often each row is repeated, or the name of a column of such counts.
        groups : array_like or str, optional
            A label for each unit, or the name of a column of labels. Each group has its own prior.

        Returns
        -------
        EmpiricalBayesFit
            The prior, with each unit's posterior and decisions.

        Raises
        ------
        DataError
            If the data cannot be used as given.
        ModelError
            If the estimator does not apply to this model.
        EstimationError
            If the data determine no prior.
        """
        if estimator is not None and not isinstance(estimator, PriorEstimator):
            raise ModelError(
                f"estimator is {estimator!r:.60}, but must be one such as rn.SmoothNPMLE(), "
                "rn.NPMLE() or rn.KnownPrior(prior). Give data options by keyword."
            )
        estimator = estimator or SmoothNPMLE()
        table = self._specification.read_data(data, covariates, groups, weights)
        units, prior_estimates = self._specification.create_units(table), []
        for k, group in enumerate(units):
            try:
                prior_estimates.append(estimator._estimate_prior(group))
            except EstimationError as error:
                if table.sequence_keys is None:
                    raise
                raise EstimationError(f"In the group {table.sequence_keys[k]!r}: {error}") from None
        return EmpiricalBayesFit(self, estimator, prior_estimates, table.sequence_keys, units=units)

    def simulate(
        self, prior: Any, n: int, seed: Seed = None, *, covariates: Any = None, latent: bool = False
    ) -> Any:
        """Simulate one observation for each of `n` units.

        Parameters
        ----------
        prior : scipy.stats distribution or Prior
            The true distribution of λ.
        n : int
            The number of units.
        seed : int or numpy.random.Generator, optional
            The source of randomness.
        covariates : mapping or DataFrame, optional
            For each covariate, a number or `n` values.
        latent : bool
            Whether to return the values of λ too.

        Returns
        -------
        ndarray or tuple of ndarray
            The observations; with `latent`, the pair (observations, λ).

        Raises
        ------
        ModelError
            If `prior` is invalid, or extends outside the range of λ.
        DataError
            If `covariates` is incomplete, or puts an argument out of range.
        """
        n, rng = validate_integer("n", n), create_generator(seed)
        values: dict[str, Floats] = read_covariates(covariates, self.covariates, n)
        self._specification.distribution.validate_arguments(
            {**values, LAMBDA: self._specification.typical_value}, "row {}".format
        )
        latent_values = np.asarray(
            validate_prior(self._specification, prior).rvs(n, rng), dtype=float
        )
        observations = self._specification.distribution.sample(
            {**values, LAMBDA: latent_values}, (n,), rng
        )
        return (observations, latent_values) if latent else observations

    def rule(
        self,
        threshold: float,
        cutoff: float,
        side: str = "above",
        boundary_probability: float = 0.0,
        covariates: Any = None,
    ) -> Rule:
        """Create a rule from a given cut-off, to evaluate with `risk` or `regret`.

        Parameters
        ----------
        threshold : float
            The value of λ that separates the two decisions.
        cutoff : float
            The observation at which the decision changes.
        side : {"above", "below"}
            The side of `cutoff` on which λ is declared to exceed `threshold`.
        boundary_probability : float
            For counts, the probability of declaring that at `cutoff` itself.
        covariates : mapping, optional
            One value for each covariate of the model.

        Returns
        -------
        Rule
            The rule.

        Raises
        ------
        ModelError
            If an argument is out of range.
        """
        probability = validate_float("boundary_probability", boundary_probability)
        if not 0 <= probability <= 1:
            raise ModelError(f"boundary_probability is {probability:g}, but must be from 0 to 1.")
        return create_cutoff_rule(
            validate_float("threshold", threshold),
            validate_float("cutoff", cutoff),
            validate_choice("side", side, ("above", "below")),
            probability,
            self._specification.read_unit_covariates(covariates),
            self._specification.distribution.is_discrete,
        )

    def bayes_risk(self, prior: Any, threshold: float, covariates: Any = None) -> float:
        """Compute the minimum expected loss, where a wrong decision costs |λ − threshold|.

        Parameters
        ----------
        prior : scipy.stats distribution or Prior
            The true distribution of λ.
        threshold : float
            The value of λ that separates the two decisions.
        covariates : mapping, optional
            One value for each covariate of the model.

        Returns
        -------
        float
            The risk of the Bayes rule, computed by quadrature.

        Raises
        ------
        ModelError
            If `prior` is invalid, or extends outside the range of λ.

        Examples
        --------
        >>> model = rn.EmpiricalBayes(rn.dist.Normal(sd=1))
        >>> model.bayes_risk(rn.Atoms([-1, 1]), threshold=0)  # Φ(−1)
        0.1587
        """
        covariate_items = tuple(self._specification.read_unit_covariates(covariates).items())
        threshold = validate_float("threshold", threshold)
        return _compute_bayes_risk(
            self._specification,
            validate_prior(self._specification, prior),
            threshold,
            covariate_items,
        )

    def risk(self, rule: Rule, prior: Any) -> float:
        """Compute a rule's expected loss, for units with the rule's covariates.

        Parameters
        ----------
        rule : Rule
            From `fit.rule` or `model.rule`.
        prior : scipy.stats distribution or Prior
            The true distribution of λ.

        Returns
        -------
        float
            The risk, where a wrong decision costs |λ − threshold|.

        Raises
        ------
        ModelError
            If `rule` or `prior` is invalid.
        """
        if not isinstance(rule, Rule):
            raise ModelError(
                f"rule is {rule!r:.60}, but must come from fit.rule(threshold) or "
                "model.rule(threshold, cutoff)."
            )
        self._specification.read_unit_covariates(rule.covariates)
        return compute_risk(self._specification, rule, validate_prior(self._specification, prior))

    def regret(self, rule: Rule, prior: Any) -> float:
        """Compute how far a rule's risk exceeds that of the Bayes rule.

        Parameters
        ----------
        rule : Rule
            From `fit.rule` or `model.rule`.
        prior : scipy.stats distribution or Prior
            The true distribution of λ.

        Returns
        -------
        float
            The regret, which is 0 or more.

        Raises
        ------
        ModelError
            If `rule` or `prior` is invalid.
        """
        risk = self.risk(rule, prior)
        return max(risk - self.bayes_risk(prior, rule.threshold, rule.covariates), 0.0)


@lru_cache(maxsize=16)
def _compute_bayes_risk(
    family: ObservationFamily,
    prior: Prior,
    threshold: float,
    covariates: tuple[tuple[str, float], ...],
) -> float:
    return compute_risk(
        family, create_bayes_rule(family, prior, threshold, dict(covariates)), prior
    )
