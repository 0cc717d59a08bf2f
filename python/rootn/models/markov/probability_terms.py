"""The C++ terms of the transition matrix and of the initial distribution."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from rootn._native import hmm, large
from rootn.arrays import Floats, Ints
from rootn.core.parameters import ParameterSpace
from rootn.distributions.matrix_form import REFERENCE_INDEX, create_probability_table, index_cells
from rootn.models.markov.terms import Terms
from rootn.models.markov.transitions import PlainRow, ProbabilityRow


class ProbabilityTerms:
    """Rows of probabilities, as formulas or, if they are all plain, as a table of indices."""

    def __init__(
        self, rows: Sequence[ProbabilityRow], columns: Sequence[str], space: ParameterSpace
    ) -> None:
        self._rows, self._columns, self._space = rows, columns, space
        self.is_plain = all(isinstance(row, PlainRow) for row in rows)

    def bind(self, covariates: Mapping[str, Floats], derivatives: bool) -> hmm.Term:
        """Create the term of the formulas, at each row of the covariates."""
        return self.formula_terms.bind(covariates, derivatives)

    @cached_property
    def formula_terms(self) -> Terms:
        return Terms([row.term for row in self._rows], self._columns, self._space)

    @cached_property
    def table_term(self) -> hmm.Term:
        """For plain rows. It has first derivatives only."""
        return large.create_probability_term(create_probability_table(self._cells))

    def compute_plain_jacobian(self) -> Floats:
        """For plain rows, return the gradient of each output, as (outputs, p)."""
        blocks = []
        for indices, _ in self._cells:
            block = np.zeros((len(indices), len(self._space)))
            block[indices >= 0, indices[indices >= 0]] = 1
            block[indices == REFERENCE_INDEX] -= block.sum(axis=0)
            blocks.append(block)
        return np.vstack(blocks)

    @cached_property
    def _cells(self) -> list[tuple[Ints, Floats]]:
        rows = (row for row in self._rows if isinstance(row, PlainRow))
        return [index_cells(row.cells, self._space) for row in rows]
