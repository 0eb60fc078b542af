"""Snapshots, stages and pauses that nothing has gone wrong with."""

import json
import time

import pytest
from harness import NO_POOL, eventually, is_alive, kill_daemon

MIB = 1 << 20
IDENTITY = "hostname; cat /etc/machine-id /proc/sys/kernel/random/boot_id /run/ramet/identity.json"

# Its first act after a thaw is to read the clock and to draw.
WATCHER = """
import mmap, os, time
generation = mmap.mmap(os.open("/run/ramet/generation", os.O_RDONLY), 8, prot=mmap.PROT_READ)
print("ready", flush=True)
while not os.path.exists("/tmp/stop"):
    seen = generation[:]
    while generation[:] == seen and not os.path.exists("/tmp/stop"):
        pass
    if generation[:] != seen:
        print(time.time(), os.getrandom(16).hex(), flush=True)
"""


def last_thaw(ramet, sandbox, pid):
    ramet.sh(sandbox, "touch /tmp/stop")
    seconds, draw = ramet("wait", sandbox, pid).split()[-2:]
    return float(seconds), draw


def test_a_snapshot_starts_resealed_sandboxes_at_the_right_time(ramet):
    source = ramet("create", "-e", "KEPT=yes")
    ramet.sh(source, "echo disk >file; echo memory >/dev/shm/file")
    pid = ramet.background(source, "python3", "-S", "-c", WATCHER)
    created = ramet.json("snapshot", "create", source, "work:v1")
    assert (created["name"], created["memory"], created["source"]) == ("work:v1", True, source)
    assert (
        ramet.json("snapshot", "ls") == [ramet.json("snapshot", "inspect", "work:v1")] == [created]
    )
    assert "--replace" in ramet.fails("snapshot", "create", source, "work:v1")
    assert "belongs to an image" in ramet.fails("snapshot", "create", source, "base", "--replace")
    assert "keeps its memory size" in ramet.fails("create", "--from", "work:v1", "-m", "2G")
    draws = {last_thaw(ramet, source, pid)[1]}
    identities = {ramet.sh(source, IDENTITY)}
    time.sleep(3)

    for _ in range(2):
        before = time.time()
        one = ramet("create", "--from", "work:v1")
        seconds, draw = last_thaw(ramet, one, pid)
        assert before - 0.5 < seconds < time.time()
        assert ramet.sh(one, "echo $KEPT $(cat file /dev/shm/file)") == "yes disk memory"
        assert ramet.rpc(one, "List", {}, token=ramet.token(source))[0] == 401
        draws.add(draw)
        identities.add(ramet.sh(one, IDENTITY))
    assert len(draws) == len(identities) == 3
    assert ramet.inspect(one)["epoch"] == 2

    stored = [
        path for name in ("packs", "layers", "manifests") for path in (ramet.home / name).iterdir()
    ]
    assert {path.stat().st_mode & 0o777 for path in stored} == {0o600, 0o400}


def test_a_second_snapshot_stores_what_changed_and_removal_frees_it(ramet, sandbox):
    ramet("gc")
    before = ramet.json("df")
    ramet.sh(sandbox, "head -c 20M /dev/urandom >file; md5sum file >sum")
    first = ramet.json("snapshot", "create", sandbox, "first")
    ramet.sh(sandbox, "head -c 10M /dev/urandom >/dev/shm/more")
    second = ramet.json("snapshot", "create", sandbox, "second")
    assert first["added_bytes"] > 40 * MIB
    assert 10 * MIB < second["added_bytes"] < 25 * MIB

    survivor = ramet("create", "--from", "second")
    ramet("rm", sandbox)
    ramet("snapshot", "rm", "first", "second")
    ramet("gc")
    assert ramet.json("df")["snapshot_memory_bytes"] == before["snapshot_memory_bytes"]
    child = ramet.fork(survivor)[0]
    assert ramet.root(child, "echo 3 >/proc/sys/vm/drop_caches; md5sum -c sum") == "file: OK"

    ramet("rm", survivor, child)
    freed = before["snapshot_disk_bytes"]
    eventually(lambda: ramet.json("df")["snapshot_disk_bytes"] == freed, "the layers to be freed")
    assert ramet.json("gc", "--dry-run")["freed_bytes"] == 0


