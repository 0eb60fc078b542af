"""run, exec and background commands."""

import base64
import hashlib
import random
import signal
import subprocess
import time
from pathlib import Path

import pytest
from harness import eventually, give_to_user, peak_memory
from sanitizers import is_sanitized

MIB = 1 << 20

# One descendant detaches, one changes user, and one ignores the polite signals.
TREE = """setsid sleep 1001 & sudo sleep 1002 & (trap '' INT TERM; sleep 1003) &
    until [ "$(pgrep -cx sleep)" = 3 ]; do :; done; echo ready; wait"""


def sleepers(ramet, sandbox):
    return ramet.sh(sandbox, "pgrep -x 'sleep|sudo' || true")


def test_binary_data_passes_unchanged(ramet, sandbox):
    data = bytes(range(256)) + random.Random(3).randbytes(3 * MIB)
    both = ("--", "sh", "-c", "tee /dev/stderr")
    with ramet.start("exec", sandbox, "-i", *both, stdin=subprocess.PIPE) as process:
        assert process.communicate(data) == (data, data)

    result = ramet.json("exec", sandbox, "-i", "--", "cat", input=data[:256])
    assert base64.b64decode(result["stdout_base64"]) == data[:256]
    result = ramet.json("exec", sandbox, "--max-output", "4B", "--", "printf", "a\\0bé")
    assert (result["stdout"], result["stdout_truncated"]) == ("a\0b", True)
    assert "stdout_base64" not in result
    assert result["stderr_truncated"] is False


@pytest.mark.shard(2)
def test_100_mb_is_exact_with_bounded_memory_behind_a_slow_reader(new_home):
    ramet = new_home()
    sandbox = ramet("create")
    block = random.Random(4).randbytes(1_000_000)
    ramet("exec", sandbox, "-i", "--shell", "cat >block", input=block)
    ramet.await_full_pool()
    ramet("gc")
    daemon_before = peak_memory(ramet.daemon_pid())

    found = hashlib.sha256()
    script = "for i in $(seq 100); do echo block; done | xargs cat"
    with ramet.start("exec", sandbox, "--", "sh", "-c", script) as process:
        found.update(process.stdout.read(1))
        time.sleep(2)
        found.update(process.stdout.read(99_000_000))
        assert peak_memory(process.pid) < (64 if is_sanitized(ramet.binary) else 32) * MIB
        found.update(process.stdout.read())
    assert process.returncode == 0
    assert found.digest() == hashlib.sha256(block * 100).digest()
    assert peak_memory(ramet.daemon_pid()) - daemon_before < 16 * MIB
    assert int(ramet.root(sandbox, "grep VmHWM /proc/1/status").split()[1]) * 1024 < 16 * MIB


def test_exit_statuses(ramet, sandbox):
    def status(*arguments):
        result = ramet.run("exec", sandbox, *arguments)
        return result.returncode, result.stderr.removeprefix("ramet: ").strip()

    assert status("--", "sh", "-c", "exit 42") == (42, "")
    assert status("--", "sh", "-c", "kill -TERM $$") == (143, "")
    assert status("--", "absent") == (127, "absent: command not found")
    assert status("-d", "--", "absent") == (127, "absent: command not found")
    assert status("--", "/etc/passwd") == (126, "cannot run /etc/passwd: Permission denied")
    assert status("--user", "ghost", "--", "true") == (126, "there is no user 'ghost' in the guest")
    assert status("--cwd", "/absent", "--", "true")[0] == 126
    assert status("true")[0] == 125
    assert "limit for one request" in status("--", "echo", *["x" * 100_000] * 3)[1]
    assert ramet.run("exec", "absent", "--", "true").returncode == 125


def test_arguments_environment_user_and_directory(ramet, folder):
    env_file = folder / "env"
    env_file.write_bytes(b"\xef\xbb\xbfA=file\r\n# comment\r\n B = two words \r\nC=file\r\n")
    give_to_user(env_file)
    sandbox = ramet("create", "-e", "A=create", "-e", "D=create")
    options = ("--env-file", env_file, "-e", "C=flag")
    assert ramet.sh(sandbox, 'echo "$A|$B|$C|$D"', *options) == "file|two words|flag|create"

    words = ["$HOME", "a b", "", "*", "--json", "é\n"]
    assert (
        ramet("exec", sandbox, "--", "printf", "<%s>", *words) == "<$HOME><a b><><*><--json><é\n>"
    )
    assert (
        ramet.sh(sandbox, "echo $(id -un) $PWD $HOME $(umask)") == "user /home/user /home/user 0022"
    )
    assert ramet.sh(sandbox, "id -u; id -G; pwd", "-u", "7:8", "-w", "/tmp") == "7\n8\n/tmp"
    assert ramet("exec", sandbox, "--shell", "shopt -q login_shell && cat && echo end") == "end"
    assert ramet.sh(sandbox, "ls /proc/self/fd").split() == ["0", "1", "2", "3"]


