"""Diagnostics of a switching autoregression."""

from rootn.diagnostics.residuals import check_residuals
from rootn.models.markov.autoregression.decoder import RegimeDecoder
from rootn.models.markov.discrete.checks import check_primitivity, check_visits
from rootn.results.check import RESIDUAL_SEED, Check


def run_switching_checks(decoder: RegimeDecoder) -> list[Check]:
    residual_checks = check_residuals(
        decoder.compute_normal_scores(RESIDUAL_SEED),
        "The innovations are not normal. Try switching_variance=True, or more regimes.",
        "Some dependence is left unexplained. Try a higher order, or a switching variance.",
    )
    if decoder.specification.n_states == 1:
        return residual_checks
    P = decoder.compute_mean_transitions()
    return [check_primitivity(P), check_visits(decoder, P), *residual_checks]
