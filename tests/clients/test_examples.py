"""Each of examples/ that needs a client."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

from harness import give_to_user
from mcp_client import connect

EXAMPLES = Path(__file__).parent.parent.parent / "examples"


def test_best_of_n(served):
    output = subprocess.check_output([sys.executable, EXAMPLES / "best_of_n.py"], text=True)
    start, *rollouts, best = (float(line.split()[1].rstrip(",")) for line in output.splitlines())
    assert len(set(rollouts)) == 4
    assert best == min(rollouts) < start
    assert served("ls", "-q") == ""


def test_tree_search(served, node):
    assert node("examples/tree_search.mjs").endswith("1, then + 4, then * 5, gives 25\n")
    assert served("ls", "-q") == ""


def test_the_mcp_settings(served, folder):
    server = json.loads((EXAMPLES / "mcp.json").read_text())["mcpServers"]["ramet"]
    assert [server["command"], server["args"][0]] == [served.binary.name, "mcp"]
    (folder / "hello.py").write_text("print('from the project')")

    async def scenario():
        async with connect(served, *server["args"][1:], cwd=give_to_user(folder)) as tools:
            return await tools("sandbox_run", command="python3 hello.py")

    assert asyncio.run(scenario())["stdout"] == "from the project\n"
