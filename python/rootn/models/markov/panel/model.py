"""The multi-state model for panel data."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Unpack, cast

import numpy as np

from rootn.arrays import Floats, Ints, Seed
from rootn.data.conversion import as_labels, as_numbers
from rootn.data.design import Design, is_design_formula
from rootn.data.reader import read_covariates, read_table
from rootn.data.selection import find_covariate, read_covariate_frame
from rootn.data.table import ObservationTable
from rootn.errors import DataError, ModelError
from rootn.estimators.base import Estimator
from rootn.estimators.contrast import Contrast
from rootn.models.base import Model, resolve_designs
from rootn.models.markov.continuous_transitions import RateDeclaration
from rootn.models.markov.panel.contrast import PanelContrast
from rootn.models.markov.panel.fit import MultiStateFit, PanelOptions
from rootn.models.markov.panel.mixed import MixedMultiStateFit, PanelLikelihood
from rootn.models.markov.panel.simulation import simulate_panel
from rootn.models.markov.panel.specification import (
    MultiStateSpecification,
    declare_multistate,
    read_rate_formulas,
)
from rootn.models.markov.panel.states import States, read_pairs
from rootn.models.mixed.groups import find_group_column, read_labels
from rootn.models.mixed.model import AcceptsRandomEffects, MixedModel
from rootn.models.mixed.sequences import select_table_sequences
from rootn.results.fits import Fits
from rootn.serialization import register
from rootn.serialization.registry import ANY_FIELD
from rootn.validation import MAX_OUTPUT_SIZE, create_generator, validate_integer, validate_names

if TYPE_CHECKING:
    from concurrent.futures import Executor

    import pandas as pd

MAX_SIMULATED_ROWS = MAX_OUTPUT_SIZE // 16  # a row takes about this many numbers while it is built


@register(
    "hmm.MultiState",
    "transitions",
    "exact",
    "misclassification",
    "rates",
    "censored",
    "initial",
    "covariates",
    "bounds",
    "fixed",
    "design",
)
@resolve_designs
class MultiState(AcceptsRandomEffects, Model[MultiStateFit["MultiState"]]):
    """A Markov chain in continuous time, whose state is seen at each subject's irregular visits.

    The parameter `Q[i,j]` is the rate of moving from state i to state j, and `E[i,j]` is the
    probability that the true state i is recorded as j.

    Parameters
    ----------
    transitions : sequence of pairs
        The allowed (from, to) transitions. A state's label is text or a number.
    exact : sequence, optional
        The states whose every entry is recorded at its exact time, such as death.
    misclassification : sequence of pairs, optional
        The (true, observed) errors that can occur.
    rates : mapping or str, optional
        A formula by (from, to), or one for all transitions: a design formula such as "~ sex + age"
        for the rate's logarithm, or an ordinary one such as "a*exp(b*age)" for the rate. A row's
        covariates apply until the subject's next row.
    censored : mapping, optional
        Observed values that stand for one of several states, such as {"alive": [1, 2]}.
    initial : {"observed", "estimate"}
        "observed" conditions on each subject's first state, and takes it as free of error.
        "estimate" fits its distribution, so that it can be misclassified or censored.
    covariates : sequence of str, optional
        The names in ordinary formulas that are observed columns.
    bounds : mapping, optional
        (lower, upper) by parameter name, with None for no limit.
    fixed : mapping, optional
        Known values by parameter name.
    random : mapping, optional
        Makes names in `rates` normal random effects with mean 0: {"u": "centre"} gives each label
        of the column `centre` its own `u`. The result is a `MixedModel`.
    design : optional
        The levels and knots of the design formulas. `fit` and `resolve` set it.

    Raises
    ------
    ModelError
        If an option is invalid, or names a state that is not in `transitions`.

    Examples
    --------
    >>> model = rn.MultiState([("well", "ill"), ("ill", "dead")], exact=["dead"])
    >>> model.parameters
    ['Q[well,ill]', 'Q[ill,dead]']
    >>> panel = model.simulate([0.2, 0.5], 5000, seed=0, times=range(8))
    >>> fit = model.fit(panel, times="time", sequences="subject")
    >>> fit.params.round(1).tolist()
    [0.2, 0.5]
    """

    _specification: MultiStateSpecification
    _fit_type = MultiStateFit
    _options_type = PanelOptions
    _data_kind = "series"

    if TYPE_CHECKING:

        def contrast(
            self, data: Any, **options: Unpack[PanelOptions]
        ) -> Contrast[MultiStateFit[MultiState]]: ...
        def fit(
            self, data: Any, estimator: Estimator | None = None, **options: Unpack[PanelOptions]
        ) -> MultiStateFit[MultiState]: ...
        def fit_many(
            self,
            datasets: Any,
            estimator: Estimator | None = None,
            *,
            executor: "Executor | None" = None,
            **options: Unpack[PanelOptions],
        ) -> Fits[MultiStateFit[MultiState]]: ...

    def __init__(
        self,
        transitions: Sequence[tuple[Any, Any]],
        exact: Sequence[Any] | None = None,
        misclassification: Sequence[tuple[Any, Any]] | None = None,
        rates: Mapping[tuple[Any, Any], str | float] | str | None = None,
        *,
        censored: Mapping[Any, Sequence[Any]] | None = None,
        initial: str = "observed",
        covariates: Sequence[str] | None = None,
        bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
        fixed: Mapping[str, float] | None = None,
        random: Mapping[str, str] | None = None,
        design: Design | None = None,
    ) -> None:
        pairs = read_pairs("transitions", transitions)
        formulas = read_rate_formulas(rates, pairs).values()
        self._design = Design.declare(filter(is_design_formula, formulas), design)
        self._states = States(pairs, censored)
        arguments: dict[str, Any] = {
            "transitions": pairs,
            "exact": exact,
            "misclassification": misclassification,
            "rates": rates,
            "censored": censored,
            "initial": initial,
            "covariates": covariates,
            "bounds": bounds,
            "fixed": fixed,
        }
        if self._design.is_resolved:
            self._specification, arguments = declare_multistate(**arguments, design=self._design)
        else:
            arguments = deepcopy(arguments)
        super().__init__(**arguments)

    @property
    def states(self) -> list[Any]:
        """The labels: numbers in increasing order, and text in order of first appearance."""
        return list(self._states.labels)

    def simulate(
        self,
        params: Any,
        n: int | None = None,
        seed: Seed = None,
        *,
        times: Any = None,
        sequences: Any = None,
        first_states: Any = None,
        covariates: Any = None,
        return_states: bool = False,
    ) -> Any:
        """Simulate a panel.

        A subject is followed until the last visit, or until seen in an absorbing state. Each entry
        into an exact state adds a row.

        Parameters
        ----------
        params : mapping or array_like
            The parameters' values. A table of k rows gives a list of k panels.
        n : int, optional
            The number of subjects, who all have their visits at `times`.
        seed : int or numpy.random.Generator, optional
        times : array_like
            The times of the visits, as numbers.
        sequences : array_like, optional
            Instead of `n`: the subject of each of the `times`.
        first_states : label or array_like, optional
            One for all subjects, or one for each. By default it is drawn if `initial` is
            "estimate", and is otherwise the first state that `transitions` lists.
        covariates : DataFrame or mapping, optional
            A value for each of the n subjects or, with `sequences`, for each of the `times`.
        return_states : bool
            Whether to add the column `true_state`.

        Returns
        -------
        pandas.DataFrame
            With the columns `subject`, `time` and `state`, and those of the covariates.

        Raises
        ------
        ModelError
            If `times` is missing, or a parameter is outside its range.
        """
        theta, rng = self._space.read_feasible_values(params), create_generator(seed)
        visits, source_rows = self._read_visits(n, times, sequences, covariates)
        states = self._read_first_states(first_states, len(visits.offsets) - 1)
        frames = [
            self._simulate_frame(row, visits, states, (covariates, source_rows), rng, return_states)
            for row in np.atleast_2d(theta)
        ]
        return frames[0] if theta.ndim == 1 else frames

    def _simulate_frame(
        self,
        theta: Floats,
        visits: ObservationTable,
        first_states: Ints | None,
        source: tuple[Any, Ints],  # the user's covariates, and the row of them that each visit has
        rng: np.random.Generator,
        return_states: bool,
    ) -> "pd.DataFrame":
        table, states, rows = simulate_panel(self._specification, theta, visits, first_states, rng)
        frame = self._create_frame(table, source[0], source[1][rows])
        return frame.assign(true_state=self._states.values[states]) if return_states else frame

    def _declare_rates(self) -> RateDeclaration:
        """Describe the chain for an `HMM` that has this model as its `transition`."""
        arguments, count = self._arguments, len(self.states)
        others = arguments.keys() - {"transitions", "rates", "covariates", "design"}
        if self.states != list(range(count)) or any(arguments[k] != "observed" for k in others):
            raise ModelError(
                "As the transition of an HMM, a MultiState must number its states from 0, and can "
                "have only transitions, rates and covariates."
            )
        pairs: Any = arguments["transitions"]
        formulas = read_rate_formulas(arguments.get("rates"), pairs)
        covariates = validate_names("covariates", arguments.get("covariates"))
        return RateDeclaration(self, pairs, formulas, covariates)

    def _create_contrast(self, data: Any, **options: Any) -> PanelContrast:
        return PanelContrast(self._specification, self._specification.read_data(data, **options))

    @property
    def _covariate_names(self) -> Sequence[str]:
        return self._design.find_sources(self._specification.generator.columns)

    def _read_design_rows(
        self, data: Any, time_unit: Any = None, **options: Any
    ) -> ObservationTable:
        names = validate_names("covariates", self._arguments.get("covariates"))
        return read_table(
            data,
            ["state"],
            names,
            design=self._design,
            convert=self._states.encode,
            allow_ties=True,
            **options,
        )

    def _simulate_datasets(
        self, theta: Floats, n: int, count: int, seed: Seed, **options: Any
    ) -> tuple[Sequence[Any], dict[str, Any]]:
        """The simulated frames have their own times, subjects and covariates."""
        frames, _ = super()._simulate_datasets(theta, n, count, seed, **options)
        return frames, {"times": "time", "sequences": "subject"}

    def _read_visits(
        self, n: Any, times: Any, sequences: Any, covariates: Any
    ) -> tuple[ObservationTable, Ints]:
        """Return the sorted visits, and the row of `covariates` that each has."""
        if times is None or (n is None and sequences is None):
            raise ModelError("Give times=, and either n subjects or the sequences= of the times.")
        times = as_numbers(times, "times").reshape(-1)
        rows = np.arange(len(times))
        if sequences is None:
            n = validate_integer("n", n, maximum=MAX_SIMULATED_ROWS // max(len(times), 1))
            rows = sequences = np.repeat(np.arange(n), len(times))
            times = np.tile(times, n)
        labels = as_labels(sequences, "sequences")
        table = read_table(np.zeros(len(times)), ["state"], times=times, sequences=labels)
        if n not in (None, count := len(table.offsets) - 1):
            raise ModelError(f"n is {n!r}, but sequences has {count} subjects.")
        if table.original_positions is not None:
            times, rows = times[table.original_positions], rows[table.original_positions]
        names = self._specification.generator.columns
        columns = read_covariates(covariates, names, int(rows.max()) + 1, self._design)
        return replace(
            table, times=times, covariates={k: z[rows] for k, z in columns.items()}
        ), rows

    def _read_first_states(self, first_states: Any, count: int) -> Ints | None:
        specification = self._specification
        if first_states is None:
            return (
                None
                if specification.initial
                else np.full(count, specification.generator.edges[0][0])
            )
        codes = specification.states.encode(first_states, "first_states").reshape(-1)
        if len(codes) not in (1, count) or not (codes < len(specification.states)).all():
            raise DataError(f"first_states must be one state, or one for each of {count} subjects.")
        return np.resize(codes, count).astype(int)

    def _create_frame(self, table: ObservationTable, covariates: Any, rows: Ints) -> "pd.DataFrame":
        """Tabulate a simulated panel, with those `rows` of the user's covariates."""
        import pandas as pd

        columns = {
            "subject": pd.Index(table.sequence_keys).repeat(np.diff(table.offsets)),
            "time": table.times,
            "state": self._states.values[table.values[:, 0].astype(int)],
        }
        for name in self._covariate_names:
            column = find_covariate(name, read_covariate_frame(covariates)).column
            values = (
                column.array if isinstance(column, pd.Series) else as_labels(column, name).ravel()
            )
            columns.setdefault(name, values[rows % len(values)])
        return pd.DataFrame(columns)


