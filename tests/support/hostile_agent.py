"""A guest's agent that has been taken over. faulty_qemu.py puts it between the host and the guest.

It passes all on until the file "mood.json" exists, which holds {"how", "ops", "seed"}. Then the
method of Agent that `how` names gets each request with one of those ops. The size of the file
"asked" counts them.
"""

import json
import os
import random
import select
import struct
import time

from protocol import (
    MAX_PAYLOAD,
    OP_CHAINED,
    OP_CLOSE_STDIN,
    OP_CURSOR,
    OP_FREEZE,
    OP_HOOKS,
    OP_LIST,
    OP_NOTE,
    OP_READ,
    OP_RELEASE,
    OP_START,
    OP_USAGE,
    REPLY_ERROR,
    REPLY_OK,
    REPLY_SKIPPED,
    first_frame,
    frame,
    sized,
    text,
    u32,
    u64,
)

CHUNK = 120 * 1024
FINDINGS = 8
HISTORY_READ_BYTES = 2048 + 256

NASTY = (
    b"",
    b"a",
    b"/",
    b"../..",
    b"=",
    b"%s%n",
    b"\x1b]0;title\a",
    b"a\nb\r",
    b"\xff\xc0\xe2\x82",
)
EDGES = (0, 1, 2**31 - 1, 2**31, 2**32 - 1, 2**63 - 1, 2**63, 2**64 - 1)
RESPONSES = (
    b"+HTTP/1.1 200 OK\r\nContent-Length: 2\r\nX: y\r\n\r\nab",
    b"+HTTP/1.1 100 On\r\n\r\nHTTP/1.1 204 None\r\n\r\n",
    b"+HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n\r\n",
    b"+HTTP/1.1 101 Up\r\nUpgrade: websocket\r\n\r\n",
)


