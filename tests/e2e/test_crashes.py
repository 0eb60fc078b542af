"""Work that is cut short leaves the old state or the new one, and no stray process."""

import os
import subprocess
from pathlib import Path

import pytest
from harness import NO_POOL, USER, VMM, cut_short, eventually, injecting, is_alive, killing

# The daemon is killed as one of its threads enters this system call for the nth time, or first
# makes it on this file of the home.
STEPS = [
    ("memfd_create", 1, "old"),  # the workload is frozen
    # The vCPUs are stopped, and no state is saved yet.
    ("sendmsg", 6, "old") if VMM == "qemu" else ("connect", 2, "old"),
    ("process_vm_readv", 3, "old"),  # halfway through the changed pages
    ("linkat", 1, "old") if VMM == "qemu" else ("connect", 4, "old"),  # running again, still frozen
    ("renameat", 1, "old"),  # the first layer is copied, and has no name yet
    ("fsync", 2, "old"),  # the pack is written, and has no name yet
    ("pwrite64", "index.db-wal", "old"),  # the pack has its name, and the index lacks it
    ("fsync", "manifests", "old"),  # the manifest is written
    ("pwrite64", "catalog.db-wal", "old"),  # the catalog's row is being written
    ("fdatasync", "catalog.db-wal", "new"),  # it is written, and not acknowledged
]


def test_an_aborted_capture_leaves_the_parent_and_its_streams_working(ramet, sandbox):
    ramet.sh(sandbox, "mkfifo go; echo kept >file")
    with ramet.start("exec", sandbox, "--", "sh", "-c", "echo; cat go") as attached:
        attached.stdout.readline()
        with injecting(ramet.daemon_pid(), "process_vm_readv", "error=EIO:when=3"):
            assert "read the guest's memory: Input/output error" in ramet.fails("fork", sandbox)
        ramet.sh(sandbox, "echo heard >go")
        assert attached.communicate()[0] == b"heard\n"
    assert ramet.sh(ramet.fork(sandbox)[0], "cat file") == "kept"


@pytest.mark.long
def test_a_daemon_killed_at_each_step_of_a_snapshot(new_home):
    ramet = new_home().configure(NO_POOL)  # the pool's thread makes some of those calls too
    source = ramet("create")
    ramet.sh(source, "echo old >file")
    old = ramet.json("snapshot", "create", source, "s")

    for number, (call, nth, expected) in enumerate(STEPS):
        ramet.sh(source, f"echo new >file; echo {number} >>steps")
        ramet("gc")  # or the collector may be the first to write to the index
        ramet("ttl", source, "1h")  # so that the next write to the catalog is not the log's first
        cut_short(ramet, call, nth, "snapshot", "create", source, "s", "--replace")
        assert (ramet.json("snapshot", "verify", "s") == old) == (expected == "old"), call
        assert ramet("run", "--from", "s", "--", "cat", "file") == expected

    steps = [str(number) for number in range(len(STEPS))]
    cut_short(ramet, "fsync", "manifests", "pause", source)
    ramet("ttl", source, "1h")
    cut_short(ramet, "fdatasync", "catalog.db-wal", "pause", source)
    assert (ramet.inspect(source)["state"], len(ramet.processes())) == ("paused", 1)
    ramet("resume", source)
    assert ramet.root(source, "sync; echo 3 >/proc/sys/vm/drop_caches; cat steps").split() == steps

    ramet("rm", source)
    ramet("snapshot", "rm", "s")
    ramet("gc")
    assert len(os.listdir(ramet.home / "manifests")) == 1
    assert len(os.listdir(ramet.home / "packs")) == 1
    assert len(os.listdir(ramet.home / "layers")) == 2


@pytest.mark.long
def test_a_daemon_killed_at_each_step_of_a_collection(new_home):
    ramet = new_home().configure(NO_POOL)
    source = ramet("create", "--memory", "128M", "--cpus", "1")
    ramet("gc")
    before = ramet.json("df")["snapshot_memory_bytes"]

    steps = [("unlinkat", 1), ("pwrite64", "index.db-wal"), ("pwrite64", 40), ("fallocate", 2)]
    for call, nth in steps:
        for name in ("garbage", "kept"):
            ramet.sh(source, "head -c 4M /dev/urandom >/dev/shm/data")
            ramet("snapshot", "create", source, name, "--replace")
        ramet("gc")
        pid = ramet.daemon_pid()
        with killing(ramet, call, nth):
            ramet.run("snapshot", "rm", "garbage")
            eventually(lambda pid=pid: not is_alive(pid), f"the daemon to die at {call}")
        ramet("gc")
        assert ramet("snapshot", "verify", "kept") == "kept is whole"

    ramet("snapshot", "rm", "kept")
    ramet("gc")
    assert ramet.json("df")["snapshot_memory_bytes"] == before


def test_a_full_disk(new_home):
    ramet = new_home().configure("[store]\nmin_free = 0\n")
    # The daemon gets a mount namespace of its own, in which the packs are on a small disk.
    script = """cd "$RAMET_HOME"; mv packs kept; mkdir packs
        mount -t tmpfs -o size=80M small packs; cp -a kept/. packs; exec "$0" serve"""
    command = ["unshare", "-rm", "sh", "-ec", script, ramet.binary]
    with subprocess.Popen(
        command, env=ramet.env, cwd="/", stderr=subprocess.DEVNULL, **USER
    ) as daemon:
        try:
            eventually(ramet.daemon_pid, "the daemon")
            source = ramet("create")
            ramet.sh(source, "echo old >file")
            old = ramet.json("snapshot", "create", source, "s")
            packs = Path(f"/proc/{daemon.pid}/root{ramet.home}/packs")
            before = sorted(os.listdir(packs))

            ramet.sh(source, "echo new >file; head -c 60M /dev/urandom >/dev/shm/large")
            assert "No space left" in ramet.fails("snapshot", "create", source, "s", "--replace")
            assert "No space left on device; it runs on" in ramet.fails("pause", source)
            assert ramet.json("snapshot", "verify", "s") == old
            eventually(lambda: sorted(os.listdir(packs)) == before, "the failed packs to go")
            assert ramet.sh(source, "cat file") == "new"
        finally:
            ramet.run("shutdown", "--kill")
            daemon.kill()


@pytest.mark.long
def test_the_stores_limits_refuse_a_snapshot_but_not_a_run(new_home):
    ramet = new_home().configure("[store]\nmin_free = 1000T\n")
    result = ramet.json("create", "--memory", "128M", "--cpus", "1")
    assert "could not be stored" in result["notes"][0]
    assert "min_free = 1024000G" in ramet.fails("snapshot", "create", result["id"], "s")
    ramet("shutdown")
    ramet.configure("[store]\nmax_size = 1M\n")
    assert "max_size = 1M" in ramet.fails("pause", result["id"])
    assert ramet("exec", result["id"], "--", "echo", "alive") == "alive"


def test_a_vmm_is_ended_although_its_daemon_died_before_noting_its_pid(new_home):
    ramet = new_home().configure(NO_POOL)
    sandbox = ramet("create")
    ramet("pause", sandbox)
    cut_short(ramet, "write", f"sandboxes/{sandbox}/vmm.pid", "resume", sandbox)
    assert ramet.processes(), "the control: the VMM has outlived its daemon"

    assert ramet.inspect(sandbox)["state"] == "paused"
    eventually(lambda: ramet.processes() == {ramet.daemon_pid()}, "the VMM to end", 20)
    ramet("resume", sandbox)
