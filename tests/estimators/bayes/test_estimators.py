import pickle

import numpy as np
import pytest
from scipy import stats

import rootn as rn

BOUNDS = {"s": (0.01, 1), "g": (0, 3), "a": (-5, 8), "b": (-5, 8)}
CKLS = rn.Diffusion("a + b*x", "s * x**g", "euler", bounds=BOUNDS)
FLAT = rn.Contrast.from_function(lambda t: 0.0, ["a"])
UNIT_INTERVAL = rn.Contrast.from_function(lambda t: np.log(t[0]), ["a"], {"a": (0, 1)})


@pytest.fixture(scope="module")
def fit(irates):
    prior = {"b": stats.norm(0, 1), "s": stats.lognorm(1, scale=0.2)}
    return CKLS.fit(irates, rn.Bayes(rn.loss.Huber(1), prior), dt=1 / 12)


def test_errors_are_the_posteriors_and_wald_intervals_use_the_mles(fit, irates):
    np.testing.assert_allclose(fit.se, fit.posterior.sd)
    half_widths = fit.conf_int(method="wald")["upper"] - fit.params
    np.testing.assert_allclose(half_widths, stats.norm.ppf(0.975) * CKLS.fit(irates, dt=1 / 12).se)
    assert "sandwich errors of" in " ".join(fit.summary().split())
    assert fit.loglik == CKLS.contrast(irates, dt=1 / 12).value(fit.params)


def test_fit_survives_pickling_and_saving(fit, tmp_path):
    fit.save(tmp_path / "fit.json")
    for copy in pickle.loads(pickle.dumps(fit)), rn.load(tmp_path / "fit.json"):
        assert copy.summary() == fit.summary()
        assert repr(copy.posterior) == repr(fit.posterior)
        assert copy.integration_error.equals(fit.integration_error)
        assert copy.posterior.sample(5, seed=1).equals(fit.posterior.sample(5, seed=1))


def test_estimator_pickles_and_shows_its_prior():
    estimator = pickle.loads(pickle.dumps(rn.Bayes(prior={"a": stats.beta(2, 3)})))
    assert repr(estimator) == "Bayes(loss=Quadratic(), prior=<a ~ beta(2, 3)>)"
    assert estimator.fit(UNIT_INTERVAL).params["a"] == pytest.approx(0.5, abs=1e-5)


def test_plot_has_marginals_and_pairs(fit):
    assert len(fit.plot().axes) == 10
    assert [axes.get_xlabel() for axes in fit.plot(parameters=["g", "s"]).axes] == ["", "g", "s"]


@pytest.mark.parametrize("estimator_type", [rn.Bayes, rn.AdaptiveBayes])
def test_result_is_bit_identical_for_any_thread_count_or_batch(estimator_type, irates):
    estimator, datasets = (
        estimator_type(rn.loss.ZeroOne(1), tol=3e-3),
        [irates[:200], irates, irates * 0],
    )
    rn.set_threads(2)
    batch, threaded = (
        CKLS.fit_many(datasets, estimator, dt=1 / 12),
        CKLS.fit(irates, estimator, dt=1 / 12),
    )
    rn.set_threads(1)
    serial = CKLS.fit(irates, estimator, dt=1 / 12)
    assert batch[1].params.equals(serial.params)
    assert threaded.params.equals(serial.params)
    assert batch.status[0] == "ok"
    assert batch.status[2].startswith("DataError")


def test_default_scale_makes_the_estimate_independent_of_units(irates):
    def estimate_in_unit(unit):
        bounds = {"a": (-9 * unit, 9 * unit), "b": (-5, 5), "s": (0, 9 * unit)}
        model = rn.Diffusion("a + b*x", "s", "euler", bounds=bounds)
        fit = model.fit(irates * unit, rn.Bayes(rn.loss.Power(1)), dt=1 / 12)
        return fit.params / [unit, 1, unit], fit.posterior.sd

    (unscaled, sd), (scaled, _) = estimate_in_unit(1), estimate_in_unit(1e-9)
    np.testing.assert_allclose((unscaled - scaled) / sd, 0, atol=1e-3)


