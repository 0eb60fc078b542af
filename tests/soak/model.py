"""What the daemon has acknowledged, and so which answers a race can and cannot explain."""

import itertools
import math
from dataclasses import dataclass, field

now = itertools.count(1).__next__

DONE = "done"
LOST = "lost"  # with its daemon, so it may or may not have taken effect
GONE = "gone"
PAUSED = "paused"
CUT = "cut"  # a command's stream, by a pause that a resume has since undone
FAILED = "failed"


@dataclass
class Call:
    kind: str
    began: float = field(default_factory=now)
    ended: float = math.inf
    outcome: str = LOST
    detail: str = ""

    def end(self, outcome, detail=""):
        self.outcome, self.detail, self.ended = outcome, detail, now()


@dataclass
class Contents:
    """Each command appends a mark to a file. `marks` must be there, and only `writers` wrote."""

    marks: set = field(default_factory=set)
    writers: frozenset = frozenset()
    server: int | None = None  # the pid of a background command that must still be running

    def copy(self):
        return Contents(set(self.marks), self.writers, self.server)


@dataclass
class Subject:
    """A sandbox or a snapshot, with the calls on it since its state was last seen."""

    name: str
    contents: Contents
    token: str = ""
    calls: list = field(default_factory=list)

    def begin(self, kind):
        self.calls.append(call := Call(kind))
        return call

    def seen(self, state):
        self.calls = [Call("pause", 0, 0, DONE)] if state == "paused" else []

    def effective(self, kind):
        return [call for call in self.calls if call.kind == kind and call.outcome in (DONE, LOST)]

    def may_follow(self, kind, undoer, during):
        """Whether a call of this kind may have been in force at some moment of `during`."""
        undone = [call for call in self.effective(undoer) if call.outcome == DONE]
        return any(
            call is not during
            and call.began < during.ended
            and not any(call.ended < one.began and one.ended < during.began for one in undone)
            for call in self.effective(kind)
        )

    def states(self, during):
        def surely(kind):
            done = (call for call in self.effective(kind) if call.outcome == DONE)
            return any(call.ended < during.began for call in done)

        if surely("remove"):
            return {"gone"}
        possible = {
            "gone": self.may_follow("remove", None, during),
            "paused": self.may_follow("pause", "resume", during),
            "running": not surely("pause") or self.may_follow("resume", "pause", during),
        }
        return {state for state, may in possible.items() if may}

    def explains(self, call):
        if call.outcome == CUT:
            pauses = self.effective("pause")
            return any(one.began < call.ended and call.began < one.ended for one in pauses)
        either = {"running", "paused"}
        needs = {
            DONE: {"running"} if call.kind in ("exec", "pause") else either,
            LOST: either | {"gone"},
            GONE: {"gone"},
            PAUSED: {"paused"} if call.kind in ("exec", "pause") else set(),
            FAILED: set(),
        }
        return bool(needs[call.outcome] & self.states(call))

    def unexplained(self):
        return [f"{self.name}: {call}" for call in self.calls if not self.explains(call)]


def lost_writes(synced, read):
    """The acknowledged marks that are missing from what was read, or are out of order there."""
    remaining = iter(read)
    return [mark for mark in synced if mark not in remaining]
