"""Reaching a server inside a guest."""

import random
import socket

import pytest
from harness import Connection

SERVER = """
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_GET(self):
        if self.headers["upgrade"]:
            self.wfile.write(b"HTTP/1.1 101 Yes\\r\\nUpgrade: websocket\\r\\n")
            self.wfile.write(b"Connection: Upgrade\\r\\n\\r\\nfirst\\n")
            for line in self.rfile:
                self.wfile.write(line.upper())
            return
        text = f"{os.uname().nodename} {self.path} {self.headers}".encode()
        self.wfile.write(b"HTTP/1.1 418 Tea\\r\\nX-Own: 1\\r\\n")
        self.wfile.write(b"Transfer-Encoding: chunked\\r\\n\\r\\n")
        self.wfile.write(b"%x\\r\\n%s\\r\\n0\\r\\n\\r\\n" % (len(text), text))
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        while self.headers["transfer-encoding"] and (size := int(self.rfile.readline(), 16)):
            body += self.rfile.read(size + 2)[:-2]
        self.wfile.write(b"HTTP/1.1 200 OK\\r\\nContent-Length: %d\\r\\n\\r\\n" % len(body) + body)
server = ThreadingHTTPServer(("127.0.0.1", 8000), Handler)
print("ready", flush=True)
server.serve_forever()
"""


def serving(ramet, sandbox):
    ramet.background(sandbox, "python3", "-S", "-c", SERVER)
    return sandbox


def ask(address, request):
    host, port = address.split(":")
    with socket.create_connection((host, int(port))) as connection:
        connection.sendall(request)
        connection.shutdown(socket.SHUT_WR)
        return connection.makefile("rb").read()


def test_a_forwarded_port_leads_to_that_sandbox_alone(ramet, sandbox):
    address = ramet("port", serving(ramet, sandbox), "8000")
    assert address.startswith("127.0.0.1:")
    assert ramet.inspect(sandbox)["ports"] == [{"port": 8000, "address": address}]
    child = ramet.fork(sandbox)[0]
    own = ramet("port", child, "8000")
    for where, who in ((address, sandbox), (own, child)):
        assert who.encode() in ask(where, b"GET / HTTP/1.0\r\n\r\n")
    assert "already in use" in ramet.fails("port", child, "80", "--host-port", own.split(":")[1])

    ramet("pause", sandbox)
    ramet("resume", sandbox)
    data = random.Random(7).randbytes(2_000_000)
    assert ask(address, b"POST / HTTP/1.0\r\nContent-Length: 2000000\r\n\r\n" + data).endswith(data)
    ramet("port", sandbox, "8000", "--close")
    ramet("rm", child)
    for closed in (address, own):
        with pytest.raises(ConnectionRefusedError):
            ask(closed, b"")


def test_requests_are_routed_by_header_or_host_name_and_need_the_traffic_token(ramet, sandbox):
    child = ramet.fork(serving(ramet, sandbox))[0]
    tokens = {
        one: ramet.http("GET", f"/sandboxes/{one}")[1]["trafficAccessToken"]
        for one in (sandbox, child)
    }
    by_name = {"Host": f"8000-{child}.example.test", "e2b-traffic-access-token": tokens[child]}
    by_header = {"e2b-sandbox-id": sandbox, "e2b-sandbox-port": "8000"}

    assert ramet.http("GET", "/", None, by_header)[0] == 403
    assert (
        ramet.http("GET", "/", None, by_name | {"e2b-traffic-access-token": tokens[sandbox]})[0]
        == 403
    )
    status, body, headers = ramet.http("GET", "/sandboxes/a%2Fb?c=%26", None, by_name)
    assert (status, headers["x-own"]) == (418, "1")
    assert body.decode().startswith(f"{child} /sandboxes/a%2Fb?c=%26 ")
    assert tokens[child] not in body.decode()

    by_header["e2b-traffic-access-token"] = tokens[sandbox]
    data = random.Random(8).randbytes(1_000_000)
    assert ramet.http("POST", "/", data, by_header)[1] == data
    assert ramet.http("POST", "/", iter([data[:5], data[5:]]), by_header)[1] == data
    status, body, _ = ramet.http("GET", "/", None, by_header | {"e2b-sandbox-port": "8001"})
    assert (status, "port is not open" in body["message"]) == (502, True)


def test_a_websocket_passes_through_and_does_not_hold_the_daemon_up(new_home):
    ramet = new_home()
    ramet("ls")
    sandbox = ramet.http("POST", "/sandboxes", {"allow_internet_access": False})[1]["sandboxID"]
    connection = Connection(ramet.home)
    connection.connect()
    with connection.sock as client, client.makefile("rb") as lines:
        head = f"GET / HTTP/1.1\r\nHost: 8000-{serving(ramet, sandbox)}.test\r\n"
        client.sendall(f"{head}Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n".encode())
        answer = b"".join(iter(lines.readline, b"\r\n"))
        assert answer.startswith(b"HTTP/1.1 101") and b"Upgrade: websocket" in answer
        assert lines.readline() == b"first\n"
        for word in (b"before\n", b"after\n"):
            client.sendall(word)
            assert lines.readline() == word.upper()
            ramet.fork(sandbox)
        ramet("shutdown")
        assert lines.read() == b""
