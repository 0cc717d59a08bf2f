"""The model dX = a(X, t) dt + b(X, t) dW."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from rootn.arrays import Seed
from rootn.core.contrast import Batch
from rootn.errors import ModelError
from rootn.models.diffusion.base import Bounds, PathModel
from rootn.models.diffusion.coefficients import Equation
from rootn.models.diffusion.fit import DiffusionFit
from rootn.models.diffusion.increments import PathOptions
from rootn.models.diffusion.information import compute_limit_information
from rootn.models.diffusion.mixed import MixedDiffusionFit, PathLikelihood
from rootn.models.diffusion.packing import PathBatch
from rootn.models.diffusion.schemes.grid import supports_grid
from rootn.models.mixed.model import AcceptsRandomEffects, MixedModel
from rootn.serialization import register
from rootn.serialization.registry import ANY_FIELD
from rootn.validation import validate_choice, validate_float

if TYPE_CHECKING:
    import pandas as pd

SCHEME_CHOICES = ("auto", "exact", "euler", "grid", "moments", "kessler", "shoji")


@register(
    "sde.Diffusion",
    "drift",
    "diffusion",
    "scheme",
    "state",
    "bounds",
    "fixed",
    "covariates",
    "parameters",
)
class Diffusion(AcceptsRandomEffects, PathModel[DiffusionFit["Diffusion"]]):
    """The stochastic differential equation dX = a(X, t) dt + b(X, t) dW.

    In the formulas, every name other than the states, the time `t` and the covariates is a
    parameter.

    Parameters
    ----------
    drift : str, float or list
        The formula for a, or one for each state.
    diffusion : str, float or list
        The formula for b. For several states, a matrix with a row per state and a column per
        noise, or a list for its diagonal.
    scheme : {"auto", "exact", "euler", "grid", "moments", "kessler", "shoji"}
        The distribution of an increment. "auto" takes the first of the next four whose bias from
        the time step is under 0.1 standard errors. "exact" applies to linear systems, geometric
        Brownian motion, and the Gompertz and square-root processes. "grid" computes the transition
        density of one state, and "moments" the conditional mean and covariance of any number.
        "kessler" is accurate to second order in the step, and "shoji" linearises the drift.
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
    random : mapping, optional
        Makes names in the formulas normal random effects with mean 0: {"u": "subject"} gives each
        label of the column `subject` its own `u`. The result is a `MixedModel`.

    Attributes
    ----------
    scheme : str

    Raises
    ------
    ModelError
        If a formula or an option is invalid, or `scheme` is "exact" or "grid" and does not apply.

    Examples
    --------
    >>> model = rn.Diffusion("kappa*(mu - x)", "sigma")
    >>> x = model.simulate([2, 1, 0.3], 5000, seed=0, dt=0.01, x0=1)
    >>> print(model.fit(x, dt=0.01).params["sigma"])
    0.3
    """

    _fit_type = DiffusionFit

    def __init__(
        self,
        drift: Any,
        diffusion: Any,
        scheme: str = "auto",
        *,
        state: str | Sequence[str] = "x",
        bounds: Bounds = None,
        fixed: Mapping[str, float] | None = None,
        covariates: Sequence[str] | None = None,
        parameters: Sequence[str] | None = None,
        random: Mapping[str, str] | None = None,
    ) -> None:
        self.scheme = validate_choice("scheme", scheme, SCHEME_CHOICES)
        equation = Equation.from_arguments(state, diffusion, drift=drift)
        arguments = equation.get_arguments() | {"scheme": scheme}
        super().__init__(equation, scheme, arguments, bounds, fixed, covariates, parameters)
        if scheme == "exact":
            _ = self._specification.likelihood.density  # raises if there is no closed form
        if scheme == "grid" and not supports_grid(self._specification.coefficients):
            raise ModelError(
                "scheme='grid' needs one state, a continuous diffusion, and formulas that are free "
                "of t and of covariates. Use scheme='auto'."
            )

    @classmethod
    def ou(cls, **arguments: Any) -> Self:
        """Create the Ornstein–Uhlenbeck (Vasicek) model, dx = kappa (mu − x) dt + sigma dW.

        Parameters
        ----------
        **arguments
            Keywords of `Diffusion`, such as `scheme`, `bounds` and `fixed`.

        Returns
        -------
        Diffusion
        """
        return cls._create_preset("kappa*(mu - x)", "sigma", ["kappa", "mu", "sigma"], arguments)

    @classmethod
    def cir(cls, **arguments: Any) -> Self:
        """Create the Cox–Ingersoll–Ross model, dx = kappa (mu − x) dt + sigma √x dW.

        Parameters
        ----------
        **arguments
            Keywords of `Diffusion`, such as `scheme`, `bounds` and `fixed`.

        Returns
        -------
        Diffusion
        """
        return cls._create_preset(
            "kappa*(mu - x)", "sigma*sqrt(x)", ["kappa", "mu", "sigma"], arguments
        )

    @classmethod
    def ckls(cls, **arguments: Any) -> Self:
        """Create the Chan–Karolyi–Longstaff–Sanders model, dx = (a + b x) dt + s x^g dW.

        Parameters
        ----------
        **arguments
            Keywords of `Diffusion`, such as `scheme`, `bounds` and `fixed`.

        Returns
        -------
        Diffusion
        """
        return cls._create_preset("a + b*x", "s*x**g", ["a", "b", "s", "g"], arguments)

    @classmethod
    def gbm(cls, **arguments: Any) -> Self:
        """Create a geometric Brownian motion, dx = mu x dt + sigma x dW.

        Parameters
        ----------
        **arguments
            Keywords of `Diffusion`, such as `scheme`, `bounds` and `fixed`.

        Returns
        -------
        Diffusion
        """
        return cls._create_preset("mu*x", "sigma*x", ["mu", "sigma"], arguments)

    @classmethod
    def _create_preset(
        cls, drift: str, diffusion: str, names: list[str], arguments: dict[str, Any]
    ) -> Self:
        return cls(
            drift, diffusion, **dict(arguments, parameters=arguments.get("parameters", names))
        )

    def _create_batch(self, datasets: Sequence[Any], **options: Any) -> Batch:
        batch = None
        if options.keys() == {"dt"}:
            dt = validate_float("dt", options["dt"], above=0)
            create_contrast = partial(self._create_contrast, dt=dt)
            batch = PathBatch.from_arrays(self._specification, dt, create_contrast, datasets)
        return batch or super()._create_batch(datasets, **options)

    def information(
        self, params: Any, *, dt: float = 1.0, x0: Any = None, seed: Seed = 0
    ) -> "pd.DataFrame":
        """Compute the limit information per observation of an ergodic diffusion.

        The invariant distribution is integrated for one state, and simulated for several.

        Parameters
        ----------
        params : mapping or array_like
            The parameters' values.
        dt : float
            The time between rows. With the default, the result contains Γ₁ and Γ₂ themselves.
        x0 : float, array_like or mapping, optional
            A state in the model's domain, from which to find the invariant distribution. By
            default, 1 for each state.
        seed : int or numpy.random.Generator, optional

        Returns
        -------
        pandas.DataFrame
            Γ₁ for the diffusion's parameters, dt × Γ₂ for the others, and 0 between the two.
            An entry whose integral diverges is infinite.

        Raises
        ------
        ModelError
            If there is no invariant distribution, or a coefficient depends on `t` or a covariate.
        """
        specification, likelihood = self._specification, self._specification.likelihood
        state_count = len(specification.coefficients.states)
        start = np.ones(state_count) if x0 is None else specification.read_start(x0)
        gamma = compute_limit_information(likelihood, self._space.read_point(params), start, seed)
        is_drift = self._space.get_mask(likelihood.blocks.drift)
        factors = np.where(is_drift, validate_float("dt", dt, above=0), 1)
        return self._space.to_frame(gamma * factors)


@register("sde.MixedDiffusion", ANY_FIELD)
class MixedDiffusion(MixedModel):
    """A `Diffusion` with `random=`."""

    _family, _likelihood_type = Diffusion, PathLikelihood
    _fit_type, _options_type = MixedDiffusionFit, PathOptions
