"""The warm pool."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import eventually, kill_daemon

pytestmark = pytest.mark.long

PROBE = "hostname; cat /etc/machine-id /proc/sys/kernel/random/{uuid,boot_id}; ls; touch used"


def await_ready(ramet, *counts):
    eventually(
        lambda: [one["ready"] for one in ramet.json("pool", "ls")] == list(counts), "the pool"
    )
    return ramet.processes() - {ramet.daemon_pid()}


def test_an_image_in_use_is_pooled_and_each_vm_is_handed_out_once(new_home):
    ramet = new_home().configure("[pool]\nready = 3\nspare_vmms = 0\n")
    assert ramet.json("run", "--", "true")["start"] == "restore"
    parked = await_ready(ramet, 3)
    with ThreadPoolExecutor(5) as pool:
        sandboxes = list(pool.map(lambda _: ramet.json("create"), range(5)))
    from_pool = [one for one in sandboxes if one["vmm_pid"] in parked]
    assert [one["start"] for one in from_pool] == ["pool"] * 3
    assert len({one["vmm_pid"] for one in sandboxes}) == 5
    assert len({len(one["reseal"]["steps"]) for one in sandboxes}) == 1

    values = [value for one in sandboxes for value in ramet.sh(one["id"], PROBE).split()]
    assert len(values) == len(set(values)) == 5 * 4
    child = ramet.fork(from_pool[0]["id"])[0]
    assert ramet.sh(child, "ls; grep -c parked /etc/hosts || true") == "used\n0"

    ramet("rm", *ramet("ls", "-q").split())
    for pid in await_ready(ramet, 3):
        os.kill(pid, signal.SIGKILL)
    assert ramet("run", "--", "echo", "still") == "still"

    await_ready(ramet, 3)
    kill_daemon(ramet)
    ramet.configure("[pool]\nidle = 2s\n")
    assert ramet.json("pool", "ls") == []
    assert len(ramet.processes()) == 1
    ramet("run", "--", "true")
    await_ready(ramet)
    eventually(lambda: len(ramet.processes()) == 1, "the idle pool to end")


def test_a_snapshot_is_pooled_only_when_asked_and_stays_frozen_there(new_home):
    ramet = new_home()
    source = ramet("create")
    ticker = "echo ready; while :; do hostname >>ticks; sleep 0.1; done"
    ramet.background(source, "sh", "-c", ticker)
    ramet("snapshot", "create", source, "s")
    ramet("rm", source)
    ramet("shutdown")

    ramet.configure("[pool]\nready = 2\n")
    ramet("run", "--from", "s", "--", "true")
    assert ramet.json("pool", "ls") == []
    ramet("pool", "set", "s", "1")
    ramet("shutdown")
    await_ready(ramet, 1)
    time.sleep(1)
    one = ramet.json("create", "--from", "s")
    assert one["start"] == "pool"
    assert set(ramet.sh(one["id"], "sleep 0.5; cat ticks").split()) - {source} == {one["id"]}

    ramet("snapshot", "rm", "s")
    await_ready(ramet)


def test_the_pool_keeps_to_its_memory_budget(new_home):
    ramet = new_home()
    ramet("pool", "set", "base", "1")
    await_ready(ramet, 1)
    budget = 3 * ramet.json("pool", "ls")[0]["host_memory_bytes"] >> 20
    ramet("shutdown")
    ramet.configure(f"[pool]\nmax_memory = {budget}M\n")
    ramet("pool", "set", "base", "20")
    [group] = eventually(
        lambda: [one for one in ramet.json("pool", "ls") if one["problem"]], "a stop"
    )
    assert "max_memory" in group["problem"]
    assert 0 < group["ready"] < 20
    # A VM's size is known only once it has started, so the last one may pass the budget.
    assert 0 < group["host_memory_bytes"] <= 1.25 * (budget << 20)
    assert ramet.json("pool", "set", "base", "0") == []


@pytest.mark.shard(5)
def test_images_in_rotation_are_pooled_once_they_recur_and_boot_once_if_they_fit(new_home):
    ramet = new_home().configure("[pool]\nspare_vmms = 0\n")
    shapes = [(), ("--memory", "128M", "--cpus", "1")]

    def turn():
        return [ramet.json("run", *shape, "--", "true")["start"] for shape in shapes]

    assert turn() == ["restore", "boot"]
    await_ready(ramet, 0, 0)
    time.sleep(1)  # or the next turn would be part of one burst
    assert turn() == ["restore", "restore"]
    assert ramet.await_full_pool() == 2
    assert turn() == ["pool", "pool"]

    # A cache that is too small for both keeps the one that was built last.
    ramet("shutdown")
    ramet.configure("[store]\nboot_cache = 1M\n")("gc")
    assert len(list((ramet.home / "manifests").iterdir())) == 1
    assert ramet.json("run", *shapes[1], "--", "true")["start"] == "restore"


@pytest.mark.shard(5)
def test_pool_set_takes_the_room_of_a_vm_that_was_only_expected(new_home):
    ramet = new_home().configure("[pool]\nready = 1\nspare_vmms = 0\n")
    source = ramet.json("create")["id"]
    ramet("snapshot", "create", source, "s")
    ramet("rm", source)
    await_ready(ramet, 1)
    ramet("pool", "set", "s", "1")
    await_ready(ramet, 1, 1)
    sizes = [group["host_memory_bytes"] for group in ramet.pool()]
    ramet("pool", "set", "s", "0")
    ramet("shutdown")

    budget = max(sizes) + min(sizes) // 2
    ramet.configure(f"[pool]\nready = 1\nspare_vmms = 0\nmax_memory = {budget}B\n")
    ramet("run", "--", "true")
    await_ready(ramet, 1)
    ramet("pool", "set", "s", "1")
    await_ready(ramet, 0, 1)
