import math

import pytest

from rootn._native import parallel

V2_MOUNT = "30 23 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1_MOUNTS = """\
36 27 0:32 / /cg/cpuset rw - cgroup cgroup rw,cpuset
37 27 0:33 {} /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct"""
V1_GROUPS = "3:cpuset:/other\n2:cpu,cpuacct:/docker/abc\n0::/"


def create_v1_files(directory, quota):
    directory = f"cg/cpu,cpuacct/{directory}"
    return {f"{directory}/cpu.cfs_quota_us": str(quota), f"{directory}/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("groups", "mounts", "files", "expected"),
    [
        ("0::/", V2_MOUNT, {"sys/fs/cgroup/cpu.max": "150000 100000"}, 1.5),
        ("0::/", V2_MOUNT, {"sys/fs/cgroup/cpu.max": "max 100000"}, math.inf),
        (
            "0::/slurm/job_7/step_0",
            V2_MOUNT,
            {
                "sys/fs/cgroup/slurm/cpu.max": "6400000 100000",
                "sys/fs/cgroup/slurm/job_7/cpu.max": "400000 100000",
                "sys/fs/cgroup/slurm/job_7/step_0/cpu.max": "max 100000",
                "sys/fs/cgroup/slurm/job_8/cpu.max": "100000 100000",
            },
            4,
        ),
        (V1_GROUPS, V1_MOUNTS.format("/"), create_v1_files("docker/abc", 200000), 2),
        (V1_GROUPS, V1_MOUNTS.format("/docker/abc"), create_v1_files(".", 50000), 0.5),
        (V1_GROUPS, V1_MOUNTS.format("/"), create_v1_files("docker/abc", -1), math.inf),
        ("", "", {}, math.inf),
    ],
)
def test_smallest_quota_of_the_ancestor_groups_is_read(tmp_path, groups, mounts, files, expected):
    for name, text in (files | {"proc/self/cgroup": groups, "proc/self/mountinfo": mounts}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert parallel.read_cpu_quota(str(tmp_path)) == expected
