import builtins
import os
import subprocess
import sys
from types import SimpleNamespace

import joblib  # noqa: F401 (Imported before the tests patch `open`.)
import psutil
import pytest

from deep_q_rl.utils import system_info

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="cgroups exist only on Linux")
GB = 10**9


def write_files(directory, contents_by_path):
    for relative_path, content in contents_by_path.items():
        (directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
        (directory / relative_path).write_text(f"{content}\n")


@pytest.mark.parametrize(
    ("cgroup_files", "expected_count"),
    [
        ({"cpu.max": "200000 100000"}, 2),
        ({"cpu.max": "50000 100000"}, 1),
        ({"cpu.max": "max 100000"}, 32),
        ({"cpu/cpu.cfs_quota_us": 300000, "cpu/cpu.cfs_period_us": 100000}, 3),
        ({"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 32),
    ],
)
def test_cpu_quota_limits_cpu_count(cgroup_files, expected_count, tmp_path, monkeypatch):
    def redirect_cgroup_paths(function):
        return lambda path: function(str(path).replace("/sys/fs/cgroup", str(tmp_path)))

    write_files(tmp_path, cgroup_files)
    with monkeypatch.context() as patch_context:
        patch_context.setattr(os, "cpu_count", lambda: 64)
        patch_context.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
        patch_context.setattr(psutil, "cpu_count", lambda logical: 32)
        patch_context.setattr(os.path, "exists", redirect_cgroup_paths(os.path.exists))
        patch_context.setattr(builtins, "open", redirect_cgroup_paths(open))
        cpu_count = system_info.get_cpu_count()
    assert cpu_count == expected_count


@pytest.mark.parametrize(
    ("cgroup_files", "expected_gb"),
    [
        ({}, 100),
        ({"job/step/memory.max": "max"}, 100),
        ({"job/memory.max": 8 * GB, "job/memory.stat": f"file {4 * GB}\nanon {3 * GB}"}, 5),
        ({"memory/memory.limit_in_bytes": 6 * GB, "memory/memory.stat": f"total_rss {2 * GB}"}, 4),
        ({"memory/memory.limit_in_bytes": 8 * GB}, 7),
        ({"memory.max": GB // 2}, 0),
    ],
)
def test_cgroup_limits_available_ram(cgroup_files, expected_gb, tmp_path, monkeypatch):
    write_files(tmp_path, cgroup_files | {"self": "4:memory:/job\n1:cpu:/\n0::/job/step"})
    monkeypatch.setattr(system_info, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(system_info, "_PROCESS_CGROUPS_PATH", tmp_path / "self")
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=100 * GB))
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=GB))
    assert system_info.get_available_ram_bytes() == expected_gb * GB


@pytest.mark.parametrize("resource_name", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_available_memory_is_the_largest_allocation_under_ulimit(resource_name):
    script = f"""
import mmap, resource
from deep_q_rl.utils import system_info
resource.setrlimit(resource.{resource_name}, (2**28, 2**28))
available_bytes = system_info.get_available_memory_bytes()
for margin in -2**22, 2**22:
    try:
        mmap.mmap(-1, available_bytes + margin, mmap.MAP_PRIVATE).close()
        print("allocated")
    except OSError:
        print("failed")
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.split() == ["allocated", "failed"]
