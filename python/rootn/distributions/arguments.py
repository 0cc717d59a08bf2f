"""The arguments of a distribution, and their valid ranges."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rootn.arrays import Floats
from rootn.data.design import is_design_formula, parse_design
from rootn.errors import DataError, ModelError
from rootn.formula import ONE, Expr, Formula, add, call, evaluate, exp, less, parse, symbol
from rootn.formula.functions import expit, floor

SUM_TOLERANCE = 1e-9  # allows for probabilities that the user has rounded
ROUNDING_ERROR = 1e-15  # a smaller remainder of constant probabilities is taken as 0

type ArgumentValue = str | float | None  # a formula, a constant, or None if omitted
type ParameterNamer = Callable[[str], str]  # names the parameter of an omitted argument


class Range(NamedTuple):
    """An interval of real numbers, or the integers in it."""

    description: str  # completes "must be ..." in error messages
    lower: float = -math.inf
    upper: float = math.inf
    is_closed: tuple[bool, bool] = (False, False)
    is_discrete: bool = False

    def contains(self, x: Expr) -> Expr:
        """Build a graph that is 1 if `x` is in the range, and 0 otherwise."""
        comparisons = [("less", "less_equal")[is_closed] for is_closed in self.is_closed]
        is_inside = call(comparisons[0], self.lower, x) * call(comparisons[1], x, self.upper)
        return is_inside * call("equal", x, floor(x)) if self.is_discrete else is_inside

    def contains_number(self, x: Any) -> bool:
        """Test quickly whether `x` is one float in the range. False is inconclusive."""
        if self.is_discrete or not (isinstance(x, float) or np.ndim(x) == 0):
            return False
        return bool(self.lower < x < self.upper or (self.is_closed[0] and x == self.lower))

    def contains_all(self, values: Floats, is_finite: bool = False) -> bool:
        """Test quickly whether all `values` are in the open interval. False is inconclusive."""
        if self.is_discrete:
            return False
        is_above_lower = (is_finite and math.isinf(self.lower)) or self.lower < values.min()
        return bool(
            is_above_lower and ((is_finite and math.isinf(self.upper)) or values.max() < self.upper)
        )


REAL = Range("finite")
ANGLE = Range("a finite angle")
POSITIVE = Range("positive", 0)
NON_NEGATIVE = Range("0 or more", 0, is_closed=(True, False))
PROBABILITY = Range("from 0 to 1", 0, 1, (True, True))
COUNT = Range("a non-negative integer", 0, is_closed=(True, False), is_discrete=True)
# One of several probabilities. The upper bound follows from their sum being 1.
SIMPLEX_COORDINATE = Range("a probability", 0, is_closed=(True, False))
UNIT_SUM = Range("1", 1 - SUM_TOLERANCE, 1 + SUM_TOLERANCE, (True, True))
UNCHECKED = Range("anything")


class Argument(NamedTuple):
    """One argument of a distribution, such as the `sd` of a normal."""

    name: str
    formula: Formula  # as the user wrote it
    expr: Expr  # after any substitution
    range: Range
    design_formula: str = ""  # until a design has replaced its symbol in `expr` by a predictor
    prefix: str = ""  # of the names of a design formula's coefficients

    @classmethod
    def read(
        cls, name: str, supplied: Any, value_range: Range, name_parameter: ParameterNamer
    ) -> "Argument":
        """Parse the user's value. None creates a free parameter."""
        if supplied is None:
            parameter = name_parameter(name)
            return cls(
                name,
                Formula(parameter, symbol(parameter), (parameter,)),
                symbol(parameter),
                value_range,
            )
        if is_design_formula(supplied):
            return cls._read_design(name, supplied, value_range, name_parameter(name))
        formula = parse(supplied)
        return cls(name, formula, formula.expr, value_range).validate_constant()

    @classmethod
    def _read_design(cls, name: str, text: str, value_range: Range, prefix: str) -> "Argument":
        """Apply the inverse link that `value_range` implies to the predictor of `text`."""
        parse_design(text)
        if value_range.is_discrete:
            raise ModelError(
                f"{name} must be known, so it cannot be the design formula {text!r:.60}. Give a "
                "number, or the name of a declared covariate."
            )
        expr, description = get_predictor_symbol(prefix), text.strip()
        if value_range == PROBABILITY:
            expr, description = expit(expr), f"expit({description})"
        elif value_range == SIMPLEX_COORDINATE:  # `read_probabilities` normalises these odds
            expr, description = exp(expr), f"softmax({description})"
        elif value_range.lower == 0:
            expr, description = exp(expr), f"exp({description})"
        return cls(name, Formula(description, expr, ()), expr, value_range, text, prefix)

    @classmethod
    def from_expr(cls, name: str, text: str, expr: Expr, value_range: Range) -> "Argument":
        """Create an argument that is a function of the others, such as the last probability."""
        return cls(name, Formula(text, expr, ()), expr, value_range).validate_constant()

    @property
    def text(self) -> str:
        return self.formula.text

    def build_range_test(self) -> Expr:
        """Build a graph that is 1 in range and 0 outside. Overflow is not tested for."""
        is_always_valid = self.range in (REAL, ANGLE, UNCHECKED) or not self.expr.names
        if is_always_valid or (self.expr.op == "exp" and self.range in (POSITIVE, NON_NEGATIVE)):
            return ONE
        return less(0, self.expr) if self.range == POSITIVE else self.range.contains(self.expr)

    def validate_constant(self) -> "Argument":
        """Raise ModelError if the argument is a constant outside its range. Return `self`."""
        if not self.expr.names and self.range != UNCHECKED:
            value, is_inside = evaluate([self.expr, self.range.contains(self.expr)], {})
            if not is_inside:
                raise ModelError(f"{self._format_violation(value)}.")
        return self

    def validate_values(
        self, values: Mapping[str, Any], format_row: Callable[[int], str] | None
    ) -> None:
        """Raise an error if `values` determine the argument and put it out of range.

        Rows with a missing covariate are ignored. `format_row` labels a row in the message.
        """
        if self.range == UNCHECKED or not self.expr.names <= values.keys():
            return
        inputs = {name: values[name] for name in self.expr.names}
        if self.expr.op == "symbol" and self.range.contains_number(inputs[self.expr.data]):
            return
        value, is_inside = evaluate([self.expr, self.range.contains(self.expr)], inputs)
        is_invalid = is_inside == 0
        for column in inputs.values():
            is_invalid = is_invalid & ~(np.isnan(column) & bool(np.ndim(column)))
        if not is_invalid.any():
            return
        index = np.unravel_index(is_invalid.argmax(), is_invalid.shape)
        if not is_invalid.ndim or (is_invalid.shape[-1] == 1 and format_row is None):
            raise ModelError(f"{self._format_violation(value[index])}.")
        row = int(index[-1])
        message = self._format_violation(
            value[index], f" at {format_row(row) if format_row else f'row {row}'}"
        )
        raise DataError(f"{message}. Check that row, or use a formula that stays in range.")

    def _format_violation(self, value: float, location: str = "") -> str:
        is_trivial = self.text == self.name or not self.formula.expr.names
        subject = self.name if is_trivial else f"{self.name} = {self.text}"
        return f"{subject} is {value:.6g}{location}, but must be {self.range.description}"


