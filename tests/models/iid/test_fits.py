import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import rootn as rn

D = rn.dist
GAMMA, WEIBULL = rn.IID(D.Gamma()), rn.IID(D.Weibull())
# Each with its truth, SciPy's family, and the power of the data's unit in each parameter.
CONTINUOUS = [
    (D.Normal, [5, 2], stats.norm, [1, 1]),
    (D.StudentT, [3, 5, 2], stats.t, [0, 1, 1]),
    (D.Logistic, [5, 2], stats.logistic, [1, 1]),
    (D.Gumbel, [5, 2], stats.gumbel_r, [1, 1]),
    (D.GEV, [0.2, 5, 2], stats.genextreme, [0, 1, 1]),
    (D.Exponential, [2], stats.expon, [-1]),
    (D.Gamma, [0.6, 2], stats.gamma, [0, 1]),
    (D.Weibull, [3, 2], stats.weibull_min, [0, 1]),
    (D.InverseGaussian, [3, 2], stats.invgauss, [1, 1]),
    (D.LogLogistic, [3, 2], stats.fisk, [0, 1]),
    (D.Lomax, [2, 2], stats.lomax, [0, 1]),
    (D.GeneralizedPareto, [-0.2, 2], stats.genpareto, [0, 1]),
]


@pytest.mark.parametrize(("family", "truth", "reference", "powers"), CONTINUOUS)
def test_loglik_is_at_least_scipys_and_fit_is_scale_equivariant(family, truth, reference, powers):
    model = rn.IID(family())
    x = model.simulate(truth, 200, seed=1)
    fit = model.fit(x)
    reference_params = reference.fit(
        x, **({"floc": 0} if model.dist._symbolic.support.lower == 0 else {})
    )
    assert fit.loglik >= reference.logpdf(x, *reference_params).sum() - 1e-9
    assert_allclose(fit.to_scipy().logpdf(x).sum(), fit.loglik, rtol=1e-12)
    for unit in (1e-9, 1e9):
        other, factors = model.fit(x * unit), unit ** np.array(powers)
        assert_allclose(other.params, fit.params * factors, rtol=1e-8)
        assert_allclose(other.se, fit.se * factors, rtol=1e-6)


@pytest.mark.parametrize(
    ("dist", "truth"),
    [
        (D.LogNormal(), [20, 0.1]),
        (D.Beta(), [0.5, 30]),
        (D.VonMises(), [3.1, 2]),
        (D.Poisson(), [1e6]),
        (D.Binomial(7), [0.9]),
        (D.Geometric(), [0.01]),
        (D.NegativeBinomial(), [5, 2]),
        (D.Categorical(["a", "b", "c"]), [0.1, 0.6]),
        (D.Multinomial(3, 10), [0.1, 0.6]),
        (D.MultivariateNormal(3), [1e4, 0, -1, 1, 0.5, 0, 2, -1, 3]),
        (D.MultivariateNormal(3, "diagonal"), [1, 2, 3, 1e-3, 1, 1e3]),
        (D.ZeroInflated(D.NegativeBinomial()), [6, 3, 0.2]),
        (D.Product(step=D.ZeroInflated(D.Gamma()), turn=D.VonMises(0)), [2, 50, 0.1, 1]),
        (D.Mixture([D.Normal(), D.Normal(), D.Normal()]), [-4, 1, 0, 0.5, 5, 2, 0.2, 0.3]),
        (D.Mixture([D.Normal(0), D.Normal(0)]), [1, 5, 0.8]),
        (D.Mixture([D.Poisson(), D.Poisson()]), [2, 9, 0.8]),
        (D.Density("log(k) + (k - 1)*log(y)", support=(0, 1)), [3]),
        (D.Density("-log(cosh((y - m)/s)) - log(pi*s)"), [1e3, 1e-2]),
    ],
    ids=repr,
)
def test_truth_is_recovered(dist, truth):
    model = rn.IID(dist)
    x = model.simulate(truth, 1000, seed=2)
    fit = model.fit(x)
    assert fit.loglik >= model.contrast(x).value(truth)
    error = (
        model._specification.align_labels(model.fit_many([x])._estimates, np.array(truth)).values[0]
        - truth
    )
    expected = np.sqrt(np.diag(np.linalg.inv(model.information(truth))) / 1000)
    assert (np.abs(error) < 4 * expected).all()
    assert_allclose(fit.se, expected, rtol=0.35)
    assert abs(np.nanstd(fit.residuals()) - 1) < 0.08
    assert fit.plot().axes


