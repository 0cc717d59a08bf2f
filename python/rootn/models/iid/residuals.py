"""Normal scores of observations under a fitted distribution."""

import numpy as np

from rootn.arrays import Floats, Seed
from rootn.distributions.branch_cut import jitter_angles_on_cut
from rootn.models.iid.empirical_distribution import compute_normal_score
from rootn.models.iid.observations import Observations
from rootn.models.iid.specification import IIDSpecification
from rootn.validation import create_generator


def compute_normal_scores(
    specification: IIDSpecification, theta: Floats, data: Observations, seed: Seed = 0
) -> Floats:
    """Compute Φ⁻¹(F(y)) as (rows, columns). It is randomised where F jumps or y is censored."""
    values, rng = {**specification.space.to_dict(theta), **data.covariates}, create_generator(seed)
    specification.distribution.validate_arguments(values, data.format_row_label)
    scores = np.empty(data.y.shape)
    distributions = specification.distribution.get_conditional_marginals(data.values, values)
    for j, distribution in enumerate(distributions):
        y = jitter_angles_on_cut(distribution, data.y[:, j], values, rng)
        low, high = data.intervals or (y, y)
        cdf, sf = distribution.cdf(high, values), distribution.sf(high, values)
        if data.intervals or distribution.is_discrete or distribution.has_atom_at_zero:
            lower_cdf = np.where(
                low == high, distribution.cdf_left_limit(low, values), distribution.cdf(low, values)
            )
            offset = rng.random(len(data)) * (cdf - lower_cdf)
            cdf, sf = cdf - offset, sf + offset
        scores[:, j] = compute_normal_score(cdf, sf)
    return scores
