"""The base class of the fits of models with a hidden Markov chain."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

from rootn.arrays import Floats
from rootn.errors import ModelError, format_list
from rootn.formula import Expr
from rootn.models.markov.chain_intervals import ChainQuantity, compute_chain_intervals
from rootn.models.markov.contrast import MarkovContrast
from rootn.models.markov.decoder import MarkovDecoder
from rootn.models.markov.specification import MarkovSpecification
from rootn.results.delta_method import propagate_errors
from rootn.results.estimated_values import EstimatedValues
from rootn.results.fit import Fit
from rootn.results.intervals import FitRecord

if TYPE_CHECKING:
    import pandas as pd

# Sums of probabilities that an active inequality fixes keep this much variance from rounding.
CANCELLATION_TOLERANCE = 1e-12


class ValueWithStandardError(EstimatedValues):
    """Estimates with their standard errors. The rows of `conf_int()` are indexed by state.

    Attributes
    ----------
    value : ndarray
    se : ndarray
        In the shape of `value`; NaN for a quantity on a bound.
    """


class DeferredValues(ValueWithStandardError):
    """The result for a large model, whose `se` and intervals are computed on first use."""

    _complete: Callable[[], ValueWithStandardError]

    def __new__(cls, value: Floats, complete: Callable[[], ValueWithStandardError]) -> Self:
        instance = tuple.__new__(cls, (value, None))
        instance._complete = complete
        return instance

    @cached_property
    def _completed(self) -> ValueWithStandardError:
        return self._complete()

    @property
    def se(self) -> Any:
        return self._completed.se

    def conf_int(self, level: float = 0.95, method: str = "auto") -> "pd.DataFrame":
        return self._completed.conf_int(level, method)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.value, self.se))

    def __getitem__(self, index: Any) -> Any:
        return self.value if index == 0 else (self.value, self.se)[index]

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.value, self._complete

    def __repr__(self) -> str:
        return f"ValueWithStandardError(value={self.value!r}, se=<computed on first use>)"


class MarkovFit[ModelT, DecoderT: MarkovDecoder](Fit[ModelT, MarkovContrast]):
    """The fit of a model with a hidden Markov chain."""

    _specification: MarkovSpecification
    _decoder_type: type[DecoderT]
    _data_keyword: ClassVar[str]  # by which its methods take new data

    def _create_decoder(self, data: Any = None, /, **options: Any) -> DecoderT:
        """Decode new `data`, or by default the fitted data, at the estimate."""
        theta = self._estimate.values
        if data is not None:
            return self._decoder_type.from_data(self._specification, data, theta, **options)
        keyword = self._data_keyword
        if options:
            raise ModelError(f"{format_list(options)} must come with new data, as {keyword}=.")
        contrast = self._require_contrast("this", f"Pass it as {keyword}=.")
        return self._decoder_type(self._specification, contrast.data, theta)

    def _create_result(
        self, quantity: ChainQuantity, values: Floats, gradients: Floats, covariates: Any = None
    ) -> ValueWithStandardError:
        """`gradients` has the shape of `values`, with an added last axis for the parameters."""
        cov, at_bound = self._estimate.cov, self._estimate.at_bound
        se = propagate_errors(gradients, cov, at_bound, CANCELLATION_TOLERANCE)
        fit, build_rates = FitRecord(self._estimate, self._source), self._build_rates
        arguments = fit, quantity, partial(build_rates, covariates), values.copy(), se.copy()
        return ValueWithStandardError(values, se, partial(compute_chain_intervals, *arguments))

    def _build_rates(self, covariates: Any, row: int) -> list[list[Expr]]:
        """Build P or Q at one `row` of the covariates."""
        raise NotImplementedError
