"""Drives the real binary, always as an ordinary user."""

import base64
import copy
import http.client
import json
import os
import pwd
import re
import shlex
import shutil
import signal
import socket
import struct
import subprocess
import time
from collections import Counter
from contextlib import closing, contextmanager
from pathlib import Path

KVM = Path("/dev/kvm")

VMM = os.environ.get("RAMET_VMM", "qemu")
VMM_VARIABLE = f"RAMET_{VMM.upper()}"
PROGRAM = os.environ.get(VMM_VARIABLE) or shutil.which({"qemu": "qemu-system-x86_64"}.get(VMM, VMM))
PASSED_ON = ("RAMET_DEBIAN_SOURCES", "RAMET_ACCEL", "RAMET_FIRECRACKER")

IDLE_THREADS = 12
THREADS_PER_VM = 2
NO_POOL = "[pool]\nready = 0\nspare_vmms = 0\n"
OFFLINE = "[builds]\nnetwork = none\n[images]\nmirror = 127.0.0.1:9\n"
NO_JAIL = "[jail]\nenabled = false\n"

# Inside tests/kvm/emulated-host.sh. PATIENCE stretches the limits that keep a failure from hanging.
EMULATED = "RAMET_TEST_EMULATED" in os.environ
PATIENCE = 8 if EMULATED else 1

READ_AT_THAW = """
import mmap, os, sys
generation = mmap.mmap(os.open("/run/ramet/generation", os.O_RDONLY), 8, prot=mmap.PROT_READ)
seen = generation[:]
print("ready", flush=True)
while generation[:] == seen:
    pass
print(open(sys.argv[1]).read())
"""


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
    """Polls for a state that must come. The limit only keeps a failure from hanging.

    The pauses grow, because polling takes the CPU from the guests that it waits for.
    """
    began = time.monotonic()
    while not (result := check()):
        waited = time.monotonic() - began
        assert waited < seconds * PATIENCE, f"gave up waiting for {what}"
        time.sleep(min(0.05 * PATIENCE + waited / 8, 0.5))
    return result


def is_alive(pid):
    try:
        states = (task.read_text() for task in Path(f"/proc/{pid}/task").glob("*/stat"))
        return any(state.rpartition(") ")[2][0] not in "ZX" for state in states)
    except OSError:
        return False


def only_links(folder):
    try:
        return {path.is_symlink() for path in folder.iterdir()} == {True}
    except OSError:
        return False


