"""Without an executor, a study runs its batches on several threads only where that is safe."""

import threading

import pytest
from pandas.testing import assert_frame_equal

import rootn as rn
from rootn.core import executor
from rootn.studies.experiment import Experiment


@pytest.fixture
def thread_ids(monkeypatch):
    """The threads that have run a batch, in a study that is never too short or slow for several."""
    ids, run = set(), Experiment.run

    def record_thread(self, replications):
        ids.add(threading.get_ident())
        return run(self, replications)

    monkeypatch.setattr(Experiment, "run", record_thread)
    monkeypatch.setattr(executor, "MIN_CONCURRENT_SECONDS", 0)
    monkeypatch.setattr(executor, "MAX_CONCURRENT_ITEM_SECONDS", 1e9)
    return ids


def run_study(thread_count, estimator):
    rn.set_threads(thread_count)
    options = {"n": 100, "replications": 80, "dt": 0.1, "x0": 1, "interval": "wald"}
    return rn.study(rn.Diffusion.ou(), [2, 1, 0.3], {"estimator": estimator}, **options).estimates


def test_concurrent_batches_give_the_same_rows(thread_ids):
    expected = run_study(1, rn.MLE())
    assert thread_ids == {threading.get_ident()}
    assert_frame_equal(run_study(2, rn.MLE()), expected, check_exact=True)
    assert len(thread_ids) > 1


def test_user_function_stays_on_the_calling_thread(thread_ids):
    run_study(2, lambda path: {"mu": path.mean()})
    assert thread_ids == {threading.get_ident()}
