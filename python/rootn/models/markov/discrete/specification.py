"""The specification of a chain that takes one step per row, and its validation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rootn.core.large import validate_parameter_count
from rootn.core.naming import MAX_PARAMETERS, find_parameters
from rootn.core.parameters import read_bounds
from rootn.data.design import NO_DESIGN, Design, is_design_formula
from rootn.distributions.arguments import freeze_argument
from rootn.errors import ModelError
from rootn.models.markov.continuous_transitions import ContinuousTransitions, RateDeclaration
from rootn.models.markov.discrete.emissions import Emissions, list_emissions
from rootn.models.markov.discrete.structure import ChainStructure
from rootn.models.markov.permutations import StatePermutations
from rootn.models.markov.space import expand_fixed, get_base_name
from rootn.models.markov.specification import MarkovSpecification, validate_initial
from rootn.models.markov.transitions import (
    Entry,
    Logit,
    Transitions,
    build_initial_row,
    list_transition_names,
    read_matrix,
    split_design_formula,
)
from rootn.validation import validate_integer, validate_names

MAX_STATES = 500  # bounds the time to compile the N² entries of the transition matrix
MAX_FREE_TRANSITIONS = 256 * 255  # an E-step takes time in proportion to their number


@dataclass(frozen=True, eq=False)
class DiscreteSpecification(MarkovSpecification):
    """What the specifications of `HMM` and `SwitchingAR` share."""

    structure: ChainStructure
    covariates: tuple[str, ...]  # the columns that the formulas read
    design: Design = field(default=NO_DESIGN, kw_only=True)  # it encodes some of the covariates

    @property
    def permutations(self) -> StatePermutations:
        return self.structure.permutations

    def get_variables(self) -> Mapping[str, Sequence[str]]:
        return {"covariates": self.design.find_sources(self.covariates)}

    def find_angles(self) -> Sequence[str]:
        return self.structure.find_angles()

    def format_chain(self) -> list[str]:
        """Return the summary's lines for the transitions and the first state."""
        return [*self.structure.transitions.format_lines(), self.format_initial_distribution()]


class DeclaredChain(NamedTuple):
    """The result of `declare_chain`."""

    structure: ChainStructure
    reserved_names: tuple[str, ...]  # parameters that no column of the data may be named like
    arguments: dict[str, Any]  # validated copies


