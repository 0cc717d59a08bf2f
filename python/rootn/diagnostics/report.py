"""`rn.diagnose`: the checks for any contrast, followed by those of the model's family."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from rootn.diagnostics import regularity
from rootn.diagnostics.batch_report import BatchReport
from rootn.diagnostics.local_maximum import LocalMaximum
from rootn.diagnostics.plot import plot_report
from rootn.diagnostics.stability import (
    MIN_TERM_COUNT,
    Fluctuation,
    check_stability,
    get_change_label,
    has_ordered_terms,
)
from rootn.errors import EstimationError, ModelError
from rootn.immutable import Immutable
from rootn.results.check import Check
from rootn.results.fit import Fit
from rootn.results.fits import Fits
from rootn.results.summary import Summary

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@overload
def diagnose(fit: Fits) -> BatchReport: ...  # type: ignore[overload-overlap]
@overload
def diagnose(fit: object) -> Report: ...
def diagnose(fit: Any) -> Report | BatchReport:
    """Check whether the theory behind a fit's standard errors and intervals holds for its data.

    Parameters
    ----------
    fit : Fit, EmpiricalBayesFit or Fits
        A fit that has its data, or the result of `fit_many`.

    Returns
    -------
    Report or BatchReport
        The statistic, the verdict and the advice of each check.

    Raises
    ------
    ModelError
        If `fit` is not a fit, or was loaded from a file.

    Examples
    --------
    >>> hours = [3, 5, 7, 18, 43, 85, 91, 98, 100, 130, 230, 487]
    >>> "bias" in rn.diagnose(rn.IID(rn.dist.Gamma()).fit(hours)).warnings
    True
    """
    if isinstance(fit, Fits):
        checks_by_key = {
            key: list(_diagnose_fit(fit[key])._checks)
            if status == "ok"
            else [Check("fit", float("nan"), True, status)]
            for key, status in zip(fit, fit.status, strict=True)
        }
        return BatchReport(checks_by_key)
    return _diagnose_fit(fit)


def _diagnose_fit(fit: Any) -> Report:
    if not hasattr(fit, "_run_checks"):
        raise ModelError(f"diagnose takes a fit, from model.fit(data), not a {type(fit).__name__}.")
    if not isinstance(fit, Fit):
        return Report(fit, fit._run_checks())
    if fit._estimate.deferred_cov:  # the general checks need a profile of each parameter
        fit._require_contrast("diagnose")
        return Report(fit, fit._run_checks())
    try:
        maximum = LocalMaximum(fit, "diagnose")
    except EstimationError as error:  # a Bayes or penalised estimate can exist without a maximum
        advice = f"The standard errors assume a maximum of the likelihood. {error}"
        return Report(fit, [Check("maximum", float("nan"), True, advice), *fit._run_checks()])
    except ModelError:
        fit._require_contrast("diagnose")
        return Report(fit, fit._run_checks())  # the contrast has no derivatives

    checks = [regularity.check_bounds(maximum, fit._get_expected_boundary_parameters())]
    fluctuation, change_label = None, None
    if len(maximum.free_indices):
        checks += [regularity.check_conditioning(maximum), regularity.check_quadratic(maximum)]
        if (
            maximum.contrast.term_count or 0
        ) >= MIN_TERM_COUNT and not maximum.contrast.has_dependent_scores:
            checks.append(regularity.check_information(maximum))
        if has_ordered_terms(maximum):
            fluctuation = Fluctuation(maximum)
            change_label = get_change_label(fit, fluctuation, len(maximum.scores))
            checks.append(check_stability(fluctuation, change_label))
        if fit._estimate.kind == "bayes":
            checks.append(regularity.check_posterior(maximum, np.asarray(fit.posterior.mean)))
    # A family's check replaces the general one of the same name.
    check_by_name = {check.name: check for check in [*checks, *fit._run_checks()]}
    return Report(fit, list(check_by_name.values()), maximum, fluctuation, change_label)


class Report(Immutable):
    """The result of `diagnose`. Printing it shows the verdicts, and the advice for each warning.

    Attributes
    ----------
    change_point : label, int or None
        The first observation after the most likely change of the parameters: its label if the data
        have labels, and otherwise its position. It matters only if the check `stability` warns,
        and is None if that check does not apply.
    """

    def __init__(
        self,
        fit: Any,
        checks: Sequence[Check],
        maximum: LocalMaximum | None = None,
        fluctuation: Fluctuation | None = None,
        change_point: Any = None,
    ) -> None:
        self._fit, self._checks = fit, checks
        self._maximum, self._fluctuation = maximum, fluctuation
        self.change_point = change_point

    @property
    def checks(self) -> "pd.DataFrame":
        """A table with the columns `statistic`, `verdict` and `advice`, and one row per check."""
        import pandas as pd

        rows = [(check.statistic, check.verdict, check.advice) for check in self._checks]
        names = pd.Index([check.name for check in self._checks], name="check")
        return pd.DataFrame(rows, index=names, columns=["statistic", "verdict", "advice"])

    @property
    def warnings(self) -> list[str]:
        """The names of the checks that warn."""
        return [check.name for check in self._checks if check.warns]

    def summary(self) -> Summary:
        """Format the verdicts, and the advice of each check that warns.

        Returns
        -------
        str
            Text that notebooks show as HTML.
        """
        checks = self._checks
        columns: dict[str, list[Any]] = {
            "statistic": [float(f"{check.statistic:.3g}") for check in checks],
            "verdict": [check.verdict for check in checks],
        }
        notes = [f"{check.name}: {check.advice}" for check in checks if check.warns]
        title = f"{len(self.warnings) or 'None'} of {len(checks)} checks warn"
        return Summary.build(title, [], {}, [check.name for check in checks], columns, notes)

    def plot(self) -> "Figure":
        """Plot the verdicts, the profiles, the cumulative scores and the residuals.

        Returns
        -------
        matplotlib.figure.Figure
        """
        return plot_report(self._fit, self._checks, self._maximum, self._fluctuation)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
