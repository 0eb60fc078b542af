"""Forks of a large guest, and the host memory of guests."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from bare import Template
from driver import Row, create, daemon_pid, ramet, settle, spares
from forks import fork_to_first_command, last_capture_seconds
from starts import MIB

GIGABYTE = """python3 -Sc 'import os; [os.write(1, b"y" * 2**20) for _ in range(1024)]'"""
FILL_MEMORY = f"{GIGABYTE} >/dev/shm/data"
FILL_DISK = f"{GIGABYTE} >data; sync"
CHANGE_A_LITTLE = "head -c 1M /dev/urandom | tee /dev/shm/little >little; sync"
FORKS_BEFORE = 9
IDLE_CHILDREN = 16
IDLE_ALLOWANCE_MIB = 4


def files_mib(pids: Iterable[int]) -> float:
    """Of the files in memory that they hold, each counted once."""
    files = {}
    for link in (link for pid in pids for link in Path(f"/proc/{pid}/fd").iterdir()):
        with suppress(FileNotFoundError):
            if os.readlink(link).startswith("/memfd:"):
                files[link.stat().st_ino] = 512 * link.stat().st_blocks
    return sum(files.values()) / MIB


def held_mib(pids: list[int]) -> float:
    """What the host cannot reclaim: those files, private pages and page tables."""
    lines = (line for pid in pids for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    private = ("RssAnon:", "VmPTE:", "VmSwap:")
    kib = sum(int(line.split()[1]) for line in lines if line.startswith(private))
    return kib / 1024 + files_mib(pids)


def vmm_pid(sandbox: str) -> int:
    return int(json.loads(ramet("inspect", sandbox))["vmm_pid"])


def family(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for one in lists for child in one.read_text().split()]
    return [pid, *(one for child in children for one in family(child))]


def all_pids() -> list[int]:
    """The daemon, its VMMs and their disk servers, once the spare VMMs have gone."""
    settle()
    spares("DELETE")
    return family(daemon_pid())


def fork_and_pause_seconds(parent: str) -> tuple[float, float]:
    ramet("exec", parent, "--", "sh", "-c", CHANGE_A_LITTLE)
    return fork_to_first_command(parent, 1), last_capture_seconds()


def measure_large(rounds: int) -> Iterator[Row]:
    large, small = create("--memory", "3G"), create()
    vmm = family(vmm_pid(large))
    shared = files_mib(vmm)
    ramet("exec", large, "--", "sh", "-c", FILL_MEMORY)
    held = held_mib(vmm)
    fork_and_pause_seconds(large)
    for work, mib in (
        ("Host memory of a guest that wrote 1 GiB", held - shared),
        ("The same after a fork", held_mib(vmm) - shared),
        ("The first, with the boot snapshot that it shares", held),
    ):
        yield Row(work, 1.2, [mib], [1024], unit="MiB")

    ramet("exec", large, "--", "sh", "-c", FILL_DISK)
    fork_and_pause_seconds(small)
    pairs = [
        (fork_and_pause_seconds(large), fork_and_pause_seconds(small))
        for _ in range(FORKS_BEFORE - 1 + rounds)
    ][FORKS_BEFORE - 1 :]
    ramet("rm", large, small)
    for at, work in enumerate(("Tenth and later forks of a large parent", "That parent stopped")):
        yield Row(work, 2, [ours[at] for ours, _ in pairs], [other[at] for _, other in pairs])


def idle_child_mib() -> float:
    parent = create()
    ramet("exec", parent, "--", "true")
    before = held_mib(all_pids())
    children = ramet("fork", parent, "-n", str(IDLE_CHILDREN)).split()
    for child in children:
        ramet("exec", child, "--", "true")
    after = held_mib(all_pids())
    ramet("rm", parent, *children)
    return (after - before) / IDLE_CHILDREN


def idle_bare_mib(template: Template) -> float:
    """The first holds the file that all share, as the parent does for its children."""
    with ExitStack() as cleanup:
        pids, before = [], 0.0
        for _ in range(IDLE_CHILDREN + 1):
            vm = cleanup.enter_context(closing(template.restore(template.new_disk())))
            vm.agent.run("true")
            pids.append(vm.process.pid)
            before = before or held_mib(pids)
        after = held_mib(pids)
    return (after - before) / IDLE_CHILDREN


def measure_idle(template: Template) -> Row:
    ours, bare = idle_child_mib(), idle_bare_mib(template)
    target = round((bare + IDLE_ALLOWANCE_MIB) / bare, 2)
    return Row("Host memory for each idle child", target, [ours], [bare], unit="MiB")
