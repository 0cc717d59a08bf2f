"""`rn.study`: validates the arguments, and runs the replications that no checkpoint has."""

import inspect
import numbers
import os
import sys
from annotationlib import Format
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from rootn.arrays import Seed
from rootn.core.executor import BatchJob, run_batches
from rootn.errors import ModelError, format_list
from rootn.estimators.base import Estimator
from rootn.models.base import Model
from rootn.studies.checkpoint import Checkpoint, restore_defaults
from rootn.studies.experiment import Experiment
from rootn.studies.likelihood_ratio import LikelihoodRatioField
from rootn.studies.outcomes import find_missing_ranges, merge_batches
from rootn.studies.result import StudyResult
from rootn.studies.sources import FunctionSource, ModelSource, Source
from rootn.validation import create_generator, validate_float, validate_integer

MAX_REPLICATIONS = 10**8  # the results stay in memory, at 32 bytes per parameter and estimator
MAX_BATCH_ROWS, MAX_BATCH_REPLICATIONS = 2**21, 2**14  # these bound a worker's memory


def study(
    model: Model | Callable[..., Any],
    truth: Any,
    estimators: Any = None,
    n: int | Sequence[int] | None = None,
    replications: int | range = 1000,
    seed: Seed = 0,
    executor: Executor | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    *,
    level: float = 0.95,
    interval: str | Mapping[str, str] = "auto",
    tail: bool = False,
    version: Any = None,
    verify_checkpoint: bool = True,
    **options: Any,
) -> StudyResult:
    """Run a Monte Carlo study: simulate data under `truth`, and apply every estimator to it.

    Each replication depends only on `seed`, n and its number, and not on the executor, the
    checkpoint or the other replications.

    Parameters
    ----------
    model : Model or callable
        A parametric model, or a function ``(truth, n, seed) -> data``.
    truth : mapping or array_like
        The parameter values to simulate under.
    estimators : mapping, sequence, Estimator or callable, optional
        The estimators by name; by default the model's own. A function takes the data, and returns
        a fit or a mapping from each parameter to an estimate, to (estimate, se) or to
        (estimate, se, lower, upper).
    n : int or sequence of int
        The sample sizes. This argument is required.
    replications : int or range
        The number of data sets at each size. With ``range(a, b)``, several jobs can each run a
        part of one study, and share a checkpoint.
    seed : int or numpy.random.Generator, optional
        The source of randomness.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Runs the batches of replications. By default they run in this process.
    checkpoint : str or os.PathLike, optional
        A directory that stores the finished batches. A repeated call resumes from it.
    level : float
        The nominal coverage of the intervals, between 0 and 1.
    interval : str or mapping
        The method of `conf_int`, for all estimators or by name.
    tail : bool
        Whether to measure the likelihood-ratio field, for `StudyResult.tail`.
    version : optional
        A label that replaces the code of your own functions in the checkpoint's description.
    verify_checkpoint : bool
        Whether to compare what your functions depend on, and to recompute a few stored
        replications, before resuming. With False, only the arguments are compared.
    **options
        The options of the model's `simulate` and `fit`, such as `dt` and `x0`, or the keywords of
        a function `model`. Each may be a function of n.

    Returns
    -------
    StudyResult
        The estimates of every replication, and their summaries.

    Raises
    ------
    ModelError
        If an argument is invalid, or the checkpoint belongs to a different study.
    DataError
        If the checkpoint's manifest is damaged, or comes from a later release.

    Examples
    --------
    >>> result = rn.study(rn.IID(rn.dist.Poisson()), {"rate": 3}, n=[10, 1000], replications=500)
    >>> result.rates()["rate"].item()
    0.5
    """
    sizes, requested, entropy = _read_sizes(n), _read_replications(replications), _read_seed(seed)
    _validate_model(model)
    estimator_by_name = _read_estimators(estimators, model)
    methods = _read_intervals(interval, estimator_by_name)
    level = validate_float("level", level, 0, 1)
    if checkpoint is not None:
        model, methods = restore_defaults(checkpoint, model, methods)
    sources = [_create_source(model, truth, entropy, size, options) for size in sizes]
    experiments = {s.n: Experiment(s, estimator_by_name, methods, level) for s in sources}
    if executor is not None and "scipy.stats" in sys.modules:
        import_module("rootn.distributions.scipy_adapter")  # it corrects how SciPy pickles `Normal`
    store = None
    if checkpoint is not None:
        definition = {
            "model": model,
            "truth": sources[0].truth if isinstance(model, Model) else truth,
            "n": sorted(sizes),
            "options": {source.n: source.options for source in sources},
            "seed": str(entropy),
            "estimators": estimator_by_name,
            "interval": methods,
            "level": level,
            "tail": bool(tail),
            "version": version,
        }
        store = Checkpoint(checkpoint, definition, bool(verify_checkpoint))

    batches = store.read(experiments, requested, executor) if store else {n: [] for n in sizes}
    jobs = []
    for source in sources:
        if missing_ranges := find_missing_ranges(requested, batches[source.n]):
            field = LikelihoodRatioField.from_source(source) if tail else None
            create_task = replace(experiments[source.n], field=field).create_task
            size_limit = min(MAX_BATCH_ROWS // source.n, MAX_BATCH_REPLICATIONS)
            max_batch_size = max(source.block_size, size_limit)
            is_thread_safe = experiments[source.n].is_thread_safe
            jobs.append(
                BatchJob(
                    create_task, missing_ranges, max_batch_size, source.block_size, is_thread_safe
                )
            )
    try:
        for batch in run_batches(
            jobs, executor, "Simulating", store.write_if_due if store else None
        ):
            if store:
                store.add(batch)
            batches[batch.n].append(batch)
    finally:
        if store:
            store.close()
    true_values = sources[0].truth
    merged = [
        merge_batches(requested, batches.pop(size), list(true_values) or ["estimate"])
        for size in sizes
    ]
    return StudyResult(merged, list(estimator_by_name), true_values, level)


def _validate_model(model: Any) -> None:
    if not isinstance(model, Model) and (not callable(model) or isinstance(model, type)):
        raise ModelError(
            f"model is {model!r:.60}, but must be a parametric model such as rn.Diffusion.ou(), "
            "or a function (truth, n, seed) -> data."
        )


def _create_source(model: Any, truth: Any, seed: int, n: int, options: Mapping[str, Any]) -> Source:
    resolved_options = {
        name: value(n) if _is_function_of_n(value) else value for name, value in options.items()
    }
    if isinstance(model, Model):
        model = model._resolve_design((), resolved_options)
        model._space.require_free_parameters()
        return ModelSource(
            model, model._space.read_point(truth, "truth"), seed, n, resolved_options
        )
    return FunctionSource(model, truth, seed, n, resolved_options)


def _is_function_of_n(value: Any) -> bool:
    if not (inspect.isroutine(value) or isinstance(value, partial | np.ufunc)):
        return False
    try:
        if not isinstance(value, np.ufunc):
            inspect.signature(value, annotation_format=Format.STRING).bind(1)
    except TypeError:
        return False
    return True


def _read_sizes(n: Any) -> list[int]:
    values = list(n) if np.iterable(n) and not isinstance(n, str) else [n]
    sizes = [validate_integer("n", size) for size in values]
    if not sizes or len(set(sizes)) < len(sizes):
        raise ModelError(f"n is {sizes}, but must be one sample size or several different ones.")
    return sizes


def _read_replications(replications: Any) -> range:
    if not isinstance(replications, range):
        return range(validate_integer("replications", replications, maximum=MAX_REPLICATIONS))
    if replications.step != 1 or not 0 <= replications.start < replications.stop:
        raise ModelError(
            f"replications is {replications}, but must be a count or range(a, b) with 0 ≤ a < b."
        )
    validate_integer("The end of replications", replications.stop, maximum=MAX_REPLICATIONS)
    return replications


def _read_seed(seed: Seed) -> int:
    generator = create_generator(seed)
    return int(seed) if isinstance(seed, numbers.Integral) else int(generator.integers(2**63))


def _read_estimators(estimators: Any, model: Any) -> dict[str, Any]:
    if estimators is None and isinstance(model, Model):
        estimators = model._get_default_estimator()
    if isinstance(estimators, Mapping):
        estimator_by_name = {str(name): estimator for name, estimator in estimators.items()}
    else:
        estimators = list(estimators) if isinstance(estimators, list | tuple) else [estimators]
        estimator_by_name = {
            getattr(estimator, "__name__", type(estimator).__name__.lower()): estimator
            for estimator in estimators
        }
    for name, estimator in estimator_by_name.items():
        if isinstance(estimator, type) or not (
            isinstance(estimator, Estimator) or callable(estimator)
        ):
            raise ModelError(
                f"The estimator {name!r} is {estimator!r:.60}, but must be an estimator such as "
                "rn.MLE(), or a function of the data."
            )
    if not estimator_by_name or len(estimator_by_name) < len(estimators):
        raise ModelError("Give each estimator a distinct name: estimators={'mle': rn.MLE()}.")
    return estimator_by_name


def _read_intervals(interval: Any, names: Collection[str]) -> dict[str, str]:
    """Return the interval method for each of the estimators' `names`."""
    methods = interval if isinstance(interval, Mapping) else dict.fromkeys(names, interval)
    if unknown := methods.keys() - set(names):
        raise ModelError(
            f"interval names {format_list(unknown)}, but the estimators are {format_list(names)}."
        )
    return {name: methods.get(name, "auto") for name in names}
