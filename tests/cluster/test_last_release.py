"""A cluster of the last release, whose nodes are then replaced with this build's."""

from clusters import BUCKET
from harness import Ramet

READ = "cat note /dev/shm/note"


def test_what_a_cluster_of_the_release_stored_opens(new_node, site, release, area, cache):
    def make(name):
        """A node of a second cluster, beside that of the other tests."""
        node = new_node(name).set_up("name = released\n", pool="[pool]\nready = 0\n")
        settings = (node.home / "config.ini").read_text()
        return node.configure(settings.replace(BUCKET, f"{BUCKET}/released"))

    def stored(folder):
        return site.stored(f"released/{folder}")

    # The release builds a base image of its own, for which the site has no route out.
    outside = Ramet(release, area / "old", cache)
    try:
        outside("setup")
    finally:
        outside.stop()

    old, new = make("old"), make("new")
    current, old.binary = old.binary, release
    sandbox = old.create("--name", "kept", "--label", "from=release")
    old.sh(sandbox, "echo disk >note; echo memory >/dev/shm/note")
    old("snapshot", "create", sandbox, "released")

    # The two formats never serve together, in either order.
    assert "node old runs ramet 0.1.0" in new.fails("ls")
    old("shutdown", "--pause")
    assert new.names() == ["new"]
    assert "upgrade ramet" in old.fails("ls")
    # The release compares this object with the cluster's bare id before each collection.
    assert site.s3("GET", "/released/cluster")[1].endswith(b" format 2")

    new("gc")
    assert stored("objects")
    new("resume", "kept", "--node", "new")
    assert new.inspect(sandbox)["labels"] == {"from": "release"}
    assert new.sh(sandbox, READ).split() == ["disk", "memory"]

    # This build's packs go on top of the release's files, and the release's home is converted.
    new("pause", sandbox)
    new("gc")
    old.binary = current
    old("resume", sandbox, "--node", "old")
    restored = new("create", "--from", "released", "--network=none", "--node", "new")
    for each in (sandbox, restored):
        assert new.sh(each, READ).split() == ["disk", "memory"]

    before = stored("objects")
    new("rm", sandbox, restored)
    new("snapshot", "rm", "released")
    new("gc")
    assert stored("objects") < before
    assert not stored("manifests") | stored("maps") | stored("layers")
    for node in (old, new):
        node.stop()
