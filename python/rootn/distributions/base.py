"""The public base classes of distributions."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from rootn.arrays import Floats, Seed
from rootn.core.parameters import reject_unknown_names
from rootn.data.conversion import as_numbers
from rootn.distributions.arguments import Argument, ArgumentValue, ParameterNamer, freeze_argument
from rootn.distributions.symbolic import SymbolicDistribution
from rootn.distributions.univariate import SymbolicFamily
from rootn.errors import ModelError, format_list
from rootn.formula import Formula
from rootn.serialization import Configurable
from rootn.validation import create_generator, validate_integer, validate_mapping


class Distribution(Configurable, ABC):
    """The base class of distributions.

    Each constructor argument is a free parameter of the same name if omitted, a constant if it is a
    number, or a formula of new parameters and covariates if it is a string. In `rn.IID` and
    `rn.HMM` it can also be a design formula, such as "~ sex + age".

    Examples
    --------
    >>> rn.dist.Gamma(2, "1/rate").names
    ['rate']
    >>> print(rn.dist.Gamma(2, "1/rate").mean({"rate": 4}))
    0.5
    """

    _observation_names: ClassVar[tuple[str, ...]] = ()  # formula symbols that denote the data

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._symbolic = self._build_symbolic(lambda name: name)

    @abstractmethod
    def _build_symbolic(self, name_parameter: ParameterNamer) -> SymbolicDistribution:
        """Build the symbolic form. `name_parameter` names the parameter of an omitted argument."""

    @property
    def _formulas(self) -> tuple[Formula, ...]:
        return tuple(argument.formula for argument in self._symbolic.arguments)

    @property
    def _design_formulas(self) -> list[str]:
        arguments = self._symbolic.arguments
        return [argument.design_formula for argument in arguments if argument.design_formula]

    @property
    def names(self) -> list[str]:
        """The names of its parameters and covariates, in order of first appearance."""
        return list(dict.fromkeys(name for formula in self._formulas for name in formula.names))

    @property
    def _explicit_names(self) -> list[str]:
        """The `names` that the user wrote in formulas, as opposed to generated ones."""
        if all(isinstance(value, int | float) for value in self._arguments.values()):
            return []
        # The "$" prefix keeps generated names apart from the user's.
        arguments = self._build_symbolic("${}".format).arguments
        explicit_names = {name for argument in arguments for name in argument.formula.names}
        return [name for name in self.names if name in explicit_names]

    def logpdf(self, y: Any, params: Any = None) -> Floats:
        """Compute the log-density, or the log-probability of a discrete distribution.

        Parameters
        ----------
        y : array_like
            The values; the last axis holds the entries of a vector. NaN entries are integrated out.
        params : mapping, optional
            A number or an array for each of `names`. Arrays are broadcast.

        Returns
        -------
        float or ndarray
            One value per observation, with −inf outside the support.

        Raises
        ------
        ModelError
            If `params` omits a name, has an unknown one, or puts an argument out of range.
        DataError
            If an array in `params` puts an argument out of range at some row.

        Examples
        --------
        >>> rn.dist.Normal().logpdf([0, 1], {"mean": 0, "sd": 1}).tolist()
        [-0.919, -1.419]
        """
        return self._symbolic.logpdf(self._read_data(y), self._read_params(params))[()]

    def cdf(self, y: Any, params: Any = None) -> Floats:
        """Compute the cumulative distribution function, P(Y ≤ y).

        Parameters
        ----------
        y : array_like
            The values.
        params : mapping, optional
            A number or an array for each of `names`. Arrays are broadcast.

        Returns
        -------
        float or ndarray
            The probabilities.

        Raises
        ------
        ModelError
            If `params` is invalid, or the distribution has several columns.
        """
        return self._symbolic.cdf(self._read_data(y), self._read_params(params))[()]

    def sf(self, y: Any, params: Any = None) -> Floats:
        """Compute the survival function, P(Y > y), which is more accurate than ``1 - cdf``.

        Parameters
        ----------
        y : array_like
            The values.
        params : mapping, optional
            A number or an array for each of `names`. Arrays are broadcast.

        Returns
        -------
        float or ndarray
            The probabilities.

        Raises
        ------
        ModelError
            If `params` is invalid, or the distribution has several columns.
        """
        return self._symbolic.sf(self._read_data(y), self._read_params(params))[()]

    def quantile(self, q: Any, params: Any = None) -> Floats:
        """Compute the smallest y with P(Y ≤ y) ≥ q.

        Parameters
        ----------
        q : array_like
            Probabilities, from 0 to 1.
        params : mapping, optional
            A number or an array for each of `names`. Arrays are broadcast.

        Returns
        -------
        float or ndarray
            The quantiles.

        Raises
        ------
        ModelError
            If `q` or `params` is invalid, or the distribution has several columns.

        Examples
        --------
        >>> rn.dist.Poisson(3).quantile([0.1, 0.9]).tolist()
        [1, 5]
        """
        levels = as_numbers(q, "q")
        if (is_invalid := ~((levels >= 0) & (levels <= 1))).any():
            raise ModelError(f"q is {levels[is_invalid][0]:g}, but must be from 0 to 1.")
        return self._symbolic.quantile(levels, self._read_params(params))[()]

    def mean(self, params: Any = None) -> Floats:
        """Compute the mean, or the mean direction of an angle.

        Parameters
        ----------
        params : mapping, optional
            A number or an array for each of `names`. Arrays are broadcast.

        Returns
        -------
        float or ndarray
            The mean, with a last axis for the columns if there are several. It is infinite or NaN
            if it does not exist.

        Raises
        ------
        ModelError
            If `params` omits a name, has an unknown one, or puts an argument out of range.
        DataError
            If an array in `params` puts an argument out of range at some row.
        """
        return self._symbolic.mean(self._read_params(params))[()]

    def sample(self, n: int, params: Any = None, seed: Seed = None) -> Any:
        """Draw independent observations.

        Parameters
        ----------
        n : int
            The number of observations.
        params : mapping, optional
            For each of `names`, a number or an array of length `n`.
        seed : int or numpy.random.Generator, optional
            The source of randomness.

        Returns
        -------
        ndarray or DataFrame
            One row per observation. A `Product` gives a data frame.

        Raises
        ------
        ModelError
            If `params` omits a name, has an unknown one, or puts an argument out of range.
        DataError
            If an array in `params` puts an argument out of range at some row.

        Examples
        --------
        >>> rn.dist.Gamma(2, 3).sample(5, seed=1).shape
        (5,)
        """
        values, shape = self._read_params(params), (validate_integer("n", n),)
        for name, value in values.items():
            if value.shape not in ((), shape):
                raise ModelError(f"{name} has shape {value.shape}, but must be 1 or {n} numbers.")
        return self._symbolic.decode(self._symbolic.sample(values, shape, create_generator(seed)))

    def to_scipy(self, params: Any = None) -> Any:
        """Convert to a frozen `scipy.stats` distribution.

        Parameters
        ----------
        params : mapping, optional
            A number for each of `names`.

        Returns
        -------
        frozen distribution
            SciPy's own family if it has one, and otherwise an adapter with the same methods.

        Raises
        ------
        ModelError
            If `params` is invalid, or the distribution is a `Product`, a mixture of vectors or a
            continuous `ZeroInflated`.
        """
        return self._symbolic.to_scipy(self._read_params(params))

    def _read_data(self, y: Any) -> Floats:
        if self._symbolic.column_count == 1:
            return self._symbolic.encode(y, "y")
        return as_numbers(y, "y")

    def _read_params(self, params: Any) -> dict[str, Floats]:
        as_distribution(self, "This distribution")
        supplied = validate_mapping("params", params)
        reject_unknown_names("params", supplied, self.names)
        if missing := [name for name in self.names if name not in supplied]:
            raise ModelError(f"params has no value for {format_list(missing)}.")
        values = {name: np.asarray(as_numbers(value, name)) for name, value in supplied.items()}
        self._symbolic.validate_arguments(values)
        return values


class FamilyDistribution(Distribution):
    """A distribution whose symbolic form is a single `SymbolicFamily`."""

    _symbolic_type: ClassVar[type[SymbolicFamily]]

    def __init__(self, *values: ArgumentValue) -> None:
        super().__init__(
            **dict(zip(self._symbolic_type.ranges, map(freeze_argument, values), strict=True))
        )

    def _build_symbolic(self, name_parameter: ParameterNamer) -> SymbolicDistribution:
        supplied, ranges = self._get_constructor_arguments(), self._symbolic_type.ranges.items()
        arguments = tuple(
            Argument.read(name, supplied.get(name), value_range, name_parameter)
            for name, value_range in ranges
        )
        return self._symbolic_type(type(self), arguments)


def as_distribution(value: Any, option: str = "dist", allows_design: bool = False) -> Distribution:
    """Return `value` if it is a distribution. Otherwise raise a ModelError that names `option`."""
    if isinstance(value, Distribution):
        if not allows_design and (formulas := value._design_formulas):
            raise ModelError(
                f"{option} has the design formula {formulas[0]!r:.60}, which only rn.IID and "
                "rn.HMM expand. Write it as an ordinary formula, such as 'exp(a + b*x)'."
            )
        return value
    if isinstance(value, type) and issubclass(value, Distribution):
        raise ModelError(f"{option} is a class. Instantiate it: rn.dist.{value.__name__}().")
    raise ModelError(f"{option} is {value!r:.60}, but must be one of rn.dist, such as Normal().")


def as_distributions(values: Any, option: str) -> Sequence[Distribution]:
    if not isinstance(values, list | tuple) or not values:
        raise ModelError(f"{option} is {values!r:.60}, but must be a list of distributions.")
    return tuple(as_distribution(value, f"{option}[{k}]", True) for k, value in enumerate(values))
