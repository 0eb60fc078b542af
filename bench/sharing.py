"""What images and sandboxes share, in the store and in the host's memory."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from density import files_mib, sh
from driver import RAMET, Row, create, home, ramet
from images import tool
from large import all_pids, held_mib
from starts import MIB, seconds_of

READERS = 8
READ_MIB = 300


def write_random(path: Path, mib: int) -> None:
    with path.open("wb") as out:
        out.writelines(os.urandom(MIB) for _ in range(mib))


@contextmanager
def layout_of(folder: Path, names: list[str], data_mib: int) -> Iterator[Path]:
    """The images share a layer with BusyBox and /data, and each has one with a small file."""
    with tempfile.TemporaryDirectory(dir=folder) as place:
        work, layout = Path(place), Path(place) / "layout"
        (work / "root/bin").mkdir(parents=True)
        tool("cp", shutil.which("busybox") or "busybox", work / "root/bin")
        for applet in ("sh", "true", "dd"):
            os.symlink("busybox", work / "root/bin" / applet)
        write_random(work / "root/data", data_mib)
        tool("tar", "-C", work / "root", "-cf", work / "layer.tar", ".")
        tool("umoci", "init", "--layout", layout)
        tool("umoci", "new", "--image", f"{layout}:shared")
        tool("umoci", "raw", "add-layer", "--image", f"{layout}:shared", work / "layer.tar")
        for name in names:
            (work / "name").write_text(name)
            tool("tar", "-C", work, "-cf", work / "layer.tar", "name")
            image = ("--image", f"{layout}:shared", "--tag", name)
            tool("umoci", "raw", "add-layer", *image, work / "layer.tar")
        yield layout


def import_quietly(source: str, name: str) -> None:
    command = [RAMET, "image", "import", source, "--name", name]
    done = subprocess.run(command, check=False, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)


def import_images(folder: Path, names: list[str], data_mib: int) -> list[float]:
    """Returns the seconds that each took."""
    with layout_of(folder, names, data_mib) as layout:
        return [seconds_of(partial(import_quietly, f"oci:{layout}:{name}", name)) for name in names]


def remove_images(names: list[str]) -> None:
    for name in names:
        ramet("image", "rm", name)
    ramet("gc", "--cache")


def measure_layers(folder: Path) -> Iterator[Row]:
    names = [f"layered{number}" for number in range(40)]
    before = files_mib(home() / "images")
    first, *later = import_images(folder, names, 64)
    stored = files_mib(home() / "images") - before
    distinct = 64 + os.path.getsize(shutil.which("busybox") or "busybox") / MIB
    remove_images(names)
    yield Row("40 images on one layer, beside their layers", 1.2, [stored], [distinct], unit="MiB")
    yield Row("Importing one more of them, beside the first", 0.5, later, [first])


def mapped_mib(pids: list[int]) -> float:
    """Their share of the page cache, through the files that they map."""
    rollups = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids)
    return sum(int(text.split("Pss_File:")[1].split()[0]) for text in rollups) / 1024


def cost_of_reading_mib(path: str, *options: str) -> float:
    sandboxes = [create(*options) for _ in range(READERS)]
    for sandbox in sandboxes:
        sh(sandbox, f"dd if={path} of=/dev/null bs=64k count=1 2>&1")
    before = held_mib(all_pids()) + mapped_mib(all_pids())
    for sandbox in sandboxes:
        sh(sandbox, f"dd if={path} of=/dev/null bs=64k 2>&1")
    after = held_mib(all_pids()) + mapped_mib(all_pids())
    ramet("rm", *sandboxes)
    return after - before


def measure_readers(folder: Path) -> Iterator[Row]:
    import_images(folder, ["read"], READ_MIB)
    cost = cost_of_reading_mib("/data", "--from", "read")
    yield Row("8 sandboxes read 300 MiB of an image", 1.3, [cost], [READ_MIB], unit="MiB")

    with tempfile.TemporaryDirectory(dir=folder) as place:
        write_random(Path(place) / "data", READ_MIB)
        ramet("volume", "create", "read", "--from", place)
    cost = cost_of_reading_mib("/v/data", "-v", "read:/v:ro")
    yield Row("The same of a read-only volume", 1.3, [cost], [READ_MIB], unit="MiB")
    ramet("volume", "rm", "read")
    remove_images(["read"])


def crowd_row(folder: Path, images: int = 30, each: int = 10) -> str:
    """All that the daemon and its VMMs hold, for each of many idle sandboxes."""
    names = [f"crowd{number}" for number in range(images)]
    import_images(folder, names, 64)
    sandboxes = [create("--from", name, "--memory", "256M") for name in names for _ in range(each)]
    for sandbox in sandboxes:
        sh(sandbox, "true")
    time.sleep(10)
    pids = all_pids()
    held, mapped = held_mib(pids), mapped_mib(pids)
    running = [one for one in json.loads(ramet("ls", "--json")) if one["state"] == "running"]
    ramet("rm", *sandboxes)
    remove_images(names)
    return f"| {len(running)} | {images} | {held / len(running):.1f} | {mapped:.0f} |"
