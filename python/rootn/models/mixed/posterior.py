"""The distribution of each group's effects given its data, and estimates for one group."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from rootn.arrays import Floats
from rootn.core.estimate import Estimate, EstimatorResult
from rootn.errors import DataError, format_list, suggest_name
from rootn.models.mixed.contrast import MixedContrast
from rootn.models.mixed.specification import MixedSpecification
from rootn.serialization import Serializable, register

if TYPE_CHECKING:
    import pandas as pd

SENSITIVITY_STEP = 0.01  # in standard errors; far above the quadrature's error, and nearly linear


@register("mixed.GroupPosteriors", "keys", "modes", "means", "covariances", "sensitivities")
@dataclass(frozen=True, eq=False)
class GroupPosteriors(Serializable):
    """For G groups, q effects and p parameters, with the parameters at their estimates."""

    keys: Sequence[Any]
    modes: Floats  # (G, q): the most probable node
    means: Floats  # (G, q)
    covariances: Floats  # (G, q, q)
    sensitivities: Floats | None = None  # (G, q, p): the derivatives of `means`

    @classmethod
    def compute(cls, contrast: MixedContrast, theta: Floats) -> GroupPosteriors:
        """Integrate each group at `theta`."""
        keys, count = contrast.likelihood.grouping.keys, len(contrast.specification.effects.names)
        table = contrast.marginal_kernel.summarize_posteriors(theta).reshape(len(keys), -1, count)
        for group in np.flatnonzero(np.isnan(table[:, 0, 0]))[:1]:
            raise DataError(
                f"The data of the group {keys[group]!r} are impossible at the estimate."
            )
        return cls(keys, table[:, 0], table[:, 1], table[:, 2:])

    def add_sensitivities(self, contrast: MixedContrast, estimate: Estimate) -> GroupPosteriors:
        """Return a copy with `sensitivities`, by forward differences."""
        sensitivities = np.zeros((*self.means.shape, len(estimate.values)))
        steps = SENSITIVITY_STEP * np.diag(np.nan_to_num(estimate.standard_errors))
        for j in np.flatnonzero(steps.diagonal()):
            table = contrast.marginal_kernel.summarize_posteriors(estimate.values + steps[j])
            means = table.reshape(len(self.means), -1, self.means.shape[1])[:, 1]
            sensitivities[..., j] = np.nan_to_num(means - self.means) / steps[j, j]
        return GroupPosteriors(self.keys, self.modes, self.means, self.covariances, sensitivities)

    @cached_property
    def index_by_key(self) -> dict[Any, int]:
        return {key: index for index, key in enumerate(self.keys)}

    def find_group(self, key: Any) -> int:
        """Return the index of a group, or raise DataError."""
        try:
            return self.index_by_key[key]
        except KeyError, TypeError:
            raise DataError(
                f"group is {key!r:.60}, but the fitted groups are "
                f"{format_list(map(repr, self.keys))}.{suggest_name(str(key), map(str, self.keys))}"
                " Omit group= for a new one."
            ) from None

    @property
    def sds(self) -> Floats:
        return np.sqrt(np.diagonal(self.covariances, axis1=1, axis2=2))

    def to_frame(self, specification: MixedSpecification) -> "pd.DataFrame":
        """Tabulate the means and standard deviations. Several effects add a level of columns."""
        import pandas as pd

        names, group_name = specification.effects
        columns = pd.MultiIndex.from_product([["mean", "sd"], names])
        return pd.DataFrame(
            np.hstack([self.means, self.sds]),
            pd.Index(self.keys, name=group_name, tupleize_cols=False),
            columns if len(names) > 1 else columns.droplevel(1),
        )


class GroupResult(EstimatorResult):
    """Marks one group's estimate. It maximises no likelihood, so it has Wald intervals."""

    default_interval: ClassVar[str] = "transformed-wald"
    corrects_functions = False


class GroupEstimate(Estimate):
    """Its draws are quasi-random, so that a forecast integrates the effects with few of them."""

    def draw_errors(self, count: int, rng: np.random.Generator) -> Floats:
        sd = np.sqrt(np.diag(self.cov))
        divisor = np.where(sd > 0, sd, 1)
        root = compute_roots(self.cov / np.outer(divisor, divisor))
        return sd * (draw_quasi_normals(count, len(sd), rng) @ root.T)


def compute_roots(covariances: Floats) -> Floats:
    """Return each R such that R R' is the covariance, with the longest column first."""
    eigenvalues, vectors = np.linalg.eigh(covariances)
    return np.asarray(vectors * np.sqrt(eigenvalues.clip(0))[..., None, :])[..., ::-1]


def draw_quasi_normals(count: int, dimension: int, rng: np.random.Generator) -> Floats:
    """Draw standard normal rows from a scrambled Sobol sequence."""
    from scipy.special import ndtri
    from scipy.stats import qmc

    uniforms = qmc.Sobol(dimension, rng=rng).random_base2((count - 1).bit_length())[:count]
    return np.asarray(ndtri(uniforms + 2.0**-31))  # the centre of a cell, which is never 0


def create_group_estimate(
    specification: MixedSpecification,
    estimate: Estimate,
    effects: Floats,
    effect_cov: Any = 0.0,
    sensitivities: Any = 0.0,
    has_uncertainty: bool = True,
) -> GroupEstimate:
    """Return the conditional parameters with these `effects`, and their joint covariance.

    That adds `effect_cov` to the error of `estimate`, which is omitted without `has_uncertainty`.
    """
    count, indices = specification.common_count, specification.conditional_indices
    jacobian = np.zeros((len(indices), len(estimate.values)))
    jacobian[indices[:count], range(count)] = 1
    jacobian[indices[count:]] = sensitivities
    cov = jacobian @ estimate.cov @ jacobian.T * has_uncertainty
    cov[np.ix_(indices[count:], indices[count:])] += effect_cov
    return GroupEstimate(
        f"{estimate.method}, given one group's effects",
        specification.insert_effects(estimate.values, effects),
        cov,
        estimate.cov_type,
        specification.insert_effects(estimate.at_bound * 1.0) > 0,
        np.nan,
        estimator_result=GroupResult(),
    )
