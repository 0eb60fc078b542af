"""Downloads from the host's loopback: beside QEMU's own networking, and through a broker."""

import os
import socket
import socketserver
import ssl
import subprocess
import threading
from contextlib import closing
from pathlib import Path

from bare import Template
from driver import Row, create, daemon_pid, home, in_turn, ramet
from starts import MIB, seconds_of

SIZE_MIB = 100
BLOCK = os.urandom(MIB)


class Download(socketserver.BaseRequestHandler):
    request: socket.socket

    def handle(self) -> None:
        self.request.recv(4096)
        self.request.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (SIZE_MIB * MIB))
        for _ in range(SIZE_MIB):
            self.request.sendall(BLOCK)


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


def measure_broker(folder: Path, rounds: int) -> Row:
    """Both guests fetch the same HTTPS URL. The target is 0.7 of the direct download's speed."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    make = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    make += ["-nodes", "-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"]
    subprocess.run([*make, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    (folder / "secret").write_text(os.urandom(20).hex())
    settings = (home() / "config.ini").read_text()

    with socketserver.TCPServer(("127.0.0.1", 0), Download) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        port = server.server_address[1]
        url = f"https://localhost:{port}"
        (home() / "config.ini").write_text(
            f"""{settings}[broker files]
            upstream = {url}
            source = file:{folder}/secret
            header = Authorization: Bearer {{}}
            methods = GET
            paths = /*
            ca_file = {certificate}"""
        )
        ramet("shutdown")
        brokered = create("--network", "none", "--broker", "files")
        direct = create("--allow", f"127.0.0.1:{port}", "--copy-in", f"{certificate}:/tmp/ca.pem")

        def download(sandbox: str, by_way_of: str, authority: str) -> float:
            options = ("--connect-to", f"::{by_way_of}:", "--cacert", authority)
            curl = ("curl", "-fsSo", "/dev/null", *options, url)
            return seconds_of(lambda: ramet("exec", sandbox, "--", *curl))

        row = in_turn(
            f"HTTPS download of {SIZE_MIB} MiB through a broker, beside a direct one",
            1.42,
            rounds,
            lambda: download(brokered, "ramet.internal", "/run/ramet/tls/authority.pem"),
            lambda: download(direct, "host.ramet.internal", "/tmp/ca.pem"),
        )
        (home() / "config.ini").write_text(settings)
        server.shutdown()
    return row
