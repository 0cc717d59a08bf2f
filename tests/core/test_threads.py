import multiprocessing
import signal
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import rootn as rn
from rootn._native import inference, posterior

CKLS = rn.Diffusion.ckls(scheme="euler")


@pytest.fixture(scope="module")
def path():
    return CKLS.simulate([1, -1, 0.3, 0.7], 10**6, 0, dt=0.01, x0=1, substeps=1)


def test_results_do_not_depend_on_the_thread_count(path):
    def compute_results(threads):
        rn.set_threads(threads)
        single, batch = CKLS.fit(path, dt=0.01), CKLS.fit_many(path.reshape(200, -1), dt=0.01)
        return np.vstack([single.params, single.se, batch.params, batch.se])

    assert_array_equal(compute_results(1), compute_results(5))


def test_python_threads_can_share_a_model(path):
    model, segments = rn.Diffusion("a + b*x", "s*x**g + 0.0123", "euler"), path.reshape(20, -1)
    with ThreadPoolExecutor(4) as pool:
        estimates = list(pool.map(lambda x: model.fit(x, dt=0.01).params, segments))
    assert_array_equal(estimates, model.fit_many(segments, dt=0.01).params)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_child_can_use_threads(path):
    rn.set_threads(2)
    expected = CKLS.fit(path, dt=0.01).params
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(
            pool.apply_async(CKLS.fit, [path], {"dt": 0.01}).get(60).params, expected
        )


@pytest.mark.parametrize(
    "setup",
    [
        'H = rn.Diffusion.ckls(scheme="euler").contrast(y, dt=1)\n'
        "call = partial(H.value, np.ones((10**6, 4)))",
        "call = partial(rn.SwitchingAR(10).fit, y[:1000])",
    ],
    ids=["contrast", "switching"],
)
def test_ctrl_c_stops_a_long_call(setup):
    script = f"""
import signal, numpy as np, rootn as rn
from functools import partial
rn.set_threads(2)
y = np.random.default_rng(0).uniform(1, 2, 10**6)
{setup}
signal.signal(signal.SIGPROF, signal.default_int_handler)
signal.setitimer(signal.ITIMER_PROF, 0.5)
call()
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert process.returncode == -signal.SIGINT
    assert b"KeyboardInterrupt" in process.stderr


def test_fitting_loads_no_heavy_library():
    script = """
import sys, rootn as rn
rn.Diffusion.ou(scheme="euler").fit([1, 3, 2, 4, 2, 3, 1], dt=1).summary()
print({"pandas", "scipy", "matplotlib"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_running_call_owns_its_kernel():
    """Threads that first use a contrast together each build a kernel, and it keeps only one."""
    model = rn.HMM(rn.dist.Poisson(), 2)
    feasible_set, prior = model._space.feasible_set, posterior.Prior([], None, None)
    for create_owner in (
        lambda kernel: inference.ContrastList([kernel]),
        lambda kernel: posterior.Problem(kernel, prior, feasible_set, feasible_set, np.empty(0)),
    ):
        kernel = model.contrast([1, 5, 2])._function.build_kernel()
        owner, kernel_reference = create_owner(kernel), weakref.ref(kernel)
        del kernel
        assert kernel_reference()
        del owner
        assert not kernel_reference()
