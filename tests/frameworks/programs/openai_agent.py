"""Usage: openai_agent.py SANDBOX_TYPE PERSISTENCE

Runs a scripted agent in an E2B session, pauses and resumes that session, moves its workspace to
another sandbox, and prints what it saw as JSON.
"""

import asyncio
import io
import json
import sys
import urllib.request
from pathlib import Path

from agents import RunConfig, Runner
from agents.extensions.sandbox.e2b import E2BSandboxClient, E2BSandboxClientOptions
from agents.sandbox import Manifest, SandboxAgent, SandboxRunConfig
from agents.sandbox.capabilities import Shell
from agents.sandbox.entries import File
from agents.testing import ScriptedModel, assistant_message, function_call

PORT = 8000
SERVE = f"""nohup python3 -m http.server {PORT} >/dev/null 2>&1 &
    until curl -so/dev/null 127.0.0.1:{PORT}; do sleep 0.2; done"""


def shell(call_id, **arguments):
    arguments["yield_time_ms"] = 30_000
    return [function_call("exec_command", arguments, call_id=call_id)]


async def run_agent(session):
    model = ScriptedModel(
        [
            shell("write", cmd="expr $(cat factor) '*' $FACTOR | tee answer"),
            # The command is typed into a shell, which would stay.
            shell("terminal", cmd="tty; kill -KILL $PPID", tty=True),
            [assistant_message("done")],
        ]
    )
    agent = SandboxAgent(name="scripted", model=model, capabilities=[Shell()])
    config = RunConfig(sandbox=SandboxRunConfig(session=session))
    result = await Runner.run(agent, "Multiply.", run_config=config)
    return [item.output for item in result.new_items if item.type == "tool_call_output_item"]


async def fetch(session, path):
    """This host's resolver need not know names under localhost."""
    endpoint = await session.resolve_exposed_port(PORT)
    url = f"http://127.0.0.1:{endpoint.port}/{path}"
    request = urllib.request.Request(url, headers={"Host": endpoint.host})
    with urllib.request.urlopen(request) as reply:
        return reply.read().decode()


async def main(sandbox_type, persistence):
    client = E2BSandboxClient()
    options = E2BSandboxClientOptions(
        sandbox_type,
        envs={"FACTOR": "7"},
        exposed_ports=(PORT,),
        pause_on_exit=True,
        workspace_persistence=persistence,
    )
    manifest = Manifest(entries={"factor": File(content=b"6")})
    async with await client.create(manifest=manifest, options=options) as session:
        seen = {"tools": await run_agent(session)}
        await session.exec(SERVE)
    async with await client.resume(session.state) as session:
        seen["served"] = await fetch(session, "answer")
        await session.write(Path("bytes"), io.BytesIO(bytes(range(256))))
        saved = await session.persist_workspace()
    async with await client.create(options=options) as session:
        await session.hydrate_workspace(saved)
        seen["restored"] = list((await session.read(Path("bytes"))).read())
    print(json.dumps(seen))


asyncio.run(main(*sys.argv[1:]))
