"""What it costs to ask for the stats of many sandboxes."""

import time
from collections.abc import Iterator
from pathlib import Path

from driver import Row, cpu_seconds, create, daemon_pid, in_turn, ramet
from large import all_pids

COUNT = 32


def read_smaps(pids: list[int]) -> float:
    """The usual way to a process's fair share of memory."""
    start = time.process_time()
    for pid in pids:
        Path(f"/proc/{pid}/smaps_rollup").read_bytes()
    return time.process_time() - start


def measure_polling(rounds: int) -> Iterator[Row]:
    parent = create()
    sandboxes = [parent, *ramet("fork", parent, "-n", str(COUNT - 1)).split()]
    daemon = daemon_pid()
    pids = [pid for pid in all_pids() if pid != daemon]

    def poll() -> float:
        time.sleep(1)
        start = cpu_seconds(daemon)
        ramet("stats", "--no-stream", "--json")
        return cpu_seconds(daemon) - start

    work = f"CPU time for `stats` of {COUNT} sandboxes, beside reading their `smaps_rollup`"
    yield in_turn(work, 1, rounds, poll, lambda: read_smaps(pids))
    ramet("rm", *sandboxes)
