"""The coverage of default 95% intervals with a free threshold, on samples from SciPy.

Run `python -m benchmarks.accuracy.threshold [replications]`.
"""

import sys

import numpy as np
from scipy import stats

import rootn as rn

SAMPLE_SIZE, THRESHOLD, d = 60, 5, rn.dist
CASES = [
    *((d.Weibull, [a, 2], stats.weibull_min(a, THRESHOLD, 2)) for a in (0.5, 1, 1.5, 3)),
    *((d.Gamma, [a, 2], stats.gamma(a, THRESHOLD, 2)) for a in (0.7, 2)),
    (d.LogNormal, [0, 1], stats.lognorm(1, THRESHOLD)),
]


def main(replications=1000):
    print(
        "| distribution | coverage of its parameters and threshold | no estimate |\n|---|---|---|"
    )
    for family, parameters, frozen in CASES:
        model, truth, covered = rn.IID(family(threshold=None)), [*parameters, THRESHOLD], []
        for sample in frozen.rvs((replications, SAMPLE_SIZE), random_state=0):
            try:
                lower, upper = model.fit(sample).conf_int().to_numpy().T
            except rn.EstimationError:
                continue
            covered.append((lower <= truth) & (truth <= upper))
        rates = ", ".join(f"{rate:.1%}" for rate in np.mean(covered, axis=0))
        failures = 1 - len(covered) / replications
        print(f"| {family.__name__}{tuple(parameters)} | {rates} | {failures:.1%} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
