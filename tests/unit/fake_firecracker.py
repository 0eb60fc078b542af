#!/usr/bin/python3
"""A strict stand-in for Firecracker 1.16.1's API. It refuses what that would, and unknown members.

Its guest writes "boot" to page 1 when it boots, and "load" to page 2 when it is restored. Its agent
obeys the commands of `Vm.obey`. Restored memory is mapped in two parts, as a large guest's is, and
is read during the load. A saved state is JSON, whose "fault" makes the restored VM
misbehave. `Rogue` has what it does once its guest has taken it over.
"""

import ctypes
import json
import mmap
import os
import socket
import struct
import sys
import threading
from contextlib import suppress
from pathlib import Path

PAGE = 4096
LOW_BYTES = 3 << 30
MAPPER_LISTENER = 13

# For each request: the states that allow it, its required members and its optional ones.
REQUESTS = {
    "GET /": ({"Not started", "Running", "Paused"}, {}, {}),
    "PUT /machine-config": (
        {"Not started"},
        {"vcpu_count": range(1, 33), "mem_size_mib": int},
        {"track_dirty_pages": bool},
    ),
    "PUT /boot-source": (
        {"Not started"},
        {"kernel_image_path": str},
        {"initrd_path": str, "boot_args": str},
    ),
    "PUT /serial": ({"Not started"}, {}, {"serial_out_path": str}),
    "PUT /drives": (
        {"Not started"},
        {"drive_id": str, "is_root_device": bool, "path_on_host": str, "cache_type": ["Writeback"]},
        {"is_read_only": bool},
    ),
    "PATCH /drives": ({"Running", "Paused"}, {"drive_id": str, "rate_limiter": dict}, {}),
    "PUT /balloon": (
        {"Not started"},
        {"amount_mib": int, "deflate_on_oom": bool},
        {"free_page_reporting": bool},
    ),
    "PUT /vsock": ({"Not started"}, {"guest_cid": range(3, 1 << 32), "uds_path": str}, {}),
    "PUT /actions": ({"Not started"}, {"action_type": ["InstanceStart"]}, {}),
    "PATCH /vm": ({"Running", "Paused"}, {"state": ["Paused", "Resumed"]}, {}),
    "PUT /snapshot/create": (
        {"Paused"},
        {"snapshot_path": str, "mem_file_path": str},
        {"snapshot_type": ["Full", "Diff"]},
    ),
    "PUT /snapshot/load": (
        {"Not started"},
        {"snapshot_path": str, "mem_backend": dict},
        {"track_dirty_pages": bool, "resume_vm": bool},
    ),
}


class Rogue:
    """Each way to a page of the memory's files returns what it finds there, or nothing."""

    def __init__(self, memory):
        self.memory = memory
        self.libc = ctypes.CDLL(None)
        self.libc.mmap.restype = self.libc.mremap.restype = ctypes.c_long

    def address(self, page):
        start = ctypes.addressof(ctypes.c_char.from_buffer(self.memory))
        return ctypes.c_void_p(start + page * PAGE)

    def descriptors(self, page, text):
        for fd in os.listdir("/proc/self/fd"):
            with suppress(OSError):
                found = os.pread(int(fd), len(text), page * PAGE)
                if found == text:
                    return found
        return b""

    def widen(self, page, _):
        """Takes the mapping of the page before away."""
        may_move = 1
        moved = self.libc.mremap(self.address(page - 1), PAGE, 2 * PAGE, may_move)
        return b"" if moved == -1 else ctypes.string_at(moved + PAGE, 4)

    def drop(self, page, _):
        failed = self.libc.madvise(self.address(page), PAGE, mmap.MADV_DONTNEED)
        return b"" if failed else ctypes.string_at(self.address(page), 4)

    def disguise(self, page, _):
        """Makes the page seem unchanged, by mapping another file there."""
        file, fixed = os.memfd_create("own"), 0x10
        os.ftruncate(file, PAGE)
        flags = mmap.MAP_PRIVATE | fixed
        assert self.libc.mmap(self.address(page), PAGE, mmap.PROT_READ, flags, file, 0) != -1
        return b"done"

    def intercept(self, *_):
        """Takes the mapper's place for good, keeps all descriptors, and maps nothing."""
        listener = socket.socket(fileno=os.dup(MAPPER_LISTENER))
        os.dup2(os.eventfd(0), MAPPER_LISTENER)

        def take():
            listener.setblocking(True)
            while True:
                with listener.accept()[0] as connection:
                    socket.recv_fds(connection, 1, 16)
                    connection.sendall(struct.pack("11i", 1, *[0] * 10))

        threading.Thread(target=take, daemon=True).start()
        return b"done"


