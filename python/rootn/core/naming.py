"""Decides which names in a model's formulas are parameters, and detects misspelt names."""

from collections.abc import Collection, Iterable, Sequence

from rootn.errors import ModelError, format_list, suggest_name
from rootn.formula import Formula

MAX_PARAMETERS = 200  # in one model's formulas, whose Hessian is derived symbolically


def find_parameters(
    formulas: Iterable[Formula],
    reserved: Collection[str],
    covariates: Sequence[str],
    declared: Sequence[str] | None = None,
    max_count: int = MAX_PARAMETERS,
) -> tuple[str, ...]:
    """Return each name that is neither reserved nor a covariate, in order of first appearance.

    `declared` is the user's `parameters=[...]`. If it is given, it must match those names.
    """
    used_names = dict.fromkeys(name for formula in formulas for name in formula.names)
    for name in covariates:
        if name in reserved or name == "pi":
            raise ModelError(f"{name!r} is a reserved name here, so it cannot be a covariate.")
        if name not in used_names:
            raise ModelError(
                f"The covariate {name!r} is declared, but no formula uses it."
                f"{suggest_name(name, used_names)}"
            )
    variables = {*reserved, *covariates}
    parameters = tuple(name for name in used_names if name not in variables)
    if len(parameters) > max_count:
        raise ModelError(
            f"The formulas have {len(parameters)} parameters; the limit is {max_count}."
        )
    if declared is not None:
        if undeclared := [name for name in parameters if name not in declared]:
            known_names = [*declared, *reserved, *covariates]
            raise ModelError(
                f"The formulas use {undeclared[0]!r}, which is not among "
                f"parameters={list(declared)}.{suggest_name(undeclared[0], known_names)}"
            )
        if unused := [name for name in declared if name not in parameters]:
            raise ModelError(
                f"parameters= lists {format_list(unused)}, which no formula uses as a parameter."
            )
    return parameters


def reject_similar_names(parameters: Iterable[str], variables: Collection[str]) -> None:
    """Raise ModelError for a probable typo, such as a parameter `X` beside a state `x`."""
    variable_by_casefold = {name.casefold(): name for name in variables}
    for name in parameters:
        if (variable := variable_by_casefold.get(name.casefold())) is not None:
            raise ModelError(
                f"{name!r} would be a parameter, but differs from {variable!r} only in case. "
                "Correct it, or confirm it by listing all of parameters=[...]."
            )
