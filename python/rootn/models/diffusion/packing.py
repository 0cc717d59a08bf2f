"""Passes many paths to C++ as one table, so that only unusual ones need a Python contrast."""

from collections.abc import Iterator
from functools import partial
from typing import Any, Self

import numpy as np

from rootn._native import inference as native
from rootn._native import paths as native_paths
from rootn.arrays import Bools, Floats, Ints
from rootn.core.batch import ContrastFactory, EagerBatch, select_results
from rootn.core.contrast import Batch, ContrastFunction, PackedContrasts
from rootn.core.optimize import find_converged, get_maximizers, reject_spurious_maxima
from rootn.core.progress import Progress
from rootn.models.diffusion.boundary import OUTLIER_RATIO, find_vanishing_states
from rootn.models.diffusion.coefficients import MIN_STEP, STEP, TIME, format_next_name
from rootn.models.diffusion.likelihood import Likelihood
from rootn.models.diffusion.memoryless import SCHEMES_WITH_PLATEAU, find_memoryless_fits
from rootn.models.diffusion.schemes.density import Table
from rootn.models.diffusion.schemes.numerical import sample_rows
from rootn.models.diffusion.selection import NUMERICAL_SCHEMES, measure_euler_errors, requires_grid
from rootn.models.diffusion.specification import DiffusionSpecification


