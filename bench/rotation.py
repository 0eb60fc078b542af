"""Many images that are used in turn, and what the caches and the pool do for them."""

import json
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from driver import Row, create, home, ramet
from sharing import import_images, remove_images

TURNS = 4


def pooled() -> set[str]:
    """The process ids of the VMs that the pool has ready or is starting."""
    found = set()
    for file in (home() / "sandboxes").glob("parked*/vmm.pid"):
        with suppress(FileNotFoundError):
            found.update(file.read_text().split()[:1])
    return found


def await_pool() -> None:
    """A pool that has reached its `max_memory` stays below its targets."""
    time.sleep(0.1)
    while any(
        one["ready"] < one["target"] and not one["problem"]
        for one in json.loads(ramet("pool", "ls", "--json"))
    ):
        time.sleep(0.1)


def restore_seconds(name: str) -> float:
    start = time.perf_counter()
    sandbox = create("--from", name)
    seconds = time.perf_counter() - start
    ramet("rm", sandbox)
    time.sleep(0.5)
    return seconds


def measure_pool(names: list[str]) -> Row:
    """Counts the pool's VMs until the last turn, in which each can still be handed out."""
    started: set[str] = set()
    handed_out: set[str] = set()
    for turn in range(TURNS):
        for name in names:
            await_pool()
            started |= pooled() if turn < TURNS - 1 else set()
            sandbox = json.loads(ramet("create", "--json", "--from", name))
            handed_out.add(str(sandbox["vmm_pid"]))
            ramet("rm", sandbox["id"])
    work = f"Pooled VMs of {len(names)} images in rotation, beside those handed out"
    return Row(work, 1.05, [len(started)], [len(started & handed_out)], unit="VMs")


def restart(settings: str) -> None:
    ramet("shutdown")
    (home() / "config.ini").write_text(settings)


def measure_rotation(folder: Path, count: int, rounds: int) -> Iterator[Row]:
    settings = (home() / "config.ini").read_text()
    names = [f"rotation{number}" for number in range(count)]
    import_images(folder, names, 0)
    among_few = [restore_seconds(names[0]) for _ in range(rounds + 2)][2:]

    restart(settings.replace("ready = 0\n", ""))
    yield measure_pool(names)
    restart(settings)
    among_many = [restore_seconds(names[0]) for _ in range(rounds + 2)][2:]

    boots = (home() / "daemon.log").read_text().count("built a boot snapshot of rotation")
    yield Row(f"Boots of {count} images, beside their number", 1.0, [boots], [count], unit="boots")
    yield Row(f"Create among {count} boot snapshots, beside one", 1.1, among_many, among_few)
    remove_images(names)
