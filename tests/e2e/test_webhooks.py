"""E2B's webhooks and lifecycle events. Every receiver is on loopback or in the lab."""

import uuid

import pytest
from harness import NO_POOL, OFFLINE, eventually, kill_daemon
from lab import CLOSED, SITE
from receivers import Receiver, is_signed

HOOKS = "/events/webhooks"


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture(scope="module")
def home(module_home):
    return module_home.configure(NO_POOL + OFFLINE)


def remove_hooks(admin):
    if hooks := admin.json("webhook", "ls"):
        admin("webhook", "rm", *(hook["id"] for hook in hooks))


@pytest.fixture
def admin(home):
    yield home
    remove_hooks(home)
    if sandboxes := home("ls", "-q").split():
        home("rm", *sandboxes)


def kinds(events):
    return [event["type"].removeprefix("sandbox.lifecycle.") for event in events]


def deliveries(client, name):
    return client.http("GET", f"{HOOKS}/{name}")[1]["ramet"]


def test_a_sandboxs_life_arrives_signed_and_in_order(admin, receiver):
    admin("rm", admin("create"))  # before the webhook, and so not for it
    secret = admin("webhook", "create", "all", f"{receiver.url}/all")
    own = ("--event", "killed", "--secret-env", "OWN")
    assert admin("webhook", "create", "ends", f"{receiver.url}/ends", *own, env={"OWN": "é"}) == ""

    box = admin("create", "--label", 'task=<"7">')
    described = admin.inspect(box)
    size = described["cpus"], described["memory_bytes"] >> 20
    admin("ttl", box, "1h")
    admin("snapshot", "create", box, "hooked", "--disk-only")
    admin("pause", box)
    admin("resume", box)
    admin("ttl", box, "1ms")
    eventually(lambda: receiver.at("/ends") and len(receiver.at("/all")) >= 7, "the events")
    admin("snapshot", "rm", "hooked")

    events = receiver.accepted("/all")
    life = ["created", "updated", "checkpointed", "paused", "resumed", "updated", "killed"]
    assert kinds(events) == life and receiver.accepted("/ends") == events[-1:]
    hook = admin.json("webhook", "ls")[0]
    for got in receiver.at("/all"):
        headers, event = got["headers"], got["event"]
        assert is_signed(secret, got["body"], headers["e2b-signature"])
        assert not is_signed("é", got["body"], headers["e2b-signature"])
        assert (headers["e2b-webhook-id"], headers["e2b-signature-version"]) == (hook["id"], "v1")
        assert (event["sandbox_id"], event["sandbox_template_id"]) == (box, "base")
        assert (event["version"], event["sandbox_team_id"]) == ("v2", hook["teamId"])
        assert event["event_data"]["sandbox_metadata"] == {"task": '<"7">'}
        assert uuid.UUID(event["id"]) != uuid.UUID(headers["e2b-delivery-id"])
    (end,) = receiver.at("/ends")
    assert is_signed("é", end["body"], end["headers"]["e2b-signature"])

    runs = [uuid.UUID(event["sandbox_execution_id"]) for event in events]
    assert len(set(runs[:4])) == len(set(runs[4:])) == 1 and runs[0] != runs[4]
    paused, killed = events[3]["event_data"], events[6]["event_data"]
    assert (paused["execution"]["vcpu_count"], paused["execution"]["memory_mb"]) == size
    assert paused["execution"]["execution_time"] > 0 and killed["kill_reason"] == "timeout"
    assert killed["ramet"]["totals"]["cpu_seconds"] > paused["ramet"]["totals"]["cpu_seconds"] > 0
    assert events[1]["event_data"]["set_timeout"] > events[1]["timestamp"]

    listed = admin.http("GET", f"/events/sandboxes/{box}?orderAsc=true")[1]
    assert [(one["id"], one["sandboxId"]) for one in listed] == [(one["id"], box) for one in events]
    query = "types=sandbox.lifecycle.killed&types=sandbox.lifecycle.paused&offset=1&limit=2"
    latest = admin.http("GET", f"/events/sandboxes?{query}")[1]
    assert kinds(latest) == ["paused", "killed"]
    assert latest[1]["eventData"]["kill_reason"] == "request"

    shown = admin("webhook", "ls", "--json") + (admin.home / "daemon.log").read_text()
    assert secret not in shown and hook["id"] in shown


def test_bad_webhooks_are_refused(admin):
    good = {"name": "x", "url": "http://127.0.0.1:9", "signatureSecret": "s", "enabled": False}
    good["events"] = ["sandbox.lifecycle.created"]
    admin("ls")
    for change, cause in (
        ({"url": "file:///etc/passwd"}, "url must be"),
        ({"url": "http://user:hidden@127.0.0.1:9/"}, "no user"),
        ({"url": "http://127.0.0.1:9/a\r\nX: y"}, "url must be"),
        ({"url": "http://127.0.0.1:99999/"}, "url must be"),
        ({"events": []}, "at least one"),
        ({"events": ["created"]}, "is no event"),
        ({"signatureSecret": None}, "signatureSecret"),
        ({"name": "n" * 257}, "name"),
    ):
        status, answer, _ = admin.http("POST", HOOKS, good | change)
        assert status == 400 and cause in answer["message"] and "hidden" not in answer["message"]
    assert [admin.http("POST", HOOKS, good)[0] for _ in range(33)] == [201] * 32 + [409]
    assert "give an id" in admin.fails("webhook", "rm", "x")


