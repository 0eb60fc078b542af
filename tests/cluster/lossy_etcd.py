"""Members of an etcd that lose something.

Arguments: what they lose, the real one's URL, then an address and the ports to listen on.
With `replies`, they carry a transaction out, and lose its first reply.
With `deletes`, they drop each transaction that would delete a key.
"""

import sys
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

lost, real, address, *ports = sys.argv[1:]
seen = set()


class Member(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        is_transaction = self.path.endswith("/txn")
        if lost == "deletes" and is_transaction and b"delete_range" in body:
            return
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            real + self.path, body
        ) as response:
            reply = response.read()
        if lost == "replies" and is_transaction and body not in seen:
            seen.add(body)
            print("lost a reply", flush=True)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)


for port in ports:
    threading.Thread(target=ThreadingHTTPServer((address, int(port)), Member).serve_forever).start()
