"""What the renewal of generators costs: in a draw, at a process's start, and in a fork."""

import json
import re
import time
from collections.abc import Callable, Iterator

import packages
from driver import Row, create, home, in_turn, ramet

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
START = """
for _ in 1 2 3 4 5; do
    start=$EPOCHREALTIME; eval "$0"; echo "$start $EPOCHREALTIME"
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
    "Python's start": ("bash", "-c", START, "python3 -c pass"),
    "The same with `import random`": ("bash", "-c", START, "python3 -c 'import random'"),
    "20 starts of `/bin/true`": ("bash", "-c", START, "for _ in {1..20}; do /bin/true; done"),
}

# Each draws, prints and stays.
PYTHON = """
import random, ssl, time
heap = [random.randbytes(8) * 512 for _ in range({} * 256)]
print(ssl.RAND_bytes(1), flush=True); time.sleep(9999)
"""
JAVA = (
    "{{ echo; sleep 9999; }} | java -Xms{0}m -Xmx{0}m -XX:+AlwaysPreTouch"
    " -Djava.security.egd=file:{1} -cp /run/ramet/runtime/audit Probe"
)


def measure_in_guest(sandbox: str, baseline: str, work: str, rounds: int) -> Row:
    def seconds(where: str) -> float:
        return float(ramet("exec", where, "--", *WORK[work]).split()[0])

    row = in_turn(work, 1.1, 2 * rounds, lambda: seconds(sandbox), lambda: seconds(baseline))
    row.typical = min  # the same work each time, so all above that is the host's noise
    return row


def fork_and_step_seconds(parent: str) -> tuple[float, float]:
    """The step is the freeze with its process scan, and the renewal in parent and child."""
    start = time.perf_counter()
    [child] = json.loads(ramet("fork", parent, "--json"))
    ramet("exec", child["id"], "--", "true")
    whole = time.perf_counter() - start
    ramet("rm", child["id"])
    scans = re.findall(r"frozen and scanned in ([0-9.]+) ms", (home() / "daemon.log").read_text())
    [renewal] = [step["ms"] for step in child["reseal"]["steps"] if step["name"] == "runtimes"]
    return whole, (float(scans[-1]) + 2 * renewal) / 1000


def running(*argv: str, count: int = 1, memory: str = "1G") -> str:
    """A sandbox in which each of these processes has printed something."""
    sandbox = create("--from", "runtimes", "--memory", memory)
    for _ in range(count):
        pid = ramet("exec", sandbox, "-d", "--", *argv).strip()
        while not ramet("logs", sandbox, pid):
            time.sleep(0.1)
    return sandbox


def measure_steps(rounds: int) -> list[Row]:
    """A first fork also searches each program's file, whose results later ones reuse."""
    firsts, laters = [], []
    for _ in range(max(1, rounds // 2)):
        parent = running("python3", "-c", PYTHON.format(0), count=20)
        firsts.append(fork_and_step_seconds(parent))
        laters += [fork_and_step_seconds(parent) for _ in range(4)]
        ramet("rm", parent)
    return [
        Row(work, 0.2, [step for _, step in pairs], [whole for whole, _ in pairs])
        for work, pairs in (
            ("Scan and renewal of 20 Pythons, in their fork", laters),
            ("The same in their first fork", firsts),
        )
    ]


def measure_heap(work: str, argv: Callable[[int], tuple[str, ...]], rounds: int) -> Row:
    large, small = (running(*argv(mebibytes), memory="2G") for mebibytes in (1024, 10))
    row = in_turn(
        work,
        2,
        rounds,
        lambda: fork_and_step_seconds(large)[1],
        lambda: fork_and_step_seconds(small)[1],
    )
    ramet("rm", large, small)
    return row


HEAPS: dict[str, Callable[[int], tuple[str, ...]]] = {
    "Scan and renewal of a Python with 1 GiB of heap": lambda size: (
        *("python3", "-c"),
        PYTHON.format(size),
    ),
    "The same of a JVM": lambda size: ("sh", "-c", JAVA.format(size, "/dev/urandom")),
    "The same of a JVM that uses a DRBG": lambda size: (
        *("sh", "-c"),
        JAVA.format(size, "/dev/./urandom"),
    ),
}


def measure_runtimes(rounds: int) -> Iterator[Row]:
    packages.install(ramet, "runtimes", ["python3-numpy", "nodejs", "openjdk-17-jre-headless"])
    sandbox = create("--from", "runtimes")
    baseline = create("--from", "runtimes", "--no-runtime-hooks")
    yield from (measure_in_guest(sandbox, baseline, work, rounds) for work in WORK)
    ramet("rm", sandbox, baseline)
    yield from measure_steps(rounds)
    yield from (measure_heap(work, argv, rounds) for work, argv in HEAPS.items())
