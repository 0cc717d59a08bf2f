"""The base class of objects that do not change after construction."""

from functools import cached_property
from typing import Any


class Immutable:
    """Each attribute can be set once. Pickles omit the values of `cached_property`."""

    def __setattr__(self, name: str, value: object) -> None:
        if name in self.__dict__ or hasattr(type(self), name):
            raise AttributeError(f"A {type(self).__name__} is immutable: {name} cannot be set.")
        self.__dict__[name] = value

    def __delattr__(self, name: str) -> None:
        raise AttributeError(f"A {type(self).__name__} is immutable: {name} cannot be deleted.")

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in self.__dict__.items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }
