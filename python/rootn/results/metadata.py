"""What a fit keeps of its contrast when it is saved without the data."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from rootn.core.contrast import ContrastFunction
from rootn.core.parameters import ParameterSpace
from rootn.core.specification import BaseModel, CallableSpecification, Specification
from rootn.errors import ModelError
from rootn.results.saved_intervals import SavedIntervals
from rootn.serialization import Serializable, register


@register(
    "inference.Remembered",
    "model",
    "space",
    "nobs",
    "fingerprint",
    "details",
    "intervals",
    quasi="is_quasi",
)
@dataclass(frozen=True, eq=False)
class ContrastMetadata(Serializable):
    """The attributes of a `ContrastFunction` that do not need its data."""

    model: object  # None for a contrast that was made from a function
    space: ParameterSpace
    nobs: float | None
    fingerprint: str | None
    is_quasi: bool
    details: Mapping[str, Any]
    intervals: SavedIntervals | None = None

    @classmethod
    def from_contrast(
        cls, contrast: ContrastFunction, model: object, intervals: SavedIntervals | None = None
    ) -> Self:
        """Extract the metadata of a contrast of `model`."""
        return cls(
            model,
            contrast.space,
            contrast.nobs,
            contrast.fingerprint,
            contrast.is_quasi,
            contrast.details,
            intervals,
        )

    @property
    def specification(self) -> Specification:
        if isinstance(self.model, BaseModel):
            return self.model._specification
        return CallableSpecification(self.space)


def require_contrast[ContrastT](
    source: ContrastT | ContrastMetadata, purpose: str, advice: str = "Fit the data again."
) -> ContrastT:
    """Return `source` if it has data. Otherwise raise a ModelError that names the `purpose`."""
    if isinstance(source, ContrastMetadata):
        raise ModelError(f"A saved fit has no data, which {purpose} needs. {advice}")
    return source
