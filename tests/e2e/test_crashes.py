"""A snapshot that is cut short leaves the old state or the new one, and its source alive."""

import os
import subprocess
from pathlib import Path

import pytest
from harness import NO_POOL, USER, VMM, eventually, injecting, is_alive

# The daemon is killed as one of its threads enters this system call for the nth time.
STEPS = [
    ("memfd_create", 1, "old"),  # the workload is frozen
    # The vCPUs are stopped, and no state is saved yet.
    ("sendmsg", 6, "old") if VMM == "qemu" else ("connect", 2, "old"),
    ("process_vm_readv", 3, "old"),  # halfway through the changed pages
    ("linkat", 1, "old") if VMM == "qemu" else ("connect", 4, "old"),  # running again, still frozen
    ("renameat", 1, "old"),  # the first layer is copied, and has no name yet
    ("renameat", 12, "old"),  # among the chunks
    ("syncfs", 1, "old"),  # the manifest is written
    ("pwrite64", None, "old"),  # the catalog's row is being written
    ("fdatasync", None, "new"),  # it is written, and not acknowledged
]


def cut_short(ramet, call, nth, *arguments):
    pid = ramet.daemon_pid()
    only = [] if nth else ["-P", str(ramet.home / "catalog.db-wal")]
    with injecting(pid, call, f"signal=KILL:when={nth or 1}", *only):
        assert "lost the connection" in ramet.fails(*arguments), call
        eventually(lambda: not is_alive(pid), "the daemon to die")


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
        ramet("ttl", source, "1h")  # so that the next write to the catalog is not the log's first
        cut_short(ramet, call, nth, "snapshot", "create", source, "s", "--replace")
        assert (ramet.json("snapshot", "verify", "s") == old) == (expected == "old"), call
        assert ramet("run", "--from", "s", "--", "cat", "file") == expected

    steps = [str(number) for number in range(len(STEPS))]
    cut_short(ramet, "syncfs", 1, "pause", source)
    ramet("ttl", source, "1h")
    cut_short(ramet, "fdatasync", None, "pause", source)
    assert (ramet.inspect(source)["state"], len(ramet.processes())) == ("paused", 1)
    ramet("resume", source)
    assert ramet.root(source, "sync; echo 3 >/proc/sys/vm/drop_caches; cat steps").split() == steps

    ramet("rm", source)
    ramet("snapshot", "rm", "s")
    ramet("gc")
    assert len(os.listdir(ramet.home / "manifests")) == 1
    assert len(os.listdir(ramet.home / "layers")) == (2 if VMM == "qemu" else 1)


def test_a_full_disk(new_home):
    ramet = new_home().configure("[store]\nmin_free = 0\n")
    # The daemon gets a mount namespace of its own, in which the objects are on a small disk.
    script = """cd "$RAMET_HOME"; mv objects kept; mkdir objects
        mount -t tmpfs -o size=120M small objects; cp -a kept/. objects; exec "$0" serve"""
    command = ["unshare", "-rm", "sh", "-ec", script, ramet.binary]
    with subprocess.Popen(
        command, env=ramet.env, cwd="/", stderr=subprocess.DEVNULL, **USER
    ) as daemon:
        try:
            eventually(ramet.daemon_pid, "the daemon")
            source = ramet("create")
            ramet.sh(source, "echo old >file")
            old = ramet.json("snapshot", "create", source, "s")
            objects = Path(f"/proc/{daemon.pid}/root{ramet.home}/objects")
            before = sorted(os.listdir(objects))

            ramet.sh(source, "echo new >file; head -c 60M /dev/urandom >/dev/shm/large")
            assert "No space left" in ramet.fails("snapshot", "create", source, "s", "--replace")
            assert "No space left on device; it runs on" in ramet.fails("pause", source)
            assert ramet.json("snapshot", "verify", "s") == old
            assert sorted(os.listdir(objects)) == before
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
