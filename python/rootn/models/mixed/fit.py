"""The fit of a model with random effects."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from rootn.arrays import Floats, Seed
from rootn.core.contrast import ContrastFunction
from rootn.core.estimate import Estimate
from rootn.errors import ModelError, format_list
from rootn.models.mixed.checks import (
    MIN_GROUP_COUNT,
    draw_residuals,
    plot_effects,
    run_mixed_checks,
)
from rootn.models.mixed.contrast import GroupedLikelihood, MixedContrast
from rootn.models.mixed.posterior import GroupPosteriors, create_group_estimate
from rootn.models.mixed.specification import MixedSpecification
from rootn.results.check import Check
from rootn.results.fit import Fit
from rootn.results.metadata import ContrastMetadata
from rootn.validation import create_generator

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from rootn.results.forecast import Forecast

FIT_FIELDS = "estimate", "source", "posteriors"  # for `register`
MIN_NODE_WEIGHT = 1e-6  # a lighter node changes no probability in its fifth digit


class MixedFit(Fit[Any, MixedContrast]):
    """The fit of a model with `random=`.

    It also has the methods of its family's fit, such as `transition`, each with a keyword `group`:
    ``fit.transition(group="a")`` is ``fit.select_group("a").transition()``.
    """

    _specification: MixedSpecification
    _typical_methods: ClassVar[tuple[str, ...]] = ()  # whose default group has effects of 0

    def __init__(
        self,
        estimate: Estimate,
        source: MixedContrast | ContrastMetadata,
        model: Any = None,
        posteriors: GroupPosteriors | None = None,  # of a fit without data
    ) -> None:
        super().__init__(estimate, source, model)
        self._saved_posteriors = posteriors

    @property
    def random_effects(self) -> "pd.DataFrame":
        """The `mean` and `sd` of each group's effects, given its data and the estimates.

        With several effects, each of the two has a column for each effect.
        """
        return self._posteriors.to_frame(self._specification)

    @property
    def quadrature_error(self) -> "pd.Series":
        """How far a finer quadrature would move each estimate, in standard errors."""
        return self._space.to_series(self._source.details["quadrature_error"], "quadrature error")

    def select_group(self, group: Any = None) -> Any:
        """Create the family's own fit for one group, in which the effects are parameters.

        Their estimates are their means given the group's data. The errors include both the
        uncertainty about them and that of the common parameters.

        Parameters
        ----------
        group : label, optional
            A fitted group. By default, a typical one: its effects are 0, and it has all the data.

        Returns
        -------
        Fit
            Of the class that the model without `random=` returns. It cannot be saved.

        Raises
        ------
        DataError
            If there is no such group.
        """
        if group is not None:
            return self._create_group_fit(self._posteriors.find_group(group))
        zeros = np.zeros(len(self._specification.effects.names))
        return self._create_family_fit(
            create_group_estimate(self._specification, self._estimate, zeros), None
        )

    def score(self, data: Any = None, **options: Any) -> "pd.Series":
        """Compute the log-likelihood of each group, with its effects integrated out.

        Parameters
        ----------
        data : array_like, Series or DataFrame, optional
            The data of new groups, whatever their labels. By default, the fitted data.
        **options
            The model's data options.

        Returns
        -------
        pandas.Series
            By group; −inf if its data are impossible.
        """
        import pandas as pd

        contrast = self._select_contrast(data, options)
        index = pd.Index(contrast.likelihood.grouping.keys, tupleize_cols=False)
        terms = contrast.marginal_kernel.compute_group_terms(self._estimate.values)
        return pd.Series(terms, index.rename(self._specification.effects.group_name))

    def residuals(self, data: Any = None, seed: Seed = 0, **options: Any) -> Any:
        """Compute the family's residuals, given the mean of each group's effects.

        Parameters
        ----------
        data : array_like, Series or DataFrame, optional
            The data of new groups. By default, the fitted data.
        seed : int or numpy.random.Generator, optional
            For the residuals of discrete and censored values, which are randomised.
        **options
            The model's data options.

        Returns
        -------
        ndarray, Series or DataFrame
            Nearly standard normal if the model holds; their spread is smaller in small groups.
        """
        contrast, theta = self._select_contrast(data, options), self._estimate.values
        thetas = contrast.likelihood.expand_effects(theta, self._get_posteriors(contrast).means)
        return contrast.likelihood.sequences.compute_residuals(thetas, create_generator(seed))

    def plot_model(self, group: Any = None) -> "Figure":
        """Plot the groups' effects and the residuals, or the family's figure for one group.

        Parameters
        ----------
        group : label, optional
            A fitted group.

        Returns
        -------
        matplotlib.figure.Figure
        """
        if group is not None:
            return self.select_group(group).plot_model()
        source, residuals = self._source, None
        if isinstance(source, MixedContrast):
            residuals = draw_residuals(source, self._estimate.values, self._posteriors)
        return plot_effects(self._specification, self._posteriors, residuals)

    @cached_property
    def _posteriors(self) -> GroupPosteriors:
        return self._saved_posteriors or GroupPosteriors.compute(
            self._require_contrast("the effects"), self._estimate.values
        )

    @cached_property
    def _posteriors_with_sensitivities(self) -> GroupPosteriors:
        return self._saved_posteriors or self._posteriors.add_sensitivities(
            self._require_contrast("the effects"), self._estimate
        )

    def _get_posteriors(self, contrast: MixedContrast) -> GroupPosteriors:
        if contrast is self._source:
            return self._posteriors
        return GroupPosteriors.compute(contrast, self._estimate.values)

    def _select_contrast(self, data: Any, options: Mapping[str, Any]) -> MixedContrast:
        """Return the contrast of new `data`, or by default that of the fit."""
        given = {name: value for name, value in options.items() if value is not None}
        if data is None:
            if given:
                raise ModelError(f"{format_list(given)} must come with new data.")
            return self._require_contrast("this", "Pass the data.")
        specification, theta = self._specification, self._estimate.values
        if reading := self._time_reading:  # its grid applies only to the fitted step
            is_same_step = given.get("dt") == self._source.details["conditional"].get("dt")
            given["previous_reading"] = reading if is_same_step else replace(reading, grid=None)
        likelihood = GroupedLikelihood.from_data(specification, data, **given)
        sequences = likelihood.sequences.match_scheme(
            self._source.details["scheme"], specification.insert_effects(theta)
        )
        return MixedContrast(replace(likelihood, sequences=sequences), theta)

    def _map_sequences(
        self,
        compute: Callable[[Any, Floats], Any],
        data: Any,
        group: Any,
        options: Mapping[str, Any],
        is_averaged: bool = True,
    ) -> tuple[Any, Any]:
        """Concatenate ``compute(contrast, parameters)`` over the sequences of one group or all.

        It is averaged over the effects given the group's data, or else taken at their mode. The
        first result is the family's contrast of those sequences.
        """
        contrast, theta = self._select_contrast(data, options), self._estimate.values
        sequences, posteriors = contrast.likelihood.sequences, self._get_posteriors(contrast)
        groups, parts = contrast.likelihood.grouping.group_by_sequence, []
        is_selected = groups >= 0 if group is None else groups == posteriors.find_group(group)
        for k in (indices := np.flatnonzero(is_selected)):
            compute_own = partial(compute, sequences.select_sequences(k[None]))
            if not is_averaged:
                mode = posteriors.modes[groups[k]]
                parts.append(compute_own(self._specification.insert_effects(theta, mode)))
                continue
            rule = contrast.marginal_kernel.compute_posterior_rule(theta, groups[k])
            rule = rule[rule[:, -1] > MIN_NODE_WEIGHT]
            results = map(compute_own, self._specification.insert_effects(theta, rule[:, :-1]))
            weights = rule[:, -1] / rule[:, -1].sum()
            parts.append(sum(map(np.multiply, weights, results, strict=True)))
        return sequences.select_sequences(indices), np.concatenate(parts)

    def _create_group_fit(self, index: int, has_uncertainty: bool = True) -> Any:
        source = self._source
        posteriors = self._posteriors_with_sensitivities if has_uncertainty else self._posteriors
        estimate = create_group_estimate(
            self._specification,
            self._estimate,
            posteriors.means[index],
            posteriors.covariances[index],
            0.0 if posteriors.sensitivities is None else posteriors.sensitivities[index],
            has_uncertainty,
        )
        contrast = None
        if isinstance(source, MixedContrast):
            sequences = np.flatnonzero(source.likelihood.grouping.group_by_sequence == index)
            contrast = source.likelihood.sequences.select_sequences(sequences)
        return self._create_family_fit(estimate, contrast)

    def _create_family_fit(self, estimate: Estimate, contrast: ContrastFunction | None) -> Any:
        """Without `contrast`, the result has all the data, or what a file keeps of them."""
        source, model = self._source, self.model._conditional
        if isinstance(source, MixedContrast):
            return model._create_fit(estimate, contrast or source.likelihood.sequences.contrast)
        metadata = ContrastMetadata(
            model,
            self._specification.conditional.space,
            source.nobs,
            None,
            False,
            source.details["conditional"],
        )
        return model._create_fit(estimate, metadata)

    def _get_family_methods(self) -> list[str]:
        if (specification := vars(self).get("_specification")) is None:  # while unpickling
            return []
        fit_type = specification.likelihood_type.fit_type
        return [name for name in dir(fit_type) if name[0] != "_" and not hasattr(Fit, name)]

    def _call_family_method(self, name: str, *args: Any, group: Any = None, **keywords: Any) -> Any:
        if group is None and name not in self._typical_methods:
            raise ModelError(
                f"{name} depends on the random effects. Give group=, or call "
                f"fit.select_group().{name} for effects of 0."
            )
        return getattr(self.select_group(group), name)(*args, **keywords)

    def __getattr__(self, name: str) -> Any:
        if name not in self._get_family_methods():
            return super().__getattr__(name)
        if callable(getattr(self._specification.likelihood_type.fit_type, name)):
            return partial(self._call_family_method, name)
        return getattr(self.select_group(), name)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._get_family_methods()]

    def _get_notes(self) -> list[str]:
        details, name = self._source.details, self._specification.effects.group_name
        groups = f"{details['groups']:,} groups of {name}"
        if not details["has_group_column"]:
            groups = f"{details['groups']:,} sequences, since no column is named {name}"
        notes = [
            *super()._get_notes(),
            f"The effects are integrated over {groups}. The quadrature's error is "
            f"{format_error(details['quadrature_error'])}.",
        ]
        if details["groups"] < MIN_GROUP_COUNT:
            notes.append("With so few groups, the intervals of what varies by group are too short.")
        if count := details["conditional"].get("dropped"):
            notes.append(f"{count} row(s) with a missing covariate were dropped.")
        return notes

    def _run_checks(self) -> list[Check]:
        contrast = self._require_contrast("the checks")
        return run_mixed_checks(contrast, self._estimate.values, self._posteriors)

    def _get_constructor_arguments(self) -> dict[str, Any]:
        arguments = super()._get_constructor_arguments()
        return arguments | {"posteriors": self._posteriors_with_sensitivities}


class MixedSeriesFit(MixedFit):
    """The fit of a model of series with `random=`."""

    _data_keyword: ClassVar[str | None] = None  # by which the family's `forecast` takes new data

    def forecast(
        self, steps: int, uncertainty: bool = False, *, group: Any = None, **options: Any
    ) -> "Forecast":
        """Forecast one group, averaged over its effects.

        Parameters
        ----------
        steps : int
            The number of steps after the last row.
        uncertainty : bool
            Whether to average over the error of the estimates too.
        group : label, optional
            A fitted group. By default a new one, whose effects follow from the data that `options`
            give, or else have their fitted distribution.
        **options
            The keywords of the family's `forecast`.

        Returns
        -------
        Forecast
            With `mean`, `sd`, `quantile`, `cdf` and `sample`.

        Raises
        ------
        ModelError
            If the family's forecast has no state to start from.
        """
        specification, theta = self._specification, self._estimate.values
        if group is not None:
            fit = self._create_group_fit(self._posteriors.find_group(group), bool(uncertainty))
        elif (data := options.get(self._data_keyword or "")) is not None:
            del options[self._data_keyword or ""]
            future = {"future": options.pop("future")} if "future" in options else {}
            if options.get("lengths") is None and options.get("sequences") is None:
                options["lengths"] = [len(data)]
            new_fit = type(self)(self._estimate, self._select_contrast(data, options), self._model)
            if len(new_fit._posteriors.keys) > 1:
                raise ModelError("A forecast continues one group, but the data have several.")
            fit, options = new_fit._create_group_fit(0, bool(uncertainty)), future
        else:
            root = specification.compute_effect_root(theta)
            estimate = create_group_estimate(
                specification, self._estimate, 0 * root[0], root @ root.T, 0.0, bool(uncertainty)
            )
            fit = self._create_family_fit(estimate, None)
        return self._forecast_group(fit, steps, options)

    def _forecast_group(self, fit: Any, steps: int, options: Mapping[str, Any]) -> "Forecast":
        """Average the forecast of the family's `fit` over the distribution of its estimate."""
        return fit.forecast(steps, True, **options)


def format_error(errors: Floats) -> str:
    """Format the largest of errors that are in standard errors."""
    if np.isnan(error := errors.max()):
        return "unknown"
    return f"{'under 0.001' if error < 0.001 else f'about {error:.2g}'} standard errors"
