"""Calls the `ramet` command, which finds or starts the daemon."""

import asyncio
import contextlib
import json
import logging
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from typing import Any

# A refusal has these words if waiting could help.
NO_ROOM = "maximum number of concurrent"
ROOM_WAIT_SECONDS = 3600

logger = logging.getLogger("ramet")


class RametError(RuntimeError):
    """`code` is one of the API's error codes, such as `not_found`."""

    def __init__(self, message: str, code: str = "internal") -> None:
        super().__init__(message)
        self.code = code


def program() -> str:
    if path := shutil.which("ramet"):
        return path
    raise RametError("the command `ramet` is not on PATH; install it with `make install`")


@contextlib.contextmanager
def _argument_file(words: tuple[str, ...]) -> Iterator[int]:
    """Other users can read a command line, and commands and variables may have secrets."""
    if any("\0" in word for word in words):
        raise ValueError("embedded null byte")  # as from subprocess, which frameworks expect
    with tempfile.TemporaryFile() as file:
        file.writelines(os.fsencode(word) + b"\0" for word in words)
        file.flush()
        yield file.fileno()


async def run(
    *words: str, stdin: bytes | int = b"", stdout: int = asyncio.subprocess.PIPE
) -> tuple[int, bytes, str]:
    """Returns the status, the output and the messages. A cancellation interrupts the command."""
    with _argument_file(words) as file:
        process = await asyncio.create_subprocess_exec(
            *(program(), "--args-from", f"/dev/fd/{file}"),
            stdin=stdin if isinstance(stdin, int) else asyncio.subprocess.PIPE,
            stdout=stdout,
            stderr=asyncio.subprocess.PIPE,
            pass_fds=[file],
        )
    try:
        output, messages = await process.communicate(None if isinstance(stdin, int) else stdin)
    except asyncio.CancelledError:
        with contextlib.suppress(ProcessLookupError):
            process.terminate()
        await process.wait()
        raise
    return await process.wait(), output, messages.decode(errors="replace")


async def call(*words: str, stdin: bytes | int = b"") -> Any:
    """Returns the command's JSON. For `exec` and `run`, only ramet's own failures are raised."""
    status, output, messages = await run("--json", *words, stdin=stdin)
    if not output:
        raise RametError(f"`ramet {words[0]}` ended with status {status}: {messages}")
    answer = json.loads(output)
    outcome = answer[0] if isinstance(answer, list) and answer else answer
    if "error" in outcome and "exit_code" not in outcome:
        raise RametError(outcome["error"]["message"], outcome["error"]["code"])
    return answer


async def call_with_room(*words: str, stdin: bytes = b"") -> Any:
    """As `call`, but waits while the host is full."""
    deadline = time.monotonic() + ROOM_WAIT_SECONDS
    pause = 0.0
    while True:
        try:
            return await call(*words, stdin=stdin)
        except RametError as error:
            can_wait = error.code == "limit_exceeded" and NO_ROOM in str(error)
            if not can_wait or time.monotonic() > deadline:
                raise
            if not pause:
                logger.warning("waiting for room: %s", error)
        pause = min(pause + 0.25, 5)
        await asyncio.sleep(pause)


def options(name: str, values: dict[str, str]) -> list[str]:
    return [f"--{name}={key}={value}" for key, value in values.items()]
