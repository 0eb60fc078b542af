"""What a guest has synced can be had, however its VM has ended."""

import os
import signal
import subprocess
from contextlib import contextmanager

import pytest
from harness import (
    NO_POOL,
    Ramet,
    add_hook,
    changed,
    eventually,
    flip,
    give_to_user,
    is_alive,
    sysrq,
)

SLEEPER = "echo ready; exec sleep 1000"
CUT_POWER = """
import fcntl, os, struct, sys
EXT4_IOC_SHUTDOWN, NO_LOG_FLUSH = 0x8004587D, 2
fcntl.ioctl(os.open(sys.argv[1], os.O_RDONLY), EXT4_IOC_SHUTDOWN, struct.pack("I", NO_LOG_FLUSH))
"""


def fail(ramet, sandbox):
    ramet.kill(ramet.inspect(sandbox)["vmm_pid"])
    return ramet.await_state(sandbox, "failed")


def test_a_failed_sandbox_can_be_copied_from_stored_and_booted(ramet, sandbox, folder):
    ramet.sh(sandbox, "echo synced >note; sync")
    token = ramet.token(sandbox)
    assert fail(ramet, sandbox)["expires_at"] is None
    hint = f"ramet resume {sandbox} --boot-disk"
    assert hint in ramet.fails("exec", sandbox, "--", "true", status=125)
    assert hint in ramet.fails("resume", sandbox)
    assert hint in ramet.fails("snapshot", "create", sandbox, "whole")
    assert ramet.http("POST", f"/sandboxes/{sandbox}/timeout", {"timeout": 60})[0] == 404
    assert "in use" in ramet.fails("image", "rm", "base")

    ramet("cp", f"{sandbox}:note", folder / "note")
    assert (folder / "note").read_text() == "synced\n"
    assert hint in ramet.fails("cp", folder / "note", f"{sandbox}:other")
    stranger = ramet.access(sandbox, "wrong")
    assert ramet.http("GET", "/ramet/v1/archive?path=note", None, stranger)[0] == 502
    ramet("snapshot", "create", "--disk-only", sandbox, "rescued")
    assert ramet.inspect(sandbox)["state"] == "failed"

    ramet("resume", sandbox, "--boot-disk")
    assert ramet.sh(sandbox, "cat note; hostname").split() == ["synced", sandbox]
    assert (ramet.token(sandbox), ramet.inspect(sandbox)["reason"]) == (token, None)
    assert ramet("run", "--from", "rescued", "--", "cat", "note") == "synced"


@pytest.mark.long
def test_a_guest_that_reboots_is_booted_from_its_disk(ramet):
    sandbox = ramet("create", "--ttl", "1h")
    ramet.sh(sandbox, "echo synced >note; touch /dev/shm/note; sync")
    before = ramet.inspect(sandbox)
    boot_id = ramet.sh(sandbox, "cat /proc/sys/kernel/random/boot_id")
    assert "rebooted, which ended its commands" in sysrq(ramet, sandbox, "b")
    assert ramet.sh(sandbox, "cat note; ls /dev/shm; hostname").split() == ["synced", sandbox]
    assert ramet.sh(sandbox, "cat /proc/sys/kernel/random/boot_id") != boot_id
    assert ramet.inspect(sandbox)["expires_at"] == before["expires_at"]

    # What `reboot -f` calls, while no client watches.
    call = "import ctypes, time; time.sleep(1); ctypes.CDLL(None).reboot(0x1234567)"
    ramet("exec", sandbox, "-d", "-u", "root", "--", "python3", "-c", call)
    eventually(lambda: ramet.events(sandbox).count("rebooted") == 2, "the second reboot")
    assert ramet.events(sandbox) == ["created", "rebooted", "rebooted"]
    [child] = ramet.fork(sandbox)
    assert ramet.sh(child, "cat note") == "synced"

    assert "the guest powered off" in sysrq(ramet, sandbox, "o")
    assert ramet.inspect(sandbox)["state"] == "failed"


@pytest.mark.long
def test_a_boot_that_fails_leaves_the_disk_as_it_was(ramet, sandbox, folder):
    add_hook(ramet, sandbox, "after-fork", "rm /home/user/note; sync; exit 1")
    ramet.sh(sandbox, "echo synced >note; sync")
    sysrq(ramet, sandbox, "b")
    assert "could not be booted again" in ramet.await_state(sandbox, "failed")["reason"]
    ramet("cp", f"{sandbox}:note", folder / "note")
    assert (folder / "note").read_text() == "synced\n"


