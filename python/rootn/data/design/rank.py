"""Keeps a design of full rank: by the coding of its factors, and by a test of its columns."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import compress

import numpy as np

from rootn.arrays import Floats
from rootn.data.design.grammar import Term
from rootn.errors import DataError, format_list

# A column is dependent if this fraction of its norm, or less, is outside the earlier ones' span.
DEPENDENCE_TOLERANCE = 1e-10
GRAM_TOLERANCE = 1e-5  # X'X resolves a fraction above this; a smaller one needs a QR factorisation
BLOCK_ROWS = 4096  # rows that are copied at a time

type CodedTerm = tuple[tuple[str, bool], ...]  # each factor, and whether its coding is reduced


@lru_cache(maxsize=128)
def code_terms(terms: tuple[Term, ...], spanning: frozenset[str]) -> list[CodedTerm]:
    """Decide, as formulaic does, where the factors that are `spanning` the intercept are reduced.

    Its rule is applied to a small table of placeholders, for the terms that can overlap.
    """
    import formulaic
    import pandas as pd

    coded: dict[Term, list[CodedTerm]] = {t: [tuple((f, False) for f in t)] for t in terms}
    numeric_parts = {frozenset(t) - spanning for t in terms if not spanning.isdisjoint(t)}
    if overlapping := [t for t in terms if frozenset(t) - spanning in numeric_parts]:
        factors = {f"f{k}": f for k, f in enumerate({f: None for t in overlapping for f in t})}
        names = {factor: name for name, factor in factors.items()}
        table = pd.DataFrame(
            {k: pd.Categorical([0, 1]) if f in spanning else [0, 1] for k, f in factors.items()}
        )
        sources = [":".join(map(names.__getitem__, term)) or "1" for term in overlapping]
        matrix = formulaic.Formula(sources).get_model_matrix(table, context={}, output="numpy")
        for term, structure in zip(overlapping, matrix.model_spec.structure, strict=True):
            coded[term] = [
                tuple((factors[part.factor.expr], part.reduced) for part in scoped.factors)
                for scoped in structure.scoped_terms
            ]
    return [part for parts in coded.values() for part in parts]


def validate_full_rank(columns: Mapping[str, Floats], description: str) -> None:
    """Raise DataError, naming the columns, if one is a linear combination of the others.

    Rows with a missing entry are ignored.
    """
    labels, arrays = list(columns), list(columns.values())
    starts = range(0, len(arrays[0]), BLOCK_ROWS)
    gram = np.zeros((len(labels), len(labels)))
    for start in starts:
        block = _read_block(arrays, start)
        gram += block.T @ block
    norms = np.sqrt(gram.diagonal())
    if not norms.all():
        raise DataError(
            f"In {description}, the column {labels[norms.argmin()]} is 0 in every row, so its "
            "coefficient cannot be estimated. Remove the term, or merge levels that have no data."
        )
    try:
        if np.linalg.cholesky(gram / norms / norms[:, None]).diagonal().min() > GRAM_TOLERANCE:
            return
    except np.linalg.LinAlgError:
        pass
    r = np.zeros_like(gram)
    for start in starts:
        r = np.linalg.qr(np.vstack([r, _read_block(arrays, start) / norms]), mode="r")
    if (is_dependent := np.abs(r.diagonal()) <= DEPENDENCE_TOLERANCE).any():
        j = int(is_dependent.argmax())
        weights = np.abs(np.linalg.solve(r[:j, :j], r[:j, j]))
        others = compress(labels, weights > GRAM_TOLERANCE * weights.max())
        raise DataError(
            f"The columns of {description} are collinear: {labels[j]} is a linear combination of "
            f"{format_list(others)}. Remove one of these terms."
        )


def _read_block(columns: Sequence[Floats], start: int) -> Floats:
    block = np.array([column[start : start + BLOCK_ROWS] for column in columns]).T
    is_complete = ~np.isnan(block.sum(axis=1))
    return block if is_complete.all() else block[is_complete]
