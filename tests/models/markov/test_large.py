"""Large models: matrix emissions, EM with L-BFGS, and the covariance on first use."""

import pickle

import numpy as np
import pytest
from scipy import special, stats

import rootn as rn
from rootn.models.markov.discrete import structure

D = rn.dist


def simulate_states(rng, state_count, row_count):
    jumps = np.where(rng.random(row_count) < 0.85, 0, rng.integers(1, state_count, row_count))
    return np.cumsum(jumps) % state_count


def simulate_vectors(state_count, column_count, row_count, separation=1.5, seed=0):
    rng = np.random.default_rng(seed)
    states = simulate_states(rng, state_count, row_count)
    means = separation * rng.normal(size=(state_count, column_count))
    return means[states] + rng.normal(size=(row_count, column_count)), states


def simulate_categories(state_count, category_count, row_count, concentration=0.3):
    rng = np.random.default_rng(1)
    states = simulate_states(rng, state_count, row_count)
    table = rng.dirichlet(np.full(category_count, concentration), state_count)
    return (table.cumsum(axis=1)[states] < rng.random((row_count, 1))).sum(axis=1), states


def compute_forward_loglik(log_densities, P, initial):
    with np.errstate(divide="ignore"):
        log_alpha, log_P = np.log(initial) + log_densities[0], np.log(P)
    for row in log_densities[1:]:
        log_alpha = special.logsumexp(log_alpha[:, None] + log_P, axis=0) + row
    return special.logsumexp(log_alpha)


def count_misclassified(decoded, states):
    table = np.zeros((states.max() + 1,) * 2)
    np.add.at(table, (states, decoded), 1)
    return len(states) - table.max(axis=1).sum()


def get_array(fit, base_name):
    return fit.params[fit.params.index.str.startswith(f"{base_name}[")].to_numpy()


@pytest.fixture
def create_large(monkeypatch):
    """Create an HMM that uses the large solver at any size."""

    def create(*arguments, **options):
        with monkeypatch.context() as patch:
            patch.setattr(structure, "MAX_NEWTON_PARAMETERS", 0)
            patch.setattr(structure, "MAX_NEWTON_MATRIX_PARAMETERS", 0)
            model = rn.HMM(*arguments, **options)
            assert model._specification.is_large
        return model

    return create


def create_small_cases():
    rng = np.random.default_rng(2)
    vectors, states = simulate_vectors(3, 2, 1300, separation=2.5, seed=3)
    incomplete = np.where(rng.random(vectors.shape) < 0.1, np.nan, vectors)
    heavy = 5.0 * states[:, None] + stats.multivariate_t([0, 0], df=4, seed=rng).rvs(len(states))
    bimodal = 12.0 * (states % 2) + 4 * (rng.random(len(states)) < 0.4) + rng.normal(size=1300)
    categories = simulate_categories(2, 5, 1300)[0]
    diagonal, z = D.MultivariateNormal(2, "diagonal"), {"z": rng.normal(size=1300)}
    ordered = 2.0 * np.tile(np.repeat([0, 1, 2], [20, 30, 15]), 20) + rng.normal(size=1300)
    forward = [[None, None, 0], [0, None, None], [0, 0, 1]]
    return {
        "diagonal": ((diagonal, 3), {}, incomplete, {}),
        "full": ((D.MultivariateNormal(2), 3, "estimate"), {}, incomplete, {"lengths": [26] * 50}),
        "shared": ((D.MultivariateNormal(2), 3), {"shared": ["cov"]}, vectors, {}),
        "bounded": ((diagonal, 3), {"bounds": {"sd": (1.0, None)}}, vectors, {}),
        "student": ((D.MultivariateStudentT(2), 3), {}, heavy + 0 * incomplete, {}),
        "mixture": ((D.Mixture([D.Normal()] * 2), 2), {}, bimodal, {}),
        "categorical": ((D.Categorical(5), 2), {}, categories, {}),
        "gamma": ((D.Gamma(), 3), {}, rng.gamma(5, 4.0**states), {}),
        "poisson": ((D.Poisson(), 3), {"fixed": {"P[0,1]": 0.1}}, rng.poisson(4.0**states), {}),
        "logit": ((diagonal, 3), {"transition_covariates": ["z"]}, vectors, {"covariates": z}),
        "ordered": (
            (D.Normal(), 3, [1, 0, 0]),
            {"transition": forward},
            ordered,
            {"lengths": [65] * 20},
        ),
    }


