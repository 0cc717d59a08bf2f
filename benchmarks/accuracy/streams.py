"""Coverage and spread of the estimators for streams, event times and switching autoregressions.

`python -m benchmarks.accuracy.streams [estimators] [long_stream] [events] [switching]`
"""

import sys

import numpy as np

import rootn as rn

TRANSITION = [[0.9, 0.1], [0.2, 0.8]]
POOR_START = {"mean": [-3, 7], "sd": [4, 0.3], "P": [[0.5, 0.5], [0.5, 0.5]]}


def print_table(title, columns, rows):
    print(f"\n| {title} | {' | '.join(columns)} |\n{'|---' * (1 + len(columns))}|")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def measure_estimators(n=10_000, replications=1000):
    """√n × sd, with its limit by the asymptotic formulas, and the coverage."""
    order = ["P[0,1]", "P[1,0]", "mean[0]", "mean[1]"]
    efficient_limits = [0.507, 0.921, 1.552, 2.407]
    cases = {
        "MLE": (rn.MLE(), efficient_limits),
        "recursive": (rn.RecursiveMLE(), efficient_limits),
        "blocks of 5": (rn.SplitData(block=5), [0.600, 1.103, 1.625, 2.603]),
        "least squares": (rn.LeastSquares(), [0.877, 1.402, 2.864, 4.724]),
    }
    model, truth = rn.HMM(rn.dist.Normal(sd=1), 2), {"mean": [0, 2], "P": TRANSITION}
    estimators = {name: estimator for name, (estimator, _) in cases.items()}
    summary = rn.study(
        model, truth, estimators, n=[n], replications=replications, seed=1, interval="wald"
    ).summary()
    rows = {}
    for name, (_, limits) in cases.items():
        table = summary.xs(name, level="estimator").loc[n].loc[order]
        cells = zip(table["sd"] * n**0.5, limits, table["coverage"], strict=True)
        rows[name] = [f"{sd:.2f} ({limit:.2f}), {coverage:.1%}" for sd, limit, coverage in cells]
        rows[name].append(f"{table['failed'].max():.1%}")
    print_table(f"{replications:,} series of {n:,}", [*(f"`{k}`" for k in order), "failed"], rows)


def measure_long_stream(n=10**6, replications=60):
    """Both estimators see the same series, so the ratio is more precise than either RMSE."""
    model, truth = rn.HMM(rn.dist.Normal(), 2), {"mean": [0, 2], "sd": [1, 1], "P": TRANSITION}
    estimators = {"stream": rn.RecursiveMLE(POOR_START), "MLE": rn.MLE()}
    summary = rn.study(
        model, truth, estimators, n=[n], replications=replications, seed=2, interval="wald"
    ).summary()
    assert not summary["failed"].any()
    stream, mle = (summary["rmse"].xs(name, level="estimator").loc[n] for name in estimators)
    rows = {"RMSE, stream over MLE": [f"{ratio:.2f}" for ratio in stream / mle]}
    print_table(f"{replications} series of {n:,}", [f"`{k}`" for k in stream.index], rows)


def measure_coverage(model, truth, n, replications, unit):
    summary = rn.study(
        model, truth, {"mle": rn.MLE()}, n=[n], replications=replications, interval="wald"
    ).summary()
    rows = {
        "coverage of 95% intervals": [f"{coverage:.1%}" for coverage in summary["coverage"]],
        "mean standard error / sd": [f"{r:.2f}" for r in summary["average_se"] / summary["sd"]],
    }
    title = f"{replications:,} series of {n:,} {unit}, {np.max(summary['failed']):.1%} failed"
    print_table(title, [f"`{k}`" for k in summary.index.get_level_values("parameter")], rows)


def measure_events():
    measure_coverage(
        rn.MMPP(2), {"rate": [1, 8], "Q": [[-0.1, 0.1], [0.3, -0.3]]}, 3000, 1000, "events"
    )


def measure_switching():
    truth = {"mean": [0, 3], "phi1": 0.5, "sd": [1, 1.5], "P": TRANSITION}
    measure_coverage(rn.SwitchingAR(1, 2, switching_variance=True), truth, 1000, 1000, "values")


if __name__ == "__main__":
    studies = {
        "estimators": measure_estimators,
        "long_stream": measure_long_stream,
        "events": measure_events,
        "switching": measure_switching,
    }
    for name in sys.argv[1:] or studies:
        studies[name]()
