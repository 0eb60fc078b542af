"""Clients that race on the same sandboxes, and the check of a daemon against their record."""

import http.client
import random
import tempfile
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from harness import envelope, stdout_of, unwrap
from model import CUT, DONE, FAILED, GONE, LOST, PAUSED, Call, Contents, Subject, now

SERVER = """
import contextlib, os, random, socket
listener = socket.create_server(("127.0.0.1", 7000))
print("ready", flush=True)
while True:
    with contextlib.suppress(OSError), listener.accept()[0] as peer:
        peer.sendall(b"%d %x\\n" % (os.getpid(), random.getrandbits(128)))
"""

# All but the last program are built into bash, since an emulated guest is slow to start one.
COMMAND = """
echo $1 >>marks
read -r uuid </proc/sys/kernel/random/uuid
[ -z "$2" ] || read -r drawn </dev/tcp/127.0.0.1/7000
echo $HOSTNAME $uuid $drawn
exec cat marks
"""

WEIGHTS = {"exec": 36, "fork": 13, "create": 9, "pause": 8, "resume": 12, "snapshot": 6}
WEIGHTS |= {"remove": 13, "forget": 3}
SEED = "seed"
FOR_EVER = {"ramet": {"ttl_ms": 0}}
MOST_SNAPSHOTS = 6


class Refused(Exception):
    def __init__(self, error):
        code, message = error.get("error_code"), error.get("reason") or error["message"]
        if code not in ("not_found", "not_running", "conflict"):
            self.outcome = FAILED
        elif "is paused" in message or "already paused" in message:
            self.outcome = PAUSED
        elif any(words in message for words in ("was not found", "no image or", "no snapshot")):
            self.outcome = GONE
        else:
            self.outcome = CUT if "connection to the guest was closed" in message else FAILED
        super().__init__(f"{code}: {message}")