@pytest.mark.shard(5)
def test_20_rounds_of_write_pause_and_resume_lose_nothing(new_home):
    ramet = new_home().configure(NO_POOL)  # pooled VMs would outlive the killed daemon
    sandbox = ramet("create", "--name", "work")
    pid = ramet("exec", "work", "-d", "--", "sleep", "10000")
    before = ramet.sh("work", IDENTITY), ramet.token(sandbox)

    for number in range(20):
        ramet.sh("work", f"echo {number} | tee file{number} >>/dev/shm/all")
        vmm = ramet.inspect("work")["vmm_pid"]
        ramet("pause", "work")
        assert not is_alive(vmm)
        if number == 10:
            assert "ramet resume" in ramet.fails("exec", "work", "--", "true", status=125)
            assert "already paused" in ramet.fails("pause", "work")
            # All that a reboot of the host leaves is the home's files.
            kill_daemon(ramet)
            assert ramet.processes() == set()
            assert ramet.inspect("work")["state"] == "paused"
        ramet("resume", "work")

    numbers = [str(number) for number in range(20)]
    read = "echo 3 >/proc/sys/vm/drop_caches; cat file{0..19} /dev/shm/all"
    assert ramet.root("work", read).split() == numbers * 2
    assert (ramet.sh("work", IDENTITY), ramet.token(sandbox)) == before
    assert [command["pid"] for command in ramet.json("ps", "work")] == [int(pid)]
    assert len(list((ramet.home / "sandboxes" / sandbox).glob("disk.*"))) <= 14

    ramet.root("work", "date -s 2001-01-01")
    assert "paused 1 sandbox" in ramet("shutdown", "--pause")
    assert ramet.processes() == set()
    steps = [step["name"] for step in ramet.json("resume", "work")["reseal"]["steps"]]
    assert steps == ["hello", "entropy", "clock", "runtimes", "generation", "thaw"]
    assert abs(float(ramet.sh("work", "date +%s")) - time.time()) < 30


def test_a_time_to_live_can_end_in_a_pause(ramet):
    sandbox = ramet("create", "--ttl", "1h", "--on-ttl", "pause")
    ramet.sh(sandbox, "echo kept >file")
    ramet("ttl", sandbox, "1s")
    eventually(lambda: ramet.inspect(sandbox)["state"] == "paused", "the pause")
    assert ramet.json("snapshot", "create", sandbox, "of-paused", "--disk-only")["memory"] is False
    assert ramet.http("GET", "/health", headers={"e2b-sandbox-id": sandbox})[0] == 502

    ramet("ttl", sandbox, "0")
    assert ramet.http("POST", f"/v2/sandboxes/{sandbox}/connect", {})[0] == 201
    assert ramet.sh(sandbox, "cat file") == "kept"
    assert ramet.inspect(sandbox)["expires_at"] is None


@pytest.mark.shard(6)
def test_stages_stack_start_warm_and_hold_their_image(new_home):
    ramet = new_home()
    assert ramet.run("run", "--commit", "one", "--", "false").returncode == 1
    assert ramet.json("snapshot", "ls") == []
    ramet("run", "--commit", "one", "--shell", "echo 1 >one; sudo rm /usr/bin/git")
    clash = ramet.run("run", "--commit", "one", "--", "echo", "ran")
    assert (clash.returncode, clash.stdout, "--replace" in clash.stderr) == (125, b"", True)

    assert (
        ramet.json("run", "--from", "one", "--commit", "two", "--shell", "echo 2 >two")["start"]
        == "boot"
    )
    assert ramet.json("run", "--from", "one", "--", "ls")["start"] == "restore"
    ramet("snapshot", "rm", "one")
    ramet("gc")

    two = ramet.json("snapshot", "inspect", "two")
    assert (two["memory"], two["image"]) == (False, "base")
    assert two["image_digest"] == ramet.json("image", "ls")[0]["digest"]
    assert "in use by snapshot 'two'" in ramet.fails("image", "rm", "base")
    child = ramet.fork(ramet("create", "--from", "two", "--memory", "256M"))[0]
    assert ramet.sh(child, "cat one two; which git || true").split() == ["1", "2"]

    ramet("snapshot", "create", child, "with-memory")
    ramet("rm", *ramet("ls", "-q").split())
    kernel = ramet.json("kernel", "ls")[0]["name"]
    assert "in use by snapshot 'with-memory'" in ramet.fails("kernel", "rm", kernel)
    assert json.loads(ramet.manifest("two").read_text())["format"] == 1
