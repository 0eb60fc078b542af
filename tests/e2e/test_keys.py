"""Tenants' keys: their names, quotas and lists, what is shared with them, and their removal."""

import json
from contextlib import closing
from datetime import UTC, datetime, timedelta
from http.client import IncompleteRead

import pytest
from containers import entry, tar
from harness import NO_POOL, OFFLINE, Connection, eventually, kill_daemon
from tenants import at_once, signed_url

SETTINGS = f"""{NO_POOL}{OFFLINE}
[sandbox]
disk_iops = 100000
[credential api]
issue = echo secret
revoke = true
[broker site]
upstream = http://127.0.0.1:9
source = env:PATH
header = X-Secret: {{}}
methods = GET
paths = /
"""
SMALL = {"memoryMB": 1024, "allow_internet_access": False}


@pytest.fixture(scope="module")
def home(module_home):
    return module_home.configure(SETTINGS)


@pytest.fixture
def admin(home):
    yield home
    if sandboxes := home("ls", "-q").split():
        home("rm", *sandboxes)


def test_a_key_is_checked_and_only_its_digest_is_stored(admin):
    for arguments, cause in (
        (["a/b"], "the key's name"),
        (["x", "--allow", "no rule"], "no rule"),
        (["x", "--broker", "other"], "no [broker other]"),
        (["x", "--credential", "other"], "no [credential other]"),
        (["x", "--registry", "https://ghcr.io"], "no scheme"),
        (["x", "--share", "app:v1"], "without a tag"),
    ):
        assert cause in admin.fails("key", "create", *arguments)
    assert admin.http("POST", "/ramet/v1/keys", {"name": "x", "max_sandbox": 1})[0] == 400

    ann = admin.new_key("ann", "--max-storage", "1G")
    secret = ann.env["RAMET_API_KEY"]
    assert "already named" in admin.fails("key", "create", "ann")
    admin.new_key("other")
    assert [key["name"] for key in ann.json("key", "ls")] == ["ann"]
    assert "0B of 1G" in admin("key", "ls")
    assert "administrator" in ann.fails("key", "update", "ann", "--max-storage", "0")
    assert ann.http("GET", "/no/such/route")[0] == 501
    wrong = secret[:-1] + ("1" if secret.endswith("0") else "0")
    assert "wrong" in ann.fails("ls", env={"RAMET_API_KEY": wrong})

    stored = b"".join(path.read_bytes() for path in admin.home.glob("[cd]a*") if path.is_file())
    assert b"max_storage_bytes" in stored and secret[-64:].encode() not in stored


@pytest.mark.long
def test_keys_have_their_own_names_and_see_what_is_shared(admin):
    admin.http("PUT", "/ramet/v1/volumes/data-1", tar([entry("file", b"for all")]))
    admin("volume", "create", "private")
    source = admin("create", "--name", "web")
    admin.sh(source, "echo shared >note")
    for name in ("data-stage", "docker"):
        admin(
            "snapshot", "create", source, name, "--disk-only" if name == "docker" else "--replace"
        )
    one, two = admin.new_key("one", "--share", "data-*"), admin.new_key("two")

    assert one.snapshot_names() == {"data-stage"} and not two.snapshot_names()
    assert source not in one("snapshot", "inspect", "data-stage")
    assert "no image or snapshot" in two.fails("create", "--from", "data-stage")
    assert "has not been built" in two.fails("create", "--from", "docker")
    assert "no snapshot" in one.fails("snapshot", "rm", "data-stage")
    assert "read-only" in one.fails("create", "-v", "data-1:/data")
    assert "no volume" in one.fails("create", "-v", "private:/data:ro")
    token = {"authorization": "Bearer " + one.http("GET", "/volumes/data-1")[1]["token"]}
    file = "/volumecontent/data-1/file?path=/file&force=true"
    assert one.http("GET", file, headers=token)[1] == b"for all"
    assert one.http("PUT", file, b"mine", token)[0] == 401

    one("create", "--name", "web", "--from", "data-stage")
    assert one.sh("web", "cat note") == "shared"
    assert one("fork", "web", "--name", "try") == admin.inspect("one/try-0")["id"]
    assert [box["name"] for box in one.json("ls")] == ["web", "try-0"]
    assert admin.inspect("web")["id"] == source and admin.inspect("one/web")["key"] == "one"

    # The store has nearly all of this already, and the figure must not say so.
    one.sh("web", "echo own >note")
    mine = one.json("snapshot", "create", "web", "data-stage")
    assert mine["name"] == "data-stage" and mine["added_bytes"] >= mine["memory_used_bytes"]
    again = admin.json("snapshot", "create", "one/web", "again")
    assert again["added_bytes"] < again["memory_used_bytes"] / 2
    assert one("run", "--from", "data-stage", "--", "cat", "note") == "own"

    events = [json.loads(line) for line in one("--json", "events", "--no-follow").splitlines()]
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert events[0]["name"] == "web" and two("events", "--no-follow") == ""