@pytest.mark.long
def test_a_receiver_that_fails_or_hangs_loses_nothing_and_delays_nothing(admin, receiver):
    box = admin("create")
    receiver.statuses = {"/flaky": [503, 500], "/hung": [0, 0], "/moved": [307] * 4}
    for name in ("flaky", "hung", "moved", "good", "off"):
        admin("webhook", "create", name, f"{receiver.url}/{name}", "--event", "updated")
    assert admin.http("PATCH", f"{HOOKS}/off", {"enabled": False})[1]["enabled"] is False
    for hours in "123":
        admin("ttl", box, f"{hours}h")
    eventually(lambda: len(receiver.accepted("/good")) == 3, "the good receiver's events")
    sent = receiver.accepted("/good")
    assert len(receiver.at("/hung")) == 1

    eventually(lambda: receiver.accepted("/flaky") == sent, "the retries")
    tries = receiver.at("/flaky")[:3]
    assert len({one["body"] for one in tries}) == 1
    assert len({one["headers"]["e2b-delivery-id"] for one in tries}) == 3
    eventually(lambda: receiver.accepted("/moved") == sent[1:], "the refused event to be dropped")
    assert receiver.at("/redirected") == []
    eventually(lambda: deliveries(admin, "moved")["delivered"] == 2, "the count")
    assert deliveries(admin, "moved")["dropped"] == 1

    # A daemon that waited for the attempt would have noted its timeout.
    admin("shutdown")
    admin("ls")
    assert deliveries(admin, "hung")["error"] is None
    eventually(lambda: len(receiver.at("/hung")) == 2, "the new daemon's attempt")
    kill_daemon(admin)
    admin("ls")
    admin.http("PATCH", f"{HOOKS}/off", {"enabled": True})
    admin("ttl", box, "4h")
    eventually(lambda: all(len(receiver.accepted(f"/{n}")) >= 4 for n in ("hung", "good")), "all")
    assert receiver.accepted("/hung") == receiver.accepted("/good")
    assert len(receiver.at("/good")) == 4
    assert eventually(lambda: receiver.accepted("/off"), "one") == receiver.accepted("/good")[3:]


@pytest.mark.long
def test_a_keys_webhook_gets_its_own_events_and_stays_under_its_ceiling(networked):
    admin, lab = networked, networked.lab
    proxy = f"[network]\nproxy = http://{SITE}:3128\n"
    admin("shutdown")
    admin.configure((admin.home / "config.ini").read_text() + proxy)
    ann = admin.new_key("hook-ann", "--network", "public", "--allow", CLOSED["private"])
    bob = admin.new_key("hook-bob", "--network", "none", "--allow", "site.test")

    for client, url, cause in (
        (ann, "http://127.0.0.1/", "ceiling"),
        (ann, "http://self.test/", "ceiling"),
        (ann, "http://[::1]/", "IPv6"),
        (ann, "http://2130706433/", "may not reach"),
        (bob, "http://private.test/", "ceiling"),
        (bob, f"http://{SITE}/", "ceiling"),
    ):
        assert cause in client.fails("webhook", "create", "no", url), url
    assert not any(one.get("dns") == "private.test" for one in lab.requests())

    # The host cannot resolve hidden.test, and the proxy could lead anywhere with it.
    for client, name, url in (
        (ann, "private", "http://private.test/private"),
        (ann, "hidden", "http://hidden.test/hers"),
        (ann, "public", "http://site.test/public"),
        (ann, "untrusted", "https://site.test/untrusted"),
        (bob, "his", "http://site.test/his"),
        (admin, "hidden", "http://hidden.test/control"),
    ):
        client("webhook", "create", name, url)
    box = ann("create", "--name", "box")
    for client, name in ((ann, "private"), (ann, "public"), (admin, "hidden")):
        eventually(lambda c=client, n=name: deliveries(c, n)["delivered"] == 1, name)
    assert "does not resolve" in eventually(lambda: deliveries(ann, "hidden")["error"], "an error")
    assert "certificate" in eventually(lambda: deliveries(ann, "untrusted")["error"], "an error")
    seen = {(one["method"], one["path"]) for one in lab.requests() if "method" in one}
    assert seen == {
        ("POST", "/private"),
        ("CONNECT", f"{SITE}:80"),
        ("CONNECT", f"{SITE}:443"),
        ("POST", "/public"),
        ("POST", "http://hidden.test/control"),
    }
    assert [hook["name"] for hook in bob.json("webhook", "ls")] == ["his"]
    assert bob.http("GET", "/events/sandboxes")[1] == []
    assert ann.http("GET", "/events/sandboxes")[1][0]["eventData"]["ramet"]["name"] == "box"

    # Each attempt is judged anew.
    admin("key", "update", "hook-ann", "--network", "public")
    ann("rm", box)
    assert "may not reach" in eventually(lambda: deliveries(ann, "private")["error"], "a refusal")
    assert not any(one.get("path") == "/private" for one in lab.requests())

    admin("key", "rm", "hook-ann", "hook-bob")
    assert [hook["ramet"]["key"] for hook in admin.json("webhook", "ls")] == [None]
    remove_hooks(admin)
