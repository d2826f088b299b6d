"""The CPUs and memory that this process may use, within the limits of its container or batch job."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
lazy import resource

_CGROUP_ROOT, _CGROUP_MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def get_thread_count() -> int:
    """Return NUMBA_NUM_THREADS if it is set, and otherwise the CPUs that affinity and quota allow."""
    if (requested := os.environ.get("NUMBA_NUM_THREADS", "")).isdecimal():
        return max(int(requested), 1)
    return math.ceil(min(os.process_cpu_count() or 1, _read_cpu_quota()))


def get_memory_limit() -> float:
    """Return the least of the machine's, the container's and the process's limits, in bytes."""
    if sys.platform == "win32":
        return math.inf
    limits = [
        os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        *(resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)),
        *(limit for [limit] in _read_cgroup_limits("memory", ["memory.limit_in_bytes"], "memory.max")),
    ]
    return min(limit for limit in limits if limit > 0)


@cache
def _read_cpu_quota() -> float:
    """Return the CPU time that the process may use per unit of wall time."""
    limits = _read_cgroup_limits("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"], "cpu.max")
    return min((quota / period for quota, period in limits if quota > 0), default=math.inf)


def _read_cgroup_limits(
    controller: str, version_1_files: list[str], version_2_file: str
) -> Iterator[list[int]]:
    """Yield the integers in these files, for the process's control group and for each of its ancestors."""
    with suppress(OSError):  # only Linux has control groups
        for line in _CGROUP_MEMBERSHIP.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and controller not in controllers.split(","):
                continue
            mount = _CGROUP_ROOT / controller if controllers else _CGROUP_ROOT
            names, relative = version_1_files if controllers else [version_2_file], Path(group.lstrip("/"))
            for directory in relative, *relative.parents:
                with suppress(OSError, ValueError):  # the group is not mounted, or its limit is "max"
                    yield [
                        int(word) for name in names for word in (mount / directory / name).read_text().split()
                    ]
