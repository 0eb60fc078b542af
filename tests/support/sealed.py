"""Opens a cluster's data with a cluster key, by the format that docs/cluster.md gives."""

import base64
import ctypes
import json
import os
import subprocess
from collections.abc import Iterator
from typing import Any

from clusters import Site
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from packs import ENTRY, ZSTD

SALT, TAG = 24, 16
RECORDS = ("manifests", "maps", "images", "layers", "kernels")
ZSTD.ZSTD_findFrameCompressedSize.argtypes = [ctypes.c_char_p, ctypes.c_size_t]
ZSTD.ZSTD_findFrameCompressedSize.restype = ctypes.c_size_t


def blake3(data: bytes, *options: str, key: bytes = b"") -> bytes:
    with open(os.memfd_create("data"), "w+b") as file:
        file.write(data)
        file.flush()
        argv = ["b3sum", "--raw", *options, f"/proc/self/fd/{file.fileno()}"]
        return subprocess.check_output(argv, input=key, pass_fds=[file.fileno()])


def expanded(data: bytes) -> Iterator[bytes]:
    """What each zstd frame anywhere in `data` decompresses to."""
    out, at = ctypes.create_string_buffer(2 << 20), -1
    while (at := data.find(b"\x28\xb5\x2f\xfd", at + 1)) >= 0:
        rest = data[at : at + len(out)]
        length = ZSTD.ZSTD_findFrameCompressedSize(rest, len(rest))
        size = ZSTD.ZSTD_decompress(out, len(out), rest, min(length, len(rest)))
        if size <= len(out):
            yield ctypes.string_at(out, size)


def reveals(data: bytes, marker: bytes) -> bool:
    return marker in data or any(marker in frame for frame in expanded(data))


class Key:
    """`folder` is the cluster's in the bucket: empty, or with a slash at its end."""

    def __init__(self, site: Site, secret: str, folder: str = "") -> None:
        self.site, self.secret, self.folder = site, secret, folder
        self.records, self.names = self.derive("records"), self.derive("names")

    def derive(self, use: str) -> bytes:
        return blake3(self.secret.encode(), "--derive-key", f"ramet cluster 1 {use}")

    def path(self, folder: str, digest: str) -> str:
        """Of a record in the bucket."""
        return f"{folder}/{blake3(digest.encode(), '--keyed', key=self.names).hex()}"

    def unseal(self, name: str, sealed: bytes) -> Any:
        key = blake3(sealed[:SALT] + name.encode(), "--keyed", key=self.records)
        body = sealed[SALT + TAG :] + sealed[SALT : SALT + TAG]
        try:
            return json.loads(AESGCM(key).decrypt(bytes(12), body, None))
        except InvalidTag:
            return None

    def record(self, path: str) -> Any:
        return self.unseal(path, self.site.s3("GET", f"/{self.folder}{path}")[1])

    def places(self, manifest: str) -> dict[str, tuple[str, int]]:
        """The pack and the offset of each object of a manifest's memory."""
        places = {}
        for pack in self.record(self.path("maps", manifest))["packs"]:
            path = f"packs/{blake3(pack['key'].encode()).hex()}"
            for digest, offset, _, _ in ENTRY.iter_unpack(base64.b64decode(pack["table"])):
                places[digest.hex()] = path, offset
        return places

    def opened_in_bucket(self) -> set[str]:
        """The folders in which this key opens a record."""
        return {
            folder
            for folder in RECORDS
            for name in self.site.stored(self.folder + folder)
            if self.record(f"{folder}/{name}")
        }

    def opened_in_etcd(self, prefix: str = "/ramet/default/") -> set[str]:
        listing = json.loads(self.site.etcdctl("get", "--prefix", prefix, "-w", "json"))
        pairs = [(base64.b64decode(one["key"]), one["value"]) for one in listing["kvs"]]
        named = {key.decode().removeprefix(prefix): value for key, value in pairs}
        return {
            name
            for name, value in named.items()
            if self.unseal(name, base64.b64decode(value)) is not None
        }