def get_predictor_symbol(prefix: str) -> Expr:
    return symbol(f"$predictor:{prefix}")


def read_list(name: str, supplied: Any, *allowed_lengths: int) -> Sequence[Any]:
    """Return the entries of a vector argument. A scalar or None is repeated to the first length."""
    if supplied is None:
        return [None] * allowed_lengths[0]
    if isinstance(supplied, str) or not hasattr(supplied, "__len__"):
        return [supplied] * allowed_lengths[0]
    if len(supplied) not in allowed_lengths:
        expected = " or ".join(map(str, allowed_lengths))
        raise ModelError(f"{name} has {len(supplied)} entries, but must have {expected}.")
    return list(supplied)


def read_probabilities(
    name: str, supplied: Any, count: int, name_parameter: ParameterNamer
) -> tuple[Argument, ...]:
    """Parse `count` probabilities that sum to 1, of which the last may be omitted.

    If all are supplied, their sum is appended as a further argument, so that it is validated.
    """
    entries = read_list(name, supplied, count - 1, count)
    probabilities = [
        Argument.read(f"{name}[{k}]", entry, SIMPLEX_COORDINATE, name_parameter)
        for k, entry in enumerate(entries)
    ]
    if any(probability.design_formula for probability in probabilities):
        return _normalize_odds(name, probabilities, count, name_parameter)
    total_text = " + ".join(probability.text for probability in probabilities)
    total = add(probability.expr for probability in probabilities)
    if len(probabilities) == count:
        return (
            *probabilities,
            Argument.from_expr(f"The sum of {name}", total_text, total, UNIT_SUM),
        )
    last_name, remainder = name_parameter(f"{name}[{count - 1}]"), 1 - total
    if not remainder.names and abs(evaluate([remainder], {})[0]) < ROUNDING_ERROR:
        remainder = 0 * remainder
    return (
        *probabilities,
        Argument.from_expr(last_name, f"1 - ({total_text})", remainder, SIMPLEX_COORDINATE),
    )


def _normalize_odds(
    name: str, odds: Sequence[Argument], count: int, name_parameter: ParameterNamer
) -> tuple[Argument, ...]:
    """Return the probabilities of a multinomial logit, whose reference is the last category."""
    if len(odds) == count or not all(argument.design_formula for argument in odds):
        raise ModelError(
            f"{name} must be one design formula, or a list of {count - 1}: one for the log odds of "
            "each category against the last."
        )
    total = 1 + add(argument.expr for argument in odds)
    last_name = name_parameter(f"{name}[{count - 1}]")
    return (
        *(argument._replace(expr=argument.expr / total) for argument in odds),
        Argument.from_expr(last_name, "the remainder", 1 / total, SIMPLEX_COORDINATE),
    )


def freeze_argument(supplied: Any) -> Any:
    """Return an immutable copy of strings, numbers and tuples, which can be serialised."""
    if supplied is None or isinstance(supplied, str | int):
        return supplied
    if hasattr(supplied, "tolist"):
        supplied = supplied.tolist()
    if isinstance(supplied, list | tuple | range):
        return tuple(map(freeze_argument, supplied))
    return supplied
