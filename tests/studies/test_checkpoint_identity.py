"""A checkpoint never returns the rows of another study, and always resumes its own."""

import dataclasses
import datetime
import enum
import functools
import logging
import os
import re
import shutil
import subprocess
import sys
import threading
from collections import Counter, defaultdict
from decimal import Decimal
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import rootn as rn

MODEL = rn.IID(rn.dist.Normal(sd=1))
EDGES = np.linspace(-4, 4, 5)


@dataclasses.dataclass(slots=True)
class Settings:
    location: float


class Color(enum.Enum):
    RED, BLUE = 0, 1


@pytest.fixture
def run_study(tmp_path):
    def run(estimator, **changes):
        arguments = {"n": 5, "replications": 12, "checkpoint": tmp_path / "study"} | changes
        return rn.study(MODEL, [0], {"e": estimator}, **arguments).estimates

    return run


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*.*")}


def create_estimator(setting):
    """The setting changes no row, so only its fingerprint can reveal a change."""
    return lambda data: {"mean": data.mean() + 0 * id(setting)}


def define_estimator(source, **variables):
    namespace = {"__name__": "user_script", **variables}
    exec(source, namespace)
    return namespace["estimate"]


SETTING_FACTORIES = {
    "dict": lambda k: {"offset": k},
    "dict_keys": lambda k: {f"offset{k}": 1},
    "nested_list": lambda k: [[0, {"a": [k]}]],
    "long_list": lambda k: [{"a": i * k} for i in range(100)],
    "set": lambda k: {"a", "b", k},
    "defaultdict": lambda k: defaultdict(list, a=[k]),
    "series": lambda k: pd.Series([1.0, k]),
    "series_index": lambda k: pd.Series([1.0], [pd.Timestamp(2020 + k, 1, 1)]),
    "frame": lambda k: pd.DataFrame({"a": ["x", "y"], "b": [0, k]}),
    "polars": lambda k: pl.DataFrame({"a": [0, k]}),
    "array_in_dict": lambda k: {"a": np.arange(6.0).reshape(2, 3).T * k},
    "masked_array": lambda k: [np.ma.array([1, 2], mask=[0, k])],
    "frozen_distribution": lambda k: stats.norm(k),
    "random_variable": lambda k: stats.Normal(mu=k, sigma=1),
    "multivariate": lambda k: stats.multivariate_normal([0, k]),
    "discrete": lambda k: stats.rv_discrete(values=([0, 1 + k], [0.5, 0.5]))(),
    "histogram": lambda k: stats.rv_histogram(([1, 1, 1, 1 + k], EDGES)).freeze(),
    "path": lambda k: Path(f"{k}.csv"),
    "timedelta": datetime.timedelta,
    "decimal": Decimal,
    "pattern": lambda k: re.compile(f"a{k}"),
    "enum": Color,
    "dataclass": Settings,
    "namespace": lambda k: SimpleNamespace(weights=[k]),
    "class_attribute": lambda k: type("Options", (), {"offset": k})(),
    "model_in_dict": lambda k: {"model": rn.IID(rn.dist.Normal(sd=1 + k))},
    "library_function": lambda k: [(np.mean, np.median)[k]],
    "ufunc": lambda k: [(np.sin, np.cos)[k]],
    "cached_function": lambda k: functools.cache(lambda: k),
    "seeded_generator": np.random.default_rng,
}


@pytest.mark.parametrize("name", SETTING_FACTORIES)
def test_captured_value_is_compared(run_study, tmp_path, name):
    create_setting = SETTING_FACTORIES[name]
    first = run_study(create_estimator(create_setting(0)))
    files = read_files(tmp_path)
    assert run_study(create_estimator(create_setting(0))).equals(first)
    with pytest.raises(
        rn.ModelError, match=r"different study: estimators\.e\.setting.* has changed"
    ):
        run_study(create_estimator(create_setting(1)))
    assert read_files(tmp_path) == files


