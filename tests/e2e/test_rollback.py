"""A rollback gives a sandbox a snapshot's memory and disk, or leaves the sandbox as it was."""

import json
import os
import random
import socket
import uuid

import pytest
from harness import NO_POOL, add_hook, cut_short, eventually, failing_catalog, sysrq

# Each answer has the process's count, a number from its generator, and one from the kernel's.
SERVER = """
import os, random, socket
server = socket.create_server(("", 7000))
print("ready", flush=True)
for count in range(1, 1000):
    with server.accept()[0] as client:
        client.sendall(f"{count} {random.random()} {os.urandom(8).hex()}".encode())
"""
KEPT = ("id", "name", "labels", "ports", "network", "expires_at", "created_at", "state")


def mark(ramet, sandbox, word):
    ramet.sh(sandbox, f"echo {word} | tee note >/dev/shm/note")


def state(ramet, sandbox):
    """The word that both the disk and the memory have, and the epoch that both sides know."""
    disk, memory, identity = ramet.sh(
        sandbox, "cat note /dev/shm/note /run/ramet/identity.json"
    ).split("\n", 2)
    epoch = ramet.inspect(sandbox)["epoch"]
    assert (memory, json.loads(identity)["epoch"]) == (disk, epoch)
    return disk, epoch


def saved(ramet, *options):
    """A sandbox that has moved on from the snapshot "s"."""
    sandbox = ramet("create", *options)
    mark(ramet, sandbox, "saved")
    ramet("snapshot", "create", sandbox, "s")
    mark(ramet, sandbox, "later")
    return sandbox


def test_the_guest_goes_back_with_new_randomness_and_all_else_stays(ramet):
    sandbox = ramet("create", "--name", "trial", "--label", "a=b", "--ttl", "1h")
    ramet.background(sandbox, "python3", "-c", SERVER)
    port = int(ramet("port", sandbox, "7000").rpartition(":")[2])

    def ask():
        with socket.create_connection(("127.0.0.1", port)) as connection:
            return connection.recv(100).split()

    mark(ramet, sandbox, "saved")
    ramet("snapshot", "create", sandbox, "s")
    mark(ramet, sandbox, "later")
    ramet("network", sandbox, "--allow", "example.invalid")
    before, token, answers = ramet.inspect(sandbox), ramet.token(sandbox), [ask()]

    with ramet.start("exec", sandbox, "--shell", "echo; sleep 999") as attached:
        attached.stdout.readline()
        assert ramet("rollback", "trial", "s") == ""
        assert b"was rolled back" in attached.communicate()[1]
    assert state(ramet, sandbox) == ("saved", 2)
    answers.append(ask())

    after = ramet.json("rollback", sandbox, "s")
    answers.append(ask())
    assert [len(set(column)) for column in zip(*answers, strict=True)] == [1, 3, 3]
    assert [after[key] for key in KEPT] == [before[key] for key in KEPT]
    assert (after["epoch"], ramet.token(sandbox)) == (3, token)
    assert ramet.events(sandbox).count("rolled_back") == 2
    assert state(ramet, ramet.fork(sandbox)[0]) == ("saved", 4)


def test_a_snapshot_is_found_by_the_id_of_its_build(ramet):
    sandbox = saved(ramet)
    [tag] = ramet.http("GET", "/templates/s/tags")[1]
    assert "names build" in ramet.fails("rollback", sandbox, f"s:{uuid.uuid4()}")
    assert state(ramet, sandbox) == ("later", 1)
    ramet("rollback", sandbox, f"s:{tag['buildID']}")
    assert state(ramet, sandbox) == ("saved", 2)


def test_control_without_runtime_hooks_a_retry_replays_the_generator(ramet):
    sandbox = ramet("create", "--no-runtime-hooks")
    ramet.background(sandbox, "python3", "-c", SERVER)
    ramet("snapshot", "create", sandbox, "s")
    draws = set()
    for _ in range(2):
        ramet("rollback", sandbox, "s")
        draws.add(ramet.sh(sandbox, "cat </dev/tcp/127.0.0.1/7000").split()[1])
    assert len(draws) == 1


def test_a_rollback_that_fails_leaves_the_sandbox_and_its_streams_running(ramet):
    sandbox = ramet("create")
    add_hook(ramet, sandbox, "after-fork", "exit 1")
    ramet("snapshot", "create", sandbox, "bad-hook")
    ramet.root(sandbox, "rm -r /etc/ramet/hooks")
    ramet("snapshot", "create", sandbox, "good")
    mark(ramet, sandbox, "later")
    ramet.sh(sandbox, "mkfifo go")

    with ramet.start("exec", sandbox, "--shell", "echo; cat go") as attached:
        attached.stdout.readline()
        assert "'typo'" in ramet.fails("rollback", sandbox, "typo")
        assert "name of a snapshot" in ramet.fails("rollback", sandbox, "")
        assert "step 'hooks' failed" in ramet.fails("rollback", sandbox, "bad-hook")
        ramet.await_full_pool()
        with failing_catalog(ramet):
            assert "was not rolled back" in ramet.fails("rollback", sandbox, "good")
        ramet.sh(sandbox, "echo heard >go")
        assert attached.communicate()[0] == b"heard\n"
    assert state(ramet, sandbox) == ("later", 1)
    # The folder is the old VM's again, or the pause would store another disk.
    ramet("pause", sandbox)
    ramet("resume", sandbox)
    assert state(ramet, sandbox) == ("later", 1)