@pytest.mark.long
def test_quotas_hold_when_requests_race(admin):
    team = admin.new_key("team", "--max-sandboxes", "2", "--max-memory", "3G")

    def create(_):
        return team.http("POST", "/sandboxes", SMALL)[0]

    assert at_once(6, create) == [201, 201, 429, 429, 429, 429]
    first, second = team("ls", "-q").split()
    assert "--max-sandboxes" in team.fails("fork", first)
    assert team.http("POST", f"/sandboxes/{first}/fork", {"count": 3})[0] == 403
    team("pause", first)
    assert "--max-memory" in team.fails("create", "--memory", "3G")
    third = team("fork", second)
    assert "--max-sandboxes" in team.fails("resume", first)
    team("rm", third)
    team("resume", first)
    admin("key", "update", "team", "--max-sandboxes", "0", "--max-storage", "10M")
    assert at_once(3, create) == [201, 429, 429]

    for command in (("pause", first), ("snapshot", "create", first, "big")):
        assert "--max-storage" in team.fails(*command)
    assert team.sh(first, "echo runs") == "runs"

    def upload(number):
        files = tar([entry("file", bytes([number + 1]) * (3 << 20))])
        return team.http("PUT", f"/ramet/v1/volumes/v{number}", files)[0]

    assert at_once(6, upload) == [201, 201, 201, 507, 507, 507]
    assert 9 << 20 < team.json("key", "ls")[0]["used"]["storage_bytes"] <= 10 << 20
    same = tar([entry("file", bytes(range(256)) * (12 << 10))])
    assert (
        at_once(4, lambda n: team.http("PUT", f"/ramet/v1/volumes/same{n}", same)[0]) == [507] * 4
    )
    team("volume", "rm", team.json("volume", "ls")[0]["name"])
    assert upload(7) == 201

    # Files that were accepted can be mounted and deleted by a key that is now over its quota.
    token = {"authorization": "Bearer " + team.http("GET", "/volumes/v7")[1]["token"]}
    for name in "abc":
        assert team.http("PUT", f"/volumecontent/v7/file?path=/{name}", b"small", token)[0] == 201
    admin("key", "update", "team", "--max-storage", "1M")
    assert team.http("PUT", "/volumecontent/v7/file?path=/d", b"small", token)[0] == 507
    assert team.http("DELETE", "/volumecontent/v7/path?path=/a", headers=token)[0] == 204
    team("rm", first)
    assert team.sh(team("create", "-v", "v7:/data:ro"), "echo $(ls /data)") == "b c file"


