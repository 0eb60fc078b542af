"""A receiver of webhooks on loopback, which checks signatures as E2B's documentation says to."""

import base64
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


def is_signed(secret: str, body: bytes, signature: str) -> bool:
    digest = hashlib.sha256(secret.encode() + body).digest()
    return base64.b64encode(digest).decode().rstrip("=") == signature


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: "Receiver"

    def log_message(self, *_: Any) -> None:
        pass

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        statuses = self.server.statuses.get(self.path)
        status = statuses.pop(0) if statuses else 200
        got = {"path": self.path, "headers": self.headers, "body": body, "status": status}
        self.server.got.append(got | {"event": json.loads(body)})
        if not status:
            self.server.closing.wait()
            self.close_connection = True
            return
        self.send_response(status)
        self.send_header("Location", "/redirected")
        self.send_header("Content-Length", "0")
        self.end_headers()


class Receiver(ThreadingHTTPServer):
    """`statuses` has the next answers for each path, after which it is 200. 0 never answers."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.got: list[dict[str, Any]] = []
        self.statuses: dict[str, list[int]] = {}
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.closing.set()
        self.shutdown()
        self.server_close()

    def at(self, path: str) -> list[dict[str, Any]]:
        return [one for one in self.got if one["path"] == path]

    def accepted(self, path: str) -> list[dict[str, Any]]:
        return [one["event"] for one in self.at(path) if one["status"] == 200]
