"""A recursive estimate in progress."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from rootn._native import streams as native
from rootn.arrays import Floats, Ints
from rootn.core.estimate import Estimate
from rootn.data.chunks import ChunkHistory
from rootn.data.table import ObservationTable
from rootn.errors import DataError, EstimationError
from rootn.models.base import Model
from rootn.models.markov.hmm.contrast import HMMContrast
from rootn.models.markov.hmm.estimators.common import NonLikelihoodResult, UntabulatedObservations
from rootn.models.markov.hmm.estimators.warm_up import (
    FIRST_FIT_ROWS,
    MAX_WARM_UP_ROWS,
    MIN_WARM_UP_ROWS,
    WarmUp,
    fit_warm_up,
    is_nearly_quadratic,
)
from rootn.models.markov.hmm.fit import HMMFit
from rootn.models.markov.hmm.forecast import HMMForecast
from rootn.models.markov.hmm.specification import HMMSpecification
from rootn.results.metadata import ContrastMetadata

if TYPE_CHECKING:
    import pandas as pd

METHOD = "recursive maximum likelihood"
MAX_BATCH_ROWS = 2**16  # rows converted at a time, which bounds the memory
NO_ESTIMATE_YET = f"The first comes after {FIRST_FIT_ROWS} rows."


@dataclass(frozen=True, eq=False)
class _State:
    """Immutable, so that a chunk that raises leaves the stream unchanged."""

    recursion_state: "native.RecursiveState | None"  # None until there are parameters
    warm_up: WarmUp | None  # None once it has ended
    no_estimate_reason: str = NO_ESTIMATE_YET
    nobs: int = 0
    incomplete_row_count: int = 0
    restart_count: int = 0
    first_row: Floats | None = None  # in the layout of `Stream._to_array`
    history: ChunkHistory = field(default_factory=ChunkHistory)


def _synchronize[**P, R](method: Callable[P, R]) -> Callable[P, R]:
    """Make a method of `Stream` hold the stream's lock."""

    @wraps(method)
    def call_with_lock(self: Any, /, *arguments: Any, **keywords: Any) -> R:
        with self._lock:
            return method(self, *arguments, **keywords)

    return cast("Callable[P, R]", call_with_lock)


