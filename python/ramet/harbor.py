"""A Harbor environment: `harbor run --env ramet.harbor:RametEnvironment`."""

import json
import os
from pathlib import Path
from typing import Any

from harbor.constants import MAIN_SERVICE_NAME
from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import (
    EnvironmentCapabilities,
    EnvironmentResourceCapabilities,
)
from harbor.environments.definition import (
    COMPOSE_FILE_NAME,
    DOCKERFILE_NAME,
    require_agent_environment_definition,
    should_use_prebuilt_docker_image,
)
from harbor.environments.docker.compose_env import ComposeInfraEnvVars, legacy_log_mount_env_vars
from harbor.environments.options import EnvironmentOptions
from harbor.models.task.config import NetworkMode, NetworkPolicy
from pydantic import Field

from . import _cli, _compose, _images
from ._cli import RametError
from ._parents import Create, Environment, Parents
from ._sandbox import Command, Container, Target

KEEP_ALIVE = ["sh", "-c", "sleep infinity"]
DEFAULT_MEMORY_MB = 2048

_parents = Parents("harbor")


class RametOptions(EnvironmentOptions):
    fork: bool = Field(default=True, description="Set a task up once, and fork it for each trial.")
    private_hosts: bool = Field(
        default=False, description="Let allowed hosts be private addresses, or the host's own."
    )


