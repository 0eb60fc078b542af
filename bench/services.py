"""Forking a compose stack, and building a Dockerfile again."""

import os
import tempfile
from functools import partial
from pathlib import Path

import stack
from driver import Row, create, in_turn, ramet
from images import registry
from starts import seconds_of

DOCKERFILE = """FROM base
COPY app.py .
RUN python3 -m venv --without-pip venv && venv/bin/python app.py
"""


def time_fork(parent: str) -> float:
    children = []

    def fork() -> None:
        children.append(ramet("fork", parent).strip())
        stack.ask(ramet, children[0], "rows")

    seconds = seconds_of(fork)
    ramet("rm", *children)
    return seconds


def time_start() -> float:
    sandboxes = []

    def start() -> None:
        sandboxes.append(create("--from", "pulled"))
        stack.start(ramet, sandboxes[0])

    seconds = seconds_of(start)
    ramet("rm", *sandboxes)
    return seconds


def measure_stack(folder: Path, rounds: int) -> Row:
    """The baseline starts from a snapshot in which the engine runs and has the images."""
    ramet("setup", "--docker")
    with tempfile.TemporaryDirectory(dir=folder) as name, registry(Path(name)) as address:
        stack.publish(address, {"user": stack.NOBODY} if os.geteuid() == 0 else {})
        parent = create("--from", "docker", "--allow", address)
        stack.pull(ramet, parent, address.rpartition(":")[2])
    ramet("snapshot", "create", parent, "pulled")
    stack.start(ramet, parent)

    work = "Fork of a compose stack, until it answers"
    row = in_turn(work, 0.1, rounds, partial(time_fork, parent), time_start)
    ramet("rm", parent)
    ramet("snapshot", "rm", "pulled")
    return row


def measure_dockerfile(folder: Path, rounds: int) -> Row:
    with tempfile.TemporaryDirectory(dir=folder) as context:
        Path(context, "Dockerfile").write_text(DOCKERFILE)
        Path(context, "app.py").write_text("print('hello')\n")
        build = partial(ramet, "build", "-t", "built", context)
        row = in_turn(
            "Unchanged rebuild of a Dockerfile",
            0.05,
            rounds,
            partial(seconds_of, build),
            partial(seconds_of, partial(build, "--no-cache")),
        )
    ramet("image", "rm", "built")
    return row
