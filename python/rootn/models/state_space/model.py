"""The model of a diffusion whose states are observed with noise, in part, or not at all."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, Unpack, cast

import numpy as np

from rootn.arrays import Seed
from rootn.core.contrast import ContrastFunction
from rootn.core.parameters import read_bounds
from rootn.data.reader import read_covariates
from rootn.data.sequences import read_sequences
from rootn.data.table import ObservationTable
from rootn.distributions.product import SymbolicProduct
from rootn.distributions.real import Normal
from rootn.errors import ModelError, format_list
from rootn.estimators.base import Estimator
from rootn.estimators.contrast import Contrast
from rootn.models.base import Model
from rootn.models.diffusion.base import Bounds
from rootn.models.diffusion.coefficients import Equation
from rootn.models.diffusion.increments import PathOptions
from rootn.models.diffusion.simulation.paths import read_times
from rootn.models.mixed.model import AcceptsRandomEffects, MixedModel
from rootn.models.state_space.data import StateSpaceData, read_data
from rootn.models.state_space.fit import StateSpaceFit
from rootn.models.state_space.identification import explain_unidentified_states
from rootn.models.state_space.initial import is_geometric, read_initial
from rootn.models.state_space.methods import METHOD_CHOICES, create_contrast, validate_method
from rootn.models.state_space.mixed import KalmanLikelihood, MixedStateSpaceFit
from rootn.models.state_space.observation import build_observation, copy_observation
from rootn.models.state_space.simulation import simulate_observations
from rootn.models.state_space.specification import StateSpaceSpecification, create_specification
from rootn.results.fits import Fits
from rootn.serialization import register
from rootn.serialization.registry import ANY_FIELD
from rootn.validation import (
    create_generator,
    validate_choice,
    validate_float,
    validate_integer,
    validate_mapping,
    validate_names,
)

if TYPE_CHECKING:
    from concurrent.futures import Executor

MAX_CARMA_ORDER = 10  # the Kalman kernel detects aliasing up to this number of states


@register(
    "state_space.StateSpace",
    "drift",
    "diffusion",
    "observation",
    "initial",
    "method",
    "state",
    "bounds",
    "fixed",
    "covariates",
    "parameters",
)
class StateSpace(AcceptsRandomEffects, Model[StateSpaceFit["StateSpace"]]):
    """Hidden states that follow dX = a(X, t) dt + b(X, t) dW, and observations that depend on them.

    In the formulas, every name other than the states, the time `t` and the covariates is a
    parameter.

    Parameters
    ----------
    drift, diffusion : str, float or list
        The formulas for a and b, as in `Diffusion`.
    observation : Distribution, str, list or mapping
        A distribution whose arguments are formulas of the states, or a formula that is observed
        without noise. For several columns, a `rn.dist.Product`, a list of these, or a mapping from
        column names to them.
    initial : {"auto", "stationary", "diffuse"}, float, Normal or mapping
        The states at the first row of each sequence. "auto" is stationary for the states that can
        revert to a mean, and diffuse for the others. With diffuse states, the likelihood is
        conditional on the first observations that determine them. A mapping has an entry for each
        state: one of these, or a formula of parameters and covariates.
    method : {"auto", "kalman", "grid", "sigma-point", "particle"}
        The filter. "auto" takes the exact Kalman filter for a linear Gaussian model, a grid for one
        hidden state, and otherwise sigma points.
    state : str or sequence of str
        The names of the states in the formulas.
    bounds : mapping, optional
        (lower, upper) by parameter name, with None for no limit.
    fixed : mapping, optional
        Known values by parameter name. These are not estimated.
    covariates : sequence of str, optional
        The names in the formulas that are observed columns. In `drift` and `diffusion`, a row's
        values apply until the next row.
    parameters : sequence of str, optional
        All the parameter names. Any other unknown name is then an error.
    random : mapping, optional
        Makes names in the formulas normal random effects with mean 0: {"u": "subject"} gives each
        label of the column `subject` its own `u`. The result is a `MixedModel`.

    Raises
    ------
    ModelError
        If a formula or an option is invalid, an observation uses no state, or `method` does not
        apply.
    """

    _specification: StateSpaceSpecification
    _fit_type = StateSpaceFit
    _options_type = PathOptions
    _data_kind = "series"

    if TYPE_CHECKING:

        def contrast(
            self, data: Any, **options: Unpack[PathOptions]
        ) -> Contrast[StateSpaceFit["StateSpace"]]: ...
        def fit(
            self, data: Any, estimator: Estimator | None = None, **options: Unpack[PathOptions]
        ) -> StateSpaceFit["StateSpace"]: ...
        def fit_many(
            self,
            datasets: Any,
            estimator: Estimator | None = None,
            *,
            executor: "Executor | None" = None,
            **options: Unpack[PathOptions],
        ) -> Fits[StateSpaceFit["StateSpace"]]: ...

    def __init__(
        self,
        drift: Any,
        diffusion: Any,
        observation: Any,
        initial: Any = "auto",
        method: str = "auto",
        *,
        state: str | Sequence[str] = "x",
        bounds: Bounds = None,
        fixed: Mapping[str, float] | None = None,
        covariates: Sequence[str] | None = None,
        parameters: Sequence[str] | None = None,
        random: Mapping[str, str] | None = None,
    ) -> None:
        equation = Equation.from_arguments(state, diffusion, drift=drift)
        observation = copy_observation(observation)
        initial_argument = read_initial(initial, equation.states)
        covariate_names = validate_names("covariates", covariates)
        declared_names = None if parameters is None else validate_names("parameters", parameters)
        self._specification = create_specification(
            equation,
            build_observation(observation, equation.states),
            initial_argument,
            validate_choice("method", method, METHOD_CHOICES),
            bounds=bounds,
            fixed=fixed,
            covariates=covariate_names,
            declared_names=declared_names,
        )
        validate_method(self._specification)
        super().__init__(
            **equation.get_arguments(),
            observation=observation,
            initial=initial_argument.argument,
            method=method,
            bounds=read_bounds(bounds) or None,
            fixed=dict(self._space.fixed) or None,
            covariates=covariate_names or None,
            parameters=declared_names,
        )

    @classmethod
    def carma(cls, p: int, q: int = 0, noise: bool = False, **arguments: Any) -> Self:
        """Create the continuous-time ARMA model a(D) (y − m) = b(D) DW, where D is d/dt.

        The polynomials are a(z) = z^p + a1 z^(p−1) + ... + ap and b(z) = b0 + b1 z + ... + bq z^q.
        Reflecting a root of b gives the same model, so all coefficients are reported as positive.

        Parameters
        ----------
        p : int
            The autoregressive order, from 1 to 10. The states are x1, ..., xp.
        q : int
            The moving average order, which is less than `p`.
        noise : bool
            Whether y is observed with normal noise, whose standard deviation is `tau`.
        **arguments
            Keywords of `StateSpace`, such as `bounds` and `fixed`.

        Returns
        -------
        StateSpace

        Raises
        ------
        ModelError
            If an order is out of range.
        """
        p = validate_integer("p", p, 1, MAX_CARMA_ORDER)
        q = validate_integer("q", q, 0, p - 1)
        states = [f"x{i + 1}" for i in range(p)]
        feedback = " + ".join(f"a{i + 1}*{x}" for i, x in enumerate(reversed(states)))
        mean = " + ".join(f"b{i}*{x}" for i, x in enumerate(states[: q + 1])) + " + m"
        names = [f"a{i + 1}" for i in range(p)] + [f"b{i}" for i in range(q + 1)]
        bounds = dict.fromkeys(names, (0, None)) | read_bounds(arguments.get("bounds"))
        return cls(
            [*states[1:], f"-({feedback})"],
            [[0]] * (p - 1) + [[1]],
            Normal(mean, "tau") if noise else mean,
            **arguments | dict[str, Any](state=states, bounds=bounds),
        )

    @classmethod
    def stochastic_volatility(cls, **arguments: Any) -> Self:
        """Create the model of returns y ~ Normal(0, exp(x / 2)), with a hidden log-variance x.

        It follows dx = kappa (mu − x) dt + sigma dW. The returns must have a mean of 0.

        Parameters
        ----------
        **arguments
            Keywords of `StateSpace`, such as `bounds` and `fixed`.

        Returns
        -------
        StateSpace
        """
        bounds = {"kappa": (0.0, np.inf)} | read_bounds(arguments.pop("bounds", None))
        return cls("kappa*(mu - x)", "sigma", Normal(0, "exp(x/2)"), bounds=bounds, **arguments)

    @classmethod
    def heston(cls, **arguments: Any) -> Self:
        """Create Heston's model of a price S, whose variance v is hidden.

        dS = mu S dt + √v S dW and dv = kappa (theta − v) dt + xi √v dB, where W and B have the
        correlation rho. The data are prices, not returns.

        Parameters
        ----------
        **arguments
            Keywords of `StateSpace`, such as `bounds` and `fixed`.

        Returns
        -------
        StateSpace
        """
        bounds = dict.fromkeys(["kappa", "theta", "xi"], (0.0, np.inf)) | {"rho": (-1.0, 1.0)}
        return cls(
            ["mu*S", "kappa*(theta - v)"],
            [["sqrt(v)*S", 0], ["rho*xi*sqrt(v)", "sqrt(1 - rho**2)*xi*sqrt(v)"]],
            "S",
            state=["S", "v"],
            bounds=bounds | read_bounds(arguments.pop("bounds", None)),
            **arguments,
        )

    def simulate(
        self,
        params: Any,
        n: int | None = None,
        seed: Seed = None,
        *,
        dt: float | None = None,
        times: Any = None,
        covariates: Any = None,
        lengths: Sequence[int] | None = None,
        x0: Any = None,
        return_states: bool = False,
    ) -> Any:
        """Simulate observations.

        Parameters
        ----------
        params : mapping or array_like
            The parameters' values. A table of k rows gives k data sets.
        n : int, optional
            The number of rows. By default, that of `times` or the sum of `lengths`.
        seed : int or numpy.random.Generator, optional
        dt : float, optional
            The time between rows. Give either this or `times`.
        times : array_like, optional
            The times of the rows, which do not decrease within a sequence.
        covariates : DataFrame or mapping, optional
            A column for each covariate, with n values or one.
        lengths : sequence of int, optional
            The row counts of several independent sequences, which are returned end to end.
        x0 : float or mapping, optional
            The first value of the diffuse states, or of each by name. The default is 0, or 1 for a
            state whose drift and diffusion are proportional to it.
        return_states : bool
            Whether to return the states too.

        Returns
        -------
        observations : ndarray or DataFrame
            Of shape (n,), or a data frame for several named columns. Several data sets add a first
            axis, or form a list.
        states : ndarray
            Only with `return_states`. Of shape (n,), or (n, m) for m states.

        Raises
        ------
        ModelError
            If an argument is invalid, or a stationary state has no stationary distribution.
        """
        specification, theta = self._specification, self._space.read_feasible_values(params)
        data = _create_empty_data(specification, n, dt, times, covariates, lengths)
        starts = np.tile(_read_diffuse_start(specification, x0), (data.sequence_count, 1))
        tables, states = simulate_observations(
            specification, np.atleast_2d(theta), data, create_generator(seed), starts
        )
        if theta.ndim == 1:
            tables, states = tables[0], states[0]
        if tables.shape[-1] == 1 and not isinstance(specification.observation, SymbolicProduct):
            tables = tables[..., 0]
        observations = specification.observation.decode(tables)
        states = states[..., 0] if states.shape[-1] == 1 else states
        return (observations, states) if return_states else observations

    @property
    def _covariate_names(self) -> Sequence[str]:
        return self._specification.coefficients.covariates

    def _create_fittable_contrast(self, data: Any, **options: Any) -> ContrastFunction:
        if message := explain_unidentified_states(self._specification):
            raise ModelError(message)
        return super()._create_fittable_contrast(data, **options)

    def _create_contrast(self, data: Any, **options: Unpack[PathOptions]) -> ContrastFunction:
        return create_contrast(self._specification, read_data(self._specification, data, **options))


@register("state_space.MixedStateSpace", ANY_FIELD)
class MixedStateSpace(MixedModel):
    """A `StateSpace` with `random=`."""

    _family, _likelihood_type = StateSpace, KalmanLikelihood
    _fit_type, _options_type = MixedStateSpaceFit, PathOptions

    def __init__(self, random: Mapping[str, str], **arguments: Any) -> None:
        super().__init__(random, **arguments)
        specification = cast(StateSpaceSpecification, self._specification.conditional)
        if not specification.uses_kalman_filter:
            raise ModelError(
                "random= needs a StateSpace that is linear and Gaussian in its states. For states "
                "that are observed without noise, use rn.Diffusion."
            )


def _create_empty_data(
    specification: StateSpaceSpecification,
    n: Any,
    dt: Any,
    times: Any,
    covariates: Any,
    lengths: Any,
) -> StateSpaceData:
    """Validate the options of `simulate`, and return rows that have no values."""
    if n is None and (times is not None or lengths is not None):
        n = int(np.sum(lengths) if times is None else np.size(times))
    row_count = validate_integer("n", n)
    offsets = read_sequences(lengths, None, row_count).offsets
    offsets = np.array([0, row_count]) if offsets is None else offsets
    if times is None or lengths is None:
        row_times = read_times(n, dt, times, allow_ties=True)
    else:
        parts = zip(np.diff(offsets), np.split(np.asarray(times), offsets[1:-1]), strict=True)
        row_times = np.concatenate([read_times(k, dt, part, allow_ties=True) for k, part in parts])
    rows = ObservationTable(
        np.broadcast_to(np.nan, (row_count, len(specification.columns))),
        read_covariates(covariates, specification.coefficients.covariates, row_count),
        offsets,
    )
    return StateSpaceData(rows, dt, None if times is None else row_times)


def _read_diffuse_start(specification: StateSpaceSpecification, x0: Any) -> list[float]:
    """Validate `x0`, and return a value for each state."""
    diffuse_states = specification.diffuse_states
    if x0 is None or hasattr(x0, "keys"):
        values = validate_mapping("x0", x0)
    else:
        values = dict.fromkeys(diffuse_states or specification.states, x0)
    if others := [name for name in values if name not in diffuse_states]:
        raise ModelError(
            f"x0 applies only to diffuse states, which excludes {format_list(others)}. For a known "
            "first value, give the model initial=."
        )
    return [
        validate_float("x0", values.get(name, float(is_geometric(specification.coefficients, i))))
        for i, name in enumerate(specification.states)
    ]
