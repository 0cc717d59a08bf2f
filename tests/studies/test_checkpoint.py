import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rootn as rn

OU = rn.Diffusion.ou()
FIXTURE_DIRECTORY = Path(__file__).with_name("checkpoint_v1")
VERIFIED_COUNT = 2  # the stored replications that each resumed call recomputes


@pytest.fixture
def calls():
    return []


@pytest.fixture
def run_study(calls, tmp_path):
    def average(x):
        calls.append(x)
        if x[-1] > 1.2:
            raise rn.EstimationError("ends high")
        return {"mu": x.mean()}

    arguments = {
        "model": OU,
        "truth": [2, 1, 0.5],
        "estimators": {"mle": rn.MLE(), "average": average},
    }
    arguments |= {"n": 60, "replications": 100, "dt": 0.05, "x0": 1, "checkpoint": tmp_path}
    return lambda **changes: rn.study(**(arguments | changes)).estimates


def assert_same_rows(first, second):
    pd.testing.assert_frame_equal(first, second, check_exact=True)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_rerun_computes_only_what_is_missing(run_study, calls):
    first = run_study()
    assert_same_rows(run_study(), first)
    assert len(calls) == 100 + VERIFIED_COUNT
    extended = run_study(replications=130)
    assert_same_rows(run_study(replications=20), first[:80])
    assert len(calls) == 130 + 3 * VERIFIED_COUNT
    assert_same_rows(extended, run_study(replications=130, checkpoint=None))


def test_jobs_share_a_checkpoint_at_once_even_if_they_overlap(run_study, calls):
    with ThreadPoolExecutor(3) as jobs:
        list(
            jobs.map(
                lambda r: run_study(replications=r), [range(37), range(30, 71), range(71, 100)]
            )
        )
    calls.clear()
    collected = run_study()
    assert len(calls) == VERIFIED_COUNT
    assert_same_rows(collected, run_study(checkpoint=None))


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-99], lambda b: b"", lambda b: b[:700] + b"x" * 8 + b[708:]]
)
def test_damaged_batch_is_run_again(run_study, calls, tmp_path, damage):
    run_study(replications=70)
    first = run_study()
    calls.clear()
    batch_path = sorted(tmp_path.glob("*.npz"))[-1]
    batch_path.write_bytes(damage(batch_path.read_bytes()))
    assert_same_rows(run_study(), first)
    assert len(calls) == 30 + VERIFIED_COUNT


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seed": 1}, "seed"),
        ({"truth": [2, 1, 0.6]}, "truth.sigma is 0.5 there, and 0.6 here"),
        ({"model": rn.Diffusion.cir()}, "diffusion"),
        ({"n": 61}, "n is"),
        ({"dt": lambda n: 1 / n}, "dt"),
        ({"level": 0.9}, "level"),
        ({"version": "2"}, "estimators.average.code"),
        ({"estimators": rn.MLE()}, "estimators"),
    ],
)
def test_checkpoint_of_another_study_is_refused_and_untouched(run_study, tmp_path, change, message):
    run_study(replications=4)
    before = read_files(tmp_path)
    with pytest.raises(rn.ModelError, match=f"different study: .*{message}"):
        run_study(**change)
    assert read_files(tmp_path) == before


def create_quantile_estimator(q):
    return lambda x: {"mu": np.quantile(x, q)}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (rn.MLE(), rn.MLE(cov="hessian")),
        (lambda x: {"mu": x.min()}, lambda x: {"mu": x.max()}),
        (create_quantile_estimator(0.4), create_quantile_estimator(0.5)),
        (partial(OU.fit, dt=0.05), partial(OU.fit, dt=0.1)),
    ],
)
def test_estimator_that_changed_under_its_name_is_another_study(run_study, first, second):
    assert_same_rows(
        run_study(estimators={"e": first}, replications=2),
        run_study(estimators={"e": first}, replications=2),
    )
    with pytest.raises(rn.ModelError, match="different study"):
        run_study(estimators={"e": second})


def test_version_replaces_the_code_in_the_description(run_study):
    first = run_study(estimators={"e": lambda x: {"mu": x.mean()}}, version=1)
    assert_same_rows(run_study(estimators={"e": lambda x: {"mu": np.mean(x)}}, version=1), first)
    with pytest.raises(rn.ModelError, match=r"version is 1\.0 there"):
        run_study(estimators={"e": lambda x: {"mu": x.mean()}}, version=2)


def test_invalid_call_writes_no_file(run_study, tmp_path):
    with pytest.raises(rn.ModelError, match="dt="):
        run_study(dt=None)
    assert not read_files(tmp_path)


def test_batch_from_another_study_is_refused(run_study, tmp_path):
    run_study(seed=5, checkpoint=tmp_path / "other")
    shutil.copy(next((tmp_path / "other").glob("*.npz")), tmp_path)
    with pytest.raises(rn.ModelError, match="written by another"):
        run_study()


@pytest.mark.parametrize(
    ("text", "message"),
    [("{", "damaged"), (json.dumps({"format": "rootn.study", "version": 3}), "Upgrade")],
)
def test_unreadable_manifest_is_explained(run_study, tmp_path, text, message):
    (tmp_path / "study.json").write_text(text)
    with pytest.raises(rn.DataError, match=message):
        run_study()


def test_each_job_leaves_one_file_for_each_size(run_study, tmp_path):
    with ThreadPoolExecutor(4) as executor:
        for replications in range(300), range(300, 500):
            run_study(n=[30, 60], replications=replications, executor=executor)
    assert sorted(path.name for path in tmp_path.glob("*.npz")) == [
        f"n{n}-{start:09}-{stop:09}.npz" for n in (30, 60) for start, stop in [(0, 300), (300, 500)]
    ]
    assert_same_rows(run_study(n=[30, 60]), run_study(n=[30, 60], checkpoint=None))


def test_merged_files_have_a_size_limit(run_study, tmp_path, monkeypatch):
    monkeypatch.setattr("rootn.studies.batch_files.MAX_MERGED_BYTES", 2000)
    first = run_study()
    assert len(list(tmp_path.glob("*.npz"))) > 1
    assert_same_rows(run_study(), first)


def test_interrupted_study_stores_its_finished_batches(run_study, calls, tmp_path):
    def average(x):
        calls.append(x)
        if len(calls) == 50:
            raise KeyboardInterrupt
        return {"mu": x.mean()}

    with pytest.raises(KeyboardInterrupt):
        run_study(estimators=average)
    resumed = run_study(estimators=average)
    assert len(calls) < 150
    assert_same_rows(resumed, run_study(estimators=average, checkpoint=None))


@pytest.mark.filterwarnings("ignore:The checkpoint .* is from rootn 1.0")
def test_stored_checkpoint_of_version_one_is_read_and_extended(run_study, tmp_path):
    arguments = {"estimators": {"mle": rn.MLE()}, "replications": 3}
    copy = shutil.copytree(FIXTURE_DIRECTORY, tmp_path / "copy")
    stored = run_study(checkpoint=copy, **arguments)
    assert read_files(copy) == read_files(FIXTURE_DIRECTORY)
    with np.load(copy / "n60-000000000-000000001.npz") as batch:
        assert stored["estimate"][:3].tolist() == batch["values0"][0, :, 0].tolist()
    assert_same_rows(run_study(checkpoint=copy, **(arguments | {"replications": 5}))[:9], stored)
