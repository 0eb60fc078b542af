"""How often idle sandboxes wake the host, and the CPU time that they take."""

import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

from bare import Template
from driver import Row, create, ramet
from large import all_pids

GUESTS = 4
SETTLE_SECONDS = 35  # a guest writes its dirty pages back after 30 s
IDLE_SECONDS = 60


class Activity(NamedTuple):
    wakeups: int
    cpu_ns: int


def threads_of(pids: Iterable[int]) -> dict[Path, Activity]:
    """A thread that has gone to sleep by its own will has been woken as often."""
    threads = {}
    for task in (task for pid in pids for task in Path(f"/proc/{pid}/task").iterdir()):
        with suppress(FileNotFoundError, ProcessLookupError):
            sleeps = (task / "status").read_text().split("\nvoluntary_ctxt_switches:")[1]
            cpu_ns = (task / "schedstat").read_text()
            threads[task] = Activity(int(sleeps.split()[0]), int(cpu_ns.split()[0]))
    return threads


def activity_since(before: dict[Path, Activity], pids: Iterable[int]) -> Activity:
    pairs = [(now, before.get(task, Activity(0, 0))) for task, now in threads_of(pids).items()]
    return Activity(
        sum(now.wakeups - then.wakeups for now, then in pairs),
        sum(now.cpu_ns - then.cpu_ns for now, then in pairs),
    )


def measure_wakeups(template: Template) -> Iterator[Row]:
    """Both kinds of guest idle at the same time. ramet's figures include its daemon."""
    with ExitStack() as cleanup:
        bare_pids = []
        for _ in range(GUESTS):
            sandbox = create()
            cleanup.callback(ramet, "rm", sandbox)
            ramet("exec", sandbox, "--", "true")
            vm = cleanup.enter_context(closing(template.restore(template.new_disk())))
            vm.agent.run("true")
            bare_pids.append(vm.process.pid)
        our_pids = all_pids()
        time.sleep(SETTLE_SECONDS)
        before = threads_of(our_pids + bare_pids)
        time.sleep(IDLE_SECONDS)
        ours, bare = activity_since(before, our_pids), activity_since(before, bare_pids)

    seconds = GUESTS * IDLE_SECONDS
    yield Row(
        "Wake-ups for each idle sandbox",
        1.2,
        [ours.wakeups / seconds],
        [bare.wakeups / seconds],
        unit="a second",
    )
    yield Row(
        "CPU time for each idle sandbox",
        1.2,
        [ours.cpu_ns / 1e6 / seconds],
        [bare.cpu_ns / 1e6 / seconds],
        unit="ms a second",
    )
