"""`ramet mcp`: its tools, and what a model cannot reach."""

import asyncio
import base64
import json
import shlex
import subprocess
from contextlib import closing
from http.client import HTTPConnection

import pytest
from harness import eventually
from mcp_client import connect
from unrenewable import SHARED, check_refusal

TOOLS = """sandbox_run sandbox_create sandbox_exec sandbox_fork sandbox_rollback sandbox_list
sandbox_remove sandbox_port file_read file_write file_edit workspace_diff snapshot_create
snapshot_list"""


@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_both_kinds_of_client(served, mode):
    async def scenario():
        async with connect(served, "-e", "GIVEN=1", mode=mode) as tools:
            assert (tools.client.protocol_version == "2026-07-28") == (mode == "auto")
            assert await tools.names() == TOOLS.split()
            script = "echo $GIVEN $A; cat >&2; exit 3"
            result = await tools(
                "sandbox_run", command=script, env={"A": "$(x)"}, stdin="é", cwd=None
            )
            assert (result["stdout"], result["stderr"], result["exit_code"]) == ("1 $(x)\n", "é", 3)
            path = await tools("sandbox_run", command="echo $PATH", env={"PATH": "/opt/v:/bin"})
            assert path["stdout"].startswith("/opt/v:")
            assert await tools("sandbox_list") == {"sandboxes": []}

    asyncio.run(scenario())


def test_forks_snapshots_files_and_caps(served):
    async def scenario():
        async with connect(served, "--max-output", "1K", "--max-sandboxes", "4") as tools:
            parent = await tools.create()
            binary = base64.b64encode(bytes(range(256)) * 4).decode()
            await tools("file_write", sandbox_id=parent, path="d/text", content="aé" * 500)
            await tools(
                "file_write", sandbox_id=parent, path="bin", content=binary, encoding="base64"
            )
            await tools("snapshot_create", sandbox_id=parent, name="ready")
            children = (await tools("sandbox_fork", sandbox_id=parent, count=2))["sandbox_ids"]
            assert [await tools.sh(one, "hostname") for one in children] == [
                f"{one}\n" for one in children
            ]
            assert "limit of 4" in await tools.refused("sandbox_fork", sandbox_id=parent, count=2)
            await tools("sandbox_remove", sandbox_id=parent)
            listed = (await tools("sandbox_list"))["sandboxes"]
            assert [(one["sandbox_id"], one["parent"]) for one in listed] == [
                (c, parent) for c in children
            ]

            assert [one["name"] for one in (await tools("snapshot_list"))["snapshots"]] == ["ready"]
            again = await tools.create(snapshot="ready")
            first = await tools("file_read", sandbox_id=again, path="d/text")
            rest = await tools(
                "file_read", sandbox_id=again, path="d/text", offset=first["next_offset"]
            )
            assert (first["truncated"], rest["truncated"]) == (True, False)
            assert first["content"] + rest["content"] == "aé" * 500
            read = await tools("file_read", sandbox_id=again, path="bin")
            assert (read["encoding"], read["content"]) == ("base64", binary[:1024])
            assert "not a regular file" in await tools.refused(
                "file_read", sandbox_id=again, path="/dev/zero"
            )

            flood = await tools("sandbox_exec", sandbox_id=again, command="seq 100000")
            assert flood["truncated"] and len(flood["stdout"]) < 1200
            assert flood["stdout"].startswith("1\n2\n") and flood["stdout"].endswith("\n100000\n")
            assert "587871 of 588895 bytes left out" in flood["stdout"]
            slow = await tools(
                "sandbox_exec", sandbox_id=again, command="sleep 99", timeout_seconds=1
            )
            assert slow["timed_out"]
            assert len(served.json("snapshot", "ls")) == 1

    asyncio.run(scenario())
    assert (served("ls", "-q"), served.json("snapshot", "ls")) == ("", [])


def test_a_model_is_told_of_a_refusal_and_only_the_flag_lifts_it(served):
    async def holding_keys(tools):
        parent = await tools.create()
        start = f"{shlex.join(SHARED)} >log 2>&1 & until test -s log; do sleep 0.1; done"
        await tools.sh(parent, start)
        return parent

    async def scenario():
        async with connect(served) as tools:
            parent = await holding_keys(tools)
            check_refusal(await tools.refused("sandbox_fork", sandbox_id=parent))
            check_refusal(await tools.refused("snapshot_create", sandbox_id=parent, name="a"))
        async with connect(served, "--allow-shared") as tools:
            parent = await holding_keys(tools)
            await tools.sh(parent, "sleep 999 >/dev/null 2>&1 &")
            forked = await tools("sandbox_fork", sandbox_id=parent)
            report = served.inspect(forked["sandbox_ids"][0])["reseal"]["shared"]
            assert ("sleep", "unknown") in [(one["command"], one["risk"]) for one in report]
            assert ["cryptographic risk" in line for line in forked["shared"]] == [True]
            await tools("snapshot_create", sandbox_id=parent, name="a")
            back = await tools("sandbox_rollback", sandbox_id=parent, snapshot="a")
            assert back["shared"] == forked["shared"]

    asyncio.run(scenario())


