"""A distribution defined by the user's log-density formula."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from rootn.data.table import ObservationTable
from rootn.distributions.arguments import (
    REAL,
    UNCHECKED,
    Argument,
    ArgumentValue,
    ParameterNamer,
    Range,
    freeze_argument,
)
from rootn.distributions.base import Distribution
from rootn.distributions.starts import Average
from rootn.distributions.symbolic import SymbolicDistribution, Y, is_present
from rootn.distributions.univariate import SymbolicUnivariate
from rootn.errors import ModelError
from rootn.formula import Expr, Formula, as_expr, less, log_abs, parse, substitute, where
from rootn.formula.graph import walk_graph
from rootn.formula.structure import build_centering_guesses
from rootn.serialization import register
from rootn.validation import validate_choice

NON_SMOOTH_OPERATIONS = ("abs", "min", "max", "less", "less_equal", "floor")
BOUND_PROBE_COUNT = 50  # random parameter vectors at which a bound of the support is evaluated


class SymbolicDensity(SymbolicUnivariate):
    """Its arguments are the log-density and the support's bounds. `labels` is `(discrete,)`."""

    @property
    def support(self) -> Range:
        low, high = (
            bound.data if bound.op == "constant" else infinity
            for bound, infinity in zip(
                self.build_support_bounds(), (-math.inf, math.inf), strict=True
            )
        )
        (is_discrete,) = self.labels
        if not is_discrete and (low, high) == (REAL.lower, REAL.upper):
            return REAL
        description = f"{'integers ' * is_discrete}from {low:g} to {high:g}"
        return Range(description, low, high, (math.isfinite(low), math.isfinite(high)), is_discrete)

    @property
    def kinks(self) -> list[Expr]:
        """The non-smooth nodes of the log-density that depend on y."""
        nodes = walk_graph(self.exprs[:1], skip=lambda node: Y.data not in node.names)
        return [node for node in nodes if node.op in NON_SMOOTH_OPERATIONS]

    @property
    def has_kinks(self) -> bool:
        return bool(self.kinks)

    def describe(self) -> str:
        formula, low, high = (argument.text for argument in self.direct_arguments)
        return f"Density({formula}, support=({low}, {high}))"

    def build_log_kernel(self, y: Sequence[Expr], has_missing: bool) -> Expr:
        formula, low, high = self.exprs
        result = substitute(formula, {Y.data: y[0]})
        for bound, is_outside in ((low, less(y[0], low)), (high, less(high, y[0]))):
            if bound.op != "constant":
                result = where(is_outside, -math.inf, result)
        return where(is_present(y[0]), result, 0) if has_missing else result

    def build_support_bounds(self) -> tuple[Expr, Expr]:
        return self.exprs[1], self.exprs[2]

    def build_component_log_densities(self, y: Expr) -> list[Expr]:
        """Build the log-density itself, and the terms of any mixture written as log(a + b)."""
        log_densities = [self.build_log_kernel([y], False)]
        for node in walk_graph(log_densities[:1], skip=lambda node: node.op not in ("sum", "log")):
            if node.op == "log" and node.args[0].op == "sum":
                terms = [term for term in node.args[0].args if y.names <= term.names]
                is_mixture = len(terms) > 1 and all(
                    any(n.op == "exp" for n in walk_graph([t])) for t in terms
                )
                log_densities += map(log_abs, terms) if is_mixture else []
        return log_densities

    def build_means(self) -> list[None]:
        return [None]

    def validate_data(self, rows: ObservationTable, first_column: int = 0) -> None:
        """Also reject a value on a bound, if the log-density is never finite there."""
        super().validate_data(rows, first_column)
        column, rng = rows.values[:, first_column], np.random.default_rng(0)
        for bound in (self.support.lower, self.support.upper):
            if (is_at_bound := column == bound).any():
                probes = {
                    name: np.exp(rng.normal(size=BOUND_PROBE_COUNT)) for name in sorted(self.names)
                }
                if not np.isfinite(self.logpdf(bound, probes)).any():
                    rows.reject_rows(
                        is_at_bound, column, "The data", "where the log-density is not finite."
                    )

    def build_initial_values(
        self,
        y: Sequence[Expr],
        parameters: Collection[str],
        average: Average,
        shift: Sequence[Expr],
    ) -> dict[str, Expr]:
        return build_centering_guesses([self.build_log_kernel(y, False)], parameters, y[0].names)


@register("dist.Density", "log_density", "support", "discrete")
class Density(Distribution):
    """A distribution defined by a formula for its log-density.

    The cdf, quantiles and random draws are computed by quadrature or summation.

    Parameters
    ----------
    log_density : str
        A formula in the observation `y`, parameters and covariates. It must include the normalising
        constant.
    support : tuple of (float, str or None), optional
        The lower and upper bound: numbers, formulas without `y`, or None for no bound. The default
        is the real line, or the non-negative integers if `discrete`.
    discrete : bool
        Whether `log_density` is the log-probability of an integer.

    Raises
    ------
    ModelError
        If a formula or `support` is invalid.

    Examples
    --------
    >>> power = rn.dist.Density("log(k) + (k - 1)*log(y)", support=(0, 1))
    >>> print(power.cdf(0.5, {"k": 2}))
    0.250
    """

    _observation_names = ("y",)

    def __init__(
        self,
        log_density: str,
        support: tuple[ArgumentValue, ArgumentValue] | None = None,
        discrete: bool = False,
    ) -> None:
        validate_choice("discrete", discrete, (False, True))
        super().__init__(
            log_density=log_density, support=freeze_argument(support), discrete=discrete or None
        )

    def _build_symbolic(self, name_parameter: ParameterNamer) -> SymbolicDistribution:
        supplied = self._get_constructor_arguments()
        text, expr, names = parse(supplied.get("log_density"))
        if "y" not in names and "support" not in supplied:
            raise ModelError(f"The log-density {text} must be a formula in y, the observation.")
        body = Formula(text, substitute(expr, {"y": Y}), tuple(n for n in names if n != "y"))
        arguments = (Argument("log_density", body, body.expr, UNCHECKED), *_read_support(supplied))
        return SymbolicDensity(type(self), arguments, (), (supplied.get("discrete", False),))


def _read_support(supplied: dict[str, Any]) -> list[Argument]:
    support = supplied.get("support", (0, None) if supplied.get("discrete") else (None, None))
    error = ModelError(
        f"support is {support!r}, but must be (lower, upper) with lower < upper. Each bound is a "
        "number, None, or a formula without y."
    )
    if not isinstance(support, tuple) or len(support) != 2:
        raise error
    low, high = (
        Formula(f"{infinity:g}", as_expr(infinity), ())
        if bound is None or bound == infinity
        else parse(bound)
        for bound, infinity in zip(support, (-math.inf, math.inf), strict=True)
    )
    is_constant = low.expr.op == high.expr.op == "constant"
    if "y" in low.names + high.names or (is_constant and not low.expr.data < high.expr.data):
        raise error
    return [
        Argument("lower", low, low.expr, UNCHECKED),
        Argument("upper", high, high.expr, UNCHECKED),
    ]
