"""Builds and imports images. The daemon caches both."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from . import _cli


async def build(
    context: Path, dockerfile: Path | None, options: Sequence[str] = (), text: str = ""
) -> str:
    """Returns the image's name. Without `dockerfile`, `text` is the Dockerfile."""
    words = [f"--file={dockerfile.absolute() if dockerfile else '-'}", *options]
    words += [str(context.absolute())]
    name = "task-" + hashlib.sha256(json.dumps([words, text]).encode()).hexdigest()[:16]
    await _cli.call_with_room("build", f"--tag={name}", *words, stdin=text.encode())
    return name


async def find(reference: str) -> str:
    """As in a FROM, this is ramet's image of that name, or else a registry's."""
    names = {image["name"] for image in await _cli.call("image", "ls")} | {"base"}
    for name in (reference, reference.removesuffix(":latest")):
        # With a slash, a listed name is a key's image, and a reference is not.
        if name in names and "/" not in name:
            return name
    image = await _cli.call("image", "import", "--if-missing", f"docker://{reference}")
    return str(image["name"])
