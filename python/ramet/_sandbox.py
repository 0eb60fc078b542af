"""Commands and files in a sandbox, or in one of its containers."""

import asyncio
import base64
import os
import posixpath
import re
import secrets
import shlex
import stat
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from . import _cli
from ._cli import RametError

DOCKER = "/usr/bin/docker"

# The image's own PATH may have a folder that its user can write to.
SYSTEM = "export PATH=/usr/bin:/bin LC_ALL=C"

# ramet takes 256 KiB of arguments and variables. A longer command goes into a script.
INLINE_BYTES = 128 << 10

SCRIPT_SECONDS = 1800

# Errors of a command that could not start, for which a shell would give a status too.
NOT_STARTED = {"command_not_found": 127, "cannot_run": 126, "unknown_user": 1}

# Docker prints these in place of the output of such a command.
ENGINE_ERRORS = (b"OCI runtime exec failed", b"unable to find user")
GONE = rb"(?i)Error response from daemon: (no such )?container:? %s"


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    stdin: bytes | None = None
    cwd: str | None = None
    env: dict[str, str] | None = None
    user: str | None = None
    timeout: float | None = None
    max_output: int = 128 << 20


@dataclass(frozen=True)
class Result:
    status: int
    stdout: bytes
    stderr: bytes
    timed_out: bool = False
    truncated: bool = False
    not_started: bool = False

    @classmethod
    def of(cls, answer: dict[str, Any]) -> "Result":
        def stream(name: str) -> bytes:
            exact = answer.get(f"{name}_base64")
            return base64.b64decode(exact) if exact else str(answer[name]).encode()

        if error := answer.get("error"):
            raise RametError(error["message"], error["code"])
        truncated = answer["stdout_truncated"] or answer["stderr_truncated"]
        streams = stream("stdout"), stream("stderr")
        return cls(answer["exit_code"], *streams, answer["timed_out"], truncated)

    def checked(self, what: str) -> bytes:
        if self.timed_out:
            raise RametError(f"{what}: it ran out of time", "timeout")
        if self.status != 0:
            raise RametError(f"{what}: {self.stderr[-4000:].decode(errors='replace').strip()}")
        return self.stdout


def script(text: str, *arguments: str) -> list[str]:
    """The command that runs a script of ours, whose arguments start at $1."""
    return ["/bin/sh", "-ec", f"{SYSTEM}\n{text}", "sh", *arguments]


def _scratch_path() -> str:
    return f"/tmp/.ramet-{secrets.token_hex(12)}"


def _move_harmless(source: Path, target: Path) -> None:
    """A guest's link could show a file of the host, and its FIFO would hang whoever reads it."""
    mode = source.lstat().st_mode
    if stat.S_ISDIR(mode):
        source.chmod(0o700)
        target.mkdir(exist_ok=True)
        for name in os.listdir(source):
            _move_harmless(source / name, target / name)
    elif stat.S_ISREG(mode):
        source.chmod(mode | 0o600)
        source.replace(target)
    elif stat.S_ISLNK(mode) and not {"/", "//", ".."} & set(source.readlink().parts):
        source.replace(target)


