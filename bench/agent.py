"""Just enough of the guest agent's protocol to run a command."""

import os
import socket
import struct

OP_HELLO, OP_START, OP_READ, REPLY_OK = 1, 32, 33, 0x80


def text(value: str) -> bytes:
    return struct.pack(">I", len(value) + 1) + value.encode() + b"\0"


class Agent:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self.reader = connection.makefile("rb")

    def send(self, op: int, payload: bytes) -> None:
        self.socket.sendall(struct.pack(">BII", op, 1, len(payload)) + payload + b"\xa5")

    def receive(self) -> bytes:
        kind, _, size = struct.unpack(">BII", self.reader.read(9))
        payload = self.reader.read(size + 1)[:-1]
        if kind != REPLY_OK:
            raise RuntimeError(f"the agent refused: {payload!r}")
        return payload

    def hello(self) -> None:
        nonce = os.urandom(16)
        self.send(OP_HELLO, struct.pack(">I", len(nonce)) + nonce + b"\1")
        if self.reader.read(len(nonce)) != nonce:
            raise RuntimeError("the agent is out of step")
        self.receive()

    def run(self, *argv: str) -> None:
        """Runs a command that prints nothing and succeeds."""
        words = struct.pack(">I", len(argv)) + b"".join(map(text, argv))
        head = os.urandom(8) + struct.pack(">IQQ", 0, 0, 0) + text("user") + text("/home/user")
        self.send(OP_START, head + words + struct.pack(">I", 0))
        self.send(OP_READ, self.receive() + struct.pack(">IQQQ", 0, 0, 0, 0))
        ended, status = struct.unpack(">II", self.receive()[-12:-4])
        if not ended or status:
            raise RuntimeError(f"{argv} failed")
