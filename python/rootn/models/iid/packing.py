"""Reads many array samples at once, without creating a Python contrast for each."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np

from rootn.arrays import Floats, Ints
from rootn.core.batch import PackedBatch, call_or_return_error
from rootn.core.contrast import Batch, ContrastFunction, PackedContrasts
from rootn.distributions.categories import Categorical
from rootn.distributions.density import Density
from rootn.models.iid.contrast import IIDBatch, IIDContrast
from rootn.models.iid.observations import Observations
from rootn.models.iid.specification import IIDSpecification
from rootn.models.iid.structure import find_mixtures


class PartiallyValidBatch(PackedBatch):
    """A batch in which only `members` are valid. Indexing any other raises its error."""

    def __init__(
        self,
        valid: IIDBatch,
        members: Ints,
        build: Callable[[Any], ContrastFunction],
        datasets: Any,
    ) -> None:
        super().__init__(
            valid.space, build, deepcopy(datasets), partial(_pack_members, valid, members)
        )


def pack_samples(
    specification: IIDSpecification, datasets: Sequence[Any], **options: Any
) -> Batch | None:
    """Pack the data sets into one batch, or return None if each must be read separately."""
    distribution = specification.distribution
    if find_mixtures(distribution) or any(
        node.public_type is Categorical for node in distribution.walk_components()
    ):
        return None
    if options.get("truncation") is not None:  # each sample is validated against the bounds
        return None
    if specification.periodic_log_density is not None:  # each sample needs its own periodogram
        return None
    if (concatenated := _concatenate(datasets, distribution.column_count)) is None:
        return None
    y, offsets = concatenated
    sizes = np.diff(offsets)
    if any(value is not None for value in options.values()) or specification.covariates:
        first = call_or_return_error(
            partial(IIDContrast.from_data, specification, **options), datasets[0]
        )
        if (
            isinstance(first, Exception)
            or (sizes != len(first.data)).any()
            or first.data.kept_rows is not None
        ):
            return None
        values = y.reshape(len(sizes), -1, distribution.column_count)
        is_possible = distribution.is_possible(
            values[..., 0] if distribution.column_count == 1 else values, first.data.covariates
        )
        if is_possible.all() and _is_decided_by_support(specification, y):
            return IIDBatch.from_template(specification, first.data, values)
        return None
    if distribution.column_count == 1 and distribution.support.contains_all(y):
        return IIDBatch(specification, Observations(y, {}), offsets)
    is_present = ~np.isnan(y).all(axis=1)
    if not _is_decided_by_support(specification, y[is_present]):
        return None
    is_impossible = ~distribution.is_possible(
        y[:, 0] if distribution.column_count == 1 else y, None
    )
    sizes = np.add.reduceat(is_present, offsets[:-1])
    members = np.flatnonzero((sizes > 0) & ~np.logical_or.reduceat(is_impossible, offsets[:-1]))
    is_used = is_present & np.repeat(np.isin(np.arange(len(sizes)), members), np.diff(offsets))
    observations = Observations(np.asfortranarray(y[is_used]), {})
    valid = IIDBatch(specification, observations, np.append(0, np.cumsum(sizes[members])))
    if len(members) == len(sizes):
        return valid
    create_contrast = partial(IIDContrast.from_data, specification)
    return PartiallyValidBatch(valid, members, create_contrast, datasets)


def _pack_members(valid: IIDBatch, members: Ints, _: Any) -> PackedContrasts:
    return valid.pack()._replace(members=members.tolist())


def _is_decided_by_support(specification: IIDSpecification, y: Floats) -> bool:
    """Return whether the support test suffices to validate `y`."""
    distribution = specification.distribution
    bounds = [
        (node.support.lower, node.support.upper)
        for node in distribution.walk_components()
        if node.public_type is Density
    ]
    return not np.isnan(y).any() and not np.isin(y, bounds).any()


def _concatenate(datasets: Sequence[Any], column_count: int) -> tuple[Floats, Ints] | None:
    """Copy numeric arrays into one (rows, columns) array, and return it with their offsets."""
    if isinstance(datasets, np.ndarray):
        if type(datasets) is not np.ndarray or datasets.ndim < 2:
            return None
        sizes = np.full(len(datasets), datasets.shape[1])
        y = datasets.reshape(sizes.sum(), *datasets.shape[2:]).copy()
    else:
        if not {type(dataset) for dataset in datasets} <= {np.ndarray, list}:
            return None
        try:
            sizes, y = np.array([len(dataset) for dataset in datasets]), np.concatenate(datasets)
        except TypeError, ValueError:
            return None
    if y.dtype.kind not in "iuf" or not y.size or not sizes.all():
        return None
    if y.shape[1:] != ((column_count,) if column_count > 1 else ()):
        return None
    return np.asfortranarray(y.reshape(-1, column_count), dtype=float), np.append(
        0, np.cumsum(sizes)
    )
