"""Damage in the bucket and in the cache, and collection in both."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import packs
import pytest
from harness import eventually, flip, injecting, stopped
from sealed import Key

READ = ("--", "md5sum", "/dev/shm/data", "data")
WRITE = "head -c 4M /dev/urandom | tee data >/dev/shm/data; md5sum /dev/shm/data data"


def flipped(data, at=100):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def metric(node, name):
    return int(node.http("GET", "/metrics")[1].decode().split(f"\n{name} ")[1].split()[0])


def test_a_damaged_object_is_refused(nodes, site):
    a, b, _ = nodes
    source = a.create()
    sums = a.sh(source, WRITE)
    a("snapshot", "create", source, "saved")
    key, name = Key(site, site.key), a.manifest("saved").name
    manifest = json.loads(a.manifest("saved").read_text())
    # A chunk that the other node has to fetch.
    places = packs.places(a.home)
    chunks = [digest for _, _, digest in packs.chunks(places[manifest["memory"]].read())]
    chunk = min(set(chunks) - set(packs.places(b.home)))
    pack, offset = key.places(name)[chunk]

    def refusal(path, damage):
        path = f"/{path}"
        whole = site.s3("GET", path)[1]
        assert site.s3(*(("PUT", path, damage(whole)) if damage else ("DELETE", path)))[0] < 300
        try:
            return b.fails("create", "--from", "saved", "--node", "b")
        finally:
            site.s3("PUT", path, whole)

    assert "is damaged" in refusal(key.path("manifests", name), flipped)
    assert "is damaged" in refusal(key.path("maps", name), flipped)
    damaged = refusal(pack, lambda whole: flipped(whole, offset))
    assert f"{pack} in S3 is damaged at offset {offset}" in damaged
    assert f"{pack} in S3 is truncated" in refusal(pack, lambda whole: whole[: offset + 1])
    assert f"{pack} is missing" in refusal(pack, None)
    # A start fetches the disk and the memory at once, and keeps whichever is whole.
    (b.home / "layers" / manifest["layers"][-1]).unlink()
    assert "is damaged" in refusal(key.path("layers", manifest["layers"][-1]), flipped)
    assert not b.vmms()
    assert b("run", "--from", "saved", "--node", "b", *READ) == sums

    # Damage in the cache is mended from the bucket.
    packs.places(b.home)[chunk].damage()
    flip(b.home / "layers" / manifest["layers"][-1])
    b("snapshot", "verify", "saved")


@pytest.mark.shard(5)
def test_collection_frees_what_no_node_uses(nodes, site):
    a, b, c = nodes
    a("gc", "--cache")
    before = site.stored("packs")
    source = a.create()
    sums = a.sh(source, WRITE)
    a("snapshot", "create", source, "kept")
    a("pause", source)
    other = a("create", "--from", "kept", "--node", "a")
    a.sh(other, WRITE)
    a("snapshot", "create", other, "dropped")
    a("rm", other)
    site.s3("PUT", "/packs/not-ours", b"left alone")

    b("gc")
    assert b.json("gc")["s3_freed_bytes"] == 0
    a("snapshot", "rm", "dropped")
    full = site.stored("packs")
    assert b.json("gc", "--dry-run")["s3_freed_bytes"] > 4 << 20
    assert site.stored("packs") == full
    assert b.json("gc")["s3_freed_bytes"] > 4 << 20

    c("gc", "--cache")
    assert c("run", "--from", "kept", "--node", "c", *READ) == sums
    c("resume", source, "--node", "c")
    assert c("exec", source, *READ) == sums

    c("rm", source)
    c("snapshot", "rm", "kept")
    c("gc")
    assert site.stored("packs") == before | {"not-ours"}
    assert site.stored("manifests") == site.stored("maps") == set()


def test_collection_spares_what_another_node_is_writing(nodes, site):
    a, b, c = nodes
    source = a.create()
    a.sh(source, "head -c 80M /dev/urandom > /dev/shm/ballast")
    sums = a.sh(source, WRITE)
    b("gc")
    daemon = a.daemon_pid()

    # The control: an object that nobody has announced does go.
    stray = "/packs/" + "0" * 64
    site.s3("PUT", stray, b"stray")
    before = site.stored("packs")
    with ThreadPoolExecutor() as pool:
        with ExitStack() as halt:
            with injecting(daemon, "sendto", "delay_enter=20000"):
                saving = pool.submit(a, "snapshot", "create", source, "saved")
                eventually(lambda: site.stored("packs") - before, "the upload to be under way")
            halt.enter_context(stopped(daemon))
            assert site.stored("manifests") == set()
            assert b.json("gc")["s3_freed_bytes"] == len(b"stray")
        saving.result()
    assert site.s3("GET", stray)[0] == 404
    assert c("run", "--from", "saved", "--node", "c", *READ) == sums


def test_a_pause_of_256_mib_makes_few_files_and_requests(nodes, site):
    a, b, _ = nodes
    sandbox = a("create", "--memory", "640M", "--cpus", "1", "--network=none", "--node", "a")
    a.sh(sandbox, "head -c 256M /dev/urandom >/dev/shm/data; tail -c 64 /dev/shm/data >end")
    # After a batch of deletions, a node takes nothing in the bucket for granted.
    site.s3("PUT", "/packs/" + "0" * 64, b"stray")
    b("gc")

    def files():
        return {path for name in ("packs", "layers") for path in (a.home / name).iterdir()}

    sent = 'ramet_s3_bytes_total{direction="sent"}'
    before, requests = files(), metric(a, "ramet_s3_requests_total")
    a("pause", sandbox)
    assert 8 < metric(a, "ramet_s3_requests_total") - requests <= 50
    assert 4 < len(files() - before) < 50

    # Another node shares the packs that it has fetched from.
    b("resume", sandbox, "--node", "b")
    b.sh(sandbox, "tail -c 64 /dev/shm/data | cmp - end")
    start = metric(b, sent)
    b("pause", sandbox)
    assert metric(b, sent) - start < 32 << 20


def test_a_node_names_again_what_it_has_never_fetched(nodes):
    a, b, c = nodes
    source = a.create()
    sums = a.sh(source, WRITE)
    a("snapshot", "create", source, "first")
    tags = {"target": "first", "tags": ["second"]}
    assert b.http("POST", "/templates/tags", tags)[0] == 201
    a("snapshot", "rm", "first:default")
    a("gc")
    assert c("run", "--from", "first:second", "--node", "c", *READ) == sums


@pytest.mark.shard(6)
def test_moves_survive_collections_that_never_stop(nodes):
    a, b, c = nodes
    sandbox = a.create()
    sums = a.sh(sandbox, WRITE)
    done = threading.Event()

    def collect():
        freed = 0
        while not done.is_set():
            freed += c.json("gc")["s3_freed_bytes"]
        return freed

    with ThreadPoolExecutor() as pool:
        collecting = pool.submit(collect)
        try:
            for node in (b, a, b):
                a("pause", sandbox)
                a("resume", sandbox, "--node", node.name)
        finally:
            done.set()
    assert collecting.result() > 0
    assert a("exec", sandbox, *READ) == sums


@pytest.mark.shard(7)
def test_copies_of_old_pauses_make_way_for_a_new_one(nodes):
    a, _, _ = nodes
    sandbox = a.create()
    a("pause", sandbox)
    a("gc", "--cache")
    report = a.json("df")
    limit = (report["snapshot_memory_bytes"] + report["snapshot_disk_bytes"] >> 20) + 45
    with a.with_settings(f"[store]\nmax_size = {limit}M\n"):
        for _ in range(4):
            a("resume", sandbox, "--node", "a")
            a.sh(sandbox, "head -c 16M /dev/urandom >/dev/shm/data")
            a("pause", sandbox)
        a("resume", sandbox, "--node", "a")
        a.sh(sandbox, "head -c 80M /dev/urandom >/dev/shm/data")
        assert "max_size" in a.fails("pause", sandbox)


@pytest.mark.shard(7)
def test_the_cache_keeps_to_its_bound_and_the_cluster_tidies_itself(nodes, site):
    a, b, _ = nodes
    source = a.create()
    sums = a.sh(source, WRITE)
    a("snapshot", "create", source, "saved")
    cached = b.home / "manifests" / a.manifest("saved").name
    b("snapshot", "verify", "saved")
    b("gc")
    assert cached.exists()

    with b.with_settings("cache = 1M\ncollect_every = 2s\n"):
        eventually(lambda: not cached.exists(), "the cache to shrink")
        assert list((b.home / "images").iterdir()) == []
        assert b("run", "--from", "saved", "--node", "b", *READ) == sums
        eventually(lambda: not cached.exists(), "the cache to shrink again")

        a("pause", source)
        a.http("PUT", f"/sandboxes/{source}/paused-retention", {"pausedRetentionSeconds": 5})
        a("node", "drain")
        a("snapshot", "rm", "saved")
        eventually(lambda: not b.json("ls"), "a sandbox that nobody holds to expire")
        eventually(lambda: not site.stored("manifests"), "the bucket to be collected")
