"""ramet for Python: see the modules `harbor`, `inspect` and `e2b`."""

from ._cli import RametError

__all__ = ["RametError"]
