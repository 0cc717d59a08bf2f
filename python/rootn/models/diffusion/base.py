"""The base classes of this package's models."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Unpack

import numpy as np

from rootn.arrays import Floats, Seed
from rootn.core.contrast import ContrastFunction
from rootn.core.parameters import ParameterSpace, read_bounds
from rootn.data.reader import count_covariate_rows, read_covariates
from rootn.estimators.base import Estimator
from rootn.estimators.contrast import Contrast
from rootn.formula import Formula
from rootn.formula.structure import find_nonzero_names
from rootn.models.base import Model
from rootn.models.diffusion.coefficients import Coefficients, Equation
from rootn.models.diffusion.fit import IncrementFit
from rootn.models.diffusion.increments import PathOptions
from rootn.models.diffusion.schemes.gaussian import find_scale_names
from rootn.models.diffusion.simulation.paths import read_times, simulate_paths
from rootn.models.diffusion.specification import DiffusionSpecification
from rootn.results.fit import Fit
from rootn.results.fits import Fits
from rootn.validation import create_generator, validate_names

if TYPE_CHECKING:
    from concurrent.futures import Executor

    import pandas as pd

# The simulated information is an average over this many data sets, by default of this many rows.
INFORMATION_DATASET_COUNT = 50
DEFAULT_INFORMATION_ROWS = 10_000

type Bounds = Mapping[str, tuple[float | None, float | None]] | None


class EquationModel[FitT: Fit](Model[FitT]):
    """A model that is given by a stochastic differential equation."""

    _specification: DiffusionSpecification

    def __init__(
        self,
        equation: Equation,
        scheme: str,
        arguments: Mapping[str, Any],  # the constructor's, other than the four that follow
        bounds: Any,
        fixed: Any,
        covariates: Any,
        parameters: Any,
        *,
        other_formulas: Sequence[Formula] = (),
        jump_threshold: float | None = None,
        corrects_time_step: bool = False,
    ) -> None:
        covariate_names = validate_names("covariates", covariates)
        declared_names = None if parameters is None else validate_names("parameters", parameters)
        names = equation.find_parameter_names(covariate_names, declared_names, other_formulas)
        coefficients, space = self._declare_parameters(
            equation.create_coefficients(covariate_names, fixed), names, bounds, fixed
        )
        self._specification = DiffusionSpecification(
            type(self).__name__,
            space,
            equation,
            self._format_equations(equation),
            coefficients,
            scheme,
            reserved_names=space.names if declared_names is None else (),
            jump_threshold=jump_threshold,
            corrects_time_step=corrects_time_step,
        )
        super().__init__(
            **arguments,
            bounds=read_bounds(bounds) or None,
            fixed=dict(space.fixed) or None,
            covariates=covariate_names or None,
            parameters=declared_names,
        )

    @property
    def _covariate_names(self) -> Sequence[str]:
        return self._specification.coefficients.covariates

    def _format_equations(self, equation: Equation) -> list[str]:
        return equation.format_lines()

    def _declare_parameters(
        self, coefficients: Coefficients, names: Sequence[str], bounds: Any, fixed: Any
    ) -> tuple[Coefficients, ParameterSpace]:
        scales = find_nonzero_names(coefficients.entries) | find_scale_names(coefficients.diffusion)
        return coefficients, ParameterSpace.declare(names, bounds, fixed, scales)

    def _simulate_information(
        self, params: Any, n: int | None, seed: Seed, **simulation_options: Any
    ) -> "pd.DataFrame":
        """Average −H″ per increment over simulated data sets of `n` rows."""
        theta, rng = self._space.read_point(params), create_generator(seed)
        row_count = self._get_default_row_count(simulation_options) if n is None else n
        hessians = []
        for _ in range(INFORMATION_DATASET_COUNT):
            (data,), options = self._simulate_datasets(
                theta, row_count, 1, rng, **simulation_options
            )
            contrast = self._create_information_contrast(data, **options)
            hessians.append(contrast.kernel.derivatives(theta)[2] / (contrast.nobs or 1))
        return self._space.to_frame(-np.mean(hessians, axis=0))

    def _create_information_contrast(self, data: Any, **options: Any) -> ContrastFunction:
        return self._create_contrast(data, **options)

    def _get_default_row_count(self, simulation_options: Mapping[str, Any]) -> Any:
        if simulation_options.get("times") is not None:
            return None
        count = count_covariate_rows(simulation_options.get("covariates"), self._covariate_names)
        return DEFAULT_INFORMATION_ROWS if count in (None, 1) else count


class PathModel[FitT: IncrementFit](EquationModel[FitT]):
    """A model whose states are all observed at the same times."""

    _fit_type: ClassVar[type[IncrementFit]]
    _options_type = PathOptions
    _data_kind = "series"

    if TYPE_CHECKING:

        def contrast(self, data: Any, **options: Unpack[PathOptions]) -> Contrast[FitT]: ...
        def fit(
            self, data: Any, estimator: Estimator | None = None, **options: Unpack[PathOptions]
        ) -> FitT: ...
        def fit_many(
            self,
            datasets: Any,
            estimator: Estimator | None = None,
            *,
            executor: "Executor | None" = None,
            **options: Unpack[PathOptions],
        ) -> Fits[FitT]: ...

    def _create_contrast(self, data: Any, **options: Unpack[PathOptions]) -> ContrastFunction:
        return self._fit_type._contrast_type.from_data(self._specification, data, **options)

    def simulate(
        self,
        params: Any,
        n: int | None = None,
        seed: Seed = None,
        *,
        x0: Any = None,
        dt: float | None = None,
        times: Any = None,
        covariates: Any = None,
        substeps: int | None = None,
    ) -> Floats:
        """Simulate a path.

        Linear systems, geometric Brownian motion and the square-root process are drawn exactly.
        Other models take second-order steps, as many as their coefficients require. Near a
        boundary where the diffusion vanishes, a step keeps its mean and variance and cannot cross.

        Parameters
        ----------
        params : mapping or array_like
            The parameters' values. A table of k rows gives k paths.
        n : int, optional
            The number of rows. By default, that of `times`.
        seed : int or numpy.random.Generator, optional
        x0 : float, array_like or mapping, optional
            The first row, or one for each path. If no formula uses the states, the default is 0.
        dt : float, optional
            The time between rows. Give either this or `times`.
        times : array_like, optional
            The increasing times of the rows.
        covariates : DataFrame or mapping, optional
            A column for each covariate, with n values or one.
        substeps : int, optional
            Take this many Euler steps between rows instead.

        Returns
        -------
        ndarray
            Of shape (n,), or (n, m) for m states. Several paths add a first axis.

        Raises
        ------
        ModelError
            If an argument is invalid, or the path explodes or leaves the model's domain.

        Examples
        --------
        >>> params = {"kappa": 2, "mu": 1, "sigma": 0.3}
        >>> rn.Diffusion.ou().simulate(params, 100, seed=0, dt=0.1, x0=1).shape
        (100,)
        """
        row_times = read_times(n, dt, times)
        return self._simulate_paths(
            self._specification.coefficients, params, row_times, seed, x0, covariates, substeps
        )

    def _simulate_paths(
        self,
        coefficients: Coefficients,
        params: Any,
        times: Floats,
        seed: Seed,
        x0: Any,
        covariates: Any,
        substeps: int | None,
    ) -> Floats:
        theta = self._space.read_feasible_values(params)
        thetas = np.atleast_2d(theta)
        columns = read_covariates(covariates, coefficients.covariates, len(times))
        start = self._specification.read_start(x0, len(thetas), coefficients)
        paths = simulate_paths(
            coefficients, self._space, thetas, start, times, columns, seed, substeps
        )
        paths = paths[..., 0] if paths.shape[-1] == 1 else paths
        return paths[0] if theta.ndim == 1 else paths
