"""Measures ramet and a bare QEMU in turn, and prints the ratios. See docs/performance.md."""

import argparse
import json
import os
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from bare import Monitor, Template, Vm

HERE = Path(__file__).resolve().parent
RAMET = os.environ.get("RAMET", str(HERE.parent / "build/ramet"))
CHANGE_20_MIB = ("sh", "-c", "head -c 20M /dev/urandom >/dev/shm/changed")


@dataclass
class Row:
    work: str
    target: float
    ramet: list[float]
    bare: list[float]

    @property
    def ratio(self) -> float:
        return statistics.median(self.ramet) / statistics.median(self.bare)


def ramet(*arguments: str) -> str:
    return subprocess.run([RAMET, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


@contextmanager
def daemon(**environment: str) -> Iterator[None]:
    """A daemon that has this environment, and that takes its sandboxes with it."""
    subprocess.run([RAMET, "ls", "-q"], check=True, env=os.environ | environment)
    try:
        yield
    finally:
        ramet("shutdown", "--kill")


def create() -> str:
    return str(json.loads(ramet("create", "--json"))["id"])


def in_turn(
    work: str, target: float, rounds: int, ours: Callable[[], float], bare: Callable[[], float]
) -> Row:
    """The first round of each warms the host's caches, and is not counted."""
    pairs = [(ours(), bare()) for _ in range(rounds + 1)][1:]
    return Row(work, target, [pair[0] for pair in pairs], [pair[1] for pair in pairs])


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


def record_template(folder: Path) -> Template:
    ramet("rm", create())
    image = next(Path(os.environ["RAMET_HOME"], "images").iterdir())
    return Template(folder, (folder / "arguments").read_text().splitlines(), image)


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


def measure(folder: Path, rounds: int) -> list[Row]:
    with daemon():
        ramet("setup")
    with daemon(RAMET_QEMU=str(HERE / "recording-qemu.sh"), BENCH_FOLDER=str(folder)):
        template = record_template(folder)
        stopped = in_turn(
            "Parent stopped, 20 MiB changed",
            0.2,
            rounds,
            lambda: stopped_for_fork(folder),
            lambda: stopped_for_save(template),
        )
    with daemon():
        return [
            measure_forks(template, 1, 2 * rounds),
            measure_forks(template, 16, rounds),
            stopped,
        ]


def summary(seconds: list[float]) -> str:
    ms = [1000 * value for value in seconds]
    return f"{statistics.median(ms):.0f} ({min(ms):.0f} to {max(ms):.0f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds

    with tempfile.TemporaryDirectory(prefix="ramet-bench-") as folder:
        os.environ.pop("RAMET_URL", None)
        os.environ["RAMET_HOME"] = f"{folder}/home"
        rows = measure(Path(folder), rounds)

    print("| Work | ramet, ms | Bare QEMU, ms | Ratio | Target |\n|---|---|---|---|---|")
    for row in rows:
        verdict = "" if row.ratio <= row.target else " (missed)"
        print(
            f"| {row.work} | {summary(row.ramet)} | {summary(row.bare)} "
            f"| {row.ratio:.2f}x | {row.target}x{verdict} |"
        )


if __name__ == "__main__":
    main()
