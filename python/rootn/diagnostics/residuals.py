"""Checks of residuals that are independent and standard normal under a correct model.

In a long series any approximation is significant, so a departure must also exceed a threshold.
"""

import math
from statistics import NormalDist
from typing import Any

import numpy as np

from rootn.arrays import Floats
from rootn.results.check import SIGNIFICANCE_LEVEL, Check

MIN_RESIDUAL_COUNT = 20  # the kurtosis test is not valid for fewer
# Smaller departures from a standard normal distribution hardly affect intervals or forecasts.
MAX_SD_ERROR, MAX_SKEWNESS, MAX_EXCESS_KURTOSIS, MAX_CORRELATION = 0.1, 0.25, 0.4, 0.04
MAX_LAG, MIN_RESIDUALS_PER_LAG = 10, 5  # the usual rule for a Ljung–Box test: min(10, n/5) lags
MAX_RESIDUAL = 6  # larger ones are clipped, so that an outlier cannot dominate a correlation


def check_residuals(residuals: Any, normality_remedy: str, dependence_remedy: str) -> list[Check]:
    """Run the checks `normality` and `dependence`, if there are enough residuals."""
    table = np.asarray(residuals, dtype=float).reshape(len(residuals), -1)
    table = table[:, np.isfinite(table).sum(axis=0) >= MIN_RESIDUAL_COUNT]
    return (
        [check_normality(table, normality_remedy), check_dependence(table, dependence_remedy)]
        if table.size
        else []
    )


def check_normality(residuals: Floats, remedy: str) -> Check:
    """Test each column's standard deviation and, by D'Agostino's tests, skewness and kurtosis."""
    from scipy.stats import kurtosistest, skewtest

    critical_value = NormalDist().inv_cdf(1 - SIGNIFICANCE_LEVEL / 6 / residuals.shape[1])
    outcomes = []
    for column in residuals.T:
        values = column[np.isfinite(column)]
        sd, z = values.std(), (values - values.mean()) / values.std()
        skew, excess = float(np.mean(z * z * z)), float(np.mean((z * z) ** 2)) - 3
        z_scores = np.abs(
            [math.log(sd) * math.sqrt(2 * len(z)), skewtest(z)[0], kurtosistest(z)[0]]
        )
        is_material = np.abs([sd - 1, skew, excess]) > [
            MAX_SD_ERROR,
            MAX_SKEWNESS,
            MAX_EXCESS_KURTOSIS,
        ]
        outcomes.append(
            (((z_scores > critical_value) & is_material).any(), z_scores.max(), sd, skew, excess)
        )
    warns, statistic, sd, skew, excess = max(outcomes)
    return Check.create(
        "normality",
        statistic,
        warns,
        f"The residuals have sd {sd:.3g}, skewness {skew:.2g} and excess kurtosis {excess:.2g}: up "
        f"to {statistic:.3g} standard errors from a standard normal distribution's.",
        remedy,
    )


def check_dependence(residuals: Floats, remedy: str) -> Check:
    """Run Ljung–Box tests on each column of (n, m) and on its absolute values. NaN is missing."""
    from scipy.special import chdtri

    lags = np.arange(1, min(MAX_LAG, len(residuals) // MIN_RESIDUALS_PER_LAG) + 1)
    critical_value = chdtri(len(lags), SIGNIFICANCE_LEVEL / 2 / residuals.shape[1])
    outcomes = []
    for column in np.clip(residuals.T, -MAX_RESIDUAL, MAX_RESIDUAL, order="C"):
        is_observed = np.isfinite(column)
        pair_counts = np.array(
            [max(np.count_nonzero(is_observed[k:] & is_observed[:-k]), 1) for k in lags]
        )
        for label, series in (("residuals", column), ("absolute residuals", np.abs(column))):
            z = np.where(is_observed, series - series[is_observed].mean(), 0)
            z /= math.sqrt(z @ z / is_observed.sum()) or 1
            correlations = np.array([z[k:] @ z[:-k] for k in lags]) / pair_counts
            k = int(np.abs(correlations).argmax())
            statistic = float(pair_counts @ correlations**2)
            warns = statistic > critical_value and abs(correlations[k]) > MAX_CORRELATION
            outcomes.append((warns, statistic, label, correlations[k], lags[k]))
    warns, statistic, label, correlation, lag = max(outcomes)
    return Check.create(
        "dependence",
        statistic,
        warns,
        f"The {label} have a Ljung–Box statistic of {statistic:.3g} over {len(lags)} lags, with a "
        f"correlation of {correlation:.2g} at lag {lag}.",
        remedy,
    )
