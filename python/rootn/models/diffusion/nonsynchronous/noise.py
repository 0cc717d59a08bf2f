"""Ticks with independent normal measurement errors, such as the bid-ask bounce."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np

from rootn._native import kalman as native
from rootn.arrays import Floats, Ints
from rootn.core.parameters import ParameterSpace
from rootn.formula import ZERO, Expr, substitute, symbol
from rootn.models.diffusion.linear_system.starts import compute_starts
from rootn.models.diffusion.linear_system.system import ColumnGroup, LinearSystem
from rootn.models.diffusion.nonsynchronous.contrast import NonsynchronousContrast
from rootn.models.diffusion.specification import DiffusionSpecification


def format_noise_name(state: str) -> str:
    return f"{state}.noise_sd"


def has_noise(specification: DiffusionSpecification) -> bool:
    space, name = specification.space, format_noise_name(specification.coefficients.states[0])
    return name in space.names or name in space.fixed


def add_noise(
    values: Sequence[Floats],
    states: Sequence[str],
    space: ParameterSpace,
    theta: Floats,
    rng: np.random.Generator,
) -> list[Floats]:
    """Add measurement errors to each series."""
    sds = {**space.fixed, **space.to_dict(theta)}
    return [
        x + sds[format_noise_name(state)] * rng.standard_normal(len(x))
        for state, x in zip(states, values, strict=True)
    ]


class NoisyTickContrast(NonsynchronousContrast):
    """The Kalman filter of diffuse random walks, with one row for each time that has a tick."""

    kernel: native.KalmanContrast  # type: ignore[assignment]

    def build_kernel(self) -> native.KalmanContrast:  # type: ignore[override]
        ticks, system = self.ticks, _build_linear_system(self.specification)
        times, rows = self._times_and_rows
        values = np.full((len(times), len(ticks.values)), np.nan)
        values[rows, ticks.series_indices] = ticks.merge_columns(ticks.values)
        latest = ticks.get_latest_values(np.append(times[0], times[:-1]), ticks.coefficients.names)
        inputs = {_format_latest_name(name): column for name, column in latest.items()}
        starts = compute_starts(system, values, times[-1] - times[0], inputs)
        return system.create_kernel(values, np.diff(times, prepend=-np.inf), inputs, starts)

    def find_start(self) -> None:
        return None

    def compute_residuals(self, theta: Floats) -> Floats:
        residuals = self.kernel.filter(theta)[4][self._times_and_rows[1], self.ticks.series_indices]
        return residuals[self.ticks.ends_increment]

    def _create_simulated_contrast(
        self, theta: Floats, rng: np.random.Generator, values: list[Floats]
    ) -> NonsynchronousContrast:
        noisy_values = add_noise(values, self.ticks.coefficients.states, self.space, theta, rng)
        return super()._create_simulated_contrast(theta, rng, noisy_values)

    @cached_property
    def _times_and_rows(self) -> tuple[Floats, Ints]:
        """The distinct times, and the index among them of each tick in order of time."""
        times = self.ticks.merge_columns(self.ticks.times)
        is_new = np.append(True, times[1:] > times[:-1])
        return times[is_new], np.cumsum(is_new) - 1


@lru_cache(maxsize=128)
def _build_linear_system(specification: DiffusionSpecification) -> LinearSystem:
    """During a step, the diffusion takes the latest observed values of the states."""
    space, coefficients = specification.space, specification.coefficients
    states, m = coefficients.states, len(coefficients.states)
    inputs = {x: symbol(_format_latest_name(x)) for x in coefficients.names - set(space.names)}
    diffusion = tuple(tuple(substitute(b, inputs) for b in row) for row in coefficients.diffusion)
    sds: list[Expr] = [substitute(symbol(format_noise_name(x)), space.fixed) for x in states]
    return LinearSystem(
        space,
        replace(coefficients, diffusion=diffusion),
        [ColumnGroup([symbol(x)], [[sd**2]]) for x, sd in zip(states, sds, strict=True)],
        [ZERO] * m,
        [[ZERO] * m] * m,
        range(m),
    )


def _format_latest_name(name: str) -> str:
    return f"$latest {name}"
