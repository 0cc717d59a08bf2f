"""Assigns the rows to independent sequences, and sorts them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rootn.arrays import Bools, Ints
from rootn.data.containers import is_pandas
from rootn.data.conversion import as_labels, as_numbers, broadcast_column
from rootn.errors import DataError, ModelError, format_list


class Sequences(NamedTuple):
    """The sequences of the rows, in their given order."""

    codes: Ints | None = None  # each row's sequence, or −1 for no label; None for one sequence
    keys: Sequence[Any] | None = None  # the sequences' labels
    offsets: Ints | None = None  # if the sequences are given end to end

    def get_codes(self) -> Ints | None:
        """Return `codes`, or compute them from `offsets`."""
        if self.offsets is None:
            return self.codes
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))


def read_sequences(lengths: Any, labels: Any, row_count: int) -> Sequences:
    """Validate the options `lengths` and `sequences`, of which at most one is given."""
    if labels is None:
        return (
            Sequences() if lengths is None else Sequences(offsets=_read_lengths(lengths, row_count))
        )
    if lengths is not None:
        raise ModelError("Give lengths= or sequences=, not both.")
    import pandas as pd

    if not is_pandas(labels, "Series", "Index"):
        labels = as_labels(labels, "sequences")
    try:
        codes, keys = pd.factorize(broadcast_column(labels, row_count, "sequences"))
    except TypeError as error:
        raise DataError(f"sequences must be a column of labels, or its name: {error}.") from None
    return Sequences(codes, pd.Index(keys, tupleize_cols=False).tolist())


def read_sequence_codes(lengths: Any, labels: Any, row_count: int) -> Ints | None:
    """Return the number of each row's sequence, or None if there is one sequence."""
    return read_sequences(lengths, labels, row_count).get_codes()


def sort_rows(
    sequences: Sequences, ticks: Any, row_count: int, is_kept: Bools | None = None
) -> tuple[Ints | None, Ints]:
    """Return the rows by sequence and by `ticks` (None if that is their order), and the offsets.

    The rows outside `is_kept` are omitted.
    """
    if ticks is None and sequences.codes is None:
        offsets = sequences.offsets
        return None, np.array([0, row_count]) if offsets is None else offsets
    codes = sequences.get_codes()
    if codes is not None and (is_unlabelled := (codes < 0) & (is_kept is None or is_kept)).any():
        raise DataError(
            f"The column of groups or sequences has no label at row {np.argmax(is_unlabelled)}."
        )
    order = None
    if not _is_sorted(codes, ticks):
        keys = [key for key in (ticks, codes) if key is not None]
        order = np.lexsort(keys) if len(keys) > 1 else np.argsort(keys[0], kind="stable")
    if is_kept is not None:
        order = np.flatnonzero(is_kept) if order is None else order[is_kept[order]]
    if codes is None:
        return order, np.array([0, row_count if order is None else len(order)])
    sizes = np.bincount(codes if is_kept is None else codes[is_kept])
    return order, np.append(0, np.cumsum(sizes[sizes > 0]))


def _is_sorted(codes: Ints | None, ticks: Any) -> bool:
    if codes is None:
        return bool((ticks[1:] >= ticks[:-1]).all())
    is_next_sequence = codes[1:] > codes[:-1]
    is_later = codes[1:] == codes[:-1]
    if ticks is not None:
        is_later &= ticks[1:] >= ticks[:-1]
    return bool((is_next_sequence | is_later).all())


def _read_lengths(lengths: Any, row_count: int) -> Ints:
    sizes = np.atleast_1d(as_numbers(lengths, "lengths"))
    if sizes.ndim > 1 or sizes.sum() != row_count or ((sizes < 1) | (sizes != sizes.round())).any():
        raise DataError(
            f"lengths must be positive whole numbers that add up to the {row_count} rows, but they "
            f"are {format_list(f'{size:g}' for size in sizes.flat)}."
        )
    return np.concatenate([[0], np.cumsum(sizes.astype(np.int64))])
