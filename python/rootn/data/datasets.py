"""Splits the argument of `fit_many`, and its data options, into data sets."""

import numbers
from collections.abc import Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, NamedTuple, cast

import numpy as np

from rootn.data.containers import Frame, get_index, get_named_columns, is_pandas, unwrap_container
from rootn.data.reader import read_table
from rootn.data.selection import list_used_names
from rootn.data.sequences import read_sequence_codes
from rootn.data.table import ABSENT
from rootn.data.times.axis import TimeAxis, find_date_labels, find_time_axis
from rootn.data.times.dates import classify_times
from rootn.data.times.time_unit import convert_table_times, find_common_step
from rootn.errors import DataError
from rootn.validation import normalize_name

# "series" and "sample" are tables whose rows are, or are not, ordered in time. "series list" is
# several series, each with its own options. "other" is anything else, such as event times.
type DataKind = Literal["series", "sample", "series list", "other"]

_COLUMN_OPTIONS = "times", "weights", "sequences", "lengths", "window", "known_states"


class Datasets(NamedTuple):
    """The data sets of one call."""

    kind: DataKind
    keys: Sequence[Any]
    members: Sequence[Any]
    shared_options: dict[str, Any]
    own_options: dict[str, Sequence[Any]]  # with one value per data set


@dataclass(frozen=True, eq=False)
class FrameColumns(Sequence[Any]):
    """Columns of a frame, each extracted on request with the columns that all of them share."""

    frame: Frame
    names: Sequence[Any]
    shared_names: Sequence[Any]
    has_only_time: bool  # whether the shared columns are all part of the time

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, i: Any) -> Any:
        if isinstance(i, slice):
            return replace(self, frame=self._select(self.names[i]), names=self.names[i])
        if self.shared_names:
            return self._select([self.names[i]])
        return self.frame[self.names[i]]

    def __deepcopy__(self, memo: dict[int, Any]) -> FrameColumns:
        """Copy the values, and share the names, of which there can be very many."""
        frame = copy(self.frame)
        frame.container = deepcopy(frame.container, memo)
        frame.index = get_index(frame.container)
        return replace(self, frame=frame)

    def stack_values(self) -> Any:
        """Return the columns as the rows of an array, if they have plain numeric dtypes."""
        if self.frame.index is None:
            columns = [self.frame[name] for name in self.names]
            return np.array(columns) if all(map(_has_plain_numbers, columns)) else None
        table = self.frame.container
        if self.shared_names:
            table = table.drop(columns=[self.frame.key_by_name[k] for k in self.shared_names])
        is_plain = all(isinstance(t, np.dtype) and t.kind in "iuf" for t in set(table.dtypes))
        return table.to_numpy().T if is_plain else None

    def _select(self, names: Sequence[Any]) -> Frame:
        keys = [self.frame.key_by_name[name] for name in (*self.shared_names, *names)]
        container = self.frame.container
        is_indexed = self.frame.index is not None
        return Frame(container[keys] if is_indexed else {k: container[k] for k in keys}, keys)