class PathBatch(Batch):
    """Evenly spaced paths, end to end: path i is ``columns[:, offsets[i]:offsets[i + 1]]``.

    A path is regular if it is complete, and has nothing that validation could refuse.
    """

    def __init__(
        self,
        specification: DiffusionSpecification,
        dt: float,
        create_contrast: ContrastFactory,
        columns: Floats,
        offsets: Ints,
        is_regular: Bools,
    ) -> None:
        self.space, self._specification, self._dt = specification.space, specification, dt
        self._create_contrast = create_contrast
        self._columns, self._offsets = columns, offsets
        self._is_regular = is_regular & (np.diff(offsets) > len(self.space) + 1)
        # Those that were needed for packing, whose choice of a scheme intervals need not repeat.
        self._contrasts: dict[int, ContrastFunction] = {}

    @classmethod
    def from_arrays(
        cls,
        specification: DiffusionSpecification,
        dt: float,
        create_contrast: ContrastFactory,
        datasets: Any,
    ) -> Self | None:
        """Copy the data sets, or return None unless they are numeric arrays and can be packed."""
        state_count = len(specification.coefficients.states)
        is_stack = type(datasets) is np.ndarray and datasets.ndim > 1
        arrays = [datasets] if is_stack else list(datasets)
        if not (_supports_packing(specification) and set(map(type, arrays)) == {np.ndarray}):
            return None
        row_shapes = {(state_count,), ()} if state_count == 1 else {(state_count,)}
        for dtype, shape in {(array.dtype, array.shape[is_stack:]) for array in arrays}:
            if dtype.kind not in "iuf" or not shape or shape[1:] not in row_shapes:
                return None
        vanishing_states = find_vanishing_states(specification.coefficients)
        max_growth = [
            OUTLIER_RATIO if i in vanishing_states else np.inf for i in range(state_count)
        ]
        stacked = native_paths.copy_paths(arrays, is_stack, max_growth)
        return cls(specification, dt, create_contrast, *stacked)

    def __len__(self) -> int:
        return len(self._is_regular)

    def __getitem__(self, index: int) -> ContrastFunction:
        if contrast := self._contrasts.get(index):
            return contrast
        return self._create_contrast(self._columns[:, slice(*self._offsets[index : index + 2])].T)

    def pack(self) -> PackedContrasts:
        return EagerBatch(self.space, self.__getitem__, range(len(self))).pack()

    def pack_parts(self) -> Iterator[PackedContrasts]:
        is_packed = np.zeros(len(self), dtype=bool)
        if len(members := np.flatnonzero(self._is_regular)):
            for part in self._pack_regular(members):
                is_packed[part.members] = True
                yield part
        if len(others := np.flatnonzero(~is_packed)):
            for part in EagerBatch(self.space, self._keep_contrast, others.tolist()).pack_parts():
                yield part._replace(members=others[list(part.members)])

    def _keep_contrast(self, index: int) -> ContrastFunction:
        self._contrasts[index] = self[index]
        return self._contrasts[index]

    def _pack_regular(self, members: Ints) -> Iterator[PackedContrasts]:
        """Omit the paths for which Euler's scheme is a candidate, but is too coarse."""
        likelihood, table = self._specification.likelihood, self._build_table()
        is_euler_candidate = self._specification.selects_scheme and likelihood.scheme == "euler"
        for part in self._partition(likelihood, table, members):
            if not is_euler_candidate:
                yield part
                continue
            results, members = self._search(part), np.asarray(part.members)
            segments = self._get_segments(members)
            is_accurate = measure_euler_errors(likelihood, table, results, *segments)[1]
            yield self._pack_segments(likelihood, table, members[is_accurate])._replace(
                search_results=select_results(results, is_accurate)
            )

    def _partition(
        self, likelihood: Likelihood, table: Table, members: Ints
    ) -> Iterator[PackedContrasts]:
        """Yield the paths that least squares solves, and then the others with their starts."""
        screen = None
        if likelihood.scheme in SCHEMES_WITH_PLATEAU:
            sample = sample_rows(table, self._offsets[-1] - 1)
            screen = partial(find_memoryless_fits, likelihood.coefficients, self.space, sample)
        if solution := likelihood.solve_directly(table, *self._get_segments(members)):
            is_solved, results = solution[0], select_results(solution[1], solution[0])
            is_maximum = find_converged(reject_spurious_maxima(results, screen))
            is_solved[is_solved.copy()] = is_maximum
            yield self._pack_segments(likelihood, table, members[is_solved])._replace(
                search_results=select_results(results, is_maximum), find_spurious_maxima=screen
            )
            if not len(members := members[~is_solved]):
                return
        packed = self._pack_segments(likelihood, table, members)
        if likelihood.pilot:
            starts = np.empty((len(self), len(self.space)))
            for part in self._partition(likelihood.pilot, table, members):
                starts[part.members] = get_maximizers(self._search(part))
            packed = packed._replace(starts=starts[members])
        yield packed._replace(find_spurious_maxima=screen)

    def _build_table(self) -> Table:
        coefficients, offsets = self._specification.coefficients, self._offsets
        table: dict[str, Any] = {STEP: self._dt, MIN_STEP: self._dt}
        for state, column in zip(coefficients.states, self._columns, strict=True):
            table[state], table[format_next_name(state)] = column[:-1], column[1:]
        if coefficients.uses_time:
            rows = np.arange(offsets[-1]) - np.repeat(offsets[:-1], np.diff(offsets))
            table[TIME] = rows[:-1] * self._dt
        return table

    def _get_segments(self, members: Ints) -> tuple[Ints, Ints]:
        """Return the first row of each path in the table, and its number of increments."""
        begins = self._offsets[members]
        return begins, self._offsets[members + 1] - begins - 1

    def _pack_segments(
        self, likelihood: Likelihood, table: Table, members: Ints
    ) -> PackedContrasts:
        begins, lengths = self._get_segments(members)
        kernel = native.RowSumBatch(
            *likelihood.bind_table(table), begins.tolist(), lengths.tolist()
        )
        is_quasi = self._specification.scheme != "exact"
        return PackedContrasts(kernel, members, np.empty((0, len(self.space))), is_quasi)

    def _search(self, packed: PackedContrasts) -> "native.Results":
        if packed.search_results:
            return packed.search_results
        with Progress("Fitting") as progress:
            feasible_set = self.space.feasible_set
            return native.estimate(packed.kernel, feasible_set, packed.starts, True, progress)


def _supports_packing(specification: DiffusionSpecification) -> bool:
    coefficients, likelihood = specification.coefficients, specification.likelihood
    return likelihood.is_formula and not (
        coefficients.covariates
        or likelihood.system
        or likelihood.has_periodic_terms
        or specification.scheme in NUMERICAL_SCHEMES
        or (specification.selects_scheme and requires_grid(coefficients))
    )
