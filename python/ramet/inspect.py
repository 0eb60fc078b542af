"""An Inspect sandbox provider, which Inspect finds by the name `ramet`."""

import errno
import os
import posixpath
import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, overload

from inspect_ai.util import (
    ComposeConfig,
    ExecResult,
    OutputLimitExceededError,
    SandboxConnection,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    is_compose_yaml,
    is_dockerfile,
    sandboxenv,
)

from . import _cli, _compose, _images
from ._cli import RametError
from ._parents import Create, Environment, Parents, SetUp
from ._sandbox import Command, Container, Result, Sandbox, Target, script

KEEP_ALIVE = ["tail", "-f", "/dev/null"]
FILE_SECONDS = 600
FILE_ERRORS = (errno.ENOENT, errno.EACCES, errno.EISDIR, errno.ENOTDIR, errno.EROFS, errno.ENOSPC)

Config = SandboxEnvironmentConfigType | None

_parents = Parents("inspect")
_running: set[Sandbox] = set()


def _image_recipe(config: str) -> tuple[str, SetUp]:
    async def set_up(create: Create) -> Environment:
        if is_dockerfile(config):
            image = await _images.build(Path(config).parent, Path(config))
        else:
            image = await _images.find(config)
        options = (f"--from={image}", "--memory=2G", "--network=none")
        return Environment(await create(*options, "--entrypoint", "--", *KEEP_ALIVE))

    return os.path.abspath(config), set_up


def _compose_recipe(project: _compose.Project, metadata: dict[str, Any]) -> tuple[str, SetUp]:
    own = {f"SAMPLE_METADATA_{k.replace(' ', '_').upper()}": str(v) for k, v in metadata.items()}
    variables = project.variables(os.environ | own)

    async def set_up(create: Create) -> Environment:
        document = await project.resolve(variables)
        services = document["services"]
        default = next((name for name in services if services[name].get("x-default")), "default")
        if default not in services:
            raise RametError("no service is named 'default' or has 'x-default: true'")
        return await _compose.start(project, document, default, create)

    return repr((project.folder, sorted(project.files.items()), sorted(variables.items()))), set_up


def _recipe(config: Config, metadata: dict[str, Any]) -> tuple[str, SetUp]:
    if isinstance(config, ComposeConfig):
        document = config.model_dump(mode="json", by_alias=True, exclude_none=True)
        return _compose_recipe(
            _compose.Project(Path.cwd(), [document], is_confined=False), metadata
        )
    if config is None or isinstance(config, str):
        if is_compose_yaml(config) or str(config).endswith((".yaml", ".yml")):
            path = Path(str(config))
            return _compose_recipe(_compose.Project(path.parent, [path]), metadata)
        return _image_recipe(config or "base")
    raise RametError("the config must be a Dockerfile, a compose file or an image")


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def _bytes(data: str | bytes | None) -> bytes | None:
    return data.encode() if isinstance(data, str) else data


@sandboxenv(name="ramet")
class RametSandboxEnvironment(SandboxEnvironment):
    def __init__(self, target: Target) -> None:
        super().__init__()
        self._target = target
        self._sandbox = target.sandbox if isinstance(target, Container) else target

    @property
    def sandbox_id(self) -> str:
        """For the `ramet` command. All services of a sample are in one sandbox."""
        return self._sandbox.id

    @classmethod
    def config_files(cls) -> list[str]:
        names = ("compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml")
        return [*names, "Dockerfile"]

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> ComposeConfig:
        return ComposeConfig.model_validate(config)

    @classmethod
    def default_concurrency(cls) -> int:
        return 2 * len(os.sched_getaffinity(0))

    @classmethod
    async def task_init(cls, task_name: str, config: Config) -> None:
        _cli.program()

    @classmethod
    async def sample_init(
        cls, task_name: str, config: Config, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        key, set_up = _recipe(config, metadata)
        forks = os.environ.get("RAMET_INSPECT_FORK", "true").lower() not in ("0", "false", "no")
        environment = await (_parents.fork(key, set_up) if forks else _parents.fresh(set_up))
        targets: Mapping[str, Target] = environment.services or {"default": environment.sandbox}
        _running.add(environment.sandbox)
        return {name: cls(target) for name, target in targets.items()}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: Config,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for sandbox in {one.as_type(cls)._sandbox for one in environments.values()}:
            _running.discard(sandbox)
            await sandbox.remove()

    @classmethod
    async def task_cleanup(cls, task_name: str, config: Config, cleanup: bool) -> None:
        while _running and not cleanup:
            _parents.keep(_running.pop())
        await _parents.trim()

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        for found in await _cli.call("ls", "--label=framework=inspect"):
            if id in (None, found["id"]):
                await Sandbox(found["id"]).remove()

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        as_user = [f"--user={user}"] if user else []
        words = ["ramet", "exec", self.sandbox_id, "-it"]
        if isinstance(self._target, Container):
            words += ["--", "docker", "exec", "-it", *as_user, self._target.id[:12], "bash", "-l"]
        else:
            words += as_user
        return SandboxConnection(type="ramet", command=shlex.join(words))

    async def _run(self, command: Command) -> Result:
        try:
            result = await self._target.exec(command)
        except RametError as error:
            if error.code in ("not_running", "not_found", "unavailable"):
                raise SandboxUnavailableError(str(error)) from error
            raise
        if result.timed_out:
            message = f"the command timed out after {command.timeout} seconds"
            output = _text(result.stdout + result.stderr)
            raise SandboxTimeoutError(message, output, reason="command")
        return result

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        result = await self._run(Command(cmd, _bytes(input), cwd, env, user, timeout, limit))
        stdout, stderr = _text(result.stdout), _text(result.stderr)
        if result.truncated:
            raise OutputLimitExceededError(
                SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR, stdout + stderr
            )
        if result.not_started and "permission denied" in (stdout + stderr).lower():
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), cmd[0])
        return ExecResult(result.status == 0, result.status, stdout, stderr)

    async def _on_file(self, file: str, command: Command) -> bytes:
        """For an absolute path, the user need not be able to enter the working directory."""
        result = await self._run(replace(command, cwd="/" if file.startswith("/") else None))
        message = _text(result.stderr)
        if result.not_started and command.user:
            raise SandboxUserUnsupportedError(_text(result.stdout) + message)
        for number in FILE_ERRORS if result.status else ():
            if message.rstrip().lower().endswith(os.strerror(number).lower()):
                raise OSError(number, os.strerror(number), file)
        return result.checked(file)

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        folder = posixpath.dirname(file) or "."
        write = script(
            'mkdir -p -- "$1"; tee -- "$2" >/dev/null', folder, posixpath.join(".", file)
        )
        await self._on_file(file, Command(write, _bytes(contents), user=user, timeout=FILE_SECONDS))

    @overload
    async def read_file(
        self, file: str, text: Literal[True] = True, *, user: str | None = None
    ) -> str: ...

    @overload
    async def read_file(
        self, file: str, text: Literal[False], *, user: str | None = None
    ) -> bytes: ...

    async def read_file(
        self, file: str, text: bool = True, *, user: str | None = None
    ) -> str | bytes:
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        read = script('head -c "$1" "$2"', str(limit + 1), posixpath.join(".", file))
        command = Command(read, user=user, timeout=FILE_SECONDS, max_output=limit + 4096)
        data = await self._on_file(file, command)
        if len(data) > limit:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        return data.decode() if text else data
