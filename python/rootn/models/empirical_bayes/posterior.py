"""Posterior summaries of each unit under a given prior."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from rootn._native import empirical_bayes as native
from rootn.arrays import Floats
from rootn.formula import compile_tape, evaluate
from rootn.models.empirical_bayes.family import IMPOSSIBLE, Units
from rootn.models.empirical_bayes.link_function import LAMBDA, THETA, LinkFunction
from rootn.models.empirical_bayes.log_likelihoods import UnitLogLikelihoods
from rootn.models.empirical_bayes.priors import (
    Atoms,
    ContinuousPrior,
    NormalMixture,
    Prior,
    SpikeAndSlab,
)

# P(λ > c), P(λ ≤ c), E(λ − c)₊ and E(c − λ)₊. Request them together, like INTERVAL_OUTPUTS.
DECISION_OUTPUTS = ("above", "below", "excess", "shortfall")
INTERVAL_OUTPUTS = ("lower", "upper")
# With more components, sorting the units pays, since adjacent lanes then skip the same components.
MAX_UNSORTED_COMPONENTS = 100
UNINFORMATIVE_SD = 1e140  # a normal likelihood this wide leaves the prior unchanged


def summarize_posterior(
    log_likelihoods: UnitLogLikelihoods,
    prior: Prior,
    outputs: Sequence[str],
    threshold: float = math.nan,
    tail: float = math.nan,
) -> dict[str, Floats]:
    """Compute `outputs` for each row.

    They are any of "log_marginal", "mean", "sd", DECISION_OUTPUTS for `threshold`, and the
    quantiles "lower" and "upper" that leave probability `tail` on each side.
    """
    n = len(log_likelihoods)
    summary: dict[str, Floats] = {name: np.empty(n) for name in outputs}
    if not n:
        return summary
    if isinstance(prior, SpikeAndSlab):
        return _summarize_spike_and_slab(log_likelihoods, prior, outputs, threshold, tail)
    if log_likelihoods.is_normal(LinkFunction()) and (components := prior._get_normal_components()):
        x, s = log_likelihoods.columns.values()
        if len(components[0]) > MAX_UNSORTED_COMPONENTS:
            order = np.argsort(x)
            native.normal_posterior(x[order], s[order], *components, threshold, tail, summary)
            for column in summary.values():
                column[order] = column.copy()
        else:
            native.normal_posterior(x, s, *components, threshold, tail, summary)
        if "log_marginal" in summary:
            summary["log_marginal"] += np.log(s)
    elif isinstance(prior, Atoms):
        tape = compile_tape(
            (LAMBDA,), tuple(log_likelihoods.columns), row_outputs=(log_likelihoods.kernel,)
        )
        columns = list(log_likelihoods.columns.values())
        native.atom_posterior(
            tape, columns, n, prior.atoms, prior.weights, threshold, tail, summary
        )
    elif isinstance(prior, ContinuousPrior):
        link, table = prior._link, prior._log_density_table
        kernel, names, columns = log_likelihoods.reparameterize(link)
        tape = compile_tape(names, (THETA,), row_outputs=(kernel, link.value_expr))
        shapes, threshold_theta = log_likelihoods.get_shapes(link), float(link.to_theta(threshold))
        native.density_posterior(
            tape,
            columns,
            *shapes[:2],
            table.edges,
            table.values,
            threshold_theta,
            threshold,
            tail,
            summary,
        )
        if "lower" in summary:
            summary["lower"] = link.to_value(summary["lower"])
            summary["upper"] = link.to_value(summary["upper"])
            if isinstance(prior, NormalMixture) and not link.is_identity:
                _extend_to_bounds(summary, log_likelihoods, link)
    return summary


def _summarize_spike_and_slab(
    log_likelihoods: UnitLogLikelihoods,
    prior: SpikeAndSlab,
    outputs: Sequence[str],
    threshold: float,
    tail: float,
) -> dict[str, Floats]:
    """Combine the posterior under the slab with the atom at 0."""
    slab_outputs = ({"log_marginal", "mean"} | set(outputs)) - set(INTERVAL_OUTPUTS)
    summary = summarize_posterior(log_likelihoods, prior.slab, list(slab_outputs), threshold)
    log_null = math.log(prior.null_probability) + log_likelihoods.evaluate_at(0.0)
    log_slab = math.log1p(-prior.null_probability) + summary["log_marginal"]
    log_maximum = np.fmax(log_null, log_slab)
    p_null, p_slab = np.exp(log_null - log_maximum), np.exp(log_slab - log_maximum)
    total = p_null + p_slab
    p_null /= total
    p_slab /= total
    if "log_marginal" in outputs:
        summary["log_marginal"] = log_maximum + np.log(total)
    if "sd" in outputs:
        summary["sd"] = np.sqrt(p_slab * (summary["sd"] ** 2 + p_null * summary["mean"] ** 2))
    for name, null_value in _summarize_exact_value(0.0, threshold).items():
        if name in outputs:
            summary[name] = p_slab * summary[name] + p_null * null_value
    if "lower" in outputs:
        summary |= summarize_posterior(
            log_likelihoods, prior._interval_prior, INTERVAL_OUTPUTS, tail=tail
        )
        np.minimum(summary["lower"], 0, out=summary["lower"], where=p_null > tail)
        np.maximum(summary["upper"], 0, out=summary["upper"], where=p_null > tail)
    return {name: summary[name] for name in outputs}


def _summarize_exact_value(value: Any, threshold: float) -> dict[str, Any]:
    """Return the outputs that are expectations, if λ is known to equal `value`."""
    return {
        "mean": value,
        "above": value > threshold,
        "below": value <= threshold,
        "excess": np.maximum(value - threshold, 0),
        "shortfall": np.maximum(threshold - value, 0),
    }


def _extend_to_bounds(
    summary: dict[str, Floats], log_likelihoods: UnitLogLikelihoods, link: LinkFunction
) -> None:
    """Extend an interval to a bound that the likelihood does not exclude, as for a count of 0.

    A prior on the log or logit scale has no mass on the bound itself.
    """
    flat_side = log_likelihoods.get_shapes(link).flat_side
    for name, direction, bound in (("lower", -1, link.lower), ("upper", 1, link.upper)):
        if math.isfinite(bound):
            summary[name][flat_side == direction] = bound


def summarize_units(
    units: Units,
    prior: Prior,
    outputs: Sequence[str],
    threshold: float = math.nan,
    tail: float = math.nan,
) -> dict[str, Floats]:
    """Summarise all rows. An uninformative unit has the prior, and an exact one its own value."""
    summarize = partial(
        summarize_posterior, prior=prior, outputs=outputs, threshold=threshold, tail=tail
    )
    noisy_summary = summarize(units.log_likelihoods, outputs=["mean", *outputs])
    _reject_impossible(units, np.isnan(noisy_summary["mean"]))
    summary = {name: units.expand_to_rows(noisy_summary[name]) for name in outputs}
    if units.is_uninformative.any():
        prior_summary = summarize(UnitLogLikelihoods.from_normal([0], [UNINFORMATIVE_SD])) | {
            "mean": prior.mean(),
            "sd": prior.std(),
        }
        for name in outputs:
            summary[name][units.is_uninformative] = prior_summary[name]
    if units.is_exact.any():
        family = units.family
        columns = {name: column[units.is_exact] for name, column in units.columns.items()}
        value = family.compute_unit_mles(family.create_log_likelihoods(columns))
        exact_summary = _summarize_exact_value(value, threshold) | {"sd": 0}
        for name in outputs:
            summary[name][units.is_exact] = exact_summary.get(name, value)
    return summary


def compute_marginal_loglik(units: Units, prior: Prior) -> float:
    """Compute the marginal log-likelihood of the noisy rows."""
    log_marginals = summarize_posterior(units.log_likelihoods, prior, ["log_marginal"])[
        "log_marginal"
    ]
    log_marginals += evaluate([units.family.constant], units.unique_columns)[0]
    weights = units.unique_weights
    _reject_impossible(units, ~(log_marginals > IMPOSSIBLE) & (weights > 0))
    return float(np.where(weights > 0, log_marginals, 0) @ weights)


def _reject_impossible(units: Units, is_impossible: np.ndarray) -> None:
    units.reject_rows(
        is_impossible,
        "which is impossible under the prior. Use rn.SmoothNPMLE(), which excludes no value.",
    )
