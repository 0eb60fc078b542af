"""What the last release left in a home still works under this build."""

import os
import signal
import subprocess
from pathlib import Path

import drawing
import packs
import pytest
from containers import Layout, busybox, entry
from harness import USER, Ramet, eventually, give_to_user
from unrenewable import check_refusal

pytestmark = [pytest.mark.xdist_group("upgrade"), pytest.mark.native, pytest.mark.long]

SETTINGS = "[builds]\nnetwork = none\n[images]\nmirror = 127.0.0.1:1\n"

# A process that counts how often it was asked. The count is in its memory and nowhere else.
COUNTER = """cd /tmp; mkfifo ask answer; echo ready; n=0
    while read _ <ask; do n=$((n + 1)); echo $n >answer; done"""
ASK = "timeout 120 sh -c 'echo >/tmp/ask; cat /tmp/answer'"

# The release has this probe for its audit, and it draws as drawing.py asks.
PYTHON = "python3 /run/ramet/runtime/audit/probe.py"
RENEWED = {f"python: running-{source}" for source in ("random", "instance", "tempfile", "openssl")}


def store_template(old):
    build = old.http("POST", "/v3/templates", {"name": "template"})[1]["buildID"]
    path = f"/templates/template/builds/{build}"
    recipe = {
        "fromImage": "base",
        "steps": [{"type": "RUN", "args": ["echo template >~/file"]}],
        "startCmd": f"echo template >/dev/shm/file; {COUNTER}",
        "readyCmd": f"test -p /tmp/answer && {ASK}",
    }
    assert old.http("POST", f"/v2{path}", recipe)[0] == 202

    def ended():
        report = old.http("GET", f"{path}/status")[1]
        return report["status"] in ("ready", "error") and report

    report = eventually(ended, "the template's build", 300)
    assert report["status"] == "ready", report


def counting_sandbox(old, name):
    """Its files hold its name, and its counter has been asked once."""
    old("create", "--name", name)
    old.background(name, "sh", "-c", COUNTER)
    assert old.sh(name, f"echo {name} | tee file >/dev/shm/file; {ASK}") == "1"
    return name


def store_everything(old, layout):
    engine = "sudo mkdir /var/lib/docker; sudo cp file /var/lib/docker"
    old("run", "--commit", "stage", "--shell", f"echo stage >file; {engine}")
    image = layout.add("image", [*busybox(), entry("file", b"image\n")])
    old("image", "import", image, "--name", "image")
    store_template(old)
    old("snapshot", "create", counting_sandbox(old, "snapshot"), "snapshot")
    old("rm", "snapshot")
    old("pause", counting_sandbox(old, "paused"))
    counting_sandbox(old, "running")

    # Each of these names is a paused sandbox's, and a snapshot's of it.
    for name, command in {"hooked": PYTHON, "sudo": f"sudo {PYTHON}"}.items():
        drawing.start(old, old("create", "--name", name), {"python": command})
        old("pause", name)
        old("snapshot", "create", name, name)
    old("snapshot", "export", "snapshot", old.home / "archive")


def kill_during_conversion(new):
    """Starts daemon after daemon, and kills each at a later step than the one before."""
    loose = new.home / "objects"
    objects = set(os.listdir(loose))
    steps = [("renameat", 1), ("syncfs", 1), ("pwrite64", 200), ("fsync", 1), ("renameat", 1)]
    steps += [("fsync", 2), ("pwrite64", 3), ("unlinkat", 50), ("fsync", 3), ("unlinkat", 700)]
    for call, nth in steps:
        inject = ["-e", f"trace={call}", "-e", f"inject={call}:signal=KILL:when={nth}"]
        command = ["strace", "-o/dev/null", *inject, new.binary, "serve"]
        done = subprocess.run(command, env=new.env, cwd="/", timeout=120, check=False, **USER)
        assert (done.returncode, loose.exists()) == (-signal.SIGKILL, True), call
    assert set(os.listdir(loose)) < objects <= {*os.listdir(loose), *packs.places(new.home)}


