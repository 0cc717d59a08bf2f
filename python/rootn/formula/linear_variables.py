"""Second derivatives of a function of many parameters, through the linear forms that hold them."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np

from rootn._native import formula as native
from rootn.arrays import Floats
from rootn.formula.derivatives import Differentiator
from rootn.formula.graph import Expr, add, symbol
from rootn.formula.predictors import PredictorExtractor
from rootn.formula.tape import compile_tape

MIN_PARAMETERS = 12  # with fewer, a symbolic Hessian takes milliseconds


class LinearVariables:
    """Variables v = Aθ for some expressions: their linear forms, and the parameters outside those.

    Attributes
    ----------
    rewritten : dict
        Each expression in terms of the variables.
    forms : dict
        Each variable in terms of the parameters, by name. With few parameters, they are the same.
    """

    def __init__(self, exprs: Iterable[Expr], parameters: Sequence[str]) -> None:
        extractor = PredictorExtractor(parameters, None)
        self.is_identity = len(parameters) < MIN_PARAMETERS
        self.rewritten = {x: x if self.is_identity else extractor.extract(x) for x in exprs}
        used_names = frozenset[str]().union(*(expr.names for expr in self.rewritten.values()))
        rows = {name: {k: x.data for k, x in form} for form, name in extractor.names.items()}
        rows |= {name: {name: 1.0} for name in parameters if self.is_identity or name in used_names}
        self.forms = {
            name: add(x * symbol(k) for k, x in row.items()) for name, row in rows.items()
        }
        entries = [[row.get(name, 0.0) for name in parameters] for row in rows.values()]
        self._matrix = np.array(entries).reshape(len(rows), len(parameters))

    def convert(self, theta: Floats) -> Floats:
        """Return the variables at the parameters `theta`."""
        return theta if self.is_identity else self._matrix @ theta

    def expand(self, derivatives: Floats) -> Floats:
        """Convert a value, a gradient and a Hessian's lower triangle to those in the parameters."""
        if self.is_identity:
            return derivatives
        (q, p), matrix = self._matrix.shape, self._matrix
        value, gradient, lower = np.split(derivatives, [1, 1 + q])
        hessian = np.zeros((q, q))
        hessian[np.tril_indices(q)] = hessian.T[np.tril_indices(q)] = lower
        hessian = matrix.T @ hessian @ matrix
        return np.concatenate([value, gradient @ matrix, hessian[np.tri(p, dtype=bool)]])


class SecondDerivatives:
    """Maps the parameters to a function's value, gradient and the lower triangle of its Hessian."""

    def __init__(self, expr: Expr, parameters: Sequence[str]) -> None:
        self._variables = LinearVariables([expr], parameters)
        expr, names = self._variables.rewritten[expr], tuple(self._variables.forms)
        differentiator = Differentiator()
        outputs = expr, *differentiator.gradient(expr, names), *differentiator.hessian(expr, names)
        self._tape = compile_tape(names, scalar_outputs=outputs)

    @property
    def tape(self) -> native.Tape | None:
        """A tape that does the same, if the parameters are few."""
        return self._tape if self._variables.is_identity else None

    def __call__(self, theta: Floats) -> Floats:
        outputs, _ = self._tape.evaluate(self._variables.convert(theta).tolist(), [], 0)
        return self._variables.expand(np.asarray(outputs))


@lru_cache(maxsize=256)
def compile_second_derivatives(expr: Expr, parameters: tuple[str, ...]) -> SecondDerivatives:
    return SecondDerivatives(expr, parameters)
