"""An agent that has been taken over cannot crash, hang or bloat the daemon."""

import http.client
import json
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from harness import NO_JAIL, NO_POOL, Connection, Ramet, envelope, eventually, unwrap
from protocol import OP_CLOCK, OP_FREEZE, OP_HELLO, OP_HOOKS, OP_READ, OP_START

pytestmark = [pytest.mark.xdist_group("hostile"), pytest.mark.long]

MIB = 1 << 20
MAX_GROWTH = 128 * MIB  # a listing alone may take 32 MiB, in a buffer that doubles
COMMAND_OPS = list(range(OP_START, 64))

PROCESS, FILES = "/process.Process/", "/filesystem.Filesystem/"
CAT = {"process": {"pid": "{pid}"}}
CALLS = {
    "exec": ("POST", PROCESS + "Start", {"process": {"cmd": "true"}, "ramet": {}}),
    "attach": ("POST", PROCESS + "Connect", CAT | {"ramet": {"follow": False}}),
    "ps": ("POST", PROCESS + "List", {}),
    "input": ("POST", PROCESS + "SendInput", CAT | {"input": {"stdin": "YQ=="}}),
    "stat": ("POST", FILES + "Stat", {"path": "/etc", "ramet": {}}),
    "list": ("POST", FILES + "ListDir", {"path": "/home"}),
    "remove": ("POST", FILES + "Remove", {"path": "/tmp/file"}),
    "watch": ("POST", FILES + "CreateWatcher", {"path": "/tmp"}),
    "changes": ("POST", FILES + "GetWatcherEvents", {"watcherId": "{watcher}"}),
    "download": ("GET", "/files?path=/etc/hostname", None),
    "upload": ("POST", "/files?path=/tmp/file", bytes(300_000)),
    "archive": ("GET", "/ramet/v1/archive?path=/etc/hostname", None),
    "usage": ("GET", "/sandboxes/{id}/metrics", None),
    "port": ("GET", "/", None),
}
FORK = ("POST", "/sandboxes/{id}/fork", {"count": 1})


class Victim:
    """A sandbox whose agent is honest until it is turned."""

    def __init__(self, ramet, faults):
        faults.plan(agents=[{"action": "hostile"}])
        self.ramet, self.folder = ramet, faults.folder
        self.id = ramet("create")
        self.access = ramet.access(self.id)
        token = ramet.http("GET", f"/sandboxes/{self.id}")[1]["trafficAccessToken"]
        self.port = {"e2b-sandbox-port": "8000", "e2b-traffic-access-token": token}
        self.names = {"{id}": self.id, '"{pid}"': "1", "{watcher}": "w1"}

    def turn(self, how, ops=COMMAND_OPS, seed=1):
        (self.folder / "next").write_text(json.dumps({"how": how, "ops": ops, "seed": seed}))
        (self.folder / "next").chmod(0o644)
        (self.folder / "next").replace(self.folder / "mood.json")

    def asked(self):
        path = self.folder / "asked"
        return path.stat().st_size if path.exists() else 0

    def fill(self, text):
        for name, value in self.names.items():
            text = text.replace(name, value)
        return text

    @contextmanager
    def request(self, method, path, body):
        if isinstance(body, dict):
            body = json.loads(self.fill(json.dumps(body)))
            body = envelope(body) if path.endswith(("Start", "Connect")) else json.dumps(body)
        headers = self.access | (self.port if path == "/" else {})
        headers = {} if path.startswith("/sandboxes/") else headers
        with closing(Connection(self.ramet.home)) as connection:
            connection.request(method, self.fill(path), body, headers)
            with connection.getresponse() as response:
                yield response

    def call(self, call):
        """Returns None, or why it failed. Whatever claims to be JSON must be."""
        try:
            with self.request(*call) as response:
                content = b"".join(iter(lambda: response.read(MIB), b""))
                if response.length:
                    return "cut short"
        except (http.client.IncompleteRead, ConnectionError):
            return "cut short"
        kind = response.getheader("content-type")
        if kind == "application/connect+json":
            flag, end = unwrap(content)[-1]
            assert flag == 2
            return end.get("error") and end["error"]["message"]
        if kind == "application/json":
            document = json.loads(content)
            return document["message"] if response.status >= 400 else None
        return None

    def state(self):
        return self.ramet.inspect(self.id)


def anonymous_memory(pid):
    return int(Path(f"/proc/{pid}/status").read_text().split("RssAnon:")[1].split()[0]) * 1024


@contextmanager
def bounded_memory(pid):
    samples, done = [anonymous_memory(pid)], threading.Event()

    def sample():
        while not done.wait(0.01):
            samples.append(anonymous_memory(pid))

    with ThreadPoolExecutor() as pool:
        sampling = pool.submit(sample)
        try:
            yield
        finally:
            done.set()
    sampling.result()
    assert max(samples) - samples[0] < MAX_GROWTH


@pytest.fixture(scope="module")
def home(area, cache, template, faults):
    environment = {"RAMET_QEMU": str(area / "faulty_qemu.py"), "FAULTS": str(faults.folder)}
    ramet = Ramet(area / "ramet", area / "hostile", cache, **environment).copy_from(template)
    faults.plan()
    # A plan is for the next VM that starts, so the pool must start none.
    ramet.configure(f"{NO_JAIL}{NO_POOL}[limits]\nhook_timeout = 10m\n")
    ramet("create", "--name", "neighbour")
    yield ramet
    ramet.stop()


def neighbour_works(ramet):
    assert ramet("exec", "neighbour", "--", "echo", "well") == "well"
    assert "neighbour" in ramet("ls")


