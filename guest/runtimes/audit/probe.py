"""The audit starts this before a fork. It draws once from each generator for each input line.

Arguments choose among the groups of generators. Without any, it takes all that the image has.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    Sources = dict[str, Callable[[], object]]

DRAW_BYTES = 16
GNUTLS_RND_KEY = 2


def random() -> Sources:
    return {"running-random": import_module("random").random}


def standard_library() -> Sources:
    return {
        "running-instance": import_module("random").Random().random,
        "running-tempfile": import_module("tempfile").mktemp,
        "running-hash": lambda: hash("ramet"),
    }


def openssl() -> Sources:
    ssl = import_module("ssl")
    return {"running-openssl": lambda: ssl.RAND_bytes(DRAW_BYTES).hex()}


def cryptography() -> Sources:
    x25519 = import_module("cryptography.hazmat.primitives.asymmetric.x25519")
    forms = import_module("cryptography.hazmat.primitives.serialization")
    generate, raw = x25519.X25519PrivateKey.generate, (forms.Encoding.Raw, forms.PublicFormat.Raw)
    return {"cryptography": lambda: generate().public_key().public_bytes(*raw).hex()}


def filled_by(fill: Callable[[object], object]) -> Callable[[], object]:
    buffer = import_module("ctypes").create_string_buffer(DRAW_BYTES)

    def draw() -> object:
        fill(buffer)
        return buffer.raw.hex()

    return draw


def gnutls() -> Sources:
    library = import_module("ctypes").CDLL("libgnutls.so.30")
    return {"gnutls": filled_by(lambda out: library.gnutls_rnd(GNUTLS_RND_KEY, out, DRAW_BYTES))}


def libgcrypt() -> Sources:
    """Draws nonces. The main generator mixes in the time, so the controls would not repeat."""
    library = import_module("ctypes").CDLL("libgcrypt.so.20")
    library.gcry_check_version(None)
    return {"libgcrypt": filled_by(lambda out: library.gcry_create_nonce(out, DRAW_BYTES))}


def nss() -> Sources:
    library = import_module("ctypes").CDLL("libnss3.so")
    if library.NSS_NoDB_Init(None) != 0:
        return {}
    return {"nss": filled_by(lambda out: library.PK11_GenerateRandom(out, DRAW_BYTES))}


def sqlite() -> Sources:
    database = import_module("sqlite3").connect(":memory:")
    return {"sqlite": lambda: database.execute("SELECT random()").fetchone()[0]}


def numpy() -> Sources:
    module = import_module("numpy.random")
    return {"numpy-generator": module.default_rng().random, "numpy-global": module.random}


def torch() -> Sources:
    module = import_module("torch")
    return {"torch": lambda: module.rand(4).tolist()}


GROUPS = (
    random,
    standard_library,
    openssl,
    cryptography,
    gnutls,
    libgcrypt,
    nss,
    sqlite,
    numpy,
    torch,
)


def main(chosen: list[str]) -> None:
    sources: Sources = {}
    for group in GROUPS:
        if not chosen or group.__name__ in chosen:
            with suppress(ImportError, AttributeError, OSError):
                sources |= group()

    for _ in sys.stdin:
        print(*(f"{key}\t{draw()}" for key, draw in sources.items()), "end", sep="\n", flush=True)


if sys.hexversion >= 0x03090000:
    main(sys.argv[1:])
