"""The specification of a switching autoregression."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rootn._native import streams as native
from rootn.arrays import Ints
from rootn.data.reader import read_table
from rootn.models.markov.autoregression.observations import LaggedObservations
from rootn.models.markov.discrete.specification import DiscreteSpecification
from rootn.models.markov.parameter_matrix import build_parameter_matrix
from rootn.validation import validate_integer


def get_coefficient_names(order: int) -> list[str]:
    """Return the names of one regime's parameters, in the order that the kernels read."""
    return ["mean", "sd", *(f"phi{k}" for k in range(1, order + 1))]


@dataclass(frozen=True, eq=False)
class SwitchingSpecification(DiscreteSpecification):
    """Its `structure` is a simpler chain, in which the lags use the current regime's mean.

    That chain has the same parameters and transitions, and the kernels expand it.
    """

    lag_names: tuple[str, ...]  # of the covariates that contain the lags
    switching_names: tuple[str, ...]  # of the coefficients that differ between regimes

    @property
    def order(self) -> int:
        return len(self.lag_names)

    def read_data(
        self, data: Any, /, *, hold_back: int | None = None, **options: Any
    ) -> LaggedObservations:
        hold_back = self.order if hold_back is None else hold_back
        hold_back = validate_integer("hold_back", hold_back, minimum=self.order)
        table = read_table(data, ["y"], self.covariates, has_grid=True, **options)
        return LaggedObservations(self.structure, self.lag_names, table, hold_back)

    def format_equations(self) -> list[str]:
        def format_name(name: str, time: str = "t") -> str:
            return f"{name}[s({time})]" if name in self.switching_names else name

        lags = [
            f"{format_name(f'phi{k}')}*(y(t-{k}) - {format_name('mean', f't-{k}')})"
            for k in range(1, self.order + 1)
        ]
        shown_lags = lags if len(lags) < 3 else [lags[0], "...", lags[-1]]
        right_side = " + ".join([*shown_lags, f"{format_name('sd')}*noise"])
        return [f"y(t) - {format_name('mean')} =", f"  {right_side}", *self.format_chain()]

    @cached_property
    def coefficients(self) -> native.ParameterIndexMatrix:
        """(N, 2 + order): each regime's mean, sd and coefficients."""
        name_maps = self.structure.emissions.name_maps
        return build_parameter_matrix(
            [[name_map[k] for k in get_coefficient_names(self.order)] for name_map in name_maps],
            self.space,
        )

    @cached_property
    def histories(self) -> Ints:
        """(states, 1 + order): for each expanded state, the regime now and at each lag."""
        powers = self.n_states ** np.arange(self.order + 2)
        return np.arange(powers[-1])[:, None] // powers[:-1] % self.n_states
