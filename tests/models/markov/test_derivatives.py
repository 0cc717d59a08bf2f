"""The gradient against differences of the value, and the Hessian against those of the gradient."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rootn as rn
from rootn import dist

P2 = [[0.9, 0.1], [0.2, 0.8]]
P3 = [[0.8, 0.15, 0.05], [0.1, 0.7, 0.2], [0.3, 0.1, 0.6]]
NORMAL3 = {"mean": [0, 1, 2.5], "sd": [1, 0.7, 1.3]}
LEFT_TO_RIGHT = [[None, None, 0], [0, None, None], [0, 0, 1]]

MODELS = {
    "normal": (rn.HMM(dist.Normal(), 3), NORMAL3 | {"P": P3}),
    "initial distribution": (
        rn.HMM(dist.Normal(), 3, "estimate"),
        NORMAL3 | {"P": P3, "initial": [0.2, 0.3, 0.5]},
    ),
    "nine states": (
        rn.HMM(dist.Poisson(), 9, transition=np.abs(np.subtract.outer(range(9), range(9))) < 2),
        {"rate": np.arange(1, 10)}
        | {f"P[{i},{j}]": 0.2 for i in range(9) for j in range(9) if abs(i - j) == 1},
    ),
    "left to right": (
        rn.HMM(dist.Normal(), 3, [1, 0, 0], transition=LEFT_TO_RIGHT),
        NORMAL3 | {"P[0,1]": 0.002, "P[1,2]": 0.002},
    ),
    "slow": (
        rn.HMM(dist.Normal(), 2, shared=["sd"]),
        {"mean": [0, 0.1], "sd": 1, "P[0,1]": 1e-3, "P[1,0]": 2e-3},
    ),
    "formulas": (
        rn.HMM(
            [dist.Normal("-m", "s"), dist.StudentT(5, "m", "s*exp(p)")],
            transition=[["1 - p**2", "p**2"], ["p", "1 - p"]],
        ),
        {"m": 1, "s": 0.8, "p": 0.3},
    ),
    "covariates": (
        rn.HMM(
            dist.Normal("c + b*z"), 2, shared=["b"], covariates=["z"], transition_covariates=["z"]
        ),
        {
            "c": [0, 2],
            "b": 0.5,
            "sd": [1, 1.5],
            "P.intercept": [[0, -2], [-1, 0]],
            "P.z": [[0, 1], [-0.5, 0]],
        },
    ),
    "categorical": (
        rn.HMM(dist.Categorical(3), 2),
        {"p": [[0.6, 0.3, 0.1], [0.1, 0.2, 0.7]], "P": P2},
    ),
    "vectors": (
        rn.HMM(dist.MultivariateNormal(2), 2),
        {"mean": [[0, 0], [1, 2]], "cov": [[[1, 0.3], [0.3, 2]], [[1, -0.5], [-0.5, 1]]], "P": P2},
    ),
    "negative binomial": (
        rn.HMM(dist.NegativeBinomial(), 2),
        {"mean": [2, 9], "size": [3, 5], "P": P2},
    ),
}


def differentiate_numerically(function, theta):
    steps = np.diag(1e-2 * np.minimum(np.abs(theta) + 0.1 * (theta == 0), 1))

    def central_difference(h):
        return (function(theta + h) - function(theta - h)) / (2 * h.sum())

    return np.array(
        [
            (
                64 * central_difference(h / 4)
                - 20 * central_difference(h / 2)
                + central_difference(h)
            )
            / 45
            for h in steps
        ]
    )


@pytest.mark.parametrize("lengths", [[5], [203], [7, 1, 30, 2, 19, 40, 3, 3, 11], [12_000, 50]])
@pytest.mark.parametrize("name", MODELS)
def test_derivatives_are_exact(name, lengths):
    model, params = MODELS[name]
    rng, row_count = np.random.default_rng(1), sum(lengths)
    options = {"lengths": lengths}
    if name == "covariates":
        options["covariates"] = {"z": rng.standard_normal(row_count)}
    y = model.simulate(params, seed=rng, **options).astype(float)
    y[rng.random(y.shape) < 0.1] = np.nan
    y[3000:5000] = np.nan
    H, theta = model.contrast(y, **options), model._space.read_values(params)
    gradient, hessian = H.gradient(theta), H.hessian(theta)
    scales = np.sqrt(np.abs(np.diag(hessian))) + 1e-2
    assert_allclose(
        gradient / scales, differentiate_numerically(H.value, theta) / scales, atol=1e-6
    )
    scale_products = np.outer(scales, scales)
    assert_allclose(
        hessian / scale_products,
        differentiate_numerically(H.gradient, theta) / scale_products,
        atol=1e-7,
    )
    assert_allclose(H.scores(theta).sum(axis=0) / scales, gradient / scales, atol=1e-9)


def test_cumulative_scores_are_the_gradients_of_the_prefixes():
    model, params = MODELS["normal"]
    y = model.simulate(params, 70, seed=2)
    gradients = [model.contrast(y[:t]).gradient(params) for t in range(1, 71)]
    assert_allclose(model.contrast(y).scores(params).cumsum(axis=0), gradients, atol=1e-11)


@pytest.mark.parametrize(
    ("model", "params", "name"),
    [
        (MODELS["normal"][0], NORMAL3 | {"P": [[0.9, 0.1, 0], *P3[1:]]}, "P[0,2]"),
        (MODELS["categorical"][0], {"p": [[0, 0.9, 0.1], [0.3, 0.2, 0.5]], "P": P2}, "p[0,0]"),
        (rn.HMM(dist.Poisson(), 2), {"rate": [0, 2], "P": P2}, "rate[0]"),
        (rn.HMM(dist.Binomial(3), 2), {"p": [0, 0.5], "P": P2}, "p[0]"),
    ],
)
def test_gradient_on_a_bound_is_the_one_sided_derivative(model, params, name):
    H, theta = model.contrast(model.simulate(params, 300, seed=3)), model._space.read_values(params)
    k = model.parameters.index(name)
    step = 1e-6 * np.eye(len(theta))[k]
    expected = (4 * H.value(theta + step) - H.value(theta + 2 * step) - 3 * H.value(theta)) / 2e-6
    assert_allclose(H.gradient(theta)[k], expected, rtol=1e-5)
    assert np.isfinite(H.hessian(theta)).all()


def test_information_gives_the_published_standard_deviations():
    model = rn.HMM(dist.Normal(sd=1), 2)
    information = model.information({"mean": [0, 2], "P": P2})
    assert_allclose(
        np.sqrt(np.diag(np.linalg.inv(information))), [1.552, 2.407, 0.507, 0.921], rtol=0.01
    )
