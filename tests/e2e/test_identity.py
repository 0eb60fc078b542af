"""What the reseal makes new in each child, and leaves alone in the parent."""

import json
import shutil
import time

import pytest
from harness import envelope, stdout_of, unwrap
from protocol import OP_CLOCK

READ_IDENTITY = (
    "hostname; cat /etc/hostname /etc/machine-id /proc/sys/kernel/random/boot_id;"
    " getent hosts $(hostname); cat /run/ramet/identity.json"
)


@pytest.mark.core
def test_each_child_has_its_own_identity_and_the_parent_keeps_its(ramet, sandbox):
    ramet.root(sandbox, "echo 10.9.8.7 added >>/etc/hosts")
    before = ramet.sh(sandbox, READ_IDENTITY)
    children = ramet.fork(sandbox, 3)
    grandchild = ramet.fork(children[1])[0]
    assert ramet.sh(sandbox, READ_IDENTITY) == before

    lineage = [(sandbox, None, 1, 0), (grandchild, children[1], 3, 0)]
    lineage += [(child, sandbox, 2, index) for index, child in enumerate(children)]
    machine_ids, boot_ids = set(), set()
    for one, parent, epoch, index in lineage:
        name, file, machine_id, boot_id, hosts, document = ramet.sh(one, READ_IDENTITY).split("\n")
        expected = {"id": one, "parent": parent, "epoch": epoch, "index": index}
        assert name == file == hosts.split()[1] == one
        assert json.loads(document) == expected
        assert expected.items() <= ramet.inspect(one).items()
        assert (len(machine_id), len(boot_id)) == (32, 36)
        machine_ids.add(machine_id)
        boot_ids.add(boot_id)
    assert len(machine_ids) == len(boot_ids) == 5
    hosts = ramet.sh(grandchild, "cat /etc/hosts")
    assert "10.9.8.7 added" in hosts
    assert sandbox not in hosts


def test_the_report_names_each_step_and_what_is_still_shared(ramet, sandbox):
    pid = ramet("exec", sandbox, "-d", "--", "sleep", "1000")
    report = ramet.json("fork", sandbox)[0]["reseal"]
    assert [step["name"] for step in report["steps"]] == [
        "hello",
        "entropy",
        "clock",
        "identity",
        "hostname",
        "boot_id",
        "machine-id",
        "seed-files",
        "ssh-host-keys",
        "runtimes",
        "generation",
        "tokens",
        "thaw",
    ]
    shared = [(entry["pid"], entry["command"], entry["risk"]) for entry in report["shared"]]
    assert shared == [(int(pid), "sleep", "unknown")]


def test_a_child_refuses_the_tokens_of_its_parent_and_siblings(ramet, sandbox):
    first, second = ramet.fork(sandbox, 2)
    start = envelope({"process": {"cmd": "hostname"}, "stdin": False})
    for owner in (sandbox, second):
        status, body = ramet.rpc(first, "Start", start, token=ramet.token(owner))
        assert (status, body["code"]) == (401, "unauthenticated")
    assert ramet.rpc(first, "Start", start, token="")[0] == 401
    assert ramet.rpc(sandbox, "Start", start, token=ramet.token(first))[0] == 401

    for one in (sandbox, first, second):
        status, body = ramet.rpc(one, "Start", start)
        assert (status, stdout_of(unwrap(body))) == (200, f"{one}\n".encode())
    assert ramet.token(first) not in ramet("inspect", first) + ramet("ls", "--json")


@pytest.mark.long
def test_ssh_host_keys_are_replaced_by_keys_that_openssh_accepts(ramet, sandbox):
    ramet.root(
        sandbox,
        "cd /etc/ssh; ssh-keygen -qN '' -t ed25519 -f ssh_host_ed25519_key;"
        "for t in rsa ecdsa dsa; do install -m600 ssh_host_ed25519_key ssh_host_${t}_key; done;"
        "touch ssh_host_rsa_key-cert.pub;"
        "mkdir -p /var/lib/systemd; echo seed >/var/lib/systemd/random-seed",
    )
    original = ramet.root(sandbox, "cat /etc/ssh/ssh_host_ed25519_key.pub")
    check = """cd /etc/ssh
        for type in ed25519 ecdsa rsa; do
            key=ssh_host_${type}_key
            test "$(stat -c %a $key)" = 600
            echo "me $(cat $key.pub)" >/tmp/signers
            ssh-keygen -qY sign -f $key -n test </etc/hostname >/tmp/signature
            ssh-keygen -qY verify -f /tmp/signers -I me -n test -s /tmp/signature </etc/hostname
            cut -d' ' -f2 $key.pub
        done
        ls ssh_host_dsa_key *-cert.pub /var/lib/systemd/random-seed 2>/dev/null || true"""
    keys = [key for child in ramet.fork(sandbox, 2) for key in ramet.root(child, check).split()]
    assert len(keys) == len(set(keys) - {original.split()[1]}) == 6
    assert ramet.root(sandbox, "cat /etc/ssh/ssh_host_ed25519_key.pub") == original
    assert ramet.root(sandbox, "cat /var/lib/systemd/random-seed") == "seed"


def test_a_seed_file_is_removed_where_there_are_no_ssh_keys(ramet, sandbox):
    seed = "/var/lib/systemd/random-seed"
    ramet.root(sandbox, f"rm -rf /etc/ssh; mkdir -p /var/lib/systemd; echo seed >{seed}")
    [child] = ramet.fork(sandbox)
    assert [ramet.root(one, f"cat {seed} || true") for one in (sandbox, child)] == ["seed", ""]


