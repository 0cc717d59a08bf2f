"""The intervals of parameters and of their functions, for one fit or many.

Every interval that a user sees comes from `IntervalCalculator`, so that all calls agree.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import batched, islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rootn._native import inference
from rootn._native import intervals as native
from rootn.arrays import Floats
from rootn.core.contrast import Batch, ContrastFunction
from rootn.core.estimate import Estimate, Estimates
from rootn.core.parameters import ParameterSpace
from rootn.formula import symbol
from rootn.results.delta_method import compute_critical_value, compute_wald_intervals
from rootn.results.interval_problems import create_packed_problems, create_problems, is_maximum
from rootn.results.metadata import ContrastMetadata, require_contrast
from rootn.results.parameter_function import ParameterFunction
from rootn.results.saved_intervals import SAVED_LEVELS, SavedIntervals
from rootn.validation import validate_choice

if TYPE_CHECKING:
    import pandas as pd

TRANSFORMED_WALD = "transformed-wald"
NATIVE_METHODS = {
    TRANSFORMED_WALD: native.IntervalMethod.transformed_wald,
    "profile": native.IntervalMethod.profile,
    "modified-profile": native.IntervalMethod.modified_profile,
    "unit-root": native.IntervalMethod.unit_root,
}
METHOD_NAMES = {method: name for name, method in NATIVE_METHODS.items()}
MAX_GROUP_SIZE = 256  # the contrasts of a batch that exist at once
MAX_ENTRY_COUNT = 1000  # of an array of functions with accurate intervals, which take milliseconds

type Source = ContrastFunction | ContrastMetadata


class FitRecord(NamedTuple):
    """What the intervals of one fit are computed from."""

    estimate: Estimate
    source: Source


def resolve_method(estimate: Estimate, method: str) -> str:
    """Validate `method`, and replace "auto" by the estimator's own default if it has one."""
    result = estimate.estimator_result
    estimator_methods = result.interval_methods if result else ()
    validate_choice("method", method, ("auto", "wald", *NATIVE_METHODS, *estimator_methods))
    if method == "auto" and estimate.deferred_cov:
        return TRANSFORMED_WALD  # a profile of a large model would take as long as its fit
    return result.default_interval if result and method == "auto" else method


