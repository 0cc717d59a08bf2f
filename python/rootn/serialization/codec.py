"""Converts registered objects to and from JSON values."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from rootn.errors import ModelError
from rootn.serialization.base import Serializable
from rootn.serialization.labels import LABEL_TYPES, create_label, find_label_type
from rootn.serialization.migrations import FORMAT_VERSION, migrate_fields
from rootn.serialization.registry import TYPE_BY_CLASS, TYPE_BY_TAG, StoredType

type TypeLookup = Callable[[str], StoredType | None]


def encode_value(value: Any) -> Any:
    """Return a JSON value in which each object has a "type". Tuples become lists."""
    if type(value) in (str, int, bool) or (type(value) is float and math.isfinite(value)):
        return value  # tested first, since a large fit has 100,000 of them
    if isinstance(value, Serializable):
        value = value._to_storable()
    if stored_type := TYPE_BY_CLASS.get(type(value)):
        fields = {name: encode_value(item) for name, item in stored_type.get_fields(value).items()}
        return {"type": stored_type.tag, "fields": fields}
    if isinstance(value, np.ndarray):
        data = encode_value(value.ravel().tolist())
        return {"type": "array", "dtype": value.dtype.kind, "shape": value.shape, "data": data}
    if isinstance(value, np.generic) and value.dtype.kind not in "mM":
        return encode_value(value.item())
    if isinstance(value, Mapping):
        return {"type": "mapping", "items": encode_value(list(value.items()))}
    if isinstance(value, list | tuple):
        return [encode_value(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {"type": "float", "value": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if type_name := find_label_type(value):
        arguments = encode_value(LABEL_TYPES[type_name].get_arguments(value))
        return {"type": "label", "class": type_name, "arguments": arguments}
    raise ModelError(f"A fit that holds a {type(value).__name__} cannot be saved; pickle it.")


def decode_value(
    value: Any, version: int = FORMAT_VERSION, find_type: TypeLookup = TYPE_BY_TAG.get
) -> Any:
    """Invert `encode_value` for a file of that format version. Only registered types are built."""
    decode = partial(decode_value, version=version, find_type=find_type)
    if isinstance(value, list):
        return [decode(item) if isinstance(item, list | dict) else item for item in value]
    if not isinstance(value, dict):
        return value
    match tag := value["type"]:
        case "float":
            return float(value["value"])
        case "array":
            dtype = {"f": float, "i": np.int64, "b": bool}[value["dtype"]]
            return np.array(decode(value["data"]), dtype).reshape(value["shape"])
        case "mapping":
            return {tuple(k) if isinstance(k, list) else k: x for k, x in decode(value["items"])}
        case "label":
            return create_label(value["class"], decode(value["arguments"]))
    if (stored_type := find_type(tag)) is None:
        raise TypeError(f"{tag} is not a stored type")
    fields = {name: decode(item) for name, item in value["fields"].items()}
    return stored_type.create_instance(migrate_fields(tag, fields, version))
