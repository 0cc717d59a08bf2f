"""The posterior of a Bayes fit, in a form that needs neither the data nor the prior."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from rootn.arrays import Floats, Ints, Seed, make_read_only
from rootn.core.parameters import ParameterSpace
from rootn.results.summary import Summary
from rootn.serialization import Serializable, register
from rootn.validation import MAX_OUTPUT_SIZE, create_generator, validate_float, validate_integer

if TYPE_CHECKING:
    import pandas as pd

DRAW_COUNT = 4096  # draws whose ranks are stored; correlations are then accurate to about 0.01
FIXED_DRAW_COUNT = 2**16  # for functions of the parameters; their 95% intervals err by 0.01 sd
MAX_REDRAWS = 100  # of a draw that violates an inequality


@register(
    "posterior.Posterior",
    "log_evidence",
    space="_space",
    means="_means",
    sds="_sds",
    marginals="_marginals",
    ranks="_ranks",
)
@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Serializable):
    """The posterior distribution of the parameters, from `fit.posterior`.

    After `AdaptiveBayes`, each block's distribution is conditional on the other blocks.

    Attributes
    ----------
    log_evidence : float
        The log marginal likelihood; NaN after `AdaptiveBayes` and for an improper prior.
    """

    _space: ParameterSpace
    _means: Floats
    _sds: Floats
    _marginals: Sequence[Floats]  # (2, knots): values, and the distribution function there
    _ranks: Ints  # (draws, p − 1): the copula, with the draws sorted by the first parameter
    log_evidence: float

    @property
    def mean(self) -> "pd.Series":
        """The posterior means; NaN where the tails are too heavy for a mean."""
        return self._space.to_series(self._means, "mean")

    @property
    def sd(self) -> "pd.Series":
        """The posterior standard deviations; infinite where the variance is."""
        return self._space.to_series(self._sds, "sd")

    def quantile(self, q: float) -> "pd.Series":
        """Compute a quantile of each parameter's marginal distribution.

        Parameters
        ----------
        q : float
            The level, between 0 and 1.

        Returns
        -------
        pandas.Series
            The quantiles, by parameter name.
        """
        level = validate_float("q", q, above=0, below=1)
        return self._space.to_series(self.quantiles(np.full(len(self._space), level)), f"{level:g}")

    def interval(self, level: float = 0.95) -> "pd.DataFrame":
        """Compute equal-tailed credible intervals.

        Parameters
        ----------
        level : float
            The posterior probability of each interval, between 0 and 1.

        Returns
        -------
        pandas.DataFrame
            Columns `lower` and `upper`, with one row per parameter.
        """
        intervals = self.quantiles(np.tile(compute_tail_levels(level)[:, None], len(self._space)))
        return self._space.to_frame(intervals.T, ["lower", "upper"])

    def sample(self, n: int, seed: Seed = None) -> "pd.DataFrame":
        """Draw independent values of the parameters.

        The marginal distributions are the posterior's. The dependence between parameters is that
        of 4,096 stored draws.

        Parameters
        ----------
        n : int
            The number of draws.
        seed : int or numpy.random.Generator, optional
            The source of randomness. By default, each call gives different draws.

        Returns
        -------
        pandas.DataFrame
            One row per draw, and one column per parameter.
        """
        import pandas as pd

        count = validate_integer("n", n, maximum=MAX_OUTPUT_SIZE // len(self._space))
        return pd.DataFrame(
            self._draw(count, create_generator(seed)), columns=list(self._space.names)
        )

    def to_arviz(self, draws: int = 1000, chains: int = 4, seed: Seed = 0) -> Any:
        """Convert draws to ArviZ's format. It needs the extra `rootn[arviz]`.

        The draws are independent, so the chains only give ArviZ the shape that it expects.

        Parameters
        ----------
        draws : int
            The number of draws in each chain.
        chains : int
            The number of chains.
        seed : int or numpy.random.Generator, optional
            The source of randomness.

        Returns
        -------
        xarray.DataTree
            With the group `posterior`, which has one variable per parameter.
        """
        try:
            from arviz_base import from_dict
        except ImportError as error:
            raise ImportError("to_arviz needs ArviZ: pip install arviz") from error
        shape = validate_integer("chains", chains), validate_integer("draws", draws)
        table = self.sample(shape[0] * shape[1], seed)
        return from_dict({"posterior": {k: table[k].to_numpy().reshape(shape) for k in table}})

    def quantiles(self, levels: Floats) -> Floats:
        """Compute marginal quantiles at many levels, which can differ by parameter.

        Parameters
        ----------
        levels : ndarray, shape (p,) or (k, p)
            Levels between 0 and 1, with one column per parameter.

        Returns
        -------
        ndarray
            The quantiles, in the shape of `levels`.
        """
        from scipy.special import ndtri

        pairs = zip(ndtri(levels).T, self._marginals, strict=True)
        return np.array([np.interp(z, ndtri(cdf), values) for z, (values, cdf) in pairs]).T

    @lru_cache(maxsize=1)  # noqa: B019, since one entry bounds the memory for many fits
    def _get_fixed_draws(self) -> Floats:
        """Return the draws from which functions of the parameters are summarised."""
        return make_read_only(self._draw(FIXED_DRAW_COUNT, np.random.default_rng(0)))

    def _draw(self, count: int, rng: np.random.Generator) -> Floats:
        stored_count, rows = len(self._ranks), self._space.inequalities
        draws, pending = np.empty((count, len(self._space))), np.arange(count)
        for _ in range(MAX_REDRAWS):  # a draw from the edge of its cell may violate an inequality
            first_ranks = rng.integers(stored_count, size=len(pending))
            cells = np.column_stack([first_ranks, self._ranks[first_ranks]])
            draws[pending] = self.quantiles((cells + rng.random(cells.shape)) / stored_count)
            pending = pending[(draws[pending] @ rows[:, :-1].T > rows[:, -1]).any(axis=1)]
            if not len(pending):
                break
        return draws

    def __repr__(self) -> str:
        intervals = self.interval()
        columns = {
            "mean": self._means,
            "sd": self._sds,
            "2.5%": intervals["lower"],
            "97.5%": intervals["upper"],
        }
        statistics = {} if np.isnan(self.log_evidence) else {"log evidence": self.log_evidence}
        return str(Summary.build("Posterior", [], statistics, self._space.names, columns, []))


def compute_ranks(draws: Floats) -> Ints:
    """Return the ranks in the other columns of `draws`, with the rows sorted by the first."""
    if draws.shape[1] == 1:
        return np.empty((1, 0), dtype=np.int64)
    order = np.argsort(draws[np.argsort(draws[:, 0]), 1:].T)
    ranks = np.empty_like(order)
    np.put_along_axis(ranks, order, np.arange(len(draws)), axis=1)
    return ranks.T


def compute_tail_levels(level: float) -> Floats:
    """Return the two quantile levels of an equal-tailed interval."""
    return (1 + np.array([-1, 1]) * validate_float("level", level, above=0, below=1)) / 2