SMALL_CASES = create_small_cases()


@pytest.mark.parametrize("name", SMALL_CASES)
def test_large_solver_agrees_with_newton(name, create_large):
    arguments, options, y, data_options = SMALL_CASES[name]
    fit = create_large(*arguments, **options).fit(y, **data_options)
    expected = rn.HMM(*arguments, **options).fit(y, rn.MLE(start=fit.params), **data_options)
    assert fit.loglik == pytest.approx(expected.loglik, abs=1e-4)
    assert len(fit.at_bound) == len(expected.at_bound)
    if name not in ("poisson", "ordered"):  # only exchangeable states are sorted
        assert np.diff(fit.viterbi()).any() and (fit.viterbi() == expected.viterbi()).mean() > 0.99
    assert np.nanmax(np.abs(fit.params - expected.params) / expected.se) < 0.02
    np.testing.assert_allclose(fit.se, expected.se, rtol=5e-3)
    if name in ("categorical", "mixture", "gamma", "ordered"):
        assert fit.loglik > rn.HMM(*arguments, **options).fit(y, **data_options).loglik - 1e-3


def test_sandwich_and_chain_errors_agree_with_newton(create_large):
    y, estimator = simulate_categories(2, 6, 900, concentration=0.1)[0], rn.MLE(cov="sandwich")
    fit = create_large(D.Categorical(6), 2).fit(y, estimator)
    expected = rn.HMM(D.Categorical(6), 2).fit(y, estimator)
    assert fit.at_bound == expected.at_bound != []
    np.testing.assert_allclose(fit.cov, expected.cov, rtol=0.02, atol=1e-7)
    for method in ("transition", "stationary", "dwell_times"):
        (value, se), reference = getattr(fit, method)(), getattr(expected, method)()
        np.testing.assert_allclose(value, reference.value, rtol=1e-3)
        np.testing.assert_allclose(se, reference.se, rtol=0.02)


@pytest.mark.parametrize("stay", [0.7, 1 - 1e-9])
def test_dense_smoother_matches_general_recursions_if_the_filter_forgets_slowly(stay, create_large):
    y = np.random.default_rng(0).normal(size=2100)
    P = np.where(np.eye(5, dtype=bool), stay, (1 - stay) / 4)
    params = {"mean": 0.01 * np.arange(5), "sd": np.ones(5), "P": P}
    large, small = (
        model.contrast(y, lengths=[1, 1535, 564])._function
        for model in (create_large(D.Normal(), 5), rn.HMM(D.Normal(), 5))
    )
    theta = small.space.read_point(params)
    np.testing.assert_allclose(
        large.kernel.gradient(theta), small.kernel.gradient(theta), rtol=1e-6
    )


@pytest.fixture(scope="module")
def full_fit():
    y, states = simulate_vectors(3, 14, 900)
    y[5, :3] = y[9] = np.nan
    return rn.HMM(D.MultivariateNormal(14), 3).fit(y), y, states


