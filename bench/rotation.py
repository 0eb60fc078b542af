"""Many images that are used in turn, and what the caches and the pool do for them."""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from driver import Row, create, daemon, home, in_turn, ramet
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


@contextmanager
def using(other: Path) -> Iterator[None]:
    own = home()
    os.environ["RAMET_HOME"] = str(other)
    try:
        yield
    finally:
        os.environ["RAMET_HOME"] = str(own)


def time_create(place: Path, name: str) -> float:
    with using(place):
        start = time.perf_counter()
        sandbox = create("--from", name)
        seconds = time.perf_counter() - start
        ramet("rm", sandbox)
    return seconds


def measure_create(folder: Path, names: list[str], rounds: int) -> Row:
    """The baseline is a second home, which has only the first image's boot snapshot."""
    many = home()
    with tempfile.TemporaryDirectory(dir=folder) as place, using(Path(place)):
        shutil.copy(many / "config.ini", home())
        with daemon():
            ramet("setup")
            import_images(folder, names[:1], 0)
            return in_turn(
                f"Create among {len(names)} boot snapshots, beside one",
                1.1,
                rounds,
                partial(time_create, many, names[0]),
                partial(time_create, home(), names[0]),
            )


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
    return Row(work, 1.1, [len(started)], [len(started & handed_out)], unit="VMs")


def restart(settings: str) -> None:
    ramet("shutdown")
    (home() / "config.ini").write_text(settings)


def measure_rotation(folder: Path, count: int, rounds: int) -> Iterator[Row]:
    settings = (home() / "config.ini").read_text()
    names = [f"rotation{number}" for number in range(count)]
    import_images(folder, names, 0)

    restart(settings.replace("ready = 0\n", ""))
    yield measure_pool(names)
    restart(settings.replace("ready = 0\n", "ready = 0\nspare_vmms = 0\n"))
    yield measure_create(folder, names, rounds)

    boots = (home() / "daemon.log").read_text().count("built a boot snapshot of rotation")
    yield Row(f"Boots of {count} images, beside their number", 1.0, [boots], [count], unit="boots")
    remove_images(names)
    restart(settings)
