"""The numbers and frames of the guest agent's protocol, as src/proto/protocol.h defines them."""

import struct

OP_HELLO = 1
OP_FREEZE = 3
OP_THAW = 4
OP_RESEED = 16
OP_CLOCK = 17
OP_HOSTNAME = 19
OP_BOOT_ID = 20
OP_HOOKS = 28
OP_START = 32
OP_READ = 33
OP_RELEASE = 34
OP_CLOSE_STDIN = 36
OP_LIST = 38
OP_NOTE = 40
OP_CURSOR = 41
OP_USAGE = 42
OP_CHAINED = 0x40

REPLY_OK = 0x80
REPLY_ERROR = 0x81
REPLY_SKIPPED = 0x82

MAX_PAYLOAD = 256 * 1024


def u32(number: int) -> bytes:
    return struct.pack(">I", number % 2**32)


def u64(number: int) -> bytes:
    return struct.pack(">Q", number % 2**64)


def sized(data: bytes) -> bytes:
    return u32(len(data)) + data


def text(value: bytes) -> bytes:
    return sized(value + b"\0")


def frame(kind: int, number: int, payload: bytes = b"") -> bytes:
    return bytes([kind]) + u32(number) + sized(payload[:MAX_PAYLOAD]) + b"\xa5"


def first_frame(data: bytes) -> bytes | None:
    """Returns the frame at the start of the data, or None if that frame is not whole yet."""
    size = 10 + int.from_bytes(data[5:9], "big")
    return data[:size] if len(data) >= size else None


def start_payload(key: bytes, user: str, cwd: str, argv: list[str]) -> bytes:
    """The payload of OP_START for a command with no flags, time limit, environment or tag."""
    words = u32(len(argv)) + b"".join(text(word.encode()) for word in argv)
    command = key + bytes(20) + text(user.encode()) + text(cwd.encode()) + words + u32(0)
    return command + u32(0) + u32(0) + text(b"") + u32(0)