class Stream:
    """A recursive estimate of an `HMM`, from `RecursiveMLE.stream`. It can be pickled at any point.

    Until the rows give an estimate, `params` is the start and `se` is NaN. Threads may share a
    stream: their calls run one at a time.

    Attributes
    ----------
    model : HMM
    """

    def __init__(
        self,
        specification: HMMSpecification,
        start: Floats | None,
        forgetting: float,
        model: Model | None,
    ) -> None:
        self._specification, self._forgetting = specification, forgetting
        self.model = model  # for `fit`; None if the stream only runs over a contrast's rows
        structure = specification.structure
        self._column_count = structure.emissions.distribution.column_count
        self._covariate_names = specification.covariates
        self._max_warm_up_rows = (
            MAX_WARM_UP_ROWS if forgetting == 1 else min(MAX_WARM_UP_ROWS, 1 / (1 - forgetting))
        )
        self._lock = threading.RLock()
        self._initial_state = _State(self._create_empty_state(start), self._create_warm_up(start))
        self._state = self._initial_state

    @_synchronize
    def update(self, chunk: Any, covariates: Any = None, *, freq: Any = None) -> Self:
        """Add the next rows. If this raises, the stream is unchanged.

        Parameters
        ----------
        chunk : array_like, Series, DataFrame or scalar
            Any number of rows, or one value. NaN and None are missing values.
        covariates : DataFrame or mapping, optional
            A column for each covariate, with one row per row of `chunk`.
        freq : str, float or timedelta, optional
            As for `HMM.fit`. It also applies to later chunks. By default, the grid of dated chunks
            is inferred from the first rows of the stream.

        Returns
        -------
        Stream
            This stream, so that calls can be chained.

        Raises
        ------
        DataError
            If a value is invalid or impossible, or the chunk's dates overlap earlier ones.
        """
        if hasattr(chunk, "__len__") and getattr(chunk, "shape", None) != () and not len(chunk):
            return self
        is_array = isinstance(chunk, list | tuple | np.ndarray)
        if chunk is None or chunk is np.ma.masked:
            chunk = np.full((1, self._column_count), np.nan)
        elif np.isscalar(chunk) or getattr(chunk, "ndim", 1) == 0:
            chunk = [np.asarray(chunk).item()]
        elif is_array and self._column_count > 1 and np.isscalar(chunk[0]):
            chunk = [chunk]
        history = self._state.history
        rows = self._specification.read_rows(
            chunk, covariates=covariates, freq=freq, previous_reading=history.reading
        )
        history, rows, is_replay = history.append(rows, freq)
        self._specification.create_observations(rows)  # validates the values and the covariates
        self._process_rows(self._initial_state if is_replay else self._state, rows, history)
        return self

    @property
    @_synchronize
    def params(self) -> "pd.Series":
        """The current estimates, by parameter name."""
        return self._specification.space.to_series(self._estimate.values, "estimate")

    @property
    @_synchronize
    def se(self) -> "pd.Series":
        """The standard errors; NaN before the first estimate, and for a parameter on a bound."""
        return self._specification.space.to_series(self._estimate.standard_errors, "se")

    @property
    @_synchronize
    def cov(self) -> "pd.DataFrame":
        """The covariance matrix of the estimates."""
        return self._specification.space.to_frame(self._estimate.masked_cov)

    @property
    def nobs(self) -> int:
        """The number of rows so far that have a value."""
        return self._state.nobs

    @property
    def states(self) -> Floats:
        """The probability of each state at the latest row, given the rows so far.

        Raises
        ------
        EstimationError
            If there is neither a start nor an estimate.
        DataError
            If there are no rows yet.
        """
        recursion_state = self._state.recursion_state
        if recursion_state is None:
            raise EstimationError(
                f"The stream has no start and no estimate. {self._state.no_estimate_reason}"
            )
        if not len(recursion_state["distribution"]):
            raise DataError("The stream has had no rows yet. Give it some with update(chunk).")
        return np.array(recursion_state["distribution"])

    @_synchronize
    def forecast(self, steps: int, covariates: Any = None) -> HMMForecast:
        """Forecast the next rows at the current estimate.

        Parameters
        ----------
        steps : int
            The number of rows to forecast.
        covariates : DataFrame or mapping, optional
            The covariates of those rows.

        Returns
        -------
        HMMForecast

        Raises
        ------
        EstimationError, DataError
            As for `states`.
        """
        probabilities, theta = self.states, self._estimate.values
        return HMMForecast(self._specification, theta[None], [probabilities], steps, covariates)

    @_synchronize
    def fit(self) -> HMMFit:
        """Return the current estimate as a fit without data.

        Returns
        -------
        HMMFit
            It can be summarised, saved, and applied to new data.

        Raises
        ------
        EstimationError
            If there is no estimate yet.
        """
        state, transition_names = self._state, self._specification.structure.transitions.columns
        if not self._has_estimate(state) or state.first_row is None:
            raise EstimationError(f"The stream has no estimate yet. {state.no_estimate_reason}")
        first_covariates = dict(
            zip(self._covariate_names, state.first_row[self._column_count :].tolist(), strict=False)
        )
        details = {
            "sequences": 1,
            "time_reading": state.history.reading,
            "gaps": state.incomplete_row_count,
            "first": {z: first_covariates[z] for z in transition_names},
        }
        source = ContrastMetadata(
            self.model, self._specification.space, state.nobs, None, False, details
        )
        return HMMFit(self._estimate, source, forecast_origin=self.states)

    def _estimate_from(self, rows: ObservationTable) -> Estimate:
        """Return the estimate from a complete data set, even if it ends during the warm-up."""
        self._process_rows(self._state, rows, self._state.history)
        if not self._has_estimate(self._state) and self._state.warm_up:
            self._set_state(self._refit(self._state, self._state.warm_up, is_final=True))
        if not self._has_estimate(self._state):
            raise EstimationError(self._state.no_estimate_reason)
        return self._estimate

    @_synchronize
    def __repr__(self) -> str:
        if self._has_estimate(self._state):
            return repr(self.fit())
        reason = self._state.no_estimate_reason
        return f"<stream of {self.nobs:,} observations, with no estimate. {reason}>"

    @_synchronize
    def __getstate__(self) -> dict[str, Any]:
        omitted = "_estimate", "_first_row_recursion", "_specification", "_lock"
        return {name: value for name, value in self.__dict__.items() if name not in omitted}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(
            state, _specification=state["model"]._specification, _lock=threading.RLock()
        )

    @cached_property
    def _estimate(self) -> Estimate:
        state, p = self._state, len(self._specification.space)
        if state.recursion_state is not None and self._has_estimate(state):
            recursion = self._first_row_recursion
            theta, cov, at_bound, is_sandwich = recursion.estimate(state.recursion_state)
        else:
            theta = (
                np.full(p, np.nan)
                if state.recursion_state is None
                else state.recursion_state["theta"]
            )
            cov, at_bound, is_sandwich = np.full((p, p), np.nan), np.zeros(p, dtype=bool), False
        notes = []
        if self._forgetting < 1:
            notes.append(f"It is based on about the last {1 / (1 - self._forgetting):,.0f} rows.")
        if state.restart_count:
            notes.append(f"It restarted after {state.restart_count} abrupt change(s).")
        return Estimate(
            METHOD,
            theta,
            cov,
            "sandwich" if is_sandwich else "outer-product",
            at_bound,
            np.nan,
            notes=notes,
            estimator_result=NonLikelihoodResult(),
        )

    @cached_property
    def _first_row_recursion(self) -> native.RecursiveEstimator:
        """A recursion for the operations that read no rows."""
        assert self._state.first_row is not None
        return self._create_recursion(self._state.first_row[None])

    def _set_state(self, state: _State) -> None:
        self._state = state
        self.__dict__.pop("_estimate", None)

    def _process_rows(self, state: _State, rows: ObservationTable, history: ChunkHistory) -> None:
        """Process validated rows from `state`. The stream changes only if all of them succeed."""
        starts = rows.offsets[state.first_row is not None : -1]
        position = 0
        while position < len(rows):
            count = min(MAX_BATCH_ROWS, len(rows) - position)
            if warm_up := state.warm_up:
                next_fit_size, buffered_count = warm_up.next_fit_size, len(warm_up.table)
                # The fits are independent, so skip any that a later one in this chunk replaces.
                while (
                    next_fit_size < min(MIN_WARM_UP_ROWS, self._max_warm_up_rows)
                    and 2 * next_fit_size <= buffered_count + len(rows) - position
                ):
                    next_fit_size *= 2
                count = min(count, next_fit_size - buffered_count)
                table = self._to_array(rows, starts, position, count)
                warm_up = WarmUp(np.vstack([warm_up.table, table]), warm_up.start, next_fit_size)
                state = replace(state, warm_up=warm_up)
            else:
                table = self._to_array(rows, starts, position, count)
            if state.first_row is None:
                state = replace(state, first_row=table[0].copy())
            try:
                if warm_up and len(warm_up.table) == warm_up.next_fit_size:
                    state = self._refit(state, warm_up)
                else:
                    state, count = self._advance(state, table)
            except _ImpossibleRowError as error:
                row = position + count - error.rows_from_end
                row_label = rows.format_row_label(row) if row >= 0 else "an earlier row"
                raise DataError(
                    f"The data at {row_label} is impossible or undefined at "
                    f"{self._specification.space.format_point(error.theta)}. Mark it as missing, "
                    "or use another start or model."
                ) from None
            position += count
        is_missing = np.zeros((0, 1), dtype=bool) if rows.is_finite else np.isnan(rows.values)
        nobs = state.nobs + len(rows) - int(is_missing.all(axis=1).sum())
        incomplete_row_count = state.incomplete_row_count + int(is_missing.any(axis=1).sum())
        self._set_state(
            replace(state, nobs=nobs, incomplete_row_count=incomplete_row_count, history=history)
        )

    def _advance(self, state: _State, table: Floats) -> tuple[_State, int]:
        """Run to the end of `table`, or to an abrupt change. Also return the rows used."""
        recursion_state, position = state.recursion_state, 0
        while recursion_state is not None and position < len(table):
            recursion_state, count, has_detected_change = self._run_recursion(
                recursion_state, table[position:]
            )
            position += count
            if has_detected_change and not state.warm_up:
                warm_up = self._create_warm_up(recursion_state["theta"])
                state = replace(state, warm_up=warm_up, restart_count=state.restart_count + 1)
                return replace(state, recursion_state=recursion_state), position
        return replace(state, recursion_state=recursion_state), len(table)

    def _refit(self, state: _State, warm_up: WarmUp, is_final: bool = False) -> _State:
        """Restart the recursion from a fit of the buffer. If `is_final`, a failure raises."""
        table, is_full = warm_up.table, warm_up.next_fit_size >= self._max_warm_up_rows
        extended = warm_up._replace(next_fit_size=2 * warm_up.next_fit_size)
        try:
            contrast = HMMContrast(
                self._specification,
                self._specification.create_observations(self._from_array(table)),
            )
            contrast.validate_for_fitting()
            estimate = fit_warm_up(contrast, warm_up.start)
        except (DataError, EstimationError) as error:
            if is_final:
                raise
            start_state = self._create_empty_state(warm_up.start)
            recursion_state = (
                None if start_state is None else self._run_recursion(start_state, table)[0]
            )
            next_warm_up = self._create_warm_up(warm_up.start) if is_full else extended
            return replace(
                state,
                recursion_state=recursion_state,
                warm_up=next_warm_up,
                no_estimate_reason=str(error),
            )
        empty_state = native.create_initial_state(estimate.values, self._specification.n_states)
        recursion_state = self._create_recursion(table[:1]).release(
            self._run_recursion(empty_state, table)[0]
        )
        is_finished = is_full or (
            warm_up.next_fit_size >= MIN_WARM_UP_ROWS and is_nearly_quadratic(contrast, estimate)
        )
        return replace(
            state, recursion_state=recursion_state, warm_up=None if is_finished else extended
        )

    def _run_recursion(
        self, recursion_state: "native.RecursiveState", table: Floats
    ) -> "tuple[native.RecursiveState, int, bool]":
        """Return the new state, the number of rows used, and whether a change was detected."""
        if table[0, -1]:  # a new sequence, so the filter restarts
            recursion_state = recursion_state | {"distribution": np.empty(0)}
        recursion_state, count, stop = self._create_recursion(table).run(recursion_state)
        if stop == "impossible":
            raise _ImpossibleRowError(len(table) - count, recursion_state["theta"])
        return recursion_state, count, stop == "change_detected"

    def _create_recursion(self, table: Floats) -> native.RecursiveEstimator:
        structure = self._specification.structure
        data = UntabulatedObservations(
            self._specification, self._from_array(table), not (structure.initial and table[0, -1])
        )
        chain = structure.create_chain(data, True)
        incoming_transitions = structure.bind_transitions(data.transition_covariates, True)
        return native.RecursiveEstimator(
            chain, incoming_transitions, self._specification.space.feasible_set, self._forgetting
        )

    def _to_array(self, rows: ObservationTable, starts: Ints, begin: int, count: int) -> Floats:
        """Return `count` rows as columns of values, of covariates, and of sequence-start flags."""
        selection = slice(begin, begin + count)
        table = np.zeros((count, self._column_count + len(self._covariate_names) + 1), order="F")
        table[:, : self._column_count] = rows.values[selection]
        for k, name in enumerate(self._covariate_names, self._column_count):
            table[:, k] = rows.covariates[name][selection]
        table[starts[(begin <= starts) & (starts < begin + count)] - begin, -1] = 1
        return table

    def _from_array(self, table: Floats) -> ObservationTable:
        """Invert `_to_array`."""
        table = np.asfortranarray(table)
        covariates = dict(zip(self._covariate_names, table.T[self._column_count :], strict=False))
        offsets = np.concatenate([[0], np.flatnonzero(table[1:, -1]) + 1, [len(table)]])
        return ObservationTable(table[:, : self._column_count], covariates, offsets)

    def _create_empty_state(self, theta: Floats | None) -> "native.RecursiveState | None":
        return (
            None
            if theta is None
            else native.create_initial_state(theta, self._specification.n_states)
        )

    def _create_warm_up(self, start: Floats | None) -> WarmUp:
        return WarmUp(np.empty((0, self._column_count + len(self._covariate_names) + 1)), start)

    @staticmethod
    def _has_estimate(state: _State) -> bool:
        return state.recursion_state is not None and state.recursion_state["first"] > 0


class _ImpossibleRowError(Exception):
    """A row has no density at `theta`. It is `rows_from_end` rows before the end of its table."""

    def __init__(self, rows_from_end: int, theta: Floats) -> None:
        self.rows_from_end, self.theta = rows_from_end, theta
