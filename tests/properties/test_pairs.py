"""Every estimator, on every kind of model, has its defining property or says why it cannot apply.

Each property is computed here with NumPy and SciPy, from the contrast's values or from densities.
Tolerances are in standard errors, and are far below each estimator's distance from the MLE.
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import rootn as rn

# Each takes the parameters and the covariate z.
SAMPLE_DISTRIBUTIONS = {
    "gamma": lambda theta, z: stats.gamma(theta[0], scale=theta[1]),
    "gev": lambda theta, z: stats.genextreme(-theta[0], theta[1], theta[2]),
    "regression": lambda theta, z: stats.poisson(np.exp(theta[0] + theta[1] * z)),
    "density": lambda theta, z: stats.powerlaw(theta[0]),
}
# Each takes the parameters, and has one row for each state.
EMISSION_DISTRIBUTIONS = {
    "hmm": lambda theta: stats.norm(theta[:2, None], theta[2:4, None]),
    "hmm_counts": lambda theta: stats.poisson(theta[:2, None]),
}
# Parameter indices, in the order of estimation. Other models have one block.
BLOCKS = {
    "euler": [[2, 3], [0, 1]],
    "kessler": [[2], [0, 1]],
    "shoji": [[2], [0, 1]],
    "exact": [[2], [0, 1]],
    "two_states": [[2, 3, 4], [0, 1]],
    "jumps": [[1], [0, 2, 3, 4]],
}


def get_blocks(case, name):
    return BLOCKS.get(name, [list(range(len(case.truth)))])


def get_mle(case):
    return case.fit.params.to_numpy(), case.fit.se.to_numpy()


def create_contrast(case):
    return case.model.contrast(case.data, **case.options)


def assert_estimates_close(case, actual, expected, tolerance):
    assert_allclose((np.asarray(actual) - expected) / case.fit.se, 0, atol=tolerance)


def differentiate(function, theta, steps):
    """Central differences, with the parameter as the first axis."""
    shifts = np.diag(steps)
    return np.array([(function(theta + h) - function(theta - h)) / (2 * h.sum()) for h in shifts])


def compute_derivatives(function, theta, se):
    def compute_gradient(point):
        return differentiate(function, point, 2e-3 * se)

    return compute_gradient(theta), differentiate(compute_gradient, theta, 2e-3 * se)


def maximize_block(function, theta, se, block=slice(None)):
    """Newton's method in `theta[block]`, with the other parameters fixed."""
    theta = np.array(theta)

    def evaluate(values):
        point = theta.copy()
        point[block] = values
        return function(point)

    for _ in range(20):
        gradient, hessian = compute_derivatives(evaluate, theta[block], se[block])
        step = np.linalg.solve(-hessian, gradient)
        theta[block] += step
        if np.abs(step / se[block]).max() < 1e-4:
            assert np.linalg.eigvalsh(hessian).max() < 0
            return theta
    raise AssertionError(f"Newton's method did not converge, at {theta}.")


def assert_is_maximum(case, function, fit):
    maximum = maximize_block(function, fit.params, get_mle(case)[1])
    assert_estimates_close(case, fit.params, maximum, 1e-4)


def check_sandwich(case, name, estimator):
    fit, contrast, (mle, se) = (
        case.refit(case.data, estimator),
        create_contrast(case),
        get_mle(case),
    )
    assert_is_maximum(case, contrast.value, fit)
    hessian = compute_derivatives(contrast.value, mle, se)[1]
    influences = np.linalg.solve(-hessian, contrast.scores(mle).T)
    assert_allclose((fit.cov - influences @ influences.T) / np.outer(se, se), 0, atol=1e-4)


def check_adaptive_mle(case, name, estimator):
    contrast, (mle, se), blocks = create_contrast(case), get_mle(case), get_blocks(case, name)
    default = case.refit(case.data, estimator).params
    assert_estimates_close(case, default, mle, 0.5)
    assert_estimates_close(
        case, default, maximize_block(contrast.value, default, se, blocks[0]), 1e-5
    )

    pilot = expected = mle + 0.5 * se
    for block in [*blocks, blocks[0]]:
        expected = maximize_block(contrast.value, expected, se, block) if blocks[1:] else mle
    assert_estimates_close(
        case, case.refit(case.data, rn.AdaptiveMLE(pilot)).params, expected, 1e-5
    )


def fit_in_asymmetric_box(case, estimator):
    """The fit and its bounds, which move the posterior's centre away from the MLE."""
    mle, se = get_mle(case)
    lower, upper = mle - 0.25 * se, mle + 2 * se
    bounds = dict(zip(case.fit.params.index, np.c_[lower, upper], strict=True))
    return case.model.replace(bounds=bounds).fit(case.data, estimator, **case.options), lower, upper


def sample_posterior(contrast, theta, block, lower, upper):
    """Sobol points in `theta[block]`, with their posterior weights under a flat prior."""
    points = np.tile(theta, (4096, 1))
    uniform = stats.qmc.Sobol(len(block), rng=0).random(len(points))
    points[:, block] = stats.qmc.scale(uniform, lower[block], upper[block])
    return points, special.softmax(contrast.value(points))


