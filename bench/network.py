"""A download from the host's loopback, beside QEMU's own user networking."""

import socket
import socketserver
import threading
from contextlib import closing
from pathlib import Path

from bare import Template
from driver import Row, create, daemon_pid, in_turn, ramet
from starts import MIB, seconds_of

SIZE_MIB = 100


class Download(socketserver.BaseRequestHandler):
    request: socket.socket

    def handle(self) -> None:
        self.request.recv(4096)
        self.request.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (SIZE_MIB * MIB))
        for _ in range(SIZE_MIB):
            self.request.sendall(bytes(MIB))


def private_mib() -> float:
    """Of the one network process that the daemon has."""
    lists = Path(f"/proc/{daemon_pid()}/task").glob("*/children")
    children = (Path("/proc", pid) for one in lists for pid in one.read_text().split())
    [process] = (child for child in children if (child / "comm").read_text() == "ramet-net\n")
    lines = (process / "smaps_rollup").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("Private_")) / 1024


def measure_download(template: Template, rounds: int) -> Row:
    with socketserver.TCPServer(("127.0.0.1", 0), Download) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        port = server.server_address[1]
        curl = ("/usr/bin/curl", "-fso", "/dev/null", f"10.0.2.1:{port}")
        sandbox = create("--allow", f"127.0.0.1:{port}")
        with closing(template.restore(template.new_disk())) as vm:
            row = in_turn(
                f"Download of {SIZE_MIB} MiB",
                1.25,
                rounds,
                lambda: seconds_of(lambda: ramet("exec", sandbox, "--", *curl)),
                lambda: seconds_of(lambda: vm.agent.run(*curl)),
            )
        row.work += f", by a network process of {private_mib():.1f} MiB"
        ramet("rm", sandbox)
        server.shutdown()
    return row
