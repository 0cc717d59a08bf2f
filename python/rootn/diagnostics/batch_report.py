"""The diagnostics of many fits."""

from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from rootn.immutable import Immutable
from rootn.results.check import Check
from rootn.results.summary import Summary

if TYPE_CHECKING:
    import pandas as pd


class BatchReport(Immutable):
    """The result of `diagnose` for `fit_many`. Printing it shows how often each check warns.

    A data set that has no fit has the single check `fit`, which warns with the cause.
    """

    def __init__(self, checks_by_key: Mapping[Any, list[Check]]) -> None:
        self._checks_by_key = checks_by_key

    @property
    def checks(self) -> "pd.DataFrame":
        """The columns `statistic`, `verdict` and `advice`, indexed by key and check."""
        import pandas as pd

        items = [(key, check) for key, checks in self._checks_by_key.items() for check in checks]
        index = pd.MultiIndex.from_tuples([(k, c.name) for k, c in items], names=["key", "check"])
        rows = [(check.statistic, check.verdict, check.advice) for _, check in items]
        return pd.DataFrame(rows, index, ["statistic", "verdict", "advice"])

    @property
    def warnings(self) -> "pd.Series":
        """For each data set, the names of the checks that warn."""
        import pandas as pd

        names = [[c.name for c in checks if c.warns] for checks in self._checks_by_key.values()]
        return pd.Series(names, pd.Index(list(self._checks_by_key)), object, "warnings")

    def summary(self) -> Summary:
        """Format the number of data sets for which each check ran, and warned.

        Returns
        -------
        str
            Text that notebooks show as HTML.
        """
        groups = self._checks_by_key.values()
        run_counts = Counter(check.name for checks in groups for check in checks)
        warning_counts = Counter(c.name for checks in groups for c in checks if c.warns)
        count = sum(any(check.warns for check in checks) for checks in groups)
        columns = {
            "data sets": run_counts.values(),
            "warn": [warning_counts[k] for k in run_counts],
        }
        title = f"{count} of {len(groups)} data sets have a warning"
        return Summary.build(title, [], {}, list(run_counts), columns, [])

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