def check_posterior_mean(case, name, estimator):
    fit, lower, upper = fit_in_asymmetric_box(case, estimator)
    points, weights = sample_posterior(
        create_contrast(case), lower, range(len(lower)), lower, upper
    )
    assert_estimates_close(case, fit.params, weights @ points, 0.05)


def check_blockwise_posterior_medians(case, name, estimator):
    fit, lower, upper = fit_in_asymmetric_box(case, estimator)
    contrast, expected = create_contrast(case), get_mle(case)[0]
    for block in get_blocks(case, name):
        points, weights = sample_posterior(contrast, expected, block, lower, upper)
        expected = np.quantile(points, 0.5, axis=0, weights=weights, method="inverted_cdf")
    assert_estimates_close(case, fit.params, expected, 0.05)


def check_bootstrap(case, name, estimator):
    fit, (mle, se) = case.refit(case.data, estimator), get_mle(case)
    replicates = fit.replicates.to_numpy()
    assert len(np.unique(replicates, axis=0)) == 40
    assert_estimates_close(case, fit.params, 2 * mle - replicates.mean(axis=0), 1e-6)
    assert_allclose(fit.se, replicates.std(axis=0, ddof=1))
    # The replicates are distributed as MLEs of data that are simulated from the fit.
    study = rn.study(case.model, mle, n=400, replications=40, **case.simulation)
    assert_estimates_close(case, replicates.mean(axis=0), study.summary()["mean"].to_numpy(), 1)
    assert_allclose(np.log2(fit.se / se), 0, atol=1)


def check_jackknife(case, name, estimator):
    units = case.options.get("covariates", {}).get("id", np.arange(len(case.data)))
    fit, (mle, _), n = case.refit(case.data, estimator), get_mle(case), units.max() + 1
    refits = np.array(
        [case.refit(np.where(units == i, np.nan, case.data)).params for i in range(n)]
    )
    assert_estimates_close(case, fit.params, n * mle - (n - 1) * refits.mean(axis=0), 1e-4)
    assert_allclose(fit.se, np.sqrt(n - 1) * refits.std(axis=0), rtol=1e-5)


def compute_log_densities(case, name, theta, y):
    distribution = SAMPLE_DISTRIBUTIONS[name](theta, case.options.get("covariates", {}).get("z"))
    return distribution.logpmf(y) if name == "regression" else distribution.logpdf(y)


def compute_firth_adjustment(case, name, theta):
    """The information I and the adjustment A = −I × bias, in the form of Kosmidis and Firth:

    A_r = tr(I⁻¹ Σ E[(UU′ + H) U_r]) / 2, for each observation's score U and Hessian H.
    """
    if name == "regression":
        nodes = np.arange(30)[:, None]
        weights = np.exp(compute_log_densities(case, name, theta, nodes))
    else:
        normal_nodes, normal_weights = special.roots_hermitenorm(18)
        nodes = SAMPLE_DISTRIBUTIONS[name](theta, None).ppf(special.ndtr(normal_nodes))
        weights = len(case.data) * normal_weights / normal_weights.sum()
    U, H = compute_derivatives(
        lambda point: compute_log_densities(case, name, point, nodes).ravel(),
        theta,
        get_mle(case)[1],
    )
    information = np.einsum("in,jn,n->ij", U, U, weights.ravel())
    moments = np.einsum("ijn,rn,n->ijr", U[:, None] * U + H, U, weights.ravel())
    return information, np.einsum("ij,ijr->r", np.linalg.inv(information), moments) / 2


def compute_cox_snell_estimate(case, name):
    mle = get_mle(case)[0]
    return mle + np.linalg.solve(*compute_firth_adjustment(case, name, mle))


def check_cox_snell(case, name, estimator):
    fit = case.refit(case.data, estimator)
    assert_estimates_close(case, fit.params, compute_cox_snell_estimate(case, name), 1e-5)


def check_firth(case, name, estimator):
    theta = case.refit(case.data, estimator).params.to_numpy()
    information, adjustment = compute_firth_adjustment(case, name, theta)
    score = differentiate(
        lambda point: compute_log_densities(case, name, point, case.data).sum(),
        theta,
        1e-3 * get_mle(case)[1],
    )
    assert_estimates_close(case, np.linalg.solve(information, score + adjustment), 0, 1e-5)


def check_integrated_mle(case, name, estimator):
    """The nuisance parameter, scale, is last. Its weight 1/scale is flat in log(scale)."""
    fit, contrast, (mle, se) = (
        case.refit(case.data, estimator),
        create_contrast(case),
        get_mle(case),
    )
    scales = mle[-1] * np.exp(np.linspace(-8, 8, 65) * se[-1] / mle[-1])

    def integrate_likelihood(theta):
        points = np.c_[np.tile(theta[:-1], (len(scales), 1)), scales]
        return special.logsumexp(np.nan_to_num(contrast.value(points), nan=-np.inf))

    expected = maximize_block(integrate_likelihood, mle, se, slice(-1))
    expected = maximize_block(contrast.value, expected, se, [-1])
    assert_estimates_close(case, fit.params, expected, 1e-4)


