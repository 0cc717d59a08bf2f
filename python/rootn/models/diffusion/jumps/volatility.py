"""The diffusion coefficient on a fixed interval, whatever the drift."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rootn.arrays import Floats, Seed
from rootn.models.diffusion.base import Bounds, PathModel
from rootn.models.diffusion.coefficients import Equation
from rootn.models.diffusion.jumps.detection import DEFAULT_THRESHOLD
from rootn.models.diffusion.jumps.fit import VolatilityFit
from rootn.models.diffusion.simulation.paths import read_times
from rootn.serialization import register
from rootn.validation import validate_float

if TYPE_CHECKING:
    import pandas as pd


@register(
    "sde.Volatility",
    "diffusion",
    "jump_filter",
    "state",
    "bounds",
    "fixed",
    "covariates",
    "parameters",
)
class Volatility(PathModel[VolatilityFit["Volatility"]]):
    """The model dX = a dt + b(X, t) dW, where the drift a is unknown and is ignored.

    The drift is negligible over short steps. No ergodicity is needed, so the span may be one day.

    Parameters
    ----------
    diffusion : str, float or list
        The formula for b, as for `Diffusion`.
    jump_filter : bool or float
        True drops the increments beyond 4 robust local standard deviations. A number between 2 and
        30 sets another threshold.
    state : str or sequence of str
        The names of the states in the formulas.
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
    >>> model = rn.Volatility("s", jump_filter=True)
    >>> x = model.simulate([0.3], 1000, seed=0, dt=0.001)
    >>> x[500:] += 1
    >>> model.fit(x, dt=0.001).jumps.index.tolist()
    [500]
    """

    _fit_type = VolatilityFit

    def __init__(
        self,
        diffusion: Any,
        *,
        jump_filter: bool | float = False,
        state: str | Sequence[str] = "x",
        bounds: Bounds = None,
        fixed: Mapping[str, float] | None = None,
        covariates: Sequence[str] | None = None,
        parameters: Sequence[str] | None = None,
    ) -> None:
        if isinstance(jump_filter, bool | np.bool_):
            threshold = DEFAULT_THRESHOLD if jump_filter else None
        else:
            threshold = validate_float("jump_filter", jump_filter, above=2, below=30)
        scheme = "euler" if threshold is None else "filtered"
        equation = Equation.from_arguments(state, diffusion)
        arguments = {
            **equation.get_arguments(),
            "jump_filter": threshold == DEFAULT_THRESHOLD or threshold or None,
        }
        super().__init__(
            equation,
            scheme,
            arguments,
            bounds,
            fixed,
            covariates,
            parameters,
            jump_threshold=threshold,
        )

    def simulate(
        self,
        params: Any,
        n: int | None = None,
        seed: Seed = None,
        *,
        drift: Any = None,
        x0: Any = None,
        dt: float | None = None,
        times: Any = None,
        covariates: Any = None,
        substeps: int | None = None,
    ) -> Floats:
        """Simulate a path under a given drift.

        Parameters
        ----------
        params : mapping or array_like
            The parameters' values. A table of k rows gives k paths.
        n : int, optional
            The number of rows. By default, that of `times`.
        seed : int or numpy.random.Generator, optional
        drift : str, float or list, optional
            A formula for each state, with no new parameter. By default, 0.
        x0, dt, times, covariates, substeps : optional
            As for `Diffusion.simulate`.

        Returns
        -------
        ndarray
            Of shape (n,), or (n, m) for m states. Several paths add a first axis.

        Raises
        ------
        ModelError
            If an argument is invalid, or the path explodes or leaves the model's domain.
        """
        row_times = read_times(n, dt, times)
        return self._simulate_paths(
            self._specification.add_drift(drift), params, row_times, seed, x0, covariates, substeps
        )

    def information(
        self,
        params: Any,
        *,
        n: int | None = None,
        seed: Seed = 0,
        drift: Any = None,
        x0: Any = None,
        dt: float | None = None,
        times: Any = None,
        covariates: Any = None,
        substeps: int | None = None,
    ) -> "pd.DataFrame":
        """Estimate the information per increment from 50 simulated data sets.

        Parameters
        ----------
        params : mapping or array_like
            The parameters' values.
        n : int, optional
            The rows per data set: by default those of `times` or `covariates`, or else 10,000.
        seed : int or numpy.random.Generator, optional
        drift, x0, dt, times, covariates, substeps : optional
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
        sampling = {"dt": dt, "times": times, "covariates": covariates, "substeps": substeps}
        return self._simulate_information(params, n, seed, drift=drift, x0=x0, **sampling)
