"""The base class of `HMM`, `SwitchingAR` and `MMPP`."""

from typing import Any, ClassVar

from rootn.models.base import Model
from rootn.models.markov.contrast import MarkovContrast
from rootn.models.markov.decoder import MarkovDecoder
from rootn.models.markov.specification import MarkovSpecification
from rootn.results.fit import Fit


class MarkovModel[FitT: Fit, DecoderT: MarkovDecoder](Model[FitT]):
    """A model whose observations depend on the state of a hidden Markov chain."""

    _specification: MarkovSpecification
    _contrast_type: ClassVar[type[MarkovContrast]]
    _decoder_type: type[DecoderT]

    @property
    def n_states(self) -> int:
        """The number of hidden states."""
        return self._specification.n_states

    def _create_contrast(self, data: Any, **options: Any) -> MarkovContrast:
        specification = self._specification
        return self._contrast_type(specification, specification.read_data(data, **options))

    def _create_decoder(self, data: Any, params: Any, /, **options: Any) -> DecoderT:
        theta = self._space.read_point(params)
        return self._decoder_type.from_data(self._specification, data, theta, **options)
