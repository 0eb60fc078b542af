"""What the baselines have in common: a VMM on its own, with ramet's kernel, agent and image.

Each saves and restores as its VMM's manual describes. Nothing is jailed, frozen, checked or
resealed, the memory file is already in the page cache, and each disk is made before timing starts.
"""

import subprocess
from pathlib import Path
from typing import Protocol

from agent import Agent


class Vm(Protocol):
    agent: Agent
    process: subprocess.Popen[bytes]

    def full_save_seconds(self) -> float:
        """From the request to stop until all of the guest has been saved to memory."""

    def close(self) -> None: ...


class Template(Protocol):
    def new_disk(self) -> Path: ...

    def restore(self, disk: Path) -> Vm: ...


def format_disk(path: Path) -> Path:
    with path.open("wb") as disk:
        disk.truncate(10 << 30)
    lazy = "lazy_itable_init=1,lazy_journal_init=1"
    subprocess.run(["/sbin/mke2fs", "-q", "-t", "ext4", "-E", lazy, path], check=True)
    return path


def warm_up(agent: Agent) -> None:
    agent.hello()
    agent.run("/bin/sh", "-c", "true")
    agent.run("true")
