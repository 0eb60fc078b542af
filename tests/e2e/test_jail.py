"""The jail around each VMM, and what a VMM that misbehaves can cost."""

import os
import re
import signal
import socket
import stat
import subprocess
from pathlib import Path

import pytest
from containers import Layout, busybox
from harness import (
    NO_JAIL,
    NO_POOL,
    PROGRAM,
    USER,
    VMM,
    VMM_VARIABLE,
    eventually,
    give_to_user,
    is_alive,
)
from memories import descriptors, disk_servers, file_has

PROBE = (Path(__file__).parents[1] / "support/jail_probe.py").read_text()
PROBE = PROBE.replace('PROGRAM = ""', f"PROGRAM = {PROGRAM!r}")
ALWAYS = {"user-namespace", "network-namespace", "read-only-root", "no-capabilities", "seccomp"}

# Fills one page of memory and one block of the disk with a word, and leaves no other such page.
STAMP = """
import mmap, os, sys
page = memoryview(mmap.mmap(os.open("/dev/shm/data", os.O_RDWR), 4096))
for at in range(0, 4096, 8):
    page[at : at + 8] = sys.argv[1].encode()
os.write(os.open("data", os.O_RDWR | os.O_CREAT | os.O_DIRECT | os.O_SYNC), page)
"""


@pytest.fixture
def swappable(new_home, folder):
    """A home whose VMM is a link, and a function that puts the probe there."""
    link = folder / "vmm"
    link.symlink_to(PROGRAM)

    def swap(**targets):
        link.unlink()
        if not targets.pop("real", False):
            link.write_text(PROBE.replace("TARGETS = {}", f"TARGETS = {targets!r}"))
            link.chmod(0o755)
        else:
            link.symlink_to(PROGRAM)

    # The pool would start the probe too, at moments of its own.
    home = new_home(**{VMM_VARIABLE: str(link), "SECRET": "of the daemon"})
    return home.configure(NO_POOL), swap


def test_a_probe_in_the_vmms_place_reaches_nothing_and_everything_with_the_jail_off(swappable):
    ramet, swap = swappable
    other = ramet("create")
    ramet("snapshot", "create", other, "s")

    def reached():
        return re.search(r"reached \[(.*)\]", ramet.fails("create", "--from", "s"))[1]

    with socket.create_server(("127.0.0.1", 0)) as server:
        swap(
            key=str(ramet.home / "host-key"),
            manifest=str(ramet.manifest("s")),
            daemon=str(ramet.home / "daemon.sock"),
            port=server.getsockname()[1],
            vmm=ramet.inspect(other)["vmm_pid"],
        )
        assert reached() == ""
        ramet("shutdown")
        ramet.configure(NO_JAIL + NO_POOL)
        # Firecracker keeps the user and network namespaces of its tap device.
        rest = "network sandbox memory" if VMM == "qemu" else "sandbox"
        assert reached() == f"key snapshot descriptor daemon {rest} variable"

    swap(real=True)
    assert set(ramet.inspect(other)["jail"]) >= ALWAYS
    assert ramet.json("create", "--from", "s")["jail"] == []
    assert ramet.check("jail")["status"] == "warn"


@pytest.mark.core
def test_a_running_vmm_has_the_layers_that_are_listed(ramet, sandbox):
    described = ramet.inspect(sandbox)
    proc = Path(f"/proc/{described['vmm_pid']}")
    assert set(described["jail"]) >= ALWAYS
    assert ramet.check("jail")["detail"] == ", ".join(described["jail"])

    for kind in ("user", "mnt", "pid", "ipc", "net"):
        assert os.readlink(proc / "ns" / kind) != os.readlink(f"/proc/self/ns/{kind}")
    status = dict(re.findall(r"(\w+):\s+(\S+)", (proc / "status").read_text()))
    assert {int(status[name], 16) for name in ("CapEff", "CapPrm", "CapBnd", "CapAmb")} == {0}
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")

    mounts = {line.split()[4]: line.split()[5] for line in (proc / "mountinfo").open()}
    assert {path for path, options in mounts.items() if not options.startswith("ro")} <= {
        "/sockets"
    }
    folders = {path for path in mounts if (proc / "root" / path[1:]).is_dir()}
    assert folders <= {"/", "/proc/self/fd", "/sockets"}


