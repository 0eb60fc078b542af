"""The web app of the compose stack. It keeps one connection each to PostgreSQL and the outside."""

import json
import os
import socket
import ssl
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psycopg2

KEY_SHARE = bytes.fromhex("003300260024001d0020")


def patiently(connect):
    while True:
        try:
            return connect()
        except (OSError, psycopg2.OperationalError):
            time.sleep(0.3)


def redis(*words):
    with socket.create_connection(("cache", 6379)) as cache:
        cache.sendall(f"{' '.join(words)}\r\nQUIT\r\n".encode())
        return cache.makefile().read().split()[:-1]


def query(text, *values):
    with database.cursor() as cursor:
        cursor.execute(text, values)
        return [row[0] for row in cursor]


def key_share():
    sent = ssl.MemoryBIO()
    try:
        tls.wrap_bio(ssl.MemoryBIO(), sent, server_hostname="peer").do_handshake()
    except ssl.SSLWantReadError:
        return sent.read().partition(KEY_SHARE)[2][:32].hex()


def draw():
    return {"uuid": query("SELECT gen_random_uuid()::text")[0], "key share": key_share()}


def wait():
    """Lasts until /release names its row, and holds a connection to Redis meanwhile."""
    name = redis("BLPOP", "names", "0")[-1]
    return query("INSERT INTO names VALUES (%s) RETURNING name", name)


def outside():
    try:
        echo.sendall(b"1 alive\n")
        return echo.recv(99).decode().strip()
    except OSError:
        return "cut"


ROUTES = {
    "draw": draw,
    "wait": wait,
    "outside": outside,
    "waiting": lambda: "cmd=blpop" in redis("CLIENT", "LIST"),
    "release": lambda name: redis("RPUSH", "names", name),
    "rows": lambda: query("SELECT name FROM names"),
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        _, name, *arguments = self.path.split("/")
        body = json.dumps(ROUTES[name](*arguments)).encode()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)


database = patiently(lambda: psycopg2.connect(host="db", user="postgres"))
database.autocommit = True
database.cursor().execute("CREATE TABLE names (name text)")
patiently(lambda: redis("PING"))
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
if os.environ.get("OUTSIDE"):
    echo = socket.create_connection((os.environ["OUTSIDE"], 7))
    echo.recv(99)
socket.getfqdn = str
ThreadingHTTPServer(("", 8000), Handler).serve_forever()
