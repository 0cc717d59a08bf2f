"""Real process pools, Dask clusters and MPI jobs, and processes that are killed."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

DRIVER = Path(__file__).with_name("driver.py")


def run_driver(mode, directory, launcher=(), kill_once=False):
    environment = dict(os.environ)
    if kill_once:
        (directory / "kill").touch()
        environment["KILL_FILE"] = str(directory / "kill")
    command = [*(launcher or [sys.executable]), DRIVER, mode, directory]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)


def read_rows(process, directory):
    assert process.returncode == 0, process.stderr
    return (directory / "rows.csv").read_text().splitlines()


@pytest.fixture(scope="module")
def serial_rows(tmp_path_factory):
    directory = tmp_path_factory.mktemp("serial")
    return read_rows(run_driver("serial", directory), directory)


def test_process_pool_gives_the_serial_rows(serial_rows, tmp_path):
    process = run_driver("processes", tmp_path)
    assert read_rows(process, tmp_path) == serial_rows
    assert int(process.stdout) == 0  # the calls made outside the workers


def test_dask_gives_the_serial_rows_though_a_worker_is_killed(serial_rows, tmp_path):
    assert read_rows(run_driver("dask", tmp_path, kill_once=True), tmp_path) == serial_rows
    assert not (tmp_path / "kill").exists()


def test_mpi_gives_the_serial_rows(serial_rows, tmp_path):
    mpiexec = [Path(sys.executable).with_name("mpiexec"), "-hosts", "127.0.0.1", "-n", "3"]
    process = run_driver("mpi", tmp_path, [*mpiexec, sys.executable, "-m", "mpi4py.futures"])
    assert read_rows(process, tmp_path) == serial_rows


def test_killed_study_resumes_to_the_serial_rows(serial_rows, tmp_path):
    assert run_driver("resumable", tmp_path, kill_once=True).returncode == -signal.SIGKILL
    resumed = run_driver("resumable", tmp_path)
    assert read_rows(resumed, tmp_path) == serial_rows
    assert 500 < int(resumed.stdout) < 600


def test_failed_write_is_explained_and_leaves_a_readable_checkpoint(serial_rows, tmp_path):
    process = run_driver("size_limited", tmp_path)
    assert "cannot be written. Its finished batches are intact" in process.stderr
    assert {path.suffix for path in (tmp_path / "checkpoint").iterdir()} == {".json", ".npz"}
    resumed = run_driver("resumable", tmp_path)
    assert read_rows(resumed, tmp_path) == serial_rows
    assert int(resumed.stdout) < 600
