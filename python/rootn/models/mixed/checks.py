"""Diagnostics of the random effects, and their plot."""

from statistics import NormalDist
from typing import TYPE_CHECKING

import numpy as np

from rootn.arrays import Floats
from rootn.models.mixed.contrast import MixedContrast
from rootn.models.mixed.posterior import GroupPosteriors, compute_roots
from rootn.models.mixed.specification import MixedSpecification
from rootn.results.check import RESIDUAL_SEED, SIGNIFICANCE_LEVEL, Check
from rootn.results.plotting import MAX_POINTS, create_figure, escape_text, plot_normal_qq

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MIN_GROUP_COUNT = 10  # with fewer, the intervals of effects between groups are too short
MIN_DISPERSION_ERROR = 0.1  # a smaller error of the residuals' variance is harmless
MAX_LABELLED_GROUPS = 30


def run_mixed_checks(
    contrast: MixedContrast, theta: Floats, posteriors: GroupPosteriors
) -> list[Check]:
    count = len(posteriors.keys)
    checks = [
        Check.create(
            "groups",
            count,
            count < MIN_GROUP_COUNT,
            f"There are {count:,} groups.",
            "The intervals of the effects' parameters and of the intercepts are then too short. "
            "With so few, consider the group as a factor in a design formula.",
        ),
        _check_effects(contrast.specification, theta, posteriors),
    ]
    if (residuals := draw_residuals(contrast, theta, posteriors)) is not None:
        checks.append(_check_dispersion(residuals))
    return checks


def draw_residuals(
    contrast: MixedContrast, theta: Floats, posteriors: GroupPosteriors
) -> Floats | None:
    """Return the residuals at one draw of the effects. Those at their means would be too small."""
    likelihood, rng = contrast.likelihood, np.random.default_rng(RESIDUAL_SEED)
    if not likelihood.sequences.has_residuals:
        return None
    noise = np.matvec(
        compute_roots(posteriors.covariances), rng.standard_normal(posteriors.means.shape)
    )
    thetas = likelihood.expand_effects(theta, posteriors.means + noise)
    residuals = np.ravel(likelihood.sequences.compute_residuals(thetas, rng))
    return residuals[np.isfinite(residuals)]


def _check_effects(
    specification: MixedSpecification, theta: Floats, posteriors: GroupPosteriors
) -> Check:
    """Compare the posterior means with the effects' spread, which is conservative: they shrink."""
    variances = (specification.compute_effect_root(theta) ** 2).sum(axis=1)
    scores = np.abs(posteriors.means) / np.sqrt(np.where(variances > 0, variances, 1))
    group, effect = map(int, np.unravel_index(scores.argmax(), scores.shape))
    limit = NormalDist().inv_cdf(1 - SIGNIFICANCE_LEVEL / 2 / scores.size)
    return Check.create(
        "effects",
        scores.max(),
        scores.max() > limit,
        f"The most extreme effect is {specification.effects.names[effect]} of "
        f"{posteriors.keys[group]!r}, at {scores.max():.3g} standard deviations; by chance it "
        f"stays below {limit:.3g}.",
        "The effects are not normal. Check that group's data, or add a covariate of the groups.",
    )


def _check_dispersion(residuals: Floats) -> Check:
    ratio = float(np.mean(residuals**2))
    margin = NormalDist().inv_cdf(1 - SIGNIFICANCE_LEVEL / 2) * (2 / len(residuals)) ** 0.5
    return Check.create(
        "dispersion",
        ratio,
        abs(ratio - 1) > max(margin, MIN_DISPERSION_ERROR),
        f"Given the effects, the residuals' mean square is {ratio:.3g}; the model implies 1.",
        "The spread within groups does not fit. Try another distribution, or a random slope.",
    )


def plot_effects(
    specification: MixedSpecification, posteriors: GroupPosteriors, residuals: Floats | None
) -> "Figure":
    """Plot the sorted effects with ±2 standard deviations, and the residuals."""
    names, group_name = specification.effects
    panel_count, count = len(names) + (residuals is not None), len(posteriors.keys)
    figure = create_figure(1 + 3.5 * panel_count, 4.5)
    panels = figure.subplots(1, panel_count, squeeze=False)[0]
    ranks = np.unique(np.linspace(0, count - 1, MAX_POINTS).astype(int))
    for j, (axes, name) in enumerate(zip(panels, names, strict=False)):
        groups = np.argsort(posteriors.means[:, j])[ranks]
        means, widths = posteriors.means[groups, j], 2 * posteriors.sds[groups, j]
        axes.hlines(ranks, means - widths, means + widths, color="C0", alpha=0.5)
        axes.plot(means, ranks, ".", color="C0")
        axes.axvline(0, color="0.3", linewidth=0.8)
        axes.set(xlabel=escape_text(name), ylabel=escape_text(group_name), title="Effects ± 2 sd")
        if count <= MAX_LABELLED_GROUPS:
            axes.set_yticks(ranks, [escape_text(posteriors.keys[group]) for group in groups])
    if residuals is not None:
        plot_normal_qq(panels[-1], residuals)
    return figure
