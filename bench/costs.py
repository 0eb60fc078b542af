"""What forks and snapshots cost in bytes and in CPU time, neither of which depends on KVM."""

import json
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

from driver import Row, cpu_seconds, create, home, in_turn, ramet, settle
from large import all_pids, files_mib, vmm_pid
from last_release import release_binary
from memories import own_bytes
from starts import MIB
from store import Home, new_home

FORK_LIMIT_MIB, SNAPSHOT_LIMIT_MIB = 16, 25


def fill(mib: int) -> str:
    """Each page differs, so that the store can share none."""
    pages = "b''.join(j.to_bytes(4, 'big') * 1024 for j in range(256 * i + 1, 256 * i + 257))"
    write = f'python3 -Sc "import os; [os.write(1, {pages}) for i in range({mib})]"'
    return f"{write} >/dev/shm/data; cp /dev/shm/data data; sync"


def allocated_mib(pids: list[int]) -> float:
    """All memory images, and all layers in the sandboxes' folders."""
    layers = {(status := one.lstat()).st_ino: status for one in home().glob("sandboxes/*/disk.*")}
    return files_mib(pids) + 512 * sum(one.st_blocks for one in layers.values()) / MIB


def written_mib(pid: int) -> float:
    return int(re.findall(r"wchar: (\d+)", Path(f"/proc/{pid}/io").read_text())[0]) / MIB


def fork_mib(parent: str, vmm: int) -> float:
    """The files that two children add, their guests' own pages, and what the parent's VMM wrote."""
    before = allocated_mib(all_pids()) + written_mib(vmm)
    children = ramet("fork", parent, "-n", "2").split()
    after = allocated_mib(all_pids()) + written_mib(vmm)
    own = sum(own_bytes(vmm_pid(child)) for child in children) / MIB
    ramet("rm", *children)
    return after - before + own


def measure_bytes(rounds: int) -> Iterator[Row]:
    for mib, size, memory in ((100, "100 MiB", "1G"), (1024, "1 GiB", "3G")):
        parent = create("--memory", memory)
        vmm = vmm_pid(parent)
        ramet("exec", parent, "--", "sh", "-c", fill(mib))
        costs = [fork_mib(parent, vmm) for _ in range(rounds + 1)][1:]
        work = f"A repeated fork into 2, with {size} in memory and on disk"
        yield Row(work, 1, costs, [FORK_LIMIT_MIB], max, "MiB")

        if mib == 100:
            ramet("snapshot", "create", parent, "first")
            ramet("exec", parent, "--", "sh", "-c", "head -c 10M /dev/urandom >changed")
            added = json.loads(ramet("snapshot", "create", parent, "second", "--json"))
            work = "A second snapshot of it, after it wrote a file of 10 MiB"
            yield Row(work, 1, [added["added_bytes"] / MIB], [SNAPSHOT_LIMIT_MIB], unit="MiB")
            ramet("snapshot", "rm", "first", "second")
        ramet("rm", parent)


def daemon_cpu_seconds(daemon: Home, parent: str) -> float:
    """Includes what the daemon does afterwards, such as starting the next spare VMM."""
    pid = int(json.loads(daemon("version", "--json"))["daemon"]["pid"])
    start = cpu_seconds(pid)
    daemon("rm", daemon("fork", parent).strip())
    time.sleep(8 if "RAMET_TEST_EMULATED" in os.environ else 1)
    return cpu_seconds(pid) - start


def measure_daemon_cpu(folder: Path, rounds: int) -> Row:
    release = str(release_binary(optimization=2))
    settle()
    with new_home(folder / "new") as new, new_home(folder / "old", release) as old:
        ours, theirs = new("create").strip(), old("create").strip()
        return in_turn(
            "The daemon's CPU for a fork of 1 and its removal",
            0.33,
            rounds,
            lambda: daemon_cpu_seconds(new, ours),
            lambda: daemon_cpu_seconds(old, theirs),
        )