@pytest.mark.parametrize("name", ["random_variable", "path", "timedelta", "dataclass", "discrete"])
def test_option_is_compared(tmp_path, name):
    def run(k):
        simulate, setting = lambda truth, n, seed, setting: seed, SETTING_FACTORIES[name](k)
        rn.study(simulate, {"m": 0}, abs, 5, 3, checkpoint=tmp_path, setting=setting)

    run(0)
    run(0)
    with pytest.raises(rn.ModelError, match=r"options\.5\.setting"):
        run(1)


def test_prior_is_compared(run_study):
    priors = [SETTING_FACTORIES["histogram"](k) for k in (0, 0, 1)]
    first, same, other = (rn.Bayes(prior={"mean": prior}) for prior in priors)
    assert run_study(first, replications=1).equals(run_study(same, replications=1))
    with pytest.raises(rn.ModelError, match=r"prior\.mean"):
        run_study(other)


def create_module(limit):
    module = ModuleType("user_settings")
    module.LIMIT = limit
    return module


@pytest.mark.parametrize(
    ("source", "create_value"),
    [
        ("estimate = lambda x: min(x.mean(), option)", int),
        ("estimate = lambda x: min(x.mean(), option.LIMIT)", create_module),
        ("estimate = lambda x: min(min(v, option) for v in x)", int),
        ("clip = lambda v: min(v, option)\nestimate = lambda x: clip(x.mean())", int),
        ("estimate = lambda x: option(x.mean())", lambda k: eval(f"lambda v: min(v, {k})")),
        ("class A:\n def f(self): return option\nestimate = lambda x: min(x[0], A().f())", int),
    ],
)
def test_globals_and_called_functions_are_compared(run_study, source, create_value):
    run_study(define_estimator(source, option=create_value(100)))
    run_study(define_estimator(source, option=create_value(100)))
    with pytest.raises(rn.ModelError, match=r"option.* has changed"):
        run_study(define_estimator(source, option=create_value(200)))


@pytest.mark.parametrize("replications", [12, range(20, 30)])
@pytest.mark.parametrize("expression", ["x.mean() + limit", "min(x.mean(), limit)"])
def test_recomputation_detects_a_changed_file(run_study, tmp_path, expression, replications):
    source = f"def estimate(x):\n limit = float(path.read_text())\n return {expression}"
    estimator = define_estimator(source, path=(path := tmp_path / "limit"))
    path.write_text("100")
    estimates = run_study(estimator)["estimate"]
    path.write_text(str(estimates.max() - 1e-3))  # as a limit, it changes one row
    with pytest.raises(rn.ModelError, match=r"in replication \d+ of 'e' at n = 5, the estimate"):
        run_study(estimator, replications=replications)
    assert run_study(estimator, verify_checkpoint=False)["estimate"].equals(estimates)


def test_logs_counters_and_caches_do_not_prevent_resuming(run_study):
    log, counts, cache, lock = [], Counter(), {}, threading.Lock()

    def estimate(data):
        with lock:
            counts["calls"] += 1
        if counts["calls"] == 7:
            log.append("a rare event")
        logging.getLogger("study").debug("called")
        return cache.setdefault(data.tobytes(), data.mean())

    first = run_study(estimate)
    assert run_study(estimate).equals(first)
    assert counts["calls"] == 12 + 2


def test_random_estimator_resumes_only_if_its_dependencies_are_known(run_study, tmp_path):
    source = "estimate = lambda x: x.mean() + rng.normal() + 0*id(option)"
    estimator = define_estimator(source, rng=np.random.default_rng(), option=None)
    assert run_study(estimator).equals(run_study(estimator))

    estimator = define_estimator(source, rng=np.random.default_rng(), option=threading.Lock())
    run_study(estimator, checkpoint=tmp_path / "unknown")
    with pytest.raises(rn.ModelError, match="cannot be verified"):
        run_study(estimator, checkpoint=tmp_path / "unknown")


