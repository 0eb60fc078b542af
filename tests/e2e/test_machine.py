"""The guest is a whole Linux machine: modules, devices, mounts and cgroups, across a fork too."""

import tarfile
import urllib.request
from pathlib import Path

import pytest
from containers import busybox, directory, entry, hardlink, symlink, tar
from harness import eventually, flip

GUEST = Path(__file__).with_name("guest")

OVERLAY = """mkdir -p lower upper work merged
mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work,index=on overlay merged"""

READERS = """
import os, threading
def read():
    file = os.open("/mnt/file", os.O_RDONLY)
    while os.pread(file, 4, 0) == b"data":
        os.write(log, b".")
    os._exit(1)
log = os.open("/run/reads", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
for _ in range(4):
    threading.Thread(target=read).start()
print("ready", flush=True)
"""


@pytest.fixture(scope="module")
def shared_home(module_home):
    return module_home


@pytest.mark.core
def test_modules_load_on_demand_also_in_a_child_and_after_a_pause(ramet, sandbox):
    assert "bridge" not in ramet.sh(sandbox, "cat /proc/modules")
    ramet.root(sandbox, "ip link add b0 type bridge; ip tuntap add t0 mode tun")
    [child] = ramet.fork(sandbox)
    ramet("pause", child)
    ramet("resume", child)
    script = """ip link add v0 type veth peer name v1; ip -br link | cut -d' ' -f1 | cut -d@ -f1
        truncate -s 8M /tmp/disk; losetup -f --show /tmp/disk
        touch /lib/modules/$(uname -r)/build; ls /var/lib | grep -qx containerd || exit
        test -s /lib/modules/$(uname -r)/modules.dep.bin
        grep -q ext4 /lib/modules/$(uname -r)/modules.builtin"""
    assert set(ramet.root(child, script).split()) > {"b0", "t0", "v0", "v1", "/dev/loop0"}

    nodes = "/dev/fuse /dev/net/tun /dev/loop-control /dev/loop0 /dev/vdb /dev/ptmx /dev/ttyS0"
    assert ramet.sh(child, f"stat -c '%a %G' {nodes}").splitlines() == [
        *["666 root"] * 2,
        *["660 disk"] * 3,
        "666 tty",
        "660 dialout",
    ]


def test_damaged_modules_are_refused_and_setup_mends_them(new_home):
    ramet = new_home()
    [base] = ramet.json("image", "ls")
    [modules] = (path for path in (ramet.home / "images").iterdir() if path.name != base["digest"])
    flip(modules)
    assert "does not match its digest" in ramet.fails("run", "--", "true", status=125)
    ramet("setup")
    assert ramet("run", "-u", "root", "--", "ip", "link", "add", "b0", "type", "bridge") == ""


def test_engines_get_native_overlays_which_fork_with_the_disk(ramet, sandbox):
    refused = ramet.run("exec", sandbox, "-u", "root", "-w", "/opt", "--shell", OVERLAY)
    assert refused.returncode != 0

    for engine in ("docker", "containerd", "containers"):
        ramet.root(sandbox, f"cd /var/lib/{engine}; {OVERLAY}; echo parent >merged/file")
    [child] = ramet.fork(sandbox)
    ramet.root(child, "echo child >/var/lib/docker/merged/file")
    assert ramet.root(sandbox, "cat /var/lib/docker/merged/file") == "parent"
    ramet("pause", child, "--disk-only")
    ramet("resume", child)
    assert ramet.root(child, "cat /var/lib/docker/upper/file") == "child"


def test_what_an_image_ships_in_run_and_in_an_engines_folder_is_there(ramet):
    shipped = [
        directory("run"),
        directory("run/postgresql", 0o2775, uid=70, gid=71),
        entry("run/postgresql/note", b"kept\n", mode=0o640, uid=70),
        symlink("run/link", "postgresql"),
        entry("run/ramet", b"not ours"),
        entry("run/fifo", kind=tarfile.FIFOTYPE),
        directory("var/lib/docker/layer", 0o710, uid=5),
        entry("var/lib/docker/layer/file", b"loaded\n"),
        hardlink("var/lib/docker/layer/twin", "var/lib/docker/layer/file"),
    ]
    ramet("image", "import", "-", "--name", "shipped", input=tar([*busybox(), *shipped]))
    script = """stat -c '%a %u %g' /run/link/ /run/link/note /var/lib/docker/layer
        cat /run/link/note /var/lib/docker/layer/twin; stat -fc %T /run /var/lib/docker"""
    assert ramet("run", "--from", "shipped", "--shell", script).splitlines() == [
        *("2775 70 71", "640 70 0", "710 5 0"),
        *("kept", "loaded", "tmpfs", "ext2/ext3"),
    ]


