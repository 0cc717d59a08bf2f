"""Random effects for `IID`: generalised linear and nonlinear mixed models."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from rootn.arrays import Floats, Ints
from rootn.data.reader import read_covariates
from rootn.data.table import ObservationTable
from rootn.distributions.symbolic import SymbolicDistribution
from rootn.formula import symbol
from rootn.models.iid.contrast import MAX_EXPANDED_ROWS, IIDContrast
from rootn.models.iid.fit import IIDFit
from rootn.models.iid.observations import Observations
from rootn.models.iid.program import WEIGHT, build_row_term, list_column_names
from rootn.models.iid.residuals import compute_normal_scores
from rootn.models.mixed.predictors import RowFormula
from rootn.models.mixed.sequences import SequenceLikelihood, select_table_sequences


class SampleLikelihood(SequenceLikelihood[IIDContrast]):
    """The rows are sorted by group, and each group is a sequence."""

    fit_type = IIDFit

    @classmethod
    def from_data(cls, specification: Any, data: Any, /, **options: Any) -> Self:
        return cls(IIDContrast.from_data(specification, data, **options))

    @classmethod
    def list_distributions(cls, specification: Any) -> Sequence[SymbolicDistribution]:
        return [specification.distribution]

    @property
    def table(self) -> ObservationTable:
        assert self.contrast.data.table is not None
        return self.contrast.data.table

    @cached_property
    def _sequences(self) -> Ints:
        """The sequence of each observation. Rows with no information are not observations."""
        kept_rows, sizes = self.contrast.data.kept_rows, np.diff(self.table.offsets)
        sequences = np.repeat(np.arange(len(sizes)), sizes)
        return sequences if kept_rows is None else sequences[kept_rows]

    @cached_property
    def term_counts(self) -> Ints:
        return np.bincount(self._sequences, minlength=len(self.table.offsets) - 1)

    @property
    def fingerprint(self) -> str:
        data, positions = self.contrast.data, self.table.original_positions
        if positions is None:
            return self.contrast.fingerprint
        order = np.argsort(positions if data.kept_rows is None else positions[data.kept_rows])
        return data.take(order).compute_fingerprint()

    def build_row_formula(self) -> RowFormula | None:
        data, specification = self.contrast.data, self.contrast.specification
        distribution, covariates = specification.distribution, specification.covariates
        if (term := build_row_term(distribution, covariates, data.layout)) is None:
            return None
        names = list_column_names(distribution, covariates, data.layout)
        return RowFormula(
            term * symbol(WEIGHT) if data.layout.is_weighted else term,
            dict(zip(names, data.get_columns(), strict=True)),
            self._sequences,
        )

    def select_sequences(self, indices: Ints) -> IIDContrast:
        (index,), data = indices, self.contrast.data
        begin, end = np.searchsorted(self._sequences, [index, index + 1])
        table, rows = select_table_sequences(self.table, indices)
        kept_rows = None if data.kept_rows is None else data.kept_rows[begin:end] - rows[0]
        return self._replace_data(
            replace(data.take(np.arange(begin, end)), table=table, kept_rows=kept_rows)
        )

    def simulate_like(self, thetas: Floats, rng: np.random.Generator) -> Self:
        contrast, data, sequences = self.contrast, self.contrast.data, self._sequences
        if data.intervals or data.nobs > MAX_EXPANDED_ROWS:
            contrast.raise_unsupported(
                "simulate censored data or a large frequency table",
                "Resample the groups with rn.Bootstrap(parametric=False).",
            )
        if data.weights is not None:
            rows = np.repeat(np.arange(len(data)), data.weights.astype(np.int64))
            kept_rows = rows if data.kept_rows is None else data.kept_rows[rows]
            data = replace(data.take(rows), weights=None, table=self.table, kept_rows=kept_rows)
            sequences = sequences[rows]
        values = contrast.space.to_dict(thetas[sequences]) | dict(data.covariates)
        y = contrast.specification.distribution.sample_like(data.values, values, 1, rng)
        simulated = replace(data, y=np.asfortranarray(y.reshape(data.y.shape)))
        return type(self)(self._replace_data(simulated))

    def compute_residuals(self, thetas: Floats, rng: np.random.Generator) -> Any:
        specification, data = self.contrast.specification, self.contrast.data
        scores = compute_normal_scores(specification, thetas[self._sequences], data, rng)
        return data.label_output(
            scores[:, 0] if scores.shape[1] == 1 else scores, specification.distribution.columns
        )

    @classmethod
    def simulate_groups(
        cls,
        specification: Any,
        simulate: Callable[..., Any],
        thetas: Floats,
        groups: Ints,
        lengths: Ints | None,
        rng: np.random.Generator,
        options: Mapping[str, Any],
    ) -> Any:
        return _simulate_rows(specification, thetas[groups], rng, **options)

    def _replace_data(self, data: Observations) -> IIDContrast:
        return IIDContrast(self.contrast.specification, data)


def _simulate_rows(
    specification: Any, thetas: Floats, rng: np.random.Generator, covariates: Any = None
) -> Any:
    """Simulate one observation for each row of `thetas`."""
    distribution, names = specification.distribution, specification.covariates
    values = specification.space.to_dict(thetas)
    values |= read_covariates(covariates, names, len(thetas), specification.design)
    distribution.validate_arguments(values)
    return distribution.decode(distribution.sample(values, (len(thetas),), rng))
