"""What the official client never sends: batches, and strings that are not Unicode."""

import json
import subprocess
from contextlib import contextmanager

import pytest


class Wire:
    def __init__(self, server):
        self.server = server

    def write(self, message):
        line = message if isinstance(message, bytes) else json.dumps(message).encode()
        self.server.stdin.write(line + b"\n")
        self.server.stdin.flush()

    def ask(self, message):
        self.write(message)
        return json.loads(self.server.stdout.readline())


def request(number, method, **params):
    return {"jsonrpc": "2.0", "method": method, "params": params, "id": number}


def call(number, tool, **arguments):
    return request(number, "tools/call", name=tool, arguments=arguments)


@contextmanager
def speaking(served, revision):
    with served.start("mcp", "--network=none", stdin=subprocess.PIPE) as server:
        wire = Wire(server)
        agreed = wire.ask(request(0, "initialize", protocolVersion=revision))
        assert agreed["result"]["protocolVersion"] == revision
        yield wire
        server.stdin.close()
        assert server.stdout.read() == b""


def codes(answers):
    return {one["id"]: one.get("error", {}).get("code") for one in answers}


def test_text_that_is_not_unicode_is_refused_under_its_id(served):
    with speaking(served, "2025-11-25") as wire:
        for half in ("\ud83d", "\ude00 and more", "\ud83d\ud83d"):
            answer = wire.ask(call("é", "sandbox_run", command=f"echo {half}"))
            assert answer["id"] == "é"
            assert "half of a surrogate pair" in answer["error"]["message"]
        latin = json.dumps(call(7, "sandbox_run", command="é"), ensure_ascii=False).encode("latin1")
        assert codes([wire.ask(latin)]) == {7: -32700}
        whole = wire.ask(call(8, "sandbox_remove", sandbox_id="\U0001f600"))
        assert "no sandbox '\U0001f600'" in whole["result"]["content"][0]["text"]


def test_a_batch_gets_one_array_of_answers(served):
    notice = {"jsonrpc": "2.0", "method": "notifications/initialized"}
    with speaking(served, "2025-03-26") as wire:
        wire.write([notice, notice])
        batch = [call(1, "sandbox_run", command="echo a"), notice, call(2, "sandbox_list")]
        answers = wire.ask([*batch, request(3, "x"), request(4, "initialize"), 5])
        assert codes(answers) == {1: None, 2: None, 3: -32601, 4: -32600, None: -32600}
        assert answers[-1]["result"]["structuredContent"]["stdout"] == "a\n"

        cancel = notice | {"method": "notifications/cancelled", "params": {"requestId": 1}}
        slow = call(1, "sandbox_run", command="sleep 999")
        assert codes(wire.ask([slow, request(2, "ping"), cancel])) == {2: None}

        halved = [request(1, "ping"), notice, call(2, "sandbox_run", command="\ud83d")]
        assert codes(wire.ask(halved)) == {1: -32700, 2: -32700}
        many = [request(number, "ping") for number in range(257)]
        assert codes(wire.ask(many)) == dict.fromkeys(range(257), -32600)
        assert codes(wire.ask(many[:256])) == dict.fromkeys(range(256))
        assert codes([wire.ask([])]) == {None: -32600}


@pytest.mark.parametrize("revision", ["2024-11-05", "2025-06-18"])
def test_other_revisions_have_no_batches(served, revision):
    with speaking(served, revision) as wire:
        assert "only revision 2025-03-26" in wire.ask([request(1, "ping")])["error"]["message"]
