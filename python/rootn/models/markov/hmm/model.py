"""The hidden Markov model."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from rootn.arrays import Floats, Ints
from rootn.core.estimate import Estimate
from rootn.core.parameters import MAX_HESSIAN_PARAMETERS
from rootn.data.design import Design
from rootn.data.design.grammar import parse_design
from rootn.data.options import SequenceOptions
from rootn.data.reader import read_table
from rootn.data.table import ObservationTable
from rootn.distributions.base import Distribution
from rootn.errors import ModelError
from rootn.estimators.base import Estimator
from rootn.estimators.contrast import Contrast
from rootn.models.base import resolve_designs
from rootn.models.markov.continuous_transitions import RateDeclaration
from rootn.models.markov.contrast import MarkovContrast
from rootn.models.markov.discrete.emissions import list_emissions
from rootn.models.markov.discrete.model import DiscreteModel
from rootn.models.markov.discrete.specification import declare_chain, list_design_formulas
from rootn.models.markov.hmm.continuous_fit import ContinuousHMMFit
from rootn.models.markov.hmm.contrast import HMMContrast
from rootn.models.markov.hmm.decoder import HMMDecoder
from rootn.models.markov.hmm.fit import HMMFit
from rootn.models.markov.hmm.forecast import HMMForecast
from rootn.models.markov.hmm.log_emissions import create_decoder, remove_emissions
from rootn.models.markov.hmm.mixed import HMMLikelihood, MixedHMMFit
from rootn.models.markov.hmm.simulation import simulate_hmm
from rootn.models.markov.hmm.specification import HMMOptions, HMMSpecification
from rootn.models.markov.panel.model import MultiState
from rootn.models.mixed.model import AcceptsRandomEffects, MixedModel
from rootn.results.fits import Fits
from rootn.serialization import register
from rootn.serialization.registry import ANY_FIELD
from rootn.validation import validate_names

if TYPE_CHECKING:
    from concurrent.futures import Executor


@register(
    "hmm.HMM",
    "emission",
    "n_states",
    "initial",
    "shared",
    "transition",
    "transition_covariates",
    "order_by",
    "bounds",
    "fixed",
    "covariates",
    "parameters",
    "design",
)
@resolve_designs
class HMM(AcceptsRandomEffects, DiscreteModel[HMMFit["HMM"], HMMForecast]):
    """A hidden Markov model: a hidden chain, with a distribution for the data in each state.

    The parameter `P[i,j]` is the probability of a transition from state i to state j.

    Parameters
    ----------
    emission : Distribution or list of Distribution
        One distribution, whose parameters get a state index unless they are `shared`; or one for
        each state, in which equal names are the same parameter.
    n_states : int, optional
        The number of states. By default, the size of `transition` or of the list `emission`.
    initial : {"stationary", "estimate"} or sequence of float
        The distribution of the first state.
    shared : sequence of str, optional
        The parameters of `emission` that are the same in all states.
    transition : array_like or str, optional
        An (N, N) matrix of numbers and formulas, with None for each free entry. A design formula
        such as "~ sex + bs(temp, df=4)" gives the log odds of each transition against staying.
        "continuous" gives the chain rates `Q[i,j]` in continuous time, for irregular `times`; an
        `rn.MultiState` does so with its own transitions and rates.
    transition_covariates : sequence of str, optional
        Makes the free entries a multinomial logit in these columns. Row t governs the step into
        row t.
    order_by : str, optional
        The parameter by which exchangeable states are numbered. By default, their mean.
    bounds : mapping, optional
        (lower, upper) by parameter name, with None for no limit. A name without its index applies
        to all of its entries.
    fixed : mapping, optional
        Known values by parameter name. A name without its index takes a number or an array.
    covariates : sequence of str, optional
        The names in the formulas that are observed columns.
    parameters : sequence of str, optional
        All the parameter names in the formulas. Any other unknown name is then an error.
    random : mapping, optional
        Makes names in the formulas normal random effects with mean 0: {"u": "subject"} gives each
        label of the column `subject` its own `u`. The result is a `MixedModel`.
    design : optional
        The levels and knots of the design formulas. `fit` and `resolve` set it.

    Raises
    ------
    ModelError
        If an option is invalid, or `initial` is "stationary" and the chain is reducible.

    Examples
    --------
    >>> model = rn.HMM(rn.dist.Normal(), n_states=2, shared=["sd"])
    >>> model.parameters
    ['mean[0]', 'mean[1]', 'sd', 'P[0,1]', 'P[1,0]']
    >>> params = {"mean": [0, 3], "sd": 1, "P": [[0.9, 0.1], [0.2, 0.8]]}
    >>> fit = model.fit(model.simulate(params, 5000, seed=0))
    >>> print(fit.transition().value)
    [[0.9 0.1]
     [0.2 0.8]]
    """

    _specification: HMMSpecification
    _contrast_type = HMMContrast
    _decoder_type = HMMDecoder
    _forecast_type = HMMForecast
    _fit_type = HMMFit
    _options_type = HMMOptions
    _data_kind = "series"

    if TYPE_CHECKING:

        def contrast(self, data: Any, **options: Unpack[HMMOptions]) -> Contrast[HMMFit[HMM]]: ...
        def fit(
            self, data: Any, estimator: Estimator | None = None, **options: Unpack[HMMOptions]
        ) -> HMMFit[HMM]: ...
        def fit_many(
            self,
            datasets: Any,
            estimator: Estimator | None = None,
            *,
            executor: "Executor | None" = None,
            **options: Unpack[HMMOptions],
        ) -> Fits[HMMFit[HMM]]: ...

    def __init__(
        self,
        emission: Any,
        n_states: int | None = None,
        initial: Any = "stationary",
        *,
        shared: Sequence[str] | None = None,
        transition: Any = None,
        transition_covariates: Sequence[str] | None = None,
        order_by: str | None = None,
        bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
        fixed: Mapping[str, Any] | None = None,
        covariates: Sequence[str] | None = None,
        parameters: Sequence[str] | None = None,
        random: Mapping[str, str] | None = None,
        design: Design | None = None,
    ) -> None:
        chain = _read_transition(transition)
        self._design = Design.declare(list_design_formulas(emission, chain), design)
        options: dict[str, Any] = {
            "emission": emission,
            "n_states": n_states,
            "initial": initial,
            "shared": shared,
            "transition": transition,
            "transition_covariates": transition_covariates,
            "order_by": order_by,
            "bounds": bounds,
            "fixed": fixed,
            "covariates": covariates,
            "parameters": parameters,
        }
        if not self._design.is_resolved:
            super().__init__(**deepcopy(options))
            return
        structure, reserved_names, arguments = declare_chain(
            **options | {"transition": chain}, design=self._design
        )
        columns = (arguments["covariates"] or ()) + self._design.columns
        self._specification = HMMSpecification(
            type(self).__name__,
            structure.space,
            structure.n_states,
            arguments["initial"],
            structure,
            tuple(dict.fromkeys(columns + structure.transitions.columns)),
            reserved_names,
            design=self._design,
        )
        super().__init__(**arguments, design=self._design.argument)

    def _read_design_rows(self, data: Any, **options: Any) -> ObservationTable:
        distribution = list_emissions(self._arguments["emission"])[0]._symbolic
        names = [
            name
            for option in ("covariates", "transition_covariates")
            for name in validate_names(option, self._arguments.get(option))
        ]
        return read_table(
            data,
            distribution.columns,
            names,
            design=self._design,
            convert=distribution.encode,
            **options,
        )

    def _create_contrast(self, data: Any, **options: Any) -> MarkovContrast:
        if len(self._space) > MAX_HESSIAN_PARAMETERS and not self._specification.is_large:
            raise ModelError(
                f"The model has {len(self._space):,} free parameters; the limit is "
                f"{MAX_HESSIAN_PARAMETERS:,} if probabilities have upper bounds, or formulas that "
                "constrain several parameters together."
            )
        return super()._create_contrast(data, **options)

    def _create_fit(self, estimate: Estimate, contrast: Any) -> HMMFit[HMM]:
        if self._specification.structure.transitions.generator:
            return ContinuousHMMFit(estimate, contrast, self)
        return super()._create_fit(estimate, contrast)

    @cached_property
    def _chain_specification(self) -> HMMSpecification:
        return remove_emissions(self._specification)

    def _create_log_emission_decoder(
        self, log_emissions: Any, params: Any, /, **options: Any
    ) -> HMMDecoder:
        return create_decoder(
            self._specification, self._chain_specification, log_emissions, params, **options
        )

    def _draw_series(
        self,
        theta: Floats,
        count: int,
        offsets: Ints,
        covariates: Mapping[str, Floats],
        rng: np.random.Generator,
    ) -> tuple[Floats, Ints]:
        data, states = simulate_hmm(
            self._specification.structure, theta, count, offsets, covariates, rng
        )
        return (data[..., 0] if data.shape[-1] == 1 else data), states


def _read_transition(transition: Any) -> Any:
    """Replace a request for continuous time by its declaration."""
    if isinstance(transition, MultiState):
        return transition._declare_rates()
    is_continuous = isinstance(transition, str) and transition == "continuous"
    return RateDeclaration(transition) if is_continuous else transition


@register("hmm.MixedHMM", ANY_FIELD)
@resolve_designs
class MixedHMM(MixedModel):
    """An `HMM` with `random=`."""

    _family, _likelihood_type = HMM, HMMLikelihood
    _fit_type, _options_type = MixedHMMFit, SequenceOptions

    def _declare_effects(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """An effect in the one distribution of all states is shared by them."""
        if isinstance(emission := arguments["emission"], Distribution):
            used_names = {name for formula in emission._formulas for name in formula.names}
            used_names.update(*(parse_design(text).factors for text in emission._design_formulas))
            shared = validate_names("shared", arguments.get("shared"))
            shared += tuple(name for name in self._effects.names if name in used_names)
            arguments["shared"] = list(dict.fromkeys(shared))
        return super()._declare_effects(arguments)
