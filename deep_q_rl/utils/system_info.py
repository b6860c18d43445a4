"""Queries the CPUs, memory, GPUs and display that are available to this process."""

import contextlib
import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

_PROCESS_CGROUPS_PATH = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
# By controller. That of cgroup v2 has no name.
_MEMORY_LIMIT_FILE_NAMES = {"": "memory.max", "memory": "memory.limit_in_bytes"}


def get_cpu_count() -> int:
    """Return the number of physical cores, limited by CPU affinity and a container's CPU quota."""
    import joblib  # Slow to import, and most subprocesses never call this function.

    allowed_count = joblib.cpu_count()
    return int(min(allowed_count, psutil.cpu_count(logical=False) or allowed_count))


def get_available_memory_bytes() -> int:
    """Return how much this process can allocate: the available RAM, within `ulimit -v` and `-d`."""
    available_bytes = [get_available_ram_bytes()]
    if sys.platform == "linux":
        process = psutil.Process()
        usage = process.memory_info()
        for resource, used_bytes in (psutil.RLIMIT_AS, usage.vms), (psutil.RLIMIT_DATA, usage.data):
            if (soft_limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                available_bytes.append(soft_limit - used_bytes)
    return max(0, min(available_bytes))


def get_available_ram_bytes() -> int:
    """Return the RAM left for all processes, within the cgroup limits of a container or a job."""
    return max(0, min([psutil.virtual_memory().available, *_iterate_cgroup_available_bytes()]))


def _iterate_cgroup_available_bytes() -> Iterator[int]:
    """Yield the unused part of each memory limit on this process's cgroup and its ancestors."""
    for line in _read_optional_file(_PROCESS_CGROUPS_PATH).splitlines():
        _, controller, cgroup = line.split(":", 2)
        if controller not in _MEMORY_LIMIT_FILE_NAMES:
            continue
        for ancestor in Path(cgroup), *Path(cgroup).parents:
            directory = _CGROUP_ROOT / controller / ancestor.relative_to("/")
            limit = _read_optional_file(directory / _MEMORY_LIMIT_FILE_NAMES[controller]).strip()
            if limit.isdigit():
                yield int(limit) - _get_cgroup_used_bytes(directory)


def _get_cgroup_used_bytes(directory: Path) -> int:
    """Return the cgroup's anonymous memory, because the page cache is reclaimable.

    Without memory.stat, as under gVisor, this process's resident set is the lower bound.
    """
    stats = _read_optional_file(directory / "memory.stat")
    match = re.search(r"^(?:anon|total_rss) (\d+)", stats, re.MULTILINE)
    return int(match[1] if match else psutil.Process().memory_info().rss)


def _read_optional_file(path: Path) -> str:
    """Return the file's text, or an empty string if it is missing or unreadable."""
    with contextlib.suppress(OSError):
        return path.read_text()
    return ""


def list_visible_gpus() -> list[str]:
    """List the GPUs that this process may use, as ids that CUDA_VISIBLE_DEVICES accepts."""
    gpu_ids = os.getenv("CUDA_VISIBLE_DEVICES")
    if gpu_ids is None and shutil.which("nvidia-smi"):
        command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        gpu_ids = "" if result.returncode else result.stdout
    return [gpu_id for gpu_id in (gpu_ids or "").replace(",", " ").split() if gpu_id != "-1"]


def has_display() -> bool:
    """Return whether a window can be opened. Only Linux is checked, for X11 or Wayland."""
    return sys.platform != "linux" or bool(os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY"))


def get_cpu_model() -> str:
    """Return the CPU's model name, or its architecture if the name is unavailable."""
    match = re.search(r"model name\s*: (.*)", _read_optional_file(Path("/proc/cpuinfo")))
    return match[1] if match else platform.processor() or platform.machine()
