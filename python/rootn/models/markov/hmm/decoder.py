"""Decodes a hidden Markov model without copying the data."""

from typing import Any, Self

from rootn.arrays import Floats
from rootn.models.markov.discrete.decoder import Decoder


class HMMDecoder(Decoder):
    """Reads plain arrays in place."""

    @classmethod
    def from_data(cls, specification: Any, data: Any, theta: Floats, /, **options: Any) -> Self:
        return cls(specification, specification.read_data(data, True, **options), theta)
