"""Evaluates factors on a table: formulaic's codings and splines, with states that can be saved."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rootn.arrays import Bools, Floats, Ints
from rootn.data.conversion import as_numbers
from rootn.data.design.factors import Arithmetic, Call, Column, Factor, LevelTest, is_call
from rootn.data.design.grammar import SCALAR_TRANSFORMS
from rootn.data.design.levels import Level, normalize_level, read_levels, take_levels
from rootn.data.table import ObservationTable
from rootn.errors import DataError, ModelError, format_list
from rootn.formula import evaluate

MAX_COLUMNS = 2000  # of one design formula; a fit takes time in proportion to their square
MAX_BASIS_SIZE = 200  # of a spline or a polynomial

# What the fitted data determine of one factor: its "levels", or its transform's "fields" and
# "parameters", such as knots. The keys are part of the file format.
type State = Mapping[str, Any]


class Coding(NamedTuple):
    """The columns of one factor in one term."""

    labels: list[str]
    matrix: Floats | None = None  # (levels, columns), for a factor with levels


def spans_intercept(state: State) -> bool:
    """Test whether the factor's columns sum to 1, so that a term may have to omit one."""
    return "levels" in state or bool(state.get("spans_intercept"))


def get_coding(factor: Factor, state: State, is_reduced: bool) -> Coding:
    """Return the factor's columns. With `is_reduced`, they do not span the intercept."""
    if "fields" in state:
        return Coding([f"{factor.text}[{field}]" for field in state["fields"][is_reduced:]])
    if "levels" not in state:
        return Coding([factor.text])
    levels = list(state["levels"])
    try:
        contrasts = _create_contrasts(_get_level_options(factor)[0])
        table = contrasts.get_coding_matrix(levels, reduced_rank=is_reduced)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"Cannot encode {factor.text}, with the levels {format_list(map(repr, levels))}: "
            f"{error}"
        ) from None
    template = contrasts.get_factor_format(levels, reduced_rank=is_reduced)
    fields = contrasts.get_coding_column_names(levels, reduced_rank=is_reduced)
    labels = [template.format(name=factor.text, field=field) for field in fields]
    return Coding(labels, table.to_numpy(float))


