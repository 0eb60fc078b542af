"""What the runtime hooks cost: in a draw, at Python's start, and in a fork."""

import json
import re
import time

import packages
from driver import Row, create, home, in_turn, ramet

UNHOOKED = ("env", "-u", "PYTHONPATH", "-u", "NODE_OPTIONS", "-u", "OPENSSL_CONF")

# Each prints the seconds that the quickest of several batches took.
PYTHON_DRAW = "import timeit; print(min(timeit.repeat({!r}, {!r}, number={}, repeat=5)))"
NODE_DRAW = """
const crypto = require('crypto');
let kept = 0;
const batch = () => {{
  const start = performance.now();
  for (let i = 0; i < {1}; i++) kept += {0};
  return (performance.now() - start) / 1000;
}};
console.log(Math.min(...Array.from({{ length: 8 }}, batch)), kept);
"""
PYTHON_START = """
for _ in 1 2 3 4 5; do
    start=$EPOCHREALTIME; python3 -c pass; echo "$start $EPOCHREALTIME"
done | awk '{ print $2 - $1 }' | sort -g
"""
WORK = {
    "100,000 × Python `random()`": (
        *("python3", "-c"),
        PYTHON_DRAW.format("random()", "from random import random", 100_000),
    ),
    "20,000 × NumPy `Generator.random()`": (
        *("python3", "-c"),
        PYTHON_DRAW.format(
            "draw()", "import numpy; draw = numpy.random.default_rng().random", 20_000
        ),
    ),
    "5,000 × OpenSSL `RAND_bytes(32)`": (
        *("python3", "-c"),
        PYTHON_DRAW.format("RAND_bytes(32)", "from ssl import RAND_bytes", 5000),
    ),
    "1,000,000 × Node `Math.random()`": ("node", "-e", NODE_DRAW.format("Math.random()", 10**6)),
    "20,000 × Node `randomUUID()`": (
        *("node", "-e"),
        NODE_DRAW.format("crypto.randomUUID().length", 20_000),
    ),
    "Python's start": ("bash", "-c", PYTHON_START),
}
RESIDENT = "import random, ssl, time; print(flush=True); time.sleep(9999)"


def measure_in_guest(sandbox: str, work: str, rounds: int) -> Row:
    def seconds(*prefix: str) -> float:
        return float(ramet("exec", sandbox, "--", *prefix, *WORK[work]).split()[0])

    row = in_turn(work, 1.1, 2 * rounds, lambda: seconds("env"), lambda: seconds(*UNHOOKED))
    row.typical = min  # the same work each time, so all above that is the host's noise
    return row


def fork_and_step_seconds(parent: str) -> tuple[float, float]:
    """The step is the freeze with its survey, and the renewal in the parent and in the child."""
    start = time.perf_counter()
    [child] = json.loads(ramet("fork", parent, "--json"))
    ramet("exec", child["id"], "--", "true")
    whole = time.perf_counter() - start
    ramet("rm", child["id"])
    survey = re.findall(r"frozen and surveyed in ([0-9.]+) ms", (home() / "daemon.log").read_text())
    [renewal] = [step["ms"] for step in child["reseal"]["steps"] if step["name"] == "runtimes"]
    return whole, (float(survey[-1]) + 2 * renewal) / 1000


def measure_step(rounds: int) -> Row:
    parent = create()
    for _ in range(20):
        pid = ramet("exec", parent, "-d", "--", "python3", "-c", RESIDENT).strip()
        while not ramet("logs", parent, pid):
            time.sleep(0.1)
    wholes, steps = zip(*(fork_and_step_seconds(parent) for _ in range(rounds)), strict=True)
    ramet("rm", parent)
    return Row("Survey and renewal of 20 Pythons, in their fork", 0.2, list(steps), list(wholes))


def measure_runtimes(rounds: int) -> list[Row]:
    packages.install(ramet, "runtimes", ["python3-numpy", "nodejs"])
    sandbox = create("--from", "runtimes")
    rows = [measure_in_guest(sandbox, work, rounds) for work in WORK]
    ramet("rm", sandbox)
    return [*rows, measure_step(rounds)]