class IntervalCalculator:
    """Computes one kind of interval for fits of the same model by the same estimator."""

    def __init__(self, fits: Sequence[FitRecord], level: float, method: str) -> None:
        self._fits, self._level, self._z = fits, level, compute_critical_value(level)
        self._space, self._is_default = fits[0].source.space, method == "auto"
        self._method = resolve_method(fits[0].estimate, method)
        source = fits[0].source
        if (
            self._method == "auto"
            and isinstance(source, ContrastFunction)
            and source.has_costly_profile
        ):
            self._method = TRANSFORMED_WALD
        self._values = np.array([fit.estimate.values for fit in fits])

    def compute_parameters(self, indices: Sequence[int]) -> tuple[Floats, list[str]]:
        """Return the (fits, indices, 2) intervals, and the method that each fit used."""
        estimate = self._fits[0].estimate
        methods = [self._method] * len(self._fits)
        if self._is_plain_wald():
            errors = np.array([fit.estimate.standard_errors for fit in self._fits])
            return compute_wald_intervals(self._values, errors, self._level)[:, indices], methods
        if self._is_estimator_method():
            columns = [
                self._compute_by_estimator(ParameterFunction.from_expr(expr, self._space))
                for expr in (symbol(self._space.names[index]) for index in indices)
            ]
            endpoints = np.stack(columns, axis=1)
        elif saved := self._get_saved_intervals():
            endpoints = saved.interpolate(estimate, self._space, self._level)[None, indices]
            methods = [saved.method]
        elif self._uses_likelihood():
            endpoints, methods = self._profile_parameters(indices)
        else:
            endpoints, methods = self._compute_transformed_wald(indices)
        return self._include_estimates(endpoints, self._values[:, indices]), methods

    def compute_function(self, function: ParameterFunction, values: Floats, se: Floats) -> Floats:
        """Return the (fits, 2) intervals of a function that has these estimates and errors."""
        indices = function.get_indices(self._space)
        if self._is_plain_wald():
            return compute_wald_intervals(values, se, self._level)
        if self._is_estimator_method():
            return self._include_estimates(self._compute_by_estimator(function), values)
        if not indices:
            return np.column_stack([values, values])

        # The interval of a function of one parameter follows from that of the parameter.
        endpoints, intervals = np.full((len(values), 2), np.nan), None
        if len(indices) == 1:
            intervals = self.compute_parameters(indices)[0]
            estimates = self._values[:, indices[0]]
            endpoints[:] = function.map_intervals(estimates, intervals[:, 0], self._is_default)
        elif self._uses_likelihood():
            endpoints = self._profile_function(function, indices)
        for row in np.flatnonzero(np.isnan(endpoints).any(axis=1) & np.isfinite(values)).tolist():
            single = self._select_fit(row)
            known = (
                single.compute_parameters(indices)[0][0] if intervals is None else intervals[row]
            )
            endpoints[row] = single._profile_surrogate(function, indices, known)
        return self._include_estimates(endpoints.clip(*self._get_range(function, values)), values)

    def _get_range(self, function: ParameterFunction, values: Floats) -> tuple[Floats, float]:
        """Return the function's bounds. A negative estimate shows that a scale is negative."""
        lower, upper = function.bounds
        return np.where(values < lower, -np.inf, lower)[:, None], upper

    def _is_estimator_method(self) -> bool:
        result = self._fits[0].estimate.estimator_result
        return result is not None and self._method in result.interval_methods

    def _is_plain_wald(self) -> bool:
        return self._method == "wald" and not self._is_estimator_method()

    def _get_saved_intervals(self) -> SavedIntervals | None:
        source = self._fits[0].source
        saved = source.intervals if isinstance(source, ContrastMetadata) else None
        # A loaded fit refuses "profile", which would be exact for every function.
        is_match = saved and (self._is_default or self._method == saved.method != "profile")
        return saved if is_match else None

    def _uses_likelihood(self) -> bool:
        """Whether H is to be evaluated. Raises ModelError if it must be, but there are no data."""
        estimate, source = self._fits[0]
        if self._method == TRANSFORMED_WALD:
            has_data = isinstance(source, ContrastFunction)
            return has_data and is_maximum(estimate) and not estimate.deferred_cov
        if isinstance(source, ContrastMetadata) and (
            self._is_default or self._get_saved_intervals()
        ):
            return False
        require_contrast(source, "a profile interval", "Use method='auto', or fit again.")
        return True

    def _select_fit(self, row: int) -> IntervalCalculator:
        method = "auto" if self._is_default else self._method
        return IntervalCalculator([self._fits[row]], self._level, method)

    def _include_estimates(self, endpoints: Floats, values: Floats) -> Floats:
        """Extend default intervals to their estimates, which a correction can leave outside."""
        if not self._is_default:
            return endpoints
        lower, upper = np.minimum(endpoints[..., 0], values), np.maximum(endpoints[..., 1], values)
        return np.stack([lower, upper], axis=-1)

    def _compute_by_estimator(self, function: ParameterFunction) -> Floats:
        results = (fit.estimate.estimator_result for fit in self._fits)
        arguments = self._space, function.expr, self._level, self._method
        return np.array([result.compute_interval(*arguments) for result in results if result])

    def _compute_transformed_wald(self, indices: Sequence[int]) -> tuple[Floats, list[str]]:
        pairs = [(item.values, np.diag(item.cov)) for item, _ in self._fits]
        tables = [
            native.compute_transformed_wald(self._space.feasible_set, values, variances, self._z)
            for values, variances in pairs
        ]
        return np.array(tables)[:, indices], [TRANSFORMED_WALD] * len(tables)

    def _profile_parameters(self, indices: Sequence[int]) -> tuple[Floats, list[str]]:
        try:
            table, methods = native.compute_parameter_intervals(
                *self._create_problems(), indices, self._z
            )
        except Exception:
            # There may be no maximum, and a user's function may raise far from the estimate.
            if not self._is_default:
                raise
            if len(self._fits) == 1:
                return self._compute_transformed_wald(indices)
            rows = [self._select_fit(row)._profile_parameters(indices) for row in self._get_rows()]
            return np.concatenate([row[0] for row in rows]), [row[1][0] for row in rows]
        endpoints, names = table.reshape(len(table), -1, 2), [METHOD_NAMES[x] for x in methods]
        for row, name, (estimate, source) in zip(endpoints, names, self._fits, strict=True):
            if name == TRANSFORMED_WALD and isinstance(source, ContrastFunction):
                corrected = source.correct_wald_intervals(estimate, self._level)
                if corrected is not None:
                    np.copyto(row, corrected[indices], where=~np.isnan(corrected[indices]))
        return endpoints, names

    def _profile_function(self, function: ParameterFunction, indices: Sequence[int]) -> Floats:
        """Return (fits, 2) intervals, with NaN where the surrogate is to be used."""
        compiled = function.compile(self._space, indices)
        try:
            return native.compute_function_intervals(*self._create_problems(), compiled, self._z)
        except Exception:
            if not self._is_default:
                raise
            if len(self._fits) == 1:
                return np.full((1, 2), np.nan)
            singles = map(self._select_fit, self._get_rows())
            return np.concatenate([item._profile_function(function, indices) for item in singles])

    def _get_rows(self) -> range:
        return range(len(self._fits))

    def _create_problems(
        self,
    ) -> tuple[native.ProblemList, inference.FeasibleSet, native.IntervalMethod | None]:
        fits = [(item, require_contrast(source, "a profile")) for item, source in self._fits]
        return create_problems(fits), *_get_solver_options(self._space, self._method)

    def _profile_surrogate(
        self, function: ParameterFunction, indices: Sequence[int], intervals: Floats
    ) -> tuple[float, float]:
        """Combine the `intervals` of the function's parameters with their correlations."""
        estimate, space = self._fits[0].estimate, self._space
        theta = estimate.values[indices]
        return native.compute_surrogate_interval(
            space.get_marginal_set(indices),
            theta,
            estimate.cov[np.ix_(indices, indices)],
            intervals,
            function.compile(space, range(len(indices))),
            self._z,
        )


