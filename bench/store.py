"""The store: beside one a tenth of its size, for a small guest, and the last release's."""

import io
import json
import os
import shutil
import struct
import subprocess
import tarfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import packs
from driver import RAMET, Row, cpu_seconds, create, daemon_pid, home, in_turn, ramet
from last_release import release_binary
from starts import seconds_of

MIB, PAGE = 1 << 20, 4096
SNAPSHOTS, OWN_CHUNKS = 100, 200
RANDOM = "head -c 256M /dev/urandom >/dev/shm/data"
WORK = """cp -r /usr/lib/python3.*/ project; cd project; find . -name __pycache__ | xargs rm -r
    python3 -m compileall -q json email asyncio; git init -q; git add json email asyncio"""

# No two chunks are equal, and none can be compressed.
GIGABYTE = """python3 -Sc 'import os
block = os.urandom(65528)
for number in range(16384): os.write(1, number.to_bytes(8, "big") + block)'"""
CHANGE = "head -c 5M /dev/urandom | tee /dev/shm/change >change"


class Home:
    """A home with a daemon of its own."""

    def __init__(self, path: Path, binary: str = RAMET) -> None:
        self.path, self.binary = path, binary

    def start(self, *arguments: str) -> subprocess.Popen[bytes]:
        environment = os.environ | {"RAMET_HOME": str(self.path)}
        pipe = subprocess.PIPE
        return subprocess.Popen([self.binary, *arguments], env=environment, stdin=pipe, stdout=pipe)

    def __call__(self, *arguments: str, given: bytes = b"") -> str:
        with self.start(*arguments) as process:
            output = process.communicate(given)[0]
        if process.returncode != 0:
            raise RuntimeError(f"{arguments} failed")
        return output.decode().strip()

    def create(self, *options: str) -> str:
        return str(json.loads(self("create", "--json", "--network=none", *options))["id"])

    def files(self) -> set[Path]:
        folders = ("objects", "packs", "layers", "manifests")
        return {path for name in folders for path in self.path.glob(f"{name}/*")}

    def stored_mib(self) -> float:
        self("gc")
        return sum(path.stat().st_blocks for path in self.files()) * 512 / MIB


@contextmanager
def new_home(path: Path, binary: str = RAMET) -> Iterator[Home]:
    path.mkdir()
    shutil.copy(home() / "config.ini", path)
    made = Home(path, binary)
    try:
        made("rm", made.create())
        yield made
    finally:
        made("shutdown", "--kill")
        shutil.rmtree(path)


def digests_of(folder: Path, contents: list[bytes]) -> list[str]:
    paths = [folder / f"part{number}" for number in range(len(contents))]
    for path, data in zip(paths, contents, strict=True):
        path.write_bytes(data)
    return subprocess.check_output(["b3sum", "--no-names", *paths], text=True).split()


def fill(store: Home, folder: Path, count: int) -> None:
    """Imports copies of a real snapshot, in each of which some chunks are replaced by new ones."""
    source = store.create()
    saved = json.loads(store("snapshot", "create", source, "model", "--json"))
    store("rm", source)
    manifest = json.loads((store.path / "manifests" / saved["manifest"]).read_text())
    records = list(packs.chunks(packs.places(store.path)[manifest["memory"]].read()))

    for number in range(count - 1):
        chunks = [os.urandom(256).ljust(PAGE, b"\0") for _ in range(OWN_CHUNKS)]
        names = digests_of(folder, chunks)
        own = [(window, 1, name) for (window, _, _), name in zip(records, names, strict=False)]
        index = b"".join(
            struct.pack(">II32s", window, mask, bytes.fromhex(name))
            for window, mask, name in own + records[OWN_CHUNKS:]
        )
        [index_name] = digests_of(folder, [index])
        text = json.dumps(manifest | {"memory": index_name}).encode()
        members = {f"manifests/{digests_of(folder, [text])[0]}": text}
        members |= {f"objects/{name}": data for name, data in zip(names, chunks, strict=True)}
        members[f"objects/{index_name}"] = index

        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            for name, data in members.items():
                member = tarfile.TarInfo(name)
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))
        store("snapshot", "import", "-", f"filler{number}", given=archive.getvalue())
    store("gc")


def resume_seconds(store: Home) -> float:
    sandbox = store.create()
    store("pause", sandbox)
    store("gc")
    seconds = seconds_of(lambda: store("resume", sandbox))
    store("rm", sandbox)
    store("gc")
    return seconds


def make_garbage(store: Home) -> None:
    source = store.create()
    store("exec", source, "--", "sh", "-c", "head -c 20M /dev/urandom >/dev/shm/data")
    store("snapshot", "create", source, "garbage")
    store("rm", source)
    store("gc")


def removal_seconds(store: Home) -> float:
    make_garbage(store)
    seconds = seconds_of(lambda: store("snapshot", "rm", "garbage"))
    store("gc")
    return seconds


def create_seconds(store: Home) -> float:
    make_garbage(store)
    store("snapshot", "rm", "garbage")
    with store.start("gc") as collection:
        start = time.perf_counter()
        sandbox = store.create()
        seconds = time.perf_counter() - start
        collection.communicate()
    store("rm", sandbox)
    return seconds


