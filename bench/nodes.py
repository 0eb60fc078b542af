"""Two nodes of a cluster: a command through the other one, what a fork moves, and encryption."""

import json
import os
import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import packs
from clusters import API_PORT, BUCKET, CREDENTIALS, Site
from driver import HERE, RAMET, Row, in_turn

MIB, PAGE = 1 << 20, 4096


class Node:
    def __init__(self, site: Site, name: str) -> None:
        self.site, self.host, self.home = site, site.add_host(), site.folder / name
        self.home.mkdir()
        self.binary, self.environment = RAMET, {"RAMET_HOME": str(self.home)}
        (self.home / "cluster-key").write_text(site.key)
        (self.home / "config.ini").write_text(f"{site.settings(name)}[pool]\nready = 0\n")

    def __call__(self, *arguments: str) -> str:
        environment = os.environ | CREDENTIALS | self.environment
        command = [*self.host.own, self.binary, *arguments]
        return subprocess.check_output(command, env=environment, text=True).strip()

    def command_seconds(self, sandbox: str) -> float:
        start = time.perf_counter()
        self("exec", sandbox, "--", "true")
        return time.perf_counter() - start

    def metric(self, name: str) -> int:
        key = (self.home / "api-key").read_text().strip()
        url = f"http://{self.host.address}:{API_PORT}/metrics"
        text = self.site.curl("-H", f"x-api-key: {key}", url)[1].decode()
        return int(re.findall(rf"\n{re.escape(name)} (\d+)", text)[0])

    def moved_mib(self, direction: str) -> float:
        return self.metric(f'ramet_s3_bytes_total{{direction="{direction}"}}') / MIB


def latest_fork(node: Node) -> dict[str, Any]:
    files = sorted((node.home / "manifests").iterdir(), key=lambda path: -path.stat().st_mtime_ns)
    manifests: Iterator[dict[str, Any]] = (json.loads(path.read_text()) for path in files)
    return next(manifest for manifest in manifests if manifest["purpose"] == "fork")


def pages_of(node: Node, manifest: dict[str, Any]) -> set[tuple[int, int]]:
    """The number and a hash of each page that is not zeros."""
    places = packs.places(node.home)
    pages: set[tuple[int, int]] = set()
    for window, mask, digest in packs.chunks(places[manifest["memory"]].read()):
        chunk = places[digest].read()
        numbers = (16 * window + bit for bit in range(16) if mask >> bit & 1)
        pages.update(
            (page, hash(chunk[at * PAGE : (at + 1) * PAGE])) for at, page in enumerate(numbers)
        )
    return pages


def changed_mib(node: Node, before: dict[str, Any], after: dict[str, Any]) -> float:
    """The pages that differ, and the disk layers that are new."""
    layers = (node.home / "layers" / one for one in set(after["layers"]) - set(before["layers"]))
    pages = pages_of(node, after) - pages_of(node, before)
    blocks: int = sum(layer.stat().st_blocks for layer in layers)
    return (PAGE * len(pages) + 512 * blocks) / MIB


def fork_costs(here: Node, there: Node, parent: str, written_mib: int) -> tuple[float, float]:
    """The larger of what the one sends and what the other receives; and what had changed."""
    half = f"head -c {written_mib * 512}K /dev/urandom"
    to_disk = "dd of=changed bs=1M oflag=direct iflag=fullblock status=none"
    here("exec", parent, "--", "sh", "-ec", f"{half} >/dev/shm/changed; {half} | {to_disk}")
    sent, received, before = here.moved_mib("sent"), there.moved_mib("received"), latest_fork(here)
    here("rm", here("fork", parent, "--node", "there"))
    moved = max(here.moved_mib("sent") - sent, there.moved_mib("received") - received)
    return moved, changed_mib(here, before, latest_fork(here))


def requests_of_pause(node: Node) -> int:
    sandbox = str(json.loads(node("create", "--json", "--node", "here", "--network=none"))["id"])
    node("exec", sandbox, "--", "sh", "-c", "head -c 256M /dev/urandom >/dev/shm/data")
    node("gc")
    before = node.metric("ramet_s3_requests_total")
    node("pause", sandbox)
    requests = node.metric("ramet_s3_requests_total") - before
    node("rm", sandbox)
    return requests


def lone_node(site: Site, name: str, cleanup: ExitStack, preload: Path | None) -> Node:
    """A cluster of one. Only ramet-eager calls OpenSSL in a way that LD_PRELOAD can replace."""
    node = Node(site, name)
    settings = site.settings(name, f"name = {name}").replace(BUCKET, f"{BUCKET}/{name}")
    (node.home / "config.ini").write_text(f"{settings}[pool]\nready = 0\n")
    node.binary = f"{RAMET}-eager"
    node.environment |= {"LD_PRELOAD": str(preload)} if preload else {}
    node("ls")
    cleanup.callback(node, "shutdown", "--kill")
    return node


def pause_seconds(node: Node, sandbox: str, encrypts: bool) -> float:
    """Of a pause with 128 MiB of new data. Checks that the bucket has what the row says."""
    folder = f"{node.home.name}/packs"
    node("exec", sandbox, "--", "sh", "-c", "head -c 128M /dev/urandom >/dev/shm/data")
    # From the middle, far from od's own copies, with which zstd could break the bytes up.
    read_sample = ("exec", sandbox, "--", "od", "-An", "-tx1", "-j64M", "-N16", "/dev/shm/data")
    sample = node(*read_sample)
    before = node.site.stored(folder)
    start = time.perf_counter()
    node("pause", sandbox)
    seconds = time.perf_counter() - start
    new = (
        node.site.s3("GET", f"/{folder}/{name}")[1] for name in node.site.stored(folder) - before
    )
    readable = any(bytes.fromhex(sample) in pack for pack in new)
    node("resume", sandbox)
    if node(*read_sample) != sample:
        raise RuntimeError(f"the pause on {node.home.name} has changed the guest's data")
    if readable == encrypts:
        raise RuntimeError(f"the packs of {node.home.name} are not as the benchmark assumes")
    node("gc")
    return seconds


def measure_encryption(site: Site, rounds: int) -> Row:
    """The baseline is the same program, with OpenSSL's cipher replaced by a copy."""
    no_cipher = site.folder / "no_cipher.so"
    subprocess.run(
        ["cc", "-O2", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", no_cipher, HERE / "no_cipher.c"],
        check=True,
    )
    with ExitStack() as cleanup:
        pauses = []
        for name, preload in (("encrypted", None), ("plain", no_cipher)):
            node = lone_node(site, name, cleanup, preload)
            sandbox = str(json.loads(node("create", "--json", "--network=none"))["id"])
            pauses.append(partial(pause_seconds, node, sandbox, not preload))
        row = in_turn("A pause to S3 with 128 MiB, encrypted", 1.1, 2 * rounds, *pauses)
    return row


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
        here("rm", here("fork", parent, "--node", "there"))
        for written_mib in (100, 20):
            costs = [fork_costs(here, there, parent, written_mib) for _ in range(rounds)]
            moved, changed = [cost[0] for cost in costs], [cost[1] for cost in costs]
            work = f"Moved by a fork to another node, {written_mib} MiB written"
            yield Row(work, 1.5, moved, changed, unit="MiB")
        counts = [float(requests_of_pause(here)) for _ in range(rounds)]
        yield Row("Requests to S3 of a pause with 256 MiB", 1, counts, [50], max, "requests")
        here("rm", parent)
        yield measure_encryption(site, rounds)
