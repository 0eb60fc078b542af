"""What module.c offers to the hooks that are written in Python. See table.h and listing.h."""

from typing import Any

NUMPY: int
TORCH: int
HOOKED: int
SEEDED: int
FAILED: int
RANDOM: int

def put(library: int, generator: object, ranges: list[tuple[int, int, int]], since: int) -> None:
    """Lists a generator, as listing_put does. Each range is an address, a size and a value."""

def drop(generator: object) -> bool: ...
def generation() -> int: ...
def mark(library: int, bit: int) -> None:
    """Sets a mark on a library. HOOKED also clears SEEDED, which the self-test has set."""

def set_code(index: int, address: int) -> None: ...
def keep_for_ever(value: object) -> None: ...
def memory_at(address: int, size: int) -> bytes: ...
def patch(compiled: type, name: str, value: object) -> None: ...
def load_hook(library: int) -> Any: ...
