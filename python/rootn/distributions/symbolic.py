"""A distribution as expression graphs, which is the form that models use."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NoReturn, Self

import numpy as np

from rootn.arrays import Bools, Floats
from rootn.data.conversion import as_numbers
from rootn.data.table import ObservationTable
from rootn.distributions.arguments import ANGLE, Argument, Range
from rootn.distributions.starts import (
    Average,
    Moments,
    Target,
    create_weighted_average,
    solve_targets,
)
from rootn.errors import DataError, ModelError
from rootn.formula import (
    Expr,
    Operand,
    add,
    call,
    compile_tape,
    evaluate,
    substitute,
    symbol,
    where,
)

type Values = Mapping[str, Any]  # numbers or arrays that broadcast together, by name
type Shape = tuple[int, ...]

Y = symbol("$y")
MAX_DESCRIBED_ARGUMENTS = 24  # a longer list is abbreviated


def stack_values(exprs: Sequence[Expr], values: Values) -> Floats:
    """Call `evaluate` on the values that `exprs` use. Plain names and numbers need no tape."""
    if exprs and all(expr.op in ("symbol", "constant") for expr in exprs):
        entries = [values[expr.data] if expr.op == "symbol" else expr.data for expr in exprs]
        shapes = {getattr(entry, "shape", ()) for entry in entries}
        return np.array(np.broadcast_arrays(*entries) if len(shapes) > 1 else entries, dtype=float)
    return evaluate(exprs, {name: values[name] for expr in exprs for name in expr.names})


def wrap_angle(angle: Any) -> Floats:
    """Reduce an angle to [−π, π]. Infinite values are unchanged."""
    return angle - 2 * np.pi * np.round(np.where(np.isinf(angle), 0, angle) / (2 * np.pi))


def is_present(y: Expr) -> Expr:
    """Build a graph that is 0 if `y` is NaN, and 1 otherwise."""
    return call("equal", y, y)


@dataclass(frozen=True, eq=False)
class SymbolicDistribution(ABC):
    """The base class of symbolic distributions, which form a tree through `components`.

    The `build_*` methods return graphs, and take `y` as one graph per column. The numerical methods
    take arrays with the columns on the last axis. NaN marks a missing entry.
    """

    public_type: type  # the class in `rn.dist`
    direct_arguments: tuple[Argument, ...]  # without those of the components
    components: tuple[SymbolicDistribution, ...] = ()
    labels: tuple[Any, ...] = ()  # of categories or columns

    # Arguments for which an open end of the range, 0 or infinity, gives a valid distribution.
    limit_arguments: ClassVar[tuple[str, ...]] = ()

    # Structure.

    def walk_components(self) -> Iterator[SymbolicDistribution]:
        """Yield this distribution and its components, recursively."""
        yield self
        for component in self.components:
            yield from component.walk_components()

    @property
    def columns(self) -> tuple[str, ...]:
        return ("y",)

    @property
    def column_count(self) -> int:
        return len(self.columns)

    @cached_property
    def arguments(self) -> tuple[Argument, ...]:
        """The arguments of all components, followed by the direct ones."""
        return (
            *(argument for component in self.components for argument in component.arguments),
            *self.direct_arguments,
        )

    @cached_property
    def names(self) -> frozenset[str]:
        """The parameters and covariates that the arguments depend on."""
        return frozenset().union(*(argument.expr.names for argument in self.arguments)) - Y.names

    @property
    def exprs_by_name(self) -> dict[str, Expr]:
        return {argument.name: argument.expr for argument in self.direct_arguments}

    @property
    def exprs(self) -> list[Expr]:
        """The graphs of the direct arguments."""
        return [argument.expr for argument in self.direct_arguments]

    @property
    def implied_parameters(self) -> dict[str, Expr]:
        """The entries of a parameter vector or matrix that are functions of the other entries."""
        return {
            name: expr
            for component in self.components
            for name, expr in component.implied_parameters.items()
        }

    @property
    def support(self) -> Range:
        """The union of the supports over all parameter values."""
        self._raise_unsupported("univariate support")

    @property
    def is_discrete(self) -> bool:
        return self.support.is_discrete

    @property
    def has_atom_at_zero(self) -> bool:
        """Whether a continuous distribution also has a point mass at 0."""
        return False

    @property
    def is_angle(self) -> bool:
        return bool(self.components) and all(component.is_angle for component in self.components)

    @cached_property
    def with_fixed_branch_cut(self) -> SymbolicDistribution:
        """A copy in which the cdf of an angle starts at −π, so that cdfs can be mixed."""
        components = tuple(component.with_fixed_branch_cut for component in self.components)
        return self if components == self.components else replace(self, components=components)

    @property
    def has_kinks(self) -> bool:
        """Whether the density or its derivative may be discontinuous inside the support."""
        has_common_support = (
            len({component.build_support_bounds() for component in self.components}) < 2
        )
        return not has_common_support or any(component.has_kinks for component in self.components)

    def map_arguments(self, build_expr: Callable[[Argument], Expr]) -> Self:
        """Return a copy with `build_expr(argument)` as the graph of each argument."""
        arguments = tuple(
            argument._replace(expr=build_expr(argument)).validate_constant()
            for argument in self.direct_arguments
        )
        return replace(
            self,
            direct_arguments=arguments,
            components=tuple(component.map_arguments(build_expr) for component in self.components),
        )

    def substitute(self, values: Mapping[str, Operand]) -> Self:
        if self.names.isdisjoint(values):
            return self
        return self.map_arguments(lambda argument: substitute(argument.expr, values))

    def get_factors(self) -> list[tuple[tuple[int, ...], SymbolicDistribution]]:
        """Return the mutually independent groups of columns, each with its distribution."""
        return [(tuple(range(self.column_count)), self)]

    def get_marginals(self) -> list[SymbolicDistribution]:
        return [self]

    def condition_on(self, y: Floats, values: dict[str, Any]) -> SymbolicDistribution:
        """Condition on the statistics of `y` that the likelihood fixes; add them to `values`."""
        return self

    def get_conditional_marginals(
        self, y: Floats, values: dict[str, Any]
    ) -> list[SymbolicDistribution]:
        return self.condition_on(y, values).get_marginals()

    def find_angles(self, parameters: Collection[str]) -> list[str]:
        """Return the parameters in which the distribution has period 2π."""
        non_angle_names = {
            n for argument in self.arguments if argument.range != ANGLE for n in argument.expr.names
        }
        angle_exprs = [argument.expr for argument in self.arguments if argument.range == ANGLE]
        return [
            name
            for name in parameters
            if name not in non_angle_names
            and (dependent_exprs := [expr for expr in angle_exprs if name in expr.names])
            and all(name not in (expr - symbol(name)).names for expr in dependent_exprs)
        ]

    def describe(self) -> str:
        """Format it as a constructor call, for summaries and error messages."""
        keywords = [
            f"{argument.name}={argument.text}"
            for argument in self.direct_arguments
            if argument.formula.names or argument.expr.op == "constant"
        ]
        if len(keywords) > MAX_DESCRIBED_ARGUMENTS:
            keywords[2:-1] = ["..."]
        items = [component.describe() for component in self.components] + keywords
        return f"{self.public_type.__name__}({', '.join(items)})"

    # Graphs.

    def build_log_density(self, y: Sequence[Expr], has_missing: bool = False) -> Expr:
        """Build the log-density for `y` in the support. It is NaN if an argument is out of range.

        With `has_missing`, NaN entries of `y` are integrated out.
        """
        return self.build_log_kernel(y, has_missing) + self.build_domain_check(
            y if has_missing else ()
        )

    def build_extended_log_density(self, y: Sequence[Expr], has_missing: bool = False) -> Expr:
        """Build the log-density for any `y`, with −inf outside the support."""
        log_density = where(
            self.build_support_test(y), self.build_log_kernel(y, has_missing), -math.inf
        )
        return log_density + self.build_domain_check(y if has_missing else ())

    def build_domain_check(self, y: Sequence[Expr] = ()) -> Expr:
        """Build a graph that is NaN if an argument is out of range, unless `y` is all NaN; or 0."""
        tests = dict.fromkeys(argument.build_range_test() for argument in self.arguments)
        check = add(where(test, 0, math.nan) for test in tests)
        return where(add(map(is_present, y)), check, 0) if y else check

    @abstractmethod
    def build_log_kernel(self, y: Sequence[Expr], has_missing: bool) -> Expr:
        """Build the log-density without any range check."""

    def build_support_test(self, y: Sequence[Expr]) -> Expr:
        """Build a graph that is 1 if `y` is in the support or missing, and 0 otherwise."""
        return where(is_present(y[0]), self.support.contains(y[0]), 1)

    @abstractmethod
    def build_means(self) -> Sequence[Expr | None]:
        """Build the mean of each column, or None where it has no closed form."""

    def build_spreads(self) -> list[tuple[int, Expr]]:
        """Build (column, spread) pairs. A spread has its column's units, and is 0 if degenerate."""
        return []

    def build_support_bounds(self) -> tuple[Expr, Expr]:
        """Build the lower and upper bound of the support, as functions of the parameters."""
        return add([self.support.lower]), add([self.support.upper])

    def build_component_log_densities(self, y: Expr) -> list[Expr]:
        """Build unimodal log-densities whose modes tell the integrator where the mass is."""
        return [self.build_log_kernel([y], False)]

    def build_log_tails(self, y: Expr) -> tuple[Expr, Expr] | None:
        """Build log P(Y ≤ y) and log P(Y > y) inside the support, or None without a closed form."""
        return None

    def build_quantile(self, q: float) -> Expr | None:
        """Build the `q` quantile, or None without a closed form."""
        return None

    def build_cubature(self) -> tuple[list[Expr], Expr, dict[str, Floats]]:
        """Build a cubature rule that is exact for products of the log-density's derivatives.

        Return the point `y` and its weight, as graphs in auxiliary columns, and those columns,
        which have one row per node. Univariate distributions use quadrature instead.
        """
        self._raise_unsupported(
            "cubature rule for expectations", "rn.Bootstrap() and rn.Jackknife() need none."
        )

    def build_moment_targets(self, columns: Sequence[Moments]) -> list[Target]:
        """Pair each argument with its method-of-moments estimate."""
        return []

    def build_initial_values(
        self,
        y: Sequence[Expr],
        parameters: Collection[str],
        average: Average,
        shift: Sequence[Expr],
    ) -> dict[str, Expr]:
        """Build initial parameters from row sums. `shift` has a typical value of each column."""
        columns = [Moments(*pair, average) for pair in zip(y, shift, strict=True)]
        return solve_targets(self.build_moment_targets(columns), parameters, average)

    # Numerical evaluation.

    def logpdf(self, y: Any, values: Values) -> Floats:
        data = self._split_columns(y)
        expr = self.build_extended_log_density([*map(symbol, data)], has_missing=True)
        return evaluate([expr], {**values, **data})[0]

    def is_possible(self, y: Any, covariates: Values | None) -> Bools:
        """Test whether each observation is in the support or missing."""
        data = self._split_columns(y)
        test = self.build_support_test([*map(symbol, data)])
        return evaluate([test], {**(covariates or {}), **data})[0] > 0

    def cdf(self, y: Any, values: Values) -> Floats:
        return self.compute_tail(np.asarray(y, dtype=float), values, upper=False)

    def sf(self, y: Any, values: Values) -> Floats:
        return self.compute_tail(np.asarray(y, dtype=float), values, upper=True)

    def cdf_left_limit(self, y: Any, values: Values) -> Floats:
        """Compute P(Y < y)."""
        return self.cdf(np.ceil(y) - 1 if self.is_discrete else y, values)

    def compute_tail(self, y: Floats, values: Values, upper: bool) -> Floats:
        """Compute P(Y > y) if `upper`, and otherwise P(Y ≤ y)."""
        self._raise_unsupported("cdf")

    def quantile(self, q: Any, values: Values) -> Floats:
        self._raise_unsupported("quantile")

    def compute_upper_quantile(self, q: Any, values: Values) -> Floats:
        """Compute the smallest y with P(Y > y) ≤ q."""
        return self.quantile(1 - q, values)

    @abstractmethod
    def sample(self, values: Values, shape: Shape, rng: np.random.Generator) -> Floats: ...

    def sample_like(
        self, y: Floats, values: Values, count: int, rng: np.random.Generator
    ) -> Floats:
        """Draw `count` data sets with the missing entries and conditioning statistics of `y`."""
        conditional_values = dict(values)
        samples = self.condition_on(y, conditional_values).sample(
            conditional_values, (count, len(y)), rng
        )
        return np.where(np.isnan(y), np.nan, samples)

    def mean(self, values: Values) -> Floats:
        """Compute the mean, with a last axis for the columns if there are several."""
        return np.stack(
            np.broadcast_arrays(*[marginal.mean(values) for marginal in self.get_marginals()]), -1
        )

    def compute_mean_square(self, center: Floats, values: Values) -> Floats:
        """Compute E (Y − center)². For an angle, the difference is taken within ±π."""
        self._raise_unsupported("mean square")

    def compute_resultant(self, values: Values) -> Any:
        """Compute E exp(iY), whose complex argument is the mean direction of an angle."""
        self._raise_unsupported("mean direction")

    def compute_center(self, values: Values) -> Floats:
        """Compute the first column's mean where it is finite, and its median elsewhere."""
        marginal = self.get_marginals()[0]
        mean = marginal.mean(values)
        is_finite = np.isfinite(mean)
        return (
            mean if is_finite.all() else np.where(is_finite, mean, marginal.quantile(0.5, values))
        )

    def compute_initial_values(
        self,
        y: Any,
        weights: Any,
        covariates: Values | None,
        parameters: Collection[str],
        start_index: int = 0,
    ) -> dict[str, float]:
        """Compute initial values from weighted moments, omitting parameters that have none.

        A mixture assigns the rows to its components differently for each `start_index`.
        """
        data = self._split_columns(y)
        is_complete = ~np.isnan(sum(data.values()))
        is_complete &= True if weights is None else np.asarray(weights) > 0
        table = {**data, "$weight": 1.0 if weights is None else weights, **(covariates or {})}
        columns = [
            np.broadcast_to(column, is_complete.shape)[is_complete] for column in table.values()
        ]
        if not is_complete.any():
            return {}
        shifts = [f"$shift{name}" for name in data]
        initial_exprs = self.build_initial_values(
            [*map(symbol, data)],
            parameters,
            create_weighted_average("$weight"),
            [*map(symbol, shifts)],
        )
        tape = compile_tape(tuple(shifts), tuple(table), tuple(initial_exprs.values()))
        heaviest_row = columns[len(data)].argmax()
        initial_values, _ = tape.evaluate(
            [column[heaviest_row] for column in columns[: len(data)]], columns, len(columns[0])
        )
        return {
            k: float(v)
            for k, v in zip(initial_exprs, initial_values, strict=True)
            if math.isfinite(v)
        }

    def to_scipy(self, values: Values) -> Any:
        self._raise_unsupported("counterpart in scipy.stats", "Use its own logpdf, cdf and sample.")

    # Data.

    def encode(self, column: Any, name: str) -> Floats:
        """Convert a column of the user's data to floats."""
        return as_numbers(column, name)

    def decode(self, samples: Floats) -> Any:
        """Convert simulated floats to the user's representation; the inverse of `encode`."""
        return samples

    def validate_data(self, rows: ObservationTable, first_column: int = 0) -> None:
        """Raise DataError for the first value outside the support, from `first_column` on."""
        support = self.support
        for j in range(first_column, first_column + self.column_count):
            column = rows.values[:, j]
            if support.contains_all(column, rows.is_finite):
                continue
            is_inside = evaluate([support.contains(Y)], {Y.data: column})[0]
            rule = f"but data for {self.public_type.__name__} must be {support.description}."
            subject = "The data" if rows.values.shape[1] == 1 else f"Column {j}"
            rows.reject_rows((is_inside == 0) & ~np.isnan(column), column, subject, rule)

    def validate_arguments(
        self, values: Values, format_row: Callable[[int], str] | None = None
    ) -> None:
        """Raise an error if `values` put an argument out of range. NaN covariates are ignored."""
        for argument in self.arguments:
            argument.validate_values(values, format_row)

    def evaluate_arguments(self, values: Values) -> Floats:
        """Evaluate the direct arguments, stacked along the first axis."""
        return stack_values(self.exprs, values)

    def _split_columns(self, y: Any) -> dict[str, Floats]:
        array = np.asarray(y, dtype=float)
        if self.column_count == 1:
            return {"$y0": array}
        if array.shape[-1:] != (self.column_count,):
            raise DataError(
                f"y has shape {array.shape}, but its last axis must be {self.column_count}."
            )
        return {f"$y{j}": array[..., j] for j in range(self.column_count)}

    def _raise_unsupported(
        self, feature: str, advice: str = "It is defined for one column only."
    ) -> NoReturn:
        raise ModelError(f"{self.public_type.__name__} has no {feature}. {advice}")
