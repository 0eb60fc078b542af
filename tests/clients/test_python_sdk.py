"""E2B's Python SDK, sync and async."""

import asyncio
import io
import os
import random
import shlex
import urllib.request
from urllib.parse import urlsplit

import e2b
import pytest
from e2b import AsyncSandbox, PtySize, Sandbox, SandboxQuery, SandboxState
from harness import eventually
from unrenewable import SHARED, check_refusal

CLOSED = {"allow_internet_access": False}
DRAW = "import random, sys\nfor line in sys.stdin: print(random.random(), flush=True)"


@pytest.fixture
def box():
    return Sandbox.create(envs={"KEPT": "1"}, metadata={"a b": "c&d=%e"}, **CLOSED)


def test_a_fork_is_resealed(box):
    drawer = box.commands.run(f"exec python3 -c '{DRAW}'", background=True, stdin=True, timeout=0)
    drawer.send_stdin("\n")
    next(iter(drawer))
    drawer.disconnect()

    def draw(sandbox):
        handle = sandbox.commands.connect(drawer.pid)
        sandbox.commands.send_stdin(drawer.pid, "\n")
        sandbox.commands.close_stdin(drawer.pid)
        return float(handle.wait().stdout)

    family = [box, *box.fork(count=3, timeout=120)]
    assert len({draw(one) for one in family}) == 4
    assert len({one._envd_access_token for one in family}) == 4
    assert [one.commands.run("echo $KEPT $(hostname)").stdout for one in family] == [
        f"1 {one.sandbox_id}\n" for one in family
    ]


def test_a_refusal_is_an_exception_that_says_why(box):
    holder = box.commands.run(f"exec {shlex.join(SHARED)}", background=True, timeout=0)
    next(iter(holder))
    holder.disconnect()
    for clone in (box.fork, box.create_snapshot):
        with pytest.raises(e2b.SandboxException) as refusal:
            clone()
        check_refusal(str(refusal.value), holder.pid)
    assert box.commands.kill(holder.pid)


def test_the_control_plane(box, served):
    assert Sandbox.create(idempotency_key="once", **CLOSED).sandbox_id == (
        other := Sandbox.create(idempotency_key="once", **CLOSED).sandbox_id
    )
    pages = Sandbox.list(limit=1)
    assert [pages.next_items()[0].sandbox_id for _ in range(2)] == [other, box.sandbox_id]
    assert not pages.has_next
    [found] = Sandbox.list(SandboxQuery(metadata={"a b": "c&d=%e"})).next_items()
    assert (found.sandbox_id, found.memory_mb) == (box.sandbox_id, 1024)

    box.set_timeout(1000)
    assert box.get_info().end_at > found.end_at
    assert box.get_metrics()[-1].mem_total > 0
    box.update_network({"deny_out": ["0.0.0.0/0"], "allow_out": ["127.0.0.1"]})
    assert served.inspect(box.sandbox_id)["network"]["allow"] == ["127.0.0.1"]

    box.files.write("note", "kept")
    snapshot = box.create_snapshot("python").snapshot_id
    assert [one.snapshot_id for one in box.list_snapshots().next_items()] == [snapshot]
    assert Sandbox.create(snapshot, **CLOSED).files.read("note") == "kept"
    assert (Sandbox.delete_snapshot(snapshot), Sandbox.delete_snapshot(snapshot)) == (True, False)

    assert (box.pause(), box.pause(), box.is_running()) == (True, False, False)
    assert box.get_info().state == SandboxState.PAUSED
    assert box.connect().files.read("note") == "kept"
    assert (box.kill(), box.kill(), box.is_running()) == (True, False, False)
    with pytest.raises(e2b.SandboxNotFoundException):
        box.get_info()
    with pytest.raises(e2b.AuthenticationException):
        Sandbox.list(api_key="e2b_00").next_items()


def test_commands_and_terminals(box):
    with pytest.raises(e2b.CommandExitException) as failed:
        box.commands.run("pwd; whoami >&2; exit 3", user="root", cwd="/tmp")
    assert (failed.value.stdout, failed.value.stderr, failed.value.exit_code) == (
        "/tmp\n",
        "root\n",
        3,
    )
    with pytest.raises(e2b.TimeoutException):
        box.commands.run("sleep 100", timeout=1)
    assert box.commands.run("seq 300000").stdout.split()[-2:] == ["299999", "300000"]

    cat = box.commands.run("cat", background=True, stdin=True, envs={"A": "b"})
    assert next(one for one in box.commands.list() if one.pid == cat.pid).envs == {"A": "b"}
    box.commands.stream_input(cat.pid, iter(["é", b"b"]))
    cat.close_stdin()
    assert cat.wait().stdout == "éb"
    sleeper = box.commands.run("sleep 1000; :", background=True, timeout=0)
    assert (sleeper.kill(), box.commands.kill(999999)) == (True, False)
    with pytest.raises(e2b.CommandExitException, match="-1"):
        sleeper.wait()

    terminal = box.pty.create(PtySize(rows=24, cols=80))
    box.pty.resize(terminal.pid, PtySize(rows=40, cols=120))
    box.pty.send_stdin(terminal.pid, b"stty size; exit\n")
    screen = []
    terminal.wait(on_pty=screen.append)
    assert b"40 120" in b"".join(screen)

    doomed = box.commands.run("sleep 1000", background=True)
    box.kill()
    with pytest.raises(e2b.SandboxNotRunningException):
        doomed.wait()


