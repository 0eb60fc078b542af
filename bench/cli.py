"""What the CLI's own process costs, beside /bin/true.

The time from start to exit would mostly be the daemon's and the guest's. So each row is the CPU
time of the whole process, user and system, from its exec to its exit, against a real daemon.
"""

import os
import time

from driver import RAMET, Row, create, ramet

TARGET = 3


def cpu_microseconds(*argv: str) -> float:
    """The pause lets the daemon finish earlier work, and gives each program equally cold caches."""
    time.sleep(0.05)
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    _, status, usage = os.wait4(os.posix_spawn(argv[0], argv, os.environ, file_actions=quiet), 0)
    if status != 0:
        raise RuntimeError(f"{argv} failed")
    return 1e6 * float(usage.ru_utime + usage.ru_stime)


def measure_cli(rounds: int) -> list[Row]:
    sandbox = create()
    commands = {"exec": ["--", "true"], "fork": ["--name", "child"]}
    rows = []
    for command, arguments in commands.items():
        row = Row(f"The CLI's CPU time for `{command}`", TARGET, [], [], unit="µs")
        for _ in range(rounds):
            row.bare.append(cpu_microseconds("/bin/true"))
            row.ramet.append(cpu_microseconds(RAMET, command, sandbox, *arguments))
            if command == "fork":
                ramet("rm", "child-0")
        rows.append(row)
    ramet("rm", sandbox)
    return rows