def is_writable(link):
    return bool(link.lstat().st_mode & stat.S_IWUSR)


def layers_of(pid):
    return [link for link, target in descriptors(pid).items() if re.search(r"/disk\.\d", target)]


@pytest.mark.long
def test_a_vmm_has_no_layer_and_nothing_that_its_parent_overwrote(new_home):
    """test_firecracker.c has what a VMM can try with its mappings."""
    ramet = new_home().configure(NO_POOL)
    parent = ramet("create")
    ramet.sh(parent, "head -c 40M /dev/zero | tr '\\0' x >/dev/shm/data")
    ramet("exec", parent, "--", "python3", "-Sc", STAMP, "a-secret")
    ramet("rm", *ramet.fork(parent))
    ramet("exec", parent, "--", "python3", "-Sc", STAMP, "now-gone")

    def secrets(pid):
        found = (
            target
            for link, target in descriptors(pid).items()
            if re.search(r"ramet-memory|/disk\.\d", target) and file_has(link, b"a-secret" * 512)
        )
        return {"memory" if "ramet-memory" in target else "disk" for target in found}

    def vmm_of_child():
        [child] = ramet.fork(parent)
        read = "head -c 8 /dev/shm/data; dd if=data iflag=direct bs=4k status=none | head -c 8"
        assert ramet.sh(child, read) == "now-gone" * 2
        return ramet.inspect(child)["vmm_pid"]

    jailed, older = vmm_of_child(), ramet.inspect(parent)["vmm_pid"]
    assert (secrets(jailed), layers_of(jailed), layers_of(older)) == (set(), [], [])
    [server] = disk_servers(older)
    assert [link.stat().st_nlink for link in layers_of(server) if is_writable(link)] == [1]

    ramet("shutdown")
    ramet.configure(NO_JAIL + NO_POOL)
    unjailed = vmm_of_child()
    assert secrets(unjailed) == ({"memory", "disk"} if VMM == "qemu" else {"memory"})
    assert any(map(is_writable, layers_of(unjailed)))


@pytest.mark.long
def test_a_vmm_that_has_run_an_image_gets_no_volume_with_deleted_files(new_home, folder):
    ramet = new_home().configure("[pool]\nready = 1\nspare_vmms = 0\n")
    layout = Layout(folder / "layout")
    layout.add("v1", busybox())
    ramet("image", "import", f"{layout.path}:v1", "--name", "foreign")
    (folder / "files").mkdir()
    (folder / "files/secret").write_text("deleted")
    (folder / "files/kept").write_text("kept")
    ramet("volume", "create", "work", "--from", give_to_user(folder / "files"))

    def start(mode, *command):
        ramet.await_full_pool()
        return ramet.json("run", "--from=foreign", "-v", f"work:/v:{mode}", "--", *command)["start"]

    start("ro", "cat", "/v/secret")
    assert start("rw", "busybox", "rm", "/v/secret") == "pool"
    assert start("ro", "cat", "/v/kept") == "restore"


@pytest.mark.long
def test_a_vmm_that_babbles_is_killed_or_is_stopped_costs_only_its_own_sandbox(swappable):
    ramet, swap = swappable
    parent = ramet("create")
    killed, stopped = ramet.fork(parent, 2)
    os.kill(ramet.inspect(killed)["vmm_pid"], signal.SIGKILL)
    frozen = ramet.inspect(stopped)["vmm_pid"]
    os.kill(frozen, signal.SIGSTOP)

    with ramet.start("exec", stopped, "--", "true") as waiting:
        swap()
        told = ramet.fails("fork", parent)
        assert "\x1b" not in told
        assert {"qemu": "QEMU's monitor", "firecracker": "no proper answer"}[VMM] in told
        swap(real=True)
        child = ramet.fork(parent)[0]
        assert [ramet.sh(one, "hostname") for one in (parent, child)] == [parent, child]
        ramet("rm", stopped)
        assert waiting.wait() == 125
    assert not is_alive(frozen)
    assert [one["state"] for one in ramet.json("ls")] == ["running", "failed", "failed", "running"]
    eventually(lambda: len(ramet.processes()) == 3, "the other VMMs to be gone")


