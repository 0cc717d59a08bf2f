"""The model dX = a dt + b dW + dJ, with compound Poisson jumps J."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from rootn.arrays import Seed
from rootn.core.parameters import ParameterSpace
from rootn.distributions.arguments import POSITIVE, Argument
from rootn.distributions.base import Distribution, as_distribution
from rootn.distributions.positive import Exponential
from rootn.distributions.real import Normal
from rootn.distributions.space import declare_space
from rootn.errors import ModelError
from rootn.formula import substitute
from rootn.models.diffusion.base import Bounds, PathModel
from rootn.models.diffusion.coefficients import Coefficients, Equation, Jumps
from rootn.models.diffusion.jumps.contrast import JumpContrast
from rootn.models.diffusion.jumps.fit import JumpFit
from rootn.serialization import register
from rootn.validation import validate_choice

if TYPE_CHECKING:
    import pandas as pd


@register(
    "sde.JumpDiffusion",
    "drift",
    "diffusion",
    "intensity",
    "size",
    "method",
    "scheme",
    "state",
    "bounds",
    "fixed",
    "covariates",
    "parameters",
)
class JumpDiffusion(PathModel[JumpFit["JumpDiffusion"]]):
    """The jump diffusion dX = a dt + b dW + dJ, where J is a compound Poisson process.

    The intensity and the sizes may depend on the states, the time `t` and covariates.

    Parameters
    ----------
    drift, diffusion : str, float or list
        The formulas for a and b, as for `Diffusion`.
    intensity : str or float
        The expected number of jumps per unit of time.
    size : Distribution, optional
        The distribution of a jump, with a column per state. By default,
        ``rn.dist.Normal(mean="jm", sd="js")``.
    method : {"mixture", "threshold"}
        "mixture" sums over the number of jumps in each increment. "threshold" classifies the
        increments beyond 4 to 5 robust local standard deviations as jumps, and is biased unless few
        jumps are smaller than that.
    scheme : {"auto", "euler"}
        "auto" keeps the bias from the time step under 0.1 standard errors: by the exact transition
        of a linear model, or else by a correction of Euler's scheme where simulation shows a bias.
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

    Attributes
    ----------
    method : str
    scheme : str
    size : Distribution

    Raises
    ------
    ModelError
        If a formula or an option is invalid, or `size` does not match the states.

    Examples
    --------
    >>> model = rn.JumpDiffusion("m", "s")
    >>> model.parameters
    ['m', 's', 'lam', 'jm', 'js']
    >>> x = model.simulate([0, 0.3, 5, 0, 1], 2000, seed=0, dt=0.005)
    >>> list(model.fit(x, dt=0.005).jumps.columns)
    ['time', 'size', 'probability']
    """

    _fit_type = JumpFit

    def __init__(
        self,
        drift: Any,
        diffusion: Any,
        intensity: str | float = "lam",
        size: Distribution | None = None,
        method: str = "mixture",
        *,
        scheme: str = "auto",
        state: str | Sequence[str] = "x",
        bounds: Bounds = None,
        fixed: Mapping[str, float] | None = None,
        covariates: Sequence[str] | None = None,
        parameters: Sequence[str] | None = None,
    ) -> None:
        self.method = validate_choice("method", method, ("mixture", "threshold"))
        self.scheme = validate_choice("scheme", scheme, ("auto", "euler"))
        self.size = Normal(mean="jm", sd="js") if size is None else as_distribution(size, "size")
        self._intensity = Argument.read("intensity", intensity, POSITIVE, str)
        equation = Equation.from_arguments(state, diffusion, drift=drift)
        distribution = self.size._symbolic
        if distribution.column_count != len(equation.states):
            raise ModelError(
                f"size has {distribution.column_count} column(s), but there are "
                f"{len(equation.states)} state(s). For several, use rn.dist.MultivariateNormal or "
                "rn.dist.Product."
            )
        if distribution.has_atom_at_zero:
            raise ModelError(
                "size cannot be ZeroInflated, since a jump of size 0 is not observable."
            )
        jump_arguments = {"intensity": self._intensity.text, "size": self.size, "method": method}
        jump_formulas = [self._intensity.formula, *self.size._formulas]
        super().__init__(
            equation,
            method,
            equation.get_arguments() | jump_arguments | {"scheme": scheme},
            bounds,
            fixed,
            covariates,
            parameters,
            other_formulas=jump_formulas,
            corrects_time_step=scheme == "auto",
        )

    def information(
        self,
        params: Any,
        *,
        n: int | None = None,
        seed: Seed = 0,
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
        x0, dt, times, covariates, substeps : optional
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
            params, n, seed, x0=x0, dt=dt, times=times, covariates=covariates, substeps=substeps
        )

    def _create_information_contrast(self, data: Any, **options: Any) -> JumpContrast:
        return JumpContrast.read_unchecked(self._specification, data, **options)

    def _declare_parameters(
        self, coefficients: Coefficients, names: Sequence[str], bounds: Any, fixed: Any
    ) -> tuple[Coefficients, ParameterSpace]:
        # An exponential waiting time gives the intensity the constraints of a rate.
        waiting_time = replace(Exponential()._symbolic, direct_arguments=(self._intensity,))
        space = declare_space([waiting_time, self.size._symbolic], names, bounds, fixed)
        is_scale = (
            space.is_scale
            | super()._declare_parameters(coefficients, names, bounds, fixed)[1].is_scale
        )
        jumps = Jumps(
            substitute(self._intensity.expr, space.fixed),
            self.size._symbolic.substitute(space.fixed),
        )
        return replace(coefficients, jumps=jumps), replace(space, is_scale=is_scale)

    def _format_equations(self, equation: Equation) -> list[str]:
        states = equation.states
        jumps = ["dJ"] if len(states) == 1 else [f"dJ{k + 1}" for k in range(len(states))]
        return [
            *(
                f"{line} + {jump}"
                for line, jump in zip(equation.format_lines(), jumps, strict=True)
            ),
            f"J jumps at rate {self._intensity.text}, by {self.size._symbolic.describe()}",
        ]
