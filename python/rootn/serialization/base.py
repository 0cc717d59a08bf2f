"""Base classes of objects that can be rebuilt from their constructor arguments."""

import dataclasses
from typing import Any, Self

from rootn.immutable import Immutable


class Serializable(Immutable):
    """An object that its constructor arguments describe completely.

    A subclass can be saved once `register` has given it a tag.
    """

    def _get_constructor_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments that rebuild it. A dataclass needs no override."""
        fields = dataclasses.fields(self)  # type: ignore[arg-type]
        return {field.name: getattr(self, field.name) for field in fields}

    def _to_storable(self) -> "Serializable":
        """Return what a file stores instead of this object, if its arguments cannot be stored."""
        return self


class Configurable(Serializable):
    """A model, distribution, estimator or loss. It keeps its constructor arguments."""

    def __init__(self, **arguments: Any) -> None:
        # Subclasses pass validated copies. None is always the default, so it is not kept.
        self._arguments = {name: value for name, value in arguments.items() if value is not None}

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some constructor arguments changed.

        Parameters
        ----------
        **changes
            The new values, by keyword.

        Returns
        -------
        Self
            A new object of the same class.

        Raises
        ------
        ModelError
            If a new value is invalid.

        Examples
        --------
        >>> rn.MLE().replace(cov="sandwich")
        MLE(cov='sandwich')
        """
        return type(self)(**(self._arguments | changes))

    def __sklearn_clone__(self) -> Self:
        return self.replace()

    def _get_constructor_arguments(self) -> dict[str, Any]:
        return dict(self._arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (type(self), self._arguments)

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self._arguments.items())
        return f"{type(self).__name__}({arguments})"


def _rebuild(cls: type, arguments: dict[str, Any]) -> Any:
    return cls(**arguments)
