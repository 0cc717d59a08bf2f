"""Structural properties of a distribution that determine the maxima of its likelihood."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache, partial, reduce

from rootn.distributions.categories import Categorical, Multinomial
from rootn.distributions.counts import Binomial, Geometric
from rootn.distributions.density import Density, SymbolicDensity
from rootn.distributions.mixture import Mixture
from rootn.distributions.real import StudentT
from rootn.distributions.symbolic import SymbolicDistribution
from rootn.errors import format_list
from rootn.formula import ZERO, Expr, add, call, derivative, less, substitute, symbol, where
from rootn.formula.functions import floor, match_expit

NOBS = "$count"
# A mixture component has collapsed if it has fewer observations than this, and also a smaller
# spread relative to the widest component.
MIN_COMPONENT_SIZE, MIN_RELATIVE_SPREAD = 5, 0.05


def find_mixtures(distribution: SymbolicDistribution) -> list[SymbolicDistribution]:
    return [node for node in distribution.walk_components() if node.public_type is Mixture]


def is_unimodal(distribution: SymbolicDistribution, parameters: Sequence[str]) -> bool:
    """Return whether one local search from the moment estimates finds the global maximum."""
    for node in distribution.walk_components():
        if node.public_type in (Mixture, Density):
            return False
        if node.public_type is StudentT and node.exprs_by_name["scale"].names.isdisjoint(
            parameters
        ):
            return False
    if distribution.public_type in (Categorical, Multinomial) and distribution.arguments[0].prefix:
        return True  # a multinomial logit, whose log-likelihood is concave
    for argument in distribution.arguments:
        predictor = argument.expr.args[0] if argument.expr.op == "exp" else argument.expr
        if distribution.public_type in (Binomial, Geometric):  # concave in the logit
            predictor = match_expit(predictor) or predictor
        if predictor.names.issubset(parameters):
            continue
        names = _find_derivative_names(predictor, predictor.names.intersection(parameters))
        if not names.isdisjoint(parameters) or (names and distribution.find_angles(parameters)):
            return False
    return True


@lru_cache(maxsize=128)
def _find_derivative_names(expr: Expr, parameters: frozenset[str]) -> frozenset[str]:
    """Return the names on which the gradient of `expr` depends."""
    return frozenset[str]().union(*(derivative(expr, name).names for name in parameters))


def explain_irregularity(distribution: SymbolicDistribution, parameters: Sequence[str]) -> str:
    """Explain why a `Density` may have its maximum at a non-smooth point; "" if it cannot."""
    densities = [
        node for node in distribution.walk_components() if isinstance(node, SymbolicDensity)
    ]

    def select_parameters(exprs: Iterable[Expr]) -> list[str]:
        used = {name for expr in exprs for name in expr.names}
        return [name for name in parameters if name in used]

    bounds = [bound for node in densities for bound in node.build_support_bounds()]
    if names := select_parameters(bounds):
        return (
            f"A bound of the support depends on {format_list(names)}, and the likelihood may be "
            "maximal or unbounded where that bound meets the data. Set it with fixed=."
        )
    if names := select_parameters(kink for node in densities for kink in node.kinks):
        return (
            f"The density has a kink whose position depends on {format_list(names)}, so the "
            "likelihood has one at each observation. Set it with fixed=, or use a smooth density "
            "such as Logistic."
        )
    return ""


def build_canonical_form(
    distribution: SymbolicDistribution, parameters: Sequence[str]
) -> tuple[Expr, ...]:
    """Build the parameters with angles wrapped and mixture components sorted; () if unchanged."""
    substitutions = {}
    for name in distribution.find_angles(parameters):
        substitutions[name] = symbol(name) + 2 * math.pi * floor(0.5 - symbol(name) / (2 * math.pi))
    for mixture in find_mixtures(distribution):
        ordered = _build_sorted_parameters(distribution, mixture, parameters)
        substitutions |= {name: substitute(expr, substitutions) for name, expr in ordered.items()}
    return (
        tuple(substitutions.get(name, symbol(name)) for name in parameters) if substitutions else ()
    )


def build_collapse_test(
    distribution: SymbolicDistribution, parameters: Sequence[str]
) -> tuple[Expr, ...]:
    """Build a graph that is positive if a mixture component has collapsed; () if none can."""
    tests = []
    for mixture in find_mixtures(distribution):
        spreads = [
            (column, probability, spread)
            for component, probability in zip(mixture.components, mixture.exprs, strict=False)
            for column, spread in component.build_spreads()
            if (spread.names | probability.names).issubset(parameters)
        ]
        for column, probability, spread in spreads:
            widest = reduce(partial(call, "max"), [w for j, _, w in spreads if j == column])
            if spread.names:
                tests.append(
                    less(probability * symbol(NOBS), MIN_COMPONENT_SIZE)
                    * less(spread, MIN_RELATIVE_SPREAD * widest)
                )
    return (add(tests),) if tests else ()


def _build_sorted_parameters(
    distribution: SymbolicDistribution, mixture: SymbolicDistribution, parameters: Sequence[str]
) -> dict[str, Expr]:
    """Build the substitution that sorts exchangeable components by mean, or else by spread."""
    components, probabilities = mixture.components, mixture.exprs[: len(mixture.components)]
    exclusive = [
        _find_exclusive_parameters(distribution, component, parameters) for component in components
    ]
    has_free_weights = all(
        probability.op == "symbol" and probability.data in parameters
        for probability in probabilities[:-1]
    )
    if (
        not exclusive[0]
        or len(set(map(len, exclusive))) > 1
        or not (has_free_weights or len(set(probabilities)) == 1)
    ):
        return {}
    y = [symbol(f"$y{j}") for j in range(mixture.column_count)]
    renamed_kernels = []
    for component, names in zip(components, exclusive, strict=True):
        first_names = dict(zip(names, map(symbol, exclusive[0]), strict=True))
        renamed_kernels.append(component.substitute(first_names).build_log_kernel(y, False))
    if len(set(renamed_kernels)) > 1:
        return {}
    candidates = (
        [component.build_means()[0] for component in components],
        [
            next((spread for _, spread in component.build_spreads()), None)
            for component in components
        ],
        [symbol(names[0]) for names in exclusive],
    )
    keys = next([key or ZERO for key in keys] for keys in candidates if len(set(keys)) > 1)
    keys = [substitute(key, dict.fromkeys(key.names.difference(parameters), 1)) for key in keys]
    keys = [where(call("equal", key, key), key, 0) for key in keys]
    ranks = [
        add(call("less_equal" if j < k else "less", other, key) for j, other in enumerate(keys))
        for k, key in enumerate(keys)
    ]
    groups = [[*map(symbol, names)] for names in zip(*exclusive, strict=True)]
    if has_free_weights:
        groups.append(probabilities)
    return {
        slot.data: add(
            where(call("equal", rank, k), value, 0)
            for rank, value in zip(ranks, group, strict=True)
        )
        for group in groups
        for k, slot in enumerate(group)
        if slot.op == "symbol"
    }


def _find_exclusive_parameters(
    distribution: SymbolicDistribution, component: SymbolicDistribution, parameters: Sequence[str]
) -> list[str]:
    """Return the parameters that only `component` uses, in order of appearance."""
    argument_ids = set(map(id, component.arguments))
    shared_names = {
        name
        for argument in distribution.arguments
        if id(argument) not in argument_ids
        for name in argument.expr.names
    }
    names = dict.fromkeys(
        name for argument in component.arguments for name in argument.formula.names
    )
    return [name for name in names if name in parameters and name not in shared_names]