@pytest.mark.long
def test_more_children_than_there_are_keys_made_ahead_each_get_their_own(ramet, sandbox):
    ramet.root(sandbox, "touch /etc/ssh/ssh_host_rsa_key")
    children = ramet.fork(sandbox) + ramet.fork(sandbox, 10)  # the first fork starts the stock
    keys = {ramet.sh(one, "cut -d' ' -f2 /etc/ssh/ssh_host_rsa_key.pub") for one in children}
    assert len(keys) == 11


def test_boot_id_is_renewed_behind_a_proc_that_the_workload_mounted(ramet, sandbox):
    read = "cat /proc/sys/kernel/random/boot_id"
    script = f"{read}; echo ready; read line </tmp/go; {read}"
    ramet.sh(sandbox, "mkfifo /tmp/go")
    pid = ramet.background(sandbox, "unshare", "-Urpf", "--mount-proc", "sh", "-c", script)
    values = {}
    for one in (sandbox, *ramet.fork(sandbox, 2)):
        ramet.sh(one, "echo >/tmp/go")
        values[one] = ramet("wait", one, pid).split()
    before = values[sandbox][0]
    assert values.pop(sandbox)[2] == before
    for child, (_, _, after) in values.items():
        assert before != after == ramet.sh(child, read)


# Mounts proc in a chroot, in a namespace that only a mount holds, and in part. Each is then read.
PROCS = """mkdir -p '/srv/a chroot/proc' /srv/held /srv/part
mount -t proc proc '/srv/a chroot/proc'
touch /srv/namespace; mount --make-private /
unshare --mount=/srv/namespace mount -t proc proc /srv/held
mount --bind /proc/sys/kernel /srv/part"""
READ_PROCS = """cat '/srv/a chroot/proc/sys/kernel/random/boot_id' /srv/part/random/boot_id
nsenter --mount=/srv/namespace cat /srv/held/sys/kernel/random/boot_id"""

# A container with a root of its own, which starts another when it is told to.
NESTING = """mount -t tmpfs root /mnt; cd /mnt; mkdir old proc usr tmp
mount --rbind /usr usr; mount --bind /tmp tmp; cp -P /bin /lib /lib64 .; mount -t proc proc proc
/sbin/pivot_root . old; umount -l /old
echo ready; read line </tmp/go
cat /proc/sys/kernel/random/boot_id; unshare -Urpf --mount-proc echo nested"""


@pytest.mark.long
def test_boot_id_is_renewed_behind_every_proc_and_containers_still_nest(ramet):
    sandbox = ramet("create", "--copy-in", f"{shutil.which('busybox')}:busybox")
    ramet.root(sandbox, "for name in mount umount; do install ~user/busybox /usr/bin/$name; done")
    ramet.sh(sandbox, "mkfifo /tmp/go")
    ramet.root(sandbox, PROCS)
    pid = ramet.background(sandbox, "unshare", "-Urmpf", "sh", "-ec", NESTING)
    before = ramet.root(sandbox, READ_PROCS).split()
    child = ramet.fork(sandbox)[0]
    for one in (child, *ramet.fork(child)):
        own = ramet.sh(one, "echo >/tmp/go; cat /proc/sys/kernel/random/boot_id")
        assert own not in before
        assert ramet.root(one, READ_PROCS).split() == [own] * 3
        assert ramet("wait", one, pid).split() == ["ready", own, "nested"]
        assert ramet.sh(one, "unshare -Urpf --mount-proc echo nested") == "nested"
    assert ramet.root(sandbox, READ_PROCS).split() == before


def test_a_proc_mounted_after_the_fork_differs_if_the_kernels_boot_id_was_never_read(
    ramet, sandbox
):
    read = "cat /proc/sys/kernel/random/boot_id"
    ramet.sh(sandbox, read)
    clones = (sandbox, *ramet.fork(sandbox, 2))
    assert len({ramet.sh(one, f"unshare -Urpf --mount-proc {read}") for one in clones}) == 3


def clock_error_of_a_child(ramet, parent):
    ramet.root(parent, "date -s 2001-01-01")
    child = ramet.fork(parent)[0]
    before = time.time()
    now = float(ramet.sh(child, "date +%s.%N"))
    return max(before - now, now - time.time(), 0)


def test_the_clock_is_set(faulty, faults):
    parent = faulty("create")
    assert clock_error_of_a_child(faulty, parent) < 2
    faults.plan(agents=[{"op": OP_CLOCK, "action": "skip"}])
    assert clock_error_of_a_child(faulty, parent) > 86400


def test_a_process_that_left_the_workload_is_frozen_too(ramet, sandbox):
    # It would see the new hostname before the new generation if it ran during the reseal.
    watcher = """
import mmap, os
os.system("mount -t cgroup2 whole /mnt")
open("/mnt/cgroup.procs", "w").write("0")
generation = mmap.mmap(os.open("/run/ramet/generation", os.O_RDONLY), 8, prot=mmap.PROT_READ)
name, first = os.uname().nodename, generation[:]
print("ready", open("/proc/self/cgroup").read(), flush=True)
while os.uname().nodename == name:
    pass
print("early" if generation[:] == first else "frozen")
"""
    outside = ("nsenter", "--cgroup", "--target=1")
    pid = ramet.background(sandbox, *outside, "python3", "-S", "-c", watcher, user="root")
    child = ramet.fork(sandbox)[0]
    ramet("rm", sandbox)
    assert ramet("wait", child, pid).split() == ["ready", "0::/", "frozen"]