@pytest.mark.core
def test_a_process_keeps_its_own_cgroup_and_is_frozen_all_the_same(ramet, sandbox):
    pid = ramet.read_at_thaw(sandbox, "/etc/hostname")
    script = f"""mkdir /sys/fs/cgroup/own; cd /sys/fs/cgroup/own
        echo 32M >memory.max; echo 50000 >cpu.max; echo {pid} >cgroup.procs"""
    ramet.root(sandbox, script)
    other = ramet.background(sandbox, "sh", "-c", "echo ready; exec sleep 999")
    ramet.root(sandbox, f"echo {other} >/sys/fs/cgroup/own/cgroup.procs")
    [child] = ramet.fork(sandbox)
    assert ramet("wait", child, pid).split() == ["ready", child]
    for one in (sandbox, child):
        found = ramet.sh(one, f"cat /proc/{other}/cgroup /sys/fs/cgroup/own/memory.max")
        assert found.split() == ["0::/own", str(32 << 20)]


def test_the_workload_cannot_lift_its_limit_and_a_command_may_have_cgroups_below_it(ramet, sandbox):
    lift = "echo max >/sys/fs/cgroup/memory.max"
    assert "not permitted" in ramet.fails("exec", sandbox, "-u", "root", "--shell", lift)
    nest = "cd /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup); mkdir in; echo $$ >in/cgroup.procs"
    options = ("-u", "root", "--timeout", "2s", "--shell", f"{nest}; sleep 999")
    ramet.fails("exec", sandbox, *options, status=124)


def start_fuse(ramet, sandbox, *arguments):
    server = (GUEST / "fuse_server.py").read_text()
    ramet.background(sandbox, "python3", "-c", server, *arguments, user="root")


def test_forks_and_pauses_go_through_while_programs_read_from_fuse(ramet, sandbox):
    start_fuse(ramet, sandbox)
    ramet.background(sandbox, "python3", "-c", READERS, user="root")
    children = [child for _ in range(5) for child in ramet.fork(sandbox)]
    ramet("rm", *children[1:])
    ramet("pause", sandbox)
    ramet("resume", sandbox)
    for one in (sandbox, children[0]):
        ramet.root(one, ": >/run/reads")
        eventually(lambda one=one: len(ramet.root(one, "cat /run/reads")) > 8, "more reads")


@pytest.mark.long
def test_a_freeze_that_fails_names_the_process_and_what_it_waits_for(ramet, sandbox):
    start_fuse(ramet, sandbox, "stuck")
    pid = ramet("exec", sandbox, "-d", "-u", "root", "--", "cat", "/mnt/file")
    eventually(lambda: ramet.root(sandbox, f"cat /proc/{pid}/syscall")[:2] == "0 ", "the read")
    assert f"process {pid} (cat) still waited for a FUSE server" in ramet.fails("fork", sandbox)
    assert ramet.sh(sandbox, "echo runs on") == "runs on"


@pytest.mark.parametrize("size", ["128M", "256M"])
def test_full_filesystems_in_memory_stop_neither_commands_nor_a_fork(ramet, size):
    sandbox = ramet("create", "--memory", size)
    for folder in ("/dev/shm", "/run", "/dev"):
        fill = f"cat /dev/zero >{folder}/full"
        assert "No space left" in ramet.fails("exec", sandbox, "-u", "root", "--shell", fill)
    [child] = ramet.fork(sandbox)
    assert ramet.root(child, "rm /dev/shm/full; python3 -c 'print(6 * 7)'") == "42"


def test_a_login_shell_keeps_the_path_that_it_was_given(ramet, sandbox):
    path = ("-e", "PATH=/opt/v/bin:/usr/bin:/bin")
    assert ramet("exec", sandbox, *path, "--shell", "echo $PATH").startswith("/opt/v/bin:")
    typed = ramet("exec", sandbox, *path, "-it", input=b'echo "[$PATH]"; exit\n')
    assert "[/opt/v/bin:" in typed


def test_a_server_is_reached_on_whichever_address_of_the_guest_it_listens(ramet, sandbox):
    ramet.root(sandbox, "ip addr add 192.0.2.7/32 dev lo; ip addr add 2001:db8::7/128 dev lo")
    for port, host in enumerate((sandbox, "10.0.2.2", "192.0.2.7", "2001:db8::7"), 8000):
        serve = f"""import socket
server = socket.create_server(("{host}", {port}), family=socket.getaddrinfo("{host}", 0)[0][0])
print("ready", flush=True)
client = server.accept()[0]; client.recv(999); client.send(b"HTTP/1.0 200 OK\\r\\n\\r\\n{host}")"""
        ramet.background(sandbox, "python3", "-S", "-c", serve)
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert opener.open(f"http://{ramet('port', sandbox, str(port))}").read().decode() == host
