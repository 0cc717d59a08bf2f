"""The multivariate Student t distribution."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rootn.arrays import Floats
from rootn.distributions.arguments import (
    POSITIVE,
    REAL,
    Argument,
    ArgumentValue,
    ParameterNamer,
    freeze_argument,
)
from rootn.distributions.base import Distribution
from rootn.distributions.multivariate import (
    MAX_DIMENSION,
    SymbolicElliptical,
    read_symmetric_matrix,
    read_vector,
)
from rootn.distributions.real import HALF_LOG_TWO_PI, StudentT, SymbolicStudentT
from rootn.distributions.starts import Moments, Target
from rootn.distributions.symbolic import Shape, SymbolicDistribution, Values
from rootn.formula import ZERO, Expr, as_expr, call, less, where
from rootn.formula.symmetric import build_normal_exponent
from rootn.serialization import register
from rootn.validation import validate_integer

INITIAL_DF = 4  # tails heavy enough that outliers do not mislead the first steps


class SymbolicMultivariateT(SymbolicElliptical):
    """Its last argument is the degrees of freedom."""

    matrix_name = "shape"
    limit_arguments = ("df",)

    def build_log_kernel(self, y: Sequence[Expr], has_missing: bool) -> Expr:
        residuals, matrix, count = self.build_observed_block(y, has_missing)
        df = self.exprs[-1]
        # The normal exponent has efficient derivatives, and at 0 it is −log det(matrix) / 2.
        log_normalizer = build_normal_exponent([ZERO] * len(y), matrix)
        squared_distance = 2 * (log_normalizer - build_normal_exponent(residuals, matrix))
        # The ratio of gamma functions, in a form without cancellation for large df.
        log_gamma_ratio = (df + count - 1) / 2 * call("log1p", count / df) - count / 2
        log_gamma_ratio += call("stirling", 0, (df + count) / 2) - call("stirling", 0, df / 2)
        log_decay = (df + count) / 2 * call("log1p", squared_distance / df)
        return log_gamma_ratio - HALF_LOG_TWO_PI * count + log_normalizer - log_decay

    def get_marginals(self) -> list[SymbolicDistribution]:
        df = self.direct_arguments[-1]
        return [
            SymbolicStudentT(StudentT, (df, loc._replace(name="loc"), scale._replace(name="scale")))
            for loc, scale in self.get_marginal_arguments()
        ]

    def build_means(self) -> list[Expr]:
        return [where(less(1, self.exprs[-1]), loc, math.nan) for loc in self.locations]

    def build_moment_targets(self, columns: Sequence[Moments]) -> list[Target]:
        targets = super().build_moment_targets(columns)
        count, factor = self.column_count, (INITIAL_DF - 2) / INITIAL_DF
        matrix_targets = [(expr, factor * covariance) for expr, covariance in targets[count:]]
        return [*targets[:count], *matrix_targets, (self.exprs[-1], as_expr(INITIAL_DF))]

    def sample(self, values: Values, shape: Shape, rng: np.random.Generator) -> Floats:
        loc, noise = self.draw_normal_noise(values, shape, rng)
        df = self.evaluate_arguments(values)[-1]
        return loc + noise * np.sqrt(df / rng.chisquare(df, shape))[..., None]

    def to_scipy(self, values: Values) -> Any:
        from scipy import stats

        df = self.evaluate_arguments(values)[-1]
        return stats.multivariate_t(*self.evaluate_location_and_matrix(values), float(df))


@register("dist.MultivariateStudentT", "dim", "df", "loc", "shape")
class MultivariateStudentT(Distribution):
    """The multivariate Student t distribution, whose columns are extreme together.

    Its covariance is shape × df / (df − 2), if df > 2.

    Parameters
    ----------
    dim : int
        The number of columns, from 2 to 100. With formulas, the limit is 12.
    df : float or str, optional
        The degrees of freedom, as a positive number or a formula. By default a free parameter.
    loc : float, str or sequence of them, optional
        The medians. By default they are the free parameters loc[i].
    shape : matrix of float or str, optional
        The symmetric scale matrix. By default its entries are the free parameters shape[i,j], for
        i ≤ j.

    Raises
    ------
    ModelError
        If an argument has the wrong size, or a constant `shape` is not positive definite.

    Examples
    --------
    >>> rn.dist.MultivariateStudentT(2).names
    ['loc[0]', 'loc[1]', 'shape[0,0]', 'shape[0,1]', 'shape[1,1]', 'df']
    """

    def __init__(
        self,
        dim: int,
        *,
        df: ArgumentValue = None,
        loc: Sequence[ArgumentValue] | ArgumentValue = None,
        shape: Sequence[Sequence[ArgumentValue]] | None = None,
    ) -> None:
        super().__init__(
            dim=validate_integer("dim", dim, 2, MAX_DIMENSION),
            df=freeze_argument(df),
            loc=freeze_argument(loc),
            shape=freeze_argument(shape),
        )

    def _build_symbolic(self, name_parameter: ParameterNamer) -> SymbolicDistribution:
        supplied = self._get_constructor_arguments()
        dim = supplied["dim"]
        arguments = (
            *read_vector("loc", supplied.get("loc"), dim, REAL, name_parameter),
            *read_symmetric_matrix("shape", supplied.get("shape"), dim, name_parameter),
            Argument.read("df", supplied.get("df"), POSITIVE, name_parameter),
        )
        columns = tuple(f"y[{j}]" for j in range(dim))
        distribution = SymbolicMultivariateT(type(self), arguments, (), columns)
        distribution.validate_arguments({})
        return distribution
