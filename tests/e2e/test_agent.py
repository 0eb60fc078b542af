"""What the guest agent does by itself: chains of requests, and samples while it sleeps."""

import os
import socket
import time
from itertools import pairwise

import pytest
from protocol import (
    OP_CHAINED,
    OP_FREEZE,
    OP_HELLO,
    OP_RESEED,
    OP_THAW,
    REPLY_ERROR,
    REPLY_OK,
    REPLY_SKIPPED,
    frame,
    sized,
)


def after_hello(connection, *requests):
    """Chains the requests to a hello. Returns whether that found a freeze, and the reply types."""
    nonce = os.urandom(16)
    chained = (frame(op | OP_CHAINED, 2, payload) for op, payload in requests)
    connection.sendall(frame(OP_HELLO, 1, sized(nonce) + b"\1") + b"".join(chained))
    with connection.makefile("rb") as reader:
        seen = b""
        while not seen.endswith(nonce):
            seen += reader.read(1) or pytest.fail("the agent has gone")
        replies = []
        for _ in range(1 + len(requests)):
            header = reader.read(9)
            replies.append((header[0], reader.read(int.from_bytes(header[5:], "big") + 1)))
    return bool(replies[0][1][4]), [kind for kind, _ in replies[1:]]


@pytest.mark.qemu
def test_a_chain_stops_at_a_failed_step(new_home):
    ramet = new_home()
    sandbox = ramet("create")
    ramet("shutdown")
    good, bad, thaw = (OP_RESEED, sized(os.urandom(64))), (OP_RESEED, sized(b"")), (OP_THAW, b"")
    folder = os.open(ramet.home / "sandboxes" / sandbox, os.O_PATH)
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(60)
        connection.connect(f"/proc/self/fd/{folder}/agent.sock")
        os.close(folder)
        assert after_hello(connection, good) == (False, [REPLY_SKIPPED])
        connection.sendall(frame(OP_FREEZE, 3))
        assert after_hello(connection, bad, good, thaw) == (
            True,
            [REPLY_ERROR, REPLY_SKIPPED, REPLY_SKIPPED],
        )
        assert after_hello(connection, good, thaw) == (True, [REPLY_OK, REPLY_OK])
        assert after_hello(connection) == (False, [])
    assert ramet("exec", sandbox, "--", "echo", "adopted") == "adopted"


@pytest.mark.long
def test_the_samples_of_an_empty_sandbox_have_no_gap(ramet, sandbox):
    time.sleep(17)
    samples = ramet.http("GET", f"/sandboxes/{sandbox}/metrics")[1]
    times = [sample["timestampUnix"] for sample in samples]
    assert len(times) >= 3
    assert all(0 <= later - earlier <= 6 for earlier, later in pairwise(times))
    assert all(0 < sample["memUsed"] < sample["memTotal"] for sample in samples)