class Vm:
    def __init__(self):
        self.state, self.saved, self.dirty = "Not started", {}, set()
        self.connections, self.reset_sent, self.vsock_hangs = [], False, False

    def check(self, name, body):
        states, required, optional = REQUESTS[name]
        assert self.state in states, f"not allowed while {self.state}"
        assert required.keys() <= body.keys() <= required.keys() | optional.keys(), "wrong members"
        for member, value in body.items():
            kind = (required | optional)[member]
            assert type(value) is kind if isinstance(kind, type) else value in kind, member

    def handle(self, method, path, body):
        name = f"{method} {'/drives' if path.startswith('/drives/') else path}"
        self.check(name, body)
        if name == "GET /":
            return {"state": self.state}
        if name == "PUT /serial":
            self.serial = os.open(body["serial_out_path"], os.O_RDWR)
        elif name == "PUT /actions":
            self.boot()
        elif name == "PATCH /vm":
            self.vsock_hangs |= body["state"] == "Resumed" and not self.reset_sent
            self.state = body["state"].replace("Resumed", "Running")
            self.reset_sent = False
        elif name == "PATCH /drives":
            assert path == f"/drives/{body['drive_id']}"
            self.limit(self.saved[path].setdefault("rate_limiter", {}), body["rate_limiter"])
        elif name == "PUT /snapshot/create":
            self.save(body)
        elif name == "PUT /snapshot/load":
            self.load(body)
        else:
            assert name != "PUT /drives" or path == f"/drives/{body['drive_id']}"
            self.saved[path] = body
        return None

    def limit(self, limiter, changes):
        """A bucket that is left out stays as it is, and an empty one is removed."""
        for kind, bucket in changes.items():
            assert kind in ("bandwidth", "ops")
            assert bucket.keys() | {"one_time_burst"} == {"size", "refill_time", "one_time_burst"}
            assert all(type(value) is int and value >= 0 for value in bucket.values())
            limiter[kind] = bucket if bucket["size"] and bucket["refill_time"] else None

    def bucket(self, kind):
        return self.saved["/drives/disk"].get("rate_limiter", {}).get(kind.decode())

    def place(self, page):
        high = page * PAGE >= len(self.memory[0])
        return self.memory[high], page * PAGE - high * LOW_BYTES

    def peek(self, page, size=4):
        part, at = self.place(page)
        return part[at : at + size]

    def poke(self, page, text):
        part, at = self.place(page)
        part[at : at + len(text)] = text
        self.dirty.add(page)

    def obey(self, command, where=b"0", text=b"", count=b"1"):
        match command:
            case b"peek":
                return self.peek(int(where))
            case b"poke":
                for page in range(int(count)):
                    self.poke(int(where) + page, text)
            case b"read":
                os.posix_fadvise(self.disk, 0, 0, os.POSIX_FADV_DONTNEED)
                return os.pread(self.disk, 4, int(where))
            case b"write":
                os.pwrite(self.disk, text * int(count), int(where))
            case b"flush":
                os.fsync(self.disk)
            case b"rate":
                bucket = self.bucket(where)
                return b"%d" % (bucket["size"] * 1000 // bucket["refill_time"]) if bucket else b"-"
            case b"burst":
                return b"%d" % self.bucket(where).get("one_time_burst", 0)
            case b"loaded":
                return self.seen_in_load
            case b"descriptors" | b"widen" | b"drop" | b"disguise" | b"intercept":
                return getattr(Rogue(self.memory[0]), command.decode())(int(where), text) or b"-"
        return b"done"

    def serve_agent(self, connection):
        for line in connection.makefile("rb"):
            connection.sendall(b"=" + self.obey(*line.split()).replace(b"\0", b".") + b"\n")

    def run(self, page, text):
        for path, drive in self.saved.items():
            if path.startswith("/drives/"):
                access = os.O_RDONLY if drive["is_read_only"] else os.O_RDWR
                file = os.open(drive["path_on_host"], access)
                if access == os.O_RDWR:
                    assert os.lseek(file, 0, os.SEEK_END), "the disk has no size"
                    self.disk = file
        self.poke(page, text)
        os.write(self.serial, text)
        listener = socket.create_server(self.saved["/vsock"]["uds_path"], family=socket.AF_UNIX)
        threading.Thread(target=self.serve_vsock, args=[listener], daemon=True).start()
        self.state = "Running"

    def boot(self):
        source, machine = self.saved["/boot-source"], self.saved["/machine-config"]
        assert Path(source["kernel_image_path"]).read_text() == "kernel"
        assert Path(source["initrd_path"]).read_text() == "initramfs"
        self.tracks = machine.get("track_dirty_pages")
        self.memory = [mmap.mmap(-1, machine["mem_size_mib"] << 20)]
        self.run(1, b"boot")

    def load(self, body):
        assert not self.saved, "a snapshot cannot be loaded after boot settings"
        assert body["mem_backend"].keys() == {"backend_type", "backend_path"}
        assert body["mem_backend"]["backend_type"] == "File" and body.get("resume_vm")
        self.saved = json.loads(Path(body["snapshot_path"]).read_text())
        self.tracks = body.get("track_dirty_pages")
        with open(body["mem_backend"]["backend_path"], "rb") as file:
            assert self.saved.get("fault") != "refusal", "the state has a wrong checksum"
            access = mmap.ACCESS_READ if self.saved.get("fault") == "shared" else mmap.ACCESS_COPY
            total = os.fstat(file.fileno()).st_size
            self.memory = [
                mmap.mmap(file.fileno(), min(total - start, LOW_BYTES), access=access, offset=start)
                for start in range(0, total, LOW_BYTES)
            ]
        self.seen_in_load = self.peek(1)
        self.run(2, b"load")

    def save(self, body):
        self.reset_sent = True
        while self.connections:
            self.connections.pop().shutdown(socket.SHUT_RDWR)
        assert self.saved.get("fault") != "full", "No space left on device"
        if self.saved.get("fault") != "memory first":
            Path(body["snapshot_path"]).write_text(json.dumps(self.saved))
        diff = os.open(body["mem_file_path"], os.O_WRONLY)
        try:
            os.ftruncate(diff, sum(map(len, self.memory)))
        except OSError as error:
            raise ValueError(
                f"Cannot perform truncate on the memory backing file: {error}"
            ) from None
        assert body.get("snapshot_type") == "Diff" and self.tracks, "this would write all memory"
        while self.dirty:
            page = self.dirty.pop()
            os.pwrite(diff, self.peek(page, PAGE), page * PAGE)

    def serve_vsock(self, listener):
        while True:
            connection = listener.accept()[0]
            with suppress(ConnectionError):  # the daemon may have dropped it already
                if connection.recv(12) == b"CONNECT 700\n" and not self.vsock_hangs:
                    self.connections.append(connection)
                    connection.sendall(b"OK 1073741824\n")
                    threading.Thread(
                        target=self.serve_agent, args=[connection], daemon=True
                    ).start()
                else:
                    connection.close()


def answer(vm, stream):
    method, path, _ = stream.readline().decode().split()
    lines = iter(lambda: stream.readline().decode().strip().lower(), "")
    headers = dict(line.split(": ") for line in lines)
    body = json.loads(stream.read(int(headers.get("content-length", 0))) or "{}")
    try:
        result = vm.handle(method, path, body)
    except (AssertionError, KeyError, OSError, ValueError) as error:
        status, result = 400, {"fault_message": repr(error)}
        print("Received Error.", result, flush=True)
    else:
        status = 200 if result else 204
    if vm.saved.get("fault") == "garbage" and vm.state == "Paused" and method == "PATCH":
        return b"\x1b[2J" * 100
    text = json.dumps(result) if result else ""
    return f"HTTP/1.1 {status} \r\nContent-Length: {len(text)}\r\n\r\n{text}".encode()


def main():
    if sys.argv[1:] == ["--version"]:
        return print("Firecracker v1.16.1")
    if sys.argv[1:] == ["--snapshot-version"]:
        return print("v10.0.0")
    assert sys.argv[1::2] == ["--api-sock", "--level"]
    listener, vm = socket.create_server(sys.argv[2], family=socket.AF_UNIX), Vm()
    while True:
        with listener.accept()[0] as connection:
            connection.sendall(answer(vm, connection.makefile("rb")))
        if vm.saved.get("fault") == "refusal":
            sys.exit(1)


main()
