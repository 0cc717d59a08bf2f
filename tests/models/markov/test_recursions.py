"""The recursions against an oracle in log space."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp, softmax

import rootn as rn


def build_sticky_matrix(n, exit_probability):
    return np.where(np.eye(n), 1 - exit_probability, exit_probability / (n - 1))


def build_left_to_right_matrix(n, exit_probability):
    P = (1 - exit_probability) * np.eye(n) + exit_probability * np.eye(n, k=1)
    P[-1, -1] = 1
    return P


def draw_transition_matrix(n, seed=0):
    return np.random.default_rng(seed).dirichlet(np.full(n, 0.7), n)


CHAINS = {
    **{f"{n} states": draw_transition_matrix(n) for n in (1, 2, 3, 4, 7, 9, 19)},
    "identity": np.eye(3),
    "identity of 10": np.eye(10),
    "periodic": np.roll(np.eye(3), 1, axis=1),
    "periodic in blocks": np.kron([[0, 1], [1, 0]], draw_transition_matrix(5)),
    "left to right": build_left_to_right_matrix(4, 0.002),
    "left to right of 12": build_left_to_right_matrix(12, 0.004),
    "sticky": build_sticky_matrix(2, 1e-7),
    "sticky of 10": build_sticky_matrix(10, 1e-7),
    "nearly reducible": build_sticky_matrix(3, 1e-200),
    "ring": 0.9 * np.eye(12) + 0.1 * np.roll(np.eye(12), 1, axis=1),
}


def generate_hard_series(n, rows, spacing, rng):
    """Long sojourns in each state, with missing values and extreme outliers."""
    y = spacing * (np.arange(rows) * 2 * n // rows % n) + rng.standard_normal(rows)
    y[rng.random(rows) < 0.02] = np.nan
    y[rows // 3 : rows // 3 + rows // 4] = np.nan
    y[[rows // 7, rows - 5]] = 400, -90
    return y


def compute_normal_log_densities(y, means):
    return np.nan_to_num(stats.norm.logpdf(y[:, None], means))


def assert_matches_oracle(model, params, y, references, **options):
    scores = model.score(y, params, **options)
    assert_allclose(scores, [reference.loglik for reference in references], rtol=1e-11, atol=1e-12)
    filtered = np.vstack([reference.filtered for reference in references])
    assert_allclose(model.filter(y, params, **options), filtered, rtol=1e-10, atol=1e-100)
    smoothed = np.vstack([reference.compute_smoothed() for reference in references])
    assert_allclose(model.smooth(y, params, **options), smoothed, rtol=1e-10, atol=1e-15)
    offsets = np.cumsum([len(reference.log_b) for reference in references])[:-1]
    for reference, path in zip(
        references, np.split(model.viterbi(y, params, **options), offsets), strict=True
    ):
        assert_allclose(
            reference.compute_log_density(path), reference.compute_max_log_density(), rtol=1e-11
        )


@pytest.mark.parametrize("spacing", [0.05, 2.0])
@pytest.mark.parametrize("rows", [61, 9000])
@pytest.mark.parametrize("name", CHAINS)
def test_recursions_agree_with_log_space(oracle, name, rows, spacing):
    P, rng = CHAINS[name], np.random.default_rng(1)
    n = len(P)
    initial = np.eye(n)[0] if "left" in name else rng.dirichlet(np.ones(n))
    y, means = generate_hard_series(n, rows, spacing, rng), spacing * np.arange(n)
    model = rn.HMM(rn.dist.Normal(sd=1), n, initial, transition=P)
    assert_matches_oracle(
        model, {"mean": means}, y, [oracle(initial, P, compute_normal_log_densities(y, means))]
    )


@pytest.mark.parametrize("name", ["3 states", "9 states", "identity", "left to right of 12"])
def test_sequences_of_any_lengths_are_independent(oracle, name):
    P, rng = CHAINS[name], np.random.default_rng(2)
    n, lengths = len(P), [1, 2, 1500, 33, 32, 31, 1, 700, 64, 5, 2100, 8, 9]
    y, means, initial = (
        generate_hard_series(n, sum(lengths), 1, rng),
        np.arange(n),
        np.full(n, 1 / n),
    )
    parts = np.split(y, np.cumsum(lengths)[:-1])
    references = [oracle(initial, P, compute_normal_log_densities(part, means)) for part in parts]
    model = rn.HMM(rn.dist.Normal(sd=1), n, initial, transition=P)
    assert_matches_oracle(model, {"mean": means}, y, references, lengths=lengths)


def test_short_series_agrees_with_enumerated_paths(oracle):
    P, initial, y = (
        draw_transition_matrix(3),
        [0.2, 0, 0.8],
        np.array([0.3, 2, np.nan, 1.1, -1, 2.5]),
    )
    model, params = rn.HMM(rn.dist.Normal(sd=1), 3, initial), {"mean": [0, 1, 2], "P": P}
    paths, logs = oracle(initial, P, compute_normal_log_densities(y, [0, 1, 2])).enumerate_paths()
    weights = softmax(logs)
    assert_allclose(model.score(y, params), [logsumexp(logs)], rtol=1e-13)
    smoothed = np.einsum("k,ktj->tj", weights, np.eye(3)[paths])
    assert_allclose(model.smooth(y, params), smoothed, rtol=1e-12)
    assert_array_equal(model.viterbi(y, params), paths[logs.argmax()])
    path_codes = model.sample_states(y, params, 40_000, seed=1) @ 3 ** np.arange(6)[::-1]
    frequencies = np.bincount(path_codes, minlength=len(paths)) / len(path_codes)
    assert (
        np.abs(frequencies - weights)
        <= 5 * np.sqrt(weights / len(path_codes)) + 1e-4 * (weights > 0)
    ).all()


def test_sampled_paths_can_enter_a_state_that_underflowed():
    model = rn.HMM(rn.dist.Normal(sd=1), 2, [0.5, 0.5], transition=np.eye(2))
    assert model.sample_states([0] * 200 + [3] * 400, {"mean": [0, 3]}, 5, seed=0).all()


@pytest.mark.parametrize("n", [2, 11])
def test_tabulated_counts_agree_with_log_space(oracle, n):
    rng = np.random.default_rng(3)
    P, rates, initial = draw_transition_matrix(n), np.linspace(0, 30, n), np.full(n, 1 / n)
    y = rng.poisson(rng.choice(rates, 3000)).astype(float)
    y[rng.random(len(y)) < 0.1] = np.nan
    logs = np.where(np.isnan(y)[:, None], 0, stats.poisson.logpmf(y[:, None], rates))
    model = rn.HMM(rn.dist.Poisson(), n, initial)
    assert_matches_oracle(model, {"rate": rates, "P": P}, y, [oracle(initial, P, logs)])


@pytest.mark.parametrize("steepness", [1, 300])
def test_covariate_row_governs_the_step_into_it(oracle, steepness):
    rng, lengths = np.random.default_rng(4), [2500, 40]
    y, z = (
        generate_hard_series(3, sum(lengths), 1, rng),
        rng.standard_normal(sum(lengths)).clip(-1, 1),
    )
    a, b = rng.normal(-1, 1, (2, 3, 3)) * (1 - np.eye(3))
    P = softmax(a + steepness * b * z[:, None, None] / 3, axis=2)
    initial = np.array([0.2, 0.3, 0.5])
    model = rn.HMM(rn.dist.Normal(sd=1), 3, initial, transition_covariates=["z"])
    params = {"mean": [0, 1, 2], "P.intercept": a, "P.z": steepness * b / 3}
    parts = zip(np.split(y, lengths[:1]), np.split(P, lengths[:1]), strict=True)
    references = [
        oracle(initial, transitions, compute_normal_log_densities(part, [0, 1, 2]))
        for part, transitions in parts
    ]
    assert_matches_oracle(model, params, y, references, covariates={"z": z}, lengths=lengths)


def test_over_256_states_agree_with_log_space(oracle):
    n, rng = 300, np.random.default_rng(5)
    P = 0.8 * np.eye(n) + 0.2 * np.roll(np.eye(n), 1, axis=1)
    y, initial = 250 + np.arange(36) // 3 + rng.standard_normal(36), np.full(n, 1 / n)
    model = rn.HMM(rn.dist.Normal(sd=1), n, initial, transition=P)
    assert_matches_oracle(
        model,
        {"mean": np.arange(n)},
        y,
        [oracle(initial, P, compute_normal_log_densities(y, np.arange(n)))],
    )


def test_stationary_start_is_exact_for_tiny_transition_probabilities():
    model = rn.HMM(rn.dist.Normal(sd=1), 2)
    params = {"mean": [0, 3], "P[0,1]": 1e-14, "P[1,0]": 3e-14}
    assert_allclose(model.filter([np.nan], params), [[0.75, 0.25]], rtol=1e-14)


def test_impossible_sequence_scores_minus_infinity_and_cannot_be_decoded():
    model = rn.HMM(rn.dist.Categorical(2), 2, [1, 0], transition=[[0.5, 0.5], [0, 1]])
    params = {"p": [[1, 0], [0, 1]]}
    y = np.r_[0, 0, 1, 1, np.zeros(3), np.ones(3000), 0, np.ones(3000)]
    assert_allclose(model.score(y, params, lengths=[4, len(y) - 4]), [np.log(0.25), -np.inf])
    for method in (model.filter, model.smooth, model.viterbi, model.sample_states):
        with pytest.raises(rn.DataError, match=r"row 3007.*impossible"):
            method(y, params, lengths=[4, len(y) - 4])


def test_results_do_not_depend_on_the_thread_count():
    model, params = (
        rn.HMM(rn.dist.Normal(), 3),
        {"mean": [0, 1, 3], "sd": 1, "P": build_sticky_matrix(3, 0.1)},
    )
    y = model.simulate(params, 150_000, seed=1)
    y[50_000:53_000] = np.nan

    def compute_results(thread_count):
        rn.set_threads(thread_count)
        decoded = [method(y, params) for method in (model.score, model.smooth, model.viterbi)]
        return [*decoded, model.contrast(y).hessian(params), model.fit(y[:3000]).params]

    for serial, parallel in zip(compute_results(1), compute_results(3), strict=True):
        assert_array_equal(serial, parallel)