def measure_scale(folder: Path, rounds: int) -> Iterator[Row]:
    works: dict[str, Callable[[Home], float]] = {
        "Resume": resume_seconds,
        "`snapshot rm`": removal_seconds,
        "Create during a collection": create_seconds,
    }
    with new_home(folder / "large") as large, new_home(folder / "small") as small:
        fill(large, folder, 10 * SNAPSHOTS)
        fill(small, folder, SNAPSHOTS)
        for name, work in works.items():
            title = f"{name}, with {10 * SNAPSHOTS:,} snapshots"
            yield in_turn(title, 1.2, 2 * rounds, partial(work, large), partial(work, small))


def daemon_costs(work: Callable[[], object]) -> tuple[float, float, float]:
    """The time, the daemon's CPU time, and the MiB that the daemon has read from files."""
    pid = daemon_pid()

    def counters() -> tuple[float, float]:
        read = int(Path(f"/proc/{pid}/io").read_text().split()[1])
        return cpu_seconds(pid), read / MIB

    before = counters()
    seconds = seconds_of(work)
    after = counters()
    return seconds, after[0] - before[0], after[1] - before[1]


def later_snapshot_costs(sandbox: str) -> tuple[float, ...]:
    """As daemon_costs, and then the CPU time of the collection that follows."""
    ramet("exec", sandbox, "--", "sh", "-c", CHANGE)
    costs = daemon_costs(lambda: ramet("snapshot", "create", sandbox, sandbox, "--replace"))
    return *costs, daemon_costs(lambda: ramet("gc"))[1]


def pause_costs(sandbox: str) -> tuple[float, ...]:
    ramet("exec", sandbox, "--", "sh", "-c", CHANGE)
    costs = daemon_costs(lambda: ramet("pause", sandbox))
    ramet("resume", sandbox)
    ramet("gc")
    return costs


def measure_later_saves(rounds: int) -> Iterator[Row]:
    """A guest with 1 GiB in memory and 1 GiB on disk, beside an idle guest."""
    guests = create("--memory", "3G"), create()
    fill_up = f"{GIGABYTE} >/dev/shm/data; cp /dev/shm/data data"
    ramet("exec", guests[0], "--", "sh", "-ec", fill_up)
    for guest in guests:
        ramet("snapshot", "create", guest, guest)
    ramet("gc")

    figures = {"time": "ms", "daemon's CPU": "ms", "bytes read": "MiB", "collection's CPU": "ms"}
    for work, costs in {"Snapshot": later_snapshot_costs, "Pause": pause_costs}.items():
        pairs = [[costs(guest) for guest in guests] for _ in range(rounds)]
        for at, (figure, unit) in enumerate(list(figures.items())[: len(pairs[0][0])]):
            large, small = ([pair[side][at] for pair in pairs] for side in (0, 1))
            title = f"{work} of a large guest after 10 MiB of change: {figure}"
            yield Row(title, 1.5, large, small, unit=unit)
    ramet("rm", *guests)
    for guest in guests:
        ramet("snapshot", "rm", guest)


def load_seconds(store: Home, name: str, cached: bool) -> float:
    """By the log of a new daemon."""
    store("shutdown")
    for path in store.files():
        with path.open("rb") as file:
            if cached:
                file.read(0 if path.parent.name == "layers" else -1)
            else:
                os.fsync(file)
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    store("rm", store.create("--from", name))
    log = (store.path / "daemon.log").read_text()
    return float(log.rsplit(f"for snapshot:{name} in ", 1)[1].split()[0]) / 1000


def save(store: Home, name: str, script: str) -> None:
    source = store.create()
    store("exec", source, "--", "sh", "-ec", script)
    store("snapshot", "create", source, name)
    store("rm", source)


def files_of_pause(store: Home) -> float:
    sandbox = store.create()
    store("exec", sandbox, "--", "sh", "-c", RANDOM)
    before = store.files()
    store("pause", sandbox)
    made = len(store.files() - before)
    store("rm", sandbox)
    return made


def measure_format(folder: Path, rounds: int) -> Iterator[Row]:
    release = str(release_binary(optimization=2))
    with new_home(folder / "new") as new, new_home(folder / "old", release) as old:
        idle = [store.stored_mib() for store in (new, old)]
        yield Row("Size of a boot snapshot", 0.5, idle[:1], idle[1:], unit="MiB")
        for store in (new, old):
            save(store, "work", WORK)
        work = [new.stored_mib() - idle[0], old.stored_mib() - idle[1]]
        yield Row("Size that a snapshot after some work adds", 0.5, work[:1], work[1:], unit="MiB")
        yield Row("Files of a pause with 256 MiB", 1, [files_of_pause(new)], [50], unit="files")

        for store in (new, old):
            save(store, "random", RANDOM)
        for name, what in {"work": "that snapshot", "random": "256 MiB of random data"}.items():
            for cached, where in {True: "the page cache", False: "the disk"}.items():
                ours, theirs = (partial(load_seconds, store, name, cached) for store in (new, old))
                yield in_turn(f"First load of {what}, from {where}", 1, rounds, ours, theirs)
