"""Draws as drawing.py describes, from nginx's handshakes and from extensions written in Rust."""

import socket
import ssl
import sys

import pydantic_core
import uuid_utils


def server_random():
    outgoing = ssl.MemoryBIO()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname="localhost").do_handshake()
    except ssl.SSLWantReadError:
        with socket.create_connection(("127.0.0.1", 443)) as connection:
            connection.sendall(outgoing.read())
            return connection.recv(43, socket.MSG_WAITALL)[11:]


for _ in sys.stdin:
    assert pydantic_core.from_json(pydantic_core.to_json({"a": 1})) == {"a": 1}
    print("nginx ServerHello", server_random().hex(), sep="\t")
    print("uuid_utils.uuid4", uuid_utils.uuid4(), sep="\t")
    print("end", flush=True)
