"""Best-of-N rollouts from one checkpoint, with E2B's Python SDK.

    pip install e2b
    eval "$(ramet env)"
    python3 examples/best_of_n.py

A solver loads its problem once. Each fork then searches on from that state, with randomness of its
own, and the best one is kept.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

from e2b import Sandbox

ROLLOUTS = 4

SOLVER = """
import math, random

cities = [(random.random(), random.random()) for _ in range(40)]

def length(tour):
    return sum(math.dist(a, b) for a, b in zip(tour, tour[1:] + tour[:1]))

print(length(cities), flush=True)
input()  # the checkpoint
for _ in range(1000):
    i, j = sorted(random.sample(range(len(cities)), 2))
    cities = min(cities, cities[:i] + cities[i:j][::-1] + cities[j:], key=length)
print(cities, file=open("tour.txt", "w"))
print(length(cities))
"""


def roll_out(child: Sandbox, pid: int) -> float:
    solver = child.commands.connect(pid)
    child.commands.send_stdin(pid, "\n")
    return float(solver.wait().stdout)


def main() -> None:
    if "E2B_API_URL" not in os.environ:
        sys.exit('First run: eval "$(ramet env)"')

    with Sandbox.create(allow_internet_access=False) as checkpoint:
        checkpoint.files.write("solver.py", SOLVER)
        solver = checkpoint.commands.run(
            "python3 solver.py", background=True, stdin=True, timeout=0
        )
        print(f"start: {float(next(out for out, _, _ in solver if out)):.4f}")

        # Without a timeout, E2B's forks end after 15 seconds.
        results = checkpoint.fork(count=ROLLOUTS, timeout=300)
        children = [child for child in results if isinstance(child, Sandbox)]
        try:
            with ThreadPoolExecutor() as pool:
                lengths = list(pool.map(lambda child: roll_out(child, solver.pid), children))
            for child, length in zip(children, lengths, strict=True):
                print(f"{child.sandbox_id}: {length:.4f}")
            best = children[lengths.index(min(lengths))]
            print(f"best: {min(lengths):.4f}, with the tour {best.files.read('tour.txt')[:40]}...")
        finally:
            for child in children:
                child.kill()


if __name__ == "__main__":
    main()
