"""Usage: inspect_self_check.py PROVIDER CONFIG [CHECK...]

Runs Inspect's own checks of a sandbox provider in one sandbox, and prints each one's error as JSON.
CONFIG is a Dockerfile, a compose file, or empty.
"""

import asyncio
import json
import sys

from inspect_ai.util._sandbox import self_check
from inspect_ai.util._sandbox.registry import registry_find_sandboxenv


async def error_of(check, sandbox):
    try:
        await check(sandbox)
    except Exception as error:
        return f"{type(error).__name__}: {error}"[:500]
    return None


async def main(name, config, *chosen):
    provider, config = registry_find_sandboxenv(name), config or None
    checks = chosen or [check for check in vars(self_check) if check.startswith("test_")]
    await provider.task_init("self_check", config)
    try:
        sandboxes = await provider.sample_init("self_check", config, {})
        sandbox = sandboxes["default"]
        errors = {check: await error_of(getattr(self_check, check), sandbox) for check in checks}
        await provider.sample_cleanup("self_check", config, sandboxes, False)
    finally:
        await provider.task_cleanup("self_check", config, True)
    print(json.dumps(errors))


asyncio.run(main(*sys.argv[1:]))