def test_a_timeout_ends_the_whole_tree(ramet, sandbox):
    result = ramet.json("exec", sandbox, "--timeout", "8s", "--", "bash", "-c", TREE)
    assert (result["stdout"], result["exit_code"], result["timed_out"]) == ("ready\n", 124, True)
    assert sleepers(ramet, sandbox) == ""


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_ctrl_c_or_a_killed_client_ends_the_whole_tree(ramet, sandbox, how):
    def as_in_a_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    command = ("exec", sandbox, "--", "bash", "-c", TREE)
    with ramet.start(*command, preexec_fn=as_in_a_terminal) as process:
        assert process.stdout.readline() == b"ready\n"
        assert sleepers(ramet, sandbox) != ""
        process.send_signal(how)
    if how == signal.SIGINT:
        assert (process.returncode, sleepers(ramet, sandbox)) == (130, "")
    eventually(lambda: sleepers(ramet, sandbox) == "", "the tree to end")


def test_a_closed_pipe_ends_the_command_quietly(ramet, sandbox):
    with ramet.start("exec", sandbox, "--", "yes") as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.wait(), process.stderr.read()) == (141, b"")
    eventually(lambda: ramet.json("ps", sandbox) == [], "yes to end")


def test_a_command_returns_while_a_server_that_it_started_runs_on(ramet, sandbox):
    assert ramet.sh(sandbox, "sleep 1000 & echo started") == "started"
    assert sleepers(ramet, sandbox) != ""


def test_background_commands(ramet, sandbox):
    quick = ramet("exec", sandbox, "-d", "--", "sh", "-c", "echo out; echo err >&2; exit 3")
    slow = ramet.background(sandbox, "bash", "-c", TREE)
    with ramet.start("logs", sandbox, slow, "-f") as follower:
        assert follower.stdout.readline() == b"ready\n"
        ramet("kill", sandbox, slow)
        assert follower.wait() == 0
    assert ramet.json("wait", sandbox, slow)["signal"] == 9
    assert sleepers(ramet, sandbox) == ""
    assert "already ended" in ramet.fails("kill", sandbox, slow, "-s", "term")
    assert "no command with pid 9999" in ramet.fails("wait", sandbox, "9999", status=125)
    for _ in range(2):
        result = ramet.run("wait", sandbox, quick)
        assert (result.returncode, result.stdout, result.stderr) == (3, b"out\n", "err\n")


def test_unread_output_is_bounded_and_the_loss_is_stated(ramet, sandbox):
    pid = ramet("exec", sandbox, "-d", "--", "seq", "400000")
    eventually(lambda: ramet.json("ps", sandbox) == [], "seq to end with no reader")
    whole = "".join(f"{number}\n" for number in range(1, 400001)).encode()
    result = ramet.run("wait", sandbox, pid)
    assert result.stdout == whole[-MIB:]
    assert f"{len(whole) - MIB} bytes of stdout are missing" in result.stderr


def test_run_removes_its_sandbox_however_it_ends(ramet):
    ramet("run", "--", "true")
    ramet.await_full_pool()
    result = ramet.json("run", "--", "sh", "-c", "echo out; exit 5")
    assert (result["exit_code"], result["stdout"], result["start"]) == (5, "out\n", "pool")
    assert result["timings_ms"].keys() == {"start", "command", "total"}
    assert ramet("ls", "-q") == ""

    with ramet.start("run", "--", "sh", "-c", "echo; sleep 1000") as process:
        process.stdout.readline()
        process.kill()
    eventually(lambda: ramet("ls", "-q") == "", "the sandbox to be removed")

    kept = ramet.json("run", "--keep", "--", "touch", "kept")["id"]
    assert ramet.sh(kept, "ls") == "kept"


def test_arguments_from_a_file_stay_out_of_the_list_of_processes(ramet, sandbox, folder):
    words = ["exec", sandbox, "-i", "-e", "KEY=two\nlines", "--", "sh", "-c", 'echo "$KEY$1"; cat']
    (folder / "words").write_text("".join(f"{word}\0" for word in [*words, "", "!"]))
    for arguments, shows in (([*words, "", "!"], True), (["--args-from", folder / "words"], False)):
        with ramet.start(*arguments, stdin=subprocess.PIPE) as client:
            assert [client.stdout.readline() for _ in range(2)] == [b"two\n", b"lines!\n"]
            assert ("KEY" in Path(f"/proc/{client.pid}/cmdline").read_text()) == shows
    assert "absent" in ramet.fails("--args-from", folder / "absent", status=2)
