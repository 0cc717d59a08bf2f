"""The Markov-switching autoregression, in Hamilton's form."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from rootn.arrays import Floats, Ints
from rootn.distributions.real import Normal
from rootn.errors import ModelError
from rootn.estimators.base import Estimator
from rootn.estimators.contrast import Contrast
from rootn.models.markov.autoregression.contrast import SwitchingContrast
from rootn.models.markov.autoregression.decoder import RegimeDecoder
from rootn.models.markov.autoregression.fit import SwitchingARFit
from rootn.models.markov.autoregression.forecast import SwitchingForecast
from rootn.models.markov.autoregression.observations import SwitchingOptions
from rootn.models.markov.autoregression.simulation import simulate_autoregression
from rootn.models.markov.autoregression.specification import (
    SwitchingSpecification,
    get_coefficient_names,
)
from rootn.models.markov.discrete.model import DiscreteModel
from rootn.models.markov.discrete.specification import declare_chain
from rootn.results.fits import Fits
from rootn.serialization import register
from rootn.validation import (
    validate_choice,
    validate_integer,
    validate_names,
)

if TYPE_CHECKING:
    from concurrent.futures import Executor

MAX_EXPANDED_STATES = 2**11  # n_states ** (order + 1), to which the time per row is proportional
MAX_ORDER = 60  # for a single regime, where the limit above does not apply


@register(
    "hmm.SwitchingAR",
    "order",
    "n_states",
    "initial",
    "switching_mean",
    "switching_variance",
    "switching_ar",
    "transition",
    "transition_covariates",
    "order_by",
    "bounds",
    "fixed",
    "covariates",
)
class SwitchingAR(DiscreteModel[SwitchingARFit["SwitchingAR"], SwitchingForecast]):
    """Hamilton's autoregression of the deviations from a mean that depends on a hidden regime s.

    The model is y[t] − mean[s[t]] = Σ phiₖ (y[t−k] − mean[s[t−k]]) + sd × noise. The likelihood is
    conditional on the first `order` values. The methods are those of `HMM`.

    Parameters
    ----------
    order : int
        The number of lags. ``n_states ** (order + 1)`` can be at most 2,048.
    n_states : int
        The number of regimes.
    initial : {"stationary", "estimate"} or sequence of float
        The distribution of the first state.
    switching_mean, switching_variance, switching_ar : bool
        Whether `mean`, `sd`, and `phi1`, `phi2`, ... depend on the regime.
    transition : array_like, optional
        An (N, N) matrix of numbers and formulas, with None for each free entry.
    transition_covariates : sequence of str, optional
        Makes the free entries a multinomial logit in these columns. Row t governs the step into
        row t.
    order_by : str, optional
        The parameter by which regimes are numbered. By default, the first of `mean`, `sd` and
        `phi1` that switches.
    bounds : mapping, optional
        (lower, upper) by parameter name, with None for no limit. A name without its index applies
        to all of its entries.
    fixed : mapping, optional
        Known values by parameter name. A name without its index takes a number or an array.
    covariates : sequence of str, optional
        The names in the formulas of `transition` that are observed columns.

    Attributes
    ----------
    order : int

    Raises
    ------
    ModelError
        If an option is invalid, or no parameter switches between several regimes.

    Examples
    --------
    >>> model = rn.SwitchingAR(order=1, n_states=2)
    >>> params = {"mean": [0, 3], "phi1": 0.5, "sd": 1, "P": [[0.9, 0.1], [0.2, 0.8]]}
    >>> print(model.fit(model.simulate(params, 5000, seed=0)).params["phi1"])
    0.5
    """

    _specification: SwitchingSpecification
    _contrast_type = SwitchingContrast
    _decoder_type = RegimeDecoder
    _forecast_type = SwitchingForecast
    _fit_type = SwitchingARFit
    _options_type = SwitchingOptions
    _data_kind = "series"

    if TYPE_CHECKING:

        def contrast(
            self, data: Any, **options: Unpack[SwitchingOptions]
        ) -> Contrast[SwitchingARFit[SwitchingAR]]: ...
        def fit(
            self, data: Any, estimator: Estimator | None = None, **options: Unpack[SwitchingOptions]
        ) -> SwitchingARFit[SwitchingAR]: ...
        def fit_many(
            self,
            datasets: Any,
            estimator: Estimator | None = None,
            *,
            executor: "Executor | None" = None,
            **options: Unpack[SwitchingOptions],
        ) -> Fits[SwitchingARFit[SwitchingAR]]: ...

    def __init__(
        self,
        order: int = 1,
        n_states: int = 2,
        initial: Any = "stationary",
        *,
        switching_mean: bool = True,
        switching_variance: bool = False,
        switching_ar: bool = False,
        transition: Any = None,
        transition_covariates: Sequence[str] | None = None,
        order_by: str | None = None,
        bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
        fixed: Mapping[str, Any] | None = None,
        covariates: Sequence[str] | None = None,
    ) -> None:
        self.order = validate_integer("order", order, 0, MAX_ORDER)
        n = validate_integer("n_states", n_states)
        if n ** (self.order + 1) > MAX_EXPANDED_STATES:
            raise ModelError(
                f"{n} regimes and order {self.order} make {n}^{self.order + 1} states; the limit "
                f"is {MAX_EXPANDED_STATES:,}. A switching intercept needs no more states than "
                "regimes: rn.HMM(rn.dist.Normal(mean='c + phi*lag'), n_states, covariates=['lag'])."
            )
        flags = {
            "switching_mean": switching_mean,
            "switching_variance": switching_variance,
            "switching_ar": switching_ar,
        }
        for name, flag in flags.items():
            validate_choice(name, flag, (True, False))
        lag_names = tuple(f"y_lag{k}" for k in range(1, self.order + 1))
        names = get_coefficient_names(self.order)
        is_switching = [switching_mean, switching_variance, *[switching_ar] * self.order]
        switching_names = tuple(compress(names, is_switching))
        if n > 1 and not switching_names:
            raise ModelError("Nothing switches, so the regimes are not identified.")

        terms = [f"{phi}*({lag} - mean)" for phi, lag in zip(names[2:], lag_names, strict=True)]
        structure, _, arguments = declare_chain(
            Normal(mean=" + ".join(["mean", *terms])),
            n,
            initial,
            shared=[name for name in names if name not in switching_names],
            transition=transition,
            transition_covariates=transition_covariates,
            order_by=order_by or next(iter(switching_names), None),
            bounds=bounds,
            fixed=fixed,
            covariates=[*lag_names, *validate_names("covariates", covariates)],
        )
        self._specification = SwitchingSpecification(
            type(self).__name__,
            structure.space,
            n,
            arguments["initial"],
            structure,
            structure.transitions.columns,
            lag_names,
            switching_names,
        )
        super().__init__(
            order=self.order,
            n_states=n,
            initial=arguments["initial"],
            **{name: flag for name, flag in flags.items() if flag != (name == "switching_mean")},
            **{k: arguments[k] for k in ("transition", "transition_covariates", "bounds", "fixed")},
            order_by=order_by,
            covariates=validate_names("covariates", covariates) or None,
        )

    def _draw_series(
        self,
        theta: Floats,
        count: int,
        offsets: Ints,
        covariates: Mapping[str, Floats],
        rng: np.random.Generator,
    ) -> tuple[Floats, Ints]:
        return simulate_autoregression(self._specification, theta, count, offsets, covariates, rng)
