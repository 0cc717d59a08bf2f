"""The transitions of an `HMM` in continuous time, whose step lengths are the covariate `dt`."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rootn._native import hmm as native
from rootn.arrays import Floats
from rootn.core.parameters import ParameterSpace
from rootn.data.design import Design, is_design_formula
from rootn.errors import DataError, ModelError
from rootn.formula import symbol
from rootn.models.markov.generator import (
    MAX_CONTINUOUS_STATES,
    Generator,
    Steps,
    build_rate,
    format_rate,
)
from rootn.models.markov.probability_terms import ProbabilityTerms
from rootn.models.markov.terms import TermInstance, TermTemplate
from rootn.models.markov.transitions import ProbabilityRow, Transitions

DURATION = "dt"  # the time from the previous row


class RateDeclaration(NamedTuple):
    """What the option `transition` says about a chain in continuous time."""

    argument: Any  # as the user gave it
    edges: Sequence[tuple[int, int]] | None = None  # None allows every transition
    formulas: Mapping[tuple[int, int], str] = {}
    covariates: tuple[str, ...] = ()

    @property
    def state_count(self) -> int | None:
        return int(np.max(self.edges)) + 1 if self.edges else None


class ContinuousTransitions(Transitions):
    """P = exp(Q dt). Its rows only declare the parameters, and have no terms of their own."""

    def __init__(
        self, declaration: RateDeclaration, n: int, covariates: Sequence[str], design: Design
    ) -> None:
        if not 1 < n <= MAX_CONTINUOUS_STATES or declaration.state_count not in (None, n):
            raise ModelError(
                f"There are {n} states, but a chain in continuous time needs from 2 to "
                f"{MAX_CONTINUOUS_STATES}, and its transitions must number them from 0 to {n - 1}."
            )
        self.n_states, self.logit, self.matrix, self.constant_names = n, None, None, set()
        self._declaration = declaration
        edges = declaration.edges or [(i, j) for i in range(n) for j in range(n) if i != j]
        rates = {
            (i, j): build_rate(f"Q[{i},{j}]", declaration.formulas.get((i, j)), design)
            for i, j in edges
        }
        self.formulas = [
            rates[edge]
            for edge, text in declaration.formulas.items()
            if not is_design_formula(text)
        ]
        used_names = {name for rate in rates.values() for name in rate.names}
        rate_columns = tuple(name for name in covariates if name in used_names)
        self.columns = tuple(dict.fromkeys([*rate_columns, DURATION]))
        self.generator = Generator(n, edges, [rate.expr for rate in rates.values()], rate_columns)

        no_term = TermInstance(TermTemplate((), (), are_updates_exact=True), ())
        self.rows = []
        for state in range(n):
            exits = {j: rate for (i, j), rate in rates.items() if i == state}
            names = {j: [k for k in x.names if k not in covariates] for j, x in exits.items()}
            row = ProbabilityRow(
                no_term,
                tuple(dict.fromkeys(name for group in names.values() for name in group)),
                tuple(j for i, j in self.generator.entries.tolist() if i == state),
                {
                    j: (*map(symbol, names[j]), symbol(f"${rate.text}"))
                    if is_design_formula(rate.text)
                    else (rate.expr,)
                    for j, rate in exits.items()
                },
                tuple(rate.expr for rate in exits.values()),
            )
            self.rows.append(row)
        self.names = tuple(dict.fromkeys(name for row in self.rows for name in row.names))

    def get_argument(self) -> Any:
        return self._declaration.argument

    def format_lines(self) -> list[str]:
        formulas = self._declaration.formulas.items()
        return [
            "Q[i,j] = the rate of moving from state i to state j, in continuous time",
            *(format_rate(f"Q[{i},{j}]", text) for (i, j), text in formulas),
        ]


class StepTerms(ProbabilityTerms):
    """The term of `ContinuousTransitions`."""

    def __init__(self, generator: Generator, space: ParameterSpace) -> None:
        self.is_plain, self._generator = False, generator
        self._rates = generator.compile_rates(space)

    def bind(self, covariates: Mapping[str, Floats], derivatives: bool) -> native.Term:
        durations = covariates[DURATION]
        if not (durations >= 0).all():
            raise DataError(f"The covariate {DURATION} is {durations.min():g}, but must be ≥ 0.")
        steps = Steps(durations, covariates)
        return self._generator.create_step_term(self._rates, steps, derivatives)
