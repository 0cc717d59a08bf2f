"""Presents rootn's distributions and SciPy's random variables as frozen distributions."""

import copyreg
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import stats

from rootn.distributions.symbolic import SymbolicDistribution, Values
from rootn.errors import ModelError
from rootn.formula import evaluate

# SciPy 1.18 unpickles every `Normal` as the standard one, so a worker would use another prior.
copyreg.pickle(stats.Normal, lambda x: (partial(stats.Normal, mu=x.mu, sigma=x.sigma), ()))


class _Adapter:
    """The methods that a subclass of SciPy's generic distributions must implement."""

    def __init__(self, distribution: SymbolicDistribution, params: Values, **options: Any) -> None:
        self.distribution, self.params = distribution, params
        super().__init__(**options)

    def _updated_ctor_param(self) -> dict[str, Any]:
        options = super()._updated_ctor_param()  # type: ignore[misc]
        return {**options, "distribution": self.distribution, "params": self.params}

    def _logpdf(self, y: Any) -> Any:
        return self.distribution.logpdf(y, self.params)

    def _pdf(self, y: Any) -> Any:
        return np.exp(self._logpdf(y))

    def _cdf(self, y: Any) -> Any:
        return self.distribution.cdf(y, self.params)

    def _sf(self, y: Any) -> Any:
        return self.distribution.sf(y, self.params)

    def _ppf(self, q: Any) -> Any:
        return self.distribution.quantile(q, self.params)

    def _stats(self) -> tuple[Any, None, None, None]:
        return self.distribution.mean(self.params), None, None, None


class _ContinuousAdapter(_Adapter, stats.rv_continuous):  # type: ignore[misc]
    pass


class _DiscreteFamily(stats.rv_discrete):  # type: ignore[misc]
    """SciPy's own `__new__` accepts only the arguments of its own constructor."""

    def __new__(cls, *_: Any, **__: Any) -> Self:
        return object.__new__(cls)


class _DiscreteAdapter(_Adapter, _DiscreteFamily):
    _logpmf, _pmf = _Adapter._logpdf, _Adapter._pdf


def create_frozen_distribution(distribution: SymbolicDistribution, values: Values) -> Any:
    params = {name: float(values[name]) for name in distribution.names}
    low, high = evaluate(distribution.build_support_bounds(), params)
    family = _DiscreteAdapter if distribution.is_discrete else _ContinuousAdapter
    return family(distribution, params, a=low, b=high, name=distribution.public_type.__name__)()


class _VariableAdapter:
    """The same methods for a random variable, such as `stats.Uniform(a=0, b=1)`."""

    def __init__(self, variable: Any, **options: Any) -> None:
        self.variable = variable
        super().__init__(**options)

    def _updated_ctor_param(self) -> dict[str, Any]:
        return {**super()._updated_ctor_param(), "variable": self.variable}  # type: ignore[misc]

    def _logpdf(self, y: Any) -> Any:
        return self.variable.logpdf(y)

    def _pdf(self, y: Any) -> Any:
        return self.variable.pdf(y)

    def _pmf(self, y: Any) -> Any:
        return self.variable.pmf(y)

    def _cdf(self, y: Any) -> Any:
        return self.variable.cdf(y)

    def _sf(self, y: Any) -> Any:
        return self.variable.ccdf(y)

    def _ppf(self, q: Any) -> Any:
        return self.variable.icdf(q)

    def _rvs(self, size: Any = None, random_state: Any = None) -> Any:
        return self.variable.sample(size, rng=random_state)

    def _stats(self, moments: str = "mv") -> tuple[Any, Any, None, None]:
        return (
            self.variable.mean(),
            self.variable.variance() if "v" in moments else None,
            None,
            None,
        )


class _ContinuousVariableAdapter(_VariableAdapter, stats.rv_continuous):  # type: ignore[misc]
    pass


class _DiscreteVariableAdapter(_VariableAdapter, _DiscreteFamily):
    pass


def freeze_distribution(value: Any) -> Any:
    """Return a SciPy distribution of any generation as a frozen one, and other values unchanged."""
    if isinstance(value, stats.rv_continuous | stats.rv_discrete) and not value.numargs:
        return value()
    if isinstance(value, type) or not hasattr(value, "iccdf"):
        return value
    name, bounds = " ".join(str(value).split()), np.asarray(value.support(), dtype=float)
    if bounds.shape != (2,) or np.isnan(bounds).any():
        raise ModelError(f"The distribution {name} must have single, valid arguments.")
    if isinstance(value, stats.Normal):
        return stats.norm(float(value.mu), float(value.sigma))
    is_discrete = any(cls.__name__ == "DiscreteDistribution" for cls in type(value).__mro__)
    family = _DiscreteVariableAdapter if is_discrete else _ContinuousVariableAdapter
    return family(value, a=bounds[0], b=bounds[1], name=name)()
