"""Diffusions whose states are observed at different times."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from rootn.arrays import Floats, Seed
from rootn.core.contrast import ContrastFunction
from rootn.core.parameters import ParameterSpace, read_bounds
from rootn.data.reader import read_covariates
from rootn.errors import ModelError
from rootn.estimators.base import Estimator
from rootn.estimators.contrast import Contrast
from rootn.formula import Formula, symbol
from rootn.models.diffusion.base import Bounds, EquationModel
from rootn.models.diffusion.coefficients import Coefficients, Equation
from rootn.models.diffusion.nonsynchronous.contrast import NonsynchronousContrast
from rootn.models.diffusion.nonsynchronous.fit import NonsynchronousFit
from rootn.models.diffusion.nonsynchronous.noise import (
    NoisyTickContrast,
    add_noise,
    format_noise_name,
)
from rootn.models.diffusion.nonsynchronous.simulation import simulate_ticks
from rootn.models.diffusion.nonsynchronous.ticks import (
    TickOptions,
    Ticks,
    find_covariates_by_state,
    read_ticks,
    split_by_series,
    split_covariates,
)
from rootn.models.diffusion.simulation.paths import read_times
from rootn.results.fits import Fits
from rootn.serialization import register
from rootn.validation import create_generator, validate_float, validate_integer

if TYPE_CHECKING:
    from concurrent.futures import Executor

    import pandas as pd


@register(
    "sde.Nonsynchronous",
    "diffusion",
    "state",
    "noise",
    "bounds",
    "fixed",
    "covariates",
    "parameters",
)
class Nonsynchronous(EquationModel[NonsynchronousFit["Nonsynchronous"]]):
    """The model dX = a dt + b(X, t) dW, where each state is observed at different times.

    The drift a is unknown and is ignored. During an increment of a state, its row of b is fixed at
    the latest values observed at the start. The data are a list or a mapping of series, or a table
    with NaN where a series has no tick.

    Parameters
    ----------
    diffusion : list
        The formulas for b: a matrix with a row per state and a column per noise, or a list for its
        diagonal.
    state : sequence of str
        The names of two or more states.
    noise : bool
        Whether each tick has an independent normal error, as from a bid-ask bounce. That adds a
        parameter for each state, such as `x.noise_sd`, whose estimate can be 0.
    bounds : mapping, optional
        (lower, upper) by parameter name, with None for no limit.
    fixed : mapping, optional
        Known values by parameter name. These are not estimated.
    covariates : sequence of str, optional
        The names in the formulas that are observed columns.
    parameters : sequence of str, optional
        All the parameter names, in order. Any other unknown name is then an error.

    Raises
    ------
    ModelError
        If a formula or an option is invalid.

    Examples
    --------
    >>> model = rn.Nonsynchronous([["s1", 0], ["c", "s2"]])
    >>> x, y = model.simulate([1, 0.6, 0.8], [3000, 2000], seed=0)
    >>> print(model.fit([x, y]).covariance(correlation=True).loc["x", "y"])
    0.6
    """

    _fit_type = NonsynchronousFit
    _options_type = TickOptions
    _data_kind = "series list"

    if TYPE_CHECKING:

        def contrast(
            self, data: Any, **options: Unpack[TickOptions]
        ) -> Contrast[NonsynchronousFit[Nonsynchronous]]: ...
        def fit(
            self, data: Any, estimator: Estimator | None = None, **options: Unpack[TickOptions]
        ) -> NonsynchronousFit[Nonsynchronous]: ...
        def fit_many(
            self,
            datasets: Any,
            estimator: Estimator | None = None,
            *,
            executor: "Executor | None" = None,
            **options: Unpack[TickOptions],
        ) -> Fits[NonsynchronousFit[Nonsynchronous]]: ...

    def __init__(
        self,
        diffusion: Any,
        *,
        state: Sequence[str] = ("x", "y"),
        noise: bool = False,
        bounds: Bounds = None,
        fixed: Mapping[str, float] | None = None,
        covariates: Sequence[str] | None = None,
        parameters: Sequence[str] | None = None,
    ) -> None:
        equation = Equation.from_arguments(state, diffusion)
        if len(equation.states) < 2:
            raise ModelError("Nonsynchronous needs two or more states. For one, use rn.Volatility.")
        self._noise_names = [format_noise_name(x) for x in equation.states if noise]
        super().__init__(
            equation,
            "euler",
            equation.get_arguments() | {"noise": bool(noise) or None},
            bounds,
            fixed,
            covariates,
            parameters,
            other_formulas=[Formula(name, symbol(name), (name,)) for name in self._noise_names],
        )

    def _declare_parameters(
        self, coefficients: Coefficients, names: Sequence[str], bounds: Any, fixed: Any
    ) -> tuple[Coefficients, ParameterSpace]:
        bounds = dict.fromkeys(self._noise_names, (0, None)) | read_bounds(bounds)
        return super()._declare_parameters(coefficients, names, bounds, fixed)

    def _create_contrast(self, data: Any, **options: Unpack[TickOptions]) -> ContrastFunction:
        specification = self._specification
        ticks = read_ticks(
            specification.coefficients, data, specification.reserved_names, **options
        )
        contrast_type = NoisyTickContrast if self._noise_names else NonsynchronousContrast
        return contrast_type(specification, ticks)

    def simulate(
        self,
        params: Any,
        n: int | Sequence[int] | None = None,
        seed: Seed = None,
        *,
        times: Any = None,
        span: float = 1.0,
        drift: Any = None,
        x0: Any = None,
        covariates: Any = None,
    ) -> list[Any]:
        """Simulate one series per state.

        Parameters
        ----------
        params : mapping or array_like
            The parameters' values. A table of k rows gives k data sets.
        n : int or sequence of int, optional
            The number of ticks of every series, or of each. Required without `times`.
        seed : int or numpy.random.Generator, optional
        times : sequence or mapping, optional
            The tick times of each series.
        span : float
            Without `times`, the first tick is at 0 and the others are uniform from 0 to this.
        drift : list, optional
            A formula for each state, with no new parameter. By default, 0.
        x0 : array_like or mapping, optional
            The initial state. If no formula uses the states, the default is 0.
        covariates : sequence of DataFrame, optional
            A frame for each series, with one row per tick.

        Returns
        -------
        list
            Arrays if `times` is given, and otherwise pandas Series indexed by time. Several data
            sets give a list of such lists.

        Raises
        ------
        ModelError
            If an argument is invalid, or the path explodes or leaves the model's domain.
        """
        import pandas as pd

        theta, rng = self._space.read_feasible_values(params), create_generator(seed)
        thetas, coefficients = np.atleast_2d(theta), self._specification.add_drift(drift)
        starts = self._specification.read_start(x0, len(thetas), coefficients)
        states = coefficients.states

        def create_ticks(tick_times: list[Floats]) -> Ticks:
            frames = split_covariates(covariates, states)
            columns = map(
                read_covariates,
                frames,
                find_covariates_by_state(coefficients),
                map(len, tick_times),
                strict=True,
            )
            return Ticks(coefficients, tick_times, tick_times, list(columns))

        def simulate_datasets(tick_times: list[Floats], points: Floats, start: Floats) -> list[Any]:
            paths = simulate_ticks(create_ticks(tick_times), self._space, points, start, rng)
            if not self._noise_names:
                return paths
            pairs = zip(paths, points, strict=True)
            return [add_noise(values, states, self._space, point, rng) for values, point in pairs]

        if times is not None:
            tick_times = [
                read_times(None, None, t) for t in split_by_series(times, states, "times")
            ]
            datasets = simulate_datasets(tick_times, thetas, starts)
        else:
            counts = [validate_integer("n", k, minimum=2) for k in split_by_series(n, states, "n")]
            duration, datasets = validate_float("span", span, above=0), []
            start_rows = np.broadcast_to(starts, (len(thetas), len(states)))
            for point, start in zip(thetas, start_rows, strict=True):
                tick_times = [np.append(0, np.sort(duration * rng.random(k - 1))) for k in counts]
                (values,) = simulate_datasets(tick_times, point[None], start)
                datasets.append(list(map(pd.Series, values, tick_times, strict=True)))
        return datasets[0] if theta.ndim == 1 else datasets

    def information(
        self,
        params: Any,
        *,
        n: int | None = None,
        seed: Seed = 0,
        times: Any = None,
        span: float = 1.0,
        drift: Any = None,
        x0: Any = None,
        covariates: Any = None,
    ) -> "pd.DataFrame":
        """Estimate the information per increment from 50 simulated data sets.

        Parameters
        ----------
        params : mapping or array_like
            The parameters' values.
        n : int, optional
            The rows per data set: by default those of `times` or `covariates`, or else 10,000.
        seed : int or numpy.random.Generator, optional
        times, span, drift, x0, covariates : optional
            As for `simulate`.

        Returns
        -------
        pandas.DataFrame
            The average of −H″ per increment, by parameter name.

        Raises
        ------
        ModelError
            If `simulate` refuses the arguments.
        """
        return self._simulate_information(
            params, n, seed, times=times, span=span, drift=drift, x0=x0, covariates=covariates
        )