def test_regression_matches_statsmodels():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"z": 2000 + rng.normal(size=60), "days": rng.uniform(1, 3, 60)})
    model = rn.IID(D.Poisson("days*exp(a + b*z)"), covariates=["z", "days"])
    y = model.simulate({"a": -999, "b": 0.5}, 60, seed=1, covariates=frame)
    fit = model.fit(y, covariates=frame)
    reference = sm.GLM(y, sm.add_constant(frame.z), sm.families.Poisson(), exposure=frame.days).fit(
        tol=1e-12
    )
    assert_allclose([fit.params, fit.se], [reference.params, reference.bse], rtol=1e-6)
    assert_allclose(fit.loglik, reference.llf)


def test_fit_is_invariant_to_containers_missing_rows_and_weights(hours):
    x = hours.to_numpy()
    fit = WEIBULL.fit(x)
    for data in (
        list(x),
        x.astype(np.float32)[::-1],
        pl.Series("scale", x),
        hours.rename("shape").astype("Int64").reindex(range(15)),
        np.ma.masked_less(np.append(x, -1), 0),
        rn.Censored(lower=x, upper=x),
    ):
        assert_allclose(WEIBULL.fit(data).params, fit.params, rtol=1e-10)
    counts = np.arange(12) % 3
    weighted, repeated = (
        WEIBULL.fit(np.where(counts, x, -1), weights=counts),
        WEIBULL.fit(x.repeat(counts)),
    )
    assert_allclose(
        [*weighted.params, *weighted.se, weighted.bic],
        [*repeated.params, *repeated.se, repeated.bic],
    )


def test_part_of_a_vector_may_be_missing():
    model = rn.IID(D.MultivariateNormal(2))
    y = model.simulate([0, 0, 1, 0.9, 1], 300, seed=0)
    y[y[:, 0] > 0, 1] = np.nan
    complete_rows = y[~np.isnan(y[:, 1])]
    line = np.polyfit(*complete_rows.T, 1)
    assert_allclose(model.fit(y).params["mean[1]"], np.polyval(line, y[:, 0].mean()), rtol=1e-8)


def test_fit_many_equals_single_fits():
    samples = list(WEIBULL.simulate(np.tile([2, 3], (6, 1)), 9, seed=0))
    samples += [samples[0][:5], np.append(samples[1], np.nan), np.array([2.0, 2, 2]), -samples[0]]
    for estimator in (rn.MLE(), rn.BiasCorrected(), rn.Firth(), rn.IntegratedMLE("scale")):
        for count in (6, 9, 10):
            fits = WEIBULL.fit_many(samples[:count], estimator)
            for i in range(min(count, 8)):
                single = WEIBULL.fit(samples[i], estimator)
                assert_array_equal([fits.params.loc[i], fits[i].se], [single.params, single.se])
        assert [s.split(":")[0] for s in fits.status[-3:]] == ["ok", "EstimationError", "DataError"]
        assert_array_equal(pickle.loads(pickle.dumps(fits))[1].params, fits[1].params)


def test_fit_is_independent_of_thread_count():
    x = GAMMA.simulate([2, 1], 70_000, seed=0)
    data, estimates = rn.Censored.right(x, failed=np.arange(len(x)) % 50 > 0), []
    for threads in (1, 3):
        rn.set_threads(threads)
        estimates.append([WEIBULL.fit(x).params, GAMMA.fit(data).params])
    assert_array_equal(*estimates)


