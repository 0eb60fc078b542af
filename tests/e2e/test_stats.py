"""`ramet stats`, against what /proc and du say of the same processes and files."""

import json
import os
import pty
import subprocess
import termios
from pathlib import Path

import pytest
from harness import NO_POOL, eventually, kill_daemon, status_bytes, stopped
from memories import disk_servers, held_files

MIB = 1 << 20
FILL = """
import os, signal
kept = os.urandom(1 << 20) * 48
print("ready", flush=True)
signal.pause()
"""


def stats(client, *arguments):
    return client.json("stats", "--no-stream", *arguments)["sandboxes"]


def jailed_with(ramet, sandbox):
    """The VMM and its disk server."""
    vmm = ramet.inspect(sandbox)["vmm_pid"]
    return [vmm, *disk_servers(vmm)]


def stat_fields(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()


def cpu_seconds(pids):
    ticks = sum(int(stat_fields(pid)[11]) + int(stat_fields(pid)[12]) for pid in pids)
    return ticks / os.sysconf("SC_CLK_TCK")


def private_bytes(pids):
    """By a walk of the page tables, where the daemon reads the kernel's counters."""
    texts = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids)
    anonymous = sum(int(text.split("Anonymous:")[1].split()[0]) << 10 for text in texts)
    return anonymous + sum(status_bytes(pid, "VmPTE") for pid in pids)


def image_bytes(pids):
    return sum(held_files(*pids).values())


def du(*folders):
    """du counts a file once, however many hard and symbolic links lead to it."""
    lines = subprocess.check_output(["du", "-LcB1", *folders], text=True).splitlines()
    return int(lines[-1].split()[0])


def added(rows, resource):
    return sum(row[resource]["share_bytes"] for row in rows)


def test_the_rows_of_a_fork_add_up_to_what_the_host_spends(ramet):
    parent = ramet("create", "--label", "job=a b&c")
    (empty,) = stats(ramet, parent)
    ramet.background(parent, "python3", "-S", "-c", FILL)
    ramet.sh(parent, "head -c 8M /dev/zero | tr '\\0' a >shared; sync")
    family = [parent, *ramet.fork(parent, 2)]
    ramet.sh(family[1], "head -c 4M /dev/zero | tr '\\0' b >own; sync")
    processes = [jailed_with(ramet, one) for one in family]
    assert [len(pids) for pids in processes] == [2, 2, 2]

    def read_while_still():
        before = [private_bytes(pids) for pids in processes]
        rows = stats(ramet, "--label", "job=a b&c")
        return before == [private_bytes(pids) for pids in processes] and (rows, before)

    # A stopped VMM soon keeps its figures still, and shows that no guest is waited for.
    vmms = [ramet.inspect(one)["vmm_pid"] for one in family]
    with stopped(vmms[0]), stopped(vmms[1]), stopped(vmms[2]):
        rows, privates = eventually(read_while_still, "the processes' memory to settle")
        assert [row["id"] for row in rows] == family
        for row, pids, private in zip(rows, processes, privates, strict=True):
            memory = row["host_memory"]
            assert memory["private_bytes"] == pytest.approx(private, abs=MIB)
            assert memory["shared_bytes"] == image_bytes(pids) > 48 * MIB
            assert row["totals"]["cpu_seconds"] == pytest.approx(cpu_seconds(pids), abs=0.06)
        everyone = sum(processes, [])
        spent = sum(privates) + image_bytes(everyone)
        assert added(rows, "host_memory") == pytest.approx(spent, abs=2 * MIB)
        folders = [ramet.home / "sandboxes" / one for one in family]
        assert added(rows, "host_disk") == pytest.approx(du(*folders), abs=64 << 10)

    assert all(row["host_disk"]["shared_bytes"] >= 8 * MIB for row in rows)
    assert rows[1]["host_disk"]["private_bytes"] > 4 * MIB > rows[2]["host_disk"]["private_bytes"]
    grown = rows[2]["guest_memory"]["used_bytes"] - empty["guest_memory"]["used_bytes"]
    assert 48 * MIB < grown < 100 * MIB

    # Asking for one gives the share that the list gave it.
    alone = ramet.http("GET", f"/ramet/v1/sandboxes/{family[2]}/stats")[1]
    assert alone["host_memory"]["share_bytes"] == pytest.approx(
        rows[2]["host_memory"]["share_bytes"], abs=4 * MIB
    )
    assert stats(ramet, "--label", "job=other") == []
    assert "was not found" in ramet.fails("stats", "--no-stream", parent, "nobody")

    # A paused sandbox costs its layers in the store.
    ramet("pause", family[1])
    (paused,) = stats(ramet, family[1])
    assert 4 * MIB < paused["host_disk"]["private_bytes"] < 8 * MIB
    assert paused["host_disk"]["shared_bytes"] >= 8 * MIB
    assert paused["guest_memory"]["used_bytes"] > 48 * MIB


