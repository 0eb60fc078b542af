"""Synced writes under TTLs, hooks, reboots, killed VMMs, and a host that is short of everything.

Each client has one sandbox, so the model is simple: a write that was acknowledged as synced is in
every later read, and nothing but the client's own removal makes a sandbox go away.
"""

import os
import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from harness import NO_POOL, add_hook, eventually, fill_disk, give_to_user, on_small_disk
from model import lost_writes

MIB = 1 << 20
CLIENTS = 3
SETTINGS = f"""{NO_POOL}[limits]
max_memory = 1100M
min_free_memory = 160M
min_free_disk = 120M
hook_timeout = 2s
[store]
min_free = 150M
"""
WEIGHTS = {"grow": 4, "kill": 2, "reboot": 1, "expire": 2, "hook": 2, "pause": 2, "squeeze": 2}


class Client:
    def __init__(self, ramet, dice):
        self.ramet, self.dice = ramet, dice
        self.sandbox = eventually(self.create, "room for a sandbox", 300)
        self.synced = []
        self.tally = Counter()

    def create(self):
        return (
            self.ramet.run("create", "--on-ttl", "pause", "--memory", "512M")
            .stdout.decode()
            .strip()
        )

    def shell(self, script, user="user"):
        return self.ramet.run("exec", self.sandbox, "-u", user, "--shell", script)

    def try_writing(self):
        """Makes the sandbox run, if it can now, and returns all marks after adding one."""
        found = self.ramet.inspect(self.sandbox)
        if found["state"] == "failed":
            self.ramet.run("resume", self.sandbox, "--boot-disk")
        elif found["state"] == "paused":
            self.ramet.run("resume", self.sandbox)
        mark = str(self.dice.getrandbits(64))
        result = self.shell(f"echo {mark} >>marks && sync && cat marks")
        if result.returncode != 0:
            self.tally["refused"] += 1
            return None
        self.synced.append(mark)
        return result.stdout.decode().split()

    def check(self):
        marks = eventually(self.try_writing, f"{self.sandbox} to run", 600)
        assert not lost_writes(self.synced, marks), self.sandbox

    def grow(self):
        self.shell(f"head -c {self.dice.randint(100, 200)}M /dev/zero | tr '\\0' x >/dev/shm/grown")

    def kill(self):
        with self.ramet.start("exec", self.sandbox, "--shell", "yes | head -c 20M >junk; sync"):
            time.sleep(self.dice.random())
            if pid := self.ramet.inspect(self.sandbox)["vmm_pid"]:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)

    def reboot(self):
        self.shell("echo b >/proc/sysrq-trigger", "root")

    def expire(self):
        def ended():
            found = self.ramet.inspect(self.sandbox)
            return found["state"] != "running" or found["waiting"]

        if self.ramet.run("ttl", self.sandbox, "1s").returncode == 0:
            eventually(ended, "the TTL to end", 120)
            eventually(lambda: self.ramet.run("ttl", self.sandbox, "0").returncode == 0, "no TTL")

    def hook(self):
        with suppress(AssertionError):  # it may have to wait for longer than a request does
            script = self.dice.choice(["exit 1", "sleep 600", "true"])
            add_hook(self.ramet, self.sandbox, "before-capture", script)

    def pause(self):
        self.ramet.run("pause", self.sandbox, *self.dice.choice([(), ("--disk-only",)]))

    def squeeze(self):
        """Another program takes the disk for a while, as the guest writes."""
        ballast = fill_disk(self.ramet, leave=100 * MIB, name=f"ballast-{self.sandbox}")
        flood = "dd if=/dev/zero of=junk bs=1M count=60 oflag=direct; rm junk"
        with self.ramet.start("exec", self.sandbox, "--shell", flood) as writer:
            time.sleep(self.dice.uniform(2, 5))
            ballast.unlink()
            writer.communicate()

    def run(self, number, steps):
        """The clients share out the kinds first, so that even a short run has each."""
        kinds = list(WEIGHTS)[number::CLIENTS]
        kinds += self.dice.choices(list(WEIGHTS), list(WEIGHTS.values()), k=steps)
        for kind in kinds[:steps]:
            self.check()
            self.tally[kind] += 1
            getattr(self, kind)()
        self.check()
        self.ramet("rm", self.sandbox)  # the others may be waiting for its memory
        return self.tally


def test_no_synced_write_is_lost(daemon, sizes):
    daemon.ramet("shutdown")
    daemon.server.configure(SETTINGS)
    give_to_user(daemon.server.home)
    with on_small_disk(daemon.server, 1500 * MIB, client=daemon.ramet.binary) as ramet:
        clients = [Client(ramet, random.Random(f"{sizes.seed} {n}")) for n in range(CLIENTS)]
        with ThreadPoolExecutor(CLIENTS) as pool:
            tallies = list(
                pool.map(Client.run, clients, range(CLIENTS), [sizes.hardships] * CLIENTS)
            )
        metrics = ramet.http("GET", "/metrics")[1].decode().splitlines()
        print(
            sum(tallies, Counter()), *(one for one in metrics if 'type="sandbox' in one), sep="\n"
        )
        assert ramet("ls", "-q") == ""