@dataclass(frozen=True)
class Sandbox:
    id: str

    async def exec(self, command: Command) -> Result:
        argv = command.argv
        if sum(len(word.encode()) + 1 for word in argv) > INLINE_BYTES:
            argv = await self._as_script(argv, command.user)
        given = {"cwd": command.cwd, "user": command.user}
        words = [f"--{name}={value}" for name, value in given.items() if value]
        words += _cli.options("env", command.env or {})
        words += [f"--max-output={command.max_output}B"]
        words += [f"--timeout={command.timeout * 1000:.0f}ms"] if command.timeout else []
        words += ["--interactive"] if command.stdin else []
        try:
            stdin = command.stdin or b""
            return Result.of(await _cli.call("exec", self.id, *words, "--", *argv, stdin=stdin))
        except RametError as error:
            if error.code not in NOT_STARTED:
                raise
            return Result(NOT_STARTED[error.code], b"", str(error).encode(), not_started=True)

    async def _as_script(self, argv: Sequence[str], user: str | None) -> list[str]:
        path = _scratch_path()
        text = f'({SYSTEM}; rm -- "$0")\nexec {shlex.join(argv)}\n'.encode()
        write = Command(script('umask 077; set -C; cat >"$1"', path), text, user=user)
        (await self.exec(write)).checked("store a long command")
        return ["/bin/sh", path]

    async def as_root(self, what: str, text: str, *words: str, stdin: bytes | None = None) -> bytes:
        command = Command(script(text, *words), stdin, cwd="/", user="0", timeout=SCRIPT_SECONDS)
        return (await self.exec(command)).checked(what)

    async def upload(self, source: Path, target: str) -> None:
        """Copies a file, or the contents of a folder."""
        path = f"{source.absolute()}{'/.' if source.is_dir() else ''}"
        await _cli.call("cp", "-L", "--parents", "--user=0", path, f"{self.id}:{target}")

    async def download(self, source: str, target: Path) -> None:
        """Copies a file or, if `source` ends with "/.", the contents of a folder."""
        target = target.absolute()
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".ramet-", dir=target.parent) as folder:
            await _cli.call("cp", "-L", f"{self.id}:{source}", f"{folder}/copy")
            await asyncio.to_thread(_move_harmless, Path(folder, "copy"), target)

    async def remove(self) -> None:
        await asyncio.shield(_cli.call("rm", "--force", self.id))


@dataclass(frozen=True)
class Container:
    sandbox: Sandbox
    id: str
    cwd: str

    async def exec(self, command: Command) -> Result:
        mark = f"RAMET_COMMAND={secrets.token_hex(12)}"
        argv = [DOCKER, "exec", f"--env={mark}", *_cli.options("env", command.env or {})]
        argv += [f"--workdir={self._absolute(command.cwd or '.')}"]
        argv += [f"--user={command.user}"] if command.user else []
        argv += ["--interactive"] if command.stdin else []
        outer = Command(
            [*argv, self.id, *command.argv],
            command.stdin,
            user="0",
            timeout=command.timeout,
            max_output=command.max_output,
        )
        try:
            result = await self.sandbox.exec(outer)
        except asyncio.CancelledError:
            await asyncio.shield(self._kill(mark))
            raise
        if result.timed_out:
            await self._kill(mark)
        if result.status != 0 and re.match(GONE % self.id.encode(), result.stderr):
            raise RametError(result.stderr.decode(errors="replace").strip(), "not_running")
        failed = result.status != 0 and result.stdout.startswith(ENGINE_ERRORS)
        return replace(result, not_started=failed)

    async def _kill(self, mark: str) -> None:
        """Docker leaves a command running when its client dies, so it is found by a variable."""
        found = 'grep -lsFxz "$1" /proc/[0-9]*/environ | cut -d/ -f3'
        rounds = f"for round in 1 2 3; do kill -9 $({found}) 2>/dev/null || :; done"
        await self.sandbox.as_root("end a command", rounds, mark)

    def _absolute(self, path: str) -> str:
        return posixpath.join(self.cwd, path)

    async def upload(self, source: Path, target: str) -> None:
        scratch, target = _scratch_path(), self._absolute(target)
        await self.sandbox.upload(source, scratch)
        copy = """
            trap 'rm -rf "$1"' EXIT
            docker cp "$1$4" "$2:$3" 2>/dev/null && exit
            docker exec --user 0 "$2" mkdir -p "$(dirname "$3")"
            docker cp "$1$4" "$2:$3"
        """
        contents = "/." if source.is_dir() else ""
        await self.sandbox.as_root(f"copy to {target}", copy, scratch, self.id, target, contents)

    async def download(self, source: str, target: Path) -> None:
        scratch = _scratch_path()
        try:
            inside = f"{self.id}:{self._absolute(source)}"
            await self.sandbox.as_root(f"copy {source}", 'docker cp -L "$@"', inside, scratch)
            await self.sandbox.download(scratch + ("/." if source.endswith("/.") else ""), target)
        finally:
            await self.sandbox.as_root("tidy up", 'rm -rf "$1"', scratch)

    async def stop(self) -> None:
        await self.sandbox.as_root("stop a container", 'docker stop "$1"', self.id)


Target = Sandbox | Container
