"""Initial values: plausible rates and scales of the system, solved for its parameters.

The formulas are solved once, in terms of the columns' statistics and of factors that differ
between the starts. The kernel finds the location parameters, and those that remain NaN.
"""

import math
from collections.abc import Mapping
from functools import lru_cache
from itertools import product

import numpy as np

from rootn._native import formula as native
from rootn.arrays import Floats
from rootn.distributions.starts import solve_targets
from rootn.formula import ZERO, Expr, as_expr, call, compile_tape, substitute, symbol
from rootn.formula.graph import get_factors, split_scale
from rootn.models.diffusion.linear_system.system import LinearSystem

# For each start: the noise's fraction of the differences' variance, a factor for the rates, the
# ratio of the last state's rate to the first's, and the damping ratio of an oscillation.
NOISE_FRACTIONS, RATE_FACTORS, RATE_RATIOS, DAMPING_RATIOS = np.transpose(
    [
        (0.5, 1, 10, 0.5),
        (0.9, 0.3, 100, 0.2),
        (0.1, 1.5, 4, 1),
        (0.3, 0.1, 0.05, 0.1),
        (0.97, 0.05, 20, 0.5),
        (0.02, 3, 300, 0.1),
        (0.5, 0.02, 1000, 0.05),
        (0.7, 0.6, 0.2, 0.05),
        (0.2, 0.5, 2, 3),
        (0.99, 0.01, 0.01, 0.3),
        (0.5, 6, 0.005, 0.7),
        (0.05, 0.2, 30, 0.03),
    ]
)
COUPLING = 0.3  # between two states, as a fraction of their rate; it keeps the system stable
MAX_DECAY = 0.8  # 1 − the autocorrelation at one step; a start with less memory has no gradient
MAX_PHASE_STEP = 2.5  # in radians per step, which is below the aliasing limit of π

RATE, FREQUENCY, NOISE_FRACTION, RATE_RATIO, DAMPING = FACTORS = tuple(
    symbol(f"${name}") for name in ("rate", "frequency", "noise", "ratio", "damping")
)


def compute_starts(
    system: LinearSystem, values: Floats, span: float, inputs: Mapping[str, Floats]
) -> Floats:
    """Return (starts, p) for (n, d) `values` whose sequences last `span` in all."""
    statistics = np.array([_summarize_column(column) for column in values.T])
    sds, difference_sds, counts = statistics.T
    step = span / counts.max() or 1
    decay = min(float(np.mean((difference_sds / sds) ** 2)) / 2, MAX_DECAY)
    rates = -math.log1p(-decay) / step * RATE_FACTORS * (1 - NOISE_FRACTIONS)
    phase_steps = np.minimum(math.acos(1 - decay) * RATE_FACTORS, MAX_PHASE_STEP)
    tape, input_names = _compile_starts(system)
    input_means = [inputs[name].mean() for name in input_names]
    factors = [rates, phase_steps / step, NOISE_FRACTIONS, RATE_RATIOS, DAMPING_RATIOS]
    return tape.evaluate([*sds, *difference_sds, *input_means], factors, len(rates))[1].T


def _summarize_column(column: Floats) -> tuple[float, float, int]:
    """Return the standard deviations of the values and of their differences, and their count."""
    y = column[~np.isnan(column)]
    errors, differences = y - y.sum() / max(len(y), 1), y[1:] - y[:-1]
    if not (squares := differences @ differences):
        return 1, 1, len(y)
    return math.sqrt(errors @ errors / len(y)), math.sqrt(squares / len(y)), len(y)


@lru_cache(maxsize=128)
def _compile_starts(system: LinearSystem) -> tuple[native.Tape, tuple[str, ...]]:
    solver = _StartSolver(system)
    solver.solve_dynamics()
    solver.solve_scales()
    outputs = tuple(solver.solutions.get(name, as_expr(math.nan)) for name in system.space.names)
    statistics = tuple(x.data for x in (*solver.sds, *solver.difference_sds))
    factors = tuple(x.data for x in FACTORS)
    inputs = tuple(sorted({n for expr in outputs for n in expr.names} - {*statistics, *factors}))
    return compile_tape((*statistics, *inputs), factors, row_outputs=outputs), inputs


