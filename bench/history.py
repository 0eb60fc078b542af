"""What the history adds to a command, and whether a page of it costs more as it grows."""

import http.client
import json
import os
import socket
import sqlite3
import struct
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from driver import Row, create, daemon, home, in_turn, ramet

# Its output fills the tails that are kept, and its variable has to be looked for in them.
COMMAND = {"cmd": "head", "args": ["-c", "4096", "/bin/sh"], "envs": {"TOKEN": "a-secret"}}


def connect() -> http.client.HTTPConnection:
    connection = http.client.HTTPConnection("ramet")
    connection.sock = socket.socket(socket.AF_UNIX)
    connection.sock.connect(str(home() / "daemon.sock"))
    return connection


def call(
    connection: http.client.HTTPConnection,
    path: str,
    body: bytes | None = None,
    headers: dict[str, str] | None = None,
) -> tuple[float, bytes]:
    began = time.perf_counter()
    connection.request("POST" if body else "GET", path, body, headers or {})
    response = connection.getresponse()
    answer = response.read()
    if response.status != 200:
        raise RuntimeError(f"{path}: {answer!r}")
    return time.perf_counter() - began, answer


class Runner:
    """A sandbox of the present home, and a connection that runs commands in it."""

    def __init__(self) -> None:
        sandbox = create("--network", "none")
        self.connection = connect()
        token = json.loads(call(self.connection, f"/sandboxes/{sandbox}")[1])["envdAccessToken"]
        self.headers = {"e2b-sandbox-id": sandbox, "x-access-token": token}

    def run(self) -> float:
        message = json.dumps({"process": COMMAND, "stdin": False}).encode()
        body = struct.pack(">BI", 0, len(message)) + message
        seconds, answer = call(self.connection, "/process.Process/Start", body, self.headers)
        if b'"exitCode":0' not in answer:
            raise RuntimeError(f"the command failed: {answer!r}")
        return seconds


@contextmanager
def in_home(path: Path) -> Iterator[None]:
    before, os.environ["RAMET_HOME"] = os.environ["RAMET_HOME"], str(path)
    try:
        yield
    finally:
        os.environ["RAMET_HOME"] = before


def measure_overhead(folder: Path, rounds: int) -> Row:
    """The baseline is a second daemon, on a copy of the home, whose history is off."""
    other = folder / "without-history"
    ramet("shutdown", "--kill")
    subprocess.run(["cp", "-a", home(), other], check=True)
    with (other / "config.ini").open("a") as settings:
        settings.write("[history]\nenabled = false\n")
    ours = Runner()
    with in_home(other), daemon():
        bare = Runner()
        row = in_turn("A command, with history and without", 1.05, rounds, ours.run, bare.run)
    subprocess.run(["rm", "-rf", other], check=True)
    return row


def with_steps(count: int) -> str:
    """An ended sandbox. To run so many commands would take long, so one's step is repeated."""
    sandbox = create("--network", "none")
    ramet("exec", sandbox, "--", "echo", "a line of output")
    ramet("rm", sandbox)
    ramet("shutdown", "--kill")
    with closing(sqlite3.connect(home() / "history.db")) as database, database:
        database.executemany(
            "INSERT INTO steps SELECT sandbox, ?, kind, segment, bytes, body FROM steps"
            " WHERE sandbox = ? AND step = 2",
            ((step, sandbox) for step in range(4, count + 1)),
        )
    return sandbox


def page_seconds(connection: http.client.HTTPConnection, sandbox: str, before: int) -> float:
    seconds, answer = call(connection, f"/ramet/v1/sandboxes/{sandbox}/history?before={before}")
    if len(json.loads(answer)["steps"]) != 100:
        raise RuntimeError("the page is not full")
    return seconds


def measure_pages(folder: Path, rounds: int) -> Row:
    """Each history is in a home of its own, so that the small one is in a small file too."""
    other = folder / "short-history"
    small = with_steps(1000)
    subprocess.run(["cp", "-a", home(), other], check=True)
    large = with_steps(100_000)
    ramet("ls")
    with closing(connect()) as ours, in_home(other), daemon(), closing(connect()) as bare:
        row = in_turn(
            "A page of 100 steps, of 100,000 and of 1,000",
            1.5,
            rounds,
            partial(page_seconds, ours, large, 50_000),
            partial(page_seconds, bare, small, 500),
        )
    subprocess.run(["rm", "-rf", other], check=True)
    return row


def measure_history(folder: Path, rounds: int) -> Iterator[Row]:
    for measure in (measure_overhead, measure_pages):
        row = measure(folder, rounds)
        in_microseconds = ([1e6 * value for value in values] for values in (row.ramet, row.bare))
        row.ramet, row.bare = in_microseconds
        row.unit = "µs"
        yield row
