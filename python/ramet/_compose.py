"""Starts a compose project in a sandbox. Its images are built and imported outside that sandbox."""

import asyncio
import io
import json
import math
import os
import re
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from . import _cli, _images
from ._cli import RametError
from ._parents import Create, Environment
from ._sandbox import DOCKER, Container, Result, Sandbox, script

MIB = 1 << 20
ENGINE_BYTES = UNLIMITED_SERVICE_BYTES = 512 * MIB
TEMPLATE_CPUS, TEMPLATE_BYTES = 2, 2048 * MIB

# A mount from one of these folders is taken from the sandbox.
SANDBOX_FOLDERS = ("dev", "etc", "lib", "logs", "proc", "run", "sys", "usr", "var")

Document = dict[str, Any]


class _Loader(yaml.SafeLoader):
    """Compose prints a lone equals sign without quotes, which YAML 1.1 gives a type of its own."""


_Loader.add_constructor("tag:yaml.org,2002:value", yaml.SafeLoader.construct_yaml_str)


@dataclass
class Project:
    """`layers` are compose files and documents, in the order in which compose merges them."""

    folder: Path
    layers: Sequence[Path | Document]
    is_confined: bool = True  # to its folder, for what it builds and mounts
    files: dict[Path, bytes] = field(default_factory=dict, init=False)
    _layer_paths: list[Path] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        self.folder = self.folder.resolve()
        for number, layer in enumerate(self.layers):
            if isinstance(layer, Path):
                path, contents = layer.parent.resolve() / layer.name, layer.read_bytes()
            else:
                path, contents = Path(f"/run/layer{number}.json"), json.dumps(layer).encode()
            self._layer_paths.append(path)
            self._add(path, contents)
        self._add_if_small(self.folder / ".env")

    def _add(self, path: Path, contents: bytes) -> None:
        """Compose also reads files that its files name, so each word that names one is followed."""
        self.files[path] = contents
        if path.suffix in (".yaml", ".yml") or path in self._layer_paths:
            for word in set(re.findall(r"[\w./+@-]{1,255}", contents.decode(errors="replace"))):
                for start in (self.folder, path.parent):
                    self._add_if_small(Path(os.path.normpath(start / word.lstrip("/"))))

    def _add_if_small(self, path: Path) -> None:
        if path in self.files or not os.path.isfile(path):
            return
        if path.resolve().is_relative_to(self.folder) and path.stat().st_size <= MIB:
            self._add(path, path.read_bytes())

    def variables(self, offered: Mapping[str, str]) -> dict[str, str]:
        """Those of the variables whose names occur in the project's files."""
        words = set(re.findall(rb"\w+", b" ".join(self.files.values())))
        return {name: value for name, value in offered.items() if os.fsencode(name) in words}

    async def resolve(self, variables: Mapping[str, str]) -> Document:
        """Lets compose merge and check the files, in a sandbox that no trial ever sees."""
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            for path, contents in self.files.items():
                entry = tarfile.TarInfo(str(path.relative_to("/")))
                entry.size = len(contents)
                tar.addfile(entry, io.BytesIO(contents))
        argv = [*(f"{name}={value}" for name, value in self.variables(variables).items())]
        argv += [DOCKER, "compose", "--project-name=task", f"--project-directory={self.folder}"]
        argv += [*(f"--file={path}" for path in self._layer_paths), "config"]
        command = script('tar -xC /; mkdir -p "$1"; shift; exec env "$@"', str(self.folder), *argv)
        await _cli.call_with_room("setup", "--docker")
        options = ("--from=docker", "--network=none", "--user=0", "--interactive")
        answer = await _cli.call_with_room(
            "run", *options, "--", *command, stdin=archive.getvalue()
        )
        document: Document = yaml.load(Result.of(answer).checked("read the compose file"), _Loader)
        return document

    def own(self, text: str, what: str) -> Path:
        """A task must not read the rest of the host."""
        path = Path(_plain(text))
        root = self.folder if self.is_confined else Path("/")
        if not path.is_absolute() or not path.resolve().is_relative_to(root):
            raise RametError(f"{what} {path} is outside {self.folder}", "invalid_argument")
        return path

    def mounted(self, document: Document) -> Iterator[Path]:
        for service in document["services"].values():
            for volume in service.get("volumes", []):
                if volume["type"] == "bind" and not self._is_sandbox_path(volume["source"]):
                    yield self.own(volume["source"], "the mount")
        for kind in ("secrets", "configs"):
            for item in document.get(kind, {}).values():
                if "file" in item:
                    yield self.own(item["file"], "the file")

    def _is_sandbox_path(self, text: str) -> bool:
        return text.split("/")[1] in SANDBOX_FOLDERS and not Path(text).is_relative_to(self.folder)