class FactorEvaluator:
    """Evaluates factors on the variables of `table`. Rows outside `is_used` raise no error.

    With `training_rows`, a factor that has no entry in `states` gets one from those rows.
    """

    def __init__(
        self,
        table: ObservationTable,
        is_used: Bools,
        states: dict[str, State],
        training_rows: Ints | None = None,
    ) -> None:
        self.table, self.is_used = table, is_used
        self.states, self.training_rows = states, training_rows
        self._values_by_text: dict[str, Any] = {}

    def compute_columns(self, factor: Factor, coding: Coding) -> Sequence[Floats]:
        """Return a column for each label of `coding`, with NaN where a variable is missing."""
        values = self.evaluate(factor)
        if coding.matrix is None:
            return values[len(values) - len(coding.labels) :]
        return [np.append(column, np.nan).take(values) for column in coding.matrix.T]

    def evaluate(self, factor: Factor) -> Any:
        """Return the level indices (−1 if missing) of a factor with levels, else its columns."""
        if factor.text not in self._values_by_text:
            is_new_factor = self.training_rows is not None and factor.text in self.table.levels
            if is_call(factor, "C") or is_new_factor or "levels" in self._get_state(factor):
                values: Any = self._find_level_indices(factor)
            elif isinstance(factor, Call) and factor.function != "offset":
                values = self._apply_transform(factor)
            else:
                values = [self.compute_numbers(factor)]
            self._values_by_text[factor.text] = values
        return self._values_by_text[factor.text]

    def _get_state(self, factor: Factor) -> State:
        return self.states.get(factor.text, {})

    def compute_numbers(self, factor: Factor | None) -> Floats:
        """Evaluate a factor that is one numeric column."""
        match factor:
            case Column(name):
                values = self.table.covariates[name]
                if (levels := self.table.levels.get(name)) is not None:
                    self._require_numeric_levels(name, levels)
                    values = take_levels(as_numbers(levels, name), values, np.nan)
                is_invalid = np.isinf(values)
            case LevelTest(_, column, level):
                codes, levels = self._read_labels(column)
                if self.training_rows is not None and level not in levels:
                    raise DataError(f"{factor.text} is never true: {column.text} has no {level!r}.")
                return take_levels(np.array([x == level for x in levels], float), codes, np.nan)
            case Arithmetic(_, expr, operands):
                inputs = {name: self.compute_numbers(x) for name, x in operands.items()}
                is_missing = np.isnan(sum(inputs.values()))
                values = np.where(is_missing, np.nan, evaluate([expr], inputs)[0])
                is_invalid = ~np.isfinite(values) & ~is_missing
            case Call(function=function) if function in SCALAR_TRANSFORMS:
                return self.evaluate(factor)[0]
            case Call(_, "offset", operand, (), keywords) if not keywords:
                return self.compute_numbers(operand)
            case _:
                raise ModelError("offset() takes one argument.")
        if not is_invalid.any():
            return values
        self.table.reject_rows(
            is_invalid & self.is_used, values, factor.text, "but must be finite."
        )
        return np.where(is_invalid, np.nan, values)

    def _require_numeric_levels(self, name: str, levels: Sequence[Level]) -> None:
        for text in (level for level in levels if isinstance(level, str)):
            raise DataError(f"The covariate {name} has the text {text!r:.60}, but must be numbers.")

    def _read_labels(self, factor: Factor | None) -> tuple[Floats, Sequence[Level]]:
        if isinstance(factor, Column) and factor.text in self.table.levels:
            return self.table.covariates[factor.text], self.table.levels[factor.text]
        return read_levels(self.compute_numbers(factor), "a factor")

    def _find_level_indices(self, factor: Factor) -> Ints:
        operand = factor.operand if isinstance(factor, Call) else factor
        codes, labels = self._read_labels(operand)
        if factor.text not in self.states:
            levels = _get_level_options(factor)[1]
            if levels is None:
                is_present = np.bincount(
                    take_levels(np.arange(len(labels)), codes[self.training_rows], len(labels)),
                    minlength=len(labels),
                )
                levels = [label for label, count in zip(labels, is_present, strict=False) if count]
            if len(levels) > MAX_COLUMNS:
                raise DataError(
                    f"{factor.text} has {len(levels):,} levels, such as {levels[0]!r}; the limit "
                    f"is {MAX_COLUMNS:,}. Convert it to numbers, or make it a random effect."
                )
            self.states[factor.text] = {"levels": levels}
        levels = self.states[factor.text]["levels"]
        index_by_level = {level: index for index, level in enumerate(levels)}
        known_indices = np.array([index_by_level.get(label, -1) for label in labels], dtype=int)
        indices = take_levels(known_indices, codes, -1)
        if (is_unseen := (indices < 0) & ~np.isnan(codes) & self.is_used).any():
            row = int(is_unseen.argmax())
            raise DataError(
                f"{factor.text} has the level {labels[int(codes[row])]!r} at "
                f"{self.table.format_row_label(row)}, but the model's levels are "
                f"{format_list(map(repr, levels))}."
            )
        return indices

    def _apply_transform(self, call: Call) -> list[Floats]:
        x = self.compute_numbers(call.operand)
        if call.text not in self.states:
            sample = x[self.training_rows]
            if not len(sample := sample[~np.isnan(sample)]):
                raise DataError(f"{call.text} has no value: its argument is missing in every row.")
            parameters: dict[str, Any] = {}
            columns = _call_transform(call, sample, parameters)
            self.states[call.text] = {"parameters": parameters}
            if call.function not in SCALAR_TRANSFORMS:
                is_spline = call.function not in ("poly", "fourier")
                self.states[call.text] = {
                    "parameters": parameters,
                    "fields": list(columns),
                    "spans_intercept": is_spline and np.allclose(sum(columns.values()), 1),
                }
        parameters = dict(self.states[call.text]["parameters"])
        is_valid = ~np.isnan(x)
        if call.function == "bs" and call.keywords.get("extrapolation", "raise") == "raise":
            lower, upper = parameters["lower_bound"], parameters["upper_bound"]
            is_outside = (x < lower) | (x > upper)
            rule = (
                f"outside the spline's range, {lower:g} to {upper:g}. Give it a wider lower_bound= "
                "and upper_bound=, or extrapolation='clip' or 'extend'."
            )
            self.table.reject_rows(
                is_outside & self.is_used, x, f"The argument of {call.text}", rule
            )
            is_valid &= ~is_outside
        filled = np.where(is_valid, x, parameters.get("lower_bound", 0))
        columns = _call_transform(call, filled, parameters)
        is_invalid = ~np.isfinite(total := sum(columns.values())) & is_valid
        self.table.reject_rows(is_invalid & self.is_used, total, call.text, "but must be finite.")
        return [np.where(is_valid & ~is_invalid, column, np.nan) for column in columns.values()]