@pytest.mark.parametrize(
    "estimator", [rn.MLE(), rn.BiasCorrected(), rn.Jackknife(), rn.Bootstrap(50)], ids=repr
)
def test_loaded_fit_gives_the_same_outputs(hours, estimator, tmp_path):
    fit = GAMMA.fit(hours, estimator)
    fit.save(tmp_path / "fit.json")
    for copy in (rn.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        assert str(copy) == str(fit)
        assert copy.quantile(0.1).value == fit.quantile(0.1).value
        assert_allclose(copy.score(hours), fit.loglik)


@pytest.mark.parametrize(
    ("dist", "data", "error", "message"),
    [
        (D.Weibull(), [-1, 1, 2, 3, 5], rn.DataError, "-1.0 at row 0.*positive"),
        (D.Weibull(), [10, 10, 10], rn.EstimationError, "no finite MLE"),
        (D.Gamma(), [10, 10, 10], rn.EstimationError, "no finite MLE"),
        (D.Gamma(), 1e7 + np.arange(1, 6), rn.EstimationError, "precision is lost"),
        (D.Normal(), [4], rn.EstimationError, "no finite MLE"),
        (
            D.Weibull(),
            rn.Censored.right([900, 850, 700, 400], failed=[1, 0, 0, 0]),
            rn.EstimationError,
            "no finite MLE",
        ),
        (D.Weibull(), rn.Censored(lower=[9, 8, 7]), rn.EstimationError, "no finite MLE"),
        (D.GeneralizedPareto(), np.arange(1, 11), rn.EstimationError, "unbounded"),
        (D.Lomax(), np.arange(1, 11), rn.EstimationError, "at infinity"),
        (D.Poisson(), [1, 2.5], rn.DataError, "2.5 at row 1.*integers"),
        (D.Binomial(3), [1, 4], rn.DataError, "exceeds trials"),
        (D.VonMises(), [10, 350], rn.DataError, "radians"),
        (D.Beta(), [0.5, 1], rn.DataError, "between 0 and 1"),
        (D.Density("log(k) + (k - 1)*log(y)", (0, 1)), [0.5, 0], rn.DataError, "not finite"),
        (
            D.Density("-log(t)", (0, "t")),
            [1, 2, 4],
            rn.EstimationError,
            "bound of the support.*fixed",
        ),
        (D.Density("-abs(y - m)/s - log(2*s)"), [1, 2, 4], rn.EstimationError, "kink.*fixed"),
        (D.Normal(), [np.nan], rn.DataError, "no observation"),
    ],
)
def test_bad_input_names_its_cause(dist, data, error, message):
    with pytest.raises(error, match=message):
        rn.IID(dist).fit(data)


@pytest.mark.parametrize("level", [1e2, 1e3, 1e4])
def test_large_gamma_shape_is_accurate(level):
    x = level + np.arange(1, 6)
    s = -np.mean(np.log1p((x - x.mean()) / x.mean()))
    assert_allclose(GAMMA.fit(x).params["shape"], 1 / (2 * s) + 1 / 6, rtol=1e-6)


def test_formula_out_of_range_names_the_row():
    model = rn.IID(D.Normal(sd="s*z"), covariates=["z"])
    z = pd.Series([1, 2, 0, 1], index=list("abcd"))
    with pytest.raises(rn.DataError, match=r"sd = s\*z is 0 at c \(row 2\)"):
        model.fit([1, 2, 3, 5], covariates={"z": z})
    fit = model.fit([1, 2, 3, 5], covariates={"z": z + 1})
    with pytest.raises(rn.DataError, match="must be positive"):
        fit.quantile(0.5, {"z": -1})


def test_probability_can_be_estimated_on_its_bound():
    assert rn.IID(D.Poisson()).fit([0, 0, 0]).at_bound == ["rate"]
    fit = rn.IID(D.Categorical(4)).fit([0, 0, 2, 2, 2])
    assert_allclose(fit.params, [0.4, 0, 0.6], atol=1e-9)
    assert_allclose(fit.se, [0.048**0.5, np.nan, 0.048**0.5], rtol=1e-6)


def test_collapsed_components_are_discarded():
    x = np.append(
        rn.IID(D.Normal()).simulate([0, 1], 60, seed=3), [4, 4.5, 5, 5.5, 6, 7, 2, 2.0001]
    )
    fit = rn.IID(D.Mixture([D.Normal(), D.Normal()])).fit(x)
    assert fit.params[["sd[0]", "sd[1]"]].min() > 0.5


def test_unnormalized_density_is_flagged(hours):
    assert "integrates to 2.50663" in str(rn.IID(D.Density("-log(s) - (y/s)**2/2")).fit(hours))


def test_fit_copies_an_array_input(hours):
    x = hours.to_numpy(dtype=float, copy=True)
    fit, listed = WEIBULL.fit(x), WEIBULL.fit(list(x))
    x[:] = 1
    assert str(fit) == str(listed)
    assert_array_equal(fit.residuals(), listed.residuals())
    with pytest.raises(rn.DataError, match="inf at row 1"):
        WEIBULL.fit(np.array([1, np.inf]))


def test_censored_mixture_discards_a_collapse_onto_tied_values():
    """The expected optimum is from Nelder-Mead on SciPy's densities."""
    times = [2] + [8] * 9 + [9] * 5 + [20] * 85
    lifetimes = rn.Censored.right(times, failed=[1] * 25 + [0] * 75)
    fit = rn.IID(D.Mixture([D.Weibull(), D.Weibull()])).fit(lifetimes)
    assert fit.loglik == pytest.approx(-108.835439, abs=1e-5)
