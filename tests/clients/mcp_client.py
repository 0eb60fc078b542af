"""The official MCP client, on `ramet mcp` run as the ordinary user."""

from contextlib import asynccontextmanager

from harness import USER
from mcp import Client, StdioServerParameters


class Tools:
    def __init__(self, client):
        self.client = client

    async def __call__(self, tool, **arguments):
        """The client checks each result against the tool's output schema."""
        result = await self.client.call_tool(tool, arguments)
        assert not result.is_error, result.content[0].text
        return result.structured_content

    async def refused(self, tool, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert result.is_error, result.structured_content
        return result.content[0].text

    async def names(self):
        return [one.name for one in (await self.client.list_tools()).tools]

    async def create(self, **arguments):
        return (await self("sandbox_create", **arguments))["sandbox_id"]

    async def sh(self, sandbox, script):
        result = await self("sandbox_exec", sandbox_id=sandbox, command=f"set -e; {script}")
        assert result["exit_code"] == 0, result
        return result["stdout"]


@asynccontextmanager
async def connect(ramet, *options, mode="auto", cwd="/", network="none"):
    command = [str(ramet.binary), "mcp", *map(str, options)]
    if network:
        command.append(f"--network={network}")
    if USER:
        groups = ",".join(map(str, [USER["group"], *USER["extra_groups"]]))
        who = [f"--reuid={USER['user']}", f"--regid={USER['group']}", f"--groups={groups}"]
        command = ["setpriv", *who, *command]
    server = StdioServerParameters(command=command[0], args=command[1:], env=ramet.env, cwd=cwd)
    async with Client(server, mode=mode) as client:
        yield Tools(client)
