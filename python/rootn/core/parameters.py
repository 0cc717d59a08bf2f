"""The parameter space, and the validation of users' parameter values."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from rootn._native import inference as native
from rootn.arrays import Bools, Floats, Ints
from rootn.errors import ModelError, format_list, suggest_name
from rootn.formula import Differentiator, Expr, evaluate, parse, substitute
from rootn.serialization import Serializable, register
from rootn.validation import validate_float, validate_mapping

if TYPE_CHECKING:
    import pandas as pd

MAX_HESSIAN_PARAMETERS = 2000  # its cost grows with their square


class Inequality(NamedTuple):
    """The constraint `coefficients` · θ[`indices`] ≤ `limit`."""

    indices: Sequence[int]
    coefficients: Sequence[float]
    limit: float


@register(
    "inference.ParameterSpace",
    "names",
    "lower",
    "upper",
    "fixed",
    "limit_names",
    "simplices",
    inequalities="dense_inequalities",
    scales="is_scale",
)
@dataclass(frozen=True, eq=False)
class ParameterSpace(Serializable):
    """The free parameters with their bounds and linear inequalities, and the fixed parameters."""

    names: Sequence[str]
    lower: Floats
    upper: Floats
    is_scale: Bools  # parameters that cannot be 0; the optimiser's steps multiply them
    dense_inequalities: Floats  # rows (a, b) for a·θ ≤ b; `lower` and `upper` must not repeat them
    fixed: Mapping[str, float] = field(default_factory=dict)
    # Parameters whose limit, at infinity or for a scale at 0, is a valid model and so an estimate.
    limit_names: Sequence[str] = field(default=(), kw_only=True)
    # Further inequalities, as (indices, limit): disjoint groups, each with a limit on its sum.
    simplices: Sequence[tuple[Ints, float]] = field(default=(), kw_only=True)

    @classmethod
    def declare(
        cls,
        names: Sequence[str],
        bounds: Any = None,
        fixed: Any = None,
        scales: Collection[str] = (),
    ) -> ParameterSpace:
        """Create the space from the names of all parameters and the user's `bounds` and `fixed`."""
        bounds_by_name, fixed_values = read_bounds(bounds), read_fixed(fixed)
        reject_unknown_names("bounds", bounds_by_name, names)
        reject_unknown_names("fixed", fixed_values, names)
        for name in fixed_values.keys() & bounds_by_name.keys():
            if not bounds_by_name[name][0] <= fixed_values[name] <= bounds_by_name[name][1]:
                raise ModelError(f"{name} is fixed at {fixed_values[name]:g}, outside its bounds.")
        free_names = tuple(name for name in names if name not in fixed_values)
        box = np.full((len(free_names), 2), (-math.inf, math.inf))
        for index, name in enumerate(free_names if bounds_by_name else ()):
            box[index] = bounds_by_name.get(name, box[index])
        is_scale = np.array([name in scales for name in free_names], dtype=bool)
        return cls(
            free_names,
            box[:, 0],
            box[:, 1],
            is_scale,
            np.empty((0, len(free_names) + 1)),
            fixed_values,
        )

    def __len__(self) -> int:
        return len(self.names)

    def require_free_parameters(self) -> None:
        """Raise ModelError if every parameter is fixed."""
        if not len(self):
            raise ModelError("The model has no free parameter, so there is nothing to estimate.")

    def require_dense_hessian(self) -> None:
        """Raise ModelError if there are too many parameters for Newton's method."""
        if len(self) > MAX_HESSIAN_PARAMETERS:
            raise ModelError(
                f"This call needs the Hessian of {len(self):,} parameters; the limit is "
                f"{MAX_HESSIAN_PARAMETERS:,}. Only rn.MLE() fits a larger model."
            )

    def add_inequalities(self, inequalities: Iterable[Inequality]) -> Self:
        """Return a copy with these inequalities too, without repeats."""
        simplices, rows = list(self.simplices), list(self.dense_inequalities)
        simplex_indices = self.simplex_indices.copy()
        for indices, coefficients, limit in inequalities:
            members = np.sort(indices)
            group = simplex_indices[members].max()
            if set(coefficients) == {1}:
                if group < 0:
                    simplex_indices[members] = len(simplices)
                    simplices.append((members, float(limit)))
                    continue
                if simplices[group][1] == limit and np.array_equal(simplices[group][0], members):
                    continue
            row = np.append(np.zeros(len(self)), limit)
            row[list(indices)] = coefficients
            if not any(np.array_equal(row, other) for other in rows):
                rows.append(row)
        dense_rows = np.array(rows).reshape(-1, len(self) + 1)
        return replace(self, dense_inequalities=dense_rows, simplices=tuple(simplices))

    @cached_property
    def simplex_indices(self) -> Ints:
        """For each parameter, the index of its simplex, or -1."""
        indices = np.full(len(self), -1)
        for index, (members, _) in enumerate(self.simplices):
            indices[members] = index
        return indices

    @cached_property
    def inequalities(self) -> Floats:
        """All inequalities as dense rows (a, b), for a·θ ≤ b. A large model avoids this matrix."""
        rows = np.zeros((len(self.simplices), len(self) + 1))
        for row, (members, limit) in zip(rows, self.simplices, strict=True):
            row[members], row[-1] = 1, limit
        return np.vstack([self.dense_inequalities, rows])

    def compute_slacks(self, points: Floats) -> Floats:
        """Return b − a·θ at `points` (..., p), with a last axis for the rows of `inequalities`."""
        rows = self.dense_inequalities
        slacks = [
            limit - points[..., members].sum(-1, keepdims=True) for members, limit in self.simplices
        ]
        return np.concatenate([rows[:, -1] - points @ rows[:, :-1].T, *slacks], axis=-1)

    @cached_property
    def index_by_name(self) -> Mapping[str, int]:
        """The index of each free parameter."""
        return {name: index for index, name in enumerate(self.names)}

    @cached_property
    def feasible_set(self) -> native.FeasibleSet:
        """The bounds and inequalities, for the C++ optimiser."""
        return self.fix_parameters(np.zeros(len(self), dtype=bool), self.lower)

    def fix_parameters(self, is_fixed: Bools, theta: Floats) -> native.FeasibleSet:
        """Return the feasible set in which the parameters marked by `is_fixed` equal `theta`."""
        lower, upper = np.where(is_fixed, theta, self.lower), np.where(is_fixed, theta, self.upper)
        rows = self.inequalities
        return native.FeasibleSet(
            lower,
            upper,
            rows[:, :-1],
            rows[:, -1],
            self.is_scale & ~is_fixed,
            self.has_limit & ~is_fixed,
        )

    @cached_property
    def has_limit(self) -> Bools:
        """The mask of `limit_names`, without those that bounds or inequalities keep finite."""
        is_open = np.isinf(self.lower) | np.isinf(self.upper) | self.is_scale
        is_constrained = self.dense_inequalities[:, :-1].any(axis=0) | (self.simplex_indices >= 0)
        return self.get_mask(self.limit_names) & is_open & ~is_constrained

    @cached_property
    def without_limits(self) -> ParameterSpace:
        """A copy in which the optimiser accepts only regular maxima."""
        return replace(self, limit_names=()) if self.limit_names else self

    def find_limits(self, theta: Floats, at_bound: Bools) -> Bools:
        """Return which parameters in `at_bound` are at a limit, and not on a finite bound."""
        return at_bound & self.has_limit & (self.lower < theta) & (theta < self.upper)

    def get_marginal_set(self, indices: Sequence[int]) -> native.FeasibleSet:
        """Return the feasible set of some parameters, if the others take any value."""
        coefficients, limits = self.inequalities[:, :-1], self.inequalities[:, -1]
        lowest_values = np.where(
            coefficients > 0, self.lower, np.where(coefficients, self.upper, 0)
        )
        limits = limits - np.delete(coefficients * lowest_values, indices, axis=1).sum(axis=1)
        is_kept = np.isfinite(limits) & coefficients[:, indices].any(axis=1)
        return native.FeasibleSet(
            self.lower[indices],
            self.upper[indices],
            coefficients[is_kept][:, indices],
            limits[is_kept],
            self.is_scale[indices],
            np.zeros(len(indices), dtype=bool),
        )

    def get_mask(self, names: Collection[str]) -> Bools:
        """Return a mask that is true for the free parameters in `names`."""
        mask = np.zeros(len(self), dtype=bool)
        mask[[self.index_by_name[name] for name in names if name in self.index_by_name]] = True
        return mask

    def contains(self, points: Floats, center: Floats) -> Bools:
        """Test which `points` (..., p) are feasible, with each scale of the sign of `center`."""
        has_sign = ~self.is_scale | (points * center > 0)
        in_box = ((self.lower <= points) & (points <= self.upper) & has_sign).all(axis=-1)
        return np.asarray(in_box & (self.compute_slacks(points) >= 0).all(axis=-1))

    def evaluate_gradient(self, expr: Expr, theta: Floats) -> Floats:
        """Return the gradient at `theta` of a function of the parameters."""
        return evaluate(Differentiator().gradient(expr, self.names), self.to_dict(theta))

    def read_values(self, params: Any, option: str = "params", partial: bool = False) -> Floats:
        """Convert a mapping or an array to shape (p,), and a table of k points to (k, p).

        `option` is the argument's name in messages. With `partial`, the parameters that a mapping
        omits are NaN.
        """
        try:
            if hasattr(params, "keys") and not _is_positional(params):
                theta = self._read_mapping(validate_mapping(option, params), option, partial)
            else:
                theta = np.array(params, dtype=float, ndmin=1)
        except (TypeError, ValueError) as error:
            if isinstance(error, ModelError):
                raise
            raise ModelError(
                f"{option} must hold numbers for {format_list(self.names)}."
            ) from error
        if theta.ndim > 2 or theta.shape[-1] != len(self):
            raise ModelError(
                f"{option} has shape {theta.shape}, but there are {len(self)} free parameters: "
                f"{format_list(self.names)}."
            )
        return theta

    def read_feasible_values(
        self, params: Any, option: str = "params", partial: bool = False
    ) -> Floats:
        """Call `read_values`, and require finite values within the bounds."""
        theta = self.read_values(params, option, partial)
        is_invalid = ~((self.lower <= theta) & (theta <= self.upper) & np.isfinite(theta))
        if partial:
            is_invalid &= ~np.isnan(theta)
        if is_invalid.any():
            j = np.nonzero(is_invalid)[-1][0]
            raise ModelError(
                f"{self.names[j]} is {theta[is_invalid][0]:g} in {option}, but must be finite and "
                f"within [{self.lower[j]:g}, {self.upper[j]:g}]."
            )
        return theta

    def read_point(self, params: Any, option: str = "params", partial: bool = False) -> Floats:
        """Call `read_feasible_values`, and require a single point."""
        theta = self.read_feasible_values(params, option, partial)
        if theta.ndim != 1:
            raise ModelError(f"{option} has {len(theta)} rows, but must be a single point.")
        return theta

    def parse_formula(self, text: str) -> Expr:
        """Parse a function of the parameters, and substitute the fixed values."""
        expr = substitute(parse(text).expr, self.fixed)
        reject_unknown_names(f"The formula {text!r}", sorted(expr.names), self.names)
        return expr

    def to_dict(self, theta: Floats) -> dict[str, Any]:
        """Return the values by parameter name, from `theta` of shape (p,) or (k, p)."""
        return dict(zip(self.names, theta.T, strict=True))

    def format_point(self, theta: Floats) -> str:
        """Format `theta` as "a = 1 and b = 2"."""
        return format_list(f"{name} = {value:.6g}" for name, value in self.to_dict(theta).items())

    def to_series(self, values: Any, name: str | None = None) -> "pd.Series":
        """Return a copy of `values`, indexed by parameter name."""
        import pandas as pd

        return pd.Series(values, index=self._index.view(), name=name, copy=True)

    def to_frame(self, values: Any, columns: Sequence[str] | None = None) -> "pd.DataFrame":
        """Return a table with one row per parameter and, by default, one column per parameter."""
        import pandas as pd

        labels = self._index.view() if columns is None else columns
        return pd.DataFrame(values, index=self._index.view(), columns=labels, copy=True)

    @cached_property
    def _index(self) -> "pd.Index":
        import pandas as pd

        return pd.Index(list(self.names))

    def _read_mapping(self, mapping: dict[str, Any], option: str, partial: bool) -> Floats:
        reject_unknown_names(option, mapping, [*self.names, *self.fixed])
        for name in mapping.keys() & self.fixed.keys():
            if np.any(mapping[name] != self.fixed[name]):
                raise ModelError(f"{option} sets {name}, which is fixed at {self.fixed[name]:g}.")
        if not partial and (missing := [name for name in self.names if name not in mapping]):
            raise ModelError(f"{option} has no value for {format_list(missing)}.")
        values = [np.asarray(mapping.get(name, math.nan), dtype=float) for name in self.names]
        if not any(value.ndim for value in values):
            return np.array(values)
        return np.stack(np.broadcast_arrays(*values), axis=-1)


