"""Members of an etcd that carry a transaction out, and lose its first reply.

Arguments: the real one's URL, then an address and the ports to listen on.
"""

import sys
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

real, address, *ports = sys.argv[1:]
seen = set()


class Member(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            real + self.path, body
        ) as response:
            reply = response.read()
        if self.path.endswith("/txn") and body not in seen:
            seen.add(body)
            print("lost a reply", flush=True)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)


for port in ports:
    threading.Thread(target=ThreadingHTTPServer((address, int(port)), Member).serve_forever).start()
