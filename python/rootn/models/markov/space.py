"""Parameters with indices, which may be given as arrays: {"mean": [0, 3], "P": [[...], ...]}."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from rootn.arrays import Floats, Ints
from rootn.core.parameters import ParameterSpace, reject_unknown_names
from rootn.errors import ModelError, format_list
from rootn.serialization import register
from rootn.validation import validate_float, validate_mapping

IMPLIED_VALUE_TOLERANCE = 1e-8  # between a given entry and the value that the other entries imply
INEQUALITY_TOLERANCE = 1e-13  # the rounding error of a sum of probabilities
MAX_ARRAY_SIZE_RATIO = 100  # to the number of names, so that `a[1000000]` allocates no large array

_INDEX = re.compile(r"\[([\d,]+)\]")


def get_base_name(name: str) -> str:
    """Return `name` without its indices: `P[0,1].z` gives `P.z`."""
    return _INDEX.sub("", name)


def parse_indices(name: str) -> tuple[int, ...]:
    return tuple(int(k) for group in _INDEX.findall(name) for k in group.split(",") if k)


def add_state_index(name: str, state: int, prefix: str | None = None) -> str:
    """Prepend the index `state`: `mean` becomes `mean[2]`, and `mean[0]` becomes `mean[2,0]`.

    A design formula's coefficient has it on its `prefix`, as in `mean[2].age`.
    """
    if prefix:
        return add_state_index(prefix, state) + name.removeprefix(prefix)
    return name.replace("[", f"[{state},", 1) if "[" in name else f"{name}[{state}]"


def expand_bounds(bounds: Any, names: Sequence[str]) -> dict[str, Any]:
    """Apply the bounds of a base name to each of its entries that is not given its own."""
    given = validate_mapping("bounds", bounds)
    base_names = {name: get_base_name(name) for name in names if given}
    expanded = {name: given[base] for name, base in base_names.items() if base in given}
    bases = set(base_names.values())
    explicit = {k: v for k, v in given.items() if k in base_names or k not in bases}
    return expanded | explicit


def expand_fixed(fixed: Any, names: Iterable[str]) -> dict[str, float]:
    """Expand each array into its entries that are not NaN. A scalar applies to all entries."""
    values: dict[str, Any] = {}
    given = validate_mapping("fixed", fixed)
    names_by_base = defaultdict(list)
    for name in names if given else ():
        names_by_base[get_base_name(name)].append(name)
    for key, value in given.items():
        if key not in names_by_base or key in names_by_base[key]:
            values[key] = value
        elif not (array := _read_numbers(f"fixed[{key!r}]", value)).ndim:
            values = dict.fromkeys(names_by_base[key], value) | values
        else:
            try:
                entries = {name: array[parse_indices(name)] for name in names_by_base[key]}
            except IndexError:
                raise ModelError(
                    f"fixed[{key!r}] has shape {array.shape}, which does not cover "
                    f"{format_list(names_by_base[key])}."
                ) from None
            values |= {name: x for name, x in entries.items() if not np.isnan(x).all()}
    return {name: validate_float(f"fixed[{name!r}]", value) for name, value in values.items()}


@register(
    "hmm.NestedSpace",
    "names",
    "lower",
    "upper",
    "fixed",
    "implied",
    "limit_names",
    "simplices",
    inequalities="dense_inequalities",
    scales="is_scale",
)
@dataclass(frozen=True, eq=False)
class IndexedParameterSpace(ParameterSpace):
    """A space whose values can be given as arrays.

    An array can have entries that are not free parameters, such as the diagonal of P. Those are
    checked against the values that the other entries imply.
    """

    # name -> (offset, factor, names): the offset plus the factor times their sum
    implied: Mapping[str, Sequence[Any]] = field(default_factory=dict)

    def read_feasible_values(
        self, params: Any, option: str = "params", partial: bool = False
    ) -> Floats:
        theta = super().read_feasible_values(params, option, partial)
        is_violated = self.compute_slacks(np.atleast_2d(theta)) < -INEQUALITY_TOLERANCE
        for i in np.flatnonzero(is_violated.any(axis=0)):
            involved = [
                name for name, a in zip(self.names, self.inequalities[i], strict=False) if a
            ]
            raise ModelError(
                f"In {option}, {format_list(involved)} leave a negative probability. Each row of "
                "probabilities must sum to 1."
            )
        return theta

    def read_point(self, params: Any, option: str = "params", partial: bool = False) -> Floats:
        """Reuse the last result if `params` is unchanged, as when many sequences are decoded."""
        key = _create_value_key(params, partial)
        last_key, theta = self._last_point[0]
        if key is None or key != last_key:
            theta = super().read_point(params, option, partial)
            self._last_point[0] = key, theta
        return theta.copy()

    @cached_property
    def _last_point(self) -> list[tuple[object, Floats]]:
        return [(None, np.empty(0))]

    def _read_mapping(self, given: dict[str, Any], option: str, partial: bool) -> Floats:
        index_by_name, index_arrays, p = self._index_by_name, self._index_arrays, len(self)
        if not given.keys() <= index_by_name.keys() | index_arrays.keys():
            reject_unknown_names(
                option, given, [*self.names, *self.fixed, *self.implied, *index_arrays]
            )
        entries = []
        for name, value in given.items():
            array = _read_numbers(f"{option}[{name!r}]", value)
            index_array = (
                np.array(index_by_name[name]) if name in index_by_name else index_arrays[name]
            )
            if array.ndim and array.shape[array.ndim - index_array.ndim :] != index_array.shape:
                raise ModelError(
                    f"{option}[{name!r}] has shape {array.shape}, but must have "
                    f"{index_array.shape}."
                )
            entries.append((index_array, array))
        batch_shape = np.broadcast_shapes(*(a.shape[: max(0, a.ndim - k.ndim)] for k, a in entries))
        table = np.full(
            (*batch_shape, len(index_by_name) + 1), np.nan
        )  # the last is for unnamed entries
        for index_array, array in sorted(entries, key=lambda pair: -pair[0].ndim):
            table[..., index_array] = array
        if not partial and np.isnan(table[..., :p]).any():
            given_indices = {k for index_array, _ in entries for k in index_array.flat}
            if missing := [name for name in self.names if index_by_name[name] not in given_indices]:
                raise ModelError(f"{option} has no value for {format_list(missing)}.")
        self._validate_dependent_entries(table[..., :-1], option)
        return table[..., :p].copy()

    def _validate_dependent_entries(self, table: Floats, option: str) -> None:
        """Raise ModelError if a given entry contradicts its fixed or implied value."""
        p = len(self)
        if np.isnan(table[..., p:]).all():
            return
        offsets, factors, sources, starts = self._dependent_map
        # A missing source makes the expected value NaN, which no comparison rejects.
        padded = np.concatenate([table[..., :p], np.zeros((*table.shape[:-1], 1))], axis=-1)
        expected = offsets + factors * np.add.reduceat(padded[..., sources], starts, axis=-1)
        is_inconsistent = np.abs(table[..., p:] - expected) > IMPLIED_VALUE_TOLERANCE * np.maximum(
            np.abs(expected), 1
        )
        if is_inconsistent.any():
            name = list(self._index_by_name)[p + np.nonzero(is_inconsistent)[-1][0]]
            offset, _, source_names = self.implied.get(name, (0, 0, ()))
            reason = "the other entries make it" if source_names else "it is fixed at"
            rule = " Each row of probabilities must sum to 1." if source_names and offset else ""
            raise ModelError(
                f"{option} sets {name} to {table[..., p:][is_inconsistent][0]:.10g}, but {reason} "
                f"{expected[is_inconsistent][0]:.10g}.{rule}"
            )

    @cached_property
    def _index_by_name(self) -> dict[str, int]:
        names = dict.fromkeys([*self.names, *self.fixed, *self.implied])
        return {name: k for k, name in enumerate(names)}

    @cached_property
    def _index_arrays(self) -> dict[str, Ints]:
        """For each base name, the array of its entries' indices in `_index_by_name`, or -1."""
        entries_by_base: dict[str, dict[tuple[int, ...], int]] = defaultdict(dict)
        for name, k in self._index_by_name.items():
            if index := parse_indices(name):
                entries_by_base[get_base_name(name)][index] = k
        arrays = {}
        for base_name, entries in entries_by_base.items():
            if len({len(index) for index in entries}) == 1:
                index_table = np.array(list(entries))
                if np.prod(index_table.max(axis=0) + 1.0) <= MAX_ARRAY_SIZE_RATIO * len(
                    self._index_by_name
                ):
                    arrays[base_name] = np.full(index_table.max(axis=0) + 1, -1)
                    arrays[base_name][*index_table.T] = list(entries.values())
        return arrays

    @cached_property
    def _dependent_map(self) -> tuple[Floats, Floats, Ints, Ints]:
        """The fixed and implied entries, as offsets plus factors times sums of parameters.

        The indices of the sums are concatenated, and come with the start of each. The index p
        stands for 0, so that no sum is empty.
        """
        p, dependent_names = len(self), list(self._index_by_name)[len(self) :]
        constants = {k: offset for k, (offset, _, names) in self.implied.items() if not names}
        constants |= self.fixed
        offsets, factors, starts = [], [], []
        sources: list[int] = []
        for name in dependent_names:
            offset, factor, names = (
                (constants[name], 0, ()) if name in constants else self.implied[name]
            )
            offsets.append(offset + factor * sum(constants.get(other, 0) for other in names))
            factors.append(factor)
            starts.append(len(sources))
            sources += [p, *(self._index_by_name[k] for k in names if k not in constants)]
        return np.array(offsets), np.array(factors), np.array(sources), np.array(starts)


def _create_value_key(params: Any, partial: bool) -> object:
    """Return a snapshot that is equal for equal `params`, or None unless they are plain numbers."""
    if type(params) is not dict:
        return None
    try:
        arrays = [np.asarray(value, dtype=float) for value in params.values()]
    except TypeError, ValueError:
        return None
    return partial, list(params), [(array.shape, array.tobytes()) for array in arrays]


def _read_numbers(option: str, value: Any) -> Floats:
    try:
        return np.asarray(value, dtype=float)
    except TypeError, ValueError:
        raise ModelError(f"{option} is {value!r:.60}, but must contain numbers.") from None
