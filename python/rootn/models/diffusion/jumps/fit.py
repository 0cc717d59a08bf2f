"""Fits that tell which increments jumped."""

import math
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from rootn.arrays import Floats
from rootn.core.optimize import get_maximizers, run_search
from rootn.errors import ModelError
from rootn.models.diffusion.checks import MAX_SHIFT, check_noise, check_span
from rootn.models.diffusion.coefficients import format_next_name
from rootn.models.diffusion.fit import PathFit
from rootn.models.diffusion.increments import Increments
from rootn.models.diffusion.jumps.contrast import FilteredContrast, JumpContrast
from rootn.models.diffusion.jumps.correction import Correction
from rootn.results.check import RESIDUAL_SEED, Check
from rootn.serialization import register

if TYPE_CHECKING:
    import pandas as pd

MIN_REPORTED_ERROR = 0.005  # in standard errors; the summary has two decimals
MAX_PLOTTED_ROWS = 3000  # in the QQ plot, where each takes up to 0.5 ms
MIN_TAIL = 1e-6  # a table of the density does not resolve smaller probabilities


class JumpDetectingFit[ModelT](PathFit[ModelT]):
    """A fit that tells which increments contain a jump."""

    @cached_property
    def jumps(self) -> "pd.DataFrame":
        """The increments whose probability of a jump is over ½, labelled by their last rows.

        Returns
        -------
        pandas.DataFrame
            The columns `time`, `size` and `probability`, which is 1 under a threshold. With several
            states there is a column "size x" for each state x.

        Raises
        ------
        ModelError
            If the fit was loaded from a file, and so has no data.
        """
        import pandas as pd

        contrast = self._require_contrast("the list of jumps")
        data = contrast.data
        probabilities = contrast.compute_jump_probabilities(self._estimate.values)
        table, states, rows = data.build_table(), data.coefficients.states, data.rows
        end_rows, is_jump = data.get_row_indices(data.end_rows), probabilities > 0.5
        size_names = ["size"] if len(states) == 1 else [f"size {state}" for state in states]
        sizes = [table[format_next_name(state)] - table[state] for state in states]
        row_numbers: Any = (
            np.arange(len(rows)) if rows.original_positions is None else rows.original_positions
        )
        return pd.DataFrame(
            np.column_stack([data.times[end_rows], *sizes, probabilities])[is_jump],
            index=(row_numbers if rows.index is None else rows.index)[end_rows[is_jump]],
            columns=["time", *size_names, "probability"],
        )

    def _compute_residuals(self, contrast: Any) -> Floats:
        """Dropping each increment with its probability of a jump leaves the rest normal."""
        probabilities = contrast.compute_jump_probabilities(self._estimate.values)
        is_dropped = np.random.default_rng(RESIDUAL_SEED).random(len(probabilities)) < probabilities
        return np.where(is_dropped[:, None], np.nan, super()._compute_residuals(contrast))

    def _run_checks(self) -> list[Check]:
        contrast, checks = self._require_contrast("the checks"), check_noise(self.residuals())
        if contrast.likelihood.blocks.drift:  # the drift has parameters
            checks.insert(0, check_span(contrast, self._estimate.values))
        return checks


