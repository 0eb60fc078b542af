"""Rollback and the fork report, for the sandboxes of E2B's SDK."""

import asyncio
import json
import urllib.error
import urllib.request
from typing import Any, Literal, Protocol, TypedDict

from ._cli import RametError


class Connection(Protocol):
    @property
    def api_url(self) -> str: ...

    @property
    def api_key(self) -> str | None: ...


class Sandbox(Protocol):
    """E2B's `Sandbox` or `AsyncSandbox`."""

    @property
    def sandbox_id(self) -> str: ...

    @property
    def connection_config(self) -> Connection: ...


class Generator(TypedDict):
    generator: str
    keys: bool
    outcome: Literal["renewed", "kept", "shared", "suspected"]
    reason: str | None


class Finding(TypedDict):
    pid: int | None
    command: str
    risk: str
    what: str
    generators: list[Generator]


class Step(TypedDict):
    name: str
    ms: float


class Report(TypedDict):
    epoch: int
    steps: list[Step]
    shared: list[Finding]
    warnings: list[str]


def _report(sandbox: Sandbox, path: str, body: Any = None) -> Report:
    config = sandbox.connection_config
    request = urllib.request.Request(
        config.api_url + path.format(sandbox.sandbox_id),
        json.dumps(body).encode() if body else None,
        {"x-api-key": config.api_key or "", "content-type": "application/json"},
    )
    try:
        with urllib.request.urlopen(request) as response:
            own = json.load(response).get("ramet")
    except urllib.error.HTTPError as error:
        with error:
            failure = json.load(error) if error.headers.get_content_subtype() == "json" else {}
        message = failure.get("message", str(error))
        raise RametError(message, failure.get("error_code", "internal")) from None
    if not own:
        raise RametError(f"{config.api_url} is not ramet", "unsupported")
    reseal = own["reseal"]
    return Report(
        epoch=own["epoch"],
        steps=reseal["steps"],
        shared=reseal["shared"],
        warnings=reseal["warnings"],
    )


def rollback(sandbox: Sandbox, snapshot_id: str) -> Report:
    """Puts the sandbox's memory and disk back to a snapshot. The same object goes on working."""
    return _report(sandbox, "/ramet/v1/sandboxes/{}/rollback", {"snapshot": snapshot_id})


def fork_report(sandbox: Sandbox) -> Report:
    """What was renewed when the sandbox was forked or rolled back, and what it still shares."""
    return _report(sandbox, "/sandboxes/{}")


async def async_rollback(sandbox: Sandbox, snapshot_id: str) -> Report:
    return await asyncio.to_thread(rollback, sandbox, snapshot_id)


async def async_fork_report(sandbox: Sandbox) -> Report:
    return await asyncio.to_thread(fork_report, sandbox)
