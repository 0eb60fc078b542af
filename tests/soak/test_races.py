"""Meetings that the soak only has by chance, each held open by a delayed system call."""

import json
import os
import signal
from contextlib import contextmanager, suppress
from pathlib import Path

from harness import NO_POOL, eventually, injecting

NUMBERS = {"fsync": 74, "memfd_create": 319}


@contextmanager
def held_at(ramet, call, *arguments):
    """Yields a client whose request the daemon is stuck in until the block ends."""
    pid = ramet.daemon_pid()

    def arrived():
        with suppress(OSError):
            calls = (task.read_text() for task in Path(f"/proc/{pid}/task").glob("*/syscall"))
            return any(one.startswith(f"{NUMBERS[call]} ") for one in calls)

    with injecting(pid, call, "delay_enter=600s"):
        client = ramet.start(*arguments)
        eventually(arrived, call)
        yield client


def begin_removal(ramet, sandbox):
    client = ramet.start("rm", sandbox)
    eventually(lambda: sandbox not in ramet("ls", "-q"), "it to be unlisted")
    return client


def test_a_sandbox_that_was_seen_to_be_gone_stays_gone_after_a_crash(new_home):
    ramet = new_home().configure(NO_POOL)  # it counts the VMMs
    removed, kept = ramet("create"), ramet("create")
    pid = ramet.daemon_pid()
    with held_at(ramet, "fsync", "pause", removed) as pause:
        removal = begin_removal(ramet, removed)
        os.kill(pid, signal.SIGKILL)
    pause.communicate()
    removal.communicate()
    assert ramet("ls", "-q") == kept
    assert len(ramet.processes()) == 2


def test_a_resume_that_a_removal_overtakes_says_that_it_is_gone(ramet, sandbox):
    ramet("pause", sandbox)
    with held_at(ramet, "memfd_create", "--json", "resume", sandbox) as resume:
        removal = begin_removal(ramet, sandbox)
    assert json.loads(resume.communicate()[0])["error"]["code"] == "not_found"
    removal.communicate()
    assert removal.returncode == 0
