"""Independent samples, against scipy.stats."""

import numpy as np
from benchmarks.timing import (
    Row,
    assert_agreement,
    compare_speed,
    measure_seconds,
    measure_thread_speedup,
)
from scipy import stats

import rootn as rn

D = rn.dist
AT_ZERO = {"floc": 0}
# Each with its truth, SciPy's family, and the arguments that SciPy must fix.
ITERATIVE_CASES = [
    (D.Weibull, [1.5, 2], stats.weibull_min, AT_ZERO),
    (D.GEV, [0.1, 5, 2], stats.genextreme, {}),
    (D.StudentT, [3, 5, 2], stats.t, {}),
    (D.GeneralizedPareto, [0.2, 2], stats.genpareto, AT_ZERO),
    (D.LogLogistic, [3, 2], stats.fisk, AT_ZERO),
]
DIRECT_CASES = [
    (D.Normal, [5, 2], stats.norm, {}),
    (D.Exponential, [2], stats.expon, AT_ZERO),
    (D.Gamma, [2, 3], stats.gamma, AT_ZERO),
    (D.LogNormal, [1, 0.5], stats.lognorm, AT_ZERO),
    (D.InverseGaussian, [2, 3], stats.invgauss, AT_ZERO),
    (D.Gumbel, [5, 2], stats.gumbel_r, {}),
    (D.Logistic, [5, 2], stats.logistic, {}),
    (D.Beta, [2, 3], stats.beta, {"floc": 0, "fscale": 1}),
]
WEIBULL = rn.IID(D.Weibull())


def measure_single_fit(family, truth, peer, fixed, n, target):
    model = rn.IID(family())
    x = model.simulate(truth, n, seed=1)
    assert np.isfinite(model.fit(x).se).all()
    peer_results = []
    peer_seconds = measure_seconds(lambda: peer_results.append(peer.fit(x, **fixed)))
    assert model.fit(x).loglik >= peer.logpdf(x, *peer_results[0]).sum() - 1e-9 * n
    seconds = measure_seconds(lambda: model.fit(x).se)
    return Row(
        f"{family.__name__} fit, n = {n:,}", seconds, f"scipy {peer.name}.fit", peer_seconds, target
    )


def fit_weibull_with_numpy(samples):
    """Newton's method on the shape's profile equation, for all rows at once, with errors."""
    logs = np.log(samples)
    center = logs.mean(axis=1)
    logs -= center[:, None]
    shape = 1.2825 / logs.std(axis=1)
    for _ in range(50):
        powers = np.exp(shape[:, None] * logs)
        total = powers.sum(axis=1)
        powers *= logs
        first, second = powers.sum(axis=1) / total, np.einsum("ij,ij->i", powers, logs) / total
        curvature = second - first**2 + shape**-2
        step = (1 / shape - first) / curvature
        if (np.abs(step) < 1e-9 * shape).all():
            break
        shape = shape + step
    n = samples.shape[1]
    return shape, np.exp(center + np.log(total / n) / shape), (n * curvature) ** -0.5


def measure_many_fits():
    samples = WEIBULL.simulate(np.tile([1.5, 2], (10_000, 1)), 20, seed=2)
    fits, (shape, scale, se) = WEIBULL.fit_many(samples), fit_weibull_with_numpy(samples)
    assert_agreement(
        "many fits", [*fits.params.to_numpy().T, fits.se["shape"]], [shape, scale, se], 1e-7
    )
    task, seconds = (
        "10,000 Weibull samples of 20",
        measure_seconds(lambda: WEIBULL.fit_many(samples).se),
    )
    loop_seconds = (
        measure_seconds(lambda: [stats.weibull_min.fit(x, floc=0) for x in samples[:200]]) * 50
    )
    yield Row(task, seconds, "scipy in a loop (200, scaled)", loop_seconds, 500)
    yield Row(
        task,
        seconds,
        "NumPy Newton, vectorised",
        measure_seconds(lambda: fit_weibull_with_numpy(samples)),
    )
    larger = np.tile(samples, (5, 1))
    yield measure_thread_speedup("50,000 Weibull samples", lambda: WEIBULL.fit_many(larger), None)


def measure_small_sample_estimators():
    x = WEIBULL.simulate([1.5, 2], 30, seed=1)

    def fit_scipy_shape(x):
        return stats.weibull_min.fit(x, floc=0)[0]

    def compute_bca_interval():
        return WEIBULL.fit(x, rn.Bootstrap(2000, parametric=False)).conf_int(method="bca")

    peer_results = []
    peer_seconds = measure_seconds(
        lambda: peer_results.append(
            stats.bootstrap((x,), fit_scipy_shape, n_resamples=2000, random_state=0)
        )
    )
    assert_agreement(
        "BCa interval",
        compute_bca_interval().loc["shape"],
        peer_results[0].confidence_interval,
        0.05,
    )
    yield Row(
        "Weibull bootstrap of 2,000, BCa",
        measure_seconds(compute_bca_interval),
        "scipy.stats.bootstrap",
        peer_seconds,
        500,
    )
    peer = {"one scipy Weibull fit": lambda: fit_scipy_shape(x)}
    for name, estimator, target in [
        ("Cox–Snell", rn.BiasCorrected(), 1),
        ("Firth", rn.Firth(), None),
        ("jackknife", rn.Jackknife(), None),
        ("integrated likelihood", rn.IntegratedMLE("scale"), None),
    ]:
        yield compare_speed(
            f"{name}, Weibull, n = 30", lambda e=estimator: WEIBULL.fit(x, e).se, peer, target
        )


def measure_censored_fits():
    for family, peer in ((D.Weibull, stats.weibull_min), (D.Gamma, stats.gamma)):
        model = rn.IID(family())
        life, limit = (model.simulate([1.5, 2], 10_000, seed=seed) for seed in (1, 2))
        x, failed = np.minimum(life, limit), life < limit
        data = stats.CensoredData.right_censored(x, ~failed)

        def fit_censored(model=model, x=x, failed=failed):
            return model.fit(rn.Censored.right(x, failed=failed))

        peers = {f"scipy {peer.name}.fit": lambda peer=peer, data=data: peer.fit(data, floc=0)}
        assert_agreement("censored fit", fit_censored().params, peer.fit(data, floc=0)[::2], 1e-3)
        yield compare_speed(
            f"censored {family.__name__} fit, n = 10,000", fit_censored, peers, None
        )


def generate_rows():
    for n in (30, 10**6):
        for case in ITERATIVE_CASES:
            yield measure_single_fit(*case, n, 20)
    for case in DIRECT_CASES:
        yield measure_single_fit(*case, 10**6, 1)
    yield from measure_many_fits()
    yield from measure_small_sample_estimators()
    yield from measure_censored_fits()
