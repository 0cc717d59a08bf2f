"""Self-weighted absolute deviations: a contrast that is not smooth."""

from functools import cache
from typing import Any, NoReturn, Self

import numpy as np

from rootn.arrays import Floats
from rootn.formula import Expr, derivative, difference, evaluate, symbol
from rootn.models.diffusion.coefficients import STEP, format_next_name
from rootn.models.diffusion.contrast import IncrementContrast
from rootn.models.diffusion.increments import Increments
from rootn.models.diffusion.schemes.linear import phi
from rootn.models.diffusion.specification import DiffusionSpecification

PARAMETER_NAMES = "level", "rate"
WEIGHT_HALF_WIDTH = 4.0  # median absolute deviations of the path, at which a weight is ½
MEDIAN_SAMPLE_SIZE = 4096  # rows; the weights need only an approximate median
MIN_INCREMENT_COUNT = 10  # to estimate the errors' density


class DeviationContrast(IncrementContrast):
    """H = −Σ w(x) |error|, where w falls as 1/x² so that no excursion has much leverage."""

    def __init__(self, specification: DiffusionSpecification, data: Increments) -> None:
        super().__init__(specification, data, is_quasi=True)
        data.require_variation(MIN_INCREMENT_COUNT)
        self.table = data.build_table()
        x = self.table["x"]
        subsample = x[:: len(x) // MEDIAN_SAMPLE_SIZE + 1]
        deviations = np.abs(subsample - (center := np.median(subsample)))
        half_width = WEIGHT_HALF_WIDTH * (np.median(deviations) or np.abs(x - center).mean() or 1)
        with np.errstate(over="ignore"):
            self.weights = 1 / (1 + ((x - center) / half_width) ** 2)
        self.center = float(center)

    @classmethod
    def from_increments(cls, specification: DiffusionSpecification, data: Increments) -> Self:
        return cls(specification, data)

    def compute_residuals(self, theta: Floats) -> Floats:
        return self.compute_errors(theta).T

    def compute_errors(self, theta: Floats, *names: str) -> Floats:
        """Return the errors as the first row, followed by their derivatives by each of `names`."""
        values = {**self.table, **self.space.fixed, **self.space.to_dict(theta)}
        return evaluate(_build_error(names), values)

    def compute_value(self, theta: Floats) -> Any:
        values = [
            -(self.weights * np.abs(self.compute_errors(t)[0])).sum() for t in np.atleast_2d(theta)
        ]
        return float(values[0]) if theta.ndim == 1 else np.array(values)

    def build_kernel(self) -> NoReturn:
        self.raise_unsupported(
            "serve as a smooth log-likelihood",
            "Use the default estimator, model.fit(data), and Wald intervals.",
        )


@cache
def _build_error(names: tuple[str, ...]) -> tuple[Expr, ...]:
    level, rate, x, h = map(symbol, (*PARAMETER_NAMES, "x", STEP))
    error = difference(symbol(format_next_name("x")), x) - (level - rate * x) * h * phi(
        1, -rate * h
    )
    return error, *(derivative(error, name) for name in names)
