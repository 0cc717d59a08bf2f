"""Sample paths of a diffusion."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import compress, pairwise
from typing import Any

import numpy as np

from rootn._native import sde as native
from rootn.arrays import Floats, Seed
from rootn.core.parameters import ParameterSpace
from rootn.data.conversion import as_numbers
from rootn.errors import DataError, ModelError, format_list
from rootn.models.diffusion.coefficients import TIME, Coefficients
from rootn.models.diffusion.increments import Increments
from rootn.models.diffusion.simulation.methods import (
    MEAN_INTERVAL,
    SPAN,
    compile_simulation,
    get_simulation_columns,
)
from rootn.validation import MAX_OUTPUT_SIZE, create_generator, validate_float, validate_integer

# Jump sizes are drawn in advance, so that C++ seldom calls back into Python.
JUMP_BUFFER_SIZE = 8192  # over all paths
MAX_BUFFERED_JUMPS_PER_PATH = 256
MAX_SUBSTEPS = 10**6  # between two rows, which bounds the time


def read_times(n: Any, dt: Any, times: Any, allow_ties: bool = False) -> Floats:
    """Validate the options of `simulate`, and return the time of each row."""
    if (dt is None) == (times is None):
        raise ModelError("Give dt= for even steps (such as dt=0.01), or times= for uneven ones.")
    if times is None:
        return np.arange(validate_integer("n", n)) * validate_float("dt", dt, above=0)
    row_times = as_numbers(times, "times")
    is_ordered = np.greater_equal if allow_ties else np.greater
    if (
        row_times.ndim != 1
        or not len(row_times)
        or not (np.isfinite(row_times).all() and is_ordered(np.diff(row_times), 0).all())
    ):
        raise DataError("times must be finite numbers that increase.")
    if n is not None and n != len(row_times):
        raise ModelError(f"n is {n}, but there are {len(row_times)} times.")
    return row_times


def simulate_paths(
    coefficients: Coefficients,
    space: ParameterSpace,
    thetas: Floats,
    starts: Floats,
    times: Floats,
    covariates: Mapping[str, Floats],
    seed: Seed,
    substeps: int | None = None,
    antithetic: bool = False,
    draw_sizes: Callable[[dict[str, Floats]], Floats] | None = None,
) -> Floats:
    """Simulate (k, n, m) paths from k rows of parameters.

    Covariate row i applies from time i to time i + 1. `draw_sizes` replaces the model's jump sizes:
    it takes the variables and the parameters, as numbers or with a row for each path that jumps.
    """
    k, n, m = len(thetas), len(times), len(coefficients.states)
    if k * n * m > MAX_OUTPUT_SIZE:
        raise ModelError(
            f"{k:,} paths of {n:,} rows exceed the limit of {MAX_OUTPUT_SIZE:,} numbers."
        )
    rng, names = create_generator(seed), tuple(space.names)
    seeds = rng.integers(2**64, size=k, dtype=np.uint64)
    substep_count = (
        None if substeps is None else validate_integer("substeps", substeps, maximum=MAX_SUBSTEPS)
    )
    span = times[-1] - times[0]
    is_shared = (thetas == thetas[:1]).all(axis=0) & (k > 0)
    constants = dict(zip(compress(names, is_shared), thetas[:1, is_shared].flat, strict=True))
    constants |= {SPAN: span, MEAN_INTERVAL: span / max(n - 1, 1)}
    parameters = tuple(compress(names, ~is_shared))
    columns = get_simulation_columns(coefficients, parameters)

    def draw_sizes_at(points: Floats) -> Floats:
        values: dict[str, Any] = constants | dict(
            zip(columns, points.T[: len(columns), :, None], strict=True)
        )
        return draw_sizes(values) if draw_sizes else _draw_sizes(coefficients, values, rng)

    paths = native.simulate(
        *compile_simulation(coefficients, tuple(constants), parameters, substep_count),
        times,
        np.array([covariates[name] for name in coefficients.covariates]).T
        if coefficients.covariates
        else np.empty((0, 0)),
        np.array(list(constants.values())),
        thetas[:, ~is_shared],
        np.broadcast_to(starts, (k, m)),
        (seeds.repeat(2)[:k] if antithetic else seeds).tolist(),
        antithetic,
        draw_sizes_at,
    )
    if np.isnan(paths[:, -1, 0]).any():
        path, row = np.argwhere(np.isnan(paths[:, :, 0]))[0]
        parameter_clause = f"under {space.format_point(thetas[path])}"
        if row == 0:
            start = format_list(np.broadcast_to(starts, (k, m))[path])
            intensity_clause = ", or the intensity is negative," if coefficients.jumps else ""
            raise ModelError(
                f"The drift or the diffusion is not finite{intensity_clause} at x0 = {start}, "
                f"{parameter_clause}."
            )
        jump_clause = "jumps over 10,000 times between two rows, " if coefficients.jumps else ""
        raise ModelError(
            f"The path explodes, {jump_clause}or is forced out of the model's domain, after time "
            f"{times[row - 1]:g} (from {format_list(paths[path, row - 1])}), {parameter_clause}."
        )
    return paths


def simulate_rows(
    data: Increments, space: ParameterSpace, theta: Floats, count: int, seed: Seed
) -> Iterator[Increments]:
    """Simulate data sets with the starts, times, covariates and incomplete rows of `data`."""
    rows, times, rng = data.rows, data.times, create_generator(seed)
    values = np.full((count, *rows.values.shape[::-1]), np.nan)
    is_complete = rows.is_complete
    for begin, end in pairwise(rows.offsets):
        if len(complete_rows := begin + np.flatnonzero(is_complete[begin:end])) > 1:
            covariates = {
                name: column[complete_rows[:-1]] for name, column in rows.covariates.items()
            }
            thetas, start = np.tile(theta, (count, 1)), rows.values[complete_rows[0]]
            paths = simulate_paths(
                data.coefficients, space, thetas, start, times[complete_rows], covariates, rng
            )
            values[:, :, complete_rows] = paths.transpose(0, 2, 1)
    return (replace(data, rows=replace(rows, values=table.T)) for table in values)


def _draw_sizes(
    coefficients: Coefficients, values: dict[str, Floats], rng: np.random.Generator
) -> Floats:
    """Draw a jump size at each point, and later ones too if their distribution is constant."""
    distribution, path_count = coefficients.require_jumps().size, len(values[TIME])
    distribution.validate_arguments(values)
    is_constant = distribution.names.isdisjoint(
        [*coefficients.states, TIME, *coefficients.covariates]
    )
    count = (
        min(MAX_BUFFERED_JUMPS_PER_PATH, 1 + JUMP_BUFFER_SIZE // path_count) if is_constant else 1
    )
    return distribution.sample(values, (path_count, count), rng).reshape(path_count, -1)
