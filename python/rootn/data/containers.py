"""Recognises users' containers, and reduces them to NumPy and pandas objects.

narwhals reads polars, Arrow and the other data frames that it supports. Neither it nor pandas is
imported for a list or an array.
"""

import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from rootn.data.names import find_name, is_time_name
from rootn.errors import DataError
from rootn.validation import normalize_name

if TYPE_CHECKING:
    import pandas as pd

_CONTAINER_ATTRIBUTES = "to_numpy", "to_pandas", "columns"


class Frame(Mapping[Any, Any]):
    """The columns of a data frame, a mapping or a record array, each extracted on request."""

    def __init__(self, container: Any, keys: Iterable[Any]) -> None:
        keys = list(keys)
        self.container, self.index = container, get_index(container)
        self.key_by_name = {normalize_name(k) if isinstance(k, str) else k: k for k in keys}
        if len(self.key_by_name) < len(keys):
            raise DataError(f"Two columns have the same name, among {keys}.")

    def __getitem__(self, name: Any) -> Any:
        return unwrap_container(self.container[self.key_by_name[name]])

    def __iter__(self) -> Iterator[Any]:
        return iter(self.key_by_name)

    def __len__(self) -> int:
        return len(self.key_by_name)

    def __contains__(self, name: object) -> bool:
        return name in self.key_by_name

    def find_column(self, name: str) -> Any:
        """Return the column or else the index level that `name` matches, or None."""
        if (key := find_name(name, self)) is not None:
            return self[key]
        return find_index_level(self.index, name)

    def exclude_measurements(self, names: Iterable[Any]) -> list[Any]:
        """Return `names` without the numeric columns that are not named like a time."""
        if self.index is None:
            return list(names)
        dtypes = dict(zip(self, self.container.dtypes.tolist(), strict=True))
        return [name for name in names if dtypes[name].kind not in "biuf" or is_time_name(name)]


def is_pandas(value: Any, *class_names: str) -> bool:
    """Test for pandas classes without importing pandas."""
    return "pandas" in sys.modules and isinstance(value, _get_pandas_classes(class_names))


@cache
def _get_pandas_classes(class_names: tuple[str, ...]) -> tuple[type, ...]:
    return tuple(getattr(sys.modules["pandas"], name) for name in class_names)


def get_index(value: Any) -> "pd.Index | None":
    """Return the row labels of a pandas Series or DataFrame, and None for any other value."""
    is_labelled = type(value) is not np.ndarray and is_pandas(value, "Series", "DataFrame")
    return value.index if is_labelled else None


def find_index_level(index: "pd.Index | None", name: str) -> "pd.Index | None":
    """Return the values of the level that `name` matches, or None."""
    level = None if index is None else find_name(name, index.names)
    return None if index is None or level is None else index.get_level_values(level)


def get_series_name(value: Any) -> str | None:
    """Return the name of a single column, if it has one."""
    name = None if hasattr(type(value), "columns") else getattr(value, "name", None)
    return name if isinstance(name, str) else None


def get_named_columns(value: Any) -> Frame | None:
    """Return the columns of a data frame, mapping or record array; None for any other value."""
    value = unwrap_container(value)
    if isinstance(value, np.ndarray):
        return None if value.dtype.names is None else Frame(value, value.dtype.names)
    if isinstance(value, Frame):
        return value
    if isinstance(value, Mapping):
        return Frame(value, value)
    return Frame(value, value.columns.tolist()) if is_pandas(value, "DataFrame") else None


def unwrap_container(value: Any) -> Any:
    """Convert another library's container to a `Frame`, an array or a pandas object.

    A lazy frame is collected. Any other value is returned unchanged.
    """
    cls = type(value)
    if cls in (np.ndarray, list, dict) or is_pandas(value, "Series", "DataFrame", "Index"):
        return value
    if not any(hasattr(cls, name) for name in _CONTAINER_ATTRIBUTES):
        return value
    package = cls.__module__.partition(".")[0]
    if package == "xarray":
        return _convert_xarray(value)
    return value if package == "pandas" else _convert_with_narwhals(value)


def unwrap_column(value: Any) -> Any:
    """As `unwrap_container`, but a pandas column with an Arrow dtype is converted too."""
    if is_pandas(getattr(value, "dtype", None), "ArrowDtype"):
        value = getattr(value, "array", value).__arrow_array__()
    return unwrap_container(value)


def _convert_xarray(value: Any) -> Any:
    """Return a pandas object that is indexed by the coordinate of dates, if there is one."""
    for name, coordinate in value.coords.items():
        if coordinate.ndim == 1 and coordinate.dtype.kind in "Mm":
            value = value.swap_dims({coordinate.dims[0]: name}).transpose(name, ...)
            break
    value = value.reset_coords(drop=True)
    if hasattr(value, "data_vars"):
        return value.to_dataframe()
    return value.to_pandas() if value.coords and value.ndim in (1, 2) else value.to_numpy()


def _convert_with_narwhals(value: Any) -> Any:
    import narwhals as nw

    if (pyarrow := sys.modules.get("pyarrow")) is not None:
        if isinstance(value, pyarrow.Array):
            value = pyarrow.chunked_array([value])
        elif isinstance(value, pyarrow.RecordBatch):
            value = pyarrow.table(value)
    try:
        wrapper = nw.from_native(value, pass_through=True, allow_series=True)
    except nw.exceptions.DuplicateError as error:
        raise DataError(f"Two columns have the same name. {error}") from None
    if isinstance(wrapper, nw.LazyFrame):
        return unwrap_container(wrapper.collect().to_native())
    if isinstance(wrapper, nw.DataFrame):
        columns = {series.name: series.to_native() for series in wrapper.iter_columns()}
        return Frame(columns, columns)
    if not isinstance(wrapper, nw.Series):
        return value

    dtype = wrapper.dtype
    if dtype.is_integer() and wrapper.null_count():  # `to_numpy` would round these to float64
        return np.ma.array(wrapper.fill_null(0).to_numpy(), mask=wrapper.is_null().to_numpy())
    if isinstance(dtype, nw.Categorical | nw.Enum):
        import pandas as pd

        return pd.Categorical(wrapper.to_list())
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        import pandas as pd

        return pd.DatetimeIndex(wrapper.to_numpy(), tz="UTC").tz_convert(dtype.time_zone)
    return wrapper.to_numpy()
