"""A node of the last release, in a cluster whose other nodes run this build."""


def test_what_a_node_of_the_release_runs_and_stores_is_taken_over(nodes, new_node, release):
    new, old = nodes[0], new_node("old")
    old.binary = release
    old.set_up()
    sandbox = old.create("--name", "kept", "--label", "from=release")
    old.sh(sandbox, "echo disk >note; echo memory >/dev/shm/note")
    old("snapshot", "create", sandbox, "released")
    read = "cat note /dev/shm/note"

    # Each version reads the other's records of nodes and of sandboxes, and calls its peer API.
    assert new.names() == old.names() == ["a", "b", "c", "old"]
    assert new.sh("kept", read).split() == ["disk", "memory"]
    child = new("fork", "kept", "--node", "a")
    assert old.where(child) == "a"
    assert {entry["id"] for entry in old.json("ls")} == {sandbox, child}

    old("pause", sandbox)
    old("node", "drain")
    old.stop()
    new("gc")
    new("resume", "kept", "--node", "b")
    assert new.inspect(sandbox)["labels"] == {"from": "release"}
    restored = new("create", "--from", "released", "--network=none", "--node", "c")
    for each in (child, sandbox, restored):
        assert new.sh(each, read).split() == ["disk", "memory"]