def test_full_covariance_likelihood_matches_scipy(full_fit):
    fit, y, states = full_fit
    cov = np.zeros((3, 14, 14))
    cov[:, *np.triu_indices(14)] = get_array(fit, "cov").reshape(3, -1)
    cov += np.triu(cov, 1).mT
    log_densities = np.zeros((len(y), 3))
    for j, mean in enumerate(get_array(fit, "mean").reshape(3, 14)):
        log_densities[:, j] = stats.multivariate_normal(mean, cov[j]).logpdf(np.nan_to_num(y))
        log_densities[5, j] = stats.multivariate_normal(mean[3:], cov[j, 3:, 3:]).logpdf(y[5, 3:])
    log_densities[9] = 0
    expected = compute_forward_loglik(log_densities, fit.transition().value, fit.initial)
    assert fit.loglik == pytest.approx(expected, abs=1e-7)
    assert fit.score()[0] == pytest.approx(expected, abs=1e-7)
    assert count_misclassified(fit.viterbi(), states) < 5
    assert np.all(np.diff(get_array(fit, "mean")[::14]) > 0)


def test_large_fit_has_the_usual_methods(full_fit, tmp_path):
    fit, y, _ = full_fit
    assert "The first 20 of 363 parameters" in str(fit) and "95% lower" in str(fit)
    assert fit.forecast(3).mean.shape == (3, 14)
    assert fit.model.simulate(fit.params, 7, seed=0).shape == (7, 14)
    assert "visits" in rn.diagnose(fit).checks.index
    fit.save(tmp_path / "fit.json")
    for copy in (rn.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))):
        assert copy.conf_int().equals(fit.conf_int())
        assert np.array_equal(copy.viterbi(y), fit.viterbi())
    fits = fit.model.fit_many([y, y[:3]])
    assert fits.params.iloc[0].equals(fit.params) and fits.se.iloc[0].equals(fit.se)
    assert "too few data" in fits.status[1]


def test_expensive_covariance_is_computed_on_first_use(tmp_path):
    y = simulate_categories(2, 520, 1500, concentration=0.05)[0]
    fit = rn.HMM(D.Categorical(520), 2).fit(y)
    assert "computed on first use" in str(fit)
    fit.save(tmp_path / "fit.json")
    loaded = rn.load(tmp_path / "fit.json")
    assert loaded.params.equals(fit.params) and "saved without standard errors" in str(loaded)
    with pytest.raises(rn.ModelError, match=r"read fit\.se before"):
        _ = loaded.se
    assert fit.se["P[0,1]"] == pytest.approx(0.015, rel=0.5)
    assert "95% lower" in str(fit)


def test_standard_errors_past_the_limit_are_refused():
    y, states = simulate_categories(2, 3100, 4000, concentration=0.01)
    fit = rn.HMM(D.Categorical(3100), 2).fit(y)
    frequencies = [
        np.bincount(y[states == j], minlength=3100) / np.sum(states == j) for j in (0, 1)
    ]
    start = {"p": frequencies, "P": [[0.85, 0.15], [0.15, 0.85]]}
    assert fit.loglik > fit.model.fit(y, rn.MLE(start)).loglik - 0.5
    assert fit.transition().value[0, 0] == pytest.approx(0.85, abs=0.03)
    assert fit.forecast(2).quantile(0.5).shape == (2,)
    assert "no standard errors for 6,200 parameters" in str(fit)
    for call in (fit.conf_int, lambda: fit.transition().se, lambda: fit.derive("P[0,1]")):
        with pytest.raises(rn.ModelError, match="the limit is 6,000"):
            call()
    with pytest.raises(rn.ModelError, match=r"Only rn\.MLE"):
        fit.model.fit(y, rn.Bayes())


def test_search_finds_every_state_for_any_thread_count():
    y, states = simulate_vectors(16, 8, 3000)
    model, fits = rn.HMM(D.MultivariateNormal(8, "diagonal"), 16), []
    try:
        for thread_count in (1, 3):
            rn.set_threads(thread_count)
            fits.append(model.fit(y))
    finally:
        rn.set_threads(None)
    assert fits[0].params.equals(fits[1].params)
    assert count_misclassified(fits[0].viterbi(), states) < 30


