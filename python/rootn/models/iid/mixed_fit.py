"""The fit of an `IID` model with random effects, and its predictions."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from rootn.arrays import Floats
from rootn.data.containers import get_index
from rootn.errors import ModelError
from rootn.models.iid.curves import Curve
from rootn.models.iid.specification import IIDSpecification
from rootn.models.mixed.fit import FIT_FIELDS, MixedFit
from rootn.models.mixed.groups import find_group_column, read_labels
from rootn.models.mixed.posterior import compute_roots, draw_quasi_normals
from rootn.results.delta_method import compute_numerical_errors
from rootn.results.intervals import FitRecord, compute_entry_intervals
from rootn.results.marginals import MixtureMarginals
from rootn.results.predictive import Prediction, Predictive
from rootn.serialization import register

if TYPE_CHECKING:
    import pandas as pd

# The quasi-random effects of a prediction. A probability's error is about 1 / their count.
MIN_DRAW_COUNT, MAX_DRAW_COUNT = 64, 4096
MAX_DRAWN_VALUES = 2**22  # over all rows, which bounds the memory


@register("iid.MixedIIDFit", *FIT_FIELDS)
class MixedIIDFit(MixedFit):
    """The fit of an `rn.IID` model with `random=`."""

    def predict(self, covariates: Any = None, group: Any = None) -> Prediction:
        """Compute the distribution of a new observation, averaged over its group's effects.

        Parameters
        ----------
        covariates : mapping or DataFrame, optional
            One or several rows of covariates. If they have the column of groups, a fitted label
            selects that group, and any other label a new group.
        group : label, optional
            A fitted group for all rows. Without it and that column, all rows are of new groups.

        Returns
        -------
        Prediction
            With `mean`, `sd`, `quantile`, `cdf` and `expected_shortfall`, by row.

        Raises
        ------
        DataError
            If `covariates` is incomplete, or `group` is not a fitted group.
        """
        predict = self._create_predictor(covariates, group)
        return predict(self._estimate.values)

    def quantile(self, q: Any, covariates: Any = None, group: Any = None) -> Any:
        """Estimate quantiles of one fitted group, or of an observation of a new group.

        Parameters
        ----------
        q : float or array_like
            Probabilities between 0 and 1.
        covariates : mapping or DataFrame, optional
            One or several rows of covariates.
        group : label, optional
            A fitted group. By default, the distribution is averaged over all groups' effects.

        Returns
        -------
        Derived or Curve
            With `value`, `se` and `conf_int`.

        Raises
        ------
        ModelError
            If `q` is out of range, or the distribution is discrete or has several columns.
        """
        if group is not None:
            return self.select_group(group).quantile(q, covariates)
        if self._conditional.distribution.is_discrete:
            raise ModelError("A count's quantile has no standard error. Use predict().quantile(q).")
        support = self._conditional.distribution.support
        bounds = support.lower, support.upper
        return self._estimate_curve(Predictive.quantile, "q", q, covariates, bounds)

    def sf(self, t: Any, covariates: Any = None, group: Any = None) -> Any:
        """Estimate P(Y > t) in one fitted group, or for an observation of a new group.

        Parameters
        ----------
        t : float or array_like
            Values of the variable.
        covariates : mapping or DataFrame, optional
            One or several rows of covariates.
        group : label, optional
            A fitted group. By default, the distribution is averaged over all groups' effects.

        Returns
        -------
        Derived or Curve
            With `value`, `se` and `conf_int`.

        Raises
        ------
        ModelError
            If the distribution has several columns.
        """
        if group is not None:
            return self.select_group(group).sf(t, covariates)
        return self._estimate_curve(lambda y, x: 1 - y.cdf(x), "t", t, covariates, (0, 1))

    @property
    def _conditional(self) -> IIDSpecification:
        return cast(IIDSpecification, self._specification.conditional)

    def _create_predictor(self, covariates: Any, group: Any, uses_labels: bool = True) -> Any:
        """Return the function from the parameters to the `Prediction`, with fixed draws."""
        specification, design = self._specification, self._conditional.read_design(covariates)
        row_count = max(map(len, design.values()), default=1)
        name = specification.effects.group_name
        column = find_group_column(name, None, covariates) if uses_labels else None
        groups = np.full(row_count, -1 if group is None else self._posteriors.find_group(group))
        if group is None and column is not None:
            codes, keys = read_labels(name, column, max(row_count, np.size(column)))
            groups = np.array([self._posteriors.index_by_key.get(key, -1) for key in keys])[codes]
        count = np.clip(MAX_DRAWN_VALUES // len(groups), MIN_DRAW_COUNT, MAX_DRAW_COUNT)
        normals = draw_quasi_normals(
            2 ** int(np.log2(count) - 1), len(specification.effects.names), np.random.default_rng(0)
        )
        normals = np.vstack([normals, -normals])
        normals /= normals.std(axis=0)
        label_rows = partial(
            _label_rows, get_index(covariates), self._conditional.distribution.columns
        )

        def predict(theta: Floats) -> Prediction:
            means = np.zeros((len(groups), normals.shape[1]))
            roots = np.tile(specification.compute_effect_root(theta), (len(groups), 1, 1))
            if (is_known := groups >= 0).any():
                means[is_known] = self._posteriors.means[groups[is_known]]
                roots[is_known] = compute_roots(self._posteriors.covariances[groups[is_known]])
            effects = means.T[:, None] + np.einsum("rab,kb->akr", roots, normals)
            values = self._space.to_dict(theta) | design
            values |= dict(zip(specification.effects.names, effects, strict=True))
            weights = np.broadcast_to(1.0, (*effects.shape[1:], 1))
            components = [(self._conditional.distribution, values)]
            marginals = MixtureMarginals.from_joint(weights, components)
            return Prediction(marginals, len(groups), label_rows)

        return predict

    def _estimate_curve(
        self, compute: Any, name: str, x: Any, covariates: Any, bounds: tuple[float, float]
    ) -> Curve:
        """Estimate ``compute(prediction, point)`` for a new group, at each point of `x`."""
        if self._conditional.distribution.column_count > 1:
            raise ModelError("The distribution has several columns. Use predict().")
        predict, points = self._create_predictor(covariates, None, False), np.ravel(x).tolist()

        def evaluate_table(theta: Floats) -> Floats:
            prediction = predict(theta)
            return np.column_stack([compute(prediction, point) for point in points]).ravel()

        values, se = compute_numerical_errors(evaluate_table, self._estimate)
        row_count = len(values) // len(points)
        axes: Mapping[str, Any] = {"row": range(row_count)} if row_count > 1 else {}
        shape, fit = (
            (*map(len, axes.values()), *np.shape(x)),
            FitRecord(self._estimate, self._source),
        )
        arguments = fit, None, values, se, bounds, {**axes, name: points}
        return Curve(
            values.reshape(shape).copy()[()],
            se.reshape(shape).copy()[()],
            partial(compute_entry_intervals, *arguments),
        )


def _label_rows(index: "pd.Index | None", columns: Any, values: Floats) -> Any:
    if index is None or len(index) != len(values):
        return values
    import pandas as pd

    return pd.Series(values, index) if values.ndim == 1 else pd.DataFrame(values, index, columns)
