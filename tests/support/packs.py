"""Reads and writes the store's packs, by the layout that docs/snapshots.md gives."""

import ctypes
import sqlite3
import struct
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

ENTRY, FOOTER, MAGIC = struct.Struct(">32sIII"), struct.Struct(">I8s"), b"rametpk2"

ZSTD = ctypes.CDLL("libzstd.so.1")
ZSTD.ZSTD_decompress.argtypes = [ctypes.c_char_p, ctypes.c_size_t] * 2
ZSTD.ZSTD_decompress.restype = ctypes.c_size_t


class Place(NamedTuple):
    pack: Path
    offset: int
    length: int
    size: int

    def read(self) -> bytes:
        with self.pack.open("rb") as file:
            file.seek(self.offset)
            stored = file.read(self.length)
        if self.length == self.size:
            return stored
        data = ctypes.create_string_buffer(self.size)
        if ZSTD.ZSTD_decompress(data, self.size, stored, self.length) != self.size:
            raise ValueError(f"{self} is damaged")
        return data.raw

    def damage(self, _: object = None) -> None:
        """Inverts 16 bytes in the object's middle. It takes an argument for harness.changed."""
        with self.pack.open("r+b") as file:
            file.seek(self.offset + self.length // 2)
            inverted = bytes(byte ^ 0xFF for byte in file.read(min(16, self.length // 2)))
            file.seek(self.offset + self.length // 2)
            file.write(inverted)


def places(home: Path) -> dict[str, Place]:
    """Where each object is, by its digest."""
    query = "SELECT digest, name, start, length, size FROM objects JOIN packs ON packs.id = pack"
    with closing(sqlite3.connect(home / "index.db")) as index:
        rows = index.execute(query).fetchall()
    return {digest.hex(): Place(home / "packs" / name.hex(), *rest) for digest, name, *rest in rows}


def chunks(index: bytes) -> Iterator[tuple[int, int, str]]:
    """The window, the mask and the digest of each record of a memory index."""
    for window, mask, digest in struct.iter_unpack(">II32s", index):
        yield window, mask, digest.hex()


def table(pack: bytes) -> dict[str, tuple[int, int]]:
    """The offset and the length of each object, by its digest."""
    count, _ = FOOTER.unpack(pack[-FOOTER.size :])
    entries = ENTRY.iter_unpack(pack[-FOOTER.size - count * ENTRY.size : -FOOTER.size])
    return {digest.hex(): (offset, length) for digest, offset, length, _ in entries}


def pack_of(objects: Mapping[str, bytes]) -> bytes:
    body, entries = b"", b""
    for digest, data in objects.items():
        entries += ENTRY.pack(bytes.fromhex(digest), len(body), len(data), len(data))
        body += data
    return body + entries + FOOTER.pack(len(objects), MAGIC)
