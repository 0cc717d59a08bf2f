"""Finds the range of λ on which a distribution is defined, within the declared bounds."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rootn.arrays import Bools, Floats
from rootn.core.roots import narrow_brackets
from rootn.distributions.density import Density
from rootn.distributions.symbolic import SymbolicDistribution
from rootn.formula import evaluate
from rootn.models.empirical_bayes.link_function import LAMBDA, LinkFunction

_PROBE_MAGNITUDES = np.geomspace(1e-3, 16, 30)  # the bounds that formulas imply are small numbers
BOUND_DECIMALS = 10  # a bound is located to 64**-8 of a probe interval, and rounded to be exact


def find_valid_range(
    distribution: SymbolicDistribution, link: LinkFunction, covariates: Sequence[str]
) -> LinkFunction:
    """Narrow the bounds of `link` to where, say, `log(k)` is finite or `p * z` a probability."""
    probes = np.concatenate([-_PROBE_MAGNITUDES[::-1], _PROBE_MAGNITUDES])
    probes = probes[(link.lower < probes) & (probes < link.upper)]
    valid = np.flatnonzero(_is_defined(distribution, probes, covariates))
    if not len(valid):
        return link
    bounds = [link.lower, link.upper]
    for k, (last_valid, first_invalid) in enumerate(
        [(valid[0], valid[0] - 1), (valid[-1], valid[-1] + 1)]
    ):
        if 0 <= first_invalid < len(probes):
            inside, _ = narrow_brackets(
                lambda points: ~_is_defined(distribution, points, covariates),
                probes[last_valid],
                probes[first_invalid],
                max_iterations=8,
                section_count=64,
            )
            bounds[k] = round(float(inside), BOUND_DECIMALS) + 0.0
    return LinkFunction(*bounds)


def _is_defined(
    distribution: SymbolicDistribution, values: Floats, covariates: Sequence[str]
) -> Bools:
    if distribution.public_type is Density:
        low, high = distribution.support.lower, distribution.support.upper
        y = LinkFunction(low, high).to_value(
            np.array([-30, -2.3, -0.7, 0.3, 1.3, 2.9, 30])[:, None]
        )
        inputs: dict[str, Any] = {**dict.fromkeys(covariates, 1.0), LAMBDA: values}
        log_densities = distribution.logpdf(y.round() if distribution.is_discrete else y, inputs)
        return np.asarray(np.isfinite(log_densities).any(axis=0))
    # λ must be valid for covariates from nearly 0 to 1, such as a background rate or a fraction.
    inputs = {**dict.fromkeys(covariates, np.array([[1e-12], [1.0]])), LAMBDA: values}
    tests = [
        argument.range.contains(argument.expr)
        for argument in distribution.arguments
        if LAMBDA in argument.expr.names
    ]
    return np.asarray(evaluate(tests, inputs).reshape(-1, len(values)).all(axis=0))
