"""Debian's docker-registry on loopback, and a front for it that misbehaves on request."""

import base64
import http.client
import json
import subprocess
import threading
import time
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from containers import tool
from harness import eventually

USERNAME, PASSWORD, IDENTITY_TOKEN = "reader", "p:ss w\u00f6rd", "refresh-me"
BASIC = base64.b64encode(f"{USERNAME}:{PASSWORD}".encode()).decode()


@contextmanager
def registry(folder, name, tls=None, lab=None, **settings):
    """Yields HOST:PORT. All that share a folder serve the same images."""
    config = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(folder / "storage")}},
        "http": {"addr": "127.0.0.1:0"} | ({"tls": tls} if tls else {}),
    }
    (folder / f"{name}.yml").write_text(json.dumps(config | settings))
    log = folder / f"{name}.log"
    command = [*(lab.prefix if lab else ()), "docker-registry", "serve", folder / f"{name}.yml"]
    user = lab.user if lab else {}
    with log.open("w") as out, subprocess.Popen(command, stdout=out, stderr=out, **user) as server:
        try:
            eventually(lambda: "listening on" in log.read_text(), "the registry to listen")
            yield log.read_text().split("listening on ")[1].split('"')[0].split(",")[0]
        finally:
            server.kill()


def certificate(folder):
    key, path = folder / "key.pem", folder / "certificate.pem"
    options = "-x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    tool("openssl", "req", *options.split(), "-keyout", key, "-out", path)
    return {"certificate": str(path), "key": str(key)}


def htpasswd(folder):
    tool("htpasswd", "-Bbc", folder / "htpasswd", USERNAME, PASSWORD)
    return {"htpasswd": {"realm": "test", "path": str(folder / "htpasswd")}}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append((self.path, self.headers))
        self.server.answer(self)

    do_POST = do_GET

    def reply(self, status, body=b"", headers=(), length=None):
        self.send_response(status)
        for name, value in dict(headers).items():
            self.send_header(name, value)
        self.send_header("Content-Length", len(body) if length is None else length)
        self.end_headers()
        self.wfile.write(body)

    def ask(self, upstream):
        """The status, body and headers that the real registry gives for this request."""
        passed = {key: self.headers[key] for key in ("Accept", "Range") if key in self.headers}
        with closing(http.client.HTTPConnection(upstream)) as connection:
            connection.request("GET", self.path, headers=passed)
            response = connection.getresponse()
            kept = ("Content-Type", "Content-Range", "Docker-Content-Digest")
            headers = {key: response.headers[key] for key in kept if key in response.headers}
            return response.status, response.read(), headers

    def log_message(self, *arguments):
        pass


@contextmanager
def front(answer):
    """A server whose `answer` gets each request. `seen` lists them."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.answer, server.seen = answer, []
        server.address = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()


def issue_tokens(keys):
    """Answers as a token service. Anybody may pull what is under public/."""

    def part(data):
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    def answer(request):
        form = request.rfile.read(int(request.headers.get("Content-Length", 0))).decode()
        query = {key: one for key, [one] in parse_qs(form or urlsplit(request.path).query).items()}
        shown = request.headers["Authorization"] or query.get("refresh_token")
        if shown and shown not in (f"Basic {BASIC}", IDENTITY_TOKEN):
            return request.reply(401)
        kind, name, action = query["scope"].split(":")
        actions = [action] if shown or name.startswith("public/") else []
        claims = {"iss": "test", "aud": query["service"], "exp": int(time.time()) + 600}
        claims["access"] = [{"type": kind, "name": name, "actions": actions}]
        chain = tool("openssl", "x509", "-in", keys["certificate"], "-outform", "DER")
        signed = part({"alg": "RS256", "x5c": [base64.b64encode(chain).decode()]})
        signed += b"." + part(claims)
        signature = subprocess.check_output(
            ["openssl", "dgst", "-sha256", "-sign", keys["key"]], input=signed
        )
        token = (signed + b"." + part(signature)).decode()
        return request.reply(200, json.dumps({"access_token" if form else "token": token}).encode())

    return answer
