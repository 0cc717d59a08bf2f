"""The matrix kernel for many states, against the scalar formulas and the jets of the same model."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rootn as rn
from rootn._native import inference, paths

STATES = ["x", "y", "z"]
LINEAR = ["k*(m - x) + c*y", "x - exp(r)*y", "-k*z"]
ROOT = [["s", 0, 0], ["s*q", "u", 0], ["v", "w", "sqrt(1 + v*v)"]]
GEOMETRIC_ROOT = [[f"{state}*{b}" for b in row] for state, row in zip(STATES, ROOT, strict=True)]


@pytest.mark.parametrize("step", [0.01, 3])
@pytest.mark.parametrize(
    ("drift", "root", "scheme"),
    [
        (LINEAR, ROOT, "exact"),
        (["y", "z", "-a*x - b*y - c*z"], [[0], [0], ["s"]], "exact"),
        (["a*x*y", "b*sin(t) - y", "c - z*z"], GEOMETRIC_ROOT, "euler"),
        (["a*x", "b*y", "0"], GEOMETRIC_ROOT, "exact"),
    ],
)
def test_matrix_kernel_equals_the_general_one(drift, root, scheme, step):
    rng = np.random.default_rng(0)
    model = rn.Diffusion(drift, root, scheme, state=STATES)
    data, times = rng.uniform(1, 2, (40, 3)), step * np.cumsum(rng.integers(1, 3, 40))
    contrast = model.contrast(data, times=times)._function
    likelihood, table = contrast.likelihood, contrast.data.build_table()
    row_sum = inference.RowSum(*likelihood.bind_table(table))
    expected = likelihood.density.build_kernel(row_sum, tuple(model.parameters), table)
    theta = rng.uniform(0.5, 1.5, len(model.parameters))

    def evaluate(kernel):
        values = table | contrast.space.to_dict(theta)
        residuals = likelihood.density.compute_residuals(values, kernel, theta)
        first_order = kernel.value(theta), kernel.gradient(theta), kernel.scores(theta)
        return *first_order, *kernel.derivatives(theta), kernel.score_variance(theta), residuals

    assert isinstance(contrast.kernel, paths.SystemContrast)
    for actual, value in zip(evaluate(contrast.kernel), evaluate(expected), strict=True):
        assert_allclose(actual, value, rtol=1e-7, atol=1e-9 * np.abs(value).max())


def test_full_covariance_of_many_states_is_recovered():
    size, rate, dt, rng = 8, 2, 0.05, np.random.default_rng(0)
    root = np.tril(rng.normal(0, 0.2, (size, size)), -1) + 0.5 * np.eye(size)
    decay, x = np.exp(-rate * dt), [np.ones(size)]
    for noise in rng.normal(size=(1000, size)):
        x.append(1 + decay * (x[-1] - 1) + np.sqrt((1 - decay**2) / (2 * rate)) * root @ noise)
    model = rn.Diffusion(
        [f"k{i}*(m{i} - x{i})" for i in range(size)],
        [[f"s{i}_{j}" if j <= i else 0 for j in range(size)] for i in range(size)],
        state=[f"x{i}" for i in range(size)],
    )
    fit = model.fit(np.array(x), dt=dt)
    truth = [*[rate, 1] * size, *root[np.tril_indices(size)]]
    z_scores = (fit.params - truth) / fit.se
    assert z_scores.abs().max() < 3.5
    assert z_scores.std() == pytest.approx(1, abs=0.3)
