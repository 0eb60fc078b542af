"""The HTTP server that E2B's code-interpreter SDKs talk to. Each context is a Jupyter kernel."""

from __future__ import annotations

import asyncio
import base64
import contextlib
import json
import os
import site
import ssl
from typing import Any

from context import Context, Refused
from jupyter_client.kernelspec import KernelSpecManager
from tornado.web import Application, RequestHandler

PORT = 49999
CONTEXTS_MAX = 64
HEADER_MAX_BYTES = 1 << 20
TRUST_VARIABLES = "/run/ramet/tls/environment"
ALIASES = {"js": "javascript", "ts": "typescript"}

contexts: dict[str, Context] = {}
defaults: dict[str, Context] = {}  # by language


def trust_variables() -> dict[str, str]:
    """The defaults that commands get once the sandbox has a broker or a header rule."""
    with contextlib.suppress(FileNotFoundError), open(TRUST_VARIABLES) as file:
        pairs = (line.rstrip("\n").partition("=") for line in file)
        return {name: value for name, _, value in pairs if name not in os.environ}
    return {}


def normal_language(given: str | None) -> str:
    language = (given or "python").lower()
    return ALIASES.get(language, language)


def add_context(language: str, cwd: str | None) -> Context:
    specs = KernelSpecManager().get_all_specs()
    kernels = {found["spec"]["language"].lower(): name for name, found in specs.items()}
    folder = os.path.abspath(os.path.expanduser(cwd or "."))
    if language not in kernels:
        raise Refused(
            400,
            f"no Jupyter kernel for {language!r} is installed in this sandbox; "
            f"it has {', '.join(sorted(kernels))}",
        )
    if not os.path.isdir(folder) or not os.access(folder, os.X_OK):
        raise Refused(400, f"{folder!r} is no folder that the sandbox's user may enter")
    if len(contexts) >= CONTEXTS_MAX:
        raise Refused(429, f"there are {CONTEXTS_MAX} contexts, which is the limit")
    context = Context(kernels[language], language, folder)
    contexts[context.id] = context
    return context


def default_context(language: str) -> Context:
    if language not in defaults or defaults[language].id not in contexts:
        defaults[language] = add_context(language, None)
    return defaults[language]


def find_context(key: str) -> Context:
    if key not in contexts:
        raise Refused(404, f"there is no context {key!r}")
    return contexts[key]


class Handler(RequestHandler):
    def fields(self, **kinds: type) -> list[Any]:
        """Returns the named members of the JSON body, checked by type. A missing member is None."""
        try:
            body = json.loads(self.request.body or "{}")
            values = [body.get(name) for name in kinds]
        except (ValueError, AttributeError):
            raise Refused(400, "the body must be a JSON object") from None
        for value, (name, kind) in zip(values, kinds.items()):
            if value is not None and not isinstance(value, kind):
                raise Refused(400, f"{name} must be a {kind.__name__}")
        return values

    def sandbox_variables(self) -> dict[str, str]:
        """This process started in the template, so the daemon sends the variables in a header."""
        header = self.request.headers.get("Ramet-Environment")
        return {**trust_variables(), **(json.loads(base64.b64decode(header)) if header else {})}

    def reply(self, value: object) -> None:
        self.set_header("Content-Type", "application/json")
        self.finish(json.dumps(value))

    def write_error(self, status_code: int, **kwargs: Any) -> None:
        error = kwargs["exc_info"][1]
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.finish(error.text if isinstance(error, Refused) else str(error))


class Execute(Handler):
    running: asyncio.Future[None] | None = None

    async def post(self) -> None:
        code, language, key, variables = self.fields(
            code=str, language=str, context_id=str, env_vars=dict
        )
        if code is None or (key and language):
            raise Refused(400, "give code, and at most one of context_id and language")
        for name, value in (variables or {}).items():
            if not name or "=" in name or not isinstance(value, str) or "\0" in name + value:
                raise Refused(400, f"{name!r} and its value cannot be an environment variable")
        context = find_context(key) if key else default_context(normal_language(language))
        self.set_header("Content-Type", "application/x-ndjson")
        self.running = asyncio.ensure_future(
            context.execute(code, self.sandbox_variables(), variables or {}, self.send)
        )
        with contextlib.suppress(asyncio.CancelledError):
            await self.running

    async def send(self, event: dict[str, Any] | None) -> None:
        """Sends one event. With None, it sends only the headers of the response."""
        if event:
            self.write(json.dumps(event) + "\n")
        with contextlib.suppress(OSError):
            await self.flush()

    def on_connection_close(self) -> None:
        if self.running:
            self.running.cancel()


class Contexts(Handler):
    def get(self) -> None:
        self.reply([context.describe() for context in contexts.values()])

    async def post(self) -> None:
        language, cwd = self.fields(language=str, cwd=str)
        context = add_context(normal_language(language), cwd)
        try:
            await context.restart(self.sandbox_variables())
        except Refused:
            del contexts[context.id]
            raise
        self.reply(context.describe())


class Restart(Handler):
    async def post(self, key: str) -> None:
        await find_context(key).restart(self.sandbox_variables())


class Remove(Handler):
    async def delete(self, key: str) -> None:
        await contexts.pop(find_context(key).id).remove()


class Health(Handler):
    def get(self) -> None:
        self.reply("OK")


async def main() -> None:
    # OpenSSL sets up its generators at the first draw, so they exist before any fork.
    ssl.RAND_bytes(1)
    os.environ["PYDEVD_DISABLE_FILE_VALIDATION"] = "1"  # a warning about a debugger that is unused
    # A kernel finds what `!pip install` adds later only if this folder existed at its start.
    os.makedirs(site.getusersitepackages(), exist_ok=True)
    await default_context("python").warm_up()
    routes: list[Any] = [
        ("/execute", Execute),
        ("/contexts", Contexts),
        ("/contexts/([^/]+)/restart", Restart),
        ("/contexts/([^/]+)", Remove),
        ("/health", Health),
    ]
    Application(routes).listen(PORT, "127.0.0.1", max_header_size=HEADER_MAX_BYTES)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main())
