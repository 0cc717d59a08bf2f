"""Functions of the parameters, with their standard errors and intervals."""

import math
from typing import TYPE_CHECKING

from rootn.core.contrast import ContrastFunction
from rootn.core.estimate import Estimate
from rootn.errors import ModelError
from rootn.formula import Expr
from rootn.immutable import Immutable
from rootn.results.delta_method import apply_delta_method
from rootn.results.intervals import FitRecord, compute_function_interval
from rootn.results.metadata import ContrastMetadata
from rootn.results.parameter_function import ParameterFunction
from rootn.validation import validate_choice

if TYPE_CHECKING:
    import pandas as pd


class Derived(Immutable):
    """An estimated function of the parameters, from `fit.derive`.

    Attributes
    ----------
    name : str
        The formula.
    value : float
        The estimate.
    se : float
        Its standard error.
    """

    def __init__(
        self,
        estimate: Estimate,
        source: ContrastFunction | ContrastMetadata,
        expr: Expr,
        name: str,
        corrected: bool | None = None,
        bounds: tuple[float, float] | None = None,  # its range, if narrower than the formula shows
    ) -> None:
        self._bounds = bounds
        self._estimate, self._source, self._expr, self.name = estimate, source, expr, name
        space = source.space
        value, se = (float(array[0]) for array in apply_delta_method(expr, space, estimate))
        if not math.isfinite(value):
            raise ModelError(f"{name} is {value} at {space.format_point(estimate.values)}.")
        validate_choice("corrected", corrected, (None, True, False))
        if result := estimate.estimator_result:
            if result.corrects_functions if corrected is None else corrected:
                value = result.derive_value(estimate, space, expr, value)
            se = result.derive_standard_error(space, expr, se)
        self.value, self.se = value, se

    def conf_int(self, level: float = 0.95, method: str | None = "auto") -> "pd.Series":
        """Compute a confidence interval.

        Parameters
        ----------
        level : float
            The coverage, between 0 and 1.
        method : str
            As for `Fit.conf_int`.

        Returns
        -------
        pandas.Series
            `lower` and `upper`.

        Raises
        ------
        ModelError
            If the method is unknown, or needs the data and the fit was loaded from a file.
        """
        import pandas as pd

        interval = self._compute_interval(level, method or "auto")
        return pd.Series(interval, ["lower", "upper"], name=self.name)

    def _compute_interval(self, level: float, method: str) -> tuple[float, float]:
        fit, function = FitRecord(self._estimate, self._source), self._create_function()
        return compute_function_interval(fit, function, self.value, self.se, level, method)

    def _create_function(self) -> ParameterFunction:
        function = ParameterFunction.from_expr(self._expr, self._source.space)
        lower, upper = self._bounds or function.bounds
        return function._replace(bounds=(max(lower, function.bounds[0]), upper))

    def __float__(self) -> float:
        return self.value

    def __repr__(self) -> str:
        return f"{self.name} = {self.value:.6g} (se {self.se:.4g})"
