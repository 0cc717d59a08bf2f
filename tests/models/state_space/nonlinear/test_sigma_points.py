"""The sigma-point filter and its check by particles, against the Kalman and grid filters."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rootn as rn
from rootn.models.state_space.nonlinear.sigma_points.tapes import create_design

d = rn.dist
OSCILLATOR = {
    "drift": ["v", "-a*x - c*v + b*z"],
    "diffusion": [[0], ["s"]],
    "observation": d.Normal("x", "tau"),
    "state": ["x", "v"],
    "covariates": ["z"],
}
VALUES = {"a": 1, "c": 0.6, "b": 0.5, "s": 1, "tau": 0.4}


def test_design_is_orthonormal_and_refines_the_same_paths():
    coarse, fine = create_design(3, 2, 4), create_design(3, 2, 8)
    assert_allclose(fine.T @ fine / len(fine), np.eye(3 + 16), atol=1e-12)
    assert_allclose(
        fine[:, 3:].reshape(-1, 4, 2, 2).sum(axis=2) / 2**0.5,
        coarse[:, 3:].reshape(-1, 4, 2),
        atol=1e-12,
    )


@pytest.mark.parametrize("initial", ["stationary", {"x": d.Normal(1, 0.5), "v": 0}])
def test_linear_model_equals_kalman_filter(initial, create_at_point):
    rng = np.random.default_rng(0)
    options = {
        "times": np.cumsum(rng.choice([0, 0.5, 0.5, 2], 40)),
        "covariates": {"z": rng.normal(size=40)},
    }
    y = np.where(rng.random(40) < 0.1, np.nan, np.sin(options["times"]) + rng.normal(0, 0.4, 40))
    results = []
    for method in "sigma-point", "kalman":
        model = rn.StateSpace(**OSCILLATOR, initial=initial, method=method)
        contrast, theta = create_at_point(model, y, VALUES, **options)
        result = [contrast.compute_log_densities(theta)]
        for marginals in [contrast.estimate_states(theta, is_smoothed) for is_smoothed in (0, 1)]:
            result += [marginals.compute_mean(), marginals.compute_sd()]
        paths = contrast.sample_states(theta, 4000, rng)
        results.append(
            [
                *result,
                contrast.compute_residuals(theta) / 10,
                np.diff(paths, axis=1).std(axis=0) / 10,
            ]
        )
    for index, (actual, expected) in enumerate(zip(*results, strict=True)):
        assert_allclose(actual, expected, atol=8e-3, err_msg=f"result {index}")


@pytest.fixture(scope="module")
def well_fits():
    """Two independent double wells, whose exact fit is that of two sequences on a grid."""
    single = rn.StateSpace("a*(x - x**3)", "s", d.Normal("x", 0.4), d.Normal(1, 0.3))
    y = single.simulate([1, 0.8], seed=0, dt=0.5, lengths=[120, 120])
    pair = rn.StateSpace(
        ["a*(x - x**3)", "a*(z - z**3)"],
        ["s", "s"],
        [d.Normal("x", 0.4), d.Normal("z", 0.4)],
        d.Normal(1, 0.3),
        state=["x", "z"],
    )
    table = y.reshape(2, -1).T
    return (
        single.fit(y, dt=0.5, lengths=[120, 120]),
        pair.fit(table, dt=0.5),
        pair.replace(method="sigma-point").fit(table, dt=0.5),
    )


def test_default_fit_is_near_the_exact_one(well_fits):
    exact, fit, _ = well_fits
    assert (np.abs(fit.params - exact.params) < 0.3 * exact.se).all()
    assert fit.approximation_error.max() < 0.3
    assert_allclose(fit.se, exact.se, rtol=0.2)


def test_named_method_reports_its_error(well_fits):
    exact, _, fit = well_fits
    assert fit.method == "sigma-point"
    scores = exact._source.kernel.scores(fit.params.to_numpy()).reshape(2, -1, 2).sum(axis=0)
    covariance = np.linalg.inv(scores.T @ scores)
    newton_step = covariance @ scores.sum(axis=0) / np.sqrt(np.diag(covariance))
    assert np.abs(newton_step).max() > 0.3
    assert_allclose(fit.approximation_error, np.abs(newton_step), atol=0.2)
