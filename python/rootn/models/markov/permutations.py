"""Which states are exchangeable, and how swapping two of them changes the parameters."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import combinations, pairwise

import numpy as np

from rootn.arrays import Floats
from rootn.core.estimate import Estimate, Estimates
from rootn.core.parameters import ParameterSpace
from rootn.formula import ZERO, Expr, substitute, symbol
from rootn.models.markov.linear_forms import match_linear_form

# The expressions that belong to a state (j,), a transition (i, j) or an initial state (-1, j).
ExprsByStates = Mapping[tuple[int, ...], tuple[Expr, ...]]
SparseAffineMap = list[tuple[int, int, float]]  # row, column (-1 for the offset), coefficient

# The fraction of a squared error that is added to its variance, which bounds any one parameter's
# contribution to a distance.
VARIANCE_REGULARIZATION = 1e-4
MIN_RELATIVE_IMPROVEMENT = 1e-9  # a smaller decrease in distance may be rounding, and could cycle


class StatePermutations:
    """Finds the swaps of two states that leave the model unchanged.

    `names_by_state` has each state's parameters in a common order. It pairs up the parameters that
    occur only inside nonlinear expressions.
    """

    def __init__(
        self,
        space: ParameterSpace,
        exprs_by_states: ExprsByStates,
        names_by_state: Sequence[Sequence[str]],
    ) -> None:
        self._space, self._names_by_state = space, names_by_state
        self._exprs_by_states = {
            key: tuple(substitute(expr, space.fixed) for expr in exprs)
            for key, exprs in exprs_by_states.items()
        }
        self._index_by_name = {name: k for k, name in enumerate(space.names)}
        self._swap_cache: dict[tuple[int, int], SparseAffineMap | None] = {}

    @cached_property
    def exchangeable_groups(self) -> list[list[int]]:
        """The states, partitioned into groups whose members can be swapped."""
        groups: list[list[int]] = []
        for j in range(len(self._names_by_state)):
            if group := next((g for g in groups if self._get_swap(g[-1], j) is not None), None):
                group.append(j)
            else:
                groups.append([j])
        return groups

    def get_adjacent_swaps(
        self, excluded_states: Collection[int] = ()
    ) -> list[tuple[int, int, SparseAffineMap]]:
        """Return each pair of consecutive states in a group, with the map that swaps them."""
        return [
            (i, j, self._get_swap(i, j) or [])
            for group in self.exchangeable_groups
            for i, j in pairwise(state for state in group if state not in excluded_states)
        ]

    def align_labels(self, estimates: Estimates, reference: Floats) -> Estimates:
        """Swap pairs of states for as long as that brings an estimate nearer to `reference`."""
        swaps = [
            self.build_dense_swap(i, j)
            for group in self.exchangeable_groups
            for i, j in combinations(group, 2)
        ]
        values = estimates.values.copy()
        cov = estimates.cov.copy()
        at_bound = estimates.at_bound.copy()
        # Parameters that a swap maps to each other are measured in a common unit.
        links = np.eye(len(reference)) + sum(np.abs(A) + np.abs(A.T) for A, _ in swaps)
        links = (np.linalg.matrix_power(links / links.max(), 4) > 0).astype(float)
        variances = np.nan_to_num(np.abs(np.diagonal(cov, axis1=1, axis2=2))) @ links
        # Parameters with no variance, such as those on a bound, get a low weight.
        floor = np.where(variances, VARIANCE_REGULARIZATION, 1) * (
            np.nan_to_num(values - reference) ** 2 @ links
        )
        precision = links.sum(axis=0) / np.maximum(variances + floor, 1e-300)

        def compute_distances(theta: Floats) -> Floats:
            return ((theta - reference) ** 2 * precision).sum(axis=1)

        is_relabelled = np.zeros(len(values), dtype=bool)
        for _ in range(len(self._names_by_state) ** 2):
            previous_values = values.copy()
            for A, b in swaps:
                swapped = np.einsum("ij,kj->ki", A, values) + b
                max_distances = (1 - MIN_RELATIVE_IMPROVEMENT) * compute_distances(values)
                is_nearer = compute_distances(swapped) < max_distances
                values[is_nearer], cov[is_nearer] = swapped[is_nearer], A @ cov[is_nearer] @ A.T
                at_bound[is_nearer] = ~at_bound[is_nearer] @ np.abs(A.T) == 0
                is_relabelled |= is_nearer
            if np.array_equal(previous_values, values, equal_nan=True):
                break
        if not is_relabelled.any():
            return estimates
        aligned = replace(estimates, values=values, cov=cov, at_bound=at_bound)
        return replace(
            aligned, get_estimate=partial(_get_relabelled_estimate, aligned, is_relabelled)
        )

    def build_dense_swap(self, i: int, j: int) -> tuple[Floats, Floats]:
        """Return A and b, such that swapping states i and j maps θ to Aθ + b."""
        p, entries = len(self._space), self._get_swap(i, j) or []
        matrix = np.eye(p, p + 1)
        matrix[[row for row, _, _ in entries]] = 0
        for row, column, coefficient in entries:
            matrix[row, column] += coefficient
        return matrix[:, :p], matrix[:, p]

    def _get_swap(self, i: int, j: int) -> SparseAffineMap | None:
        if (i, j) not in self._swap_cache:
            self._swap_cache[i, j] = self._find_swap(i, j)
        return self._swap_cache[i, j]

    def _find_swap(self, i: int, j: int) -> SparseAffineMap | None:
        """Derive the map from the expressions that are linear in one name, and verify it on all."""
        transposition = {i: j, j: i}
        pairs: list[tuple[Expr, Expr]] = []
        for key, exprs in self._exprs_by_states.items():
            images = self._exprs_by_states.get(tuple(transposition.get(k, k) for k in key), ())
            if len(images) != len(exprs):
                return None
            pairs += zip(exprs, images, strict=True)
        substitutions: dict[str, Expr] = {}
        for expr, image in pairs:
            form = match_linear_form(expr) if len(expr.names) == 1 else None
            if form and match_linear_form(image) and image.names <= self._index_by_name.keys():
                ((name, coefficient),) = form[1].items()
                substitutions.setdefault(name, (image - form[0]) / coefficient)
        for a, b in ((i, j), (j, i)):
            for name, image_name in zip(
                self._names_by_state[a], self._names_by_state[b], strict=False
            ):
                if image_name in self._index_by_name:
                    substitutions.setdefault(name, symbol(image_name))
        substitutions = {
            k: v
            for k, v in substitutions.items()
            if k in self._index_by_name and v is not symbol(k)
        }
        if any(
            substitute(expr, substitutions) - image is not ZERO
            for expr, image in pairs
            if expr.names or expr is not image
        ):
            return None
        entries: SparseAffineMap = []
        for name, image in substitutions.items():
            offset, coefficients = match_linear_form(image) or (0, {})
            if not self._keeps_bounds(name, offset, coefficients):
                return None
            row = self._index_by_name[name]
            entries += [(row, self._index_by_name[k], c) for k, c in coefficients.items()] + [
                (row, -1, offset)
            ]
        return entries

    def _keeps_bounds(self, name: str, offset: float, coefficients: Mapping[str, float]) -> bool:
        """Whether the image of parameter `name` has the same bounds, or is a complement 1 − p."""
        if len(coefficients) != 1:
            return bool(coefficients)
        ((source, coefficient),) = coefficients.items()
        lower, upper = self._space.lower, self._space.upper
        k, s = self._index_by_name[name], self._index_by_name[source]
        image_bounds = sorted([offset + coefficient * lower[s], offset + coefficient * upper[s]])
        return image_bounds == [lower[k], upper[k]] or abs(offset) == 1 == -coefficient


def _get_relabelled_estimate(estimates: Estimates, is_relabelled: Floats, i: int) -> Estimate:
    estimate = estimates.get_estimate(i)
    if not is_relabelled[i]:
        return estimate
    return replace(
        estimate,
        values=estimates.values[i],
        cov=estimates.cov[i],
        at_bound=estimates.at_bound[i],
        estimator_result=None,  # such as a posterior, which would have the old labels
    )
