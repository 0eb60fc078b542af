"""Lists NumPy's unseeded bit generators, so that a fork renews them.

A generator is unseeded if its SeedSequence, or an ancestor of the sequence, drew its own entropy.
Giving a generator a seed or a state takes it off the list. No function that draws is touched.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    import _ramet
    import common

KINDS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
TYPE_NEW_OFFSET = 312

SeedSequence: Any = sys.modules["numpy.random"].SeedSequence
entropy_field = vars(SeedSequence)["entropy"]


def relist(generator: Any) -> None:
    if id(generator) in unseeded.items:
        enlist(generator, _ramet.generation())


layouts: dict[type, list[tuple[int, int]]] = {}
entropies = common.KeptAlive(lambda _: None)  # each with the generation of its draw
unseeded = common.KeptAlive(_ramet.drop)
# Each RandomState, by its generator.
legacies = common.KeptAlive(lambda legacy: relist(legacy._bit_generator))
jumping: set[object] = set()


def enlist(generator: Any, since: int) -> None:
    layout = layouts.get(type(generator))
    if layout:
        ranges = [(id(generator) + offset, size, _ramet.RANDOM) for offset, size in layout]
        if legacy := legacies.items.get(id(generator)):
            ranges.append((id(legacy[0]) + legacy[1], 1, 0))
        unseeded.add(generator, generator)
        _ramet.put(_ramet.NUMPY, generator, ranges, since)


def delist(generator: Any) -> bool:
    was_listed = _ramet.drop(generator)
    unseeded.items.pop(id(generator), None)
    return was_listed


def note_seed() -> None:
    if not jumping:  # jumped() copies a state, which is no seed of the program's
        _ramet.mark(_ramet.NUMPY, _ramet.SEEDED)


def memory_of(value: object) -> bytes:
    return _ramet.memory_at(id(value), type(value).__basicsize__)


def locate(value: object, content: bytes) -> int:
    memory = memory_of(value)
    if memory.count(content) != 1:
        raise LookupError("the state is not where it should be")
    return memory.index(content)


def measure(kind: Any) -> list[tuple[int, int]]:
    """Finds each part of the reported state in a generator's memory. This is the self-test."""
    generator = kind(1)
    generator.random_raw()
    state = generator.state
    parts = [state["state"].get("key", state["state"].get("state")), state.get("buffer")]
    contents = [
        part.to_bytes(16, "little") if isinstance(part, int) else part.tobytes()
        for part in parts
        if part is not None
    ]
    if "uinteger" in state:  # the spare half of a 64-bit draw
        generator.state = {**state, "uinteger": 0xA1B2C3D4}
        contents.append((0xA1B2C3D4).to_bytes(4, "little"))
    return [(locate(generator, content), len(content)) for content in contents]


def measure_spare_normal(random: Any) -> int:
    """Finds the flag which says that a RandomState has cached a normal value."""
    legacy = random.RandomState(random.PCG64(1))
    legacy.standard_normal()
    spare = legacy.get_state(legacy=False)["gauss"]
    offset = locate(legacy, sys.modules["numpy"].float64(spare).tobytes()) - 8
    before = memory_of(legacy)[offset]
    legacy.standard_normal()
    if (before, memory_of(legacy)[offset]) != (1, 0):
        raise LookupError("the flag is not where it should be")
    return offset


def entropy_of(sequence: Any) -> object:
    return entropy_field.__get__(sequence) if isinstance(sequence, SeedSequence) else None


def copy_entropy(sequence: Any) -> object:
    """Returns a copy of drawn entropy, so that reusing it as a seed counts as deliberate."""
    entropy: Any = entropy_of(sequence)
    return entropy + 0 if id(entropy) in entropies.items else entropy


def initialise(original: Any, generator: Any, *args: Any, **kwargs: Any) -> None:
    delist(generator)
    original(generator, *args, **kwargs)
    if drawn := entropies.items.get(id(entropy_of(generator._seed_seq))):
        enlist(generator, drawn[1])
    else:
        note_seed()


def give_state(original: Any, generator: Any, seed: Any) -> None:
    since = _ramet.generation()
    listed = delist(generator)
    try:
        original(generator, seed)
        listed = seed is None
        if not listed:
            note_seed()
    finally:
        if listed:
            enlist(generator, since)


def jump(original: Any, generator: Any, *args: Any, **kwargs: Any) -> Any:
    since = _ramet.generation()
    jumping.add(generator)
    try:
        jumped = original(generator, *args, **kwargs)
    finally:
        jumping.discard(generator)
    if id(generator) in unseeded.items:
        enlist(jumped, since)
    return jumped


def hook_kind(kind: type) -> None:
    state = vars(kind)["state"]

    def set_state(generator: Any, value: Any) -> None:
        give_state(state.__set__, generator, value)

    _ramet.patch(kind, "state", property(state.__get__, set_state, doc=state.__doc__))
    common.wrap(kind, "__init__", initialise)
    common.wrap(kind, "_legacy_seeding", give_state)
    common.wrap(kind, "jumped", jump)


def hook_legacy(random: Any, spare_normal: int) -> None:
    def adopt(legacy: Any) -> None:
        legacies.add(legacy._bit_generator, legacy, spare_normal)
        relist(legacy._bit_generator)

    def give_generator(original: Any, legacy: Any, *args: Any, **kwargs: Any) -> None:
        old = getattr(legacy, "_bit_generator", None)
        if entry := legacies.items.pop(id(old), None):
            legacies.release(entry[0])
        try:
            original(legacy, *args, **kwargs)
        finally:
            if getattr(legacy, "_bit_generator", None) is not None:
                adopt(legacy)

    def set_bit_generator(bitgen: Any) -> None:
        give_generator(lambda _: setter(bitgen), random.mtrand._rand)

    common.wrap(random.RandomState, "__init__", give_generator)
    adopt(random.mtrand._rand)
    setter: Any = getattr(random, "set_bit_generator", None)
    if setter:
        set_bit_generator.__doc__ = setter.__doc__
        random.set_bit_generator = set_bit_generator


def hook(random: Any, since: int) -> None:
    kinds = [getattr(random, name) for name in KINDS if hasattr(random, name)]
    found = {kind: measure(kind) for kind in kinds}
    spare_normal = measure_spare_normal(random)
    source: Any = sys.modules[SeedSequence.__module__]
    randbits = source.randbits

    def draw_entropy(bits: int) -> Any:
        since = _ramet.generation()
        entropy = randbits(bits)
        entropies.add(entropy, entropy, since)
        return entropy

    source.randbits = draw_entropy
    _ramet.patch(SeedSequence, "entropy", property(copy_entropy))
    for kind in kinds:
        hook_kind(kind)
    hook_legacy(random, spare_normal)
    for index, kind in enumerate(kinds):
        constructor = _ramet.memory_at(id(kind) + TYPE_NEW_OFFSET, 8)
        _ramet.set_code(index, int.from_bytes(constructor, "little"))

    layouts.update(found)
    samples = (random.PCG64(), random.RandomState(1)._bit_generator)
    if [delist(sample) for sample in samples] != [True, False] or (
        id(samples[1]) not in legacies.items
    ):
        layouts.clear()
        for generator, _ in unseeded.items.copy().values():
            delist(generator)
        raise LookupError("this NumPy seeds its generators in another way")
    enlist(random.mtrand._rand._bit_generator, since)
