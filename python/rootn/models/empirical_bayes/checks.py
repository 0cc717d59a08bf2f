"""Diagnostics of a fitted prior: the marginal fit, and dependence on the units' precision.

Both rank each unit's observation among observations simulated from the fit with that unit's
covariates. If the model holds, the ranks are uniform and independent of the covariates.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from rootn.arrays import Floats
from rootn.models.empirical_bayes.estimator import PriorEstimate
from rootn.models.empirical_bayes.family import Units, Y
from rootn.models.empirical_bayes.link_function import LAMBDA
from rootn.models.empirical_bayes.priors import Prior
from rootn.results.check import SIGNIFICANCE_LEVEL, Check

MAX_UNITS = 20_000  # more are subsampled, or negligible misfit would be significant
DRAW_COUNT = 49  # per unit, which gives 50 possible ranks
MAX_SIMULATED_MEAN = 1e12  # NumPy cannot draw counts with an arbitrarily large mean
RANK_TOLERANCE = 1e-8  # drops collinear regressors
DEGREE = 8  # of the polynomials that test uniformity


def run_prior_checks(
    groups: Sequence[Units], prior_estimates: Sequence[PriorEstimate]
) -> list[Check]:
    rng = np.random.default_rng(20_240_229)
    total = sum(units.nobs for units in groups)
    ranks, midranks = [], []
    for units, prior_estimate in zip(groups, prior_estimates, strict=True):
        if isinstance(prior_estimate.estimate, Prior):
            columns = draw_units(units, MAX_UNITS * units.nobs / max(total, 1), rng)
            ranks.append(_compute_ranks(units, prior_estimate.estimate, columns, rng))
            midranks.append([_compute_midranks(columns[name]) for name in units.family.covariates])
    if sum(map(len, ranks)) < 2:
        return []
    scores = _create_orthonormal_polynomials()[np.concatenate(ranks)]
    checks = [_check_marginal_fit(scores)]
    covariates = [np.concatenate(by_group) for by_group in zip(*midranks, strict=True)]
    if any(column.any() for column in covariates):
        checks.append(_check_precision_dependence(scores, covariates, groups[0].family.name))
    return checks


def draw_units(units: Units, max_count: float, rng: np.random.Generator) -> dict[str, Floats]:
    """Return the columns of up to about `max_count` noisy units, repeated by their weights."""
    counts = units.unique_weights
    repeats = np.floor(counts + rng.random(len(counts))).astype(np.int64)
    if repeats.sum() > max_count:
        repeats = rng.binomial(repeats, max_count / repeats.sum())
    return {name: np.repeat(column, repeats) for name, column in units.unique_columns.items()}


def simulate_like(
    units: Units,
    prior: Prior,
    columns: Mapping[str, Floats],
    draw_count: int,
    rng: np.random.Generator,
) -> Floats:
    """Simulate (draw_count, units) observations under `prior`, with the units' covariates."""
    shape = draw_count, len(columns[Y])
    values = prior.rvs(shape, rng)
    if not units.family.link.is_identity and units.family.distribution.is_discrete:
        values = np.minimum(values, MAX_SIMULATED_MEAN)
    return units.family.distribution.sample({**columns, LAMBDA: values}, shape, rng)


def _compute_ranks(
    units: Units, prior: Prior, columns: Mapping[str, Floats], rng: np.random.Generator
) -> np.ndarray:
    """Rank each observation from 0 to DRAW_COUNT, with ties broken at random."""
    simulated = simulate_like(units, prior, columns, DRAW_COUNT, rng)
    ties = (simulated == columns[Y]).sum(axis=0)
    return (simulated < columns[Y]).sum(axis=0) + rng.integers(ties + 1)


def _compute_midranks(covariate: Floats) -> Floats:
    """Return the mid-ranks, scaled to (−1/2, 1/2)."""
    _, inverse, counts = np.unique(covariate, return_inverse=True, return_counts=True)
    return ((np.cumsum(counts) - counts / 2) / max(len(covariate), 1) - 0.5)[inverse]


def _create_orthonormal_polynomials() -> Floats:
    """Return (ranks, DEGREE) polynomials that are uncorrelated, with mean 0 and variance 1."""
    powers = np.polynomial.legendre.legvander(np.linspace(-1, 1, DRAW_COUNT + 1), DEGREE)
    return np.linalg.qr(powers)[0][:, 1:] * np.sqrt(DRAW_COUNT + 1)


def _check_marginal_fit(scores: Floats) -> Check:
    """Run Neyman's smooth test of uniform ranks."""
    statistic = float(len(scores) * (scores.mean(axis=0) ** 2).sum())
    return _create_chi_square_check(
        "marginal_fit",
        statistic,
        DEGREE,
        "the observations against the fitted marginal distribution",
        "The fit cannot produce these observations. If the prior is conjugate or given, use "
        "rn.SmoothNPMLE(). If it is not, the distribution is wrong: the stated errors may be too "
        "large, or the observations rounded or selected. See fit.plot().",
    )


def _check_precision_dependence(scores: Floats, covariates: list[Floats], name: str) -> Check:
    """Regress the ranks' location and spread on each covariate's mid-rank and its square."""
    design = np.column_stack([column**power for column in covariates for power in (1, 2)])
    basis, singular_values, _ = np.linalg.svd(design - design.mean(axis=0), full_matrices=False)
    basis = basis[:, singular_values > RANK_TOLERANCE * singular_values[0]]
    return _create_chi_square_check(
        "precision_dependence",
        float(((basis.T @ scores[:, :2]) ** 2).sum()),
        2 * basis.shape[1],
        f"whether the level or the spread of {name} changes with the covariates",
        "Precise and imprecise units differ, so one prior shrinks some towards the wrong value. "
        "Fit again with groups= set to bands of precision.",
    )


def _create_chi_square_check(
    name: str, statistic: float, df: int, subject: str, advice: str
) -> Check:
    from scipy.special import chdtrc

    p_value = float(chdtrc(df, statistic))
    message = f"χ² on {df} degrees of freedom (p = {p_value:.2g}) for {subject}."
    return Check(
        name,
        statistic,
        p_value < SIGNIFICANCE_LEVEL,
        f"{message} {advice}" if p_value < SIGNIFICANCE_LEVEL else message,
    )
