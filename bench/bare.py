"""The baseline: QEMU on its own, with ramet's virtual hardware, kernel, agent and image.

It saves and restores as QEMU's manual describes for VM templates. Nothing is frozen, checked or
resealed, the memory file is already in the page cache, and each disk is made before timing starts.
"""

import json
import os
import socket
import struct
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

HARDWARE_OPTIONS = {"-machine", "-accel", "-cpu", "-smp", "-m", "-device", "-serial", "-mon"}
OP_HELLO, OP_START, OP_READ, REPLY_OK = 1, 32, 33, 0x80


class Monitor:
    """A QMP client that keeps the events it passes."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self.reader = connection.makefile("rb")
        self.events: list[dict[str, Any]] = []
        self.reader.readline()
        self.call("qmp_capabilities")

    def call(self, command: str, fds: Sequence[int] = (), **arguments: Any) -> Any:
        named = {name.replace("_", "-"): value for name, value in arguments.items()}
        request = json.dumps({"execute": command, "arguments": named})
        socket.send_fds(self.socket, [request.encode()], fds)
        while "event" in (message := json.loads(self.reader.readline())):
            self.events.append(message)
        if "error" in message:
            raise RuntimeError(f"{command}: {message['error']}")
        return message["return"]

    def await_event(self, name: str, **data: str) -> float:
        """Returns the time, by QEMU's clock in seconds, of the next such event."""
        while True:
            event = self.events.pop(0) if self.events else json.loads(self.reader.readline())
            if event["event"] == "MIGRATION" and event["data"]["status"] == "failed":
                raise RuntimeError("the migration failed")
            if event["event"] == name and data.items() <= event.get("data", {}).items():
                stamp = event["timestamp"]
                return float(stamp["seconds"] + stamp["microseconds"] / 1e6)

    def migrate(self, command: str, file: int, *capabilities: str) -> float:
        enabled = [{"capability": name, "state": True} for name in ("events", *capabilities)]
        self.call("migrate-set-capabilities", capabilities=enabled)
        self.call("getfd", [file], fdname="state")
        self.call(command, uri="fd:state")
        return self.await_event("MIGRATION", status="completed")


def text(value: str) -> bytes:
    return struct.pack(">I", len(value) + 1) + value.encode() + b"\0"


class Agent:
    """Just enough of the guest agent's protocol to run a command."""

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
        ended, status = struct.unpack(">II", self.receive()[-8:])
        if not ended or status:
            raise RuntimeError(f"{argv} failed")


class Vm:
    def __init__(self, argv: Sequence[str]) -> None:
        pairs = {name: socket.socketpair() for name in ("qmp", "agent")}
        theirs = [pair[1].fileno() for pair in pairs.values()]
        channels = ["-chardev", "null,id=console"]
        for name, fd in zip(pairs, theirs, strict=True):
            channels += ["-chardev", f"socket,id={name},fd={fd}"]
        self.process = subprocess.Popen([*argv, *channels], pass_fds=theirs)
        for pair in pairs.values():
            pair[0].settimeout(120)
            pair[1].close()
        self.monitor = Monitor(pairs["qmp"][0])
        self.agent = Agent(pairs["agent"][0])

    def full_save_seconds(self) -> float:
        """How long the vCPUs are stopped for a save to memory, with no bandwidth limit."""
        self.monitor.call("migrate-set-parameters", max_bandwidth=1 << 40)
        with open(os.memfd_create("save"), "wb") as file:
            self.monitor.call("stop")
            stopped = self.monitor.await_event("STOP")
            seconds = self.monitor.migrate("migrate", file.fileno()) - stopped
        while self.monitor.call("query-status")["status"] != "postmigrate":
            time.sleep(0.001)
        self.monitor.call("cont")
        return seconds

    def close(self) -> None:
        self.process.kill()
        self.process.wait()


class Template:
    """Boots a guest as `recorded`, the arguments of a cold boot by ramet, and saves it."""

    def __init__(self, folder: Path, recorded: Sequence[str], image: Path) -> None:
        pairs = list(zip(recorded, recorded[1:], strict=False))
        options = dict(pairs)
        self.folder = folder
        self.disks = 0
        self.memory = os.memfd_create("template")
        self.size = options["-m"].removesuffix("B")
        self.common = ["qemu-system-x86_64", "-nodefaults", "-no-user-config", "-display", "none"]
        self.common += [word for pair in pairs if pair[0] in HARDWARE_OPTIONS for word in pair]
        shared = f"driver=file,node-name=image,read-only=on,drop-cache=off,filename={image}"
        self.common += ["-blockdev", shared]

        self.base = folder / "disk.raw"
        with self.base.open("wb") as disk:
            disk.truncate(10 << 30)
        lazy = "lazy_itable_init=1,lazy_journal_init=1"
        subprocess.run(["/sbin/mke2fs", "-q", "-t", "ext4", "-E", lazy, self.base], check=True)

        boot = ["-kernel", f"{folder}/kernel", "-initrd", f"{folder}/initramfs"]
        vm = Vm([*self.argv(self.base, "raw", "on"), *boot, "-append", options["-append"]])
        try:
            vm.agent.hello()
            vm.agent.run("/bin/sh", "-c", "true")
            vm.agent.run("true")
            vm.monitor.call("stop")
            with (folder / "state").open("wb") as state:
                vm.monitor.migrate("migrate", state.fileno(), "x-ignore-shared")
        finally:
            vm.close()

    def argv(self, disk: Path, kind: str, share: str) -> list[str]:
        memory = f"size={self.size},mem-path=/proc/{os.getpid()}/fd/{self.memory},share={share}"
        layer = f"driver={kind},node-name=layer1,file.driver=file,file.filename={disk}"
        return [
            *self.common,
            *("-object", f"memory-backend-file,id=ram,{memory}"),
            *("-blockdev", f"{layer},cache.no-flush=on,file.drop-cache=off"),
        ]

    def new_disk(self) -> Path:
        self.disks += 1
        disk = self.folder / f"disk{self.disks}.qcow2"
        create = ["qemu-img", "create", "-q", "-f", "qcow2", "-F", "raw", "-b", str(self.base)]
        subprocess.run([*create, disk], check=True)
        return disk

    def restore(self, disk: Path) -> Vm:
        vm = Vm([*self.argv(disk, "qcow2", "off"), "-incoming", "defer"])
        with (self.folder / "state").open("rb") as state:
            vm.monitor.migrate("migrate-incoming", state.fileno(), "x-ignore-shared")
        vm.monitor.call("cont")
        vm.agent.hello()
        return vm
