"""Idempotency keys, waking, retention, metrics, and E2B's older routes."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from harness import Connection, eventually, injecting, is_alive

CLOSED = {"templateID": "base", "allow_internet_access": False}


def post(ramet, path, body, key=None):
    return ramet.http("POST", path, body, {"idempotency-key": key} if key else {})


def test_a_retry_with_its_key_makes_no_duplicate(new_home):
    ramet = new_home()
    ramet("ls")
    with ThreadPoolExecutor(3) as pool:
        replies = list(pool.map(lambda _: post(ramet, "/v2/sandboxes", CLOSED, "k1"), range(3)))
    [sandbox] = ramet("ls", "-q").split()
    assert {(status, body["sandboxID"]) for status, body, _ in replies} == {(201, sandbox)}
    assert sum("idempotent-replayed" in headers for _, _, headers in replies) == 2
    assert post(ramet, "/v2/sandboxes", CLOSED | {"timeout": 9}, "k1")[0] == 409

    # A client that hangs up finds the result later, from a later daemon too.
    fork, body = f"/sandboxes/{sandbox}/fork", {"count": 2, "timeout": 600}
    with closing(Connection(ramet.home)) as connection:
        connection.request("POST", fork, json.dumps(body), {"idempotency-key": "k2"})
        eventually(lambda: len(ramet("ls", "-q").split()) == 3, "the fork to begin")
    children = [item["sandbox"]["sandboxID"] for item in post(ramet, fork, body, "k2")[1]]
    ramet("shutdown")
    assert ramet("ls", "-q").split() == [sandbox, *children]
    assert [item["sandbox"]["sandboxID"] for item in post(ramet, fork, body, "k2")[1]] == children
    assert len(ramet("ls", "-q").split()) == 3

    # The controls: a failure is not kept, and without a key each request counts.
    assert post(ramet, "/v2/sandboxes", {"templateID": "absent"}, "k3")[0] == 404
    assert post(ramet, "/v2/sandboxes", CLOSED, "k3")[0] == 201
    post(ramet, "/v2/sandboxes", CLOSED)
    assert len(ramet("ls", "-q").split()) == 5


@pytest.mark.long
def test_a_retry_clears_up_after_a_daemon_that_died_before_its_reply(new_home):
    ramet = new_home()
    ramet("rm", ramet("create"))
    pid = ramet.daemon_pid()
    # The thread's first line in the log is the event, after the sandbox's row.
    with injecting(pid, "write", "signal=KILL", "-P", str(ramet.home / "daemon.log")):
        with pytest.raises(ConnectionError):
            post(ramet, "/v2/sandboxes", CLOSED, "k")
        eventually(lambda: not is_alive(pid), "the daemon to die")
    [unknown] = ramet("ls", "-q").split()
    made = post(ramet, "/v2/sandboxes", CLOSED, "k")[1]["sandboxID"]
    assert ramet("ls", "-q") == made != unknown


def test_only_a_request_with_the_token_wakes_a_sandbox(ramet):
    waking = {"timeout": 1, "autoPause": True, "autoResume": {"enabled": True}}
    sandbox = post(ramet, "/v2/sandboxes", CLOSED | waking)[1]["sandboxID"]

    def info():
        return ramet.http("GET", f"/sandboxes/{sandbox}")[1]

    eventually(lambda: info()["state"] == "paused", "the pause")
    assert (info()["lifecycle"], info()["pauseMode"]) == (
        {"onTimeout": "pause", "autoResume": True},
        "full",
    )
    status, error, _ = ramet.http("GET", "/health", None, ramet.access(sandbox))
    assert (status, "was not found" in error["message"]) == (502, True)
    assert ramet.rpc(sandbox, "List", {}, token="wrong")[0] == 502
    assert info()["state"] == "paused"
    assert ramet.rpc(sandbox, "List", {}) == (200, {"processes": []})
    assert ramet.inspect(sandbox)["state"] == "running"

    ramet("pause", sandbox, "--disk-only")
    assert ramet.rpc(sandbox, "List", {})[0] == 502
    assert (info()["pauseMode"], info()["expiresAt"]) == ("filesystem", None)
    ramet.http("PUT", f"/sandboxes/{sandbox}/paused-retention", {"pausedRetentionSeconds": 1})
    eventually(lambda: ramet("ls", "-q") == "", "the retention to end")


def test_older_routes_pages_and_metrics(ramet):
    created = post(ramet, "/sandboxes", CLOSED | {"timeout": 60, "metadata": {"a": "b"}})[1]
    sandbox = created["sandboxID"]
    base = f"/sandboxes/{sandbox}"
    before = ramet.inspect(sandbox)["expires_at"]
    assert post(ramet, f"{base}/refreshes", {"duration": 1})[0] == 204
    assert ramet.inspect(sandbox)["expires_at"] == before
    assert post(ramet, f"{base}/refreshes", {"duration": 600})[0] == 204
    assert ramet.inspect(sandbox)["expires_at"] > before

    ramet.sh(sandbox, "head -c 50M /dev/zero >big; sync; sleep 1")
    samples = ramet.http("GET", f"{base}/metrics")[1]
    assert samples[-1]["diskUsed"] > 50 << 20
    assert 0 < samples[-1]["memUsed"] < samples[-1]["memTotal"] < 1 << 30
    assert max(sample["cpuUsedPct"] for sample in samples) > 0
    assert ramet.http("GET", f"{base}/metrics?end=1000")[1] == []
    assert list(
        ramet.http("GET", f"/sandboxes/metrics?sandbox_ids={sandbox},x")[1]["sandboxes"]
    ) == [sandbox]
    ramet.sh(sandbox, "rm big")

    assert post(ramet, f"{base}/resume", {})[0] == 409
    assert len(ramet.http("GET", "/sandboxes?metadata=a%3Db")[1]) == 1
    post(ramet, f"{base}/pause", {})
    assert ramet.http("GET", "/sandboxes")[1] == []
    for name in ("s:2", "s", "t"):
        post(ramet, f"{base}/snapshots", {"name": name})
    _, first, headers = ramet.http("GET", "/snapshots?name=s&limit=1")
    _, second, last = ramet.http(
        "GET", f"/snapshots?name=s&limit=1&nextToken={headers['x-next-token']}"
    )
    assert [one["snapshotID"] for one in first + second] == ["s", "s:2"]
    assert "x-next-token" not in last
    assert post(ramet, f"{base}/connect", {"memoryMB": 2048})[0] == 501
    assert post(ramet, f"{base}/resume", {})[1]["envdAccessToken"] == created["envdAccessToken"]


def test_what_is_not_supported_is_refused(ramet):
    for body in (
        {"iam": {"tokens": {"a": {}}}},
        {"network": {"exposeLocalhostPorts": False}},
        {"network": {"maskRequestHost": "a"}},
    ):
        assert post(ramet, "/v2/sandboxes", CLOSED | body)[0] == 501
    clash = {"autoPauseMemory": False, "autoResume": {"enabled": True}}
    assert post(ramet, "/v2/sandboxes", CLOSED | clash)[0] == 400
    assert ramet.http("GET", "/v2/sandboxes?state=asleep")[0] == 400
    assert ramet("ls", "-q") == ""
