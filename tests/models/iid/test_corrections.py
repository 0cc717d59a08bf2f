import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize
from scipy.special import expit

import rootn as rn

D = rn.dist
GAMMA, WEIBULL = rn.IID(D.Gamma()), rn.IID(D.Weibull())


@pytest.fixture(scope="module")
def gamma_samples():
    """Samples of 20 with shape 2, and the MLE of each one's shape."""
    samples = GAMMA.simulate(np.tile([2, 1], (400_000, 1)), 20, seed=0)
    return samples, GAMMA.fit_many(samples).params["shape"].to_numpy()


@pytest.mark.parametrize(
    ("estimator", "count"), [(rn.BiasCorrected(), 500), (rn.Firth(), 500), (rn.Jackknife(), 6000)]
)
def test_corrections_remove_most_gamma_shape_bias(gamma_samples, estimator, count):
    samples, mle = gamma_samples
    # A correction is nearly proportional to the estimate, so few samples show its mean.
    correction_ratio = (
        GAMMA.fit_many(samples[:count], estimator).params["shape"].sum() / mle[:count].sum()
    )
    assert abs(correction_ratio * mle.mean() - 2) < 0.2 * (mle.mean() - 2)


@pytest.mark.parametrize(
    ("estimator", "exact"),
    [
        (rn.MLE(), 0.728009),
        (rn.IntegratedMLE("scale"), 0.613662),
        (rn.BiasCorrected(), 0.454481),
        (rn.Admissible(rn.BiasCorrected(), "shape"), 0.401377),
    ],
    ids=repr,
)
def test_mean_squared_error_of_the_gamma_shape(gamma_samples, estimator, exact):
    samples, mle = gamma_samples
    # Each is a smooth function of the MLE, so it is interpolated.
    knots = np.argsort(mle)[np.linspace(0, len(mle) - 1, 200).astype(int)]
    shapes = np.interp(mle, mle[knots], GAMMA.fit_many(samples[knots], estimator).params["shape"])
    assert_allclose(np.mean((shapes - 2) ** 2), exact, rtol=0.015)


@pytest.mark.parametrize("estimator", [rn.BiasCorrected(), rn.Jackknife()], ids=repr)
def test_a_function_is_corrected_as_if_it_were_a_parameter(hours, estimator):
    rate = rn.IID(D.Gamma(scale="1/rate")).fit(hours, estimator).params["rate"]
    assert_allclose(GAMMA.fit(hours, estimator).derive("1/scale").value, rate, rtol=1e-9)
    density = D.Density("log(k/s) + (k - 1)*log(y/s) - (y/s)**k", (0, None))
    actual, expected = (
        model.fit(hours, estimator).quantile(0.1) for model in (rn.IID(density), WEIBULL)
    )
    assert_allclose([actual.value, actual.se], [expected.value, expected.se], rtol=1e-7)


def test_regression_variance_is_corrected_for_its_coefficients():
    z = {"u": np.arange(10.0), "v": np.arange(10) % 3}
    model = rn.IID(D.Normal("a + b*u + exp(c)*v", "sqrt(s2)"), covariates=["u", "v"])
    design = np.column_stack([np.ones(10), *z.values()])
    variance = 10 * 4 * np.linalg.inv(design.T @ design)[2, 2]
    assert_allclose(model.bias([1, 2, 0, 4], covariates=z), [0, 0, -variance / 2, -12], atol=1e-9)
    shift = model.bias([1, 2, 0, 4], rn.IntegratedMLE("a"), covariates=z)
    assert_allclose(shift["s2"], -8)


def test_firth_is_finite_under_separation():
    z, y = np.arange(8.0), np.arange(8) > 3
    model = rn.IID(D.Binomial(1, "expit(a + b*z)"), covariates=["z"])
    with pytest.raises(rn.EstimationError):
        model.fit(y, covariates={"z": z})
    design = np.column_stack([np.ones(8), z])
    p = expit(design @ model.fit(y, rn.Firth(), covariates={"z": z}).params.to_numpy())
    root = design * np.sqrt(p * (1 - p))[:, None]
    leverage = np.diag(root @ np.linalg.pinv(root))
    assert_allclose(design.T @ (y - p + leverage * (0.5 - p)), 0, atol=1e-8)


@pytest.mark.parametrize("dist", [D.Weibull(), D.GeneralizedPareto()], ids=repr)
def test_integrated_likelihood_of_censored_data(hours, dist):
    model, data = rn.IID(dist), rn.Censored.right(hours, failed=hours != 100)
    H = model.contrast(data)

    def compute_negative_integral(shape):
        return -integrate.quad(
            lambda u: np.exp(60 + H.value([shape, np.exp(u)])), 0, 12, epsabs=0, epsrel=1e-11
        )[0]

    best = optimize.minimize_scalar(
        compute_negative_integral, bounds=(0.1, 1.5), options={"xatol": 1e-9}
    ).x
    assert_allclose(model.fit(data, rn.IntegratedMLE("scale")).params["shape"], best, rtol=1e-6)


