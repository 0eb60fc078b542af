"""Forks of a paused sandbox, and the names of children."""

import pytest
from harness import add_hook


def test_a_paused_sandbox_forks_into_named_children_and_stays_paused(ramet, sandbox):
    ramet.sh(sandbox, "echo kept | tee note >/dev/shm/note")
    pid = ramet.read_at_thaw(sandbox, "/proc/sys/kernel/random/uuid")
    ramet("pause", sandbox)

    children = ramet.json("fork", sandbox, "-n", "2", "--name", "try")
    assert [(one["name"], one["parent"]) for one in children] == [
        ("try-0", sandbox),
        ("try-1", sandbox),
    ]
    assert "'try-0' is taken" in ramet.fails("fork", sandbox, "-n", "3", "--name", "try")
    assert "the name" in ramet.fails("fork", sandbox, "--name", "no good")
    assert [one["state"] for one in ramet.json("ls")] == ["paused", "running", "running"]

    ramet("resume", sandbox)
    family = (sandbox, "try-0", "try-1")
    assert {ramet.sh(one, "cat note /dev/shm/note") for one in family} == {"kept\nkept"}
    assert len({ramet("wait", one, pid) for one in family}) == 3


@pytest.mark.long
def test_memory_that_was_paused_without_its_hooks_is_not_forked(ramet):
    sandbox = ramet("create", "--on-ttl", "pause")
    add_hook(ramet, sandbox, "before-capture", "exit 1")
    ramet("ttl", sandbox, "1s")
    ramet.await_state(sandbox, "paused")
    assert "hooks did not run" in ramet.fails("fork", sandbox)
    assert ramet("ls", "-q") == sandbox
    assert ramet.sh(ramet("fork", sandbox, "--allow-shared"), "echo runs") == "runs"


@pytest.mark.shard(5)
def test_the_children_of_a_sandbox_paused_without_memory_boot_its_disk(ramet):
    sandbox = ramet("create", "--entrypoint", "--", "sh", "-c", "hostname >>starts; sleep 999")
    ramet.sh(sandbox, "until test -s starts; do sleep 0.1; done")
    ramet("pause", sandbox, "--disk-only")
    for child in ramet.fork(sandbox, 2):
        starts = ramet.sh(child, f"until grep -q {child} starts; do sleep 0.1; done; cat starts")
        assert starts.split() == [sandbox, child]
    assert ramet.inspect(sandbox)["state"] == "paused"
