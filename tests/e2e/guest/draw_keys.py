"""Draws from OpenSSL and AWS-LC through Python, as drawing.py describes."""

import ssl
import sys

from awscrt.crypto import ED25519, ED25519ExportFormat
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey


def client_random():
    outgoing = ssl.MemoryBIO()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname="localhost").do_handshake()
    except ssl.SSLWantReadError:
        return outgoing.read()[11:43]


for _ in sys.stdin:
    print("ssl.RAND_bytes", ssl.RAND_bytes(16).hex(), sep="\t")
    print("ClientHello", client_random().hex(), sep="\t")
    print("X25519", X25519PrivateKey.generate().private_bytes_raw().hex(), sep="\t")
    key = ED25519.new_generate().export_public_key(ED25519ExportFormat.RAW)
    print("Ed25519 of AWS-LC", key.hex(), sep="\t")
    print("end", flush=True)
