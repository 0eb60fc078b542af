"""A registry for a lab, which is also its own storage, token service and proxy.

It serves the files beside it by name, and plan.json says where it sends its clients. It notes each
address on which it gets a request.
"""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

FOLDER = Path(__file__).parent
PORT = 5000


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        plan = json.loads((FOLDER / "plan.json").read_text())
        with (FOLDER / "reached").open("a") as log:
            print(self.connection.getsockname()[0], file=log)
        if "hosts" in plan:
            (FOLDER / "hosts").write_text(plan["hosts"])

        status, headers, body = 200, {}, b'{"token": "any"}'
        name = self.path.rpartition("/")[2]
        if "/v2/" in self.path and "storage" in plan:
            status, headers = 307, {"Location": f"http://{plan['storage']}:{PORT}/{name}"}
        elif "/v2/" in self.path and "realm" in plan and not self.headers["Authorization"]:
            realm = f"http://{plan['realm']}:{PORT}/token"
            status, headers = 401, {"WWW-Authenticate": f'Bearer realm="{realm}"'}
        elif not name.startswith("token"):
            body = (FOLDER / name).read_bytes()
        self.send_response(status)
        for key, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


server = ThreadingHTTPServer(("", PORT), Handler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print("ready", flush=True)
sys.stdin.read()
