"""E2B's Python SDK: a command's cost, and the daemon's memory under streams and large files."""

import http.client
import json
import os
import struct
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from bare import Template
from driver import Row, create, daemon_pid, in_turn, ramet
from e2b import Sandbox
from starts import MIB, seconds_of

STREAMS = 500


def connect(*options: str) -> Sandbox:
    os.environ.update(json.loads(ramet("env", "--json")))
    return Sandbox.connect(create("--network", "none", *options))


def restart_daemon() -> int:
    """So that its peak is that of what follows. Returns its pid."""
    ramet("shutdown")
    ramet("ls")
    return daemon_pid()


def peak_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def measure_commands(template: Template, rounds: int) -> Iterator[Row]:
    with connect() as sandbox, closing(template.restore(template.new_disk())) as vm:
        for shell in (("/bin/bash", "-l", "-c"), ("/bin/sh", "-c")):
            yield in_turn(
                f"`{' '.join(shell)} true` through the SDK",
                1.3,
                rounds,
                partial(seconds_of, partial(sandbox.commands.run, "true", shell=shell)),
                partial(seconds_of, partial(vm.agent.run, *shell, "true")),
            )


def streams_peak(script: str) -> float:
    """With a command for each stream, whose client reads the first event and no more."""
    message = json.dumps({"process": {"cmd": "sh", "args": ["-c", script]}}).encode()
    with connect("--memory", "2G") as sandbox, ExitStack() as streams:
        pid = restart_daemon()
        headers = {
            "e2b-sandbox-id": sandbox.sandbox_id,
            "x-access-token": str(sandbox._envd_access_token),
        }
        for _ in range(STREAMS):
            connection = http.client.HTTPConnection(urlsplit(os.environ["E2B_API_URL"]).netloc)
            streams.callback(connection.close)
            body = struct.pack(">BI", 0, len(message)) + message
            connection.request("POST", "/process.Process/Start", body, headers)
            response = streams.enter_context(connection.getresponse())
            if b'"start"' not in response.read(25):
                raise RuntimeError("a command did not start")
        time.sleep(5)
        peak = peak_mib(pid)
    return peak


def file_costs(size_mib: int) -> tuple[float, str]:
    block = os.urandom(MIB)
    with connect("--memory", "128M") as sandbox, tempfile.TemporaryFile() as file:
        pid = restart_daemon()
        file.writelines(block for _ in range(size_mib))
        file.seek(0)
        up = seconds_of(lambda: sandbox.files.write("large", file))
        start = time.perf_counter()
        if sum(map(len, sandbox.files.read("large", format="stream"))) != size_mib * MIB:
            raise RuntimeError("the file came back with another size")
        down = time.perf_counter() - start
        return peak_mib(pid), f"in at {size_mib / up:.0f} MiB/s and out at {size_mib / down:.0f}"


def memory_rows() -> Iterator[str]:
    yield f"| Nothing | {peak_mib(restart_daemon()):.0f} | |"
    for work, script in (
        ("that are silent", "exec sleep 1000"),
        ("with 1 MiB each that nobody reads", "head -c 1M /dev/zero; exec sleep 1000"),
    ):
        yield f"| {STREAMS} streams {work} | {streams_peak(script):.0f} | 100 MiB |"
    for size_mib in (100, 1000):
        peak, speeds = file_costs(size_mib)
        yield f"| A file of {size_mib} MiB and a guest of 128 MiB, {speeds} | {peak:.0f} | flat |"