@pytest.fixture
def victim(home, faults):
    """Afterwards the daemon is the same process, and holds no more than it did."""
    pid = home.daemon_pid()
    before = home.leftovers(pid)
    with bounded_memory(pid):
        victim = Victim(home, faults)
        yield victim
        neighbour_works(home)
        for other in home.json("ls"):
            if other["name"] != "neighbour":
                home("rm", other["id"])
    assert home.daemon_pid() == pid
    eventually(lambda: not home.leftovers(pid) - before, "the daemon to let go of all")


def test_control_each_call_works_with_an_agent_that_is_only_slow(victim):
    started = {"process": {"cmd": "cat"}, "ramet": {"detach": True}}
    with victim.request("POST", PROCESS + "Start", started) as response:
        victim.names['"{pid}"'] = str(unwrap(response.read())[0][1]["event"]["start"]["pid"])
    watcher = victim.ramet.files(victim.id, "CreateWatcher", path="/tmp")[1]
    victim.names["{watcher}"] = watcher["watcherId"]

    victim.turn("dribble")
    outcomes = {name: victim.call(call) for name, call in CALLS.items()}
    assert "nothing listens on 8000" in outcomes.pop("port")
    assert not any(outcomes.values()), outcomes
    assert victim.asked() > len(CALLS)


@pytest.mark.parametrize(
    "how", ["garbage", "huge", "unasked_small", "no_trailer", "unasked_large", "padding"]
)
def test_an_agent_that_breaks_the_protocol_fails_its_own_sandbox(victim, how):
    victim.turn(how)
    assert "broke the protocol" in victim.call(CALLS["exec"])
    eventually(lambda: victim.state()["state"] == "failed", "the sandbox to fail")
    assert "broke the protocol" in victim.state()["reason"]
    # An archive is read from a failed sandbox's disk, by another agent.
    assert all(victim.call(call) for call in (*CALLS.values(), FORK) if call != CALLS["archive"])


def test_a_parent_whose_reseal_is_held_up_still_gets_the_present_time(victim):
    victim.turn("late", [OP_CLOCK], seed=6)
    victim.ramet.fork(victim.id)
    before = time.time()
    assert float(victim.ramet("exec", victim.id, "--", "date", "+%s.%N")) > before - 3


@pytest.mark.shard(5)
def test_skipping_a_step_does_not_move_its_deadline(faulty, faults):
    faults.plan(agents=[{"action": "hostile"}])
    mood = faults.folder / "mood.json"
    mood.write_text(json.dumps({"how": "late_skip", "ops": [OP_CLOCK], "seed": 7}))
    try:
        assert "step 'clock' failed: no answer within 12 s" in faulty.fails("create")
    finally:
        mood.unlink()


def test_a_flood_in_place_of_the_hello_fails_its_own_sandbox(victim):
    victim.turn("garbage", [OP_HELLO])
    assert "broke the protocol" in victim.call(FORK)
    assert victim.state()["state"] == "failed"


@pytest.mark.parametrize("how", ["half_a_frame", "silent", "deaf"])
def test_calls_that_get_no_answer_hold_up_nothing_and_end_with_the_sandbox(victim, how):
    victim.turn(how, [*COMMAND_OPS, OP_HOOKS])
    with ThreadPoolExecutor(len(CALLS) + 1) as pool:
        calls = [pool.submit(victim.call, call) for call in (*CALLS.values(), FORK)]
        try:
            wanted = 1 if how == "deaf" else len(calls)
            eventually(lambda: victim.asked() >= wanted, "the calls to reach the agent")
            neighbour_works(victim.ramet)
            assert victim.state()["state"] == "running"
            assert not any(call.done() for call in calls)
        finally:
            victim.ramet("rm", victim.id)
    assert all(call.result() not in (None, "cut short") for call in calls)


@pytest.mark.shard(5)
def test_a_command_ends_at_its_time_limit_without_the_agent(victim):
    victim.turn("silent", [OP_READ])
    message = victim.ramet.fails("exec", victim.id, "--timeout", "1s", "--", "true", status=125)
    assert "ran past its time limit, and the guest has not ended it" in message


def talk_nonsense(victim, seeds):
    outcomes = Counter()
    for seed in seeds:
        victim.turn("nonsense", seed=seed)
        for name, call in CALLS.items():
            failure = victim.call(call)
            assert failure != "" and "\x1b" not in (failure or ""), (seed, name)
            assert failure != "cut short" or name in ("download", "archive", "port"), (seed, name)
            outcomes[name, bool(failure)] += 1
    # Each call has been both read to its end and refused.
    assert set(outcomes) == {(name, failed) for name in CALLS for failed in (False, True)}
    assert victim.state()["state"] == "running"


def test_replies_of_any_type_and_shape_give_a_result_or_an_error(victim):
    talk_nonsense(victim, range(60))


@pytest.mark.shard(5)
def test_many_more_replies_of_any_type_and_shape(victim):
    talk_nonsense(victim, range(60, 460))


def test_a_forged_report_on_a_fork_is_cut_to_size(victim):
    victim.turn("forge", [OP_HOOKS, OP_FREEZE])
    assert "its report is malformed" in victim.ramet.fails("fork", victim.id)
    child = victim.ramet("fork", victim.id, "--allow-shared")
    assert victim.asked() >= 2
    report = json.dumps(victim.ramet.inspect(child))
    assert 10_000 < len(report) < MIB and "\\u001b" not in report


def test_endless_output_is_passed_on_or_refused_and_never_kept(victim):
    victim.turn("endless")
    assert "over the limit" in victim.call(CALLS["list"])
    with victim.request(*CALLS["exec"]), victim.request(*CALLS["archive"]) as archive:
        for _ in range(MAX_GROWTH // MIB + 32):
            assert len(archive.read(MIB)) == MIB
        neighbour_works(victim.ramet)
