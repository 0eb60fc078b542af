"""Forks, beside bare restores and a full save."""

import json
import re
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

from bare import Template, Vm
from driver import Row, create, home, in_turn, ramet

CHANGE_20_MIB = ("sh", "-c", "head -c 20M /dev/urandom >/dev/shm/changed")


def fork_to_first_command(parent: str, count: int) -> float:
    start = time.perf_counter()
    children = ramet("fork", parent, "-n", str(count)).split()
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(lambda child: ramet("exec", child, "--", "true"), children))
    seconds = time.perf_counter() - start
    ramet("rm", *children)
    return seconds


def restore_to_first_command(template: Template, count: int) -> float:
    disks = [template.new_disk() for _ in range(count)]
    with ExitStack() as cleanup, ThreadPoolExecutor(count) as pool:

        def one(disk: Path) -> None:
            vm: Vm = cleanup.enter_context(closing(template.restore(disk)))
            vm.agent.run("true")

        start = time.perf_counter()
        list(pool.map(one, disks))
        seconds = time.perf_counter() - start
    return seconds


def capture_seconds(*change: str) -> tuple[float, float]:
    """How long the parent was stopped, apart from the copy of its disk, and for that."""
    parent = create()
    ramet("exec", parent, "--", *change)
    ramet("rm", ramet("fork", parent).strip(), parent)
    return last_capture_seconds()


def last_capture_seconds() -> tuple[float, float]:
    log = (home() / "daemon.log").read_text()
    whole, copy = map(float, re.findall(r"guest for ([0-9.]+) ms, of which ([0-9.]+) ms", log)[-1])
    return (whole - copy) / 1000, copy / 1000


def stopped_for_save(template: Template) -> float:
    with closing(template.restore(template.new_disk())) as vm:
        vm.agent.run(*CHANGE_20_MIB)
        # The first save also pays for mapping every page, so the cheaper second one is taken.
        return min(vm.full_save_seconds(), vm.full_save_seconds())


def measure_forks(template: Template, count: int, rounds: int) -> Row:
    parent = create()
    ramet("exec", parent, "--", "true")
    row = in_turn(
        f"Fork to first command, {count} {'child' if count == 1 else 'children'}",
        1.1,
        rounds,
        lambda: fork_to_first_command(parent, count),
        lambda: restore_to_first_command(template, count),
    )
    ramet("rm", parent)
    return row


def measure_stop(template: Template, rounds: int) -> Row:
    return in_turn(
        "Parent stopped, 20 MiB changed",
        0.1,
        rounds,
        lambda: capture_seconds(*CHANGE_20_MIB)[0],
        lambda: stopped_for_save(template),
    )


def disk_copy_costs(rounds: int) -> str:
    """A row of the table for Firecracker's copy of a disk."""
    [method] = (
        one["detail"]
        for one in json.loads(ramet("doctor", "--json"))["checks"]
        if one["name"] == "disk copies"
    )
    changes = (("true",), ("sh", "-c", "yes | head -c 100M >data; sync"))
    times = (
        statistics.median(capture_seconds(*change)[1] for _ in range(rounds)) for change in changes
    )
    kind = "Sparse copy" if "sparse" in method else "Reflink"
    return f"| {kind} | {' | '.join(f'{1000 * seconds:.0f}' for seconds in times)} |"
