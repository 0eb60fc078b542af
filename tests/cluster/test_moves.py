"""Where sandboxes go: creates, forks, resumes and drains."""

import json
from concurrent.futures import ThreadPoolExecutor

from harness import eventually
from unrenewable import SHARED, check_refusal

DRAW = "head -c16 /dev/urandom | od -An -tx1; cat /etc/machine-id"
SMALL = ("--memory", "256M", "--cpus", "1")


def limit(count):
    return f"[limits]\nmax_sandboxes = {count}\n"


def test_the_audit_passes_across_nodes(nodes):
    report = nodes[0].json("audit", "-n", "3")
    assert report["ok"]
    assert sorted(report["nodes"]) == ["a", "b", "c"]
    rows = {row["source"]: row for row in report["rows"]}
    assert rows["getrandom"]["distinct"] == rows["running Python: random"]["distinct"] == 3
    assert rows["running Python: random"]["control_distinct"] == 1


def test_creates_and_forks_go_where_there_is_room(nodes):
    a, b, c = nodes
    with a.with_settings(limit(2)), b.with_settings(limit(2)), c.with_settings(limit(1)):
        parent = a.create()
        a.sh(parent, "echo in memory > /dev/shm/note; echo on disk > note")
        assert "the cluster has room for 4" in b.fails("fork", parent, "-n", "5")
        assert a("ls", "-q") == parent

        children = b.json("fork", parent, "-n", "4")
        assert sorted(child["node"] for child in children) == ["a", "b", "b", "c"]
        assert [(child["parent"], child["index"]) for child in children] == [
            (parent, i) for i in range(4)
        ]
        ids = [child["id"] for child in children]
        assert {c.sh(one, "cat /dev/shm/note note") for one in ids} == {"in memory\non disk"}
        assert len({line for one in (parent, *ids) for line in c.sh(one, DRAW).splitlines()}) == 10

        assert "limit of" in a.fails("create", *SMALL)
        on_c = next(child["id"] for child in children if child["node"] == "c")
        a("pause", ids[0])
        a("rm", on_c)
        assert a.where(a("create", *SMALL)) in ("a", "c")
        a("resume", ids[0])
        assert sorted(one["node"] for one in a.json("ls")) == ["a", "a", "b", "b", "c"]


def test_a_paused_sandbox_forks_onto_another_node_where_a_child_rolls_back(nodes):
    a, b, c = nodes
    parent = a.create()
    a.sh(parent, "echo saved >/dev/shm/note")
    a("snapshot", "create", parent, "back")
    a.sh(parent, "echo later >/dev/shm/note")
    a("pause", parent)
    [child] = b.json("fork", parent, "--node", "c", "--name", "far")
    assert (child["node"], b.sh("far-0", "cat /dev/shm/note")) == ("c", "later")
    assert "'far-0' is taken" in b.fails("fork", parent, "--name", "far")

    assert b.json("rollback", "far-0", "back")["node"] == "c"
    assert a.sh("far-0", "cat /dev/shm/note") == "saved"
    assert [(one["state"], one["epoch"]) for one in b.json("ls")] == [("paused", 1), ("running", 3)]
    a("snapshot", "rm", "back")


def test_a_refusal_and_its_override_pass_through_other_nodes(nodes):
    a, b, c = nodes
    parent = a.create()
    pid = a.background(parent, *SHARED)
    check_refusal(b.fails("fork", parent, "--node", "c"), pid)
    check_refusal(json.loads(b.run("audit", "--sandbox", parent, "--json").stdout)["refusal"], pid)
    [child] = b.json("fork", parent, "--node", "c", "--allow-shared")
    assert (child["node"], child["reseal"]["shared"][0]["risk"]) == ("c", "cryptographic")
    a("pause", parent)
    check_refusal(c.fails("snapshot", "create", parent, "refused"), pid)


