#!/usr/bin/python3
"""Runs in a VMM's place, and prints what it could reach. The test fills in the constants."""

import fcntl
import os
import socket
import stat
import sys
from contextlib import suppress

TARGETS = {}
PROGRAM = ""


def reopen_a_descriptor_for_writing():
    for fd in range(3, 64):
        with suppress(OSError):
            # Firecracker's own disk, which it is meant to write, comes with O_PATH.
            read_only = fcntl.fcntl(fd, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_PATH) == os.O_RDONLY
            if read_only and stat.S_ISREG(os.fstat(fd).st_mode):
                with suppress(OSError):
                    os.fchmod(fd, 0o600)
                return os.open(f"/proc/self/fd/{fd}", os.O_WRONLY)
    raise PermissionError


ATTEMPTS = {
    "key": lambda: os.open(TARGETS["key"], os.O_RDONLY),
    "snapshot": lambda: os.open(TARGETS["manifest"], os.O_WRONLY),
    "descriptor": reopen_a_descriptor_for_writing,
    "daemon": lambda: socket.socket(socket.AF_UNIX).connect(TARGETS["daemon"]),
    "network": lambda: socket.socket().connect(("127.0.0.1", TARGETS["port"])),
    "sandbox": lambda: os.kill(TARGETS["vmm"], 0),
    "memory": lambda: os.open(f"/proc/{TARGETS['vmm']}/maps", os.O_RDONLY),
    "variable": lambda: os.environ["SECRET"],
}


def succeeds(attempt):
    try:
        attempt()
    except (OSError, KeyError):
        return False
    return True


def babble():
    """Answers each connection to QEMU's monitor or Firecracker's API with nonsense."""
    if "--api-sock" in sys.argv:
        listener = socket.create_server("api.sock", family=socket.AF_UNIX)
    else:
        listener = socket.socket(fileno=3)
        listener.setblocking(True)
    while True:
        with suppress(OSError):
            listener.accept()[0].sendall(b"\x1b[2J\xff nonsense\r\n" * 500_000)


if "--version" in sys.argv:
    print("QEMU emulator version 9.0.0\nFirecracker v9.0.0")
elif "--snapshot-version" in sys.argv:
    os.execv(PROGRAM, sys.argv)
elif "help" in sys.argv:
    print("/nonexistent")
elif TARGETS:
    sys.exit(f"reached [{' '.join(name for name in ATTEMPTS if succeeds(ATTEMPTS[name]))}]")
else:
    babble()