@register("hmm.MixedMultiState", ANY_FIELD)
@resolve_designs
class MixedMultiState(MixedModel):
    """A `MultiState` with `random=`."""

    _family, _likelihood_type = MultiState, PanelLikelihood
    _fit_type, _options_type = MixedMultiStateFit, PanelOptions

    def simulate(  # type: ignore[override]
        self,
        params: Any,
        n: int | None = None,
        seed: Seed = None,
        *,
        times: Any = None,
        sequences: Any = None,
        first_states: Any = None,
        covariates: Any = None,
        return_states: bool = False,
    ) -> Any:
        """Simulate a panel as `MultiState.simulate` does, with new effects for each group.

        The groups are a column of `covariates`, or else the subjects. The result has that column.
        """
        import pandas as pd

        family, name = cast(MultiState, self._conditional), self._effects.group_name
        theta, rng = self._space.read_feasible_values(params), create_generator(seed)
        visits, source_rows = family._read_visits(n, times, sequences, covariates)
        states = family._read_first_states(first_states, len(visits.offsets) - 1)
        groups, keys = np.arange(len(visits.offsets) - 1), visits.sequence_keys
        if (column := find_group_column(name, None, covariates)) is not None:
            codes, keys = read_labels(name, column, int(source_rows.max()) + 1)
            groups = codes[source_rows[visits.offsets[:-1]]]
        frames = []
        for row in np.atleast_2d(theta):
            effects, parts = self._specification.draw_effects(row, int(groups.max()) + 1, rng), []
            for group in np.unique(groups).tolist():
                subjects = np.flatnonzero(groups == group)
                own_visits, own_rows = select_table_sequences(visits, subjects)
                frame = family._simulate_frame(
                    self._specification.insert_effects(row, effects[group]),
                    own_visits,
                    None if states is None else states[subjects],
                    (covariates, source_rows[own_rows]),
                    rng,
                    return_states,
                )
                parts.append(frame.assign(**{name: cast(Sequence[Any], keys)[group]}))
            frames.append(pd.concat(parts, ignore_index=True))
        return frames[0] if theta.ndim == 1 else frames

    def _simulate_datasets(
        self, theta: Floats, n: int, count: int, seed: Seed, **options: Any
    ) -> tuple[Sequence[Any], dict[str, Any]]:
        frames, _ = super()._simulate_datasets(theta, n, count, seed, **options)
        return frames, {"times": "time", "sequences": "subject"}
