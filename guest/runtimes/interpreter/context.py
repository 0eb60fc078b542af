"""One Jupyter kernel, which runs one cell at a time and is started again if it dies."""

from __future__ import annotations

import asyncio
import os
import queue
import shutil
import subprocess
import tempfile
import uuid
from collections.abc import Awaitable, Callable
from typing import Any, Optional

from events import error_event, event_of
from jupyter_client.manager import AsyncKernelManager
from tornado.web import HTTPError

Send = Callable[[Optional[dict[str, Any]]], Awaitable[None]]

START_SECONDS = 180
INTERRUPT_SECONDS = 10
HERE = os.path.dirname(os.path.abspath(__file__))
EXTENSION = "__import__('ramet_extension')"
PYTHON_OPTIONS = ["--HistoryManager.enabled=False"]


class Refused(HTTPError):
    def __init__(self, status: int, text: str) -> None:
        super().__init__(status)
        self.text = text


class KernelDied(Exception):
    pass


class Context:
    def __init__(self, kernel_name: str, language: str, cwd: str) -> None:
        self.id = str(uuid.uuid4())
        self.kernel_name, self.language, self.cwd = kernel_name, language, cwd
        self.turn = asyncio.Lock()
        self.manager: Any = None
        self.client: Any = None
        self.folder = ""
        self.removed = False
        self.variables: dict[str, str] = {}  # the sandbox's variables that the kernel has
        self.unfinished: str | None = None  # a request whose caller has gone
        self.tidying: asyncio.Future[None] | None = None

    def describe(self) -> dict[str, str]:
        return {"id": self.id, "language": self.language, "cwd": self.cwd}

    async def start(self, variables: dict[str, str]) -> None:
        """Starts the kernel without a key, which forks would share. Its sockets are private."""
        python = self.language == "python"
        self.folder = tempfile.mkdtemp(prefix="kernel-")
        self.manager = AsyncKernelManager(
            kernel_name=self.kernel_name,
            transport="ipc",
            ip=f"{self.folder}/socket",
            connection_file=f"{self.folder}/connection.json",
        )
        self.manager.session.key = b""
        self.variables = {} if python else variables
        try:
            await self.manager.start_kernel(
                cwd=self.cwd,
                env={**os.environ, **self.variables},
                stdout=subprocess.DEVNULL,
                extra_arguments=PYTHON_OPTIONS if python else [],
            )
            self.client = self.manager.client()
            self.client.start_channels(hb=False, stdin=False, control=False)
            await self.client.wait_for_ready(START_SECONDS)
            await self.quietly(f"__import__('sys').path.append({HERE!r}); {EXTENSION}.load()")
        except (OSError, RuntimeError, KernelDied) as error:
            await self.stop()
            raise Refused(500, f"the kernel did not start: {error}") from None

    async def stop(self) -> None:
        manager, client = self.manager, self.client
        self.manager = self.client = self.unfinished = None
        if manager and manager.has_kernel:
            await manager.shutdown_kernel(now=True)
        if client:
            client.stop_channels()
        shutil.rmtree(self.folder, ignore_errors=True)

    async def is_alive(self) -> bool:
        return bool(self.manager and await self.manager.is_alive())

    async def kill(self) -> None:
        """Kills the kernel, so that a running cell ends and releases `turn`."""
        if await self.is_alive():
            await self.manager.signal_kernel(9)

    async def restart(self, variables: dict[str, str]) -> None:
        await self.kill()
        async with self.turn:
            await self.stop()
            await self.prepare(variables)

    async def remove(self) -> None:
        self.removed = True
        await self.kill()
        async with self.turn:
            await self.stop()

    async def follow(self, request: str, send: Send | None = None) -> None:
        """Passes the events of a request to `send`, until the kernel has finished the request."""
        while True:
            try:
                message = await self.client.get_iopub_msg(timeout=1)
            except queue.Empty:
                if not await self.is_alive():
                    raise KernelDied("it was killed, or crashed, or ran out of memory") from None
                continue
            if message["parent_header"].get("msg_id") != request:
                continue
            if message["content"].get("execution_state") == "idle":
                break
            if send and (event := event_of(message)):
                await send(event)
        while await self.client.shell_channel.msg_ready():
            await self.client.get_shell_msg()

    def request(self, code: str, silent: bool) -> str:
        options = {"silent": silent, "allow_stdin": False, "stop_on_error": False}
        return str(self.client.execute(code, store_history=not silent, **options))

    async def quietly(self, python_code: str) -> None:
        if self.language == "python":
            await self.follow(self.request(python_code, silent=True))

    async def prepare(self, variables: dict[str, str]) -> None:
        if self.removed:
            raise Refused(404, f"the context {self.id!r} was removed")
        if not await self.is_alive():
            await self.stop()
            await self.start(variables)
        if news := dict(variables.items() - self.variables.items()):
            await self.quietly(f"{EXTENSION}.set_variables({news!r})")
            self.variables.update(news)

    async def warm_up(self) -> None:
        await self.restart({})
        await self.quietly(f"{EXTENSION}.warm_up()")

    async def run(self, code: str, own: dict[str, str], send: Send) -> None:
        if own:
            await self.quietly(f"{EXTENSION}.set_for_next_cell({own!r})")
        self.unfinished = self.request(code, silent=False)
        await send(None)
        await self.follow(self.unfinished, send)
        self.unfinished = None

    async def tidy(self) -> None:
        """Interrupts a cell whose caller has gone, and releases `turn`."""
        try:
            if self.unfinished:
                await self.manager.interrupt_kernel()
                await asyncio.wait_for(self.follow(self.request("", True)), INTERRUPT_SECONDS)
        except (KernelDied, asyncio.TimeoutError):
            pass  # The next cell starts a new kernel, or waits behind this one.
        finally:
            self.unfinished = None
            self.turn.release()

    async def execute(
        self, code: str, variables: dict[str, str], own: dict[str, str], send: Send
    ) -> None:
        """Runs a cell, with `own` as variables for it alone. Cancelling interrupts the cell."""
        if own and self.language != "python":
            raise Refused(400, "only Python takes environment variables for one execution")
        await self.turn.acquire()
        preparing = asyncio.ensure_future(self.prepare(variables))
        try:
            await asyncio.shield(preparing)
            await self.run(code, own, send)
        except KernelDied as error:
            await self.stop()
            await send(error_event("KernelDied", f"the kernel and its state are gone: {error}", ""))
        finally:
            preparing.add_done_callback(self.begin_to_tidy)
        await send({"type": "end_of_execution"})

    def begin_to_tidy(self, _: object) -> None:
        self.tidying = asyncio.ensure_future(self.tidy())