def is_suspended(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("T")


def add_hook(ramet, sandbox, event, script, name="hook", mode="755"):
    path = f"/etc/ramet/hooks/{event}.d/{name}"
    text = shlex.quote(f"#!/bin/sh\n{script}")
    ramet.root(sandbox, f"echo {text} | install -Dm{mode} /dev/stdin {path}")


def sysrq(ramet, sandbox, key):
    """Reboots (b) or powers off (o) the guest, and returns what the client is told."""
    script = f"echo {key} >/proc/sysrq-trigger; sleep 999"
    return ramet.fails("exec", sandbox, "-u", "root", "--shell", script, status=125)


def fill_disk(ramet, leave=0, name="ballast"):
    """Takes all but this much of a small disk, and returns the file that has it."""
    ballast = ramet.home / name
    size = max(shutil.disk_usage(ramet.home).free - leave, 0)
    script = f'head -c {size} /dev/zero >"$0"'
    subprocess.run(["sh", "-c", script, ballast], capture_output=True, **USER)
    return ballast


def kill_daemon(ramet):
    pid = ramet.daemon_pid()
    os.kill(pid, signal.SIGKILL)
    eventually(lambda: not is_alive(pid), "the daemon to die")


@contextmanager
def serving(ramet, address, *options):
    """Runs the daemon in the foreground, and yields the URL that it says it listens on."""
    with ramet.start("serve", "--listen", address, *options) as daemon:
        try:
            lines = (line.decode() for line in daemon.stderr)
            url = next(line for line in lines if "listening on" in line).split()[-1]
            next(line for line in lines if "is serving" in line)
            yield url
        finally:
            daemon.terminate()
        assert daemon.wait() == 0


@contextmanager
def in_own_mounts(ramet, script, client=None):
    """Runs the daemon after `script`, in a mount namespace of its own, and yields its client."""
    command = ["unshare", "-rm", "sh", "-ec", f'{script}\nexec "$0" serve', ramet.binary]
    with subprocess.Popen(command, env=ramet.env, cwd="/", **USER) as daemon:
        inside = Path(f"/proc/{daemon.pid}/root{ramet.home}")
        client = Ramet(client or ramet.binary, inside, ramet.env["XDG_CACHE_HOME"])
        try:
            eventually(lambda: daemon.poll() is not None or client.daemon_pid(), "the daemon")
            assert daemon.poll() is None
            yield client
        finally:
            client.run("shutdown", "--kill")
            daemon.kill()


def on_small_disk(ramet, free_bytes, client=None):
    """The same, with a copy of the home on a tmpfs that has this much left."""
    script = f"""cd "$RAMET_HOME"; size=$(($(du -sB1 . | cut -f1) + {free_bytes}))
        mount -t tmpfs -o size=$size,mode=700 small "$PWD"; cp -a . "$PWD"; cd /"""
    return in_own_mounts(ramet, script, client)


@contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@contextmanager
def injecting(pid, call, fault, *only):
    inject = ["-e", f"trace={call}", "-e", f"inject={call}:{fault}"]
    tracer = ["strace", "-fo/dev/null", "--detach-on=execve", "-p", str(pid), *only, *inject]
    with subprocess.Popen(tracer, stderr=subprocess.PIPE) as strace:
        assert b"attached" in strace.stderr.readline()
        try:
            yield
        finally:
            strace.kill()


def killing(ramet, call, nth):
    only = ["-P", str(ramet.home / nth)] if isinstance(nth, str) else []
    return injecting(ramet.daemon_pid(), call, f"signal=KILL:when={1 if only else nth}", *only)


def cut_short(ramet, call, nth, *arguments):
    pid = ramet.daemon_pid()
    with killing(ramet, call, nth):
        assert "lost the connection" in ramet.fails(*arguments), call
        eventually(lambda: not is_alive(pid), "the daemon to die")


@contextmanager
def failing_catalog(ramet, fault="error=EIO"):
    log = ("-P", str(ramet.home / "catalog.db-wal"))
    with injecting(ramet.daemon_pid(), "pwrite64", fault, *log):
        yield


@contextmanager
def changed(path, how):
    """Changes a file in place with its mtime put back, and restores it afterwards."""
    before = path.stat()
    backup = path.parent.parent / "backup"
    subprocess.run(["cp", "-a", path, backup], check=True)
    path.chmod(0o600)
    how(path)
    if path.exists():
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    try:
        yield
    finally:
        backup.replace(path)


def flip(path, offset=None):
    path.chmod(0o600)
    with path.open("r+b") as file:
        offset = min(path.stat().st_size // 2, 70_000) if offset is None else offset
        byte = os.pread(file.fileno(), 1, offset)[0]
        os.pwrite(file.fileno(), bytes([byte ^ 1]), offset)


def b3sum(path, key=None):
    options = ["--keyed"] if key else []
    return (
        subprocess.check_output(["b3sum", "--no-names", *options, path], input=key).decode().strip()
    )


def status_bytes(pid, field):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) * 1024


def peak_memory(pid):
    return status_bytes(pid, "VmHWM")


class Connection(http.client.HTTPConnection):
    def __init__(self, folder):
        super().__init__("ramet", timeout=120 * PATIENCE)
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


def pool_arguments(group):
    """What names this item of `pool ls` to `pool set`."""
    sizes = [f"--{name}={group[f'{name}_bytes'] >> 20}M" for name in ("memory", "disk")]
    return [*sizes, f"--cpus={group['cpus']}", f"--kernel={group['kernel']}", group["from"]]


class Client(subprocess.Popen):
    """Is killed when its `with` block fails, since it may be waiting for the rest of it."""

    def __exit__(self, kind, *details):
        if kind:
            self.kill()
        super().__exit__(kind, *details)


class Ramet:
    """One RAMET_HOME and its daemon."""

    def __init__(self, binary, home, cache, **environment):
        self.binary = binary
        self.home = Path(home)
        self.lab = None
        inherited = {
            k: v for k, v in os.environ.items() if k in PASSED_ON or not k.startswith("RAMET_")
        }
        self.env = inherited | {
            "RAMET_VMM": VMM,
            "PATH": "/usr/bin:/bin",
            "HOME": "/nonexistent",
            "RAMET_HOME": str(home),
            "XDG_CACHE_HOME": str(cache),
            **environment,
        }

    def copy_from(self, other, link=True):
        """Takes the kernel, the image and the boot snapshots of a home whose daemon is stopped.

        With `link`, the two homes share the kernel's files, and so those files' owner.
        """
        self.home.mkdir(parents=True)
        copied = ["images", "layers", "manifests", "packs", "index.db"]
        copied += ["host-key", "catalog.db", "config.ini"]
        for flags, names in (("-al" if link else "-a", ["kernels"]), ("-a", copied)):
            sources = [other.home / name for name in names]
            subprocess.run(["cp", flags, *sources, self.home], check=True)
        give_to_user(self.home)
        return self

    def configure(self, text):
        """Takes effect with the next daemon."""
        path = self.home / "config.ini"
        path.write_text(text)
        give_to_user(path)
        return self

    def new_key(self, name, *options):
        """Returns a client of the same home that calls with a new key."""
        client = copy.copy(self)
        client.env = self.env | {"RAMET_API_KEY": self("key", "create", name, *options)}
        return client

    def stored(self):
        """The images, and the files that an import could leave."""
        images = self.json("image", "ls")
        folders = ("images", "downloads", "ramet-scratch")
        return images, {path for name in folders for path in (self.home / name).iterdir()}

    def manifest(self, name):
        return self.home / "manifests" / self.json("snapshot", "inspect", name)["manifest"]

    def start(self, *arguments, env=None, **options):
        defaults = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "cwd": "/"}
        # Outside a lab, no guest may reach anything.
        if (
            not self.lab
            and (command := next((a for a in arguments[:2] if a in ("create", "run")), None))
            and arguments[0] not in ("key", "snapshot", "volume", "webhook")
        ):
            at = arguments.index(command) + 1
            arguments = (*arguments[:at], "--network=none", *arguments[at:])
        return Client(
            [*(self.lab.prefix if self.lab else ()), self.binary, *map(os.fsdecode, arguments)],
            env=self.env | (env or {}),
            **USER,
            **(defaults | {"stderr": subprocess.PIPE} | options),
        )

    def run(self, *arguments, input=None, **options):
        if input is not None:
            options["stdin"] = subprocess.PIPE
        with self.start(*arguments, **options) as process:
            try:
                out, err = process.communicate(input, timeout=300 * PATIENCE)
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

    def create(self, *options):
        """A sandbox that has the lab's certificate."""
        return self("create", "--copy-in", f"{self.lab.folder}/cert.pem:cert.pem", *options)

    def read_at_thaw(self, sandbox, path):
        """Starts a command whose first act after the next thaw is to print this file."""
        return self.background(sandbox, "python3", "-S", "-c", READ_AT_THAW, path)

    def fork(self, sandbox, count=1):
        children = self("fork", sandbox, "-n", str(count)).split()
        assert len(set(children)) == count
        return children

    def inspect(self, sandbox):
        return self.json("inspect", sandbox)

    def await_state(self, sandbox, state, seconds=60):
        """Returns the sandbox's description once it has this state."""

        def reached():
            found = self.inspect(sandbox)
            return found if found["state"] == state else None

        return eventually(reached, f"{sandbox} to be {state}", seconds)

    def events(self, sandbox):
        """The types of the events that the daemon has logged for this sandbox."""
        lines = (self.home / "daemon.log").read_text().splitlines()
        own = (line for line in lines if f"sandbox={sandbox}" in line)
        return [found[1] for line in own if (found := re.search(r" sandbox\.(\w+)", line))]

    def available(self, resource):
        metrics = self.http("GET", "/metrics")[1].decode()
        return int(re.search(rf"^ramet_{resource}_available_bytes (\d+)", metrics, re.M)[1])

    def check(self, name, **options):
        return next(one for one in self.json("doctor", **options)["checks"] if one["name"] == name)

    def http(self, method, path, body=None, headers=None):
        """Starts the daemon if there is none, as a command does."""
        if not (self.home / "daemon.sock").exists():
            self("ls")
        connection = Connection(self.home)
        try:
            data = json.dumps(body) if isinstance(body, dict) else body
            key = {"x-api-key": self.env["RAMET_API_KEY"]} if "RAMET_API_KEY" in self.env else {}
            connection.request(method, path, data, key | (headers or {}))
            response = connection.getresponse()
            content = response.read()
            plain = response.getheader("content-type") == "application/json"
            return response.status, json.loads(content) if plain else content, response.headers
        finally:
            connection.close()

    def token(self, sandbox):
        return self.http("GET", f"/sandboxes/{sandbox}")[1]["envdAccessToken"]

    def access(self, sandbox, token=None):
        return {
            "e2b-sandbox-id": sandbox,
            "x-access-token": self.token(sandbox) if token is None else token,
        }

    def rpc(self, sandbox, method, body, token=None, service="process.Process", **headers):
        headers |= self.access(sandbox, token)
        return self.http("POST", f"/{service}/{method}", body, headers)[:2]

    def files(self, sandbox, method, **body):
        return self.rpc(sandbox, method, body, service="filesystem.Filesystem")

    @contextmanager
    def stream(self, sandbox, method, body):
        """Yields an iterator over the messages of a streaming call, which reads only when asked."""

        def messages(response):
            while head := response.read(5):
                yield json.loads(response.read(struct.unpack(">BI", head)[1]))

        with closing(Connection(self.home)) as connection:
            path = f"/process.Process/{method}"
            connection.request("POST", path, envelope(body), self.access(sandbox))
            with connection.getresponse() as response:
                yield messages(response)

    def daemon_pid(self):
        daemon = self.json("version")["daemon"]
        return daemon and daemon["pid"]

    def kill(self, pid):
        assert pid in self.processes()
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: not is_alive(pid), f"process {pid} to die")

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
            if not re.search("memfd:ramet-(net|disk|mapper|unpack)", target):  # one copy of each
                held.append(target.partition(":[")[0])
        # A cached capture has a memory image, and a folder of nothing but links into the store.
        paths = [path for name in folders for path in (self.home / name).iterdir()]
        cached = [str(path) for path in paths if only_links(path)]
        memory = [name for name in held if "ramet-memory" in name]
        # Pooled VMs replace each other, so they are counted and not named.
        found = Counter(
            re.sub("/parked[0-9a-f]+", "/parked", name)
            for name in held + list(map(str, paths))
            if name not in cached + memory
        )
        found["other processes"] = len(self.processes() - {pid})
        found["threads"] = len(os.listdir(f"/proc/{pid}/task"))
        found["memory images beyond the cache"] = len(memory) - len(cached)
        return found

    def pool(self):
        return self.http("GET", "/ramet/v1/pool")[1]

    def spares(self, method="GET"):
        return self.http(method, "/ramet/v1/pool/spares")[1]

    def await_full_pool(self):
        """Returns how many VMs the pool has, once it has stopped starting them."""
        eventually(
            lambda: all(one["ready"] == one["target"] or one["problem"] for one in self.pool()),
            "the pool to fill",
        )
        return sum(group["ready"] for group in self.pool())

    def empty_pool(self, keep=()):
        """Stops pooling all but these groups. The next create starts to pool its image again."""
        for group in self.pool():
            if pool_arguments(group) not in map(pool_arguments, keep):
                self("pool", "set", *pool_arguments(group), "0")

    def await_idle(self, threads=IDLE_THREADS):
        """Starts the daemon, waits until it runs only its pool, and returns its process id."""
        self("ls")
        pid = self.http("GET", "/ramet/v1/version")[1]["pid"]

        def idle():
            self.spares("DELETE")
            pooled = self.await_full_pool()
            found = self.leftovers(pid)
            quiet = found["threads"] <= threads + THREADS_PER_VM * pooled
            return quiet and found["other processes"] == pooled

        eventually(idle, "the daemon to be idle")
        return pid

    def snapshot_names(self):
        return {snapshot["name"] for snapshot in self.json("snapshot", "ls")}

    @contextmanager
    def leaving_nothing(self, idle_threads=IDLE_THREADS):
        """Removes sandboxes and new snapshots afterwards, and checks that nothing is left."""
        pid = self.await_idle(idle_threads)
        before = self.leftovers(pid)
        groups, snapshots = self.pool(), self.snapshot_names()
        yield self
        if sandboxes := self("ls", "-q").split():
            self("rm", *sandboxes)
        if added := self.snapshot_names() - snapshots:
            self("snapshot", "rm", *added)
        self.empty_pool(keep=groups)
        self.spares("DELETE")
        self.await_full_pool()

        # One clean look is enough: the daemon's periodic work opens files for a moment.
        deadline = time.monotonic() + 10 * PATIENCE
        while (news := self.leftovers(pid) - before) and time.monotonic() < deadline:
            time.sleep(0.05)
        assert not news, news

    def stop(self):
        self.run("shutdown", "--kill")
        eventually(lambda: not self.processes(), "all processes of the home to end")
