"""E2B's routes as its clients use them, and the CLI's ways of naming and listing sandboxes."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
from harness import envelope, eventually, stdout_of, unwrap


def test_the_life_of_a_sandbox_over_e2b_routes(ramet):
    body = {"templateID": "base", "metadata": {"k 1": "a&b=c"}, "envVars": {"A": "1"}}
    status, created, _ = ramet.http("POST", "/v2/sandboxes", body)
    sandbox = created["sandboxID"]
    assert status == 201
    assert {"templateID", "clientID", "envdVersion", "envdAccessToken"} < created.keys()

    status, items, _ = ramet.http("POST", f"/sandboxes/{sandbox}/fork", {"count": 2, "timeout": 99})
    children = [item["sandbox"]["sandboxID"] for item in items]
    assert status == 201
    connected = ramet.http("POST", f"/v2/sandboxes/{sandbox}/connect", {})[1]
    assert connected["envdAccessToken"] == created["envdAccessToken"]

    path = "/v2/sandboxes?limit=2&metadata=k%2525201%3Da%252526b%25253Dc"
    _, first, headers = ramet.http("GET", path)
    _, second, last_headers = ramet.http(
        "GET", f"{path}&nextToken={quote(headers['x-next-token'])}"
    )
    assert [info["sandboxID"] for info in first + second] == [*reversed(children), sandbox]
    assert "x-next-token" not in last_headers
    assert (first[0]["cpuCount"], first[0]["memoryMB"], first[0]["state"]) == (2, 1024, "running")
    assert ramet.http("GET", "/v2/sandboxes?metadata=k%3Dother")[1] == []

    health = {"e2b-sandbox-id": children[0]}
    assert ramet.http("GET", "/health", headers=health)[0] == 204
    assert ramet.http("DELETE", f"/sandboxes/{children[0]}")[0] == 204
    assert ramet.http("DELETE", f"/sandboxes/{children[0]}")[1]["code"] == 404
    status, body, _ = ramet.http("GET", "/health", headers=health)
    assert (status, "was not found" in body["message"]) == (502, True)

    assert ramet.http("POST", f"/sandboxes/{sandbox}/timeout", {"timeout": 0})[0] == 204
    eventually(lambda: ramet("ls", "-q") == children[1], "the time to live to end")


def test_process_calls(ramet, sandbox):
    process = {"cmd": "/bin/sh", "args": ["-c", "id -un; cat; exit 3"]}
    root = {"authorization": "Basic " + base64.b64encode(b"root:").decode()}
    with ThreadPoolExecutor(1) as pool:
        stream = pool.submit(ramet.rpc, sandbox, "Start", envelope({"process": process}), **root)
        [listed] = eventually(lambda: ramet.rpc(sandbox, "List", {})[1]["processes"], "the start")
        assert listed["config"]["args"] == process["args"]
        which = {"process": {"pid": listed["pid"]}}
        assert ramet.rpc(sandbox, "SendInput", which | {"input": {"stdin": "aGk="}}) == (200, {})
        assert ramet.rpc(sandbox, "CloseStdin", which) == (200, {})
        frames = unwrap(stream.result()[1])
    assert frames[0] == (0, {"event": {"start": {"pid": listed["pid"]}}})
    assert stdout_of(frames) == b"root\nhi"
    end = {"exitCode": 3, "exited": True, "status": "exit status 3", "error": "exit status 3"}
    assert frames[-2:] == [(0, {"event": {"end": end}}), (2, {})]

    sleep = envelope({"process": {"cmd": "sleep", "args": ["1000"]}})
    limits = {"connect-timeout-ms": "2500", "keepalive-ping-interval": "1"}
    frames = unwrap(ramet.rpc(sandbox, "Start", sleep, **limits)[1])
    assert (0, {"event": {"keepalive": {}}}) in frames
    assert frames[-1][1]["error"]["code"] == "deadline_exceeded"
    status, body = ramet.rpc(sandbox, "SendSignal", which | {"signal": "SIGNAL_SIGKILL"})
    assert (status, body["code"]) == (404, "not_found")


def test_bad_requests_are_refused_by_name(ramet, sandbox):
    cases = [
        (b"{", 400, "bad JSON"),
        (b"[]", 400, "expected a JSON object"),
        (b"[" * 100_000, 400, "bad JSON"),
        ({"timeout": "soon"}, 400, "timeout must be a whole number"),
        ({"metadata": {"a": 1}}, 400, "metadata"),
        ({"envVars": {"A=B": "c"}}, 400, "environment variable"),
        ({"templateID": "../absent"}, 404, "no image or snapshot named '../absent'"),
        ({"ramet": {"name": "../x"}}, 400, "must be 1 to 63"),
        ({"network": {"egressProxy": {"address": "a"}}}, 501, "does not support network"),
        ({"network": {"denyOut": ["a.test"]}}, 400, "only addresses and ranges"),
    ]
    for body, expected, cause in cases:
        status, error, headers = ramet.http("POST", "/sandboxes", body)
        assert (status, error["code"], headers["should-retry"]) == (expected, expected, "false")
        assert cause in error["message"]
    huge = ramet.http("POST", "/sandboxes", None, {"content-length": str(1 << 30)})
    assert "over the limit" in huge[1]["message"]
    assert ramet.http("GET", "/teams")[0] == 501
    assert ramet.http("POST", f"/sandboxes/{sandbox}/fork", {"count": 0})[0] == 400
    for start in (b"", b"\0\0\0\0\x09{}", envelope({"process": {"cmd": 5}})):
        [(flag, end)] = unwrap(ramet.rpc(sandbox, "Start", start)[1])
        assert (flag, end["error"]["code"]) == (2, "invalid_argument")
    assert ramet("ls", "-q") == sandbox


def test_names_prefixes_labels_and_time_to_live(ramet):
    named = ramet("create", "--name", "web", "--label", "team=a&b", "--ttl", "1h")
    other = ramet("create", "--label", "team=c")
    assert "taken by sandbox" in ramet.fails("create", "--name", "web")
    assert ramet.inspect("web")["id"] == ramet.inspect(named[:6])["id"] == named
    assert "needs six characters" in ramet.fails("inspect", named[:5])

    [child] = ramet.json("fork", "web")
    assert (child["name"], child["labels"]) == (None, {"team": "a&b"})
    assert child["expires_at"] > ramet.inspect("web")["expires_at"]
    assert ramet.inspect(other)["expires_at"] is None
    assert ramet("ls", "-q", "--label", "team=a&b").split() == [named, child["id"]]

    brief = ramet("fork", other, "--ttl", "1s")
    eventually(lambda: brief not in ramet("ls", "-q"), "the time to live to end")
    assert "'absent' was not found" in ramet.fails("rm", "web", "absent", other)
    assert ramet("ls", "-q") == child["id"]


def test_bad_usage_is_refused_before_any_work(new_home):
    ramet = new_home(empty=True)
    cases = [
        (["create", "--memory", "512"], "needs a unit"),
        (["create", "--cpus", "0"], "from 1 to 64"),
        (["create", "--mem", "1G"], "unknown option --mem"),
        (["create", "--ttl", "soon"], "not a duration"),
        (["create", "--copy-in", "/absent:/x"], "No such file"),
        (["fork"], "usage: ramet fork ID"),
        (["frok"], "unknown command 'frok'"),
    ]
    for arguments, cause in cases:
        assert cause in ramet.fails(*arguments, status=2)
        error = json.loads(ramet.run(*arguments, "--json").stdout)["error"]
        assert (cause in error["message"], error["retryable"]) == (True, False)
    assert "no daemon is running" in ramet("shutdown")
    assert not ramet.home.exists()
    assert "choose from 128M" in ramet.fails("create", "--memory", "64M")
    assert "auto, kvm or tcg" in ramet.fails("create", env={"RAMET_ACCEL": "fast"})
    assert ramet.json("kernel", "ls") == []


@pytest.mark.qemu
@pytest.mark.native
def test_emulation_is_announced_unless_it_was_chosen(ramet):
    result = ramet.run("create")
    emulated = ramet.inspect(result.stdout.decode().strip())["accel"] == "tcg"
    assert ("not a security boundary" in result.stderr) == emulated
    chosen = {"RAMET_ACCEL": "tcg"}
    assert ramet.run("run", "--", "true", env=chosen).stderr == ""
    assert "not a security boundary" in ramet.json("run", "--", "true", env=chosen)["notes"][-1]


@pytest.mark.shard(5)
def test_memory_above_4_gib_is_forked_whole(ramet):
    large = ramet("create", "--memory", "5G", "--cpus", "4")
    assert ramet.sh(large, "nproc; free -g | grep Mem").split()[:3] == ["4", "Mem:", "4"]
    written = ramet.sh(large, "head -c 20M /dev/urandom | tee /dev/shm/data | md5sum")
    grandchild = ramet.fork(ramet.fork(large)[0])[0]
    assert ramet.sh(grandchild, "md5sum </dev/shm/data") == written


def test_a_sandboxs_log_has_its_own_events_and_commands(ramet, sandbox):
    def messages(query=""):
        log = ramet.http("GET", f"/v2/sandboxes/{sandbox}/logs?{query}")[1]["logs"]
        return [entry["message"] for entry in log]

    ramet("run", "--", "echo", "another's")
    ramet.fails("exec", sandbox, "--", "sh", "-c", "exit 3", "\x1b" + "x" * 5000, status=3)
    created, started, ended = messages()
    assert created == "sandbox.created"
    assert " started: sh -c exit 3 " in started
    assert started.isprintable() and len(started) < 600
    assert ended.endswith("exited with status 3")

    assert messages("direction=backward&limit=2") == [ended, started]
    assert messages("search=exited") == [ended]
    assert messages("level=warn") == messages("cursor=99999999999999") == []
    assert len(ramet.http("GET", f"/sandboxes/{sandbox}/logs?start=1")[1]["logs"]) == 3
    assert ramet.http("GET", f"/v2/sandboxes/{sandbox}/logs?level=loud")[0] == 400
