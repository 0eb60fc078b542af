"""Memory and disk blocks that guests give back, and memory that resumed children share."""

import os
from pathlib import Path

import pytest
from harness import eventually
from memories import disk_servers, file_has, guest_memory, memory_files

MIB = 1 << 20
# One process writes it all, as the emulator keeps its translation of each program that has run.
FILL = "head -c 1M /dev/urandom >seed; cat $(yes seed | head -n {}) >data"


def held(ramet, sandbox):
    return guest_memory(ramet, sandbox).own


def on_disk(ramet, sandbox):
    layers = (ramet.home / "sandboxes" / sandbox).glob("disk.*")
    return sum(path.lstat().st_blocks * 512 for path in layers)


def copies_in_memory(ramet, sandbox, page):
    """How often the guest's memory has this page, in use or not, as its VMM maps it."""
    pid, count = ramet.inspect(sandbox)["vmm_pid"], 0
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            if "ramet-memory" in line:
                start, end = (int(number, 16) for number in line.split()[0].split("-"))
                count += os.pread(memory.fileno(), end - start, start).count(page)
    return count


@pytest.mark.core(shard=6)
def test_freed_memory_and_blocks_come_back_and_are_zeros_in_forks_and_snapshots(ramet):
    parent = ramet("create", "--memory", "512M")
    ramet.sh(parent, f"cd /dev/shm; {FILL.format(96)}")
    page = bytes.fromhex(ramet.sh(parent, "head -c 4096 /dev/shm/seed | od -An -v -tx1"))
    ramet("rm", *ramet.fork(parent))
    ramet.http("DELETE", "/ramet/v1/pool/spares")
    [child] = ramet.fork(parent)  # as a patch, in a VMM of its own
    assert copies_in_memory(ramet, child, page) >= 96

    idle = held(ramet, child)
    ramet.sh(child, f"{FILL.format(96)}; sync")
    assert held(ramet, child) > idle + 90 * MIB and on_disk(ramet, child) > 90 * MIB
    ramet.sh(child, "rm data /dev/shm/data")
    eventually(lambda: held(ramet, child) < idle + 48 * MIB, "the memory's return")
    eventually(lambda: on_disk(ramet, child) < 8 * MIB, "the blocks' return")
    eventually(lambda: copies_in_memory(ramet, child, page) < 10, "the shared memory's return")

    [grandchild] = ramet.fork(child)
    assert copies_in_memory(ramet, grandchild, page) < 10
    ramet.sh(parent, "rm /dev/shm/data")
    eventually(lambda: copies_in_memory(ramet, parent, page) < 10, "the same in the parent")
    ramet("pause", parent)
    ramet("resume", parent)
    assert copies_in_memory(ramet, parent, page) < 10


def test_a_snapshot_stores_no_file_that_was_just_deleted(ramet, sandbox):
    ramet.sh(sandbox, "head -c 32M /dev/urandom >data; sync")
    assert on_disk(ramet, sandbox) > 32 * MIB
    ramet.sh(sandbox, "rm data")
    assert ramet.json("snapshot", "create", sandbox, "lean", "--disk-only")["added_bytes"] < 4 * MIB


def segments_have(ramet, sandbox, text):
    pid = ramet.inspect(sandbox)["vmm_pid"]
    return any(file_has(link, text) for link in memory_files(pid, *disk_servers(pid)))


def test_resumed_children_share_their_memory_again_but_nothing_of_their_own(new_home):
    ramet = new_home()
    parent = ramet("create")
    expected = ramet.sh(parent, f"cd /dev/shm; {FILL.format(64)}; md5sum data")
    children = ramet.fork(parent, 3)
    ramet("rm", parent)
    secret = ramet.sh(children[0], "cat /proc/sys/kernel/random/uuid | tee /dev/shm/own").encode()
    for child in children:
        ramet("pause", child)
    ramet("shutdown")
    for child in children:
        ramet("resume", child)
    assert [segments_have(ramet, child, secret) for child in children] == [True, False, False]

    each = [guest_memory(ramet, child).files for child in children]
    distinct = {inode: size for files in each for inode, size in files.items()}
    assert all(sum(files.values()) > 64 * MIB for files in each)
    assert sum(distinct.values()) < 1.5 * sum(each[0].values())
    assert {ramet.sh(child, "cd /dev/shm; md5sum data") for child in children} == {expected}


@pytest.mark.long
def test_checksums_hold_while_forks_and_pauses_race_with_reclaim_and_discard(ramet):
    def rounds(sandbox):
        count, alive = ramet.sh(sandbox, "cat rounds | wc -l; pgrep -c python3 || true").split()
        assert alive == "1", "a checksum has failed"
        return int(count)

    def goes_on(sandbox):
        start = rounds(sandbox)
        eventually(lambda: rounds(sandbox) >= start + 4, "more rounds")

    sandbox = ramet("create", "--memory", "512M")
    ramet.root(sandbox, "/run/ramet/runtime/modprobe virtio_balloon")
    ramet.background(
        sandbox, "python3", "-c", (Path(__file__).parent / "guest/churn.py").read_text()
    )
    for _ in range(3):
        [child] = ramet.fork(sandbox)
        goes_on(sandbox)
        ramet("rm", sandbox)
        sandbox = child
        ramet("pause", sandbox)
        ramet("resume", sandbox)
        goes_on(sandbox)
    assert on_disk(ramet, sandbox) < 6 * MIB * rounds(sandbox)


@pytest.mark.shard(7)
def test_an_idle_guest_gives_back_its_page_cache(ramet, sandbox):
    idle = held(ramet, sandbox)
    expected = ramet.sh(sandbox, f"{FILL.format(160)}; sync; md5sum data")
    assert held(ramet, sandbox) > idle + 150 * MIB
    eventually(lambda: held(ramet, sandbox) < idle + 80 * MIB, "its return", seconds=180)
    assert ramet.sh(sandbox, "md5sum data") == expected
