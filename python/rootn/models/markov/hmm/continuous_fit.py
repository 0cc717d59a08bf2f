"""The fit of a hidden Markov model in continuous time."""

from typing import Any

import numpy as np

from rootn.formula import Expr
from rootn.models.markov.continuous_transitions import DURATION
from rootn.models.markov.fit import ValueWithStandardError
from rootn.models.markov.generator import Generator
from rootn.models.markov.generator_estimates import GeneratorEstimates
from rootn.models.markov.hmm.fit import HMMFit
from rootn.results.intervals import FitRecord
from rootn.serialization import register


@register("hmm.ContinuousHMMFit", "estimate", "source", last="forecast_origin")
class ContinuousHMMFit[ModelT = Any](HMMFit[ModelT]):
    """The fit of an `HMM` whose chain runs in continuous time."""

    def generator(self, covariates: Any = None) -> ValueWithStandardError:
        """Estimate the matrix Q of transition rates.

        Parameters
        ----------
        covariates : DataFrame or mapping, optional
            Values of the rates' covariates. With k rows, the result has a first axis of k.

        Returns
        -------
        ValueWithStandardError
            `value` and `se`, of shape (N, N).
        """
        return self._bind_covariates(covariates).estimate_generator()

    def transition(  # type: ignore[override]
        self, duration: Any = 1.0, covariates: Any = None
    ) -> ValueWithStandardError:
        """Estimate the transition matrix over a time, exp(Q × duration).

        Parameters
        ----------
        duration : float or array_like
            In the unit of the times. With k values, the result has a first axis of k.
        covariates : DataFrame or mapping, optional
            Values of the rates' covariates. With k rows, the result has a first axis of k.

        Returns
        -------
        ValueWithStandardError
            `value` and `se`, of shape (N, N).
        """
        return self._bind_covariates(covariates).estimate_transition(duration)

    def dwell_times(self, covariates: Any = None) -> ValueWithStandardError:
        """Estimate the mean time for which each state lasts, −1/Q[i,i].

        Parameters
        ----------
        covariates : DataFrame or mapping, optional
            Values of the rates' covariates. With k rows, the result has a first axis of k.

        Returns
        -------
        ValueWithStandardError
            `value` and `se`, of shape (N,).
        """
        return self._bind_covariates(covariates).estimate_dwell_times()

    def stationary(self, covariates: Any = None) -> ValueWithStandardError:
        """Estimate the long-run fraction of time in each state, under constant covariates.

        Parameters
        ----------
        covariates : DataFrame or mapping, optional
            Values of the rates' covariates. With k rows, the result has a first axis of k.

        Returns
        -------
        ValueWithStandardError
            `value` and `se`, of shape (N,).
        """
        # A step of any length has the stationary distribution of Q.
        structure, rates = self._specification.structure, self._bind_covariates(covariates)
        durations = np.full(rates.row_count or 1, self._source.details["first"][DURATION])
        columns = {**rates.covariates, DURATION: durations}
        entries = structure.bind_transitions(columns).values(self._estimate.values)
        rows = slice(None) if rates.row_count else 0
        return self._add_errors(
            "stationary", structure.transitions.to_dense(entries), columns, rows
        )

    @property
    def _generator(self) -> Generator:
        generator = self._specification.structure.transitions.generator
        assert generator
        return generator

    def _bind_covariates(self, covariates: Any) -> GeneratorEstimates:
        fit, design = FitRecord(self._estimate, self._source), self._specification.design
        return GeneratorEstimates.read(fit, self._generator, None, covariates, design)

    def _build_rates(self, covariates: Any, row: int) -> list[list[Expr]]:
        known_values = {name: float(column[row]) for name, column in covariates.items()}
        return self._generator.build_matrix({**self._space.fixed, **known_values})
