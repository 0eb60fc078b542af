"""Draws from Python's generators, as drawing.py describes.

The arguments `numpy` and `torch` add those libraries, `seeded` seeds each global generator, and
`os.fork` draws in a child process.
"""

import copy
import mmap
import os
import pickle
import random
import sys
import tempfile
import threading
import time


def holding(draw):
    """For a source that makes two values at a time. One is always in store, and comes next."""
    draw()
    return lambda: (draw(), draw())[0]


def restored(generator, state):
    generator.setstate(state)
    return generator


def standard():
    reseeded = random.Random(1)
    reseeded.seed()
    late = random.Random()
    late.seed(5)
    gauss, seeded_gauss = random.Random().gauss, random.Random(2).gauss
    sources = {
        "random": random.random,
        "Random()": random.Random().random,
        "subclass": type("Own", (random.Random,), {})().random,
        "tempfile": tempfile.mktemp,
        "seed()": reseeded.random,
        "gauss": holding(lambda: gauss(0, 1)),
        "seeded Random(1)": random.Random(1).random,
        "seeded Random(0)": random.Random(0).random,
        "seeded text": random.Random("text").random,
        "seeded later": late.random,
        "seeded gauss": holding(lambda: seeded_gauss(0, 1)),
        "seeded setstate": restored(random.Random(), random.Random(3).getstate()).random,
        "seeded pickle": pickle.loads(pickle.dumps(random.Random(4))).random,
        "seeded copy": copy.deepcopy(random.Random(6)).random,
    }
    if "seeded" in sys.argv:
        random.seed(42)
        sources["seeded random"] = sources.pop("random")
    for _ in range(100):  # generators that come and go leave the others listed
        random.Random()
    return sources


def numpy():
    import numpy as np

    rng = np.random.default_rng
    halves, sequence, given = rng(), np.random.SeedSequence(), rng()
    given.bit_generator.state = np.random.PCG64(4).state
    legacy = np.random.RandomState(1)
    legacy.seed()
    logged = np.random.SeedSequence().entropy
    twins = rng(logged), rng(np.random.SeedSequence(logged))
    sources = {
        "numpy global": np.random.random,
        "default_rng()": rng().random,
        "RandomState() normal": holding(np.random.RandomState().standard_normal),
        "32 bits": holding(lambda: int(halves.integers(2**32, dtype=np.uint32))),
        "RandomState.seed()": legacy.random,
        "spawned later": lambda: rng(sequence.spawn(1)[0]).random(),
        "jumped": np.random.Generator(np.random.PCG64().jumped()).random,
        "seeded default_rng(1)": rng(1).random,
        "seeded RandomState(2)": holding(np.random.RandomState(2).standard_normal),
        "seeded Philox(key=5)": np.random.Generator(np.random.Philox(key=5)).random,
        "seeded state": given.random,
        "seeded numpy copy": copy.deepcopy(rng(6)).random,
        "seeded numpy pickle": pickle.loads(pickle.dumps(np.random.RandomState(7))).random,
        "seeded spawn": rng(np.random.SeedSequence(8).spawn(1)[0]).random,
        "seeded jumped": np.random.Generator(np.random.PCG64(9).jumped()).random,
        "seeded with logged entropy": lambda: twins[0].random() - twins[1].random(),
    }
    for kind in sorted({"MT19937", "PCG64DXSM", "Philox", "SFC64"} & set(dir(np.random))):
        sources[kind] = np.random.Generator(getattr(np.random, kind)()).random
        sources[f"seeded {kind}"] = np.random.Generator(getattr(np.random, kind)(1)).random
    if "seeded" in sys.argv:
        np.random.seed(0)
        sources["seeded numpy global"] = sources.pop("numpy global")
    for _ in range(100):
        rng()
    return sources


def torch():
    import torch

    def uniform(generator=None):
        return lambda: torch.rand(1, dtype=torch.float64, generator=generator).item()

    def normal(generator):
        return lambda: torch.randn(1, dtype=torch.float64, generator=generator).item()

    def unseeded():
        generator = torch.Generator()
        generator.seed()
        return generator

    state = torch.Generator().manual_seed(2).get_state()
    sources = {
        "torch default": uniform(),
        "torch seed()": uniform(unseeded()),
        "torch normal": holding(normal(unseeded())),
        "seeded torch Generator()": uniform(torch.Generator()),
        "seeded torch manual_seed": uniform(unseeded().manual_seed(1)),
        "seeded torch set_state": uniform(unseeded().set_state(state)),
    }
    # A program may log this seed, in order to repeat its run.
    twin = torch.Generator().manual_seed(torch.initial_seed())
    assert torch.equal(twin.get_state(), torch.get_rng_state())
    if "seeded" in sys.argv:
        torch.manual_seed(1)
        sources["seeded torch default"] = sources.pop("torch default")
    return sources


def keep_drawing(name, draw, generation, firsts):
    seen, kept = None, []
    while True:
        now = generation[:]
        value = draw()
        if now != seen:
            seen, kept = now, []
        if len(kept) < 3:
            kept.append(value)
            if len(kept) == 3:
                firsts[name] = seen, kept


def busy(sources):
    """Returns sources that give what a thread drew first after the last fork."""
    generation = mmap.mmap(os.open("/run/ramet/generation", os.O_RDONLY), 8, prot=mmap.PROT_READ)
    firsts = {}

    def first(name):
        while firsts.get(name, (None,))[0] != generation[:]:
            time.sleep(0.05)
        return firsts[name][1]

    names = {"random", "numpy global", "default_rng()", "Philox", "torch default"} & set(sources)
    for name in names:
        arguments = (name, sources[name], generation, firsts)
        threading.Thread(target=keep_drawing, args=arguments, daemon=True).start()
    return {name: lambda name=name: first(name) for name in names}


def main():
    sources = standard()
    for more in (numpy, torch):
        if more.__name__ in sys.argv:
            sources.update(more())
    if "os.fork" in sys.argv and os.fork():
        os.wait()
        return
    if "busy" in sys.argv:
        sources = busy(sources)
    for _ in sys.stdin:
        for name, draw in sources.items():
            values = draw()
            for value in values if isinstance(values, list) else [values]:
                print(f"{name}\t{value}")
        print("end", flush=True)


main()
