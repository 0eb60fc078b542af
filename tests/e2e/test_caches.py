"""Caches are bounded by the bytes that they really take."""

import os

import pytest
from harness import NO_POOL, eventually

pytestmark = pytest.mark.long


def test_the_memory_cache_counts_what_a_snapshot_occupies(new_home):
    ramet = new_home().configure(NO_POOL)
    source = ramet("create")
    used = ramet.json("snapshot", "create", source, "s")["memory_used_bytes"]
    ramet("rm", source)
    scratch = ramet.home / "ramet-scratch"

    # Each guest has 1 GiB, which is more than either budget.
    for budget, kept in ((4 * used, 2), (used, 1)):
        ramet("shutdown")
        ramet.configure(f"{NO_POOL}[store]\nmemory_cache = {budget}B\n")
        for name in ("base", "s"):
            ramet("rm", ramet("create", "--from", name))
        # Each loaded snapshot has a folder here, and the removal of any snapshot trims the cache.
        source = ramet("create", "--from", "s")
        ramet("snapshot", "create", source, "other", "--disk-only")
        ramet("snapshot", "rm", "other")
        ramet("rm", source)
        eventually(lambda kept=kept: len(os.listdir(scratch)) == kept, f"{kept} loaded snapshots")
