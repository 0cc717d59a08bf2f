"""Covariances that are computed on first use, because a large model's are expensive."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import cast

from rootn.arrays import Floats
from rootn.errors import ModelError
from rootn.immutable import Immutable


class DeferredCovariance(Immutable, ABC):
    """Stands for the fields `cov` and `log_det_information` of an estimate."""

    @property
    @abstractmethod
    def cov(self) -> Floats:
        """The covariance. It raises ModelError or EstimationError if there is none."""

    @property
    def log_det_information(self) -> float:
        """log det(−H''). It raises as `cov` does."""
        raise NotImplementedError

    def explain_absence(self) -> str:
        """Return why a summary or a file omits the covariance, or "" if it is quickly available."""
        return ""


class UnsavedCovariance(DeferredCovariance):
    """The covariance of a fit that was saved without it."""

    @property
    def cov(self) -> Floats:
        raise ModelError(self.explain_absence())

    def explain_absence(self) -> str:
        return (
            "This large fit was saved without standard errors. To keep them, read fit.se before "
            "fit.save, or pickle the fit."
        )


class DeferrableField[T]:
    """A dataclass field that can hold a `DeferredCovariance`, whose attribute it then returns."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type) -> T:
        value = self if instance is None else instance.__dict__[self._name]
        return cast(
            T, getattr(value, self._name) if isinstance(value, DeferredCovariance) else value
        )

    def __set__(self, instance: object, value: T | DeferredCovariance) -> None:
        instance.__dict__[self._name] = value


def defer_fields[T](*names: str) -> Callable[[type[T]], type[T]]:
    """Return a decorator that makes these fields of a dataclass deferrable."""

    def decorate(cls: type[T]) -> type[T]:
        for name in names:
            setattr(cls, name, DeferrableField(name))
        return cls

    return decorate
