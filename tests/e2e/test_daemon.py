"""The daemon's home, its sockets, and its death."""

import os
import signal
import sqlite3
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from harness import NO_POOL, USER, eventually, give_to_user, is_alive, kill_daemon, serving
from protocol import OP_FREEZE


def path_of_length(folder, length):
    path = str(folder)
    while length - len(path) > 200:
        path += "/" + "d" * 100
    return Path(path + "/" + "h" * (length - len(path) - 1))


@pytest.mark.shard(7)
def test_a_300_byte_home_works_as_an_ordinary_user(new_home, folder):
    ramet = new_home(path_of_length(folder, 300), empty=True)
    assert len(str(ramet.home)) == 300
    assert "image base" in ramet("setup")
    assert ramet.run("setup").stderr == ""
    child = ramet.fork(ramet("create"))[0]
    assert ramet("exec", child, "--", "hostname") == child
    assert ramet.json("doctor")["ok"] is True

    assert stat.S_IMODE(ramet.home.stat().st_mode) == 0o700
    owners = {os.stat(f"/proc/{pid}").st_uid for pid in ramet.processes()}
    assert owners == {USER.get("user", os.geteuid())} != {0}
    files = (path for path in ramet.home.rglob("*") if not path.is_symlink())
    assert not [path for path in files if path.stat().st_mode & 0o077]


def test_a_home_deeper_than_sqlite_and_the_kernel_allow_works(new_home, folder):
    ramet = new_home(path_of_length(folder, 5000), empty=True)
    try:
        assert ramet.json("kernel", "ls") == []
    finally:
        ramet.stop()
        subprocess.run(["rm", "-rf", folder / ("d" * 100)], check=True)


def test_socket_paths_of_107_and_108_bytes(new_home, folder):
    ramet = new_home(empty=True)
    too_long = path_of_length(folder, 108)
    message = ramet.fails("serve", "--listen", f"unix:{too_long}", status=2)
    assert "is 108 bytes long and the limit is 107; remove 1 byte from" in message
    assert "remove 1 byte" in ramet.fails("ls", env={"RAMET_URL": f"unix:{too_long}"})
    assert list(folder.iterdir()) == []

    longest = path_of_length(folder, 107)
    with serving(ramet, f"unix:{longest}") as url:
        assert ramet("ls", "--json", env={"RAMET_URL": url, "RAMET_HOME": "/nonexistent"}) == "[]"
        assert longest.stat().st_mode & 0o077 == 0
        assert "already running" in ramet.fails("serve")
    assert not longest.exists()


def test_tcp_needs_the_api_key(new_home):
    ramet = new_home()
    with serving(ramet, "127.0.0.1:0") as url:
        key = (ramet.home / "api-key").read_text().strip()
        remote = {"RAMET_URL": url, "RAMET_HOME": "/nonexistent"}
        for wrong in ({}, {"RAMET_API_KEY": key[:-1]}, {"RAMET_API_KEY": key + "0"}):
            assert ramet.json("ls", env=remote | wrong)["error"]["code"] == "unauthenticated"
        remote["RAMET_API_KEY"] = key
        assert ramet("run", "--", "echo", "remote", env=remote) == "remote"
        assert "on the daemon's host" in ramet.fails("kernel", "add", "/etc/passwd", env=remote)
    assert "cannot reach the daemon" in ramet.fails("ls", env=remote)


def test_sandboxes_outlive_the_daemon(new_home):
    ramet = new_home()
    sandbox = ramet("create", "--name", "kept", "--label", "a=b", "-e", "KEPT=yes")
    doomed = ramet("create")
    pid = ramet.background(sandbox, "sh", "-c", "mkfifo go; echo ready; cat go")
    before = ramet.inspect(sandbox), ramet.token(sandbox)
    doomed_pid = ramet.inspect(doomed)["vmm_pid"]

    assert "2 sandboxes run on" in ramet("shutdown")
    assert ramet.daemon_pid() is None
    os.kill(doomed_pid, signal.SIGKILL)
    eventually(lambda: not is_alive(doomed_pid), "the VMM to die")
    assert (ramet.inspect(sandbox), ramet.token(sandbox)) == before
    assert "ended while no daemon was running" in ramet.inspect(doomed)["reason"]

    # Killed while it is blocked in the middle of feeding a command.
    with (
        open("/dev/zero", "rb") as zeros,
        ramet.start("exec", "kept", "-i", "--", "sh", "-c", "echo; wc -c", stdin=zeros) as feeding,
    ):
        feeding.stdout.readline()
        kill_daemon(ramet)
        assert feeding.wait() == 125
    child = ramet.fork("kept")[0]
    ramet.sh(child, "echo $KEPT >go")
    assert ramet("wait", child, pid) == "ready\nyes"

    ramet("shutdown")
    assert "killed 2 sandboxes" in ramet("shutdown", "--kill")
    assert ramet.processes() == set()
    assert list((ramet.home / "sandboxes").iterdir()) == []


