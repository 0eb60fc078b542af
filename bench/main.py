"""Measures ramet and its baselines in turn, for the tables and the chart of docs/performance.md."""

import argparse
import json
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from bare import Template
from bare_firecracker import FirecrackerTemplate
from bare_qemu import QemuTemplate
from cli import measure_cli
from clients import measure_commands, memory_rows
from costs import measure_bytes, measure_daemon_cpu
from density import measure_resumed_children, measure_returned_blocks, measure_returned_memory
from diffs import measure_diffs
from disks import measure_disk
from driver import HERE, RAMET, Row, create, daemon, home, ramet
from forks import measure_forks, measure_stop
from history import measure_history
from images import import_memory_rows, measure_import, measure_rebuild, measure_uploads
from large import measure_idle, measure_large
from network import measure_broker, measure_download
from nodes import measure_cluster
from polling import measure_polling
from report import HEADER, chart, table_line
from rotation import measure_rotation
from runtimes import measure_runtimes
from services import measure_dockerfile, measure_stack
from sharing import crowd_row, measure_layers, measure_readers
from starts import measure_loads, measure_runs, size_costs
from store import measure_format, measure_later_saves, measure_scale
from trials import measure_harbor, measure_rollback
from wakeups import measure_wakeups

SETTINGS = "[pool]\nready = 0\n[builds]\nnetwork = none\n[images]\nmirror = 127.0.0.1:9\n"
BACKEND_PARTS = [
    "fork",
    "fork16",
    "fork100",
    "rollback",
    "stop",
    "run",
    "large",
    "idle",
    "wakeups",
    "download",
    "bytes",
    "disk",
    "returned",
    "discard",
    "resumed",
    "readers",
    "crowd",
]
ALL_PARTS = [
    *BACKEND_PARTS,
    "broker",
    "cli",
    "cpu",
    "stats",
    "diff",
    "sdk",
    "history",
    "load",
    "resave",
    "scale",
    "format",
    "runtimes",
    "import",
    "layers",
    "rotation",
    "rebuild",
    "dockerfile",
    "stack",
    "harbor",
    "cluster",
    "sizes",
    "memory",
]


def chosen_vmm() -> tuple[str, str]:
    """Its name and its program."""
    doctor = subprocess.run([RAMET, "doctor", "--json"], check=False, stdout=subprocess.PIPE)
    checks = json.loads(doctor.stdout)["checks"]  # it fails before the setup
    [vmm] = (one["detail"] for one in checks if one["name"] == "vmm")
    name, program = re.findall(r"^(\w+) \S+ at ([^,]+)", vmm)[0]
    return name, program


def record_template(folder: Path) -> Template:
    """The recorder needs the folder, so the jail is off for this alone."""
    with daemon():
        ramet("setup")
        name, program = chosen_vmm()
    recorder = {f"RAMET_{name.upper()}": str(HERE / "recording-vmm.sh"), "BENCH_VMM": program}

    (home() / "config.ini").write_text(f"{SETTINGS}[jail]\nenabled = false\n")
    with daemon(**recorder, BENCH_FOLDER=str(folder)):
        ramet("rm", create())
    (home() / "config.ini").write_text(SETTINGS)
    [base] = json.loads(ramet("image", "ls", "--json"))
    ramet("shutdown")
    image = home() / "images" / base["digest"]
    if name == "QEMU":
        return QemuTemplate(program, folder, image)
    return FirecrackerTemplate(program, folder, image)


def backends() -> list[str]:
    """The one that RAMET_VMM names, or all that this host can run. QEMU is last."""
    if os.environ.get("RAMET_VMM", "auto") != "auto":
        return [os.environ["RAMET_VMM"]]
    with daemon():
        return list(dict.fromkeys([chosen_vmm()[0].lower(), "qemu"]))


