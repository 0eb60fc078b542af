"""The seed fixes each client's dice and the delay of each kill, but not how threads interleave."""

import random
import sys
import time
from contextlib import contextmanager

from harness import IDLE_THREADS, eventually, status_bytes
from workload import Workload

MIB = 1 << 20
AUDIT_EVERY = 250
# What malloc keeps of freed memory. A leak of 32 KiB a call would pass it in the full run.
KEPT_BYTES = 64 * MIB


@contextmanager
def pooling(ramet):
    ramet("pool", "set", "base", "2")
    yield
    ramet("pool", "set", "base", "0")


def test_many_sandboxes_at_once_and_then_racing_clients(daemon, sizes, pytestconfig):
    ramet = daemon.ramet
    ramet("run", "--", "true")
    ramet("gc")
    stored, resident = daemon.stored(), daemon.resident_bytes()
    sanitized = bool(pytestconfig.getoption("thread_sanitizer"))  # with a thread of its own

    with ramet.leaving_nothing(IDLE_THREADS + sanitized), pooling(ramet):
        work = Workload(ramet, sizes.population)
        work.create(work.seed)
        work.fork(*work.sandboxes.values(), sizes.sandboxes - 1)
        work.visit()
        assert not work.faults, "\n".join(work.faults)
        pids = [one["vmm_pid"] for one in ramet.json("ls")]
        assert len(set(pids)) == sizes.sandboxes
        private = sum(status_bytes(pid, "RssAnon") for pid in pids)
        print(f"{len(pids)} sandboxes at once have {private // MIB} MiB of private memory")
        for sandbox in list(work.sandboxes.values())[sizes.population :]:
            work.remove(sandbox)

        for done in range(0, sizes.operations, AUDIT_EVERY):
            count = min(AUDIT_EVERY, sizes.operations - done)
            with work.clients(sizes.clients, f"{sizes.seed} {done}", count):
                pass
            work.audit()
        work.visit(everything=True)
        print(work.summary(), *work.faults, sep="\n")

    eventually(lambda: daemon.stored() == stored, "the store to be as it was")
    if not sanitized:  # whose shadow memory only grows
        eventually(lambda: daemon.resident_bytes() < resident + KEPT_BYTES, "memory to be freed")
    print(f"the daemon had {resident // MIB} MiB, and has {daemon.resident_bytes() // MIB} MiB")
    assert not work.faults


def test_a_daemon_that_is_killed_at_random_moments(daemon, sizes):
    ramet = daemon.ramet
    dice = random.Random(sizes.seed)
    ramet("run", "--", "true")
    ramet("gc")
    stored = daemon.stored()
    work = Workload(ramet, min(sizes.population, 8))
    work.create(work.seed)

    with pooling(ramet):
        for number in range(sizes.kills):
            with work.clients(sizes.clients, f"{sizes.seed} {number}", sys.maxsize):
                time.sleep(dice.uniform(0, 3))
                work.killed.set()
                daemon.kill()
            work.killed.clear()
            if number % 4 == 3:  # and once more, as it adopts
                daemon.launch()
                time.sleep(dice.uniform(0, 0.3))
                daemon.kill()
            daemon.start()
            work.audit()
            work.visit()
            eventually(lambda: not daemon.strays(), f"strays to be reaped after kill {number}", 20)
        work.visit(everything=True)
    print(work.summary(), *work.faults, sep="\n")
    assert not work.faults

    ramet("rm", *work.sandboxes)
    ramet("snapshot", "rm", work.seed.name, *work.snapshots)
    eventually(lambda: ramet.processes() == {daemon.process.pid}, "all VMMs to end")
    eventually(lambda: not any((ramet.home / "sandboxes").iterdir()), "their folders to go")
    eventually(lambda: daemon.stored() == stored, "the store to be as it was")
