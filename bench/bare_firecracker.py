"""The baseline on Firecracker."""

import json
import os
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from agent import Agent
from bare import format_disk, warm_up

# As in src/vmm/firecracker/fc_config.c.
BOOT_ARGUMENTS = (
    "console=ttyS0 panic=-1 reboot=k no_timer_check pci=off swiotlb=noforce i8042.noaux "
    "i8042.nokbd tsc=nowatchdog RAMET_VSOCK=1 quiet"
)
AGENT_PORT = 700


def connect(path: Path) -> socket.socket:
    deadline = time.monotonic() + 120
    connection = socket.socket(socket.AF_UNIX)
    while connection.connect_ex(str(path)):
        if time.monotonic() > deadline:
            raise RuntimeError(f"nothing listens on {path}")
        time.sleep(0.0005)
    connection.settimeout(600)
    return connection


class FirecrackerVm:
    """Runs in the folder of its disk, so that the saved paths suit each."""

    agent: Agent

    def __init__(self, program: str, disk: Path) -> None:
        self.folder = disk.parent
        self.process = subprocess.Popen(
            [program, "--api-sock", "api.sock", "--level", "Error"],
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
        )
        self.api = connect(self.folder / "api.sock")

    def call(self, request: str, **members: Any) -> None:
        body = json.dumps(members)
        self.api.sendall(
            f"{request} HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        if not (answer := self.api.recv(4096)).startswith(b"HTTP/1.1 204"):
            raise RuntimeError(f"{request}: {answer!r}")

    def reach_agent(self) -> None:
        while True:
            connection = connect(self.folder / "vsock.sock")
            connection.sendall(f"CONNECT {AGENT_PORT}\n".encode())
            if connection.recv(64):
                self.agent = Agent(connection)
                return
            time.sleep(0.1)

    def save(self, state: Path, memory: int) -> None:
        path = f"/proc/{os.getpid()}/fd/{memory}"
        self.call("PATCH /vm", state="Paused")
        self.call("PUT /snapshot/create", snapshot_path=str(state), mem_file_path=path)

    def full_save_seconds(self) -> float:
        with open(os.memfd_create("save"), "wb") as file:
            start = time.perf_counter()
            self.save(self.folder / "state", file.fileno())
            seconds = time.perf_counter() - start
        self.call("PATCH /vm", state="Resumed")
        return seconds

    def close(self) -> None:
        self.process.kill()
        self.process.wait()


class FirecrackerTemplate:
    """Boots the kernel and the initramfs that were recorded in `folder`, and saves the guest."""

    def __init__(self, program: str, folder: Path, image: Path) -> None:
        self.program = program
        self.folder = folder
        self.memory = os.memfd_create("template")
        self.base = format_disk(folder / "disk")
        vm = FirecrackerVm(program, self.base)
        try:
            vm.call("PUT /machine-config", vcpu_count=2, mem_size_mib=1024)
            vm.call(
                "PUT /boot-source",
                kernel_image_path="kernel",
                initrd_path="initramfs",
                boot_args=BOOT_ARGUMENTS,
            )
            for name, path in (("image", str(image)), ("disk", "disk")):
                drive = {"drive_id": name, "path_on_host": path, "is_read_only": name == "image"}
                vm.call(f"PUT /drives/{name}", is_root_device=False, **drive)
            vm.call("PUT /vsock", guest_cid=3, uds_path="vsock.sock")
            vm.call("PUT /actions", action_type="InstanceStart")
            vm.reach_agent()
            warm_up(vm.agent)
            vm.save(folder / "state", self.memory)
        finally:
            vm.close()

    def new_disk(self) -> Path:
        disk = Path(tempfile.mkdtemp(dir=self.folder)) / "disk"
        subprocess.run(["cp", "--reflink=auto", self.base, disk], check=True)
        return disk

    def restore(self, disk: Path) -> FirecrackerVm:
        vm = FirecrackerVm(self.program, disk)
        memory = {"backend_type": "File", "backend_path": f"/proc/{os.getpid()}/fd/{self.memory}"}
        state = str(self.folder / "state")
        vm.call("PUT /snapshot/load", snapshot_path=state, mem_backend=memory, resume_vm=True)
        vm.reach_agent()
        vm.agent.hello()
        return vm
