"""A cluster in network namespaces with no route out: etcd, S3 and nodes on one bridge."""

import base64
import json
import os
import re
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

HUB = "10.88.0.1"
ETCD = f"http://{HUB}:2379"
PLAIN_HTTP = "tls = proxy\n"
BUCKET = f"http://{HUB}:8333/ramet"
API_PORT = 7070
CREDENTIALS = {"AWS_ACCESS_KEY_ID": "ramet", "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16)}


def wait_for(check: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + 120
    while not check():
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.1)


def program(name: str) -> str:
    if not (path := shutil.which(name)):
        raise FileNotFoundError(f"{name} is missing; run: make cluster-tools")
    return path


class Namespace:
    """`prefix` runs a command there as the namespace's owner, and `own` as whoever calls."""

    def __init__(self, pid: int, address: str) -> None:
        self.pid, self.address = pid, address
        self.prefix = ["nsenter", "--preserve-credentials", "-U", "-n", "-t", str(pid)]
        self.own = ["nsenter", "-n", "-t", str(pid)] if os.geteuid() == 0 else self.prefix


class Server:
    """One that can be stopped, and started again on its data."""

    def __init__(self, argv: list[str], log: Path, is_up: Callable[[], object]) -> None:
        self.argv, self.log, self.is_up = argv, log, is_up
        self.process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        with self.log.open("ab") as log:
            self.process = process = subprocess.Popen(self.argv, stdout=log, stderr=log, cwd="/")
        wait_for(lambda: process.poll() is not None or self.is_up(), self.log.name)
        if process.poll() is not None:
            raise RuntimeError(self.log.read_text()[-3000:])

    def stop(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    @contextmanager
    def down(self) -> Iterator[None]:
        self.stop()
        try:
            yield
        finally:
            self.start()

    @contextmanager
    def silent(self) -> Iterator[None]:
        """It accepts connections, and answers none."""
        if self.process:
            self.process.send_signal(signal.SIGSTOP)
            try:
                yield
            finally:
                self.process.send_signal(signal.SIGCONT)


class Site(ExitStack):
    """`user` holds Popen's arguments for who owns the namespaces."""

    def __init__(self, user: dict[str, Any]) -> None:
        super().__init__()
        self.user = user
        self.key = secrets.token_hex(32)
        self.hosts = 0
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="ramet-site-")))
        self.hub = Namespace(self.hold("unshare", "-rn"), HUB)
        # Without an address of its own, a bridge takes that of a port, and changes it as they come.
        self.ip(self.hub, "link set lo up", "link add hub address 02:00:00:00:00:01 type bridge")
        self.ip(self.hub, "link set hub up", f"addr add {HUB}/24 dev hub")

    def hold(self, *argv: str) -> int:
        process = subprocess.Popen(
            [*argv, "sh", "-c", "echo; cat"],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd="/", **self.user,
        )  # fmt: skip
        self.enter_context(process)
        if not (process.stdout and process.stdout.readline()):
            raise RuntimeError(f"{argv} failed")
        return process.pid

    def ip(self, where: Namespace, *commands: str) -> None:
        script = "\n".join(commands).encode()
        argv = [*where.prefix, "/bin/ip", "-batch", "-"]
        subprocess.run(argv, input=script, check=True, cwd="/", **self.user)

    def add_host(self) -> Namespace:
        self.hosts += 1
        host = Namespace(self.hold(*self.hub.prefix, "unshare", "-n"), f"10.88.0.{10 + self.hosts}")
        wire = f"to{host.pid}"
        self.ip(self.hub, f"link add {wire} type veth peer name eth0 netns {host.pid}")
        self.ip(self.hub, f"link set {wire} master hub up")
        self.ip(host, "link set lo up", f"addr add {host.address}/24 dev eth0", "link set eth0 up")
        return host

    @contextmanager
    def cut_off(self, host: Namespace) -> Iterator[None]:
        """Its packets vanish, and it is not told."""
        self.ip(self.hub, f"link set to{host.pid} nomaster")
        try:
            yield
        finally:
            self.ip(self.hub, f"link set to{host.pid} master hub")

    def curl(self, *arguments: str, body: bytes | None = None) -> tuple[int, bytes]:
        """From the hub. The status is 0 if nothing answered."""
        sending = ["--data-binary", "@-"] if body is not None else []
        argv = ["curl", "-s", "--noproxy", "*", "-m", "60", "-w", "%{http_code}", *sending]
        done = subprocess.run(
            [*self.hub.own, *argv, *arguments],
            input=body or b"",
            stdout=subprocess.PIPE,
            check=False,
        )
        return int(done.stdout[-3:]), done.stdout[:-3]

    def etcdctl(self, *arguments: str, given: bytes = b"", url: str = ETCD) -> bytes:
        argv = [*self.hub.own, "etcdctl", f"--endpoints={url}", *arguments]
        environment = {"ETCDCTL_API": "3", "PATH": "/usr/bin:/bin"}
        return subprocess.check_output(argv, input=given, env=environment)

    def back_up(self, cluster: str) -> dict[bytes, bytes]:
        """A cluster's values in etcd, without those that a lease would end."""
        listing = json.loads(self.etcdctl("get", "--prefix", f"/ramet/{cluster}/", "-w", "json"))
        kept = (pair for pair in listing["kvs"] if not pair.get("lease"))
        return {base64.b64decode(pair["key"]): base64.b64decode(pair["value"]) for pair in kept}

    def restore(self, cluster: str, backup: dict[bytes, bytes]) -> None:
        self.etcdctl("del", "--prefix", f"/ramet/{cluster}/")
        for key, value in backup.items():
            self.etcdctl("put", key.decode(), given=value)

    def s3(self, method: str, path: str, body: bytes | None = None) -> tuple[int, bytes]:
        login = ["--aws-sigv4", "aws:amz:us-east-1:s3", "-u", ":".join(CREDENTIALS.values())]
        headers = ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "-H", "Content-Type: text/plain"]
        return self.curl("-X", method, *login, *headers, BUCKET + path, body=body)

    def stored(self, folder: str) -> set[str]:
        """The names in one of the bucket's folders."""
        names: list[str] = []
        prefix = quote(f"{folder}/", safe="")
        while True:
            after = f"&start-after={prefix}{quote(names[-1], safe='')}" if names else ""
            page = self.s3("GET", f"?list-type=2&prefix={prefix}{after}")[1].decode()
            names += re.findall(f"<Key>{folder}/([^<]*)</Key>", page)
            if "<IsTruncated>true" not in page:
                return set(names)

    def serve(self, name: str, argv: list[str], is_up: Callable[[], object]) -> Server:
        server = Server([*self.hub.own, *argv], self.folder / f"{name}.log", is_up)
        self.callback(server.stop)
        server.start()
        return server

    def start_etcd(self) -> Server:
        # In memory, so that a node's sync of the disk cannot hold up the leases.
        data = self.enter_context(tempfile.TemporaryDirectory(prefix="ramet-etcd-", dir="/dev/shm"))
        urls = [f"--listen-client-urls={ETCD}", f"--advertise-client-urls={ETCD}"]
        argv = [program("etcd"), f"--data-dir={data}", "--listen-peer-urls=http://127.0.0.1:2380"]
        return self.serve("etcd", [*argv, *urls], lambda: b"true" in self.curl(f"{ETCD}/health")[1])

    def start_s3(self) -> Server:
        keys = dict(zip(("accessKey", "secretKey"), CREDENTIALS.values(), strict=True))
        identity = {
            "name": "ramet",
            "credentials": [keys],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        (self.folder / "s3").mkdir()
        argv = [program("weed"), "server", f"-dir={self.folder}/s3", f"-ip={HUB}", "-s3"]
        argv += [
            f"-s3.config={self.folder}/s3.json",
            "-master.volumeSizeLimitMB=1024",
            "-volume.max=32",
        ]
        argv += ["-master.telemetry=false", "-master.peers=none", "-volume.minFreeSpace=0"]
        argv += [f"-{part}localSocket={self.folder}/{part}sock" for part in ("filer.", "s3.")]
        # SeaweedFS names sockets in /tmp after these ports, so two sites must not share them.
        for index, part in enumerate(("master", "volume", "filer", "s3")):
            port = 20000 + self.hub.pid % 3000 * 4 + index
            argv.append(f"-{part}.port.grpc={port}")
            self.callback(Path(f"/tmp/seaweedfs-{part}-grpc-{port}.sock").unlink, missing_ok=True)

        def is_up() -> bool:
            if self.s3("PUT", "")[0] not in (200, 409):
                return False
            return self.s3("PUT", "/probe", b"up" * 4096)[0] == self.s3("GET", "/probe")[0] == 200

        return self.serve("s3", argv, is_up)

    def settings(self, node: str, more: str = "", etcd: str = ETCD) -> str:
        """Of a node's config.ini, with `more` under [cluster]."""
        cluster = f"[cluster]\netcd = {etcd}\ns3 = {BUCKET}\nnode = {node}\n{more}"
        return f"[api]\nlisten = 0.0.0.0:{API_PORT}\n{PLAIN_HTTP}{cluster}\n"