def split_datasets(
    datasets: Any, options: Mapping[str, Any], kind: DataKind, covariate_names: Sequence[str]
) -> Datasets:
    """Split a list, a mapping, a pandas groupby, the rows of an array or the columns of a frame."""
    datasets, shared_options = unwrap_container(datasets), dict(options)
    keys: Sequence[Any]
    members: Sequence[Any]
    if is_pandas(datasets, "DataFrame") or isinstance(datasets, Frame) or _is_table(datasets, kind):
        frame = get_named_columns(datasets)
        assert frame is not None
        members, axis = split_frame(frame, options, kind, covariate_names)
        keys = [frame.key_by_name[name] for name in members.names]
        if axis is not None and kind == "series":
            shared_options["times"] = axis  # so that it is parsed once
    elif isinstance(datasets, Mapping):
        keys, members = list(datasets), list(datasets.values())
    elif isinstance(datasets, str | bytes) or not np.iterable(datasets):
        raise DataError(f"fit_many takes a collection of data sets, not {datasets!r:.60}.")
    elif hasattr(datasets, "agg") and not hasattr(datasets, "index"):  # pandas or polars groups
        groups = dict(iter(datasets))
        keys, members = list(groups), list(groups.values())
    else:
        is_array = isinstance(datasets, np.ndarray) and datasets.ndim > 1
        members = cast(Sequence[Any], datasets) if is_array else list(datasets)
        if len(members) and np.isscalar(members[0]):
            raise DataError("fit_many was given one data set; use fit, or put it in a list.")
        labels = get_index(datasets)
        keys = range(len(members)) if labels is None else list(labels)
    own_options = {}
    for name, value in options.items():
        if (values := _split_option(name, value, keys, kind == "series list")) is not None:
            own_options[name] = values
            del shared_options[name]
    return Datasets(kind, keys, members, shared_options, own_options)


def split_frame(
    frame: Frame, options: Mapping[str, Any], kind: DataKind, covariate_names: Sequence[str] = ()
) -> tuple[FrameColumns, TimeAxis | None]:
    """Return the columns that are not the time, a covariate or named by `options`, and the time."""
    used_names = list_used_names(frame, covariate_names, options)
    names, axis = [name for name in frame if name not in used_names], None
    if kind == "sample":
        axis = find_date_labels(None, frame, names)
    elif kind != "other" and "times" not in options:
        labels = options.get("sequences")
        labels = frame.find_column(labels) if isinstance(labels, str) else labels
        axis = find_time_axis(
            frame.index,
            frame,
            frame.exclude_measurements(names) if len(names) > 1 else (),
            partial(read_sequence_codes, options.get("lengths"), labels),
        )
    shared_names = used_names | set(axis.column_names if axis else ())
    columns = FrameColumns(
        frame,
        [name for name in frame if name not in shared_names],
        [name for name in frame if name in shared_names],
        has_only_time=not used_names,
    )
    return columns, axis


def extract_arrays(
    datasets: Datasets, parameters: Sequence[str]
) -> tuple[Any, dict[str, Any]] | None:
    """Return labelled columns as plain arrays in order of time, which a family can pack.

    The data options that still apply come with them. `read_table` reads each distinct time axis
    once. The result is None if any data set has to be read on its own.
    """
    kind, members, options = datasets.kind, datasets.members, dict(datasets.shared_options)
    time_options: dict[str, Any] = {
        name: options.pop(name) for name in ("times", "freq", "time_unit") if name in options
    }
    if (
        kind not in ("series", "sample")
        or not len(members)
        or datasets.own_options
        or ("time_unit" in time_options and "dt" in options)
        or not all(isinstance(value, numbers.Real) for value in options.values())
        or not isinstance(time_options.get("times"), TimeAxis | None)
    ):
        return None
    if isinstance(members, FrameColumns):
        names, indexes = members.names, [members.frame.index]
        blocks = [members.stack_values() if members.has_only_time else None]
    elif all(is_pandas(member, "Series") and _has_plain_numbers(member) for member in members):
        names, indexes = [series.name for series in members], [series.index for series in members]
        blocks = [series.to_numpy() for series in members]
    else:
        return None
    if blocks[0] is None or any(
        isinstance(name, str) and normalize_name(name) in parameters for name in names
    ):
        return None
    if kind == "series":
        try:
            blocks, step = _arrange_in_time(blocks, indexes, **time_options)
        except DataError:
            return None
        if step is not None:
            options["dt"] = step
    is_frame = isinstance(members, FrameColumns)
    return blocks[0] if is_frame else blocks, options


