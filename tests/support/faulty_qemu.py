#!/usr/bin/python3
"""Stands in for QEMU, so that faults need no switch in the product.

The folder $FAULTS holds plan.json:
  pin     true gives every VM the same generation id
  exit    a message to fail with at once
  replace [OPTION, VALUE] gives that option another value
  agents  a rule for each of the next restored VMs, applied to the host's requests with one op:
          skip (a request that changes nothing takes its place), drop (never answer),
          break (the agent gets nonsense),
          hold (delay the answer until the file "release" exists),
          before, after (slip a command in around it),
          hostile (hostile_agent.py takes the agent's place)
"""

import json
import os
import re
import select
import socket
import struct
import sys
import time
from pathlib import Path

from protocol import OP_CHAINED, OP_LIST, OP_START, first_frame, frame, start_payload

FOLDER = Path(os.environ["FAULTS"])


def start_frame(argv):
    return frame(OP_START, 0, start_payload(os.urandom(8), "", "", argv))


def apply(rule, request, host, guest):
    kind, number = struct.unpack(">BI", request[:5])
    action = rule["action"] if kind & ~OP_CHAINED == rule["op"] else None
    if action == "skip":
        guest.sendall(frame(OP_LIST | kind & OP_CHAINED, number))
    elif action == "break":
        guest.sendall(frame(kind, number, b"\xff"))
    elif action == "before":
        guest.sendall(start_frame(rule["argv"]) + request)
    elif action == "after":
        guest.sendall(request + start_frame(rule["argv"]))
    elif action != "drop":
        guest.sendall(request)
    if action == "hold":
        select.select([guest], [], [])
        (FOLDER / "holding").touch()
        while not (FOLDER / "release").exists():
            time.sleep(0.01)


def relay(rule, host, guest):
    """Returns True when the host has gone, and False when the guest has."""
    if rule["action"] == "hostile":
        import hostile_agent

        return hostile_agent.relay(FOLDER, host, guest)
    pending = b""
    while True:
        for side in select.select([host, guest], [], [])[0]:
            try:
                data = side.recv(1 << 16)
                if data and side is guest:
                    host.sendall(data)
                    continue
            except ConnectionError:
                return side is host or bool(data)
            if not data:
                return side is host
            pending = (pending + data).lstrip(b"\0")
            while request := first_frame(pending):
                apply(rule, request, host, guest)
                pending = pending[len(request) :]


def interpose(rule, fd):
    outer = socket.socket(fileno=os.dup(fd))
    inner = socket.socket(socket.AF_UNIX)
    inner.bind("")
    inner.listen()
    guest = socket.socket(socket.AF_UNIX)
    guest.connect(inner.getsockname())
    os.dup2(inner.fileno(), fd)
    if os.fork() != 0:
        return
    keep = (outer.fileno(), guest.fileno())
    for other in map(int, os.listdir("/proc/self/fd")):
        if other > 2 and other not in keep:
            os.closerange(other, other + 1)
    outer.setblocking(True)
    # Like QEMU, it takes the next daemon's connection when one has died.
    while outer in select.select([outer, guest], [], [])[0] or guest.recv(1 << 16):
        if select.select([outer], [], [], 0)[0] and not relay(rule, outer.accept()[0], guest):
            break
    os._exit(0)


def claim(rules):
    for index, rule in enumerate(rules):
        try:
            (FOLDER / f"taken-{index}").touch(exist_ok=False)
            return rule
        except FileExistsError:
            pass
    return None


def main():
    plan = json.loads((FOLDER / "plan.json").read_text())
    argv = sys.argv[1:]
    if plan.get("exit") and "--version" not in argv:
        (FOLDER / "exited").touch()
        sys.exit(plan["exit"])
    if plan.get("pin"):
        pinned = "guid=11111111-2222-4333-8444-555555555555"
        argv = [re.sub(r"guid=[-0-9a-f]+", pinned, word) for word in argv]
    if "replace" in plan and plan["replace"][0] in argv:
        argv[argv.index(plan["replace"][0]) + 1] = plan["replace"][1]
    if "-incoming" in argv and (rule := claim(plan.get("agents", []))):
        interpose(rule, int(re.search(r"id=agent,fd=(\d+)", " ".join(argv))[1]))
    os.execvp("qemu-system-x86_64", ["qemu-system-x86_64", *argv])


main()
