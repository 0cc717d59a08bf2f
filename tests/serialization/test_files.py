"""Paths, permissions and group labels of saved fits."""

import dataclasses
import datetime
import enum
import json
import os
import stat
import uuid
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import rootn as rn
from rootn.serialization.codec import decode_value

FIT = rn.IID(rn.dist.Normal()).fit([1.0, 2.0, 4.0])
DATES = pd.date_range("2020-03-28 00:00:00.000000001", periods=3, tz="Europe/Paris")


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o400])
def test_existing_file_keeps_its_permissions(mode, tmp_path):
    path, link = tmp_path / "fit.json", tmp_path / "link.json"
    path.touch()
    os.utime(path, (0, 0))
    path.chmod(mode)
    link.symlink_to(path)
    FIT.save(link)
    assert stat.S_IMODE(path.stat().st_mode) == mode
    assert path.stat().st_mtime > 0
    assert link.is_symlink() and rn.load(path).nobs == 3


def test_new_file_has_the_default_permissions(tmp_path):
    (tmp_path / "expected").touch()
    FIT.save(tmp_path / "fit.json")
    assert (tmp_path / "fit.json").stat().st_mode == (tmp_path / "expected").stat().st_mode


def test_pipe_receives_the_fit_and_is_not_replaced(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        FIT.save(path)
        assert json.load(reader)["format"] == "rootn.fit"
    assert path.is_fifo()


def test_tilde_is_the_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    FIT.save("~/fit.json")
    assert rn.load(Path("~/fit.json")).nobs == 3
    rn.study(FIT.model, [0, 1], n=5, replications=2, checkpoint="~/study")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["fit.json", "study"]


Color = enum.Enum("Color", "RED GREEN")


@dataclasses.dataclass(frozen=True)
class Site:
    number: int


STORED_LABELS = {
    "timestamp": DATES.tz_localize(None),
    "zoned": DATES,
    "offset": DATES.tz_convert(datetime.timezone(datetime.timedelta(hours=5.5))),
    "timedelta": DATES[1] - DATES + pd.Timedelta(1),
    "period": pd.period_range("2020", periods=2, freq="Q-NOV"),
    "interval": pd.cut([1, 2], [-np.inf, 1.5, np.inf]),
    "date_interval": pd.IntervalIndex.from_breaks(DATES, "left"),
    "date": DATES.date,
    "time": [datetime.time(9, 30), datetime.time(16)],
    "mixed": [datetime.datetime(2020, 1, 1, 5), datetime.timedelta(-1, 5, 7), 1j, b"\xff", "a"],
    "numbers": [Decimal("0.10"), Fraction(1, 3), 2**70 + 1],
    "uuid": [uuid.UUID(int=1), uuid.UUID(int=2)],
    "tuple": [("a", (1, DATES[0])), ("b", frozenset([1, (2, 3)]))],
}
CUSTOM_LABELS = {"enum": list(Color), "dataclass": [(Site(1), 1), (Site(2), 1)]}


@pytest.mark.parametrize("name", STORED_LABELS | CUSTOM_LABELS)
def test_loaded_fit_finds_its_groups(name, tmp_path):
    groups = pd.Series((STORED_LABELS | CUSTOM_LABELS)[name]).repeat(20).reset_index(drop=True)
    x = np.random.default_rng(0).normal(np.arange(len(groups)) // 20 * 5, 2)
    fit = rn.EmpiricalBayes(rn.dist.Normal(sd=1)).fit(x, rn.Conjugate(), groups=groups)
    fit.save(tmp_path / "fit.json")
    rn.load(tmp_path / "fit.json").save(tmp_path / "fit.json")
    loaded = rn.load(tmp_path / "fit.json")
    assert_array_equal(loaded.posterior_mean(x, groups=groups), fit.posterior_mean())
    assert loaded.rule(1, group=groups[0]).cutoff == fit.rule(1, group=groups[0]).cutoff
    if name in STORED_LABELS:
        assert list(loaded.prior) == fit.groups
        assert str(loaded) == str(fit)


def test_nanosecond_dates_find_the_integer_groups_of_version_1():
    dates, model = DATES.tz_localize(None), rn.EmpiricalBayes(rn.dist.Poisson())
    fit = model.fit([1, 5, 9], rn.NPMLE(), groups=dates.asi8)
    assert_array_equal(fit.posterior_mean([1, 5, 9], groups=dates), fit.posterior_mean())


def test_label_of_an_unlisted_class_is_not_built():
    with pytest.raises(LookupError):
        decode_value({"type": "label", "class": "builtins.list", "arguments": []})
