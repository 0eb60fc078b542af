"""Runs ramet, and pairs its times with a baseline's."""

import http.client
import json
import os
import socket
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
RAMET = os.environ.get("RAMET", str(HERE.parent / "build/ramet"))


def home() -> Path:
    return Path(os.environ["RAMET_HOME"])


@dataclass
class Row:
    work: str
    target: float
    ramet: list[float]
    bare: list[float]
    typical: Callable[[list[float]], float] = statistics.median
    unit: str = "ms"  # for which the values are seconds

    @property
    def ratio(self) -> float:
        return self.typical(self.ramet) / self.typical(self.bare)


def ramet(*arguments: str) -> str:
    done = subprocess.run([RAMET, *arguments], check=False, stdout=subprocess.PIPE, text=True)
    if done.returncode:  # with --json, the error is on standard output
        raise RuntimeError(f"{arguments} ended with {done.returncode}: {done.stdout}")
    return done.stdout


@contextmanager
def daemon(**environment: str) -> Iterator[None]:
    """A daemon that has this environment, and that takes its sandboxes with it."""
    subprocess.run([RAMET, "ls", "-q"], check=True, env=os.environ | environment)
    try:
        yield
    finally:
        ramet("shutdown", "--kill")


def create(*options: str) -> str:
    return str(json.loads(ramet("create", "--json", *options))["id"])


def in_turn(
    work: str, target: float, rounds: int, ours: Callable[[], float], bare: Callable[[], float]
) -> Row:
    """The first round of each warms the host's caches, and is not counted."""
    pairs = [(ours(), bare()) for _ in range(rounds + 1)][1:]
    return Row(work, target, [pair[0] for pair in pairs], [pair[1] for pair in pairs])


def daemon_pid() -> int:
    return int(json.loads(ramet("version", "--json"))["daemon"]["pid"])


def cpu_seconds(pid: int) -> float:
    """Of all the process's threads. The number is what clock_getcpuclockid(3) returns."""
    return time.clock_gettime(~pid << 3 | 2)


def spares(method: str = "GET") -> dict[str, int]:
    connection = http.client.HTTPConnection("ramet")
    connection.sock = socket.socket(socket.AF_UNIX)
    with closing(connection):
        connection.sock.connect(str(home() / "daemon.sock"))
        connection.request(method, "/ramet/v1/pool/spares")
        return dict(json.load(connection.getresponse()))


def settle() -> None:
    """Waits out the teardown and the refills, which would otherwise slow the baseline."""
    time.sleep(0.1)
    while any(
        one["ready"] < one["target"]
        for one in (spares(), *json.loads(ramet("pool", "ls", "--json")))
    ):
        time.sleep(0.1)
