"""A message past a limit gets an error that names the limit, from every way in."""

import http.client
import json
import ssl
import subprocess
from contextlib import closing
from urllib.parse import urlsplit

from harness import USER, envelope, serving, unwrap

MIB = 1 << 20
HUGE = "x" * (20 * MIB)


def test_a_client_that_sends_all_before_it_reads_gets_the_error(ramet, sandbox):
    body = json.dumps({"metadata": {"a": HUGE}}).encode()
    access = ramet.access(sandbox)
    for path, data, headers, expected, cause in (
        ("/sandboxes", body, {}, 400, "over the limit of 4194304"),
        ("/sandboxes", iter([body]), {}, 400, "over the limit of 4194304"),
        ("/sandboxes", body, {"x-long": "x" * 40_000}, 400, "the limit is 32768"),
        ("/process.Process/SendInput", body, access, 400, "over the limit of 4194304"),
        ("/absent", body, {}, 501, "no route"),
        ("/files?path=a", body, access | {"x-access-token": "wrong"}, 401, "token"),
    ):
        status, error, _ = ramet.http("POST", path, data, headers)
        assert (status, cause in error["message"]) == (expected, True), error

    # These pass the daemon's own limit, or only that of one request to the guest.
    for size, cause in ((len(HUGE), "over the limit of 4194304"), (MIB, "262144")):
        start = envelope({"process": {"cmd": "true", "args": [HUGE[:size]]}})
        [(flag, end)] = unwrap(ramet.rpc(sandbox, "Start", start)[1])
        assert (flag, cause in end["error"]["message"]) == (2, True), end

    # No handler sees a head that does not fit into the HTTP library's buffer.
    assert ramet.http("GET", "/sandboxes", None, {"x-long": HUGE})[0] == 431
    assert ramet.http("GET", f"/{HUGE}")[0] == 414
    assert ramet.sh(sandbox, "echo alive") == "alive"


def test_the_error_also_comes_through_tls_and_without_a_key(new_home, folder):
    ramet = new_home(empty=True)
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=a"
    files = "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run(f"{make} {files}".split(), cwd=folder, check=True, capture_output=True, **USER)
    context = ssl.create_default_context(cafile=folder / "cert.pem")
    tls = ("--tls-certificate", folder / "cert.pem", "--tls-key", folder / "key.pem")
    with (
        serving(ramet, "127.0.0.1:0", *tls) as url,
        closing(http.client.HTTPSConnection(urlsplit(url).netloc, context=context)) as connection,
    ):
        connection.request("POST", "/sandboxes", HUGE)
        assert "over the limit" in json.load(connection.getresponse())["message"]


def test_the_cli_names_the_limit(ramet, sandbox):
    long = "x" * 100_000
    assert "the limit is 32768" in ramet.fails("inspect", long)
    assert "the limit is 32768" in ramet.fails("ls", "--label", f"a={long}")
    assert "262144" in ramet.fails("exec", sandbox, "--", "true", *[long] * 5, status=125)
    labels = [f"--label=a{number}={chr(1) * len(long)}" for number in range(10)]
    assert "over the limit of 4194304" in ramet.fails("create", *labels)


def test_mcp_answers_under_the_id_of_the_request(ramet):
    with ramet.start("mcp", "--network=none", stdin=subprocess.PIPE) as server:

        def send(**message):
            server.stdin.write(json.dumps(message).encode() + b"\n")
            server.stdin.flush()
            return json.loads(server.stdout.readline())

        def call(tool, **arguments):
            return {"method": "tools/call", "params": {"name": tool, "arguments": arguments}}

        tricky = call("file_write", id=5, content=f'\\"}}}},"id":6,{HUGE}\\')
        for answer in (send(id='a"b', **tricky), send(**tricky, id='a"b')):
            assert answer["id"] == 'a"b'
            assert "over the limit of 16777216" in answer["error"]["message"]

        sandbox = send(id=1, **call("sandbox_create"))["result"]["structuredContent"]["sandbox_id"]
        for request, cause in (
            (call("sandbox_exec", sandbox_id=sandbox, command=HUGE[: 9 * MIB]), "of 4194304"),
            (call("file_write", sandbox_id=sandbox, path=HUGE[: 9 * MIB], content=""), "is 32768"),
        ):
            assert cause in send(id=2, **request)["result"]["content"][0]["text"]
        server.stdin.close()
