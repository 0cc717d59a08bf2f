"""The joint normal density of all increments."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from rootn._native import inference
from rootn._native import sde as native
from rootn.arrays import Floats, Seed
from rootn.core.batch import EagerBatch
from rootn.core.contrast import Batch, ContrastFunction
from rootn.core.optimize import get_maximizers, run_search
from rootn.data.fingerprint import compute_fingerprint
from rootn.errors import DataError, format_list
from rootn.formula import evaluate, log
from rootn.models.diffusion.coefficients import STEP, format_next_name
from rootn.models.diffusion.nonsynchronous.simulation import simulate_ticks
from rootn.models.diffusion.nonsynchronous.ticks import Ticks
from rootn.models.diffusion.schemes.density import compile_with_jets
from rootn.models.diffusion.specification import DiffusionSpecification
from rootn.validation import create_generator

# The pilot's common grid. More points would not improve a start.
MIN_PILOT_GRID_SIZE, MAX_PILOT_GRID_SIZE = 8, 1000
MIN_CORRELATION_EIGENVALUE = 1e-3  # keeps the pilot's correlation matrices well conditioned


class NonsynchronousContrast(ContrastFunction):
    """The quasi-likelihood of Ogihara and Yoshida, which ignores the drift."""

    specification: DiffusionSpecification
    kernel: native.PredictionErrorContrast

    def __init__(self, specification: DiffusionSpecification, ticks: Ticks) -> None:
        super().__init__(specification, len(ticks), is_quasi=True)
        self.ticks = ticks
        if len(ticks) <= len(self.space):
            raise DataError(
                f"There are too few ticks: {len(ticks)} increment(s) for {len(self.space)} "
                "parameter(s)."
            )
        self._reject_invalid_tick()

    def build_kernel(self) -> native.PredictionErrorContrast:
        ticks = self.ticks
        entries = [entry for row in ticks.coefficients.diffusion for entry in row]
        return native.make_nonsynchronous_contrast(
            self._pilot,
            compile_with_jets(entries, tuple(self.space.names), ticks.build_table()),
            ticks.series_indices,
            ticks.merge_columns(ticks.times),
            ticks.merge_columns([np.diff(values, prepend=np.nan) for values in ticks.values]),
        )

    @cached_property
    def fingerprint(self) -> str:
        return compute_fingerprint(*self.ticks.values)

    @property
    def details(self) -> Mapping[str, Any]:
        return {
            "ticks": [len(times) for times in self.ticks.times],
            "time_reading": self.ticks.time_reading,
        }

    def find_start(self) -> Floats | None:
        return get_maximizers(run_search(self._pilot, self.space, None))[0]

    def simulate_like(self, theta: Floats, count: int, seed: Seed) -> Batch:
        ticks, thetas, rng = self.ticks, np.tile(theta, (count, 1)), create_generator(seed)
        starts = np.array([values[0] for values in ticks.values])
        datasets = simulate_ticks(ticks, self.space, thetas, starts, rng)
        return EagerBatch(
            self.space, partial(self._create_simulated_contrast, theta, rng), datasets
        )

    def compute_residuals(self, theta: Floats) -> Floats:
        """Return the standardised error of each increment, in order of its end."""
        return self.kernel.residuals(theta)

    def _create_simulated_contrast(
        self, theta: Floats, rng: np.random.Generator, values: list[Floats]
    ) -> NonsynchronousContrast:
        return type(self)(self.specification, replace(self.ticks, values=values))

    @cached_property
    def _pilot(self) -> inference.Contrast:
        """Euler's contrast on a coarse common grid, with Hayashi and Yoshida's correlations.

        The grid's increments are transformed linearly to have those correlations.
        """
        ticks, states = self.ticks, self.ticks.coefficients.states
        tick_times = ticks.merge_columns(ticks.times)
        grid_size = min(MAX_PILOT_GRID_SIZE, len(tick_times) // (2 * len(states)))
        grid_size = max(grid_size, min(len(tick_times), MIN_PILOT_GRID_SIZE))
        grid = np.unique(tick_times[np.linspace(0, len(tick_times) - 1, grid_size).astype(int)])
        variables = ticks.get_latest_values(grid, {*states, *ticks.coefficients.names})
        table = {name: column[:-1] for name, column in variables.items()} | {STEP: np.diff(grid)}
        increments = np.diff([variables[state] for state in states])
        grid_covariance = (increments / table[STEP]) @ increments.T
        target_covariance = ticks.compute_hayashi_yoshida()
        if np.diag(grid_covariance).all():
            scales = np.sqrt(np.diag(grid_covariance))[:, None]
            whitening = _compute_correlation_power(grid_covariance, -0.5)
            transform = _compute_correlation_power(target_covariance, 0.5) @ whitening
            increments = scales * (transform @ (increments / scales))
        table |= {
            format_next_name(x): table[x] + dx for x, dx in zip(states, increments, strict=True)
        }
        return self.specification.likelihood.build_kernel(table)

    def _reject_invalid_tick(self) -> None:
        """Raise DataError for a tick whose diffusion is 0 or undefined at every trial point."""
        ticks, coefficients = self.ticks, self.ticks.coefficients
        for j, row in enumerate(coefficients.diffusion):
            times, variance = ticks.times[j][:-1], coefficients.covariance[j][j]
            names = {name for entry in row for name in entry.names}
            covariates = {name: column[:-1] for name, column in ticks.covariates[j].items()}
            table = ticks.get_latest_values(times, names) | covariates
            for theta in self.specification.likelihood.trial_points if table else ():
                results = evaluate([log(variance), *row], table | self.space.to_dict(theta))
                if not (is_invalid := ~np.isfinite(results).all(axis=0)).any():
                    break
                times = times[is_invalid]
                table = {name: column[is_invalid] for name, column in table.items()}
            else:
                if table:
                    point = format_list(f"{name} is {column[0]}" for name, column in table.items())
                    raise DataError(
                        f"{point} at time {times[0]:.12g}, where the diffusion of "
                        f"{coefficients.states[j]} vanishes or is undefined. Mark such ticks as "
                        "missing."
                    )


def _compute_correlation_power(covariance: Floats, power: float) -> Floats:
    """Raise the correlation matrix to `power`. It may be indefinite, and NaN counts as 0."""
    scales = np.sqrt(np.diag(covariance))
    eigenvalues, eigenvectors = np.linalg.eigh(np.nan_to_num(covariance / np.outer(scales, scales)))
    return (
        eigenvectors * np.maximum(eigenvalues, MIN_CORRELATION_EIGENVALUE) ** power @ eigenvectors.T
    )
