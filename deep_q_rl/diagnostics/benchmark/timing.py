"""Times workloads round-robin, so that drift in the machine's speed affects all of them equally."""

import statistics
import time
from collections.abc import Callable, Mapping

Workload = Callable[[], int]
"""Runs briefly, synchronizes with the device, and returns how many steps or updates it ran."""

_NUM_REPEATS = 3


def _measure_throughput(workload: Workload, seconds: float, clock: Callable[[], float]) -> float:
    unit_count, start_time = 0, clock()
    while not unit_count or clock() - start_time < seconds:
        unit_count += workload()
    return unit_count / (clock() - start_time)


def measure_throughputs(
    workloads: Mapping[str, Workload],
    seconds: float,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, float]:
    """Return each workload's units per second: the median of repeats that total `seconds`."""
    for workload in workloads.values():  # Warm-up: compile the functions and fill the caches.
        workload()
        _measure_throughput(workload, seconds / 10, clock)
    repeats = [
        [
            _measure_throughput(workload, seconds / _NUM_REPEATS, clock)
            for workload in workloads.values()
        ]
        for _ in range(_NUM_REPEATS)
    ]
    return dict(zip(workloads, map(statistics.median, zip(*repeats, strict=True)), strict=True))
