"""Simulates values at given tick times."""

import numpy as np

from rootn.arrays import Floats, Seed
from rootn.core.parameters import ParameterSpace
from rootn.models.diffusion.nonsynchronous.ticks import Ticks
from rootn.models.diffusion.simulation.paths import simulate_paths


def simulate_ticks(
    ticks: Ticks, space: ParameterSpace, thetas: Floats, starts: Floats, seed: Seed
) -> list[list[Floats]]:
    """Simulate values at the times and covariates of `ticks`, for each row of `thetas`."""
    coefficients, all_times = ticks.coefficients, np.unique(np.concatenate(ticks.times))
    columns = ticks.get_latest_values(all_times[:-1], coefficients.covariates)
    paths = simulate_paths(coefficients, space, thetas, starts, all_times, columns, seed)
    rows_by_series = [np.searchsorted(all_times, times) for times in ticks.times]
    return [[path[indices, j] for j, indices in enumerate(rows_by_series)] for path in paths]
