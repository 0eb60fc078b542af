"""A diff of one change, beside much that is unchanged and beside nothing."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from density import sh
from driver import Row, create, in_turn, ramet
from sharing import import_images, remove_images
from starts import seconds_of

UNCHANGED_MIB = 256
UNCHANGED_FILES = 20_000
CHANGED = "0 1 2 3 4 5 6 7 8 9"
UNCHANGED = {
    "nothing": "true",
    f"{UNCHANGED_MIB} MiB": f"head -c {UNCHANGED_MIB}M /dev/zero | tr '\\0' x > data",
    f"{UNCHANGED_FILES:,} files": "for n in $(seq 200); do "
    f"mkdir $n; (cd $n; touch $(seq {UNCHANGED_FILES // 200})); done",
}


def write(sandbox: str, text: str) -> None:
    ramet("exec", sandbox, "--", "sh", "-c", f"for n in {CHANGED}; do echo {text} >/tmp/f$n; done")


def diff_seconds(*arguments: str) -> float:
    def diff() -> None:
        if (patch := ramet("diff", "--patch", *arguments)).count("\n+new\n") != 10:
            raise RuntimeError(f"a wrong patch: {patch[:1000]}")

    return seconds_of(diff)


def measure_image(folder: Path, rounds: int) -> Row:
    sandboxes = []
    for name, mib in (("large", UNCHANGED_MIB), ("small", 1)):
        import_images(folder, [name], mib)
        sandboxes.append(create("--from", name))
        write(sandboxes[-1], "new")
    large, small = (partial(diff_seconds, sandbox) for sandbox in sandboxes)
    row = in_turn(f"`diff` on an image of {UNCHANGED_MIB} MiB", 1.2, 4 * rounds, large, small)
    ramet("rm", *sandboxes)
    remove_images(["large", "small"])
    return row


def family(number: int, script: str) -> tuple[str, str, str]:
    """Returns a sandbox that has changed, and its sibling and its snapshot from before that."""
    parent = create()
    sh(parent, script)
    write(parent, "old")
    ramet("snapshot", "create", parent, f"before{number}", "--disk-only")
    child = ramet("fork", parent).strip()
    write(child, "new")
    return child, parent, f"before{number}"


def measure_diffs(folder: Path, rounds: int) -> Iterator[Row]:
    yield measure_image(folder, rounds)
    families = {what: family(n, script) for n, (what, script) in enumerate(UNCHANGED.items())}
    plain, *others = families
    for what in others:
        for since, place, count in (("a sibling", 1, 4 * rounds), ("a snapshot", 2, rounds)):
            ours, bare = (
                partial(diff_seconds, families[one][0], "--since", families[one][place])
                for one in (what, plain)
            )
            yield in_turn(f"`diff` since {since}, {what} unchanged", 1.5, count, ours, bare)
    for child, parent, snapshot in families.values():
        ramet("rm", child, parent)
        ramet("snapshot", "rm", snapshot)
