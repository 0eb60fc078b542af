"""Lists NumPy's unseeded bit generators, so that a fork renews them.

A generator is unseeded if its SeedSequence, or an ancestor of that, drew its own entropy. Giving it
a seed or a state takes it off the list. No function that draws is touched.
"""

from __future__ import annotations

import sys

import _ramet

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from typing import Any

KINDS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


class Held:
    """Objects by their id, until nothing else refers to them. NumPy's take no weak reference."""

    def __init__(self, release: Callable[[Any], object]) -> None:
        self.items: dict[int, tuple[Any, int]] = {}
        self.release = release
        self.limit = 64
        # Even while the interpreter ends, a listed address must not be freed.
        _ramet.keep_for_ever(self.items)

    def add(self, key: object, value: object, number: int = 0) -> None:
        self.items[id(key)] = (value, number)
        if len(self.items) > self.limit:
            self.sweep()

    def sweep(self) -> None:
        unused = (object(), 0)
        for key, item in self.items.copy().items():
            value, spare = item[0], unused[0]
            if sys.getrefcount(value) <= sys.getrefcount(spare) and self.items.get(key) is item:
                self.items.pop(key, None)
                self.release(value)
        self.limit = 2 * len(self.items) + 64


def relist(generator: Any) -> None:
    if id(generator) in unseeded.items:
        enlist(generator, _ramet.renewals())


layouts: dict[type, list[tuple[int, int]]] = {}
entropies = Held(lambda _: None)  # each with the count of renewals when it was drawn
unseeded = Held(_ramet.drop)
legacies = Held(lambda legacy: relist(legacy._bit_generator))  # each RandomState, by its generator


def enlist(generator: Any, since: int) -> None:
    layout = layouts.get(type(generator))
    if layout:
        ranges = [(id(generator) + offset, size) for offset, size in layout]
        if legacy := legacies.items.get(id(generator)):
            ranges.append((id(legacy[0]) + legacy[1], 0))
        unseeded.add(generator, generator)
        _ramet.put(generator, ranges, since)


def delist(generator: Any) -> bool:
    was_listed = _ramet.drop(generator)
    unseeded.items.pop(id(generator), None)
    return was_listed


def locate(value: object, content: bytes) -> int:
    memory = _ramet.memory_of(value)
    if memory.count(content) != 1:
        raise LookupError("the state is not where it should be")
    return memory.index(content)


def measure(kind: Any) -> list[tuple[int, int]]:
    """The self-test: each part of the state that a generator reports must lie inside it."""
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
    """Finds the flag which says that a RandomState has a normal value in store."""
    legacy = random.RandomState(random.PCG64(1))
    legacy.standard_normal()
    spare = legacy.get_state(legacy=False)["gauss"]
    offset = locate(legacy, sys.modules["numpy"].float64(spare).tobytes()) - 8
    before = _ramet.memory_of(legacy)[offset]
    legacy.standard_normal()
    if (before, _ramet.memory_of(legacy)[offset]) != (1, 0):
        raise LookupError("the flag is not where it should be")
    return offset


def wrap(kind: type, name: str, replacement: Callable[..., Any]) -> None:
    """`replacement` gets the original method before the caller's arguments."""
    original = getattr(kind, name, None)

    def method(*args: Any, **kwargs: Any) -> Any:
        return replacement(original, *args, **kwargs)

    if original:
        method.__dict__["__wrapped__"] = original
        method.__name__, method.__doc__ = name, original.__doc__
        _ramet.patch(kind, name, method)


def initialise(original: Any, generator: Any, *args: Any, **kwargs: Any) -> None:
    delist(generator)
    original(generator, *args, **kwargs)
    if drawn := entropies.items.get(id(getattr(generator._seed_seq, "entropy", None))):
        enlist(generator, drawn[1])


def give_state(original: Any, generator: Any, seed: Any) -> None:
    since = _ramet.renewals()
    listed = delist(generator)
    try:
        original(generator, seed)
        listed = seed is None
    finally:
        if listed:
            enlist(generator, since)


def jump(original: Any, generator: Any, *args: Any, **kwargs: Any) -> Any:
    since = _ramet.renewals()
    jumped = original(generator, *args, **kwargs)
    if id(generator) in unseeded.items:
        enlist(jumped, since)
    return jumped


def hook_kind(kind: type) -> None:
    state = vars(kind)["state"]

    def set_state(generator: Any, value: Any) -> None:
        give_state(state.__set__, generator, value)

    _ramet.patch(kind, "state", property(state.__get__, set_state, doc=state.__doc__))
    wrap(kind, "__init__", initialise)
    wrap(kind, "_legacy_seeding", give_state)
    wrap(kind, "jumped", jump)


def hook_legacy(random: Any, spare_normal: int) -> None:
    def adopt(legacy: Any) -> None:
        legacies.add(legacy._bit_generator, legacy, spare_normal)
        relist(legacy._bit_generator)

    def give_generator(original: Any, legacy: Any, *args: Any, **kwargs: Any) -> None:
        old = getattr(legacy, "_bit_generator", None)
        if held := legacies.items.pop(id(old), None):
            legacies.release(held[0])
        try:
            original(legacy, *args, **kwargs)
        finally:
            if getattr(legacy, "_bit_generator", None) is not None:
                adopt(legacy)

    def set_bit_generator(bitgen: Any) -> None:
        give_generator(lambda _: setter(bitgen), random.mtrand._rand)

    wrap(random.RandomState, "__init__", give_generator)
    adopt(random.mtrand._rand)
    setter: Any = getattr(random, "set_bit_generator", None)
    if setter:
        set_bit_generator.__doc__ = setter.__doc__
        random.set_bit_generator = set_bit_generator


def hook(random: Any) -> None:
    kinds = [getattr(random, name) for name in KINDS if hasattr(random, name)]
    found = {kind: measure(kind) for kind in kinds}
    spare_normal = measure_spare_normal(random)
    source: Any = sys.modules[random.SeedSequence.__module__]
    randbits = source.randbits

    def draw_entropy(bits: int) -> Any:
        since = _ramet.renewals()
        entropy = randbits(bits)
        entropies.add(entropy, entropy, since)
        return entropy

    source.randbits = draw_entropy
    for kind in kinds:
        hook_kind(kind)
    hook_legacy(random, spare_normal)
    layouts.update(found)

    samples = (random.PCG64(), random.RandomState(1)._bit_generator)
    if [id(sample) in unseeded.items for sample in samples] != [True, False]:
        raise LookupError("this NumPy seeds its generators in another way")
    enlist(random.mtrand._rand._bit_generator, -1)


def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
    """Finds numpy.random as Python would, and has it hooked once it has loaded."""
    finders: list[object] = list(sys.meta_path)
    others = (getattr(one, "find_spec", None) for one in finders if one is not _ramet)
    spec: ModuleSpec | None = next(
        filter(None, (find(name, path, target) for find in others if find)), None
    )
    if spec is None:
        return None
    loader: Any = spec.loader
    execute = loader.exec_module

    def exec_module(module: Any) -> None:
        execute(module)
        if module.__name__ == name and not layouts:
            try:
                hook(module)
            except Exception:
                layouts.clear()
                for generator, _ in unseeded.items.copy().values():
                    delist(generator)
            _ramet.numpy_hooked(bool(layouts))

    loader.exec_module = exec_module
    return spec