@pytest.mark.long
def test_a_failed_sandbox_is_not_booted_on_a_stored_layer_that_has_changed(new_home):
    ramet = new_home().configure(NO_POOL)  # the pool would meet the damage too
    sandbox = ramet("create")
    fail(ramet, sandbox)
    layers = (ramet.home / "sandboxes" / sandbox).iterdir()
    stored = min(path for path in layers if path.is_symlink() and "layers" in os.readlink(path))
    with changed(stored.resolve(), flip):
        assert "digest" in ramet.fails("resume", sandbox, "--boot-disk")
    ramet("resume", sandbox, "--boot-disk")


@pytest.mark.long
def test_only_a_ttl_that_kills_ends_a_failed_sandbox(ramet):
    killed, kept = ramet("create", "--ttl", "1h"), ramet("create", "--on-ttl", "pause")
    for sandbox in (kept, killed):
        fail(ramet, sandbox)
        ramet("ttl", sandbox, "1s")
    eventually(lambda: ramet("ls", "-q") == kept, "the TTL to end")
    assert ramet.inspect(kept)["state"] == "failed"


@contextmanager
def own_filesystem(folder):
    """Yields a mounted ext4, and a function that cuts its power and mounts it again."""
    as_root = [] if os.geteuid() == 0 else ["sudo", "-n"]
    image, place = folder / "disk.img", folder / "mounted"
    place.mkdir()
    subprocess.run(["/sbin/mke2fs", "-qt", "ext4", image, "3G"], check=True, capture_output=True)
    # With so long an interval, the journal is written only when a program asks for it.
    mount = [*as_root, "mount", "-o", "loop,commit=600", image, place]
    unmount = [*as_root, "umount", place]

    def cut_power(stop_processes):
        subprocess.run([*as_root, "python3", "-c", CUT_POWER, place], check=True)
        stop_processes()
        eventually(lambda: subprocess.run(unmount).returncode == 0, "the filesystem to be idle")
        subprocess.run(mount, check=True)

    subprocess.run(mount, check=True)
    try:
        subprocess.run([*as_root, "chmod", "777", place], check=True)
        yield place, cut_power
    finally:
        subprocess.run([*unmount, "--lazy"], check=True)


@pytest.mark.long
def test_what_was_synced_survives_a_power_cut(template, cache, folder):
    with own_filesystem(folder) as (place, cut_power):
        subprocess.run(["cp", "-a", template.home, place / "home"], check=True)
        ramet = Ramet(template.binary, give_to_user(place / "home"), cache)
        subprocess.run(["sync", "-f", place], check=True)
        try:
            parent = ramet("create", "--name", "parent")
            ramet.sh(parent, "echo before >inherited")
            [child] = ramet.fork(parent)
            paused = ramet("create")
            ramet.sh(paused, "echo memory >/dev/shm/note")
            ramet("pause", paused)
            ramet("ttl", child, "2h")
            for sandbox in (parent, child):
                ramet.sh(sandbox, "head -c 3M /dev/urandom >data; md5sum data >sum; sync")
            (place / "unsynced").write_text("the control")
            pids = ramet.processes()

            def stop_processes():
                for pid in pids:
                    os.kill(pid, signal.SIGKILL)

            cut_power(stop_processes)
            # Another program's sync may have stored the file's name, but not its contents.
            assert not any(path.read_text() for path in place.glob("unsynced"))
            assert ramet.inspect(child)["expires_at"]
            for sandbox in ("parent", child):
                assert ramet.inspect(sandbox)["state"] == "failed"
                ramet("resume", sandbox, "--boot-disk")
                assert ramet.sh(sandbox, "md5sum -c --quiet sum; cat inherited") == "before"
            ramet("resume", paused)
            assert ramet.sh(paused, "cat /dev/shm/note") == "memory"
        finally:
            ramet.stop()


@pytest.mark.long
def test_a_shutdown_of_the_host_pauses_the_sandboxes(new_home):
    ramet = new_home()
    sandbox = ramet("create")
    add_hook(ramet, sandbox, "before-capture", "exit 1")
    pid = ramet.background(sandbox, "sh", "-c", SLEEPER)

    # The control: a signal for the daemon alone leaves them running.
    daemon = ramet.daemon_pid()
    os.kill(daemon, signal.SIGTERM)
    eventually(lambda: not is_alive(daemon), "the daemon to end")
    assert ramet.inspect(sandbox)["state"] == "running"

    for process in ramet.processes():
        os.kill(process, signal.SIGTERM)
        os.kill(process, signal.SIGHUP)
    eventually(lambda: not ramet.processes(), "all processes to end")
    assert ramet.inspect(sandbox)["state"] == "paused"
    ramet("resume", sandbox)
    assert ramet.sh(sandbox, f"cat /proc/{pid}/comm") == "sleep"

    # As in a container, whose first process alone is told to stop.
    ramet("shutdown")
    with ramet.start("serve", "--pause-on-signal") as daemon:
        next(line for line in daemon.stderr if b"is serving" in line)
        daemon.terminate()
        daemon.communicate()
    assert ramet.inspect(sandbox)["state"] == "paused"
