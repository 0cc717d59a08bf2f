"""Combines emissions, transitions and an initial distribution into a space and a C++ chain."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from rootn._native import continuous, large
from rootn._native import hmm as native
from rootn.arrays import Floats, Ints
from rootn.core.large import create_large_kernel, has_simple_constraints
from rootn.distributions.matrix_form import MatrixEmission
from rootn.distributions.space import declare_space
from rootn.errors import ModelError
from rootn.formula import ZERO, Expr, call, less, substitute, symbol, where
from rootn.formula.structure import find_nonzero_names
from rootn.immutable import Immutable
from rootn.models.markov.continuous_transitions import StepTerms
from rootn.models.markov.discrete.emissions import Emissions, get_order_keys
from rootn.models.markov.discrete.observations import KNOWN_STATE, Observations
from rootn.models.markov.linear_forms import (
    constrain_nonnegative,
    find_linear_forms,
)
from rootn.models.markov.permutations import StatePermutations
from rootn.models.markov.probability_terms import ProbabilityTerms
from rootn.models.markov.space import IndexedParameterSpace, expand_bounds
from rootn.models.markov.terms import TermInstance, Terms, TermTemplate
from rootn.models.markov.transitions import PlainRow, ProbabilityRow, Transitions, build_initial_row

# Above these sizes, building the derivatives and solving with the Hessian take seconds.
MAX_NEWTON_MATRIX_PARAMETERS = 150  # if every M-step has a closed form
MAX_NEWTON_PARAMETERS = 300
MAX_FORMULA_EMISSION_PARAMETERS = 40  # of one state
MAX_FORMULA_STATES = 12  # for the values of free transitions


class ChainStructure(Immutable):
    """The parts of a chain. `initial` is None for the stationary distribution."""

    def __init__(
        self,
        emissions: Emissions,
        transitions: Transitions,
        initial: ProbabilityRow | None,
        bounds: Any,
        fixed: Mapping[str, float],
        order_by: str | None,
    ) -> None:
        self.emissions, self.transitions, self.initial = emissions, transitions, initial
        self.n_states, self._order_by = emissions.n_states, order_by
        self._rows = [*transitions.rows, initial] if initial else transitions.rows
        self.names = tuple(
            dict.fromkeys([*emissions.names, *(k for r in self._rows for k in r.names)])
        )
        self.bounds = expand_bounds(bounds, self.names)
        self.space = self._declare_space(fixed)
        self._fixed = fixed

    def replace_initial(self, initial: str | list[Any]) -> ChainStructure:
        """Return a copy with another option `initial`, and none of the old one's constraints."""
        bounds, fixed = (
            {name: value for name, value in values.items() if not name.startswith("initial")}
            for values in (self.bounds, self._fixed)
        )
        row = None if initial == "stationary" else build_initial_row(initial, self.n_states, fixed)
        return ChainStructure(self.emissions, self.transitions, row, bounds, fixed, self._order_by)

    def replace_emissions(self, emissions: Emissions) -> ChainStructure:
        """Return a copy with other emissions, no bounds, and none of the old ones' fixed values."""
        removed = set(self.emissions.names).difference(*(row.names for row in self._rows))
        fixed = {name: value for name, value in self._fixed.items() if name not in removed}
        return ChainStructure(emissions, self.transitions, self.initial, None, fixed, None)

    def replace_transitions(self, transitions: Transitions) -> ChainStructure:
        """Return a copy with other transitions, and none of the old ones' constraints."""
        kept = {*self.emissions.names, *(self.initial.names if self.initial else ())}
        bounds, fixed = (
            {name: value for name, value in values.items() if name in kept}
            for values in (self.bounds, self._fixed)
        )
        return ChainStructure(
            self.emissions, transitions, self.initial, bounds, fixed, self._order_by
        )

    def _declare_space(self, fixed: Mapping[str, float]) -> IndexedParameterSpace:
        implied: dict[str, tuple[float, float, Sequence[str]]] = {}
        for row in self._rows:
            implied |= {name: (value, 0.0, ()) for name, value in row.constants.items()}
            implied |= {
                name: (1.0, -1.0, other_names) for name, other_names in row.complement.items()
            }
        implied |= self.emissions.get_implied_parameters()
        all_names = set(self.names)
        fixed_values = {
            k: v
            for k, v in fixed.items()
            if k in all_names or k not in self.transitions.constant_names
        }
        for name in fixed_values.keys() & implied.keys() - all_names:
            raise ModelError(f"{name} follows from the other entries, so fix those instead.")
        distributions = [distribution._symbolic for distribution in self.emissions.distributions]
        space = declare_space(
            distributions, self.names, self.bounds, fixed_values, self.emissions.name_maps
        )
        nonnegative_exprs = [
            substitute(expr, fixed_values)
            for row in self._rows
            if not isinstance(row, PlainRow)
            for expr in row.nonnegative_exprs
        ]
        forms = [f for row in self._rows if isinstance(row, PlainRow) for f in row.linear_forms]
        space = constrain_nonnegative(space, forms + find_linear_forms(nonnegative_exprs, space))
        is_scale = space.is_scale | space.get_mask(find_nonzero_names(nonnegative_exprs))
        limit_names = {*space.limit_names, *(k for row in self._rows for k in row.limit_names)}
        return IndexedParameterSpace(
            space.names,
            space.lower,
            space.upper,
            is_scale,
            space.dense_inequalities,
            fixed_values,
            implied,
            limit_names=tuple(name for name in space.names if name in limit_names),
            simplices=space.simplices,
        )

    @cached_property
    def has_wide_emissions(self) -> bool:
        """Whether each state's distribution is a matrix form that would be a large graph."""
        forms = self.emissions.matrix_forms
        is_wide = len(self.emissions.name_maps[0]) > MAX_FORMULA_EMISSION_PARAMETERS
        return bool(forms) and (is_wide or forms[0].has_no_graph)

    @cached_property
    def is_large(self) -> bool:
        """Whether EM and L-BFGS fit the chain, in place of Newton's method."""
        has_closed_form = self.emissions.matrix_forms and self._transition_rows.is_plain
        max_count = MAX_NEWTON_MATRIX_PARAMETERS if has_closed_form else MAX_NEWTON_PARAMETERS
        is_over_limit = len(self.space) > max_count or self.has_wide_emissions
        return (
            is_over_limit and not self.transitions.generator and has_simple_constraints(self.space)
        )

    @cached_property
    def permutations(self) -> StatePermutations:
        exprs_by_states: dict[tuple[int, ...], Any] = {
            (j,): self.emissions.get_state_exprs(j) for j in range(self.n_states)
        }
        for i, row in enumerate(self.transitions.rows):
            exprs_by_states |= {(i, j): exprs for j, exprs in row.exprs_by_target.items()}
        if self.initial:
            exprs_by_states |= {(-1, j): exprs for j, exprs in self.initial.exprs_by_target.items()}
        return StatePermutations(
            self.space, exprs_by_states, [list(m.values()) for m in self.emissions.name_maps]
        )

    def get_order_key(self) -> Expr | None:
        """Return what `order_by` names in the first state's distribution, if it was given."""
        return (
            get_order_keys(self.emissions.distribution).get(self._order_by)
            if self._order_by
            else None
        )

    def find_angles(self) -> list[str]:
        """Return the emissions' parameters in which the model has period 2π."""
        angles = {
            name
            for distribution in self.emissions.symbolic_distributions
            for name in distribution.find_angles(distribution.names & {*self.space.names})
        }
        return sorted(angles - {name for row in self._rows for name in row.names})

    @cached_property
    def search_hints(self) -> native.SearchHints:
        """What the C++ search needs to generate starts and to number the states."""
        return self._create_search_hints(())

    def create_likelihood(
        self, data: Observations, chain: native.Chain | None = None
    ) -> native.ChainContrast:
        """Create the C++ contrast. It does not renumber the states that `data` labels."""
        chain, labels = chain or self.create_chain(data, derivatives=True), data.known_states
        hints = (
            self.search_hints if labels is None else self._create_search_hints({*np.unique(labels)})
        )
        if self.transitions.generator:
            return continuous.create_likelihood(chain, hints)
        return native.Likelihood(chain, hints)

    def _create_search_hints(self, labelled_states: Collection[int]) -> native.SearchHints:
        is_wrapped = self.space.get_mask(self.find_angles() - self.bounds.keys())
        return native.SearchHints(
            len(self.emissions.column_symbols),
            self._solve_uniform_rows(),
            self.permutations.get_adjacent_swaps(labelled_states),
            np.flatnonzero(is_wrapped).tolist(),
            any(None in d._symbolic.build_means() for d in set(self.emissions.distributions)),
            self.emissions.list_mixture_components(self.space),
        )

    def _solve_uniform_rows(self) -> Floats:
        """Return parameters that make each row of linear formulas nearly uniform, or NaN."""
        theta, space = np.full(len(self.space), np.nan), self.space
        rows = [row for row in self._rows if not row.term.template.are_updates_exact]
        pairs = [
            (f, 1 / len(r.targets))
            for r in rows
            for f in find_linear_forms(r.nonnegative_exprs, space)
        ]
        if pairs:
            matrix = np.array([[form[1].get(name, 0) for name in space.names] for form, _ in pairs])
            is_used = matrix.any(axis=0)
            targets = [target - form[0] for form, target in pairs]
            theta[is_used] = np.linalg.lstsq(matrix[:, is_used], targets, rcond=None)[0]
        return np.where((space.lower < theta) & (theta < space.upper), theta, np.nan)

    def create_chain(self, data: Observations, derivatives: bool = False) -> native.Chain:
        """Create the C++ chain for `data`."""
        if data.known_states is not None and (self.is_large or self.has_wide_emissions):
            raise ModelError(
                f"known_states= needs a model that is fitted with its Hessian, but this one has "
                f"{len(self.space):,} parameters. Put -inf in log_emissions= for the other states."
            )
        if self.has_wide_emissions and not derivatives:
            emission = self._matrix_emission.bind(large.RowTable(data.rows.values))
        else:
            terms = self._get_emission_terms(data)
            emission = terms.bind(data.columns, derivatives, data.codes, data.shifts)
        return self._assemble_chain(
            emission,
            data.transition_covariates,
            data.rows.offsets,
            partial(self._bind_probabilities, derivatives=derivatives),
        )

    def create_large_kernel(self, data: Observations) -> large.LargeLikelihood:
        """Create the likelihood that needs no second derivatives."""
        rows, category_count = large.RowTable(data.rows.values), 0
        if self.emissions.matrix_forms:
            emission = self._matrix_emission.bind(rows)
            category_count = self._matrix_emission.category_count
        else:
            terms = self._get_emission_terms(data)
            term = terms.bind(data.columns, True, data.codes, data.shifts, first_order=True)
            emission = large.adapt_formula_term(term, len(self.emissions.column_symbols))
        chain = self._assemble_chain(
            emission, data.transition_covariates, data.rows.offsets, self._bind_large_probabilities
        )
        return create_large_kernel(chain, rows, self.space, category_count)

    def _get_emission_terms(self, data: Observations) -> Terms:
        key = data.has_missing, data.known_states is not None
        if key not in self._emission_terms:
            emissions = self.emissions
            instances = emissions.build_terms(self.space, data.has_missing, self._order_by)
            columns = emissions.column_symbols + emissions.covariates
            if data.known_states is not None:
                columns += (KNOWN_STATE,)
                instances = [_mask_other_states(x, state) for state, x in enumerate(instances)]
            self._emission_terms[key] = Terms(instances, columns, self.space)
        return self._emission_terms[key]

    def create_unobserved_chain(
        self,
        transition_covariates: Mapping[str, Floats],
        offsets: Ints,
        distribution: Floats | None = None,
    ) -> native.Chain:
        """Create a chain with no observations. `distribution` replaces the initial one."""
        emission, bind = self._empty_emission_terms.bind({}), self._bind_probabilities
        return self._assemble_chain(emission, transition_covariates, offsets, bind, distribution)

    def bind_transitions(
        self, transition_covariates: Mapping[str, Floats], derivatives: bool = False
    ) -> native.Term:
        """Create the term for the transition probabilities at each row of the covariates."""
        return self._bind_probabilities(self._transition_rows, transition_covariates, derivatives)

    def compute_transition_jacobian(
        self, covariates: Mapping[str, Floats], theta: Floats
    ) -> Floats:
        """Return the gradient of each entry of the transitions, as (rows, entries, p)."""
        if self._transition_rows.is_plain:
            return self._transition_rows.compute_plain_jacobian()[None]
        return self.bind_transitions(covariates, derivatives=True).jacobian(theta)

    def _bind_probabilities(
        self, rows: ProbabilityTerms, covariates: Mapping[str, Floats], derivatives: bool = False
    ) -> native.Term:
        if rows.is_plain and self.n_states > MAX_FORMULA_STATES and not derivatives:
            return rows.table_term
        return rows.bind(covariates, derivatives)

    def _bind_large_probabilities(
        self, rows: ProbabilityTerms, covariates: Mapping[str, Floats]
    ) -> native.Term:
        if rows.is_plain:
            return rows.table_term
        term = rows.formula_terms.bind(covariates, derivatives=True, first_order=True)
        return large.adapt_formula_term(term, 0)

    def _assemble_chain(
        self,
        emission: native.Term,
        transition_covariates: Mapping[str, Floats],
        offsets: Ints,
        bind: Callable[[ProbabilityTerms, Mapping[str, Floats]], native.Term],
        distribution: Floats | None = None,
    ) -> native.Chain:
        # Covariate row t governs the step into row t, but the recursions index by the step out.
        next_covariates = {
            name: np.append(z[1:], z[-1]) for name, z in transition_covariates.items()
        }
        transition = bind(self._transition_rows, next_covariates)
        is_stationary = distribution is None and self.initial is None
        if distribution is not None:
            start = self._given_initial_terms.bind(
                {}, constants={f"${j}": x for j, x in enumerate(distribution)}
            )
        elif self.initial:
            start = bind(self._initial_rows, {})
        elif transition_covariates:
            first_covariates = {name: z[offsets[:-1]] for name, z in transition_covariates.items()}
            start = bind(self._transition_rows, first_covariates)
        else:
            start = transition
        entries = self.transitions.entries
        return native.Chain(
            len(self.space), emission, transition, entries, start, is_stationary, offsets
        )

    @cached_property
    def _emission_terms(self) -> dict[tuple[bool, bool], Terms]:
        """A cache, by whether the data have missing values and known states."""
        return {}

    @cached_property
    def _matrix_emission(self) -> MatrixEmission:
        return MatrixEmission(self.emissions.matrix_forms, self.emissions.name_maps, self.space)

    @cached_property
    def _transition_rows(self) -> ProbabilityTerms:
        if generator := self.transitions.generator:
            return StepTerms(generator, self.space)
        return ProbabilityTerms(self.transitions.rows, self.transitions.columns, self.space)

    @cached_property
    def _initial_rows(self) -> ProbabilityTerms:
        assert self.initial
        return ProbabilityTerms([self.initial], (), self.space)

    @cached_property
    def _empty_emission_terms(self) -> Terms:
        return Terms(
            [TermInstance(TermTemplate((ZERO,), (), is_density=True), ())] * self.n_states,
            (),
            self.space,
        )

    @cached_property
    def _given_initial_terms(self) -> Terms:
        names = tuple(f"${j}" for j in range(self.n_states))
        return Terms(
            [TermInstance(TermTemplate(tuple(map(symbol, names)), (), names), ())], (), self.space
        )


def _mask_other_states(instance: TermInstance, state: int) -> TermInstance:
    """Make the density of `state` 0 in the rows that are known to be in another."""
    label = symbol(KNOWN_STATE)
    mask = where(less(label, 0) + call("equal", label, state), 0, -np.inf)
    return instance._replace(template=replace(instance.template, mask=mask))
