"""A daemon in the foreground, and what it holds."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

from harness import Ramet, eventually, is_alive, status_bytes


class Daemon:
    def __init__(self, ramet, binary=None, environment=None):
        self.ramet = ramet
        self.server = Ramet(binary or ramet.binary, ramet.home, ramet.env["XDG_CACHE_HOME"])
        self.server.env |= environment or {}
        self.process = None

    def launch(self):
        with (self.ramet.home / "serve.log").open("a") as log:
            self.process = self.server.start("serve", stdout=subprocess.DEVNULL, stderr=log)

    def start(self):
        def answers():
            assert self.process.poll() is None, self.log()
            return self.ramet.daemon_pid()

        self.launch()
        eventually(answers, "the daemon", 300)

    def kill(self):
        assert self.process.poll() is None, self.log()
        self.process.kill()
        self.process.wait()

    def log(self):
        return (self.ramet.home / "serve.log").read_text()[-4000:]

    def resident_bytes(self):
        return status_bytes(self.process.pid, "RssAnon")

    def stored(self):
        folders = ("packs", "layers", "manifests")
        return {f"{name}/{one}" for name in folders for one in os.listdir(self.ramet.home / name)}

    def strays(self):
        """Processes of its home that are neither its children nor a listed sandbox's."""
        found = self.ramet.processes() - {self.process.pid}
        found -= {one["vmm_pid"] for one in self.ramet.json("ls")}
        for pid in list(found):
            with suppress(OSError):
                if f"\nPPid:\t{self.process.pid}\n" in Path(f"/proc/{pid}/status").read_text():
                    found.remove(pid)
        return set(filter(is_alive, found))
