"""Memory, disk, processes and streams across a fork."""

import hashlib
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import eventually
from memories import guest_memory
from protocol import OP_FREEZE

MIB = 1 << 20


def each(function, items):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(function, items))


@pytest.mark.core
def test_a_running_command_continues_in_children_and_grandchildren(ramet, sandbox):
    script = (
        "secret=$RANDOM$RANDOM; echo ready $secret; read word </tmp/go; echo $secret $word; exit 7"
    )
    ramet.sh(sandbox, "mkfifo /tmp/go")
    pid = ramet.background(sandbox, "bash", "-c", script)
    secret = ramet("logs", sandbox, pid).split()[1]
    children = ramet.fork(sandbox, 2)
    grandchildren = ramet.fork(children[0], 2)
    assert [line[:4] for line in ramet("ls", "--tree").splitlines()[2:]] == [
        "├─ " + children[0][0],
        "│  ├",
        "│  └",
        "└─ " + children[1][0],
    ]

    ramet("rm", children.pop(0))
    for one in (sandbox, *children, *grandchildren):
        assert [command["pid"] for command in ramet.json("ps", one)] == [int(pid)]
        ramet.sh(one, "hostname >/tmp/go")
        result = ramet.run("wait", one, pid)
        assert result.stdout.decode() == f"ready {secret}\n{secret} {one}\n"
        assert result.returncode == 7


def test_files_written_just_before_are_in_every_child(ramet, sandbox):
    ramet.sh(sandbox, "echo synced >a; sync; echo unsynced >b; echo memory >/dev/shm/c")
    children = ramet.fork(sandbox, 3)
    ramet.sh(sandbox, "echo later | tee a b; sync")
    for child in children:
        read = "sync; echo 3 >/proc/sys/vm/drop_caches; cat a b /dev/shm/c"
        assert ramet.root(child, read).split() == ["synced", "unsynced", "memory"]


@pytest.mark.shard(6)
@pytest.mark.alone
def test_eight_children_write_their_own_50_mb_to_one_path(ramet, sandbox):
    ramet.sh(sandbox, "echo parent >data; sync")
    children = ramet.fork(sandbox, 8)
    each(lambda child: ramet.sh(child, f"yes {child} | head -c 50000000 >data; sync"), children)
    read = "echo 3 >/proc/sys/vm/drop_caches; md5sum <data"
    sums = each(lambda child: ramet.root(child, read).split()[0], children)
    for child, found in zip(children, sums, strict=True):
        expected = (f"{child}\n".encode() * 2_500_000)[:50_000_000]
        assert found == hashlib.md5(expected).hexdigest()
    assert ramet.root(sandbox, "echo 3 >/proc/sys/vm/drop_caches; cat data") == "parent"


def disk_use(ramet):
    du = subprocess.run(["du", "-sB1", ramet.home / "sandboxes"], check=True, capture_output=True)
    return int(du.stdout.split()[0])


def test_children_share_unchanged_memory_and_disk(ramet, sandbox):
    ramet.sh(sandbox, "yes | head -c 100M >/dev/shm/data; cp /dev/shm/data data; sync")
    assert guest_memory(ramet, sandbox).own > 200 * MIB
    disk_before = disk_use(ramet)
    children = ramet.fork(sandbox, 3)
    each(lambda child: ramet.sh(child, "cat /dev/shm/data >/dev/null"), children)

    memories = [guest_memory(ramet, child) for child in children]
    assert all(memory.files.keys() == memories[0].files.keys() for memory in memories)
    assert max(memory.own for memory in memories) < 30 * MIB
    assert disk_before > 100 * MIB
    assert disk_use(ramet) - disk_before < 10 * MIB


@pytest.mark.shard(5)
@pytest.mark.alone
@pytest.mark.native
def test_100_children_from_one_capture(ramet, sandbox):
    assert "from 1 to 100" in ramet.fails("fork", sandbox, "-n", "101", status=2)
    children = ramet.json("fork", sandbox, "-n", "100")
    assert [child["index"] for child in children] == list(range(100))
    assert len({frozenset(guest_memory(ramet, child["id"]).files) for child in children}) == 1
    assert len(ramet("ls", "-q").split()) == 101
    for child in children[::33]:
        assert ramet("exec", child["id"], "--", "hostname") == child["id"]


