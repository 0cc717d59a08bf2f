"""The fitted prior, and the posterior summaries and decisions for fitted and new units."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from rootn.arrays import Floats
from rootn.core.specification import BaseModel
from rootn.data.containers import is_pandas
from rootn.errors import DataError, ModelError, format_list
from rootn.models.empirical_bayes.checks import run_prior_checks
from rootn.models.empirical_bayes.discoveries import (
    compute_qvalues,
    compute_sign_rates,
    divide_null_probability,
)
from rootn.models.empirical_bayes.estimator import (
    KnownPrior,
    PriorEstimate,
    PriorEstimator,
    create_rule,
)
from rootn.models.empirical_bayes.family import ObservationFamily, Units, Y
from rootn.models.empirical_bayes.marginal import (
    TIE_TOLERANCE,
    MarginalEstimate,
    require_equal_covariates,
)
from rootn.models.empirical_bayes.plot import MAX_GROUPS, plot_groups
from rootn.models.empirical_bayes.posterior import (
    DECISION_OUTPUTS,
    compute_marginal_loglik,
    summarize_units,
)
from rootn.models.empirical_bayes.priors import Atoms, Prior, SpikeAndSlab
from rootn.models.empirical_bayes.rule import Rule
from rootn.results.check import Check
from rootn.results.summary import Summary
from rootn.serialization import Serializable, register, write_fit_file
from rootn.serialization.labels import to_hashable_label, to_storable_label
from rootn.validation import validate_float

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


Columns = dict[str, np.ndarray]
MAX_SUMMARY_GROUPS = 30


@register(
    "empirical_bayes.EmpiricalBayesFit",
    "model",
    "estimator",
    "groups",
    "totals",
    learned="prior_estimates",
)
class EmpiricalBayesFit[ModelT: BaseModel[ObservationFamily] = Any](Serializable):
    """The fit of an `rn.EmpiricalBayes` model.

    Each unit has a latent value λ and an observation x. Methods that take `x` describe the fitted
    units if it is omitted, and new units otherwise.

    Attributes
    ----------
    model : EmpiricalBayes
        The model.
    estimator : PriorEstimator
        The estimator that was used.
    groups : list or None
        The labels of the groups, if the fit has any.
    """

    def __init__(
        self,
        model: ModelT,
        estimator: PriorEstimator,
        prior_estimates: Sequence[PriorEstimate],
        groups: Sequence[Any] | None,
        totals: Sequence[Sequence[float]] | None = None,
        units: Sequence[Units] | None = None,
    ) -> None:
        self.model, self.estimator, self._prior_estimates = model, estimator, tuple(prior_estimates)
        self._family = model._specification
        self.groups = None if groups is None else list(map(to_hashable_label, groups))
        self._units, self._saved_totals = units, totals

    @property
    def prior(self) -> Any:
        """The distribution of λ, or a dictionary of them by group.

        It is a `Prior` or a frozen `scipy.stats` distribution.

        Raises
        ------
        ModelError
            For `Robbins` and `JohnsVanRyzin`, which estimate no prior.
        """
        priors = [
            self._require_prior(prior_estimate, "a prior")._public_object
            for prior_estimate in self._prior_estimates
        ]
        return priors[0] if self.groups is None else dict(zip(self.groups, priors, strict=True))

    @property
    def gap(self) -> float | None:
        """The optimality gap of `rn.NPMLE`, or None for another estimator.

        No prior has a log-likelihood that is higher by more than n log(1 + gap).
        """
        gaps = [
            prior_estimate.optimality_gap
            for prior_estimate in self._prior_estimates
            if prior_estimate.optimality_gap is not None
        ]
        return max(gaps, default=None)

    @property
    def nobs(self) -> float:
        """The total weight of the units that have an informative observation."""
        sizes = [u.nobs for u in self._units] if self._units else [n for n, _ in self._totals]
        return int(sum(sizes)) if sum(sizes) % 1 == 0 else sum(sizes)

    @property
    def loglik(self) -> float:
        """The marginal log-likelihood; NaN if the estimator has no prior."""
        return sum(loglik for _, loglik in self._totals)

    def posterior_mean(self, x: Any = None, covariates: Any = None, groups: Any = None) -> Any:
        """Compute E(λ | x) for each unit.

        Parameters
        ----------
        x : array_like, optional
            The observations of new units; by default those of the fitted units.
        covariates : mapping or DataFrame, optional
            The covariates of the new units.
        groups : array_like or str, optional
            The groups of the new units. They are required if the fit has groups.

        Returns
        -------
        ndarray or Series
            The means, with the index of the data if they have one.

        Raises
        ------
        ModelError
            If `x` is omitted and the fit was loaded from a file.
        DataError
            If the new data are invalid, or impossible under the prior.
        """

        def compute_means(prior_estimate: PriorEstimate, units: Units) -> Columns:
            if isinstance(prior_estimate.estimate, Prior):
                return summarize_units(units, prior_estimate.estimate, ["mean"])
            return {
                "mean": _compute_marginal_means(
                    prior_estimate.estimate, units, is_training=x is None
                )
            }

        return self._compute_series(compute_means, x, covariates, groups)

    def posterior_sd(self, x: Any = None, covariates: Any = None, groups: Any = None) -> Any:
        """Compute the posterior standard deviation of λ for each unit.

        Parameters
        ----------
        x : array_like, optional
            The observations of new units; by default those of the fitted units.
        covariates : mapping or DataFrame, optional
            The covariates of the new units.
        groups : array_like or str, optional
            The groups of the new units. They are required if the fit has groups.

        Returns
        -------
        ndarray or Series
            The standard deviations, with the index of the data if they have one.

        Raises
        ------
        ModelError
            If the estimator has no prior, or `x` is omitted and the fit was loaded from a file.
        DataError
            If the new data are invalid, or impossible under the prior.
        """

        def compute_sds(prior_estimate: PriorEstimate, units: Units) -> Columns:
            return summarize_units(
                units, self._get_predictive_prior(prior_estimate, "posterior_sd"), ["sd"]
            )

        return self._compute_series(compute_sds, x, covariates, groups)

    def interval(
        self, x: Any = None, covariates: Any = None, level: float = 0.95, groups: Any = None
    ) -> "pd.DataFrame":
        """Compute the equal-tailed posterior interval of λ for each unit.

        Parameters
        ----------
        x : array_like, optional
            The observations of new units; by default those of the fitted units.
        covariates : mapping or DataFrame, optional
            The covariates of the new units.
        level : float
            The posterior probability, between 0 and 1.
        groups : array_like or str, optional
            The groups of the new units. They are required if the fit has groups.

        Returns
        -------
        DataFrame
            The columns `lower` and `upper`.

        Raises
        ------
        ModelError
            If the estimator has no prior, or `x` is omitted and the fit was loaded from a file.
        DataError
            If the new data are invalid, or impossible under the prior.
        """
        tail = (1 - validate_float("level", level, 0, 1)) / 2

        def compute_bounds(prior_estimate: PriorEstimate, units: Units) -> Columns:
            prior = self._get_predictive_prior(prior_estimate, "an interval")
            return summarize_units(units, prior, ["lower", "upper"], tail=tail)

        return self._compute_frame(compute_bounds, x, covariates, groups)

    def decide(
        self, threshold: float, x: Any = None, covariates: Any = None, groups: Any = None
    ) -> "pd.DataFrame":
        """Decide whether λ exceeds `threshold` for each unit, if an error costs |λ − threshold|.

        Parameters
        ----------
        threshold : float
            The value that separates the two decisions.
        x : array_like, optional
            The observations of new units; by default those of the fitted units.
        covariates : mapping or DataFrame, optional
            The covariates of the new units.
        groups : array_like or str, optional
            The groups of the new units. They are required if the fit has groups.

        Returns
        -------
        DataFrame
            The decision `exceeds`, the `posterior_mean`, the probabilities `prob_above` and
            `prob_below`, and the expected losses of declaring each, `loss_above` and `loss_below`.
            At a `threshold` of 0, the default prior's atom counts against the more probable sign.
            `Robbins` and `JohnsVanRyzin` give only `exceeds` and, unless they are monotone,
            `posterior_mean`.

        Raises
        ------
        ModelError
            If `threshold` is not finite, or `x` is omitted and the fit was loaded from a file.
        DataError
            If the new data are invalid, or impossible under the prior.

        Examples
        --------
        >>> fit = rn.EmpiricalBayes(rn.dist.Poisson()).fit([0, 1, 1, 2, 9, 12])
        >>> fit.decide(5, x=[1, 10])["exceeds"].tolist()
        [False, True]
        """
        threshold = validate_float("threshold", threshold)

        def compute_decisions(prior_estimate: PriorEstimate, units: Units) -> Columns:
            if isinstance(prior_estimate.estimate, MarginalEstimate):
                return _compute_marginal_decisions(
                    prior_estimate.estimate, units, threshold, is_training=x is None
                )
            posterior = summarize_units(
                units, prior_estimate.estimate, ["mean", *DECISION_OUTPUTS], threshold
            )
            if prior := prior_estimate.predictive_prior:
                predictive = summarize_units(units, prior, DECISION_OUTPUTS, threshold)
                posterior |= {name: predictive[name] for name in ("above", "below")}
            if threshold == 0 and isinstance(prior_estimate.estimate, SpikeAndSlab):
                posterior |= divide_null_probability(units, prior_estimate.estimate, posterior)
            return {
                "exceeds": posterior["excess"] > posterior["shortfall"],
                "posterior_mean": posterior["mean"],
                "prob_above": posterior["above"],
                "prob_below": posterior["below"],
                "loss_above": posterior["shortfall"],
                "loss_below": posterior["excess"],
            }

        frame = self._compute_frame(compute_decisions, x, covariates, groups)
        if frame["exceeds"].dtype != bool:
            frame["exceeds"] = frame["exceeds"].astype("boolean")
        return frame

    def discoveries(
        self, fdr: float = 0.05, x: Any = None, covariates: Any = None, groups: Any = None
    ) -> "pd.DataFrame":
        """Select the units whose λ has a known sign, with a limit on the rate of errors.

        A selected unit is an error if its λ is 0 or has the other sign. So the limit also holds
        for the false discovery rate.

        Parameters
        ----------
        fdr : float
            The expected fraction of errors among the selected units, between 0 and 1.
        x : array_like, optional
            The observations of new units; by default those of the fitted units.
        covariates : mapping or DataFrame, optional
            The covariates of the new units.
        groups : array_like or str, optional
            The groups of the new units. They are required if the fit has groups.

        Returns
        -------
        DataFrame
            `sign` is the more probable sign of λ, and `lfsr` the probability that it is an error.
            `lfdr` is P(λ = 0). `qvalue` is the mean `lfsr` of the units, in all groups, that are
            at least as certain. `selected` is true where `qvalue` is at most `fdr`. A unit with no
            informative observation is never selected, and its `qvalue` is NaN.

        Raises
        ------
        ModelError
            If λ cannot take either sign, the estimator has no prior, or `x` is omitted and the fit
            was loaded from a file.
        DataError
            If the new data are invalid, or impossible under the prior.

        Examples
        --------
        >>> fit = rn.EmpiricalBayes(rn.dist.Normal(sd=1)).fit([0.3, -0.9, 0.1, 1.1, -0.4, 8, -7])
        >>> fit.discoveries(fdr=0.05).query("selected")["sign"].tolist()
        [1, -1]
        """
        fdr, link = validate_float("fdr", fdr, 0, 1), self._family.link
        if not link.allows_either_sign:
            raise ModelError(
                f"discoveries selects effects by their sign, but {self._family.name} lies within "
                f"[{link.lower:g}, {link.upper:g}]. Write the model in an effect that is 0 under "
                "the null hypothesis, such as Poisson('expected * exp(effect)'), or use decide."
            )

        def compute_rates(prior_estimate: PriorEstimate, units: Units) -> Columns:
            weights = np.ones(len(units)) if units.weights is None else units.weights
            rates = compute_sign_rates(
                units, self._get_predictive_prior(prior_estimate, "discoveries")
            )
            return rates | {"weight": np.where(units.is_uninformative, np.nan, weights)}

        frame = self._compute_frame(compute_rates, x, covariates, groups)
        weights, lfsr = frame.pop("weight").to_numpy(), frame["lfsr"].to_numpy()
        qvalues, is_observed = np.full(len(frame), np.nan), ~np.isnan(weights)
        qvalues[is_observed] = compute_qvalues(lfsr[is_observed], weights[is_observed])
        frame.insert(2, "qvalue", qvalues)
        return frame.assign(selected=qvalues <= fdr)

    def rule(self, threshold: float, covariates: Any = None, group: Any = None) -> Rule:
        """Express the decision about a new unit as a function of its observation.

        Parameters
        ----------
        threshold : float
            The value of λ that separates the two decisions.
        covariates : mapping, optional
            One value for each covariate of the model.
        group : hashable, optional
            The unit's group. It is required if the fit has groups.

        Returns
        -------
        Rule
            The rule, which usually has a `cutoff` and a `side`.

        Raises
        ------
        ModelError
            If `threshold` is not finite, or a required `group` is omitted.
        DataError
            If `covariates` is invalid, or `group` is unknown.
        """
        threshold = validate_float("threshold", threshold)
        estimate = self._prior_estimates[self._get_group_index(group)].estimate
        return create_rule(self._family, estimate, threshold, covariates)

    def summary(self) -> Summary:
        """Summarise the model, and the prior of each group.

        Returns
        -------
        Summary
            A string, which notebooks display as a table.
        """
        name, distribution = self._family.name, self._family.distribution
        keys = self.groups or ["all units"]
        rows = [
            _summarize_group(*pair)
            for pair in zip(self._prior_estimates[:MAX_SUMMARY_GROUPS], self._totals, strict=False)
        ]
        facts = {"n": self.nobs, "log-likelihood": self.loglik, "gap": self.gap}
        return Summary.build(
            f"EmpiricalBayes fitted by {self.estimator!r}",
            [
                f"y ~ {distribution.describe()}",
                f"{name} differs between units, and follows the prior",
            ],
            {key: value for key, value in facts.items() if value is not None and value == value},
            keys[:MAX_SUMMARY_GROUPS],
            {key: [row.get(key, np.nan) for row in rows] for row in rows for key in row},
            self._get_notes(),
        )

    def _get_notes(self) -> list[str]:
        """Return the caveats that the summary shows."""
        notes = []
        if len(self._prior_estimates) > MAX_SUMMARY_GROUPS:
            notes.append(
                f"The first {MAX_SUMMARY_GROUPS} of {len(self._prior_estimates)} groups are shown."
            )
        if not isinstance(self.estimator, KnownPrior) and any(
            isinstance(item.predictive_prior or item.estimate, Atoms)
            for item in self._prior_estimates
        ):
            notes.append(
                "A prior of a few atoms makes intervals and probabilities overconfident. "
                "rn.SmoothNPMLE() does not."
            )
        if exact_count := sum(int(units.is_exact.sum()) for units in self._units or ()):
            notes.append(
                f"{exact_count} units with no error keep their values and do not shape the prior."
            )
        return notes

    def _run_checks(self) -> list[Check]:
        """Run the diagnostics that `rn.diagnose` shows."""
        units = self._require_units("Fit the data again to check it.")
        return run_prior_checks(units, self._prior_estimates)

    def plot(
        self, threshold: float | None = None, covariates: Any = None, group: Any = None
    ) -> "Figure":
        """Plot the prior, the data with their fitted distribution, and the posterior mean.

        Parameters
        ----------
        threshold : float, optional
            Also show the observations for which λ is declared to exceed it.
        covariates : mapping, optional
            One value for each covariate, for the last panel. The default is their medians.
        group : hashable, optional
            The group to show; by default the first six.

        Returns
        -------
        matplotlib.figure.Figure
            A row of panels for each group. A loaded fit has no panel of the data.

        Raises
        ------
        DataError
            If `covariates` is invalid, or `group` is unknown.
        """
        keys = [group] if group is not None or self.groups is None else self.groups[:MAX_GROUPS]
        indices = [self._get_group_index(key) for key in keys]
        estimates = [self._prior_estimates[k].estimate for k in indices]
        units = None if self._units is None else [self._units[k] for k in indices]
        return plot_groups(self._family, keys, estimates, units, threshold, covariates)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit, without its data, to a JSON file that `rn.load` reads.

        Parameters
        ----------
        path : str or path-like
            The file, which is replaced if it exists.
        """
        write_fit_file(self, path)

    def _get_constructor_arguments(self) -> dict[str, Any]:
        return {
            "model": self.model,
            "estimator": self.estimator,
            "prior_estimates": self._prior_estimates,
            "groups": self.groups and list(map(to_storable_label, self.groups)),
            "totals": self._totals,
        }

    def _get_group_index(self, group: Any) -> int:
        """Return the index of `group` in `_prior_estimates`."""
        if self.groups is None and group is None:
            return 0
        if self.groups is None:
            raise ModelError("The fit has no groups, so none can be given.")
        if group is None:
            raise ModelError(f"The fit has the groups {format_list(self.groups)}. Specify one.")
        keys = [group, to_storable_label(group)]
        if is_pandas(group, "Timestamp", "Timedelta"):
            keys.append(group.to_numpy().item())  # format version 1 has nanoseconds as integers
        for key in keys:
            if key in self._index_by_group:
                return self._index_by_group[key]
        raise DataError(f"The group {group!r} is new; the fit has {format_list(self.groups)}.")

    def _require_prior(self, prior_estimate: PriorEstimate, purpose: str) -> Prior:
        if not isinstance(prior_estimate.estimate, Prior):
            raise ModelError(
                f"{type(self.estimator).__name__} estimates only the marginal distribution, which "
                f"does not give {purpose}. Use rn.SmoothNPMLE() or rn.NPMLE()."
            )
        return prior_estimate.estimate

    def _get_predictive_prior(self, prior_estimate: PriorEstimate, purpose: str) -> Prior:
        return prior_estimate.predictive_prior or self._require_prior(prior_estimate, purpose)

    def _require_units(self, advice: str) -> Sequence[Units]:
        if self._units is None:
            raise ModelError(f"A saved fit has no data. {advice}")
        return self._units

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    @cached_property
    def _index_by_group(self) -> Mapping[Any, int]:
        return {key: k for k, key in enumerate(self.groups or ())}

    @cached_property
    def _totals(self) -> Sequence[Sequence[float]]:
        """Each group's size and log-likelihood."""
        return self._saved_totals or [
            (
                units.nobs,
                compute_marginal_loglik(units, estimate) if isinstance(estimate, Prior) else np.nan,
            )
            for units, estimate in zip(
                self._units or (), (e.estimate for e in self._prior_estimates), strict=True
            )
        ]

    def _compute_columns(
        self,
        compute: Callable[[PriorEstimate, Units], Columns],
        x: Any,
        covariates: Any,
        groups: Any,
    ) -> tuple[Columns, "pd.Index | None"]:
        """Apply `compute` to each group, and return its columns in the user's row order."""
        if x is None:
            if covariates is not None or groups is not None:
                raise ModelError("covariates and groups describe new units, so x is required too.")
            units = self._require_units("Pass the observations as x.")
            prior_estimates = self._prior_estimates
        else:
            if isinstance(groups, str) and groups in self._index_by_group:
                groups = np.array(groups, dtype=object)
            table = self._family.read_data(x, covariates, groups)
            prior_estimates = tuple(
                self._prior_estimates[self._get_group_index(key)]
                for key in table.sequence_keys or [None]
            )
            units = self._family.create_units(table)
        by_group, table = list(map(compute, prior_estimates, units, strict=True)), units[0].table
        if len(by_group) == 1:
            return by_group[0], table.index
        order: Any = slice(None)
        if table.original_positions is not None:
            order = np.empty_like(table.original_positions)
            order[table.original_positions] = np.arange(len(table))
        columns = {
            name: np.concatenate([group_columns[name] for group_columns in by_group])[order]
            for name in by_group[0]
        }
        return columns, None if table.index is None else table.index[order]

    def _compute_frame(
        self, compute: Callable[[PriorEstimate, Units], Columns], *data: Any
    ) -> "pd.DataFrame":
        import pandas as pd

        columns, index = self._compute_columns(compute, *data)
        return pd.DataFrame(columns, index=index, copy=False)

    def _compute_series(
        self, compute: Callable[[PriorEstimate, Units], Columns], *data: Any
    ) -> Any:
        columns, index = self._compute_columns(compute, *data)
        ((name, values),) = columns.items()
        if index is None:
            return values
        import pandas as pd

        return pd.Series(values, index=index, name=f"posterior_{name}", copy=False)