def _get_solver_options(
    space: ParameterSpace, method: str
) -> tuple[inference.FeasibleSet, native.IntervalMethod | None]:
    # A nuisance parameter that a profile moved to its limit could not return from there.
    return space.without_limits.feasible_set, NATIVE_METHODS.get(method)


def compute_parameter_intervals(
    estimate: Estimate, source: Source, level: float, method: str
) -> tuple[Floats, str]:
    """Return the (p, 2) intervals of one fit, and the method used. They are computed once."""
    calculator = IntervalCalculator([FitRecord(estimate, source)], level, method)
    cache, key = estimate.parameter_intervals, (level, method)
    if key not in cache:
        endpoints, methods = calculator.compute_parameters(range(len(source.space)))
        cache[key] = endpoints[0], methods[0]
    return cache[key]


def compute_function_interval(
    fit: FitRecord, function: ParameterFunction, value: float, se: float, level: float, method: str
) -> tuple[float, float]:
    """Return the interval of a function for one fit. A default one is kept, to be saved."""
    calculator = IntervalCalculator([fit], level, method)
    cache, key = fit.estimate.function_intervals, f"{function.expr.key} {float(level)}"
    saved = fit.source.intervals if isinstance(fit.source, ContrastMetadata) else None
    if method == "auto" and (known := cache.get(key) or (saved and saved.functions.get(key))):
        return known[0], known[1]
    lower, upper = calculator.compute_function(function, np.array([value]), np.array([se]))[0]
    if method == "auto":
        cache[key] = float(lower), float(upper)
    return float(lower), float(upper)


