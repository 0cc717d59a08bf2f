"""The normal log-density of an increment, built as a formula."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from rootn.errors import ModelError
from rootn.formula import ZERO, Expr, add, less, log, log_abs, symbol, where
from rootn.formula.graph import get_factors, walk_graph
from rootn.formula.structure import find_nonzero_names
from rootn.formula.symmetric import (
    MAX_EXPANDED_DIMENSION,
    ExprMatrix,
    build_normal_exponent,
    factorize_ldl,
)
from rootn.models.diffusion.coefficients import STEP, Matrix, build_gram_matrix, dot
from rootn.models.diffusion.schemes.density import Density, NormalError

_SINGULAR_MESSAGE = (
    "The diffusion matrix is singular, so there is no likelihood: each state needs an independent "
    "noise. Such a model can only be simulated."
)


class CovarianceFactor(NamedTuple):
    """A covariance as L D L', with a unit triangular L."""

    lower: Matrix  # the rows of L, left of its diagonal
    variances: Sequence[Expr]  # D
    log_det: Expr
    covariance: ExprMatrix | None = None  # if it had to be factorised

    @classmethod
    def from_root(cls, root: Matrix) -> CovarianceFactor:
        """Factorise root root'. A triangular root is used directly, without squaring it."""
        m = len(root)
        distinct_rows = {tuple(row) for row in root if any(entry is not ZERO for entry in row)}
        if min(len(distinct_rows), len(root[0])) < m:
            raise ModelError(_SINGULAR_MESSAGE)
        if not _is_triangular(root):
            return cls.from_covariance(build_gram_matrix(root))
        return cls(
            [[root[i][j] / root[j][j] for j in range(i)] for i in range(m)],
            [root[i][i] ** 2 for i in range(m)],
            add(2 * log_abs(root[i][i]) for i in range(m)),
        )

    @classmethod
    def from_covariance(cls, covariance: Matrix) -> CovarianceFactor:
        square = [list(row) for row in covariance]
        lower, variances = factorize_ldl(square)
        return cls(lower, variances, add(map(log, variances)), square)

    def build_innovations(self, errors: Sequence[Expr]) -> list[Expr]:
        """Return L⁻¹ errors."""
        innovations: list[Expr] = []
        for error, row in zip(errors, self.lower, strict=True):
            innovations.append(error - dot(row, innovations))
        return innovations


def build_gaussian_density(
    errors: Sequence[Expr], factor: CovarianceFactor, diffusion: Matrix
) -> Density:
    """Build the density of `errors` with the covariance step × `factor`.

    It is NaN outside the domain of `diffusion`.
    """
    m, step = len(errors), symbol(STEP)
    pairs = list(zip(factor.build_innovations(errors), factor.variances, strict=True))
    deviance = add([*(e**2 / (step * v) for e, v in pairs), factor.log_det, m * log(step)])
    if factor.covariance and m > MAX_EXPANDED_DIMENSION:  # its derivatives skip the factorisation
        scaled = [error * step**-0.5 for error in errors]
        deviance = m * log(step) - 2 * build_normal_exponent(scaled, factor.covariance)
    log_density = -0.5 * (deviance + m * math.log(2 * math.pi))
    density = Density(
        log_density,
        tuple(e * (step * v) ** -0.5 for e, v in pairs),
        normal_error=NormalError(errors[0], step * factor.variances[0]) if m == 1 else None,
    )
    # A logarithm in `log_density` can stand in for a check, which the regression would lose.
    checked = density.add_term(build_domain_check(diffusion))
    return replace(checked, log_density=log_density + build_domain_check(diffusion, log_density))


def build_domain_check(root: Matrix, log_density: Expr = ZERO) -> Expr:
    """Build a term that is NaN where a square root in `root` is undefined, and otherwise 0.

    Squaring the root would hide that. A base whose logarithm is in `log_density` needs no term.
    """
    log_arguments = {node.args[0] for node in walk_graph([log_density]) if node.op == "log"}
    nodes = walk_graph(
        (entry for row in root for entry in row), skip=lambda node: node.op == "where"
    )
    bases = {base: None for node in nodes for base, power in get_factors(node) if power % 1}
    return add(where(less(base, 0), math.nan, 0) for base in bases if base not in log_arguments)


def find_scale_names(root: Matrix) -> set[str]:
    """Return the names that cannot be 0 without making the covariance singular."""
    entries = [[entry for entry in row if entry is not ZERO] for row in root]
    if _is_triangular(root):
        entries = [[row[i]] for i, row in enumerate(root)]
    names_by_row = [
        set.intersection(*(find_nonzero_names([log_abs(e)]) for e in row)) for row in entries if row
    ]
    return set().union(*names_by_row)


def _is_triangular(root: Matrix) -> bool:
    return len(root[0]) >= len(root) and all(
        row[i] is not ZERO and all(entry is ZERO for entry in row[i + 1 :])
        for i, row in enumerate(root)
    )
