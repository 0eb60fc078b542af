"""Usage: inspect_compose.py FILE

Runs two epochs on the native provider, and prints what each saw as JSON.
"""

import json
import os
import subprocess
import sys

import pytest
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.solver import solver
from inspect_ai.util import SandboxTimeoutError, SandboxUnavailableError, sandbox
from ramet.inspect import RametSandboxEnvironment

FILE = sys.argv[1]
FOLDER = os.path.dirname(os.path.realpath(FILE))
epochs = []


def ramet(*words):
    return subprocess.check_output(["ramet", *words], text=True)


@solver
def look():
    async def solve(state, generate):
        before = await sandbox().exec(["wget", "-qO-", "web/page"])
        await sandbox("web").write_file("/www/page", "changed\n")
        after = await sandbox().exec(["sh", "-c", "wget -qO- web/page; echo $WORD $LEVEL $PRICE"])
        own = sandbox().as_type(RametSandboxEnvironment).sandbox_id
        epochs.append(
            {
                "id": own,
                "parent": json.loads(ramet("inspect", own))["parent"],
                "seen": (before.stdout + after.stdout).split(),
                "files": ramet("exec", own, "-u0", "--", "ls", "-A", FOLDER).split(),
            }
        )
        ramet("exec", own, "--shell", "docker kill task-web-1")
        with pytest.raises(SandboxUnavailableError):
            await sandbox("web").exec(["true"])
        with pytest.raises(SandboxTimeoutError) as late:
            await sandbox().exec(["sh", "-c", "echo partial; sleep 999"], timeout=10)
        assert late.value.truncated_output == "partial\n"
        return state

    return solve


sample = Sample(input="Look.", metadata={"level": 7})
task = Task(dataset=[sample], solver=look(), sandbox=("ramet", FILE), epochs=2)
[log] = eval(task, model="mockllm/model", display="none", max_samples=1)
assert log.status == "success", log.error
print(json.dumps(epochs))
