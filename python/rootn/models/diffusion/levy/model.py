"""The model dX = (level − rate X) dt + dZ, for a symmetric Lévy process Z."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rootn._native import sde as native
from rootn.arrays import Floats, Seed
from rootn.errors import ModelError
from rootn.estimators.base import Estimator
from rootn.formula import evaluate, exp, symbol
from rootn.models.diffusion.base import Bounds, PathModel
from rootn.models.diffusion.coefficients import Equation
from rootn.models.diffusion.levy.estimator import LeastDeviations
from rootn.models.diffusion.levy.fit import LevyFit
from rootn.models.diffusion.schemes.linear import phi
from rootn.models.diffusion.simulation.paths import read_times
from rootn.serialization import register
from rootn.validation import create_generator, validate_float, validate_integer, validate_names


@register("sde.LevyOU", "bounds", "fixed", "covariates", "parameters")
class LevyOU(PathModel[LevyFit["LevyOU"]]):
    """The model dX = (level − rate X) dt + dZ, where Z is a symmetric Lévy process.

    The noise may have no variance, or no mean. The estimator is self-weighted least absolute
    deviations, and neither it nor its standard errors need the noise's index or scale. There is no
    likelihood, so there are no Bayes estimators, profile intervals or information criteria.

    Parameters
    ----------
    bounds : mapping, optional
        (lower, upper) for `level` or `rate`, with None for no limit.
    fixed : mapping, optional
        A known value for `level` or `rate`.
    covariates : sequence of str, optional
        Must be empty: the drift has no covariates.
    parameters : sequence of str
        The order of the parameters.

    Raises
    ------
    ModelError
        If an option is invalid, or there are covariates.

    Examples
    --------
    >>> model = rn.LevyOU()
    >>> x = model.simulate({"level": 1, "rate": 2}, 5000, seed=0, dt=0.05, index=1)
    >>> print(model.fit(x, dt=0.05).params["rate"])
    2.0
    """

    _fit_type = LevyFit

    def __init__(
        self,
        *,
        bounds: Bounds = None,
        fixed: Mapping[str, float] | None = None,
        covariates: Sequence[str] | None = None,
        parameters: Sequence[str] = ("level", "rate"),
    ) -> None:
        if names := validate_names("covariates", covariates):
            raise ModelError(
                f"covariates is {list(names)}, but the drift of LevyOU is level - rate*x, which "
                "has none. Use rn.Diffusion or rn.JumpDiffusion for a drift with covariates."
            )
        equation = Equation.from_arguments("x", 1, drift="level - rate*x")
        super().__init__(equation, "euler", {}, bounds, fixed, covariates, parameters)

    def _get_default_estimator(self) -> Estimator:
        return LeastDeviations()

    def _format_equations(self, equation: Equation) -> list[str]:
        return ["dx = (level - rate*x) dt + dZ, with symmetric Lévy noise Z"]

    def simulate(  # type: ignore[override]
        self,
        params: Any,
        n: int | None = None,
        seed: Seed = None,
        *,
        x0: Any = None,
        dt: float | None = None,
        times: Any = None,
        index: float = 1.5,
        scale: float = 1.0,
    ) -> Floats:
        """Simulate a path exactly, under symmetric stable noise.

        Z has the characteristic function exp(−t |scale u|^index).

        Parameters
        ----------
        params : mapping or array_like
            The parameters' values. A table of k rows gives k paths.
        n : int, optional
            The number of rows. By default, that of `times`.
        seed : int or numpy.random.Generator, optional
        x0 : float or array_like, optional
            The first row, or one for each path. By default, level / rate.
        dt : float, optional
            The time between rows. Give either this or `times`.
        times : array_like, optional
            The increasing times of the rows.
        index : float
            The index of stability, in (0, 2]. The noise is Cauchy for 1, and normal for 2.
        scale : float
            The scale of the noise.

        Returns
        -------
        ndarray
            Of shape (n,). Several paths add a first axis.

        Raises
        ------
        ModelError
            If an argument is invalid, or the path overflows.
        """
        theta, steps = self._space.read_feasible_values(params), np.diff(read_times(n, dt, times))
        index, scale = validate_float("index", index, above=0), validate_float("scale", scale, 0)
        if index > 2:
            raise ModelError(f"index is {index:g}, but must be above 0 and at most 2.")
        thetas = np.atleast_2d(theta)
        validate_integer("n times the number of paths", len(thetas) * (len(steps) + 1))
        values = {**self._space.fixed, **self._space.to_dict(thetas[None])}
        level, rate, h = symbol("level"), symbol("rate"), symbol("h")
        intercepts, noise_powers, decays = evaluate(
            [level * h * phi(1, -rate * h), h * phi(1, -index * rate * h), exp(-rate * h)],
            values | {"h": np.broadcast_to(steps, (len(thetas), len(steps)))},
        )
        paths = np.empty((len(thetas), len(steps) + 1))
        with np.errstate(all="ignore"):
            center = np.divide(values["level"], values["rate"])
            paths[:, :1] = center if x0 is None else self._specification.read_start(x0, len(thetas))
            noise = _draw_stable(index, intercepts.shape, create_generator(seed))
            paths[:, 1:] = intercepts + scale * noise_powers ** (1 / index) * noise
        native.autoregress(decays, paths)
        if not np.isfinite(paths).all():
            raise ModelError(
                "The path is not finite. Give x0 if the rate is 0, or fewer rows if it is negative."
            )
        return paths[0] if theta.ndim == 1 else paths


def _draw_stable(index: float, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
    """Draw standard symmetric stable values, by the method of Chambers, Mallows and Stuck."""
    angle, exponential = np.pi * (rng.random(shape) - 0.5), rng.standard_exponential(shape)
    factor = (np.cos((1 - index) * angle) / (exponential * np.cos(angle))) ** (1 / index - 1)
    return np.sin(index * angle) / np.cos(angle) * factor