@pytest.mark.shard(5)
@pytest.mark.native
def test_200_forks_in_a_row_of_a_writing_sandbox_lose_nothing(ramet, sandbox):
    # Each number is synced and leaves the page cache, so it can only be read from the layers.
    writer = """
import os, time
name, file, count = os.uname().nodename, os.open("data", os.O_RDWR | os.O_CREAT), 0
print("ready", flush=True)
while os.uname().nodename == name and not os.path.exists("stop"):
    os.pwrite(file, b"%8d" % count, count * 8192)
    os.fsync(file)
    count += 1
    time.sleep(0.05)
while not os.path.exists("stop"):
    time.sleep(0.2)
os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
print(count, sum(os.pread(file, 8, n * 8192) != b"%8d" % n for n in range(count)))
"""
    pid = ramet.background(sandbox, "python3", "-S", "-c", writer)
    kept = []
    for number in range(200):
        [item] = ramet.http("POST", f"/sandboxes/{sandbox}/fork", {"timeout": 999})[1]
        if number % 50 == 49:
            kept.append(item["sandbox"]["sandboxID"])
        else:
            ramet.http("DELETE", f"/sandboxes/{item['sandbox']['sandboxID']}")

    counts = []
    for one in (*kept, sandbox):
        ramet.sh(one, "touch stop")
        _, count, wrong = ramet("wait", one, pid).split()
        assert wrong == "0"
        assert len(list((ramet.home / "sandboxes" / one).glob("disk.*"))) <= 21
        counts.append(int(count))
    assert counts == sorted(counts)
    assert counts[-1] > 200


@pytest.mark.shard(7)
def test_a_large_merge_waits_for_a_long_chain_and_loses_nothing(ramet, sandbox):
    depths, sums, child = [], [], None
    for number in range(21):
        write = f"head -c 12M /dev/urandom | tee part{number:02} | md5sum; sync"
        sums.append(ramet.sh(sandbox, write))
        if child:
            ramet("rm", child)
        [child] = ramet.fork(sandbox)
        depths.append(len(list((ramet.home / "sandboxes" / sandbox).glob("disk.*"))))

    assert 20 <= max(depths) <= 21 and depths[-1] < 12, depths
    for one in (sandbox, child):
        ramet.root(one, "echo 3 >/proc/sys/vm/drop_caches")
        assert ramet.sh(one, 'for part in part*; do md5sum <"$part"; done').splitlines() == sums


def test_a_request_during_the_capture_runs_in_the_parent_only(faulty, faults):
    faults.plan(agents=[{"op": OP_FREEZE, "action": "hold"}])
    parent = faulty("create")
    faulty.sh(parent, "touch before")
    with faulty.start("fork", parent, "-n", "2") as fork:
        eventually((faults.folder / "holding").exists, "the freeze")
        with faulty.start("exec", parent, "--", "sh", "-c", "echo ran >>during") as request:
            time.sleep(1)
            assert request.poll() is None
            (faults.folder / "release").touch()
            children = fork.communicate()[0].decode().split()
            assert request.wait() == 0
    assert faulty.sh(parent, "cat during") == "ran"
    assert [faulty.sh(child, "ls") for child in children] == ["before", "before"]


def test_the_agent_obeys_nothing_that_follows_the_freeze(faulty, faults):
    def reaches_a_child(when):
        faults.plan(agents=[{"op": OP_FREEZE, "action": when, "argv": ["touch", "/tmp/ran"]}])
        child = faulty.fork(faulty("create"))[0]
        return faulty.sh(child, "while pgrep -x 'touch|init' | grep -qvx 1; do :; done; ls /tmp")

    assert reaches_a_child("before") == "ran"
    assert reaches_a_child("after") == ""


@pytest.mark.long
def test_the_parents_streams_and_uploads_lose_nothing(ramet, sandbox, folder):
    data = random.Random(1).randbytes(12 * MIB)
    upload = folder / "upload"
    upload.write_bytes(data * 8)
    upload.chmod(0o644)

    with (
        ramet.start("exec", sandbox, "-i", "--", "cat", stdin=subprocess.PIPE) as cat,
        ramet.start("cp", upload, f"{sandbox}:upload") as copy,
        ThreadPoolExecutor(1) as pool,
    ):
        echoed = pool.submit(cat.stdout.read)
        eventually(lambda: ".ramet-" in ramet.sh(sandbox, "ls -A"), "the upload to begin")
        children = []
        for piece in range(4):
            cat.stdin.write(data[piece * 3 * MIB : (piece + 1) * 3 * MIB])
            children += ramet.fork(sandbox)
        cat.stdin.close()
        assert echoed.result() == data
        assert cat.wait() == copy.wait() == 0

    assert ramet.sh(sandbox, "md5sum <upload").split()[0] == hashlib.md5(data * 8).hexdigest()
    # The first child was forked in the middle of the upload, and keeps no half of it.
    eventually(lambda: ".ramet-" not in ramet.sh(children[0], "ls -A"), "the half to be removed")
    assert ramet.sh(children[0], "ls") == ""
