"""A cluster of the last release, whose nodes are then replaced with this build's."""

import secrets

from clusters import BUCKET, PLAIN_HTTP
from harness import Ramet, eventually, injecting, kill_daemon
from sealed import RECORDS, Key, reveals

READ = "cat note /dev/shm/note"


def test_what_a_cluster_of_the_release_stored_opens(new_node, site, release, area, cache):
    def make(name):
        """A node of a second cluster, beside that of the other tests."""
        node = new_node(name).set_up("name = released\n", pool="[pool]\nready = 0\n")
        settings = (node.home / "config.ini").read_text().replace(PLAIN_HTTP, "")
        return node.configure(settings.replace(BUCKET, f"{BUCKET}/released"))

    def stored(folder):
        return site.stored(f"released/{folder}")

    # The release builds a base image of its own, for which the site has no route out.
    outside = Ramet(release, area / "old", cache)
    try:
        outside("setup")
    finally:
        outside.stop()
    (outside.home / "api-key").unlink()

    old, new = make("old"), make("new")
    current, old.binary = old.binary, release
    sandbox = old.create("--name", "kept", "--label", "from=release")
    marker = secrets.token_hex(16)
    notes = ["disk", marker]
    old.sh(sandbox, f"echo disk >note; echo {marker} >/dev/shm/note")
    old("snapshot", "create", sandbox, "released")

    # The two formats never serve together, in either order.
    assert "node old runs ramet 0.1.0" in new.fails("ls")
    old("shutdown", "--pause")
    backup = site.back_up("released")
    api_key = (old.home / "api-key").read_text()
    plain = {folder: stored(folder) for folder in (*RECORDS, "objects")}

    def has_marker(folder, names):
        paths = (f"/released/{folder}/{name}" for name in names)
        return any(reveals(site.s3("GET", path)[1], marker.encode()) for path in paths)

    # The control. The node's own copies say which of the many objects to look at.
    copies = [path for path in (old.home / "objects").rglob("*") if path.is_file()]
    marked = {path.name for path in copies if marker.encode() in path.read_bytes()}
    assert has_marker("objects", marked & plain["objects"])

    # The first node dies while it encrypts, and has deleted nothing.
    assert new.names() == ["new"]
    with injecting(new.daemon_pid(), "sendto", "delay_enter=2000"):
        eventually(lambda: stored("packs"), "the encryption to begin")
        kill_daemon(new)
    assert stored("objects") == plain["objects"]
    assert "upgrade ramet" in old.fails("ls")
    # The release compares this object with the cluster's bare id before each collection.
    assert site.s3("GET", "/released/cluster")[1].endswith(b" format 2")

    # A request need not wait for the rest.
    new("resume", "kept", "--node", "new")
    assert new.inspect(sandbox)["labels"] == {"from": "release"}
    assert new.sh(sandbox, READ).split() == notes
    assert (new.home / "api-key").read_text() == api_key

    new("node", "rekey", "--wait")
    assert not any(names & stored(folder) for folder, names in plain.items())
    assert not stored("objects") | stored("pins")
    assert not any(has_marker(folder, stored(folder)) for folder in (*RECORDS, "packs"))

    # The manifests keep their ids under a new key, and the release's home is converted.
    (new.home / "cluster-key").write_text("n" * 32)
    assert new.json("node", "rekey")["old_key_gives_api_key"]
    assert not Key(site, site.key, "released/").opened_in_bucket()
    assert not new.json("node", "rekey", "--api-key")["old_key_gives_api_key"]
    new("pause", sandbox)
    old.binary = current
    (old.home / "cluster-key").write_text("n" * 32)
    (old.home / "api-key").unlink()
    old("resume", sandbox, "--node", "old")
    assert (old.home / "api-key").read_text() != api_key
    restored = new("create", "--from", "released", "--network=none", "--node", "new")
    for each in (sandbox, restored):
        assert new.sh(each, READ).split() == notes

    new("rm", sandbox, restored)

    # The release's backup of etcd can still be used, with both keys.
    for node in (old, new):
        node("shutdown")
    site.restore("released", backup)
    (new.home / "cluster-key").write_text(f"{'n' * 32}\n{site.key}")
    assert new.json("node", "rekey")["key_changed"]
    new("gc", "--cache")
    new("snapshot", "verify", "released")

    new("rm", sandbox)
    new("snapshot", "rm", "released")
    new("gc")
    assert not stored("manifests") | stored("maps") | stored("layers")
    for node in (old, new):
        node.stop()