def test_files(box):
    seeded = random.Random(7)
    pieces = [b"\r\n--", b"\r\n", b"--", b"\0", b"\r", b"text"]
    contents = {
        f'up/{index} é"\\.bin': b"".join(seeded.choices(pieces, k=size))
        for index, size in enumerate((0, 0, 1, 50, 20_000, 200_000))
    }
    written = box.files.write_files([{"path": k, "data": v} for k, v in contents.items()])
    assert [one.path for one in written] == [f"/home/user/{path}" for path in contents]
    assert {path: bytes(box.files.read(path, format="bytes")) for path in contents} == contents

    large = os.urandom(3_000_000)
    box.files.write("large", io.BytesIO(large), gzip=True, metadata={"kind": "noise"})
    assert b"".join(box.files.read("large", format="stream")) == large
    moved = box.files.rename("large", "a/b/c")
    assert (moved.size, moved.owner, moved.metadata) == (len(large), "user", {"kind": "noise"})
    assert [one.name for one in box.files.list("a", depth=2)] == ["b", "c"]
    assert (box.files.make_dir("a/d"), box.files.make_dir("a/d")) == (True, False)

    watcher = box.files.watch_dir("a", recursive=True)
    box.files.remove("a/b/c")
    [event] = eventually(watcher.get_new_events, "the event")
    assert (event.name, event.type, box.files.exists("a/b/c")) == (
        "b/c",
        e2b.FilesystemEventType.REMOVE,
        False,
    )
    watcher.stop()
    with pytest.raises(e2b.FileNotFoundException):
        box.files.read("a/b/c")

    urllib.request.urlopen(box.upload_url("by url", use_signature_expiration=60), b"sent")
    assert urllib.request.urlopen(box.download_url("by url")).read() == b"sent"


def test_a_request_to_a_port_wakes_the_sandbox():
    box = Sandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": True}, **CLOSED)
    box.commands.run("python3 -m http.server 8000", background=True, timeout=0).disconnect()
    box.commands.run("curl -s --retry 20 --retry-connrefused --retry-delay 1 localhost:8000")
    box.set_timeout(1)
    eventually(lambda: box.get_info().state == SandboxState.PAUSED, "the pause")

    url, host = os.environ["E2B_API_URL"], box.get_host(8000)
    assert host == f"8000-{box.sandbox_id}.localhost:{urlsplit(url).port}"
    assert (
        b".bashrc"
        in urllib.request.urlopen(urllib.request.Request(url, headers={"Host": host})).read()
    )


def test_the_async_client():
    async def scenario():
        box = await AsyncSandbox.create(**CLOSED)
        await box.files.make_dir("w")
        changes = asyncio.Queue()
        watcher = await box.files.watch_dir("w", changes.put_nowait, include_entry=True)
        await box.files.write("w/f", "parent")
        change = await asyncio.wait_for(changes.get(), 60)
        assert (change.name, change.entry.path) == ("f", "/home/user/w/f")
        await watcher.stop()

        children = await box.fork(count=2, timeout=120)
        script = "cat w/f; echo; cat /proc/sys/kernel/random/uuid"
        results = await asyncio.gather(*(one.commands.run(script) for one in children * 5))
        assert len({result.stdout for result in results}) == 10
        assert {result.stdout.split()[0] for result in results} == {"parent"}

        screen = []
        terminal = await box.pty.create(PtySize(rows=24, cols=80), screen.append)
        await box.pty.send_stdin(terminal.pid, b"echo $((6 * 7)); exit\n")
        await terminal.wait()
        assert b"42" in b"".join(screen)

        await box.pause(mode="filesystem")
        assert not await box.is_running()
        assert await (await box.connect()).files.read("w/f") == "parent"
        assert await box.kill()

    asyncio.run(scenario())


def test_a_commands_path_wins_over_one_that_was_copied_from_another_shell(box):
    """Harbor copies a build step's first environment into each of its commands."""
    first = box.commands.run("cat /proc/$$/environ; :", envs={"PATH": "/first:/bin"}).stdout
    copied = dict(entry.split("=", 1) for entry in first.split("\0")[:-1])
    path = box.commands.run("echo $PATH", envs=copied | {"PATH": "/next:/bin"}).stdout
    assert path.startswith("/next:") and "/first" not in path
