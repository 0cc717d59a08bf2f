import pickle
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest

import rootn as rn

CIR = rn.Diffusion.cir(scheme="euler")
DATES = pd.date_range("2020-01-01", periods=120)


@pytest.fixture
def frame():
    paths = CIR.simulate([[2, 1, 0.5]] * 30, 120, 1, dt=0.05, x0=1)
    return pd.DataFrame(paths.T, index=DATES, columns=[f"bond {k}" for k in range(30)])


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("container_type", [pd.DataFrame, dict])
def test_labelled_columns_give_the_single_fits(frame, container_type, order):
    fits = CIR.fit_many(container_type(frame[::order]), dt=0.05)
    single = CIR.fit(frame["bond 7"], dt=0.05)
    frame.iloc[:, 7] = 0.0  # the fits keep their own copy
    assert fits.params.loc["bond 7"].tolist() == single.params.tolist()
    pd.testing.assert_series_equal(fits["bond 7"].residuals(), single.residuals())


def test_frame_is_fitted_without_building_a_contrast_per_column(frame, monkeypatch):
    monkeypatch.setattr(
        rn.Diffusion, "_create_contrast", lambda *_, **__: pytest.fail("not packed")
    )
    assert (CIR.fit_many(frame, dt=0.05).status == "ok").all()


def test_invalid_value_is_named_by_its_label(frame):
    frame.iloc[9, 3] = -1
    assert "at 2020-01-10 (row 9)" in CIR.fit_many(frame, dt=0.05).status["bond 3"]


def test_labels_that_matter_are_still_checked(frame):
    assert "repeated" in CIR.fit_many(frame.set_axis(DATES[[0, *range(119)]]), dt=1).status.iloc[0]
    with pytest.raises(rn.ModelError, match="column of that name"):
        rn.Diffusion("mu", "s").fit_many(frame.rename(columns={"bond 3": "mu"}), dt=0.05)


@pytest.mark.parametrize("estimator", [rn.MLE(), rn.AdaptiveMLE()])
def test_executor_changes_nothing_in_the_fits(frame, estimator):
    frame.iloc[9, 23] = -1
    local = CIR.fit_many(frame, estimator, time_unit="20D")
    with ThreadPoolExecutor(2) as executor:
        remote = CIR.fit_many(frame, estimator, time_unit="20D", executor=executor)
    remote = pickle.loads(pickle.dumps(remote))
    for name in ("params", "se", "loglik", "status"):
        assert getattr(remote, name).equals(getattr(local, name))
    assert str(remote["bond 29"]) == str(local["bond 29"])
    with pytest.raises(rn.DataError, match="2020-01-10"):
        remote["bond 23"]


def test_pending_batch_count_is_bounded():
    class CountingExecutor(Executor):
        pending_count = max_pending_count = 0

        def submit(self, call):
            self.pending_count += 1
            self.max_pending_count = max(self.max_pending_count, self.pending_count)
            future = Future()
            future.set_result(call())

            def collect():
                self.pending_count -= 1
                return Future.result(future)

            future.result = collect
            return future

    executor = CountingExecutor()
    rn.study(lambda *_: 0.0, {"m": 0}, abs, n=2**21, replications=200, executor=executor)
    assert (executor.max_pending_count, executor.pending_count) == (6, 0)


def test_lambda_that_cannot_be_sent_is_explained():
    pool = ProcessPoolExecutor(1, get_context("spawn"))
    with pool, pytest.raises(Exception, match="top level of a module"):
        rn.study(CIR, [2, 1, 0.5], lambda x: np.mean(x), n=9, executor=pool, dt=1, x0=1)
