"""The lab's servers. On the host: DNS and HTTP. In the world: HTTP, TLS, echoes and a proxy."""

import json
import os
import select
import socket
import socketserver
import ssl
import struct
import subprocess
import sys
import threading
import time
from contextlib import suppress
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

os.chdir(os.path.dirname(__file__))
NAMES = json.loads(sys.argv[2])


def note(**what):
    with open("requests", "a") as log:
        print(json.dumps(what), file=log)


class Dns(socketserver.DatagramRequestHandler):
    def handle(self):
        query, labels, at = self.packet, [], 12
        while query[at]:
            labels.append(query[at + 1 : at + 1 + query[at]].decode())
            at += query[at] + 1
        name, kind = ".".join(labels), query[at + 2]
        note(dns=name)
        data = {1: socket.inet_aton(NAMES.get(name, "0.0.0.0")), 16: b"\4text"}.get(kind)
        found = name in NAMES and data is not None
        self.wfile.write(
            query[:2] + struct.pack(">5H", 0x8180 | 3 * (name not in NAMES), 1, found, 0, 0)
        )
        self.wfile.write(query[12 : at + 5])
        if found:
            self.wfile.write(struct.pack(">3HIH", 0xC00C, kind, 1, 1, len(data)) + data)


class UdpEcho(socketserver.DatagramRequestHandler):
    def handle(self):
        note(udp=self.packet[:40].decode())
        self.wfile.write(self.packet)


class TcpEcho(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"welcome\n")
        for line in self.rfile:
            note(tcp=line.decode().strip())
            self.wfile.write(line)


class Web(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def __init__(self, *arguments):
        super().__init__(*arguments, directory="www")

    def log_message(self, *_):
        pass

    def parse_request(self):
        parsed = super().parse_request()
        if parsed:
            headers = {name.lower(): value for name, value in self.headers.items()}
            address, port = self.connection.getsockname()
            note(address=address, port=port, method=self.command, path=self.path, **headers)
        return parsed

    def reply(self, body, status=200, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def upload_pack(self, kind, start, *options, request=b""):
        repository = next(part for part in self.path.split("/") if part.endswith(".git"))
        command = ["git", "upload-pack", "--stateless-rpc", *options, f"www/{repository}"]
        answer = start + subprocess.check_output(command, input=request)
        self.reply(answer, **{"Content-Type": f"application/x-git-upload-pack-{kind}"})

    def echo_lines(self, head):
        self.close_connection = True
        self.wfile.write(head + b"\r\n\r\n")
        for line in self.rfile:
            self.wfile.write(line)

    def do_GET(self):
        last = self.path.rpartition("/")[2]
        if last == "hello":
            self.reply(b"hello")
        elif last == "mirror":
            self.reply(str(self.headers).encode(), Seen=self.headers["authorization"])
        elif last == "redirect":
            self.reply(b"", 302, Location="https://other.test/hello")
        elif last == "refs?service=git-upload-pack":
            start = b"001e# service=git-upload-pack\n0000"
            self.upload_pack("advertisement", start, "--advertise-refs")
        elif last == "socket" and self.headers["upgrade"] == "websocket":
            self.echo_lines(b"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket")
        elif last == "drip":
            self.close_connection = True
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            with suppress(OSError):
                while True:
                    self.wfile.write(b"drip\n")
                    time.sleep(0.2)
        else:
            super().do_GET()

    def do_POST(self):
        if self.path.endswith("/duplex"):
            self.echo_lines(b"HTTP/1.1 200 OK")
            return
        if self.path.endswith("/unread"):  # A careless server, which reads on after any request.
            self.reply(b"unread")
            self.close_connection = False
            return
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        while self.headers["transfer-encoding"] and (size := int(self.rfile.readline(), 16)):
            body += self.rfile.read(size + 2)[:-2]
        self.close_connection = True
        if self.path.endswith("/git-upload-pack"):
            self.upload_pack("result", b"", request=body)
        else:
            self.reply(body)


class Proxy(Web):
    """Leads every name to the world's own servers."""

    def do_CONNECT(self):
        with socket.create_connection(("127.0.0.1", int(self.path.split(":")[1]))) as server:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            ends = {server: self.connection, self.connection: server}
            while data := (ready := select.select(list(ends), [], [])[0][0]).recv(65536):
                ends[ready].sendall(data)
        self.close_connection = True

    def do_GET(self):
        self.reply(f"proxied {urlsplit(self.path).hostname}".encode())


def serve(kind, address, handler, tls=False):
    server = kind(address, handler)
    server.daemon_threads = True
    server.handle_error = lambda *_: None
    if tls:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain("cert.pem", "key.pem")
        server.socket = context.wrap_socket(server.socket, True, do_handshake_on_connect=False)
    threading.Thread(target=server.serve_forever, daemon=True).start()


socket.getfqdn = lambda _: "lab"
serve(ThreadingHTTPServer, ("", 80), Web)
if sys.argv[1] == "host":
    serve(socketserver.UDPServer, ("127.0.0.53", 53), Dns)
else:
    serve(ThreadingHTTPServer, ("", 443), Web, tls=True)
    serve(ThreadingHTTPServer, ("", 8443), Web, tls=True)
    serve(ThreadingHTTPServer, ("", 3128), Proxy)
    serve(socketserver.ThreadingTCPServer, ("", 7), TcpEcho)
    socketserver.UDPServer.max_packet_size = 65535
    serve(socketserver.UDPServer, ("", 7), UdpEcho)
print("ready", flush=True)
sys.stdin.read()
