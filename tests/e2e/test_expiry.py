"""A guest can neither refuse nor put off the end of its time, nor that of another sandbox."""

import time

import pytest
from harness import NO_JAIL, NO_POOL, add_hook, eventually, is_suspended
from protocol import OP_FREEZE

pytestmark = pytest.mark.long

SLEEPER = ("sh", "-c", "echo ready; exec sleep 1000")

# A process freezes only on its way out of the kernel. This one waits there for a page for ever.
UNFREEZABLE = """
import ctypes, fcntl, mmap, os, struct
USERFAULTFD, UFFDIO_API, UFFDIO_REGISTER = 323, 0xC018AA3F, 0xC020AA00
faults = ctypes.CDLL(None).syscall(USERFAULTFD, 0)
page = mmap.mmap(-1, 4096, mmap.MAP_PRIVATE)
address = ctypes.addressof(ctypes.c_char.from_buffer(page))
fcntl.ioctl(faults, UFFDIO_API, struct.pack("3Q", 0xAA, 0, 0))
fcntl.ioctl(faults, UFFDIO_REGISTER, struct.pack("4Q", address, 4096, 1, 0))
print("ready", flush=True)
os.write(os.pipe()[1], page)
"""


def test_a_failing_hook_refuses_a_pause_but_not_the_ttl(ramet):
    sandbox = ramet("create", "--on-ttl", "pause")
    add_hook(ramet, sandbox, "before-capture", "exit 1")
    pid = ramet.background(sandbox, *SLEEPER)
    assert "it runs on" in ramet.fails("pause", sandbox)
    ramet("ttl", sandbox, "1s")
    ramet.await_state(sandbox, "paused")
    assert "hooks did not run" in ramet.fails("snapshot", "create", sandbox, "s")
    ramet("ttl", sandbox, "0")
    ramet("resume", sandbox)
    assert ramet.sh(sandbox, f"cat /proc/{pid}/comm") == "sleep"


@pytest.mark.long
def test_forced_pauses_do_not_pile_up_layers(ramet):
    sandbox = ramet("create", "--on-ttl", "pause")
    for number in range(12):
        ramet.sh(sandbox, f"echo {number} >>count")
        ramet("ttl", sandbox, "1s")
        ramet.await_state(sandbox, "paused")
        ramet("ttl", sandbox, "0")
        ramet("resume", sandbox)
    assert len(list((ramet.home / "sandboxes" / sandbox).glob("disk.*"))) < 12
    read = "echo 3 >/proc/sys/vm/drop_caches; cat count"
    assert ramet.root(sandbox, read).split() == list(map(str, range(12)))


@pytest.mark.parametrize("event", ["before-capture", "after-fork"])
def test_no_hook_puts_off_a_ttl_that_kills(new_home, event):
    ramet = new_home()
    sandbox = ramet("create")
    add_hook(ramet, sandbox, event, "sleep 1000")
    ramet.sh(sandbox, "sync")
    ramet("shutdown")
    ramet.configure("[limits]\nhook_timeout = 4s\n")
    reboot = ("exec", sandbox, "-u", "root", "--shell", "echo b >/proc/sysrq-trigger")
    with ramet.start(*(reboot if event == "after-fork" else ("pause", sandbox))):
        ramet("ttl", sandbox, "2s")
        eventually(lambda: ramet("ls", "-q") == "", "the TTL")


def test_a_slow_hook_holds_up_no_other_sandbox_and_no_setting(new_home):
    ramet = new_home().configure("[limits]\nhook_timeout = 1h\n")
    slow, other = ramet("create", "--on-ttl", "pause"), ramet("create")
    add_hook(
        ramet, slow, "before-capture", "touch /run/begun; until [ -e /run/go ]; do sleep 1; done"
    )
    ramet("ttl", slow, "1s")
    eventually(lambda: ramet.run("exec", slow, "--", "ls", "/run/begun").stdout, "the hook")

    ramet("ttl", other, "1s")
    eventually(lambda: ramet("ls", "-q") == slow, "the other's TTL")
    ramet("network", slow, "--network", "none")
    assert ramet.inspect(slow)["state"] == "running"
    ramet.run("exec", slow, "-u", "root", "--", "touch", "/run/go")
    ramet.await_state(slow, "paused")


@pytest.mark.qemu
def test_a_guest_that_never_freezes_is_paused_as_it_runs(new_home, area, faults):
    ramet = new_home(RAMET_QEMU=str(area / "faulty_qemu.py"), FAULTS=str(faults.folder))
    ramet.configure(f"{NO_JAIL}{NO_POOL}[limits]\nhook_timeout = 2s\n")
    faults.plan(agents=[{"op": OP_FREEZE, "action": "drop"}])
    sandbox = ramet("create", "--on-ttl", "pause")
    pid = ramet.background(sandbox, *SLEEPER)
    ramet.sh(sandbox, "echo synced >note; sync")
    with ramet.start("fork", sandbox) as fork:
        eventually(lambda: "resealing" in ramet("ls"), "the fork to begin")
        ramet("ttl", sandbox, "1s")
        assert b"its time to live ran out" in fork.communicate()[1]
    ramet.await_state(sandbox, "paused")

    assert "did not freeze" in ramet.fails("snapshot", "create", sandbox, "s", "--allow-shared")
    ramet("snapshot", "create", sandbox, "s", "--disk-only")
    ramet("ttl", sandbox, "0")
    ramet("resume", sandbox)
    assert ramet.sh(sandbox, f"cat /proc/{pid}/comm note").split() == ["sleep", "synced"]
    assert ramet.fork(sandbox)


def test_a_workload_that_cannot_be_frozen_is_paused_and_resumed_all_the_same(new_home):
    ramet = new_home().configure("[limits]\nreseal_timeout = 25s\n")
    sandbox = ramet("create", "--on-ttl", "pause")
    ramet.sh(sandbox, "echo memory >/dev/shm/note")
    ramet.background(sandbox, "python3", "-c", UNFREEZABLE, user="root")
    ramet("ttl", sandbox, "1s")
    ramet.await_state(sandbox, "paused")
    ramet("ttl", sandbox, "0")
    ramet("resume", sandbox)
    assert "resumes without a freeze" in (ramet.home / "daemon.log").read_text()
    note, now = ramet.sh(sandbox, "cat /dev/shm/note; date +%s").split()
    assert note == "memory" and abs(int(now) - time.time()) < 15


def test_a_sandbox_that_cannot_be_paused_is_suspended_until_it_gets_more_time(new_home):
    ramet = new_home()
    sandbox = ramet("create", "--on-ttl", "pause")
    pid = ramet.background(sandbox, *SLEEPER)
    ramet("shutdown")
    ramet.configure("[store]\nmin_free = 1000T\n")
    ramet("ttl", sandbox, "1s")
    assert "min_free" in eventually(lambda: ramet.inspect(sandbox)["reason"], "the suspension")
    eventually(lambda: is_suspended(ramet.inspect(sandbox)["vmm_pid"]), "the VMM to stop")
    assert "time to live ran out" in ramet.fails("exec", sandbox, "--", "true", status=125)
    ramet("ttl", sandbox, "1h")
    assert ramet.sh(sandbox, f"cat /proc/{pid}/comm") == "sleep"