class _StartSolver:
    """Sets one entry of the system after another to a target, if it still has a free parameter."""

    def __init__(self, system: LinearSystem) -> None:
        self.system, self.A = system, system.coefficients.jacobian
        self.parameters = set(system.space.names) - set(system.location_names)
        self.solutions: dict[str, Expr] = {}
        m, columns = len(self.A), range(len(system.loadings))
        self.sds = [symbol(f"$sd {j}") for j in columns]
        self.difference_sds = [symbol(f"$difference sd {j}") for j in columns]
        reverting = [i for i in range(m) if self.A[i][i] is not ZERO]
        exponents = np.linspace(-0.5, 0.5, len(reverting)) * (len(reverting) > 1)
        exponent_by_state = dict(zip(reverting, exponents.tolist(), strict=True))
        self.rates = [RATE * RATE_RATIO ** exponent_by_state.get(i, 0) for i in range(m)]

    def solve_entry(self, entry: Expr, target: Expr) -> None:
        if not self.is_known(entry):
            targets = [(substitute(entry, self.solutions), target)]
            self.solutions |= solve_targets(targets, self.parameters, lambda expr: expr)

    def is_known(self, entry: Expr) -> bool:
        return entry.names & self.parameters <= self.solutions.keys()

    def get_magnitude(self, entry: Expr) -> Expr | None:
        """Return the absolute value of an entry, if that is known and is not 0."""
        value = substitute(entry, self.solutions)
        return call("abs", value) if self.is_known(entry) and value is not ZERO else None

    def solve_dynamics(self) -> None:
        A, m = self.A, len(self.A)
        has_link = np.array([[entry is not ZERO for entry in row] for row in A])
        is_observed = [
            any(z is not ZERO for z in column) for column in zip(*self.system.loadings, strict=True)
        ]
        diagonal_names = {name for i in range(m) for name in A[i][i].names}
        targets = {(i, i): -self.rates[i] for i in range(m)}
        for i in range(m):
            # State i may be the highest derivative in a differential equation of higher order.
            chain = [i]
            while integrals := [
                k
                for k in range(m)
                if k not in chain and np.flatnonzero(has_link[k]).tolist() == chain[-1:]
            ]:
                chain.append(integrals[0])
            if has_link[i, chain[1:]].any():
                for k, coefficient in zip(chain, _build_polynomial(len(chain)), strict=True):
                    targets[i, k], self.rates[k] = -coefficient, FREQUENCY
        for i, k in product(range(m), repeat=2):
            sign = math.copysign(1, split_scale(A[i][k])[0])
            if i != k and A[i][k] is -A[k][i] is not ZERO:
                targets.setdefault((i, k), sign * FREQUENCY)
            elif is_observed[k] and diagonal_names.isdisjoint(A[i][k].names):
                targets.setdefault((i, k), ZERO if has_link[i, i] else sign * RATE)
            else:
                targets.setdefault((i, k), sign * COUPLING * self.rates[k])
        for (i, k), target in sorted(targets.items(), key=lambda x: len(A[x[0][0]][x[0][1]].names)):
            self.solve_entry(A[i][k], target)

    def solve_scales(self) -> None:
        system, m = self.system, len(self.A)
        noise_entries = self._choose_noise_entries()
        signals = [
            sd / math.sqrt(sum(z is not ZERO for z in row))
            for sd, row in zip(self.sds, system.loadings, strict=True)
        ]
        # The standard deviation of each state follows from a known noise, loading or coupling.
        scales: dict[int, Expr] = {}
        for i, entry in enumerate(noise_entries):
            if size := self.get_magnitude(entry):
                scales[i] = size / (2 * self.rates[i]) ** 0.5
        for (j, row), i in product(enumerate(system.loadings), range(m)):
            if i not in scales and (size := self.get_magnitude(row[i])):
                scales[i] = signals[j] / size
        for _, i, k in product(range(m), repeat=3):
            if (i in scales) != (k in scales) and (size := self.get_magnitude(self.A[i][k])):
                gain = size / self.rates[i]
                scales |= {k: COUPLING * scales[i] / gain} if i in scales else {i: scales[k] * gain}
        for i, scale in scales.items():
            self.solve_entry(noise_entries[i], scale * (2 * self.rates[i]) ** 0.5)
            self.solve_entry(system.initial_covariance[i][i], scale**2)
            for j, row in enumerate(system.loadings):  # each state gets a different pattern
                weight = math.cos(math.pi * i * j / (len(signals) + 0.3))
                self.solve_entry(row[i], weight * signals[j] / scale)
        difference_sds = iter(self.difference_sds)
        for group in system.groups:
            for j, covariances in enumerate(group.covariance):
                self.solve_entry(covariances[j], NOISE_FRACTION * next(difference_sds) ** 2 / 2)
            for entry in (entry for row in group.covariance for entry in row):
                self.solve_entry(entry, ZERO)

    def _choose_noise_entries(self) -> list[Expr]:
        """Return each state's main entry of the diffusion, and set the correlations to 0."""
        rows = self.system.coefficients.diffusion
        entries = [
            next((b for b in (*row[i::-1], *row) if b is not ZERO), ZERO)
            for i, row in enumerate(rows)
        ]
        factors = {base for entry in entries for base, _ in get_factors(split_scale(entry)[1])}
        for row, main_entry in zip(rows, entries, strict=True):
            for name in {name for b in row if b is not main_entry for name in b.names}:
                if name in self.parameters and symbol(name) not in factors:
                    self.solutions.setdefault(name, ZERO)
        return entries


def _build_polynomial(degree: int) -> list[Expr]:
    """Return the coefficients of a stable polynomial, from the second highest power down."""
    frequencies = [FREQUENCY * RATE_RATIO ** (-k / degree) for k in range((degree + 1) // 2)]
    factors = [[2 * DAMPING * w, w * w] for w in frequencies[: degree // 2]]
    factors += [[frequencies[-1]]] * (degree % 2)
    coefficients = [as_expr(1)]
    for factor in factors:
        previous, coefficients = coefficients, coefficients + [ZERO] * len(factor)
        for (i, a), (k, b) in product(enumerate(previous), enumerate(factor, 1)):
            coefficients[i + k] += a * b
    return coefficients[1:]
