"""When guests outgrow the host, none loses anything."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import NO_POOL, eventually, fill_disk, is_suspended, on_small_disk

pytestmark = pytest.mark.long

MIB = 1 << 20
SUSPENDED = "it was suspended to protect the host"
PAUSED = "it was paused to protect the host"
GROW = "head -c {}M /dev/zero | tr '\\0' x >/dev/shm/grown; stat -c %s /dev/shm/grown"
SLEEPER = ("sh", "-c", "echo ready; exec sleep 1000")


def limit_memory(ramet, spare, reserve=100, more=""):
    """Restarts the daemon with a budget of this many MiB beyond what is in use."""
    ramet("shutdown")
    ramet.configure(f"{NO_POOL}[limits]\nmax_memory = 2G\n")
    ramet("ls")
    budget = 2048 - ramet.available("memory") // MIB + spare
    ramet("shutdown")
    ramet.configure(
        f"{NO_POOL}[limits]\nmax_memory = {budget}M\nmin_free_memory = {reserve}M\n{more}"
    )


def test_guests_that_grow_in_turn_all_finish_and_keep_their_memory(new_home):
    ramet = new_home()
    guests = [ramet("create", "--ttl", "1h") for _ in range(3)]
    pid = ramet.background(guests[0], *SLEEPER)
    limit_memory(ramet, spare=380)
    expires_at = ramet.inspect(guests[0])["expires_at"]
    for guest in guests:
        assert ramet.sh(guest, GROW.format(150)) == str(150 * MIB)

    first = ramet.inspect(guests[0])
    assert (first["state"], first["waiting"], first["expires_at"]) == ("paused", True, expires_at)
    assert PAUSED in first["reason"] and "under max_memory" in first["reason"]
    assert any("suspended" in ramet.events(guest) for guest in guests[1:])

    # A request brings it back, under a later daemon too, and others make room.
    ramet("shutdown")
    result = ramet.run("exec", guests[0], "--", "cat", f"/proc/{pid}/comm")
    assert (result.stdout, PAUSED in result.stderr) == (b"sleep\n", True)
    for guest in guests:
        assert ramet.sh(guest, "stat -c %s /dev/shm/grown") == str(150 * MIB)

    # So does room, without any request.
    [evicted, *_] = [one["id"] for one in ramet.json("ls") if one["waiting"]]
    ramet("rm", *(guest for guest in guests if guest != evicted))
    assert ramet.await_state(evicted, "running")["reason"] is None


def test_commands_carry_on_across_an_eviction(new_home):
    ramet = new_home()
    guests = [ramet("create") for _ in range(2)]
    limit_memory(ramet, spare=330)
    script = f"echo begun; {GROW.format(180)}; sleep 3; echo ended"
    with ThreadPoolExecutor() as pool:
        outputs = list(pool.map(lambda guest: ramet.sh(guest, script).split(), guests))
    assert outputs == [["begun", str(180 * MIB), "ended"]] * 2
    assert any("resumed" in ramet.events(guest) for guest in guests)

    # A sandbox that would resume by itself is not one that its user has paused.
    assert "killed 2 sandboxes" in ramet("shutdown", "--kill")
    assert ramet("ls", "-q") == ""


def test_without_room_in_the_store_a_guest_is_held_and_its_client_is_told(new_home):
    ramet = new_home()
    large, grower = ramet("create"), ramet("create")
    ramet.sh(large, GROW.format(250))
    limit_memory(ramet, spare=340, reserve=300, more="[store]\nmin_free = 1000T\n")
    with ramet.start("exec", grower, "--shell", GROW.format(250)) as client:
        assert SUSPENDED in client.stderr.readline().decode()
        log = ramet.home / "daemon.log"
        eventually(lambda: "min_free = " in log.read_text(), "an eviction to fail")
        held = ramet.inspect(grower)
        assert (held["state"], held["waiting"], SUSPENDED in held["reason"]) == (
            "running",
            True,
            True,
        )
        # The VMM runs, with its guest stopped, for each new try at the eviction.
        eventually(lambda: is_suspended(held["vmm_pid"]), "the VMM to stop")
        assert ramet.available("memory") > 0
        assert ramet.sh(large, "stat -c %s /dev/shm/grown") == str(250 * MIB)
        ramet("rm", large)
        assert client.communicate()[0].decode().strip() == str(250 * MIB)
    assert ramet.events(grower)[-2:] == ["suspended", "continued"]


def test_without_a_reserve_a_guest_takes_all_memory_and_can_still_be_paused(new_home):
    """The control for the tests above."""
    ramet = new_home()
    grower = ramet("create")
    limit_memory(ramet, spare=100, reserve=0)
    ramet.sh(grower, GROW.format(150))
    assert ramet.available("memory") == 0
    daemon = ramet.daemon_pid()
    assert "a copy of its changed memory" in ramet.fails("snapshot", "create", grower, "s")
    ramet("pause", grower)
    assert ramet.daemon_pid() == daemon


@pytest.mark.parametrize("guarded", [True, False])
def test_the_guest_that_fills_the_hosts_disk_waits_for_space(new_home, guarded):
    home = new_home().configure(f"[limits]\nmin_free_disk = {'160M' if guarded else '0'}\n")
    with on_small_disk(home, 600 * MIB) as ramet:
        writer, other = ramet("create"), ramet("create")
        ballast = fill_disk(ramet, leave=200 * MIB)
        flood = "dd if=/dev/zero of=flood bs=1M count=300 oflag=direct status=none; wc -c <flood"
        write = ("exec", other, "--shell", "dd if=/dev/zero of=file bs=1M count=4 conv=fsync")
        with ramet.start("exec", writer, "--shell", flood) as client:
            if guarded:
                assert "of disk space is available" in client.stderr.readline().decode()
                assert SUSPENDED in ramet.inspect(writer)["reason"]
                ramet(*write)
                ballast.unlink()
                assert client.communicate()[0].decode().strip() == str(300 * MIB)
            else:
                client.communicate()
                # A guest whose journal met the full disk first has already gone read-only.
                assert re.search("Input/output error|Read-only file system", ramet.fails(*write))
