"""What each failure costs."""

import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
from clusters import ETCD, HUB
from harness import eventually, is_alive, is_suspended, kill_daemon

PROBE = ("sh", "-c", "echo ready; exec sleep 1000")
LOSSY_ETCD = Path(__file__).with_name("lossy_etcd.py")


def leave_work(node):
    """A running sandbox, a paused one and a snapshot."""
    running = node.create()
    node.sh(running, "echo kept > /dev/shm/note; echo synced >note; sync")
    node("snapshot", "create", running, "saved")
    [paused] = node.fork(running)
    node("pause", paused)
    return running, paused


def check_only_the_running_one_is_lost(survivor, running, paused, lost_node):
    eventually(lambda: lost_node.name not in survivor.names(), "the lease to end")
    lost = {one["id"]: one for one in survivor.json("ls")}[running]
    assert lost["state"] == "failed"
    assert f"lost with node {lost_node.name}" in lost["reason"]
    assert "lost with node" in survivor.fails("exec", running, "--", "true", status=125)
    assert survivor.http("GET", f"/sandboxes/{running}")[0] == 404
    survivor("resume", paused)
    assert survivor.sh(paused, "cat /dev/shm/note") == "kept"
    assert survivor("run", "--from", "saved", "--", "cat", "/dev/shm/note") == "kept"


def check_its_disk_is_back(survivor, running, returned):
    survivor("resume", running, "--boot-disk")
    assert survivor.where(running) == returned.name
    assert survivor.sh(running, "cat note") == "synced"
    steps = survivor.json("history", running)
    assert steps[-1]["stdout"] == "synced\n" and steps == returned.json("history", running)


def test_a_killed_node_loses_only_what_was_running(nodes):
    a, b, _ = nodes
    running, paused = leave_work(b)
    vmm = b.inspect(running)["vmm_pid"]
    kill_daemon(b)
    assert "node b at" in a.fails("inspect", running)
    check_only_the_running_one_is_lost(a, running, paused, b)
    assert "its disk is not on this host" in a.fails("resume", running, "--boot-disk")

    # Its VMM has outlived the daemon, and the next one must not adopt it.
    assert is_alive(vmm)
    assert b.inspect(running)["state"] == "failed"
    assert not is_alive(vmm)
    assert b.where(paused) != "b"
    assert not b.vmms()
    check_its_disk_is_back(a, running, b)


@pytest.mark.parametrize("loss", ["killed", "cut off"])
def test_a_node_that_returns_leaves_the_history_that_another_has_ended(nodes, site, loss):
    a, b, _ = nodes
    sandbox = b.create()
    a("history", sandbox)
    for word in ("one", "two", "three", "unpublished"):
        b.sh(sandbox, f"echo {word}")

    def is_stored():
        return any(b"unpublished\\n" in path.read_bytes() for path in b.home.glob("history.db*"))

    eventually(is_stored, "the steps to reach the node's disk")
    with nullcontext(kill_daemon(b)) if loss == "killed" else site.cut_off(b.lab):
        eventually(lambda: "b" not in a.names(), "the lease to end")
        a("rm", sandbox)
        steps = a.json("history", sandbox)
    assert [step["kind"] for step in steps[-2:]] == ["gap", "end"]
    b.run("ls")
    eventually(b.serves, "the node to come back")
    eventually(lambda: b.json("history", sandbox) == steps, "the node to drop its steps")
    assert a.json("history", sandbox) == steps
    assert a.events(sandbox).count("removed") == 1 and "removed" not in b.events(sandbox)


def test_a_node_that_stood_in_for_a_lost_one_tells_of_no_end(nodes):
    a, b, _ = nodes
    living, removed = b.create(), b.create()
    kill_daemon(b)
    eventually(lambda: "b" not in a.names(), "the lease to end")
    for sandbox in (living, removed):
        a("ttl", sandbox, "15s")  # which makes it the owner of a record without a disk
    b("ttl", living, "1h")
    b("rm", removed)

    def holds(count):
        return (
            f'ramet_sandboxes{{state="failed"}} {count}\n' in a.http("GET", "/metrics")[1].decode()
        )

    assert holds(2)
    eventually(lambda: holds(0), "the TTLs that the stand-in knows")
    assert "end" not in [step["kind"] for step in a.json("history", living)]
    assert a.json("history", removed)[-1]["reason"] == "it was removed"
    assert "removed" not in a.events(living) + a.events(removed)
    assert b.events(removed).count("removed") == 1


def test_a_ttl_that_runs_out_on_a_node_that_is_cut_off_gives_one_end(nodes, site):
    a, b, c = nodes
    sandbox = b.create()
    b("ttl", sandbox, "2s")
    with site.cut_off(b.lab):
        eventually(lambda: "b" not in a.names(), "the lease to end")
        a("rm", sandbox)
    eventually(b.serves, "the node to come back")
    eventually(lambda: not b.vmms(), "the node to drop the sandbox")
    assert [node.events(sandbox).count("removed") for node in (a, b, c)] == [1, 0, 0]


def test_a_removal_that_failed_does_not_become_an_end_later(nodes, site):
    a, b, _ = nodes
    b("pause", sandbox := b.create())
    member = f"http://{HUB}:2579"
    argv = [sys.executable, LOSSY_ETCD, "deletes", ETCD, HUB, "2579"]
    lossy = site.serve("lossy", argv, lambda: site.curl(member)[0])

    with b.with_settings(etcd=member):
        assert "etcd" in b.fails("rm", sandbox)
        with site.cut_off(b.lab):
            eventually(lambda: "b" not in a.names(), "the lease to end")
            a("resume", sandbox)
        eventually(b.serves, "the node to come back")
        assert b.sh(sandbox, "echo alive") == "alive"
        assert "removed" not in b.events(sandbox)
        assert "end" not in [step["kind"] for step in b.json("history", sandbox)]
    lossy.stop()


