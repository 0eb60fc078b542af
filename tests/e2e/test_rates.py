"""Limits on the rates of a sandbox's disk and network. Times are only ever lower bounds."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import VMM, add_hook, eventually, kill_daemon, sysrq
from lab import SITE

pytestmark = pytest.mark.long

RATES = ("disk_bytes_per_second", "disk_iops", "network_bytes_per_second")

# What an idle disk may do at once, in tenths of a second at its rate.
BURST = {"qemu": 3, "firecracker": 21}[VMM]

# At the least rate this takes a quarter of an hour, and the harness gives up long before.
FLOOD = "dd if=/dev/zero of=flood bs=1M count=64 oflag=direct status=none"


def rates_of(description):
    return tuple(description[name] for name in RATES)


def writing_time(ramet, sandbox, block, tenth):
    """Writes for a second and a burst, at a rate of `tenth` blocks in a tenth of a second."""
    count = tenth * (10 + BURST)
    report = ramet.sh(
        sandbox, f"dd if=/dev/zero of=probe bs={block} count={count} oflag=direct 2>&1"
    )
    return float(re.search(r"copied, (\S+) s", report)[1])


def assert_held_to_2m(ramet, sandbox):
    assert writing_time(ramet, sandbox, "208K", 1) >= 1


def test_a_disk_limit_holds_for_every_way_to_a_running_sandbox(new_home):
    ramet = new_home().configure("[pool]\nready = 0\n")
    ramet("pool", "set", "base", "1")
    ramet.await_full_pool()
    created = ramet.json("create", "--disk-rate", "2M")
    ramet("pool", "set", "base", "0")
    assert (created["start"], rates_of(created)) == ("pool", (2 << 20, 0, 0))
    parent = created["id"]
    assert_held_to_2m(ramet, parent)

    ramet("snapshot", "create", parent, "s")
    child, rebooted = ramet.fork(parent, 2)

    def reboot():
        sysrq(ramet, rebooted, "b")
        eventually(lambda: "rebooted" in ramet.events(rebooted), "the reboot")
        assert_held_to_2m(ramet, rebooted)

    def change():
        assert_held_to_2m(ramet, child)
        ramet("pause", child)
        ramet("resume", child)
        assert_held_to_2m(ramet, child)
        ramet("rollback", child, "s")
        assert_held_to_2m(ramet, child)

    def restore():
        assert_held_to_2m(ramet, parent)
        other = ramet.json("create", "--from", "s", "--disk-iops", "20")
        assert rates_of(other) == (0, 20, 0)
        assert writing_time(ramet, other["id"], "4K", 2) >= 1

    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda case: case(), (reboot, change, restore)))

    kill_daemon(ramet)
    assert rates_of(ramet.inspect(child)) == (2 << 20, 0, 0)
    assert_held_to_2m(ramet, child)


def test_a_busy_slow_disk_delays_no_capture_and_its_limit_is_not_saved(new_home):
    ramet = new_home().configure("[sandbox]\ndisk_rate = 64K/s\n[pool]\nready = 0\n")
    ramet("pool", "set", "base", "1")
    ramet.await_full_pool()
    free = ramet.json("create", "--disk-rate", "0")
    ramet("pool", "set", "base", "0")
    assert (free["start"], rates_of(free)) == ("pool", (0, 0, 0))
    ramet.sh(free["id"], FLOOD)

    slow = ramet("create")
    assert rates_of(ramet.inspect(slow)) == (64 << 10, 0, 0)
    add_hook(ramet, slow, "before-capture", "sync")

    def after_writes(*command):
        ramet.sh(slow, "head -c 24M /dev/zero >>pending")
        ramet("exec", slow, "-d", "--", "sync")
        return ramet(*command)

    child = after_writes("fork", slow)
    after_writes("snapshot", "create", slow, "s")
    after_writes("pause", slow)
    assert ramet.sh(child, "stat -c %s pending") == str(24 << 20)
    ramet("run", "--from", "s", "--disk-rate", "0", "--", "sh", "-c", FLOOD)

    # The control: outside a capture, such a write does not end.
    assert ramet.sh(child, f"{FLOOD} &>/dev/null & sleep 2; jobs -r | wc -l") == "1"


@pytest.mark.xdist_group("lab")
def test_a_network_limit_holds_for_a_child_and_under_a_new_daemon(lab, networked):
    ramet = networked
    lab.sh(lab.prefix, "head -c 300K /dev/zero >www/300k")
    [child] = ramet.fork(ramet("create", "--network-rate", "256K"))
    ramet("shutdown")
    assert rates_of(ramet.inspect(child)) == (0, 0, 256 << 10)
    curl = f"curl -fso /dev/null -w '%{{size_download}} %{{time_total}}' http://{SITE}/300k"
    size, seconds = ramet.sh(child, curl).split()
    assert int(size) == 300 << 10 and float(seconds) >= 1


def test_a_bad_rate_is_refused_with_its_range(ramet):
    for option, value, cause in (
        ("--disk-rate", "1000", "64K to 1T bytes a second, with a unit"),
        ("--disk-rate", "1K", "64K to 1T"),
        ("--disk-iops", "1M", "10 to 100000000 operations"),
        ("--network-rate", "10Mbit", "8K to 1T"),
    ):
        refusal = ramet.fails("create", option, value, status=2)
        assert option in refusal and cause in refusal
    for name in RATES:
        for value in (1, -1, "10M", 1 << 41):
            status, answer, _ = ramet.http("POST", "/sandboxes", {"ramet": {name: value}})
            assert status == 400 and f"{name} must be a whole number from" in answer["message"]
    assert ramet("ls", "-q") == ""
