"""Any node has any sandbox's history, wherever that sandbox is or was."""

import secrets

import pytest
from harness import eventually
from sealed import reveals


def outputs(node, sandbox):
    return [step.get("stdout") for step in node.json("history", sandbox, "--kind", "command")]


def test_a_history_follows_forks_and_moves_and_outlasts_its_node(nodes, site):
    a, b, c = nodes
    marker = secrets.token_hex(16)
    before = site.stored("history")
    parent = a.create("--name", "roaming", "--label", f"run={marker}")
    a.sh(parent, f"echo {marker}")
    pid = a("exec", parent, "-d", "--shell", "until [ -e go ]; do sleep 0.2; done; echo late")
    assert outputs(b, "roaming") == [f"{marker}\n", None]
    child = a("fork", parent, "--node", "b")
    kinds = [step["kind"] for step in b.json("history", child)]
    assert kinds == ["start", "command", "command", "fork", "start", "command"]
    b.sh(child, "echo child")
    b("rm", child)

    a("node", "drain")
    a("shutdown")
    c.sh(parent, "touch go")
    c("wait", parent, pid)
    assert outputs(c, child) == [f"{marker}\n", None, None, "child\n"]
    eventually(lambda: outputs(b, parent) == [f"{marker}\n", "late\n", ""], "the command's end")
    c("rm", parent)
    c("gc")

    steps = c.json("history", "roaming")
    assert [step["step"] for step in steps] == list(range(1, 9))
    events = [step["event"].removeprefix("sandbox.") for step in steps if "event" in step]
    assert events == ["created", "paused", "resumed", "removed"]
    for node in nodes:  # the first has been away
        assert node.json("history", parent) == steps
        tree = node.json("ls", "-a", "--label", f"run={marker}")
        places = [(one["id"], one["parent"], one["state"]) for one in tree]
        assert places == [(parent, None, "removed"), (child, parent, "removed")]

    # The control is the same search in a node's own file.
    assert any(reveals(path.read_bytes(), marker.encode()) for path in a.home.glob("history.db*"))
    assert (segments := site.stored("history") - before)
    for name in segments:
        assert not reveals(site.s3("GET", f"/history/{name}")[1], marker.encode())


def test_expiry_and_collection_free_the_bucket(nodes, site):
    a, b, _ = nodes
    stray = "0" * 64
    before = site.stored("history")
    b("rm", sandbox := b.create())
    assert a.json("history", sandbox)[-1]["kind"] == "end"
    assert (segments := site.stored("history") - before)
    site.s3("PUT", f"/history/{stray}", b"left by a crash")
    a("gc")
    assert site.stored("history") & {stray, *segments} == segments

    with a.with_settings("[history]\nkeep = 1s\n"):
        a("ls")
        eventually(lambda: not site.stored("history") & segments, "the history to expire")
        assert "expired" in a.fails("history", sandbox)


@pytest.mark.shard(2)
def test_an_end_that_waited_for_the_bucket_replaces_the_one_that_was_presumed(nodes, s3):
    a, b, c = nodes
    a("pause", sandbox := a.create())
    a("node", "drain")

    def reason():
        return {one["id"]: one.get("reason") for one in c.json("ls", "-a")}.get(sandbox)

    with c.with_settings("[history]\nkeep = 30s\n"):
        assert b.json("history", sandbox) == c.json("history", sandbox)
        with s3.down():
            b("rm", sandbox)
            eventually(lambda: reason() == "its end was not recorded", "a presumed end", 90)
        eventually(lambda: reason() == "it was removed", "the real end")
        assert c.json("history", sandbox)[-1]["kind"] == "end"