def test_a_daemon_that_is_back_within_its_lease_loses_nothing(nodes):
    a, b, _ = nodes
    sandbox = b.create()
    pid = b.background(sandbox, *PROBE)
    kill_daemon(b)
    b("node", "ls")
    assert a.sh(sandbox, f"cat /proc/{pid}/comm") == "sleep"


def test_a_node_that_is_cut_off_freezes_before_another_takes_over(nodes, site):
    a, _, c = nodes
    running, paused = leave_work(c)
    vmm = c.inspect(running)["vmm_pid"]
    assert not is_suspended(vmm)

    with site.cut_off(c.lab):
        eventually(lambda: "c" not in a.names(), "the lease to end")
        assert is_suspended(vmm)
        assert "cannot renew its lease" in c.fails("exec", running, "--", "true", status=125)
        assert "cannot renew its lease" in c.fails("resume", paused)
        assert c.http("GET", "/health")[0] == 503
        check_only_the_running_one_is_lost(a, running, paused, c)
        a.sh(paused, "echo moved on > /dev/shm/note")

    eventually(c.serves, "the node to come back")
    assert not is_alive(vmm)
    c("resume", paused)
    assert c.sh(paused, "cat /dev/shm/note") == "moved on"
    assert not c.vmms()
    check_its_disk_is_back(a, running, c)


def test_a_drain_takes_a_failed_sandboxs_disk_along(nodes):
    a, b, _ = nodes
    sandbox = b.create()
    b.sh(sandbox, "echo synced >note; sync")
    b.kill(b.inspect(sandbox)["vmm_pid"])
    eventually(lambda: b.inspect(sandbox)["state"] == "failed", "the failure")
    b("node", "drain")
    a("resume", sandbox)
    assert a.where(sandbox) != "b"
    assert a.sh(sandbox, "cat note") == "synced"


def test_a_resume_whose_claim_cannot_be_made_runs_nothing(nodes, site):
    a, b, _ = nodes
    sandbox = b.create()
    b("pause", sandbox)
    with site.cut_off(b.lab):
        assert "etcd is unavailable" in b.fails("resume", sandbox)
        assert not b.vmms()
        eventually(lambda: "b" not in a.names(), "the lease to end")
        a("resume", sandbox)
    eventually(b.serves, "the node to come back")
    assert sum(len(node.vmms()) for node in nodes) == 1


def test_without_etcd_requests_fail_and_all_recovers(nodes, etcd):
    a, b, _ = nodes
    running, paused = leave_work(a)
    pid = a.background(running, *PROBE)
    vmm = a.inspect(running)["vmm_pid"]

    with etcd.down():
        for command in (("create",), ("ls",), ("rm", paused), ("pause", running)):
            assert "etcd" in b.fails(*command)
        eventually(lambda: is_suspended(vmm), "the sandbox to be frozen")
        assert "etcd is unavailable" in a.fails("ls")
    for node in nodes:
        eventually(node.serves, "the node to serve")
    assert b.sh(running, f"cat /proc/{pid}/comm") == "sleep"

    # One that hangs for longer than the leases last.
    with etcd.silent():
        assert "etcd" in b.fails("create")
        eventually(lambda: is_suspended(vmm), "the sandbox to be frozen")
    for node in nodes:
        eventually(node.serves, "the node to serve")
    assert b.sh(running, f"cat /proc/{pid}/comm") == "sleep"
    b("resume", paused)


def test_a_write_whose_reply_is_lost_counts_once(nodes, site):
    a, b, _ = nodes
    members = [f"http://{HUB}:{port}" for port in (2579, 2679)]
    argv = [sys.executable, LOSSY_ETCD, "replies", ETCD, HUB, "2579", "2679"]
    lossy = site.serve("lossy", argv, lambda: site.curl(members[1])[0])

    with b.with_settings(etcd=", ".join(members)):
        running, paused = leave_work(b)
        b("resume", paused)
        b("node", "drain")
        assert {a.sh(one, "cat /dev/shm/note") for one in (running, paused)} == {"kept"}
        b("node", "drain", "--undo")
        a("pause", paused)
        a("resume", paused, "--node", "b")
        b("rm", running, paused)
        b("snapshot", "rm", "saved")
        b("gc")
        assert a.json("ls") == a.json("snapshot", "ls") == []
    lossy.stop()
    assert "lost a reply" in lossy.log.read_text()


def test_without_s3_only_what_needs_it_fails(nodes, s3):
    a, b, _ = nodes
    running, paused = leave_work(a)

    with s3.down():
        message = b.fails("pause", running)
        assert "S3 is unavailable" in message
        assert "it runs on" in message
        assert "S3 is unavailable" in b.fails("snapshot", "create", running, "more")
        assert "S3 is unavailable" in b.fails("resume", paused, "--node", "b")
        assert "S3 is unavailable" in b.fails("gc")
        assert b.sh(b("fork", running), "cat /dev/shm/note") == "kept"
    with s3.silent():
        assert "S3 is unavailable" in b.fails("pause", running)
    assert [one["name"] for one in b.json("snapshot", "ls")] == ["saved"]
    b("resume", paused, "--node", "b")
    assert b.sh(paused, "cat /dev/shm/note") == "kept"
    b("pause", running)
