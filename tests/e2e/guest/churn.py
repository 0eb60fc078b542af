"""Allocates, writes and frees without end, and checks all that it keeps. Logs each round."""

import mmap
import os
import random
import time
import zlib
from pathlib import Path

MIB = 1 << 20
noise = os.urandom(MIB)
choices = random.Random(1)
blocks, files = [], []
print("ready", flush=True)
for round_ in range(1 << 30):
    data = round_.to_bytes(8, "little") + noise[8:]
    block = mmap.mmap(-1, 12 * MIB, flags=mmap.MAP_PRIVATE)
    assert block[:MIB] == bytes(MIB)
    for _ in range(12):
        block.write(data)
    blocks.append((block, zlib.crc32(block)))
    with open(f"file{round_}", "wb") as file:
        file.write(data * 6)
        file.flush()
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    files.append((Path(file.name), data))
    if len(blocks) > 3:
        block, checksum = blocks.pop(choices.randrange(3))
        assert zlib.crc32(block) == checksum
        block.close()
        path, data = files.pop(choices.randrange(3))
        assert path.read_bytes() == data * 6
        path.unlink()
    with open("rounds", "a") as log:
        print(round_, file=log)
    time.sleep(0.1)
