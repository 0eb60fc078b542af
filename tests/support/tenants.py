"""What the tests of keys have in common."""

import base64
import hashlib
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode


def at_once(count, call):
    with ThreadPoolExecutor(count) as threads:
        return sorted(threads.map(call, range(count)))


def signed_url(token, path):
    digest = hashlib.sha256(f"{path}:read::{token}".encode()).digest()
    signature = "v1_" + base64.b64encode(digest).decode().rstrip("=")
    return "/files?" + urlencode({"path": path, "signature": signature})
