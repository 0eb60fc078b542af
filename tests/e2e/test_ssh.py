"""ramet ssh and ssh-config, with OpenSSH's own clients, rsync and git."""

import os
import socket
import subprocess

import pytest
from containers import busybox, tar
from harness import PATIENCE, USER, Client, eventually

MIB = 1 << 20


@pytest.fixture
def tool(ramet, folder):
    """Runs a program on the host whose `ssh` has the block of `ssh-config`, and no RAMET_HOME."""
    (folder / "config").write_text(ramet("ssh-config"))
    ssh = f"ssh -F {folder}/config"
    env = {name: value for name, value in ramet.env.items() if name != "RAMET_HOME"}
    env |= {"GIT_SSH_COMMAND": ssh, "RSYNC_RSH": ssh, "SHELL": "/bin/sh"}

    def run(program, *arguments, background=False, **options):
        config = ("-F", "config") if program in ("ssh", "scp", "sftp") else ()
        options |= {"env": env, "cwd": folder, **USER}
        if background:
            return Client(
                [program, *config, *arguments], **({"stdin": subprocess.DEVNULL} | options)
            )
        command = [program, *config, *arguments]
        return subprocess.check_output(command, timeout=120 * PATIENCE, **options)

    return run


def test_a_command_gets_its_input_and_gives_both_streams_and_its_status(ramet, sandbox):
    data = os.urandom(3 * MIB)
    result = ramet.run("ssh", sandbox, "--", "cat; id -un >&2; pwd >&2; exit 7", input=data)
    assert (result.returncode, result.stderr) == (7, "user\n/home/user\n")
    assert result.stdout == data
    assert ramet("ssh", sandbox, "-u", "root", input=b"id -un\n").endswith("root")
    assert "was not found" in ramet.fails("ssh", "missing", status=125)


def test_a_terminal_works_and_a_client_that_dies_only_hangs_up(ramet, sandbox, tool):
    host = f"{sandbox}.ramet"
    assert b"/dev/pts/" in tool("ssh", "-tt", host, input=b"tty; exit\n")
    script = "nohup tail -f /dev/null >/dev/null & exec sleep 999"
    with tool("ssh", "-tt", host, script, background=True) as client:
        eventually(lambda: "tail" in ramet.sh(sandbox, "ps -eo comm="), "the command")
        client.kill()
    eventually(lambda: not ramet.json("ps", sandbox), "the command to end")
    assert "tail" in ramet.sh(sandbox, "ps -eo comm=")


def test_a_slow_command_holds_its_client_back(ramet, sandbox, folder, tool):
    tool("truncate", "-s", "1G", "zeros")
    command = (f"{sandbox}.ramet", "head -c 5M >/dev/null; touch read; exec sleep 999")
    with (
        (folder / "zeros").open("rb") as zeros,
        tool("ssh", *command, background=True, stdin=zeros) as client,
    ):
        eventually(lambda: "read" in ramet.sh(sandbox, "ls"), "the first part")
        taken = os.lseek(zeros.fileno(), 0, os.SEEK_CUR)
        client.kill()
    assert 5 * MIB <= taken < 16 * MIB


def test_rsync_and_git_work_through_the_printed_settings(ramet, folder, tool):
    ramet("create", "--name", "Box")
    data = os.urandom(MIB)
    tool("sh", "-c", "git init -q project; cat >project/data", input=data)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    tool("git", "-C", "project", "add", "data")
    tool("git", "-C", "project", *author, "commit", "-qm", "first")
    tool("rsync", "-a", "project", "Box.ramet:")
    tool("git", "clone", "-q", "Box.ramet:project", "cloned")
    assert (folder / "cloned/data").read_bytes() == data


def test_files_are_copied_to_an_image_that_has_no_server_and_no_libc(ramet, folder, tool):
    ramet("image", "import", "-", "--name", "tiny", input=tar(busybox()))
    host = ramet("create", "--from", "tiny") + ".ramet"
    data = os.urandom(MIB + 1)
    script = "mkdir -p tree/in; cd tree; cat >'in/a b'; chmod 751 in/*; touch $(seq 150)"
    tool("sh", "-c", script, input=data)
    tool("scp", "-rp", "tree", f"{host}:/new")
    tool("scp", "-rp", f"{host}:/new", "back")
    copied = folder / "back/in/a b"
    assert (copied.read_bytes(), copied.stat().st_mode & 0o777) == (data, 0o751)
    assert len(list((folder / "back").iterdir())) == 151

    batch = b"cd /new\nrename 1 2\nln -s 2 link\nrm 3\nmkdir d\nrmdir d\nls -l li*\nls -l in\n"
    assert b"-rwxr-x--x" in tool("sftp", "-b", "-", host, input=batch)
    assert tool("ssh", host, "cd /new; readlink link; ls 1 2 3 d 2>/dev/null; true") == b"2\n2\n"
    with pytest.raises(subprocess.CalledProcessError):
        tool("scp", "tree/1", f"app@{host}:/new/denied")
    ramet("rm", host.removesuffix(".ramet"))
    ramet("image", "rm", "tiny")


def test_ports_are_forwarded_as_editors_need(ramet, sandbox, folder, tool):
    ramet.background(sandbox, "python3", "-um", "http.server", "-b127.0.0.1", ready="Serving")
    forward = ("-N", "-L", f"{folder}/web:localhost:8000", f"{sandbox}.ramet")
    with tool("ssh", *forward, background=True) as client:
        eventually((folder / "web").exists, "the forward")
        for _ in range(2):
            with socket.socket(socket.AF_UNIX) as connection:
                connection.connect(str(folder / "web"))
                connection.sendall(b"GET /.profile HTTP/1.0\r\n\r\n")
                assert b"200 OK" in connection.makefile("rb").read()
        client.terminate()