def check_admissible(case, name, estimator):
    """Ghosh and Sinha's improvement of an unbiased estimator is −1 / (n ∫ I), over (shape, ∞).

    For a gamma shape k, I = ψ′(k) − 1/k, so the integral is log k − ψ(k).
    """
    shape, expected = case.fit.params["shape"], compute_cox_snell_estimate(case, name)
    expected[0] -= 1 / (len(case.data) * (np.log(shape) - special.digamma(shape)))
    assert_estimates_close(case, case.refit(case.data, estimator).params, expected, 1e-5)


def run_forward_filter(name, theta, sequences):
    """The log-likelihood and the one-step forecast errors of the rows of `sequences`."""
    emission, (p01, p10) = EMISSION_DISTRIBUTIONS[name](theta), theta[-2:]
    P = np.array([[1 - p01, p01], [p10, 1 - p10]])
    observations = sequences.T[:, None]
    densities = emission.pdf(observations) if name == "hmm" else emission.pmf(observations)
    predictions = [np.outer([p10, p01], np.ones(len(sequences))) / (p01 + p10)]
    for density in densities[:-1]:
        joint = predictions[-1] * density
        predictions.append(P.T @ joint / joint.sum(axis=0))
    loglik = np.log((predictions * densities).sum(axis=1)).sum()
    return loglik, sequences.T - (predictions * emission.mean()).sum(axis=1)


def check_split_data(case, name, estimator):
    blocks, fit = case.data.reshape(-1, 20), case.refit(case.data, estimator)
    assert_is_maximum(case, lambda theta: run_forward_filter(name, theta, blocks)[0], fit)


def check_least_squares(case, name, estimator):
    def compute_objective(theta):
        return -np.sum(run_forward_filter(name, theta, case.data[None])[1] ** 2)

    assert_is_maximum(case, compute_objective, case.refit(case.data, estimator))


def check_recursive_mle(case, name, estimator):
    """It is the estimate of a stream and near the MLE; with forgetting, the MLE of recent rows."""
    data = case.model.simulate(case.truth, 4000, seed=2)
    fit, mle, stream = case.refit(data, estimator), case.refit(data), estimator.stream(case.model)
    for chunk in np.array_split(data, 7):
        stream.update(chunk)
    assert_array_equal(fit.params, stream.params)
    assert_allclose((fit.params - mle.params) / mle.se, 0, atol=1)

    data[2000:] += 1
    fit, recent = case.refit(data, rn.RecursiveMLE(forgetting=0.998)), case.refit(data[-1000:])
    assert_allclose((fit.params - recent.params) / recent.se, 0, atol=2)


ALL_BUT_LEVY = None
# The estimator, the cases that it supports, and the check of its defining property.
ESTIMATORS = {
    "sandwich": (rn.MLE(cov="sandwich"), ALL_BUT_LEVY, check_sandwich),
    "adaptive": (rn.AdaptiveMLE(), ALL_BUT_LEVY, check_adaptive_mle),
    "bayes": (rn.Bayes(tol=0.05), ALL_BUT_LEVY, check_posterior_mean),
    "adaptive_bayes": (
        rn.AdaptiveBayes(rn.loss.Absolute(), tol=0.05),
        ALL_BUT_LEVY,
        check_blockwise_posterior_medians,
    ),
    "bootstrap": (rn.Bootstrap(40), ALL_BUT_LEVY, check_bootstrap),
    "jackknife": (rn.Jackknife(), {*SAMPLE_DISTRIBUTIONS, "random_effects"}, check_jackknife),
    "cox_snell": (rn.BiasCorrected(), SAMPLE_DISTRIBUTIONS, check_cox_snell),
    "firth": (rn.Firth(), SAMPLE_DISTRIBUTIONS, check_firth),
    "integrated": (rn.IntegratedMLE(nuisance="scale"), {"gamma", "gev"}, check_integrated_mle),
    "admissible": (rn.Admissible(rn.BiasCorrected(), "shape"), {"gamma"}, check_admissible),
    "split": (rn.SplitData(block=20), EMISSION_DISTRIBUTIONS, check_split_data),
    "least_squares": (rn.LeastSquares(), EMISSION_DISTRIBUTIONS, check_least_squares),
    "recursive": (rn.RecursiveMLE(), EMISSION_DISTRIBUTIONS, check_recursive_mle),
    "npmle": (rn.NPMLE(), set(), None),
}


@pytest.mark.parametrize("method", ESTIMATORS)
def test_estimator_has_its_defining_property_or_is_refused(case, name, method):
    estimator, supported, check_property = ESTIMATORS[method]
    if name != "levy" if supported is ALL_BUT_LEVY else name in supported:
        check_property(case, name, estimator)
        return
    with pytest.raises(rn.ModelError, match=r"needs|is an estimator for|not a param|undecided"):
        if "bayes" in method:
            fit_in_asymmetric_box(case, estimator)
        else:
            case.refit(case.data, estimator)
