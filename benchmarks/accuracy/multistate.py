"""The coverage of default 95% intervals for a misclassified panel, simulated without rootn.

Run `python -m benchmarks.accuracy.multistate [replications]`.
"""

import sys

import numpy as np
import pandas as pd

import rootn as rn

RATES = {(1, 2): 0.25, (2, 1): 0.1, (1, 3): 0.06, (2, 3): 0.3}
ERRORS = {(1, 2): 0.06, (2, 1): 0.12}
DEAD, SUBJECT_COUNT, VISIT_COUNT = 3, 300, 8


def simulate_subject(rng):
    """Yield (time, recorded state) at irregular visits, and at the exact time of death."""
    time, state = 0.0, int(rng.choice([1, 2], p=[0.8, 0.2]))
    yield time, state
    for visit in rng.uniform(0.4, 1.2, VISIT_COUNT).cumsum():
        while True:
            waits = {j: rng.exponential(1 / rate) for (i, j), rate in RATES.items() if i == state}
            target = min(waits, key=waits.get)
            if time + waits[target] > visit:
                break
            time, state = time + waits[target], target
            if state == DEAD:
                yield time, state
                return
        time, other = visit, 3 - state
        yield time, other if rng.random() < ERRORS[state, other] else state


def main(replications=1000):
    model = rn.MultiState(list(RATES), exact=[DEAD], misclassification=list(ERRORS))
    truth, covered = np.array([*RATES.values(), *ERRORS.values()]), []
    for seed in range(replications):
        rng = np.random.default_rng(seed)
        rows = [(k, *row) for k in range(SUBJECT_COUNT) for row in simulate_subject(rng)]
        subjects, times, states = np.transpose(rows)
        lower, upper = model.fit(states, times=times, sequences=subjects).conf_int().to_numpy().T
        covered.append((lower <= truth) & (truth <= upper))
    print(pd.DataFrame(covered, columns=model.parameters).mean().to_string())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
