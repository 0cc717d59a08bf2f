"""Simulates the states and the observations."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise

import numpy as np

from rootn.arrays import Floats
from rootn.errors import ModelError, format_list
from rootn.formula import evaluate, substitute
from rootn.models.diffusion.coefficients import TIME, Coefficients
from rootn.models.diffusion.simulation.paths import simulate_paths
from rootn.models.state_space.data import StateSpaceData
from rootn.models.state_space.marginals import StateMixture
from rootn.models.state_space.specification import StateSpaceSpecification

# A nonlinear process is simulated from its equilibrium for this many relaxation times, which allows
# for slow passages between several equilibria. The rows only bound the simulator's steps.
BURN_IN_DURATION, BURN_IN_ROW_COUNT = 100, 100
EQUILIBRIUM_STARTS = (1, 0, -1, 1e-2, 1e2, 1e-4, 1e4, 10, -10, 1e6)  # for data in any units


def simulate_observations(
    specification: StateSpaceSpecification,
    thetas: Floats,
    data: StateSpaceData,
    rng: np.random.Generator,
    diffuse_starts: Floats | None = None,
) -> tuple[Floats, Floats]:
    """Return (k, n, d) observations and (k, n, m) states at the rows of `data`, for k `thetas`.

    `diffuse_starts` (sequences, m) gives the diffuse states' first values; by default they are 0.
    """
    inputs, paths = data.get_inputs(specification.uses_time), []
    is_diffuse = np.isin(specification.states, specification.diffuse_states)
    unique_thetas, theta_indices = np.unique(thetas, axis=0, return_inverse=True)
    for index, (begin, end) in enumerate(pairwise(data.rows.offsets)):
        first_inputs = {name: column[begin] for name, column in inputs.items()}
        starts = np.empty((len(thetas), len(is_diffuse)))
        for k, theta in enumerate(unique_thetas):
            is_member = theta_indices == k
            starts[is_member] = draw_initial_states(
                specification, theta, first_inputs, int(is_member.sum()), rng
            )
        if diffuse_starts is not None:
            starts[:, is_diffuse] = diffuse_starts[index, is_diffuse]
        covariates = {name: column[begin:end] for name, column in data.rows.covariates.items()}
        times = data.times[begin:end]
        paths.append(simulate_states(specification, thetas, starts, times, covariates, rng))
    states = np.concatenate(paths, axis=1)
    return draw_observations(specification, thetas, states, inputs, rng), states


def simulate_states(
    specification: StateSpaceSpecification,
    thetas: Floats,
    starts: Floats,
    times: Floats,
    covariates: Mapping[str, Floats],
    rng: np.random.Generator,
) -> Floats:
    """Return (k, n, m) paths of one sequence. Rows with tied times have equal states."""
    is_last_at_time = np.append(np.diff(times) > 0, True)
    if is_last_at_time.sum() == 1:
        return starts[:, None].repeat(len(times), axis=1)
    paths = simulate_paths(
        specification.coefficients,
        specification.space,
        thetas,
        starts,
        times[is_last_at_time],
        {name: column[is_last_at_time] for name, column in covariates.items()},
        rng,
    )
    return paths[:, np.cumsum(is_last_at_time) - is_last_at_time]


def draw_observations(
    specification: StateSpaceSpecification,
    thetas: Floats,
    states: Floats,
    inputs: Mapping[str, Floats],
    rng: np.random.Generator,
) -> Floats:
    """Return (k, n, d) observations of (k, n, m) `states`."""
    values = {
        **inputs,
        **dict(zip(specification.space.names, thetas.T[:, :, None], strict=True)),
        **dict(zip(specification.states, np.moveaxis(states, -1, 0), strict=True)),
    }
    shape = states.shape[:2]
    return specification.observation.sample(values, shape, rng).reshape(*shape, -1)


def draw_initial_states(
    specification: StateSpaceSpecification,
    theta: Floats,
    inputs: Mapping[str, float],
    count: int,
    rng: np.random.Generator,
) -> Floats:
    """Return (count, m) states at a first row that has these `inputs`. Diffuse states are 0."""
    values, initial = specification.space.to_dict(theta) | dict(inputs), specification.initial
    means, sds = evaluate([x.mean for x in initial] + [x.sd for x in initial], values).reshape(
        2, -1
    )
    starts = means + sds * rng.standard_normal((count, len(initial)))
    if indices := [i for i, state in enumerate(initial) if state.kind == "stationary"]:
        starts[:, indices] = _draw_stationary_states(
            specification, indices, theta, inputs, count, rng
        )
    return starts


def _draw_stationary_states(
    specification: StateSpaceSpecification,
    indices: list[int],
    theta: Floats,
    inputs: Mapping[str, float],
    count: int,
    rng: np.random.Generator,
) -> Floats:
    from scipy.linalg import solve_continuous_lyapunov

    full, space = specification.coefficients, specification.space
    frozen_time = {TIME: inputs[TIME]} if TIME in inputs else {}
    coefficients = replace(
        full,
        states=tuple(full.states[i] for i in indices),
        drift=tuple(substitute(full.drift[i], frozen_time) for i in indices),
        diffusion=tuple(
            tuple(substitute(b, frozen_time) for b in full.diffusion[i]) for i in indices
        ),
    )
    values = space.to_dict(theta) | dict(inputs)
    if (equilibrium := _find_equilibrium(coefficients, values)) is None:
        raise ModelError(
            f"{format_list(coefficients.states)} has no stationary distribution under "
            f"{space.format_point(theta)}. Give the model an initial= value."
        )
    center, jacobian = equilibrium
    if specification.has_linear_states:
        entries = [entry for row in coefficients.covariance for entry in row]
        noise = evaluate(entries, values).reshape(jacobian.shape)
        covariance = solve_continuous_lyapunov(jacobian, -noise)
        return StateMixture(np.ones(1), center[None], covariance).draw_samples(count, rng)
    relaxation_time = -1 / np.linalg.eigvals(jacobian).real.max()
    times = np.linspace(0, BURN_IN_DURATION * relaxation_time, BURN_IN_ROW_COUNT)
    covariates = {name: np.full(len(times), inputs[name]) for name in coefficients.covariates}
    thetas = np.tile(theta, (count, 1))
    return simulate_paths(coefficients, space, thetas, center, times, covariates, rng)[:, -1]


def _find_equilibrium(
    coefficients: Coefficients, values: Mapping[str, float]
) -> tuple[Floats, Floats] | None:
    """Return a stable zero of the drift with the drift's Jacobian there, or None."""
    from scipy.optimize import root

    m = len(coefficients.states)
    exprs = [*coefficients.drift, *(entry for row in coefficients.jacobian for entry in row)]

    def evaluate_drift(x: Floats) -> tuple[Floats, Floats]:
        outputs = evaluate(exprs, {**values, **dict(zip(coefficients.states, x, strict=True))})
        return outputs[:m], outputs[m:].reshape(m, m)

    for start in EQUILIBRIUM_STARTS:
        solution = root(evaluate_drift, np.full(m, float(start)), jac=True)
        drift, jacobian = evaluate_drift(solution.x)
        if np.isfinite(jacobian).all() and np.linalg.eigvals(jacobian).real.max() < 0:
            step = np.linalg.solve(jacobian, drift)
            if np.allclose(solution.x - step, solution.x):
                return solution.x - step, jacobian
    return None
