"""Seeds generators on purpose, and prints their next values after a fork, or at once with `now`."""

import copy
import json
import random
import sys
import time
from pathlib import Path

import numpy as np

random.seed(42)
np.random.seed(0)
restored = random.Random()
restored.setstate(random.Random(3).getstate())
given = np.random.default_rng()
given.bit_generator.state = np.random.PCG64(4).state
draws = {
    "seed(42)": random.random,
    "gauss": lambda: random.gauss(0, 1),
    "Random(7)": random.Random(7).random,
    "setstate": restored.random,
    "np.random.seed(0)": np.random.standard_normal,
    "default_rng(1)": np.random.default_rng(1).random,
    "RandomState(2)": np.random.RandomState(2).standard_normal,
    "Philox(key=5)": np.random.Generator(np.random.Philox(key=5)).random,
    "state": given.random,
    "copy": copy.deepcopy(np.random.default_rng(6)).random,
    "spawn": np.random.default_rng(np.random.SeedSequence(8).spawn(1)[0]).random,
}
for draw in draws.values():
    draw()

generation = Path("/run/ramet/generation")
seen = generation.read_bytes()
print("ready", flush=True)
while generation.read_bytes() == seen and "now" not in sys.argv:
    time.sleep(0.2)
print(json.dumps({name: [draw(), draw()] for name, draw in draws.items()}))
