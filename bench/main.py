"""Measures ramet and its baselines in turn, and prints the tables of docs/performance.md."""

import argparse
import os
import statistics
import tempfile
from pathlib import Path

from bare import Template
from driver import HERE, Row, create, daemon, home, in_turn, ramet
from forks import measure_forks, stopped_for_fork, stopped_for_save
from runtimes import measure_runtimes
from starts import measure_loads, measure_runs, size_costs


def record_template(folder: Path) -> Template:
    ramet("rm", create())
    image = next((home() / "images").iterdir())
    return Template(folder, (folder / "arguments").read_text().splitlines(), image)


def measure(folder: Path, rounds: int) -> list[Row]:
    with daemon():
        ramet("setup")
    (home() / "config.ini").write_text("[pool]\nready = 0\n")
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
            *measure_runs(template, 2 * rounds),
            *measure_loads(folder, rounds),
            *measure_runtimes(rounds),
        ]


def summary(seconds: list[float]) -> str:
    ms = [1000 * value for value in seconds]
    return f"{statistics.median(ms):.0f} ({min(ms):.0f} to {max(ms):.0f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds

    with tempfile.TemporaryDirectory(prefix="ramet-bench-") as folder:
        os.environ.pop("RAMET_URL", None)
        os.environ["RAMET_HOME"] = f"{folder}/home"
        rows = measure(Path(folder), rounds)
        with daemon():
            sizes = [size_costs(memory, 3) for memory in ("256M", "3G")]

    print("| Work | ramet, ms | Baseline, ms | Ratio | Target |\n|---|---|---|---|---|")
    for row in rows:
        verdict = "" if row.ratio <= row.target else " (missed)"
        print(
            f"| {row.work} | {summary(row.ramet)} | {summary(row.bare)} "
            f"| {row.ratio:.2f}x | {row.target}x{verdict} |"
        )
    print("\n| Guest | In use, MiB | Stored after 10 MiB of change, MiB | Save, ms | Load, ms |")
    print("|---|---|---|---|---|", *sizes, sep="\n")


if __name__ == "__main__":
    main()
