"""Just enough of the guest agent's protocol to run a command."""

import os
import socket
import struct

from protocol import OP_HELLO, OP_READ, OP_START, REPLY_OK, frame, sized, start_payload


class Agent:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self.reader = connection.makefile("rb")

    def send(self, op: int, payload: bytes) -> None:
        self.socket.sendall(frame(op, 1, payload))

    def receive(self) -> bytes:
        kind, _, size = struct.unpack(">BII", self.reader.read(9))
        payload = self.reader.read(size + 1)[:-1]
        if kind != REPLY_OK:
            raise RuntimeError(f"the agent refused: {payload!r}")
        return payload

    def hello(self) -> None:
        nonce = os.urandom(16)
        self.send(OP_HELLO, sized(nonce) + b"\1")
        if self.reader.read(len(nonce)) != nonce:
            raise RuntimeError("the agent is out of step")
        self.receive()

    def run(self, *argv: str) -> None:
        """Runs a command that prints nothing and succeeds."""
        self.send(OP_START, start_payload(os.urandom(8), "user", "/home/user", list(argv)))
        self.send(OP_READ, self.receive() + struct.pack(">IQQQI", 0, 0, 0, 0, 120 * 1024))
        ended, status = struct.unpack(">II", self.receive()[-12:-4])
        if not ended or status:
            raise RuntimeError(f"{argv} failed")
