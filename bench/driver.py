"""Runs ramet, and pairs its times with a baseline's."""

import json
import os
import statistics
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
    return subprocess.run([RAMET, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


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