def test_a_model_reaches_only_what_is_its_own(served):
    foreign = served("create", "--name", "foreign")
    served("snapshot", "create", foreign, "theirs", "--disk-only")

    async def scenario():
        async with connect(served, "--allow", "127.0.0.1:9") as tools, connect(served) as other:
            own, closed = await tools.create(), await tools.create(network=False)
            policies = [served.inspect(one)["network"] for one in (own, closed)]
            assert [(one["mode"], one["allow"]) for one in policies] == [
                ("none", ["127.0.0.1:9"]),
                ("none", []),
            ]
            for name in (foreign, "foreign", own[:8], await other.create()):
                for tool, more in (
                    ("sandbox_exec", {"command": "true"}),
                    ("sandbox_remove", {}),
                    ("sandbox_fork", {}),
                    ("sandbox_rollback", {"snapshot": "theirs"}),
                    ("sandbox_port", {"port": 80}),
                ):
                    assert "has no sandbox" in await tools.refused(tool, sandbox_id=name, **more)
            assert await tools.sh(own, "echo control") == "control\n"
            assert len((await tools("sandbox_list"))["sandboxes"]) == 2
            assert "has no snapshot" in await tools.refused("sandbox_create", snapshot="theirs")
            back = {"sandbox_id": own, "snapshot": "theirs"}
            assert "has no snapshot" in await tools.refused("sandbox_rollback", **back)
            await tools("snapshot_create", sandbox_id=own, name="theirs")
            await tools("sandbox_rollback", **back | {"sandbox_id": closed})
            assert served.inspect(closed)["network"]["allow"] == []
            for arguments, cause in (
                ({"broker": "a"}, "no argument 'broker'"),
                ({"stage": "theirs"}, "no argument 'stage'"),
                ({"network": "public"}, "must be of type boolean"),
            ):
                assert cause in await tools.refused("sandbox_create", **arguments)
            assert "u0000" in await tools.refused("sandbox_exec", sandbox_id=own, command="a\0b")
            assert "no workspace" in await tools.refused("workspace_diff", sandbox_id=own)

    asyncio.run(scenario())
    assert served("ls", "-q") == foreign
    assert [(one["name"], one["memory"]) for one in served.json("snapshot", "ls")] == [
        ("theirs", False)
    ]
    served("snapshot", "rm", "theirs")


def test_a_port_is_forwarded_until_it_is_closed(served):
    serve = """echo hello >page; python3 -m http.server -b 127.0.0.1 8000 >/dev/null 2>&1 &
        until curl -s localhost:8000; do sleep 0.2; done"""

    async def scenario():
        async with connect(served) as tools, connect(served, "--no-ports") as closed:
            assert "sandbox_port" not in await closed.names()
            sandbox = await tools.create()
            await tools.sh(sandbox, serve)
            address = (await tools("sandbox_port", sandbox_id=sandbox, port=8000))["address"]
            assert address.startswith("127.0.0.1:")
            with closing(HTTPConnection(address)) as connection:
                connection.request("GET", "/page")
                assert connection.getresponse().read() == b"hello\n"
            close = {"sandbox_id": sandbox, "port": 8000, "close": True}
            assert await tools("sandbox_port", **close) == {"port": 8000, "address": None}
            assert served.inspect(sandbox)["ports"] == []
            assert "not forwarded" in await tools.refused("sandbox_port", **close)

    asyncio.run(scenario())


def test_progress_and_cancellation(served):
    async def scenario():
        async with connect(served) as tools:
            sandbox = await tools.create()
            reports = asyncio.Queue()

            async def on_progress(progress, total, message):
                reports.put_nowait((progress, message))

            arguments = {"sandbox_id": sandbox, "command": "echo 12345; sleep 1000"}
            call = asyncio.create_task(
                tools.client.call_tool("sandbox_exec", arguments, progress_callback=on_progress)
            )
            assert await reports.get() == (1, "running")
            while "6 bytes of output" not in (await asyncio.wait_for(reports.get(), 60))[1]:
                pass
            assert "sleep" in await tools.sh(sandbox, "ps -eo comm")
            call.cancel()
            await asyncio.to_thread(
                eventually, lambda: "sleep" not in served("ps", sandbox), "its end"
            )

    asyncio.run(scenario())


def test_bad_lines_are_answered_and_a_killed_server_leaves_no_sandbox(served):
    with served.start("mcp", "--network=none", stdin=subprocess.PIPE) as server:

        def send(line):
            server.stdin.write(line + b"\r\n\n")
            server.stdin.flush()
            return json.loads(server.stdout.readline())

        def call(tool, **arguments):
            params = {"name": tool, "arguments": arguments}
            return send(json.dumps({"id": 1, "method": "tools/call", "params": params}).encode())

        lines = (b"{", b"[]", b'{"id": 1, "method": "x"}', b'"' + b"a" * (17 << 20))
        assert [send(line)["error"]["code"] for line in lines] == [-32700, -32600, -32601, -32600]
        assert call("workspace_apply")["error"]["code"] == -32602
        call(
            "sandbox_fork",
            sandbox_id=call("sandbox_create")["result"]["structuredContent"]["sandbox_id"],
        )
        assert len(served("ls", "-q").split()) == 2
        server.kill()
    eventually(lambda: served("ls", "-q") == "", "the sandboxes to go")
    assert "needs --workspace" in served.fails("mcp", "--write-back", status=2)
    assert "No such file" in served.fails("mcp", "--workspace", "/absent")
