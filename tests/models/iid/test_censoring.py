import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import rootn as rn
from rootn.models.iid.empirical_distribution import compute_empirical_masses

D = rn.dist
WEIBULL = rn.IID(D.Weibull())
LOWER = np.array([1, 2, 4, 7, 3, 3, 5, 9, -np.inf, -np.inf, 2, 1, 2])
UPPER = np.array([1, 2, 4, 7, np.inf, np.inf, np.inf, np.inf, 1, 3, 6, 6, 3])
DATA = rn.Censored(lower=LOWER, upper=UPPER)


@pytest.mark.parametrize(
    ("dist", "theta"),
    [
        (D.Normal(), [3, 2]),
        (D.StudentT(3), [3, 2]),
        (D.GEV(), [0.1, 3, 2]),
        (D.Gamma(), [0.8, 4]),
        (D.Weibull(), [1.5, 4]),
        (D.InverseGaussian(), [4, 3]),
        (D.LogLogistic(), [2, 3]),
        (D.Poisson(), [3]),
        (D.Geometric(), [0.2]),
        (D.NegativeBinomial(), [4, 2]),
    ],
    ids=repr,
)
def test_censored_likelihood_and_its_derivatives(dist, theta):
    model, weights = rn.IID(dist), 1 + np.arange(13) % 3

    def compute_reference_loglik(theta):
        reference = dist.to_scipy(dict(zip(model.parameters, theta, strict=True)))
        exact = (reference.logpmf if dist._symbolic.is_discrete else reference.logpdf)(LOWER[:4])
        return weights @ np.append(
            exact, np.log(reference.cdf(UPPER[4:]) - reference.cdf(LOWER[4:]))
        )

    H = model.contrast(DATA, weights=weights)
    steps = 1e-5 * np.eye(len(theta))
    assert_allclose(H.value(theta), compute_reference_loglik(theta), rtol=1e-11)
    assert_allclose(
        H.gradient(theta),
        [
            (compute_reference_loglik(theta + h) - compute_reference_loglik(theta - h)) / 2e-5
            for h in steps
        ],
        1e-6,
    )
    numerical_hessian = [(H.gradient(theta + h) - H.gradient(theta - h)) / 2e-5 for h in steps]
    assert_allclose(H.hessian(theta), numerical_hessian, rtol=1e-6)
    assert_allclose(weights**0.5 @ H.scores(theta), H.gradient(theta), rtol=1e-9)
    assert model.fit(DATA).plot().axes


def test_censored_custom_density_matches_builtin_family():
    density = D.Density(
        "log(k) - log(y) + k*(log(y) - a - b*z) - exp(k*(log(y) - a - b*z))", (0, None)
    )
    z = {"z": np.arange(13) % 4}
    custom, builtin = (
        rn.IID(dist, covariates=["z"]).fit(DATA, covariates=z)
        for dist in (density, D.Weibull("k", "exp(a + b*z)"))
    )
    assert_allclose([custom.params, custom.se], [builtin.params, builtin.se], rtol=1e-7)
    actual, expected = (fit.quantile(0.1, {"z": 2}) for fit in (custom, builtin))
    assert_allclose([actual.value, actual.se], [expected.value, expected.se], rtol=1e-7)
    assert_allclose(actual.conf_int(), expected.conf_int(), rtol=1e-6)


def test_heavily_censored_fit_matches_reference():
    data = rn.Censored.right([1, 2, 3, 4, 5] + [6] * 100, failed=[True] * 5 + [False] * 100)
    assert_allclose(WEIBULL.fit(data).params, [1.215544944, 71.83222468], rtol=1e-9)
    grouped = rn.Censored.right(range(1, 7), failed=[1] * 5 + [0])
    assert_allclose(
        WEIBULL.fit(grouped, weights=[1] * 5 + [100]).params, [1.215544944, 71.83222468]
    )


def test_equivalent_interval_notations_give_the_same_fit():
    times, flags = pd.Series([5, 3, 8, 2], list("abcd")), pd.Series([0, 1, 0, 1], list("dcba"))
    right = WEIBULL.fit(rn.Censored.right(times, failed=flags))
    same = rn.Censored(lower=[5, 3, 8, 2, 0, None], upper=[5, None, 8, np.inf, None, np.nan])
    assert_allclose(WEIBULL.fit(same).params, right.params)
    assert list(right.residuals().index) == list("abcd")
    left = WEIBULL.fit(rn.Censored.left(times, detected=flags))
    assert_allclose(WEIBULL.fit(rn.Censored(lower=[5, 0, 8, 0], upper=times)).params, left.params)


