"""A failure costs the sandbox that it happened in, and says why."""

import os
import signal
import time

import pytest
from harness import VMM, eventually, is_alive, sysrq
from protocol import OP_HOSTNAME, OP_RESEED

# The kernel prints this to the console before the write returns, so no tick is ever in flight.
TICKER = "echo ready; while :; do echo '<0>workload-tick' >/dev/kmsg; sleep 0.05; done"


@pytest.mark.long
@pytest.mark.parametrize(
    ("op", "action", "expected"),
    [
        (OP_RESEED, "break", "reseal step 'entropy' failed: a message between host and agent"),
        (OP_HOSTNAME, "drop", "reseal step 'hostname' failed: no answer within 12 s"),
    ],
)
def test_a_reseal_that_fails_or_hangs_destroys_only_that_child(
    faulty, faults, op, action, expected
):
    parent = faulty("create")
    faulty.background(parent, "bash", "-c", TICKER, user="root")
    faults.plan(agents=[{"op": op, "action": action}])
    result = faulty.run("fork", parent, "-n", "3")
    healthy = result.stdout.decode().split()
    assert (result.returncode, len(healthy)) == (1, 2)
    assert expected in result.stderr

    [failed] = [one for one in faulty.json("ls") if one["state"] == "failed"]
    assert expected in failed["reason"]
    assert failed["vmm_pid"] is None
    assert "thaw" not in [step["name"] for step in failed["reseal"]["steps"]]
    assert expected in faulty.fails("exec", failed["id"], "--", "true", status=125)
    assert "workload-tick" not in faulty("logs", failed["id"])
    for one in (parent, *healthy):
        assert faulty("exec", one, "--", "hostname") == one
        eventually(lambda one=one: "workload-tick" in faulty("logs", one), "a tick")
    assert len(faulty.processes()) == 1 + 3


def test_a_step_that_the_guest_cannot_do_is_named_with_its_cause(ramet, sandbox):
    ramet.root(sandbox, "mkdir /etc/ssh/ssh_host_ed25519_key")
    [child] = ramet.json("fork", sandbox)
    assert child["error"]["code"] == "reseal_failed"
    assert child["error"]["message"].endswith(
        "reseal step 'ssh-host-keys' failed: write /etc/ssh/ssh_host_ed25519_key: Is a directory"
    )
    ramet.root(sandbox, "rmdir /etc/ssh/ssh_host_ed25519_key")
    assert ramet.fork(sandbox)


def test_a_vmm_that_exits_at_start_is_reported_with_its_own_words(faulty, faults):
    parent = faulty("create")
    faults.plan(exit="qemu: no such \x1b[31mdevice")
    for arguments in (["create"], ["create", "--memory", "200M"], ["fork", parent]):
        message = faulty.fails(*arguments)
        # Not a measure of speed: the deadlines that it must not have waited for are 30 s and more.
        assert time.time() - (faults.folder / "exited").stat().st_mtime < 1
        assert "qemu exited with status 1: qemu: no such \\x1b[31mdevice" in message
    assert faulty("exec", parent, "--", "echo", "well") == "well"


@pytest.mark.qemu
def test_a_missing_qemu_names_the_package(new_home):
    ramet = new_home(PATH="/nonexistent")
    assert "sudo apt install qemu-system-x86" in ramet.fails("run", "--", "true", status=125)
    report = ramet.json("doctor")
    assert report["ok"] is False
    assert "qemu-system-x86" in report["checks"][0]["detail"]
    assert "qemu-system-x86" in new_home(empty=True, PATH="/nonexistent").fails("setup")


def test_a_guest_that_panics_fails_with_the_panic(ramet, sandbox):
    child = ramet.fork(sandbox)[0]
    crash = ("--user", "root", "--shell", "echo c >/proc/sysrq-trigger")
    reason = "the guest's kernel panicked: sysrq triggered crash"
    assert reason in ramet.fails("exec", sandbox, *crash, status=125)
    assert (ramet.inspect(sandbox)["state"], ramet.inspect(sandbox)["reason"]) == ("failed", reason)
    assert "Call Trace" in ramet("logs", sandbox, "-f")
    assert reason in ramet.fails("fork", sandbox)
    ramet("rm", sandbox)
    assert ramet("ls", "-q") == child == ramet("exec", child, "--", "hostname")


def test_a_killed_vmm_is_noticed_without_a_request(ramet, sandbox):
    os.kill(ramet.inspect(sandbox)["vmm_pid"], signal.SIGKILL)
    reason = eventually(lambda: ramet.inspect(sandbox)["reason"], "the failure")
    assert reason == f"{VMM} was killed by signal 9"


def test_a_stopped_vmm_can_be_removed_under_a_waiting_fork(ramet, sandbox):
    pid = ramet.inspect(sandbox)["vmm_pid"]
    os.kill(pid, signal.SIGSTOP)
    with ramet.start("fork", sandbox) as fork:
        eventually(lambda: "resealing" in ramet("ls"), "the fork to begin")
        ramet("rm", sandbox)
        assert "it was removed" in fork.communicate()[1].decode()
    assert not is_alive(pid)
    assert ramet("ls", "-q") == ""


@pytest.mark.shard(6)
def test_the_smallest_guest_survives_running_out_of_memory_and_disk(ramet):
    small = ramet("create", "--memory", "128M", "--disk", "16M", "--cpus", "1")
    hog = ("--", "tail", "/dev/zero")
    assert "ran out of memory (128M)" in ramet.fails("exec", small, *hog, status=137)
    result = ramet.json("exec", small, *hog)
    assert (result["oom_killed"], result["signal"], result["exit_code"]) == (True, 9, 137)
    assert ramet.json("exec", small, "--shell", "kill -9 $$")["oom_killed"] is False

    assert "No space left" in ramet.fails("exec", small, "--", "cp", "/dev/zero", "full")
    child = ramet.fork(small)[0]
    assert ramet("exec", child, "--", "cat", "/etc/hostname") == child


@pytest.mark.shard(6)
def test_a_kernel_that_patches_its_own_code_on_two_vcpus_does_not_panic(ramet, sandbox):
    toggle = "while :; do for on in 1 0; do echo $on >/proc/sys/kernel/sched_schedstats; done; done"
    script = f"({toggle}) & ({toggle}) & while :; do sleep 0.01; done"
    result = ramet.run("exec", sandbox, "-u", "root", "--timeout", "10s", "--", "sh", "-c", script)
    assert result.returncode == 124, result.stderr


@pytest.mark.shard(7)
def test_many_reboots_do_not_pile_up_layers(ramet, sandbox):
    for number in range(8):
        ramet.sh(sandbox, f"echo {number} >>count; sync")
        sysrq(ramet, sandbox, "b")
    assert ramet.sh(sandbox, "cat count").split() == list(map(str, range(8)))
    assert len(list((ramet.home / "sandboxes" / sandbox).glob("disk.*"))) < 14