def test_failures_of_user_code_are_retried(run_study, tmp_path):
    source = "def estimate(x):\n calls.append(x)\n return x[0] if x[0] < 0 else np.median(x)"
    first = run_study(define_estimator(source, calls=[]))
    failure_count = first["status"].str.startswith("NameError").sum()
    assert 0 < failure_count < 12
    files = read_files(tmp_path)
    assert run_study(define_estimator(source, calls=[])).equals(first)
    assert read_files(tmp_path) == files

    estimator = define_estimator(source, calls=(calls := []), np=np)
    repaired = run_study(estimator)
    assert len(calls) == failure_count + 2
    assert run_study(estimator).equals(repaired)
    assert len(calls) == failure_count + 4
    assert len(list(tmp_path.glob("study/*.npz"))) == 1
    assert repaired.equals(run_study(estimator, checkpoint=None))


def test_function_that_always_failed_can_be_repaired(run_study):
    source = "estimate = lambda x: x.mean() + config['offset']"
    assert run_study(define_estimator(source, config={}))["estimate"].isna().all()
    repaired = run_study(define_estimator(source, config={"offset": 1}))
    assert (repaired["status"] == "ok").all()
    with pytest.raises(rn.ModelError, match=r"config\.offset has changed"):
        run_study(define_estimator(source, config={"offset": 2}))


def test_job_that_started_on_an_empty_directory_is_compared_before_it_writes(run_study, tmp_path):
    source = "estimate = lambda x: hooks and hooks.pop()() or x.mean() + offset"

    def run_other_job():
        run_study(define_estimator(source, hooks=[], offset=1))

    with pytest.raises(rn.ModelError, match="offset has changed"):
        run_study(define_estimator(source, hooks=[run_other_job], offset=2))
    run_other_job()


def test_values_of_dependencies_are_not_stored(run_study, tmp_path):
    run_study(define_estimator("estimate = lambda x: len(token)", token="secret-token"))
    assert not any(b"secret" in content for content in read_files(tmp_path).values())


def test_dependencies_are_equal_in_another_process(tmp_path):
    script = """
import dataclasses, enum, sys, rootn as rn
Options = dataclasses.make_dataclass("Options", ["names"])
options = [Options({"a", "b", "c", "d"}), enum.Enum("Kind", "x y").x, object(), {("a", 1): 2}]
def estimate(x):
    return x.mean() * len(options)
rn.study(rn.IID(rn.dist.Normal(sd=1)), [0], estimate, 5, 3, checkpoint=sys.argv[1])
"""
    for seed in "12":
        environment = os.environ | {"PYTHONHASHSEED": seed}
        subprocess.run([sys.executable, "-c", script, tmp_path], env=environment, check=True)


def test_version_1_checkpoint_is_verified_by_recomputation(tmp_path):
    def simulate_normal(truth, n, seed):
        return np.random.default_rng(seed).normal(config["mean"], size=n)

    def run():
        return rn.study(simulate_normal, {"mean": 0}, np.mean, 5, 4, checkpoint=tmp_path).estimates

    config = {"mean": 0}
    first = run()
    (tmp_path / "dependencies.json").unlink()  # version 1 has no such file
    assert run().equals(first)
    config["mean"] = 1
    with pytest.raises(rn.ModelError, match="in replication"):
        run()


def test_version_1_checkpoint_keeps_its_defaults(tmp_path):
    checkpoint = shutil.copytree(Path(__file__).with_name("checkpoint_v1"), tmp_path / "copy")
    run = functools.partial(rn.study, truth=[2, 1, 0.5], n=60, dt=0.05, x0=1)
    with pytest.warns(UserWarning, match="interval='wald'"):
        resumed = run(rn.Diffusion.ou(), replications=5, interval="auto", checkpoint=checkpoint)
    expected = run(rn.Diffusion.ou(scheme="euler"), replications=5, interval="wald")
    pd.testing.assert_frame_equal(resumed.estimates[9:], expected.estimates[9:])
