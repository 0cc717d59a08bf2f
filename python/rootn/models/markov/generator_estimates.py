"""Estimates of Q, of exp(Q t) and of the mean sojourn times, with their intervals."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from rootn._native import continuous
from rootn._native import hmm as native
from rootn.arrays import Floats
from rootn.data.conversion import as_numbers
from rootn.data.design import Design
from rootn.data.reader import count_covariate_rows, read_covariates
from rootn.errors import DataError, ModelError, format_list
from rootn.formula import ZERO, as_expr, call, symbol
from rootn.immutable import Immutable
from rootn.models.markov.chain_intervals import BOUNDS_BY_QUANTITY, ChainQuantity
from rootn.models.markov.fit import CANCELLATION_TOLERANCE, ValueWithStandardError
from rootn.models.markov.generator import Generator, Steps
from rootn.models.markov.terms import Terms
from rootn.results.delta_method import propagate_errors
from rootn.results.intervals import FitRecord, compute_entry_intervals, compute_function_interval
from rootn.results.parameter_function import ParameterFunction, build_taylor_expansion

if TYPE_CHECKING:
    import pandas as pd

# A profile takes about as long as a fit. More entries get Wald intervals on a logit or log scale.
MAX_PROFILED_ENTRIES = 100


@dataclass(frozen=True, eq=False)
class GeneratorEstimates(Immutable):
    """A fitted generator at each row of some covariates.

    Results are pandas objects that are indexed by the states' `labels`, or arrays if it is None.
    """

    fit: FitRecord
    generator: Generator
    labels: Sequence[Any] | None
    covariates: Mapping[str, Floats]
    row_count: int | None  # None for one value of each covariate, which needs no axis of rows

    @classmethod
    def read(
        cls,
        fit: FitRecord,
        generator: Generator,
        labels: Sequence[Any] | None,
        covariates: Any,
        design: Design,
    ) -> GeneratorEstimates:
        """Validate the user's `covariates`."""
        if (names := generator.columns) and covariates is None:
            sources = format_list(design.find_sources(names))
            raise ModelError(f"The rates depend on {sources}: give covariates=.")
        row_count = count_covariate_rows(covariates, names, design) if names else None
        columns = read_covariates(covariates, names, row_count or 1, design)
        return cls(fit, generator, labels, columns, row_count)

    def estimate_generator(self) -> ValueWithStandardError:
        return self._create_result("generator", *self._differentiate_generator(), self._build_rate)

    def estimate_dwell_times(self) -> ValueWithStandardError:
        Q, gradients = self._differentiate_generator()
        with np.errstate(divide="ignore"):
            times = 1 / np.abs(np.einsum("kii->ki", Q))
        factors = np.where(np.isfinite(times), times, 0)[..., None] ** 2
        gradients = np.einsum("kiip->kip", gradients) * factors
        return self._create_result("dwell", times, gradients, self._build_dwell_time)

    def estimate_transition(self, duration: Any) -> ValueWithStandardError:
        """`duration` is a number, or has one value for each row."""
        durations = read_durations("duration", duration)
        if durations.ndim and self.row_count not in (None, len(durations)):
            raise DataError(
                f"duration has {len(durations)} values, but covariates has {self.row_count} rows."
            )
        row_count = len(durations) if durations.ndim else self.row_count
        covariates = {name: np.resize(z, row_count or 1) for name, z in self.covariates.items()}
        rows = GeneratorEstimates(self.fit, self.generator, self.labels, covariates, row_count)
        return rows._estimate_transitions(np.resize(durations, row_count or 1))

    def _estimate_transitions(self, durations: Floats) -> ValueWithStandardError:
        self._differentiate_generator()  # validates the rates
        theta, n = self.fit.estimate.values, self.generator.n_states
        term = self._create_step_term(durations, self.covariates)
        table = np.concatenate([term.values(theta)[..., None], term.jacobian(theta)], axis=2)
        dense = np.zeros((len(durations), n, n, 1 + len(theta)))
        dense[:, *self.generator.entries.T] = table
        dense[:, self.generator.is_absorbing] = dense[:, self.generator.is_absorbing].round()
        build = partial(self._build_probability, durations)
        return self._create_result("transition", dense[..., 0].clip(0, 1), dense[..., 1:], build)

    def _differentiate_generator(self) -> tuple[Floats, Floats]:
        """Return the (k, N, N) matrices, and their (k, N, N, p) gradients."""
        theta, n = self.fit.estimate.values, self.generator.n_states
        term = self._rate_terms.bind(self.covariates, derivatives=True)
        table = np.concatenate([term.values(theta)[..., None], term.jacobian(theta)], axis=2)
        if not np.isfinite(table[..., 0]).all():
            raise ModelError("A fitted rate is negative or not finite at these covariates.")
        dense = np.zeros((self.row_count or 1, n, n, 1 + len(theta)))
        dense[:, *np.transpose(self.generator.edges)] = table
        dense[:, range(n), range(n)] -= dense.sum(axis=2)
        return dense[..., 0], dense[..., 1:]

    def _build_rate(self, row: int, i: int, j: int) -> ParameterFunction:
        known_values = {name: float(column[row]) for name, column in self.covariates.items()}
        expr = self.generator.build_matrix({**self.fit.source.space.fixed, **known_values})[i][j]
        return ParameterFunction(expr, (-np.inf, 0) if i == j else (0, np.inf))

    def _build_dwell_time(self, row: int, i: int) -> ParameterFunction:
        rate = self._build_rate(row, i, i).expr
        return ParameterFunction(as_expr(np.inf) if rate is ZERO else -1 / rate, (0, np.inf))

    def _build_probability(self, durations: Floats, row: int, i: int, j: int) -> ParameterFunction:
        space, theta = self.fit.source.space, self.fit.estimate.values
        covariates = {name: column[[row]] for name, column in self.covariates.items()}
        term = self._create_step_term(durations[[row]], covariates)
        weights = (self.generator.entries == (i, j)).all(axis=1)[None].astype(float)

        def differentiate(point: Floats) -> Floats:
            gradient, hessian = continuous.differentiate_term(term, point, weights)
            value = term.values(point) @ weights[0]
            return np.concatenate([value, gradient, hessian[np.tril_indices(len(point))]])

        derivatives = differentiate(theta)
        if not derivatives[1:].any():
            return ParameterFunction(as_expr(round(float(derivatives[0]), 12)), (0, 1))
        expansion = build_taylor_expansion(map(symbol, space.names), theta, derivatives)
        return ParameterFunction(call("min", call("max", expansion, 0), 1), (0, 1), differentiate)

    def _create_step_term(self, durations: Floats, covariates: Mapping[str, Floats]) -> native.Term:
        steps = Steps(durations, covariates)
        return self.generator.create_step_term(self._rate_terms, steps, derivatives=True)

    @cached_property
    def _rate_terms(self) -> Terms:
        return self.generator.compile_rates(self.fit.source.space)

    def _create_result(
        self,
        quantity: ChainQuantity,
        values: Floats,
        gradients: Floats,
        build_function: Callable[..., ParameterFunction],
    ) -> ValueWithStandardError:
        estimate = self.fit.estimate
        se = propagate_errors(gradients, estimate.cov, estimate.at_bound, CANCELLATION_TOLERANCE)
        compute = partial(self._compute_intervals, quantity, values, se, build_function)
        return ValueWithStandardError(self._label(values), self._label(se), compute)

    def _compute_intervals(
        self,
        quantity: ChainQuantity,
        values: Floats,
        se: Floats,
        build_function: Callable[..., ParameterFunction],
        level: float,
        method: str,
    ) -> "pd.DataFrame":
        intervals = (
            compute_function_interval(
                self.fit, build_function(*index), values.item(index), se.item(index), level, method
            )
            for index in np.ndindex(values.shape)
        )
        is_slow = values.size > MAX_PROFILED_ENTRIES and method == "auto"
        return compute_entry_intervals(
            self.fit,
            None if is_slow else intervals,
            values.ravel(),
            se.ravel(),
            BOUNDS_BY_QUANTITY.get(quantity, (0.0, 1.0)),
            self._get_axes(values),
            level,
            method,
        )

    def _label(self, values: Floats) -> Any:
        if self.labels is None:
            return (values if self.row_count else values[0]).copy()
        import pandas as pd

        axes = self._get_axes(values)
        columns = pd.Index(axes.pop("to"), name="to") if "to" in axes else None
        levels = pd.MultiIndex.from_product(list(axes.values()), names=list(axes))
        index = levels if len(axes) > 1 else levels.get_level_values(0)
        if columns is None:
            return pd.Series(values.ravel(), index, copy=True)
        return pd.DataFrame(values.reshape(len(index), -1), index, columns, copy=True)

    def _get_axes(self, values: Floats) -> dict[str, Sequence[Any]]:
        states = self.labels or range(self.generator.n_states)
        axes: dict[str, Sequence[Any]] = {"row": range(self.row_count)} if self.row_count else {}
        return axes | dict.fromkeys(["state"] if values.ndim == 2 else ["from", "to"], states)


def read_durations(option: str, value: Any) -> Floats:
    """Validate one length of time, or a sequence of them."""
    durations = as_numbers(value, option)
    if (
        durations.ndim > 1
        or not durations.size
        or not ((durations >= 0) & (durations < np.inf)).all()
    ):
        raise ModelError(
            f"{option} is {value!r:.60}, but must be one or more finite numbers that are at least "
            "0, in the unit of the times."
        )
    return durations