def test_a_parent_that_a_dead_daemon_left_frozen_is_thawed(faulty_home, faults):
    ramet = faulty_home
    faults.plan(agents=[{"op": OP_FREEZE, "action": "hold"}])
    parent = ramet("create")
    with ramet.start("run", "--", "sh", "-c", "echo; sleep 1000") as run:
        run.stdout.readline()
        with ramet.start("fork", parent) as fork:
            eventually((faults.folder / "holding").exists, "the freeze")
            kill_daemon(ramet)
            assert (fork.wait(), run.wait()) == (1, 125)
    (faults.folder / "release").touch()

    assert ramet("ls", "-q") == parent
    assert [path.name for path in (ramet.home / "sandboxes").iterdir()] == [parent]
    assert ramet("exec", parent, "--", "echo", "thawed") == "thawed"
    ramet("rm", parent, *ramet.fork(parent))
    eventually(lambda: len(ramet.processes()) == 1, "all but the daemon to end")


@pytest.mark.shard(3)
@pytest.mark.alone
def test_eight_first_runs_at_once_share_one_daemon_and_one_boot(new_home):
    ramet = new_home().configure(NO_POOL)  # so that each run boots or restores
    size = ("--memory", "333M", "--cpus", "3")
    script = "nproc; grep MemTotal /proc/meminfo"
    with ThreadPoolExecutor(8) as pool:
        runs = list(pool.map(lambda _: ramet.json("run", *size, "--shell", script), range(8)))
    assert sorted(run["start"] for run in runs) == ["boot"] + ["restore"] * 7
    assert (ramet.home / "daemon.log").read_text().count("built a boot snapshot") == 1
    for run in runs:
        cpus, _, kibibytes, _ = run["stdout"].split()
        assert cpus == "3"
        assert 270 < int(kibibytes) / 1024 < 333
    eventually(lambda: len(ramet.processes()) == 1, "all but the daemon to end")


def test_config_is_checked_and_its_limit_holds(new_home):
    ramet = new_home()
    config = ramet.home / "config.ini"
    config.write_text("[limits]\n\nmax_sandbox = 2\n")
    give_to_user(config)
    assert "config.ini line 3: unknown key 'max_sandbox'" in ramet.fails("ls")

    config.write_bytes(b"\xef\xbb\xbf[limits]\r\n max_sandboxes = 2 \r\n")
    sandbox = ramet("create")
    error = ramet.json("fork", sandbox, "-n", "2")["error"]
    assert (error["code"], error["retryable"]) == ("limit_exceeded", True)
    assert "1 sandboxes are running, and 2 more would pass the limit of 2" in error["message"]
    [child] = ramet.fork(sandbox)
    ramet("pause", child)
    ramet.fork(sandbox)
    assert "pass the limit of 2" in ramet.fails("resume", child)


@pytest.mark.parametrize(
    ("number", "cause"), [(99, "has format"), *((old, "older than") for old in range(1, 5))]
)
def test_a_catalog_of_another_format_is_refused_untouched(new_home, number, cause):
    ramet = new_home()
    catalog = ramet.home / "catalog.db"
    with closing(sqlite3.connect(catalog)) as database:
        database.execute(f"PRAGMA user_version = {number}")
    before = catalog.read_bytes()
    message = ramet.json("ls")["error"]["message"]
    assert f"format {number}" in message and cause in message
    assert catalog.read_bytes() == before
