"""The baseline on QEMU."""

import json
import os
import re
import socket
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from agent import Agent
from bare import format_disk, warm_up

HARDWARE_OPTIONS = {"-machine", "-accel", "-cpu", "-smp", "-m", "-device", "-serial", "-mon"}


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

    def await_migration(self) -> None:
        while True:
            event = self.events.pop(0) if self.events else json.loads(self.reader.readline())
            status = event["data"]["status"] if event["event"] == "MIGRATION" else None
            if status == "failed":
                raise RuntimeError("the migration failed")
            if status == "completed":
                return

    def migrate(self, command: str, file: int, *capabilities: str) -> None:
        enabled = [{"capability": name, "state": True} for name in ("events", *capabilities)]
        self.call("migrate-set-capabilities", capabilities=enabled)
        self.call("getfd", [file], fdname="state")
        self.call(command, uri="fd:state")
        self.await_migration()


class QemuVm:
    def __init__(self, argv: Sequence[str]) -> None:
        pairs = {name: socket.socketpair() for name in ("qmp", "agent")}
        theirs = [pair[1].fileno() for pair in pairs.values()]
        channels = ["-chardev", "null,id=console"]
        for name, fd in zip(pairs, theirs, strict=True):
            channels += ["-chardev", f"socket,id={name},fd={fd}"]
        self.process = subprocess.Popen([*argv, *channels], pass_fds=theirs)
        for pair in pairs.values():
            pair[0].settimeout(600)
            pair[1].close()
        self.monitor = Monitor(pairs["qmp"][0])
        self.agent = Agent(pairs["agent"][0])

    def full_save_seconds(self) -> float:
        self.monitor.call("migrate-set-parameters", max_bandwidth=1 << 40)
        with open(os.memfd_create("save"), "wb") as file:
            start = time.perf_counter()
            self.monitor.call("stop")
            self.monitor.migrate("migrate", file.fileno())
            seconds = time.perf_counter() - start
        while self.monitor.call("query-status")["status"] != "postmigrate":
            time.sleep(0.001)
        self.monitor.call("cont")
        return seconds

    def close(self) -> None:
        self.process.kill()
        self.process.wait()


class QemuTemplate:
    """Boots a guest with the arguments of ramet's that were recorded in `folder`, and saves it."""

    def __init__(self, program: str, folder: Path, image: Path) -> None:
        recorded = (folder / "arguments").read_text().splitlines()
        pairs = list(zip(recorded, recorded[1:], strict=False))
        options = dict(pairs)
        self.folder = folder
        self.disks = 0
        [self.node] = re.findall(r"drive=(layer\d+)", " ".join(recorded))
        self.memory = os.memfd_create("template")
        self.size = options["-m"].removesuffix("B")
        self.common = [program, "-nodefaults", "-no-user-config", "-display", "none"]
        # The baseline needs no disk of modules, so what that disk costs counts against ramet.
        wanted = (pair for pair in pairs if not pair[1].endswith("drive=modules"))
        self.common += [word for pair in wanted if pair[0] in HARDWARE_OPTIONS for word in pair]
        shared = f"driver=file,node-name=image,read-only=on,drop-cache=off,filename={image}"
        self.common += ["-blockdev", shared, "-netdev", "user,id=net,host=10.0.2.1,ipv6=off"]

        self.base = format_disk(folder / "disk.raw")
        boot = ["-kernel", f"{folder}/kernel", "-initrd", f"{folder}/initramfs"]
        vm = QemuVm([*self.argv(self.base, "raw", "on"), *boot, "-append", options["-append"]])
        try:
            warm_up(vm.agent)
            vm.monitor.call("stop")
            with (folder / "state").open("wb") as state:
                vm.monitor.migrate("migrate", state.fileno(), "x-ignore-shared")
        finally:
            vm.close()

    def argv(self, disk: Path, kind: str, share: str) -> list[str]:
        memory = f"size={self.size},mem-path=/proc/{os.getpid()}/fd/{self.memory},share={share}"
        layer = f"driver={kind},node-name={self.node},file.driver=file,file.filename={disk}"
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

    def restore(self, disk: Path) -> QemuVm:
        vm = QemuVm([*self.argv(disk, "qcow2", "off"), "-incoming", "defer"])
        with (self.folder / "state").open("rb") as state:
            vm.monitor.migrate("migrate-incoming", state.fileno(), "x-ignore-shared")
        vm.monitor.call("cont")
        vm.agent.hello()
        return vm
