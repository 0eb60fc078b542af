"""Sets each environment up once, keeps it paused, and forks it for each trial."""

import asyncio
import atexit
import secrets
import subprocess
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace

from . import _cli
from ._cli import RametError, logger
from ._sandbox import Container, Sandbox, Target

MAX_PARENTS = 32

# Reads the ids to keep until it is told to end, or until the job has died. $0 is ramet.
CLEANER = """
    kept=
    while read -r id && [ "$id" != end ]; do kept="$kept $id"; done
    for id in $("$0" ls --quiet "$@"); do
        case $kept in *$id*) ;; *) "$0" rm --force "$id" ;; esac
    done
"""


@dataclass(frozen=True)
class Environment:
    """A sandbox and, for a compose file, its containers. The first of those is the default."""

    sandbox: Sandbox
    services: dict[str, Container] = field(default_factory=dict)

    @property
    def default(self) -> Target:
        return next(iter(self.services.values()), self.sandbox)

    def forked_as(self, child: Sandbox) -> "Environment":
        services = self.services.items()
        return Environment(child, {name: replace(one, sandbox=child) for name, one in services})


# Starts a sandbox with the options that it is given, and returns the same sandbox when it is ready.
Create = Callable[..., Awaitable[Sandbox]]
SetUp = Callable[[Create], Awaitable[Environment]]


@dataclass
class _Parent:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    paused: Environment | None = None
    refused: bool = False
    users: int = 0


class Parents:
    """However the process ends, its sandboxes are removed, except those that it keeps."""

    def __init__(self, framework: str) -> None:
        self._labels = [f"--label=framework={framework}", f"--label=job={secrets.token_hex(8)}"]
        self._parents: dict[str, _Parent] = {}
        self._cleaner: subprocess.Popen[bytes] | None = None

    async def fresh(self, set_up: SetUp) -> Environment:
        """An environment that shares nothing with any other."""
        made: list[Sandbox] = []

        async def create(*options: str) -> Sandbox:
            self._start_cleaner()
            answer = await _cli.call_with_room("create", *self._labels, *options)
            made.append(Sandbox(answer["id"]))
            return made[-1]

        try:
            return await set_up(create)
        except BaseException:
            for sandbox in made:
                await sandbox.remove()
            raise

    async def fork(self, key: str, set_up: SetUp) -> Environment:
        """`key` stands for all that `set_up` depends on."""
        parent = self._parents[key] = self._parents.pop(key, None) or _Parent()
        parent.users += 1
        try:
            if child := await self._fork(parent, set_up):
                return child
        finally:
            parent.users -= 1
            if not parent.users:
                parent.lock = asyncio.Lock()  # the next user may have another event loop
        return await self.fresh(set_up)

    async def _fork(self, parent: _Parent, set_up: SetUp) -> Environment | None:
        async with parent.lock:
            if not parent.paused and not parent.refused:
                await self.trim(MAX_PARENTS)
                parent.paused = await self.fresh(lambda create: _paused(set_up, create))
        if not (paused := parent.paused) or parent.refused:
            return None
        try:
            [child] = await _cli.call_with_room("fork", paused.sandbox.id)
        except RametError as error:
            if error.code != "fork_unsafe":
                raise
            if not parent.refused:
                logger.warning("each trial is set up by itself: %s", error)
            parent.refused = True
            return None
        return paused.forked_as(Sandbox(child["id"]))

    async def trim(self, count: int = 0) -> None:
        """Removes the idle parents that were used least recently, until `count` are left."""
        idle = [key for key, parent in self._parents.items() if not parent.users]
        dropped = [self._parents.pop(key) for key in idle[: max(len(self._parents) - count, 0)]]
        for parent in dropped:
            if parent.paused:
                await parent.paused.sandbox.remove()

    def keep(self, sandbox: Sandbox) -> None:
        assert self._cleaner and self._cleaner.stdin
        self._cleaner.stdin.write(f"{sandbox.id}\n".encode())
        logger.warning("sandbox %s is kept; remove it with: ramet rm %s", sandbox.id, sandbox.id)

    def _start_cleaner(self) -> None:
        if not self._cleaner:
            self._cleaner = subprocess.Popen(
                ["/bin/sh", "-c", CLEANER, _cli.program(), *self._labels],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )
            atexit.register(self._cleaner.communicate, b"end\n")


async def _paused(set_up: SetUp, create: Create) -> Environment:
    """A paused parent needs no memory, and each of its children starts from the same moment."""
    environment = await set_up(create)
    await _cli.call("pause", environment.sandbox.id)
    return environment