@pytest.mark.long
def test_a_key_gets_only_what_it_is_given(admin):
    plain = admin.new_key("plain", "--max-ttl", "1h")
    for options, cause in (
        (["--broker", "site"], "may not use the broker 'site'"),
        (["--credential", "api"], "may not use the credential 'api'"),
        (["--disk-iops", "0"], "may not raise disk_iops"),
    ):
        assert cause in plain.fails("create", *options)
    assert "may not use the registry" in plain.fails("image", "import", "127.0.0.1:9/app")
    assert "by the administrator" in plain.fails("image", "import", "/etc")

    sandbox = plain("create")
    assert "may not use the broker" in plain.fails("network", sandbox, "--broker", "site")
    assert "--host-port" in plain.fails("port", sandbox, "80", "--host-port", "45678")
    before = plain.inspect(sandbox)
    assert before["on_ttl"] == "pause" and before["expires_at"]
    plain("ttl", sandbox, "1000h")
    end = datetime.fromisoformat(plain.inspect(sandbox)["expires_at"])
    assert timedelta(minutes=50) < end - datetime.now(UTC) <= timedelta(hours=1)

    admin(
        "key", "update", "plain", "--broker", "site", "--credential", "api", "--registry", "127.*"
    )
    assert "may not use" not in plain.fails("image", "import", "127.0.0.1:9/app")
    given = plain("create", "--broker", "site", "--credential", "api")
    assert plain.sh(given, "cat /run/ramet/credentials/api") == "secret"
    admin("key", "update", "plain", "--broker", "")
    eventually(lambda: not plain.inspect(given)["network"]["brokers"], "the broker to go")
    admin("key", "update", "plain", "--credential", "")
    plain.await_state(given, "paused")
    assert "may not use the credential" in plain.fails("resume", given)

    # A limit that comes later ends the time early too, and removes nothing.
    plain("ttl", sandbox, "50m")
    assert plain.inspect(sandbox)["on_ttl"] == "kill"
    admin("key", "update", "plain", "--max-ttl", "1s")
    plain.await_state(sandbox, "paused")


@pytest.mark.long
def test_removing_a_key_ends_all_its_access_and_keeps_its_work(admin):
    leaving, staying = admin.new_key("leaving"), admin.new_key("staying")
    sandbox, other = leaving("create", "--name", "work"), staying("create")
    leaving.sh(sandbox, "echo kept >note")
    leaving("volume", "create", "data")
    access = leaving.access(sandbox)
    volume = {"authorization": "Bearer " + leaving.http("GET", "/volumes/data")[1]["token"]}
    signed = signed_url(access["x-access-token"], "/home/user/note")

    def statuses():
        return [
            admin.http("GET", "/envs", headers=access)[0],
            admin.http("GET", "/volumecontent/data/dir", headers=volume)[0],
            admin.http("GET", signed)[0],
        ]

    assert statuses() == [200, 200, 200]
    sleep = ("--shell", "echo ready; sleep 999")
    with (
        leaving.start("exec", sandbox, *sleep) as command,
        leaving.start("run", *sleep) as run,
        staying.start("exec", other, *sleep) as spared,
        closing(Connection(admin.home)) as events,
    ):
        events.request(
            "GET", "/ramet/v1/events", headers={"x-api-key": leaving.env["RAMET_API_KEY"]}
        )
        stream = events.getresponse()
        assert all(client.stdout.readline() == b"ready\n" for client in (command, run, spared))
        admin("key", "rm", "leaving")
        assert command.wait() == run.wait() == 125
        with pytest.raises(IncompleteRead):
            stream.read()
        assert 200 not in statuses() and "removed" in leaving.fails("ls")
        admin.await_state("leaving/work", "paused")
        eventually(lambda: len(admin.json("ls")) == 2, "the sandbox of `run` to go")
        assert spared.poll() is None
        spared.kill()

    admin("resume", "leaving/work")
    assert admin.sh("leaving/work", "sleep 2; cat note") == "kept"
    assert statuses() == [401, 401, 401]

    # A new key of that name has the things, and the old key's tokens stay dead.
    back = admin.new_key("leaving")
    assert back.sh("work", "cat note") == "kept" and statuses() == [401, 401, 401]
    back("pause", "work")
    kill_daemon(admin)
    back("resume", "work")
    assert back.sh("work", "sleep 2; cat note") == "kept"

    # However soon the name is used again, the sandboxes of the removed key stop.
    admin.http("DELETE", "/ramet/v1/keys/leaving")
    admin.http("POST", "/ramet/v1/keys", {"name": "leaving"})
    admin.await_state(sandbox, "paused")
