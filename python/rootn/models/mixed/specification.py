"""The random effects of a model, and the parameters that describe their distribution."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from rootn._native import mixed as native
from rootn.arrays import Floats
from rootn.core.estimate import Estimate, Estimates
from rootn.core.parameters import ParameterSpace
from rootn.core.specification import Specification
from rootn.distributions.density import SymbolicDensity
from rootn.distributions.symbolic import SymbolicDistribution
from rootn.errors import ModelError, format_list, suggest_name
from rootn.models.mixed.sequences import SequenceLikelihood
from rootn.validation import validate_mapping

EIGENVALUE_TOLERANCE = 1e-9  # the rounding error of a singular correlation matrix


class RandomEffects(NamedTuple):
    """The effects' names, and the column that labels their groups."""

    names: tuple[str, ...]
    group_name: str

    @classmethod
    def from_option(cls, random: Any) -> RandomEffects:
        """Validate the option `random`."""
        mapping = validate_mapping("random", random)
        if not mapping or not all(isinstance(name, str) for name in mapping.values()):
            raise ModelError(
                f"random is {random!r:.80}, but must map each effect to the name of the column of "
                "groups, such as {'u': 'subject'}."
            )
        if len(group_names := list(dict.fromkeys(mapping.values()))) > 1:
            raise ModelError(
                f"random has the grouping factors {format_list(group_names)}, but all effects must "
                "have the same one. Make the others factors in a design formula."
            )
        if len(mapping) > native.MAX_EFFECTS:
            raise ModelError(
                f"random has {len(mapping)} effects; the limit is {native.MAX_EFFECTS}."
            )
        return cls(tuple(mapping), group_names[0])

    @property
    def sd_names(self) -> list[str]:
        return [f"{name}.sd" for name in self.names]

    @property
    def correlation_names(self) -> list[str]:
        return [f"corr[{first},{second}]" for first, second in combinations(self.names, 2)]

    @property
    def parameter_names(self) -> list[str]:
        """The entries of the covariance, in the order of `cpp/models/mixed/covariance.hpp`."""
        return [*self.sd_names, *self.correlation_names]


@dataclass(frozen=True, eq=False)
class MixedSpecification(Specification):
    """A family's specification in which some parameters are normal with mean 0, by group.

    The parameters are the common ones of `conditional`, followed by those of the effects.
    """

    conditional: Specification  # in which the effects are ordinary parameters
    effects: RandomEffects
    likelihood_type: type[SequenceLikelihood]
    covariate_names: Sequence[str]  # the user's columns that the formulas read

    @classmethod
    def declare(
        cls,
        conditional: Specification,
        effects: RandomEffects,
        likelihood_type: type[SequenceLikelihood],
        covariate_names: Sequence[str],
        bounds: Mapping[str, Any],
        fixed: Mapping[str, float],
    ) -> MixedSpecification:
        """Create it from the user's `bounds` and `fixed` for the effects' parameters."""
        space = conditional.space
        _validate_effects(space, effects)
        for distribution in likelihood_type.list_distributions(conditional):
            _reject_kinks(distribution, effects.names)
        own, is_common = _declare_covariance(effects, bounds, fixed), ~space.get_mask(effects.names)
        rows, zeros = space.inequalities, np.zeros((len(space.inequalities), len(own)))
        mixed_space = replace(
            space,
            names=(*(name for name in space.names if name not in effects.names), *own.names),
            lower=np.append(space.lower[is_common], own.lower),
            upper=np.append(space.upper[is_common], own.upper),
            is_scale=np.append(space.is_scale[is_common], own.is_scale),
            simplices=(),
            dense_inequalities=np.hstack([rows[:, :-1][:, is_common], zeros, rows[:, -1:]]),
            fixed={**space.fixed, **own.fixed},
            limit_names=tuple(name for name in space.limit_names if name not in effects.names),
        )
        return cls(
            conditional.name, mixed_space, conditional, effects, likelihood_type, covariate_names
        )

    @property
    def common_count(self) -> int:
        """The number of parameters that all groups share, other than those of the effects."""
        return len(self.conditional.space) - len(self.effects.names)

    @cached_property
    def conditional_indices(self) -> list[int]:
        """The index in `conditional` of each common parameter, and then of each effect."""
        names = [*self.space.names[: self.common_count], *self.effects.names]
        return [self.conditional.space.names.index(name) for name in names]

    @cached_property
    def fixed_entries(self) -> Floats:
        """The entries of the effects' covariance, with NaN for those that are free."""
        return np.array([self.space.fixed.get(k, np.nan) for k in self.effects.parameter_names])

    def insert_effects(self, theta: Floats, effects: Any = 0.0) -> Floats:
        """Return the parameters of `conditional`. The leading axes of the arguments broadcast."""
        common = theta[..., : self.common_count]
        shape = np.broadcast_shapes(common.shape[:-1], np.shape(effects)[:-1])
        result = np.empty((*shape, len(self.conditional.space)))
        result[..., self.conditional_indices[: self.common_count]] = common
        result[..., self.conditional_indices[self.common_count :]] = effects
        return result

    def compute_effect_root(self, theta: Floats) -> Floats:
        """Return a matrix R such that R R' is the effects' covariance."""
        entries, count = self.fixed_entries.copy(), len(self.effects.names)
        entries[np.isnan(entries)] = theta[self.common_count :]
        correlation = np.eye(count)
        correlation[np.triu_indices(count, 1)] = entries[count:]
        eigenvalues, vectors = np.linalg.eigh(correlation, "U")
        if eigenvalues[0] < -EIGENVALUE_TOLERANCE:
            raise ModelError(
                f"{format_list(self.effects.correlation_names)} are "
                f"{format_list(f'{x:g}' for x in entries[count:])}, which is not a correlation "
                "matrix."
            )
        return np.asarray(
            entries[:count, None] * (vectors * eigenvalues.clip(0) ** 0.5) @ vectors.T
        )

    def draw_effects(self, theta: Floats, count: int, rng: np.random.Generator) -> Floats:
        """Draw the effects of `count` new groups, as rows."""
        root = self.compute_effect_root(theta)
        return rng.standard_normal((count, len(root))) @ root.T

    def format_equations(self) -> list[str]:
        names, group_name = self.effects
        line = f"{', '.join(names)} ~ normal with mean 0, for each {group_name}"
        return [*self.conditional.format_equations(), line]

    def get_variables(self) -> Mapping[str, Sequence[str]]:
        return {**self.conditional.get_variables(), "random effects": self.effects.names}

    def get_null_values(self) -> Mapping[str, float]:
        return dict.fromkeys(self.effects.sd_names, 0.0)

    def find_angles(self) -> Sequence[str]:
        return [name for name in self.conditional.find_angles() if name not in self.effects.names]

    @property
    def hidden_state_count(self) -> int:
        return self.conditional.hidden_state_count

    def align_labels(self, estimates: Estimates, reference: Floats) -> Estimates:
        """Relabel the common parameters, in the data sets where that moves no effect.

        The covariances between a relabelled parameter and those of the effects become 0.
        """
        count, indices = self.common_count, self.conditional_indices
        common, size = np.array(indices[:count], dtype=int), len(indices)
        marks = np.arange(1.0, size - count + 1) * 1e-100  # these show whether an effect moves
        cov: Floats = np.zeros((len(estimates.cov), size, size))
        cov[:, common[:, None], common] = estimates.cov[:, :count, :count]
        at_bound = self.insert_effects(estimates.at_bound * 1.0) > 0
        values = self.insert_effects(estimates.values, marks)
        aligned = self.conditional.align_labels(
            replace(estimates, values=values, cov=cov, at_bound=at_bound),
            self.insert_effects(reference, marks),
        )
        is_changed = (np.abs(aligned.values - values) > 0).any(axis=1)
        rows = np.flatnonzero(
            is_changed & (aligned.values[:, indices[count:]] == marks).all(axis=1)
        )
        if not len(rows):
            return estimates
        values, cov = estimates.values.copy(), estimates.cov.copy()
        at_bound = estimates.at_bound.copy()
        values[rows, :count] = aligned.values[rows][:, common]
        at_bound[rows, :count] = aligned.at_bound[rows][:, common]
        cov[rows, :count, :count] = aligned.cov[rows][:, common[:, None], common]
        cov[rows, :count, count:] = cov[rows, count:, :count] = 0
        result = replace(estimates, values=values, cov=cov, at_bound=at_bound)
        return replace(result, get_estimate=partial(_get_aligned_estimate, result))


