"""Lists PyTorch's unseeded CPU generators, so that a fork renews them.

The default generator is unseeded at first, and any generator is after seed(). A new Generator is
not: it starts from a constant. A seed or a state takes a generator off the list.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    import _ramet
    import common

STATE_BYTES = 624 * 4
HEAD_MAX_BYTES = 512  # the most that lies before the state in a CPUGeneratorImpl
TAIL_BYTES = 32  # what follows the state: two cached normal values, each with a flag

# Offsets in the result of get_state(). Checkpoints contain that format, so it does not change.
SAVED_WORDS = slice(24, 24 + 624 * 8)
SAVED_NORMALS = ((5024, 8, 5040), (5048, 4, 5052))  # a value's offset and size, its flag's offset

layout: list[tuple[int, int, int]] = []
unseeded = common.KeptAlive(_ramet.drop)


def measure_normal(generator: Any, tail: int, value_at: int, size: int, flag_at: int) -> int:
    """Finds the flag which says that a normal value is cached. `tail` is an address."""
    value = bytes(range(0x31, 0x31 + size))
    saved = generator.manual_seed(1).get_state()
    saved[value_at : value_at + size] = saved.new_tensor(list(value))
    saved[flag_at] = 1
    generator.set_state(saved)
    filled = _ramet.memory_at(tail, TAIL_BYTES)
    generator.manual_seed(1)
    cleared = _ramet.memory_at(tail, TAIL_BYTES)
    # std::optional has the flag after the value, and c10::optional before.
    places = (filled.index(value) + size, filled.index(value) - size)
    [flag] = (at for at in places if 0 <= at < TAIL_BYTES and (filled[at], cleared[at]) == (1, 0))
    return flag


def measure(torch: Any) -> list[tuple[int, int, int]]:
    """Finds the reported state, word for word, in a generator's memory. This is the self-test."""
    generator = torch.Generator().manual_seed(1)
    saved = bytes(generator.get_state().tolist())
    state = memoryview(saved[SAVED_WORDS]).cast("I")[::2].tobytes()
    start = _ramet.memory_at(generator._cdata, HEAD_MAX_BYTES).index(state[:16])
    if _ramet.memory_at(generator._cdata + start, STATE_BYTES) != state:
        raise LookupError("the state is not where it should be")
    end = start + STATE_BYTES
    flags = [measure_normal(generator, generator._cdata + end, *one) for one in SAVED_NORMALS]
    return [(start, STATE_BYTES, _ramet.RANDOM), *((end + flag, 1, 0) for flag in flags)]


def enlist(generator: Any, since: int) -> None:
    if generator.device.type == "cpu":
        unseeded.add(generator, generator)
        ranges = [(generator._cdata + offset, size, value) for offset, size, value in layout]
        _ramet.put(_ramet.TORCH, generator, ranges, since)


def give_state(original: Any, generator: Any, *args: Any, **kwargs: Any) -> Any:
    # The entry is removed first, or a renewal could overwrite a seed that was just given.
    since = _ramet.generation()
    listed = _ramet.drop(generator)
    unseeded.items.pop(id(generator), None)
    try:
        result = original(generator, *args, **kwargs)
        listed = False
    finally:
        if listed:
            enlist(generator, since)
    _ramet.mark(_ramet.TORCH, _ramet.SEEDED)
    return result


def seed(original: Any, generator: Any) -> Any:
    since = _ramet.generation()
    result = original(generator)
    enlist(generator, since)
    return result


def hook(torch: Any, since: int) -> None:
    layout[:] = measure(torch)
    for name in ("manual_seed", "set_state", "__setstate__"):
        common.wrap(torch.Generator, name, give_state)
    common.wrap(torch.Generator, "seed", seed)
    enlist(torch.default_generator, since)
