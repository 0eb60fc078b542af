"""Loads ramet's hook, then makes way for the image's own sitecustomize.

Every Python compiles this as it starts, Python 2 included, so it is short and plain.
"""

import sys

try:
    if sys.hexversion >= 0x03090000 and not sys.abiflags:
        __import__("_ramet")
except ImportError:
    pass
sys.path.remove(__file__.rpartition("/")[0])
# If there is no other, site expects the ImportError.
ours = sys.modules.pop("sitecustomize")
__import__("sitecustomize")
