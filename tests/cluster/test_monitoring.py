"""Stats and webhooks cover the sandboxes of all nodes, through any node."""

import json
import subprocess
from contextlib import contextmanager

import pytest
from clusters import HUB
from harness import USER, eventually

RECEIVER = f"""
from http.server import BaseHTTPRequestHandler, HTTPServer
import socket
socket.getfqdn = lambda _: "hub"
class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        print(self.rfile.read(int(self.headers["content-length"])).decode(), flush=True)
        self.send_response(204)
        self.end_headers()
server = HTTPServer(("{HUB}", 8099), Handler)
print("ready", flush=True)
server.serve_forever()
"""


@contextmanager
def receiving(site):
    argv = [*site.hub.prefix, "/usr/bin/python3", "-c", RECEIVER]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, cwd="/", **USER) as receiver:
        try:
            assert receiver.stdout.readline() == b"ready\n"
            yield receiver
        finally:
            receiver.terminate()


@pytest.mark.shard(2)
def test_a_sandbox_that_moves_keeps_its_totals_and_each_event_arrives_once(nodes, site):
    a, b, c = nodes
    with receiving(site) as receiver:
        c("webhook", "create", "all", f"http://{HUB}:8099/")
        box = a.create("--label", "watched=yes")
        a.sh(box, "true")
        answer = c.json("stats", "--no-stream", "--label", "watched")
        (before,) = answer["sandboxes"]
        assert before["node"] == a.name and before["host_memory"]["private_bytes"] > 0
        assert sorted(host["node"] for host in answer["hosts"]) == [a.name, b.name, c.name]

        a("node", "drain")
        after = b.http("GET", f"/ramet/v1/sandboxes/{box}/stats")[1]
        assert after["node"] != a.name
        assert after["totals"]["cpu_seconds"] > before["totals"]["cpu_seconds"]
        assert after["totals"]["peak_memory_bytes"] >= before["totals"]["peak_memory_bytes"]
        b("rm", box)
        eventually(lambda: a.json("webhook", "ls")[0]["ramet"]["delivered"] >= 4, "the deliveries")
        b("webhook", "rm", "all")
        receiver.terminate()
        events = sorted(map(json.loads, receiver.stdout), key=lambda event: event["timestamp"])

    assert [event["event_label"] for event in events] == ["create", "pause", "resume", "kill"]
    listed = c.http("GET", f"/events/sandboxes/{box}?orderAsc=true")[1]
    assert [one["id"] for one in listed] == [event["id"] for event in events]
