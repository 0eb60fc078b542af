"""Two nodes of a cluster: a command through the other one, and what a fork moves."""

import json
import os
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

from clusters import API_PORT, CREDENTIALS, Site
from driver import RAMET, Row, in_turn

MIB = 1 << 20


class Node:
    def __init__(self, site: Site, name: str) -> None:
        self.site, self.host, self.home = site, site.add_host(), site.folder / name
        self.home.mkdir()
        (self.home / "cluster-key").write_text(site.key)
        (self.home / "config.ini").write_text(f"{site.settings(name)}[pool]\nready = 0\n")

    def __call__(self, *arguments: str) -> str:
        environment = os.environ | CREDENTIALS | {"RAMET_HOME": str(self.home)}
        command = [*self.host.own, RAMET, *arguments]
        return subprocess.check_output(command, env=environment, text=True).strip()

    def command_seconds(self, sandbox: str) -> float:
        start = time.perf_counter()
        self("exec", sandbox, "--", "true")
        return time.perf_counter() - start

    def moved_mib(self, direction: str) -> float:
        key = (self.home / "api-key").read_text().strip()
        url = f"http://{self.host.address}:{API_PORT}/metrics"
        text = self.site.curl("-H", f"x-api-key: {key}", url)[1].decode()
        return int(re.findall(rf'direction="{direction}"}} (\d+)', text)[0]) / MIB


def fork_moves_mib(here: Node, there: Node, parent: str, change_mib: int) -> float:
    """The larger of what the one sends and what the other receives."""
    half = f"head -c {change_mib * 512}K /dev/urandom"
    to_disk = "dd of=changed bs=1M oflag=direct iflag=fullblock status=none"
    here("exec", parent, "--", "sh", "-ec", f"{half} >/dev/shm/changed; {half} | {to_disk}")
    sent, received = here.moved_mib("sent"), there.moved_mib("received")
    here("rm", here("fork", parent, "--node", "there"))
    return max(here.moved_mib("sent") - sent, there.moved_mib("received") - received)


def measure_cluster(rounds: int) -> Iterator[Row]:
    with Site({}) as site, ExitStack() as cleanup:
        site.start_etcd()
        site.start_s3()
        here, there = Node(site, "here"), Node(site, "there")
        for node in (here, there):
            node("ls")
            cleanup.callback(node, "shutdown", "--kill")
        parent = str(json.loads(here("create", "--json", "--node", "here", "--network=none"))["id"])
        yield in_turn(
            "A command through another node",
            1.3,
            10 * rounds,
            partial(there.command_seconds, parent),
            partial(here.command_seconds, parent),
        )
        fork_moves_mib(here, there, parent, 1)
        for change_mib in (100, 20):
            moved = [fork_moves_mib(here, there, parent, change_mib) for _ in range(rounds)]
            work = f"Moved by a fork onto another node, {change_mib} MiB changed"
            yield Row(work, 1.5, moved, [change_mib] * rounds, unit="MiB")
