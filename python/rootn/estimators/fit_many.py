"""Fits many data sets of one model, in this process or on an executor."""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from rootn.core.batch import EagerBatch, LazyBatch, call_or_return_error
from rootn.core.contrast import Batch, ContrastFunction
from rootn.core.estimate import Estimate, Estimates
from rootn.core.executor import BatchJob, run_batches
from rootn.core.parameters import ParameterSpace
from rootn.data.datasets import Datasets, extract_arrays
from rootn.estimators.base import Estimator

if TYPE_CHECKING:
    from concurrent.futures import Executor


MAX_BATCH_BYTES, MAX_BATCH_DATASETS = 2**24, 2**14  # these bound the memory of pending batches


def estimate_datasets(
    datasets: Datasets,
    estimator: Estimator,
    executor: "Executor | None",
    *,
    space: ParameterSpace,
    create_contrast: Callable[..., ContrastFunction],
    create_batch: Callable[..., Batch],
) -> tuple[Sequence[Any], Batch, Estimates]:
    """Return the keys, the contrasts and the estimates of a collection of data sets.

    `create_contrast` takes one data set and `create_batch` several, each with the data options.
    """
    keys, members, options = datasets.keys, datasets.members, datasets.shared_options
    unlabeled = extract_arrays(datasets, space.names)
    if own_options := datasets.own_options:
        members = [
            (data, {name: values[i] for name, values in own_options.items()})
            for i, data in enumerate(members)
        ]
        create_contrast = partial(_create_with_own_options, create_contrast)
        create_batch = partial(_create_eager_batch, space, create_contrast)
    if unlabeled is None and (executor is None or not len(members)):
        batch = create_batch(members, **options)
        return keys, batch, estimator.estimate_many(batch)
    batch = LazyBatch(space, partial(create_contrast, **deepcopy(options)), deepcopy(members))
    inputs, input_options = unlabeled or (members, options)
    estimate = partial(_estimate_batch, estimator, partial(create_batch, **input_options))
    estimates = (
        estimate(inputs) if executor is None else _estimate_on_executor(estimate, inputs, executor)
    )
    if unlabeled is not None:
        estimates = replace(estimates, failures=_relabel_failures(estimates.failures, batch))
    return keys, batch, estimates


def _create_with_own_options(
    create_contrast: Callable[..., ContrastFunction],
    member: tuple[Any, dict[str, Any]],
    **options: Any,
) -> ContrastFunction:
    data, own_options = member
    return create_contrast(data, **options, **own_options)


def _create_eager_batch(
    space: ParameterSpace,
    create_contrast: Callable[..., ContrastFunction],
    members: Any,
    **options: Any,
) -> Batch:
    return EagerBatch(space, partial(create_contrast, **options), members)


def _relabel_failures(
    failures: Mapping[int, Exception], labeled_batch: Batch
) -> dict[int, Exception]:
    """Read each failed data set with its labels, so that its error names the invalid row."""
    outcomes = {i: call_or_return_error(labeled_batch.__getitem__, i) for i in failures}
    return {
        i: error if isinstance(error, Exception) else failures[i] for i, error in outcomes.items()
    }


def _estimate_batch(
    estimator: Estimator, create_batch: Callable[[Any], Batch], datasets: Any
) -> Estimates:
    return estimator.estimate_many(create_batch(datasets))


def _estimate_on_executor(
    estimate: Callable[[Any], Estimates], datasets: Any, executor: "Executor"
) -> Estimates:
    def create_task(batch: range) -> Callable[[], tuple[int, Estimates]]:
        return partial(
            _estimate_numbered_batch, estimate, batch.start, datasets[batch.start : batch.stop]
        )

    dataset_bytes = 8 * len(datasets[0]) if hasattr(datasets[0], "__len__") else 1
    job = BatchJob(
        create_task,
        [range(len(datasets))],
        min(MAX_BATCH_BYTES // (dataset_bytes + 1) + 1, MAX_BATCH_DATASETS),
    )
    starts, parts = zip(*sorted(run_batches([job], executor, "Fitting")), strict=True)
    failures = {
        start + i: error
        for start, part in zip(starts, parts, strict=True)
        for i, error in part.failures.items()
    }
    arrays = [
        np.concatenate([getattr(part, name) for part in parts])
        for name in ("values", "cov", "at_bound", "loglik")
    ]
    return Estimates(
        partial(_get_estimate, starts, [part.get_estimate for part in parts]), failures, *arrays
    )


def _estimate_numbered_batch(
    estimate: Callable[[Any], Estimates], start: int, datasets: Any
) -> tuple[int, Estimates]:
    return start, estimate(datasets)


def _get_estimate(
    starts: Sequence[int], getters: Sequence[Callable[[int], Estimate]], i: int
) -> Estimate:
    k = bisect_right(starts, i) - 1
    return getters[k](i - starts[k])