def _get_aligned_estimate(estimates: Estimates, i: int) -> Estimate:
    return replace(
        estimates.get_estimate(i),
        values=estimates.values[i],
        cov=estimates.cov[i],
        at_bound=estimates.at_bound[i],
    )


def _reject_kinks(distribution: SymbolicDistribution, effect_names: Sequence[str]) -> None:
    """Raise ModelError if an effect moves a kink or an end of the support of a user's density.

    The derivatives at the nodes of the quadrature would omit its contribution.
    """
    for component in distribution.walk_components():
        if isinstance(component, SymbolicDensity):
            exprs = *component.kinks, *component.build_support_bounds()
            if names := [k for k in effect_names if any(k in expr.names for expr in exprs)]:
                raise ModelError(
                    f"{component.describe()} is not smooth in the random effect {names[0]}, which "
                    "moves a kink or an end of its support. Use a smooth density, such as StudentT."
                )


def _validate_effects(space: ParameterSpace, effects: RandomEffects) -> None:
    for name in effects.names:
        if name not in space.names:
            raise ModelError(
                f"random names {name!r}, which no formula uses as a free parameter."
                f"{suggest_name(name, space.names)} Write it in a formula, such as 'a + {name}'."
            )
        j = space.names.index(name)
        is_bounded = np.isfinite([space.lower[j], space.upper[j]]).any()
        if is_bounded or space.is_scale[j] or space.inequalities[:, j].any():
            raise ModelError(
                f"The random effect {name} is normal, but the model is undefined for some of its "
                f"values. Put it behind a link, such as 'exp(a + {name})', and give it no bounds."
            )
    for name in set(effects.parameter_names) & {*space.names, *space.fixed}:
        raise ModelError(f"{name} is a parameter of the random effects, so no formula can use it.")


def _declare_covariance(
    effects: RandomEffects, bounds: Mapping[str, Any], fixed: Mapping[str, float]
) -> ParameterSpace:
    """An effect whose standard deviation is fixed at 0 has no correlations to estimate."""
    ranges = dict.fromkeys(effects.sd_names, (0, np.inf))
    ranges |= dict.fromkeys(effects.correlation_names, (-1, 1))
    for name, (lower, upper) in bounds.items():
        ranges[name] = max(lower, ranges[name][0]), min(upper, ranges[name][1])
    values = dict(fixed)
    for name, pair in zip(
        effects.correlation_names, combinations(effects.sd_names, 2), strict=True
    ):
        if 0 in map(fixed.get, pair):
            values.setdefault(name, 0.0)
        if abs(values.get(name, 0)) == 1:
            raise ModelError(
                f"{name} is fixed at {values[name]:g}, which makes one effect a multiple of the "
                "other. Write that multiple in the formula."
            )
    return ParameterSpace.declare(effects.parameter_names, ranges, values)
