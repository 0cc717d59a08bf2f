"""The base class of decoders, which infer the hidden states under given parameters."""

from typing import Any, Self

from rootn.arrays import Floats
from rootn.models.markov.specification import MarkovSpecification


class MarkovDecoder:
    """`data` comes from the specification's `read_data`."""

    def __init__(self, specification: MarkovSpecification, data: Any, theta: Floats) -> None:
        self.specification, self.data, self.theta = specification, data, theta

    @classmethod
    def from_data(
        cls, specification: MarkovSpecification, data: Any, theta: Floats, /, **options: Any
    ) -> Self:
        """Read the user's data with its data options. The decoder must not outlive the call."""
        return cls(specification, specification.read_data(data, **options), theta)
