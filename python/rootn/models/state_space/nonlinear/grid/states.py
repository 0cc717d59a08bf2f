"""Filtering, smoothing and prediction on a grid, by row of the data."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rootn._native import nonlinear_filters as native
from rootn.arrays import Bools, Floats, Ints
from rootn.distributions.positive import LogNormal
from rootn.distributions.real import Normal
from rootn.formula import evaluate, symbol
from rootn.models.diffusion.coefficients import format_next_name
from rootn.models.state_space.data import StateSpaceData
from rootn.models.state_space.marginals import StateMixture
from rootn.models.state_space.nonlinear.grid.marginals import GridMarginals
from rootn.models.state_space.nonlinear.grid.rows import GridRows
from rootn.models.state_space.nonlinear.observed_states import StatePartition
from rootn.models.state_space.nonlinear.predictions import ColumnMixture, Predictions
from rootn.models.state_space.nonlinear.starts import create_distribution
from rootn.models.state_space.simulation import simulate_states
from rootn.models.state_space.specification import StateSpaceSpecification

FINAL_PATH_COUNT = 4000  # represent the states at a last row without the observed ones


@dataclass(frozen=True, eq=False)
class GridStates:
    """A row without the observed states is predicted from the one before it. Its smoothed
    distribution is interpolated between its neighbours, and the observed states are NaN there.
    """

    specification: StateSpaceSpecification
    partition: StatePartition
    data: StateSpaceData
    rows: GridRows
    filter: native.GridFilter
    theta: Floats

    def compute_marginals(self, is_smoothed: bool) -> GridMarginals:
        rows, observed = self.rows, self._get_observed_states()
        is_diffuse = rows.is_improper[rows.filter_rows]
        if is_smoothed:
            smoothed = self.filter.estimate_states(self.theta, np.empty((len(rows.values), 0)))[2]
            probabilities = self._interpolate_rows(smoothed, self._filtered)
            is_diffuse = np.repeat(
                is_diffuse[self.data.rows.offsets[1:] - 1], np.diff(self.data.rows.offsets)
            )
        else:
            probabilities = self._filtered
        return GridMarginals(self.filter.nodes, probabilities, is_diffuse, observed, self._index)

    def draw_paths(self, count: int, rng: np.random.Generator) -> Floats:
        indices = self.filter.estimate_states(
            self.theta, rng.random((len(self.rows.values), count))
        )[3]
        hidden = self.filter.nodes[indices.astype(int)]
        paths = np.tile(self._get_observed_states(), (count, 1, 1))
        paths[..., self._index] = self._interpolate_rows(hidden, hidden[self.rows.filter_rows]).T
        return paths

    def compute_final_state(self) -> StateMixture:
        data, row = self.data, int(np.flatnonzero(~self.rows.is_skipped)[-1])
        weights = self._forward[1][-1]
        means = np.tile(self._get_observed_states()[row], (len(weights), 1))
        means[:, self._index] = self.filter.nodes
        covariance = np.zeros((means.shape[1],) * 2)
        state = StateMixture(weights[weights > 0] / weights.sum(), means[weights > 0], covariance)
        if row + 1 == len(data):
            return state
        rng, count = np.random.default_rng(0), FINAL_PATH_COUNT
        covariates = {name: column[row:] for name, column in data.rows.covariates.items()}
        thetas, starts = np.tile(self.theta, (count, 1)), state.draw_samples(count, rng)
        paths = simulate_states(
            self.specification, thetas, starts, data.times[row:], covariates, rng
        )
        return StateMixture(np.full(count, 1 / count), paths[:, -1], covariance)

    def predict_observations(self) -> Predictions:
        specification, data, rows = self.specification, self.data, self.rows
        values = specification.space.to_dict(self.theta) | {self.partition.state: self.filter.nodes}
        columns = dict(data.get_inputs(specification.uses_time))
        columns |= {y.name: data.rows.values[:, y.column] for y in self.partition.observed}
        values |= {name: column[:, None] for name, column in columns.items()}
        predicted = self._forward[0][rows.filter_rows]
        if self.partition.observed:  # the filter's prediction is already given the increments
            self._predict_hidden(predicted, ~self._is_first)
        exact_columns = self._predict_observed_states()
        return Predictions(
            [
                exact_columns.get(j) or ColumnMixture(marginal, predicted, values)
                for j, marginal in enumerate(specification.observation.get_marginals())
            ],
            rows.is_conditioned[rows.filter_rows],
        )

    @cached_property
    def _index(self) -> int:
        return self.specification.states.index(self.partition.state)

    @cached_property
    def _forward(self) -> tuple[Floats, Floats]:
        """The predicted and the filtered probabilities, by row of the filter."""
        return self.filter.estimate_states(self.theta, None)[:2]

    @cached_property
    def _filtered(self) -> Floats:
        filtered = self._forward[1][self.rows.filter_rows]
        self._predict_hidden(filtered, self.rows.is_skipped & ~self._is_first)
        return filtered

    @cached_property
    def _is_first(self) -> Bools:
        """Whether no filter row of the same sequence comes before each row."""
        is_first = self.rows.is_first[self.rows.filter_rows]
        return is_first & ~(self.rows.is_skipped & self._has_earlier_row)

    @cached_property
    def _has_earlier_row(self) -> Bools:
        return np.asarray(np.cumsum(~self.rows.is_skipped) > self.rows.filter_rows)

    @cached_property
    def _previous_rows(self) -> Ints:
        """The filter row from which each row is predicted."""
        return self.rows.filter_rows - ~self.rows.is_skipped

    def _get_observed_states(self) -> Floats:
        states = np.zeros((len(self.data), len(self.specification.states)))
        for y in self.partition.observed:
            states[:, self.specification.states.index(y.name)] = self.data.rows.values[:, y.column]
        return states

    def _group_rows(self, is_selected: Bools) -> list[tuple[int, Ints, Floats]]:
        """Return each transition, with the selected rows that use it and its weight in each."""
        rows, positions = np.flatnonzero(is_selected), self.rows.data_positions[is_selected]
        groups = []
        for transition in np.unique([np.floor(positions), np.ceil(positions)]).astype(int).tolist():
            weights = 1 - np.abs(positions - transition)
            groups.append((transition, rows[weights > 0], weights[weights > 0, None]))
        return groups

    def _predict_hidden(self, probabilities: Floats, is_selected: Bools) -> None:
        """Replace the selected rows by the prediction from the filter row before each."""
        probabilities[is_selected] = 0
        for transition, rows, weights in self._group_rows(is_selected):
            sources = weights * self._forward[1][self._previous_rows[rows]]
            probabilities[rows] += sources @ self.filter.compute_matrix(self.theta, transition)

    def _interpolate_rows(self, table: Floats, defaults: Floats) -> Floats:
        """Expand the filter's rows to the data's. Those at a sequence's end have the defaults."""
        rows, times = self.rows, self.data.times
        result = table[rows.filter_rows]
        skipped = np.flatnonzero(rows.is_skipped & ~self._is_first)
        before = rows.filter_rows[skipped]
        is_inner = ~np.append(rows.is_first, True)[before + 1]
        result[skipped[~is_inner]] = defaults[skipped[~is_inner]]
        skipped, before, kept_times = skipped[is_inner], before[is_inner], times[~rows.is_skipped]
        fractions = (times[skipped] - kept_times[before]) / (
            kept_times[before + 1] - kept_times[before]
        )
        result[skipped] += fractions[:, None] * (table[before + 1] - table[before])
        return result

    def _predict_observed_states(self) -> dict[int, ColumnMixture]:
        """Each node gives two normal components, for the hidden state's moves down and up."""
        partition, rows, nodes = self.partition, self.rows, self.filter.nodes
        if not partition.observed:
            return {}
        means, covariance = partition.build_increment_moments()
        is_upward = (np.sign(nodes - nodes[:, None]) + 1) / 2
        columns = {}
        for j, y in enumerate(partition.observed):
            previous = y.transform(self.data.rows.values)[~rows.is_skipped][self._previous_rows]
            weights, sums, squares = np.zeros((3, len(self.data), 2, len(nodes)))
            for transition, selected, fractions in self._group_rows(~self._is_first):
                values = {
                    **self.specification.space.to_dict(self.theta),
                    **dict(zip(rows.input_names, rows.transitions[transition], strict=True)),
                    partition.state: nodes[:, None],
                    format_next_name(partition.state): nodes,
                }
                mean, variance = evaluate(
                    [means[j], covariance[j][j]], values | {y.previous_name: 0}
                )
                slope = evaluate([means[j]], values | {y.previous_name: 1})[0, 0, 0] - mean[0, 0]
                matrices = self.filter.compute_matrix(self.theta, transition) * [
                    1 - is_upward,
                    is_upward,
                ]
                totals = [np.nansum(matrices * f, axis=2) for f in (1, mean, mean**2 + variance)]
                sources = (fractions * self._forward[1][self._previous_rows[selected]])[:, None]
                shifts = slope * previous[selected, None, None]
                weights[selected] += sources * totals[0]
                sums[selected] += sources * (totals[1] + shifts * totals[0])
                squares[selected] += sources * (
                    totals[2] + shifts * (2 * totals[1] + shifts * totals[0])
                )
            weights, sums, squares = (
                table.reshape(len(self.data), -1) for table in (weights, sums, squares)
            )
            with np.errstate(invalid="ignore", divide="ignore"):
                values = {
                    "$mean": previous[:, None] + sums / weights,
                    "$sd": np.sqrt(squares / weights - (sums / weights) ** 2),
                }
            distribution = create_distribution(
                LogNormal if y.is_logarithmic else Normal, *map(symbol, values)
            )
            columns[y.column] = ColumnMixture(distribution, weights, values)
        return columns
