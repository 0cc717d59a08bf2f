"""Renumbers the states of a large model by moving indices, with no symbolic swaps."""

from dataclasses import replace
from typing import Any

import numpy as np

from rootn.arrays import Floats, Ints
from rootn.core.estimate import Estimate, Estimates
from rootn.core.large import SLACK_TOLERANCE, LargeCovariance
from rootn.distributions.arguments import ANGLE
from rootn.distributions.symbolic import wrap_angle
from rootn.formula import evaluate
from rootn.models.markov.discrete.observations import Observations
from rootn.models.markov.discrete.structure import ChainStructure
from rootn.models.markov.transitions import PlainRow


class StateRelabeller:
    """It changes nothing unless all states are exchangeable."""

    def __init__(self, structure: ChainStructure) -> None:
        self._structure, self._space = structure, structure.space
        emissions, transitions = structure.emissions, structure.transitions
        initial, n = structure.initial, structure.n_states
        self._has_free_initial = initial is not None and bool(initial.names)
        has_symmetric_initial = initial is None or (
            isinstance(initial, PlainRow)
            and (len(set(initial.cells)) == 1 or initial.names == tuple(initial.cells[1:]))
        )
        self._is_exchangeable = (
            n > 1 and not emissions.is_list and not transitions.matrix and has_symmetric_initial
        ) and all(len(row.names) == len(transitions.rows[0].names) for row in transitions.rows)
        if not self._is_exchangeable:
            return
        self._emission_indices = self._index_names([[*m.values()] for m in emissions.name_maps])
        self._pair_indices = self._index_names([row.names for row in transitions.rows])

    def canonicalize(self, theta: Floats, data: Observations) -> Floats:
        """Wrap the angles, and sort the states by `order_by`, their mean, and their parameters."""
        structure, theta = self._structure, theta.copy()
        distribution = structure.emissions.distribution
        if any(argument.range == ANGLE for argument in distribution.arguments):
            is_wrapped = self._space.get_mask(structure.find_angles() - structure.bounds.keys())
            theta[is_wrapped] = wrap_angle(theta[is_wrapped])
        if not self._is_exchangeable:
            return theta
        table = np.append(theta, [*self._space.fixed.values()])[self._emission_indices]
        values = dict(zip(structure.emissions.name_maps[0], table.T, strict=True))
        values |= {name: data.columns[name].mean() for name in structure.emissions.covariates}
        # The first column of a Multinomial has no mean without its number of trials.
        is_multinomial = distribution.column_count > 1 and distribution.is_discrete
        keys = [table[:, 0] if is_multinomial else distribution.compute_center(values)]
        if (key := structure.get_order_key()) is not None:
            keys.insert(0, evaluate([key], {name: values[name] for name in key.names})[0])
        rows = np.column_stack([*(np.broadcast_to(x, len(table)) for x in keys), table])
        return self._permute(
            theta, np.array(sorted(range(len(rows)), key=rows.tolist().__getitem__))
        )

    def align_labels(self, estimates: Estimates, reference: Floats) -> Estimates:
        """Match each estimate's states to those of `reference`, by their emissions."""
        if not self._is_exchangeable:
            return estimates
        outcomes = [
            estimates.failures.get(k) or self._align_estimate(estimates.get_estimate(k), reference)
            for k in range(len(estimates.values))
        ]
        return Estimates.stack(outcomes, len(reference))

    def _align_estimate(self, estimate: Estimate, reference: Floats) -> Estimate:
        from scipy.optimize import linear_sum_assignment
        from scipy.spatial.distance import cdist

        if not isinstance(cov := estimate.deferred_cov, LargeCovariance):
            return estimate
        indices = self._emission_indices[:, (self._emission_indices < len(reference)).all(axis=0)]
        expected, actual = reference[indices], estimate.values[indices]
        spreads = np.vstack([expected, actual]).std(axis=0) + np.finfo(float).tiny
        order = linear_sum_assignment(cdist(expected / spreads, actual / spreads))[1]
        cov = LargeCovariance(cov.contrast, self._permute(estimate.values, order), cov.sandwich)
        deferred: dict[str, Any] = {"cov": cov, "log_det_information": cov}
        return replace(estimate, values=cov.theta, at_bound=cov.at_bound, **deferred)

    def _index_names(self, table: list[list[str]] | list[tuple[str, ...]]) -> Ints:
        """Return the indices of `table`, among the free parameters followed by the fixed ones."""
        space = self._space
        indices = {name: k for k, name in enumerate(space.fixed, len(space))}
        indices |= space.index_by_name
        return np.array([[indices[name] for name in row] for row in table], dtype=int)

    def _permute(self, theta: Floats, order: Ints) -> Floats:
        """Give state j the parameters of state order[j], unless that breaks a constraint."""
        space, n, p = self._space, len(order), len(theta)
        values = np.append(theta, [*space.fixed.values()])
        pairs = np.zeros((n, n, self._pair_indices.shape[1] // (n - 1)), dtype=int)
        is_off_diagonal = ~np.eye(n, dtype=bool)
        pairs[is_off_diagonal] = self._pair_indices.reshape(n * (n - 1), -1)
        sources = np.arange(len(values))
        sources[self._emission_indices] = self._emission_indices[order]
        sources[pairs[is_off_diagonal]] = pairs[np.ix_(order, order)][is_off_diagonal]
        result = values[sources]
        if self._has_free_initial:
            indices = [space.index_by_name[f"initial[{j}]"] for j in range(1, n)]
            remainder = 1 - theta[indices].sum()
            initial = np.append(remainder * (remainder > SLACK_TOLERANCE), theta[indices])
            result[indices] = initial[order][1:]
        keeps_constraints = (
            (sources[:p] < p).all()
            and np.array_equal(result[p:], values[p:])
            and np.array_equal(space.lower[sources[:p]], space.lower)
            and np.array_equal(space.upper[sources[:p]], space.upper)
            and (space.lower <= result[:p]).all()
        )
        return result[:p] if keeps_constraints else theta
