"""The key, TLS, the port of `ramet env`, the API's limits, and what an operator can watch."""

import http.client
import json
import os
import re
import socket
import ssl
import stat
import subprocess
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import pytest
from harness import eventually, give_to_user, serving

COUNT_AT_END = """
import socket
server = socket.create_server(("127.0.0.1", 9000))
print("ready", flush=True)
client, _ = server.accept()
client.recv(65536)
client.sendall(b"HTTP/1.1 101 Yes\\r\\nUpgrade: count\\r\\n\\r\\n")
client.sendall(b"%d" % len(client.makefile("rb").read()))
"""


def ask(url, path, method="GET", body=None, **headers):
    with closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        return response.status, response.read().decode()


def status_for_stranger(url, key):
    """Asks as a user who is neither the daemon's nor root."""
    as_root = [] if os.geteuid() == 0 else ["unshare", "--map-auto", "--map-root-user"]
    curl = ["curl", "-so/dev/null", "-w%{http_code}", "--noproxy", "*", f"-Hx-api-key: {key}"]
    command = [*as_root, "setpriv", "--reuid=1", *curl, f"{url}/v2/sandboxes"]
    return subprocess.check_output(command, text=True)


def certificate(folder, name):
    paths = folder / f"{name}.pem", folder / f"{name}.key"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=ramet"
    subprocess.run(
        [
            "openssl",
            *request.split(),
            "-addext",
            "subjectAltName=IP:127.0.0.1",
            "-out",
            paths[0],
            "-keyout",
            paths[1],
        ],
        check=True,
        capture_output=True,
    )
    give_to_user(folder)
    return paths


def test_env_opens_one_lasting_port_that_needs_the_key(new_home):
    ramet = new_home()
    ramet("ls")
    assert stat.S_IMODE((ramet.home / "api-key").stat().st_mode) == 0o600
    script = ramet("env", env={"http_proxy": "http://127.0.0.1:9", "no_proxy": "it's"})
    shown = subprocess.check_output(["sh", "-c", f"{script}\nenv -0"], env={}, text=True)
    variables = dict(line.split("=", 1) for line in shown.split("\0") if line)
    url, key = variables["E2B_API_URL"], variables["E2B_API_KEY"]
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+", url)
    assert (variables["E2B_SANDBOX_URL"], variables["no_proxy"]) == (url, "127.0.0.1,it's")

    ramet("shutdown")
    assert ramet.json("env")["E2B_API_URL"] == url
    assert ask(url, "/health")[0] == 204
    for path in ("/v2/sandboxes", "/metrics", "/ramet/v1/events", "/no/such/route"):
        assert ask(url, path)[0] == ask(url, path, **{"x-api-key": key[:-1]})[0] == 401
    assert ask(url, "/v2/sandboxes", **{"x-api-key": key}) == (200, "[]")
    assert ask(url, "/metrics", authorization=f"Bearer {key}")[0] == 200
    assert ask(url, "/ramet/v1/loopback", "DELETE", **{"x-api-key": key})[0] == 501

    # Whoever takes the port while no daemon runs is sent this key, which is then of no use to them.
    api_key = (ramet.home / "api-key").read_text().strip()
    assert ask(url, "/v2/sandboxes", **{"x-api-key": api_key})[0] == 401
    ramet("shutdown")
    with serving(ramet, "0") as other:
        assert ask(other, "/v2/sandboxes", **{"x-api-key": key})[0] == 401
        assert ask(other, "/v2/sandboxes", **{"x-api-key": api_key})[0] == 200
        assert status_for_stranger(other, api_key) == "200"
        assert status_for_stranger(url, key) == "403"

    ramet("env", "--close")
    ramet("shutdown")
    ramet("ls")
    with pytest.raises(ConnectionRefusedError):
        ask(url, "/health")


def test_tls(new_home, folder):
    ramet = new_home()
    (own, key), (other, other_key) = certificate(folder, "own"), certificate(folder, "other")
    for options, cause in (
        (["--tls-certificate", own], "needs both"),
        (["--tls-certificate", own, "--tls-key", other_key], "is not the key of"),
        (["--tls-certificate", key, "--tls-key", key], "no PEM certificate"),
    ):
        assert cause in ramet.fails("serve", "--listen", "0", *options, status=2)

    with serving(ramet, "0", "--tls-certificate", own, "--tls-key", key) as url:
        assert url.startswith("https://127.0.0.1:")
        api_key = (ramet.home / "api-key").read_text().strip()
        remote = {"RAMET_URL": url, "RAMET_API_KEY": api_key, "SSL_CERT_FILE": str(own)}
        assert ramet("run", "-i", "--", "wc", "-c", input=bytes(500_000), env=remote) == "500000"
        assert "cannot reach" in ramet.fails("ls", env=remote | {"SSL_CERT_FILE": str(other)})
        with pytest.raises((ConnectionError, http.client.BadStatusLine)):
            ask(url, "/health")

        # The guest learns when an upgraded connection's client has finished.
        sandbox = ramet("create")
        ramet.background(sandbox, "python3", "-S", "-c", COUNT_AT_END)
        token = ramet.http("GET", f"/sandboxes/{sandbox}")[1]["trafficAccessToken"]
        plain = socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=120)
        trust = ssl.create_default_context(cafile=own)
        client = trust.wrap_socket(plain, server_hostname="127.0.0.1")
        with client, client.makefile("rb") as reply:
            client.sendall(
                f"GET / HTTP/1.1\r\nHost: 9000-{sandbox}.test\r\nConnection: Upgrade\r\n"
                f"Upgrade: count\r\ne2b-traffic-access-token: {token}\r\n\r\n".encode()
            )
            assert b"".join(iter(reply.readline, b"\r\n")).startswith(b"HTTP/1.1 101")
            client.sendall(bytes(500_000))
            socket.socket.shutdown(client, socket.SHUT_WR)
            assert reply.read() == b"500000"