def parts(folder: Path, template: Template, rounds: int) -> dict[str, Callable[[], Iterable[Row]]]:
    one, many = (0.9, 0.9) if isinstance(template, QemuTemplate) else (1.2, 1.0)
    return {
        "fork": lambda: [measure_forks(template, 1, one, 4 * rounds)],
        "fork16": lambda: [measure_forks(template, 16, many, rounds)],
        "fork100": lambda: [measure_forks(template, 100, many, max(1, rounds // 2))],
        "disk": lambda: measure_disk(template, rounds),
        "returned": measure_returned_memory,
        "discard": measure_returned_blocks,
        "resumed": measure_resumed_children,
        "readers": lambda: measure_readers(folder),
        "bytes": lambda: measure_bytes(rounds),
        "cpu": lambda: [measure_daemon_cpu(folder, 4 * rounds)],
        "diff": lambda: measure_diffs(folder, rounds),
        "stats": lambda: measure_polling(2 * rounds),
        "rollback": lambda: [measure_rollback(4 * rounds)],
        "stop": lambda: [measure_stop(template, 2 * rounds)],
        "run": lambda: measure_runs(template, 4 * rounds),
        "large": lambda: measure_large(2 * rounds),
        "idle": lambda: [measure_idle(template)],
        "wakeups": lambda: measure_wakeups(template),
        "download": lambda: (
            [measure_download(template, rounds)] if isinstance(template, QemuTemplate) else []
        ),
        "broker": lambda: [measure_broker(folder, rounds)],
        "cli": lambda: measure_cli(6 * rounds),
        "sdk": lambda: measure_commands(template, 6 * rounds),
        "history": lambda: measure_history(folder, 120 * rounds),
        "load": lambda: measure_loads(folder, template, rounds),
        "resave": lambda: measure_later_saves(rounds),
        "scale": lambda: measure_scale(folder, rounds),
        "format": lambda: measure_format(folder, rounds),
        "runtimes": lambda: measure_runtimes(rounds),
        "import": lambda: [measure_import(folder, rounds), measure_uploads(folder, rounds)],
        "layers": lambda: measure_layers(folder),
        "rotation": lambda: measure_rotation(folder, 200, rounds),
        "rebuild": lambda: [measure_rebuild(folder, max(1, rounds // 2))],
        "dockerfile": lambda: [measure_dockerfile(folder, max(1, rounds // 2))],
        "stack": lambda: [measure_stack(folder, max(1, rounds // 2))],
        "harbor": lambda: [measure_harbor(folder)],
        "cluster": lambda: measure_cluster(rounds),
    }


def print_ratios(folder: Path, wanted: list[str], rounds: int) -> list[Row]:
    template = record_template(folder)
    rows = []
    print(HEADER)
    for name, measure in parts(folder, template, rounds).items():
        if name in wanted:
            with daemon():
                for row in measure():
                    rows.append(row)
                    print(table_line(row), flush=True)
    return rows


def print_sizes() -> None:
    print("\n| Guest | In use, MiB | Stored after 10 MiB of change, MiB | Save, ms | Load, ms |")
    with daemon():
        print("|---|---|---|---|---|", *(size_costs(size, 3) for size in ("256M", "3G")), sep="\n")


def print_memory(folder: Path) -> None:
    print("\n| Work | The daemon's peak, MiB | Target |\n|---|---|---|")
    with daemon():
        for row in chain(memory_rows(), import_memory_rows(folder)):
            print(row, flush=True)


def print_crowd(folder: Path) -> None:
    print("\n| Idle sandboxes | Images | Held for each, MiB | Page cache for all, MiB |")
    with daemon():
        print("|---|---|---|---|", crowd_row(folder), sep="\n")


def describe_host() -> str:
    [model, *_] = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / (1 << 30)
    return f"{os.cpu_count()} cores of {model}, {memory:.0f} GiB, Linux {os.uname().release}"


@contextmanager
def new_home() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="ramet-bench-") as folder:
        os.environ["RAMET_HOME"] = f"{folder}/home"
        yield Path(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=ALL_PARTS, default=ALL_PARTS, metavar="PART")
    parser.add_argument("--backend-only", action="store_true", help="only what depends on the VMM")
    parser.add_argument("--charts", type=Path, default=Path(RAMET).parent, help="a folder for them")
    options = parser.parse_args()

    os.environ.pop("RAMET_URL", None)
    with new_home():
        vmms = backends()
    for vmm in vmms:
        everything = vmm == vmms[-1] and not options.backend_only
        wanted = [part for part in options.only if everything or part in BACKEND_PARTS]
        os.environ["RAMET_VMM"] = vmm
        print(f"\n{vmm}, on {describe_host()}\n")
        with new_home() as folder:
            rows = print_ratios(folder, wanted, options.rounds)
            (options.charts / f"performance-{vmm}.svg").write_text(chart(vmm, rows))
            if "sizes" in wanted:
                print_sizes()
            if "crowd" in wanted:
                print_crowd(folder)
            if "memory" in wanted:
                print_memory(folder)


if __name__ == "__main__":
    main()
