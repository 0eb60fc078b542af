"""Output that resumes by offset, several readers, and terminals."""

import base64
import fcntl
import os
import pty
import signal
import struct
import subprocess
import termios
from contextlib import suppress

import pytest
from harness import envelope, eventually, kill_daemon, unwrap

MIB = 1 << 20


def gather(messages, stream="stdout"):
    """The bytes, how many were dropped, and the last message."""
    data, dropped = bytearray(), 0
    for message in messages:
        event = message.get("event", {})
        data += base64.b64decode(event.get("data", {}).get(stream, ""))
        dropped += event.get("dropped", {}).get(stream, 0)
    return bytes(data), dropped, message


def start(script, **more):
    return {"process": {"cmd": "bash", "args": ["-c", script]}} | more


def test_a_reader_gets_each_byte_once_across_a_pause_a_fork_and_a_new_daemon(new_home):
    ramet = new_home()
    sandbox = ramet("create")
    ramet.sh(sandbox, "mkfifo go")
    script = "for part in 1 2 3 4 5; do seq ${part}0000 ${part}9999; echo e$part >&2; cat go; done"
    with ramet.stream(sandbox, "Start", start(script, ramet={})) as messages:
        pid = str(next(messages)["event"]["start"]["pid"])
        first = next(m["event"]["data"] for m in messages if "stdout" in m["event"]["data"])
    assert first["offset"] == 0
    seen = {"stdout": base64.b64decode(first["stdout"]).decode()[:1000], "stderr": ""}

    def read_on(sandbox, command="logs"):
        offsets = ",".join(str(len(text)) for text in seen.values())
        result = ramet.json(command, sandbox, pid, "--offset", offsets)
        for stream in seen:
            seen[stream] += result[stream]
            assert result[f"{stream}_offset"] == len(seen[stream])
            assert result[f"{stream}_dropped"] == 0

    def step(sandbox):
        read_on(sandbox)
        ramet.sh(sandbox, ": >go")

    step(sandbox)
    ramet("pause", sandbox)
    ramet("resume", sandbox)
    step(sandbox)
    parent, [sandbox] = sandbox, ramet.fork(sandbox)
    step(sandbox)
    kill_daemon(ramet)
    step(sandbox)
    step(sandbox)
    read_on(sandbox, "wait")
    assert seen["stdout"].split() == [str(number) for number in range(10000, 60000)]
    assert seen["stderr"].split() == ["e1", "e2", "e3", "e4", "e5"]

    # The controls: without an offset the past is missed, and the parent has not come so far.
    with ramet.stream(sandbox, "Connect", {"process": {"pid": int(pid)}}) as messages:
        assert gather(messages)[0] == b""
    assert "past the end of stdout" in ramet.fails("logs", parent, pid, "--offset", "300000")


def test_a_reader_is_told_how_much_was_dropped(ramet, sandbox):
    pid = ramet("exec", sandbox, "-d", "--", "bash", "-c", "seq 1 500000; touch done")
    eventually(lambda: "done" in ramet.sh(sandbox, "ls"), "the command to end")
    whole = "".join(f"{number}\n" for number in range(1, 500001))
    result = ramet.json("logs", sandbox, pid, "--offset", "100")
    assert result["stdout_dropped"] == len(whole) - MIB - 100
    assert (result["stdout"], result["stdout_offset"]) == (whole[-MIB:], len(whole))


@pytest.mark.shard(7)
@pytest.mark.parametrize("mib, extended", [(6, False), (24, False), (24, True)])
def test_a_stalled_reader_blocks_no_other(ramet, sandbox, mib, extended):
    script = f"head -c {mib}M /dev/zero; touch done"
    body = start(script, ramet={}) if extended else start(script)
    with ramet.stream(sandbox, "Start", body) as stalled:
        which = {"process": {"pid": next(stalled)["event"]["start"]["pid"]}}
        # The control: with no other reader, the command waits for this one.
        assert ramet.sh(sandbox, "sleep 3; ls") == ""
        own = {"offsets": {"stdout": MIB}, "hold": True}
        with ramet.stream(sandbox, "Connect", which | {"ramet": own}) as other:
            data, dropped, last = gather(other)
        assert (len(data) + dropped, last) == ((mib - 1) * MIB, {})
        assert dropped < MIB
        assert ramet.sh(sandbox, "ls") == "done"

        data, dropped, last = gather(stalled)
    if mib < 16 or extended:
        assert (len(data) + dropped, dropped > 0, last) == (mib * MIB, mib > 16, {})
    else:
        assert last["error"]["code"] == "data_loss"