@pytest.mark.long
def test_a_paused_or_failed_sandbox_goes_back_and_runs(ramet):
    sandbox = saved(ramet)
    ramet("pause", sandbox)
    ramet("rollback", sandbox, "s")
    assert state(ramet, sandbox) == ("saved", 2)

    mark(ramet, sandbox, "later")
    sysrq(ramet, sandbox, "o")
    ramet.await_state(sandbox, "failed")
    ramet("rollback", sandbox, "s")
    assert state(ramet, sandbox) == ("saved", 3)

    # A relative's snapshot fits too, and the new epoch is above both of theirs.
    other = ramet("create")
    ramet("snapshot", "create", sandbox, "third")
    ramet("rollback", other, "third")
    assert state(ramet, other) == ("saved", 4)
    assert ramet.sh(other, "hostname") == other


@pytest.mark.shard(5)
def test_a_stage_is_booted_and_memory_of_another_size_is_refused(ramet):
    sandbox = saved(ramet)
    ramet("snapshot", "create", sandbox, "stage", "--disk-only")
    small = ramet("create", "--memory", "256M")
    assert "another memory size" in ramet.fails("rollback", small, "s")
    ramet("rollback", small, "stage")
    assert ramet.sh(small, "cat note; ls /dev/shm; hostname").split() == ["later", small]


@pytest.mark.shard(5)
def test_a_stage_whose_entrypoint_cannot_start_gives_a_warning(ramet):
    sandbox = ramet("create", "--entrypoint", "--", "/usr/bin/tail", "-f", "/dev/null")
    ramet.root(sandbox, "mv /usr/bin/tail /usr/bin/moved")
    ramet("snapshot", "create", sandbox, "stage", "--disk-only")
    result = ramet.run("rollback", sandbox, "stage")
    assert (result.returncode, ramet.inspect(sandbox)["epoch"]) == (0, 2)
    assert "its services did not start" in result.stderr


@pytest.mark.long
def test_a_sandbox_that_is_removed_during_its_rollback_leaves_nothing(ramet):
    sandbox = ramet("create")
    add_hook(ramet, sandbox, "after-fork", "echo '<0>in-hook' >/dev/kmsg; sleep 3")
    ramet("snapshot", "create", sandbox, "s")
    console = ramet.home / f"sandboxes/{sandbox}.next/console.log"
    with ramet.start("rollback", sandbox, "s") as rollback:
        eventually(lambda: console.exists() and "in-hook" in console.read_text(), "the hook")
        ramet("rm", sandbox)
        assert b"was removed" in rollback.communicate()[1]
    assert not list(ramet.home.glob(f"sandboxes/{sandbox}*"))


@pytest.mark.long
def test_a_rollback_gives_way_to_the_end_of_the_time_to_live(new_home):
    ramet = new_home().configure("[limits]\nhook_timeout = 4s\n")
    sandbox = ramet("create", "--on-ttl", "pause")
    add_hook(ramet, sandbox, "after-fork", "sleep 999")
    ramet("snapshot", "create", sandbox, "s")
    mark(ramet, sandbox, "later")
    ramet("ttl", sandbox, "1s")
    assert "was not rolled back" in ramet.fails("rollback", sandbox, "s")
    ramet.await_state(sandbox, "paused")
    ramet("ttl", sandbox, "0")
    ramet("resume", sandbox)
    assert state(ramet, sandbox) == ("later", 1)


# As in test_crashes.py: where the daemon is killed, and the state that must result.
STEPS = [
    ("symlinkat", 1, "later"),  # the new VM is being started
    ("renameat2", "sandboxes", "later"),  # it is resealed, in the next folder
    ("fsync", "sandboxes", "later"),  # the folders are exchanged
    ("pwrite64", "catalog.db-wal", "later"),  # the row is being written
    ("fdatasync", "catalog.db-wal", "saved"),  # it is written, and both VMs run
    ("unlinkat", "sandboxes", "saved"),  # the old VM has ended, and its folder is left
]


def roll_back_and_check(ramet, sandbox, epoch, step=None):
    """Returns the sandbox's next epoch."""
    mark(ramet, sandbox, "later")
    expected = step[2] if step else "saved"
    if step:
        ramet("ttl", sandbox, "1h")  # so that the next write to the catalog is not the log's first
        cut_short(ramet, *step[:2], "rollback", sandbox, "s")
    else:
        ramet("rollback", sandbox, "s")
    epoch += expected == "saved"
    assert state(ramet, sandbox) == (expected, epoch), step
    assert os.listdir(ramet.home / "sandboxes") == [sandbox]
    eventually(lambda: len(ramet.processes()) == 2, "only the daemon and one VMM to be left")
    return epoch


@pytest.mark.long
def test_a_daemon_killed_at_each_step_leaves_the_old_state_or_the_new(new_home):
    ramet = new_home().configure(NO_POOL)  # the pool's thread makes some of those calls too
    sandbox, epoch = saved(ramet), 1
    for step in STEPS:
        epoch = roll_back_and_check(ramet, sandbox, epoch, step)


@pytest.mark.shard(5)
def test_a_hundred_rollbacks_in_a_row(new_home):
    ramet = new_home().configure(NO_POOL)
    sandbox, epoch, dice = saved(ramet), 1, random.Random(1)
    for number in range(100):
        step = dice.choice(STEPS) if number % 8 == 0 else None
        epoch = roll_back_and_check(ramet, sandbox, epoch, step)
