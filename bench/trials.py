"""Rollbacks, and Harbor's trials of a task whose services are slow to start."""

import json
import os
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from driver import HERE, RAMET, Row, create, in_turn, ramet
from forks import fork_to_first_command
from quiet import QUIET
from starts import seconds_of

HARBOR = Path(os.environ.get("RAMET_TEST_FRAMEWORKS", HERE.parent / "build/frameworks")) / "harbor"
TRIALS, START_SECONDS = 16, 30

WORK = "sum(number * number % 7 for number in range({}))"

# Harbor's E2B back end runs no entrypoint, so the health check starts the service.
TASK = {
    "instruction.md": "Save the service's page as /app/answer.",
    "task.toml": """
        [environment]
        network_mode = "no-network"
        build_timeout_sec = 1800
        healthcheck = { command = "sh /app/up", timeout_sec = 900 }
    """,
    "environment/Dockerfile": "FROM base\nUSER root\nWORKDIR /app\nCOPY . .\n",
    "environment/page": "42\n",
    "environment/up": """
        [ -e /app/log ] || setsid python3 /app/service.py >/app/log 2>&1 </dev/null &
        until curl -sf 127.0.0.1:8000/page; do sleep 2; done
    """,
    "solution/solve.sh": "#!/bin/sh\ncurl -sf 127.0.0.1:8000/page >/app/answer\n",
    "tests/test.sh": "#!/bin/sh\ngrep -c 42 /app/answer >/logs/verifier/reward.txt\n",
}
SERVICE = """import http.server as web
{}
web.HTTPServer(("", 8000), web.SimpleHTTPRequestHandler).serve_forever()
"""


def measure_rollback(rounds: int) -> Row:
    sandbox = create()
    ramet("exec", sandbox, "--", "true")
    ramet("snapshot", "create", sandbox, "checkpoint")

    def roll_back() -> None:
        ramet("rollback", sandbox, "checkpoint")
        ramet("exec", sandbox, "--", "true")

    fork = partial(fork_to_first_command, sandbox, 1)
    row = in_turn("Rollback to first command", 1.2, rounds, partial(seconds_of, roll_back), fork)
    ramet("rm", sandbox)
    ramet("snapshot", "rm", "checkpoint")
    return row


def work_for(seconds: int) -> str:
    """Python code that keeps a guest busy for this long on an idle host."""
    count = 5_000_000
    timed = f"import time; a = time.time(); {WORK.format(count)}; print(time.time() - a)"
    return WORK.format(int(count * seconds / float(ramet("run", "--", "python3", "-c", timed))))


def run_job(folder: Path, environment: str, trials: int) -> float:
    jobs = Path(tempfile.mkdtemp(dir=folder))
    command = [str(HARBOR / "bin/harbor"), "run", f"--path={folder}/task", "--agent=oracle"]
    command += [f"--env={environment}", f"--n-attempts={trials}", f"--jobs-dir={jobs}", "--yes"]
    env = os.environ | QUIET
    # Where it sees a proxy, `ramet env` exempts the daemon's address.
    env |= json.loads(subprocess.check_output([RAMET, "env", "--json"], env=env))
    env |= {"HOME": str(folder), "PATH": f"{Path(RAMET).parent}:{env['PATH']}"}

    def run() -> None:
        subprocess.run(command, env=env, cwd=folder, check=True, stdout=subprocess.DEVNULL)

    seconds = seconds_of(run)
    rewards = [path.read_text() for path in jobs.glob("*/*/verifier/reward.txt")]
    if rewards != ["1\n"] * trials:
        raise RuntimeError(f"the rewards on {environment} were {rewards}")
    return seconds


def measure_harbor(folder: Path) -> Row:
    """A first job of one trial fills each side's cache of builds."""
    ramet("setup", "--docker")
    files = TASK | {"environment/service.py": SERVICE.format(work_for(START_SECONDS))}
    for name, text in files.items():
        (folder / "task" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "task" / name).write_text(text)

    sides = ("ramet.harbor:RametEnvironment", "e2b")
    for side in sides:
        run_job(folder, side, 1)
    ours, theirs = ([run_job(folder, side, TRIALS)] for side in sides)
    return Row(
        f"{TRIALS} Harbor trials, with services that take {START_SECONDS} s", 0.25, ours, theirs
    )
