"""Measures ramet and its baselines in turn, and prints the tables of docs/performance.md."""

import argparse
import json
import os
import re
import tempfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from bare import Template
from bare_firecracker import FirecrackerTemplate
from bare_qemu import QemuTemplate
from clients import measure_commands, memory_rows
from driver import HERE, Row, create, daemon, home, ramet
from forks import disk_copy_costs, measure_forks, measure_stop
from images import import_memory_rows, measure_import, measure_rebuild
from network import measure_download
from runtimes import measure_runtimes
from starts import measure_loads, measure_runs, size_costs

SETTINGS = "[pool]\nready = 0\n[builds]\nnetwork = none\n"


def record_template(folder: Path) -> Template:
    """The recorder needs the folder, so the jail is off for this alone."""
    with daemon():
        ramet("setup")
        [vmm] = (
            one for one in json.loads(ramet("doctor", "--json"))["checks"] if one["name"] == "vmm"
        )
    name, program = re.findall(r"^(\w+) \S+ at ([^,]+)", vmm["detail"])[0]
    os.environ["RAMET_VMM"] = name.lower()
    recorder = {f"RAMET_{name.upper()}": str(HERE / "recording-vmm.sh"), "BENCH_VMM": program}

    (home() / "config.ini").write_text(f"{SETTINGS}[jail]\nenabled = false\n")
    with daemon(**recorder, BENCH_FOLDER=str(folder)):
        ramet("rm", create())
    (home() / "config.ini").write_text(SETTINGS)
    image = next((home() / "images").iterdir())
    if name == "QEMU":
        return QemuTemplate(program, folder, image)
    return FirecrackerTemplate(program, folder, image)


def measure(folder: Path, rounds: int, backend_only: bool) -> Iterator[Row]:
    template = record_template(folder)
    with daemon():
        yield measure_forks(template, 1, 2 * rounds)
        yield measure_forks(template, 16, rounds)
        yield measure_stop(template, rounds)
        yield from measure_runs(template, 2 * rounds)
        if isinstance(template, QemuTemplate):
            yield measure_download(template, rounds)
        if not backend_only:
            yield from measure_commands(template, 6 * rounds)
            yield from measure_loads(folder, rounds)
            yield from measure_runtimes(rounds)
            yield measure_import(folder, rounds)
            yield measure_rebuild(folder, rounds)


def summary(row: Row, seconds: list[float]) -> str:
    ms = [1000 * value for value in seconds]
    return f"{row.typical(ms):.0f} ({min(ms):.0f} to {max(ms):.0f})"


def print_sizes() -> None:
    print("\n| Guest | In use, MiB | Stored after 10 MiB of change, MiB | Save, ms | Load, ms |")
    with daemon():
        print("|---|---|---|---|---|", *(size_costs(size, 3) for size in ("256M", "3G")), sep="\n")


def print_memory(folder: Path) -> None:
    print("\n| Work | The daemon's peak, MiB | Target |\n|---|---|---|")
    with daemon():
        for row in chain(memory_rows(), import_memory_rows(folder)):
            print(row, flush=True)


def print_disk_copies(other_folder: str) -> None:
    print("\n| Copy of a disk | Empty, ms | With 100 MiB, ms |\n|---|---|---|")
    with daemon():
        print(disk_copy_costs(3), flush=True)
    with tempfile.TemporaryDirectory(dir=other_folder) as folder:
        os.environ["RAMET_HOME"] = folder
        (home() / "config.ini").write_text(SETTINGS)
        with daemon():
            ramet("setup")
            print(disk_copy_costs(3))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--backend-only", action="store_true", help="only what depends on the VMM")
    parser.add_argument("--other-folder", default="/dev/shm", help="a home without reflinks")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory(prefix="ramet-bench-") as folder:
        os.environ.pop("RAMET_URL", None)
        os.environ["RAMET_HOME"] = f"{folder}/home"
        print("| Work | ramet, ms | Baseline, ms | Ratio | Target |\n|---|---|---|---|---|")
        for row in measure(Path(folder), options.rounds, options.backend_only):
            verdict = "" if row.ratio <= row.target else " (missed)"
            print(
                f"| {row.work} | {summary(row, row.ramet)} | {summary(row, row.bare)} "
                f"| {row.ratio:.2f}x | {row.target}x{verdict} |",
                flush=True,
            )
        if not options.backend_only:
            print_sizes()
            print_memory(Path(folder))
        if os.environ["RAMET_VMM"] == "firecracker":
            print_disk_copies(options.other_folder)


if __name__ == "__main__":
    main()
