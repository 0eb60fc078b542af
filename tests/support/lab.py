"""Two network namespaces with no route out: ramet's host, and the world beyond it."""

import json
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

HOST, SITE, ELSEWHERE = "203.0.113.1", "203.0.113.10", "203.0.113.11"
CLOSED = {"private": "10.77.0.10", "carrier": "100.64.77.10", "link-local": "169.254.77.10"}
NAMES = {
    **dict.fromkeys(("site.test", "other.test", "a.wild.test", "api.test", "impostor.test"), SITE),
    "elsewhere.test": ELSEWHERE,
    "private.test": CLOSED["private"],
    "self.test": HOST,
}


class Lab(ExitStack):
    """`prefix` runs a command on the host. `user` holds Popen's arguments for who owns it all."""

    def __init__(self, folder: Path, user: dict[str, Any]) -> None:
        super().__init__()
        self.folder, self.user = folder, user
        self.prefix: list[str] = []

    def hold(self, *argv: str) -> int:
        """Starts a command that prints a line when it is ready, and ends with its input."""
        process = subprocess.Popen(
            argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=self.folder, **self.user
        )
        self.enter_context(process)
        if not (process.stdout and process.stdout.readline()):
            raise RuntimeError(f"{argv} failed")
        return process.pid

    def sh(self, prefix: Sequence[str], script: str) -> str:
        command = [*prefix, "sh", "-ec", f"PATH=/usr/bin:/usr/sbin; cd {self.folder}; {script}"]
        return subprocess.check_output(command, text=True, cwd="/", **self.user)

    def open(self) -> None:
        shutil.copy(Path(__file__).with_name("lab_servers.py"), self.folder)
        host = self.hold("unshare", "-rnm", "sh", "-c", "echo; cat")
        self.prefix = ["nsenter", "--preserve-credentials", "-U", "-n", "-m", "-t", str(host)]
        world = self.hold(*self.prefix, "unshare", "-n", "sh", "-c", "echo; cat")
        beyond = self.beyond = [*self.prefix[:-1], str(world)]
        closed = " ".join(CLOSED.values())
        names = ",".join(f"DNS:{name}" for name in {*NAMES, "hidden.test"} - {"impostor.test"})
        self.sh(
            self.prefix,
            f"""ip link add out type veth peer name in netns {world}
            ip addr add {HOST}/24 dev out; ip link set lo up; ip link set out up
            for address in {closed}; do ip route add $address dev out; done
            echo nameserver 127.0.0.53 >resolv.conf; mount --bind resolv.conf /etc/resolv.conf
            openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=lab \
                -addext subjectAltName={names} -keyout key.pem -out cert.pem 2>/dev/null
            mkdir www; touch requests""",
        )
        self.sh(
            beyond,
            f"""ip addr add {SITE}/24 dev in; ip link set lo up; ip link set in up
            for address in {closed} {ELSEWHERE}; do ip addr add $address/32 dev in; done""",
        )
        servers = ("/usr/bin/python3", f"{self.folder}/lab_servers.py")
        self.hold(*self.prefix, *servers, "host", json.dumps(NAMES))
        self.hold(*beyond, *servers, "world", "{}")

    def requests(self) -> list[dict[str, Any]]:
        """What the servers have got since the last call."""
        log = self.folder / "requests"
        lines = log.read_text().splitlines()
        log.write_text("")
        return [json.loads(line) for line in lines]
