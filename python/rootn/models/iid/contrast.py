"""The log-likelihood of one sample, and batches of samples."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from rootn._native import iid as native
from rootn._native import inference
from rootn.arrays import Floats, Ints, Seed
from rootn.core.batch import EagerBatch, PackedBatch
from rootn.core.contrast import Batch, ContrastFunction, PackedContrasts
from rootn.core.periodic_starts import find_periodic_start
from rootn.distributions.symbolic import Y
from rootn.models.iid.observations import Observations, read_observations
from rootn.models.iid.specification import IIDSpecification
from rootn.models.iid.structure import explain_irregularity, find_mixtures
from rootn.models.iid.truncation import describe_truncation, truncate_sample
from rootn.validation import MAX_OUTPUT_SIZE, create_generator

MAX_START_ROWS = 5000  # data are thinned to this for initial values, which need little precision
STARTS_PER_COMPONENT = 6  # of a mixture, whose local maxima multiply with its components
MIN_RELATIVE_RANGE = 1e-4  # data with a smaller range / |value| lose precision in the likelihood
THRESHOLD_START_OFFSET = 0.05  # below the minimum, as a fraction of its distance from the median
MAX_EXPANDED_ROWS = 10**7  # of a frequency table, which takes about 1 GB to simulate and fit


class IIDContrast(ContrastFunction):
    """The log-likelihood of one sample."""

    specification: IIDSpecification

    def __init__(self, specification: IIDSpecification, data: Observations) -> None:
        super().__init__(specification, data.nobs, is_quasi=False)
        self.data = data

    @classmethod
    def from_data(cls, specification: IIDSpecification, data: Any, **options: Any) -> Self:
        """Read and validate the user's data."""
        observations = read_observations(
            specification.distribution,
            data,
            specification.covariates,
            specification.reserved_names,
            specification.design,
            **options,
        )
        if specification.covariates:
            specification.validate_covariates(observations)
        return cls(*truncate_sample(specification, observations))

    def build_kernel(self) -> inference.Contrast:
        if self.is_large:
            return self.specification.create_large_kernel(self.data)
        return self.specification.create_kernel(self.data, self._create_starts())

    @cached_property
    def fingerprint(self) -> str:
        return self.data.compute_fingerprint()

    @property
    def details(self) -> Mapping[str, Any]:
        data = self.data
        censored = (
            data.frequencies[data.intervals[0] != data.intervals[1]].sum() if data.intervals else 0
        )
        dropped = data.table.dropped_count if data.table else 0
        skipped = len(data.table or data) - len(data) - dropped
        details = {"censored": float(censored), "skipped": skipped, "dropped": dropped}
        note = describe_truncation(data.covariates)
        return {**details, "truncation": note} if note else details

    def validate_for_fitting(self) -> None:
        self.specification.design.validate_rank(self.data.covariates, self.space.fixed)

    def find_start(self) -> Floats | None:
        if threshold := self.specification.free_threshold:
            return self._find_threshold_start(threshold)
        if (term := self.specification.periodic_log_density) is None:
            return None
        return find_periodic_start(self, term, {Y.data: self.data.values, **self.data.covariates})

    def explain_failure(self) -> str:
        data, distribution = self.data, self.specification.distribution
        if data.intervals and any(np.isinf(bounds).all() for bounds in data.intervals):
            return "Every value is censored on the same side, so there is no finite MLE."
        if threshold := self.specification.free_threshold:
            return (
                f"No maximum was found at a finite {threshold} below the data. The likelihood is "
                "unbounded at the smallest value, so use the default estimator, not rn.MLE(). If "
                f"this is the default, the data are not skewed enough to locate {threshold}: fix "
                "it, or use a distribution without one, such as Normal."
            )
        if cause := explain_irregularity(distribution, self.space.names):
            return f"No smooth maximum was found. {cause}"
        if (
            data.intervals
            or data.covariates
            or distribution.is_discrete
            or distribution.column_count > 1
            or len(self.space) < 2
        ):
            return ""
        low, high = data.y.min(), data.y.max()
        if low == high:
            return f"Every value is {low:g}, so there is no finite MLE."
        if high - low < MIN_RELATIVE_RANGE * abs(low):
            return (
                f"The values vary by only {high - low:.3g} about {low:.9g}, so precision is lost "
                "before a maximum is found. Subtract a baseline, or use another distribution."
            )
        return ""

    def get_divergence_hint(self) -> str:
        has_coefficients = (self.space.has_limit & ~self.space.is_scale).any()
        if not (has_coefficients and self.specification.distribution.is_discrete):
            return ""
        return "If the outcomes are separated, rn.Firth() gives finite estimates."

    @property
    def row_count(self) -> float:
        return len(self.data)

    def get_frequencies(self) -> Floats:
        return self.data.frequencies

    def create_reweighted_batch(self, weights: Floats) -> Batch:
        table = np.array(weights, dtype=float, order="C")
        if self.is_large or not self.specification.can_pack:
            return EagerBatch(self.space, self._create_reweighted, table)
        return PackedBatch(self.space, self._create_reweighted, table, self._pack_weights)

    def simulate_like(self, theta: Floats, count: int, seed: Seed) -> Batch:
        data, distribution = self.data, self.specification.distribution
        if data.intervals:
            self.raise_unsupported(
                "simulate how its data were censored", "Resample by cases instead."
            )
        if data.weights is not None:
            if data.nobs > MAX_EXPANDED_ROWS or count * data.nobs > MAX_OUTPUT_SIZE:
                self.raise_unsupported(
                    f"simulate a row for each of {data.nobs:,.0f} units of weight",
                    f"The limit is {MAX_EXPANDED_ROWS:,}. Use rn.Bootstrap(parametric=False).",
                )
            data = data.take(np.repeat(np.arange(len(data)), data.weights.astype(np.int64)))
        values = {**self.space.to_dict(theta), **data.covariates}
        samples = distribution.sample_like(data.values, values, count, create_generator(seed))
        template = replace(data, weights=None, table=None, kept_rows=None)
        return IIDBatch.from_template(
            self.specification,
            template,
            samples.reshape(count, len(data), distribution.column_count),
        )

    def _find_threshold_start(self, threshold: str) -> Floats:
        """Put the threshold just below the data, and estimate the rest from moments."""
        data, space = self.data, self.space
        low, middle = np.quantile(data.values, [0, 0.5])
        value = low - THRESHOLD_START_OFFSET * (middle - low or np.ptp(data.values) or 1)
        j = list(space.names).index(threshold)
        value = float(np.clip(value, space.lower[j], space.upper[j]))
        unshifted = self.specification.untruncated.distribution.unshifted  # type: ignore[attr-defined]
        start = unshifted.compute_initial_values(
            data.values - value, data.weights, data.covariates, space.names
        )
        return np.array([{**start, threshold: value}.get(name, np.nan) for name in space.names])

    def _create_starts(self) -> Floats:
        """Return starts for a mixture or incomplete vectors. Otherwise the kernel has its own."""
        distribution, names = self.specification.distribution, self.space.names
        component_count = sum(len(mixture.components) for mixture in find_mixtures(distribution))
        start_count = STARTS_PER_COMPONENT * component_count or int(self.data.has_missing)
        if not start_count:
            return np.empty((0, len(names)))
        data = self.data.take(np.arange(0, len(self.data), 1 + len(self.data) // MAX_START_ROWS))
        weight_variants = [data.weights]
        if data.intervals and (is_bounded := np.isfinite(data.intervals).all(axis=0)).any():
            # Rows that are censored at one value would form a component, which then collapses.
            weight_variants += [data.frequencies * is_bounded] * (not is_bounded.all())
        starts = [
            distribution.compute_initial_values(data.values, weights, data.covariates, names, k)
            for weights in weight_variants
            for k in range(start_count)
        ]
        return np.array([[start.get(name, np.nan) for name in names] for start in starts])

    def _create_reweighted(self, weights: Floats) -> ContrastFunction:
        data = replace(self.data, weights=weights).take(np.flatnonzero(weights))
        return IIDContrast(self.specification, data)

    def _pack_weights(self, weights: Floats) -> PackedContrasts:
        program = self.specification.get_program(self.data.layout._replace(is_weighted=True))
        kernel = native.SampleBatch.reweighted(
            program, replace(self.data, weights=None).get_columns(), weights
        )
        return PackedContrasts(
            kernel, range(len(weights)), np.empty((0, len(self.space))), is_quasi=False
        )


class IIDBatch(Batch):
    """Valid samples, concatenated in one table. They have the same covariates and weights."""

    def __init__(
        self, specification: IIDSpecification, joined: Observations, offsets: Ints
    ) -> None:
        self.space, self.specification = specification.space, specification
        self._concatenated, self._offsets = joined, offsets

    @classmethod
    def from_template(
        cls, specification: IIDSpecification, template: Observations, values: Floats
    ) -> IIDBatch:
        """Create k copies of `template`, with `values` of shape (k, n, columns) as their data."""
        k, n, column_count = values.shape
        tile = partial(np.tile, reps=k)
        joined = Observations(
            np.asfortranarray(values.reshape(k * n, column_count)),
            {name: tile(column) for name, column in template.covariates.items()},
            None if template.weights is None else tile(template.weights),
            has_missing=template.has_missing,
        )
        return cls(specification, joined, np.arange(k + 1) * n)

    @property
    def is_large(self) -> bool:
        return self.specification.is_large

    @property
    def sample_sizes(self) -> Floats:
        if self._concatenated.weights is None:
            return np.diff(self._offsets).astype(float)
        return np.full(len(self), self[0].data.nobs, dtype=float)

    def get_term_counts(self) -> Floats:
        return self.sample_sizes

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, i: int) -> IIDContrast:
        return IIDContrast(
            self.specification, self._concatenated.take(np.arange(*self._offsets[i : i + 2]))
        )

    def pack(self) -> PackedContrasts:
        if not self.specification.can_pack or self.specification.free_threshold:
            return EagerBatch(self.space, self.__getitem__, range(len(self))).pack()
        program = self.specification.get_program(self._concatenated.layout)
        kernel = native.SampleBatch(program, self._concatenated.get_columns(), self._offsets)
        return PackedContrasts(
            kernel, range(len(self)), np.empty((0, len(self.space))), is_quasi=False
        )


def require_sample(contrast: ContrastFunction, operation: str) -> IIDContrast:
    """Return `contrast` if it is an `IIDContrast`; otherwise raise ModelError about `operation`."""
    if not isinstance(contrast, IIDContrast):
        contrast.raise_unsupported(
            operation, "It needs rn.IID; rn.Bootstrap() corrects bias in other models."
        )
    return contrast
