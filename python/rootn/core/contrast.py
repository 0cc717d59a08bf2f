"""The contrast function: what a specification and its data provide to every estimator."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import numpy as np

from rootn._native import inference as native
from rootn._native import intervals
from rootn.arrays import Bools, Floats, Ints, Seed
from rootn.core.estimate import Estimate
from rootn.core.parameters import ParameterSpace
from rootn.core.specification import Specification
from rootn.errors import ModelError
from rootn.immutable import Immutable


class Block(NamedTuple):
    """Parameters whose standard errors are all proportional to 1 / `rate`."""

    names: tuple[str, ...]
    rate: float | None


class ContrastFunction(Immutable, ABC):
    """H(θ), a log-likelihood or quasi-log-likelihood. Users see it through `rn.Contrast`.

    Parameters
    ----------
    specification : Specification
        The model, without data.
    nobs : float or None
        The number of observations. None if H is not a sum of known terms.
    is_quasi : bool
        Whether H is not the exact likelihood, so that errors default to the sandwich.
    """

    def __init__(self, specification: Specification, nobs: float | None, is_quasi: bool) -> None:
        self.specification = specification
        self.space = specification.space
        self.nobs = nobs
        self.is_quasi = is_quasi

    @cached_property
    def kernel(self) -> native.Contrast:
        """The C++ contrast. It also has the starts, the degeneracy test and the canonical form."""
        return self.build_kernel()

    # Every family implements these.

    @abstractmethod
    def build_kernel(self) -> native.Contrast:
        """Create the C++ contrast."""

    @property
    @abstractmethod
    def fingerprint(self) -> str | None:
        """A hash of the observations that does not depend on the model."""

    # These have defaults.

    @property
    def details(self) -> Mapping[str, Any]:
        """What a saved fit needs to know of the data. The keys are part of the file format."""
        return {}

    @property
    def blocks(self) -> tuple[Block, ...]:
        """The parameters grouped by rate of convergence, the fastest first."""
        return (Block(tuple(self.space.names), self.nobs**0.5 if self.nobs else None),)

    @property
    def row_count(self) -> float:
        """The rows that an evaluation reads: fewer than `nobs` in a frequency table."""
        return self.nobs or 1

    @property
    def term_count(self) -> float | None:
        """The independent terms of H: fewer than `nobs` if they are groups of observations."""
        return self.nobs

    @property
    def has_dependent_scores(self) -> bool:
        """Whether the terms' scores are serially correlated, which the kernel allows for."""
        return False

    @property
    def is_large(self) -> bool:
        """Whether the MLE avoids the dense Hessian. The kernel is then a `LargeLikelihood`."""
        return self.specification.is_large

    def canonicalize(self, theta: Floats) -> Floats:
        """For a large contrast, return the point to report among those equivalent to `theta`."""
        return theta

    @property
    def has_costly_profile(self) -> bool:
        """Whether H is much slower far from its maximum, so that intervals default to Wald's."""
        return False

    def create_linear_drifts(self) -> list[intervals.LinearDrift]:
        """Describe any mean reversion, so that intervals can allow for a unit root."""
        return []

    def correct_wald_intervals(self, estimate: Estimate, level: float) -> Floats | None:
        """Return (p, 2) intervals that replace the transformed Wald ones where they are not NaN."""
        return None

    def compute_value(self, theta: Floats) -> Any:
        """Return H: a float for `theta` of shape (p,), and an array for (k, p)."""
        return self.kernel.value(theta) if theta.ndim == 1 else self.kernel.values(theta)

    def validate_for_fitting(self) -> None:
        """Raise DataError if H can be evaluated, but the data can give no estimate."""

    def find_start(self) -> Floats | None:
        """Return a point from which Newton's method reaches the best optimum, if one is known."""
        return None

    def adapt_to_start(self, start: Floats) -> ContrastFunction:
        """Return the contrast for a search from the user's `start`, which may be partly NaN."""
        return self

    def get_search_results(self) -> "native.Results | None":
        """Return the results of the default search with sandwich errors, if it has already run."""
        return None

    def find_spurious_maxima(self, thetas: Floats, standard_errors: Floats) -> Bools:
        """Return which rows of `thetas` only seem to be maxima, on a plateau towards infinity."""
        return np.zeros(len(thetas), dtype=bool)

    def explain_failure(self) -> str:
        """Name the property of the data that rules out an estimate, or return ""."""
        return ""

    def get_identifiability_hint(self) -> str:
        """Return advice for when the data do not determine the parameters, or ""."""
        return ""

    def get_divergence_hint(self) -> str:
        """Return advice for when the likelihood is highest as coefficients diverge, or ""."""
        return ""

    def create_first_stage(self) -> ContrastFunction | None:
        """Return a contrast for the first block that does not depend on the later blocks."""
        return None

    # Only some contrasts support these.

    def simulate_like(self, theta: Floats, count: int, seed: Seed) -> Batch:
        """Simulate `count` data sets under `theta`, at this one's times and covariates."""
        self.raise_unsupported("simulate new data")

    def get_frequencies(self) -> Floats:
        """Return the frequency weight of each independent term."""
        self.raise_unsupported("reweight its terms")

    def create_reweighted_batch(self, weights: Floats) -> Batch:
        """Return one contrast for each row of frequency `weights`, of shape (k, terms)."""
        self.raise_unsupported("reweight its terms")

    def require_scores(self) -> None:
        """Raise ModelError unless H is a sum of terms that each have a score."""
        if self.nobs is None:
            self.raise_unsupported(
                "give a score per observation", "Let the function return the terms of H."
            )

    def raise_unsupported(self, capability: str, advice: str = "") -> NoReturn:
        """Raise the ModelError for an estimator that needs a `capability` that is missing."""
        raise ModelError(
            f"This call needs a contrast that can {capability}, but the contrast of "
            f"{self.specification.name} cannot. {advice}".strip()
        )


class PackedContrasts(NamedTuple):
    """A batch in the form that the C++ estimators take."""

    kernel: native.Batch
    members: Sequence[int] | Ints  # the indices of the data sets in `kernel`, which are valid
    starts: Floats  # one row per member, or no rows
    is_quasi: bool
    # These two are those of `ContrastFunction`, with one row per member.
    search_results: "native.Results | None" = None
    find_spurious_maxima: Callable[[Floats, Floats], Bools] | None = None


class Batch(ABC):
    """The contrasts of many data sets under one specification."""

    space: ParameterSpace

    @property
    def is_large(self) -> bool:
        """Whether the contrasts are large, and so are fitted one by one."""
        return False

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, index: int) -> ContrastFunction:
        """Return one contrast, or raise the error of an invalid data set."""

    @abstractmethod
    def pack(self) -> PackedContrasts:
        """Convert the valid data sets for one C++ call."""

    def pack_parts(self) -> Iterable[PackedContrasts]:
        """Convert the valid data sets for one or more C++ calls, if that is faster than `pack`."""
        return [self.pack()]

    def get_term_counts(self) -> Floats | None:
        """Return each `nobs`, if all data sets are valid and have independent terms."""
        return None
