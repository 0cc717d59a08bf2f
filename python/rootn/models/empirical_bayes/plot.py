"""Plots the prior, the marginal fit and the decision boundary."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rootn.arrays import Floats
from rootn.models.empirical_bayes.checks import draw_units, simulate_like
from rootn.models.empirical_bayes.estimator import create_rule
from rootn.models.empirical_bayes.family import ObservationFamily, Units, Y
from rootn.models.empirical_bayes.link_function import LAMBDA
from rootn.models.empirical_bayes.marginal import MarginalEstimate
from rootn.models.empirical_bayes.posterior import summarize_posterior
from rootn.models.empirical_bayes.priors import Atoms, Prior, SpikeAndSlab
from rootn.models.empirical_bayes.rule import Rule
from rootn.results.plotting import add_legend, create_figure, escape_text
from rootn.validation import validate_float

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


SIMULATION_SIZE = 200_000  # observations that estimate the fitted marginal distribution
MAX_GROUPS = 6  # rows of panels


def plot_groups(
    family: ObservationFamily,
    keys: Sequence[Any],
    estimates: Sequence[Prior | MarginalEstimate],
    groups: Sequence[Units] | None,
    threshold: float | None,
    covariates: Any,
) -> "Figure":
    """Draw a row of panels for each key. `groups` is None for a fit without data."""
    threshold = None if threshold is None else validate_float("threshold", threshold)
    panel_count = 1 + isinstance(estimates[0], Prior) + (groups is not None)
    rng = np.random.default_rng(0)
    rows = []
    for k, (key, estimate) in enumerate(zip(keys, estimates, strict=True)):
        units = None if groups is None else groups[k]
        columns = None if units is None else draw_units(units, SIMULATION_SIZE, rng)
        if isinstance(estimate, MarginalEstimate):
            unit_covariates = estimate.identity.covariates
        elif covariates is None and columns and len(columns[Y]):
            unit_covariates = {
                n: float(np.sort(columns[n])[len(columns[n]) // 2]) for n in family.covariates
            }
        else:
            unit_covariates = family.read_unit_covariates(covariates)
        rule = (
            None if threshold is None else create_rule(family, estimate, threshold, unit_covariates)
        )
        rows.append((key, estimate, units, columns, unit_covariates, rule))

    figure = create_figure(3.8 * panel_count, 3.2 * len(keys))
    grid = figure.subplots(len(keys), panel_count, squeeze=False)
    for panels, (key, estimate, units, columns, unit_covariates, rule) in zip(
        grid, rows, strict=True
    ):
        if isinstance(estimate, Prior):
            _plot_prior(panels[0], estimate, family, threshold)
        if units is not None and columns and len(columns[Y]):
            _plot_marginal(panels[-2], estimate, units, columns, rng)
        _plot_decision(panels[-1], estimate, family, unit_covariates, rule, rng)
        if key is not None:
            panels[0].set_title(f"{escape_text(key)}: {panels[0].get_title().lower()}")
    add_legend(figure)
    return figure


def _plot_prior(
    axes: "Axes", prior: Prior, family: ObservationFamily, threshold: float | None
) -> None:
    if isinstance(prior, Atoms):
        axes.stem(prior.atoms, prior.weights, basefmt=" ")
    else:
        continuous_part = prior.slab if isinstance(prior, SpikeAndSlab) else prior
        low, high = continuous_part._approximate_quantiles([0.005, 0.995])
        values = np.linspace(low, high, 600)
        density = prior._public_object.pdf(values)
        axes.fill_between(values, density, alpha=0.3)
        axes.plot(values, density)
        axes.set_ylim(top=1.1 * density[3:-3].max())  # A density may be infinite at a bound.
    if isinstance(prior, SpikeAndSlab):
        axes.axvline(0, color="C1", label=f"P(0) = {prior.null_probability:.3g}")
    if threshold is not None:
        axes.axvline(threshold, color="C3", linestyle="--", linewidth=1)
    label = "probability" if isinstance(prior, Atoms) else "density"
    axes.set_ylim(bottom=0)
    axes.set(title="Prior", xlabel=escape_text(family.name), ylabel=label)


def _plot_marginal(
    axes: "Axes",
    estimate: Prior | MarginalEstimate,
    units: Units,
    columns: Mapping[str, Floats],
    rng: np.random.Generator,
) -> None:
    x = columns[Y]
    low, high = np.quantile(x, [0.0005, 0.9995] if len(x) < 1e4 else [0.002, 0.998])
    bin_count = int(np.clip(2 * len(x) ** 0.4, 6, 60))
    if units.family.distribution.is_discrete:
        step = np.ceil((high - low + 1) / bin_count)
        edges = np.arange(np.floor(low) - 0.5, high + step + 1, step)
    else:
        margin = (high - low) / 10 or 1
        edges = np.linspace(
            max(low - margin, units.family.distribution.support.lower), high + margin, bin_count
        )
    axes.stairs(np.histogram(x, edges)[0] / len(x), edges, fill=True, color="0.8", label="data")
    if isinstance(estimate, Prior):
        simulated = simulate_like(units, estimate, columns, 1 + SIMULATION_SIZE // len(x), rng)
        fractions = np.histogram(simulated, edges)[0] / simulated.size
        axes.plot((edges[1:] + edges[:-1]) / 2, fractions, ".-", markersize=4, label="fitted")
    axes.set(title="Marginal distribution", xlabel="observation", ylabel="fraction of units")


def _plot_decision(
    axes: "Axes",
    estimate: Prior | MarginalEstimate,
    family: ObservationFamily,
    covariates: Mapping[str, float],
    rule: Rule | None,
    rng: np.random.Generator,
) -> None:
    if isinstance(estimate, Prior):
        values = estimate._approximate_quantiles(np.linspace(0.002, 0.998, 5000))
        simulated = family.distribution.sample({**covariates, LAMBDA: values}, values.shape, rng)
        span = list(np.quantile(simulated, [0.001, 0.999]))
    else:
        span = list(estimate.compute_quantiles([0.001, 0.999]))
    if rule is not None and rule.cutoff is not None:
        margin = (span[1] - span[0]) / 10 + 2 * family.distribution.is_discrete
        span += [rule.cutoff - margin, rule.cutoff + margin]
    low, high = family.get_support_bounds({**covariates, LAMBDA: family.typical_value})
    x = np.linspace(max(min(span), low), min(max(span), high), 300)
    x = np.unique(np.round(x)) if family.distribution.is_discrete else x[1:-1]

    style = "o-" if family.distribution.is_discrete and len(x) < 40 else "-"
    if isinstance(estimate, Prior):
        log_likelihoods = family.create_log_likelihoods_at(x, covariates)
        posterior = summarize_posterior(
            log_likelihoods, estimate, ["mean", "lower", "upper"], tail=0.025
        )
        axes.plot(x, posterior["mean"], style, markersize=4, label="posterior mean")
        axes.fill_between(
            x, posterior["lower"], posterior["upper"], alpha=0.2, label="95% interval"
        )
    else:
        axes.plot(
            x, estimate.estimate_means(family, x), style, markersize=4, label="posterior mean"
        )
    if rule is not None:
        axes.axhline(rule.threshold, color="C3", linestyle="--", linewidth=1)
        transform = axes.get_xaxis_transform()
        axes.fill_between(
            x,
            rule(x),
            step="mid",
            transform=transform,
            color="C3",
            alpha=0.1,
            lw=0,
            label="exceeds",
        )
    covariate_text = "".join(f", {name} = {value:.3g}" for name, value in covariates.items())
    title = "Shrinkage" if rule is None else "Decision"
    axes.set(
        title=escape_text(title + covariate_text),
        xlabel="observation",
        ylabel=escape_text(family.name),
    )