def test_integrating_out_the_mean_gives_the_sample_variance(hours):
    fit = rn.IID(D.Normal()).fit(hours + 1e8, rn.IntegratedMLE("mean"))
    assert_allclose(fit.params, [hours.mean() + 1e8, hours.std()], rtol=1e-8)


def test_inapplicable_method_error_suggests_an_alternative(hours):
    with pytest.raises(rn.ModelError, match=r"neither a location nor a scale.*BiasCorrected"):
        GAMMA.fit(hours, rn.IntegratedMLE("shape"))
    for dist, theta in ((D.GeneralizedPareto(), [-0.34, 1]), (D.GEV(), [-0.4, 0, 1])):
        with pytest.raises(rn.ModelError, match=r"diverge.*Bootstrap"):
            rn.IID(dist).bias(theta)
        assert np.isfinite(rn.IID(dist).information(theta)).all(axis=None)
    with pytest.raises(rn.ModelError, match="not regular"):
        rn.IID(D.Density("-(y - a)", ("a", None))).bias([1])
    with pytest.raises(rn.ModelError, match="scale depends on shape"):
        GAMMA.admissibility(rn.MLE(), "scale")
    with pytest.raises(rn.ModelError, match="Bootstrap"):
        rn.Diffusion.ou().fit(hours, rn.Firth(), dt=1)


def test_bias_of_an_extreme_shape_is_accurate_or_raises():
    assert_allclose(GAMMA.bias([1e5, 1]), [3e5 - 2 / 3, -1], rtol=1e-3)
    with pytest.raises(rn.ModelError, match="ill-conditioned"):
        GAMMA.bias([1e7, 1])


def test_a_correction_may_not_leave_the_parameter_space():
    with pytest.raises(rn.EstimationError, match="outside the parameter space"):
        GAMMA.fit([1, 2, 4, 3], rn.Admissible(rn.BiasCorrected(), "shape"))


def test_risk_plot_shows_each_estimator():
    estimators = {"corrected": rn.BiasCorrected(), "integrated": rn.IntegratedMLE("scale")}
    figure = GAMMA.plot_risk(estimators, {"shape": [0.5, 2], "scale": 1})
    variance = np.linalg.inv(GAMMA.information([2, 1]))[0, 0]
    last_values = [line.get_ydata()[-1] * variance for line in figure.axes[0].lines[:2]]
    assert_allclose(last_values, [-70.0251990694, -29.0396261812], rtol=1e-7)


@pytest.mark.parametrize("estimator", [rn.BiasCorrected(), rn.Jackknife()], ids=repr)
def test_corrected_function_stays_in_its_range(hours, estimator):
    for model in (GAMMA, WEIBULL):
        fit = model.fit(hours, estimator)
        assert_allclose(fit.quantile(0.01).value, fit.to_scipy().ppf(0.01))
    for time in (1e-3, 0.1, 30, 1500, 5000):
        assert 0 < fit.derive(f"exp(-({time}/scale)**shape)").value < 1


def test_multinomial_is_corrected_given_the_totals_of_its_rows():
    model = rn.IID(D.Multinomial(2, p=["expit(a)"]))
    samples = np.array([[[1, 0], [3, 2], [5, 1]], [[2, 2], [0, 7], [1, 9]]])
    successes, failures = samples.sum(axis=1).T
    assert_allclose(
        model.fit_many(samples, rn.Firth()).params["a"],
        np.log((successes + 0.5) / (failures + 0.5)),
    )


def test_admissible_rejects_mixture_for_nuisance_dependence():
    model = rn.IID(D.Mixture([D.Normal(sd=1), D.Normal(sd=1)]))
    with pytest.raises(rn.ModelError, match="depends on"):
        model.fit(model.simulate([0, 3, 0.5], 30, seed=0), rn.Admissible(rn.MLE(), "mean[0]"))


def test_firth_reports_estimates_on_a_bound():
    fit = rn.IID(D.Binomial(5)).fit([5, 5], rn.Firth())
    assert (fit.params["p"], fit.at_bound) == (1, ["p"])
    fit = rn.IID(D.Categorical(3)).fit([1, 2, 2, 2], rn.Firth())
    assert_allclose([fit.params, fit.se], [[0, 0.25], [np.nan, 0.1875**0.5 / 2]], rtol=1e-6)


def test_too_many_unknowns_are_refused():
    with pytest.raises(rn.ModelError, match=r"35 unknowns.*Bootstrap"):
        rn.IID(D.MultivariateNormal(7)).bias([*[0] * 7, *np.eye(7)[np.triu_indices(7)]])


def test_admissibility_requires_bounds_that_the_formula_does_not_imply():
    dist = D.Geometric("1/(1 + m)")
    with pytest.raises(rn.ModelError, match="bounds="):
        rn.IID(dist).admissibility(rn.MLE())
    assert rn.IID(dist, bounds={"m": (0, None)}).admissibility(rn.MLE()).verdict == "inadmissible"