def _summarize_group(prior_estimate: PriorEstimate, totals: Sequence[float]) -> dict[str, Any]:
    row: dict[str, Any] = {"n": f"{totals[0]:.12g}"}
    estimate = prior_estimate.estimate
    if isinstance(estimate, Prior):
        row |= {"prior mean": estimate.mean(), "prior sd": estimate.std()}
    if isinstance(estimate, SpikeAndSlab):
        row["P(0)"] = estimate.null_probability
    if isinstance(estimate, Atoms):
        row["atoms"] = len(estimate.atoms)
    elif prior_estimate.smoothing is not None:
        row["smoothing" if isinstance(estimate, Prior) else "bandwidth"] = prior_estimate.smoothing
    elif isinstance(estimate, Prior):
        row["prior"] = repr(estimate)
    return row


def _compute_marginal_means(estimate: MarginalEstimate, units: Units, is_training: bool) -> Floats:
    require_equal_covariates(units, dict(estimate.identity.covariates))
    x = units.columns[Y]
    if isinstance(units.noisy_rows, slice):
        return estimate.estimate_many_means(units.family, x, is_training)
    means = np.full(len(x), np.nan)
    if len(units.noisy_rows):
        means[units.noisy_rows] = estimate.estimate_many_means(
            units.family, x[units.noisy_rows], is_training
        )
    return means


def _compute_marginal_decisions(
    estimate: MarginalEstimate, units: Units, threshold: float, is_training: bool
) -> Columns:
    """A missing observation has no decision. A randomised rule takes its likelier one."""
    columns: Columns = {}
    if estimate.monotone:
        require_equal_covariates(units, dict(estimate.identity.covariates))
        columns["exceeds"] = estimate.create_rule(units.family, threshold).exceeds(units.columns[Y])
    else:
        means = _compute_marginal_means(estimate, units, is_training)
        columns = {
            "exceeds": means > threshold + TIE_TOLERANCE * abs(threshold),
            "posterior_mean": means,
        }
    if units.is_uninformative.any():
        columns["exceeds"] = np.where(units.is_uninformative, np.nan, columns["exceeds"])
    return columns
