"""Decision rules as functions of a unit's observation, and their exact risk."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rootn.arrays import Bools, Floats
from rootn.core.quadrature import integrate
from rootn.core.roots import narrow_brackets
from rootn.data.conversion import as_numbers
from rootn.models.empirical_bayes.family import ObservationFamily
from rootn.models.empirical_bayes.link_function import LAMBDA
from rootn.models.empirical_bayes.posterior import DECISION_OUTPUTS, summarize_posterior
from rootn.models.empirical_bayes.priors import ContinuousPrior, Prior, SpikeAndSlab

MAX_DOUBLINGS = 20  # cut-offs are sought up to 2**20 spreads from the data expected at threshold
# A cut-off is located to these fractions of its initial bracket and of its magnitude.
BRACKET_TOLERANCE, RELATIVE_TOLERANCE = 1e-13, 1e-15
MIN_DECISION_PROBABILITY = 1e-15  # a rule whose other decision is rarer is treated as constant
PROBABILITY_DECIMALS = 12  # makes a boundary probability of 0 or 1 exact despite rounding


@dataclass(frozen=True, eq=False)
class Rule:
    """A decision rule: for which observations x to declare that λ exceeds `threshold`.

    Rules come from `fit.rule` and `model.rule`. Calling one gives the probability of declaring
    "exceeds".

    Attributes
    ----------
    threshold : float
        The value of λ that separates the two decisions.
    edges : ndarray
        The ascending observations at which the decision changes.
    probabilities : ndarray
        Entry k is the probability of declaring "exceeds" for x in (edges[k − 1], edges[k]].
    covariates : mapping
        The covariates of the units to which it applies.
    discrete : bool
        Whether x is a count.

    Examples
    --------
    >>> rule = rn.EmpiricalBayes(rn.dist.Poisson()).rule(2, cutoff=3, boundary_probability=0.25)
    >>> rule([2, 3, 4]).tolist()
    [0.0, 0.25, 1.0]
    """

    threshold: float
    edges: Floats
    probabilities: Floats
    covariates: Mapping[str, float]
    discrete: bool

    @property
    def side(self) -> str | None:
        """The side of `cutoff` that is declared to exceed: "above", "below" or None."""
        if len(self.edges) != 1 and not self.boundary_probability:
            return None
        return "above" if self.probabilities[-1] else "below"

    @property
    def cutoff(self) -> float | None:
        """The observation at which the decision changes; None unless it changes exactly once."""
        if self.side is None:
            return None
        shift = self.discrete and self.side == "below" and not self.boundary_probability
        return float(self.edges[-1] + shift)

    @property
    def boundary_probability(self) -> float:
        """The probability of declaring "exceeds" for an observation equal to `cutoff`."""
        return float((self.probabilities % 1).max())

    def __call__(self, x: Any) -> Floats:
        """Compute the probability of declaring "exceeds".

        Parameters
        ----------
        x : array_like
            The observations.

        Returns
        -------
        ndarray
            The probabilities, with NaN for a missing observation.
        """
        x = as_numbers(x, "x")
        ties = "right" if self.side == "below" and not self.discrete else "left"
        return np.where(np.isnan(x), x, self.probabilities[self.edges.searchsorted(x, ties)])  # type: ignore[call-overload]

    def exceeds(self, x: Floats) -> Bools:
        """Return the more probable decision.

        Parameters
        ----------
        x : ndarray or float
            The observations.

        Returns
        -------
        ndarray of bool
            True where λ is declared to exceed `threshold`.
        """
        if self.cutoff is None:
            return self(x) > 0.5
        shift = 0.5 * (self.boundary_probability > 0.5)
        return x > self.cutoff - shift if self.side == "above" else x < self.cutoff + shift

    def __repr__(self) -> str:
        if self.cutoff is not None:
            condition = f"if x {'>' if self.side == 'above' else '<'} {self.cutoff:.6g}"
            if self.boundary_probability:
                condition += f", and with probability {self.boundary_probability:.3g} at that value"
        elif len(self.edges):
            condition = f"on {int(self.probabilities.sum())} separate interval(s) of x"
        else:
            condition = "always" if self.probabilities[0] else "never"
        return f"<Rule: declare that λ > {self.threshold:g} {condition}>"


def create_cutoff_rule(
    threshold: float,
    cutoff: float,
    side: str,
    boundary_probability: float,
    covariates: Mapping[str, float],
    discrete: bool,
) -> Rule:
    """Create the rule that declares "exceeds" on one `side` of `cutoff`."""
    below, above = float(side == "below"), float(side == "above")
    edges, probabilities = [cutoff], [below, above]
    if discrete and cutoff % 1:
        edges = [math.floor(cutoff)]
    elif discrete and 0 < boundary_probability < 1:
        edges, probabilities = [cutoff - 1, cutoff], [below, boundary_probability, above]
    elif discrete and boundary_probability == above:
        edges = [cutoff - 1]
    return Rule(threshold, np.array(edges, float), np.array(probabilities), covariates, discrete)


def locate_rule(
    family: ObservationFamily,
    exceeds: Callable[[Floats], Bools],
    threshold: float,
    covariates: Mapping[str, float],
    search_points: Floats,
) -> Rule:
    """Locate the changes of `exceeds`, which has at most one between adjacent `search_points`."""
    is_discrete = family.distribution.is_discrete
    x = _extend_search_points(family, threshold, covariates, search_points)
    decisions = exceeds(x)
    changes = np.flatnonzero(decisions[1:] != decisions[:-1])
    low, high = x[changes], x[changes + 1]
    tolerance = (
        1 if is_discrete else BRACKET_TOLERANCE * (high - low) + RELATIVE_TOLERANCE * np.abs(low)
    )
    low, _ = narrow_brackets(
        lambda points: exceeds(points.ravel()).reshape(points.shape) != decisions[changes, None],
        low,
        high,
        max_iterations=100,
        section_count=32 if len(changes) < 20 else 4,
        get_tolerance=lambda *_: tolerance,
        is_integer=is_discrete,
    )
    probabilities = np.append(decisions[0], decisions[changes + 1]).astype(float)
    return Rule(threshold, low, probabilities, covariates, is_discrete)


def _extend_search_points(
    family: ObservationFamily,
    threshold: float,
    covariates: Mapping[str, float],
    search_points: Floats,
) -> Floats:
    """Add quantiles of y at λ = `threshold`, and geometrically spaced points beyond them."""
    distribution, link = family.distribution, family.link
    center = threshold if link.lower < threshold < link.upper else family.typical_value
    values = {**covariates, LAMBDA: center}
    quantiles = distribution.quantile(np.linspace(0.01, 0.99, 25), values)
    steps = max(np.ptp(quantiles), distribution.is_discrete) * 2.0 ** np.arange(
        -2, MAX_DOUBLINGS, 0.5
    )
    low, high = family.get_support_bounds(values)
    points = [search_points, quantiles, quantiles[0] - steps, quantiles[-1] + steps]
    for bound, inner in ((low, quantiles[0]), (high, quantiles[-1])):
        if math.isfinite(bound):
            points.append(bound + (inner - bound) * 2.0 ** -np.arange(1, 2 * MAX_DOUBLINGS))
    x = np.concatenate(points)
    if distribution.is_discrete:
        return np.unique(np.clip(np.round(x), low, high))
    return np.unique(x[(low < x) & (x < high)])


def create_bayes_rule(
    family: ObservationFamily, prior: Prior, threshold: float, covariates: Mapping[str, float]
) -> Rule:
    def exceeds(x: Floats) -> Bools:
        posterior = summarize_posterior(
            family.create_log_likelihoods_at(x, covariates), prior, DECISION_OUTPUTS, threshold
        )
        loss_difference = posterior["excess"] - posterior["shortfall"]
        # An observation that is impossible under the prior takes the preceding one's decision.
        is_possible = ~np.isnan(loss_difference)
        last_possible = np.maximum.accumulate(
            np.where(is_possible, np.arange(len(x)), is_possible.argmax())
        )
        return loss_difference[last_possible] > 0

    link = family.link
    theta = link.to_theta(prior._approximate_quantiles(np.linspace(0.001, 0.999, 20)))
    values = link.to_value(np.unique(theta[np.isfinite(theta)]))
    search_points = family.distribution.quantile(
        np.array([[0.1], [0.5], [0.9]]), {**covariates, LAMBDA: values}
    )
    return locate_rule(
        family, exceeds, threshold, covariates, search_points[np.isfinite(search_points)]
    )


def make_monotone(family: ObservationFamily, rule: Rule, side: str) -> Rule:
    """Return the cut-off rule with the same decision probabilities at λ = threshold.

    This is van Houwelingen's monotonisation, which never increases the risk.
    """
    distribution, values = family.distribution, {**rule.covariates, LAMBDA: rule.threshold}
    if len(rule.edges) == 0 or (rule.side == side):
        return rule
    p_below, p_above = (
        float(p[0])
        for p in _compute_decision_probabilities(family, rule, np.array([rule.threshold]))
    )
    lower_probability = p_below if side == "above" else p_above
    cutoff = float(distribution.quantile(lower_probability, values))
    if min(p_below, p_above) < MIN_DECISION_PROBABILITY or not math.isfinite(cutoff):
        constant_decision = np.array([float(p_above > p_below)])
        return Rule(rule.threshold, np.empty(0), constant_decision, rule.covariates, rule.discrete)
    boundary_probability = 0.0
    if rule.discrete:
        cdf_before, cdf_at = distribution.cdf(np.array([cutoff - 1, cutoff]), values)
        lower_fraction = round(
            min(max((lower_probability - cdf_before) / (cdf_at - cdf_before), 0), 1),
            PROBABILITY_DECIMALS,
        )
        boundary_probability = 1 - lower_fraction if side == "above" else lower_fraction
    return create_cutoff_rule(
        rule.threshold, cutoff, side, boundary_probability, rule.covariates, rule.discrete
    )


def compute_risk(family: ObservationFamily, rule: Rule, prior: Prior) -> float:
    """Compute the expected loss, where a wrong decision costs |λ − threshold|."""

    def compute_loss(value: Floats) -> Floats:
        p_below, p_above = _compute_decision_probabilities(family, rule, value)
        return np.abs(value - rule.threshold) * np.where(value > rule.threshold, p_below, p_above)

    if isinstance(prior, SpikeAndSlab):
        risks = compute_loss(np.zeros(1))[0], compute_risk(family, rule, prior.slab)
        return float(np.dot([prior.null_probability, 1 - prior.null_probability], risks))
    if not isinstance(prior, ContinuousPrior):
        values, masses = prior._discretize()
        return float(masses @ compute_loss(values))

    def integrand(theta: Floats) -> Floats:
        density = np.nan_to_num(np.exp(prior._compute_log_density(theta)), posinf=0)
        density[density > 0] *= compute_loss(prior._link.to_value(theta[density > 0]))
        return density

    # With precise data the loss is concentrated at the threshold, so panels shrink towards it.
    edges = prior._log_density_table.edges
    threshold_theta = float(prior._link.to_theta(rule.threshold))
    steps = np.ptp(prior._get_breakpoints()) * np.append(0, 8.0 ** -np.arange(1, 12))
    refined_edges = np.clip(
        np.append(threshold_theta - steps, threshold_theta + steps), edges[0], edges[-1]
    )
    table_bounds = prior._link.to_value(edges[[0, -1]])
    return integrate(integrand, np.union1d(edges, refined_edges)) + float(
        prior._compute_outside_masses(table_bounds) @ compute_loss(table_bounds)
    )


def _compute_decision_probabilities(
    family: ObservationFamily, rule: Rule, value: Floats
) -> tuple[Floats, Floats]:
    """Return the probabilities of not declaring and of declaring "exceeds", at each λ."""
    values, edges = {**rule.covariates, LAMBDA: value}, rule.edges[:, None]
    if not len(edges):
        interval_masses = np.ones((1, len(value)))
    else:
        cdf, sf = family.distribution.cdf(edges, values), family.distribution.sf(edges, values)
        inner = np.where(cdf[1:] < 0.5, cdf[1:] - cdf[:-1], sf[:-1] - sf[1:])
        interval_masses = np.concatenate([cdf[:1], inner, sf[-1:]])
    return (1 - rule.probabilities) @ interval_masses, rule.probabilities @ interval_masses
