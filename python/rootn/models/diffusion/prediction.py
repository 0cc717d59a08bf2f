"""The distribution and the log-density of each increment, given the state at its start."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rootn.arrays import Floats
from rootn.distributions.positive import LogNormal
from rootn.distributions.real import Normal
from rootn.errors import ModelError
from rootn.formula import evaluate
from rootn.models.diffusion.closed_forms import is_linear, match_geometric, match_square_root
from rootn.models.diffusion.coefficients import STEP, format_next_name
from rootn.models.diffusion.contrast import DiffusionContrast
from rootn.models.diffusion.increments import Increments
from rootn.models.diffusion.schemes.density import LinearDensity
from rootn.models.diffusion.schemes.scalar_linear import match_scalar_linear
from rootn.models.diffusion.simulation.paths import simulate_paths
from rootn.results.marginals import Marginals, MixtureMarginals, SampledMarginals
from rootn.results.tabulated_marginals import tabulate_marginals

# Simulated ends of each increment. The error of a 5% quantile is 0.015 sd, as in a forecast.
PATH_COUNT = 20_000
KEPT_POINT_COUNT = 1000  # means of equally likely bins replace the ends, which bounds the memory
MAX_SIMULATED_ROWS, MAX_SIMULATED_JUMP_ROWS = 50_000, 1000  # either takes about a minute


class Transitions:
    """The transitions of a fitted model from the start of each increment in `data`.

    `create_contrast` gives the contrast of any increments under the fit's scheme, without a fit.
    """

    def __init__(
        self,
        create_contrast: Callable[[Increments], DiffusionContrast],
        data: Increments,
        theta: Floats,
    ) -> None:
        self._create_contrast, self._data, self._theta = create_contrast, data, theta
        self._contrast, self._coefficients = create_contrast(data), data.coefficients
        self._values = data.build_table() | self._contrast.space.to_dict(theta)
        self._starts = data.rows.values[data.start_rows]

    def compute_log_densities(self) -> Floats:
        contrast = self._contrast
        if contrast.scheme != "moments" and not isinstance(
            contrast.likelihood.density, LinearDensity
        ):
            return np.nan_to_num(contrast.compute_terms(self._theta), nan=-np.inf, neginf=-np.inf)
        _, factors = self._recover_normal(is_logarithmic=False)
        squares = (contrast.compute_residuals(self._theta) ** 2 + math.log(2 * math.pi)).sum(axis=1)
        return -squares / 2 - np.linalg.slogdet(factors).logabsdet

    def create_marginals(self) -> Marginals:
        """Use a closed form, or else a table of the density, or else simulation."""
        coefficients, scheme = self._coefficients, self._contrast.scheme
        has_one_state, is_positive = len(coefficients.states) == 1, bool((self._starts > 0).all())
        if scheme == "grid":
            return self._simulate()
        if coefficients.jumps:
            return (has_one_state and self.tabulate(is_logarithmic=False)) or self._simulate()
        form = match_scalar_linear(coefficients)
        if scheme != "exact" or is_linear(coefficients) or (form and not form.is_logarithmic):
            return self._create_normal_marginals(is_logarithmic=False)
        if not is_positive:
            return self._simulate()
        if match_square_root(coefficients) and not match_geometric(coefficients):
            return self.tabulate(is_logarithmic=True) or self._simulate()
        return self._create_normal_marginals(is_logarithmic=True)

    def _replace_ends(self, ends: Floats) -> DiffusionContrast:
        """Return the contrast with k other ends of each increment, of shape (increments, k, m)."""
        data, (_, count, state_count) = self._data, ends.shape
        names = map(format_next_name, self._coefficients.states)
        return self._create_contrast(
            replace(
                data,
                start_rows=data.get_row_indices(data.start_rows).repeat(count),
                end_rows=data.get_row_indices(data.end_rows).repeat(count),
                extra_columns=dict(zip(names, ends.reshape(-1, state_count).T.copy(), strict=True)),
            )
        )

    def _compute_euler_moments(self) -> tuple[Floats, Floats]:
        """Return Euler's means and sds of the increments without jumps, as (increments, m)."""
        coefficients, shape = self._coefficients, self._starts.shape[::-1]
        variances = [row[i] for i, row in enumerate(coefficients.covariance)]
        mean, variance = (
            np.broadcast_to(evaluate(exprs, self._values) * self._values[STEP], shape).T
            for exprs in (coefficients.drift, variances)
        )
        return mean, np.sqrt(variance)

    def _recover_normal(self, is_logarithmic: bool) -> tuple[Floats, Floats]:
        """Return the means and the square roots L of the covariances of the ends, or their logs.

        A residual is L⁻¹(end − mean), so m + 1 trial ends determine both.
        """
        origins = np.log(self._starts) if is_logarithmic else self._starts
        row_count, m = origins.shape
        shifts = 1 + 0 * origins if is_logarithmic else abs(origins)
        shifts = shifts + (0 if is_logarithmic else self._compute_euler_moments()[1])
        shifts = np.where(shifts > 0, shifts, 1)
        ends = origins[:, None] + shifts[:, None] * np.eye(m + 1, m, -1)
        contrast = self._replace_ends(np.exp(ends) if is_logarithmic else ends)
        residuals = contrast.compute_residuals(self._theta).reshape(row_count, m + 1, m)
        inverses = (residuals[:, 1:] - residuals[:, :1]).mT / shifts[:, None]
        is_defined = np.isfinite(inverses).all(axis=(1, 2))
        factors = np.full_like(inverses, np.nan)
        factors[is_defined] = np.linalg.inv(inverses[is_defined])
        return origins - np.matvec(factors, residuals[:, 0]), factors

    def _create_normal_marginals(self, is_logarithmic: bool) -> Marginals:
        means, factors = self._recover_normal(is_logarithmic)
        distribution = (LogNormal if is_logarithmic else Normal)("m", "s")._symbolic
        pairs = zip(means.T, np.linalg.norm(factors, axis=2).T, strict=True)
        columns = [[(distribution, {"m": mean, "s": sd})] for mean, sd in pairs]
        return MixtureMarginals(np.ones((1, len(means), 1)), columns)

    def tabulate(self, is_logarithmic: bool) -> Marginals | None:
        changes, scales = (column[:, 0] for column in self._compute_euler_moments())
        centers = self._starts[:, 0] + changes
        if is_logarithmic:
            levels = np.maximum(centers, self._starts[:, 0]) + scales
            centers, scales = np.log(levels), scales / levels

        def compute_log_densities(ends: Floats) -> Floats:
            terms = self._replace_ends(ends[..., None]).compute_terms(self._theta)
            return terms.reshape(ends.shape)

        return tabulate_marginals(compute_log_densities, centers, scales, is_logarithmic)

    def _simulate(self) -> Marginals:
        max_count = MAX_SIMULATED_JUMP_ROWS if self._coefficients.jumps else MAX_SIMULATED_ROWS
        if len(self._data) > max_count:
            raise ModelError(
                f"These transitions have no closed form, so predict takes {max_count:,} "
                f"rows at once, not {len(self._data):,}. Split the data: no result changes."
            )
        data, space, m = self._data, self._contrast.space, len(self._coefficients.states)
        thetas, times = np.broadcast_to(self._theta, (PATH_COUNT, len(space))), data.times
        points = np.empty((KEPT_POINT_COUNT, len(data), m))
        rows = zip(*map(data.get_row_indices, (data.start_rows, data.end_rows)), strict=True)
        for i, (start, end) in enumerate(rows):
            covariates = {name: z[start : start + 1] for name, z in data.rows.covariates.items()}
            arguments = self._starts[i], times[[start, end]], covariates
            paths = simulate_paths(self._coefficients, space, thetas, *arguments, 0, None, True)
            points[:, i] = np.sort(paths[:, 1], axis=0).reshape(len(points), -1, m).mean(axis=1)
        return SampledMarginals(points[..., 0] if m == 1 else points)
