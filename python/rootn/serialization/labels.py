"""Converts labels that JSON has no type for, such as dates and intervals, to plain arguments."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np


class LabelType(NamedTuple):
    """How the labels of one class are stored."""

    get_arguments: Callable[[Any], list[Any]]
    create: Callable[..., Any] = lambda cls, *arguments: cls(*arguments)


def _create_timestamp(cls: Any, text: str, zone: str | None) -> Any:
    return cls(text) if zone is None else cls(text).tz_convert(zone)


_AS_TEXT = LabelType(lambda label: [str(label)])
_AS_ISO_TEXT = LabelType(lambda label: [label.isoformat()], lambda cls, t: cls.fromisoformat(t))
# By class name, so that a module is imported only to load one of its labels.
LABEL_TYPES = {
    "pandas.Timestamp": LabelType(
        lambda label: [label.isoformat(), getattr(label.tz, "key", None)], _create_timestamp
    ),
    "pandas.Timedelta": _AS_TEXT,
    "pandas.Period": LabelType(
        lambda label: [label.ordinal, label.freqstr],
        lambda cls, ordinal, frequency: cls(ordinal=ordinal, freq=frequency),
    ),
    "pandas.Interval": LabelType(lambda label: [label.left, label.right, label.closed]),
    "numpy.datetime64": _AS_TEXT,
    "numpy.timedelta64": LabelType(
        lambda label: [int(label.astype(np.int64)), np.datetime_data(label.dtype)[0]]
    ),
    "datetime.datetime": _AS_ISO_TEXT,
    "datetime.date": _AS_ISO_TEXT,
    "datetime.time": _AS_ISO_TEXT,
    "datetime.timedelta": LabelType(lambda label: [label.days, label.seconds, label.microseconds]),
    "decimal.Decimal": _AS_TEXT,
    "fractions.Fraction": _AS_TEXT,
    "uuid.UUID": _AS_TEXT,
    "builtins.complex": _AS_TEXT,
    "builtins.bytes": LabelType(lambda label: [label.hex()], lambda cls, text: cls.fromhex(text)),
    "builtins.frozenset": LabelType(
        lambda label: [sorted(map(to_storable_label, label), key=repr)],
        lambda cls, items: cls(map(to_hashable_label, items)),
    ),
}


def find_label_type(label: Any) -> str | None:
    """Return the key in `LABEL_TYPES` of the label's class, or of its nearest base class."""
    names = (f"{cls.__module__}.{cls.__name__}" for cls in type(label).__mro__)
    return next((name for name in names if name in LABEL_TYPES), None)


def create_label(type_name: str, arguments: list[Any]) -> Any:
    """Rebuild a label. Only the classes in `LABEL_TYPES` are built."""
    create, (module, _, name) = LABEL_TYPES[type_name].create, type_name.partition(".")
    return create(getattr(import_module(module), name), *arguments)


def to_storable_label(label: Any) -> Any:
    """Replace a label of the user's own class by its repr, since loading runs no user code."""
    if isinstance(label, tuple):
        return tuple(map(to_storable_label, label))
    is_plain = label is None or isinstance(label, str | int | float | np.generic)
    return label if is_plain or find_label_type(label) else repr(label)


def to_hashable_label(label: Any) -> Any:
    """Restore the tuples that were stored as lists."""
    return tuple(map(to_hashable_label, label)) if isinstance(label, list) else label