@pytest.fixture(scope="module")
def upgraded(area, cache, release):
    """This build, on a home that the release has set up, filled and left with a running sandbox."""
    old = Ramet(release, area / "upgraded", cache)
    new = Ramet(area / "ramet", old.home, cache)
    old.home.mkdir()
    give_to_user(old.configure(SETTINGS).home)
    try:
        store_everything(old, Layout(area / "upgrade-layout"))
        assert "1 sandbox runs on" in old("shutdown")
        kill_during_conversion(new)
        new("ls")
        assert not (new.home / "objects").exists()
        assert Path(f"/proc/{new.daemon_pid()}/exe").readlink() == new.binary
        yield new
    finally:
        new.stop()


def check_memory_and_fork(ramet, parent, name):
    """The files and the counter are as the release left them, and a child carries both on."""
    read = f"cat file /dev/shm/file; {ASK}"
    assert ramet.sh(parent, read).split() == [name, name, "2"]
    [child] = ramet.fork(parent)
    for sandbox in (parent, child):
        assert ramet.sh(sandbox, read).split() == [name, name, "3"]
    identity = "hostname; cat /etc/machine-id /proc/sys/kernel/random/uuid"
    assert len({*ramet.sh(parent, identity).split(), *ramet.sh(child, identity).split()}) == 6

    # This build's own state then goes on top of the release's.
    ramet("rm", parent)
    ramet("pause", child)
    ramet("gc")
    ramet("resume", child)
    assert ramet.sh(child, read).split() == [name, name, "4"]
    ramet("rm", child)


@pytest.mark.parametrize(("name", "path"), [("image", "/file"), ("stage", "file")])
def test_a_stored_disk_boots_and_forks(upgraded, name, path):
    parent = upgraded("create", "--from", name)
    for sandbox in (parent, *upgraded.fork(parent)):
        assert upgraded("exec", sandbox, "--", "cat", path) == name
        upgraded("rm", sandbox)


def test_a_stored_stage_keeps_its_engines_files_and_gets_the_stored_kernels_modules(upgraded):
    script = "cat /var/lib/docker/file; : </dev/net/tun; grep -o ^tun /proc/modules"
    assert upgraded("run", "--from", "stage", "--shell", script).split() == ["stage", "tun"]


@pytest.mark.parametrize("name", ["snapshot", "template"])
def test_stored_memory_is_restored_and_forks(upgraded, name):
    assert upgraded("snapshot", "verify", name) == f"{name} is whole"
    check_memory_and_fork(upgraded, upgraded("create", "--from", name), name)


def test_an_exported_archive_is_imported(upgraded):
    upgraded("snapshot", "import", upgraded.home / "archive", "imported")
    check_memory_and_fork(upgraded, upgraded("create", "--from", "imported"), "snapshot")


def test_a_paused_sandbox_resumes_and_forks(upgraded):
    assert upgraded.inspect("paused")["state"] == "paused"
    assert "A /home/user/file" in upgraded("diff", "paused").splitlines()
    upgraded("resume", "paused")
    assert "earlier release, which cannot list changes" in upgraded.fails("diff", "paused")
    check_memory_and_fork(upgraded, "paused", "paused")


def test_a_running_sandbox_is_adopted_and_forks(upgraded):
    assert upgraded.inspect("running")["state"] == "running"
    check_memory_and_fork(upgraded, "running", "running")


def test_saved_memory_keeps_the_protection_that_it_had(upgraded):
    upgraded("resume", "hooked")
    parents = ["hooked", upgraded("create", "--from", "hooked")]
    children = [child for parent in parents for child in upgraded.fork(parent, 2)]
    draws = drawing.ask(upgraded, parents + children)
    assert {source for source, values in draws.items() if len(set(values)) == 6} == RENEWED
    assert "covered" in {entry["risk"] for entry in drawing.report(upgraded, children[0])}
    upgraded("rm", *parents, *children)


def test_saved_memory_that_was_not_protected_is_refused(upgraded):
    check_refusal(upgraded.fails("snapshot", "create", "sudo", "again"))
    upgraded("resume", "sudo")
    for parent in ("sudo", upgraded("create", "--from", "sudo")):
        check_refusal(upgraded.fails("fork", parent))
    check_refusal(upgraded.json("audit", "--sandbox", "sudo")["refusal"])

    draws = drawing.ask(upgraded, upgraded("fork", "sudo", "-n", "2", "--allow-shared").split())
    assert drawing.repeating(draws) >= RENEWED
