"""--init: the image's systemd, and its services across a fork."""

import packages
import pytest
from harness import OFFLINE, eventually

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
HOOK_AND_MOUNTS = """hook=/etc/ramet/hooks/after-fork.d/ask; mkdir -p ${hook%/*} /etc/ssh
printf '#!/bin/sh\\n! systemctl status >/run/hook 2>&1' >$hook; chmod +x $hook
mount -t tmpfs keys /etc/ssh; echo old | tee /etc/ssh/ssh_host_ed25519_key{,.pub}"""
IDENTITY = "echo $(uname -n) $(cat /etc/machine-id /proc/sys/kernel/random/boot_id)"


@pytest.fixture(scope="module")
def shared_home(module_home):
    packages.install(module_home, "plain", ["systemd", "systemd-sysv"])
    script = """cat >/etc/systemd/system/watcher.service; systemctl enable watcher
        mkdir -p /var/log/journal; echo kept >/tmp/file"""
    options = ("-i", "-u", "root", "--from", "plain", "--commit", "systemd", "--shell", script)
    module_home("run", *options, input=WATCHER.encode())
    module_home("shutdown")
    return module_home.configure(OFFLINE)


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

    scores = "cat /proc/1/oom_score_adj /proc/$(pgrep -f mkfif[o])/oom_score_adj"
    assert ramet.sh(parent, scores).split() == ["-1000", "0"]

    ramet.root(parent, HOOK_AND_MOUNTS)
    family = [parent, *ramet.fork(parent, 2)]
    assert "not been booted with systemd" in ramet.sh(family[1], "cat /run/hook")
    assert len({ramet.sh(one, "cat /etc/ssh/ssh_host_ed25519_key.pub") for one in family}) == 3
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
    python = ramet.background(
        child, "python3", "-um", "http.server", "-b127.0.0.1", ready="Serving"
    )
    audit = ramet.json("audit", "--sandbox", child)["processes"]
    assert [one["pid"] for one in audit if one["command"] == "python3"] == [int(python)]
    names = ramet.root(child, "cat /proc/1/comm; ps -eo comm=").split()
    assert names[0] == "systemd" and not {"init", "ramet-inject", "kthreadd"} & set(names)
    ramet("exec", child, "-u", "root", "--shell", "kill -9 -1; true")
    assert ramet.sh(child, "echo alive") == "alive"
    ramet("rm", *family[1:])

    ramet("snapshot", "create", parent, "up")
    assert "add --boot-disk" in ramet.fails("create", "--no-init", "--from", "up")
    plain = ("--no-init", "--boot-disk", "--from", "up")
    assert ramet("run", *plain, "--", "cat", "/proc/1/comm") == "init"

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


def test_a_template_boots_the_systemd_that_a_step_has_installed(ramet):
    hide = "mv /lib/systemd/systemd /systemd"
    ramet("run", "-u", "root", "--from", "systemd", "--commit", "hidden", "--shell", hide)
    build = ramet.http("POST", "/v3/templates", {"name": "booted"})[1]["buildID"]
    path = f"/templates/booted/builds/{build}"
    steps = ("grep -x init /proc/1/comm; mv /systemd /lib/systemd", "systemctl is-active watcher")
    recipe = {
        "fromTemplate": "hidden",
        "steps": [{"type": "RUN", "args": [s, "root"]} for s in steps],
    }
    assert ramet.http("POST", f"/v2{path}", recipe)[0] == 202

    def ended():
        report = ramet.http("GET", f"{path}/status")[1]
        return report["status"] in ("ready", "error") and report

    assert eventually(ended, "the build", 600).get("reason") is None
    sandbox = ramet("create", "--from", "booted")
    assert seen_by_service(ramet, sandbox, "template") == ramet.sh(sandbox, IDENTITY)