def read_bounds(bounds: Any) -> dict[str, tuple[float, float]]:
    """Validate the user's `bounds`, and replace each None by an infinity."""
    result = {}
    for name, pair in validate_mapping("bounds", bounds).items():
        try:
            low, high = pair
            low, high = (
                float(-math.inf if low is None else low),
                float(math.inf if high is None else high),
            )
        except TypeError, ValueError:
            low = high = math.nan
        if not low < high or isinstance(pair, str):
            raise ModelError(
                f"The bounds of {name} are {pair!r}, but must be (lower, upper) with "
                "lower < upper. Write None for no bound, and use fixed= to fix a parameter."
            )
        result[name] = (low, high)
    return result


def read_fixed(fixed: Any) -> dict[str, float]:
    """Validate the user's `fixed`."""
    values = validate_mapping("fixed", fixed)
    return {name: validate_float(f"fixed[{name!r}]", value) for name, value in values.items()}


def reject_unknown_names(option: str, names: Iterable[str], parameters: Sequence[str]) -> None:
    """Raise ModelError if the argument `option` has `names` that are not `parameters`."""
    known_names = set(parameters) if names else ()
    for name in names:
        if name not in known_names:
            raise ModelError(
                f"{option} names {name!r}, which is not a parameter."
                f"{suggest_name(name, parameters)} The parameters are {format_list(parameters)}."
            )


def _is_positional(params: Any) -> bool:
    """Test whether `params` is a pandas object with the default integer labels."""
    return type(params.keys()).__name__ == "RangeIndex"