@register("sde.JumpFit", "estimate", "source")
class JumpFit[ModelT = Any](JumpDetectingFit[ModelT]):
    """The fit of a `JumpDiffusion`.

    Its residuals are NaN at jumps. Under the mixture, each is dropped with its probability of a
    jump, with a fixed seed.
    """

    _contrast_type = JumpContrast

    @property
    def scheme(self) -> str:
        """How the time step was treated: "exact", "euler" or "simulation"."""
        return self._source.details.get("scheme", "euler")

    def _read_new_data(self, data: Any, **options: Any) -> JumpContrast:
        """Use this fit's correction, since a new one would need a fit of the new data."""
        return JumpContrast.read_unchecked(
            self._specification, data, self._get_correction(), **options
        )

    def _create_transition_contrast(self, data: Increments) -> JumpContrast:
        theta, correction = self._estimate.values, self._get_correction()
        return JumpContrast.create_mixture(self._specification, data, theta, correction)

    def _compute_normal_scores(self, data: Increments) -> Floats | None:
        """Score all increments, jumps included, under their whole transition distribution."""
        from scipy.special import ndtri

        if len(data.coefficients.states) > 1:
            return None
        rows = slice(None, None, 1 + len(data) // MAX_PLOTTED_ROWS)
        starts, ends = (data.get_row_indices(x)[rows] for x in (data.start_rows, data.end_rows))
        sample = replace(data, start_rows=starts, end_rows=ends, extra_columns={})
        if (table := self._create_transitions(sample).tabulate(is_logarithmic=False)) is None:
            return None
        return ndtri(table.compute_cdf(data.rows.values[ends, 0]).clip(MIN_TAIL, 1 - MIN_TAIL))

    def _get_correction(self) -> Correction | None:
        rows = self._source.details.get("correction")
        return None if rows is None else Correction(rows[0], rows[1:-1], rows[-1])

    def _get_notes(self) -> list[str]:
        details, is_threshold = self._source.details, self._specification.scheme == "threshold"
        count_note = f"{details['jumps']} increment(s) exceeded the threshold. " * is_threshold
        error = self._get_discretization_errors().max()
        step_note = (
            f"The {self.scheme} scheme's bias from the time step is about "
            f"{error:.2f} standard errors. "
        )
        if not error >= MIN_REPORTED_ERROR:
            step_note = "The euler scheme is biased unless steps are short. " * math.isnan(error)
        return [
            *super()._get_notes(),
            f"{count_note}{step_note}The precision of the drift and the jumps depends on the time "
            f"span, {details['span']:.6g}, not on the number of rows.",
        ]

    def _run_checks(self) -> list[Check]:
        is_threshold = self._specification.scheme == "threshold"
        return [*([self._check_threshold()] if is_threshold else []), *super()._run_checks()]

    def _check_threshold(self) -> Check:
        data, estimate = self._require_contrast("the checks").data, self._estimate
        specification = replace(self._specification, scheme="mixture")
        mixture = JumpContrast.create_unchecked(
            specification, replace(data, extra_columns={}), self._get_correction()
        )
        results = run_search(mixture.kernel, self._space, estimate.values)
        shifts = (get_maximizers(results)[0] - estimate.values) / self.se
        shift = float(shifts.abs().max())
        return Check.create(
            "threshold",
            shift,
            not shift <= MAX_SHIFT,
            f"Using method='mixture' moves an estimate by {shift:.3g} standard errors.",
            "Too many jumps are small, or share a step. Use method='mixture'.",
        )


@register("sde.VolatilityFit", "estimate", "source")
class VolatilityFit[ModelT = Any](JumpDetectingFit[ModelT]):
    """The fit of a `Volatility`. Its residuals are NaN at the jumps that the filter dropped."""

    _contrast_type = FilteredContrast

    def forecast(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Refuse to forecast, since the drift is unknown.

        Raises
        ------
        ModelError
            Always.
        """
        raise ModelError(
            "A forecast needs the drift, which Volatility leaves unknown. Fit an rn.Diffusion, or "
            "use model.simulate(fit.params, n, drift=...)."
        )

    def _create_transition_contrast(self, data: Increments) -> NoReturn:
        raise ModelError(
            "A predictive distribution needs the drift, which Volatility leaves unknown. Fit an "
            "rn.Diffusion."
        )

    def _get_notes(self) -> list[str]:
        notes = [*super()._get_notes(), "The drift is ignored, which needs short steps."]
        if self._specification.jump_threshold:
            notes.append(
                f"{self._source.details['jumps']} increment(s) beyond "
                f"{self._specification.jump_threshold:g} local standard deviations were dropped as "
                "jumps."
            )
        return notes