def compute_entry_intervals(
    fit: FitRecord,
    accurate_intervals: Iterable[tuple[float, float]] | None,
    values: Floats,
    se: Floats,
    bounds: tuple[float, float],
    axes: Mapping[str, Sequence[Any]],
    level: float,
    method: str,
) -> "pd.DataFrame":
    """Tabulate the intervals of an array of functions, whose entries are labelled by `axes`.

    `accurate_intervals` is lazy, and None if it is too slow for a default. The default for those,
    and for a large array, is Wald's interval on the log or logit scale of `bounds`.
    """
    import pandas as pd

    result, resolved = fit.estimate.estimator_result, resolve_method(fit.estimate, method)
    is_large = values.size > MAX_ENTRY_COUNT and method in ("auto", TRANSFORMED_WALD)
    if resolved == "wald" and not (result and resolved in result.interval_methods):
        endpoints = compute_wald_intervals(values, se, level)
    elif is_large or accurate_intervals is None:
        lower, upper = np.repeat([bounds], len(values), axis=0).T.astype(float)
        no_rows, no_scales = np.empty((0, len(values))), np.zeros(len(values), bool)
        box = inference.FeasibleSet(lower, upper, no_rows, np.empty(0), no_scales)
        table = native.compute_transformed_wald(box, values, se**2, compute_critical_value(level))
        endpoints = np.where(se[:, None] == 0, values[:, None], table)
    else:
        endpoints = np.array(list(accurate_intervals))
    index = pd.MultiIndex.from_product(list(axes.values()), names=list(axes))
    return pd.DataFrame(
        endpoints, index if len(axes) > 1 else index.get_level_values(0), ["lower", "upper"]
    )


def create_saved_intervals(estimate: Estimate, contrast: ContrastFunction) -> SavedIntervals | None:
    """Compute the default intervals to be saved; None if they need no data."""
    result, method = estimate.estimator_result, resolve_method(estimate, "auto")
    if method in ("wald", TRANSFORMED_WALD) or (result and method in result.interval_methods):
        return None
    tables = [compute_parameter_intervals(estimate, contrast, x, "auto") for x in SAVED_LEVELS]
    endpoints = np.array([table for table, _ in tables])
    return SavedIntervals(tables[0][1], SAVED_LEVELS, endpoints, dict(estimate.function_intervals))


def _get_fitted_rows(estimates: Estimates) -> list[int]:
    return [row for row in range(len(estimates.values)) if row not in estimates.failures]


def iterate_calculators(
    estimates: Estimates, sources: Batch | Sequence[Source], level: float, method: str
) -> Iterator[tuple[list[int], IntervalCalculator]]:
    """Yield groups of the data sets that have an estimate, each with its calculator."""
    for rows in batched(_get_fitted_rows(estimates), MAX_GROUP_SIZE, strict=False):
        groups: dict[str, dict[int, FitRecord]] = {}
        for row in rows:
            fit = FitRecord(estimates.get_estimate(row), sources[row])
            groups.setdefault(resolve_method(fit.estimate, method), {})[row] = fit
        for group in groups.values():
            yield list(group), IntervalCalculator(list(group.values()), level, method)


def can_vectorize_wald(estimates: Estimates, method: str) -> bool:
    """Whether `method` is "wald", and the estimator does not replace that by its own."""
    fitted_rows = (row for row in range(len(estimates.values)) if row not in estimates.failures)
    results = (estimates.get_estimate(row).estimator_result for row in islice(fitted_rows, 1))
    return method == "wald" and not any(x and method in x.interval_methods for x in results)


def compute_batch_intervals(
    estimates: Estimates, sources: Batch | Sequence[Source], level: float, method: str
) -> Floats:
    """Return the (k, p, 2) intervals of a batch, with NaN for the data sets that failed."""
    values, z = estimates.values, compute_critical_value(level)
    if can_vectorize_wald(estimates, method):
        return compute_wald_intervals(values, estimates.standard_errors, level)
    endpoints, indices = np.full((*values.shape, 2), np.nan), range(values.shape[1])
    rows = _get_fitted_rows(estimates)
    can_pack = rows and method in ("auto", *NATIVE_METHODS)
    if (
        can_pack
        and isinstance(sources, Batch)
        and (problems := create_packed_problems(estimates, sources, rows))
    ):
        options = _get_solver_options(sources.space, method)
        table, _ = native.compute_parameter_intervals(problems, *options, indices, z)
        endpoints[rows] = table.reshape(len(rows), -1, 2)
        return endpoints
    for rows, calculator in iterate_calculators(estimates, sources, level, method):
        endpoints[rows] = calculator.compute_parameters(indices)[0]
    return endpoints
