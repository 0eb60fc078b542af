"""Forks, beside bare restores and a full save."""

import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

from bare import Monitor, Template, Vm
from driver import Row, create, in_turn, ramet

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


def stopped_for_fork(folder: Path) -> float:
    parent = create()
    ramet("exec", parent, "--", *CHANGE_20_MIB)
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(f"{folder}/monitor-{json.loads(ramet('inspect', parent))['vmm_pid']}")
        monitor = Monitor(connection)
        child = ramet("fork", parent).strip()
        stopped = monitor.await_event("STOP")
        seconds = monitor.await_event("RESUME") - stopped
    ramet("rm", parent, child)
    return seconds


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
        1.5,
        rounds,
        lambda: fork_to_first_command(parent, count),
        lambda: restore_to_first_command(template, count),
    )
    ramet("rm", parent)
    return row