def test_each_block_uses_its_loss_the_earlier_estimates_and_the_later_pilots():
    def f(t):
        return -((t[0] - t[2]) ** 2 + (t[1] - 3 * t[0]) ** 2 + (t[2] - t[1]) ** 2) / 2

    names = ["a", "b", "c"]
    H = rn.Contrast.from_function(f, names, dict.fromkeys(names, (-99, 99)), [["c"], ["a"], ["b"]])
    losses = [rn.loss.Quantile(0.8), rn.loss.Quadratic(), rn.loss.Absolute()]
    fit = rn.AdaptiveBayes(losses, pilot={"a": 1, "b": 2}).fit(H)
    c = 1.5 + stats.norm.ppf(0.8) / 2**0.5
    a = (c + 3 * 2) / 10
    np.testing.assert_allclose(fit.params, [a, (3 * a + c) / 2, c], atol=1e-4)
    assert np.isnan(fit.posterior.log_evidence)
    np.testing.assert_allclose(fit.posterior.sample(9999, 0).corr(), np.eye(3), atol=0.07)


def test_default_pilot_is_the_mle(irates):
    with_pilot = rn.AdaptiveBayes(pilot=CKLS.fit(irates, dt=1 / 12).params[["a", "b"]])
    fits = [
        CKLS.fit(irates, estimator, dt=1 / 12) for estimator in (with_pilot, rn.AdaptiveBayes())
    ]
    assert fits[0].params.equals(fits[1].params)


def test_prior_gives_an_estimate_where_there_is_no_mle():
    H = rn.Contrast.from_function(lambda t: stats.norm.logcdf(t[0]), ["a"])
    fit = rn.Bayes(prior={"a": stats.norm()}).fit(H)
    assert fit.params["a"] == pytest.approx(np.pi**-0.5, abs=1e-4)
    assert fit.se["a"] == pytest.approx((1 - 1 / np.pi) ** 0.5, abs=1e-3)


@pytest.mark.parametrize(
    ("contrast", "options", "error", "message"),
    [
        (FLAT, {}, rn.ModelError, "a is unbounded with no prior"),
        (
            UNIT_INTERVAL,
            {"prior": {"a": stats.uniform(5, 1)}},
            rn.ModelError,
            "no mass inside its bounds",
        ),
        (UNIT_INTERVAL, {"prior": "log(a - 2)"}, rn.ModelError, "no mass inside the bounds"),
        (
            UNIT_INTERVAL,
            {"prior": {"b": stats.norm()}},
            rn.ModelError,
            "'b', which is not a parameter",
        ),
        (UNIT_INTERVAL, {"prior": {"a": stats.poisson(1)}}, rn.ModelError, "frozen continuous"),
        (UNIT_INTERVAL, {"prior": {"a": stats.norm(0, -1)}}, rn.ModelError, "invalid argument"),
        (UNIT_INTERVAL, {"loss": rn.loss.Formula("r**2 - 1")}, rn.ModelError, "never negative"),
        (UNIT_INTERVAL, {"loss": rn.loss.Formula("u2**2")}, rn.ModelError, "block has 1 parameter"),
        (UNIT_INTERVAL, {"loss": rn.loss.Formula("1")}, rn.ModelError, "does not change"),
        (UNIT_INTERVAL, {"loss": "quadratic"}, rn.ModelError, "such as rn.loss.Quadratic"),
        (UNIT_INTERVAL, {"scale": [-1]}, rn.ModelError, "positive number"),
        (UNIT_INTERVAL, {"scale": [[0]]}, rn.ModelError, "singular"),
        (UNIT_INTERVAL, {"scale": "rate"}, rn.ModelError, "sample size"),
        (UNIT_INTERVAL, {"tol": 0}, rn.ModelError, "tol is 0"),
        (UNIT_INTERVAL, {"tol": 1e-17}, rn.EstimationError, r"error reached in a is \d.*e-1\d"),
        (UNIT_INTERVAL, {"prior": "-2*log(a)"}, rn.EstimationError, "improper"),
        (FLAT, {"prior": "-log(1 + abs(a))"}, rn.EstimationError, "improper"),
        (FLAT, {"prior": {"a": stats.t(2)}}, rn.EstimationError, "risk is infinite"),
        (
            FLAT,
            {"prior": "-a**2", "loss": rn.loss.Formula("exp(r**2) - 1")},
            rn.EstimationError,
            "risk is infinite",
        ),
    ],
)
def test_errors_name_their_cause(contrast, options, error, message):
    with pytest.raises(error, match=message):
        rn.Bayes(**options).fit(contrast)


def test_losses_must_match_the_blocks(irates):
    with pytest.raises(rn.ModelError, match=r"2 block.*s, g; a, b"):
        CKLS.fit(irates, rn.AdaptiveBayes([rn.loss.Absolute()] * 3), dt=1 / 12)