def without_namespaces(ramet, script):
    """Runs a script in a user namespace that may have no others inside it."""
    script = f"""echo 0 >/proc/sys/user/max_user_namespaces; ramet=$0
        trap '$ramet shutdown --kill' EXIT; exec 2>&1; {script}"""
    command = ["unshare", "-rm", "sh", "-c", script, ramet.binary]
    return subprocess.run(
        command, env=ramet.env, cwd="/", stdout=subprocess.PIPE, text=True, **USER
    ).stdout


def test_where_namespaces_are_forbidden_it_refuses_and_names_the_setting(new_home):
    script = """$ramet run --network none -- echo ran; $ramet doctor | grep ^jail
        $ramet shutdown; echo ---
        printf '[jail]\\nenabled = false\\n' >>"$RAMET_HOME/config.ini"
        $ramet run --network none -- echo ran"""
    refused, unjailed = without_namespaces(new_home(RAMET_VMM="auto"), script).split("---")
    assert refused.count("user.max_user_namespaces") == refused.count("'enabled = false'") == 2
    assert ("ran" in refused.split(), "ran" in unjailed.split()) == (False, True)


def test_doctor_installs_an_apparmor_profile_where_one_is_needed(new_home, folder):
    # Ubuntu's setting and its parser are imitated. Loading a profile is what allows namespaces.
    parser = folder / "apparmor_parser"
    parser.write_text('#!/bin/sh\ncat "$2" >&2; echo 99 >/proc/sys/user/max_user_namespaces')
    parser.chmod(0o755)
    script = f"""cd {folder}; mkdir -p kernel/random etc
        cp /proc/sys/kernel/random/boot_id kernel/random
        echo 1 >kernel/apparmor_restrict_unprivileged_userns; mount --bind kernel /proc/sys/kernel
        mkdir etc/apparmor.d; cp /etc/ld.so.cache /etc/passwd etc; mount --bind etc /etc
        unset container KUBERNETES_SERVICE_HOST
        container=oci PATH=$PWD:$PATH $ramet doctor --fix | grep ^jail; $ramet shutdown; echo ---
        $ramet doctor | grep ^jail; echo ---; PATH=$PWD:$PATH $ramet doctor --fix"""
    ramet = new_home()
    in_container, before, after = without_namespaces(ramet, script).split("---")
    assert "apparmor.loadProfile=true" in in_container
    assert "userns," not in in_container
    assert "AppArmor restricts user namespaces here; run 'ramet doctor --fix'" in before
    assert f'"{ramet.binary}" flags=(unconfined) {{\n  userns,\n}}' in after
    assert re.search(r"^jail +ok", after, re.MULTILINE)


@pytest.mark.core
@pytest.mark.emulated_host
def test_a_delegated_cgroup_limits_each_vmm(new_home):
    top = Path("/sys/fs/cgroup")
    (top / "cgroup.subtree_control").write_text("+memory +cpu +pids")
    given = top / f"given-{os.getpid()}"
    given.mkdir()
    give_to_user(given)
    ramet = new_home().configure(NO_POOL)  # so that the only cgroup is the sandbox's
    assert ramet.check("limits")["status"] == "warn"
    ramet("shutdown")

    command = ["sh", "-c", 'read _; exec "$0" serve', ramet.binary]
    with subprocess.Popen(command, env=ramet.env, cwd="/", stdin=subprocess.PIPE, **USER) as daemon:
        try:
            (given / "cgroup.procs").write_text(str(daemon.pid))
            daemon.stdin.close()
            eventually(ramet.daemon_pid, "the daemon")
            parent = ramet.json("create")
            assert {"memory-limit", "cpu-limit", "process-limit"} < set(parent["jail"])
            [group] = given.glob("vm-*")
            members = (group / "cgroup.procs").read_text().split()
            members.remove(str(parent["vmm_pid"]))
            others = [os.readlink(f"/proc/{pid}/exe").split()[0] for pid in members]
            assert others == ["/memfd:ramet-disk"]
            files = ("memory.max", "cpu.max", "pids.max")
            assert [(group / name).read_text().strip() for name in files] == [
                str(3584 << 20),
                "300000 100000",
                "130",
            ]
            child = ramet.fork(parent["id"])[0]
            ramet("rm", parent["id"])
            assert not group.exists()
            assert ramet.sh(child, "hostname") == child
        finally:
            ramet.run("shutdown", "--kill")
            daemon.kill()
