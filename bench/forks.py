"""Forks, beside bare restores and a full save."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

from bare import Template, Vm
from driver import Row, create, home, in_turn, ramet, settle

CHANGE_20_MIB = ("sh", "-c", "head -c 20M /dev/urandom >/dev/shm/changed")


def fork_to_first_command(parent: str, count: int) -> float:
    start = time.perf_counter()
    children = ramet("fork", parent, "-n", str(count)).split()
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(lambda child: ramet("exec", child, "--", "true"), children))
    seconds = time.perf_counter() - start
    ramet("rm", *children)
    settle()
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


def capture_seconds(*change: str) -> float:
    """How long the parent was stopped."""
    parent = create()
    ramet("exec", parent, "--", *change)
    ramet("rm", ramet("fork", parent).strip(), parent)
    settle()
    return last_capture_seconds()


def last_capture_seconds() -> float:
    log = (home() / "daemon.log").read_text()
    return float(re.findall(r"stopped its guest for ([0-9.]+) ms", log)[-1]) / 1000


def stopped_for_save(template: Template) -> float:
    with closing(template.restore(template.new_disk())) as vm:
        vm.agent.run(*CHANGE_20_MIB)
        # The first save also pays for mapping every page, so the cheaper second one is taken.
        return min(vm.full_save_seconds(), vm.full_save_seconds())


def measure_forks(template: Template, count: int, target: float, rounds: int) -> Row:
    parent = create()
    ramet("exec", parent, "--", "true")
    row = in_turn(
        f"Fork to first command, {count} {'child' if count == 1 else 'children'}",
        target,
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
        lambda: capture_seconds(*CHANGE_20_MIB),
        lambda: stopped_for_save(template),
    )