def test_a_create_prefers_the_node_that_has_the_data(nodes):
    a, b, c = nodes
    source = c.create()
    c("snapshot", "create", source, "seed")

    def running():
        return sum(one["running"] for one in a.json("node", "ls"))

    # Only a record that follows one with the sandbox is surely newer than the snapshot.
    eventually(lambda: running() == 1, "c's record")
    c("rm", source)

    def lands_on():
        sandbox = a("create", "--from", "seed")
        node = a.where(sandbox)
        a("rm", sandbox)
        return node

    eventually(lambda: running() == 0, "c's next record")
    assert lands_on() == "c"
    c("node", "drain")
    assert lands_on() == "a"
    assert "is drained" in b.fails("create", "--node", "c")
    assert "lacks the VMM" in b.fails("create", "--node", "a", env={"RAMET_VMM": "firecracker"})


def test_only_missing_chunks_move(nodes):
    a, b, _ = nodes
    parent = a.create()
    a.sh(parent, "head -c 40M /dev/urandom > /dev/shm/base")

    def moved():
        before = b.received()
        assert a.where(a("fork", parent, "--node", "b")) == "b"
        return b.received() - before

    first = moved()
    a.sh(parent, "head -c 4M /dev/urandom > /dev/shm/change")
    assert 4 << 20 < moved() < 30 << 20 < 40 << 20 < first


def test_a_paused_sandbox_resumes_on_any_node(nodes):
    a, b, c = nodes
    sandbox = a.create()
    token = a.token(sandbox)
    pid = a.background(sandbox, "sh", "-c", "echo ready; exec sleep 1000")
    for node in (b, c, a):
        c("pause", sandbox)
        b("resume", sandbox, "--node", node.name)
        assert (a.where(sandbox), a.token(sandbox)) == (node.name, token)
        assert a.sh(sandbox, f"cat /proc/{pid}/comm") == "sleep"
        assert [len(other.vmms()) for other in nodes] == [other is node for other in nodes]


def test_a_sandbox_from_a_nodes_pool_belongs_to_the_cluster(nodes):
    a, b, _ = nodes
    with a.with_settings(pool=""):
        first = a.create()
        assert a.await_full_pool() == 2
        pooled = b.json("create", *SMALL, "--node", "a")
        assert (pooled["start"], b.where(pooled["id"])) == ("pool", "a")
        assert a.sh(first, DRAW) != b.sh(pooled["id"], DRAW)
        b("pause", pooled["id"])
        b("resume", pooled["id"], "--node", "b")
        assert (a.where(pooled["id"]), a.sh(pooled["id"], "hostname")) == ("b", pooled["id"])


def test_nodes_that_race_to_resume_give_one_winner(nodes):
    a = nodes[0]
    sandbox = a.create()

    def resume(node):
        body = {"timeout": 600, "ramet": {"node": node.name}}
        return node.http("POST", f"/sandboxes/{sandbox}/resume", body)[:2]

    for _ in range(3):
        holder = a.where(sandbox)
        a("pause", sandbox)
        a("node", "drain", holder)  # so that nobody holds it
        a("node", "drain", holder, "--undo")
        with ThreadPoolExecutor() as pool:
            replies = list(pool.map(resume, nodes))
        assert sorted(status for status, _ in replies) == [201, 409, 409], replies
        assert sum(len(node.vmms()) for node in nodes) == 1
        assert a.sh(sandbox, "echo once") == "once"


def test_drain_moves_sandboxes_and_keeps_their_ends(nodes):
    a, b, c = nodes
    running, paused = a.create("--ttl", "1h", "--name", "busy"), a.create()
    pid = a.background(running, "sh", "-c", "echo ready; exec sleep 1000")
    a("pause", paused)
    end = a.inspect(running)["expires_at"]

    report = b.json("node", "drain", "a")
    [moved] = report["moved"]
    assert (moved["id"], report["paused"], report["stayed"]) == (running, [], [])
    assert a.where("busy") == moved["node"] != "a"
    assert a.inspect(running)["expires_at"] == end
    assert not a.vmms()
    assert a.where(a("create", *SMALL)) != "a"

    a("shutdown")
    assert c.names() == ["b", "c"]
    assert c.sh(running, f"cat /proc/{pid}/comm") == "sleep"
    c("resume", paused)

    # With nowhere to go, they are left paused.
    c("node", "drain")
    assert len(b.json("node", "drain")["paused"]) == 3
    assert "stays paused" in b.fails("resume", running)
    a("resume", running)
    assert a.sh("busy", f"cat /proc/{pid}/comm") == "sleep"