def declare_chain(
    emission: Any,
    n_states: int | None,
    initial: Any,
    *,
    shared: Sequence[str] | None,
    transition: Any,
    transition_covariates: Sequence[str] | None,
    order_by: str | None,
    bounds: Any,
    fixed: Any,
    covariates: Sequence[str] | None,
    parameters: Sequence[str] | None = None,
    design: Design = NO_DESIGN,
) -> DeclaredChain:
    """Validate the arguments that `HMM` documents, and build the chain."""
    n = None if n_states is None else validate_integer("n_states", n_states, maximum=MAX_STATES)
    rates = transition if isinstance(transition, RateDeclaration) else None
    if rates:
        if transition_covariates:
            raise ModelError("In continuous time, give covariates in the rates of a MultiState.")
        n, transition = n or rates.state_count, None
        covariates = tuple(
            dict.fromkeys(validate_names("covariates", covariates) + rates.covariates)
        )
    pattern, design_formulas = split_design_formula(transition)
    matrix = read_matrix(pattern, n)
    regressors = validate_names("transition_covariates", transition_covariates)
    logit = Logit.from_regressors(regressors) if regressors else None
    if design_formulas:
        if regressors or not design:
            raise ModelError(
                "A design formula in transition= needs rn.HMM, and replaces transition_covariates."
            )
        logit = Logit.from_design(design, design_formulas[0])
    declared_columns = tuple(dict.fromkeys(validate_names("covariates", covariates) + regressors))
    columns = declared_columns + design.columns
    shared_names = validate_names("shared", shared)
    emissions = Emissions(emission, len(matrix) if matrix else n, shared_names, columns, design)
    emissions.validate_order_by(order_by)
    n = validate_integer("n_states", emissions.n_states, maximum=MAX_STATES)
    _validate_size(matrix, n, len(logit.labels) if logit else 1)
    initial = validate_initial(initial)

    fixed_values = {}
    if fixed is not None:
        fixed_values = expand_fixed(fixed, [*emissions.names, *list_transition_names(n, logit)])
    transitions = (
        ContinuousTransitions(rates, n, columns, design)
        if rates
        else Transitions(matrix, n, logit, columns, fixed_values)
    )
    validate_parameter_count(len(emissions.names) + len(transitions.names))
    initial_distribution = (
        None if initial == "stationary" else build_initial_row(initial, n, fixed_values)
    )
    if initial_distribution is None and not transitions.is_irreducible():
        raise ModelError(
            "Some states of this chain cannot be reached from others, so it cannot start "
            "from a stationary distribution. Give initial=[...], or initial='estimate'."
        )
    structure = ChainStructure(
        emissions, transitions, initial_distribution, bounds, fixed_values, order_by
    )

    declared_names = None if parameters is None else validate_names("parameters", parameters)
    formulas = [*emissions.formulas, *transitions.formulas]
    formula_covariates = [name for name in declared_columns if name not in regressors]
    generated_columns = regressors + design.columns
    # The parameters of a matrix form are never differentiated, and so are not limited.
    max_count = MAX_PARAMETERS + len(emissions.names) * bool(emissions.matrix_forms)
    names = find_parameters(formulas, generated_columns, formula_covariates, None, max_count)
    if declared_names is not None:
        generated_names = {*structure.names, *names} - {name for f in formulas for name in f.names}
        formula_names = [name for name in declared_names if name not in generated_names]
        find_parameters(formulas, generated_columns, formula_covariates, formula_names, max_count)
    reserved_names = (
        _find_user_names(emissions, names, fixed_values) if declared_names is None else ()
    )
    arguments = {
        "emission": tuple(emission) if emissions.is_list else emission,
        "n_states": n,
        "initial": initial,
        "shared": shared_names or None,
        "transition": freeze_argument(transition)
        if design_formulas
        else transitions.get_argument(),
        "transition_covariates": regressors or None,
        "order_by": order_by,
        "bounds": read_bounds(bounds) or None,
        "fixed": fixed_values or None,
        "covariates": declared_columns or None,
        "parameters": declared_names,
    }
    return DeclaredChain(structure, reserved_names, arguments)


def list_design_formulas(emission: Any, transition: Any) -> list[str]:
    formulas = [f for d in dict.fromkeys(list_emissions(emission)) for f in d._design_formulas]
    if isinstance(transition, RateDeclaration):
        return [*formulas, *filter(is_design_formula, transition.formulas.values())]
    return formulas + split_design_formula(transition)[1]


def _validate_size(matrix: list[list[Entry]] | None, n: int, coefficient_count: int) -> None:
    entry_count = sum(max(0, row.count(None) - 1) for row in matrix) if matrix else n * (n - 1)
    if (parameter_count := entry_count * coefficient_count) > MAX_FREE_TRANSITIONS:
        raise ModelError(
            f"The transitions have {parameter_count:,} free parameters; the limit is "
            f"{MAX_FREE_TRANSITIONS:,}, as for 256 states. Give transition= numbers or zeros."
        )


def _find_user_names(
    emissions: Emissions, names: Sequence[str], fixed: Mapping[str, float]
) -> tuple[str, ...]:
    """Return the parameters that the user named, which no supplied column may be named like."""
    arguments = [
        argument for d in set(emissions.distributions) for argument in d._symbolic.arguments
    ]
    default_names = {
        argument.text
        for argument in arguments
        if argument.text == argument.name
        or get_base_name(argument.text).split(".")[-1] == get_base_name(argument.name)
    }
    return tuple(name for name in names if name not in default_names and name not in fixed)
