"""Draws from each generator on a thread of its own, straight through the first fork.

After each fork it prints, as one JSON line, the first draws that began after it. With `step` the
threads rest across the fork, so that children without the hooks draw from the very same place.
"""

import json
import mmap
import os
import random
import ssl
import struct
import sys
import tempfile
import threading
import time

import numpy as np

KEY_SHARE = 51
generation = mmap.mmap(os.open("/run/ramet/generation", os.O_RDONLY), 8, prot=mmap.PROT_READ)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def client_hello():
    sent = ssl.MemoryBIO()
    try:
        context.wrap_bio(ssl.MemoryBIO(), sent, server_hostname="example").do_handshake()
    except ssl.SSLWantReadError:
        return sent.read()


def key_share():
    hello, at = client_hello(), 43
    for size in (1, 2, 1):  # the session id, the cipher suites, the compression methods
        at += size + int.from_bytes(hello[at : at + size], "big")
    at += 2
    while (header := struct.unpack_from(">HH", hello, at))[0] != KEY_SHARE:
        at += 4 + header[1]
    return hello[at + 4 : at + 4 + header[1]].hex()


def started(draw):
    draw()
    return draw


busy = {
    "random": random.random,
    "Random()": random.Random().random,
    "tempfile": tempfile.mktemp,
    "numpy global": np.random.random,
    "default_rng()": np.random.default_rng().random,
    "RAND_bytes": lambda: ssl.RAND_bytes(16).hex(),
    "ClientHello random": lambda: client_hello()[11:43].hex(),
    "key share": key_share,
}

# These rest across the fork. Those that make two values at a time hold the second.
halves = np.random.default_rng()
sequence = np.random.SeedSequence()
reseeded = random.Random(1)
reseeded.seed()
legacy = np.random.RandomState(1)
legacy.seed()
gauss = random.Random().gauss
idle = {
    "gauss": started(lambda: gauss(0, 1)),
    "RandomState() normal": started(np.random.RandomState().standard_normal),
    "32 bits": started(lambda: int(halves.integers(2**32, dtype=np.uint32))),
    "seed()": reseeded.random,
    "RandomState.seed()": legacy.random,
    "spawned later": lambda: np.random.default_rng(sequence.spawn(1)[0]).random(),
    "jumped": np.random.Generator(np.random.PCG64().jumped()).random,
}
for kind in ("MT19937", "PCG64DXSM", "Philox", "SFC64"):
    idle[kind] = started(np.random.Generator(getattr(np.random, kind)()).random)

for _ in range(500):  # generators that come and go leave the others listed
    random.Random(), np.random.default_rng()

draws = {}
begun = threading.Semaphore(0)


def keep_drawing(name, draw, seen):
    kept = []
    draw()
    begun.release()
    while "step" in sys.argv and generation[:] == seen:
        time.sleep(0.2)
    while len(kept) < 3:
        forked = generation[:] != seen
        value = draw()
        if forked:
            kept.append(value)
    draws[name] = kept


seen = generation[:]
threads = [threading.Thread(target=keep_drawing, args=(*item, seen)) for item in busy.items()]
for thread in threads:
    thread.start()
    begun.acquire()
print("ready", flush=True)
for thread in threads:
    thread.join()

while True:
    seen = generation[:]
    draws |= {name: [draw()] for name, draw in idle.items()}
    print(json.dumps(draws), flush=True)
    while generation[:] == seen:
        time.sleep(0.2)
    draws = {name: [draw()] for name, draw in busy.items()}