def test_equal_states_are_not_a_maximum(create_large):
    y = simulate_vectors(2, 1, 600, separation=10)[0][:, 0]
    model = create_large(D.Normal(sd=y.std() / 2), 2)
    start = {"mean": [y.mean()] * 2, "P": np.full((2, 2), 0.5)}
    assert model.fit(y, rn.MLE(start)).loglik == pytest.approx(model.fit(y).loglik, abs=1e-4)


def test_unbounded_likelihood_is_an_error():
    y = simulate_vectors(2, 14, 200)[0]
    y[:, 0] = y[:, 1] - y[:, 2]
    for model in (rn.HMM(D.MultivariateNormal(14), 2), rn.IID(D.MultivariateNormal(14))):
        with pytest.raises(rn.EstimationError, match="degenerate"):
            model.fit(y)


def test_independent_vectors_have_the_closed_form():
    rng = np.random.default_rng(0)
    y, weights = (
        1e3 + rng.normal(size=(150, 15)) @ rng.normal(size=(15, 15)),
        rng.integers(1, 4, 150),
    )
    fit = rn.IID(D.MultivariateNormal(15)).fit(y, weights=weights)
    mean, cov = np.average(y, 0, weights), np.cov(y.T, fweights=weights, ddof=0)
    np.testing.assert_allclose(fit.params, [*mean, *cov[np.triu_indices(15)]], rtol=1e-8)
    np.testing.assert_allclose(fit.se[:15], np.sqrt(np.diag(cov) / weights.sum()), rtol=1e-3)
    expected = stats.multivariate_normal(mean, cov).logpdf(y)
    np.testing.assert_allclose(fit.model.dist.logpdf(y, fit.params.to_dict()), expected, rtol=1e-7)
    assert fit.loglik == pytest.approx(weights @ expected)


def test_independent_student_vectors_maximise_the_scipy_likelihood():
    y = stats.multivariate_t(np.zeros(14), df=5, seed=0).rvs(800)
    fit = rn.IID(D.MultivariateStudentT(14)).fit(y)
    frozen = fit.to_scipy()
    assert fit.loglik == pytest.approx(frozen.logpdf(y).sum())
    for factor in (0.98, 1.02):
        assert (
            stats.multivariate_t(frozen.loc, frozen.shape, factor * frozen.df).logpdf(y).sum()
            < fit.loglik
        )
    assert fit.params["df"] == pytest.approx(5, abs=3 * fit.se["df"])


def test_student_vectors_with_light_tails_have_infinite_df():
    y = np.random.default_rng(0).uniform(size=(200, 13))
    fit = rn.IID(D.MultivariateStudentT(13)).fit(y)
    assert fit.at_bound == ["df"] and "df = infinity" in str(fit)
    assert fit.loglik == pytest.approx(rn.IID(D.MultivariateNormal(13)).fit(y).loglik, abs=1e-3)


def test_independent_categories_have_their_frequencies():
    y = np.random.default_rng(0).integers(0, 299, 500)
    fit = rn.IID(D.Categorical(300)).fit(y)
    frequencies = np.bincount(y, minlength=299) / 500
    np.testing.assert_allclose(fit.params, frequencies, rtol=1e-9)
    expected = np.sqrt(frequencies * (1 - frequencies) / 500)
    np.testing.assert_allclose(fit.se, np.where(frequencies, expected, np.nan), rtol=1e-3)


@pytest.mark.parametrize(
    ("create", "message"),
    [
        (lambda: D.Categorical(50_001), "50000|50,000"),
        (lambda: D.MultivariateStudentT(101), "100"),
        (lambda: rn.HMM(D.Categorical(2000), 70), "limit is 120,000"),
        (lambda: rn.IID(D.MultivariateNormal(13, mean="2*m")).fit(np.eye(13)), "without formulas"),
    ],
)
def test_sizes_past_the_limits_are_refused(create, message):
    with pytest.raises(rn.ModelError, match=message):
        create()
