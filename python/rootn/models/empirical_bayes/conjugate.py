"""The maximum-likelihood conjugate prior. The likelihood's form is identified from its score."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from rootn.arrays import Floats
from rootn.errors import EstimationError, ModelError
from rootn.formula import Expr, call, compile_tape, derivative, evaluate, exp, log, sum_rows, symbol
from rootn.models.empirical_bayes.estimator import PriorEstimate, PriorEstimator
from rootn.models.empirical_bayes.family import ObservationFamily, Units
from rootn.models.empirical_bayes.link_function import LAMBDA, LinkFunction
from rootn.models.empirical_bayes.priors import Atoms, Prior
from rootn.models.empirical_bayes.scipy_priors import ScipyPrior
from rootn.models.empirical_bayes.training_sample import TrainingSample
from rootn.serialization import register

# The profile likelihood is scanned on a geometric grid of the dispersion v.
GRID_SIZE, NORMAL_GRID_SIZE = 25, 30
MIN_DISPERSION = 1e-4  # divided by the counts' size; below it, rounding hides the prior's spread
MAX_DISPERSION = 1e5  # a likelihood that still increases there has no maximum
MIN_NORMAL_VARIANCE = 1e-12  # relative to the smallest error variance
MAX_VARIANCE_MARGIN = 100  # in the same unit; a few equal observations allow this much variance
DERIVATIVE_NOISE = 1e-10  # the rounding error, per unit, of v × the derivative of lgamma terms
ROOT_TOLERANCE = 1e-13  # relative, in v
MAX_NEWTON_ITERATIONS = 50  # in m; each starts from the previous solution and needs a few
NEWTON_TOLERANCE = 1e-16  # on the predicted increase of the log-likelihood
SCORE_TOLERANCE = 1e-9  # a smaller relative residual of the score is rounding error
ZERO_STATISTIC_RATIO = 1e-4  # a statistic below this fraction of that error is exactly 0

# The predictive prior averages v over its posterior, under a flat prior on √v.
POSTERIOR_NODE_COUNT = 64  # resolves a standard error of 6% in v, below which v is sharp
NEGLIGIBLE_DECREASE = 8  # of the profile likelihood, beyond which that posterior is cut off
# If the profile decreases this much at that fraction of v, the average exceeds v by under 1%.
SHARP_DECREASE, SHARP_FRACTION = 6, 0.8

# Each row has two statistics, A and B. Each prior has a location m and a dispersion v.
_A, _B, _M, _V = map(symbol, "ABmv")


def _log_rising_factorial(start: Expr, step: Expr) -> Expr:
    return call("lgamma", start + step) - call("lgamma", start)


# Log marginals of: normal A with variance B; u^A exp(−Bu); u^A (1 − u)^B.
_NORMAL = -0.5 * (log(_B + _V) + (_A - _M) ** 2 / (_B + _V))
_GAMMA = (
    _log_rising_factorial(1 / _V, _A)
    + _A * (_M + log(_V))
    - (1 / _V + _A) * call("log1p", _B * _V * exp(_M))
)
_BETA = (
    _log_rising_factorial(1 / (_V * (1 + exp(-_M))), _A)
    + _log_rising_factorial(1 / (_V * (1 + exp(_M))), _B)
    - _log_rising_factorial(1 / _V, _A + _B)
)


class _Optimum(NamedTuple):
    m: float
    v: float  # 0 for a single atom
    predictive_v: float | None  # allows for the errors of m and v; None if they are negligible


class _ConjugateForm(NamedTuple):
    marginal: Expr
    get_score_basis: Callable[[Floats], list[Floats]]  # the score is A × first + B × second
    get_value: Callable[[float], float]  # λ at the location m
    get_scipy_prior: Callable[[float, float], tuple[str, tuple[float, ...], dict[str, float]]]


@register("empirical_bayes.Conjugate")
class Conjugate(PriorEstimator):
    """Estimate a conjugate prior by maximum likelihood, for `rn.EmpiricalBayes`.

    The prior is normal, gamma, inverse gamma, beta or beta prime, according to the likelihood. It
    is the most accurate estimator if that family is right, but is inconsistent otherwise. Fitting
    raises `ModelError` if the likelihood has no such conjugate prior.

    Intervals, posterior standard deviations and probabilities use a wider prior of that family,
    which allows for the error of the estimate.

    Examples
    --------
    >>> model = rn.EmpiricalBayes(rn.dist.Normal(sd=1))
    >>> print(model.fit([-2, 2], rn.Conjugate()).prior.var())
    3.000
    """

    def __init__(self) -> None:
        super().__init__()

    def _estimate_prior(self, units: Units) -> PriorEstimate:
        sample = TrainingSample.from_units(units).compress()
        if sample.log_likelihoods.is_normal(sample.link):
            return _fit_normal(sample)
        form, a, b = _identify_form(units.family, sample)
        total_a, total_b = sample.weights @ a, sample.weights @ b
        optimum = None
        if min(total_a, total_b) > 0:
            size = np.average(a + b if form.marginal is _BETA else a, weights=sample.weights)
            grid = np.geomspace(MIN_DISPERSION / (1 + size), MAX_DISPERSION, GRID_SIZE)
            optimum = _maximize_marginal(
                form.marginal, a, b, sample, math.log(total_a / total_b), grid
            )
        if optimum is None:
            raise EstimationError(
                "The conjugate prior's likelihood has no maximum: the observations lie at the "
                "bounds of their range. Use rn.SmoothNPMLE()."
            )
        return _create_estimate(
            optimum,
            lambda m, v: (
                ScipyPrior(*form.get_scipy_prior(m, v)) if v else Atoms([form.get_value(m)])
            ),
        )


def _create_estimate(
    optimum: _Optimum, create_prior: Callable[[float, float], Prior]
) -> PriorEstimate:
    m, v, predictive_v = optimum
    predictive_prior = None if predictive_v is None else create_prior(m, predictive_v)
    return PriorEstimate(create_prior(m, v), predictive_prior=predictive_prior)


def _fit_normal(sample: TrainingSample) -> PriorEstimate:
    x, s = sample.shapes[:2]
    origin, unit = np.average(x, weights=sample.weights * (s.min() / s) ** 2), s.min()
    a = (x - origin) / unit
    max_variance = 4 * np.ptp(a) ** 2 + MAX_VARIANCE_MARGIN
    grid = np.geomspace(
        MIN_NORMAL_VARIANCE, max_variance, NORMAL_GRID_SIZE + int(math.log(max_variance))
    )

    def create_prior(m: float, v: float) -> Prior:
        mean = float(origin + unit * m)
        return ScipyPrior("norm", (mean, float(unit * math.sqrt(v)))) if v else Atoms([mean])

    optimum = _maximize_marginal(_NORMAL, a, (s / unit) ** 2, sample, 0.0, grid)
    return _create_estimate(optimum or _Optimum(0.0, 0.0, None), create_prior)


def _generate_forms(family: ObservationFamily) -> Iterator[_ConjugateForm]:
    def get_beta_shapes(m: float, v: float) -> tuple[float, float]:
        return 1 / (v * (1 + math.exp(-m))), 1 / (v * (1 + math.exp(m)))

    if family.link == LinkFunction(0, 1):
        yield _ConjugateForm(
            _BETA,
            lambda p: [1 / p, 1 / (p - 1)],
            lambda m: 1 / (1 + math.exp(-m)),
            lambda m, v: ("beta", get_beta_shapes(m, v), {}),
        )
    if family.link != LinkFunction(0, math.inf):
        return
    yield _ConjugateForm(
        _GAMMA,
        lambda rate: [1 / rate, -np.ones(len(rate))],
        math.exp,
        lambda m, v: ("gamma", (1 / v,), {"scale": v * math.exp(m)}),
    )
    yield _ConjugateForm(
        _GAMMA,
        lambda mean: [-1 / mean, mean**-2],
        lambda m: math.exp(-m),
        lambda m, v: ("invgamma", (1 / v,), {"scale": math.exp(-m) / v}),
    )
    for argument in family.distribution.arguments:
        if argument.name == "size" and not argument.expr.names:
            r = float(evaluate([argument.expr], {})[0])
            yield _ConjugateForm(
                _BETA,
                lambda mean, r=r: [r / (mean * (r + mean)), -1 / (r + mean)],  # type: ignore[misc]
                lambda m, r=r: r * math.exp(m),  # type: ignore[misc]
                lambda m, v, r=r: ("betaprime", get_beta_shapes(m, v), {"scale": r}),  # type: ignore[misc]
            )


def _identify_form(
    family: ObservationFamily, sample: TrainingSample
) -> tuple[_ConjugateForm, Floats, Floats]:
    """Return the form whose basis spans every row's score, and the rows' statistics A and B."""
    center = sample.estimate_location_scale()[0]
    probes = sample.link.to_value(center + np.linspace(-1, 1, 5))
    score = derivative(sample.log_likelihoods.kernel, LAMBDA)
    scores = evaluate([score], {**sample.log_likelihoods.columns, LAMBDA: probes[:, None]})[0]
    for form in _generate_forms(family):
        basis = np.transpose(form.get_score_basis(probes))
        scaling = np.abs(basis).max(axis=0)
        solution = np.linalg.pinv(basis / scaling) @ scores
        rounding = SCORE_TOLERANCE * np.abs(scores).max(axis=0)
        if (np.abs(basis / scaling @ solution - scores) <= rounding).all():
            solution[np.abs(solution) <= ZERO_STATISTIC_RATIO * rounding] = 0
            if (solution >= 0).all():
                return form, solution[0] / scaling[0], solution[1] / scaling[1]
    raise ModelError(
        f"{family.distribution.describe()} has no conjugate prior for {family.name} among the "
        "normal, gamma, inverse gamma, beta and beta prime distributions. Use rn.SmoothNPMLE() or "
        "rn.NPMLE()."
    )


def _maximize_marginal(
    marginal: Expr, a: Floats, b: Floats, sample: TrainingSample, start: float, grid: Floats
) -> _Optimum | None:
    """Return the best (m, v) among the roots of the profile likelihood's derivative in v.

    The result is None if v is infinite.
    """
    from scipy.optimize import brentq

    terms = [marginal, *(derivative(marginal, *names) for names in ("v", "m", "mm"))]
    sums = tuple(sum_rows(term, symbol("w")) for term in terms)
    tape = compile_tape(("m", "v"), ("A", "B", "w"), sums)
    m, noise = start, 0 if marginal is _NORMAL else DERIVATIVE_NOISE

    def evaluate_profile(v: float) -> Any:
        nonlocal m
        for _ in range(MAX_NEWTON_ITERATIONS):
            totals = tape.evaluate([m, v], [a, b, sample.weights], len(a))[0]
            value, v_derivative, m_derivative, m_second_derivative = totals
            step = m_derivative / abs(m_second_derivative)
            m += step if marginal is _NORMAL else min(max(step, -1), 1)
            if step * m_derivative < NEWTON_TOLERANCE:
                break
        return value, v_derivative, -1 / m_second_derivative

    derivative_by_v = {float(v): evaluate_profile(v)[1] for v in grid}
    is_increasing = np.array([*derivative_by_v.values()]) * grid > noise * sample.weights.sum()
    if is_increasing[-1]:
        return None

    def get_derivative(v: float) -> float:
        return derivative_by_v[v] if v in derivative_by_v else evaluate_profile(v)[1]

    roots = [] if is_increasing[0] else [float(grid[0])]
    for k in np.flatnonzero(is_increasing[:-1] & ~is_increasing[1:]):
        low, high = grid[k : k + 2]
        roots.append(
            high
            if get_derivative(high) > 0
            else brentq(get_derivative, low, high, xtol=ROOT_TOLERANCE * low)
        )
    v = max(roots, key=lambda v: evaluate_profile(v)[0])
    evaluate_profile(v)
    best_m = float(m)
    # The error of m adds to v, which for a beta prior is p (1 − p) times the variance of logit p.
    m_factor = 1 / (2 + 2 * math.cosh(best_m)) if marginal is _BETA else 1
    predictive_v = _average_dispersion(evaluate_profile, v, grid, m_factor)
    return _Optimum(best_m, v if v > grid[0] else 0.0, predictive_v)


def _average_dispersion(
    evaluate_profile: Callable[[float], tuple[float, float, float]],
    best_v: float,
    grid: Floats,
    m_factor: float,
) -> float | None:
    """Return the posterior mean of v + `m_factor` × Var(m); None if it is about `best_v`.

    `evaluate_profile` gives the profile log-likelihood, its derivative, and Var(m).
    """
    maximum = evaluate_profile(best_v)[0]
    if maximum - evaluate_profile(SHARP_FRACTION * best_v)[0] > SHARP_DECREASE:
        return None
    max_v = next(
        (v for v in grid[grid > best_v] if maximum - evaluate_profile(v)[0] > NEGLIGIBLE_DECREASE),
        grid[-1],
    )
    nodes, weights = np.polynomial.legendre.leggauss(POSTERIOR_NODE_COUNT)
    dispersions = max_v * ((1 - nodes) / 2) ** 2
    logliks, _, m_variances = np.transpose([evaluate_profile(v) for v in dispersions])
    m_variances = np.abs(m_variances)
    masses = weights * np.exp(logliks - logliks.max()) * np.sqrt(m_variances)
    return max(float(np.average(dispersions + m_factor * m_variances, weights=masses)), best_v)