def test_invalid_interval_error_names_the_row():
    with pytest.raises(rn.DataError, match=r"failed is 2\.0 at row 1"):
        rn.Censored.right([1, 2], failed=[1, 2])
    with pytest.raises(rn.DataError, match=r"lower bound is 3\.0 at row 0"):
        rn.Censored(lower=[3], upper=[2])
    with pytest.raises(rn.DataError, match=r"-1\.0 at row 1.*positive"):
        WEIBULL.fit(rn.Censored.right([1, -1, 3], failed=[1, 0, 1]))
    with pytest.raises(rn.ModelError, match=r"censored.*Bootstrap"):
        WEIBULL.fit(DATA, rn.BiasCorrected())


@pytest.mark.parametrize("q", [0.01, 0.99])
def test_profile_of_a_quantile_without_a_formula(hours, q):
    fit = rn.IID(D.Gamma()).fit(hours)

    def compute_loglik_decrease(x):
        def compute_negative_loglik(shape):
            return -stats.gamma.logpdf(hours, shape, 0, x / stats.gamma.ppf(q, shape)).sum()

        return (
            fit.loglik
            + optimize.minimize_scalar(
                compute_negative_loglik, bounds=(0.1, 5), options={"xatol": 1e-9}
            ).fun
        )

    assert_allclose(
        [compute_loglik_decrease(bound) for bound in fit.quantile(q).conf_int(method="profile")],
        1.920729410347,
        rtol=1e-6,
    )


def test_return_level_is_a_quantile():
    model = rn.IID(D.GEV())
    fit = model.fit(model.simulate([0.1, 3000, 200], 40, seed=0))
    level = fit.return_level(100)
    assert_allclose(level.value, fit.to_scipy().ppf(0.99))
    lower, upper = level.conf_int()
    assert upper - level.value > 1.5 * (level.value - lower) > 0


def test_plotted_points_are_the_nonparametric_estimate():
    for count in (8, 13):
        points, masses = compute_empirical_masses(LOWER[:count], UPPER[:count], np.ones(count))
        if count == 8:
            reference = stats.ecdf(stats.CensoredData(LOWER[:4], right=LOWER[4:8]))
            assert_allclose(np.cumsum(masses), reference.cdf.evaluate(points))
        else:
            points, masses = np.append(points, np.inf), np.append(masses, 1 - masses.sum())
            is_inside = (points <= UPPER[:, None]) & (
                (points > LOWER[:, None]) | (points == UPPER[:, None])
            )
            assert_allclose(
                (is_inside / (is_inside @ masses)[:, None]).mean(axis=0) * masses, masses, atol=1e-5
            )


def test_plot_with_covariates_shows_normal_scores_and_keeps_their_censoring():
    z = {"z": np.arange(13) % 4}
    model = rn.IID(D.LogNormal("a + b*z"), covariates=["z"])
    fit = model.fit(rn.Censored.right(1 + np.arange(13), failed=np.arange(13) < 9), covariates=z)
    a, b, sd = fit.params
    scores = (np.log(1 + np.arange(9)) - a - b * z["z"][:9]) / sd
    assert_allclose(fit.plot().axes[1].lines[0].get_ydata(), np.sort(scores))
    pair = rn.IID(D.Product(u=D.Poisson("exp(a + b*z)"), v=D.Normal()), covariates=["z"])
    figure = pair.fit(pair.simulate([1, 0.3, 0, 1], 13, seed=0, covariates=z), covariates=z).plot()
    assert [axes.get_xlabel() for axes in figure.axes[::3]] == ["normal score of u", "v"]


def test_plot_shows_empirical_survival_of_censored_data():
    data = rn.Censored(lower=[0, 1, 3, 4], upper=[1, 3, 4, None])
    survival, _, probabilities = WEIBULL.fit(data, weights=[2, 4, 1, 3]).plot().axes
    assert_allclose(survival.lines[0].get_xydata()[1:], [[1, 0.8], [3, 0.4], [4, 0.3]])
    assert_allclose(probabilities.lines[0].get_ydata(), [0.2, 0.6, 0.7])
