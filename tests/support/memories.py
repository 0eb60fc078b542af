"""A guest's memory as the host's kernel sees it."""

import os
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any


def held_files(pid: int) -> dict[int, int]:
    """The bytes in each memory file that a process has open, by inode. A spare VMM's is empty."""
    files = {}
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            if "ramet-memory" in os.readlink(link):
                files[link.stat().st_ino] = link.stat().st_blocks * 512
    return {inode: size for inode, size in files.items() if size}


def own_bytes(pid: int) -> int:
    """The pages of a VMM's guest that are not its image's."""
    own, in_image = 0, False
    for line in Path(f"/proc/{pid}/smaps").read_text().splitlines():
        name, *fields = line.split()
        if not name.endswith(":"):
            in_image = "ramet-memory" in line
        elif name == "Anonymous:":
            anonymous = int(fields[0]) * 1024
        elif name == "VmFlags:" and (in_image or {"dd", "nh"} <= set(fields)):
            own += anonymous
    return own


def guest_memory(ramet: Any, sandbox: str) -> SimpleNamespace:
    """`files` are the layers of its image, and `own` the bytes that it has changed."""
    pid = ramet.inspect(sandbox)["vmm_pid"]
    return SimpleNamespace(pid=pid, files=held_files(pid), own=own_bytes(pid))
