"""Simulates a study's data. A replication depends only on the seed, n and its number."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from rootn.arrays import Floats
from rootn.core.batch import EagerBatch
from rootn.core.contrast import Batch
from rootn.core.estimate import Estimates
from rootn.errors import ModelError
from rootn.estimators.contrast import Contrast
from rootn.models.base import Model


class Sample(NamedTuple):
    """The data sets of a range of replications."""

    datasets: Sequence[Any]
    create_batch: Callable[[], Batch]


@dataclass(frozen=True, eq=False)
class ModelSource:
    """Simulates from a model in blocks of replications, each with its own random stream."""

    model: Model
    theta: Floats
    seed: int
    n: int
    options: Mapping[str, Any]
    # Slow estimators run in batches far smaller than a block, so the last block is reused.
    _block_cache: dict[int, Any] = field(default_factory=dict, init=False, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_block_cache": {}}

    @property
    def truth(self) -> dict[str, float]:
        return dict(zip(self.model.parameters, self.theta.tolist(), strict=True))

    @property
    def block_size(self) -> int:
        """The replications per block. It is part of the checkpoint format, so it cannot change."""
        return max(min(max(2**15 // self.n, 8), 256, 2**23 // self.n), 1)

    def draw(self, replications: range) -> Sample:
        blocks, size = [], self.block_size
        for start in range(replications.start // size * size, replications.stop, size):
            datasets, options = self._simulate_block(start // size)
            blocks.append(datasets[max(replications.start - start, 0) : replications.stop - start])
        all_datasets: Any = (
            np.concatenate(blocks)
            if all(type(block) is np.ndarray for block in blocks)
            else [data for block in blocks for data in block]
        )
        return Sample(all_datasets, lambda: self.model._create_batch(all_datasets, **options))

    def _simulate_block(self, index: int) -> Any:
        """Return the data sets of one block, and the options to fit them with."""
        if (block := self._block_cache.get(index)) is None:
            self._block_cache.clear()
            rng = np.random.default_rng(
                np.random.SeedSequence(self.seed, spawn_key=(self.n, index))
            )
            block = self._block_cache[index] = self.model._simulate_datasets(
                self.theta, self.n, self.block_size, rng, **self.options
            )
        return block

    def align_labels(self, estimates: Estimates, parameters: Sequence[str]) -> Estimates:
        if list(parameters) != self.model.parameters:  # an estimator function fitted another model
            return estimates
        return self.model._specification.align_labels(estimates, self.theta)


@dataclass(frozen=True, eq=False)
class FunctionSource:
    """Calls the user's ``simulate(truth, n, seed)`` once for each replication."""

    simulate: Callable[..., Any]
    raw_truth: Any
    seed: int
    n: int
    options: Mapping[str, Any]
    block_size = 1

    @property
    def truth(self) -> dict[str, float]:
        items = self.raw_truth.items() if hasattr(self.raw_truth, "items") else ()
        return {str(k): float(v) for k, v in items if isinstance(v, numbers.Real)}

    def draw(self, replications: range) -> Sample:
        # Distinct 32-bit seeds, which every generator accepts: an odd stride visits all 2³² values.
        start = int(np.random.SeedSequence(self.seed, spawn_key=(self.n,)).generate_state(1)[0])
        datasets = [
            self.simulate(
                deepcopy(self.raw_truth), self.n, (start + 0x9E3779B1 * r) % 2**32, **self.options
            )
            for r in replications
        ]
        return Sample(datasets, lambda: _create_contrast_batch(datasets))

    def align_labels(self, estimates: Estimates, parameters: Sequence[str]) -> Estimates:
        return estimates


Source = ModelSource | FunctionSource


def _create_contrast_batch(contrasts: Sequence[Any]) -> Batch:
    if not all(isinstance(contrast, Contrast) for contrast in contrasts):
        raise ModelError(
            "An estimator such as rn.MLE() needs a likelihood, and the model is a function that "
            "returns plain data. Let it return model.contrast(data), or give an estimator "
            "function, such as `lambda data: model.fit(data)`."
        )
    return EagerBatch(contrasts[0]._function.space, lambda contrast: contrast._function, contrasts)
