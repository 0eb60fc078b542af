"""No draw that begins after a fork is repeated, and the controls show that it would be."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from protocol import OP_RESEED

DRAWS = 200

# Draws all the time, and prints those that it began after it had seen the generation change.
DRAWER = f"""
import mmap, os
generation = mmap.mmap(os.open("/run/ramet/generation", os.O_RDONLY), 8, prot=mmap.PROT_READ)
first = generation[:]
print("ready", flush=True)
kept = []
while len(kept) < {DRAWS}:
    forked = generation[:] != first
    value = os.getrandom(16)
    if forked:
        kept.append(value.hex())
print(*kept)
"""


def draws_after_fork(ramet, parent, count):
    pid = ramet.background(parent, "python3", "-S", "-c", DRAWER)
    children = ramet.fork(parent, count)
    with ThreadPoolExecutor(4) as pool:
        outputs = pool.map(lambda one: ramet("wait", one, pid), [parent, *children])
    draws = [draw for output in outputs for draw in output.split()[1:]]
    assert len(draws) == DRAWS * (count + 1)
    return draws, children


def generation_reseeds(ramet, sandbox):
    return ramet.root(sandbox, "dmesg").count("reseeded due to virtual machine fork")


@pytest.mark.alone
def test_no_draw_repeats_among_16_children_and_their_parent(ramet, sandbox):
    draws, children = draws_after_fork(ramet, sandbox, 16)
    assert len(set(draws)) == len(draws)
    assert generation_reseeds(ramet, children[0]) == generation_reseeds(ramet, sandbox) + 1


@pytest.mark.alone
def test_no_draw_repeats_with_the_generation_id_pinned(faulty, faults):
    faults.plan(pin=True)
    parent = faulty("create")
    draws, children = draws_after_fork(faulty, parent, 16)
    assert len(set(draws)) == len(draws)
    assert generation_reseeds(faulty, children[0]) == generation_reseeds(faulty, parent)


@pytest.mark.alone
def test_control_draws_repeat_when_the_reseed_is_withheld(faulty, faults):
    faults.plan(pin=True)
    parent = faulty("create")
    # A young kernel also reseeds by itself every few seconds, which can spoil an attempt.
    for _ in range(4):
        faults.plan(pin=True, agents=[{"op": OP_RESEED, "action": "skip"}] * 4)
        draws, _ = draws_after_fork(faulty, parent, 4)
        if len(set(draws)) < len(draws):
            return
    pytest.fail("clones that were not reseeded never repeated a draw")
