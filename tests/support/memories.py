"""A guest's memory as the host's kernel sees it."""

import os
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any


def descriptors(pid: int) -> dict[Path, str]:
    """What each descriptor of a process leads to."""
    found = {}
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            found[link] = os.readlink(link)
    return found


def disk_servers(pid: int) -> list[int]:
    """A jailed VMM has one."""
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def memory_files(*pids: int) -> list[Path]:
    links = (item for pid in pids for item in descriptors(pid).items())
    return [link for link, target in links if "ramet-memory" in target]


def held_files(*pids: int) -> dict[int, int]:
    """The bytes in each memory file that they have open, by inode. A spare VMM's is empty."""
    files = {}
    for link in memory_files(*pids):
        with suppress(FileNotFoundError):
            files[link.stat().st_ino] = link.stat().st_blocks * 512
    return {inode: size for inode, size in files.items() if size}


def file_has(path: Path, text: bytes) -> bool:
    """Skips the file's holes."""
    with path.open("rb") as file, suppress(OSError):
        fd, end = file.fileno(), 0
        while True:
            start = os.lseek(fd, end, os.SEEK_DATA)
            end = os.lseek(fd, start, os.SEEK_HOLE)
            if text in os.pread(fd, end - start, start):
                return True
    return False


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
    """`files` are the segments of its image, and `own` the bytes that it has changed."""
    pid = ramet.inspect(sandbox)["vmm_pid"]
    return SimpleNamespace(pid=pid, files=held_files(pid, *disk_servers(pid)), own=own_bytes(pid))
