"""Starts from the pool and from the store, and what snapshots cost."""

import json
import os
import re
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import packs
from bare import Template
from driver import Row, create, home, in_turn, ramet, settle
from forks import restore_to_first_command

MIB = 1 << 20


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def run_true(expected_start: str) -> float:
    start = time.perf_counter()
    result = ramet("run", "--json", "--", "true")
    seconds = time.perf_counter() - start
    if json.loads(result)["start"] != expected_start:
        raise RuntimeError(f"not a start by {expected_start}: {result}")
    settle()
    return seconds


def measure_runs(template: Template, rounds: int) -> list[Row]:
    def bare() -> float:
        return restore_to_first_command(template, 1)

    ramet("rm", create())
    empty = in_turn("`run -- true`, pool empty", 0.9, rounds, lambda: run_true("restore"), bare)
    ramet("pool", "set", "base", "1")
    settle()
    pooled = in_turn("`run -- true` from the pool", 0.1, rounds, lambda: run_true("pool"), bare)
    ramet("pool", "set", "base", "0")
    return [pooled, empty]


def first_load_seconds(name: str) -> float:
    """By the daemon's log, in a new daemon. The second start must not load again."""
    ramet("shutdown")
    log = home() / "daemon.log"
    seen = log.stat().st_size
    ramet("rm", create("--from", name), create("--from", name))
    [ms] = re.findall(rf"for snapshot:{name} in ([0-9.]+) ms", log.read_bytes()[seen:].decode())
    return float(ms) / 1000


def first_command_seconds(name: str) -> float:
    """From the request to a new daemon until the end of the first command."""
    ramet("shutdown")
    ramet("ls", "-q")
    start = time.perf_counter()
    sandbox = create("--from", name)
    ramet("exec", sandbox, "--", "true")
    seconds = time.perf_counter() - start
    ramet("rm", sandbox)
    return seconds


def measure_load(folder: Path, template: Template, name: str, script: str, rounds: int) -> Row:
    source = create()
    ramet("exec", source, "--", "sh", "-c", script)
    manifest_id = json.loads(ramet("snapshot", "create", source, name, "--json"))["manifest"]
    ramet("rm", source)

    manifest = json.loads((home() / "manifests" / manifest_id).read_text())
    places = packs.places(home())
    with (folder / "pages").open("wb") as pages:
        for _, _, digest in packs.chunks(places[manifest["memory"]].read()):
            pages.write(places[digest].read())
        os.fsync(pages)

    def b3sum() -> float:
        return seconds_of(lambda: subprocess.check_output(["b3sum", folder / "pages"]))

    # The first round warms the host's caches.
    times = [
        (first_command_seconds(name), b3sum(), restore_to_first_command(template, 1))
        for _ in range(rounds + 1)
    ][1:]
    ours, hashes, restores = ([each[side] for each in times] for side in range(3))
    slower = hashes if statistics.median(hashes) > statistics.median(restores) else restores
    size = manifest["memory_used_bytes"] // MIB
    baseline = "`b3sum`" if slower is hashes else "a bare restore"
    return Row(f"First load of {size} MiB to first command, beside {baseline}", 1.2, ours, slower)


def measure_loads(folder: Path, template: Template, rounds: int) -> Iterator[Row]:
    scripts = {"idle": "true", "large": "head -c 256M /dev/urandom >/dev/shm/data"}
    for name, script in scripts.items():
        yield measure_load(folder, template, name, script, rounds)


def size_costs(memory: str, rounds: int) -> str:
    """A row of the second table, for an idle guest of this size."""
    source = create("--memory", memory)
    ramet("snapshot", "create", source, "sized", "--replace")
    added, saves = [], []
    for _ in range(rounds):
        ramet("exec", source, "--", "sh", "-c", "head -c 10M /dev/urandom >/dev/shm/data")
        start = time.perf_counter()
        snapshot = json.loads(ramet("snapshot", "create", source, "sized", "--replace", "--json"))
        saves.append(time.perf_counter() - start)
        added.append(snapshot["added_bytes"])
    ramet("rm", source)
    loads = [first_load_seconds("sized") for _ in range(rounds)]
    return (
        f"| {memory} | {snapshot['memory_used_bytes'] / MIB:.0f} | {max(added) / MIB:.1f} "
        f"| {1000 * statistics.median(saves):.0f} | {1000 * statistics.median(loads):.0f} |"
    )