def test_a_listener_beyond_loopback_takes_no_key_in_the_clear(new_home, lab):
    ramet = new_home().configure("[api]\ndomain = boxes.test:7070\ntls_names = lb.test\n")
    ramet.lab = lab

    def remote(url, **variables):
        key = (ramet.home / "api-key").read_text().strip()
        return {"RAMET_URL": url.replace("0.0.0.0", "127.0.0.1"), "RAMET_API_KEY": key, **variables}

    authority = ramet.home / "api-ca.pem"
    with serving(ramet, "0.0.0.0:0") as url:
        first = authority.read_text()
        assert url.startswith("https://") and "PRIVATE" not in first
        assert ramet.json("ls", env=remote(url, SSL_CERT_FILE=str(authority))) == []
        assert "api-ca.pem" in ramet.fails("ls", env=remote(url))
        assert "needs https://" in ramet.fails("ls", env=remote(url.replace("https", "http")))
        for name, trusted in (
            ("80-a.boxes.test", True),
            ("lb.test", True),
            ("other.test", False),
        ):
            to = f"::127.0.0.1:{urlsplit(url).port}"
            curl = ["curl", "-s", "--noproxy", "*", "--cacert", authority, "--connect-to", to]
            result = subprocess.run([*lab.prefix, *curl, f"https://{name}/health"], **lab.user)
            assert result.returncode == (0 if trusted else 60)
    with serving(ramet, "0.0.0.0:0"):
        assert authority.read_text() == first

    with serving(ramet.configure("[api]\ntls = proxy\n"), "0.0.0.0:0") as url:
        assert url.startswith("http://") and ramet.json("ls", env=remote(url)) == []


def test_each_limit_is_named_in_its_refusal(new_home):
    ramet = new_home().configure("[limits]\nmax_connections = 5\nmax_sandboxes = 1\n")
    variables = ramet.json("env")
    url, key = variables["E2B_API_URL"], {"x-api-key": variables["E2B_API_KEY"]}
    nested = '{"a":' * 33 + "1" + "}" * 33
    sandbox = ramet("create")
    for path, body, headers, status, cause in (
        ("/sandboxes", None, {"content-length": str(5 << 20)}, 400, "limit of 4194304 bytes"),
        ("/sandboxes", None, {"x-long": "a" * 33_000}, 400, "the limit is 32768"),
        ("/sandboxes", None, {"x-long": "a" * 70_000}, 431, ""),
        ("/sandboxes", nested, {}, 400, "deeper than the limit of 32"),
        ("/sandboxes", "{}", {}, 429, "limit of 1"),
        (f"/sandboxes/{sandbox}/fork", "{}", {}, 429, "limit of 1"),
    ):
        answer = ask(url, path, "POST", body, **key, **headers)
        assert (answer[0], cause in answer[1]) == (status, True), answer

    eventually(lambda: "ramet_http_connections 1\n" in ask(url, "/metrics", **key)[1], "quiet")
    with ExitStack() as idle:
        for _ in range(5):
            idle.enter_context(socket.create_connection(("127.0.0.1", urlsplit(url).port)))
        status, text = ask(url, "/v2/sandboxes", **key)
        assert (status, "max_connections" in text) == (429, True)
        assert ramet("ls", "-q") == sandbox
    eventually(lambda: ask(url, "/v2/sandboxes", **key)[0] == 200, "room")


def test_events_metrics_and_the_log_tell_one_story(new_home):
    ramet = new_home().configure("[log]\nformat = json\nrequests = true\n")
    ramet("ls")
    with ramet.start("events", "--json", "--since", "0") as follower:
        sandbox = ramet("create", "--name", "first")
        [child] = ramet.fork(sandbox)
        token = ramet.token(child)
        ramet.http("GET", "/files?path=x&signature=v1_secret")
        ramet("pause", child)
        ramet("snapshot", "create", child, "s")
        ramet("rm", child)
        events = [json.loads(follower.stdout.readline()) for _ in range(5)]
        follower.terminate()
    types = [
        "sandbox.created",
        "sandbox.forked",
        "sandbox.paused",
        "snapshot.created",
        "sandbox.removed",
    ]
    assert [(one["seq"], one["type"]) for one in events] == list(enumerate(types, 1))
    assert (events[1]["parent"], events[4]["reason"]) == (sandbox, "it was removed")
    [line] = ramet("events", "--no-follow", "--since", "4").splitlines()
    assert f" sandbox.removed seq=5 sandbox={child} " in line
    assert "the latest event is number 5" in ramet.fails("events", "--since", "99")

    text = ramet.http("GET", "/metrics")[1].decode()
    metrics = dict(line.rsplit(" ", 1) for line in text.splitlines() if line[0] != "#")
    fork = 'method="POST",route="/sandboxes/*/fork"'
    assert metrics['ramet_sandboxes{state="running"}'] == "1"
    assert metrics['ramet_events_total{type="sandbox.forked"}'] == "1"
    assert metrics[f'ramet_http_requests_total{{{fork},status="2xx"}}'] == "1"
    assert metrics[f'ramet_http_request_duration_seconds_bucket{{{fork},le="+Inf"}}'] == "1"

    log = (ramet.home / "daemon.log").read_text()
    lines = [json.loads(line) for line in log.splitlines()]
    assert [one["message"] for one in lines if one["message"] in types] == types
    assert {"route": "/files", "status": 401}.items() < next(
        one for one in lines if "error" in one
    ).items()
    assert token not in log and "v1_secret" not in log