class RametEnvironment(BaseEnvironment):
    options_model = RametOptions
    options: RametOptions

    _running: Environment | None = None

    @staticmethod
    def type() -> str:
        return "ramet"

    @classmethod
    def preflight(cls, kwargs: dict[str, Any] | None = None) -> None:
        super().preflight(kwargs)
        _cli.program()

    @classmethod
    def resource_capabilities(cls) -> EnvironmentResourceCapabilities:
        return EnvironmentResourceCapabilities(cpu_limit=True, memory_limit=True)

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities(
            disable_internet=True,
            network_allowlist=True,
            network_allowlist_hostnames=True,
            network_allowlist_wildcard_hostnames=True,
            network_allowlist_ipv4_addresses=True,
            network_allowlist_ipv4_cidrs=True,
            dynamic_network_policy=True,
            docker_compose=True,
        )

    @property
    def _compose_files(self) -> list[Path]:
        own = self.environment_dir / COMPOSE_FILE_NAME
        return [own] * own.exists() + self.extra_docker_compose_paths

    @property
    def _uses_compose(self) -> bool:
        return bool(self._compose_files)

    def _validate_definition(self) -> None:
        require_agent_environment_definition(
            self.environment_dir,
            docker_image=self.task_env_config.docker_image,
            extra_docker_compose_paths=self.extra_docker_compose_paths,
        )

    def _network(self, policy: NetworkPolicy) -> list[str]:
        if policy.network_mode == NetworkMode.PUBLIC:
            return ["--network=public"]
        options = ["--network=none", *(f"--allow={entry}" for entry in policy.allowed_hosts)]
        return options if self.options.private_hosts else [*options, "--public-only"]

    async def start(self, force_build: bool) -> None:
        image = self.task_env_config.docker_image
        if not should_use_prebuilt_docker_image(
            self.environment_dir, docker_image=image, force_build=force_build
        ):
            image = None

        async def set_up(create: Create) -> Environment:
            start = self._start_compose if self._uses_compose else self._start_image
            environment = self._running = await start(create, image)
            try:
                await self._prepare()
            finally:
                self._running = None
            return environment

        key = json.dumps(
            [
                *(str(self.environment_dir.absolute()), self.environment_id, image),
                [path.read_bytes().hex() for path in self.extra_docker_compose_paths],
                self.task_env_config.model_dump(mode="json"),
                *(self._effective_cpus, self._effective_memory_mb, self._startup_env()),
                *(self._network(self.network_policy), self._mount_targets()),
                self._enable_environment_dir_upload,
            ]
        )
        self._running = await (
            _parents.fork(key, set_up) if self.options.fork else _parents.fresh(set_up)
        )
        self.logger.debug("trial %s runs in sandbox %s", self.session_id, self._running.sandbox.id)

    async def _start_image(self, create: Create, image: str | None) -> Environment:
        dockerfile = self.environment_dir / DOCKERFILE_NAME
        name = await (
            _images.find(image) if image else _images.build(self.environment_dir, dockerfile)
        )
        words = [f"--from={name}", f"--memory={self._effective_memory_mb or DEFAULT_MEMORY_MB}M"]
        words += [f"--cpus={self._effective_cpus:g}"] if self._effective_cpus else []
        words += [f"--disk={self._effective_storage_mb}M"] if self._effective_storage_mb else []
        words += self._network(self.network_policy) + _cli.options("env", self._startup_env())
        return Environment(await create(*words, "--entrypoint", "--", *KEEP_ALIVE))

    async def _start_compose(self, create: Create, image: str | None) -> Environment:
        cpus, memory_mb = self._effective_cpus, self._effective_memory_mb
        memory = f"{memory_mb}M" if memory_mb else None
        main: dict[str, Any] = {"image": image} if image else {"build": {"context": "."}}
        main |= {"command": KEEP_ALIVE, "cpus": cpus, "mem_limit": memory}
        env = {name: value.replace("$", "$$") for name, value in self._startup_env().items()}
        # Another service may mount the same folders of the sandbox, by HOST_AGENT_LOGS_PATH.
        logs = [f"{path}:{path}" for path in self._mount_targets() if path.startswith("/logs/")]
        first = {"services": {MAIN_SERVICE_NAME: {k: v for k, v in main.items() if v}}}
        last = {"services": {MAIN_SERVICE_NAME: {"environment": env, "volumes": logs}}}
        project = _compose.Project(self.environment_dir, [first, *self._compose_files, last])

        harbors = ComposeInfraEnvVars(
            main_image_name="main",
            context_dir=str(project.folder),
            prebuilt_image_name=image,
            cpus=cpus,
            memory=memory,
        ).to_env_dict() | legacy_log_mount_env_vars(self._mounts, host_value="target")
        document = await project.resolve(os.environ | self._startup_env() | harbors)
        network = self._network(self.network_policy)
        return await _compose.start(project, document, MAIN_SERVICE_NAME, create, *network)

    async def _prepare(self) -> None:
        """What each trial would otherwise do, or wait for, by itself."""
        if workdir := self.task_env_config.workdir:
            await self._target().exec(Command(["mkdir", "-p", "--", workdir], user="0"))
        await self.ensure_dirs(self._mount_targets(writable_only=True))
        await self._upload_environment_dir_after_start()
        await self.run_healthcheck()

    async def stop(self, delete: bool) -> None:
        running, self._running = self._running, None
        if running and delete:
            await running.sandbox.remove()
        elif running:
            _parents.keep(running.sandbox)
            await _cli.call("pause", running.sandbox.id)

    @property
    def _environment(self) -> Environment:
        if not self._running:
            raise RametError("the environment is not running", "not_running")
        return self._running

    def _container(self, service: str) -> Container:
        if service not in self._environment.services:
            raise RametError(f"no service named {service} is running", "not_found")
        return self._environment.services[service]

    def _target(self, service: str | None = None) -> Target:
        if service is None or self.is_main_service(service):
            return self._environment.default
        return self._container(service)

    async def _apply_network_policy(self, network_policy: NetworkPolicy) -> None:
        options = self._network(network_policy)
        await _cli.call("network", self._environment.sandbox.id, *options)
        self.logger.debug("the network is now %s", " ".join(options))

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        cwd, env = cwd or self.task_env_config.workdir, self._merge_env(env)
        argv = ["bash", "-c", command]
        return await self._exec(None, argv, cwd, env, timeout_sec, self._resolve_user(user))

    async def service_exec(
        self,
        command: str,
        *,
        service: str | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        if self.is_main_service(service):
            return await self.exec(command, cwd, env, timeout_sec, user)
        return await self._exec(service, ["sh", "-c", command], cwd, env, timeout_sec, user)

    async def _exec(
        self,
        service: str | None,
        argv: list[str],
        cwd: str | None,
        env: dict[str, str] | None,
        timeout: int | None,
        user: str | int | None,
    ) -> ExecResult:
        name = None if user is None else str(user)
        result = await self._target(service).exec(Command(argv, None, cwd, env, name, timeout))
        if result.timed_out:
            raise RuntimeError(f"Command timed out after {timeout} seconds")
        stdout, stderr = (text.decode(errors="replace") for text in (result.stdout, result.stderr))
        if result.truncated:
            stderr += "\n[ramet kept only the first 128 MiB of each stream]"
        if callback := self._output_callback():
            await callback(stdout, "stdout")
            await callback(stderr, "stderr")
        return ExecResult(stdout=stdout, stderr=stderr, return_code=result.status)

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        await self._target().upload(Path(source_path), target_path)

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        await self._target().upload(Path(source_dir), target_dir)

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        await self.service_download_file(source_path, target_path)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        await self.service_download_dir(source_dir, target_dir)

    async def service_download_file(
        self, source_path: str, target_path: Path | str, *, service: str | None = None
    ) -> None:
        await self._target(service).download(source_path, Path(target_path))

    async def service_download_dir(
        self, source_dir: str, target_dir: Path | str, *, service: str | None = None
    ) -> None:
        await self._target(service).download(f"{source_dir}/.", Path(target_dir))

    async def stop_service(self, service: str) -> None:
        await self._container(service).stop()
