"""Memory in layers: what a fork copies, and that every byte survives it."""

from pathlib import Path

import pytest
from harness import eventually, injecting, kill_daemon
from memories import guest_memory, held_files

MIB = 1 << 20
FILL = "cd /dev/shm; head -c 1M /dev/urandom >seed; for n in $(seq 64); do cat seed; done >data"
SUM = "md5sum </dev/shm/data"


def second_fork_copies(ramet):
    """What a guest's writes add to its image, and what its second fork adds to the first."""
    parent = ramet("create")
    before = sum(guest_memory(ramet, parent).files.values())
    ramet.sh(parent, FILL)
    doubled = sum(guest_memory(ramet, parent).files.values()) - before
    first = guest_memory(ramet, ramet.fork(parent)[0]).files
    second = guest_memory(ramet, ramet.fork(parent)[0]).files
    return doubled, sum(size for inode, size in second.items() if inode not in first)


@pytest.mark.core
def test_written_memory_is_held_once_and_copied_once(ramet):
    doubled, copied = second_fork_copies(ramet)
    assert doubled < 10 * MIB
    assert copied < 30 * MIB


def test_a_script_in_qemus_place_gets_flat_images(faulty):
    doubled, copied = second_fork_copies(faulty)
    assert doubled > 50 * MIB
    assert copied > 100 * MIB


@pytest.mark.long
def test_layers_survive_generations_daemons_and_the_store(new_home):
    ramet = new_home()
    first = last = ramet("create")
    original = latest = ramet.sh(first, f"{FILL}; {SUM}")
    for generation in range(5):
        if generation % 2:
            ramet("shutdown")
        [child] = ramet.fork(last)
        if last != first:
            ramet("rm", last)
        last = child
        change = f"dd if=/dev/urandom of=/dev/shm/data bs=1M count=1 seek={12 * generation}"
        found, changed = ramet.sh(last, f"{SUM}; {change} conv=notrunc; {SUM}").splitlines()
        assert found == latest != changed
        latest = changed

    assert len(guest_memory(ramet, last).files) > 1
    assert guest_memory(ramet, first).own < 30 * MIB
    ramet("pause", last)
    ramet("resume", last)
    assert (ramet.sh(first, SUM), ramet.sh(last, SUM)) == (original, latest)


@pytest.mark.long
def test_a_daemon_killed_while_the_parent_moves_onto_its_capture(new_home):
    ramet = new_home()
    parent = ramet("create")
    expected = ramet.sh(parent, f"{FILL}; {SUM}")
    before = guest_memory(ramet, parent)
    [mapper] = (
        task
        for task in Path(f"/proc/{before.pid}/task").iterdir()
        if (task / "comm").read_text() == "ramet-mapper\n"
    )

    # Its first mmap is of the plan, so it is held up with part of the memory replaced.
    with injecting(mapper.name, "mmap", "delay_enter=3s:when=5"), ramet.start("fork", parent):
        eventually(lambda: held_files(before.pid).keys() - before.files.keys(), "the new segment")
        kill_daemon(ramet)
        ramet.sh(parent, "echo later >/dev/shm/note")

    assert guest_memory(ramet, parent).own < 30 * MIB < before.own
    for sandbox in (parent, *ramet.fork(parent)):
        assert ramet.sh(sandbox, f"{SUM}; cat /dev/shm/note") == f"{expected}\nlater"
