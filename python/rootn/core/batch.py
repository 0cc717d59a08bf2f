"""Implementations of `Batch`, the contrasts of many data sets."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain, compress
from typing import Any, cast

import numpy as np

from rootn._native import inference as native
from rootn.arrays import Bools, Floats
from rootn.core.contrast import Batch, ContrastFunction, PackedContrasts
from rootn.core.parameters import ParameterSpace
from rootn.errors import DataError, EstimationError

type ContrastFactory = Callable[[Any], ContrastFunction]


class EagerBatch(Batch):
    """Creates every contrast at once. An invalid data set keeps its error."""

    def __init__(
        self, space: ParameterSpace, create_contrast: ContrastFactory, datasets: Iterable[Any]
    ) -> None:
        self.space = space
        self._contrasts = [call_or_return_error(create_contrast, data) for data in datasets]

    @property
    def is_large(self) -> bool:
        return any(not isinstance(item, Exception) and item.is_large for item in self._contrasts)

    def __len__(self) -> int:
        return len(self._contrasts)

    def __getitem__(self, index: int) -> ContrastFunction:
        if isinstance(contrast := self._contrasts[index], Exception):
            raise contrast
        return contrast

    def pack(self) -> PackedContrasts:
        return self._pack_contrasts(self._get_valid_contrasts())

    def pack_parts(self) -> list[PackedContrasts]:
        """Keep those that are already solved apart, so that none is searched again."""
        groups: dict[bool, dict[int, ContrastFunction]] = {}
        for i, contrast in self._get_valid_contrasts().items():
            groups.setdefault(contrast.get_search_results() is None, {})[i] = contrast
        return [self._pack_contrasts(group) for group in [*groups.values()] or [{}]]

    def _get_valid_contrasts(self) -> dict[int, ContrastFunction]:
        return {i: x for i, x in enumerate(self._contrasts) if not isinstance(x, Exception)}

    def _pack_contrasts(self, valid: dict[int, ContrastFunction]) -> PackedContrasts:
        starts = [
            start for contrast in valid.values() if (start := contrast.find_start()) is not None
        ]
        return PackedContrasts(
            native.ContrastList([contrast.kernel for contrast in valid.values()]),
            list(valid),
            np.array(starts if len(starts) == len(valid) else []).reshape(-1, len(self.space)),
            any(contrast.is_quasi for contrast in valid.values()),
            stack_results([contrast.get_search_results() for contrast in valid.values()]),
            partial(_find_spurious_maxima, list(valid.values())),
        )


class LazyBatch(Batch):
    """Creates a contrast only on request. `datasets` must be a private copy."""

    def __init__(
        self, space: ParameterSpace, create_contrast: ContrastFactory, datasets: Any
    ) -> None:
        self.space, self._create_contrast, self._datasets = space, create_contrast, datasets

    def __len__(self) -> int:
        return len(self._datasets)

    def __getitem__(self, index: int) -> ContrastFunction:
        return self._create_contrast(self._datasets[index])

    def pack(self) -> PackedContrasts:
        return EagerBatch(self.space, self._create_contrast, self._datasets).pack()


class PackedBatch(LazyBatch):
    """Passes `datasets` to C++ as one table, through `pack`. Both functions must be picklable."""

    def __init__(
        self,
        space: ParameterSpace,
        create_contrast: ContrastFactory,
        datasets: Any,
        pack: Callable[[Any], PackedContrasts],
    ) -> None:
        super().__init__(space, create_contrast, datasets)
        self._pack = pack

    def pack(self) -> PackedContrasts:
        return self._pack(self._datasets)


def stack_results(parts: Sequence["native.Results | None"]) -> "native.Results | None":
    """Concatenate the rows of all `parts`, unless one is missing."""
    if not parts or None in parts:
        return None
    if len(parts) == 1:
        return parts[0]
    tables = cast(Sequence[dict[str, Any]], parts)
    keys = tables[0].keys() - {"status"}
    stacked = {key: np.concatenate([table[key] for table in tables]) for key in keys}
    statuses = list(chain.from_iterable(table["status"] for table in tables))
    return cast("native.Results", stacked | {"status": statuses})


def select_results(results: "native.Results", mask: Bools) -> "native.Results":
    """Return the rows where `mask` is true."""
    if mask.all():
        return results
    table = cast(dict[str, Any], results)
    selected = {key: table[key][mask] for key in table.keys() - {"status"}}
    return cast("native.Results", selected | {"status": list(compress(table["status"], mask))})


def _find_spurious_maxima(
    contrasts: Sequence[ContrastFunction], thetas: Floats, standard_errors: Floats
) -> Bools:
    rows = zip(contrasts, thetas[:, None], standard_errors[:, None], strict=True)
    return np.array([contrast.find_spurious_maxima(*row)[0] for contrast, *row in rows], dtype=bool)


def call_or_return_error[T](function: Callable[..., T], *arguments: Any) -> T | Exception:
    """Return the result, or the exception if it concerns only one data set."""
    try:
        return function(*arguments)
    except (DataError, EstimationError) as error:
        return error.with_traceback(None)
