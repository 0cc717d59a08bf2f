"""The choice of a CPU level, and that it has no effect on a search."""

import json
import os
import subprocess
import sys
from functools import cache

import pytest

from rootn._native import LEVEL, USABLE_LEVELS

# The work budget limits the number of starts of the five-state fit.
SEARCH_SCRIPT = """
import json
import numpy as np
import rootn as rn

rng = np.random.default_rng(0)
states = np.repeat(rng.integers(5, size=400), 20)
noise = rng.normal(size=len(states))
problems = [
    (rn.HMM(rn.dist.Normal(), 5), 6 * states + noise),
    (rn.SwitchingAR(1), (6 * (states % 2) + noise)[:400]),
    (rn.MMPP(2), np.cumsum(rng.exponential(20.0 ** (states[:400] % 2)))),
    (rn.IID(rn.dist.Mixture([rn.dist.Normal()] * 2)), (6 * (states % 2) + noise)[:400]),
]
costs = [model.contrast(x)._function.kernel.estimate_evaluation_cost() for model, x in problems]
start_counts = [model.fit(x)._estimate.start_counts[0] for model, x in problems]
print(json.dumps({"costs": costs, "start_counts": start_counts}))
"""


def run_at_level(script, level):
    environment = os.environ | {"ROOTN_CPU": level}
    command = [sys.executable, "-c", script]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@cache
def describe_searches(level):
    process = run_at_level(SEARCH_SCRIPT, level)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


@pytest.mark.parametrize("level", [level for level in USABLE_LEVELS if level != LEVEL])
def test_levels_have_the_same_costs_and_numbers_of_starts(level):
    assert describe_searches(level) == describe_searches(LEVEL)


def test_unusable_level_is_refused():
    process = run_at_level("import rootn._native", "avx1024")
    assert f"ROOTN_CPU is 'avx1024', but the usable levels are {[*USABLE_LEVELS]}" in process.stderr