def _get_level_options(factor: Factor) -> tuple[Call | None, list[Level] | None]:
    """Return the coding and the levels that ``C(x, coding, levels=[...])`` gives."""
    if not isinstance(factor, Call):
        return None, None
    options = dict(factor.keywords)
    coding, *surplus = *factor.arguments, options.pop("contrasts", None)
    levels = options.pop("levels", None)
    if any(surplus) or options or not isinstance(coding, Call | None):
        raise ModelError(f"{factor.text} must have the form C(x, Treatment('a'), levels=[...]).")
    if levels is None:
        return coding, None
    if not isinstance(levels, list) or not 0 < len(set(map(normalize_level, levels))) == len(
        levels
    ):
        raise ModelError(f"In {factor.text}, levels must be a list of distinct values.")
    return coding, list(map(normalize_level, levels))


def _create_contrasts(coding: Call | None) -> Any:
    from formulaic.transforms import TRANSFORMS

    coding = coding or Call("", "Treatment", None)
    registry, _, name = coding.function.rpartition(".")
    create = getattr(TRANSFORMS[registry], name) if registry else TRANSFORMS[name]
    return create(*coding.arguments, **coding.keywords)


def _call_transform(call: Call, x: Floats, parameters: dict[str, Any]) -> dict[Any, Floats]:
    """Return the columns by field. An empty `parameters` is filled in from `x`."""
    from formulaic.transforms import TRANSFORMS

    function: Any = (
        _compute_fourier_basis if call.function == "fourier" else TRANSFORMS[call.function]
    )
    sizes = [call.keywords.get(name) for name in ("df", "degree", "order")]
    if call.function not in SCALAR_TRANSFORMS:
        sizes += call.arguments[call.function == "fourier" :][:3]
    if any(isinstance(size, int | float) and size > MAX_BASIS_SIZE for size in sizes):
        raise ModelError(f"{call.text} has more than {MAX_BASIS_SIZE} columns.")
    try:
        with np.errstate(all="ignore"):
            result = function(x, *call.arguments, _state=parameters, **call.keywords)
    except (TypeError, ValueError, IndexError, ArithmeticError) as error:
        raise ModelError(f"Cannot compute {call.text}: {error}") from None
    result = getattr(result, "__wrapped__", result)
    if not isinstance(result, dict):
        result = dict(enumerate(np.atleast_2d(result.T), 1))
    if not result:
        raise ModelError(f"{call.text} has no columns.")
    return result


def _compute_fourier_basis(
    x: Floats, period: float, order: int = 1, *, _state: Any
) -> dict[str, Floats]:
    angle = 2 * math.pi / period * x
    return {
        f"{function.__name__}{harmonic}": function(harmonic * angle)
        for harmonic in range(1, order + 1)
        for function in (np.sin, np.cos)
    }
