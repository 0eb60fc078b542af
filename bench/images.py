"""Importing a container image, uploading to a volume, and building a template again."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path

from clients import peak_mib, restart_daemon
from driver import Row, home, in_turn, ramet
from e2b import Template, Volume
from starts import MIB, seconds_of

DATA_MIB = 100


def tool(*argv: str | Path) -> None:
    subprocess.run(argv, check=True, stdout=subprocess.DEVNULL)


def skopeo(source: str, target: str) -> None:
    plain = ("--src-tls-verify=false", "--dest-tls-verify=false")
    tool("skopeo", "--insecure-policy", "copy", *plain, source, target)


@contextmanager
def registry(folder: Path) -> Iterator[str]:
    storage = {"filesystem": {"rootdirectory": str(folder / "storage")}}
    config = {"version": "0.1", "storage": storage, "http": {"addr": "127.0.0.1:0"}}
    (folder / "registry.yml").write_text(json.dumps(config))
    log = folder / "registry.log"
    command = ["docker-registry", "serve", str(folder / "registry.yml")]
    with log.open("w") as out, subprocess.Popen(command, stdout=out, stderr=out) as server:
        try:
            while "listening on" not in log.read_text():
                if server.poll() is not None:
                    raise RuntimeError(f"the registry has ended: {log.read_text()}")
                time.sleep(0.05)
            yield log.read_text().split("listening on ")[1].split('"')[0]
        finally:
            server.kill()


def publish(folder: Path, reference: str, data_mib: int) -> None:
    """The base image's files in one layer, and random data in another."""
    [base] = (one for one in json.loads(ramet("image", "ls", "--json")) if one["name"] == "base")
    with tempfile.TemporaryDirectory(dir=folder) as name:
        work = Path(name)
        image = f"{work}/layout:one"
        with (work / "base.tar").open("wb") as out:
            subprocess.run(["sqfs2tar", home() / "images" / base["digest"]], stdout=out, check=True)
        with (work / "data").open("wb") as out:
            out.writelines(os.urandom(MIB) for _ in range(data_mib))
        tool("tar", "-C", work, "-cf", work / "data.tar", "data")
        tool("umoci", "init", "--layout", work / "layout")
        tool("umoci", "new", "--image", image)
        for layer in ("base.tar", "data.tar"):
            tool("umoci", "raw", "add-layer", "--image", image, work / layer)
        skopeo(f"oci:{image}", f"docker://{reference}")


def time_import(reference: str) -> float:
    seconds = seconds_of(partial(ramet, "image", "import", reference, "--name", "measured"))
    ramet("image", "rm", "measured")
    ramet("gc", "--cache")
    return seconds


def time_tools(folder: Path, reference: str) -> float:
    work = Path(tempfile.mkdtemp(dir=folder))
    image = f"{work}/layout:one"
    rootless = ["--rootless"] if os.geteuid() else []
    copy = seconds_of(partial(skopeo, f"docker://{reference}", f"oci:{image}"))
    unpack = seconds_of(partial(tool, "umoci", "unpack", *rootless, "--image", image, work / "to"))
    shutil.rmtree(work)
    return copy + unpack


def measure_import(folder: Path, rounds: int) -> Row:
    with tempfile.TemporaryDirectory(dir=folder) as name, registry(Path(name)) as address:
        reference = f"{address}/measured"
        publish(Path(name), reference, DATA_MIB)
        return in_turn(
            "Import of an image from a registry",
            1.0,
            rounds,
            partial(time_import, reference),
            partial(time_tools, Path(name), reference),
        )


def import_memory_rows(folder: Path) -> Iterator[str]:
    with tempfile.TemporaryDirectory(dir=folder) as name, registry(Path(name)) as address:
        for data_mib in (DATA_MIB, 3500):
            reference = f"{address}/measured:{data_mib}"
            publish(Path(name), reference, data_mib)
            pid = restart_daemon()
            time_import(reference)
            yield f"| Import of `base` with {data_mib} MiB more | {peak_mib(pid):.0f} | flat |"


def measure_uploads(folder: Path, rounds: int) -> Row:
    os.environ.update(json.loads(ramet("env", "--json")))
    numbers = count()
    with tempfile.TemporaryDirectory(dir=folder) as name:
        for number in range(20_000):
            Path(name, str(number)).touch()
            if number == 500:
                ramet("volume", "create", "small", "--from", name)
        ramet("volume", "create", "large", "--from", name)

    def upload(volume: Volume) -> None:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda _: volume.write_file(f"/new/{next(numbers)}", "new"), range(100)))

    large, small = (
        partial(seconds_of, partial(upload, Volume.connect(name))) for name in ("large", "small")
    )
    row = in_turn("100 uploads to a volume of 20,000 files", 1.2, rounds, large, small)
    ramet("volume", "rm", "large")
    ramet("volume", "rm", "small")
    return row


def measure_rebuild(folder: Path, rounds: int) -> Row:
    os.environ.update(json.loads(ramet("env", "--json")))
    (folder / "app.py").write_text("print('hello')\n")

    def build(skip_cache: bool) -> float:
        # A new one each time, since the SDK remembers skip_cache in it.
        template = (
            Template(file_context_path=folder)
            .from_base_image()
            .copy("app.py", "app.py")
            .run_cmd("python3 -m venv --without-pip venv && venv/bin/python app.py")
            .set_start_cmd("python3 -m http.server 8000", "curl -so /dev/null 127.0.0.1:8000")
        )
        return seconds_of(partial(Template.build, template, "measured", skip_cache=skip_cache))

    work = "Unchanged rebuild of a template"
    row = in_turn(work, 0.05, rounds, partial(build, False), partial(build, True))
    ramet("snapshot", "rm", "measured")
    return row
