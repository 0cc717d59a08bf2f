"""Behaviour that the models other than Euler's diffusion have in common."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rootn as rn

PAIR = {"diffusion": [["s", 0], ["c", "r"]], "state": ["x", "y"]}
CASES = {
    "cir": (rn.Diffusion.cir(scheme="exact"), [3, 0.3, 0.2], {"dt": 0.1, "x0": 0.3}),
    "linear": (
        rn.Diffusion(["y - k*x", "-y"], scheme="exact", **PAIR),
        [1, 0.3, 0.2, 0.4],
        {"dt": 0.3, "x0": [0, 0]},
    ),
    "mixture": (rn.JumpDiffusion("m", "s"), [1, 0.3, 5, 0.2, 1], {"dt": 0.005}),
    "threshold": (
        rn.JumpDiffusion(0, "s", size=rn.dist.Exponential(), method="threshold"),
        [0.3, 5, 1],
        {"dt": 0.005},
    ),
    "volatility": (rn.Volatility("s*exp(g*t)", jump_filter=True), [0.3, 0.5], {"dt": 0.001}),
    "ticks": (rn.Nonsynchronous(**PAIR), [1, 0.6, 0.8], {}),
    "levy": (rn.LevyOU(), [1, 2], {"dt": 0.05}),
}
SMOOTH_CASES = [name for name in CASES if name != "levy"]


def simulate_case(name, n=2000):
    """Returns the model, its data and their data options."""
    model, truth, options = CASES[name]
    data_options = {k: v for k, v in options.items() if k != "x0"}
    return model, model.simulate(truth, n, 0, **options), data_options


@pytest.mark.parametrize("name", CASES)
def test_a_fit_is_saved_pickled_plotted_and_diagnosed(name, tmp_path):
    model, data, options = simulate_case(name)
    fit = model.fit(data, **options)
    fit.save(tmp_path / "fit.json")
    assert str(rn.load(tmp_path / "fit.json")) == str(fit)
    assert_array_equal(pickle.loads(pickle.dumps(fit)).residuals(), fit.residuals())
    assert len(fit.plot().axes) >= 3
    assert np.isfinite(rn.diagnose(fit).checks.statistic["dependence"])


@pytest.mark.parametrize("name", CASES)
def test_result_does_not_depend_on_thread_count(name):
    model, data, options = simulate_case(name, 40_000)
    covariances = []
    for threads in (1, 3):
        rn.set_threads(threads)
        covariances.append(model.fit(data, **options).cov)
    assert_array_equal(*covariances)


@pytest.mark.parametrize("name", CASES)
def test_standard_errors_match_the_simulated_rmse(name):
    model, truth, options = CASES[name]
    table = rn.study(model, truth, n=[2000], replications=60, seed=0, **options).summary()
    assert not table["failed"].any()
    assert_allclose(table["rmse"] / table["average_se"], 1, 0.35)


@pytest.mark.parametrize("name", ["mixture", "threshold", "volatility", "ticks"])
def test_information_predicts_the_standard_errors(name):
    (model, truth, simulation_options), (_, data, options) = CASES[name], simulate_case(name, 4000)
    fit = model.fit(data, rn.MLE(cov="hessian"), **options)
    cov = np.linalg.inv(fit.nobs * model.information(truth, n=4000, **simulation_options))
    assert_allclose(np.diag(cov) ** 0.5, fit.se, 0.25)


@pytest.mark.parametrize("name", SMOOTH_CASES)
def test_other_estimators_agree(name):
    model, data, options = simulate_case(name)
    fit = model.fit(data, **options)
    bounds = {k: (v - 8 * fit.se[k], v + 8 * fit.se[k]) for k, v in fit.params.items()}
    for estimator in (rn.AdaptiveMLE(), rn.Bayes(tol=0.05), rn.Bootstrap(50)):
        other = model.replace(bounds=bounds).fit(data, estimator, **options)
        assert_allclose((other.params - fit.params) / fit.se, 0, atol=0.7)


@pytest.mark.parametrize("name", ["cir", "mixture", "threshold"])
@pytest.mark.parametrize(("scale", "time_scale"), [(1e-8, 1e6), (1e8, 1e-6)])
def test_units_change_only_the_jacobian(name, scale, time_scale):
    model, data, options = simulate_case(name)
    fit, rescaled = (
        model.fit(data, **options),
        model.fit(scale * data, dt=time_scale * options["dt"]),
    )
    assert_allclose(rescaled.loglik + fit.nobs * np.log(scale), fit.loglik, 1e-6)
