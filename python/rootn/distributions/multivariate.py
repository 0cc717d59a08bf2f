"""The multivariate normal distribution, and what it shares with other elliptical ones."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from rootn._native import large as native
from rootn.arrays import Floats
from rootn.distributions.arguments import (
    POSITIVE,
    REAL,
    Argument,
    ArgumentValue,
    ParameterNamer,
    Range,
    freeze_argument,
    read_list,
)
from rootn.distributions.base import Distribution
from rootn.distributions.product import SymbolicProduct
from rootn.distributions.real import HALF_LOG_TWO_PI, Normal, SymbolicNormal
from rootn.distributions.starts import Moments, Target
from rootn.distributions.symbolic import (
    MAX_DESCRIBED_ARGUMENTS,
    Shape,
    SymbolicDistribution,
    Values,
    is_present,
    stack_values,
)
from rootn.errors import ModelError
from rootn.formula import ONE, Expr, add, difference, symbol, where
from rootn.formula.symmetric import ExprMatrix, build_normal_exponent, factorize_ldl
from rootn.serialization import register
from rootn.validation import validate_choice, validate_integer

MAX_DIMENSION = 100
MAX_GRAPH_DIMENSION = 12  # the graph of the LDL factorisation grows as the cube of the dimension


class SymbolicElliptical(SymbolicDistribution):
    """Its first arguments are the locations, then a matrix's upper triangle in row-major order."""

    matrix_name: ClassVar[str]

    @property
    def columns(self) -> tuple[str, ...]:
        return self.labels

    @property
    def support(self) -> Range:
        return REAL

    @property
    def locations(self) -> list[Expr]:
        return self.exprs[: self.column_count]

    @cached_property
    def matrix_arguments(self) -> dict[tuple[int, int], Argument]:
        """The arguments of the upper triangle, by their indices."""
        count = self.column_count
        indices = [(i, j) for i in range(count) for j in range(i, count)]
        return dict(zip(indices, self.direct_arguments[count:], strict=False))

    @property
    def matrix(self) -> ExprMatrix:
        entries, indices = self.matrix_arguments, range(self.column_count)
        return [[entries[min(i, j), max(i, j)].expr for j in indices] for i in indices]

    @property
    def implied_parameters(self) -> dict[str, Expr]:
        return {
            argument.text.replace(argument.name, f"{self.matrix_name}[{j},{i}]"): argument.expr
            for (i, j), argument in self.matrix_arguments.items()
            if i < j and argument.name in argument.text
        }

    def describe(self) -> str:
        if all(argument.name in argument.text for argument in self.direct_arguments):
            return f"{self.public_type.__name__}({self.column_count})"
        return super().describe()

    def build_observed_block(
        self, y: Sequence[Expr], has_missing: bool
    ) -> tuple[list[Expr], ExprMatrix, Expr]:
        """Build the residuals, the matrix and the number of the entries that are present.

        A missing entry has the residual 0, and its row and column of the identity matrix.
        """
        if self.column_count > MAX_GRAPH_DIMENSION:
            raise ModelError(
                f"{self.matrix_name} has {self.column_count} columns. With over "
                f"{MAX_GRAPH_DIMENSION}, only rn.MLE() in rn.IID or rn.HMM applies, to a "
                f"{self.public_type.__name__} without formulas."
            )
        presence = [is_present(y_j) if has_missing else ONE for y_j in y]
        matrix = [
            [where(presence[i] * presence[j], entry, int(i == j)) for j, entry in enumerate(row)]
            for i, row in enumerate(self.matrix)
        ]
        triples = zip(y, self.locations, presence, strict=True)
        residuals = [where(present, difference(y_j, loc), 0) for y_j, loc, present in triples]
        return residuals, matrix, add(presence)

    def build_support_test(self, y: Sequence[Expr]) -> Expr:
        product = SymbolicProduct(self.public_type, (), tuple(self.get_marginals()), self.labels)
        return product.build_support_test(y)

    def get_marginal_arguments(self) -> list[tuple[Argument, Argument]]:
        """Return the location and the scale of each column."""
        diagonal = [entry for (i, j), entry in self.matrix_arguments.items() if i == j]
        scales = [entry._replace(expr=entry.expr**0.5) for entry in diagonal]
        return list(zip(self.direct_arguments, scales, strict=False))

    def build_spreads(self) -> list[tuple[int, Expr]]:
        if self.column_count > MAX_GRAPH_DIMENSION:
            return [(j, scale.expr) for j, (_, scale) in enumerate(self.get_marginal_arguments())]
        return [(j, d**0.5) for j, d in enumerate(factorize_ldl(self.matrix)[1])]

    def logpdf(self, y: Any, values: Values) -> Floats:
        if self.column_count <= MAX_GRAPH_DIMENSION:
            return super().logpdf(y, values)
        table = np.stack([*self._split_columns(y).values()], axis=-1)
        arguments = np.moveaxis(self.evaluate_arguments(values), 0, -1)
        if arguments.ndim == 1:
            return self._compute_log_densities(table, arguments)
        return np.asarray(
            np.vectorize(self._compute_log_densities, signature="(d),(k)->()")(table, arguments)
        )

    def _compute_log_densities(self, table: Floats, arguments: Floats) -> Floats:
        """Evaluate the matrix kernel on `table` (..., columns), for one vector of `arguments`."""
        count = self.column_count
        locations, scales, df = (
            (np.full((1, len(part)), -1), part)
            for part in np.split(arguments, [count, count + len(self.matrix_arguments)])
        )
        weights = native.ProbabilityTable(np.array([-1]), np.ones(1), np.arange(2))
        rows = native.RowTable(table.reshape(-1, count))
        term = native.create_elliptical_term(locations, scales, df, weights, rows)
        log_densities = term.values(np.empty(0)).reshape(table.shape[:-1])
        return np.where(np.isinf(table).any(axis=-1), -np.inf, log_densities)

    def build_moment_targets(self, columns: Sequence[Moments]) -> list[Target]:
        estimates = [data.mean for data in columns]
        estimates += [columns[i].build_covariance(columns[j]) for i, j in self.matrix_arguments]
        return list(zip(self.exprs, estimates, strict=False))

    def validate_arguments(self, values: Values, format_row: Any = None) -> None:
        super().validate_arguments(values, format_row)
        if all(entry.expr.names <= values.keys() for entry in self.matrix_arguments.values()):
            matrix = self._evaluate_matrix(values)
            try:  # a matrix with a missing covariate is not tested
                np.linalg.cholesky(matrix[np.isfinite(matrix).all(axis=(-2, -1))])
            except np.linalg.LinAlgError:
                raise ModelError(
                    f"The matrix {self.matrix_name} must be positive definite."
                ) from None

    def _evaluate_matrix(self, values: Values) -> Floats:
        exprs = [entry.expr for entry in self.matrix_arguments.values()]
        entries, count = np.moveaxis(stack_values(exprs, values), 0, -1), self.column_count
        matrix = np.empty((*entries.shape[:-1], count, count))
        rows, columns = np.triu_indices(count)
        matrix[..., rows, columns] = matrix[..., columns, rows] = entries
        return matrix

    def draw_normal_noise(
        self, values: Values, shape: Shape, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """Return the locations, and centred normal vectors whose covariance is the matrix."""
        locations, matrix = self.evaluate_location_and_matrix(values)
        noise = rng.standard_normal((*shape, self.column_count))
        return locations, np.einsum("...ij,...j->...i", np.linalg.cholesky(matrix), noise)

    def evaluate_location_and_matrix(self, values: Values) -> tuple[Floats, Floats]:
        return np.moveaxis(stack_values(self.locations, values), 0, -1), self._evaluate_matrix(
            values
        )


class SymbolicFullNormal(SymbolicElliptical):
    matrix_name = "cov"

    def build_log_kernel(self, y: Sequence[Expr], has_missing: bool) -> Expr:
        residuals, cov, count = self.build_observed_block(y, has_missing)
        return build_normal_exponent(residuals, cov) - HALF_LOG_TWO_PI * count

    def get_marginals(self) -> list[SymbolicDistribution]:
        return [
            SymbolicNormal(Normal, (mean._replace(name="mean"), sd._replace(name="sd")))
            for mean, sd in self.get_marginal_arguments()
        ]

    def build_means(self) -> list[Expr]:
        return self.locations

    def build_cubature(self) -> tuple[list[Expr], Expr, dict[str, Floats]]:
        """Build a degree-5 rule with nodes at 0, on the axes, and on each pair's diagonals."""
        d, axes = self.column_count, np.sqrt(3) * np.eye(self.column_count)
        axis_nodes = np.vstack([axes, -axes])
        diagonal_nodes = [
            a + b
            for i, a in enumerate(axis_nodes)
            for j, b in enumerate(axis_nodes[:i])
            if i - j != d
        ]
        weights = [1 + d * (d - 7) / 18] + [(4 - d) / 18] * (2 * d) + [1 / 36] * len(diagonal_nodes)
        nodes = {
            f"$noise{j}": column
            for j, column in enumerate(np.vstack([np.zeros(d), axis_nodes, diagonal_nodes]).T)
        }
        lower, variances = factorize_ldl(self.matrix)
        errors = [symbol(name) * v**0.5 for name, v in zip(nodes, variances, strict=True)]
        y = [
            mean + error + add(a * b for a, b in zip(row, errors, strict=False))
            for mean, error, row in zip(self.build_means(), errors, lower, strict=True)
        ]
        return y, symbol("$weight"), nodes | {"$weight": np.array(weights)}

    def sample(self, values: Values, shape: Shape, rng: np.random.Generator) -> Floats:
        mean, noise = self.draw_normal_noise(values, shape, rng)
        return mean + noise

    def to_scipy(self, values: Values) -> Any:
        from scipy import stats

        return stats.multivariate_normal(*self.evaluate_location_and_matrix(values))


class SymbolicDiagonalNormal(SymbolicProduct):
    """Independent normal columns. Its arguments are all the means, followed by all the sds."""

    @property
    def arguments(self) -> tuple[Argument, ...]:
        return tuple(component.direct_arguments[k] for k in (0, 1) for component in self.components)

    def describe(self) -> str:
        if len(self.arguments) > MAX_DESCRIBED_ARGUMENTS:
            return f"MultivariateNormal({self.column_count}), with independent columns"
        means, sds = (
            ", ".join(component.direct_arguments[k].text for component in self.components)
            for k in (0, 1)
        )
        return f"MultivariateNormal(mean=[{means}], sd=[{sds}])"

    def decode(self, samples: Floats) -> Any:
        return samples

    def to_scipy(self, values: Values) -> Any:
        from scipy import stats

        arguments = [component.evaluate_arguments(values) for component in self.components]
        mean, sd = np.array(arguments).T
        return stats.multivariate_normal(mean, sd**2)


@register("dist.MultivariateNormal", "dim", "covariance", "mean", "sd", "cov")
class MultivariateNormal(Distribution):
    """The multivariate normal distribution.

    Parameters
    ----------
    dim : int
        The number of columns, from 2 to 100. With formulas and a full covariance, the limit is 12.
    covariance : {"full", "diagonal", "identity"}
        The structure of the covariance matrix.
    mean : float, str or sequence of them, optional
        The means, as numbers or formulas. By default they are the free parameters mean[i].
    sd : float, str or sequence of them, optional
        For "diagonal", the standard deviations. By default they are the free parameters sd[i].
    cov : matrix of float or str, optional
        For "full", the symmetric covariance matrix. By default its entries are the free parameters
        cov[i,j], for i ≤ j.

    Raises
    ------
    ModelError
        If an argument has the wrong size or does not apply to `covariance`, or a constant `cov` is
        not positive definite.

    Examples
    --------
    >>> rn.dist.MultivariateNormal(2, "diagonal").names
    ['mean[0]', 'mean[1]', 'sd[0]', 'sd[1]']
    """

    def __init__(
        self,
        dim: int,
        covariance: str = "full",
        *,
        mean: Sequence[ArgumentValue] | ArgumentValue = None,
        sd: Sequence[ArgumentValue] | ArgumentValue = None,
        cov: Sequence[Sequence[ArgumentValue]] | None = None,
    ) -> None:
        validate_choice("covariance", covariance, ("full", "diagonal", "identity"))
        dim = validate_integer("dim", dim, 2, MAX_DIMENSION)
        for name, value, required_covariance in (("sd", sd, "diagonal"), ("cov", cov, "full")):
            if value is not None and covariance != required_covariance:
                raise ModelError(
                    f"{name}= needs covariance={required_covariance!r}, not {covariance!r}."
                )
        supplied = {
            "mean": freeze_argument(mean),
            "sd": freeze_argument(sd),
            "cov": freeze_argument(cov),
        }
        super().__init__(dim=dim, covariance=covariance, **supplied)

    def _build_symbolic(self, name_parameter: ParameterNamer) -> SymbolicDistribution:
        supplied = self._get_constructor_arguments()
        dim = supplied["dim"]
        columns = tuple(f"y[{j}]" for j in range(dim))
        means = read_vector("mean", supplied.get("mean"), dim, REAL, name_parameter)
        if supplied["covariance"] != "full":
            sd = 1 if supplied["covariance"] == "identity" else supplied.get("sd")
            sds = read_vector("sd", sd, dim, POSITIVE, name_parameter)
            components = tuple(
                SymbolicNormal(Normal, pair) for pair in zip(means, sds, strict=True)
            )
            return SymbolicDiagonalNormal(type(self), (), components, columns)
        entries = read_symmetric_matrix("cov", supplied.get("cov"), dim, name_parameter)
        distribution = SymbolicFullNormal(type(self), (*means, *entries), (), columns)
        distribution.validate_arguments({})
        return distribution


def read_vector(
    name: str, value: Any, dim: int, value_range: Range, name_parameter: ParameterNamer
) -> list[Argument]:
    return [
        Argument.read(f"{name}[{j}]", entry, value_range, name_parameter)
        for j, entry in enumerate(read_list(name, value, dim))
    ]


def read_symmetric_matrix(
    name: str, value: Any, dim: int, name_parameter: ParameterNamer
) -> list[Argument]:
    """Return the arguments of the upper triangle, in row-major order."""
    rows = [read_list(name, row, dim) for row in read_list(name, value, dim)]
    if any(rows[i][j] != rows[j][i] for i in range(dim) for j in range(i)):
        raise ModelError(f"{name} must be symmetric.")
    return [
        Argument.read(f"{name}[{i},{j}]", rows[i][j], POSITIVE if i == j else REAL, name_parameter)
        for i in range(dim)
        for j in range(i, dim)
    ]
