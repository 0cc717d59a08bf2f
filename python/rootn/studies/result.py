"""The result of a study."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from rootn.arrays import Floats
from rootn.errors import ModelError, format_list
from rootn.immutable import Immutable
from rootn.results.summary import Summary
from rootn.studies import statistics
from rootn.studies.likelihood_ratio import RADII
from rootn.studies.outcomes import QUANTITIES, BatchResult
from rootn.studies.plot import plot_study
from rootn.validation import validate_choice, validate_mapping, validate_names

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

KEYS = ["n", "estimator", "parameter"]
NO_ESTIMATE = "The estimator returned no finite estimate."
CAUSE_PREFIX_LENGTH = 40  # failures are grouped by the start of their text, before any numbers


class StudyResult(Immutable):
    """The estimates of every replication of `study`, and their summaries.

    In each table, a column that ends in `_se` is a Monte Carlo standard error.

    Attributes
    ----------
    truth : mapping
        The true value of each parameter.
    level : float
        The nominal coverage of the intervals.
    """

    def __init__(
        self,
        batches: Sequence[BatchResult],
        estimators: Sequence[str],
        truth: Mapping[str, float],
        level: float,
    ) -> None:
        self._batches, self._estimators, self.level = batches, estimators, level
        self.truth = truth

    @cached_property
    def estimates(self) -> "pd.DataFrame":
        """A table with one row for each n, replication, estimator and parameter.

        Its other columns are `estimate`, `se`, `lower`, `upper` and `status`.
        """
        import pandas as pd

        frames = [self._create_frame(batch) for batch in self._batches]
        return frames[0] if len(frames) == 1 else pd.concat(frames, ignore_index=True)

    def summary(self, truth: Mapping[str, float] | None = None) -> "pd.DataFrame":
        """Compute the bias, RMSE and coverage over the replications that gave an estimate.

        Parameters
        ----------
        truth : mapping, optional
            The true values of other quantities that your estimator functions return.

        Returns
        -------
        pandas.DataFrame
            Indexed by n, estimator and parameter. The columns are `truth`, `mean`, `bias`, `rmse`,
            `sd`, `average_se`, `coverage`, and the fraction that `failed`. If the standard errors
            are right, `average_se` is close to `sd`, the standard deviation of the estimates.
        """
        return _create_table(
            {key: statistics.summarize_accuracy(*cell) for key, cell in self.cells(truth).items()},
            KEYS,
        )

    def rates(self) -> "pd.DataFrame":
        """Estimate the rate of convergence: the r in rmse ∝ n⁻ʳ, which is ½ for a √n rate.

        Returns
        -------
        pandas.DataFrame
            The `rate`, indexed by estimator and parameter.

        Raises
        ------
        ModelError
            If the study has only one sample size.
        """
        if len(self._batches) < 2:
            raise ModelError("A rate of convergence needs a study with several sizes n.")
        groups = self.summary().reset_index().groupby(KEYS[1:], sort=False)
        columns = ["n", "rmse", "rmse_se"]
        rows = {
            key: statistics.estimate_convergence_rate(*group[columns].to_numpy().T)
            for key, group in groups
        }
        return _create_table(rows, KEYS[1:])

    def normality(self) -> "pd.DataFrame":
        """Compare the studentised error (estimate − truth) / se with a standard normal variable.

        Returns
        -------
        pandas.DataFrame
            Indexed by n, estimator and parameter. `moment1` to `moment4` tend to 0, 1, 0 and 3.
            `ks` and `ks_pvalue` are the Kolmogorov–Smirnov distance and its p-value.
        """
        errors = {key: statistics.studentize_errors(*cell) for key, cell in self.cells().items()}
        return _create_table(
            {key: statistics.summarize_normality(z) for key, z in errors.items()}, KEYS
        )

    def gap(self, first: str, second: str) -> "pd.DataFrame":
        """Measure the difference between two estimators on the same data.

        Parameters
        ----------
        first, second : str
            The names of the estimators.

        Returns
        -------
        pandas.DataFrame
            Indexed by n and parameter. `gap` is the root mean square of first − second. `scaled` is
            that over the RMSE of `second`, and tends to 0 if the two are asymptotically equivalent.

        Raises
        ------
        ModelError
            If a name is unknown, or the estimators have no parameter in common.
        """
        for name in (first, second):
            validate_choice("The estimator", name, self._estimators)
        cells = self.cells()
        rows = {}
        for (n, name, parameter), (values, truth) in cells.items():
            if name == second and (other := cells.get((n, first, parameter))):
                has_both = np.isfinite(other[0][:, 0] + values[:, 0])
                rows[n, parameter] = statistics.summarize_gap(
                    other[0][has_both, 0], values[has_both, 0], truth
                )
        if not rows:
            raise ModelError(f"{first!r} and {second!r} estimate no parameter in common.")
        return _create_table(rows, ["n", "parameter"])

    def tail(self) -> "pd.DataFrame":
        """Estimate P(sup Z(u) ≥ e⁻ʳ over |u| ≥ r) for the likelihood-ratio field Z.

        Returns
        -------
        pandas.DataFrame
            Indexed by n and the radius r, in standard errors. The columns are the `probability`,
            and its `limit` for an exact likelihood.

        Raises
        ------
        ModelError
            If the study was run without ``tail=True``.
        """
        from scipy.stats import chi

        if not self._batches[0].log_ratio_maxima.size:
            raise ModelError("The likelihood-ratio field was not measured: give tail=True.")
        rows = {
            (batch.n, r): statistics.summarize_proportion(
                "probability", maxima[~np.isnan(maxima)] >= -r
            )
            | {"limit": chi.sf(r / 2 - 1, len(self.truth))}
            for batch in self._batches
            for r, maxima in zip(RADII, batch.log_ratio_maxima.T, strict=True)
        }
        return _create_table(rows, ["n", "r"])

    def plot(self, parameters: Sequence[str] | None = None) -> "Figure":
        """Plot RMSE and coverage against n, and the studentised errors at the largest n.

        Parameters
        ----------
        parameters : sequence of str, optional
            The parameters to show, one in each row of panels. The default is all.

        Returns
        -------
        matplotlib.figure.Figure
        """
        known_names = list(dict.fromkeys(key[2] for key in self.cells()))
        selected_names = validate_names("parameters", parameters) or known_names
        names = [validate_choice("The parameter", name, known_names) for name in selected_names]
        return plot_study(self.summary(), self.cells(), self.level, names)

    def cells(
        self, truth: Mapping[str, float] | None = None
    ) -> dict[tuple[int, str, str], tuple[Floats, float]]:
        """Return the results as arrays. `estimates` has the same values as a table.

        Parameters
        ----------
        truth : mapping, optional
            As for `summary`.

        Returns
        -------
        dict
            For each (n, estimator, parameter), an array and the true value. The array has one row
            per replication, with the estimate, its standard error, and the interval's endpoints.
        """
        true_values = {**self.truth, **validate_mapping("truth", truth)}
        return {
            (batch.n, name, parameter): (values, float(true_values.get(parameter, math.nan)))
            for batch in self._batches
            for name in self._estimators
            for parameter, values in zip(
                batch.tables[name].parameters, batch.tables[name].values.swapaxes(0, 1), strict=True
            )
        }

    def __repr__(self) -> str:
        return str(self._create_summary())

    def _repr_html_(self) -> str:
        return self._create_summary()._repr_html_()

    def _create_summary(self) -> Summary:
        table = self.summary().reset_index()
        shown_columns = ["truth", "bias", "bias_se", "rmse", "coverage", "failed"]
        columns = {name: table[name] for name in KEYS[1:]}
        columns |= {
            name: [float(f"{value:.4g}") for value in table[name]] for name in shown_columns
        }
        notes = []
        for name in self._estimators:
            causes = [
                cause for batch in self._batches for cause in batch.tables[name].failures.values()
            ]
            if causes:
                prefix_counts = Counter(cause[:CAUSE_PREFIX_LENGTH] for cause in causes)
                most_common_prefix = prefix_counts.most_common(1)[0][0]
                example = min(cause for cause in causes if cause.startswith(most_common_prefix))
                notes.append(f"{name} failed {len(causes):,} time(s), for example with {example}")
        sizes = format_list(batch.n for batch in self._batches)
        count = len(self._batches[0].replications)
        title = f"{count:,} replications at n = {sizes}, with {100 * self.level:g}% intervals"
        return Summary.build(title, [], {}, list(table["n"]), columns, notes)

    def _create_frame(self, batch: BatchResult) -> "pd.DataFrame":
        import pandas as pd

        tables = [batch.tables[name] for name in self._estimators]
        widths = [len(table.parameters) for table in tables]
        count, width, start = len(batch.replications), sum(widths), batch.replications.start
        columns: dict[str, Any] = {
            quantity: np.hstack([table.values[:, :, k] for table in tables]).ravel()
            for k, quantity in enumerate(QUANTITIES)
        }
        causes = ["ok", NO_ESTIMATE]
        status = (~np.isfinite(columns["estimate"])).astype(np.int32).reshape(count, width)
        for table, table_status in zip(
            tables, np.split(status, np.cumsum(widths), axis=1), strict=False
        ):
            for replication, cause in table.failures.items():
                table_status[replication - start] = len(causes)
                causes.append(cause)

        def expand_labels(texts: Any, codes: Any) -> Any:
            return pd.Series(texts).array.take(codes)

        column_indices = np.tile(np.arange(width), count)
        keys = {
            "n": np.full(count * width, batch.n),
            "replication": np.arange(start, start + count).repeat(width),
            "estimator": expand_labels(
                np.repeat(self._estimators, widths).tolist(), column_indices
            ),
            "parameter": expand_labels(
                [name for table in tables for name in table.parameters], column_indices
            ),
        }
        return pd.DataFrame(
            keys | columns | {"status": expand_labels(causes, status.ravel())}, copy=False
        )


def _create_table(rows: Mapping[Any, Mapping[str, float]], names: Sequence[str]) -> "pd.DataFrame":
    """Create a table whose index levels keep the study's order, so pandas treats it as sorted."""
    import pandas as pd

    levels = [pd.factorize(pd.Index(column)) for column in zip(*rows, strict=True)]
    index = pd.MultiIndex([level for _, level in levels], [c for c, _ in levels], names=names)
    return pd.DataFrame(list(rows.values()), index=index)
