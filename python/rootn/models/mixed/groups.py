"""Finds the grouping factor in the user's data, and assigns each sequence to its group."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rootn.arrays import Ints
from rootn.data.alignment import align_by_index
from rootn.data.containers import find_index_level, get_index, get_named_columns, is_pandas
from rootn.data.names import find_name
from rootn.data.selection import read_covariate_frame
from rootn.data.sequences import read_sequences
from rootn.data.table import ABSENT, ObservationTable
from rootn.errors import DataError, suggest_name


class Grouping(NamedTuple):
    """The groups of one data set, in order of first appearance."""

    keys: Sequence[Any]
    group_by_sequence: Ints  # −1 for a sequence with no term
    is_column: bool  # False if no column has the factor's name, so that the sequences are groups

    def list_members(self) -> list[Ints]:
        """Return the sequences of each group."""
        sizes = np.bincount(self.group_by_sequence + 1)
        return np.split(np.argsort(self.group_by_sequence, kind="stable"), sizes.cumsum()[:-1])[1:]


class GroupedInput(NamedTuple):
    """The user's data and options, such that no sequence should span two groups."""

    data: Any
    options: Mapping[str, Any]
    labels: Any  # of the groups, by row; None if the sequences are the groups
    is_column: bool


def find_group_column(name: str, data: Any, covariates: Any) -> Any:
    """Return the column `name` of the data, or else of the covariates, or None."""
    own, supplied = get_named_columns(data), read_covariate_frame(covariates)
    column = find_index_level(get_index(data), name) if own is None else own.find_column(name)
    return supplied.find_column(name) if column is None and supplied is not None else column


def prepare_input(
    name: str, data: Any, options: Mapping[str, Any], covariate_names: Sequence[str]
) -> GroupedInput:
    """Make the groups the sequences, unless `options` already divide the rows."""
    covariates, sequences = options.get("covariates"), options.get("sequences")
    has_sequences = sequences is not None or options.get("lengths") is not None
    frame = get_named_columns(data)
    if (column := find_group_column(name, data, covariates)) is None:
        columns = [*(frame or ()), *(read_covariate_frame(covariates) or ())]
        if (hint := suggest_name(name, map(str, columns))) or not has_sequences:
            raise DataError(
                f"random= groups the rows by {name!r}, which is not a column of the data or of "
                f"covariates=.{hint}"
            )
        return GroupedInput(data, options, None, False)
    if not has_sequences or (isinstance(sequences, str) and find_name(name, [sequences])):
        return GroupedInput(data, {**options, "sequences": name}, None, True)
    labels = align_by_index(column, get_index(data), name)
    if frame and (key := find_name(name, frame)) and not find_name(name, covariate_names):
        data = (
            data.drop(columns=frame.key_by_name[key])
            if is_pandas(data, "DataFrame")
            else {other: frame[other] for other in frame if other != key}
        )
    return GroupedInput(data, options, labels, True)


def read_labels(name: str, labels: Any, row_count: int) -> tuple[Ints, Sequence[Any]]:
    """Return each row's group, and the groups' labels."""
    codes, keys, _ = read_sequences(None, labels, row_count)
    assert codes is not None and keys is not None
    if (codes < 0).any():
        raise DataError(f"The grouping factor {name} has no label at row {np.argmax(codes < 0)}.")
    return codes, keys


def assign_groups(
    name: str, given: GroupedInput, table: ObservationTable, term_counts: Ints
) -> Grouping:
    """Group the sequences of `table`, which was read from `given`."""
    if given.labels is None:
        codes, keys = np.arange(len(term_counts)), table.sequence_keys or range(len(term_counts))
    else:
        positions = table.original_positions
        positions = np.arange(len(table)) if positions is None else positions
        row_codes, keys = read_labels(name, given.labels, len(given.labels))
        if positions.max() >= len(row_codes):
            raise DataError(f"{name} has {len(row_codes)} rows, which is fewer than the data.")
        codes = row_codes[positions[table.offsets[:-1]]]
        is_other = row_codes[positions] != np.repeat(codes, np.diff(table.offsets))
        table.reject_rows(
            is_other & (positions != ABSENT),
            np.asarray(given.labels)[positions],
            name,
            "which differs from the first row of that sequence. A sequence must lie in one group.",
        )
    used_codes, groups = np.unique(codes[term_counts > 0], return_inverse=True)
    group_by_sequence = np.full(len(codes), -1)
    group_by_sequence[term_counts > 0] = groups
    return Grouping([keys[k] for k in used_codes.tolist()], group_by_sequence, given.is_column)
