"""Refusing work that cannot fit into memory, before any of it is done."""

import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil
import torch

from scorefield.errors import InputError

_OWN_GROUPS = Path("/proc/self/cgroup")
_LIMIT_FILES = {"": "/sys/fs/cgroup{}/memory.max", "memory": "/sys/fs/cgroup/memory{}/memory.limit_in_bytes"}
"""The file that holds a limit, by the name of the controller. Control groups of version 2 name none."""


def check_fits(size: float, device: torch.device, work: str, remedy: str) -> None:
    """Raise an `InputError` if `work` needs more than the device has: `size` bytes, beside what is already in use."""
    if size > (room := available_bytes(device)):
        place = "memory" if device.type == "cpu" else f"memory on {device}"
        raise InputError(
            f"{work} needs about {size / 1e9:,.1f} GB of {place}, and {room / 1e9:,.1f} GB are available: {remedy}"
        )


def available_bytes(device: torch.device) -> int:
    """What this process can still take. On the host that is bounded by its container, batch job or `ulimit -v` too."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    used, address_space = psutil.Process().memory_info(), resource.getrlimit(resource.RLIMIT_AS)[0]
    bounds = [psutil.virtual_memory().available, *(limit - used.rss for limit in _control_group_limits())]
    if address_space != resource.RLIM_INFINITY:
        bounds.append(address_space - used.vms)
    return max(0, int(min(bounds)))


def _control_group_limits() -> Iterator[int]:
    """Of this process's group and of each group above it, as Slurm sets the limit on the job and not on its tasks."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controller, group = line.split(":", 2)
        for each in (group, *PurePosixPath(group).parents) if controller in _LIMIT_FILES else ():
            with suppress(OSError, ValueError):  # a container sees only some groups, and no limit is written as "max"
                yield int(Path(_LIMIT_FILES[controller].format(each)).read_text())
