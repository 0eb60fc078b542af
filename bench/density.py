"""What sandboxes hold of the host's memory and disk, and what they give back."""

import time
from collections.abc import Iterator
from pathlib import Path

from driver import Row, create, home, ramet
from large import all_pids, family, held_mib, vmm_pid
from starts import MIB

RETURN_SECONDS = 30
ALLOCATE = "import os; data = os.urandom(2**20) * {}"
CHURN = "for _ in 1 2 3 4; do head -c 200M /dev/urandom >data; sync; rm data; done"
CHILDREN = 8


def sh(sandbox: str, script: str) -> str:
    return ramet("exec", sandbox, "--", "sh", "-c", script)


def guest_use_mib(sandbox: str) -> float:
    """All that its kernel does not count as free, and so its page cache too."""
    _, total, _, free, *_ = sh(sandbox, "free -k").splitlines()[1].split()
    return (int(total) - int(free)) / 1024


def measure_returned_memory() -> Iterator[Row]:
    created = create()
    idle, child = ramet("fork", created, "-n", "2").split()
    sh(idle, "true")
    for sandbox in (created, child):
        ramet("exec", sandbox, "--", "python3", "-Sc", ALLOCATE.format(350))
    time.sleep(RETURN_SECONDS)
    for work, sandbox in (
        ("Host memory over an idle child's, after a 350 MiB process", created),
        ("The same in a forked child", child),
    ):
        extra = held_mib(family(vmm_pid(sandbox))) - held_mib(family(vmm_pid(idle)))
        yield Row(work, 1.25, [extra], [guest_use_mib(sandbox)], unit="MiB")
    ramet("rm", created, idle, child)


def files_mib(folder: Path) -> float:
    files = (path.lstat() for path in folder.rglob("*"))
    return sum({file.st_ino: 512 * file.st_blocks for file in files}.values()) / MIB


def measure_returned_blocks() -> Iterator[Row]:
    """The snapshot follows the last deletion at once. The baseline is the target's allowance."""
    saved, left = create(), create()
    sh(left, CHURN)
    deadline = time.monotonic() + RETURN_SECONDS
    sh(saved, CHURN)
    before = files_mib(home() / "layers")
    ramet("snapshot", "create", saved, "churned")
    stored = files_mib(home() / "layers") - before
    time.sleep(max(0, deadline - time.monotonic()))
    kept = files_mib(home() / "sandboxes" / left)
    yield Row("Disk kept after writing and deleting 800 MiB", 1, [kept], [20], unit="MiB")
    yield Row("The same in a snapshot", 1, [stored], [20], unit="MiB")
    ramet("rm", saved, left)
    ramet("snapshot", "rm", "churned")


def measure_resumed_children() -> Iterator[Row]:
    parent = create()
    sh(parent, "head -c 200M /dev/urandom >/dev/shm/data")
    children = ramet("fork", parent, "-n", str(CHILDREN)).split()
    ramet("rm", parent)
    for child in children:
        sh(child, "true")
    before = held_mib(all_pids())

    for work, batches in (
        ("8 children, each paused and resumed", [[child] for child in children]),
        ("The same, all paused at one time", [children]),
    ):
        for batch in batches:
            for command in ("pause", "resume"):
                for child in batch:
                    ramet(command, child)
        for child in children:
            sh(child, "true")
        yield Row(work, 1.3, [held_mib(all_pids())], [before], unit="MiB")
    ramet("rm", *children)