class Agent:
    def __init__(self, folder, host, guest):
        self.folder, self.host, self.guest = folder, host, guest
        self.mood = None
        self.random = random.Random()
        self.stalled = False
        self.helper = b""  # the request that started the last command
        self.forged = {}  # what to put in place of the guest's replies, by id

    def send(self, data):
        if not self.stalled:
            self.host.sendall(data)

    def pour(self, data):
        """Until the host hangs up."""
        while True:
            self.send(data * (2**20 // len(data)))

    def on_request(self, request):
        op, number = struct.unpack(">BI", request[:5])
        op &= ~OP_CHAINED
        path = self.folder / "mood.json"
        mood = json.loads(path.read_text()) if path.exists() else None
        if mood != self.mood:
            self.mood = mood
            self.random.seed(mood and mood["seed"])
        if op == OP_START:
            self.helper = request
        if mood and op in mood["ops"]:
            with (self.folder / "asked").open("ab") as asked:
                asked.write(b".")
            getattr(self, mood["how"])(op, number, request)
        else:
            self.guest.sendall(request)

    # Frames that break the protocol.

    def garbage(self, op, number, request):
        self.pour(self.random.randbytes(4096))

    def huge(self, op, number, request):
        self.send(bytes([REPLY_OK]) + u32(number) + u32(2**31))
        self.pour(b"a")

    def no_trailer(self, op, number, request):
        self.send(frame(REPLY_OK, number, b"text")[:-1] + b"?")

    def unasked_small(self, op, number, request):
        self.pour(frame(REPLY_OK, 0))

    def unasked_large(self, op, number, request):
        self.pour(frame(REPLY_OK, 0, bytes(MAX_PAYLOAD)))

    def padding(self, op, number, request):
        self.pour(b"\0")

    # Frames that come late, or never.

    def silent(self, op, number, request):
        pass

    def half_a_frame(self, op, number, request):
        self.send(frame(REPLY_OK, number, bytes(MAX_PAYLOAD))[: MAX_PAYLOAD // 2])
        self.stalled = True

    def deaf(self, op, number, request):
        hangup = select.poll()
        hangup.register(self.host, select.POLLRDHUP)
        hangup.poll()

    def dribble(self, op, number, request):
        """Passes the request on, and gives the true answer a byte at a time."""
        self.guest.sendall(request)
        self.forged[number] = None

    def late(self, op, number, request):
        """Holds a chained request up, as a suspension of the VMM would."""
        time.sleep(self.mood["seed"] if request[0] & OP_CHAINED else 0)
        self.guest.sendall(request)

    def late_skip(self, op, number, request):
        """Takes its time to skip a chained request, and as long again over the repeated one."""
        time.sleep(self.mood["seed"])
        if request[0] & OP_CHAINED:
            self.send(frame(REPLY_SKIPPED, number))
        else:
            self.guest.sendall(request)

    # Frames with anything in them.

    def number(self):
        return self.random.choice((*EDGES, self.random.randrange(9), time.time_ns() // 10**6))

    def text(self):
        return text(self.random.choice(NASTY) * self.random.choice((1, 1, 1, 1, 3000)))

    def several(self, make):
        return [make() for _ in range(self.random.choice((0, 1, 1, 1, 2, 30)))]

    def texts(self):
        items = self.several(self.text)
        return u32(len(items)) + b"".join(items)

    def fields(self, shape):
        """4 and 8 are numbers of that width, t a text and T a list of them."""
        makers = {
            "4": lambda: u32(self.number()),
            "8": lambda: u64(self.number()),
            "t": self.text,
            "T": self.texts,
        }
        return b"".join(makers[letter]() for letter in shape)

    def repeated(self, shape):
        return b"".join(self.several(lambda: self.fields(shape)))

    def damaged(self, data):
        at = self.random.randrange(len(data) + 1)
        noise = self.random.randbytes(self.random.choice((1, 4, 64)))
        return self.random.choice(
            (*[data] * 12, data[:at], data[:at] + noise + data[at + len(noise) :], noise)
        )

    def findings(self):
        def finding():
            keys_and_outcome = bytes([self.random.randrange(256), self.random.randrange(4)])
            return self.text() + keys_and_outcome + self.text()

        return bytes([FINDINGS]) + b"".join(finding() for _ in range(FINDINGS))

    def process(self):
        return self.fields("4t") + sized(
            bytes(self.several(lambda: self.random.randrange(FINDINGS)))
        )

    def helper_output(self):
        entry = "t448tt8488tt"
        if text(b"bridge") in self.helper:
            return self.random.choice(RESPONSES)
        if text(b"read") in self.helper:
            return frame(2, 0, b"\1" + self.fields("888")) + b"contents"
        shape = "4t" + entry if text(b"watch") in self.helper else entry
        return b"".join(self.several(lambda: frame(1, 0, self.damaged(self.fields(shape)))))

    def output(self, request, data, errors=b"", end=0, status=0):
        offsets = struct.unpack(">QQ", request[25:41])
        streams = zip(offsets, (data[:CHUNK], errors[:CHUNK]), strict=True)
        chunks = (u64(at) + sized(chunk) + u64(at + len(chunk)) for at, chunk in streams)
        return b"".join(chunks) + u32(end) + u32(status) + u32(0)

    def payload(self, op, request):
        if op == OP_READ:
            end = self.random.choice((0, 1, 1, 1, 1, self.number()))
            status = self.random.choice((0, 0, 0, self.number(), self.random.randrange(30) << 8))
            return self.output(
                request, self.damaged(self.helper_output()), self.text(), end, status
            )
        if op == OP_FREEZE:
            return self.findings() + self.fields("4") + b"".join(self.several(self.process))
        lists = {OP_HOOKS: "t", OP_LIST: "4tT", OP_USAGE: "8888888"}
        if op in lists:
            return self.repeated(lists[op])
        return self.fields({OP_START: "4", OP_NOTE: "tT", OP_CURSOR: "8"}.get(op, ""))

    def nonsense(self, op, number, request):
        """Mostly of the right type and shape, so that the host reads on."""
        # These may come after their call has ended, and must not move the next one's draws.
        if op in (OP_RELEASE, OP_CLOSE_STDIN):
            self.send(frame(REPLY_OK, number))
            return
        # The history's polls come at any time, so the draws are put back after them.
        state = self.random.getstate()
        kind = self.random.choice((*[REPLY_OK] * 16, REPLY_ERROR, self.random.randrange(1, 256)))
        error = u32(self.random.randrange(30)) + self.text()
        payload = error if kind == REPLY_ERROR else self.payload(op, request)
        self.send(frame(kind, number, self.damaged(payload)))
        if op == OP_READ and request[41:45] == u32(HISTORY_READ_BYTES):
            self.random.setstate(state)

    def forge(self, op, number, request):
        """Lets the guest obey, and replaces its answer."""
        self.guest.sendall(request)
        more = u32(1) + text(b"\x1b") + sized(bytes(range(FINDINGS)) * 2)
        self.forged[number] = self.payload(op, request) + more * 9000

    def endless(self, op, number, request):
        """Each command starts, and writes directory entries for ever."""
        name = text(b"a" * 1000)
        entry = frame(1, 0, name + bytes(16) + name * 2 + bytes(28) + name * 2)
        output = self.output(request, entry * (CHUNK // len(entry))) if op == OP_READ else u64(7)
        self.send(frame(REPLY_OK, number, output))

    def on_replies(self, data):
        """Returns what is left of a frame that is not whole yet."""
        while self.forged and (reply := first_frame(data)):
            data = data[len(reply) :]
            number = struct.unpack(">I", reply[1:5])[0]
            if number not in self.forged:
                self.send(reply)
            elif (payload := self.forged.pop(number)) is not None:
                self.send(frame(REPLY_OK, number, payload))
            else:
                for at in range(len(reply)):
                    self.send(reply[at : at + 1])
                    os.sched_yield()
        if self.forged:
            return data
        self.send(data)
        return b""


def relay(folder, host, guest):
    """Returns True when the host has gone, and False when the guest has."""
    agent = Agent(folder, host, guest)
    requests = replies = b""
    while True:
        for side in select.select([host, guest], [], [])[0]:
            try:
                if not (data := side.recv(1 << 18)):
                    return side is host
                if side is guest:
                    replies = agent.on_replies(replies + data)
                    continue
                requests = (requests + data).lstrip(b"\0")
                while request := first_frame(requests):
                    requests = requests[len(request) :]
                    agent.on_request(request)
            except ConnectionError:
                return side is host
