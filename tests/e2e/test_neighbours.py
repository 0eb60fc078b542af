"""What one guest does to itself leaves its sibling and the daemon well."""

import subprocess

import pytest
from harness import eventually, status_bytes

pytestmark = pytest.mark.shard(2)

MIB = 1 << 20
SMALL = ("--memory", "128M", "--disk", "16M", "--cpus", "1")


@pytest.fixture
def pair(ramet):
    """They share a memory image and disk layers."""
    rogue = ramet("create", *SMALL)
    ramet.sh(rogue, "echo disk >file; echo memory >/dev/shm/file")
    return rogue, *ramet.fork(rogue)


def assert_well(ramet, sandbox):
    script = "head -c 4M /dev/zero >new; sync new; cat file /dev/shm/file"
    assert ramet.sh(sandbox, script) == "disk\nmemory"
    assert ramet("exec", ramet.fork(sandbox)[0], "--", "stat", "-c%s", "new") == str(4 * MIB)


def folder_bytes(ramet, sandbox):
    files = (ramet.home / "sandboxes" / sandbox).iterdir()
    return sum(file.lstat().st_blocks * 512 for file in files)


def test_a_fork_bomb(ramet, pair):
    rogue, sibling = pair
    vmm = ramet.inspect(rogue)["vmm_pid"]
    ramet.await_full_pool()
    ramet.spares("DELETE")  # or one could start meanwhile
    processes = ramet.processes()
    ramet("exec", rogue, "-d", "--", "bash", "-c", "f() { while :; do f & done; }; f 2>/dev/null")
    eventually(lambda: "out of memory" in ramet("logs", rogue), "the bomb to fill its guest")
    assert ramet.processes() == processes
    assert status_bytes(vmm, "RssAnon") < (128 + 128) * MIB  # the guest, and the emulator's own
    assert_well(ramet, sibling)


def test_an_output_flood(ramet, pair):
    """To a reader that has stopped, to none, and to the console."""
    rogue, sibling = pair
    daemon = ramet.daemon_pid()
    before = status_bytes(daemon, "RssAnon"), folder_bytes(ramet, rogue)
    with ramet.start("exec", rogue, "--", "yes", stderr=subprocess.DEVNULL) as stuck:
        try:
            assert stuck.stdout.read(2) == b"y\n"
            ramet.root(rogue, "seq -f %0999g 300 >/dev/console")
            unread = ramet("exec", rogue, "-d", "--", "yes")
            eventually(
                lambda: ramet.json("logs", rogue, unread)["stdout_dropped"] > 64 * MIB, "the flood"
            )
            assert_well(ramet, sibling)
            assert status_bytes(daemon, "RssAnon") < before[0] + 32 * MIB
        finally:
            stuck.kill()
    assert "0299" in ramet("logs", rogue)
    assert len(ramet("logs", rogue)) <= 128 * 1024
    assert folder_bytes(ramet, rogue) < before[1] + 2 * MIB


def test_a_full_disk(ramet, pair):
    rogue, sibling = pair
    before = folder_bytes(ramet, rogue)
    ramet.sh(rogue, "echo other >file")
    fill = ("--user", "root", "--shell", "cp /dev/zero full; sync; head -c 4M /dev/zero >new")
    assert "No space left" in ramet.fails("exec", rogue, *fill)
    assert 4 * MIB < folder_bytes(ramet, rogue) - before < 17 * MIB
    assert_well(ramet, sibling)