def _arrange_in_time(
    blocks: list[Any], indexes: list[Any], time_unit: Any = None, **options: Any
) -> tuple[list[Any], float | None]:
    """Sort the last axis of each block by its index, and insert its absent rows.

    Also return the step in `time_unit`. Raise DataError unless the blocks can be plain arrays.
    """
    arranged, previous_index, positions, steps = [], None, None, set()
    for block, index in zip(blocks, indexes, strict=True):
        is_known = previous_index is not None and (
            index.is_(previous_index) or index.identical(previous_index)
        )
        if not is_known:
            zeros: Any = np.zeros(block.shape[-1])
            if index is not None:
                import pandas as pd

                zeros = pd.Series(zeros, index, copy=False)
            table = read_table(zeros, ["data"], has_grid=time_unit is None, **options)
            if len(table.offsets) > 2:
                raise DataError("The data set has several sequences.")
            if time_unit is not None:
                _, times = convert_table_times(table, time_unit, options.get("freq"))
                steps.add(find_common_step(times, table.offsets))
            previous_index, positions = index, table.original_positions
        if steps and (None in steps or len(steps) > 1 or np.isnan(block).any()):
            raise DataError("The data sets have no common step.")
        if positions is not None:
            block = np.where(positions == ABSENT, np.nan, block[..., positions])
        arranged.append(block)
    return arranged, next(iter(steps), None)


def _has_plain_numbers(column: Any) -> bool:
    is_plain = type(column) is np.ndarray or is_pandas(column, "Series")
    return is_plain and isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf"


def _is_table(datasets: Any, kind: DataKind) -> bool:
    """Test for a record array, or a mapping of columns of which one has the others' dates."""
    if isinstance(datasets, np.ndarray):
        return datasets.dtype.names is not None
    if not isinstance(datasets, Mapping) or kind != "series":
        return False
    columns = (value for value in datasets.values() if not hasattr(type(value), "columns"))
    return sum(classify_times(column, allow_integers=False) == "date" for column in columns) == 1


def _split_option(name: str, value: Any, keys: Sequence[Any], is_nested: bool) -> Any:
    """Return the value of an option for each data set, or None if they all share `value`."""
    if isinstance(value, str | numbers.Real):
        return None
    value = unwrap_container(value)
    is_keyed = isinstance(value, Mapping) or is_pandas(value, "DataFrame", "Series")
    if is_keyed and len(keys) and all(key in value for key in keys):
        items = [value[key] for key in keys]
        if _is_complete_value(name, items[0], is_nested):
            return items
    if name == "covariates" and isinstance(value, dict) and not is_nested:
        columns = {z: _split_option("weights", column, keys, False) for z, column in value.items()}
        if any(column is not None for column in columns.values()):
            return [
                {z: value[z] if column is None else column[i] for z, column in columns.items()}
                for i in range(len(keys))
            ]
    is_list = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim)
    if not is_list or not len(value):
        return None
    first = next((item for item in value if item is not None), None)
    if not _is_complete_value(name, first, is_nested):
        return None
    if len(value) != len(keys):
        raise DataError(
            f"{name} has {len(value)} entries, but there are {len(keys)} data sets. Give one entry "
            "for each, or one value for all."
        )
    return value


def _is_complete_value(name: str, item: Any, is_nested: bool) -> bool:
    """Test whether `item` is a whole value of the option, and not an element of one."""
    if is_nested and name in ("times", "covariates"):
        return isinstance(item, Mapping | list | tuple) and any(
            _is_complete_value(name, part, False)
            for part in (item.values() if isinstance(item, Mapping) else item)
        )
    if name == "covariates":
        is_frame = isinstance(item, Mapping) or hasattr(type(item), "columns")
        return is_frame or getattr(getattr(item, "dtype", None), "names", None) is not None
    if name == "truncation":
        return isinstance(item, tuple) and len(item) == 2
    if name in _COLUMN_OPTIONS:
        is_sized = hasattr(item, "__len__") and not isinstance(item, str | bytes)
        return is_sized and getattr(item, "ndim", 1) > 0 and (len(item) > 1 or name == "lengths")
    return True