def test_tags_variables_and_a_stream_of_input(ramet, sandbox):
    body = start("cat; echo $E2B_SANDBOX_ID", tag="job")
    body["process"]["envs"] = {"A": "b=c"}
    job = {"process": {"tag": "job"}}
    with ramet.stream(sandbox, "Start", body) as messages:
        next(messages)
        [listed] = ramet.rpc(sandbox, "List", {})[1]["processes"]
        assert (listed["tag"], listed["config"]["envs"]) == ("job", {"A": "b=c"})
        data = [{"data": {"input": {"stdin": text}}} for text in ("YQ==", "Yg==")]
        frames = b"".join(map(envelope, [{"start": job}, data[0], {"keepalive": {}}, data[1]]))
        assert unwrap(ramet.rpc(sandbox, "StreamInput", frames)[1]) == [(0, {}), (2, {})]
        [(_, end)] = unwrap(ramet.rpc(sandbox, "StreamInput", envelope(data[0]))[1])
        assert "must begin with a start" in end["error"]["message"]
        assert "has no terminal" in ramet.rpc(sandbox, "Update", job | {"pty": {}})[1]["message"]
        ramet.rpc(sandbox, "CloseStdin", job)
        assert gather(messages)[0].decode() == f"ab{sandbox}\n"
    assert ramet.rpc(sandbox, "CloseStdin", job)[0] == 404


class Terminal:
    """The CLI in a pseudo-terminal that is its controlling one."""

    def __init__(self, ramet, *arguments):
        self.master, self.slave = pty.openpty()
        self.resize(30, 100)
        self.modes = termios.tcgetattr(self.slave)
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.slave)
        self.process = ramet.start(
            *arguments,
            env={"TERM": "vt100"},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            **streams,
        )
        os.set_blocking(self.master, False)
        self.text = b""

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.master, keys.encode())

    def expect(self, wanted):
        def has_come():
            with suppress(BlockingIOError):
                self.text += os.read(self.master, 65536)
            return wanted.encode() in self.text

        eventually(has_come, f"{wanted!r} on the terminal")
        self.text = self.text.partition(wanted.encode())[2]

    def finish(self):
        status = self.process.wait()
        assert termios.tcgetattr(self.slave) == self.modes
        os.close(self.master)
        os.close(self.slave)
        return status


def test_exec_t_is_a_terminal(ramet, sandbox):
    shell = Terminal(ramet, "exec", sandbox, "-t")
    shell.expect("$ ")
    assert termios.tcgetattr(shell.slave) != shell.modes
    shell.type("echo $TERM $(stty size) $(stat -c %U $(tty))\r")
    shell.expect("vt100 30 100 user")
    shell.type("""sh -c 'trap "stty size" WINCH; echo wait$((1+1)); while sleep 1; do :; done'\r""")
    shell.expect("wait2")
    shell.resize(41, 132)
    shell.expect("41 132")
    shell.type("\x03")
    shell.expect("$ ")
    shell.type("nohup sleep 1000 & exit 7\r")
    assert shell.finish() == 7

    killed = Terminal(ramet, "exec", sandbox, "-t", "--", "sh", "-c", "echo up; exec sleep 999")
    killed.expect("up")
    killed.process.send_signal(signal.SIGTERM)
    assert killed.finish() == 128 + signal.SIGTERM
    assert "sleep 999" not in ramet("ps", sandbox)


def test_a_terminal_without_one_on_the_host(ramet, sandbox):
    assert ramet.run("exec", sandbox, "--", "tty").stdout == b"not a tty\n"
    lines = ramet("exec", sandbox, "-t", "--", "sh", "-c", "stty size; seq 30000 >&2")
    assert lines.split("\r\n")[0] == "24 80"
    assert lines.split()[2:] == [str(number) for number in range(1, 30001)]
    piped = ramet.run("exec", sandbox, "-it", "--", "wc", "-c", input=b"a\nbc")
    assert piped.stdout.endswith(b"4\r\n")
    assert ramet.run("run", "-t", "--", "absent", stdout=subprocess.DEVNULL).returncode == 127