def _plain(text: object) -> str:
    """Compose doubles each dollar sign in what it prints."""
    return str(text).replace("$$", "$")


async def _build(project: Project, build: Document) -> str:
    if unknown := {"additional_contexts", "secrets", "ssh"} & set(build):
        raise RametError(f"a build's {min(unknown)} are not supported", "unsupported")
    context = project.own(build["context"], "the build context")
    arguments = {
        name: _plain(value) for name, value in build.get("args", {}).items() if value is not None
    }
    options = _cli.options("build-arg", arguments)
    options += [f"--target={build['target']}"] if "target" in build else []
    if "dockerfile_inline" in build:
        return await _images.build(context, None, options, _plain(build["dockerfile_inline"]))
    dockerfile = project.own(os.path.join(build["context"], build["dockerfile"]), "the Dockerfile")
    return await _images.build(context, dockerfile, options)


async def _find_images(project: Project, services: Document) -> dict[str, str]:
    """Returns each service's image. A service may use the image that another builds."""
    images = {
        name: await _build(project, one["build"])
        for name, one in services.items()
        if "build" in one
    }
    built = {services[name].get("image"): image for name, image in images.items()}
    for name in services.keys() - images:
        reference = services[name]["image"]
        images[name] = built.get(reference) or await _images.find(reference)
    return images


def _size(services: Document) -> list[str]:
    limits = [
        one.get("deploy", {}).get("resources", {}).get("limits", {}) | one
        for one in services.values()
    ]
    cpus = math.ceil(max(float(one.get("cpus", 0)) for one in limits))
    memory = ENGINE_BYTES + sum(
        int(one.get("mem_limit") or one.get("memory") or UNLIMITED_SERVICE_BYTES) for one in limits
    )
    if cpus <= TEMPLATE_CPUS and memory <= TEMPLATE_BYTES:
        return ["--from=docker"]
    size = [f"--cpus={max(cpus, TEMPLATE_CPUS)}", f"--memory={max(memory, TEMPLATE_BYTES)}B"]
    return ["--from=docker-base", "--init", "--disk=32G", *size]


async def _load(sandbox: Sandbox, image: str, tag: str) -> None:
    """Pipes one of ramet's images into the sandbox's engine."""
    reader, writer = os.pipe()

    async def send() -> tuple[int, bytes, str]:
        with open(writer, "wb"):
            return await _cli.run("image", "export", f"--tag={tag}", image, stdout=writer)

    async def receive() -> Any:
        with open(reader, "rb"):
            load = ("--user=0", "--interactive", "--", DOCKER, "load", "--quiet")
            return await _cli.call("exec", sandbox.id, *load, stdin=reader)

    (status, _, messages), answer = await asyncio.gather(send(), receive())
    Result.of(answer).checked(f"load the image {image}. {messages if status else ''}")


async def start(
    project: Project, document: Document, default: str, create: Create, *options: str
) -> Environment:
    """Returns once every service is healthy, or has ended well. `document` is from `resolve`."""
    services = document["services"]
    mounted = set(project.mounted(document))
    images = await _find_images(project, services)
    tags = {image: f"ramet.invalid/image:{n}" for n, image in enumerate(set(images.values()))}
    for name, service in services.items():
        service.pop("build", None)
        service |= {"image": tags[images[name]], "pull_policy": "never"}

    sandbox = await create(*_size(services), *options)
    for image, tag in tags.items():
        await _load(sandbox, image, tag)
    for path in filter(Path.exists, mounted):
        await sandbox.upload(path, str(path))
    up = """
        cat >/run/compose.json
        compose() { docker compose --file /run/compose.json "$@" >&2; }
        fail() { compose logs --tail 20; compose ps --all; exit 1; }
        compose up --detach || fail
        # Compose's own --wait fails as soon as a service ends, even one that is meant to.
        while [ -n "$(docker ps --quiet --filter health=starting)" ]; do sleep 1; done
        docker ps --all --format '{{.Status}}' | grep -qE 'unhealthy|Exited \\([^0]' && fail
        docker inspect $(docker ps --quiet)
    """
    text = json.dumps(document, default=str).encode()
    running = {
        config["Labels"].get("com.docker.compose.service"): Container(
            sandbox, one["Id"], config["WorkingDir"] or "/"
        )
        for one in json.loads(await sandbox.as_root("start the services", up, stdin=text))
        for config in [one["Config"]]
    }
    if default not in running:
        raise RametError(f"the service {default} is not running")
    order = [default, *services]
    return Environment(sandbox, {name: running[name] for name in order if name in running})
