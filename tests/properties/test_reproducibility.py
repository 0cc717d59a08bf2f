"""The same call gives the same bits in every process."""

import subprocess
import sys

# Kessler's contrast holds a NaN constant. Each process binds math.nan to another address, as
# address space layout randomisation does.
SCRIPT = """
import math, sys
import numpy as np
math.nan = [float("nan") for _ in range(int(sys.argv[1]))][-1]
import rootn as rn
x = np.exp(0.1 * np.random.default_rng(0).standard_normal(200).cumsum())
fit = rn.Diffusion.ckls(scheme="kessler").fit(x, dt=0.05)
print(fit.params.tolist(), fit.se.tolist())
"""


def test_fit_is_bit_identical_across_processes():
    outputs = {
        subprocess.check_output([sys.executable, "-c", SCRIPT, count], timeout=120)
        for count in ("1", "200", "5000")
    }
    assert len(outputs) == 1