class Workload:
    def __init__(self, ramet, population):
        self.ramet = ramet
        self.population = population
        self.lock = threading.Lock()
        self.sandboxes = {}
        self.snapshots = {}
        self.image = Subject("base", Contents())
        self.values = Counter()
        self.tally = Counter()
        self.faults = []
        self.killed = threading.Event()
        self.unacknowledged = 0  # sandboxes that lost calls may have made

        first = ramet("create")
        pid = ramet.background(first, "python3", "-c", SERVER)
        ramet("snapshot", "create", first, SEED)
        ramet("rm", first)
        self.seed = Subject(SEED, Contents(server=int(pid)))

    def ask(self, method, path, body=None, headers=None):
        status, answer, _ = self.ramet.http(method, path, body, headers)
        if status >= 400:
            raise Refused(answer)
        return answer

    @contextmanager
    def calling(self, subject, kind, makes=0):
        """Yields what the subject surely held as the call began."""
        with self.lock:
            call, contents = subject.begin(kind), subject.contents.copy()
        try:
            yield contents
            call.end(DONE)
        except Refused as refusal:
            call.end(refusal.outcome, str(refusal))
        except (OSError, http.client.HTTPException) as error:
            call.outcome, call.detail = LOST if self.killed.is_set() else FAILED, repr(error)
        with self.lock:
            self.tally[kind, call.outcome] += 1
            self.unacknowledged += makes if call.outcome == LOST else 0

    def acknowledge(self, view, contents):
        name, token = view["sandboxID"], view["envdAccessToken"]
        contents.writers |= {name}
        with self.lock:
            self.sandboxes[name] = Subject(name, contents, token)
            self.values.update([name, token])

    def create(self, source):
        body = {"templateID": source.name, "allow_internet_access": False} | FOR_EVER
        with self.calling(source, "create", makes=1) as contents:
            self.acknowledge(self.ask("POST", "/v2/sandboxes", body), contents)

    def fork(self, sandbox, count):
        path = f"/sandboxes/{sandbox.name}/fork"
        with self.calling(sandbox, "fork", makes=count) as contents:
            for item in self.ask("POST", path, {"count": count} | FOR_EVER):
                if "error" in item:
                    self.faults.append(f"a child of {sandbox.name}: {item['error']}")
                else:
                    self.acknowledge(item["sandbox"], contents.copy())

    def exec(self, sandbox):
        mark = f"{sandbox.name}:{now()}"
        arguments = ["-ec", COMMAND, "-", mark, str(sandbox.contents.server or "")]
        body = envelope({"process": {"cmd": "bash", "args": arguments}, "ramet": {}})
        access = self.ramet.access(sandbox.name, sandbox.token)
        with self.calling(sandbox, "exec") as before:
            frames = unwrap(self.ask("POST", "/process.Process/Start", body, access))
            if error := frames[-1][1].get("error"):
                raise Refused(error)
            if frames[-2][1]["event"]["end"].get("exitCode"):
                raise Refused({"message": str(frames)})
            self.check_output(sandbox, before, mark, stdout_of(frames).decode())

    def check_output(self, sandbox, before, mark, output):
        first, *marks = output.splitlines()
        hostname, uuid, *drawn = first.split()
        wrong = {
            "hostname": hostname != sandbox.name and hostname,
            "server": before.server and drawn[0] != str(before.server) and drawn[0],
            "lost marks": (before.marks | {mark}) - set(marks),
            "marks written twice": [one for one, count in Counter(marks).items() if count > 1],
            "marks of strangers": {one.partition(":")[0] for one in marks} - before.writers,
        }
        with self.lock:
            self.faults += [f"{sandbox.name}: {what}: {it}" for what, it in wrong.items() if it]
            self.values.update([uuid, *drawn[1:]])
            sandbox.contents.marks.add(mark)

    def pause(self, sandbox):
        with self.calling(sandbox, "pause"):
            self.ask("POST", f"/sandboxes/{sandbox.name}/pause")

    def resume(self, sandbox):
        with self.calling(sandbox, "resume"):
            self.ask("POST", f"/sandboxes/{sandbox.name}/connect", {"ramet": {"keep_ttl": True}})

    def remove(self, sandbox):
        with suppress(Refused, OSError, http.client.HTTPException):
            self.note_failure(sandbox.name)
        with self.calling(sandbox, "remove"):
            self.ask("DELETE", f"/sandboxes/{sandbox.name}")

    def snapshot(self, sandbox):
        name = f"s{now()}"
        with self.calling(sandbox, "snapshot") as contents:
            self.ask("POST", f"/sandboxes/{sandbox.name}/snapshots", {"name": name})
            with self.lock:
                self.snapshots[name] = Subject(name, contents)

    def forget(self, snapshot):
        with self.calling(snapshot, "remove"):
            self.ask("DELETE", f"/templates/{snapshot.name}")

    def living(self, subjects):
        with self.lock:
            return [one for one in subjects.values() if one.states(Call("look")) != {"gone"}]

    def step(self, dice):
        """Half of all calls go to three sandboxes, so that they meet."""
        sandboxes, snapshots = self.living(self.sandboxes), self.living(self.snapshots)
        [kind] = dice.choices(list(WEIGHTS), list(WEIGHTS.values()))
        if len(sandboxes) <= self.population // 2 and (kind == "remove" or not sandboxes):
            kind = "create"
        if len(sandboxes) >= self.population and kind in ("create", "fork"):
            kind = "remove"
        if kind in ("snapshot", "forget") and len(snapshots) not in range(1, MOST_SNAPSHOTS):
            kind = "forget" if snapshots else "snapshot"

        if kind == "create":
            return self.create(dice.choice([self.image, self.image, self.seed, *snapshots]))
        if kind == "forget":
            return self.forget(dice.choice(snapshots))
        paused = [one for one in sandboxes if "paused" in one.states(Call("look"))]
        among = paused if kind == "resume" and paused else sandboxes
        sandbox = dice.choice(among[:3] if dice.random() < 0.5 else among)
        if kind == "fork":
            return self.fork(sandbox, dice.randint(1, 3))
        return getattr(self, kind)(sandbox)

    @contextmanager
    def clients(self, count, seed, operations):
        """They run until they have made this many calls, or the daemon is killed."""

        def client(number):
            dice = random.Random(f"{seed} {number}")
            for _ in range(number, operations, count):
                if self.killed.is_set():
                    break
                self.step(dice)

        with ThreadPoolExecutor(count) as pool:
            running = [pool.submit(client, number) for number in range(count)]
            yield
            for one in running:
                one.result()

    def compare(self, subjects, states):
        for subject in list(subjects.values()):
            state, possible = states.get(subject.name, "gone"), subject.states(Call("look"))
            self.faults += subject.unexplained()
            if state not in possible:
                self.faults.append(f"{subject.name} is {state}, not {possible}: {subject.calls}")
            subject.seen(state)
            if state not in ("running", "paused"):
                del subjects[subject.name]

    def note_failure(self, name):
        """Its console has the trace of any panic, so it goes into a file that outlasts the run."""
        own = self.ask("GET", f"/sandboxes/{name}?state=any")["ramet"]
        if own["state"] == "failed":
            logs = self.ask("GET", f"/ramet/v1/sandboxes/{name}/logs")
            with tempfile.NamedTemporaryFile("w", prefix=f"ramet-{name}-", delete=False) as file:
                file.write(logs["console"] + logs["vmm"])
            self.faults.append(f"{name}: {own['reason']}; its logs are in {file.name}")

    def audit(self):
        """While no client runs. Removes what was made but never acknowledged."""
        listed = {one["id"]: one for one in self.ramet.json("ls")}
        for name, one in listed.items():
            if one["state"] not in ("running", "paused"):
                self.faults.append(f"{name} is {one['state']}")
                self.note_failure(name)
        strangers = listed.keys() - self.sandboxes.keys()
        if len(strangers) > self.unacknowledged:
            self.faults.append(f"nobody asked for {strangers}")
        self.unacknowledged = 0
        self.compare(self.sandboxes, {name: one["state"] for name, one in listed.items()})

        stored = {one["name"] for one in self.ramet.json("snapshot", "ls")}
        for name in stored - self.snapshots.keys() - {SEED}:
            self.ramet("snapshot", "verify", name)
            self.ramet("snapshot", "rm", name)
        self.compare(self.snapshots, dict.fromkeys(stored, "running"))
        for source in (self.image, self.seed):
            self.compare({source.name: source}, dict.fromkeys(stored | {"base"}, "running"))
        if strangers:
            self.ramet("rm", *strangers)
        self.faults += [f"{value} came twice" for value, count in self.values.items() if count > 1]

    def visit(self, everything=False):
        """Runs a command in each running sandbox; or in all, and in one from each snapshot."""
        with ThreadPoolExecutor(4) as pool:
            if everything:
                list(pool.map(self.create, self.living(self.snapshots)))
                list(pool.map(self.resume, self.living(self.sandboxes)))
            sandboxes = self.living(self.sandboxes)
            running = [one for one in sandboxes if one.states(Call("look")) == {"running"}]
            list(pool.map(self.exec, running))
        self.audit()

    def summary(self):
        counts = ", ".join(f"{kind} {how} {n}" for (kind, how), n in sorted(self.tally.items()))
        return f"{self.tally.total()} calls, {len(self.values)} distinct values: {counts}"
