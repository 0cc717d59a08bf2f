"""The types that can be stored, each under a stable tag with explicit fields.

Tags and field names are part of the file format, and never change. Classes and their constructor
arguments can be renamed or moved freely.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from rootn.serialization.base import Serializable

ANY_FIELD = "*"  # for a constructor that takes `**keywords` named by the user


@dataclass(frozen=True)
class StoredType:
    """How one class is stored."""

    tag: str
    cls: type[Serializable]
    argument_by_field: Mapping[str, str]

    def get_fields(self, value: Serializable) -> dict[str, Any]:
        """Return the constructor arguments of `value`, under their stored names."""
        field_by_argument = {argument: name for name, argument in self.argument_by_field.items()}
        return self._rename_keys(value._get_constructor_arguments(), field_by_argument)

    def create_instance(self, fields: Mapping[str, Any]) -> Serializable:
        """Call the constructor with stored fields."""
        return self.cls(**self._rename_keys(fields, self.argument_by_field))

    def _rename_keys(self, values: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
        if ANY_FIELD not in names and (unknown := values.keys() - names.keys()):
            raise TypeError(f"{self.tag} has no field {min(unknown)!r}")
        return {names.get(name, name): value for name, value in values.items()}


TYPE_BY_TAG: dict[str, StoredType] = {}
TYPE_BY_CLASS: dict[type, StoredType] = {}


def register[T: Serializable](
    tag: str, /, *fields: str, **renamed_fields: str
) -> Callable[[type[T]], type[T]]:
    """Return a class decorator that makes the class storable. Subclasses do not inherit it.

    Parameters
    ----------
    tag : str
        The type's name in files.
    *fields : str
        Stored fields that have the name of their constructor argument.
    **renamed_fields : str
        The other fields, as ``stored_name="argument_name"``.
    """

    def decorate(cls: type[T]) -> type[T]:
        if tag in TYPE_BY_TAG:
            raise ValueError(f"The tag {tag!r} already belongs to {TYPE_BY_TAG[tag].cls}.")
        argument_by_field = {name: name for name in fields} | renamed_fields
        TYPE_BY_TAG[tag] = TYPE_BY_CLASS[cls] = StoredType(tag, cls, argument_by_field)
        return cls

    return decorate
