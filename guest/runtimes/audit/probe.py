"""For the audit: started before the fork, it draws once from each generator for each input line."""

from __future__ import annotations

import random
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module


def temporary_name() -> str:
    return tempfile.mktemp()


def main() -> None:
    sources: dict[str, Callable[[], object]] = {
        "running-random": random.random,
        "running-instance": random.Random().random,
        "running-tempfile": temporary_name,
        "running-hash": lambda: hash("ramet"),
    }
    with suppress(ImportError):
        ssl = import_module("ssl")
        if ssl.OPENSSL_VERSION_INFO >= (3,):
            sources["running-openssl"] = lambda: ssl.RAND_bytes(16).hex()
    with suppress(ImportError, AttributeError):
        numpy = import_module("numpy.random")
        sources["numpy-generator"] = numpy.default_rng().random
        sources["numpy-global"] = numpy.random

    for _ in sys.stdin:
        print(*(f"{key}\t{draw()}" for key, draw in sources.items()), "end", sep="\n", flush=True)


if sys.hexversion >= 0x03090000:
    main()
