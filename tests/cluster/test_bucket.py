"""Damage in the bucket and in the cache, and collection in both."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import eventually, flip, stopped

READ = ("--", "md5sum", "/dev/shm/data", "data")
WRITE = "head -c 4M /dev/urandom | tee data >/dev/shm/data; md5sum /dev/shm/data data"


def flipped(data):
    return data[:100] + bytes([data[100] ^ 1]) + data[101:]


def test_a_damaged_object_is_refused(nodes, site):
    a, b, _ = nodes
    source = a.create()
    sums = a.sh(source, WRITE)
    a("snapshot", "create", source, "saved")
    manifest = json.loads(a.manifest("saved").read_text())
    index = (a.home / "objects" / manifest["memory"]).read_bytes()
    chunks = [index[at + 8 : at + 40].hex() for at in range(0, len(index), 40)]
    chunk = next(one for one in chunks if not (b.home / "objects" / one).exists())

    def refusal(path, damage):
        whole = site.s3("GET", path)[1]
        assert site.s3(*(("PUT", path, damage(whole)) if damage else ("DELETE", path)))[0] < 300
        try:
            return b.fails("create", "--from", "saved", "--node", "b")
        finally:
            site.s3("PUT", path, whole)

    name = a.manifest("saved").name
    assert "under the cluster key" in refusal(f"/manifests/{name}", flipped)
    assert "is damaged" in refusal(f"/layers/{manifest['layers'][-1]}", flipped)
    assert f"objects/{chunk} in S3 does not match" in refusal(f"/objects/{chunk}", flipped)
    assert f"objects/{chunk} is missing" in refusal(f"/objects/{chunk}", None)
    assert not b.vmms()
    assert b("run", "--from", "saved", "--node", "b", *READ) == sums

    # Damage in the cache is mended from the bucket.
    flip(b.home / "objects" / chunk)
    flip(b.home / "layers" / manifest["layers"][-1])
    b("snapshot", "verify", "saved")


@pytest.mark.shard(1)
def test_collection_frees_what_no_node_uses(nodes, site):
    a, b, c = nodes
    a("gc", "--cache")
    before = site.stored("objects")
    source = a.create()
    sums = a.sh(source, WRITE)
    a("snapshot", "create", source, "kept")
    a("pause", source)
    other = a("create", "--from", "kept", "--node", "a")
    a.sh(other, WRITE)
    a("snapshot", "create", other, "dropped")
    a("rm", other)
    site.s3("PUT", "/objects/not-ours", b"left alone")

    b("gc")
    assert b.json("gc")["s3_freed_bytes"] == 0
    a("snapshot", "rm", "dropped")
    full = site.stored("objects")
    assert b.json("gc", "--dry-run")["s3_freed_bytes"] > 4 << 20
    assert site.stored("objects") == full
    assert b.json("gc")["s3_freed_bytes"] > 4 << 20

    c("gc", "--cache")
    assert c("run", "--from", "kept", "--node", "c", *READ) == sums
    c("resume", source, "--node", "c")
    assert c("exec", source, *READ) == sums

    c("rm", source)
    c("snapshot", "rm", "kept")
    c("gc")
    assert site.stored("objects") == before | {"not-ours"}
    assert site.stored("manifests") == site.stored("pins") == set()


def test_collection_spares_what_another_node_is_writing(nodes, site):
    a, b, c = nodes
    source = a.create()
    a.sh(source, "head -c 80M /dev/urandom > /dev/shm/ballast")
    sums = a.sh(source, WRITE)
    b("gc")
    daemon = a.daemon_pid()

    def sent():
        return int(a.http("GET", "/metrics")[1].decode().split('"sent"} ')[1].split()[0])

    # The control: an object that nobody has announced does go.
    stray = "/objects/" + "0" * 64
    site.s3("PUT", stray, b"stray")
    start = sent()
    with ThreadPoolExecutor() as pool:
        saving = pool.submit(a, "snapshot", "create", source, "saved")
        eventually(lambda: sent() > start + (8 << 20), "the upload to be under way")
        with stopped(daemon):
            assert site.stored("manifests") == set()
            assert b.json("gc")["s3_freed_bytes"] == len(b"stray")
        saving.result()
    assert site.s3("GET", stray)[0] == 404
    assert c("run", "--from", "saved", "--node", "c", *READ) == sums


@pytest.mark.shard(2)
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


@pytest.mark.shard(3)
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
