"""A request past a limit is refused before it takes much memory."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import resource, sys
import numpy as np
import rootn as rn

resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
d, y = rn.dist, np.random.default_rng(0).gamma(2, 1, 200)
names = [f"x{i}" for i in range(1000)]
for request in sys.argv[1:]:
    try:
        eval(request)
    except (rn.ModelError, rn.DataError):
        print(request)
"""
REQUESTS = [
    "rn.Diffusion('x + ' * 10**6 + 'a', 's')",
    "rn.Diffusion('(' * 4000 + 'a' + ')' * 4000, 's')",
    "rn.Diffusion('+'.join(f'a{i}*x' for i in range(300)), 's')",
    "rn.Diffusion('*'.join(f'sin(a{i}*x)' for i in range(150)), 's').fit(y, dt=1)",
    "rn.Diffusion(['a'] * 1000, ['s'] * 1000, state=names)",
    "rn.Diffusion.ou().simulate([1, 1, 1], 10**12, dt=1, x0=0)",
    "rn.Diffusion.ou().fit(y, dt=1).forecast(10**9).mean",
    "rn.HMM(d.Normal(), 10**6)",
    "rn.HMM(d.Normal(), 200).fit(y)",
    "rn.HMM(d.MultivariateNormal(10**5), 2)",
    "rn.HMM(d.Categorical(10**9), 2)",
    "rn.MMPP(10**5)",
    "rn.SwitchingAR(order=30, n_states=2)",
    "rn.IID(d.Mixture([d.Normal()] * 1000))",
    "rn.IID(d.Gamma()).fit(y, rn.Bootstrap(10**9))",
    "rn.IID(d.Gamma()).fit(np.linspace(1, 2, 10**5), rn.Jackknife())",
    "rn.Contrast.from_function(sum, names)",
    "rn.Bayes().fit(rn.Contrast.from_function(sum, names[:99], dict.fromkeys(names[:99], (0, 1))))",
    "rn.study(rn.IID(d.Gamma()), [1, 1], n=10, replications=10**12)",
]


@pytest.mark.skipif(sys.platform != "linux", reason="RLIMIT_AS is enforced only on Linux")
@pytest.mark.skipif("san.so" in os.environ.get("LD_PRELOAD", ""), reason="sanitizers reserve more")
def test_refusals_need_under_two_gigabytes():
    one_thread = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-c", SCRIPT, *REQUESTS]
    assert subprocess.check_output(command, text=True, env=one_thread).splitlines() == REQUESTS
