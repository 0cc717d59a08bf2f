"""Forecasts of a switching autoregression."""

from functools import cached_property

import numpy as np

from rootn._native import streams as native
from rootn.arrays import Floats
from rootn.models.markov.autoregression.decoder import ForecastOrigin
from rootn.models.markov.autoregression.simulation import build_companion_matrix
from rootn.models.markov.autoregression.specification import SwitchingSpecification
from rootn.models.markov.discrete.forecast import DiscreteForecast


class SwitchingForecast(DiscreteForecast):
    """The forecast of a `SwitchingAR`. `states`, `mean` and `sd` are exact."""

    _specification: SwitchingSpecification
    _max_steps = 10**5

    @property
    def states(self) -> Floats:
        """The probability of each regime at each step, of shape (steps, N)."""
        return self._moments[0].copy()

    @property
    def mean(self) -> Floats:
        """The mean at each step."""
        return self._center + self._moments[1]

    @property
    def sd(self) -> Floats:
        """The standard deviation at each step."""
        return np.sqrt(self._moments[2] - self._moments[1] ** 2)

    @cached_property
    def _center(self) -> float:
        return float(self._specification.coefficients.at(self._thetas[0])[:, 0].mean())

    @cached_property
    def _moments(self) -> list[Floats]:
        """The regimes' probabilities, and the first two moments of y − `_center`."""
        moments_by_draw = map(self._propagate_moments, self._thetas, self._origins, strict=True)
        return [np.mean(moment, axis=0) for moment in zip(*moments_by_draw, strict=True)]

    def _propagate_moments(
        self, theta: Floats, origin: ForecastOrigin
    ) -> tuple[Floats, Floats, Floats]:
        """With x = (the last deviations, 1), E[x x'; regime j] follows a linear recursion."""
        specification, structure = self._specification, self._specification.structure
        coefficients = specification.coefficients.at(theta)
        n = structure.n_states
        p = specification.order
        P = structure.transitions.to_dense(structure.bind_transitions(self._future).values(theta))
        x = np.zeros((len(origin.probabilities), p + 2))
        x[:, :p] = origin.values[::-1] - coefficients[specification.histories[:, :p], 0]
        x[:, -1] = 1
        moments = np.einsum("s,sa,sb->sab", origin.probabilities, x, x)
        moments = moments.reshape(-1, n, p + 2, p + 2).sum(0)
        companions = np.zeros_like(moments)
        companions[:, :-1, :-1] = [
            build_companion_matrix(np.append(row[2:], 0)) for row in coefficients
        ]
        companions[:, -1, -1] = 1
        moments_by_step = np.empty((self._step_count, 3, n))
        for t in range(self._step_count):
            predicted = np.einsum("ij,iab->jab", P[min(t, len(P) - 1)], moments)
            moments = companions @ predicted @ companions.transpose(0, 2, 1)
            moments[:, 0, 0] += coefficients[:, 1] ** 2 * moments[:, -1, -1]
            moments_by_step[t] = moments[:, -1, -1], moments[:, 0, -1], moments[:, 0, 0]
        probabilities, first_moments, second_moments = moments_by_step.transpose(1, 0, 2)
        means = coefficients[:, 0] - self._center
        return (
            probabilities,
            probabilities @ means + first_moments.sum(1),
            probabilities @ means**2 + 2 * first_moments @ means + second_moments.sum(1),
        )

    def _draw_conditional_paths(self, index: int, count: int, rng: np.random.Generator) -> Floats:
        theta, origin = self._thetas[index], self._origins[index]
        specification, p = self._specification, self._specification.order
        probabilities = origin.probabilities / origin.probabilities.sum()
        histories = specification.histories[rng.choice(len(probabilities), count, p=probabilities)]
        regimes = np.empty((count, p + self._step_count), dtype=np.int64)
        regimes[:, :p] = histories[:, :p][:, ::-1]
        for j in np.unique(histories[:, 0]):
            is_in_regime = histories[:, 0] == j
            chain = self._create_future_chain(np.eye(specification.n_states)[j])
            uniforms = rng.random((is_in_regime.sum(), self._step_count + 1))
            regimes[is_in_regime, p:] = chain.sample_paths(theta, False, uniforms)[:, 1:]
        y = rng.standard_normal(regimes.shape)
        y[:, :p] = origin.values
        is_known = np.arange(y.shape[1]) < p
        return native.autoregress(specification.coefficients.at(theta), regimes, is_known, y)[:, p:]
