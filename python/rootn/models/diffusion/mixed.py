"""Random effects for `Diffusion`."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from rootn.arrays import Floats, Ints
from rootn.data.table import ObservationTable
from rootn.errors import EstimationError
from rootn.formula import substitute
from rootn.models.diffusion.contrast import DiffusionContrast
from rootn.models.diffusion.fit import DiffusionFit
from rootn.models.diffusion.increments import Increments, read_increments
from rootn.models.diffusion.refinement import MAX_LEVEL
from rootn.models.diffusion.schemes.density import split_table
from rootn.models.diffusion.schemes.numerical import Reference
from rootn.models.diffusion.selection import (
    NUMERICAL_SCHEMES,
    NumericalContrast,
    Refinement,
    requires_grid,
)
from rootn.models.diffusion.simulation.paths import simulate_rows
from rootn.models.mixed.fit import FIT_FIELDS, MixedSeriesFit, format_error
from rootn.models.mixed.predictors import RowFormula
from rootn.models.mixed.sequences import SequenceLikelihood
from rootn.serialization import register

if TYPE_CHECKING:
    import pandas as pd


class PathLikelihood(SequenceLikelihood[DiffusionContrast]):
    """`contrast` has a closed form. With a `refinement`, each group has that numerical scheme."""

    fit_type = DiffusionFit

    def __init__(self, contrast: DiffusionContrast, refinement: Refinement | None = None) -> None:
        super().__init__(contrast)
        self.refinement = refinement

    @classmethod
    def from_data(cls, specification: Any, data: Any, /, **options: Any) -> Self:
        coefficients, reserved_names = specification.coefficients, specification.reserved_names
        increments = read_increments(coefficients, data, reserved_names, **options)
        contrast = DiffusionContrast(specification, specification.likelihood, increments)
        contrast.validate_data()
        return cls(contrast)

    @cached_property
    def _sequences(self) -> Ints:
        """The sequence of each increment."""
        data = self.contrast.data
        rows = data.get_row_indices(data.start_rows)
        return np.searchsorted(self.table.offsets, rows, side="right") - 1

    @cached_property
    def term_counts(self) -> Ints:
        return np.bincount(self._sequences, minlength=len(self.table.offsets) - 1)

    @property
    def pilot(self) -> DiffusionContrast:
        return self.contrast.pilot or self.contrast

    @property
    def scheme(self) -> str:
        return self.refinement.scheme if self.refinement else self.contrast.scheme

    @property
    def is_final(self) -> bool:
        return self.scheme == "exact" or not self.contrast.specification.selects_scheme

    @property
    def is_provisional(self) -> bool:
        return not self.refinement and self.contrast.specification.scheme in NUMERICAL_SCHEMES

    def refine(self, theta: Floats) -> Self | None:
        level = self.refinement.level + 1 if self.refinement else 0
        return None if level > MAX_LEVEL else self._create_numerical(theta, level)

    def match_scheme(self, scheme: str | None, theta: Floats) -> Self:
        return self._create_numerical(theta, 1) if scheme in NUMERICAL_SCHEMES else self

    def build_row_formula(self) -> RowFormula | None:
        if self.refinement or not self.contrast.likelihood.is_formula:
            return None
        scalars, columns = split_table(self.contrast.data.build_table())
        term = substitute(self.contrast.likelihood.density.log_density, scalars)
        return RowFormula(term, columns, self._sequences)

    def create_contrast(self, table: ObservationTable, rows: Ints | slice) -> DiffusionContrast:
        contrast, data = self.contrast, self.contrast.data
        times = None if data.uneven_times is None else data.uneven_times[rows]
        increments = Increments.from_table(data.coefficients, table, data.dt, times)
        if not self.refinement or isinstance(rows, slice):
            return DiffusionContrast(contrast.specification, contrast.likelihood, increments)
        numerical = NumericalContrast(contrast.specification, increments, self.refinement)
        if not numerical.kernel:
            raise EstimationError(
                f"The {self.scheme} scheme cannot make the bias from the time step small within "
                "its limit on work. Use a shorter step, or accept the bias with scheme='euler'."
            )
        return numerical

    def simulate_like(self, thetas: Floats, rng: np.random.Generator) -> Self:
        closed_form = self if not self.refinement else type(self)(self.contrast)
        simulated = super(PathLikelihood, closed_form).simulate_like(thetas, rng)
        return type(self)(simulated.contrast, self.refinement)

    def simulate_values(
        self, contrast: DiffusionContrast, theta: Floats, rng: np.random.Generator
    ) -> Floats:
        return next(simulate_rows(contrast.data, contrast.space, theta, 1, rng)).rows.values

    def compute_sequence_residuals(
        self, contrast: DiffusionContrast, theta: Floats, rng: np.random.Generator
    ) -> Floats:
        return contrast.compute_residuals(theta)

    def label_residuals(self, residuals: Floats) -> Any:
        return self.contrast.data.label_output(residuals)

    def _create_numerical(self, theta: Floats, level: int) -> Self:
        """The scheme's differences follow the axes, since an effect is collinear with its mean."""
        contrast, scheme = self.contrast, self.contrast.specification.scheme
        if scheme == "auto":
            scheme = "grid" if requires_grid(contrast.data.coefficients) else "moments"
        curvatures = np.abs(np.diag(contrast.kernel.derivatives(theta)[2]))
        hessian = -np.diag(curvatures) / np.count_nonzero(self.term_counts)
        return type(self)(
            contrast, Refinement(scheme, level, Reference(contrast.space, theta, hessian))
        )


@register("sde.MixedDiffusionFit", *FIT_FIELDS)
class MixedDiffusionFit(MixedSeriesFit):
    """The fit of a `Diffusion` with `random=`."""

    @property
    def scheme(self) -> str:
        """The scheme that gave the likelihood, such as "exact", "euler" or "moments"."""
        return str(self._source.details["scheme"])

    @property
    def discretization_error(self) -> "pd.Series":
        """Each parameter's bias from the time step, in standard errors; NaN for a fixed scheme."""
        return self._space.to_series(self._get_discretization_errors(), "discretization error")

    def _get_discretization_errors(self) -> Floats:
        is_measured = (
            self.scheme == "exact" or self.model._conditional._specification.selects_scheme
        )
        return self._source.details["scheme_error"] * (1 if is_measured else np.nan)

    def _get_notes(self) -> list[str]:
        size = format_error(self._get_discretization_errors())
        note = f"The {self.scheme} scheme's bias from the time step is {size}."
        return super()._get_notes() + [note] * (self.scheme != "exact")
