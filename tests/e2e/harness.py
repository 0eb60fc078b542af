"""Drives the real binary, always as an ordinary user."""

import base64
import http.client
import json
import os
import pwd
import shutil
import socket
import struct
import subprocess
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

KVM = Path("/dev/kvm")


def ordinary_user():
    """Arguments for Popen. Root runs everything as nobody, who may still use KVM."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    groups = [KVM.stat().st_gid] if KVM.exists() and KVM.stat().st_gid else []
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": groups}


USER = ordinary_user()


def give_to_user(path):
    if USER:
        subprocess.run(["chown", "-hR", f"{USER['user']}:{USER['group']}", path], check=True)
    return path


def eventually(check, what, seconds=60):
    """Polls for a state that must come. The limit only keeps a failure from hanging."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return result


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def peak_memory(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024


class Connection(http.client.HTTPConnection):
    def __init__(self, folder):
        super().__init__("ramet", timeout=120)
        self.folder = folder

    def connect(self):
        folder = os.open(self.folder, os.O_PATH)
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(self.timeout)
        self.sock.connect(f"/proc/self/fd/{folder}/daemon.sock")
        os.close(folder)


def envelope(message):
    data = json.dumps(message).encode()
    return struct.pack(">BI", 0, len(data)) + data


def unwrap(body):
    frames = []
    while body:
        flag, size = struct.unpack(">BI", body[:5])
        frames.append((flag, json.loads(body[5 : 5 + size])))
        body = body[5 + size :]
    return frames


def stdout_of(frames):
    pieces = (message.get("event", {}).get("data", {}).get("stdout", "") for _, message in frames)
    return b"".join(map(base64.b64decode, pieces))


class Ramet:
    """One RAMET_HOME and its daemon."""

    def __init__(self, binary, home, cache, **environment):
        self.binary = binary
        self.home = Path(home)
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("RAMET_")}
        if "RAMET_DEBIAN_SOURCES" in os.environ:
            inherited["RAMET_DEBIAN_SOURCES"] = os.environ["RAMET_DEBIAN_SOURCES"]
        self.env = inherited | {
            "PATH": "/usr/bin:/bin",
            "HOME": "/nonexistent",
            "RAMET_HOME": str(home),
            "XDG_CACHE_HOME": str(cache),
            **environment,
        }

    def copy_from(self, other):
        """Takes the kernel, the image and the boot snapshots of a home whose daemon is stopped."""
        self.home.mkdir(parents=True)
        folders = [other.home / name for name in ("kernels", "images")]
        subprocess.run(["cp", "-al", *folders, self.home], check=True)
        subprocess.run(["cp", "-a", other.home / "boot-snapshots", self.home], check=True)
        shutil.copy(other.home / "catalog.db", self.home)
        give_to_user(self.home)
        return self

    def start(self, *arguments, env=None, **options):
        defaults = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "cwd": "/"}
        return subprocess.Popen(
            [self.binary, *map(os.fsdecode, arguments)],
            env=self.env | (env or {}),
            **USER,
            **(defaults | {"stderr": subprocess.PIPE} | options),
        )

    def run(self, *arguments, input=None, **options):
        if input is not None:
            options["stdin"] = subprocess.PIPE
        with self.start(*arguments, **options) as process:
            try:
                out, err = process.communicate(input, timeout=480)
            finally:
                process.kill()
        return subprocess.CompletedProcess(arguments, process.returncode, out, err.decode())

    def __call__(self, *arguments, **options):
        result = self.run(*arguments, **options)
        assert result.returncode == 0, f"{arguments}: {result.stderr}{result.stdout[-2000:]}"
        return result.stdout.decode().rstrip("\n")

    def fails(self, *arguments, status=1, **options):
        result = self.run(*arguments, **options)
        assert result.returncode == status, f"{arguments}: {result.stderr}"
        return result.stderr

    def json(self, *arguments, **options):
        return json.loads(self.run("--json", *arguments, **options).stdout)

    def sh(self, sandbox, script, *flags):
        return self("exec", sandbox, *flags, "--", "bash", "-ec", script)

    def root(self, sandbox, script):
        return self.sh(sandbox, script, "--user", "root")

    def background(self, sandbox, *argv, ready="ready", user="user"):
        """Starts a command, and returns its pid once it has printed `ready`."""
        pid = self("exec", sandbox, "-d", "--user", user, "--", *argv)
        eventually(lambda: ready in self("logs", sandbox, pid), f"{ready} from {argv}")
        return pid

    def fork(self, sandbox, count=1):
        children = self("fork", sandbox, "-n", str(count)).split()
        assert len(set(children)) == count
        return children

    def inspect(self, sandbox):
        return self.json("inspect", sandbox)

    def http(self, method, path, body=None, headers=None):
        connection = Connection(self.home)
        try:
            data = json.dumps(body) if isinstance(body, dict) else body
            connection.request(method, path, data, headers or {})
            response = connection.getresponse()
            content = response.read()
            plain = response.getheader("content-type") == "application/json"
            return response.status, json.loads(content) if plain else content, response.headers
        finally:
            connection.close()

    def token(self, sandbox):
        return self.http("GET", f"/sandboxes/{sandbox}")[1]["envdAccessToken"]

    def rpc(self, sandbox, method, body, token=None, **headers):
        token = self.token(sandbox) if token is None else token
        headers |= {"e2b-sandbox-id": sandbox, "x-access-token": token}
        return self.http("POST", f"/process.Process/{method}", body, headers)[:2]

    def daemon_pid(self):
        daemon = self.json("version")["daemon"]
        return daemon and daemon["pid"]

    def processes(self):
        """Every live process that was started with this RAMET_HOME."""
        mark = b"\0RAMET_HOME=" + os.fsencode(self.home) + b"\0"
        found = set()
        for entry in Path("/proc").glob("[0-9]*"):
            try:
                if mark in b"\0" + (entry / "environ").read_bytes():
                    found.add(int(entry.name))
            except OSError:
                pass
        return found

    def leftovers(self, pid):
        """What an idle daemon holds beyond its caches."""
        folders = ("sandboxes", "ramet-scratch")
        held = []
        for fd in Path(f"/proc/{pid}/fd").iterdir():
            try:
                target = os.readlink(fd)
            except FileNotFoundError:
                continue
            held.append(target.partition(":[")[0])
        boot_folders = [name for name in held if "/boot-snapshots/" in name]
        memory = [name for name in held if "ramet-memory" in name]
        found = Counter(name for name in held if name not in boot_folders + memory)
        found.update(f"process {other}" for other in self.processes() - {pid})
        found.update(str(path) for name in folders for path in (self.home / name).iterdir())
        found["threads"] = len(os.listdir(f"/proc/{pid}/task"))
        found["memory images beyond boot snapshots"] = len(memory) - len(boot_folders)
        return found

    @contextmanager
    def leaving_nothing(self):
        """Removes every sandbox afterwards, and checks that nothing else is left of them."""
        self("ls")
        pid = self.daemon_pid()
        eventually(lambda: self.leftovers(pid)["threads"] <= 3, "the daemon to be idle")
        before = self.leftovers(pid)
        yield self
        if sandboxes := self("ls", "-q").split():
            self("rm", *sandboxes)

        def news():
            return self.leftovers(pid) - before

        deadline = time.monotonic() + 10
        while news() and time.monotonic() < deadline:
            time.sleep(0.05)
        assert not news(), news()

    def stop(self):
        self.run("shutdown", "--kill")
        eventually(lambda: not self.processes(), "all processes of the home to end")
