"""Serves one file on /mnt. Each read waits for a second process, as sshfs waits for ssh.

With the argument `stuck`, a read is never answered.
"""

import ctypes
import errno
import os
import struct
import sys
import time

LOOKUP, FORGET, GETATTR, OPEN, READ, INIT, INTERRUPT = 1, 2, 3, 14, 15, 26, 36
DIRECT_IO = 1

questions, answers = os.pipe(), os.pipe()
if os.fork() == 0:
    while os.read(questions[0], 1):
        time.sleep(0.02)
        os.write(answers[1], b"data")

device = os.open("/dev/fuse", os.O_RDWR)
options = f"fd={device},rootmode=40000,user_id=0,group_id=0".encode()
assert ctypes.CDLL(None).mount(b"test", b"/mnt", b"fuse", 0, options) == 0
print("ready", flush=True)


def attributes(node):
    mode = 0o40755 if node == 1 else 0o100444
    return struct.pack("6Q10I", node, 4, 1, 0, 0, 0, 0, 0, 0, mode, 1, 0, 0, 0, 4096, 0)


def read():
    os.write(questions[1], b"?")
    return os.read(answers[0], 4)


while True:
    _, kind, unique, node = struct.unpack_from("IIQQ", os.read(device, 1 << 20))
    if kind in (FORGET, INTERRUPT) or (kind == READ and sys.argv[1:] == ["stuck"]):
        continue
    replies = {
        INIT: lambda: struct.pack("4I2HI", 7, 22, 0, 0, 0, 0, 4096),
        LOOKUP: lambda: struct.pack("4Q2I", 2, 0, 60, 60, 0, 0) + attributes(2),
        GETATTR: lambda node=node: struct.pack("Q2I", 60, 0, 0) + attributes(node),
        OPEN: lambda: struct.pack("Q2I", 0, DIRECT_IO, 0),
        READ: read,
    }
    body = replies[kind]() if kind in replies else b""
    status = 0 if kind in replies else -errno.ENOSYS
    os.write(device, struct.pack("IiQ", 16 + len(body), status, unique) + body)