def test_stats_redraws_a_terminal_and_ends_with_its_sandbox(ramet, sandbox):
    ramet("exec", sandbox, "-d", "--shell", "while :; do :; done")
    leader, follower = pty.openpty()
    termios.tcsetwinsize(follower, (24, 120))
    with (
        open(leader, "rb", buffering=0) as terminal,
        ramet.start("stats", sandbox, stdout=follower) as table,
        ramet.start("stats", "--json", sandbox[:8]) as lines,
    ):
        os.close(follower)
        frames = (json.loads(line)["sandboxes"][0] for line in lines.stdout)
        eventually(lambda: next(frames)["cpu_percent"] > 5, "the busy guest to show")
        shown = b""
        while shown.count(sandbox.encode()) < 2:
            shown += terminal.read(4096)
        assert shown.count(b"\033[H\033[JID ") >= 2
        ramet("rm", sandbox)
        assert (table.wait(), lines.wait()) == (0, 0)


@pytest.mark.long
def test_a_tenant_is_measured_as_if_it_were_alone(new_home):
    ramet = new_home().configure(NO_POOL)
    alice, bob = ramet.new_key("stats-alice"), ramet.new_key("stats-bob")
    hers = alice("create", "--name", "box")

    def divided(client):
        (row,) = stats(client, hers)
        costs = row["host_memory"], row["host_disk"]
        return [
            (cost["shared_bytes"], cost["share_bytes"] - cost["private_bytes"]) for cost in costs
        ]

    before = divided(alice), divided(ramet)
    bob.sh(bob("create"), "python3 -c pass")
    assert divided(alice) == before[0]
    assert divided(ramet)[0][1] < 0.6 * before[1][0][1], "the control: the two do share memory"
    kill_daemon(ramet)
    ramet("ls")
    assert divided(alice) == before[0]
    assert divided(ramet)[0][0] > before[0][0][0], "the control: the guests have touched holes"

    answer = alice.json("stats", "--no-stream")
    assert [row["name"] for row in answer["sandboxes"]] == ["box"] and answer["hosts"] == []
    assert "was not found" in bob.fails("stats", "--no-stream", hers)
    (host,) = ramet.json("stats", "--no-stream")["hosts"]
    assert host["sandboxes"] == 2
    assert 0 < host["memory"]["available_bytes"] < host["memory"]["total_bytes"]


@pytest.mark.long
def test_totals_go_on_across_a_pause_and_a_new_daemon(networked):
    ramet = networked
    (ramet.lab.folder / "www/counted").write_bytes(bytes(MIB))
    box = ramet("create")
    fetch = "exec 3<>/dev/tcp/site.test/80; printf 'GET /counted HTTP/1.0\\r\\n\\r\\n' >&3; wc <&3"
    ramet.sh(box, fetch)
    (row,) = stats(ramet, box)
    first = row["totals"]
    assert first["received_bytes"] == ramet.json("egress", box)["received_bytes"] > MIB
    assert 0 < first["sent_bytes"] < 1000
    network = [
        p for p in ramet.processes() if "ramet-net" in Path(f"/proc/{p}/cmdline").read_text()
    ]
    assert len(network) == 1
    assert row["host_memory"]["private_bytes"] == pytest.approx(
        private_bytes(jailed_with(ramet, box) + network), abs=MIB
    )

    ramet("pause", box)
    assert stats(ramet) == []
    (paused,) = stats(ramet, "--all")
    assert paused["host_memory"]["share_bytes"] == 0
    assert all(paused["totals"][name] >= value > 0 for name, value in first.items())
    ramet("shutdown")
    assert stats(ramet, box)[0]["totals"] == paused["totals"]

    # What the VMM uses while no daemon runs is counted, and nothing is counted twice.
    ramet("resume", box)
    ramet("exec", box, "-d", "--shell", "timeout 1 sh -c 'while :; do :; done'")
    pids, vmm = jailed_with(ramet, box), ramet.inspect(box)["vmm_pid"]
    kill_daemon(ramet)
    ramet("ls")
    with stopped(vmm):
        last = stats(ramet, box)[0]["totals"]
        expected = paused["totals"]["cpu_seconds"] + cpu_seconds(pids)
    assert last["cpu_seconds"] == pytest.approx(expected, abs=0.1)
    assert last["received_bytes"] == first["received_bytes"]
    assert last["peak_memory_bytes"] >= first["peak_memory_bytes"]
