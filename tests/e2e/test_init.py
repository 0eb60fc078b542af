"""--init: the image's systemd, and its services across a fork."""

import json

import packages
import pytest
from harness import eventually

pytestmark = [pytest.mark.xdist_group("init"), pytest.mark.native, pytest.mark.long]

# It has its own UTS and mount namespaces, and logs what it sees when it is asked.
WATCHER = """[Service]
ProtectHostname=yes
PrivateTmp=yes
MemoryMax=40M
ExecStart=/bin/sh -c 'mkfifo /run/ask; while read -r word </run/ask; do \
    echo $$word $$(uname -n) $$(cat /etc/machine-id /proc/sys/kernel/random/boot_id); done'
[Install]
WantedBy=multi-user.target
"""
IDENTITY = "echo $(uname -n) $(cat /etc/machine-id /proc/sys/kernel/random/boot_id)"


@pytest.fixture(scope="module")
def shared_home(module_home):
    packages.install(module_home, "plain", ["systemd", "systemd-sysv"])
    script = """cat >/etc/systemd/system/watcher.service; systemctl enable watcher
        mkdir -p /var/log/journal; echo kept >/tmp/file"""
    options = ("-i", "-u", "root", "--from", "plain", "--commit", "systemd", "--shell", script)
    module_home("run", *options, input=WATCHER.encode())
    return module_home


def seen_by_service(ramet, sandbox, word):
    """Read back through the journal, by the present boot id."""
    ramet.root(sandbox, f"echo {word} >/run/ask")
    read = f"journalctl -b -u watcher -o cat | grep {word} || true"
    return eventually(lambda: ramet.root(sandbox, read), "the journal").removeprefix(f"{word} ")


def test_services_run_and_see_each_childs_identity(ramet):
    created = ramet.json("create", "--network=none", "--init", "--from", "systemd")
    parent = created["id"]
    assert created["init"] and ramet.root(parent, "systemctl --failed --no-legend") == ""
    assert (
        ramet.root(parent, "service watcher status | grep -c running; cat /tmp/file") == "1\nkept"
    )
    assert seen_by_service(ramet, parent, "before") == ramet.sh(parent, IDENTITY)

    family = [parent, *ramet.fork(parent, 2)]
    identities = [seen_by_service(ramet, one, "after") for one in family]
    assert identities == [ramet.sh(one, IDENTITY) for one in family]
    assert len({part for identity in identities for part in identity.split()}) == 9
    child = family[1]
    assert "before" in ramet.root(child, "journalctl -u watcher -o cat")
    limit = "cat /sys/fs/cgroup/system.slice/watcher.service/memory.max"
    assert ramet.sh(child, limit) == str(40 << 20)

    # Pids are the workload's own, and the agent is not among them.
    pid = ramet.background(child, "sh", "-c", "echo ready $$; exec sleep 999")
    assert ramet("logs", child, pid) == f"ready {pid}"
    audit = json.loads(ramet.run("--json", "audit", "--sandbox", child).stdout)
    assert {one["pid"] for one in audit["processes"] if one["command"] == "systemd"} <= {1}
    names = ramet.root(child, "cat /proc/1/comm; ps -eo comm=").split()
    assert names[0] == "systemd" and not {"init", "ramet-inject", "kthreadd"} & set(names)
    ramet("exec", child, "-u", "root", "--shell", "kill -9 -1; true")
    assert ramet.sh(child, "echo alive") == "alive"
    ramet("rm", *family[1:])

    # A plain reboot shuts the services down, and boots them again from the disk.
    ramet.run("exec", parent, "-u", "root", "--shell", "echo work >/file; reboot; sleep 999")
    eventually(lambda: "rebooted" in ramet.events(parent), "the reboot", 120)
    active = ("exec", parent, "-u", "root", "--shell", "systemctl is-active watcher && cat /file")
    eventually(lambda: ramet.run(*active).stdout == b"active\nwork\n", "the service", 120)


def test_init_is_refused_without_systemd_and_for_memory_that_has_none(ramet, sandbox):
    assert "'base' has no systemd" in ramet.fails("create", "--init")
    assert ramet("ls", "-q") == sandbox
    ramet("snapshot", "create", sandbox, "warm")
    assert "add --boot-disk" in ramet.fails("create", "--init", "--from", "warm")
    assert ramet("run", "--from", "systemd", "--", "cat", "/proc/1/comm") == "init"
