"""Collection runs beside all other work, and frees space when it is needed."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import NO_POOL, eventually

MIB = 1 << 20
SMALL = ("--memory", "128M", "--cpus", "1")
HOOK = "/etc/ramet/hooks/before-capture.d/slow"


def stored_bytes(ramet):
    report = ramet.json("df")
    return report["snapshot_memory_bytes"] + report["snapshot_disk_bytes"]


def test_a_fork_that_is_stuck_in_a_hook_holds_up_no_collection(ramet, sandbox):
    ramet.sh(sandbox, "head -c 8M /dev/urandom >/dev/shm/data")
    ramet("snapshot", "create", sandbox, "garbage")
    full = stored_bytes(ramet)
    script = "#!/bin/sh\ntouch /run/stuck; read _ </run/go"
    ramet.root(sandbox, f"mkfifo /run/go; echo '{script}' | install -D /dev/stdin {HOOK}")
    # It starts before the fork, which keeps later commands waiting.
    helper = "echo; until [ -e /run/stuck ]; do sleep 0.1; done; echo stuck"
    with ramet.start("exec", sandbox, "--", "sh", "-c", helper) as watcher:
        watcher.stdout.readline()
        with ramet.start("fork", sandbox) as fork:
            assert watcher.stdout.readline() == b"stuck\n"
            ramet("snapshot", "rm", "garbage")
            eventually(lambda: stored_bytes(ramet) < full - 8 * MIB, "the space to be freed")
            ramet("gc")
            assert fork.poll() is None
            ramet("rm", sandbox)


@pytest.mark.long
def test_four_clients_pause_and_resume_in_a_store_that_is_nearly_full(new_home):
    ramet = new_home().configure(NO_POOL)
    sandboxes = [ramet("create", *SMALL) for _ in range(4)]
    rewrite = "head -c 16M /dev/urandom >/dev/shm/data; md5sum /dev/shm/data"
    for sandbox in sandboxes:
        ramet.sh(sandbox, rewrite)
        ramet("pause", sandbox)
    # Each pause leaves 16 MiB of garbage, so there is no room for that of one round.
    limit = stored_bytes(ramet) + 32 * MIB
    ramet("shutdown")
    ramet.configure(f"{NO_POOL}[store]\nmax_size = {limit // MIB}M\n")("ls")

    def cycle(sandbox):
        ramet("resume", sandbox)
        for _ in range(4):
            expected = ramet.sh(sandbox, rewrite)
            ramet("pause", sandbox)
            ramet("resume", sandbox)
            assert ramet.sh(sandbox, "md5sum /dev/shm/data") == expected
        ramet("gc")
        ramet("pause", sandbox)

    with ThreadPoolExecutor(4) as clients:
        list(clients.map(cycle, sandboxes))

    # The control: the limit does bind what is live.
    ramet("resume", sandboxes[0])
    ramet.sh(sandboxes[0], "head -c 60M /dev/urandom >large")
    assert "max_size" in ramet.fails("pause", sandboxes[0])
