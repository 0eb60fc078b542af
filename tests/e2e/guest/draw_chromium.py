"""Draws as drawing.py describes, in one page of headless Chromium."""

import itertools
import json
import os
import sys

(their_input, commands), (replies, their_output) = os.pipe(), os.pipe()
options = ["--headless", "--no-sandbox", "--disable-gpu", "--remote-debugging-pipe"]
pipes = [(os.POSIX_SPAWN_DUP2, their_input, 3), (os.POSIX_SPAWN_DUP2, their_output, 4)]
os.posix_spawnp("chromium", ["chromium", *options, "about:blank"], os.environ, file_actions=pipes)
numbers = itertools.count(1)


def call(method, session=None, **params):
    request = {"id": next(numbers), "method": method, "params": params}
    os.write(commands, json.dumps(request | (session or {})).encode() + b"\0")
    while True:
        reply = json.loads(b"".join(iter(lambda: os.read(replies, 1), b"\0")))
        if reply.get("id") == request["id"]:
            return reply["result"]


page = call("Target.createTarget", url="about:blank")
session = call("Target.attachToTarget", flatten=True, **page)
for _ in sys.stdin:
    expression = "crypto.getRandomValues(new Uint32Array(4)).join()"
    result = call("Runtime.evaluate", session, expression=expression)["result"]
    print("getRandomValues", result["value"], sep="\t")
    print("end", flush=True)
